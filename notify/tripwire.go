package notify

import (
	"errors"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/highwater-nri/highwater/cgroups"
)

// tripwire is the source on cgroup v2, which has no thresholds of its own.
//
// A probe can load and never fire, if the compiler inlined its function. So
// nothing relies on it until it has rung for a real cgroup.
type tripwire struct {
	notifier *Notifier
	probe    *probe
	bells    []*tripwireBell // by slot; nil is free
	proven   bool
}

func openTripwire(n *Notifier) (kernelSource, error) {
	p, err := loadProbe()
	if err != nil {
		return nil, err
	}
	t := &tripwire{notifier: n, probe: p}
	if _, err := n.poller.add(p.ringFD, unix.EPOLLIN, t.rang); err != nil {
		p.close()
		return nil, err
	}
	if t.ringsForOwnMemory() {
		t.prove()
	} else { // as in the root cgroup, where memory is not charged
		n.announce(Paced, "the tripwire is loaded, and takes over once it has fired for a container")
	}
	return t, nil
}

// ringsForOwnMemory arms every cgroup that this process could be below, and allocates.
func (t *tripwire) ringsForOwnMemory() bool {
	names, _ := t.notifier.hierarchy.Children(nil)
	for _, name := range append(names, nil) {
		if b, err := t.newBell(name, nil); err == nil {
			defer b.close()
			b.set(b.slot.charged.Load()+1, 0)
		}
	}
	// Enough to outlast the pages that a CPU has charged ahead, or to be sampled at a limit.
	page := os.Getpagesize()
	memory, err := unix.Mmap(-1, 0, 8*batchPages*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return false
	}
	defer func() { _ = unix.Munmap(memory) }()
	for at := 0; at < len(memory); at += page {
		memory[at] = 1
		if t.probe.silence() {
			return true
		}
	}
	return false
}

func (t *tripwire) prove() {
	t.proven = true
	t.notifier.announce(Tripwire, "its BPF program is attached and has fired")
	for _, w := range t.notifier.watches { // to stop pacing
		w.Ring()
	}
}

func (t *tripwire) rang() {
	if t.probe.silence() && !t.proven {
		t.prove()
	}
	for _, b := range t.bells {
		if b != nil && b.armed && b.slot.ringAt.Load() == disarmed {
			b.armed = false
			b.watch.Ring()
		}
	}
}

func (t *tripwire) close() { t.probe.close() }

type tripwireBell struct {
	source *tripwire
	watch  *Watch
	id     uint64
	index  int
	slot   *slot
	marked uint64
	armed  bool
}

func (t *tripwire) attach(w *Watch) bell {
	b, err := t.newBell(w.group.Name, w)
	if err != nil {
		if !errors.Is(err, cgroups.ErrGone) {
			t.notifier.log.WithError(err).WithField("cgroup", w.group.Name).Warn("cannot set a tripwire; pacing this cgroup instead")
		}
		return nil
	}
	return b
}

func (t *tripwire) newBell(name cgroups.Name, w *Watch) (*tripwireBell, error) {
	id, err := t.notifier.hierarchy.ID(name)
	if err != nil {
		return nil, err
	}
	index := slices.Index(t.bells, nil)
	if index < 0 {
		if index = len(t.bells); index == tripwireSlots {
			return nil, errors.New("all slots are in use")
		}
		t.bells = append(t.bells, nil)
	}
	b := &tripwireBell{source: t, watch: w, id: id, index: index, slot: &t.probe.slots[index]}
	b.slot.ringAt.Store(disarmed)
	if err := t.probe.assign(id, index); err != nil {
		return nil, err
	}
	t.bells[index] = b
	return b, nil
}

func (b *tripwireBell) mark() { b.marked = b.slot.charged.Load() }

func (b *tripwireBell) set(ringAt, minUsage uint64) {
	b.armed = ringAt != disarmed
	b.slot.minUsage.Store(minUsage)
	b.slot.ringAt.Store(ringAt)
}

// arm rings once usage has reached the target and enough has been charged for
// the level to be there too. The second holds when cache pins usage at the limit.
func (b *tripwireBell) arm(r cgroups.Reading, target uint64) cover {
	switch {
	case target == 0:
		b.set(disarmed, 0)
		return coversAll
	case !b.source.proven:
		b.set(b.marked+1, 0)
		return coversNothing
	}
	page := b.watch.notifier.hierarchy.Pages(1)
	headroom := (target - min(target, r.Level)) / page
	ringAt := b.marked + max(headroom-headroom/8, 1) // early, because the count of small charges is not exact
	b.set(ringAt, target/page)
	// The charge that crossed may have come since the mark, and been the last.
	if b.slot.charged.Load() >= ringAt {
		b.watch.Ring()
	}
	return coversAll
}

func (b *tripwireBell) close() {
	b.set(disarmed, 0)
	b.source.probe.forget(b.id)
	b.source.bells[b.index] = nil
}
