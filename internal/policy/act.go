package policy

import (
	"slices"
	"time"

	"github.com/highwater-nri/highwater/config"
)

// Outcome is how an action ended.
type Outcome string

// The outcomes.
const (
	Done     Outcome = "done"
	Killed   Outcome = "killed" // a stop that came to a kill
	TimedOut Outcome = "timeout"
	Failed   Outcome = "failed"
	Refused  Outcome = "refused" // by the node's settings, or for want of memory
	DryRun   Outcome = "dry-run"
	Unknown  Outcome = "unknown"
)

// Workload is what the rules of stopping need to know of a container.
type Workload struct {
	Namespace string
	PodLabels map[string]string
	Grace     time.Duration
}

// StopPlan says how to stop a container, or why not to.
type StopPlan struct {
	Refusal string
	// Abrupt, if set, is why it must be killed with no stop signal.
	Abrupt string
	Grace  time.Duration
}

// PlanStop applies a stop rule. A pod's own rule is taken at its word.
func PlanStop(rule *config.Rule, w Workload, protected []string) StopPlan {
	switch {
	case !rule.FromPod && slices.Contains(protected, w.Namespace):
		return StopPlan{Refusal: "the namespace is protected"}
	case !rule.FromPod && (w.PodLabels["batch.kubernetes.io/job-name"] != "" || w.PodLabels["job-name"] != ""):
		return StopPlan{Abrupt: "a Job that exits with 0 on its stop signal would count as complete"}
	case rule.Grace == config.PodsGrace:
		return StopPlan{Grace: w.Grace}
	}
	return StopPlan{Grace: rule.Grace}
}
