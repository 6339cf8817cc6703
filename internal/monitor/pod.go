package monitor

import (
	"time"

	"github.com/highwater-nri/highwater/cgroups"
	"github.com/highwater-nri/highwater/config"
	"github.com/highwater-nri/highwater/internal/policy"
	"github.com/highwater-nri/highwater/internal/report"
	"github.com/highwater-nri/highwater/plugin"
)

// podKey is not the sandbox's ID: a pod keeps its cgroup from one sandbox to the next.
type podKey struct{ uid, cgroup string }

func keyOf(p plugin.Pod) podKey { return podKey{p.UID, p.Cgroup.String()} }

// pod exists while it has a container, or a cooldown to pass on to the next.
type pod struct {
	plugin.Pod
	subject
	containers []*container
	blamed     []*container // for each rule that has fired on the pod's cgroup
	gauge      policy.Gauge
	leftover   uint64 // tmpfs of dead containers
	recount    bool   // a container has come or gone since leftover was counted
}

type container struct {
	subject
	id, name string
}

// hollow is how the containers of a sandboxed runtime look.
func (c *container) hollow() bool { return c.reading.Usage == 0 }

func (c *container) event(rule config.Rule, found policy.Finding, now time.Time) report.Event {
	e := report.Event{
		Type: report.Threshold, Time: now, ContainerID: c.id,
		Namespace: c.pod.Namespace, Pod: c.pod.Name, UID: c.pod.UID, Container: c.name,
		Rule: rule.String(), OfPod: found.OfPod, Level: found.Level, Threshold: found.Threshold, Limit: found.Limit,
	}
	if found.Verdict == policy.Cleared {
		e.Type = report.Cleared
	}
	return e
}

// decidePod applies the rules to a pod's cgroup. A crossing is laid on the
// largest container, which reports it unless it has already reported its own.
func (m *monitor) decidePod(p *pod, now time.Time) policy.Decision {
	p.gauge = p.measure()
	p.watch.Group().Thorough = p.gauge.Limit > 0 || !p.gauge.PercentOnly // only then does its level matter
	if len(p.containers) == 0 {
		if !p.tracker.Lingers(p.gauge, now) {
			m.removePod(p)
		}
		return policy.Decision{Poll: true}
	}
	decision := p.tracker.Step(p.gauge, policy.Gauge{}, now)
	for rule, found := range decision.Findings {
		if found.Verdict == policy.Fired {
			p.blamed[rule] = p.largest()
		}
		if c := p.blamed[rule]; c != nil {
			if found.Verdict == policy.Cleared {
				p.blamed[rule] = nil
			}
			c.tracker.Blame(rule, p.blamed[rule] != nil)
			m.check(&c.subject)
		}
	}
	return decision
}

func (p *pod) measure() policy.Gauge {
	if p.recount || p.leftover > 0 {
		var tmpfs uint64
		if p.reading.Tmpfs > 0 {
			for _, c := range p.containers {
				tmpfs += c.peek().Tmpfs
			}
		}
		p.leftover, p.recount = policy.Leftover(p.reading.Tmpfs, tmpfs), p.reading.Unsure
	}
	memory := func(r cgroups.Reading) policy.Memory {
		return policy.Memory{Level: r.Level, Limit: r.Limit, SwapAllowance: r.SwapAllowance}
	}
	containers := make([]policy.Memory, 0, 8)
	for _, c := range p.containers {
		own := memory(c.reading)
		own.Hollow = c.hollow()
		containers = append(containers, own)
	}
	return policy.PodGauge(memory(p.reading), containers, p.leftover)
}

// largest prefers the newest among equals: hollow containers all read 0, and sidecars start first.
func (p *pod) largest() (largest *container) {
	var most uint64
	for _, c := range p.containers {
		if level := c.peek().Level; level >= most {
			largest, most = c, level
		}
	}
	return largest
}

// peek returns a fresh reading, or an empty one. The container's own check deals with errors.
func (c *container) peek() (reading cgroups.Reading) {
	if c.watch != nil {
		reading, _ = c.watch.Peek()
	}
	return reading
}
