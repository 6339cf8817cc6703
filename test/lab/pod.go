package lab

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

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

// Spec describes a container.
type Spec struct {
	Name   string   // "app" if empty
	Limit  int64    // 0 is none
	Swap   int64    // allowed beyond Limit
	Script []string // workload commands, run from the first instruction
}

func (s Spec) resources() *cri.LinuxContainerResources {
	return &cri.LinuxContainerResources{MemoryLimitInBytes: s.Limit, MemorySwapLimitInBytes: s.Limit + s.Swap}
}

// Container is a running workload.
type Container struct {
	ID     string
	Pod    *Pod
	Cgroup Cgroup

	socket  string
	conn    net.Conn
	answers *bufio.Reader
}

// Run creates and starts a container.
func (p *Pod) Run(spec Spec) (*Container, error) {
	control, err := os.MkdirTemp(p.dir, "ctl")
	if err != nil {
		return nil, err
	}
	created, err := call(p.node.CRI.CreateContainer, &cri.CreateContainerRequest{
		PodSandboxId: p.ID, SandboxConfig: p.config,
		Config: &cri.ContainerConfig{
			Metadata: &cri.ContainerMetadata{Name: cmp.Or(spec.Name, "app"), Attempt: uint32(len(p.containers))},
			Image:    &cri.ImageSpec{Image: imageName},
			Args:     spec.Script,
			Mounts: []*cri.Mount{
				{ContainerPath: "/ctl", HostPath: control},
				{ContainerPath: "/disk", HostPath: p.dir},
				{ContainerPath: "/tmpfs", HostPath: filepath.Join(p.dir, "tmpfs")},
			},
			Linux: &cri.LinuxContainerConfig{
				Resources:       spec.resources(),
				SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: hostNetwork},
			},
		},
	})
	if err != nil {
		return nil, err
	}
	id := created.GetContainerId()
	c := &Container{ID: id, Pod: p, Cgroup: p.Cgroup + Cgroup("/"+id), socket: filepath.Join(control, "socket")}
	p.containers = append(p.containers, c)
	_, err = call(p.node.CRI.StartContainer, &cri.StartContainerRequest{ContainerId: id})
	return c, err
}

// Do runs a workload command, and returns how long the workload took over it.
func (c *Container) Do(words ...any) (took time.Duration, err error) {
	if c.conn == nil {
		if err := Eventually(func() (err error) {
			c.conn, err = net.Dial("unix", c.socket)
			return err
		}); err != nil {
			return 0, err
		}
		c.answers = bufio.NewReader(c.conn)
	}
	if err := c.conn.SetDeadline(time.Now().Add(Patience)); err != nil {
		return 0, err
	}
	if _, err := fmt.Fprintln(c.conn, words...); err != nil {
		return 0, err
	}
	answer, err := c.answers.ReadString('\n')
	if _, scanErr := fmt.Sscanf(answer, "ok %d", &took); scanErr != nil {
		return 0, errors.Join(fmt.Errorf("workload answered %v with %q", words, answer), err)
	}
	return took, nil
}

// GrowTo grows the heap until the level is about the one given.
func (c *Container) GrowTo(level int64) error {
	if _, err := c.Do("sleep 0"); err != nil { // start-up is over
		return err
	}
	now, err := c.Cgroup.Level()
	if err != nil {
		return err
	}
	_, err = c.Do("grow", level-now)
	return err
}

// Resize changes the limit in place.
func (c *Container) Resize(limit int64) error {
	_, err := call(c.Pod.node.CRI.UpdateContainerResources,
		&cri.UpdateContainerResourcesRequest{ContainerId: c.ID, Linux: Spec{Limit: limit}.resources()})
	return err
}

// Status returns what CRI knows of the container.
func (c *Container) Status() (*cri.ContainerStatus, error) {
	status, err := call(c.Pod.node.CRI.ContainerStatus, &cri.ContainerStatusRequest{ContainerId: c.ID})
	return status.GetStatus(), err
}

// Wait waits for the container to exit, and returns its last status.
func (c *Container) Wait() (status *cri.ContainerStatus, err error) {
	err = Eventually(func() error {
		if status, err = c.Status(); status.GetState() != cri.ContainerState_CONTAINER_EXITED {
			return errors.Join(fmt.Errorf("container is %v", status.GetState()), err)
		}
		return nil
	})
	return status, err
}

// Remove kills and removes the container.
func (c *Container) Remove() error {
	c.hangUp()
	_, err := call(c.Pod.node.CRI.RemoveContainer, &cri.RemoveContainerRequest{ContainerId: c.ID})
	return err
}

func (c *Container) hangUp() {
	if c.conn != nil {
		_ = c.conn.Close()
	}
}
