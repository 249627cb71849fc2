package herdless

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/herdless/herdless/internal/limit"
	"github.com/herdless/herdless/internal/payload"
)

const (
	maxVersionLen  = 200
	maxBatchLimit  = limit.MaxQueued / 2
	maxFilterKeys  = 1<<31 - 1
	nameCharacters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789_.-"
)

// checklist collects what is wrong with a Config, so that New can say it all.
type checklist []error

func (c *checklist) need(ok bool, field, problem string) {
	if !ok {
		*c = append(*c, fmt.Errorf("herdless: Config.%s %s", field, problem))
	}
}

func (c *checklist) notNegative(field string, n int64) {
	c.need(n >= 0, field, "must not be negative, and cannot be Off")
}

func (c *checklist) notNegativeOrOff(field string, n float64) {
	c.need(n == Off || n >= 0 && !math.IsInf(n, 1), field, "must be Off, or finite and not negative")
}

func (cfg *Config[K, V]) validate() error {
	var c checklist
	c.need(cfg.Name != "" || cfg.Store == nil, "Name", "is required with a Store")
	c.need(len(cfg.Name) <= 64 && strings.Trim(cfg.Name, nameCharacters) == "",
		"Name", fmt.Sprintf("%.80q must match [A-Za-z0-9_.-]{1,64}", cfg.Name))
	c.need(len(cfg.Version) <= maxVersionLen, "Version", fmt.Sprintf("must be at most %d bytes", maxVersionLen))

	c.need(!isNilPointer(cfg.Store), "Store", fmt.Sprintf("is a nil %T; leave the field out for a cache with no store", cfg.Store))
	for i, err := range cfg.SharedErrors {
		field := fmt.Sprintf("SharedErrors[%d]", i)
		if err == nil || isNilPointer(err) {
			c.need(false, field, "is nil")
			break
		}
		twin := slices.IndexFunc(cfg.SharedErrors[:i], func(e error) bool { return e.Error() == err.Error() && !errors.Is(e, err) })
		c.need(twin < 0, field, fmt.Sprintf("has the same text as SharedErrors[%d], so other instances could not tell them apart", twin))
	}

	c.need(cfg.TTL > 0, "TTL", "is required, and must be positive")
	c.notNegative("StaleWhileRevalidate", int64(cfg.StaleWhileRevalidate))
	c.notNegative("StaleIfError", int64(cfg.StaleIfError))
	c.notNegativeOrOff("StaleWait", float64(cfg.StaleWait))
	c.notNegativeOrOff("NotFoundTTL", float64(cfg.NotFoundTTL))
	c.need(cfg.Jitter == Off || cfg.Jitter >= 0 && cfg.Jitter < 1, "Jitter", "must be Off, or from 0 to below 1")
	c.notNegativeOrOff("Beta", cfg.Beta)

	c.notNegative("MaxEntries", int64(cfg.MaxEntries))
	c.notNegative("MaxWeight", cfg.MaxWeight)
	c.need(cfg.MaxWeight <= 0 || cfg.MaxEntries == 0, "MaxWeight", "cannot be set together with MaxEntries")
	c.need(cfg.MaxWeight <= 0 || cfg.Weigh != nil, "MaxWeight", "needs Weigh")
	c.need(cfg.Weigh == nil || cfg.MaxWeight != 0, "Weigh", "needs MaxWeight")
	c.notNegativeOrOff("MaxLoads", float64(cfg.MaxLoads))
	c.need(cfg.MaxBatch >= 0 && cfg.MaxBatch <= maxBatchLimit, "MaxBatch", fmt.Sprintf("must be from 1 to %d", maxBatchLimit))

	c.notNegativeOrOff("LocalTTL", float64(cfg.LocalTTL))
	c.need(cfg.LeaseTTL == 0 || cfg.LeaseTTL >= time.Millisecond, "LeaseTTL", "must be at least 1ms")
	c.notNegative("LoadTimeout", int64(cfg.LoadTimeout))
	c.notNegative("MaxWait", int64(cfg.MaxWait))
	c.notNegative("StoreTimeout", int64(cfg.StoreTimeout))
	const fallbacks = "must be FallbackLoad, FallbackError or FallbackNotFound"
	c.need(FallbackLoad <= cfg.OnWaitTimeout && cfg.OnWaitTimeout <= FallbackNotFound, "OnWaitTimeout", fallbacks)
	c.need(FallbackLoad <= cfg.OnStoreDown && cfg.OnStoreDown <= FallbackNotFound, "OnStoreDown", fallbacks)

	if r := cfg.RefreshAhead; r != nil {
		c.need(cfg.Load != nil || cfg.LoadMany != nil, "RefreshAhead", "needs Load or LoadMany")
		c.notNegative("RefreshAhead.Before", int64(r.Before))
		c.need(r.Before < cfg.TTL || cfg.TTL <= 0 || cfg.Lifetime != nil, "RefreshAhead.Before", "must be shorter than TTL")
		c.notNegative("RefreshAhead.MinReads", int64(r.MinReads))
	}
	if f := cfg.Filter; f != nil {
		c.need(f.Keys != nil, "Filter.Keys", "is required")
		c.need(f.Capacity > 0 && f.Capacity <= maxFilterKeys, "Filter.Capacity", "is required: the number of keys to expect, below 2³¹")
		c.need(f.FalsePositiveRate >= 0 && f.FalsePositiveRate < 1, "Filter.FalsePositiveRate", "must be from 0 to below 1")
		c.notNegative("Filter.Rebuild", int64(f.Rebuild))
	}
	return errors.Join(c...)
}

func isNilPointer(v any) bool {
	r := reflect.ValueOf(v)
	return r.Kind() == reflect.Pointer && r.IsNil()
}

// setDefaults fills in a valid Config. LocalTTL stays zero, since its default
// depends on whether notices are arriving.
func (cfg *Config[K, V]) setDefaults() {
	or := func(d *time.Duration, fallback time.Duration) { *d = min(cmp.Or(*d, fallback), payload.MaxDuration) }
	or(&cfg.TTL, 0)
	or(&cfg.LocalTTL, 0)
	or(&cfg.StaleWait, 500*time.Millisecond)
	or(&cfg.NotFoundTTL, min(cfg.TTL, 30*time.Second))
	or(&cfg.LeaseTTL, 2*time.Second)
	or(&cfg.LoadTimeout, 30*time.Second)
	or(&cfg.MaxWait, cfg.LoadTimeout+2*cfg.LeaseTTL)
	or(&cfg.StoreTimeout, 250*time.Millisecond)
	cfg.LeaseTTL = cfg.LeaseTTL.Truncate(time.Microsecond)

	cfg.Jitter = max(cmp.Or(cfg.Jitter, 0.1), 0)
	cfg.Beta = max(cmp.Or(cfg.Beta, 1), 0)
	cfg.MaxBatch = cmp.Or(cfg.MaxBatch, 500)
	if cfg.MaxLoads = cmp.Or(cfg.MaxLoads, 256); cfg.MaxLoads == Off {
		cfg.MaxLoads = math.MaxInt
	}
	if cfg.MaxWeight == 0 {
		cfg.MaxEntries = cmp.Or(cfg.MaxEntries, 100_000)
	}
	cfg.SharedErrors = slices.Clone(cfg.SharedErrors)
	if cfg.NotFound == nil {
		cfg.NotFound = ErrNotFound
	}
	if cfg.Logger == nil {
		cfg.Logger = slog.Default()
	}
	if cfg.RefreshAhead != nil {
		r := *cfg.RefreshAhead
		r.MinReads, r.Always = cmp.Or(r.MinReads, 2), slices.Clone(r.Always)
		cfg.RefreshAhead = &r
	}
	if cfg.Filter != nil {
		f := *cfg.Filter
		f.FalsePositiveRate = cmp.Or(f.FalsePositiveRate, 0.01)
		or(&f.Rebuild, 10*time.Minute)
		cfg.Filter = &f
	}
}
