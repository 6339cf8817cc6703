// Package plugin connects to a runtime's NRI, and turns its events into plain values.
package plugin

import (
	"sync"

	"github.com/containerd/nri/pkg/api"

	"github.com/highwater-nri/highwater/cgroups"
)

// Pod is a pod as the runtime knows it.
type Pod struct {
	Namespace, Name, UID string
	// Cgroup is nil if the runtime named none that can be used.
	Cgroup cgroups.Name
}

// Container is a container that is running, or about to run its first instruction.
type Container struct {
	ID, Name string
	Pod      Pod
	// Cgroup is nil if the runtime named none that can be used.
	Cgroup cgroups.Name
}

// Change is one of the types below.
type Change interface{ change() }

type (
	// PodStarted says that a pod's sandbox runs.
	PodStarted struct{ Pod }
	// ContainerStarted says that a container has its cgroup and limit. It may repeat.
	ContainerStarted struct{ Container }
	// ContainerResized says that a container's limit may have changed.
	ContainerResized struct{ ID string }
	// ContainerStopped says that a container has ended. It may repeat.
	ContainerStopped struct{ ID string }
	// Synchronized is the whole truth after a connect: any container whose ID is
	// not in Running has ended. A start follows for each pod and container.
	Synchronized struct{ Running map[string]bool }
)

func (PodStarted) change()       {}
func (ContainerStarted) change() {}
func (ContainerResized) change() {}
func (ContainerStopped) change() {}
func (Synchronized) change()     {}

func podOf(sandbox *api.PodSandbox) Pod {
	// Not CgroupsPath, which is the pause container's.
	cgroup, _ := cgroups.ParseName(sandbox.GetLinux().GetCgroupParent())
	return Pod{Namespace: sandbox.GetNamespace(), Name: sandbox.GetName(), UID: sandbox.GetUid(), Cgroup: cgroup}
}

func containerOf(pod Pod, container *api.Container) Container {
	cgroup, _ := cgroups.ParseName(container.GetLinux().GetCgroupsPath())
	return Container{ID: container.GetId(), Name: container.GetName(), Pod: pod, Cgroup: cgroup}
}

// Inbox carries changes from the runtime to their reader, in order. Neither
// side ever waits for the other. The zero value is ready.
type Inbox struct {
	lock    sync.Mutex
	changes []Change
	wake    func()
}

// OnChange sets the function that announces a change. It must not block.
func (in *Inbox) OnChange(wake func()) {
	in.lock.Lock()
	defer in.lock.Unlock()
	in.wake = wake
}

// Put adds changes.
func (in *Inbox) Put(changes ...Change) {
	in.lock.Lock()
	defer in.lock.Unlock()
	in.changes = append(in.changes, changes...)
	if in.wake != nil {
		in.wake()
	}
}

// Take removes up to most of the oldest changes, and reports whether any are left.
func (in *Inbox) Take(most int) (changes []Change, more bool) {
	in.lock.Lock()
	defer in.lock.Unlock()
	if len(in.changes) > most {
		changes, in.changes = in.changes[:most], in.changes[most:]
		return changes, true
	}
	changes, in.changes = in.changes, nil
	return changes, false
}
