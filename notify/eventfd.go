package notify

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/highwater-nri/highwater/cgroups"
)

// In pages.
const (
	// The kernel compares usage with the thresholds each time a CPU has charged this many.
	thresholdLag = 128
	// It rings on a change of side between two comparisons. A dip that is too
	// shallow may pass unseen, and the next rise would then be silent.
	seenDip = 512
)

const registrationRetry = 10 * time.Second

// eventfds is the source on cgroup v1: the kernel's thresholds on usage.
// Registering one blocks, so that runs beside the loop, one at a time.
type eventfds struct {
	notifier *Notifier
	waker    *waker
	waiting  []*eventfdBell
	busy     bool
	results  chan registration
}

type registration struct {
	bell      *eventfdBell
	threshold cgroups.Event
	fd        int
	err       error
}

func openEventfds(n *Notifier) (kernelSource, error) {
	fd, err := n.hierarchy.Register(nil, cgroups.Event{Threshold: 1 << 40})
	if err != nil {
		return nil, fmt.Errorf("the kernel refuses memory thresholds, as it does with PREEMPT_RT or a read-only mount: %w", err)
	}
	_ = unix.Close(fd)
	e := &eventfds{notifier: n, results: make(chan registration, 1)}
	if e.waker, err = n.poller.newWaker(e.finish); err != nil {
		return nil, err
	}
	if n.pacer.reclaim, err = openReclaimBell(n); err != nil {
		e.waker.close()
		return nil, err
	}
	n.announce(Eventfd, "the kernel accepts memory thresholds")
	return e, nil
}

func (e *eventfds) startNext() {
	if e.busy || len(e.waiting) == 0 {
		return
	}
	// The newest first: a container that starts should not wait behind a whole node's backlog.
	last := len(e.waiting) - 1
	b := e.waiting[last]
	e.waiting, e.busy = slices.Delete(e.waiting, last, last+1), true
	result, name := registration{bell: b, threshold: b.wanted}, b.watch.group.Name
	go func() {
		result.fd, result.err = e.notifier.hierarchy.Register(name, result.threshold)
		e.results <- result
		e.waker.wake()
	}()
}

func (e *eventfds) finish() {
	result := <-e.results // sent before the wake
	e.busy = false
	result.bell.adopt(result)
	e.startNext()
}

func (e *eventfds) close() {
	if e.busy {
		e.finish()
	}
	e.notifier.pacer.reclaim.close()
	e.waker.close()
}

// eventfdBell is one watch's threshold. It is one-shot in the epoll set, so a
// workload that swings across it without end costs one wake-up a reading.
type eventfdBell struct {
	source *eventfds
	watch  *Watch

	threshold cgroups.Event // zero while there is no fd
	fd        int
	token     token
	listening bool

	wanted   cgroups.Event
	pending  bool
	failedAt time.Time
	closed   bool
}

func (e *eventfds) attach(w *Watch) bell { return &eventfdBell{source: e, watch: w} }

// A ring that comes between the reading and arm stays in the eventfd, so there is nothing to mark.
func (b *eventfdBell) mark() {}

func (b *eventfdBell) rang() {
	b.listening = false
	drain(b.fd)
	b.watch.Ring()
}

func (b *eventfdBell) arm(r cgroups.Reading, target uint64) cover {
	n := b.source.notifier
	pages := n.hierarchy.Pages
	if target <= pages(thresholdLag) {
		return coversNothing
	}
	// The level never exceeds usage, so a threshold on usage is never late.
	b.wanted = cgroups.Event{Threshold: target - pages(thresholdLag), WithSwap: b.watch.group.CountsSwap()}
	if b.threshold != b.wanted {
		b.register()
		return coversNothing
	}
	if !b.listening {
		b.listening = n.poller.listenOnce(b.fd, b.token)
	}
	switch ceiling := r.Ceiling(); {
	case !b.listening:
		return coversNothing
	case r.Usage+pages(seenDip) < b.threshold.Threshold:
		return coversAll
	case ceiling > target && r.Cache > ceiling-target+pages(reclaimWindow):
		// More cache than fits between the target and the limit must go before the level gets there.
		return coversReclaim
	}
	return coversNothing
}

func (b *eventfdBell) register() {
	if !b.pending && time.Since(b.failedAt) > registrationRetry {
		b.pending = true
		b.source.waiting = append(b.source.waiting, b)
		b.source.startNext()
	}
}

func (b *eventfdBell) adopt(r registration) {
	n := b.source.notifier
	b.pending = false
	if r.err == nil {
		b.release()
		if !b.closed {
			b.token, r.err = n.poller.add(r.fd, unix.EPOLLONESHOT, b.rang)
		}
		if b.closed || r.err != nil {
			_ = unix.Close(r.fd)
		} else {
			b.threshold, b.fd = r.threshold, r.fd
		}
	}
	if b.closed {
		return
	}
	if r.err != nil {
		if b.failedAt.IsZero() && !errors.Is(r.err, cgroups.ErrGone) {
			n.log.WithError(r.err).Warn("cannot register a threshold; pacing this cgroup instead")
		}
		b.failedAt = time.Now()
	}
	b.watch.Ring() // the kernel is silent about a threshold that was already passed
}

func (b *eventfdBell) release() {
	if b.threshold != (cgroups.Event{}) {
		b.source.notifier.poller.remove(b.fd, b.token)
		b.threshold, b.listening = cgroups.Event{}, false
	}
}

func (b *eventfdBell) close() {
	b.release()
	b.closed = true
	if b.pending {
		b.source.waiting = slices.DeleteFunc(b.source.waiting, func(other *eventfdBell) bool { return other == b })
	}
}
