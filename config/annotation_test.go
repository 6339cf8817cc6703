package config

import (
	"fmt"
	"strings"
	"testing"
)

func describeAll(rules []Rule) string {
	var lines []string
	for _, rule := range rules {
		lines = append(lines, rule.Describe())
	}
	return strings.Join(lines, "; ")
}

func TestAnnotationForms(t *testing.T) {
	const signal = "signal SIGUSR1 above 90%, cooldown 30s"
	for text, want := range map[string]string{
		"[]": "",
		"[{above: 90 %, action: Signal, signal: sigusr1}]":                   signal,
		"\ufeff- signal: USR1\r\n  above: 90%\r\n  action: signal\r\n":       signal,
		`[{"above": "90%", "action": "signal", "signal": 10}]`:               signal,
		"[{above: 1Gi, action: signal, signal: rtmin+3}]":                    "signal SIGRTMIN+3 above 1Gi, cooldown 30s",
		"[{above: 95%, action: Stop}, {above: 99%, action: stop, grace: 0}]": "stop above 95%, cooldown 30s; stop within 0s above 99%, cooldown 30s",
		"[{above: 80%, action: grow}]":                                       "grow by 50% above 80%, cooldown 0s",
		"[{pressure: 40%, for: 10s, minAge: 1m}]":                            "notify pressure 40% for 10s, cooldown 30s, minAge 1m0s",
		"[{above: 75%, action: exec, command: [jcmd, 01, ' a ', null]}]":     `exec ["jcmd" "01" " a " "null"] within 1m0s above 75%, cooldown 30s`,
	} {
		if a := ParseAnnotation(text); a.Fault != nil || describeAll(a.Rules) != want {
			t.Errorf("%q is %q (%v), want %q", text, describeAll(a.Rules), a.Fault, want)
		}
	}
}

// What has fired is stored under a rule's key, so a later version must give the same.
func TestKeysAreStable(t *testing.T) {
	a := ParseAnnotation(`[{above: 90%}, {above: 1Gi, for: 1s, minAge: 2s, action: exec, command: [a]}, {pressure: 5%, action: stop, grace: 1s},
		{above: 9%, action: grow}, {above: 9%, action: signal, signal: HUP}]`)
	var keys []Key
	for _, rule := range a.Rules {
		keys = append(keys, rule.Key)
	}
	if got := fmt.Sprintf("%x", keys); got != "[9970be07e1238b80 c3cd93710cad26bf 7d8b1d468db1050e 744356029826362 23b670b3d64bcf7f]" {
		t.Error(got)
	}
}

var hostile = map[string]string{
	strings.Repeat(" ", MaxAnnotationSize+1):                                           "limit of 8 KiB",
	strings.Repeat("[", 8000):                                                          "nested too deeply",
	strings.Repeat("[", 500) + strings.Repeat("]", 500):                                "nested more than 4 deep",
	strings.Repeat("- ", 500) + "a":                                                    "nested more than 4 deep",
	"[" + strings.Repeat("1,", 500) + "]":                                              "more than the limit of 16",
	"[{above: 9%, action: exec, command: [&a x" + strings.Repeat(", *a", 33) + "]}]":   "32 YAML aliases",
	"[{above: 9%, action: exec, command: [&a " + strings.Repeat("x", 7000) + ", *a]}]": "longer than 8 KiB",
	"&a [*a]": "rules[0]: expected",
}

func TestAnnotationFaultsNameTheFieldAndTheFix(t *testing.T) {
	faults := map[string]string{
		"":                                   "or [] to opt out",
		"90%":                                "expected a list such as [{above: 90%}]",
		"{above: 90%}":                       "expected a list",
		"[{above: 90%, signal: SIGUSR1}]":    `rules[0].signal: goes only with "action: signal"`,
		"[{above: 90%, action: signal}]":     `needs "signal", such as`,
		"[{above: 90%, action: kill}]":       "rules[0].action: \"kill\" is not one of: notify, signal, ",
		"[{above: 90%, pressure: 5%}]":       "make two rules",
		"[{pressure: 40}]":                   "rules[0].pressure: \"40\" is not a percentage",
		"[{above: 9%, webhook: 'http://a'}]": "rules[0].webhook: unknown key",
		"[{above: 9%, action: signal, signal: SIGFOO}]":          "is not a signal",
		"[{above: 9%, action: signal, signal: 0}]":               "is not a signal",
		"[{above: 9%, action: exec, command: ls -l}]":            "rules[0].command: expected a list such as [sh, -c,",
		"[{above: 9%, action: exec, command: []}]":               "names no program",
		"[{above: 9%, action: exec, command: [a], timeout: 2h}]": "is not between 1s and 1h",
		"[{above: 9%, action: grow, by: 128}]":                   "128Mi?",
	}
	for _, cases := range []map[string]string{faults, hostile} {
		for text, want := range cases {
			if a := ParseAnnotation(text); a.Fault == nil || !strings.Contains(a.Fault.Error(), want) || a.Rules != nil {
				t.Errorf("%.60q gave %v, want %q", text, a.Fault, want)
			}
		}
	}
}

func BenchmarkAnnotation(b *testing.B) {
	run := func(name, text string) {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				ParseAnnotation(text)
			}
		})
	}
	run("usual", "- {above: 85%, action: signal, signal: SIGUSR1}\n- {above: 95%, action: stop}")
	for text, fault := range hostile {
		run(fault, text)
	}
}

func TestRulesFor(t *testing.T) {
	c := mustParse(t, `
rules: [{above: 90%, action: stop}]
policies:
- {match: {namespaces: [shop], labels: {tier: worker, spot: ""}}, rules: [{above: 95%, action: stop}], enforce: true}
- {match: {namespaces: [shop]}, rules: [{above: 80%, action: grow}]}
- {match: {namespaces: [quiet]}, rules: []}
- {match: {namespaces: []}, rules: [{above: 1%}]}`)
	worker := map[string]string{"tier": "worker", "spot": "", "other": "x"}
	own, invalid := ParseAnnotation("[{above: 50%}, {above: 95%, action: stop}]"), ParseAnnotation("[")
	for _, tc := range []struct {
		namespace  string
		labels     map[string]string
		annotation *Annotation
		want       string
	}{
		{"other", worker, nil, "stop 90%"},
		{"shop", map[string]string{"tier": "worker"}, nil, "grow 80%"},
		{"shop", worker, nil, "stop 95%"},
		{"shop", nil, own, "own notify 50%, own stop 95%"},
		{"shop", worker, own, "stop 95%, own notify 50%"},
		{"shop", worker, ParseAnnotation("[]"), "stop 95%"},
		{"shop", nil, ParseAnnotation("[]"), ""},
		{"shop", nil, invalid, "notify 80%"},
		{"shop", worker, invalid, "stop 95%, notify 90%"},
		{"quiet", nil, invalid, "notify 90%"},
	} {
		var got []string
		for _, rule := range c.RulesFor(tc.namespace, tc.labels, tc.annotation) {
			got = append(got, fmt.Sprint(map[bool]string{true: "own "}[rule.FromPod], string(rule.Action), " ", rule.Above))
		}
		if strings.Join(got, ", ") != tc.want {
			t.Errorf("%+v: got %v", tc, got)
		}
	}
}
