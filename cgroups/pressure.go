package cgroups

import (
	"errors"
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// pressureWindow is the shortest that the kernel allows without CAP_SYS_RESOURCE.
const pressureWindow = 2 * time.Second

func (h *Hierarchy) pressurePath(name Name) string { return h.dir(name) + "/memory.pressure" }

// Stalled returns for how long, in all, some task of the cgroup has waited for memory.
func (h *Hierarchy) Stalled(name Name) (time.Duration, error) {
	micros, err := readField(h.pressurePath(name), "total=")
	return time.Duration(micros) * time.Microsecond, err
}

// OpenPressureTrigger returns a descriptor that wakes its pollers, once a window
// at most, when Stalled grows by that percentage of a window of 2 s.
func (h *Hierarchy) OpenPressureTrigger(name Name, percent float64) (int, error) {
	if h.Version == V1 {
		return -1, errors.New("this node has cgroup v1, which does not measure pressure")
	}
	fd, err := unix.Open(h.pressurePath(name), unix.O_RDWR|unix.O_CLOEXEC|unix.O_NONBLOCK|unix.O_NOFOLLOW, 0)
	if err == nil {
		window := pressureWindow.Microseconds()
		if _, err = unix.Write(fd, fmt.Appendf(nil, "some %.0f %d\x00", float64(window)*percent/100, window)); err != nil {
			_ = unix.Close(fd)
		}
	}
	if err != nil {
		return -1, fmt.Errorf("the kernel refuses a pressure trigger (it may need psi=1 on its command line): %w", err)
	}
	return fd, nil
}
