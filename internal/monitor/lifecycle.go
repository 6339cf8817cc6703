package monitor

import (
	"errors"
	"slices"

	"github.com/sirupsen/logrus"

	"github.com/highwater-nri/highwater/cgroups"
	"github.com/highwater-nri/highwater/internal/policy"
	"github.com/highwater-nri/highwater/plugin"
)

// applyChanges follows the runtime, a few changes at a time.
func (m *monitor) applyChanges() {
	changes, more := m.Inbox.Take(changesPerTurn)
	for _, change := range changes {
		m.apply(change)
	}
	if more {
		m.Notifier.Wake()
		return
	}
	// Only now is it known which container of a pod is the largest.
	for p := range m.changed {
		delete(m.changed, p)
		switch {
		case p.watch != nil:
			p.recount = true
			p.watch.Ring()
		case len(p.containers) == 0:
			m.removePod(p)
		}
	}
	if m.synchronizing {
		m.synchronizing = false
		m.Log.WithFields(logrus.Fields{"containers": len(m.containers)}).Info("synchronized with the runtime")
		m.Synchronized()
	}
}

func (m *monitor) apply(change plugin.Change) {
	switch change := change.(type) {
	case plugin.Synchronized:
		m.synchronizing = true
		for id, c := range m.containers {
			if !change.Running[id] {
				m.removeContainer(c)
			}
		}
	case plugin.PodStarted:
		m.label(change.Cgroup, change.Pod, "")
	case plugin.ContainerStarted:
		c := m.containers[change.ID]
		if c == nil {
			c = m.addContainer(change.Container)
		}
		m.check(&c.subject) // a known one may have been resized while the connection was down
		m.label(change.Cgroup, change.Pod, change.Name)
	case plugin.ContainerResized:
		if c := m.containers[change.ID]; c != nil {
			m.changed[c.pod] = true
			m.check(&c.subject)
		}
	case plugin.ContainerStopped:
		if c := m.containers[change.ID]; c != nil {
			m.removeContainer(c)
		}
	}
}

func (m *monitor) label(name cgroups.Name, p plugin.Pod, container string) {
	if name == nil {
		return
	}
	err := m.Hierarchy.Label(name, cgroups.Labels{Namespace: p.Namespace, Pod: p.Name, UID: p.UID, Container: container})
	// The runtime also lists stopped sandboxes, whose cgroups may be gone.
	if err != nil && !errors.Is(err, cgroups.ErrGone) {
		m.Log.WithError(err).WithFields(logrus.Fields{"namespace": p.Namespace, "pod": p.Name}).Warn("cannot label a cgroup")
	}
}

func (m *monitor) addContainer(started plugin.Container) *container {
	m.Hierarchy.RefreshSwap()
	p := m.pods[keyOf(started.Pod)]
	if p == nil {
		p = &pod{Pod: started.Pod, blamed: make([]*container, len(m.Rules))}
		p.subject = subject{pod: p}
		m.open(&p.subject, p.Cgroup)
		m.pods[keyOf(p.Pod)] = p
	}
	c := &container{id: started.ID, name: started.Name}
	c.subject = subject{pod: p, container: c}
	m.open(&c.subject, started.Cgroup)
	m.containers[c.id] = c
	p.containers = append(p.containers, c)
	m.changed[p] = true

	switch {
	case c.watch != nil:
	case p.watch != nil:
		c.logTo(m.Log).Info("the container has no cgroup on the host, as with gVisor or Kata; watching its pod's")
	default:
		c.logTo(m.Log).WithField("cgroup", started.Cgroup.String()).
			Warn("cannot watch a container: neither its cgroup nor its pod's exists; is cgroupMount the host's?")
	}
	return c
}

func (m *monitor) open(s *subject, name cgroups.Name) {
	s.tracker = policy.NewTracker(m.Rules)
	if name == nil {
		return
	}
	if group, err := m.Hierarchy.Open(name); err == nil {
		s.watch = m.Notifier.Watch(group)
		m.subjects[s.watch] = s
	}
}

func (m *monitor) release(s *subject) {
	if s.watch != nil {
		delete(m.subjects, s.watch)
		s.watch.Close()
		s.watch = nil
	}
}

func (m *monitor) removeContainer(c *container) {
	m.release(&c.subject)
	delete(m.containers, c.id)
	p := c.pod
	p.containers = slices.DeleteFunc(p.containers, func(other *container) bool { return other == c })
	for rule, blamed := range p.blamed {
		if blamed == c {
			p.blamed[rule] = nil
			p.tracker.Orphan(rule)
		}
	}
	m.changed[p] = true
}

func (m *monitor) removePod(p *pod) {
	for len(p.containers) > 0 { // its cgroup is gone, so theirs are
		m.removeContainer(p.containers[0])
	}
	m.release(&p.subject)
	delete(m.pods, keyOf(p.Pod))
	delete(m.changed, p)
}
