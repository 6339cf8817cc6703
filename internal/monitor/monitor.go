// Package monitor is the loop: wait, read, decide, report, re-arm. It owns all
// watch state, and blocks on nothing but epoll.
package monitor

import (
	"context"
	"errors"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/highwater-nri/highwater/cgroups"
	"github.com/highwater-nri/highwater/config"
	"github.com/highwater-nri/highwater/internal/policy"
	"github.com/highwater-nri/highwater/internal/report"
	"github.com/highwater-nri/highwater/notify"
	"github.com/highwater-nri/highwater/plugin"
)

const (
	// A sweep catches what no source reports: mlock of cached files, a limit
	// written behind the runtime's back, a cgroup removed without notice.
	sweepPeriod = 30 * time.Second
	pollPeriod  = time.Second
	// A change takes about 50 µs, so a long backlog delays a crossing by less than a millisecond.
	changesPerTurn = 8
)

// Options are a Monitor's parts.
type Options struct {
	Hierarchy *cgroups.Hierarchy
	Notifier  *notify.Notifier
	Inbox     *plugin.Inbox
	Rules     []config.Rule
	Log       *logrus.Logger
	// Report and Synchronized are called on the loop, and must not block.
	Report       func(report.Event)
	Synchronized func()
}

type monitor struct {
	Options
	epoch, nextSweep time.Time
	containers       map[string]*container
	pods             map[podKey]*pod
	subjects         map[*notify.Watch]*subject
	changed          map[*pod]bool // to be read once the inbox is empty
	synchronizing    bool
}

// subject is a cgroup that rules apply to: a container's, or else its pod's.
type subject struct {
	pod       *pod
	container *container
	watch     *notify.Watch // nil if there is no such cgroup
	tracker   *policy.Tracker
	reading   cgroups.Reading
	failing   bool
}

// Run runs the loop until ctx ends. The caller then closes the notifier.
func Run(ctx context.Context, options Options) error {
	m := &monitor{
		Options: options, epoch: time.Now(),
		containers: map[string]*container{}, pods: map[podKey]*pod{},
		subjects: map[*notify.Watch]*subject{}, changed: map[*pod]bool{},
	}
	m.Inbox.OnChange(m.Notifier.Wake)
	defer context.AfterFunc(ctx, m.Notifier.Wake)()
	for ctx.Err() == nil {
		m.applyChanges()
		due, err := m.Notifier.Wait()
		if err != nil {
			return err
		}
		if now := time.Now(); !now.Before(m.nextSweep) {
			m.nextSweep = m.nextMultiple(sweepPeriod, now)
			m.Hierarchy.RefreshSwap()
		}
		for _, watch := range due {
			if s := m.subjects[watch]; s != nil { // an earlier one may have released it
				m.check(s)
			}
		}
	}
	return nil
}

// check is the whole path of a crossing.
func (m *monitor) check(s *subject) {
	if s.watch != nil && !m.read(s) {
		return
	}
	now := time.Now()
	var decision policy.Decision
	if c := s.container; c != nil {
		own := policy.Gauge{Level: s.reading.Level, Limit: s.reading.Ceiling()}
		decision = s.tracker.Step(own, s.pod.gauge, now)
		for rule, found := range decision.Findings {
			if found.Verdict == policy.Fired || found.Verdict == policy.Cleared {
				m.Report(c.event(m.Rules[rule], found, now))
			}
		}
	} else if decision = m.decidePod(s.pod, now); s.watch == nil {
		return // released
	}
	m.explain(s, decision)

	if s.watch != nil {
		period := sweepPeriod
		if decision.Poll || s.reading.Unsure {
			period = pollPeriod
		}
		deadline := m.nextMultiple(period, now)
		if !decision.Recheck.IsZero() && decision.Recheck.Before(deadline) {
			deadline = decision.Recheck
		}
		s.watch.Arm(decision.WakeBefore, deadline)
	}
}

// read refreshes s.reading, or else deals with the reason why it cannot.
func (m *monitor) read(s *subject) bool {
	reading, err := s.watch.Read()
	switch {
	case err == nil:
		if c := s.container; c != nil && (reading.Limit != s.reading.Limit || (reading.Usage == 0) != c.hollow()) {
			m.changed[s.pod] = true // its limit may now bind, or no longer
		}
		s.reading, s.failing = reading, false
		return true
	case !errors.Is(err, cgroups.ErrGone):
		if !s.failing {
			s.logTo(m.Log).WithError(err).Warn("cannot read a cgroup; trying again every second")
		}
		s.failing = true
		s.watch.Arm(0, m.nextMultiple(pollPeriod, time.Now()))
	case s.container != nil:
		m.removeContainer(s.container)
	default:
		m.removePod(s.pod)
	}
	return false
}

// nextMultiple puts periodic readings on one grid, so that they share a wake-up.
func (m *monitor) nextMultiple(period time.Duration, now time.Time) time.Time {
	return now.Add(period - now.Sub(m.epoch)%period)
}

// explain says why each rule did or did not fire.
func (m *monitor) explain(s *subject, decision policy.Decision) {
	if !m.Log.IsLevelEnabled(logrus.DebugLevel) {
		return
	}
	for rule, found := range decision.Findings {
		s.logTo(m.Log).WithFields(logrus.Fields{
			"rule": m.Rules[rule].String(), "verdict": string(found.Verdict),
			"level_bytes": found.Level, "threshold_bytes": found.Threshold, "limit_bytes": found.Limit,
		}).Debug("checked a rule")
	}
}

func (s *subject) logTo(log *logrus.Logger) *logrus.Entry {
	fields := logrus.Fields{"namespace": s.pod.Namespace, "pod": s.pod.Name}
	if s.container != nil {
		fields["container"] = s.container.name
	}
	return log.WithFields(fields)
}
