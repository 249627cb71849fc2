package httpcache_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/store/memstore"
)

const page = "http://shop.example/page"

func newCache(t testing.TB, cfg httpcache.Config) *httpcache.Cache {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = slog.New(slog.DiscardHandler)
	}
	c, err := httpcache.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = c.Close(context.Background()) })
	return c
}

// origin is a handler that counts its requests, and numbers them from 1.
type origin struct {
	calls atomic.Int64
	serve func(w http.ResponseWriter, r *http.Request, n int64)
}

func (o *origin) ServeHTTP(w http.ResponseWriter, r *http.Request) { o.serve(w, r, o.calls.Add(1)) }

func (o *origin) wantCalls(t *testing.T, want int64) {
	t.Helper()
	if got := o.calls.Load(); got != want {
		t.Errorf("the origin got %d requests, want %d", got, want)
	}
}

// slowOrigin takes 100ms to answer with the fields and the request's number.
func slowOrigin(status int, fields string) *origin {
	return &origin{serve: func(w http.ResponseWriter, _ *http.Request, n int64) {
		time.Sleep(100 * time.Millisecond)
		setFields(w.Header(), fields)
		w.WriteHeader(status)
		fmt.Fprint(w, "body ", n)
	}}
}

// fleet is instances that share a store, under a fake clock.
type fleet struct {
	caches   []*httpcache.Cache
	handlers []http.Handler
}

func newFleet(t *testing.T, n int, cfg httpcache.Config, o http.Handler) *fleet {
	t.Helper()
	cfg.Store = memstore.New()
	f := &fleet{}
	for range n {
		c := newCache(t, cfg)
		f.caches, f.handlers = append(f.caches, c), append(f.handlers, c.Handler(o))
	}
	synctest.Wait()
	return f
}

// herd sends n requests at once, spread over the fleet.
func (f *fleet) herd(n int, fields func(i int) string) []reply {
	replies := make([]reply, n)
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { replies[i] = get(f.handlers[i%len(f.handlers)], page, fields(i)) })
	}
	wg.Wait()
	synctest.Wait()
	return replies
}

func all(fields string) func(int) string { return func(int) string { return fields } }

// setFields adds fields written as "Name: value | Name: value". A value such
// as @-60 is the date that many seconds from now.
func setFields(h http.Header, fields string) {
	for field := range strings.SplitSeq(fields, " | ") {
		if name, value, ok := strings.Cut(field, ": "); ok {
			var offset int
			if _, err := fmt.Sscanf(value, "@%d", &offset); err == nil {
				value = time.Now().Add(time.Duration(offset) * time.Second).UTC().Format(http.TimeFormat)
			}
			h.Add(name, value)
		}
	}
}

type reply struct {
	status int
	header http.Header
	body   string
	err    error
}

func newRequest(method, url, fields string) *http.Request {
	req := httptest.NewRequest(method, url, nil)
	setFields(req.Header, fields)
	return req
}

func get(h http.Handler, url, fields string) reply {
	return serve(h, newRequest(http.MethodGet, url, fields))
}

func serve(h http.Handler, req *http.Request) reply {
	w := httptest.NewRecorder()
	h.ServeHTTP(w, req)
	return reply{status: w.Code, header: w.Header(), body: w.Body.String()}
}

func roundTrip(rt http.RoundTripper, req *http.Request) reply {
	resp, err := rt.RoundTrip(req)
	if err != nil {
		return reply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return reply{status: resp.StatusCode, header: resp.Header, body: string(body), err: err}
}

type transportFunc func(*http.Request) (*http.Response, error)

func (f transportFunc) RoundTrip(req *http.Request) (*http.Response, error) { return f(req) }

// recorded makes a handler into a transport, on which a panic is an error.
func recorded(h http.Handler) http.RoundTripper {
	return transportFunc(func(req *http.Request) (resp *http.Response, err error) {
		defer func() {
			if recover() != nil {
				err = io.ErrClosedPipe
			}
		}()
		w := httptest.NewRecorder()
		h.ServeHTTP(w, req)
		return w.Result(), nil
	})
}

func wantBodies(t *testing.T, replies []reply, status int, body string) {
	t.Helper()
	for i, r := range replies {
		if r.status != status || r.body != body {
			t.Fatalf("client %d got %d %.60q (%v), want %d %.60q", i, r.status, r.body, r.header["Cache-Status"], status, body)
		}
	}
}

func wantDistinct(t *testing.T, replies []reply) {
	t.Helper()
	seen := map[string]bool{}
	for _, r := range replies {
		if seen[r.body] {
			t.Fatalf("two clients got %q", r.body)
		}
		seen[r.body] = true
	}
}
