package sim

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
)

const cacheName = "sim"

// sabotage breaks one of the mechanisms that the promises rest on.
type sabotage int

const (
	intact         sabotage = iota
	noFence                 // a commit succeeds without its lease
	noRenewal               // a renewal succeeds, and moves nothing
	noTagCheck              // a read finds a tag's mark even after its deletion
	noAnnouncement          // a write leaves no announcement in the store
	noFilter                // the filter is given every key
	noOffer                 // a loader's offer goes nowhere
	noVersion               // every release has the same Config.Version
	noCoexistence           // a commit removes the values of other releases
	noSharedDelete          // a deletion spares the values of other releases
	noStrict                // Config.Strict is left out
	noKeyTags               // Config.KeyTags is left out
	noSharedErrors          // Config.SharedErrors is left out
	noContext               // Config.Context is left out
	noLocalFailure          // a loader does not mark its error
)

// backend is the far end of every wire: the memstore, and a record of what
// reached it.
type backend struct {
	*history
	sabotage sabotage
	mem      *memstore.Store

	// busy is held over each call of mem, and so while it sends notices.
	busy   sync.Mutex
	writer *write                // on whose behalf the present call is made
	silent bool                  // it is no instance's, and sends no notices
	marks  map[string]store.Mark // the latest of each record ever touched

	// revoked has the times at which each record lost a running lease to
	// anything but a commit, or lost what had been committed.
	revoked map[string][]time.Duration
}

func (b *backend) read(on *instance, q store.Query) ([]store.Snapshot, error) {
	b.busy.Lock()
	defer b.busy.Unlock()
	snapshots, err := b.mem.Read(context.Background(), q)
	for i, key := range q.Keys {
		if _, isTag := keys.AsTag(key); isTag && b.sabotage == noTagCheck {
			snapshots[i].Mark = b.marks[key]
		}
	}
	b.note(on, nil, "    store: read %v", readLog{q.Keys, snapshots})
	return snapshots, err
}

func (b *backend) apply(on *instance, w *write, batch store.Batch) []store.Result {
	b.busy.Lock()
	defer b.busy.Unlock()
	b.writer, on.name = w, batch.From
	results := make([]store.Result, len(batch.Steps))
	for i, step := range batch.Steps {
		if step.Op == store.Delete || step.Op == store.Seize || step.Op == store.Expire {
			b.noteUpset(on, step.Key, "    store: removing from %q", step.Key)
		}
		results[i] = b.step(batch.From, step)
		if mark := results[i].Mark; mark.ID != 0 || b.marks[step.Key].ID == 0 {
			b.marks[step.Key] = mark
		}
	}
	b.note(on, nil, "    store: %v", applyLog{batch.Steps, results})
	return results
}

// step needs busy.
func (b *backend) step(from string, step store.Step) store.Result {
	if step.Op == store.Renew && b.sabotage == noRenewal {
		return store.Result{Status: store.Done}
	}
	if b.sabotage == noAnnouncement {
		step.Announce = 0
	}
	take := func(step store.Step) store.Result {
		results, _ := b.mem.Apply(context.Background(), store.Batch{Cache: cacheName, From: from, Steps: []store.Step{step}})
		return results[0]
	}
	before, _ := b.mem.Read(context.Background(), store.Query{Cache: cacheName, Keys: []string{step.Key}})
	result := take(step)
	was, removes := before[0], step.Op == store.Delete || step.Op == store.Seize || step.Op == store.Expire
	if was.Lease.Deadline.After(result.Now) && was.Lease.Token != result.Lease.Token && step.Op != store.Commit ||
		removes && len(was.Values) > 0 {
		b.revoked[step.Key] = append(b.revoked[step.Key], b.now())
	}
	if step.Op == store.Commit && result.Status == store.Lost && b.sabotage == noFence {
		b.silent = true
		take(store.Step{Op: store.Seize, Key: step.Key, Token: step.Token, TTL: ms})
		b.silent = false
		return take(step)
	}
	if step.Op == store.Commit && result.Status == store.Done && b.sabotage == noCoexistence {
		step.Value.ID = step.Token
		b.rewrite(step.Key, []store.Value{step.Value})
	}
	if step.Op == store.Delete && b.sabotage == noSharedDelete && len(was.Values) > 1 {
		b.rewrite(step.Key, was.Values[1:])
	}
	return result
}

// rewrite leaves a record with just these values, and tells nobody. It needs busy.
func (b *backend) rewrite(key string, values []store.Value) {
	steps, newest := []store.Step{{Op: store.Delete, Key: key}}, store.Token(0)
	for _, v := range slices.Backward(values) {
		steps = append(steps,
			store.Step{Op: store.Acquire, Key: key, Token: v.ID, Seen: newest, TTL: ms},
			store.Step{Op: store.Commit, Key: key, Token: v.ID, Value: v})
		newest = v.ID
	}
	b.silent = true
	_, _ = b.mem.Apply(context.Background(), store.Batch{Cache: cacheName, Steps: steps})
	b.silent = false
}

func (b *backend) clear(on *instance, w *write, s store.Sweep) (string, error) {
	b.busy.Lock()
	defer b.busy.Unlock()
	b.writer = w
	b.noteUpset(on, "", "    store: clear")
	for key := range b.marks {
		b.revoked[key] = append(b.revoked[key], b.now())
	}
	return b.mem.Clear(context.Background(), s)
}

// evict drops a record without a notice, as a full Redis would.
func (b *backend) evict(storeKey string) {
	b.busy.Lock()
	defer b.busy.Unlock()
	b.noteUpset(nil, storeKey, "store evicts %q", storeKey)
	b.silent = true
	b.step("", store.Step{Op: store.Delete, Key: storeKey})
	b.silent = false
}

// noteUpset records an upset to one record, or to all if the key is empty. One
// that is no instance's doing is an eviction.
func (h *history) noteUpset(on *instance, storeKey, format string, args ...any) {
	key, isEntry := keys.AsEntry(storeKey)
	if !isEntry {
		key = ""
	}
	h.note(on, func(m moment) {
		h.upsets = append(h.upsets, &upset{span: span{m, m}, key: key, tagged: storeKey != "" && !isEntry, eviction: on == nil})
	}, format, args...)
}

// leftovers returns the keys of the records that are still there.
func (b *backend) leftovers() (left []string) {
	b.busy.Lock()
	defer b.busy.Unlock()
	for key := range b.marks {
		snapshots, _ := b.mem.Read(context.Background(), store.Query{Cache: cacheName, Keys: []string{key}})
		if !snapshots[0].Until().IsZero() {
			left = append(left, key)
		}
	}
	return left
}

// leasesOf returns the keys whose leases are in the instance's name.
func (b *backend) leasesOf(on *instance) (held []string) {
	b.busy.Lock()
	defer b.busy.Unlock()
	leases, _ := b.mem.Leases(context.Background(), cacheName)
	for _, l := range leases {
		if l.Lease.Holder == on.name {
			held = append(held, l.Key)
		}
	}
	return held
}

type readLog struct {
	keys      []string
	snapshots []store.Snapshot
}

func (l readLog) String() string {
	var b strings.Builder
	for i, s := range l.snapshots {
		fmt.Fprintf(&b, "%s(newest %s lease %s mark %s) ", l.keys[i], short(s.Newest()), short(s.Lease.Token), short(s.Mark.ID))
	}
	return b.String()
}

type applyLog struct {
	steps   []store.Step
	results []store.Result
}

func (l applyLog) String() string {
	ops := [...]string{"", "acquire", "seize", "renew", "commit", "release", "delete", "expire", "pin", "tick", "date"}
	statuses := [...]string{"", "done", "held", "changed", "lost", "too large"}
	var b strings.Builder
	for i, step := range l.steps {
		r, token := l.results[i], step.Token
		if r.Mark.ID != 0 {
			token = r.Mark.ID
		}
		fmt.Fprintf(&b, "%s %s(%s) %s; ", ops[step.Op], step.Key, short(token), statuses[r.Status])
	}
	return b.String()
}

func short(t store.Token) string {
	if t == 0 {
		return "-"
	}
	return fmt.Sprintf("%04x", uint16(t))
}
