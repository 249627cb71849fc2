package herdless

import (
	"log/slog"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/keys"
	"github.com/herdless/herdless/store"
)

// subscribe starts listening to the store's notices. It waits a moment for the
// subscription, since copies made before that would have to be checked again.
func (c *Cache[K, V]) subscribe() {
	notifier, ok := c.cfg.Store.(store.Notifier)
	if !ok {
		return
	}
	heard := make(chan struct{})
	first := sync.OnceFunc(func() { close(heard) })
	c.unsubscribe = notifier.Subscribe(c.cfg.Name, func(n store.Notice) {
		c.hear(n)
		first()
	})
	timeout := time.NewTimer(c.cfg.StoreTimeout)
	defer timeout.Stop()
	select {
	case <-heard:
	case <-timeout.C:
	}
}

// hear acts on a notice. Acting twice, or late, costs at most a look at the store.
func (c *Cache[K, V]) hear(n store.Notice) {
	if n.Event == store.Listening || n.Event == store.Deaf {
		c.setListening(n.Event == store.Listening)
		return
	}
	if n.From == c.link.Instance { // done here already
		return
	}
	tag, isTag := keys.AsTag(n.Key)
	key, isKey := c.keyOf(n.Key)

	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case n.Event == store.Cleared:
		c.clearLocal()
	case isTag && n.Event == store.Deleted:
		c.dropTagsLocal(tag)
	case !isKey:
	case n.Event == store.Deleted:
		c.announce(key)
		c.dropLocal(key)
	case n.Event == store.Expired:
		c.expireLocal(key, c.local.Now(), false)
	case n.Event == store.Ended:
		if failed := c.failures[key]; failed != nil {
			failed.checked = -never
		}
		for f := c.flights[key]; f != nil; f = f.older {
			f.wake()
		}
	}
}

// keyOf returns the key whose record this is. Another version of the program
// may use keys of another type.
func (c *Cache[K, V]) keyOf(storeKey string) (key K, ok bool) {
	text, ok := keys.AsEntry(storeKey)
	return key, ok && guard(func() (err error) {
		key, err = c.keys.Decode(text)
		return err
	}) == nil
}

// setListening marks either end of a gap in the notices. Whatever was learnt
// before it may have been overtaken.
func (c *Cache[K, V]) setListening(listening bool) {
	c.mu.Lock()
	was := c.listening.Swap(listening)
	if listening || was {
		c.local.Doubt()
		for _, f := range c.failures {
			f.checked = -never
		}
		for f := range c.allFlights() {
			f.wake()
		}
	}
	c.mu.Unlock()
	if was && !listening {
		c.log.Log(slog.LevelWarn, "herdless: notices are not arriving; local copies are trusted for a shorter time")
	}
}
