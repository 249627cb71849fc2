package herdless

// The engine knows no types. These adapters put them back.

import (
	"context"
	"errors"
	"fmt"
	"iter"

	"github.com/herdless/herdless/internal/engine"
	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/internal/format/payload"
	"github.com/herdless/herdless/internal/local"
)

var errUnequalKey = errors.New("it is not equal to itself, so it could never be found")

// adapter is the engine.Frontend for keys of type K and values of type V.
type adapter[K comparable, V any] struct {
	cfg   Config[K, V]
	local *local.Tier
	keys  *keys.Codec[K] // nil if K has no text, which only a store needs

	// These copy what the caller may reuse.
	ownKey   func(K) K
	ownValue func(V) V
}

// typed undoes the conversion of a key to any, even of a nil interface.
func typed[K comparable](key any) K {
	k, _ := key.(K)
	return k
}

func (a *adapter[K, V]) key(key K) local.Key {
	return local.Key{Typed: a.ownKey(key), Hash: local.Hash(a.local, key)}
}

func (a *adapter[K, V]) keysOf(keys []K) []local.Key {
	all := make([]local.Key, len(keys))
	for i, key := range keys {
		all[i] = a.key(key)
	}
	return all
}

func (a *adapter[K, V]) hashes(keys func(context.Context) iter.Seq2[K, error]) func(context.Context) iter.Seq2[uint64, error] {
	return func(ctx context.Context) iter.Seq2[uint64, error] {
		return func(yield func(uint64, error) bool) {
			keys(ctx)(func(key K, err error) bool { return yield(local.Hash(a.local, key), err) })
		}
	}
}

func (a *adapter[K, V]) Text(key any) (string, error) {
	k := typed[K](key)
	if same := k; k != same {
		return "", errUnequalKey
	}
	// Strings have the same limit with no store, so that adding one breaks no key.
	if _, isString := key.(string); a.keys == nil || a.cfg.Store == nil && !isString {
		return "", nil
	}
	return a.keys.Encode(k)
}

func (a *adapter[K, V]) Parse(text string) (local.Key, error) {
	key, err := a.keys.Decode(text)
	return local.Key{Typed: key, Hash: local.Hash(a.local, key)}, err
}

func (a *adapter[K, V]) Show(key any) string {
	if a.keys != nil {
		if text, err := a.keys.Encode(typed[K](key)); err == nil {
			return text
		}
	}
	return fmt.Sprint(key)
}

func (a *adapter[K, V]) KeyTags(key any) []string { return a.cfg.KeyTags(typed[K](key)) }

func (a *adapter[K, V]) Entry(key, value any) *local.Entry {
	if v, ok := value.(V); ok {
		return local.NewEntry(typed[K](key), v)
	}
	return nil
}

func (a *adapter[K, V]) Encode(e *local.Entry) ([]byte, error) {
	return a.cfg.Codec.Marshal(local.As[K, V](e).Value)
}

func (a *adapter[K, V]) Decode(key any, data []byte) (*local.Entry, error) {
	value, err := a.cfg.Codec.Unmarshal(data)
	return local.NewEntry(typed[K](key), value), err
}

func (a *adapter[K, V]) Lifetime(e *local.Entry, life payload.Lifetime) payload.Lifetime {
	if a.cfg.Lifetime == nil {
		return life
	}
	t := local.As[K, V](e)
	return payload.Lifetime(a.cfg.Lifetime(t.Key, t.Value, Lifetime(life)))
}

func (a *adapter[K, V]) Tags(e *local.Entry) []string {
	t := local.As[K, V](e)
	return a.cfg.Tags(t.Key, t.Value)
}

func (a *adapter[K, V]) Weigh(e *local.Entry) int64 {
	if a.cfg.Weigh == nil {
		return 1
	}
	t := local.As[K, V](e)
	return a.cfg.Weigh(t.Key, t.Value)
}

func (a *adapter[K, V]) Close(ctx context.Context) { samplerOf(a.cfg.Codec).Close(ctx) }

// The three kinds of loader, each as an engine.Loader.
type (
	oneLoader[K comparable, V any]     func(context.Context, K) (V, error)
	manyLoader[K comparable, V any]    func(context.Context, []K) (map[K]V, error)
	callersLoader[K comparable, V any] func(context.Context) (V, error)
)

func (load oneLoader[K, V]) Load(ctx context.Context, results []engine.Result) error {
	key := typed[K](results[0].Key.Typed)
	value, err := load(ctx, key)
	if err == nil {
		results[0].Entry = local.NewEntry(key, value)
	}
	return err
}

func (load callersLoader[K, V]) Load(ctx context.Context, results []engine.Result) error {
	value, err := load(ctx)
	if err == nil {
		results[0].Entry = local.NewEntry(typed[K](results[0].Key.Typed), value)
	}
	return err
}

func (load manyLoader[K, V]) Load(ctx context.Context, results []engine.Result) error {
	keys := make([]K, len(results))
	for i := range results {
		keys[i] = typed[K](results[i].Key.Typed)
	}
	values, err := load(ctx, keys)
	for i := range results {
		key := typed[K](results[i].Key.Typed) // the loader may have sorted its keys
		if value, found := values[key]; found {
			results[i].Entry = local.NewEntry(key, value)
		}
	}
	return err
}
