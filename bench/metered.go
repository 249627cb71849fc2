package main

import (
	"context"
	"crypto/rand"
	"encoding/base64"
	"strings"
	"sync"
	"time"
)

// meteredOrigin counts each load from its arrival to its end, which includes the
// wait for a connection. Until begin, it answers at once and counts nothing.
type meteredOrigin struct {
	large    string
	loadTime time.Duration
	pool     chan struct{} // nil if there is no limit

	mu                sync.Mutex // guards the fields below
	begun             bool
	loads, open, peak int
}

func newMeteredOrigin(t trial) *meteredOrigin {
	noise := make([]byte, t.largeSize*3/4)
	rand.Read(noise)
	o := &meteredOrigin{large: base64.StdEncoding.EncodeToString(noise), loadTime: t.loadTime}
	if t.connections > 0 {
		o.pool = make(chan struct{}, t.connections)
	}
	return o
}

func (o *meteredOrigin) valueOf(key string) string {
	if strings.HasPrefix(key, largePrefix) {
		return o.large
	}
	return value
}

func (o *meteredOrigin) load(ctx context.Context, key string) (string, error) {
	if !o.arrive() {
		return o.valueOf(key), nil
	}
	defer o.leave()
	if o.pool != nil {
		select {
		case o.pool <- struct{}{}:
			defer func() { <-o.pool }()
		case <-ctx.Done():
			return "", ctx.Err()
		}
	}
	if !pause(ctx, o.loadTime) {
		return "", ctx.Err()
	}
	return o.valueOf(key), nil
}

func (o *meteredOrigin) begin() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.begun = true
}

func (o *meteredOrigin) arrive() (counted bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.begun {
		o.loads++
		o.open++
		o.peak = max(o.peak, o.open)
	}
	return o.begun
}

func (o *meteredOrigin) leave() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.open--
}

func (o *meteredOrigin) counts() (loads, peak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.loads, o.peak
}
