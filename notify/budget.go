package notify

import (
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// The loop's part of a core. The rest of the daemon's 1% is for the collector and the outlets.
	coreShare = 0.008
	// A watch that needs turns without end gets one this often, while the budget lasts.
	baseSpacing = time.Millisecond
	// Each such amount of overspending doubles the spacing, up to about 16 s.
	debtPerDoubling = 2 * time.Millisecond
	deepestDebt     = 14 * debtPerDoubling
	// A full-speed leak takes about 15 turns from idle to its threshold.
	burst = 32
)

// budget holds the loop's CPU time to coreShare, whatever the workloads do.
// Overspending spaces out the turns of the watches that use many, and leaves the quiet ones prompt.
type budget struct {
	debt    time.Duration
	stretch float64 // the spacing that the debt asks for, in units of baseSpacing

	began, ended time.Time
	cpu          time.Duration
}

func (b *budget) beginTurn() time.Time {
	b.began = time.Now()
	return b.began
}

// endTurn books the CPU time since the last turn. The runtime's changes are exempt.
func (b *budget) endTurn(exempt bool) {
	now, cpu := time.Now(), processCPU()
	// The process's clock includes the cost of waking, but also the work of other
	// goroutines. The turn's length bounds how much of it can be the loop's.
	cost := min(cpu-b.cpu, 4*now.Sub(b.began)+100*time.Microsecond)
	if exempt || b.began.IsZero() {
		cost = 0
	}
	b.book(cost, now.Sub(b.ended))
	b.ended, b.cpu = now, cpu
}

func (b *budget) book(cost, elapsed time.Duration) {
	b.debt = min(max(b.debt-time.Duration(coreShare*float64(elapsed)), 0)+cost, deepestDebt)
	b.stretch = math.Exp2(float64(b.debt)/float64(debtPerDoubling)) - 1
}

// spacing is the time in which a watch earns a turn. One with more room before
// a kill gives way first, by a bounded factor so that tiny limits cannot starve it.
func (b *budget) spacing(room uint64) time.Duration {
	weight := min(max(float64(room)/(32<<20), 1), 4)
	return time.Duration(max(b.stretch*weight, 1) * float64(baseSpacing))
}

func processCPU() time.Duration {
	var used unix.Timespec
	_, _, _ = unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_PROCESS_CPUTIME_ID, uintptr(unsafe.Pointer(&used)), 0)
	return time.Duration(used.Nano())
}

// share is one watch's token bucket of turns. The zero value is full.
type share struct {
	used      float64
	at        time.Time
	notBefore time.Time
}

func (s *share) spend(now time.Time, spacing time.Duration) {
	s.used = min(max(s.used-float64(now.Sub(s.at))/float64(spacing), 0)+1, burst)
	s.at = now
	s.notBefore = now.Add(time.Duration(max(s.used-(burst-1), 0) * float64(spacing)))
}

// allowed returns the time wanted, or the later one at which the watch has a turn.
func (s *share) allowed(wanted time.Time) time.Time {
	if wanted.Before(s.notBefore) {
		return s.notBefore
	}
	return wanted
}
