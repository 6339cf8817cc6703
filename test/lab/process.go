package lab

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// Process is a program that the lab started, with all that it has printed.
type Process struct {
	Pid    int
	cmd    *exec.Cmd
	exited chan struct{}

	lock   sync.Mutex
	output bytes.Buffer
}

// Start starts cmd, and collects whichever outputs have no destination yet.
func Start(cmd *exec.Cmd) (*Process, error) {
	p := &Process{cmd: cmd, exited: make(chan struct{})}
	if cmd.Stdout == nil {
		cmd.Stdout = p
	}
	if cmd.Stderr == nil {
		cmd.Stderr = p
	}
	cmd.WaitDelay = time.Second // children may keep the pipes open
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	p.Pid = cmd.Process.Pid
	go func() {
		_ = cmd.Wait() // Wait reports the exit code
		close(p.exited)
	}()
	return p, nil
}

func (p *Process) Write(text []byte) (int, error) {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.output.Write(text)
}

// Output returns what the process has printed so far.
func (p *Process) Output() string {
	p.lock.Lock()
	defer p.lock.Unlock()
	return p.output.String()
}

// Await waits until the process has printed text at least so many times.
func (p *Process) Await(text string, times int) error {
	var ended error
	err := Eventually(func() error {
		alive := p.Running()
		if strings.Count(p.Output(), text) >= times {
			return nil
		}
		missing := fmt.Errorf("%s did not print %q %d times", filepath.Base(p.cmd.Path), text, times)
		if alive {
			return missing
		}
		ended = fmt.Errorf("%w, and ended with:\n%s", missing, p.Output())
		return nil
	})
	return errors.Join(err, ended)
}

// Running reports whether the process has yet to exit.
func (p *Process) Running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// Signal signals the process, unless it has exited.
func (p *Process) Signal(signal unix.Signal) { _ = p.cmd.Process.Signal(signal) }

// Wait returns the exit code, or -1 after death by a signal. It kills a
// process that outlasts Patience.
func (p *Process) Wait() int {
	defer time.AfterFunc(Patience, func() { p.Signal(unix.SIGKILL) }).Stop()
	<-p.exited
	return p.cmd.ProcessState.ExitCode()
}

// Stop signals the process and waits for it.
func (p *Process) Stop(signal unix.Signal) int {
	p.Signal(signal)
	return p.Wait()
}

// Status returns a number from /proc/PID/status, such as Threads or VmRSS (in KiB).
func Status(pid int, key string) (int64, error) {
	text, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, err
	}
	_, rest, found := strings.Cut(string(text), "\n"+key+":")
	if !found {
		return 0, fmt.Errorf("process %d has no %s", pid, key)
	}
	return strconv.ParseInt(strings.Fields(rest)[0], 10, 64)
}

// CPUTime returns the CPU time that all threads of a process have used.
func CPUTime(pid int) (time.Duration, error) {
	const schedClock = 2
	var used unix.Timespec
	err := unix.ClockGettime(int32(^pid<<3|schedClock), &used) // the clock id of clock_getcpuclockid(3)
	return time.Duration(used.Nano()), err
}

// Descriptors returns what each open descriptor of a process refers to.
func Descriptors(pid int) (map[string]string, error) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, err := os.ReadDir(dir)
	open := map[string]string{}
	for _, entry := range entries {
		if target, err := os.Readlink(filepath.Join(dir, entry.Name())); err == nil {
			open[entry.Name()] = target
		}
	}
	return open, err
}
