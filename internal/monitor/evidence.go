package monitor

import (
	"cmp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/highwater-nri/highwater/cgroups"
	"github.com/highwater-nri/highwater/internal/policy"
	"github.com/highwater-nri/highwater/internal/report"
)

const (
	processesShown = 5
	// Enough for a few thousand processes.
	censusTime = 25 * time.Millisecond
	// A census stands for this many times as long as it took, which bounds its share of a core.
	censusRest = 1000
)

// evidence costs the loop nothing: all but the processes comes from the readings.
func (m *Monitor) evidence(c *container, found policy.Finding) *report.Evidence {
	s := &c.subject
	if found.OfPod || s.watch == nil {
		s = &c.pod.subject
	}
	if s.census == nil && s.watch != nil {
		s.census = &census{hierarchy: m.Hierarchy, name: s.watch.Group().Name}
	}
	r := s.reading
	return &report.Evidence{
		Rate: s.trend.Rate(), Heap: r.Heap, Tmpfs: r.Tmpfs, Kernel: r.Kernel, Cache: r.Cache,
		Processes: sync.OnceValue(s.census.largest),
	}
}

// census finds a cgroup's largest processes, for the outlets and on their goroutines.
type census struct {
	hierarchy *cgroups.Hierarchy
	name      cgroups.Name

	lock      sync.Mutex
	last      report.Processes
	goodUntil time.Time
}

func (c *census) largest() report.Processes {
	if c == nil {
		return nil
	}
	c.lock.Lock()
	defer c.lock.Unlock()
	began := time.Now()
	if began.Before(c.goodUntil) {
		return c.last
	}
	var all report.Processes
	for p := range c.hierarchy.Processes(c.name) {
		all = append(all, report.Process{Name: strings.ToValidUTF8(p.Name, "\uFFFD"), Pid: p.Pid, Resident: p.Resident})
		if len(all) > 64 && time.Since(began) > censusTime {
			break
		}
	}
	slices.SortFunc(all, func(a, b report.Process) int { return cmp.Compare(b.Resident, a.Resident) })
	c.last = slices.Clone(all[:min(len(all), processesShown)])
	// By the count and not the clock, which a busy machine stretches.
	c.goodUntil = began.Add(time.Duration(len(all)) * 10 * time.Microsecond * censusRest)
	return c.last
}
