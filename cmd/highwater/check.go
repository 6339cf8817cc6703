package main

import (
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/highwater-nri/highwater/config"
)

// checkConfigs describes each good file, and returns the faults of the others.
func checkConfigs(out io.Writer, paths []string) (faults error) {
	for _, path := range paths {
		settings, err := config.Load(path)
		if err == nil {
			_, err = io.WriteString(out, describe(config.Locate(path), settings))
		}
		faults = errors.Join(faults, err)
	}
	return faults
}

func describe(path string, settings config.Config) string {
	var text strings.Builder
	if path == "" {
		fmt.Fprintf(&text, "there is no %s, so the defaults apply\n", config.DefaultPath)
	} else {
		fmt.Fprintf(&text, "%s is valid\n", path)
	}
	fmt.Fprintf(&text, "  notifier: %s\n", settings.Notifier)
	for _, rule := range settings.Rules {
		fmt.Fprintf(&text, "  rule: notify %s, cooldown %s\n", rule, rule.Cooldown)
	}
	if len(settings.Rules) == 0 {
		text.WriteString("  no rules: cgroups are labelled, and nothing is reported\n")
	}
	return text.String()
}
