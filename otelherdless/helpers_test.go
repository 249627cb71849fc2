package otelherdless_test

import (
	"context"
	"log/slog"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/otelherdless"
)

type config = herdless.Config[string, int]

// rig is a Telemetry whose output stays in memory.
type rig struct {
	*otelherdless.Telemetry
	t        *testing.T
	tracer   trace.Tracer
	recorder *tracetest.SpanRecorder
	reader   *sdkmetric.ManualReader
}

func newRig(t *testing.T, cfg otelherdless.Config) *rig {
	t.Helper()
	r := &rig{t: t, recorder: tracetest.NewSpanRecorder(), reader: sdkmetric.NewManualReader()}
	cfg.TracerProvider = sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(r.recorder))
	cfg.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(r.reader))
	r.tracer = cfg.TracerProvider.Tracer("test")
	var err error
	r.Telemetry, err = otelherdless.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// cache returns a hooked cache, whose loads take a second unless cfg has a loader.
func (r *rig) cache(cfg config) *herdless.Cache[string, int] {
	r.t.Helper()
	cfg.TTL, cfg.Hooks, cfg.Logger = time.Minute, r.Hooks(), slog.New(slog.DiscardHandler)
	if cfg.Load == nil {
		cfg.Load = func(ctx context.Context, _ string) (int, error) {
			_, span := r.tracer.Start(ctx, "query")
			defer span.End()
			time.Sleep(time.Second)
			return 1, nil
		}
	}
	cache, err := herdless.New(cfg)
	if err != nil {
		r.t.Fatal(err)
	}
	r.t.Cleanup(func() { _ = cache.Close(context.Background()) })
	return cache
}

// get reads a key within a span of that name. Its outcome shows in the telemetry.
func (r *rig) get(ctx context.Context, span string, cache *herdless.Cache[string, int], key string) {
	ctx, s := r.tracer.Start(ctx, span)
	defer s.End()
	_, _ = cache.Get(ctx, key)
}

func (r *rig) spans(name string, want int) (found []sdktrace.ReadOnlySpan) {
	r.t.Helper()
	for _, s := range r.recorder.Ended() {
		if s.Name() == name {
			found = append(found, s)
		}
	}
	if len(found) != want {
		r.t.Fatalf("%d spans are named %s, want %d", len(found), name, want)
	}
	return found
}
