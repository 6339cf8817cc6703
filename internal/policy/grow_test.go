package policy

import (
	"math/rand/v2"
	"testing"

	"github.com/highwater-nri/highwater/config"
)

// Steps are lost at random, as to a crash or a runtime that writes an older limit.
func TestNeverPastACap(t *testing.T) {
	capped := 0
	for seed := range uint64(2000) {
		random := rand.New(rand.NewPCG(seed, 2))
		amount := func(percent float64, bytes uint64) config.Amount {
			if random.IntN(2) == 0 {
				return config.Amount{Percent: percent}
			}
			return config.Amount{Bytes: bytes}
		}
		first := (1 + random.Uint64N(1<<uint(8+random.IntN(20)))) * 4096
		podFirst := first + random.Uint64N(2*first) - first/2
		allowed := config.GrowLimits{Max: amount(100.5+random.Float64()*300, mib+random.Uint64N(4*first))}
		by := amount(0.1+random.Float64()*200, mib+random.Uint64N(first))
		limit, pod := first, podFirst
		var original, grown uint64
		for range 50 {
			spare := random.Uint64N(4 * first)
			base := Base(limit, original, grown)
			step, refusal := GrowStep(GrowRequest{By: by, Limit: limit, Original: base, Spare: spare}, allowed)
			if (step == 0) != (refusal != "") || step > spare || step%growGrain != 0 {
				t.Fatalf("seed %d: a step of %d with %d spare, and %q", seed, step, spare, refusal)
			}
			if step == 0 {
				continue
			}
			original, grown = base, limit+step
			pod = PodLimit(pod, podFirst, podFirst+grown-original, allowed)
			if grown > allowed.Max.Of(first) || allowed.Max.Percent > 0 && pod > allowed.Max.Of(podFirst) {
				t.Fatalf("seed %d: %d became %d and its pod's %d became %d, under a cap of %v", seed, first, grown, podFirst, pod, allowed.Max)
			}
			limit = []uint64{grown, grown, grown, limit, first}[random.IntN(5)]
		}
		if grown+growGrain > allowed.Max.Of(first) {
			capped++
		}
	}
	if capped < 500 {
		t.Errorf("only %d runs reached their cap, which shows little", capped)
	}
}

func TestSpareKeepsAReserveInEveryPool(t *testing.T) {
	pools := []Pool{{Total: 1000, Available: 600}, {Total: 500, Available: 200}}
	for promised, want := range map[uint64]uint64{0: 150, 100: 50, 900: 0} {
		if got := Spare(pools, promised); got != want {
			t.Errorf("with %d promised: %d, want %d", promised, got, want)
		}
	}
}

func TestGiveBackNeverGoesBelowUse(t *testing.T) {
	for level, want := range map[uint64]uint64{0: 160, 149: 160, 155: 300, 250: 300} {
		if got := GiveBack(300, 160, level); got != want {
			t.Errorf("at a level of %d: %d, want %d", level, got, want)
		}
	}
}
