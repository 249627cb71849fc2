package sim

import (
	"sync"
	"time"

	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/store"
)

var events = [...]string{"", "Ended", "Deleted", "Expired", "Cleared", "Listening", "Deaf"}

// radio is a wire with notices, which go wrong too.
type radio struct {
	*wire

	turn    sync.Mutex         // guards the rest, and keeps calls of receive apart
	receive func(store.Notice) // nil unless subscribed
	gaps    int                // in force
}

func (r *radio) Subscribe(_ string, receive func(store.Notice)) (stop func()) {
	r.turn.Lock()
	r.receive = receive
	r.turn.Unlock()
	unsubscribe := r.backend.subscribe(r)
	return func() {
		unsubscribe()
		r.turn.Lock()
		defer r.turn.Unlock()
		r.receive = nil
	}
}

// send is called by the store, under backend.busy.
func (r *radio) send(n store.Notice) {
	if r.cuts.Load() > 0 || r.dice.percent(r.LostNotices) {
		return
	}
	writer := r.backend.writer
	if r.dice.percent(r.LateNotices) {
		delay := pick(r.dice, 0, 10*ms, r.dice.upTo(400*ms, 10*ms))
		r.later(delay, func() { r.deliver(n, writer) })
		if r.dice.percent(70) { // or else it comes twice
			return
		}
	}
	r.deliver(n, writer)
}

func (r *radio) deliver(n store.Notice, writer *write) {
	r.turn.Lock()
	defer r.turn.Unlock()
	if r.receive == nil || r.gaps > 0 {
		return
	}
	if n.Event == store.Ended || n.Event == store.Listening {
		r.receive(n)
		return
	}
	r.noteUpset(r.on, n.Key, "    hears %s %s", events[n.Event], n.Key)
	r.receive(n)
	if writer == nil || n.Key == keys.Counter {
		return
	}
	name, isTag := keys.AsTag(n.Key)
	if !isTag {
		name, _ = keys.AsEntry(n.Key)
	}
	r.note(r.on, func(m moment) { writer.heard = append(writer.heard, hearing{r.on, name, m}) }, "    has heard it")
}

// gap drops every notice for a while, and says so at both ends.
func (r *radio) gap(d time.Duration) {
	r.tune(+1, store.Deaf)
	time.Sleep(d)
	r.tune(-1, store.Listening)
}

func (r *radio) tune(change int, event store.Event) {
	r.turn.Lock()
	defer r.turn.Unlock()
	was := r.gaps
	r.gaps += change
	if r.receive == nil || was != 0 && r.gaps != 0 {
		return
	}
	r.receive(store.Notice{Event: event})
	r.note(r.on, func(m moment) {
		if event == store.Deaf {
			r.on.gaps = append(r.on.gaps, span{m, never})
		} else {
			r.on.gaps[len(r.on.gaps)-1].end = m
		}
	}, "is %s", events[event])
}

func (r *radio) subscribed() bool {
	r.turn.Lock()
	defer r.turn.Unlock()
	return r.receive != nil
}
