package report

import (
	"context"
	"sync"
	"sync/atomic"
	"time"
)

// How long an outlet may go on with its backlog at shutdown.
const flushTime = time.Second

// queue hands items to one goroutine, and drops those that do not fit.
type queue[T any] struct {
	items   chan T
	dropped atomic.Uint64
	closing chan struct{}
	done    chan struct{}
	cancel  context.CancelFunc
	once    sync.Once
}

// newQueue calls handle for each item, and then finish. Their context ends when the time to flush has.
func newQueue[T any](size int, handle func(context.Context, T), finish func()) *queue[T] {
	ctx, cancel := context.WithCancel(context.Background())
	q := &queue[T]{items: make(chan T, size), closing: make(chan struct{}), done: make(chan struct{}), cancel: cancel}
	go func() {
		defer close(q.done)
		defer finish()
		for {
			select {
			case item := <-q.items:
				handle(ctx, item)
			case <-q.closing:
				for len(q.items) > 0 && ctx.Err() == nil {
					handle(ctx, <-q.items)
				}
				return
			}
		}
	}()
	return q
}

func (q *queue[T]) put(item T) {
	select {
	case q.items <- item:
	default:
		q.dropped.Add(1)
	}
}

// close waits for the goroutine, unless that is stuck in a write that nothing can interrupt.
func (q *queue[T]) close() {
	q.once.Do(func() {
		close(q.closing)
		defer q.cancel()
		defer time.AfterFunc(flushTime, q.cancel).Stop()
		select {
		case <-q.done:
		case <-time.After(2 * flushTime):
		}
	})
}
