package redisstore

import (
	"context"
	_ "embed"
	"errors"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/store"
)

var (
	//go:embed step.lua
	stepSource string
	stepHash   = redis.NewScript(stepSource).Hash()

	errLongName = errors.New("the name of an instance or a slot is over 255 bytes")
	errBadReply = errors.New("the reply to a step is malformed")
)

// Apply implements [store.Store]. It takes one round trip, and another if the
// server has lost the script or does not let it publish.
func (s *Store) Apply(ctx context.Context, b store.Batch) ([]store.Result, error) {
	results, err := s.apply(ctx, b, s.channel(b.Cache))
	return results, s.explain(ctx, err)
}

// apply takes the steps, and sends their notices unless channel is empty.
func (s *Store) apply(ctx context.Context, b store.Batch, channel string) ([]store.Result, error) {
	if err := s.usable(ctx); err != nil || len(b.Steps) == 0 {
		return nil, err
	}
	keys := make([]string, len(b.Steps))
	cmds := make([]redis.Cmder, len(b.Steps))
	bytes := 0
	for i, step := range b.Steps {
		if len(b.From) > maxText || len(step.Value.Slot) > maxText {
			return nil, errLongName
		}
		if s.tooLarge(step) {
			step = store.Step{Key: step.Key} // changes nothing, but reports the lease
		}
		keys[i] = s.key(b.Cache, step.Key)
		cmds[i] = stepCommand(ctx, keys[i], step, b.From, channel)
		bytes += len(step.Value.Data)
	}
	sent := time.Now()
	if err := s.runSteps(ctx, cmds, bytes); err != nil {
		return nil, err
	}
	received := time.Now()

	results := make([]store.Result, len(b.Steps))
	var unsent []string
	for i, step := range b.Steps {
		result, published, err := decodeResult(cmds[i].(*redis.StringCmd).Val())
		if err != nil {
			return nil, err
		}
		if s.tooLarge(step) {
			result.Status = store.TooLarge
		}
		if !published {
			unsent = append(unsent, stepNotice(step, b.From))
		}
		s.clocks.of(ctx, keys[i]).observe(result.Now, sent, received)
		results[i] = result
	}
	return results, s.publish(ctx, channel, unsent...)
}

func (s *Store) tooLarge(step store.Step) bool {
	return step.Op == store.Commit && len(step.Value.Data) > s.maxValueSize
}

// runSteps runs calls of the script, and repeats with its source those that a
// server did not know. It replaces those in cmds.
func (s *Store) runSteps(ctx context.Context, cmds []redis.Cmder, bytes int) error {
	if err := s.pipe.do(ctx, &call{cmds: cmds, bytes: bytes}); err != nil {
		return err
	}
	var again []redis.Cmder
	for i, cmd := range cmds {
		if err := cmd.Err(); err != nil && unknownScript(err) {
			cmds[i] = redis.NewStringCmd(ctx, append([]any{"eval", stepSource}, cmd.Args()[2:]...)...)
			again = append(again, cmds[i])
		}
	}
	if len(again) > 0 {
		if err := s.pipe.do(ctx, &call{cmds: again, bytes: bytes}); err != nil {
			return err
		}
	}
	return firstError(cmds)
}

func unknownScript(err error) bool {
	return errors.Is(err, redis.ErrNoScript) || redis.HasErrorPrefix(err, "NOSCRIPT")
}

// stepCommand copies the step's data, as the command may outlive the call.
func stepCommand(ctx context.Context, key string, step store.Step, from, channel string) redis.Cmder {
	packed := append(make([]byte, 0, 80+len(step.Value.Slot)+len(from)), byte(step.Op))
	packed = appendNumbers(packed,
		uint64(step.Token), uint64(step.Seen), uint64(step.Orphan),
		uint64(step.TTL.Microseconds()), uint64(step.Announce.Microseconds()),
		uint64(step.Stamp.Epoch), step.Stamp.Count,
		micros(step.Value.Expires), micros(step.Value.Until))
	packed = appendText(appendText(packed, step.Value.Slot), from)

	args := append(make([]any, 0, 8), "evalsha", stepHash, "1", key, packed)
	if step.Op == store.Commit {
		args = append(args, string(step.Value.Data))
	} else {
		args = append(args, "")
	}
	if channel != "" && step.Op.Event() != 0 {
		args = append(args, channel, stepNotice(step, from))
	}
	return redis.NewStringCmd(ctx, args...)
}

func stepNotice(step store.Step, from string) string {
	return encodeNotice(store.Notice{Event: step.Op.Event(), Key: step.Key, From: from})
}

// decodeResult reads the script's reply. If published is false, the step has a
// notice that the script was not allowed to send.
func decodeResult(reply string) (result store.Result, published bool, err error) {
	in := reader{rest: reply}
	result.Status = store.Status(in.number(1))
	published = in.number(1) == 0
	result.Now, result.Lease, result.Mark = in.time(), in.lease(), in.mark()
	result.Lease.Holder = in.rest
	if in.short {
		return store.Result{}, false, errBadReply
	}
	return result, published, nil
}
