package cgroups

import "golang.org/x/sys/unix"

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
