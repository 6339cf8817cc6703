package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

const manifests = `# Source: chart
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  annotations: {rules.highwater.nri.io: "[]"}
spec:
  template:
    metadata:
      annotations: &shared
        rules.highwater.nri.io/container.app: |
          - {above: 85%, action: signal, signal: USR1}
        rules.highwater.nri.io/container.ap: "[]"
        rules.highwater.nri.io/pods: "[]"
        rules.highwater.nri.io/pod: [{above: 9%}]
    spec: {containers: [{name: app}]}
---
{"apiVersion": "v1", "kind": "List", "items": [{"kind": "CronJob", "metadata": {"name": "nightly"}, "spec": {"jobTemplate": {"spec": {"template":
  {"metadata": {"annotations": {"rules.highwater.nri.io": "[{above: 0.8}]"}}, "spec": {"containers": []}}}}}}]}
`

func check(input string, args ...string) (string, error) {
	var out strings.Builder
	cmd := newCommand()
	cmd.SetIn(strings.NewReader(input))
	cmd.SetOut(&out)
	cmd.SetArgs(append([]string{"check"}, args...))
	err := cmd.Execute()
	return out.String(), err
}

func TestCheckManifests(t *testing.T) {
	out, err := check(manifests, "-")
	if want := "standard input:12: Deployment/web: rules.highwater.nri.io/container.app is valid\n  rule: signal SIGUSR1 above 85%, cooldown 30s\n"; out != want {
		t.Errorf("printed %q", out)
	}
	faults := []string{
		":7: Deployment/web: rules.highwater.nri.io: it has no effect here; move it to the pod template",
		"container.ap: the pod has no such container; it has app",
		"/pods: unknown key",
		"/pod: an annotation is a string",
		`:20: CronJob/nightly: rules.highwater.nri.io: line 1: rules[0].above: "0.8" is less than 1Mi; did you mean 80%?`,
	}
	if err == nil || strings.Count(err.Error(), "\n") != len(faults)-1 {
		t.Fatalf("got %v", err)
	}
	for _, fault := range faults {
		if !strings.Contains(err.Error(), fault) {
			t.Errorf("%q is not in:\n%v", fault, err)
		}
	}
}

func TestCheckFollowsMerges(t *testing.T) {
	_, err := check("kind: Pod\nx: &a {rules.highwater.nri.io: '[1]'}\nmetadata: {name: p, annotations: {<<: *a}}", "-")
	if err == nil || !strings.Contains(err.Error(), "Pod/p") {
		t.Errorf("got %v", err)
	}
}

func TestCheckGoesOnAfterABadFile(t *testing.T) {
	dir := t.TempDir()
	good, bad, missing := filepath.Join(dir, "good"), filepath.Join(dir, "bad"), filepath.Join(dir, "missing")
	for path, text := range map[string]string{good: "rules: [{above: 1Gi}]", bad: "x: 1"} {
		if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	out, err := check("", bad, missing, "--config", good)
	if !strings.Contains(out, good+" is valid") || !strings.Contains(out, "notify above 1Gi") {
		t.Errorf("printed %q", out)
	}
	if err == nil || !strings.Contains(err.Error(), bad+": line 1: x: unknown key") || !strings.Contains(err.Error(), missing+": no such file") {
		t.Errorf("got %v", err)
	}
}
