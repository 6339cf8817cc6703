package policy

import (
	"time"

	"github.com/highwater-nri/highwater/config"
)

// A pod earns one firing in each period, and can save a burst of them, and more for each container.
const (
	allowancePeriod   = time.Second
	burst             = 32
	burstPerContainer = 4
)

// Allowances limit how often one pod can cause events and actions. What is over
// the limit waits, and is not lost. Each kind has its own, so that a pod's rules
// cannot hold up the operator's.
type Allowances struct {
	Containers int

	// The time at which each would be full again.
	own, operators, kills time.Time
}

// take returns the zero time if the rule may fire now, or else when to ask again.
func (a *Allowances) take(rule *config.Rule, now time.Time) time.Time {
	switch {
	case a == nil:
		return time.Time{}
	case rule.FromPod:
		return a.spend(&a.own, now)
	case rule.Action == config.Stop: // which comes once in a container's life
		return time.Time{}
	}
	return a.spend(&a.operators, now)
}

// TakeKill returns the zero time if an OOM kill may be reported now, or else when to ask again.
func (a *Allowances) TakeKill(now time.Time) time.Time { return a.spend(&a.kills, now) }

// KillsLeft reports whether TakeKill would succeed.
func (a Allowances) KillsLeft(now time.Time) bool { return a.TakeKill(now).IsZero() }

func (a *Allowances) spend(full *time.Time, now time.Time) time.Time {
	if full.Before(now) {
		*full = now
	}
	if next := full.Add(-allowancePeriod * time.Duration(burst+burstPerContainer*a.Containers-1)); now.Before(next) {
		return next
	}
	*full = full.Add(allowancePeriod)
	return time.Time{}
}
