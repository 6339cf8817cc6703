package monitor

import (
	"errors"
	"slices"
	"time"

	"github.com/highwater-nri/highwater/cgroups"
	"github.com/highwater-nri/highwater/internal/policy"
	"github.com/highwater-nri/highwater/internal/state"
)

// load takes up what an earlier daemon stored for a pod, or starts its record.
func (m *Monitor) load(p *pod, earlier bool) {
	var stored []byte
	var err error
	if p.watch != nil {
		stored, err = m.Hierarchy.State(p.Cgroup)
	}
	if err == nil && stored != nil {
		p.record, err = state.Decode(stored)
	}
	if err != nil && !errors.Is(err, cgroups.ErrGone) {
		p.recordLost = true
		p.logTo(m.Log).WithError(err).Warn("cannot read the pod's stored state; rules that had fired may fire again, and nothing running will grow")
	}
	fresh := p.record == nil
	if fresh {
		p.record, p.adopted = &state.Pod{}, earlier
	}
	p.tracker = policy.NewTracker(time.Time{}, nil, state.Restore(p.record.Firings))
	if fresh && !p.adopted { // an adopted pod's is saved with its count of kills
		_ = m.save(p, nil)
	}
}

func (p *pod) recordOf(id, name string) *state.Container {
	if i := slices.IndexFunc(p.record.Containers, func(c *state.Container) bool { return c.ID == id }); i >= 0 {
		return p.record.Containers[i]
	}
	return &state.Container{ID: id, Name: name}
}

// save stores a pod's record, with that of c, if any, brought up to date. Every
// action is saved before it is taken, so that no crash can repeat it. An error is logged.
func (m *Monitor) save(p *pod, c *container) error {
	if p.watch == nil {
		return cgroups.ErrGone
	}
	now := time.Now()
	if c != nil && !c.ended {
		c.record.Firings = state.Store(c.tracker.Firings(now))
		if !slices.Contains(p.record.Containers, c.record) {
			p.record.Containers = append(p.record.Containers, c.record)
		}
	}
	p.record.Firings = state.Store(p.tracker.Firings(now))
	err := m.Hierarchy.SetState(p.Cgroup, p.record.Encode())
	if errors.Is(err, cgroups.ErrTooLarge) {
		err = m.Hierarchy.SetState(p.Cgroup, p.record.Essential().Encode())
	}
	if err != nil && !p.cannotSave && !errors.Is(err, cgroups.ErrGone) {
		p.logTo(m.Log).WithError(err).Warn("cannot store the pod's state; a restart of highwater would repeat its actions")
	}
	p.cannotSave = err != nil
	return err
}

// forget drops the record of a container that has ended.
func (m *Monitor) forget(p *pod, record *state.Container) {
	if i := slices.Index(p.record.Containers, record); i >= 0 {
		p.record.Containers = slices.Delete(p.record.Containers, i, i+1)
		_ = m.save(p, nil)
	}
	if p.record.OriginalLimit > 0 {
		m.settleLater(p, 0)
	}
}
