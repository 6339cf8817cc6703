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
	q.put(0)
	<-stuck
	for item := 1; item <= 5; item++ {
		q.put(item)
	}
	close(release)
	q.close()
	q.close()
	if !slices.Equal(handled, []int{0, 1, 2, -1}) || q.dropped.Load() != 3 {
		t.Errorf("handled %v and dropped %d", handled, q.dropped.Load())
	}
}
