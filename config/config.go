// Package config parses and validates highwater's settings and rules.
package config

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"go.yaml.in/yaml/v3"
)

// DefaultPath is read, if it exists, when no file is named.
const DefaultPath = "/etc/highwater/config.yaml"

// maxSize is a ConfigMap's limit.
const maxSize = 1 << 20

// Config is the node's settings. docs/configuration.md describes each.
type Config struct {
	Rules       []Rule
	Notifier    string
	CgroupMount string
	Sockets     Sockets
	Log         Log
}

// Sockets are the runtime's addresses.
type Sockets struct {
	NRI string
	// Containerd is the address that ctr takes, or empty to try the usual ones.
	Containerd string
}

// Log says what to log, how and where.
type Log struct {
	Level, Format string
	// File is empty for the launch mode's default.
	File string
}

// Default returns the settings of an empty file.
func Default() Config {
	return Config{
		Rules:       []Rule{{Above: Threshold{Percent: 90}, Cooldown: defaultCooldown}},
		Notifier:    "auto",
		CgroupMount: "/sys/fs/cgroup",
		Sockets:     Sockets{NRI: "/var/run/nri/nri.sock"},
		Log:         Log{Level: "info", Format: "text"},
	}
}

// Locate returns path if there is one, or else DefaultPath if that exists, or else "".
func Locate(path string) string {
	if path != "" {
		return path
	}
	if _, err := os.Lstat(DefaultPath); errors.Is(err, fs.ErrNotExist) {
		return ""
	}
	return DefaultPath
}

// Load reads the file that Locate finds. With none it returns the defaults.
func Load(path string) (Config, error) {
	if path = Locate(path); path == "" {
		return Default(), nil
	}
	file, err := os.Open(path)
	if err != nil {
		return Config{}, err
	}
	text, err := io.ReadAll(io.LimitReader(file, maxSize+1))
	if err = errors.Join(err, file.Close()); err != nil {
		return Config{}, err
	}
	c, err := Parse(text)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// Parse reads settings from YAML or JSON. An error names the line, the key and the reason.
func Parse(text []byte) (Config, error) {
	if len(text) > maxSize {
		return Config{}, errors.New("the config is larger than 1 MiB")
	}
	c := Default()
	err := decodeDocument(text, mapping(fields{
		"rules":       func(node *yaml.Node) (err error) { c.Rules, err = decodeRules(node); return err },
		"notifier":    oneOf(&c.Notifier, "auto", "eventfd", "tripwire", "paced"),
		"cgroupMount": absolutePath(&c.CgroupMount),
		"sockets": mapping(fields{
			"nri":        socketPath(&c.Sockets.NRI),
			"containerd": socketPath(&c.Sockets.Containerd),
		}),
		"log": mapping(fields{
			"level":  oneOf(&c.Log.Level, "debug", "info", "warn", "error"),
			"format": oneOf(&c.Log.Format, "text", "json"),
			"file":   absolutePath(&c.Log.File),
		}),
	}))
	if err != nil {
		return Config{}, err
	}
	return c, nil
}
