package redisstore

// Seeing the steps of a handshake, which go-redis takes inside another call.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/support/handshake"
)

// progress is a context that learns of each round trip made with it, through a
// client that has the progressHook.
type progress struct {
	context.Context
	began time.Time
	last  atomic.Int64 // the time from began to the end of the latest

	handshakes atomic.Pointer[handshake.Log] // with its server, if the steps of a dial show
}

type progressKey struct{}

// Value implements context.Context.
func (p *progress) Value(key any) any {
	if key == (progressKey{}) {
		return p
	}
	return p.Context.Value(key)
}

// noteProgress tells ctx's progress, if it has one, that a round trip has ended.
func noteProgress(ctx context.Context) {
	if p, ok := ctx.Value(progressKey{}).(*progress); ok {
		p.last.Store(int64(time.Since(p.began)))
	}
}

// excuse moves the start of a silence on by the time that p has since spent on
// round trips that were answered. They do not end the silence, since a server
// whose writes hang still shakes hands. p may be nil.
func (p *progress) excuse(silentSince time.Time) time.Time {
	if p == nil {
		return silentSince
	}
	last := p.began.Add(time.Duration(p.last.Load()))
	byTrips := silentSince.Add(max(last.Sub(later(p.began, silentSince)), 0))
	return later(byTrips, p.handshakes.Load().Excuse(silentSince))
}

// progressHook is added to the store's own clients and views, never to the user's.
type progressHook struct {
	handshakes *handshake.Log // may be nil
	scout      *scout         // may be nil
}

// hookFor returns the hook for a view of a client.
func hookFor(view *redis.Client) progressHook {
	if view.Options().TLSConfig == nil {
		return progressHook{}
	}
	s := &scout{client: view, handshakes: new(handshake.Log)}
	return progressHook{s.handshakes, s}
}

// follow runs a command or a pipeline, and tells ctx's progress how that goes.
func (h progressHook) follow(ctx context.Context, run func() error) error {
	p, ok := ctx.Value(progressKey{}).(*progress)
	if !ok {
		return run()
	}
	if h.handshakes != nil {
		p.handshakes.Store(h.handshakes)
	}
	if h.scout != nil {
		defer time.AfterFunc(scoutAfter, h.scout.dialIfNeeded).Stop()
	}
	err := run()
	if answered(err) {
		noteProgress(p)
	}
	return err
}

func (progressHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h progressHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); len(args) > 0 && args[0] == "hello" { // so a dial has ended
			noteProgress(ctx)
		}
		return h.follow(ctx, func() error { return next(ctx, cmd) })
	}
}

func (h progressHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		return h.follow(ctx, func() error { return next(ctx, cmds) })
	}
}

// answered reports whether a command got a reply, which may be a refusal.
func answered(err error) bool {
	if err == nil {
		return true
	}
	_, refused := errors.AsType[redis.Error](err)
	return refused
}
