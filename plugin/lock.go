package plugin

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// Lock makes this process the only highwater on a runtime, which would accept
// two and so get every event twice. The lock is on the folder of the NRI socket:
// the one path that a DaemonSet, a service and a pre-installed plugin all share.
// It lasts until Close, or until the process ends in any way.
func Lock(socket string) (io.Closer, error) {
	path := filepath.Dir(socket)
	if err := os.MkdirAll(path, 0o700); err != nil { // as the runtime will, when it starts
		return nil, fmt.Errorf("make the folder of the NRI socket: %w", err)
	}
	dir, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("open the folder of the NRI socket: %w", err)
	}
	// A predecessor may still be on its way out. Configure must answer within 2 s.
	deadline := time.Now().Add(time.Second)
	for {
		err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		switch {
		case err == nil:
			return dir, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), dir.Close())
		case time.Now().After(deadline):
			return nil, errors.Join(fmt.Errorf("another highwater is already running on this node: it holds the lock on %s", path), dir.Close())
		}
		time.Sleep(20 * time.Millisecond)
	}
}
