package redisstore

// Seeing the steps of a handshake, which go-redis takes inside another call.

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
)

// progress is a context that learns of each round trip made with it, through a
// client that has the progressHook.
type progress struct {
	context.Context
	began time.Time
	last  atomic.Int64 // the time from began to the end of the latest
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
	return silentSince.Add(max(last.Sub(later(p.began, silentSince)), 0))
}

// progressHook is added to the store's own views of a client, never to the user's.
type progressHook struct{}

func (progressHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (progressHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if args := cmd.Args(); len(args) > 0 && args[0] == "hello" { // so a dial has ended
			noteProgress(ctx)
		}
		err := next(ctx, cmd)
		if answered(err) {
			noteProgress(ctx)
		}
		return err
	}
}

func (progressHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		err := next(ctx, cmds)
		if answered(err) {
			noteProgress(ctx)
		}
		return err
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
