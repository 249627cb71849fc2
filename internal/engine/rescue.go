package engine

// Local copies that outlive a loss of the store's data. Package coord says which may.

import (
	"cmp"
	"hash/fnv"
	"log/slog"
	"math/bits"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/flight"
	"github.com/herdless/herdless/internal/local"
)

// rescuable is a local copy as a coord.Rescuable.
type rescuable local.Entry

func (r *rescuable) Rescued() bool { return r.Rescue != nil }

func (r *rescuable) Tags() []string {
	names := make([]string, len(r.Terms.Tags))
	for i, cell := range r.Terms.Tags {
		names[i] = cell.Name()
	}
	return names
}

// rescuable returns nil unless the copy would be kept through a loss. That needs
// notices, which are the only quick word of an invalidation from then on.
func (e *Engine) rescuable(entry *local.Entry, now flight.Instant) coord.Rescuable {
	if e.cfg.Strict || !e.everListened.Load() || now >= entry.Until() {
		return nil
	}
	return (*rescuable)(entry)
}

// rescued returns the copy as it is to be kept: no longer fresh than LocalTTL
// after the loss, and due for a reload before that.
func (r *storeRead) rescued(k *keyRead, record *coord.Record) *local.Entry {
	e := r.batch.engine
	entry := e.local.Clone(k.base)
	entry.Checked, entry.Terms = r.as.At, new(*entry.Terms)
	if record.Permanent {
		entry.StaleWhileRevalidate, entry.StaleIfError = 0, 0
	}
	if entry.Rescue != nil {
		return entry
	}
	e.log.Log(slog.LevelWarn, "herdless: the store has lost its data; local copies are served on, and reloaded over LocalTTL")
	// Notices may be on their way back, so their default does not apply.
	span := max(cmp.Or(e.cfg.LocalTTL, defaultLocalTTL), 0)
	lost := e.local.Now() - time.Since(record.Rescue.Noticed)
	ends := max(lost+span, entry.Loaded)
	entry.Rescue = &local.Rescue{ReloadAt: lost + shareOf(span, k.flight.text)}
	entry.StaleWhileRevalidate = min(entry.StaleWhileRevalidate, max(ends-entry.Expires, 0))
	entry.Expires = min(entry.Expires, ends)
	return entry
}

// shareOf returns a part of span that is even over keys, and the same for a key
// on every instance, so that the first instance's reload serves the others.
func shareOf(span time.Duration, key string) time.Duration {
	h := fnv.New64a()
	h.Write([]byte(key))
	// FNV leaves keys that differ only at the end close together.
	share, _ := bits.Mul64(h.Sum64()*0x9E3779B97F4A7C15, uint64(span))
	return time.Duration(share)
}
