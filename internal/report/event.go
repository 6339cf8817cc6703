// Package report carries events to their outlets. No outlet ever makes its caller wait.
package report

import (
	"strconv"
	"time"
)

// Type is the kind of an event, and the last part of its topic.
type Type string

// The types of event.
const (
	Threshold Type = "threshold"
	Cleared   Type = "cleared"
)

// Event is the one value that feeds every outlet.
type Event struct {
	Type                           Type
	Time                           time.Time
	ContainerID                    string
	Namespace, Pod, UID, Container string
	Rule                           string
	// OfPod says that the sizes are of the pod's cgroup and not the container's.
	OfPod                   bool
	Level, Threshold, Limit uint64
}

// fields are the event's details, under the names that every outlet uses.
func (e Event) fields() map[string]any {
	scope := "container"
	if e.OfPod {
		scope = "pod"
	}
	return map[string]any{
		"namespace": e.Namespace, "pod": e.Pod, "uid": e.UID, "container": e.Container,
		"rule": e.Rule, "scope": scope,
		"level_bytes": e.Level, "threshold_bytes": e.Threshold, "limit_bytes": e.Limit,
	}
}

func (e Event) labels() map[string]string {
	fields := e.fields()
	labels := make(map[string]string, len(fields))
	for key, value := range fields {
		switch value := value.(type) {
		case string:
			labels[key] = value
		case uint64:
			labels[key] = strconv.FormatUint(value, 10)
		}
	}
	return labels
}
