package redisstore

// Proving that one server has lost its data.
//
// Each primary holds a key with a random generation, which subscribers renew. A
// new generation says only that the key was gone, and it may have been evicted.
// It is a loss if the server also has a new process, or has run a flush.

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"strconv"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/store"
)

const (
	generationLife = time.Minute
	// Each refusal of INFO goes into the server's ACL log, so it is seldom asked again.
	infoRetry = 10 * time.Minute
)

var (
	//go:embed generation.lua
	generationSource string

	errBadGeneration = errors.New("the reply about the server's generation is malformed")
)

// serverState is what one check found.
type serverState struct {
	sent, received time.Time
	generation     string // empty if the server would not store one

	runID   string // empty without INFO
	uptime  time.Duration
	flushes int

	// Without INFO, a script marks the server's process, as in marker.go.
	marked  bool // the process has the script
	askInfo time.Time
}

// lossSince returns the loss that came between two checks, if there is proof of one.
func (now *serverState) lossSince(old *serverState) (_ store.Loss, proved bool) {
	loss := store.Loss{After: old.sent, Noticed: now.received}
	switch {
	case old.generation == "" || now.generation == old.generation:
		return loss, false
	case old.runID == "" || now.runID == "":
		return loss, old.marked && !now.marked
	case now.runID == old.runID:
		return loss, now.flushes > 0 && now.flushes != old.flushes
	}
	// The uptime is a difference of whole seconds, so it is right to within one.
	earliest, latest := now.sent.Add(-now.uptime-time.Second), now.received.Add(-now.uptime+time.Second)
	if earliest.After(loss.After) {
		loss.After = earliest
	}
	// An older process is a promoted replica, or the new owner of the key's slot.
	return loss, latest.After(old.sent)
}

// checkServer renews a generation key, and returns the state of its server.
func (s *Store) checkServer(ctx context.Context, key string, marker processMarker, old *serverState) (serverState, error) {
	now := serverState{sent: time.Now(), askInfo: old.askInfo}
	withInfo := now.sent.After(old.askInfo)
	check := redis.NewStringSliceCmd(ctx, "eval", generationSource, "1", key, rand.Text(), generationLife.Milliseconds(), withInfo)
	known := redis.NewCmd(ctx, "evalsha", marker.hash, "1", key)
	cmds := []redis.Cmder{check}
	if old.marked {
		cmds = append(cmds, known)
	}
	if err := s.run(ctx, cmds...); err != nil && !unknownScript(err) {
		return serverState{}, err
	}
	now.received, now.marked = time.Now(), old.marked && known.Err() == nil

	fields := check.Val()
	if len(fields) != 4 {
		return serverState{}, errBadGeneration
	}
	seconds, err1 := strconv.Atoi(fields[2])
	flushes, err2 := strconv.Atoi(fields[3])
	if err1 != nil || err2 != nil {
		return serverState{}, errBadGeneration
	}
	now.generation, now.runID, now.uptime, now.flushes = fields[0], fields[1], time.Duration(seconds)*time.Second, flushes
	if withInfo && now.runID == "" {
		now.askInfo = now.sent.Add(infoRetry)
	}
	return now, nil
}

// mark leaves the marker in the process that has the key, and reports whether it did.
func (s *Store) mark(ctx context.Context, key string, marker processMarker) bool {
	return s.run(ctx, redis.NewCmd(ctx, "eval", marker.source, "1", key)) == nil
}
