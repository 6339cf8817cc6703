package lab

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// Namespace is the Kubernetes namespace of every pod in the lab.
const Namespace = "shop"

// Pod is a running sandbox. Its containers share a disk at /disk and a tmpfs at /tmpfs.
type Pod struct {
	ID, Name, UID string
	Cgroup        Cgroup

	node       *Node
	dir        string
	config     *cri.PodSandboxConfig
	containers []*Container
}

var hostNetwork = &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}

// RunPod makes a pod cgroup as kubelet would, and runs a sandbox in it. A limit of 0 is none.
func (n *Node) RunPod(name string, limit int64) (*Pod, error) {
	dir, err := TempDir("pod")
	if err != nil {
		return nil, err
	}
	uid := strings.ToLower(rand.Text())
	p := &Pod{Name: name, UID: uid, Cgroup: Cgroup("/kubepods/burstable/pod" + uid), node: n, dir: dir}
	p.config = &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{Name: name, Namespace: Namespace, Uid: uid},
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent:    string(p.Cgroup),
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: hostNetwork},
		},
		DnsConfig: &cri.DNSConfig{Options: []string{"ndots:1"}}, // or containerd wants the host's resolv.conf
	}
	tmpfs := filepath.Join(dir, "tmpfs")
	err = errors.Join(p.Cgroup.Create(), os.Mkdir(tmpfs, 0o750), unix.Mount("tmpfs", tmpfs, "tmpfs", 0, ""))
	if limit > 0 {
		err = errors.Join(err, p.Cgroup.SetLimit(limit))
	}
	if err != nil {
		return nil, err
	}
	sandbox, err := call(n.CRI.RunPodSandbox, &cri.RunPodSandboxRequest{Config: p.config})
	p.ID = sandbox.GetPodSandboxId()
	return p, err
}

// Remove stops the pod and removes all that it had.
func (p *Pod) Remove() error {
	for _, c := range p.containers {
		c.hangUp()
	}
	_, stopErr := call(p.node.CRI.StopPodSandbox, &cri.StopPodSandboxRequest{PodSandboxId: p.ID})
	_, err := call(p.node.CRI.RemovePodSandbox, &cri.RemovePodSandboxRequest{PodSandboxId: p.ID})
	if err = errors.Join(stopErr, err); err != nil {
		return err
	}
	return errors.Join(unix.Unmount(filepath.Join(p.dir, "tmpfs"), 0), os.RemoveAll(p.dir), p.Cgroup.Remove())
}

// RemoveFile removes a file from /disk, and with it the cache that a dead container left.
func (p *Pod) RemoveFile(name string) error { return os.Remove(filepath.Join(p.dir, name)) }

// RunAlone runs a pod with one container, and the same limit on both.
func (n *Node) RunAlone(name string, spec Spec) (*Container, error) {
	pod, err := n.RunPod(name, spec.Limit)
	if err != nil {
		return nil, err
	}
	return pod.Run(spec)
}
