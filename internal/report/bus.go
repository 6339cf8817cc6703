package report

import (
	"context"
	"errors"
	"net"
	"time"

	"github.com/containerd/containerd/api/events"
	service "github.com/containerd/containerd/api/services/ttrpc/events/v1"
	"github.com/containerd/containerd/api/types"
	"github.com/containerd/ttrpc"
	"github.com/sirupsen/logrus"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/timestamppb"
)

const (
	busBacklog = 4096
	// An event waits this long for containerd to come back.
	busPatience   = time.Minute
	busRetryPause = 250 * time.Millisecond
)

// k3s and RKE2 first: another containerd beside theirs is Docker's, and has no pods.
var usualSockets = []string{"/run/k3s/containerd/containerd.sock", "/run/containerd/containerd.sock"}

// Bus publishes events on containerd's bus, as its shims do: over the ttrpc
// socket beside the main one, which is quicker and smaller than gRPC.
type Bus struct {
	sockets []string
	log     logrus.FieldLogger
	queue   *queue[*Event] // nil asks for a fresh connection
	client  *ttrpc.Client
}

// OpenBus takes containerd's address, or "" to try the usual ones. It need not exist yet.
func OpenBus(socket string, log logrus.FieldLogger) *Bus {
	b := &Bus{sockets: usualSockets, log: log}
	if socket != "" {
		b.sockets = []string{socket}
	}
	b.queue = newQueue(busBacklog, b.handle, b.hangUp)
	return b
}

// Publish queues an event.
func (b *Bus) Publish(event Event) { b.queue.put(&event) }

// Reconnect prepares a connection, so that the next event does not pay for it.
func (b *Bus) Reconnect() { b.queue.put(nil) }

// Close sends what is queued, for a second at most.
func (b *Bus) Close() { b.queue.close() }

func (b *Bus) handle(ctx context.Context, event *Event) {
	if event == nil {
		b.hangUp()
		// Encoding sets itself up on first use.
		if request, err := forwardRequest(Event{}); err == nil {
			_, _ = proto.Marshal(request)
		}
		if err := b.connect(); err != nil {
			b.log.WithError(err).Warn("cannot reach containerd's event bus; is sockets.containerd right?")
		}
		return
	}
	if err := b.deliver(ctx, *event); err != nil {
		b.log.WithError(err).WithField("id", event.ContainerID).Warn("an event did not reach containerd's bus")
	}
	if dropped := b.queue.dropped.Swap(0); dropped > 0 {
		b.log.WithField("count", dropped).Warn("dropped events: containerd's bus was not taking them")
	}
}

// deliver sets no timeout on the call: a hung containerd would act on it later, and a retry would be a second event.
func (b *Bus) deliver(ctx context.Context, event Event) error {
	request, err := forwardRequest(event)
	if err != nil {
		return err
	}
	for pause := time.Duration(0); ; pause = busRetryPause {
		if err = b.connect(); err == nil {
			if _, err = service.NewTTRPCEventsClient(b.client).Forward(ctx, request); !errors.Is(err, ttrpc.ErrClosed) {
				return err
			}
			b.hangUp()
		}
		if time.Since(event.Time) > busPatience {
			return err
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(pause):
		}
	}
}

// The payload is a ContainerUpdate because ctr prints only the types that it links.
func forwardRequest(event Event) (*service.ForwardRequest, error) {
	payload, err := proto.Marshal(&events.ContainerUpdate{ID: event.ContainerID, Labels: event.labels()})
	return &service.ForwardRequest{Envelope: &types.Envelope{
		Timestamp: timestamppb.New(event.Time),
		Namespace: "k8s.io",
		Topic:     "/highwater/" + string(event.Type),
		Event:     &anypb.Any{TypeUrl: "containerd.events.ContainerUpdate", Value: payload},
	}}, err
}

func (b *Bus) connect() (failure error) {
	if b.client != nil {
		return nil
	}
	for _, socket := range b.sockets {
		conn, err := net.Dial("unix", socket+".ttrpc")
		if err == nil {
			b.client = ttrpc.NewClient(conn)
			return nil
		}
		failure = errors.Join(failure, err)
	}
	return failure
}

func (b *Bus) hangUp() {
	if b.client != nil {
		_ = b.client.Close()
		b.client = nil
	}
}
