// Bench measures highwater through a real containerd, and prints each figure
// beside its target. docs/performance.md gives the methods.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/highwater-nri/highwater/test/lab"
)

var (
	only     = flag.String("only", "", "run the benchmarks whose name matches this `pattern`")
	trials   = flag.Int("trials", 100, "leaks for each figure")
	window   = flag.Duration("window", time.Minute, "how long to measure each CPU figure")
	emulated = flag.Bool("emulated", false, "run the guest's benchmarks, here")
	guest    = flag.Bool("guest", false, "boot a cgroup v2 guest and run them there")
)

type benchmark struct {
	name string
	run  func(*lab.Node)
}

func main() {
	flag.Parse()
	log.SetFlags(log.Lshortfile)
	benchmarks := []benchmark{
		{"reaction", benchReaction}, {"start", benchStart}, {"stream", benchStream}, {"idle", benchIdle}, {"synchronize", benchSynchronize},
		{"neighbours", benchNeighbours}, {"signal", benchSignal}, {"stop", benchStop}, {"grow", benchGrow}, {"crowd", benchCrowd},
	}
	if *guest || *emulated {
		benchmarks = []benchmark{
			{"tripwire-reaction", benchTripwireReaction}, {"tripwire-quiet", benchTripwireQuiet},
			{"tripwire-faults", benchTripwireFaults}, {"tripwire-memory", benchTripwireMemory},
		}
	}
	pattern := must(regexp.Compile(*only))
	benchmarks = slices.DeleteFunc(benchmarks, func(b benchmark) bool { return !pattern.MatchString(b.name) })
	switch {
	case len(benchmarks) == 0:
	case *guest:
		script := fmt.Sprintf("exec /lab/bench -emulated -only '%s'", strings.ReplaceAll(*only, "'", `'\''`))
		check(lab.Guest{Kernel: "6.12"}.Run(context.Background(), script, os.Stdout))
	default:
		lab.Main(func() int {
			node := must(lab.StartNode())
			for _, b := range benchmarks {
				fmt.Printf("\n== %s\n", b.name)
				b.run(node)
			}
			return 0
		})
	}
}

func check(err error) {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		_ = log.Output(2, err.Error())
		os.Exit(1)
	}
	return value
}

// row prints a figure. A target is "" for one that is only reported.
func row(what, figure, target string, met bool) {
	switch {
	case target == "":
	case met:
		target = "met: " + target
	default:
		target = "MISSED: " + target
	}
	fmt.Println(strings.TrimSpace(fmt.Sprintf("%-46s %-62s %s", what, figure, target)))
}

func percentile[T ~int64 | ~float64](values []T, p int) T {
	if len(values) == 0 {
		return 0
	}
	return slices.Sorted(slices.Values(values))[(len(values)-1)*p/100]
}

func mib(bytes int64) float64 { return float64(bytes) / float64(lab.MiB) }

func millis(d time.Duration) float64 { return d.Seconds() * 1000 }

func startDaemon(source string) *lab.Process { return must(lab.StartDaemon("notifier: " + source)) }
