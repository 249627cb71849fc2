// Package promherdless exports the statistics of caches to Prometheus.
//
//	prometheus.MustRegister(promherdless.NewCollector(products, users))
//
// The metrics are read at each scrape, so they cost a read nothing. Keys are
// never labels. docs/operations.md lists the metrics, with alert rules.
package promherdless

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/support/metrics"
)

// Cache is what the collector needs of a cache. A *herdless.Cache of any key and
// value type has it, and so has an *httpcache.Cache.
type Cache interface {
	Name() string
	Stats() herdless.Stats
}

// NewCollector returns a collector for the caches, which it tells apart by the
// label "cache". That is the cache's name, or "unnamed"; a name that repeats
// becomes name#2, name#3 and so on.
//
// A registry takes any number of collectors, but refuses one that has a cache
// of the same name as an earlier one.
func NewCollector(caches ...Cache) prometheus.Collector {
	var all collector
	for i, name := range metrics.Names(caches) {
		s := source{
			cache:    caches[i],
			loadTime: describe(name, metrics.LoadDuration),
			waitTime: describe(name, metrics.WaitDuration),
		}
		for _, m := range metrics.All {
			s.descs = append(s.descs, describe(name, m))
		}
		all.sources = append(all.sources, s)
	}
	return &all
}

type collector struct{ sources []source }

type source struct {
	cache              Cache
	descs              []*prometheus.Desc // one for each of metrics.All
	loadTime, waitTime *prometheus.Desc
}

// describe makes the cache a constant label, which is what lets a registry
// check at once that its collectors do not overlap.
func describe(cache string, m metrics.Metric) *prometheus.Desc {
	name := "herdless_" + strings.ReplaceAll(m.Name, ".", "_")
	if m.Unit == metrics.Seconds {
		name += "_seconds"
	}
	if m.Counter {
		name += "_total"
	}
	return prometheus.NewDesc(name, m.Help, m.Labels, prometheus.Labels{metrics.Cache: cache})
}

func (c *collector) Describe(ch chan<- *prometheus.Desc) {
	for _, s := range c.sources {
		for _, desc := range s.descs {
			ch <- desc
		}
		ch <- s.loadTime
		ch <- s.waitTime
	}
}

func (c *collector) Collect(ch chan<- prometheus.Metric) {
	for _, s := range c.sources {
		stats := s.cache.Stats()
		for i, m := range metrics.All {
			kind := prometheus.GaugeValue
			if m.Counter {
				kind = prometheus.CounterValue
			}
			m.Read(&stats, func(value float64, labels ...string) {
				ch <- prometheus.MustNewConstMetric(s.descs[i], kind, value, labels...)
			})
		}
		ch <- histogram(s.loadTime, stats.LoadTime)
		ch <- histogram(s.waitTime, stats.WaitTime)
	}
}

func histogram(desc *prometheus.Desc, h herdless.Histogram) prometheus.Metric {
	buckets := make(map[float64]uint64, len(h.Buckets))
	for _, b := range h.Buckets {
		buckets[b.UpTo.Seconds()] = b.Count
	}
	return prometheus.MustNewConstHistogram(desc, h.Count, h.Seconds, buckets)
}
