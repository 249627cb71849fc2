package local

import (
	"maps"
	"slices"
	"sync/atomic"
	"weak"
)

// Cell is what the local entries with one tag have in common. Invalidating the
// tag kills the cell; later entries get a new one.
type Cell struct {
	name string
	dead atomic.Bool
}

// Name returns the tag.
func (c *Cell) Name() string { return c.name }

// Dead reports whether the tag has been invalidated since the cell was made.
func (c *Cell) Dead() bool { return c.dead.Load() }

// Tags invalidates any number of local entries in constant time. It finds the
// live cell of a tag, and remembers recent invalidations for the loads that do
// not know their tags yet. Its caller serialises all calls.
type Tags struct {
	cells   map[string]weak.Pointer[Cell] // a cell lives as long as its entries
	sweepAt int                           // the size at which cells is next swept
	recent  map[string][]Epoch            // the epochs begun by invalidating each tag, rising
}

// Cells returns the live cells of these tags.
func (x *Tags) Cells(names []string) []*Cell {
	if x.cells == nil {
		x.cells = map[string]weak.Pointer[Cell]{}
	}
	cells := make([]*Cell, len(names))
	for i, name := range names {
		cells[i] = x.cells[name].Value()
		if cells[i] == nil {
			cells[i] = &Cell{name: name}
			x.cells[name] = weak.Make(cells[i])
		}
	}
	if len(x.cells) > x.sweepAt {
		maps.DeleteFunc(x.cells, func(_ string, p weak.Pointer[Cell]) bool { return p.Value() == nil })
		x.sweepAt = 2*len(x.cells) + 1024
	}
	return cells
}

// Invalidate kills the tag's cell, as the given epoch is about to begin. It
// reports whether any entry had the tag.
func (x *Tags) Invalidate(name string, epoch Epoch) bool {
	cell := x.cells[name].Value()
	if cell != nil {
		cell.dead.Store(true)
	}
	delete(x.cells, name)
	if x.recent == nil {
		x.recent = map[string][]Epoch{}
	}
	x.recent[name] = append(x.recent[name], epoch)
	return cell != nil
}

// FirstAfter returns the first epoch after since that began with the
// invalidation of one of these tags, or zero if none did.
func (x *Tags) FirstAfter(since Epoch, names []string) Epoch {
	var first Epoch
	for _, name := range names {
		if epochs := after(x.recent[name], since); len(epochs) > 0 && (first == 0 || epochs[0] < first) {
			first = epochs[0]
		}
	}
	return first
}

// Forget drops the invalidations that FirstAfter needs only for epochs before
// oldest.
func (x *Tags) Forget(oldest Epoch) {
	for name, epochs := range x.recent {
		x.recent[name] = after(epochs, oldest)
		if len(x.recent[name]) == 0 {
			delete(x.recent, name)
		}
	}
	if len(x.recent) == 0 {
		x.recent = nil
	}
}

func after(epochs []Epoch, since Epoch) []Epoch {
	i, _ := slices.BinarySearch(epochs, since+1)
	return epochs[i:]
}
