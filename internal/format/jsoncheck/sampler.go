package jsoncheck

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless/internal/support/ratelog"
)

// The sample is ten small values a second, in bursts of up to a hundred. A large
// value counts as several. However fast values come, some of them are taken.
const (
	checkCost    = 100 * time.Millisecond // of one value, and again of each bytesPerCost
	bytesPerCost = 16 << 10
	burst        = 100 * checkCost
	oneIn        = 61 // a prime, so as not to fall in step with a pattern in the keys

	maxWaiting = 100 * checkCost // the cost of the samples that are held at once
)

// Sampler decodes some of a cache's values again in the background, always the
// first, and reports those that come back changed. It checks one at a time, and
// has a goroutine only while it does. A nil Sampler has nothing to report or stop.
type Sampler struct {
	typ     reflect.Type
	log     *ratelog.Logger
	changed atomic.Uint64

	mu        sync.Mutex
	seen      uint64
	busyUntil time.Time     // when the samples so far stop counting against the rate
	waiting   time.Duration // the cost of the samples that are admitted and not yet checked
	queue     []sample
	working   chan struct{} // nil while idle; closed when the work ends
	closed    bool
}

type sample struct {
	was  snapshot
	data []byte
}

// NewSampler returns a Sampler for values of type t.
func NewSampler(t reflect.Type, log *slog.Logger) *Sampler {
	return &Sampler{typ: t, log: ratelog.New(log)}
}

// Marshal is the package's Marshal for a value of the Sampler's type, which may
// join the sample. The caller must not change the bytes.
func (s *Sampler) Marshal(value any) ([]byte, error) {
	data, err := Marshal(value)
	if err == nil && s.admit(costOf(data)) {
		s.enqueue(sample{takeSnapshot(addressable(reflect.ValueOf(value))), data})
	}
	return data, err
}

// Changed returns how many of the sampled values came back changed, or not at all.
func (s *Sampler) Changed() uint64 {
	if s == nil {
		return 0
	}
	return s.changed.Load()
}

// Close drops the samples that are queued, and waits for the running check
// until ctx ends.
func (s *Sampler) Close(ctx context.Context) {
	if s == nil {
		return
	}
	s.mu.Lock()
	s.closed, s.queue = true, nil
	working := s.working
	s.mu.Unlock()
	if working != nil {
		select {
		case <-working:
		case <-ctx.Done():
		}
	}
}

func costOf(data []byte) time.Duration { return time.Duration(1+len(data)/bytesPerCost) * checkCost }

func (s *Sampler) admit(cost time.Duration) bool {
	now := time.Now()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.seen++
	if s.closed || s.waiting >= maxWaiting {
		return false
	}
	if s.busyUntil.Before(now) {
		s.busyUntil = now
	}
	switch {
	case s.busyUntil.Sub(now) < burst:
		s.busyUntil = s.busyUntil.Add(cost)
	case s.seen%oneIn != 0:
		return false
	}
	s.waiting += cost
	return true
}

func (s *Sampler) enqueue(next sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.closed:
	case s.working != nil:
		s.queue = append(s.queue, next)
	default:
		s.working = make(chan struct{})
		go s.check(next)
	}
}

// finish starts the next check. Each has its own goroutine, as the user's
// unmarshaler may end it with Goexit.
func (s *Sampler) finish(done sample) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.waiting -= costOf(done.data)
	if len(s.queue) == 0 {
		close(s.working)
		s.working, s.queue = nil, nil
		return
	}
	go s.check(s.queue[0])
	s.queue[0] = sample{}
	s.queue = s.queue[1:]
}

func (s *Sampler) check(this sample) {
	defer s.finish(this)
	changes := []change{{rootName(s.typ), "does not decode: an unmarshaler panicked or called Goexit"}}
	defer func() {
		_ = recover() // its argument may quote the value
		s.report(changes)
	}()

	got := reflect.New(s.typ)
	if err := json.Unmarshal(this.data, got.Interface()); err != nil {
		changes[0] = undecodable(s.typ, err)
		return
	}
	changes = nil // it did decode, even if a marshaler panics during the comparison
	changes = compare(this.was, got.Elem())
}

// undecodable leaves out the error's text, which often quotes the value.
func undecodable(t reflect.Type, err error) change {
	c := change{rootName(t), fmt.Sprintf("does not decode: the error is a %T", err)}
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok && mismatch.Field != "" {
		c.path += "." + mismatch.Field
	}
	return c
}

func (s *Sampler) report(changes []change) {
	if len(changes) == 0 {
		return
	}
	var each []string
	for _, c := range changes {
		each = append(each, c.path+" "+c.how)
	}
	s.changed.Add(1)
	s.log.Log(slog.LevelError, "herdless: JSON changes a value, so other instances do not get what was loaded; change its type, or set Config.Codec",
		slog.String("changes", strings.Join(each, "; ")))
}
