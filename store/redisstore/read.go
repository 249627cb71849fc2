package redisstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/store"
)

// Read implements [store.Store]. It takes one round trip, with plain commands.
func (s *Store) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	snapshots, err := s.read(ctx, q)
	return snapshots, s.explain(ctx, err)
}

// reading is what one Read knows of one server's clock.
type reading struct {
	clock    *clock
	estimate estimate
	ask      *redis.StringSliceCmd // set if the estimate is no good
	now      time.Time
}

func (s *Store) read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	if err := s.usable(ctx); err != nil || len(q.Keys) == 0 {
		return nil, err
	}
	c := &call{keys: make([]string, len(q.Keys))}
	readings := make([]reading, 0, 1)
	readingOf := make([]int, len(q.Keys))
	sent := time.Now()
	for i, key := range q.Keys {
		c.keys[i] = s.key(q.Cache, key)
		clock := s.clocks.of(ctx, c.keys[i])
		readingOf[i] = slices.IndexFunc(readings, func(r reading) bool { return r.clock == clock })
		if readingOf[i] >= 0 {
			continue
		}
		r := reading{clock: clock, estimate: clock.estimate()}
		if !r.estimate.good(sent) || s.readsReplicas {
			r.ask = s.clocks.ask(ctx, c.keys[i])
			c.cmds = append(c.cmds, r.ask)
		}
		readingOf[i], readings = len(readings), append(readings, r)
	}

	if err := s.pipe.do(ctx, c); err != nil {
		return nil, err
	}
	received := time.Now()
	for i := range readings {
		if err := readings[i].finish(sent, received); err != nil {
			return nil, err
		}
	}

	snapshots := make([]store.Snapshot, len(q.Keys))
	for i, raw := range c.values {
		text, _ := raw.(string) // a missing key is nil
		now := readings[readingOf[i]].now
		snapshots[i] = store.Snapshot{Record: decodeRecord(text).At(now), Now: now}
	}
	return snapshots, nil
}

func (r *reading) finish(sent, received time.Time) error {
	if r.ask == nil {
		r.now = r.estimate.at(received)
		return nil
	}
	parts, err := r.ask.Result()
	if err != nil {
		return err
	}
	if len(parts) != 2 {
		return errors.New("the reply to TIME is malformed")
	}
	seconds, err1 := strconv.ParseInt(parts[0], 10, 64)
	micros, err2 := strconv.ParseInt(parts[1], 10, 64)
	if err := errors.Join(err1, err2); err != nil {
		return err
	}
	r.now = time.Unix(seconds, micros*1000)
	r.clock.observe(r.now, sent, received)
	return nil
}
