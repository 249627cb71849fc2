package httpcache_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/internal/rig/bubble"
)

// quoting is an origin whose cacheable answer is a part of the request.
func quoting(part func(*http.Request) string) *origin {
	return &origin{serve: func(w http.ResponseWriter, r *http.Request, _ int64) {
		setFields(w.Header(), minute)
		fmt.Fprint(w, part(r))
	}}
}

func saying(text string) *origin { return quoting(func(*http.Request) string { return text }) }

func TestAServersClientsCannotReachWhatItsTransportHolds(t *testing.T) {
	const api = "http://api.internal/users"
	c, backend := newCache(t, httpcache.Config{}), saying("secret")
	h, rt := c.Handler(saying("page")), c.Transport(recorded(backend))
	for range 2 {
		wantBodies(t, []reply{roundTrip(rt, newRequest(http.MethodGet, api, ""))}, 200, "secret")
		wantBodies(t, []reply{get(h, api, "")}, 200, "page")
		if err := c.Purge(t.Context(), api); err != nil {
			t.Fatal(err)
		}
	}
	backend.wantCalls(t, 2)
}

func TestBackendsThatAreSentOneHostKeepTheirOwnResponses(t *testing.T) {
	o := quoting(func(r *http.Request) string { return fmt.Sprint(r.URL.Host, len(r.Header)) })
	c := newCache(t, httpcache.Config{})
	rt := c.Transport(recorded(o))
	visit := func() {
		for _, backend := range []string{"shop.example", "a.internal", "b.internal"} {
			req := newRequest(http.MethodGet, "http://"+backend+"/page", "")
			req.Host = "shop.example"
			wantBodies(t, []reply{roundTrip(rt, req), roundTrip(rt, req)}, 200, backend+"0")
		}
	}
	visit()
	if err := c.Purge(t.Context(), page); err != nil {
		t.Fatal(err)
	}
	visit()
	o.wantCalls(t, 6)
}

func TestATargetWithoutAPathIsNotTheHomePage(t *testing.T) {
	h := newCache(t, httpcache.Config{}).Handler(quoting(func(r *http.Request) string { return r.URL.RequestURI() }))
	get(h, "a:other", "")
	wantBodies(t, []reply{get(h, "/", "")}, 200, "/")
}

func TestAHandlerSeesThePathAsItIsKeyed(t *testing.T) {
	h := newCache(t, httpcache.Config{}).Handler(quoting(func(r *http.Request) string { return r.RequestURI }))
	wantBodies(t, []reply{get(h, "/<b>", ""), get(h, "/%3Cb%3E", "")}, 200, "/%3Cb%3E")
}

func TestForwardingFieldsSelectAResponse(t *testing.T) {
	const secure, elsewhere = "X-Forwarded-Ssl: on", "X-Forwarded-Host: b"
	run(t,
		steps("also one that was fetched without them",
			step{answer: minute}, step{ask: secure, answer: minute, from: 2}, step{ask: elsewhere, answer: minute, from: 3},
			step{ask: secure, from: 2}, step{ask: elsewhere, from: 3}, step{from: 1}),
		steps("but not by the client's address",
			step{ask: "Forwarded: for=a;proto=https", answer: minute}, step{ask: "Forwarded: for=b;proto=https", from: 1}),
		steps("unless the origin says so",
			step{ask: "Forwarded: for=a", answer: minute + " | Vary: Forwarded"}, step{ask: "Forwarded: for=b", from: 2}),
	)
}

// The order of events:
//
//  1. A request goes alone, since the URL is known to be uncacheable.
//  2. The URL is purged, and another request stores the new response.
//  3. The first gets its answer, which is cacheable and from before the purge.
func TestASlowResponseFromBeforeAPurgeReplacesNothing(t *testing.T) {
	for _, then := range []string{minute, "Cache-Control: no-store"} {
		bubble.Test(t, func(t *testing.T) {
			o := &origin{serve: func(w http.ResponseWriter, _ *http.Request, n int64) {
				setFields(w.Header(), map[int64]string{2: minute, 3: then}[n])
				if n == 2 {
					time.Sleep(5 * time.Second)
				}
				fmt.Fprint(w, "body ", n)
			}}
			f := newFleet(t, 2, httpcache.Config{}, o)
			get(f.handlers[0], page, "")
			time.AfterFunc(time.Second, func() {
				_ = f.caches[1].Purge(t.Context(), page)
				get(f.handlers[1], page, "")
			})
			wantBodies(t, f.herd(1, all("")), 200, "body 2")
			for _, r := range f.herd(2, all("")) {
				if r.body == "body 2" {
					t.Errorf("the response from before the purge replaced one with %s", then)
				}
			}
		})
	}
}
