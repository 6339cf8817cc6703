// Demo shows highwater warning of a leaking pod on a private containerd.
package main

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/highwater-nri/highwater/test/lab"
)

func main() {
	lab.Main(func() int {
		if err := demo(); err != nil {
			fmt.Fprintln(os.Stderr, "demo:", err)
			return 1
		}
		return 0
	})
}

func demo() error {
	fmt.Println("== Starting a private containerd, and highwater with its default config")
	node, err := lab.StartNode()
	if err != nil {
		return err
	}
	ctr, err := lab.Start(lab.Ctr("events", `topic~="^/(highwater/|tasks/oom)"`))
	if err != nil {
		return err
	}
	daemon, err := lab.StartDaemon("")
	if err != nil {
		return err
	}
	started := daemon.Output()
	fmt.Print(started)

	fmt.Println("\n== Starting a pod with a limit of 256 MiB")
	app, err := node.RunAlone("leaky", lab.Spec{Limit: 256 * lab.MiB})
	if err != nil {
		return err
	}
	if err := app.GrowTo(16 * lab.MiB); err != nil {
		return err
	}
	for _, cgroup := range []lab.Cgroup{app.Pod.Cgroup, app.Cgroup} {
		labels, err := cgroup.Labels()
		if err != nil {
			return err
		}
		fmt.Println(cgroup.Dir())
		for _, key := range slices.Sorted(maps.Keys(labels)) {
			fmt.Printf("  %s=%q\n", key, labels[key])
		}
	}

	fmt.Println("\n== Leaking 100 MiB a second")
	if _, err := app.Do("start grow", lab.GiB, 100*lab.MiB); err != nil {
		return err
	}
	if err := ctr.Await("/highwater/threshold", 1); err != nil {
		return err
	}
	status, err := app.Wait()
	if err != nil {
		return err
	}
	fmt.Print(strings.TrimPrefix(daemon.Output(), started))
	fmt.Print("\n== ctr -n k8s.io events\n", ctr.Output())

	_, rest, _ := strings.Cut(strings.TrimPrefix(daemon.Output(), started), `time="`)
	stamp, _, _ := strings.Cut(rest, `"`)
	warned, err := time.Parse(time.RFC3339Nano, stamp)
	if err != nil {
		return err
	}
	fmt.Printf("\n== The container ended with %s (exit code %d), %v after the warning\n",
		status.GetReason(), status.GetExitCode(), time.Unix(0, status.GetFinishedAt()).Sub(warned).Round(time.Millisecond))
	daemon.Stop(unix.SIGTERM)
	return app.Pod.Remove()
}
