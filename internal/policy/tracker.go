// Package policy decides when a rule fires and clears. It does no I/O and has no
// clock: readings and times go in; events and the next threshold come out.
package policy

import (
	"time"

	"github.com/highwater-nri/highwater/config"
)

// Gauge is a level and the limit now in force, which is 0 if there is none.
type Gauge struct {
	Level, Limit uint64
	// PercentOnly exempts it from thresholds that are quantities.
	PercentOnly bool
}

// Measure is a gauge beside one rule's threshold, which is 0 if it does not apply.
type Measure struct{ Level, Threshold, Limit uint64 }

func (g Gauge) measure(rule config.Rule) Measure {
	m := Measure{Level: g.Level, Limit: g.Limit}
	if rule.Above.Bytes == 0 || !g.PercentOnly {
		m.Threshold = rule.Above.Of(g.Limit)
	}
	return m
}

func (m Measure) above() bool { return m.Threshold > 0 && m.Level >= m.Threshold }

// clear is below 95% of the threshold, so that a level that hovers is one crossing.
func (m Measure) clear() bool { return m.Threshold == 0 || m.Level < m.Threshold-m.Threshold/20 }

// Verdict is what a step found for a rule, in words for the debug log.
type Verdict string

// Fired and Cleared are events. The others say why there was none.
const (
	Fired        Verdict = "fired"
	Cleared      Verdict = "cleared"
	NoLimit      Verdict = "does not apply: no limit binds here"
	Below        Verdict = "below the threshold"
	NotHeldYet   Verdict = "above the threshold, but not yet for long enough"
	CoolingDown  Verdict = "above the threshold, but in its cooldown"
	AlreadyFired Verdict = "already fired for this crossing"
)

// Finding is one rule's part of a Decision.
type Finding struct {
	Verdict Verdict
	Measure
	// OfPod says that Measure is of the pod's cgroup.
	OfPod bool
}

// Decision is the result of a step.
type Decision struct {
	// Findings has one entry for each rule, and is good until the next step.
	Findings []Finding
	// WakeBefore is the next level that matters, or 0.
	WakeBefore uint64
	// Recheck, unless zero, is when to step again whatever the level.
	Recheck time.Time
	// Poll asks for a step about every second, to see the level fall.
	Poll bool
}

// Tracker follows a set of rules for one cgroup.
type Tracker struct {
	rules    []config.Rule
	states   []ruleState
	findings []Finding
}

type ruleState struct {
	aboveSince time.Time // zero while below
	firedAt    time.Time
	fired      bool // and not yet cleared
	firedOfPod bool
	crossed    bool // the cgroup's own level keeps the firing from clearing
	blamed     bool // the pod's level does
	orphaned   bool // fired for a container that has since ended
}

// NewTracker starts with every rule below its threshold.
func NewTracker(rules []config.Rule) *Tracker {
	return &Tracker{rules: rules, states: make([]ruleState, len(rules)), findings: make([]Finding, len(rules))}
}

// Step applies a fresh reading of the tracker's own cgroup. The pod's gauge
// matters only to rules for which this container is blamed.
func (t *Tracker) Step(own, pod Gauge, now time.Time) Decision {
	d := Decision{Findings: t.findings}
	for i, rule := range t.rules {
		s, m := &t.states[i], own.measure(rule)
		d.Findings[i] = s.step(rule, m, pod.measure(rule), now)
		switch {
		case s.fired:
			d.Poll = true
		case m.above():
			d.Poll = true
			if recheck := s.recheck(rule, now); d.Recheck.IsZero() || recheck.Before(d.Recheck) {
				d.Recheck = recheck
			}
		case m.Threshold > 0 && (d.WakeBefore == 0 || m.Threshold < d.WakeBefore):
			d.WakeBefore = m.Threshold
		}
	}
	return d
}

func (s *ruleState) step(rule config.Rule, own, pod Measure, now time.Time) Finding {
	if !own.above() {
		s.aboveSince = time.Time{}
	} else if s.aboveSince.IsZero() {
		s.aboveSince = now
	}
	if s.orphaned && own.clear() { // the memory went with the container, so the next one starts afresh
		*s = ruleState{}
	}

	if s.fired {
		s.crossed = own.above() || s.crossed && !own.clear()
		s.fired = s.crossed || s.blamed
		found := Finding{AlreadyFired, own, false}
		if s.firedOfPod {
			found = Finding{AlreadyFired, pod, true}
		}
		if !s.fired {
			found.Verdict = Cleared
		}
		return found
	}

	found := Finding{Fired, own, false}
	switch {
	case own.above() && now.Sub(s.aboveSince) >= rule.For:
	case s.blamed && pod.above(): // the pod's tracker has seen to "for"
		found = Finding{Fired, pod, true}
	case own.above():
		return Finding{NotHeldYet, own, false}
	case own.Threshold == 0:
		return Finding{NoLimit, own, false}
	default:
		return Finding{Below, own, false}
	}
	if s.coolingDown(rule, now) {
		found.Verdict = CoolingDown
		return found
	}
	s.fired, s.firedAt, s.firedOfPod, s.crossed, s.orphaned = true, now, found.OfPod, own.above(), false
	return found
}

func (s *ruleState) coolingDown(rule config.Rule, now time.Time) bool {
	return !s.firedAt.IsZero() && now.Sub(s.firedAt) < rule.Cooldown
}

// recheck is when a rule that is above its threshold, and has not fired, needs a step.
func (s *ruleState) recheck(rule config.Rule, now time.Time) time.Time {
	if left := rule.For - now.Sub(s.aboveSince); left > 0 {
		// No source reports a dip, so sample ten times.
		return now.Add(min(left, max(rule.For/10, 10*time.Millisecond)))
	}
	return s.firedAt.Add(rule.Cooldown)
}

// Blame makes a container answer for its pod's crossing of a rule, or ends that.
// Its own crossing and the pod's are then one.
func (t *Tracker) Blame(rule int, blamed bool) { t.states[rule].blamed = blamed }

// Orphan tells a pod's tracker that the container blamed for a rule has ended.
// If the pod's memory stays, the rule fires again after its cooldown.
func (t *Tracker) Orphan(rule int) { t.states[rule].fired, t.states[rule].orphaned = false, true }

// Lingers reports whether a pod with no container has a cooldown to pass on to its next.
func (t *Tracker) Lingers(pod Gauge, now time.Time) bool {
	for i, rule := range t.rules {
		if s := &t.states[i]; s.orphaned && !pod.measure(rule).clear() && s.coolingDown(rule, now) {
			return true
		}
	}
	return false
}
