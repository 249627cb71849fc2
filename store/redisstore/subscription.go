package redisstore

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/store"
)

// A connection that answers PING may still hear nothing: after a failover it
// can be left on the old primary. So a subscription proves itself with a probe,
// published the way notices are, on a channel that nobody else listens to.
const (
	probeInterval = 1500 * time.Millisecond
	probeTimeout  = 1500 * time.Millisecond
)

var errGap = errors.New("notices may have been lost")

// subscription is one pub/sub connection. Any doubt about it ends it.
type subscription struct {
	listener *listener
	pubsub   *redis.PubSub
	end      func() // tells the subscribers that they are deaf, and cancels the context

	probeChannel string
	channels     []string      // those confirmed by the server
	confirmed    chan struct{} // one signal for each channel that the server confirms
	echoed       chan struct{} // one signal for each probe that comes back
}

// listen runs one subscription to its end.
func listen(ctx context.Context, l *listener, changed <-chan struct{}) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	client, _ := withDeadlines(l.store.client, probeTimeout)
	s := &subscription{
		listener:     l,
		pubsub:       client.Subscribe(ctx),
		probeChannel: l.store.probeChannel(rand.Text()),
		confirmed:    make(chan struct{}),
		echoed:       make(chan struct{}),
	}
	s.end = func() {
		l.during(ctx, func() {
			cancel()
			l.store.suspectFailover()
			l.deafen()
		})
	}
	defer s.pubsub.Close()
	defer s.end()

	for s.check(ctx) == nil {
		select {
		case <-changed:
		case <-time.After(probeInterval):
		case <-s.confirmed: // the client has reconnected without a word
			return
		case <-s.echoed: // or has sent a probe twice, and the next would prove nothing
			return
		case <-ctx.Done():
			return
		}
	}
}

// check subscribes to the channels that are wanted, probes, and tells their
// subscribers the outcome.
func (s *subscription) check(ctx context.Context) error {
	// A timer reports the gap, as the client may ignore the deadline.
	defer time.AfterFunc(probeTimeout, s.end).Stop()
	bounded, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()

	l := s.listener
	if err := l.store.usable(bounded); err != nil {
		return err
	}
	wanted := []string{s.probeChannel}
	l.during(ctx, func() { wanted = slices.AppendSeq(wanted, maps.Keys(l.topics)) })
	added, removed := without(wanted, s.channels), without(s.channels, wanted)
	if len(removed) > 0 {
		if err := s.pubsub.Unsubscribe(bounded, removed...); err != nil {
			return err
		}
	}
	if len(added) > 0 {
		if err := s.pubsub.Subscribe(bounded, added...); err != nil {
			return err
		}
	}
	if s.channels == nil {
		go s.receive(ctx)
	}
	for range added {
		select {
		case <-s.confirmed:
		case <-bounded.Done():
			return errGap
		}
	}
	s.channels = wanted

	l.store.watchServers(ctx)
	state, err := s.probe(bounded)
	if err != nil {
		return err
	}
	l.during(ctx, func() {
		l.deaf = false
		for _, channel := range wanted {
			for sub := range l.topics[channel] {
				sub.tell(state)
			}
		}
	})
	return nil
}

// probe returns Listening, or Deaf if the fault is another instance's.
func (s *subscription) probe(ctx context.Context) (store.Event, error) {
	st := s.listener.store
	publisher := st.pipe.client
	if st.cluster != nil { // any primary's notices have to reach us
		primary, err := st.cluster.MasterForKey(ctx, rand.Text())
		if err != nil {
			return 0, err
		}
		publisher, _ = withDeadlines(primary, 0)
	}
	if err := publisher.Publish(ctx, s.probeChannel, "").Err(); err != nil {
		return 0, err
	}
	select {
	case <-s.echoed:
	case <-ctx.Done():
		return 0, errGap
	}
	if mute, err := st.heardOfMute(ctx); mute || err != nil {
		return store.Deaf, err
	}
	return store.Listening, nil
}

// receive reads the connection until it fails or is closed.
func (s *subscription) receive(ctx context.Context) {
	defer s.end()
	for ctx.Err() == nil {
		reply, err := s.pubsub.Receive(ctx)
		if err != nil {
			return
		}
		switch reply := reply.(type) {
		case *redis.Subscription:
			if reply.Kind == "subscribe" {
				signal(ctx, s.confirmed)
			}
		case *redis.Message:
			if reply.Channel == s.probeChannel {
				signal(ctx, s.echoed)
			} else {
				s.deliver(ctx, reply)
			}
		}
	}
}

func (s *subscription) deliver(ctx context.Context, message *redis.Message) {
	notice, ok := decodeNotice(message.Payload)
	s.listener.during(ctx, func() {
		for sub := range s.listener.topics[message.Channel] {
			switch {
			case sub.state == 0: // its first notice is Listening or Deaf
			case ok:
				sub.receive(notice)
			default: // a later format may have told of a change; the next probe ends the gap
				sub.tell(store.Deaf)
			}
		}
	})
}

func signal(ctx context.Context, to chan<- struct{}) {
	select {
	case to <- struct{}{}:
	case <-ctx.Done():
	}
}

func without(all, some []string) []string {
	return slices.DeleteFunc(slices.Clone(all), func(s string) bool { return slices.Contains(some, s) })
}
