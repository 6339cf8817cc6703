package cgroups

import (
	"errors"

	"github.com/containerd/cgroups/v3/cgroup1"
	"golang.org/x/sys/unix"
)

// Event is something that a v1 cgroup can signal on an eventfd. The kernel also
// signals it when the cgroup is removed.
type Event struct {
	// Threshold is the Usage whose crossing, in either direction, is the event.
	// Without one or OOM, the event is each 512 pages that reclaim scans, here or below.
	Threshold uint64
	// WithSwap is the group's CountsSwap.
	WithSwap bool
	// OOM is the event of running out of memory at this limit or one above. It comes before any kill.
	OOM bool
}

// Register returns a CLOEXEC, non-blocking eventfd for the event. Closing it
// unregisters. Registering a threshold blocks for an RCU grace period, about
// 15 ms, and any goroutine may do it.
func (h *Hierarchy) Register(name Name, event Event) (int, error) {
	group, err := cgroup1.Load(cgroup1.StaticPath(name.String()), cgroup1.WithHierarchy(func() ([]cgroup1.Subsystem, error) {
		return []cgroup1.Subsystem{cgroup1.NewMemory(h.mount)}, nil
	}))
	if errors.Is(err, cgroup1.ErrCgroupDeleted) {
		err = ErrGone
	}
	if err != nil {
		return -1, pathError(h.dir(name), err)
	}
	memoryEvent := cgroup1.MemoryPressureEvent(cgroup1.LowPressure, cgroup1.HierarchyMode)
	if event.Threshold > 0 {
		memoryEvent = cgroup1.MemoryThresholdEvent(event.Threshold, event.WithSwap)
	} else if event.OOM {
		memoryEvent = cgroup1.OOMEvent()
	}
	fd, err := group.RegisterMemoryEvent(memoryEvent)
	if err != nil {
		return -1, pathError(h.dir(name), err)
	}
	if err := unix.SetNonblock(int(fd), true); err != nil {
		return -1, errors.Join(err, unix.Close(int(fd)))
	}
	return int(fd), nil
}
