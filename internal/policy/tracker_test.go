package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/highwater-nri/highwater/config"
)

const mib = 1 << 20

var start = time.Unix(1000, 0)

func at(seconds float64) time.Time { return start.Add(time.Duration(seconds * float64(time.Second))) }

func rulesOf(t *testing.T, text string) []config.Rule {
	t.Helper()
	a := config.ParseAnnotation(text)
	if a.Fault != nil {
		t.Fatal(a.Fault)
	}
	return a.Rules
}

func trackerOf(rules []config.Rule, allowances *Allowances, remembered []Firing) *Tracker {
	tracker := NewTracker(start, allowances, remembered)
	tracker.SetRules(rules)
	return tracker
}

func TestTimelines(t *testing.T) {
	type step struct {
		seconds float64
		level   uint64 // in MiB, of a limit of 100
		want    Verdict
	}
	for rule, steps := range map[string][]step{
		"{above: 80%, cooldown: 0s}": {{0, 79, Below}, {1, 80, Fired}, {2, 99, AlreadyFired}, {3, 76, AlreadyFired}, {4, 81, AlreadyFired}, {5, 75, Cleared}, {6, 80, Fired}},
		"{above: 80%}":               {{0, 90, Fired}, {1, 10, Cleared}, {2, 90, CoolingDown}, {29, 90, CoolingDown}, {30, 90, Fired}, {31, 10, Cleared}, {32, 90, CoolingDown}, {70, 10, Below}},
		"{above: 80Mi, for: 10s}":    {{0, 90, NotHeldYet}, {9, 79, Below}, {10, 90, NotHeldYet}, {19, 90, NotHeldYet}, {20, 90, Fired}},
		"{above: 80%, minAge: 1m}":   {{0, 90, TooYoung}, {59, 90, TooYoung}, {60, 90, Fired}},
	} {
		tracker := trackerOf(rulesOf(t, "["+rule+"]"), nil, nil)
		for _, s := range steps {
			if got := tracker.Step(Gauge{Level: s.level * mib, Limit: 100 * mib}, Gauge{}, at(s.seconds)).Findings[0].Verdict; got != s.want {
				t.Errorf("%s at %v s: %s, want %s", rule, s.seconds, got, s.want)
			}
		}
	}
}

func TestPressureThatIsNotKnownNeitherFiresNorClears(t *testing.T) {
	tracker := trackerOf(rulesOf(t, "[{pressure: 40%}]"), nil, nil)
	for i, s := range []struct {
		gauge Gauge
		want  Verdict
	}{
		{Gauge{PressureUnknown: true}, Below}, {Gauge{Pressure: 40}, Fired}, {Gauge{PressureUnknown: true}, AlreadyFired}, {Gauge{Pressure: 37}, Cleared},
	} {
		if d := tracker.Step(s.gauge, Gauge{}, at(float64(i))); d.Findings[0].Verdict != s.want || d.WakeBefore != 0 {
			t.Errorf("step %d: %+v", i, d)
		}
	}
}

func TestAPodsRulesCannotUseUpTheOperators(t *testing.T) {
	own := rulesOf(t, "[{above: 50%, cooldown: 0s}]")
	operators := rulesOf(t, "[{above: 90%}]")
	operators[0].FromPod = false
	tracker := trackerOf(append(own, operators...), &Allowances{Containers: 1}, nil)
	fired := 0
	for i := range 10000 {
		if tracker.Step(Gauge{Level: uint64(i % 2 * 60), Limit: 100}, Gauge{}, at(float64(i)/1000)).Findings[0].Verdict == Fired {
			fired++
		}
	}
	d := tracker.Step(Gauge{Level: 95, Limit: 100}, Gauge{}, at(10))
	if fired != burst+burstPerContainer+9 || d.Findings[0].Verdict != Throttled || d.Findings[1].Verdict != Fired || d.Recheck.After(at(11)) {
		t.Errorf("fired %d times, and then %+v", fired, d)
	}
}

// The tracker is stepped only when it has asked to be, as the loop does, and is
// now and then replaced by one that knows only its firings, as after a crash.
func TestOncePerCrossingAndNoneMissed(t *testing.T) {
	const limit, tick, ticks = 1000 * mib, 100 * time.Millisecond, 3000
	total := 0
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		var texts []string
		for i := range 1 + random.IntN(4) {
			texts = append(texts, fmt.Sprintf("{above: %d%%, for: %ds, cooldown: %ds, minAge: %ds}",
				20+20*i+random.IntN(15), random.IntN(2)*random.IntN(4), random.IntN(2)*random.IntN(20), random.IntN(2)*random.IntN(60)))
		}
		rules := rulesOf(t, "["+strings.Join(texts, ",")+"]")
		tracker := trackerOf(rules, nil, nil)
		type truth struct {
			firedAt, aboveSince time.Time
			dipped              bool      // below 95% since it fired
			lowSince            time.Time // without a break
			owed                bool      // a dip has lasted long enough that it must have been seen
		}
		truths := make([]truth, len(rules))
		for i := range truths {
			truths[i] = truth{dipped: true, owed: true}
		}
		var level, speed int64
		var asked Decision
		restarted := start
		for n := range ticks {
			now := start.Add(time.Duration(n) * tick)
			if random.IntN(30) == 0 {
				speed = (random.Int64N(81) - 40) * random.Int64N(2) * mib
			}
			level = min(max(level+speed, 0), limit)
			step := n == 0 || asked.WakeBefore > 0 && uint64(level) >= asked.WakeBefore || asked.Poll && n%10 == 0 || !asked.Recheck.IsZero() && !now.Before(asked.Recheck)
			if random.IntN(500) == 0 {
				tracker, restarted, step = trackerOf(rules, nil, tracker.Firings(now)), now, true
			}
			if step {
				asked = tracker.Step(Gauge{Level: uint64(level), Limit: limit}, Gauge{}, now)
			}
			for i, rule := range rules {
				truth, threshold := &truths[i], int64(rule.Above.Of(limit))
				switch {
				case level < threshold:
					truth.aboveSince = time.Time{}
				case truth.aboveSince.IsZero():
					truth.aboveSince = now
				}
				switch {
				case level >= threshold-threshold/20:
					truth.lowSince = time.Time{}
				case truth.lowSince.IsZero():
					truth.dipped, truth.lowSince = true, now
				case now.Sub(truth.lowSince) >= time.Second:
					truth.owed = true
				}
				cooled := truth.firedAt.IsZero() || now.Sub(truth.firedAt) >= rule.Cooldown
				allowed := level >= threshold && cooled && now.Sub(start) >= rule.MinAge
				if step && asked.Findings[i].Verdict == Fired {
					if !allowed || !truth.dipped {
						t.Fatalf("seed %d: %s fired wrongly at tick %d: %+v", seed, rule.Describe(), n, truth)
					}
					truth.firedAt, truth.dipped, truth.owed = now, false, false
					total++
				}
				// A rule that is held back does not ask to be woken at its own threshold again, so it may take a poll.
				held := min(now.Sub(truth.aboveSince), now.Sub(restarted))
				if allowed && truth.owed && (rule.For == 0 && step || held >= rule.For+time.Second) {
					t.Fatalf("seed %d: %s missed a crossing at tick %d: %+v", seed, rule.Describe(), n, truth)
				}
			}
		}
	}
	if total < 1000 {
		t.Errorf("only %d firings, which shows little", total)
	}
}

func TestPodGauge(t *testing.T) {
	for name, c := range map[string]struct {
		containers     []Memory
		leftover, want uint64
	}{
		"the sum of its containers'": {[]Memory{{Limit: 60}, {Limit: 40}}, 0, 0},
		"below their sum":            {[]Memory{{Limit: 60}, {Limit: 60}}, 0, 100},
		"one has none":               {[]Memory{{Limit: 60}, {}}, 0, 100},
		"tmpfs is left over":         {[]Memory{{Limit: 100}}, 1, 100},
		"a sandbox":                  {[]Memory{{Limit: 100, Hollow: true}}, 0, 150},
		"a container may swap":       {[]Memory{{SwapAllowance: 20}}, 0, 120},
	} {
		if got := PodGauge(Memory{Limit: 100, SwapAllowance: 50}, c.containers, c.leftover).Limit; got != c.want {
			t.Errorf("%s: a limit of %d, want %d", name, got, c.want)
		}
	}
}

func TestTrendIsOfTheLastRise(t *testing.T) {
	var trend Trend
	for i := range 100 { // long idle
		trend.Add(10*mib, at(float64(30*i)))
	}
	if trend.Rate() != 0 {
		t.Errorf("a flat level grows at %d", trend.Rate())
	}
	trend.Add(200*mib, at(3000))
	for i := range 4000 { // then 2 MiB a second, read every millisecond
		trend.Add(uint64(200*mib+i*2*mib/1000), at(3000+float64(i)/1000))
	}
	if rate := trend.Rate(); rate < 1.7*1e6 || rate > 2.5*1e6 {
		t.Errorf("got %d", rate)
	}
	if trend.Add(50*mib, at(3005)); trend.Rate() != 0 {
		t.Errorf("a fall grows at %d", trend.Rate())
	}
}

func TestAStopYieldsToAGrowOnce(t *testing.T) {
	rules := rulesOf(t, "[{above: 95%, action: stop}, {above: 94%, action: grow, by: 0.001%}]")
	tracker := trackerOf(rules, &Allowances{}, nil)
	for _, want := range []Verdict{AwaitingGrow, Fired} {
		if d := tracker.Step(Gauge{Level: 96, Limit: 100}, Gauge{}, start); d.Findings[0].Verdict != Fired || d.Findings[1].Verdict != want {
			t.Errorf("got %+v, want the stop %s", d.Findings, want)
		}
		tracker.Grown(&rules[1], true)
	}
	if got := trackerOf(rules, nil, tracker.Firings(start)).Step(Gauge{Level: 96, Limit: 100}, Gauge{}, start).Findings[0]; got.Verdict != Fired {
		t.Errorf("after a crash the grow is %s", got.Verdict)
	}
}
