package notify

import (
	"testing"
	"time"
)

func TestALateEventDoesNotReachTheNextOwnerOfItsFd(t *testing.T) {
	p, err := newPoller()
	if err != nil {
		t.Fatal(err)
	}
	defer p.close()
	calls := 0
	open := func() *waker {
		w, err := p.newWaker(func() { calls++ })
		if err != nil {
			t.Fatal(err)
		}
		return w
	}
	poll := func() {
		if err := p.poll(time.Time{}); err != nil {
			t.Fatal(err)
		}
	}
	first := open()
	first.wake()
	poll()
	first.close()
	second := open()
	defer second.close()
	first.wake()
	if p.dispatch(); calls != 0 || drain(second.fd) {
		t.Fatal("the second waker got the first's event")
	}
	second.wake()
	poll()
	if p.dispatch(); calls != 1 {
		t.Errorf("%d calls, want 1", calls)
	}
}
