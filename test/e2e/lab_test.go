//go:build lab

package e2e

import (
	"testing"

	"github.com/highwater-nri/highwater/test/lab"
)

func TestMain(m *testing.M) { lab.Main(m.Run) }

func TestLeakIsKilled(t *testing.T) {
	node, err := lab.StartNode()
	if err != nil {
		t.Fatal(err)
	}
	pod, err := node.RunPod("leaky", 0)
	if err != nil {
		t.Fatal(err)
	}
	c, err := pod.Run(lab.Spec{Limit: 64 * lab.MiB, Script: []string{"grow 1000000000"}})
	if err != nil {
		t.Fatal(err)
	}
	if status, err := c.Wait(); err != nil || status.GetExitCode() != 137 {
		t.Fatal(status, err)
	}
}
