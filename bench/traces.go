package main

import (
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
)

func keyRange(prefix string, n int) []string {
	keys := make([]string, n)
	for i := range keys {
		keys[i] = prefix + strconv.Itoa(i)
	}
	return keys
}

// zipf draws from n keys with exponent 0.99. Popularity has nothing to do with
// a key's number, and so with where it lies in memory.
func zipf(n int) func() int {
	random := rand.New(rand.NewPCG(1, uint64(n)))
	sums, total, keys := make([]float64, n), 0.0, random.Perm(n)
	for rank := range sums {
		total += math.Pow(float64(rank+1), -0.99)
		sums[rank] = total
	}
	return func() int {
		rank, _ := slices.BinarySearch(sums, random.Float64()*total)
		return keys[rank]
	}
}

// trace makes each key a string of its own, as a request would. Comparing it
// with the cache's copy then has no shortcut.
func trace(length int, next func(i int) int) []string {
	keys := make([]string, length)
	for i := range keys {
		keys[i] = "product:" + strconv.Itoa(next(i))
	}
	return keys
}

type pattern struct {
	name string
	next func(i int) int
}

// patterns are ways of reading more keys than a cache of this capacity holds.
func patterns(capacity int) []pattern {
	wide, scanned, shifted := zipf(20*capacity), zipf(20*capacity), zipf(4*capacity)
	return []pattern{
		{"Zipf", func(int) int { return wide() }},
		{"Scans", func(i int) int {
			if i/(2*capacity)%4 == 3 { // keys that never come again
				return -i
			}
			return scanned()
		}},
		{"Loop", func(i int) int { return i % (capacity * 3 / 2) }},
		{"Shifting set", func(i int) int { return i/(20*capacity)*4*capacity + shifted() }},
	}
}
