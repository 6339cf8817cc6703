package config

import (
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// AnnotationKey holds a pod's own rules, bare or followed by /pod or /container.NAME.
const AnnotationKey = "rules.highwater.nri.io"

// MaxAnnotationSize and the limits below it bound what a pod's author can make the daemon do.
const MaxAnnotationSize = 8 << 10

const (
	maxAnnotationRules   = 16
	maxAnnotationDepth   = 4
	maxAnnotationAliases = 32
	// Parsing takes time for each value, and each needs one of these marks.
	maxAnnotationMarks = 512
)

// Annotation is a pod's own rules, or why it has none.
type Annotation struct {
	Rules []Rule
	Fault error
}

// ParseAnnotation reads an annotation's value, which is not trusted.
func ParseAnnotation(text string) *Annotation {
	var own []Rule
	err := checkAnnotationSize(text)
	if err == nil {
		err = decodeDocument([]byte(text), func(node *yaml.Node) error {
			aliases := 0
			if err := checkShape(node, 1, &aliases); err != nil {
				return err
			}
			return within("rules", node, rules(&own, maxAnnotationRules))
		})
	}
	if err == nil && own == nil {
		err = errors.New("it is empty; give a list such as [{above: 90%}], or [] to opt out")
	}
	if err != nil {
		return &Annotation{Fault: err}
	}
	for i := range own {
		own[i].FromPod = true
	}
	return &Annotation{Rules: own}
}

func checkAnnotationSize(text string) error {
	if len(text) > MaxAnnotationSize {
		return errors.New("it is larger than the limit of 8 KiB; put a long command in a script")
	}
	marks := 0
	for _, c := range []byte(text) {
		switch c {
		case '[', '{', ',', ':', '-', '?':
			marks++
		}
	}
	if marks > maxAnnotationMarks {
		return fmt.Errorf("it has too many values or is nested too deeply: the limit is %d of the characters [ { , : - ?", maxAnnotationMarks)
	}
	return nil
}

func checkShape(node *yaml.Node, depth int, aliases *int) error {
	if node.Kind == yaml.AliasNode {
		*aliases++
	}
	switch {
	case depth > maxAnnotationDepth+1: // the values of the deepest list or mapping
		return fmt.Errorf("line %d: nested more than %d deep; rules are a flat list such as [{above: 90%%}]", node.Line, maxAnnotationDepth)
	case *aliases > maxAnnotationAliases:
		return fmt.Errorf("line %d: more than the limit of %d YAML aliases; write the values out", node.Line, maxAnnotationAliases)
	}
	for _, child := range node.Content {
		if err := checkShape(child, depth+1, aliases); err != nil {
			return err
		}
	}
	return nil
}
