package policy

// Memory is what PodGauge needs to know of a cgroup. A Limit of 0 is none.
type Memory struct {
	Level, Limit, SwapAllowance uint64
	// Hollow marks a container whose cgroup is absent or empty, because a
	// sandboxed runtime keeps its memory in the pod's.
	Hollow bool
}

// leftoverNoise is above the lag of the kernel's statistics, and the few files of a sandbox.
const leftoverNoise = 1 << 20

// Leftover returns the tmpfs that dead containers have left in a pod.
func Leftover(podTmpfs, containersTmpfs uint64) uint64 {
	if podTmpfs < containersTmpfs+leftoverNoise {
		return 0
	}
	return podTmpfs - containersTmpfs
}

// PodGauge returns a pod's gauge. It has a limit only where the pod's can bind
// before those of its running containers; otherwise a nearly full sidecar could
// fire the rule of the application beside it.
func PodGauge(pod Memory, containers []Memory, leftover uint64) Gauge {
	g := Gauge{Level: pod.Level, PercentOnly: true, Leftover: leftover}
	var limits, swap uint64
	unbounded := len(containers) == 0
	for _, c := range containers {
		g.PercentOnly = g.PercentOnly && !c.Hollow
		if c.Hollow || c.Limit == 0 {
			unbounded = true
		}
		limits += min(c.Limit, pod.Limit+1) // no more is needed, and the sum cannot overflow
		swap += c.SwapAllowance
		if c.Hollow {
			swap += pod.SwapAllowance
		}
	}
	if pod.Limit > 0 && (unbounded || pod.Limit < limits+leftover) {
		// kubelet forbids swap on containers, and leaves it open on their pod.
		g.Limit = pod.Limit + min(pod.SwapAllowance, swap)
	}
	return g
}
