package config

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"
)

const (
	defaultCooldown = 30 * time.Second
	maxRules        = 32
)

// Rule says when to report a container.
type Rule struct {
	Above Threshold
	// For is how long the level must stay above the threshold.
	For time.Duration
	// Cooldown is the least time between two firings.
	Cooldown time.Duration
}

func (r Rule) String() string {
	text := "above " + r.Above.String()
	if r.For > 0 {
		text += " for " + r.For.String()
	}
	return text
}

func decodeRules(node *yaml.Node) ([]Rule, error) {
	switch {
	case node.Kind != yaml.SequenceNode:
		return nil, fmt.Errorf("expected a list such as [{above: 90%%}], found %s", describe(node))
	case len(node.Content) > maxRules:
		return nil, fmt.Errorf("%d rules are more than the limit of %d", len(node.Content), maxRules)
	}
	rules := make([]Rule, 0, len(node.Content))
	for i, item := range node.Content {
		if err := within(fmt.Sprintf("[%d]", i), item, func(item *yaml.Node) error {
			rule, err := decodeRule(item)
			if twin := slices.Index(rules, rule); err == nil && twin >= 0 {
				return fmt.Errorf("repeats rule %d, so every event would come twice", twin)
			}
			rules = append(rules, rule)
			return err
		}); err != nil {
			return nil, err
		}
	}
	return rules, nil
}

func decodeRule(node *yaml.Node) (Rule, error) {
	rule := Rule{Cooldown: defaultCooldown}
	var action string
	err := mapping(fields{
		"above":    scalar(&rule.Above, parseThreshold),
		"for":      duration(&rule.For),
		"cooldown": duration(&rule.Cooldown),
		"action":   oneOf(&action, "notify"),
	})(node)
	if err == nil && rule.Above == (Threshold{}) {
		err = errors.New(`needs "above", such as above: 90%`)
	}
	return rule, err
}
