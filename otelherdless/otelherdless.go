// Package otelherdless reports what caches do to OpenTelemetry: metrics, and a
// span for each load, to which the spans of its waiters link.
//
// It takes two steps, as hooks are needed before a cache exists and statistics
// after: put [Telemetry.Hooks] in the cache's Config, then pass the cache to
// [Telemetry.Observe]. docs/operations.md lists the metrics and attributes.
package otelherdless

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/support/metrics"
)

const (
	scope  = "github.com/herdless/herdless/otelherdless"
	prefix = "herdless."
)

// bounds are those of the histograms in herdless.Stats, in seconds.
var bounds = []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30}

// Config says where telemetry goes. The zero Config uses the global providers.
type Config struct {
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// RecordKeys puts keys in spans, and the text of errors, which often quotes
	// a key. Metrics never have either.
	RecordKeys bool
}

// Cache is what Observe needs of a cache. A *herdless.Cache of any key and value
// type has it, and so has an *httpcache.Cache.
type Cache interface {
	Name() string
	Stats() herdless.Stats
}

// Telemetry serves any number of caches. It is safe for concurrent use.
type Telemetry struct {
	tracer     trace.Tracer
	meter      metric.Meter
	recordKeys bool

	observables        []metric.Float64Observable // one for each of metrics.All
	loadTime, waitTime metric.Float64Histogram

	mu       sync.Mutex // guards observed
	observed map[string]bool
}

// New creates the instruments.
func New(cfg Config) (*Telemetry, error) {
	if cfg.TracerProvider == nil {
		cfg.TracerProvider = otel.GetTracerProvider()
	}
	if cfg.MeterProvider == nil {
		cfg.MeterProvider = otel.GetMeterProvider()
	}
	t := &Telemetry{
		tracer: cfg.TracerProvider.Tracer(scope), meter: cfg.MeterProvider.Meter(scope),
		recordKeys: cfg.RecordKeys, observed: map[string]bool{},
	}
	var loadErr, waitErr error
	t.loadTime, loadErr = t.histogram(metrics.LoadDuration)
	t.waitTime, waitErr = t.histogram(metrics.WaitDuration)
	errs := []error{loadErr, waitErr}
	for _, m := range metrics.All {
		observable, err := t.observable(m)
		t.observables, errs = append(t.observables, observable), append(errs, err)
	}
	if err := errors.Join(errs...); err != nil {
		return nil, fmt.Errorf("herdless: creating instruments: %w", err)
	}
	return t, nil
}

func (t *Telemetry) histogram(m metrics.Metric) (metric.Float64Histogram, error) {
	return t.meter.Float64Histogram(prefix+m.Name,
		metric.WithUnit(m.Unit), metric.WithDescription(m.Help), metric.WithExplicitBucketBoundaries(bounds...))
}

func (t *Telemetry) observable(m metrics.Metric) (metric.Float64Observable, error) {
	unit, help := metric.WithUnit(m.Unit), metric.WithDescription(m.Help)
	if m.Counter {
		return t.meter.Float64ObservableCounter(prefix+m.Name, unit, help)
	}
	return t.meter.Float64ObservableGauge(prefix+m.Name, unit, help)
}

// Observe reports a cache's counters and gauges at each collection, until stop
// is called. The attribute "cache" is its name, or "unnamed". It is an error to
// observe two caches of one name at once.
func (t *Telemetry) Observe(cache Cache) (stop func(), err error) {
	name := metrics.Name(cache.Name())
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.observed[name] {
		return nil, fmt.Errorf("herdless: a cache named %q is observed already; give each its own Config.Name", name)
	}
	instruments := make([]metric.Observable, len(t.observables))
	for i, observable := range t.observables {
		instruments[i] = observable
	}
	registration, err := t.meter.RegisterCallback(func(_ context.Context, o metric.Observer) error {
		t.collect(o, name, cache.Stats())
		return nil
	}, instruments...)
	if err != nil {
		return nil, fmt.Errorf("herdless: observing cache %q: %w", name, err)
	}
	t.observed[name] = true
	return sync.OnceFunc(func() {
		if err := registration.Unregister(); err != nil {
			otel.Handle(err)
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		delete(t.observed, name)
	}), nil
}

func (t *Telemetry) collect(o metric.Observer, name string, stats herdless.Stats) {
	for i, m := range metrics.All {
		m.Read(&stats, func(value float64, labels ...string) {
			attrs := []attribute.KeyValue{attribute.String(metrics.Cache, name)}
			for j, label := range labels {
				attrs = append(attrs, attribute.String(m.Labels[j], label))
			}
			o.ObserveFloat64(t.observables[i], value, metric.WithAttributes(attrs...))
		})
	}
}
