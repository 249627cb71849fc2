package otelherdless_test

import (
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/otelherdless"
	"github.com/herdless/herdless/promherdless"
	"github.com/herdless/herdless/store/memstore"
)

// collect returns each series under the name that it would have in Prometheus.
func (r *rig) collect() map[string]float64 {
	r.t.Helper()
	var data metricdata.ResourceMetrics
	if err := r.reader.Collect(r.t.Context(), &data); err != nil {
		r.t.Fatal(err)
	}
	series := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			name := strings.ReplaceAll(m.Name, ".", "_")
			if m.Unit == "s" {
				name += "_seconds"
			}
			switch data := m.Data.(type) {
			case metricdata.Sum[float64]:
				for _, p := range data.DataPoints {
					series[seriesName(name+"_total", p.Attributes)] = p.Value
				}
			case metricdata.Gauge[float64]:
				for _, p := range data.DataPoints {
					series[seriesName(name, p.Attributes)] = p.Value
				}
			case metricdata.Histogram[float64]:
				for _, p := range data.DataPoints {
					series[seriesName(name+"_sum", p.Attributes)] = p.Sum
					var count uint64
					for i, bound := range p.Bounds {
						count += p.BucketCounts[i]
						series[seriesName(fmt.Sprint(name, "<=", bound), p.Attributes)] = float64(count)
					}
				}
			}
		}
	}
	return series
}

func seriesName(name string, labels attribute.Set) string {
	return name + " " + labels.Encoded(attribute.DefaultEncoder())
}

func gather(t *testing.T, cache promherdless.Cache) map[string]float64 {
	t.Helper()
	registry := prometheus.NewRegistry()
	registry.MustRegister(promherdless.NewCollector(cache))
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	series := map[string]float64{}
	for _, family := range families {
		for _, m := range family.GetMetric() {
			var attrs []attribute.KeyValue
			for _, label := range m.GetLabel() {
				attrs = append(attrs, attribute.String(label.GetName(), label.GetValue()))
			}
			name, labels, h := family.GetName(), attribute.NewSet(attrs...), m.GetHistogram()
			if h == nil {
				series[seriesName(name, labels)] = m.GetCounter().GetValue() + m.GetGauge().GetValue()
				continue
			}
			series[seriesName(name+"_sum", labels)] = h.GetSampleSum()
			for _, b := range h.GetBucket() {
				series[seriesName(fmt.Sprint(name, "<=", b.GetUpperBound()), labels)] = float64(b.GetCumulativeCount())
			}
		}
	}
	return series
}

func TestMetricsAreThoseOfPrometheus(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{})
		cache := r.cache(config{Name: "c", Store: memstore.New()})
		if _, err := r.Observe(cache); err != nil {
			t.Fatal(err)
		}
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() { r.get(t.Context(), "caller", cache, "k") })
		}
		callers.Wait()
		r.get(t.Context(), "caller", cache, "k")

		got, want := r.collect(), gather(t, cache)
		if !maps.Equal(got, want) {
			t.Errorf("got %v\nwant %v", got, want)
		}
		if n := got["herdless_loads_prevented_total cache=c"]; n != 9 {
			t.Errorf("%v loads were prevented, want 9", n)
		}
	})
}

func TestANameIsObservedOnceUntilStop(t *testing.T) {
	r := newRig(t, otelherdless.Config{})
	stop, err := r.Observe(r.cache(config{}))
	if err != nil {
		t.Fatal(err)
	}
	if _, err := r.Observe(r.cache(config{Name: "other"})); err != nil {
		t.Fatal(err)
	}
	twin := r.cache(config{})
	if _, err := r.Observe(twin); err == nil || !strings.Contains(err.Error(), `"unnamed"`) {
		t.Errorf("Observe = %v, want an error that names the cache", err)
	}

	stop()
	series := r.collect()
	_, unnamed := series["herdless_flights cache=unnamed"]
	if _, other := series["herdless_flights cache=other"]; unnamed || !other {
		t.Errorf("after stop: %v", series)
	}
	if _, err := r.Observe(twin); err != nil {
		t.Errorf("Observe after stop = %v", err)
	}
	stop()
	if _, err := r.Observe(twin); err == nil {
		t.Error("a second stop freed the name of another cache")
	}
}

func TestWorksWithoutAnSDK(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{})
		var err error
		r.Telemetry, err = otelherdless.New(otelherdless.Config{})
		if err != nil {
			t.Fatal(err)
		}
		cache := r.cache(config{})
		stop, err := r.Observe(cache)
		if err != nil {
			t.Fatal(err)
		}
		defer stop()
		if v, err := cache.Get(t.Context(), "k"); v != 1 || err != nil {
			t.Errorf("Get = %v, %v", v, err)
		}
	})
}
