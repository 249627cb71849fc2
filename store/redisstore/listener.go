package redisstore

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/herdless/herdless/store"
)

// The wait before another attempt to subscribe doubles between these.
const (
	minRetry = 50 * time.Millisecond
	maxRetry = 2 * time.Second
)

// listener passes notices from one connection to all of a store's subscribers.
// It runs only while there are any.
type listener struct {
	store *Store

	mu      sync.Mutex                          // guards the fields below, and is held while a subscriber is called
	topics  map[string]map[*subscriber]struct{} // by channel; none is empty
	deaf    bool                                // the last attempt failed, and no probe has passed since
	changed chan struct{}                       // signals a change in the set of channels
	cancel  context.CancelFunc                  // ends the loop; nil if it is not running
}

type subscriber struct {
	receive func(store.Notice)
	state   store.Event // Listening or Deaf, as last told; zero at first
}

func (sub *subscriber) tell(state store.Event) {
	if sub.state != state {
		sub.state = state
		sub.receive(store.Notice{Event: state})
	}
}

// Subscribe implements [store.Notifier]. All of a store's caches share one
// connection, and a gap in their notices is reported within three seconds.
func (s *Store) Subscribe(cache string, receive func(store.Notice)) (stop func()) {
	l, channel, sub := &s.listener, s.channel(cache), &subscriber{receive: receive}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.unusable != nil || s.closed.Load() {
		sub.tell(store.Deaf)
		return func() {}
	}
	if l.cancel == nil {
		ctx, cancel := context.WithCancel(context.Background())
		l.topics, l.deaf = map[string]map[*subscriber]struct{}{}, false
		l.changed, l.cancel = make(chan struct{}, 1), cancel
		go l.run(ctx, l.changed)
	} else {
		l.signal()
	}
	if l.topics[channel] == nil {
		l.topics[channel] = map[*subscriber]struct{}{}
	}
	l.topics[channel][sub] = struct{}{}
	if l.deaf {
		sub.tell(store.Deaf)
	}
	return func() { l.remove(channel, sub) }
}

func (l *listener) remove(channel string, sub *subscriber) {
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.topics[channel], sub)
	if len(l.topics[channel]) == 0 {
		delete(l.topics, channel) // the next probe unsubscribes
	}
	if len(l.topics) == 0 {
		l.halt()
	}
}

func (l *listener) close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.deafen()
	l.halt()
}

// reportLoss has the subscribers check all that they have learnt from the store.
// Those that are deaf will do so when the gap ends.
func (l *listener) reportLoss() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, subs := range l.topics {
		for sub := range subs {
			if sub.state == store.Listening {
				sub.tell(store.Deaf)
				sub.tell(store.Listening)
			}
		}
	}
}

// The callers of signal, halt and deafen hold l.mu.

func (l *listener) signal() {
	select {
	case l.changed <- struct{}{}:
	default:
	}
}

func (l *listener) halt() {
	if l.cancel != nil {
		l.cancel()
		l.cancel = nil
	}
}

func (l *listener) deafen() {
	l.deaf = true
	for _, subs := range l.topics {
		for sub := range subs {
			sub.tell(store.Deaf)
		}
	}
}

// run keeps a subscription up until ctx ends.
func (l *listener) run(ctx context.Context, changed <-chan struct{}) {
	for wait := minRetry; ; wait = min(2*wait, maxRetry) {
		began := time.Now()
		listen(ctx, l, changed)
		if time.Since(began) > probeInterval { // it worked, or has been slow to fail
			wait = minRetry
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(wait/2 + rand.N(wait/2)):
		}
	}
}

// during runs do under the lock, unless the subscription that ctx belongs to
// has ended. Those contexts are cancelled under the same lock, so a
// subscription that has ended says nothing more.
func (l *listener) during(ctx context.Context, do func()) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if ctx.Err() == nil {
		do()
	}
}
