package herdless

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/herdless/herdless/internal/keys"
)

const maxTags = 1024

// Option overrides the Config for one call of GetOrLoad or Set. It affects the
// value that the call stores, not one that is cached already.
type Option func(*options)

type options struct {
	lifetime    Lifetime // before jitter
	tags        []string
	unprotected bool
}

// WithTTL sets the value's TTL, which must be positive. Jitter still applies.
func WithTTL(d time.Duration) Option {
	return func(o *options) { o.lifetime.TTL = d }
}

// WithStaleWhileRevalidate sets the value's stale-while-revalidate window.
func WithStaleWhileRevalidate(d time.Duration) Option {
	return func(o *options) { o.lifetime.StaleWhileRevalidate = d }
}

// WithStaleIfError sets the value's stale-if-error window.
func WithStaleIfError(d time.Duration) Option {
	return func(o *options) { o.lifetime.StaleIfError = d }
}

// WithTags gives the value these tags, beside those from the Config.
func WithTags(tags ...string) Option {
	return func(o *options) { o.tags = append(o.tags, tags...) }
}

// Unprotected makes a miss run its own loader, without waiting for another's
// load or for the end of a backoff. MaxLoads still applies. The result is kept
// only if the call won the lease.
func Unprotected() Option {
	return func(o *options) { o.unprotected = true }
}

func (cfg *Config[K, V]) options() options {
	return options{
		lifetime:    Lifetime{TTL: cfg.TTL, StaleWhileRevalidate: cfg.StaleWhileRevalidate, StaleIfError: cfg.StaleIfError},
		unprotected: cfg.Unprotected,
	}
}

func (o options) with(opts []Option) (options, error) {
	if len(opts) == 0 {
		return o, nil
	}
	changed := new(o)
	for _, opt := range opts {
		if opt != nil {
			opt(changed)
		}
	}
	var err error
	switch l := changed.lifetime; {
	case l.TTL <= 0:
		err = errors.New("WithTTL needs a positive duration")
	case l.StaleWhileRevalidate < 0:
		err = errors.New("WithStaleWhileRevalidate cannot be negative")
	case l.StaleIfError < 0:
		err = errors.New("WithStaleIfError cannot be negative")
	default:
		changed.tags = mergeTags(changed.tags)
		err = checkEachTag(changed.tags)
	}
	return *changed, err
}

// mergeTags returns a new, sorted set that shares no bytes with the lists.
func mergeTags(lists ...[]string) []string {
	tags := slices.Concat(lists...)
	slices.Sort(tags)
	tags = slices.Compact(tags)
	for i, tag := range tags {
		tags[i] = strings.Clone(tag)
	}
	return tags
}

// checkTags says why an entry with these tags cannot be kept.
func checkTags(tags []string) error {
	if len(tags) > maxTags {
		return fmt.Errorf("%d tags are over the limit of %d on an entry", len(tags), maxTags)
	}
	return checkEachTag(tags)
}

func checkEachTag(tags []string) error {
	for _, tag := range tags {
		if err := checkTag(tag); err != nil {
			return err
		}
	}
	return nil
}

func checkTag(tag string) error {
	if len(tag) > keys.MaxLen {
		return fmt.Errorf("tag %.40q is %d bytes long, over the limit of %d; hash it", tag, len(tag), keys.MaxLen)
	}
	return nil
}
