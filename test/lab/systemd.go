package lab

import (
	"context"
	"errors"
	"fmt"
	"os"

	systemd "github.com/coreos/go-systemd/v22/dbus"
	"github.com/godbus/dbus/v5"
)

// UnderSystemd reports whether systemd is this machine's init. Inside Main it
// never is, since /run is the lab's own; in a Guest that asks for it, it is.
func UnderSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return os.Getenv(stageEnv) != "" && err == nil
}

func withSystemd(use func(context.Context, *systemd.Conn) error) error {
	if !UnderSystemd() {
		return errors.New("the lab has no systemd of its own")
	}
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	conn, err := systemd.NewSystemdConnectionContext(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(ctx, conn)
}

// startSlice makes a pod's cgroup as kubelet's systemd driver does.
func startSlice(unit string, limit int64) error {
	return withSystemd(func(ctx context.Context, conn *systemd.Conn) error {
		properties := []systemd.Property{{Name: "MemoryAccounting", Value: dbus.MakeVariant(true)}}
		if limit > 0 {
			properties = append(properties, systemd.Property{Name: "MemoryMax", Value: dbus.MakeVariant(uint64(limit))})
		}
		ended := make(chan string, 1)
		if _, err := conn.StartTransientUnitContext(ctx, unit, "replace", properties, ended); err != nil {
			return err
		}
		select {
		case result := <-ended:
			if result != "done" {
				return fmt.Errorf("start %s: %s", unit, result)
			}
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	})
}

// ReloadSystemd is "systemctl daemon-reload", after which systemd writes every limit that it knows again.
func ReloadSystemd() error {
	return withSystemd(func(ctx context.Context, conn *systemd.Conn) error { return conn.ReloadContext(ctx) })
}
