package redisstore

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/support/stack"
)

const (
	// Calls that find this many trips under way wait, and share the next one.
	// Reads gain more from sharing than scripts do, so they wait sooner.
	busyTrips, busyForReads = 4, 2
	// After this wait they get a trip of their own, so that neither a stuck
	// connection nor a distant server holds them up,
	tripPatience = 2 * time.Millisecond
	// unless this many are under way, which bounds the cost of a frozen server.
	maxTrips = 32

	// A trip takes no more calls after this many keys and commands,
	tripSize = 512
	// or after this many commands and its share of the queue. Redis replies only
	// when it has run all that it has read, and meanwhile this process would idle.
	tripCommands = 8

	tripTimeout = 30 * time.Second // for calls that have no deadline
)

// call is the work of one caller. Once it is queued it belongs to the pipe
// until done is closed, so a caller that gives up must not look at it again.
type call struct {
	keys []string      // to read
	cmds []redis.Cmder // to run after that; each keeps its own error

	values []any // for each key, its string or nil
	err    error // of the read

	deadline time.Time
	done     chan struct{}
}

// pipe carries calls to the server. A lone call runs on its caller's goroutine;
// concurrent calls share round trips. A caller never waits past its deadline.
type pipe struct {
	client   redis.UniversalClient
	punctual bool // the client obeys deadlines, so a caller can use it directly
	cluster  bool // keys cannot share a command
	caches   bool // the client keeps replies, which may be older than an invalidation

	mu    sync.Mutex // guards the fields below
	queue []*call    // if not empty, a trip is under way and will look at it
	trips int        // goroutines that are using the client
	timer *time.Timer
}

// do makes the call. The errors of its commands are left in them.
func (p *pipe) do(ctx context.Context, c *call) error {
	deadline, bounded := ctx.Deadline()
	p.mu.Lock()
	if p.trips == 0 && p.punctual && bounded {
		p.trips++
		p.mu.Unlock()
		defer p.handOver()
		p.trip(ctx, []*call{c})
		return c.err
	}
	if !bounded {
		deadline = time.Now().Add(tripTimeout)
	}
	c.deadline, c.done = deadline, make(chan struct{})
	p.queue = append(p.queue, c)
	if len(p.queue) == 1 {
		p.dispatch()
	}
	p.mu.Unlock()

	select {
	case <-c.done:
		return c.err
	case <-ctx.Done():
		p.withdraw(c)
		return ctx.Err()
	}
}

// dispatch sees to it that the queue, which is not empty, is served soon.
// The caller holds p.mu.
func (p *pipe) dispatch() {
	switch {
	case p.trips < busyForReads, p.trips < busyTrips && len(p.queue[0].keys) == 0:
		p.trips++
		go p.serve(true)
	case p.timer == nil:
		p.timer = time.AfterFunc(tripPatience, p.overtake)
	default:
		p.timer.Reset(tripPatience)
	}
}

// handOver ends a trip that ran on its caller's goroutine.
func (p *pipe) handOver() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.trips--; len(p.queue) > 0 {
		p.dispatch()
	}
}

func (p *pipe) overtake() {
	p.mu.Lock()
	room := len(p.queue) > 0 && p.trips < maxTrips
	if room {
		p.trips++
	}
	p.mu.Unlock()
	if room {
		p.serve(false)
	}
}

func (p *pipe) withdraw(c *call) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(p.queue, c); i >= 0 {
		p.queue = slices.Delete(p.queue, i, i+1)
	}
}

// serve makes trips until the queue is empty. Unless brief is set, the first
// takes all that fits, as its calls have waited long enough.
func (p *pipe) serve(brief bool) {
	stack.Reserve()
	for calls := p.take(brief); calls != nil; calls = p.take(true) {
		last := slices.MaxFunc(calls, func(a, b *call) int { return a.deadline.Compare(b.deadline) })
		ctx, cancel := context.WithDeadline(context.Background(), last.deadline)
		p.trip(ctx, calls)
		cancel()
		for _, c := range calls {
			close(c.done)
		}
	}
}

// take returns the calls for the next trip, or nil if the goroutine is to end.
func (p *pipe) take(brief bool) []*call {
	// A new goroutine runs ahead of those that were ready before it. Without
	// this, it would leave with one call while the others are about to queue.
	runtime.Gosched()

	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.queue) == 0 {
		p.trips--
		return nil
	}
	n := fitting(p.queue, brief)
	calls := slices.Clone(p.queue[:n])
	if p.queue = slices.Delete(p.queue, 0, n); len(p.queue) > 0 {
		p.dispatch()
	} else if p.timer != nil {
		p.timer.Stop()
	}
	return calls
}

// fitting returns how many calls of the queue go on one trip.
func fitting(queue []*call, brief bool) int {
	keys, cmds := 0, 0
	for n, c := range queue {
		if keys+cmds >= tripSize || brief && cmds >= tripCommands && n >= len(queue)/busyTrips {
			return n
		}
		keys, cmds = keys+len(c.keys), cmds+len(c.cmds)
	}
	return len(queue)
}

// trip makes the calls in one round trip.
func (p *pipe) trip(ctx context.Context, calls []*call) {
	cmds := p.reads(ctx, calls)
	reads := cmds[:len(cmds):len(cmds)]
	for _, c := range calls {
		cmds = append(cmds, c.cmds...)
	}
	p.send(ctx, cmds)

	if p.cluster {
		for _, c := range calls {
			c.values, c.err = gotten(reads[:len(c.keys)])
			reads = reads[len(c.keys):]
		}
	} else if len(reads) > 0 {
		shareOut(reads[0].(*redis.SliceCmd), calls)
	}
}

// reads returns one MGET for all the calls' keys, or on a Cluster a GET for each.
func (p *pipe) reads(ctx context.Context, calls []*call) (cmds []redis.Cmder) {
	args := append(make([]any, 0, 1+len(calls)), "mget")
	for _, c := range calls {
		for _, key := range c.keys {
			if p.cluster {
				cmds = append(cmds, redis.NewStringCmd(ctx, "get", key))
			} else {
				args = append(args, key)
			}
		}
	}
	if len(args) > 1 {
		cmds = append(cmds, redis.NewSliceCmd(ctx, args...))
	}
	return cmds
}

// send runs the commands and leaves every error in them.
func (p *pipe) send(ctx context.Context, cmds []redis.Cmder) {
	if p.caches {
		ctx = redis.WithoutCache(ctx)
	}
	var err error
	if len(cmds) == 1 {
		err = p.client.Process(ctx, cmds[0])
	} else {
		pipeline := p.client.Pipeline()
		if err = pipeline.BatchProcess(ctx, cmds...); err == nil {
			_, err = pipeline.Exec(ctx)
		}
	}
	if err != nil && firstError(cmds) == nil { // as when a hook refuses
		for _, cmd := range cmds {
			cmd.SetErr(err)
		}
	}
}

func shareOut(mget *redis.SliceCmd, calls []*call) {
	values, err := mget.Result()
	if err == nil && len(values) != len(mget.Args())-1 {
		err = errors.New("the reply to MGET is malformed")
	}
	for _, c := range calls {
		if n := len(c.keys); err == nil {
			c.values, values = values[:n], values[n:]
		} else if n > 0 {
			c.err = err
		}
	}
}

// gotten gives the replies to GETs as MGET would.
func gotten(gets []redis.Cmder) ([]any, error) {
	values := make([]any, len(gets))
	for i, get := range gets {
		switch value, err := get.(*redis.StringCmd).Result(); {
		case err == nil:
			values[i] = value
		case !errors.Is(err, redis.Nil) && !redis.HasErrorPrefix(err, "WRONGTYPE"):
			return nil, err
		}
	}
	return values, nil
}

func firstError(cmds []redis.Cmder) error {
	for _, cmd := range cmds {
		if err := cmd.Err(); err != nil {
			return err
		}
	}
	return nil
}
