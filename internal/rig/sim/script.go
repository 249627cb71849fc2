package sim

// What the callers do, and what is done to the fleet.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/format/keys"
)

// action is one line of a script. It runs on whichever instance has its seat.
type action struct {
	at   time.Duration
	seat int
	do   func(*instance)
}

// script returns the actions in order. They come in bursts about one key.
func (f *fleet) script(d *dice) (actions []action) {
	for range 20 {
		at, key := d.upTo(scriptTime, 10*ms), pick(d, pick(d, allKeys...), wildKeys[0])
		for range 1 + d.below(5) {
			a := action{at: at, seat: d.below(f.Instances)}
			if !isCalm(key) && d.percent(f.Writes) {
				a.do = f.planWrite(d, key)
			} else {
				a.do = f.planRead(d, key)
			}
			actions = append(actions, a)
			at += pick(d, 0, 0, 0, 2*ms, 10*ms, 50*ms, 120*ms)
		}
	}
	mishap := func(on bool, times int, plan func(seat int) func(*instance)) {
		for ; on && times > 0; times-- {
			seat := d.below(f.Instances)
			actions = append(actions, action{d.upTo(scriptTime, 10*ms), seat, plan(seat)})
		}
	}
	mishap(f.Evictions, 8, func(int) func(*instance) {
		key := pick(d, keys.Entry(pick(d, wildKeys...)), keys.Entry(wildKeys[0]), keys.Tag(pick(d, allTags...)), keys.Counter)
		return func(*instance) { f.backend.evict(key) }
	})
	mishap(f.Partitions, 2, func(int) func(*instance) {
		length := pick(d, 60*ms, 200*ms, 600*ms)
		return func(in *instance) { in.partition(length) }
	})
	mishap(f.Gaps && f.Notices, 2, func(int) func(*instance) {
		length := pick(d, 20*ms, 300*ms, 1500*ms)
		return func(in *instance) { in.radio.gap(length) }
	})
	mishap(f.Restarts, 2, func(seat int) func(*instance) {
		crash, patience := d.percent(50), pick(d, 0, 30*ms, time.Second)
		return func(*instance) {
			old := f.seats[seat].Swap(f.newInstance())
			if crash {
				old.crash()
			} else {
				old.close(patience)
			}
		}
	})
	mishap(f.StoreClock, 1+d.below(storeSteps), func(int) func(*instance) {
		by := pickStep(d)
		return func(*instance) { f.backend.setClock(by) }
	})
	mishap(f.WallClocks, 2, func(int) func(*instance) {
		by := pickStep(d)
		return func(in *instance) { in.setClock(by) }
	})
	mishap(f.Freezes, 2, func(int) func(*instance) {
		length, writesOnly := pick(d, 20*ms, 100*ms, 300*ms), d.percent(40)
		return func(*instance) { f.freeze(length, writesOnly) }
	})
	mishap(f.BudgetPauses, 1, func(int) func(*instance) {
		length := pick(d, 100*ms, 800*ms)
		return func(in *instance) { in.pauseBudget(length) }
	})
	if f.Flushes {
		for range 1 + d.below(2) {
			actions = append(actions, f.lossScript(d, 0)...)
		}
	}
	if f.StoreRestarts {
		actions = append(actions, f.lossScript(d, pick(d, 20*ms, 200*ms))...)
	}
	if f.Storms {
		actions = append(actions, f.stormScript(d)...)
	}
	if f.Crowd {
		actions = append(actions, f.crowdScript(d)...)
	}
	slices.SortStableFunc(actions, func(a, b action) int { return int(a.at - b.at) })
	return actions
}

// lossScript has the store lose a key that an instance has just read, and be down
// for a time. Another instance may then write the key, before the first reads it again.
func (f *fleet) lossScript(d *dice, down time.Duration) []action {
	at, key, shard := 300*ms+d.upTo(scriptTime-600*ms, 10*ms), pick(d, wildKeys...), pick(d, allShards, d.below(shards))
	reader, back := d.below(f.Instances), at+down
	actions := []action{
		{at - pick(d, 100*ms, 300*ms), reader, f.planRead(d, key)},
		{at, reader, func(*instance) { f.lose(shard, down) }},
	}
	if d.percent(3 * f.Writes) {
		actions = append(actions, action{back + pick(d, 0, 20*ms), (reader + 1) % f.Instances, f.planWrite(d, key)})
	}
	for _, after := range []time.Duration{d.upTo(50*ms, 10*ms), 150 * ms, 450 * ms} {
		actions = append(actions, action{back + after, reader, f.planRead(d, key)})
	}
	return actions
}

// stormScript writes a key faster than it loads, and reads it after each write.
func (f *fleet) stormScript(d *dice) (actions []action) {
	at, reader := d.upTo(scriptTime, 10*ms), d.below(f.Instances)
	for range 6 {
		actions = append(actions,
			action{at, pick(d, reader, d.below(f.Instances)), f.planWrite(d, wildKeys[0])},
			action{at + 10*ms, reader, f.planRead(d, wildKeys[0])})
		at += 20*ms + 4*f.Latency
	}
	return actions
}

func (f *fleet) planRead(d *dice, key string) func(*instance) {
	c := &call{keys: []string{key}, giveUp: never.at}
	c.method = pick(d, "GetEntry", pick(d, "Get", "GetOrLoad", "GetOrLoad", "GetMany", "GetMany", "Peek", "Reload", "Warm"))
	var tags []string
	var opts []herdless.Option
	switch c.method {
	case "GetMany", "Warm":
		c.keys = some(d, allKeys)
	case "Reload":
		c.maxAge = pick(d, 0, 50*ms, 300*ms)
	case "GetOrLoad":
		tags, opts = planOptions(d, key)
		c.unprotected = !isCalm(key) && d.percent(f.Unprotected)
		if c.unprotected || f.sabotage == noLoadLimit {
			opts = append(opts, herdless.Unprotected())
		}
	}
	impatient, cancels, patience := d.percent(25), d.percent(50), pick(d, 0, 10*ms, 50*ms, 200*ms)

	return func(in *instance) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		if impatient {
			c.giveUp = f.now() + patience
			if cancels {
				defer time.AfterFunc(patience, cancel).Stop()
			} else {
				ctx, cancel = context.WithTimeout(ctx, patience)
				defer cancel()
			}
		}
		in.read(ctx, c, tags, opts)
	}
}

func planOptions(d *dice, key string) (tags []string, opts []herdless.Option) {
	if !isCalm(key) && d.percent(70) {
		tags = some(d, allTags)
		opts = append(opts, herdless.WithTags(tags...))
	}
	if d.percent(20) {
		opts = append(opts, herdless.WithTTL(pick(d, 20*ms, time.Second)), herdless.WithStaleIfError(pick(d, 0, time.Second)))
	}
	return tags, opts
}

// read makes a call and records it.
func (in *instance) read(ctx context.Context, c *call, tags []string, opts []herdless.Option) {
	<-in.ready
	in.note(in, func(m moment) {
		c.on, c.span = in, span{m, never}
		in.calls = append(in.calls, c)
	}, "%v begins: tags %v, unprotected %v, nested %v, gives up at %v", c, tags, c.unprotected, c.inside != nil, c.giveUp)
	r := &request{Context: context.WithValue(ctx, callKey{}, c), on: in, keys: c.keys}
	answers := in.ask(r, c, tags, opts)
	r.ended.Store(true)
	in.note(in, func(m moment) { c.end, c.answers = m, answers }, "%v returns %v", c, answers)
}

func (in *instance) ask(ctx context.Context, c *call, tags []string, opts []herdless.Option) []answer {
	a := answer{key: c.keys[0]}
	var entry herdless.Entry[int]
	switch c.method {
	case "Get":
		entry.Value, a.err = in.cache.Get(ctx, a.key)
	case "GetEntry":
		entry, a.err = in.cache.GetEntry(ctx, a.key)
		a.hasEntry = true
	case "GetOrLoad":
		load := func(ctx context.Context) (int, error) { return in.loadOne(ctx, c.keys[0], tags) }
		entry.Value, a.err = in.cache.GetOrLoad(ctx, a.key, load, opts...)
	case "Reload":
		entry, a.err = in.cache.Reload(ctx, a.key, c.maxAge)
		a.hasEntry = true
	case "Peek":
		entry, a.hasEntry, a.err = in.cache.Peek(ctx, a.key)
		if !a.hasEntry && a.err == nil {
			return nil
		}
	case "GetMany":
		return in.askMany(ctx, c.keys)
	case "Warm":
		_, _ = in.cache.Warm(ctx, slices.Values(c.keys), herdless.WarmOptions{}) // it counts for its loads
		return nil
	}
	a.value, a.age, a.stale = entry.Value, entry.Age, entry.Stale
	if a.err == errNoRow { //nolint:errorlint // promised to be NotFound itself
		a.absent, a.err, a.hasEntry = true, nil, false
	}
	return []answer{a}
}

func (in *instance) askMany(ctx context.Context, keys []string) (answers []answer) {
	values, err := in.cache.GetMany(ctx, keys)
	failed, _ := errors.AsType[herdless.KeyErrors[string]](err)
	if err != nil && len(failed) == 0 {
		in.violate("answer", "GetMany%v failed without KeyErrors: %v", keys, err)
	}
	for _, key := range keys {
		id, found := values[key]
		answers = append(answers, answer{key: key, value: id, absent: !found && failed[key] == nil, err: failed[key]})
	}
	return answers
}

func (c *call) String() string {
	if c == nil {
		return "nobody"
	}
	return fmt.Sprintf("%s%v%v", c.method, c.keys, c.begin)
}

func (f *fleet) planWrite(d *dice, key string) func(*instance) {
	w := &write{method: pick(d, "Invalidate", "Invalidate", "Expire", "Set", "InvalidateTags", "InvalidateTags"), names: []string{key}}
	tags, opts := planOptions(d, key)
	switch {
	case f.Clears && d.percent(25):
		w.method, w.names = "Clear", nil
	case w.method == "InvalidateTags":
		w.names = some(d, allTags)
	case w.method != "Set" && d.percent(20):
		w.names = some(d, wildKeys)
	}
	w.giveUp = time.Hour
	if d.percent(f.FaultyCalls) {
		w.giveUp = pick(d, 0, 2*ms, 10*ms)
	}
	return func(in *instance) {
		ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), writeKey{}, w), w.giveUp)
		defer cancel()
		r := &request{Context: ctx, on: in, keys: w.names}
		in.write(r, w, tags, opts)
		r.ended.Store(true)
	}
}

// write makes a write and records it.
func (in *instance) write(ctx context.Context, w *write, tags []string, opts []herdless.Option) {
	var set []*version
	if w.method == "Set" {
		set = append(set, in.newVersion(w.names[0], tags))
	}
	in.note(in, func(m moment) {
		w.on, w.span = in, span{m, never}
		in.writes = append(in.writes, w)
		for _, v := range set {
			v.set, v.kind, v.loaded = w, present, m.at
			in.addVersion(v)
		}
	}, "%v begins %v", w, set)

	var err error
	switch w.method {
	case "Invalidate":
		err = in.cache.Invalidate(ctx, w.names...)
	case "Expire":
		err = in.cache.Expire(ctx, w.names...)
	case "InvalidateTags":
		err = in.cache.InvalidateTags(ctx, w.names...)
	case "Clear":
		err = in.cache.Clear(ctx)
	case "Set":
		err = in.cache.Set(ctx, w.names[0], set[0].id, opts...)
	}
	in.note(in, func(m moment) {
		w.end, w.err = m, err
		switch w.method {
		case "Clear", "InvalidateTags":
			in.upsets = append(in.upsets, &upset{span: w.span, tagged: w.method != "Clear"})
		default:
			for _, key := range w.names {
				in.upsets = append(in.upsets, &upset{span: w.span, key: key})
			}
		}
	}, "%v returns %v", w, err)
}

// acknowledged reports whether the write reached the store. A Set whose value
// cannot be shared has an error, and has removed the old value all the same.
func (w *write) acknowledged() bool {
	return !errors.Is(w.err, herdless.ErrStoreUnavailable) && !w.refused()
}

// refused reports whether the write did nothing, even on its own instance.
func (w *write) refused() bool { return errors.Is(w.err, herdless.ErrClosed) }

// heardBy reports whether a call began after its instance had the write's
// notice of one of the names.
func (w *write) heardBy(c *call, names []string) bool {
	return slices.ContainsFunc(w.heard, func(h hearing) bool {
		return h.by == c.on && slices.Contains(names, h.name) && h.before(c.begin)
	})
}

func (w *write) String() string { return fmt.Sprintf("%s%v%v", w.method, w.names, w.begin) }
