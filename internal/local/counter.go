package local

import (
	"sync/atomic"
	"unsafe"
)

const stripeBits = 6

// Counter is a sum that many cores can add to without sharing a cache line.
type Counter struct {
	stripes [1 << stripeBits]struct {
		_ [56]byte
		n atomic.Uint64
	}
}

// Add adds one, and returns the count of the stripe that it used.
func (c *Counter) Add() uint64 {
	// Goroutines have separate stacks, so the address of a local variable is a
	// free hint of who is calling. Any stripe would be correct.
	var here byte
	stack := uint64(uintptr(unsafe.Pointer(&here))) >> 11
	return c.stripes[stack*0x9E3779B97F4A7C15>>(64-stripeBits)].n.Add(1)
}

// Sum returns the total.
func (c *Counter) Sum() uint64 {
	var sum uint64
	for i := range c.stripes {
		sum += c.stripes[i].n.Load()
	}
	return sum
}
