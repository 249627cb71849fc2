package demo

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"
)

// read is one request of the schedule.
type read struct {
	due      time.Duration
	instance int
	key      int64
}

// answer is what came of a read.
type answer struct {
	due           time.Duration
	late          time.Duration // how long after that it was sent
	latency       time.Duration // from when it was due
	stale, failed bool
}

// schedule returns the reads in order. Each caller reads once a second, and
// their turns are spread evenly. It is the same in every run.
func schedule(o Options, s scenario) []read {
	random := rand.New(rand.NewPCG(1, 2))
	rate := int64(o.Instances * o.Callers) // a second
	reads := make([]read, int64(s.length-s.quiet)*rate/int64(time.Second))
	for i := range reads {
		reads[i] = read{s.quiet + time.Duration(i)*time.Second/time.Duration(rate), i % o.Instances, s.key(random)}
	}
	return reads
}

// send makes each read when it is due, whatever became of the earlier ones, and
// returns once all are answered. A caller gives up after the timeout.
func send(ctx context.Context, reads []read, start time.Time, timeout time.Duration,
	get func(context.Context, read) (stale bool, err error),
) []answer {
	answers := make([]answer, len(reads))
	var callers sync.WaitGroup
	defer callers.Wait()
	for i, r := range reads {
		due := start.Add(r.due)
		if !sleepUntil(ctx, due) {
			return nil
		}
		callers.Go(func() {
			late := time.Since(due)
			ctx, cancel := context.WithDeadline(ctx, due.Add(timeout))
			defer cancel()
			stale, err := get(ctx, r)
			answers[i] = answer{r.due, late, time.Since(due), stale, err != nil}
		})
	}
	return answers
}

// sleepUntil reports false if the context ends first.
func sleepUntil(ctx context.Context, t time.Time) bool {
	if wait := time.Until(t); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
