package engine

import (
	"cmp"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/engine/schedule"
	"github.com/herdless/herdless/internal/flight"
	"github.com/herdless/herdless/internal/local"
)

// timetable is the scheduler of RefreshAhead: one timer for all keys. A key is
// entered by the read that makes it popular, with that read's options.
type timetable struct {
	// pinned has the keys of Ahead.Always, and never changes. Their context values
	// are kept here too, as these keys are loaded even when they have no entry.
	pinned map[local.Key]*atomic.Pointer[local.Values]
	timer  *time.Timer

	mu    sync.Mutex // taken after Engine.mu, never before
	table schedule.Table[local.Key, *Options]
}

// refreshTerms is what the keys of one batch of refreshes have in common.
type refreshTerms struct {
	options *Options // nil for the defaults
	values  *local.Values
}

func (t *timetable) always(key local.Key) bool { return t != nil && t.pinned[key] != nil }

func (t *timetable) rememberValues(key local.Key, values *local.Values) {
	if values != nil {
		t.pinned[key].Store(values)
	}
}

func (e *Engine) setUpRefreshAhead() error {
	if e.cfg.Ahead == nil {
		return nil
	}
	e.ahead = &timetable{pinned: map[local.Key]*atomic.Pointer[local.Values]{}}
	for _, key := range e.cfg.Ahead.Always {
		if _, err := e.text(key); err != nil {
			return fmt.Errorf("herdless: Config.RefreshAhead.Always: %w", err)
		}
		e.ahead.pinned[key] = new(atomic.Pointer[local.Values])
	}
	e.ahead.timer = e.idleTimer(e.refreshAhead)
	return nil
}

func (e *Engine) refreshTime(entry *local.Entry) flight.Instant {
	if entry.Absent {
		return entry.Expires
	}
	return entry.RefreshAheadAt(e.cfg.Ahead.Before, entry.Heat(e.local.Now()))
}

// planRefresh enters an entry in the timetable.
func (e *Engine) planRefresh(key local.Key, entry *local.Entry, o Options) {
	var own *Options
	if len(o.Tags) > 0 || o.Lifetime != e.cfg.Lifetime {
		own = new(o)
	}
	t, at := e.ahead, e.refreshTime(entry)
	t.mu.Lock()
	defer t.mu.Unlock()
	if next, ok := t.table.Next(); !ok || at < next {
		t.timer.Reset(at - e.local.Now())
	}
	t.table.Set(key, at, own)
	if t.table.Len() > 2*e.local.Len()+1024 {
		t.table.Prune(func(key local.Key) bool {
			entry, _ := e.local.Lookup(key)
			return entry == nil
		})
	}
}

// refreshAhead starts the refreshes whose time has come.
func (e *Engine) refreshAhead() {
	t, now := e.ahead, e.local.Now()
	batches := map[refreshTerms][]due{}

	t.mu.Lock()
	for {
		key, o, ok := t.table.Pop(now)
		if !ok {
			break
		}
		entry, _ := e.local.Lookup(key)
		if entry == nil || !t.always(key) && (entry.Absent || entry.Reads() < e.cfg.Ahead.MinReads) {
			continue
		}
		if at := e.refreshTime(entry); now < at {
			t.table.Set(key, at, o)
			continue
		}
		terms := refreshTerms{o, entry.Values}
		batches[terms] = append(batches[terms], due{key: key, loaded: entry.Loaded, cause: CauseAhead})
		// Should this refresh fail, try again while there is time.
		if retry := now + max((entry.Expires-now)/4, 100*time.Millisecond); retry < entry.Expires {
			t.table.Set(key, retry, o)
		}
	}
	if next, ok := t.table.Next(); ok {
		t.timer.Reset(next - now)
	}
	t.mu.Unlock()

	e.refreshUnasked(batches)
}

// refreshAlways loads the Always keys that have no fresh copy: at the start, and
// after an invalidation, an eviction or a run of failures.
func (e *Engine) refreshAlways() {
	if e.ahead == nil {
		return
	}
	batches, now := map[refreshTerms][]due{}, e.local.Now()
	for key, values := range e.ahead.pinned {
		terms := refreshTerms{values: values.Load()}
		if entry, _ := e.local.Lookup(key); entry == nil {
			batches[terms] = append(batches[terms], due{key: key, cause: CauseAhead})
		} else if now >= entry.Expires {
			batches[terms] = append(batches[terms], due{key: key, loaded: entry.Loaded, cause: CauseAhead})
		}
	}
	e.refreshUnasked(batches)
}

func (e *Engine) refreshUnasked(batches map[refreshTerms][]due) {
	for terms, keys := range batches {
		e.refresh(Order{
			Options: *cmp.Or(terms.options, &e.cfg.Options), Many: len(keys) > 1,
			values: cmp.Or(terms.values, noValues).Context, kept: terms.values,
		}, keys)
	}
}
