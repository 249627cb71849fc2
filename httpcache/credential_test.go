package httpcache_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/internal/rig/bubble"
)

func TestAGuessedLifetimeIsOnlyForGuests(t *testing.T) {
	guess := httpcache.Config{DefaultTTL: time.Minute}
	for _, user := range []string{"Cookie: sid=1", "X-Api-Key: a", "X_auth_token: a", "Apikey: a", "X-User-Id: 7", "Proxy-Authorization: a"} {
		run(t,
			steps("not served for "+user, step{}, step{ask: user, from: 2}, step{from: 1}).with(guess),
			steps("not stored for "+user, step{ask: user}, step{ask: user + "b", from: 2}, step{from: 3}, step{from: 3}).with(guess),
			steps("public is not served for "+user, step{answer: "Cache-Control: public"}, step{ask: user, from: 2}, step{from: 1}).with(guess),
			steps("public is not stored for "+user, step{ask: user, answer: "Cache-Control: public"}, step{ask: user, from: 2}, step{from: 3}).with(guess),
			steps("nor one from Last-Modified for "+user, step{answer: "Last-Modified: @-1000"}, step{ask: user, from: 2}),
			steps("must-revalidate is no lifetime for "+user, step{answer: "Cache-Control: must-revalidate"}, step{ask: user, from: 2}).with(guess),
			steps("not revalidated for "+user, step{answer: "Last-Modified: @-10"}, step{after: 5, ask: user, sent: "If-Modified-Since: -", from: 2}),
			steps("no stand-in for "+user, step{}, step{after: 61, ask: user, status: down, wantStatus: 502}).with(guess),
			steps("a guest's date validates nothing for "+user, step{answer: `Cache-Control: no-cache | ETag: "a" | Last-Modified: @-5`},
				step{ask: user, sent: `If-Modified-Since: - | If-None-Match: "a"`}),
		)
	}
	run(t,
		lasts(60, 200, "").with(guess).asking("User-Agent: a | Sec-Fetch-User: ?1 | X-Request-Id: 1 | Accept-Language: en"),
		lasts(60, 200, "Cache-Control: public").with(guess),
		steps("a key in Vary", step{ask: "X-Api-Key: a", answer: "Vary: X-Api-Key"}, step{ask: "X-Api-Key: b", from: 2},
			step{ask: "X-Api-Key: a", from: 1}).with(guess),
	)
}

func TestAUserWhoWaitsForAGuestGetsNoGuessedLifetime(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, httpcache.Config{DefaultTTL: time.Minute}, &origin{serve: func(w http.ResponseWriter, r *http.Request, _ int64) {
			write(w, "page of "+r.Header.Get("Cookie"))
			w.(http.Flusher).Flush()
			time.Sleep(time.Second)
		}})
		go get(f.handlers[0], page, "")
		synctest.Wait()
		for i, r := range f.herd(6, func(i int) string { return fmt.Sprint("Cookie: ", i) }) {
			wantBodies(t, []reply{r}, 200, fmt.Sprint("page of ", i))
		}
	})
}

func TestARequestWithCredentialsKeepsWhatTheyMaySign(t *testing.T) {
	const signed = "Authorization: AWS4-HMAC-SHA256 Signature=1"
	for _, tc := range []struct{ method, query, fields, want string }{
		{"HEAD", "", signed, "HEAD"},
		{"HEAD", "", "X-Api-Key: a", "HEAD"},
		{"HEAD", "?X-Amz-Signature=1", "", "HEAD"},
		{"HEAD", "?sv=1&sig=1", "", "HEAD"},
		{"HEAD", "?page=1", "", "GET"},
		{"GET", "", signed + " | Range: bytes=0-", "GETbytes=0-"},
		{"GET", "", signed + ` | If-None-Match: "a"`, `GET"a"`},
		{"GET", "", "Authorization: Bearer a | Range: bytes=0-", "GET"},
	} {
		o := &origin{serve: func(w http.ResponseWriter, r *http.Request, _ int64) {
			setFields(w.Header(), minute+", public | Seen: "+r.Method+r.Header.Get("Range")+r.Header.Get("If-None-Match"))
		}}
		c := newCache(t, httpcache.Config{})
		req := newRequest(tc.method, page+tc.query, tc.fields)
		for _, r := range []reply{serve(c.Handler(o), req), roundTrip(c.Transport(recorded(o)), req), roundTrip(c.PrivateTransport(recorded(o)), req)} {
			checkFields(t, fmt.Sprint(tc), r.header, "Seen: "+tc.want)
		}
	}
	run(t, steps("a stored response still answers",
		step{answer: minute + ", public"}, step{method: "HEAD", ask: signed, asked: no, want: "Content-Length: 14"}))
}

type userKey struct{}

// whoami answers, for a minute, with every credential that it is sent.
func whoami(w http.ResponseWriter, r *http.Request) {
	setFields(w.Header(), minute+" | Vary: Accept-Language, Accept-Encoding")
	write(w, r.URL.RawQuery)
	for _, name := range []string{"Authorization", "Proxy-Authorization", "Cookie", "X-Shop", "Accept-Language"} {
		write(w, r.Header.Get(name))
	}
}

func as(ctx context.Context, user, target string) *http.Request {
	req, _ := http.NewRequestWithContext(context.WithValue(ctx, userKey{}, user), http.MethodGet, target, nil)
	return req
}

// signingIn is a transport that adds the credential of the context's user.
func signingIn(next http.RoundTripper, add func(*http.Request, string)) http.RoundTripper {
	return transportFunc(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		if user, _ := req.Context().Value(userKey{}).(string); user != "" {
			add(req, user)
		}
		return next.RoundTrip(req)
	})
}

func setting(name string) func(*http.Request, string) {
	return func(req *http.Request, user string) { req.Header[name] = []string{user} }
}

func TestWhatAWrappedTransportAddsIsNeverShared(t *testing.T) {
	for _, http2 := range []bool{false, true} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.URL.Path == "/me" {
				http.Redirect(w, r, "/?"+r.Header.Get("X-Api-Key"), http.StatusFound)
				return
			}
			whoami(w, r)
		}))
		server.EnableHTTP2 = http2
		server.StartTLS()
		t.Cleanup(server.Close)
		base := server.Client().Transport
		// Its response does not tell what was sent.
		opaque := func(next http.RoundTripper) http.RoundTripper {
			return transportFunc(func(req *http.Request) (*http.Response, error) {
				resp, err := next.RoundTrip(req)
				if err == nil {
					resp.Request = req
				}
				return resp, err
			})
		}
		// It drops the context, and so the trace.
		untraced := transportFunc(func(req *http.Request) (*http.Response, error) { return base.RoundTrip(req.WithContext(t.Context())) })
		inQuery := func(req *http.Request, user string) { req.URL.RawQuery = user }
		nexts := map[string]http.RoundTripper{
			"a language": signingIn(base, setting("Accept-Language")),
			"the query":  signingIn(base, inQuery),
			"in place": transportFunc(func(req *http.Request) (*http.Response, error) {
				req.Header.Set("Authorization", req.Context().Value(userKey{}).(string))
				return untraced.RoundTrip(req)
			}),
		}
		for _, name := range []string{"Authorization", "authorization", "Proxy-Authorization", "Cookie", "X-Shop"} {
			nexts[name+" in the trace"] = opaque(signingIn(base, setting(name)))
			nexts[name+" in the response"] = signingIn(untraced, setting(name))
		}
		if http2 {
			nexts["the query in the trace"] = opaque(signingIn(base, inQuery))
		}
		for name, next := range nexts {
			t.Run(fmt.Sprint(name, " ", http2), func(t *testing.T) {
				c := newCache(t, httpcache.Config{})
				for _, user := range []string{"alice", "bob", "alice"} {
					for _, rt := range []http.RoundTripper{c.Transport(next), c.PrivateTransport(next)} {
						wantBodies(t, []reply{roundTrip(rt, as(t.Context(), user, server.URL))}, 200, user)
					}
				}
			})
		}

		following := newCache(t, httpcache.Config{}).Transport(transportFunc(server.Client().Do))
		for _, user := range []string{"alice", "bob"} {
			req := as(t.Context(), "", server.URL+"/me")
			req.Header.Set("X-Api-Key", user)
			wantBodies(t, []reply{roundTrip(following, req)}, 200, user)
		}

		instrumented := newCache(t, httpcache.Config{}).Transport(signingIn(base, func(req *http.Request, id string) {
			setFields(req.Header, "User-Agent: app | Traceparent: "+id+" | X-Request-Id: "+id)
		}))
		var last reply
		for _, id := range []string{"1", "2"} {
			req := as(t.Context(), id, server.URL)
			req.Header.Set("Cookie", "a=1; b=2")
			last = roundTrip(instrumented, req)
		}
		checkFields(t, "an instrumented client", last.header, "Age: 0")
	}
}

// slowWhoami is a transport to whoami that takes a second.
var slowWhoami = transportFunc(func(req *http.Request) (*http.Response, error) {
	time.Sleep(time.Second)
	resp, err := recorded(http.HandlerFunc(whoami)).RoundTrip(req)
	resp.Request = req
	return resp, err
})

func TestWaitersDoNotGetWhatWasFetchedWithAnothersAddedCredential(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		f := newFleet(t, 2, httpcache.Config{}, nil)
		var wg sync.WaitGroup
		for i := range 20 {
			rt, user := f.caches[i%2].Transport(signingIn(slowWhoami, setting("Authorization"))), fmt.Sprint("user ", i)
			wg.Go(func() {
				if r := roundTrip(rt, as(t.Context(), user, page)); r.body != user {
					t.Errorf("%s got %q, %v", user, r.body, r.err)
				}
			})
		}
		wg.Wait()
	})
}

func TestATransportThatAddsCredentialsIsNotServedAGuestsResponse(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		rt := newCache(t, httpcache.Config{}).Transport(signingIn(slowWhoami, setting("Authorization")))
		roundTrip(rt, as(t.Context(), "", page))
		roundTrip(rt, as(t.Context(), "alice", page+"/other"))
		wantBodies(t, []reply{roundTrip(rt, as(t.Context(), "bob", page))}, 200, "bob")
	})
}

func TestCredentialsOutsideTheUsualFieldAreSeen(t *testing.T) {
	for name, add := range map[string]func(*http.Request, string){
		"lower case": setting("authorization"),
		"proxy":      setting("Proxy-Authorization"),
		"URL":        func(req *http.Request, user string) { req.URL.User = url.User(user) },
		"certificate": func(req *http.Request, user string) {
			req.TLS = &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte(user)}}}
		},
	} {
		o, c := slowOrigin(200, minute), newCache(t, httpcache.Config{})
		var replies []reply
		for _, user := range []string{"alice", "bob"} {
			req := newRequest(http.MethodGet, page, "")
			add(req, user)
			if name == "certificate" {
				replies = append(replies, serve(c.Handler(o), req))
			} else {
				replies = append(replies, roundTrip(c.Transport(recorded(o)), req))
			}
		}
		t.Run(name, func(t *testing.T) { wantDistinct(t, replies) })
	}
}
