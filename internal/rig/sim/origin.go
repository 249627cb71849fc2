package sim

// The user's side of a Config: loaders, and the functions that see their values.

import (
	"bytes"
	"context"
	"errors"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/herdless/herdless"
)

var (
	errNoRow  = errors.New("no such row")
	errOrigin = errors.New("the origin failed")

	sharedErrors = []error{errors.New("forbidden"), errors.New("over quota")}
)

type (
	callKey  struct{}
	causeKey struct{}
)

func (in *instance) loadOne(ctx context.Context, key string, tags []string) (int, error) {
	values, err := in.load(ctx, []string{key}, tags, false)
	if err != nil {
		return 0, err
	}
	if id, ok := values[key]; ok {
		return id, nil
	}
	return 0, errNoRow
}

// load is every loader. Each value is the id of a new version.
func (in *instance) load(ctx context.Context, keys, tags []string, many bool) (map[string]int, error) {
	in.strays.Add(1)
	defer in.strays.Done()
	if in.sabotage == lateBudget {
		time.Sleep(pick(in.dice, 0, 100*ms))
	}
	l, versions := in.beginLoad(ctx, keys, tags, many)

	if in.dice.percent(in.NestedLoads) {
		in.readInside(ctx, l)
	}
	took := pick(in.dice, 0, 10*ms, 20*ms, 50*ms, 50*ms, 100*ms, 200*ms, 400*ms)
	if in.dice.percent(in.FailingLoads / 4) {
		took = in.LoadTimeout + in.dice.upTo(200*ms, 100*ms)
	}
	if in.dice.percent(in.Offers) {
		in.offerAfter(ctx, pick(in.dice, 0, 0, in.dice.upTo(took+10*ms, 10*ms)), versions[0])
	}
	var err error
	if in.dice.percent(30) { // a loader that ignores its context
		time.Sleep(took)
	} else {
		err = in.travel(ctx, took)
	}
	if err != nil {
		in.noteCutShort(l)
	}

	failure, abort := failed, func() {}
	if err == nil && in.dice.percent(in.FailingLoads) {
		switch way := in.dice.below(10); {
		case way == 0:
			err, abort = errOrigin, func() { panic(errOrigin) }
		case way == 1:
			err, abort = errOrigin, runtime.Goexit
		case way == 2:
			failure, err = failedForGood, herdless.Permanent(in.errorFor(versions))
		case way <= 5 && len(keys) > 1: // a batch that fails in part
			err = in.errorFor(versions[1:])
			return in.endLoad(l, versions, 1, failed), err
		default:
			err = in.errorFor(versions)
		}
	}
	if err != nil {
		in.endLoad(l, versions, 0, failure)
		abort()
		return nil, err
	}
	return in.endLoad(l, versions, len(keys), failed), nil
}

// errorFor chooses the error with which a loader fails these versions.
func (in *instance) errorFor(versions []*version) error {
	err, local := pick(in.dice, errOrigin, pick(in.dice, sharedErrors...)), in.dice.percent(in.LocalFailures)
	var pause time.Duration
	if in.dice.percent(in.Pauses) {
		pause = pick(in.dice, 20*ms, 400*ms, 400*ms, time.Second, 24*time.Hour)
	}
	in.locked(func() {
		for _, v := range versions {
			v.err, v.local, v.pause = err, local, min(pause, longestPause)
		}
	})
	if pause > 0 && in.sabotage != noRetryAfter {
		err = herdless.RetryAfter(err, pause)
	}
	if local && in.sabotage != noLocalFailure {
		return herdless.LocalFailure(err)
	}
	return err
}

func (in *instance) beginLoad(ctx context.Context, keys, tags []string, many bool) (*load, []*version) {
	l := &load{on: in, keys: slices.Clone(keys), many: many, offer: span{never, never}, cutShort: never}
	l.cause, _ = ctx.Value(causeKey{}).(herdless.Cause)
	l.tenant, _ = ctx.Value(tenantKey{}).([]string)
	l.scratch, _ = ctx.Value(scratchKey{}).(bool)
	if l.cause != herdless.CauseAhead {
		l.trigger, _ = ctx.Value(callKey{}).(*call)
	}
	if previous, ok := herdless.Previous[int](ctx); ok {
		l.previous = previous.Value
	}
	versions := make([]*version, len(keys))
	for i, key := range keys {
		versions[i] = in.newVersion(key, tags)
		versions[i].load = l
	}
	in.note(in, func(m moment) {
		l.span = span{m, never}
		in.loads = append(in.loads, l)
		for _, v := range versions {
			in.addVersion(v)
		}
	}, "  load of %v begins: %s, for %v, previous v%d", l.keys, l.cause, l.trigger, l.previous)
	return l, versions
}

// endLoad answers the first n keys, and fails the rest.
func (in *instance) endLoad(l *load, versions []*version, n int, failure versionKind) map[string]int {
	kinds, values := make([]versionKind, len(versions)), map[string]int{}
	for i, v := range versions {
		switch {
		case i >= n:
			kinds[i] = failure
		case n == len(versions) && !in.Crowd && in.dice.percent(10):
			kinds[i] = absent
			if l.blind() && !l.merged() {
				kinds[i] = undecided
			}
		default:
			kinds[i], values[v.key] = present, v.id
		}
	}
	in.note(in, func(m moment) {
		l.end = m
		for i, v := range versions {
			v.kind, v.loaded = kinds[i], m.at
			if v.kind == absent {
				v.life.TTL = max(in.NotFoundTTL, 0)
			}
		}
	}, "  load ends: %v", versions)
	return values
}

// readInside reads any key from within a loader, its own included.
func (in *instance) readInside(ctx context.Context, l *load) {
	c := &call{method: "GetEntry", keys: []string{pick(in.dice, allKeys...)}, inside: l}
	deadline, _ := ctx.Deadline()
	c.giveUp = deadline.Sub(in.start)
	in.read(ctx, c, nil, nil)
	in.locked(func() { l.yields = append(l.yields, c.span) })
	if ctx.Err() != nil {
		in.noteCutShort(l)
	}
}

func (in *instance) noteCutShort(l *load) {
	in.note(in, func(m moment) {
		if l.cutShort == never {
			l.cutShort = m
		}
	}, "  load of %v sees its context end", l.keys)
}

func (in *instance) newVersion(key string, tags []string) *version {
	v := &version{key: key, on: in, tags: tags, gone: never.at}
	if in.dice.percent(in.LargeValues) {
		v.size = pick(in.dice, packetSize, 5*packetSize, 9*packetSize)
	}
	if isCalm(key) {
		return v
	}
	if in.KeyTags {
		v.tags = slices.Concat(tags, keyTags[key])
	}
	if in.LateTags && in.dice.percent(80) {
		v.late = []string{pick(in.dice, allTags...)}
	}
	if in.dice.percent(in.UnsharedLoads) {
		v.unkept = in.dice.percent(50)
		v.unencodable = !v.unkept
	}
	return v
}

// lifetime is Config.Lifetime, which is how the history learns of jitter.
func (f *fleet) lifetime(_ string, id int, life herdless.Lifetime) herdless.Lifetime {
	f.locked(func() {
		v := f.version(id)
		if v.unkept {
			life = herdless.Lifetime{}
		}
		v.life = life
	})
	return life
}

func (f *fleet) lateTags(_ string, id int) (tags []string) {
	if id != secondOffer {
		f.locked(func() { tags = f.version(max(id, -id)).late })
	}
	return tags
}

// codec encodes a value as its id, padded to the size of its version.
type codec struct{ *history }

func (c codec) Marshal(id int) (data []byte, err error) {
	c.locked(func() {
		v := c.version(id)
		data = append(strconv.AppendInt(nil, int64(id), 10), make([]byte, 1+v.size)...)
		if v.unencodable {
			err = errors.New("unencodable")
		}
	})
	return data, err
}

func (c codec) Unmarshal(data []byte) (int, error) {
	id, err := decodeID(data)
	if err != nil {
		c.violate("P15", "a value was decoded without its body")
	}
	return id, err
}

func decodeID(data []byte) (int, error) {
	text, _, _ := bytes.Cut(data, []byte{0})
	return strconv.Atoi(string(text))
}

func passCause(ctx context.Context, info herdless.LoadInfo) (context.Context, func(herdless.Outcome, error)) {
	return context.WithValue(ctx, causeKey{}, info.Cause), nil
}
