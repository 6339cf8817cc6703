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
	pods := make(map[string]Pod, len(sandboxes))
	for _, sandbox := range sandboxes {
		pod := podOf(sandbox)
		pods[sandbox.GetId()] = pod
		changes = append(changes, PodStarted{pod})
	}
	for _, container := range containers {
		if state := container.GetState(); state == api.ContainerState_CONTAINER_RUNNING || state == api.ContainerState_CONTAINER_PAUSED {
			running[container.GetId()] = true
			changes = append(changes, ContainerStarted{containerOf(pods[container.GetPodSandboxId()], container)})
		}
	}
	h.inbox.Put(changes...)
	return nil, nil
}

func (h handlers) RunPodSandbox(_ context.Context, sandbox *api.PodSandbox) error {
	h.inbox.Put(PodStarted{podOf(sandbox)})
	return nil
}

func (h handlers) StartContainer(_ context.Context, sandbox *api.PodSandbox, container *api.Container) error {
	h.inbox.Put(ContainerStarted{containerOf(podOf(sandbox), container)})
	return nil
}

func (h handlers) PostUpdateContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) error {
	h.inbox.Put(ContainerResized{container.GetId()})
	return nil
}

func (h handlers) StopContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) ([]*api.ContainerUpdate, error) {
	h.inbox.Put(ContainerStopped{container.GetId()})
	return nil, nil
}

func (h handlers) RemoveContainer(_ context.Context, _ *api.PodSandbox, container *api.Container) error {
	h.inbox.Put(ContainerStopped{container.GetId()})
	return nil
}
