package httpcache_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/internal/rig/bubble"
)

// signedInAs is a transport that always adds one user's credential.
func signedInAs(user string) http.RoundTripper {
	return transportFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.Header.Set("Authorization", user)
		return slowWhoami(req)
	})
}

// together sends a request for each user at once.
func together(t *testing.T, rt http.RoundTripper, users ...string) []reply {
	replies := make([]reply, len(users))
	var wg sync.WaitGroup
	for i, user := range users {
		wg.Go(func() { replies[i] = roundTrip(rt, as(t.Context(), user, page)) })
	}
	wg.Wait()
	return replies
}

func TestTheFirstUserOfATransportIsNotServedAGuestsResponse(t *testing.T) {
	for name, transports := range map[string]func(*httpcache.Cache) (guest, alice http.RoundTripper){
		"a user in the context": func(c *httpcache.Cache) (guest, alice http.RoundTripper) {
			rt := c.Transport(signingIn(slowWhoami, setting("Authorization")))
			return rt, rt
		},
		"a transport for each": func(c *httpcache.Cache) (guest, alice http.RoundTripper) {
			return c.Transport(slowWhoami), c.Transport(signedInAs("alice"))
		},
	} {
		for _, later := range []time.Duration{time.Millisecond, 2 * time.Second} { // a waiter, and a hit
			t.Run(fmt.Sprint(name, " ", later), func(t *testing.T) {
				bubble.Test(t, func(t *testing.T) {
					guest, alice := transports(newCache(t, httpcache.Config{}))
					go roundTrip(guest, as(t.Context(), "", page))
					time.Sleep(later)
					wantBodies(t, together(t, alice, "alice", "alice", "alice"), 200, "alice")
				})
			})
		}
	}
}

func TestAnotherInstancesGuestResponseWaitsForAnAuditIfACredentialMayMatter(t *testing.T) {
	for fields, want := range map[string]string{
		minute + ", public | Vary: Authorization": "alice",
		"Cache-Control: public":                   "alice",
		minute + ", public":                       "",
	} {
		bubble.Test(t, func(t *testing.T) {
			next := signingIn(transportFunc(func(req *http.Request) (*http.Response, error) {
				resp := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Seen": {req.Header.Get("Authorization")}}, Request: req}
				setFields(resp.Header, fields)
				return resp, nil
			}), setting("Authorization"))
			f := newFleet(t, 2, httpcache.Config{DefaultTTL: time.Minute}, nil)
			roundTrip(f.caches[0].Transport(next), as(t.Context(), "", page))
			synctest.Wait()
			if got := roundTrip(f.caches[1].Transport(next), as(t.Context(), "alice", page)).header.Get("Seen"); got != want {
				t.Errorf("%s: got the response for %q, want that for %q", fields, got, want)
			}
		})
	}
}

func TestAHarmlessTransportIsAuditedByOneRequestOfAHerd(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o := slowOrigin(200, minute)
		rt := newCache(t, httpcache.Config{}).Transport(signingIn(recorded(o), setting("Traceparent")))
		together(t, rt, "")
		together(t, rt, "1", "2", "3", "4", "5")
		wantBodies(t, together(t, rt, "6", ""), 200, "body 1")
		o.wantCalls(t, 2)
	})
}

func TestOneUsersFailureToSignInFailsNobodyElse(t *testing.T) {
	for name, failure := range map[string]error{
		"revoked":              errors.New("alice's token is revoked"),
		"its issuer is absent": &url.Error{Op: "Post", Err: &net.OpError{Op: "dial", Err: errors.New("refused")}},
	} {
		t.Run(name, func(t *testing.T) {
			bubble.Test(t, func(t *testing.T) {
				rt := newCache(t, httpcache.Config{}).Transport(transportFunc(func(req *http.Request) (*http.Response, error) {
					if req.Context().Value(userKey{}) == "alice" {
						time.Sleep(time.Second)
						return nil, failure
					}
					return signingIn(slowWhoami, setting("Authorization")).RoundTrip(req)
				}))
				var wg sync.WaitGroup
				wg.Go(func() {
					for range 3 {
						if r := roundTrip(rt, as(t.Context(), "alice", page)); !errors.Is(r.err, failure) {
							t.Errorf("alice got %d, %v", r.status, r.err)
						}
					}
				})
				synctest.Wait()
				wantBodies(t, together(t, rt, "bob", "bob"), 200, "bob")
				wg.Wait()
			})
		})
	}
}

func TestAWrappedTransportsFailureToReachTheOriginIsShared(t *testing.T) {
	for name, fail := range map[string]func(*http.Request) error{
		"in the trace": func(req *http.Request) error {
			httptrace.ContextClientTrace(req.Context()).GetConn("shop.example:80")
			return errors.New("malformed response")
		},
		"in the error": func(*http.Request) error { return &net.OpError{Op: "proxyconnect", Err: errors.New("refused")} },
	} {
		bubble.Test(t, func(t *testing.T) {
			var calls atomic.Int64
			rt := newCache(t, httpcache.Config{}).Transport(transportFunc(func(req *http.Request) (*http.Response, error) {
				calls.Add(1)
				time.Sleep(time.Second)
				return nil, fail(req)
			}))
			for _, r := range together(t, rt, "", "", "") {
				if r.err == nil || calls.Load() != 1 {
					t.Errorf("%s: got %v after %d requests", name, r.err, calls.Load())
				}
			}
		})
	}
}

func TestAWrappedTransportThatChangesWhoIsAskingIsSeen(t *testing.T) {
	for name, change := range map[string]func(*http.Request, string){
		"the host":          func(req *http.Request, user string) { req.Host = user },
		"a part of a field": func(req *http.Request, user string) { req.Header.Set("X-Shop", user) },
	} {
		rt := newCache(t, httpcache.Config{}).Transport(signingIn(transportFunc(func(req *http.Request) (*http.Response, error) {
			resp, err := recorded(slowOrigin(200, minute+" | Seen: "+req.Host+req.Header.Get("X-Shop"))).RoundTrip(req)
			resp.Request = req
			return resp, err
		}), change))
		seen := map[string]bool{}
		for _, user := range []string{"north", "south"} {
			req := as(t.Context(), user, page)
			req.Header.Set("X-Shop", "north or south")
			seen[roundTrip(rt, req).header.Get("Seen")] = true
		}
		if len(seen) != 2 {
			t.Errorf("%s: both users got %v", name, seen)
		}
	}
}

func TestARequestThatCannotBeSentFailsNobodyElse(t *testing.T) {
	server := httptest.NewServer(saying("page"))
	defer server.Close()
	rt := newCache(t, httpcache.Config{}).Transport(server.Client().Transport)
	for range 3 { // a failure that repeats would be held
		req := as(t.Context(), "", server.URL)
		req.Header.Set("X-Note", "two\nlines")
		if r := roundTrip(rt, req); r.err == nil {
			t.Fatal("an invalid field was sent")
		}
	}
	wantBodies(t, []reply{roundTrip(rt, as(t.Context(), "", server.URL))}, 200, "page")
}

func TestOneUsersFailureToSignInKeepsNobodyElseOnAStaleResponse(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o := slowOrigin(200, minute+", public, stale-if-error=3600")
		next := transportFunc(func(req *http.Request) (*http.Response, error) {
			if req.Context().Value(userKey{}) == "alice" {
				return nil, errors.New("alice's token is revoked")
			}
			return recorded(o).RoundTrip(req)
		})
		f := newFleet(t, 2, httpcache.Config{}, nil)
		here, there := f.caches[0].Transport(next), f.caches[1].Transport(next)
		together(t, here, "")
		for i, rt := range []http.RoundTripper{here, there} {
			time.Sleep(2 * time.Minute)
			wantBodies(t, together(t, here, "alice"), 200, fmt.Sprint("body ", i+1))
			wantBodies(t, together(t, rt, ""), 200, fmt.Sprint("body ", i+2))
		}
	})
}
