//go:build lab && guest

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/highwater-nri/highwater/test/lab"
)

// These tests change the whole machine, so they are built only for guests.

func (r *rig) swapOn(bytes int64) {
	path := filepath.Join(must(lab.TempDir("swap")), "file")
	r.check(os.WriteFile(path, make([]byte, bytes), 0o600))
	must(exec.Command("mkswap", path).Output())
	must(exec.Command("swapon", path).Output())
	r.Cleanup(func() { must(exec.Command("swapoff", path).Output()) })
}

func TestLeakIntoSwap(t *testing.T) {
	const nodeSwap = 48 * mib
	eachSourceUnstarted(t, func(r *rig) {
		r.swapOn(nodeSwap + int64(os.Getpagesize())) // and its header
		r.start("")
		for allowance, ceiling := range map[int64]int64{0: limit, 32 * mib: limit + 32*mib, lab.GiB: limit + nodeSwap} {
			c := r.run(r.pod(0), lab.Spec{Limit: limit, Swap: allowance})
			r.do(c, "grow", ceiling*70/100)
			r.expectLabels(r.leakToDeath(c), map[string]any{"limit_bytes": ceiling})
		}

		// The pod's cgroup may swap, but that is no help to a container that may not.
		if lab.Unified() {
			pod := r.pod(limit)
			c := r.run(pod, lab.Spec{Limit: 2 * limit})
			r.growTo(c, percent(70))
			r.expectLabels(r.leakToDeath(c), map[string]any{"scope": "pod", "limit_bytes": limit})
		}
	})
}

func TestNoInotifyInstancesLeft(t *testing.T) {
	eachSourceUnstarted(t, func(r *rig) {
		c := r.app()
		for {
			fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
			if err != nil {
				break
			}
			defer func() { r.check(unix.Close(fd)) }()
		}
		r.start("")
		r.cross(c)
	})
}

// In the root cgroup the daemon's own memory is not charged, so it cannot prove the tripwire by itself.
func TestTripwireTakesOverOnceItHasFired(t *testing.T) {
	r := newRig(t, "tripwire")
	cmd := exec.Command("sh", "-c", "echo 0 >"+lab.GuestRootCgroup+"/cgroup.procs && exec "+strings.Join(must(lab.DaemonCommand("")).Args, " "))
	r.adopt(must(lab.Start(cmd)))
	r.check(r.daemon.Await("takes over once it has fired", 1))
	r.check(r.daemon.Await(lab.Synchronized, 1))
	c := r.app()
	r.growTo(c, percent(70))
	r.check(r.daemon.Await("source=tripwire", 1))
	r.leakToDeath(c)
}

func TestPreemptRTFallsBackToPaced(t *testing.T) {
	r := newRig(t, "paced")
	r.start("notifier: auto")
	r.check(r.daemon.Await("PREEMPT_RT", 1))
	r.cross(r.app())
}
