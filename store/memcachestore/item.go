package memcachestore

import (
	"encoding/binary"
	"errors"
	"math"
	"math/rand/v2"
	"time"

	"github.com/bradfitz/gomemcache/memcache"

	"github.com/herdless/herdless/internal/format/record"
	"github.com/herdless/herdless/store"
)

// Memcached cannot list its keys, so Clear works through generations. Each
// server holds a random generation for each cache, and a record counts only if
// it was written under the current one. Clear deletes the generation. To lose
// it by eviction is the same as a Clear: no generation ever comes back.
//
// A generation is kept as a record with only a mark. The item of a key is the
// generation's ID, the binary form of the record, and as many bytes of padding
// as the item's flags say.
const idSize = 8

const (
	longest = 30 * 24 * 60 * 60 // seconds of an expiry; memcached reads more as a Unix time
	expired = longest + 1       // a time in 1970; twemproxy hangs up on the usual -1
)

// view is some items of one server and the generation that they count under.
type view struct {
	conn       *conn
	cache      string
	items      map[string]*memcache.Item
	generation store.Mark // zero if there is none
	// Another write of the generation came first. To find that out again for each
	// item of a batch would take a round trip each.
	outdated bool

	// If pipelined, a small write seems to succeed, and flush has its true outcome.
	pipelined bool
	held      []heldWrite
}

type heldWrite struct {
	target
	replacement *memcache.Item
}

func (c *conn) view(cache string, targets []target) (*view, error) {
	keys := make([]string, 0, len(targets)+1)
	for _, t := range targets {
		keys = append(keys, t.item)
	}
	// The generation comes last, so that no record is newer than it.
	items, err := c.get(append(keys, generationKey(cache)))
	if err != nil {
		return nil, err
	}
	v := &view{conn: c, cache: cache, items: items}
	if item := items[generationKey(cache)]; item != nil {
		r, _ := record.Decode(item.Value) // other data is no generation
		v.generation = r.Mark
	}
	return v, nil
}

// record returns the target's record, with the parts that have run out.
func (v *view) record(t target) store.Record {
	item := v.items[t.item]
	if item == nil || uint64(len(item.Value)) < idSize+uint64(item.Flags) {
		return store.Record{}
	}
	r, _ := record.Decode(item.Value[idSize : len(item.Value)-int(item.Flags)]) // other data is a miss
	if v.generation.ID == 0 || store.Token(binary.BigEndian.Uint64(item.Value)) != v.generation.ID {
		return store.Record{Announced: r.Announced}
	}
	return r
}

// write replaces the target's record, unless it has changed since it was read.
// The item must fit the server's limit with spare bytes left over.
func (v *view) write(t target, r store.Record, spare int, now time.Time) error {
	until := r.Until()
	if !until.After(now) {
		if v.items[t.item] == nil {
			return nil
		}
		// Not a delete, which would also remove what was written since the read.
		return v.swap(t, &memcache.Item{Key: t.item, Expiration: expired})
	}
	if err := v.keepGeneration(until, now); err != nil {
		return err
	}
	value := record.Append(binary.BigEndian.AppendUint64(nil, uint64(v.generation.ID)), r)
	value = append(value, make([]byte, spare)...)
	return v.swap(t, &memcache.Item{Key: t.item, Value: value, Flags: uint32(spare), Expiration: expiration(until, now)})
}

func (v *view) swap(t target, item *memcache.Item) error {
	if v.pipelined && len(item.Value) < largeItem {
		v.held = append(v.held, heldWrite{t, item})
		return nil
	}
	return v.conn.swap(v.items[t.item], item)
}

// flush sends the held writes in one round trip, and returns those that failed.
func (v *view) flush() (raced, tooLarge []target, err error) {
	for _, w := range v.held {
		if err := v.conn.send(v.items[w.item], w.replacement); err != nil {
			return nil, nil, err
		}
	}
	for _, w := range v.held {
		switch err := v.conn.receive(); {
		case errors.Is(err, errRaced):
			raced = append(raced, w.target)
		case errors.Is(err, errTooLarge):
			tooLarge = append(tooLarge, w.target)
		case err != nil:
			return nil, nil, err
		}
	}
	return raced, tooLarge, nil
}

// keepGeneration makes sure that there is a generation, and that it lasts until
// the given time. It goes well beyond, so that few writes have to.
func (v *view) keepGeneration(until, now time.Time) error {
	if !v.generation.Until.Before(until) {
		return nil
	}
	if v.outdated {
		return errRaced
	}
	g := store.Mark{ID: v.generation.ID, Until: until.Add(until.Sub(now) / 2).Add(time.Minute)}
	if g.ID == 0 {
		g.ID = store.Token(rand.Uint64() | 1)
	}
	key := generationKey(v.cache)
	item := &memcache.Item{Key: key, Value: record.Append(nil, store.Record{Mark: g}), Expiration: expiration(g.Until, now)}
	if err := v.conn.swap(v.items[key], item); err != nil {
		v.outdated = errors.Is(err, errRaced)
		return err
	}
	v.generation = g
	return nil
}

// expiration returns the expiry that keeps an item until the given time. It
// only frees memory: the record itself says when each part runs out.
func expiration(until, now time.Time) int32 {
	const margin = 3 // seconds; we round down, and the server's clock ticks once a second
	if seconds := int64(until.Sub(now)/time.Second) + margin; seconds <= longest {
		return int32(seconds)
	}
	if unix := until.Unix() + margin; unix <= math.MaxInt32 {
		return int32(unix)
	}
	return 0 // too late for the protocol to say, so left to eviction
}
