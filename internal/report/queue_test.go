package report

import (
	"context"
	"slices"
	"testing"
)

func TestQueueDropsWhatDoesNotFitAndFlushesTheRest(t *testing.T) {
	var handled []int
	stuck, release := make(chan struct{}), make(chan struct{})
	q := newQueue(2, func(_ context.Context, item int) {
		if handled = append(handled, item); item == 0 {
			close(stuck)
			<-release
		}
	}, func() { handled = append(handled, -1) })
	q.put("", 0)
	<-stuck
	for item := 1; item <= 5; item++ {
		q.put("", item)
	}
	close(release)
	q.close()
	q.close()
	if !slices.Equal(handled, []int{0, 1, 2, -1}) || q.dropped.Load() != 3 {
		t.Errorf("handled %v and dropped %d", handled, q.dropped.Load())
	}
}

func TestOneOwnerCannotStarveAnother(t *testing.T) {
	var handled []string
	stuck, release := make(chan struct{}), make(chan struct{})
	q := newQueue(5, func(_ context.Context, item string) {
		if handled = append(handled, item); item == "first" {
			close(stuck)
			<-release
		}
	}, func() {})
	q.put("", "first")
	<-stuck
	for _, item := range []string{"a1", "a2", "a3", "a4", "a5", "a6", "b1", "b2", "a7"} {
		q.put(item[:1], item)
	}
	close(release)
	q.close()
	if want := []string{"first", "a1", "b1", "a2", "b2", "a3"}; !slices.Equal(handled, want) || q.dropped.Load() != 4 {
		t.Errorf("handled %v and dropped %d", handled, q.dropped.Load())
	}
}
