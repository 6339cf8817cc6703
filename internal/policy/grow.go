package policy

import (
	"slices"

	"github.com/highwater-nri/highwater/config"
)

const (
	// Steps are whole pages of any size, so that the kernel keeps a limit as it was written.
	growGrain = 64 << 10
	// Growing leaves this part of the node's memory available.
	reservePart = 10
)

// Pool is memory that pods draw on together.
type Pool struct{ Total, Available uint64 }

// Spare returns how much may be given out, when so much that was given before is still unused.
func Spare(pools []Pool, promised uint64) uint64 {
	spare := ^uint64(0)
	for _, p := range pools {
		spare = min(spare, p.Available-min(p.Available, p.Total/reservePart+promised))
	}
	return spare
}

// GrowRequest is one limit that a rule wants raised.
type GrowRequest struct {
	Namespace              string
	By                     config.Amount
	Limit, Original, Spare uint64
}

// GrowStep returns by how much to raise a limit, or else why not at all.
func GrowStep(r GrowRequest, allowed config.GrowLimits) (step uint64, refusal string) {
	most := allowed.Max.Of(r.Original)
	switch {
	case allowed.Max == (config.Amount{}):
		return 0, "the node's config has no grow.max"
	case allowed.Namespaces != nil && !slices.Contains(allowed.Namespaces, r.Namespace):
		return 0, "the namespace is not in the node's grow.namespaces"
	case r.Limit == 0:
		return 0, "there is no limit to raise"
	case r.Limit+growGrain > most:
		return 0, "the limit is at the node's grow.max"
	case r.Spare < growGrain:
		return 0, "the node has no memory to spare"
	}
	return min(max(r.By.Of(r.Limit), growGrain), most-r.Limit, r.Spare) / growGrain * growGrain, ""
}

// Base returns the limit that a container's cap is a part of, given what grows
// took it from and to. A limit outside those is someone's resize; any other may
// be a step that was lost to a crash or undone by the runtime.
func Base(limit, original, grown uint64) uint64 {
	if limit >= original && limit <= grown {
		return original
	}
	return limit
}

// PodLimit returns a pod's limit after a grow, where entitled is its original
// and all that its containers have gained. A quantity caps each container, not their sum.
func PodLimit(limit, original, entitled uint64, allowed config.GrowLimits) uint64 {
	if allowed.Max.Percent > 0 {
		entitled = min(entitled, original+(allowed.Max.Of(original)-original)/growGrain*growGrain)
	}
	return max(limit, entitled)
}

// GiveBack returns the limit that a pod can return to. It keeps the one that it
// has while the lower would leave it next to no room.
func GiveBack(limit, entitled, level uint64) uint64 {
	if level < entitled-entitled/16 {
		return min(limit, entitled)
	}
	return limit
}
