package httpcache

// What a transport has learnt from its audits. A hit does not run the wrapped
// transport, so only earlier requests can tell whether it would add a credential.

import (
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/herdless/herdless/internal/web/httpfield"
)

const (
	// maxHosts bounds each set of hosts. If that many take a credential, every
	// host counts as one of them.
	maxHosts = 1024
	// maxKeys is the size of a keySet.
	maxKeys = 64
)

// keySet has a bit for each of vetting.keys.
type keySet uint64

// vetting is the record of one wrapped transport.
type vetting struct {
	mu            sync.RWMutex    // guards the fields below
	authenticated map[string]bool // the hosts for which it has added a credential
	keys          []any           // the context keys that it has read; only appended to
	// clean has the hosts to which it has sent a request with no credential, and
	// the keys that had a value in such a request.
	clean  map[string]keySet
	trials map[string]chan struct{} // by host; closed when the request has its answer
}

func (v *vetting) authenticates(host string) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.authenticated[host] || len(v.authenticated) >= maxHosts
}

func (v *vetting) noteCredential(host string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.authenticated == nil {
		v.authenticated = map[string]bool{}
	}
	if len(v.authenticated) < maxHosts {
		v.authenticated[host] = true
	}
}

func (v *vetting) noteClean(host string, set keySet) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, known := v.clean[host]; v.clean == nil || !known && len(v.clean) >= maxHosts {
		v.clean = map[string]keySet{}
	}
	v.clean[host] |= set
}

func (v *vetting) noteKey(key any) {
	if traced.Value(key) != nil || !reflect.ValueOf(key).Comparable() {
		return
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.keys) < maxKeys && !slices.Contains(v.keys, key) {
		v.keys = append(v.keys, key)
	}
}

// keysIn returns the keys that the transport reads and that have a value in ctx.
func (v *vetting) keysIn(ctx context.Context) keySet {
	v.mu.RLock()
	keys := v.keys
	v.mu.RUnlock()
	var set keySet
	for i, key := range keys {
		if value := ctx.Value(key); value != nil && !reflect.ValueOf(value).IsZero() {
			set |= 1 << i
		}
	}
	return set
}

func (v *vetting) cleanFor(host string) (set keySet, sent bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	set, sent = v.clean[host]
	return set, sent
}

// beginTrial returns the function that ends the caller's trial of the host or,
// if another request's is running, a channel that its end closes.
func (v *vetting) beginTrial(host string) (end func(), running <-chan struct{}) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if done, ok := v.trials[host]; ok {
		return nil, done
	}
	if v.trials == nil {
		v.trials = map[string]chan struct{}{}
	}
	done := make(chan struct{})
	v.trials[host] = done
	return func() {
		v.mu.Lock()
		defer v.mu.Unlock()
		delete(v.trials, host)
		close(done)
	}, nil
}

// watched is a context that notes which keys are read.
type watched struct {
	context.Context
	vetting *vetting
}

func (c watched) Value(key any) any {
	c.vetting.noteKey(key)
	return c.Context.Value(key)
}

// vet returns a, unless it was fetched for a guest and the wrapped transport may
// add a credential to this request. Then the request is sent, and its audit
// settles that. One request for a host is sent, and the others wait for it.
func (x *exchange) vet(a answer) (answer, error) {
	if a.live != nil || a.kind != reusable || x.trusts(a.response) {
		return a, nil
	}
	end, running := x.transport.vetting.beginTrial(x.target.host)
	if end != nil {
		defer end()
	} else {
		select {
		case <-running:
		case <-x.Done():
			return answer{}, x.Err()
		}
	}
	if x.trusts(a.response) {
		return a, nil
	}
	return x.missed()
}

// trusts reports whether r may answer the request without a trial.
func (x *exchange) trusts(r *response) bool {
	t, host := x.transport, x.target.host
	if t.vetting.authenticates(host) {
		return false
	}
	if !t.wraps || t.role == asPrivateClient { // a private cache has only its own user's responses
		return true
	}
	forGuests := r.guestsOnly || slices.ContainsFunc(r.vary, func(name string) bool {
		return httpfield.Credential(name) && x.fields[name] == nil
	})
	if r.public && !forGuests {
		return true
	}
	clean, sent := t.vetting.cleanFor(host)
	if !sent && (forGuests || x.cache.transports.Load() > 1) {
		return false
	}
	// A cache's only transport is taken to be like those on other instances, or
	// a herd would send a request from each.
	return t.vetting.keysIn(x.originValues())&^clean == 0
}
