package otelherdless

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/support/metrics"
)

const (
	attrCache    = attribute.Key(prefix + "cache")
	attrCause    = attribute.Key(prefix + "cause")
	attrOutcome  = attribute.Key(prefix + "outcome")
	attrKeyCount = attribute.Key(prefix + "key_count")
	attrKeys     = attribute.Key(prefix + "keys")
	attrWaited   = attribute.Key(prefix + "wait.duration")
	attrError    = attribute.Key("error.type")

	maxKeys = 32 // of a batch, in its span
)

// Hooks returns the value for Config.Hooks that traces loads and waits, and
// fills the two histograms.
//
// Each loader call has a span, "herdless.load". It is a child of the span of the
// caller that began it; a background refresh starts a trace and links to that
// span instead. A caller that waited for a load in this process gets a link to
// the load's span. One that waited for another instance, or left before the load
// began, gets the event "herdless.wait".
func (t *Telemetry) Hooks() herdless.Hooks { return herdless.Hooks{Load: t.load, Wait: t.wait} }

// tracedLoad travels in a loader's context, to reach the load's waiters.
type tracedLoad struct {
	span   trace.SpanContext
	linked sync.Map // of trace.SpanID: a GetMany waits once for each key, but links once
}

type tracedLoadKey struct{}

func (t *Telemetry) load(ctx context.Context, info herdless.LoadInfo) (context.Context, func(herdless.Outcome, error)) {
	name := metrics.Name(info.Cache)
	opts := []trace.SpanStartOption{
		trace.WithAttributes(attrCache.String(name), attrCause.String(string(info.Cause)), attrKeyCount.Int(len(info.Keys))),
		trace.WithAttributes(t.keys(info.Keys...)...),
	}
	if info.Cause != herdless.CauseMiss && info.Cause != herdless.CauseWarm {
		// The request that set it off has its answer, and should not look slow.
		opts = append(opts, trace.WithNewRoot())
		if trigger := trace.LinkFromContext(ctx); trigger.SpanContext.IsValid() {
			opts = append(opts, trace.WithLinks(trigger))
		}
	}
	ctx, span := t.tracer.Start(ctx, prefix+"load", opts...)
	ctx = context.WithValue(ctx, tracedLoadKey{}, &tracedLoad{span: span.SpanContext()})

	began := time.Now()
	return ctx, func(outcome herdless.Outcome, err error) {
		t.loadTime.Record(ctx, time.Since(began).Seconds(), ofCache(name))
		span.SetAttributes(attrOutcome.String(string(outcome)))
		if err != nil {
			description := string(outcome)
			if t.recordKeys {
				description = validText(err.Error())
			}
			span.SetAttributes(attrError.String(string(outcome)))
			span.SetStatus(codes.Error, description)
		}
		span.End()
	}
}

func (t *Telemetry) wait(ctx context.Context, info herdless.WaitInfo) {
	name := metrics.Name(info.Cache)
	t.waitTime.Record(ctx, info.Duration.Seconds(), ofCache(name))
	caller := trace.SpanFromContext(ctx)
	if !caller.IsRecording() {
		return
	}
	attrs := append(t.keys(info.Key), attrCache.String(name), attrWaited.Float64(info.Duration.Seconds()))
	if info.Err != nil {
		attrs = append(attrs, attrError.String(errorType(info.Err)))
	}
	var load *tracedLoad
	if info.Load != nil {
		load, _ = info.Load.Value(tracedLoadKey{}).(*tracedLoad)
	}
	if load == nil {
		caller.AddEvent(prefix+"wait", trace.WithAttributes(attrs...))
	} else if _, again := load.linked.LoadOrStore(caller.SpanContext().SpanID(), nil); !again {
		caller.AddLink(trace.Link{SpanContext: load.span, Attributes: attrs})
	}
}

func ofCache(name string) metric.RecordOption {
	return metric.WithAttributes(attribute.String(metrics.Cache, name))
}

// keys returns no attribute unless keys are to be recorded.
func (t *Telemetry) keys(keys ...string) []attribute.KeyValue {
	if !t.recordKeys {
		return nil
	}
	texts := make([]string, min(len(keys), maxKeys))
	for i := range texts {
		texts[i] = validText(keys[i])
	}
	return []attribute.KeyValue{attrKeys.StringSlice(texts)}
}

// validText matters because OTLP cannot encode a batch with invalid UTF-8 in it.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }

func errorType(err error) string {
	switch {
	case errors.Is(err, herdless.ErrLoadFailed): // first, as it may wrap any of the others
		return "load_failed"
	case errors.Is(err, herdless.ErrOverloaded):
		return "overloaded"
	case errors.Is(err, herdless.ErrWaitTimeout):
		return "wait_timeout"
	case errors.Is(err, herdless.ErrStoreUnavailable):
		return "store_unavailable"
	case errors.Is(err, herdless.ErrClosed):
		return "closed"
	case errors.Is(err, context.DeadlineExceeded):
		return "deadline_exceeded"
	case errors.Is(err, context.Canceled):
		return "canceled"
	default:
		return "_OTHER"
	}
}
