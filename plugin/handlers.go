package plugin

import (
	"context"

	"github.com/containerd/nri/pkg/api"
)

// handlers answer NRI's requests on one connection. They only note the change:
// an error from one would fail the user's pod, and a slow one would hold it up.
//
// There is none for UpdatePodSandbox, which containerd 1.7 to 2.1 would refuse.
type handlers struct{ inbox *Inbox }

func (h handlers) Synchronize(_ context.Context, sandboxes []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	running := make(map[string]bool, len(containers))
	changes := append(make([]Change, 0, 1+len(sandboxes)+len(containers)), Synchronized{running})
	pods := make(map[string]*api.PodSandbox, len(sandboxes))
	for _, sandbox := range sandboxes {
		pods[sandbox.GetId()] = sandbox
		changes = append(changes, PodStarted{podOf(sandbox), true})
	}
	for _, container := range containers {
		if state := container.GetState(); state == api.ContainerState_CONTAINER_RUNNING || state == api.ContainerState_CONTAINER_PAUSED {
			running[container.GetId()] = true
			changes = append(changes, ContainerStarted{containerOf(pods[container.GetPodSandboxId()], container), true})
		}
	}
	h.inbox.Put(changes...)
	return nil, nil
}

func (h handlers) RunPodSandbox(_ context.Context, sandbox *api.PodSandbox) error {
	h.inbox.Put(PodStarted{Pod: podOf(sandbox)})
	return nil
}

func (h handlers) StopPodSandbox(_ context.Context, sandbox *api.PodSandbox) error {
	h.inbox.Put(PodStopped{podOf(sandbox)})
	return nil
}

func (h handlers) StartContainer(_ context.Context, sandbox *api.PodSandbox, container *api.Container) error {
	h.inbox.putAfterReply(ContainerStarted{Container: containerOf(sandbox, container)})
	return nil
}

func (h handlers) UpdateContainer(
	_ context.Context, _ *api.PodSandbox, container *api.Container, resources *api.LinuxResources,
) ([]*api.ContainerUpdate, error) {
	if limit := resources.GetMemory().GetLimit().GetValue(); limit > 0 {
		h.inbox.Put(LimitRequested{container.GetId(), uint64(limit)})
	}
	return nil, nil
}

func (h handlers) PostUpdateContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) error {
	h.inbox.Put(ContainerResized{container.GetId()})
	return nil
}

func (h handlers) StopContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) ([]*api.ContainerUpdate, error) {
	stopped := ContainerStopped{ID: container.GetId(), Kills: h.inbox.lastKills(container.GetLinux().GetCgroupsPath())}
	if container.GetFinishedAt() > 0 { // which older runtimes leave out
		stopped.ExitCode = new(int(container.GetExitCode()))
	}
	h.inbox.Put(stopped)
	return nil, nil
}

func (h handlers) RemoveContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) error {
	h.inbox.Put(ContainerStopped{ID: container.GetId()})
	return nil
}
