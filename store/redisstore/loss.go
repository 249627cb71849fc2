package redisstore

// Watching every primary for a loss of its data. generation.go says what proves one.

import (
	"context"
	"strconv"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/support/deadline"
	"github.com/herdless/herdless/store"
)

var _ store.LossReporter = (*Store)(nil)

// A primary's generation key is the first of this many names that falls in one
// of its slots. A primary with very few slots may have none, and is not watched.
const generationNames = 1024

// watchers has a watcher for each primary.
type watchers struct {
	mu     sync.Mutex
	byAddr map[string]*watcher // a lone server's address is ""; replaced, never changed
}

// watcher follows the server that holds one generation key. So it finds a shard
// again that comes back at another address.
type watcher struct {
	key    string
	marker processMarker

	mu      sync.Mutex // guards the fields below
	state   serverState
	loss    store.Loss
	running *sharedCheck
}

// sharedCheck is a check of a server. err is set before done is closed.
type sharedCheck struct {
	done chan struct{}
	err  error
}

// Losses implements [store.LossReporter]. It reads one small key of each server
// concerned, and asks more only if that key has changed.
func (s *Store) Losses(ctx context.Context, q store.Query) ([]store.Loss, error) {
	losses, err := s.losses(ctx, q)
	return losses, s.explain(ctx, err)
}

func (s *Store) losses(ctx context.Context, q store.Query) ([]store.Loss, error) {
	if err := s.usable(ctx); err != nil || len(q.Keys) == 0 {
		return nil, err
	}
	began := time.Now()
	addrs, watcherOf := make([]string, len(q.Keys)), map[string]*watcher{}
	var watched []*watcher
	generations := &call{}
	for i, key := range q.Keys {
		addrs[i] = s.addrOf(ctx, s.key(q.Cache, key))
		if _, seen := watcherOf[addrs[i]]; seen {
			continue
		}
		w := s.watcherAt(ctx, addrs[i])
		watcherOf[addrs[i]] = w
		if w != nil {
			watched, generations.keys = append(watched, w), append(generations.keys, w.key)
		}
	}
	losses := make([]store.Loss, len(q.Keys))
	if len(watched) == 0 {
		return losses, nil
	}
	if err := s.pipe.do(ctx, generations); err != nil {
		return nil, err
	}
	lossOf := map[*watcher]store.Loss{}
	for i, w := range watched {
		generation, _ := generations.values[i].(string) // a missing key is nil
		loss, err := s.catchUp(ctx, w, generation, began)
		if err != nil && !forbidden(err) {
			return nil, err
		}
		lossOf[w] = loss
	}
	for i, addr := range addrs {
		losses[i] = lossOf[watcherOf[addr]]
	}
	return losses, nil
}

// watchServers starts a check of each primary. A server that does not answer
// holds up neither the others nor the subscription.
func (s *Store) watchServers(ctx context.Context) {
	began := time.Now()
	for _, w := range s.findWatchers(ctx) {
		go func() {
			ctx, cancel := context.WithTimeout(ctx, probeTimeout)
			defer cancel()
			_, _ = s.catchUp(ctx, w, "", began) // the next probe tries again
		}()
	}
}

// catchUp returns the server's latest loss, once a check has seen the generation
// or was sent after a time. Only one check of a server runs at once.
func (s *Store) catchUp(ctx context.Context, w *watcher, generation string, after time.Time) (store.Loss, error) {
	for {
		w.mu.Lock()
		state, loss, check := w.state, w.loss, w.running
		current := generation != "" && generation == state.generation || state.sent.After(after)
		leads := !current && check == nil
		if leads {
			check = &sharedCheck{done: make(chan struct{})}
			w.running = check
		}
		w.mu.Unlock()

		switch {
		case current:
			return loss, nil
		case leads:
			return s.runCheck(ctx, w, &state, loss, check)
		}
		// The check may be a subscription's, which has no limit on silence.
		script := s.pipe.standIn(ctx, w.key)
		if err := script.lane.line.Wait(ctx, check.done, script); err != nil {
			return store.Loss{}, err
		}
		if check.err != nil {
			return store.Loss{}, check.err
		}
	}
}

// runCheck checks the server, and tells the subscribers if it has had a new loss.
func (s *Store) runCheck(ctx context.Context, w *watcher, old *serverState, loss store.Loss, check *sharedCheck) (store.Loss, error) {
	now, err := s.checkServer(ctx, w.key, w.marker, old)
	newLoss, proved := now.lossSince(old)
	switch {
	case err != nil:
		now = *old
	case proved:
		loss = newLoss
		s.listener.reportLoss()
	case now.runID != old.runID: // the last loss was another server's
		loss = store.Loss{}
	}
	if err == nil && now.runID == "" && !now.marked {
		now.marked = s.mark(ctx, w.key, w.marker)
	}
	if !deadline.Passed(ctx) && ctx.Err() == nil { // otherwise those who have time left try again
		check.err = err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.state, w.loss, w.running = now, loss, nil
	close(check.done)
	return loss, err
}

// addrOf returns the address of the primary that has a key, or "" for a lone
// server. It does no I/O once a Cluster client knows the slots.
func (s *Store) addrOf(ctx context.Context, key string) string {
	if s.cluster == nil {
		return ""
	}
	node, err := s.cluster.MasterForKey(ctx, key)
	if err != nil {
		return ""
	}
	return node.Options().Addr
}

// watcherAt returns the watcher of a primary, or nil if it has no generation key.
func (s *Store) watcherAt(ctx context.Context, addr string) *watcher {
	s.watchers.mu.Lock()
	w := s.watchers.byAddr[addr]
	s.watchers.mu.Unlock()
	if w != nil && s.addrOf(ctx, w.key) == addr {
		return w
	}
	return s.findWatchers(ctx)[addr]
}

// findWatchers gives each primary a watcher, by the slots as they are now.
func (s *Store) findWatchers(ctx context.Context) map[string]*watcher {
	names := generationNames
	if s.cluster == nil {
		names = 1
	}
	keyAt := map[string]string{}
	for n := range names {
		key := s.generationKey(n)
		if addr := s.addrOf(ctx, key); keyAt[addr] == "" {
			keyAt[addr] = key
		}
	}

	s.watchers.mu.Lock()
	defer s.watchers.mu.Unlock()
	byKey := map[string]*watcher{}
	for _, w := range s.watchers.byAddr {
		byKey[w.key] = w
	}
	s.watchers.byAddr = make(map[string]*watcher, len(keyAt))
	for addr, key := range keyAt {
		if byKey[key] == nil {
			byKey[key] = &watcher{key: key, marker: newProcessMarker()}
		}
		s.watchers.byAddr[addr] = byKey[key]
	}
	return s.watchers.byAddr
}

func (s *Store) generationKey(n int) string { return s.prefix + "!generation:" + strconv.Itoa(n) }
