package httpcache

// Every request to the origin counts against Config.Budget. The engine sees to the
// loads; the others are visits.

import (
	"context"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/herdless/herdless/internal/engine"
)

// bodyCountsFor is how long a body that is not being stored keeps its place. An
// origin may be rendering it, but downloads and streams must not use up the budget.
const bodyCountsFor = time.Second

// visit runs ask once the budget allows. The wait ends with caller, and ask is
// given the values of origin.
func (c *Cache) visit(caller, origin context.Context, ask func(context.Context) (*fetched, error)) (*fetched, error) {
	v, err := engine.Of(c).Visit(caller)
	if err != nil {
		return nil, err
	}
	var body *countedBody
	defer func() { body.keep(v) }() // also if a wrapped transport panics
	f, err := ask(v.Context(origin))
	if err == nil {
		f.visit, body = v, f.counted
	}
	return f, err
}

// handOver lets a load's place last for as long as a visit's would.
func (f *fetched) handOver(load context.Context) {
	if f.visit == nil && f.counted.arriving() {
		f.counted.keep(engine.CallOf(load).HandOver())
	}
}

// countedBody is a body at whose end its visits end. A nil one has ended.
type countedBody struct {
	io.ReadCloser

	mu     sync.Mutex // guards the fields below
	ended  bool
	visits []func() // each ends one
}

// count replaces the body of resp, unless that need not or must not keep a place.
func (c *Cache) count(resp *http.Response) *countedBody {
	if !c.budgeted || resp.Body == nil || resp.Body == http.NoBody ||
		resp.StatusCode == http.StatusSwitchingProtocols || endless(resp.Header) {
		return nil
	}
	body := &countedBody{ReadCloser: resp.Body}
	resp.Body = body
	return body
}

func (b *countedBody) arriving() bool {
	if b == nil {
		return false
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return !b.ended
}

// keep ends v with the body, or after bodyCountsFor.
func (b *countedBody) keep(v *engine.Visit) {
	if b == nil || v == nil {
		v.End()
		return
	}
	end := endSoon(v)
	b.mu.Lock()
	ended := b.ended
	b.visits = append(b.visits, end)
	b.mu.Unlock()
	if ended {
		b.end()
	}
}

// endSoon ends v after bodyCountsFor, or when end is called.
func endSoon(v *engine.Visit) (end func()) {
	timer := time.AfterFunc(bodyCountsFor, v.End)
	return func() {
		timer.Stop()
		v.End()
	}
}

func (b *countedBody) end() {
	b.mu.Lock()
	visits := b.visits
	b.ended, b.visits = true, nil
	b.mu.Unlock()
	for _, end := range visits {
		end()
	}
}

func (b *countedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.end()
	}
	return n, err
}

func (b *countedBody) Close() error {
	defer b.end()
	return b.ReadCloser.Close()
}
