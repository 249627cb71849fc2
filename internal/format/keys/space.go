package keys

import "strings"

// A cache has four kinds of record in the store, told apart by a prefix.
// These prefixes are part of the stored format.
const (
	entryPrefix = "k:"
	tagPrefix   = "t:"

	// Counter is the store key of the record that counts tag invalidations.
	Counter = "c"
	// Cleared is that of the record that a Clear leaves its trace in.
	Cleared = "x"
)

// Entry returns the store key of the entry whose key has this text.
func Entry(text string) string { return entryPrefix + text }

// Tag returns the store key of a tag's record.
func Tag(name string) string { return tagPrefix + name }

// AsEntry is the inverse of [Entry].
func AsEntry(storeKey string) (text string, ok bool) { return strings.CutPrefix(storeKey, entryPrefix) }

// AsTag is the inverse of [Tag].
func AsTag(storeKey string) (name string, ok bool) { return strings.CutPrefix(storeKey, tagPrefix) }
