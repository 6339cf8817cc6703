package config

import (
	"errors"
	"regexp"
	"slices"

	"go.yaml.in/yaml/v3"
)

const (
	maxPolicies   = 256
	maxNamespaces = 1024
)

// Policy gives rules to the pods that it matches.
type Policy struct {
	// Namespaces is nil for all. A pod must have every one of Labels.
	Namespaces []string
	Labels     map[string]string
	Rules      []Rule
	// Enforce makes an annotation add to the rules, and not replace them.
	Enforce bool
}

func (p Policy) matches(namespace string, labels map[string]string) bool {
	for key, want := range p.Labels {
		if value, found := labels[key]; !found || value != want {
			return false
		}
	}
	return p.Namespaces == nil || slices.Contains(p.Namespaces, namespace)
}

// RulesFor returns a container's rules. The annotation is nil if it has none, or they are ignored.
// Callers must not change the result.
func (c *Config) RulesFor(namespace string, labels map[string]string, annotation *Annotation) []Rule {
	usual, enforced := c.Rules, []Rule(nil)
	if i := slices.IndexFunc(c.Policies, func(p Policy) bool { return p.matches(namespace, labels) }); i >= 0 {
		if usual = c.Policies[i].Rules; c.Policies[i].Enforce {
			enforced = usual
		}
	}
	if annotation == nil {
		return usual
	}
	added := annotation.Rules
	if annotation.Fault != nil {
		// Its author meant to replace the usual actions, so only their warnings are safe.
		if len(enforced) > 0 {
			usual = c.Rules
		}
		for _, rule := range usual {
			added = append(added, rule.notifying())
		}
		if len(added) == 0 {
			added = []Rule{defaultRule()}
		}
	}
	all := slices.Clone(enforced)
	for _, rule := range added {
		if indexOf(all, rule.Key) < 0 {
			all = append(all, rule)
		}
	}
	return all
}

func policy(p *Policy) decoder {
	return func(node *yaml.Node) error {
		err := mapping(fields{
			"match":   mapping(fields{"namespaces": namespaces(&p.Namespaces), "labels": table(&p.Labels)}),
			"rules":   rules(&p.Rules, maxRules),
			"enforce": boolean(&p.Enforce),
		})(node)
		if err == nil && p.Rules == nil {
			return errors.New(`needs "rules"; give [] for none`)
		}
		return err
	}
}

var namespaceName = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]*[a-z0-9])?$`)

func namespaces(to *[]string) decoder {
	return list(to, maxNamespaces, "[shop, web]", func(name *string) decoder {
		return scalar(name, func(text string) (string, error) {
			if !namespaceName.MatchString(text) {
				return "", errors.New("is not a namespace's name: lower-case letters, digits and dashes, with no wildcard")
			}
			return text, nil
		})
	})
}
