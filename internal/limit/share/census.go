package share

import (
	"slices"
	"time"

	"github.com/herdless/herdless/internal/coord"
	"github.com/herdless/herdless/internal/format/budget"
	"github.com/herdless/herdless/store"
)

// censusTTL keeps a window's count through the next window.
const censusTTL = 3 * budget.CensusWindow

// census counts the fleet: each instance adds one in each window.
type census struct {
	storeTime time.Time // at the last round
	counted   string    // the last window that may have this instance in it
	counts    [4]int    // the most seen during each of its last windows
}

func (c *census) records(name budget.Name) []string {
	if c.storeTime.IsZero() {
		return nil
	}
	return []string{name.Census(c.storeTime), name.Census(c.storeTime.Add(-budget.CensusWindow))}
}

func (c *census) plan(r *round, name budget.Name, read []store.Snapshot, storeTime time.Time) {
	c.storeTime = storeTime
	for _, s := range read {
		c.see(s.Mark)
	}
	// A Tick with no answer may have counted, so it is sent again only while no count is known.
	if window := name.Census(storeTime); window != c.counted || c.size() == 0 {
		c.counted = window
		r.add(store.Step{Op: store.Tick, Key: window, Token: coord.NewToken(), TTL: censusTTL}, func(result store.Result) {
			copy(c.counts[1:], c.counts[:])
			c.counts[0] = 0
			c.see(result.Mark)
		})
	}
}

func (c *census) see(m store.Mark) { c.counts[0] = max(c.counts[0], int(m.Stamp.Count)) }

// size errs on the large side, which makes the shares smaller.
func (c *census) size() int { return slices.Max(c.counts[:]) }
