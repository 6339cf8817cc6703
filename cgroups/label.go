package cgroups

import (
	"errors"

	"golang.org/x/sys/unix"
)

// Labels say whose a cgroup is. Container is empty on a pod's cgroup.
type Labels struct {
	Namespace, Pod, UID, Container string
}

// Label sets the labels as extended attributes of the cgroup's folder.
func (h *Hierarchy) Label(name Name, labels Labels) error {
	dir := h.dir(name)
	for _, label := range [...]struct{ key, value string }{
		{"user.io.kubernetes.pod.name", labels.Pod},
		{"user.io.kubernetes.pod.namespace", labels.Namespace},
		{"user.io.kubernetes.pod.uid", labels.UID},
		{"user.io.kubernetes.container.name", labels.Container},
	} {
		if label.value == "" {
			continue
		}
		if err := unix.Lsetxattr(dir, label.key, []byte(label.value), 0); err != nil {
			return pathError(dir, err)
		}
	}
	return nil
}

const stateAttribute = "user.io.nri.highwater.state"

// ErrTooLarge means that a cgroup has no room for the state.
var ErrTooLarge = errors.New("the state is too large")

// SetState stores up to 64 KiB on a cgroup, at once and whole. It lasts as long as the cgroup does.
func (h *Hierarchy) SetState(name Name, state []byte) error {
	err := unix.Lsetxattr(h.dir(name), stateAttribute, state, 0)
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.ENOSPC) {
		err = ErrTooLarge
	}
	return pathError(h.dir(name), err)
}

// State returns what SetState stored, or nil.
func (h *Hierarchy) State(name Name) ([]byte, error) {
	size, err := unix.Lgetxattr(h.dir(name), stateAttribute, nil)
	if errors.Is(err, unix.ENODATA) || errors.Is(err, unix.ENOTSUP) {
		return nil, nil
	}
	state := make([]byte, max(size, 0))
	if err == nil {
		_, err = unix.Lgetxattr(h.dir(name), stateAttribute, state)
	}
	return state, pathError(h.dir(name), err)
}
