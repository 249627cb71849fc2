package otelherdless_test

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/otelherdless"
	"github.com/herdless/herdless/store/memstore"
)

func wantAttributes(t *testing.T, got []attribute.KeyValue, want ...attribute.KeyValue) {
	t.Helper()
	for _, kv := range want {
		if !slices.Contains(got, kv) {
			t.Errorf("%v is not among %v", kv, got)
		}
	}
}

func TestAHerdLinksToItsOneLoad(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{})
		cache := r.cache(config{Name: "c"})
		var callers sync.WaitGroup
		callers.Go(func() { r.get(t.Context(), "first", cache, "k") })
		time.Sleep(250 * time.Millisecond)
		for range 9 {
			callers.Go(func() { r.get(t.Context(), "waiter", cache, "k") })
		}
		callers.Wait()
		r.get(t.Context(), "hit", cache, "k")

		load := r.spans("herdless.load", 1)[0]
		wantAttributes(t, load.Attributes(), attribute.String("herdless.cache", "c"), attribute.Int("herdless.key_count", 1),
			attribute.String("herdless.cause", "miss"), attribute.String("herdless.outcome", "loaded"))
		if !load.Parent().Equal(r.spans("first", 1)[0].SpanContext()) || !r.spans("query", 1)[0].Parent().Equal(load.SpanContext()) {
			t.Error("the load is not between its first caller and its query")
		}
		if took := load.EndTime().Sub(load.StartTime()); took != time.Second {
			t.Errorf("the load's span lasts %v", took)
		}
		for _, s := range r.spans("waiter", 9) {
			if links := s.Links(); len(links) != 1 || !links[0].SpanContext.Equal(load.SpanContext()) {
				t.Fatalf("a waiter has the links %v", links)
			}
			wantAttributes(t, s.Links()[0].Attributes, attribute.Float64("herdless.wait.duration", 0.75))
		}
		if hit := r.spans("hit", 1)[0]; len(hit.Links())+len(hit.Events()) > 0 {
			t.Error("a hit left a mark")
		}
	})
}

func TestACallerThatGivesUpLinksAndARemoteWaitIsAnEvent(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{})
		cfg := config{Name: "c", Store: memstore.New()}
		holder, other := r.cache(cfg), r.cache(cfg)
		ctx, cancel := context.WithTimeout(t.Context(), 500*time.Millisecond)
		defer cancel()
		r.get(ctx, "impatient", holder, "k")
		r.get(t.Context(), "remote", other, "k")

		links, events := r.spans("impatient", 1)[0].Links(), r.spans("remote", 1)[0].Events()
		if len(links) != 1 || len(events) != 1 || events[0].Name != "herdless.wait" {
			t.Fatalf("got the links %v and the events %v", links, events)
		}
		wantAttributes(t, links[0].Attributes, attribute.String("error.type", "deadline_exceeded"))
		wantAttributes(t, events[0].Attributes, attribute.Float64("herdless.wait.duration", 0.5))
		if load := r.spans("herdless.load", 1)[0]; load.Status().Code == codes.Error {
			t.Error("the caller's deadline failed the load's span")
		}
	})
}

func TestABatchLinksOnceAndListsFewKeys(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{RecordKeys: true})
		cache := r.cache(config{LoadMany: func(context.Context, []string) (map[string]int, error) { return nil, nil }})
		var keys []string
		for i := range 200 {
			keys = append(keys, strconv.Itoa(i))
		}
		ctx, span := r.tracer.Start(t.Context(), "caller")
		if _, err := cache.GetMany(ctx, keys); err != nil {
			t.Fatal(err)
		}
		span.End()

		wantAttributes(t, r.spans("herdless.load", 1)[0].Attributes(),
			attribute.Int("herdless.key_count", 200), attribute.StringSlice("herdless.keys", keys[:32]))
		if links := r.spans("caller", 1)[0].Links(); len(links) != 1 {
			t.Errorf("%d links", len(links))
		}
	})
}

func TestARefreshHasATraceOfItsOwn(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{})
		cache := r.cache(config{StaleWhileRevalidate: time.Hour})
		r.get(t.Context(), "first", cache, "k")
		time.Sleep(2 * time.Minute)
		r.get(t.Context(), "stale", cache, "k")
		time.Sleep(2 * time.Second)

		refresh, trigger := r.spans("herdless.load", 2)[1], r.spans("stale", 1)[0]
		if links := refresh.Links(); refresh.Parent().IsValid() || len(links) != 1 || !links[0].SpanContext.Equal(trigger.SpanContext()) {
			t.Errorf("the refresh has the parent %v and the links %v", refresh.Parent(), links)
		}
	})
}

func TestOnlyAFailureIsAnError(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		r := newRig(t, otelherdless.Config{})
		cache := r.cache(config{Load: func(ctx context.Context, key string) (int, error) {
			switch key {
			case "absent":
				return 0, herdless.ErrNotFound
			case "timeout":
				<-ctx.Done()
				return 0, ctx.Err()
			}
			panic("boom")
		}})
		for i, outcome := range []string{"absent", "timeout", "failed"} {
			r.get(t.Context(), "caller", cache, outcome)
			load := r.spans("herdless.load", i+1)[i]
			wantAttributes(t, load.Attributes(), attribute.String("herdless.outcome", outcome))
			if (load.Status().Code == codes.Error) != (outcome != "absent") {
				t.Errorf("%s has the status %v", outcome, load.Status())
			}
		}
		wantAttributes(t, r.spans("caller", 3)[1].Links()[0].Attributes, attribute.String("error.type", "load_failed"))
	})
}

func TestKeysAreRecordedOnlyOnRequest(t *testing.T) {
	for _, record := range []bool{false, true} {
		bubble.Test(t, func(t *testing.T) {
			r := newRig(t, otelherdless.Config{RecordKeys: record})
			cache := r.cache(config{Load: func(_ context.Context, key string) (int, error) {
				return 0, fmt.Errorf("no luck with %s", key)
			}})
			if _, err := r.Observe(cache); err != nil {
				t.Fatal(err)
			}
			r.get(t.Context(), "caller", cache, "secret\xff")

			spans, err := json.Marshal(tracetest.SpanStubsFromReadOnlySpans(r.recorder.Ended()))
			if err != nil || strings.Contains(string(spans), "secret") != record {
				t.Errorf("with RecordKeys %t: %s, %v", record, spans, err)
			}
			if series := fmt.Sprint(r.collect()); strings.Contains(series, "secret") {
				t.Errorf("the key is in a metric: %s", series)
			}
			if load := r.spans("herdless.load", 1)[0]; record {
				wantAttributes(t, load.Attributes(), attribute.StringSlice("herdless.keys", []string{"secret\uFFFD"}))
				if got := load.Status().Description; got != "no luck with secret\uFFFD" {
					t.Errorf("the status is %q", got)
				}
			}
		})
	}
}
