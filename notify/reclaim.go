package notify

import (
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/highwater-nri/highwater/cgroups"
)

const (
	// Reclaim rings each time it has scanned this many pages.
	reclaimWindow = 512
	// After it has rung, it must be silent for this long to be relied on again.
	reclaimSilence = time.Second
)

// reclaimBell tells when v1 starts to reclaim, which is the only sign of a heap
// that grows while cache fills its limit. It listens at the root: the kernel
// rings on the cgroup whose limit was hit, and that is often the pod's or the node's.
type reclaimBell struct {
	notifier  *Notifier
	fd        int
	token     token
	listening bool
	heard     time.Time
}

func openReclaimBell(n *Notifier) (*reclaimBell, error) {
	fd, err := n.hierarchy.Register(nil, cgroups.Event{})
	if err != nil {
		return nil, err
	}
	r := &reclaimBell{notifier: n, fd: fd}
	if r.token, err = n.poller.add(fd, unix.EPOLLONESHOT, r.rang); err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return r, nil
}

func (r *reclaimBell) rang() {
	r.listening, r.heard = false, time.Now()
	drain(r.fd)
	for _, w := range r.notifier.watches {
		w.hurry(r.heard)
	}
}

// quiet reports whether nothing is being reclaimed. If so, the start of reclaim will hurry the watches.
func (r *reclaimBell) quiet(now time.Time) bool {
	if !r.listening && now.Sub(r.heard) > reclaimSilence {
		if drain(r.fd) && !r.heard.IsZero() {
			r.heard = now
		} else {
			r.listening = r.notifier.poller.listenOnce(r.fd, r.token)
		}
	}
	return r.listening
}

func (r *reclaimBell) close() { r.notifier.poller.remove(r.fd, r.token) }
