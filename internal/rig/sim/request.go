package sim

// P13: the caller's context, and what a load has of it.

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/herdless/herdless"
)

type (
	tenantKey  struct{} // Config.Context keeps its value, which is the call's keys
	scratchKey struct{} // and leaves this one's behind
)

var keepValues = herdless.KeepValues(callKey{}, tenantKey{})

// request is a context that is reused once its call returns, as Gin's is.
type request struct {
	context.Context
	on    *instance
	keys  []string
	ended atomic.Bool
}

func (r *request) Value(key any) any {
	r.mustBeOpen()
	switch key {
	case tenantKey{}:
		return r.keys
	case scratchKey{}:
		return true
	}
	return r.Context.Value(key)
}

func (r *request) Done() <-chan struct{} {
	r.mustBeOpen()
	return r.Context.Done()
}

func (r *request) Err() error {
	r.mustBeOpen()
	return r.Context.Err()
}

func (r *request) Deadline() (time.Time, bool) {
	r.mustBeOpen()
	return r.Context.Deadline()
}

func (r *request) mustBeOpen() {
	if r.ended.Load() && r.on.KeepsValues {
		r.on.violate("P13", "%v used the context of a call for %v that had returned", r.on, r.keys)
	}
}

// checkValues judges the values that a load was given.
func (f *fleet) checkValues(l *load) {
	if l.merged() {
		return // see checkBatch
	}
	ahead := l.cause == herdless.CauseAhead
	if want := !ahead && !f.KeepsValues; l.scratch != want {
		f.violate("P13", "the load at %v has its caller's other values: %v", l.begin, l.scratch)
	}
	for _, key := range l.keys {
		switch {
		case ahead && !f.KeepsValues:
			if !l.blind() {
				f.violate("P13", "the refresh at %v has a caller's values", l.begin)
			}
		case ahead && l.blind() && f.mayLackValues(l, key):
		case !slices.Contains(l.tenant, key):
			f.violate("P13", "the load of %s at %v has the values of a call for %v", key, l.begin, l.tenant)
		}
	}
}

// blind reports whether a load has no caller's values.
func (l *load) blind() bool { return l.tenant == nil }

// mayLackValues reports whether an instance may have come by a key with no
// caller that could have loaded it.
func (f *fleet) mayLackValues(l *load, key string) bool {
	return f.Always && slices.Contains(alwaysKeys, key) || slices.ContainsFunc(f.calls, func(c *call) bool {
		return c.on == l.on && c.method == "Peek" && c.keys[0] == key && c.begin.before(l.begin)
	})
}
