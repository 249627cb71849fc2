package storetest

import (
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/store"
)

// listener is a subscription that remembers what it has heard.
type listener struct {
	in   *instance
	stop func()

	mu    sync.Mutex // guards heard
	heard []store.Notice
}

func (in *instance) listen() *listener {
	notifier, ok := in.store.(store.Notifier)
	if !ok {
		in.Skip("the store is not a Notifier")
	}
	l := &listener{in: in}
	var receiving, stopped atomic.Bool
	stop := notifier.Subscribe(in.cache, func(n store.Notice) {
		overlaps := receiving.Swap(true)
		if overlaps {
			in.Error("broken rule: calls to receive do not overlap")
		}
		defer receiving.Store(false)
		if stopped.Load() {
			in.Error("broken rule: receive is not called after stop returns")
		}
		l.mu.Lock()
		defer l.mu.Unlock()
		l.heard = append(l.heard, n)
	})
	l.stop = sync.OnceFunc(func() {
		stop()
		stopped.Store(true)
	})
	in.Cleanup(l.stop)

	first := l.wait("a subscription says whether it is listening", func(heard []store.Notice) bool { return len(heard) > 0 })[0]
	in.check(aboutSubscription(first), "the first notice is Listening or Deaf", first)
	return l
}

func aboutSubscription(n store.Notice) bool { return n.Event == store.Listening || isDeaf(n) }

func isDeaf(n store.Notice) bool { return n.Event == store.Deaf }

// wait returns all that was heard, once that satisfies ok.
func (l *listener) wait(rule string, ok func([]store.Notice) bool) []store.Notice {
	l.in.Helper()
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		l.mu.Lock()
		heard := l.heard
		l.mu.Unlock()
		if ok(heard) {
			return heard
		}
		if time.Since(start) > patience {
			l.in.Fatalf("broken rule: %s\nheard: %.40v", rule, heard)
		}
	}
}

// expect runs act, which returns the notices that it caused, and waits for
// them. If the subscription admits to a gap, it starts over.
func (l *listener) expect(rule string, act func() []store.Notice) []store.Notice {
	l.in.Helper()
	var all []store.Notice
	for range 5 {
		before := l.wait("a subscription to a working backend comes to be Listening", func(heard []store.Notice) bool {
			listening := false
			for _, n := range heard {
				listening = n.Event == store.Listening || listening && !isDeaf(n)
			}
			return listening
		})
		want := act()
		all = append(all, want...)
		heardAll := func(heard []store.Notice) bool {
			return !slices.ContainsFunc(want, func(n store.Notice) bool { return !slices.Contains(heard[len(before):], n) })
		}
		if heardAll(l.wait(rule, func(heard []store.Notice) bool {
			return heardAll(heard) || slices.ContainsFunc(heard[len(before):], isDeaf)
		})) {
			return all
		}
	}
	l.in.Fatalf("broken rule: %s\nthe subscription keeps going Deaf", rule)
	return nil
}

// deletes returns an act that deletes the keys.
func (in *instance) deletes(keys ...string) func() []store.Notice {
	return func() (want []store.Notice) {
		var steps []store.Step
		for _, key := range keys {
			steps = append(steps, store.Step{Op: store.Delete, Key: key})
			want = append(want, store.Notice{Event: store.Deleted, Key: key, From: in.from})
		}
		in.apply(steps...)
		return want
	}
}

func notices(in *instance) {
	l, peer := in.listen(), in.peer("a b\x00:\n"+strings.Repeat("\xff", 249))
	var caused []store.Notice
	expect := func(rule string, act func() []store.Notice) {
		in.Helper()
		caused = append(caused, l.expect(rule, act)...)
	}
	one := func(rule string, event store.Event, key string, act func(key string)) {
		in.Helper()
		expect(rule, func() []store.Notice {
			act(key)
			return []store.Notice{{Event: event, Key: key, From: peer.from}}
		})
	}

	lease := peer.lease("quiet", long)
	var mark store.Mark
	for _, op := range []store.Op{store.Renew, store.Pin, store.Tick} {
		mark = peer.done(store.Step{Op: op, Key: "quiet", Token: lease.Token, TTL: long}).Mark
	}
	peer.done(store.Step{Op: store.Date, Key: "quiet", Token: mark.ID})
	for _, op := range []store.Op{store.Commit, store.Release} {
		peer.step(store.Step{Op: op, Key: "quiet", Token: token()}, store.Lost, "only the lease's token ends it")
	}
	peer.on(in.cache + ".b").deletes("elsewhere")()
	peer.on(in.cache + ".b").clear()

	one("Commit sends Ended", store.Ended, "committed", func(key string) { peer.put(key, "", "value") })
	one("Release sends Ended", store.Ended, "released", func(key string) {
		peer.done(store.Step{Op: store.Release, Key: key, Token: peer.lease(key, long).Token})
	})
	one("Seize sends Deleted", store.Deleted, "seized", func(key string) {
		peer.done(store.Step{Op: store.Seize, Key: key, Token: token(), TTL: long})
	})
	for _, key := range []string{"committed", "missing"} {
		one("Expire sends Expired, for a missing record too", store.Expired, key, func(key string) { peer.done(store.Step{Op: store.Expire, Key: key}) })
	}
	expect("Delete sends Deleted, for a missing record too, whatever the key", peer.deletes(append(odd(), "committed")...))
	expect("every step of a batch sends its notice", peer.deletes(numbered(500)...))
	one("Clear sends Cleared", store.Cleared, "", func(string) { peer.clear() })
	expect("a subscriber hears its own notices", in.deletes("own"))

	l.stop()
	for _, n := range l.heard {
		in.check(aboutSubscription(n) || slices.Contains(caused, n), "no notice is sent but those of Op.Event and Cleared, to that cache alone", n)
	}
}

func subscriptions(in *instance) {
	first, second, other := in.listen(), in.listen(), in.on(in.cache+".b").listen()
	peer := in.peer("second")
	first.expect("a handle serves several subscriptions to one cache", peer.deletes("a"))
	second.expect("a handle serves several subscriptions to one cache", peer.deletes("b"))
	other.expect("a handle serves subscriptions to several caches", peer.on(other.in.cache).deletes("c"))

	first.stop()
	second.expect("stop ends only its own subscription", peer.deletes("d"))
	second.stop()
	other.stop()
	peer.deletes("e")()
	in.listen().expect("a handle can subscribe again", peer.deletes("f"))
}
