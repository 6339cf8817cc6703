package action

import (
	"context"
	"fmt"
	"strings"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"

	"github.com/highwater-nri/highwater/cgroups"
)

// TellRuntime records a container's raised limits with the runtime, and through it with systemd.
func (r *Runner) TellRuntime(id string, limits cgroups.Limits, done func(error)) (cancel func()) {
	return start(r, callPatience, func(ctx context.Context) error {
		return r.runtime.SetLimits(ctx, id, limits, r.hierarchy.Version)
	}, done)
}

// SettlePod lowers a pod's limit, if it is above the one given and the pod
// fits, and records the limit with systemd, if the cgroup is systemd's.
func (r *Runner) SettlePod(name cgroups.Name, limit uint64, done func(error)) {
	start(r, callPatience, func(ctx context.Context) error {
		limits, err := r.hierarchy.Limits(name)
		if err == nil && limits.Memory > limit {
			limits.Memory = limit
			err = r.hierarchy.Shrink(name, limits)
		}
		if unit := name[len(name)-1]; err == nil && strings.HasSuffix(unit, ".slice") {
			if err = r.tellSystemd(ctx, unit, limit); err != nil {
				return fmt.Errorf("tell systemd, whose next reload would undo it: %w", err)
			}
		}
		return err
	}, done)
}

func (r *Runner) tellSystemd(ctx context.Context, unit string, limit uint64) error {
	conn, err := systemd.NewWithContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	property := systemd.Property{Name: "MemoryMax", Value: dbus.MakeVariant(limit)}
	if r.hierarchy.Version == cgroups.V1 {
		property.Name = "MemoryLimit"
	}
	return conn.SetUnitPropertiesContext(ctx, unit, true, property)
}
