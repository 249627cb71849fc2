package herdless

import (
	"slices"
	"time"

	"github.com/herdless/herdless/internal/stack"
)

// group is flights that travel together on one goroutine, and so share their
// round trips and their call of LoadMany.
type group[K comparable, V any] struct {
	req     *request[K, V]
	flights []*flight[K, V]
	wake    chan struct{} // has room for one, so that no wake-up is lost
}

// fly is the life of a group's goroutine. It returns when each flight has
// landed or been handed to another group.
func (c *Cache[K, V]) fly(g *group[K, V]) {
	for len(g.flights) > 0 {
		toLoad, toWait, pause := c.consult(g)
		if len(toWait) == 0 && len(toLoad) <= c.batchSize(g.req) {
			g.flights = toLoad
			c.load(g)
			continue
		}
		// Loads never queue behind a wait, or overlapping batches could deadlock.
		for batch := range slices.Chunk(toLoad, c.batchSize(g.req)) {
			c.handOff(g.req, batch, func(g *group[K, V]) { c.load(g); c.fly(g) })
		}
		if g.flights = toWait; len(toWait) > 0 {
			c.sleep(g, pause)
		}
	}
}

// load takes the group to the origin. It leaves in the group the flights that
// lost the lease and have to consult the store again.
func (c *Cache[K, V]) load(g *group[K, V]) {
	c.learnKeyTags(g)
	slot := c.queue(g)
	if slot == nil {
		return
	}
	leases, won, lost := c.takeLeases(g)
	if g.flights = lost; len(won) == 0 {
		slot.Release()
		return
	}
	if g.flights = nil; len(lost) > 0 {
		c.handOff(g.req, lost, c.fly)
	}
	results := c.callLoader(g.req, won, slot)
	slot.Release()
	c.finish(leases, won, results)
}

// learnKeyTags adds Config.KeyTags to the tags that each flight knows before its load.
func (c *Cache[K, V]) learnKeyTags(g *group[K, V]) {
	if c.cfg.KeyTags == nil && len(g.req.tags) == 0 {
		return
	}
	var good []*flight[K, V]
	for _, f := range g.flights {
		var tags []string
		err := guard(func() error {
			tags = c.knownTags(f.key, g.req.tags)
			return nil
		})
		if err != nil {
			c.landNow(f, outcome[K, V]{err: c.keyError(f.key, ErrLoadFailed, err)})
			continue
		}
		c.mu.Lock()
		f.tags = tags
		c.mu.Unlock()
		good = append(good, f)
	}
	g.flights = good
}

func (c *Cache[K, V]) knownTags(key K, given []string) []string {
	if c.cfg.KeyTags == nil {
		return given
	}
	return mergeTags(given, c.cfg.KeyTags(key))
}

// sleep waits for a notice about one of the group's keys, or for the pause.
func (c *Cache[K, V]) sleep(g *group[K, V], pause time.Duration) {
	timer := time.NewTimer(pause)
	defer timer.Stop()
	select {
	case <-g.wake:
	case <-timer.C:
	case <-c.stopSignal(g):
		c.failAll(g, ErrClosed)
	}
}

// stopSignal ends a group's waits. A running loader's reads outlast the others.
func (c *Cache[K, V]) stopSignal(g *group[K, V]) <-chan struct{} {
	if g.req.scope != nil {
		return c.aborted.Done()
	}
	return c.closing.Done()
}

// batchSize returns how many keys one call of the request's loader takes.
func (c *Cache[K, V]) batchSize(req *request[K, V]) int {
	if c.loadsMany(req) {
		return c.cfg.MaxBatch
	}
	return 1
}

func (c *Cache[K, V]) loadsMany(req *request[K, V]) bool {
	return req.load == nil && c.cfg.LoadMany != nil && (req.batch || c.cfg.Load == nil)
}

// launch starts new flights, in as few groups as it can. It needs mu.
func (c *Cache[K, V]) launch(req *request[K, V], flights []*flight[K, V]) {
	if len(flights) == 0 {
		return
	}
	shared := new(*req)
	shared.ctx = nil
	for batch := range slices.Chunk(flights, c.cfg.MaxBatch) {
		c.spawn(shared, batch, c.fly)
	}
}

func (c *Cache[K, V]) handOff(req *request[K, V], flights []*flight[K, V], run func(*group[K, V])) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.spawn(req, flights, run)
}

// spawn needs mu.
func (c *Cache[K, V]) spawn(req *request[K, V], flights []*flight[K, V], run func(*group[K, V])) {
	g := &group[K, V]{req: req, flights: flights, wake: make(chan struct{}, 1)}
	for _, f := range flights {
		f.group = g
	}
	c.work.Add(1)
	go func() {
		stack.Reserve()
		defer c.work.Done()
		defer c.landStranded(g)
		run(g)
	}()
}

// landStranded fails the flights that a Goexit in the user's code, such as a
// codec, has left without a goroutine.
func (c *Cache[K, V]) landStranded(g *group[K, V]) {
	g.flights = slices.DeleteFunc(g.flights, func(f *flight[K, V]) bool { return f.landed.Load() })
	if len(g.flights) > 0 {
		c.failAll(g, ErrLoadFailed, errGoexit)
	}
}

// failAll lands all of a group's flights with an error.
func (c *Cache[K, V]) failAll(g *group[K, V], causes ...error) {
	for _, f := range g.flights {
		c.landNow(f, outcome[K, V]{err: c.keyError(f.key, causes...), waited: true})
	}
	g.flights = nil
}
