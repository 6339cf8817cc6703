package lab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// CgroupMount is where the hierarchies are, outside the lab and inside it.
const CgroupMount = "/sys/fs/cgroup"

// Unified reports whether the machine runs cgroup v2.
func Unified() bool {
	_, err := os.Stat(filepath.Join(CgroupMount, "cgroup.controllers"))
	return err == nil
}

// hierarchy is one cgroup tree, and this process's place in it.
type hierarchy struct {
	controllers string // as mount options; empty on v2
	mount       string
	own         string
}

func hierarchies() ([]hierarchy, error) {
	text, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	var all []hierarchy
	for line := range strings.Lines(string(text)) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if (fields[1] == "") == Unified() {
			mount := filepath.Join(CgroupMount, strings.TrimPrefix(fields[1], "name="))
			all = append(all, hierarchy{fields[1], mount, filepath.Join(mount, fields[2])})
		}
	}
	return all, nil
}

func writeFile(dir, name, text string) error {
	return os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600)
}

// claimCgroups makes a child of this process's cgroup in every hierarchy.
// Release undoes whatever was done, also after an error.
func claimCgroups(name string) (release func() error, err error) {
	var undo []func() error
	release = func() (err error) {
		for _, step := range slices.Backward(undo) {
			err = errors.Join(err, step())
		}
		return err
	}
	all, err := hierarchies()
	if err != nil {
		return release, err
	}
	for _, h := range all {
		if h.controllers == "" && !delegatesMemory(h.own) {
			// On v2 only a cgroup without processes can hand controllers down.
			if procs, _ := os.ReadFile(filepath.Join(h.own, "cgroup.procs")); len(strings.Fields(string(procs))) != 1 {
				return release, errors.New("on cgroup v2 the lab needs a cgroup to itself: start it with systemd-run --scope -p Delegate=yes")
			}
			leaf := filepath.Join(h.own, name+"-runner")
			undo = append(undo, func() error {
				return errors.Join(setControllers(h.own, "-"), writeFile(h.own, "cgroup.procs", "0"), removeCgroup(leaf))
			})
			if err := stepAside(h.own, leaf); err != nil {
				return release, err
			}
		}
		child := filepath.Join(h.own, name)
		undo = append(undo, func() error { return removeCgroup(child) })
		if err := os.Mkdir(child, 0o750); err != nil {
			return release, err
		}
		if h.controllers == "cpuset" { // empty until filled in, and then it admits nobody
			for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
				value, err := os.ReadFile(filepath.Join(h.own, file))
				if err = errors.Join(err, writeFile(child, file, string(value))); err != nil {
					return release, err
				}
			}
		}
	}
	return release, nil
}

func delegatesMemory(dir string) bool {
	enabled, _ := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
	return strings.Contains(string(enabled), "memory")
}

// stepAside moves this process from dir to a new leaf, and hands dir's controllers down.
func stepAside(dir, leaf string) error {
	return errors.Join(os.Mkdir(leaf, 0o750), writeFile(leaf, "cgroup.procs", "0"), setControllers(dir, "+"))
}

func setControllers(dir, sign string) error {
	available, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
	if err != nil {
		return err
	}
	return writeFile(dir, "cgroup.subtree_control", sign+strings.Join(strings.Fields(string(available)), " "+sign))
}

// enterCgroups joins the cgroups that claimCgroups made, and mounts them as the root.
func enterCgroups(name string) error {
	all, err := hierarchies()
	if err != nil {
		return err
	}
	for _, h := range all {
		child := filepath.Join(h.own, name)
		if filepath.Base(h.own) == name+"-runner" {
			child = filepath.Join(filepath.Dir(h.own), name)
		}
		if err := writeFile(child, "cgroup.procs", "0"); err != nil {
			return err
		}
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWCGROUP), unix.Unmount(CgroupMount, unix.MNT_DETACH)); err != nil {
		return err
	}
	if all[0].controllers == "" {
		if err := unix.Mount("cgroup2", CgroupMount, "cgroup2", 0, ""); err != nil {
			return err
		}
		return stepAside(CgroupMount, filepath.Join(CgroupMount, "system"))
	}
	err = unix.Mount("tmpfs", CgroupMount, "tmpfs", 0, "")
	for _, h := range all {
		options := h.controllers
		if strings.HasPrefix(options, "name=") {
			options = "none," + options
		}
		err = errors.Join(err, os.Mkdir(h.mount, 0o750), unix.Mount("cgroup", h.mount, "cgroup", 0, options))
		if shared := strings.Split(h.controllers, ","); len(shared) > 1 {
			for _, controller := range shared {
				err = errors.Join(err, os.Symlink(h.mount, filepath.Join(CgroupMount, controller)))
			}
		}
	}
	return err
}

// removeCgroup removes a cgroup and its descendants, once their processes have died.
func removeCgroup(dir string) error {
	children, _ := os.ReadDir(dir)
	for _, child := range children {
		if child.IsDir() {
			if err := removeCgroup(filepath.Join(dir, child.Name())); err != nil {
				return err
			}
		}
	}
	return Eventually(func() error {
		if err := unix.Rmdir(dir); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("remove %s: %w", dir, err)
		}
		return nil
	})
}

// Patience bounds every wait. It is sized for an emulated guest on a busy
// machine: it turns a hang into a failure, and measures nothing.
const Patience = time.Minute

// Eventually calls check until it succeeds, and otherwise returns its last error.
func Eventually(check func() error) error {
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		time.Sleep(pause)
	}
}
