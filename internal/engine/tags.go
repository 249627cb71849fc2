package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/herdless/herdless/internal/format/keys"
)

// MaxTags is the most that an entry can be kept with.
const MaxTags = 1024

// MergeTags returns a new, sorted set that shares no bytes with the lists.
func MergeTags(lists ...[]string) []string {
	tags := slices.Concat(lists...)
	slices.Sort(tags)
	tags = slices.Compact(tags)
	for i, tag := range tags {
		tags[i] = strings.Clone(tag)
	}
	return tags
}

// CheckEachTag returns an error for the first tag that is too long.
func CheckEachTag(tags ...string) error {
	for _, tag := range tags {
		if len(tag) > keys.MaxLen {
			return fmt.Errorf("tag %.40q is %d bytes long, over the limit of %d; hash it", tag, len(tag), keys.MaxLen)
		}
	}
	return nil
}

// checkTags says why an entry with these tags cannot be kept.
func checkTags(tags []string) error {
	if len(tags) > MaxTags {
		return fmt.Errorf("%d tags are over the limit of %d on an entry", len(tags), MaxTags)
	}
	return CheckEachTag(tags...)
}

// storable returns the tags, or none if they cannot be stored.
func storable(tags []string) []string {
	if checkTags(tags) != nil {
		return nil
	}
	return tags
}

// knownTags are a flight's tags before its load, unless the user's code panicked.
type knownTags struct {
	tags []string
	err  error
}

func (e *Engine) knownTags(f *Flight) knownTags {
	known := knownTags{tags: f.batch.order.Tags}
	if e.cfg.KeyTags {
		known.err = guard(func() error {
			known.tags = MergeTags(known.tags, e.front.KeyTags(f.key.Typed))
			return nil
		})
	}
	return known
}
