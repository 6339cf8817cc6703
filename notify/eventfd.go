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
	// Reclaim rings each time it has scanned this many.
	reclaimWindow = 512
)

const registrationRetry = 10 * time.Second

// eventfds is the source on cgroup v1: the kernel's usage thresholds and reclaim events.
// Registering blocks, so it runs beside the loop, one at a time.
type eventfds struct {
	notifier *Notifier
	waker    *waker
	waiting  []*subscription
	busy     bool
	results  chan registration
}

type registration struct {
	subscription *subscription
	event        cgroups.Event
	fd           int
	err          error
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
	n.announce(Eventfd, "the kernel accepts memory thresholds")
	return e, nil
}

func (e *eventfds) startNext() {
	if e.busy || len(e.waiting) == 0 {
		return
	}
	// The newest first: a container that starts should not wait behind a whole node's backlog.
	last := len(e.waiting) - 1
	s := e.waiting[last]
	e.waiting, e.busy = slices.Delete(e.waiting, last, last+1), true
	result, name := registration{subscription: s, event: s.wanted}, s.watch.group.Name
	go func() {
		result.fd, result.err = e.notifier.hierarchy.Register(name, result.event)
		e.results <- result
		e.waker.wake()
	}()
}

func (e *eventfds) finish() {
	result := <-e.results // sent before the wake
	e.busy = false
	result.subscription.adopt(result)
	e.startNext()
}

func (e *eventfds) close() {
	if e.busy {
		e.finish()
	}
	e.waker.close()
}

// subscription is one eventfd of a watch. It is one-shot in the epoll set, so
// a workload that makes the kernel ring without end costs one wake-up a reading.
type subscription struct {
	source *eventfds
	watch  *Watch
	rang   func()

	held      bool
	event     cgroups.Event
	fd        int
	token     token
	listening bool

	wanted   cgroups.Event
	pending  bool
	failedAt time.Time
	closed   bool
}

// have reports whether the event is registered, and otherwise sees to it.
func (s *subscription) have(event cgroups.Event) bool {
	if s.held && s.event == event {
		return true
	}
	s.wanted = event
	if !s.pending && time.Since(s.failedAt) > registrationRetry {
		s.pending = true
		s.source.waiting = append(s.source.waiting, s)
		s.source.startNext()
	}
	return false
}

func (s *subscription) adopt(r registration) {
	s.pending = false
	n := s.source.notifier
	if r.err == nil && s.closed {
		_ = unix.Close(r.fd)
	}
	if s.closed {
		return
	}
	if r.err == nil {
		s.release()
		s.token, r.err = n.poller.add(r.fd, unix.EPOLLONESHOT, func() {
			s.listening = false
			s.rang()
		})
		if s.held, s.event, s.fd = r.err == nil, r.event, r.fd; !s.held {
			_ = unix.Close(r.fd)
		}
	}
	if r.err != nil {
		if s.failedAt.IsZero() && !errors.Is(r.err, cgroups.ErrGone) {
			n.log.WithError(r.err).Warn("cannot register an eventfd; pacing this cgroup instead")
		}
		s.failedAt = time.Now()
	}
	s.watch.Ring() // the kernel is silent about a threshold that was already passed
}

func (s *subscription) listen() bool {
	if !s.listening {
		s.listening = s.source.notifier.poller.control(unix.EPOLL_CTL_MOD, s.fd, unix.EPOLLIN|unix.EPOLLONESHOT, s.token) == nil
	}
	return s.listening
}

func (s *subscription) drain() bool { return s.held && drain(s.fd) }

func (s *subscription) release() {
	if s.held {
		s.source.notifier.poller.remove(s.fd, s.token)
		s.held, s.listening = false, false
	}
}

func (s *subscription) close() {
	s.release()
	s.closed = true
	if s.pending {
		s.source.waiting = slices.DeleteFunc(s.source.waiting, func(other *subscription) bool { return other == s })
	}
}

type eventfdBell struct {
	watch              *Watch
	threshold, reclaim subscription
	reclaiming         bool // between the last two readings
}

func (e *eventfds) attach(w *Watch) bell {
	return &eventfdBell{
		watch:     w,
		threshold: subscription{source: e, watch: w, rang: w.Ring},
		reclaim:   subscription{source: e, watch: w, rang: w.Ring},
	}
}

func (b *eventfdBell) mark() {
	b.threshold.drain()
	b.reclaiming = b.reclaim.drain()
}

func (b *eventfdBell) arm(r cgroups.Reading, target uint64) cover {
	pages := b.watch.notifier.hierarchy.Pages
	if target <= pages(thresholdLag) {
		return coversNothing
	}
	// The level never exceeds usage, so a threshold on usage is never late.
	threshold := cgroups.Event{Threshold: target - pages(thresholdLag), WithSwap: b.watch.group.CountsSwap()}
	if !b.threshold.have(threshold) || !b.threshold.listen() {
		return coversNothing
	}
	if r.Usage+pages(seenDip) < threshold.Threshold {
		return coversAll
	}
	// Cache has taken usage past the threshold. If it is more than fits between
	// the target and the limit, the level cannot get there without reclaim. While
	// reclaim is going on, its rings would say nothing new.
	if ceiling := r.Ceiling(); ceiling > target && r.Cache > ceiling-target+pages(reclaimWindow) &&
		b.reclaim.have(cgroups.Event{}) && !b.reclaiming && b.reclaim.listen() {
		return coversReclaim
	}
	return coversNothing
}

func (b *eventfdBell) close() {
	b.threshold.close()
	b.reclaim.close()
}
