//go:build lab

// Package guest runs the end-to-end suite on the kernels that the host is not.
package guest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/highwater-nri/highwater/test/lab"
)

func boot(t *testing.T, guest lab.Guest, script string) string {
	var console strings.Builder
	err := guest.Run(t.Context(), script, &console)
	t.Log(console.String())
	if err != nil {
		t.Fatal(err)
	}
	return console.String()
}

func TestSuite(t *testing.T) {
	const core = "LeakIsReported|HeapGrows|Swap|NoLimit"
	for name, run := range map[string]struct {
		guest             lab.Guest
		sources, run, not string
	}{
		"6.12 v2 tripwire":      {lab.Guest{Kernel: "6.12"}, "tripwire", ".", "PreemptRT|Systemd"},
		"6.12 v2 with systemd":  {lab.Guest{Kernel: "6.12", Systemd: true}, "tripwire", "Systemd|KillAtTheStart|KillOfMany", "^$"},
		"6.12 v2 paced":         {lab.Guest{Kernel: "6.12"}, "paced", core + "|Cache|Streaming|PodLimit|Resize|Churn|Inotify|Preinstalled$", "^$"},
		"6.1 v2 with PSI off":   {lab.Guest{Kernel: "6.1", Options: "psi=0"}, "tripwire", core + "|Pressure", "^$"},
		"6.1 v1":                {lab.Guest{Kernel: "6.1", CgroupV1: true}, "eventfd", core + "|Inotify", "^$"},
		"6.1 v1 and PREEMPT_RT": {lab.Guest{Kernel: "6.1-rt", CgroupV1: true}, "paced", "PreemptRT", "^$"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			console := boot(t, run.guest, fmt.Sprintf("exec /lab/e2e.test -test.v -sources %s -test.run '%s' -test.skip '%s'", run.sources, run.run, run.not))
			if !strings.Contains(console, "--- PASS") {
				t.Error("no test ran")
			}
		})
	}
}

func TestMemoryControllerOff(t *testing.T) {
	t.Parallel()
	console := boot(t, lab.Guest{Kernel: "6.12", Options: "cgroup_disable=memory"}, "! /lab/highwater run")
	if strings.Count(console, "highwater") != 1 || !strings.Contains(console, "cgroup_enable=memory") {
		t.Error("want one message, which names cgroup_enable=memory")
	}
}
