package herdless

import (
	"context"
	"fmt"

	"github.com/herdless/herdless/internal/engine"
	"github.com/herdless/herdless/internal/format/keys"
	"github.com/herdless/herdless/internal/local"
	"github.com/herdless/herdless/internal/support/borrow"
)

// Cache is a read-through cache, safe for concurrent use. Each Cache is one
// instance of the fleet that shares its Name and Store.
type Cache[K comparable, V any] struct {
	local  *local.Tier
	engine *engine.Engine
	types  *adapter[K, V]
	name   string
	handle
}

type handle = engine.Handle

// New returns a cache, or an error that names each field at fault. With a
// store that sends notices, it waits up to StoreTimeout for them to begin; it
// succeeds even if the store is down. Call Close when done with the cache.
func New[K comparable, V any](cfg Config[K, V]) (*Cache[K, V], error) {
	s := settingsOf(&cfg)
	if err := s.validate(); err != nil {
		return nil, err
	}
	s.setDefaults()

	keyCodec, err := keys.New[K]()
	if cfg.Store != nil && err != nil {
		return nil, fmt.Errorf("herdless: the key type cannot be used with Config.Store: %w", err)
	}
	if cfg.Store != nil && cfg.Codec == nil {
		cfg.Codec, err = defaultCodec[V](cfg.Name, s.Logger)
		if err != nil {
			return nil, err
		}
	}
	s.Local = local.New[K, V](s.limits())
	a := &adapter[K, V]{cfg: cfg, local: s.Local, keys: keyCodec, ownKey: borrow.Copier[K](), ownValue: borrow.Copier[V]()}
	s.Frontend = a
	if cfg.RefreshAhead != nil {
		s.Ahead.Always = a.keysOf(cfg.RefreshAhead.Always)
	}
	if cfg.Filter != nil {
		s.Filter.Hashes = a.hashes(cfg.Filter.Keys)
	}

	e, err := engine.New(s.Config)
	if err != nil {
		return nil, err
	}
	return &Cache[K, V]{local: s.Local, engine: e, types: a, name: cfg.Name, handle: e.Handle()}, nil
}

// Name returns Config.Name.
func (c *Cache[K, V]) Name() string { return c.name }

// Close stops the cache. Calls from now on get ErrClosed, except the reads of a
// loader that is still running. Those loads may finish until ctx ends; then
// they are cancelled and their leases released. The error says if that
// happened, or if invalidations remain unsent. The store is left open, and
// Stats and HotKeys still work.
func (c *Cache[K, V]) Close(ctx context.Context) error { return c.engine.Close(ctx) }
