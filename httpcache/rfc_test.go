package httpcache_test

import (
	"cmp"
	"fmt"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/internal/rig/bubble"
)

// step is one request, what the origin would answer, and what must happen.
// Fields are written as for setFields; in sent and want, "Name: -" is absent.
type step struct {
	after       int // seconds since the last step
	method, url string
	ask         string

	status int // the origin's; down is no answer at all
	answer string

	from       int    // the step, from 1, whose body the client gets; 0 for any
	asked      *bool  // whether the origin hears of it
	sent       string // fields that the origin must see
	wantStatus int
	want       string // fields that the client must see
	wantBody   string
}

const down = -1

var yes, no = new(true), new(false)

type scenario struct {
	name           string
	cfg            httpcache.Config
	private        bool
	server, client bool // only through a handler, or only through a transport
	steps          []step
}

// run plays each scenario through the middleware and the transport. With a
// store, every other request goes to a second instance.
func run(t *testing.T, scenarios ...scenario) {
	for _, s := range scenarios {
		for _, way := range []string{"handler", "transport", "fleet"} {
			if s.private && way != "transport" || s.server && way == "transport" || s.client && way != "transport" {
				continue
			}
			t.Run(s.name+"/"+way, func(t *testing.T) {
				bubble.Test(t, func(t *testing.T) { s.play(t, way) })
			})
		}
	}
}

func (s scenario) play(t *testing.T, way string) {
	var current int
	var seen http.Header
	o := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		time.Sleep(time.Microsecond) // so that a refresh is always behind its answer
		st := s.steps[current]
		seen = r.Header.Clone()
		if st.status == down {
			panic(http.ErrAbortHandler)
		}
		setFields(w.Header(), st.answer)
		w.WriteHeader(cmp.Or(st.status, http.StatusOK))
		if st.status != http.StatusNotModified && st.status != http.StatusNoContent && r.Method != http.MethodHead {
			fmt.Fprint(w, "body of step ", current+1)
		}
	})
	var send func(*http.Request) reply
	switch way {
	case "handler":
		h := newCache(t, s.cfg).Handler(o)
		send = func(req *http.Request) reply { return serve(h, req) }
	case "fleet":
		f := newFleet(t, 2, s.cfg, o)
		send = func(req *http.Request) reply { return serve(f.handlers[current%2], req) }
	default:
		c := newCache(t, s.cfg)
		rt := c.Transport(recorded(o))
		if s.private {
			rt = c.PrivateTransport(recorded(o))
		}
		send = func(req *http.Request) reply {
			r := roundTrip(rt, req)
			if r.err != nil {
				r.status = http.StatusBadGateway
			}
			return r
		}
	}

	for i, st := range s.steps {
		time.Sleep(time.Duration(st.after)*time.Second + time.Millisecond)
		current, seen = i, nil
		r := send(newRequest(cmp.Or(st.method, http.MethodGet), cmp.Or(st.url, page), st.ask))
		time.Sleep(10 * time.Microsecond)
		synctest.Wait()
		if st.from > 0 {
			st.wantBody = fmt.Sprint("body of step ", st.from)
		}
		if st.wantBody != "" && r.body != st.wantBody || st.wantStatus != 0 && r.status != st.wantStatus {
			t.Errorf("step %d: got %d %q (%v), want %d %q", i+1, r.status, r.body, r.header["Cache-Status"], st.wantStatus, st.wantBody)
		}
		if st.asked != nil && *st.asked != (seen != nil) {
			t.Errorf("step %d: the origin was asked: %v", i+1, seen != nil)
		}
		checkFields(t, fmt.Sprintf("step %d: the origin", i+1), seen, st.sent)
		checkFields(t, fmt.Sprintf("step %d: the client", i+1), r.header, st.want)
	}
}

func checkFields(t *testing.T, who string, got http.Header, fields string) {
	t.Helper()
	want := http.Header{}
	setFields(want, fields)
	for name := range want {
		if value := cmp.Or(strings.Join(got[name], ", "), "-"); value != want.Get(name) {
			t.Errorf("%s got %s: %s, want %s", who, name, value, want.Get(name))
		}
	}
}

// lasts is a response that is reused for exactly that many seconds.
func lasts(seconds, status int, answer string) scenario {
	s := scenario{name: fmt.Sprint(status, " ", answer), steps: []step{{status: status, answer: answer, wantStatus: status}}}
	if seconds > 0 {
		s.steps = append(s.steps, step{after: seconds - 1, asked: no, wantStatus: status})
	}
	s.steps = append(s.steps, step{after: min(seconds, 1), from: len(s.steps) + 1})
	return s
}

func (s scenario) with(cfg httpcache.Config) scenario { s.cfg = cfg; s.name += " configured"; return s }
func (s scenario) privately() scenario                { s.private = true; s.name += " private"; return s }
func (s scenario) inServer() scenario                 { s.server = true; return s }
func (s scenario) inClient() scenario                 { s.client = true; return s }
func (s scenario) asking(fields string) scenario {
	for i := range s.steps {
		s.steps[i].ask = fields
	}
	s.name += " for " + fields
	return s
}

func steps(name string, steps ...step) scenario { return scenario{name: name, steps: steps} }

const (
	minute = "Cache-Control: max-age=60"
	tagged = minute + ` | ETag: "a"`
)

func TestSection3Storing(t *testing.T) {
	run(t,
		lasts(0, 200, ""),
		lasts(0, 200, "Cache-Control: max-age=60, No-Store"),
		lasts(0, 200, "Cache-Control: max-age=60, private"),
		lasts(60, 200, "Cache-Control: max-age=60, private").privately(),
		lasts(0, 200, minute+" | Set-Cookie: a=1"),
		lasts(0, 200, minute+" | Content-Type: text/event-stream"),
		lasts(0, 206, minute),
		lasts(60, 200, "Cache-Control: max-age=60, no-store, must-understand"),
		lasts(0, 299, "Cache-Control: max-age=60, must-understand"),
		lasts(60, 204, minute), lasts(60, 299, minute), lasts(60, 302, minute), lasts(60, 403, minute), lasts(60, 503, minute),
		steps("hop-by-hop fields",
			step{answer: minute + " | Connection: A | A: 1 | B: 2 | Keep-Alive: x | Proxy-Authenticate: y"},
			step{from: 1, want: "A: - | B: 2 | Connection: - | Keep-Alive: - | Proxy-Authenticate: -"}),
		steps("listed fields",
			step{answer: `Cache-Control: max-age=60, private="Set-Cookie", no-cache="A" | Set-Cookie: s=1 | A: 1 | B: 2`, want: "Set-Cookie: s=1 | A: 1"},
			step{from: 1, want: "Set-Cookie: - | A: - | B: 2"}),
		steps("cookies are not replayed",
			step{answer: minute + " | Set-Cookie: s=1", want: "Set-Cookie: s=1"},
			step{from: 1, want: "Set-Cookie: -"}).privately(),
	)
}

func TestSection3_5Authorization(t *testing.T) {
	const alice, bob = "Authorization: alice", "Authorization: bob"
	run(t,
		lasts(0, 200, minute).asking(alice),
		lasts(60, 200, "Cache-Control: max-age=60, public").asking(alice),
		lasts(60, 200, "Cache-Control: max-age=60, must-revalidate").asking(alice),
		lasts(60, 200, "Cache-Control: s-maxage=60").asking(alice),
		steps("an anonymous answer is not for a user", step{answer: minute}, step{ask: alice, answer: minute, from: 2}, step{from: 1}),
		steps("a user does not stop caching", step{ask: alice, answer: minute}, step{answer: minute, from: 2}, step{from: 2}),
		steps("kept by user", step{ask: alice, answer: minute}, step{ask: bob, answer: minute, from: 2},
			step{from: 3}, step{ask: alice, from: 1}).privately(),
	)
}

func TestSection4Keys(t *testing.T) {
	long := page + strings.Repeat("x", 20000)
	differs := func(url string) scenario {
		return steps(url, step{url: page + "?a=1&b=2", answer: minute}, step{url: url, from: 2})
	}
	run(t,
		differs(page), differs(page+"?b=2&a=1"), differs(page+"?a=1;b=2"), differs(page+"/?a=1&b=2"),
		differs("http://shop.example/%70age?a=1&b=2"), differs("http://shop.example/x/../page?a=1&b=2"),
		differs("http://other.example/page?a=1&b=2"), differs("http://shop.example:81/page?a=1&b=2"),
		differs("https://shop.example/page?a=1&b=2"),
		steps("host", step{answer: minute}, step{url: "http://SHOP.example:80/page", from: 1}),
		steps("HEAD", step{method: "HEAD", answer: minute}, step{from: 1}, step{method: "HEAD", asked: no, want: "Content-Length: 14"}),
		steps("a forged host", step{ask: "X-Forwarded-Host: evil", answer: minute}, step{answer: minute, from: 2}, step{from: 2}),
		steps("a forged host in disguise", step{ask: "X_Forwarded_Host: evil", answer: minute}, step{from: 2}),
		steps("a field hidden by Connection", step{ask: "Connection: A | A: 1", answer: minute + " | Vary: A"}, step{ask: "A: 1", from: 2}),
		steps("a long URL", step{url: long + "a", answer: minute}, step{url: long + "b", answer: minute, from: 2}, step{url: long + "a", from: 1},
			step{method: "PUT", url: long + "a"}, step{url: long + "a", from: 5}, step{url: long + "b", from: 2}),
	)
}

func TestSection4_1Vary(t *testing.T) {
	const vary = minute + " | Vary: a, B"
	run(t,
		lasts(0, 200, minute+" | Vary: A, *"),
		steps("variants",
			step{ask: "A: 1", answer: vary}, step{ask: "A: 2", answer: vary, from: 2}, step{answer: vary, from: 3},
			step{ask: "A: 1 | C: 9", from: 1}, step{ask: "A: 2", from: 2}, step{from: 3}, step{ask: "A: 1 | B: 1", from: 7}),
		steps("normalised", step{ask: "A: 1,2", answer: vary}, step{ask: "A: 1 | A: 2", from: 1}),
		steps("the order of languages",
			step{ask: "Accept-Language: en,de", answer: minute + " | Vary: Accept-Language"},
			step{ask: "Accept-Language: de,en", from: 2}, step{ask: "Accept-Language: EN, de", from: 1}),
		steps("an encoding without Vary",
			step{ask: "Accept-Encoding: br", answer: minute + " | Content-Encoding: br"}, step{from: 2}),
		steps("another variant's validator is not sent",
			step{ask: "A: 1", answer: vary + ` | ETag: "a"`}, step{after: 60, ask: "A: 2", sent: "If-None-Match: -", from: 2}),
		steps("a write removes every variant",
			step{ask: "A: 1", answer: vary}, step{ask: "A: 2", answer: vary}, step{method: "PUT"},
			step{ask: "A: 1", answer: vary, from: 4}, step{ask: "A: 2", from: 5}),
	)
}

func TestSection4_2Freshness(t *testing.T) {
	const modified = "Last-Modified: @-1000"
	guess := httpcache.Config{DefaultTTL: 30 * time.Second}
	run(t,
		lasts(1, 200, "Cache-Control: max-age=1"),
		lasts(300, 200, "Cache-Control: max-age=300 | Expires: @-5"),
		lasts(20, 200, "Cache-Control: max-age=60, s-maxage=20"),
		lasts(60, 200, "Cache-Control: max-age=60, s-maxage=20").privately(),
		lasts(0, 200, "Cache-Control: max-age=0 | Expires: @60"),
		lasts(0, 200, "Cache-Control: max-age=x | "+modified),
		lasts(60, 200, "Expires: @60"),
		lasts(60, 200, "Expires: @560 | Date: @500"),
		lasts(60, 200, "Expires: @60 | Date: never"),
		lasts(0, 200, "Expires: 0 | "+modified),
		lasts(15, 200, minute+" | Age: 45"),
		lasts(0, 200, minute+" | Age: 99999999999"),
		lasts(21, 200, minute+" | Date: @-40"),
		lasts(100, 200, modified), lasts(100, 404, modified), lasts(0, 201, modified), lasts(0, 503, modified),
		lasts(100, 201, "Cache-Control: public | "+modified),
		lasts(0, 200, modified).asking("Cookie: s=1"),
		lasts(30, 200, "").with(guess), lasts(60, 200, minute).with(guess), lasts(0, 500, "").with(guess),
		lasts(0, 200, "Cache-Control: no-cache").with(guess), lasts(0, 200, "").with(guess).asking("Cookie: s=1"),
		steps("Age and Date", step{answer: minute + " | Age: 5"},
			step{after: 10, want: "Age: 15 | Date: @-10 | Cache-Status: herdless; hit; ttl=45"}),
		steps("a 304 from a clock that was set back", step{answer: `Expires: @60 | ETag: "a"`},
			step{after: 61, status: 304, answer: "Date: @-3600", from: 1}, step{from: 3}),
		steps("forever", step{answer: "Expires: Fri, 31 Dec 9999 23:59:59 GMT"}, step{after: 7200, from: 1}),
	)
}

func TestSection4_2_4AndRFC5861Stale(t *testing.T) {
	forbids := func(directive string) scenario {
		return steps(directive, step{answer: minute + ", " + directive}, step{after: 61, status: down, wantStatus: 502})
	}
	run(t,
		steps("unreachable", step{answer: minute}, step{after: 61, status: down, from: 1}, step{after: 3600, status: down, wantStatus: 502}),
		steps("unreachable", step{answer: minute}, step{after: 61, status: down, wantStatus: 502}).with(httpcache.Config{Keep: -1}),
		steps("unreachable behind a proxy", step{answer: minute}, step{after: 61, status: 502, answer: "Proxy-Status: p; error=dns_error", from: 1}),
		steps("offline", step{}, step{after: 600, status: down, from: 1}).privately(),
		steps("never fresh", step{answer: `Cache-Control: max-age=0 | ETag: "a"`}, step{status: down, wantStatus: 502}),
		forbids("must-revalidate, stale-if-error=60"), forbids("proxy-revalidate"), forbids("s-maxage=60"), forbids("no-cache"),
		steps("a 503 passes", step{answer: minute}, step{after: 61, status: 503, from: 2}),
		steps("a 503", step{answer: minute}, step{after: 61, status: 503, from: 1}).with(httpcache.Config{StaleIfError: time.Minute}),
		steps("a 503 for a patient client", step{answer: minute}, step{after: 61, ask: "Cache-Control: stale-if-error=9", status: 503, from: 1}),
		steps("stale-if-error",
			step{answer: minute + ", stale-if-error=30"}, step{after: 61, status: 503, from: 1, want: "Cache-Status: herdless; hit; ttl=-1"},
			step{after: 30, status: 503, from: 3}),
		steps("a 404 is no error", step{answer: minute + ", stale-if-error=30"}, step{after: 61, status: 404, from: 2}),
		steps("stale-while-revalidate",
			step{answer: minute + ", stale-while-revalidate=30"}, step{after: 61, answer: minute, from: 1, asked: yes}, step{from: 2}),
		steps("its window ends", step{answer: minute + ", stale-while-revalidate=30"}, step{after: 90, from: 2}),
		steps("its window counts from the lifetime", step{answer: minute + ", stale-while-revalidate=30 | Age: 85"}, step{after: 5, from: 2}),
		steps("a failed refresh leaves the stale response",
			step{answer: minute + ", stale-while-revalidate=30"}, step{after: 61, status: 503, from: 1, asked: yes},
			step{status: 503, from: 1, asked: no}, step{after: 1, answer: minute, from: 1}, step{}, step{from: 4}),
	)
}

func TestSection4_3Validation(t *testing.T) {
	const noCache = `Cache-Control: no-cache | ETag: "a"`
	answers := func(status int, ask string) scenario {
		return steps(ask, step{answer: tagged + " | Last-Modified: @-100"}, step{ask: ask, wantStatus: status, asked: no, want: `ETag: "a"`})
	}
	run(t,
		steps("304 updates the fields",
			step{answer: tagged + " | A: 1 | B: 1 | Last-Modified: @-40"},
			step{after: 60, status: 304, answer: "Cache-Control: max-age=90 | A: 2 | Content-Length: 3", from: 1, wantStatus: 200,
				sent: `If-None-Match: "a" | If-Modified-Since: @-100`, want: "A: 2 | B: 1 | Cache-Status: herdless; fwd=stale; fwd-status=304; stored"},
			step{after: 89, from: 1, asked: no, want: "A: 2 | Content-Length: 14"}),
		steps("304 with a cookie", step{answer: tagged},
			step{after: 60, status: 304, answer: "Set-Cookie: s=1", from: 1, want: "Set-Cookie: s=1"}, step{from: 3}),
		steps("no-cache", step{answer: noCache},
			step{status: 304, sent: `If-None-Match: "a"`, from: 1}, step{status: 304, ask: `If-None-Match: "a"`, wantStatus: 304, asked: yes},
			step{status: 304, answer: minute, from: 1}, step{status: 304, answer: minute}, step{from: 1, asked: no}),
		steps("no-cache", step{answer: noCache}, step{answer: `Cache-Control: no-cache | ETag: "b"`, from: 2},
			step{status: 304, sent: `If-None-Match: "b"`, from: 2}).privately(),
		steps("a date does not validate another user's page",
			step{ask: "Cookie: a", answer: "Cache-Control: no-cache | Last-Modified: @-5"}, step{ask: "Cookie: b", sent: "If-Modified-Since: -", from: 2}),
		steps("a client's condition does not spoil a miss",
			step{ask: `If-None-Match: "a"`, answer: tagged, sent: "If-None-Match: -", wantStatus: 304}, step{from: 1}),
		steps("a new response is modified", step{ask: "If-Modified-Since: @0", from: 1}),
		answers(304, `If-None-Match: "x", W/"a"`), answers(304, "If-None-Match: *"), answers(200, `If-None-Match: "b"`),
		answers(304, "If-Modified-Since: @-100"), answers(200, "If-Modified-Since: @-101"), answers(200, "If-Modified-Since: soon"),
		answers(200, `If-None-Match: "b" | If-Modified-Since: @0`),
		steps("If-Match is the origin's", step{answer: tagged}, step{ask: `If-Match: "b"`, status: 412, from: 2}, step{from: 1}),
		steps("HEAD freshens", step{answer: tagged}, step{after: 60, method: "HEAD", answer: tagged + " | A: 2"}, step{from: 1, want: "A: 2"}),
		steps("HEAD finds a change", step{answer: tagged}, step{after: 60, method: "HEAD", answer: minute + ` | ETag: "b"`}, step{from: 2}),
	)
}

func TestRanges(t *testing.T) {
	ranged := func(ask string, status int, body, want string) scenario {
		return steps(ask, step{answer: tagged}, step{ask: ask, asked: no, wantStatus: status, wantBody: body, want: want})
	}
	run(t,
		ranged("Range: bytes=0-3", 206, "body", "Content-Range: bytes 0-3/14 | Content-Length: 4"),
		ranged("Range: bytes=-6", 206, "step 1", ""),
		ranged("Range: bytes=0-1,5-6", 206, "", "Content-Range: -"),
		ranged("Range: bytes=14-", 416, "", "Content-Range: bytes */14 | Cache-Control: -"),
		ranged("Range: bytes=3-1", 200, "body of step 1", ""),
		ranged(`Range: bytes=0-3 | If-Range: "a"`, 206, "body", ""),
		ranged(`Range: bytes=0-3 | If-Range: W/"a"`, 200, "body of step 1", ""),
		steps("a miss stores the whole", step{ask: "Range: bytes=0-3", answer: minute, sent: "Range: -", wantBody: "body"}, step{from: 1}),
		steps("uncacheable", step{ask: "Range: bytes=0-3", sent: "Range: bytes=0-3"}),
	)
}

func TestSection4_4Invalidation(t *testing.T) {
	after := func(write step, from int) scenario {
		return steps(fmt.Sprint(write.method, write.status, write.url, write.answer), step{answer: minute}, write, step{from: from})
	}
	const other = "http://shop.example/other"
	run(t,
		after(step{method: "POST"}, 3), after(step{method: "DELETE", status: 303}, 3), after(step{method: "BREW"}, 3),
		after(step{method: "POST", status: 400}, 1), after(step{method: "OPTIONS"}, 1), after(step{method: "POST", url: other}, 1),
		after(step{method: "POST", url: other, answer: "Location: page"}, 3),
		after(step{method: "PUT", url: other, answer: "Content-Location: https://shop.example/page"}, 3),
		after(step{method: "POST", url: "http://evil.example/", answer: "Location: " + page}, 1),
	)
}

func TestSection5_2_1RequestDirectives(t *testing.T) {
	asks := func(after int, directives string, from int) scenario {
		return steps(fmt.Sprint(directives, after), step{answer: minute}, step{after: after, ask: "Cache-Control: " + directives, answer: minute, from: from})
	}
	run(t,
		asks(10, "no-cache", 2), asks(10, "max-age=5", 2), asks(10, "max-age=20", 1), asks(10, "min-fresh=55", 2), asks(10, "min-fresh=5", 1),
		asks(70, "max-stale=20", 1), asks(70, "max-stale=5", 2), asks(70, "max-stale", 1), asks(10, "no-store", 1), asks(10, "only-if-cached", 1),
		asks(10, "no-cache", 1).with(httpcache.Config{IgnoreRequestDirectives: true}),
		steps("no-cache validates", step{answer: tagged},
			step{ask: "Cache-Control: no-cache", status: 304, sent: `If-None-Match: "a"`, from: 1, want: "Cache-Status: herdless; fwd=request; fwd-status=304; stored"}),
		steps("no-cache cannot plant an error", step{answer: minute}, step{ask: "Cache-Control: no-cache", status: 500}, step{from: 1}),
		steps("no-cache cannot evict", step{answer: minute}, step{ask: "Cache-Control: no-cache", status: 400, from: 2}, step{from: 1}, step{from: 1}),
		steps("no-store", step{ask: "Cache-Control: no-store", answer: minute}, step{from: 2}),
		steps("no-store leaves nothing to validate",
			step{ask: "Cache-Control: no-store", answer: tagged, want: "Cache-Status: herdless; fwd=uri-miss; fwd-status=200"},
			step{ask: "Cache-Control: no-store", answer: `Cache-Control: no-cache | ETag: "a"`, sent: "If-None-Match: -", from: 2},
			step{sent: "If-None-Match: -", from: 3}),
		steps("no-store", step{answer: minute}, step{after: 60, ask: "Cache-Control: no-store", answer: minute}, step{from: 3}).privately(),
		steps("only-if-cached", step{ask: "Cache-Control: only-if-cached", wantStatus: 504, asked: no}),
	)
}

func TestRFC9213TargetedFields(t *testing.T) {
	run(t,
		lasts(90, 200, "CDN-Cache-Control: max-age=90 | Cache-Control: no-store").inServer(),
		lasts(0, 200, "CDN-Cache-Control: private | "+minute).inServer(),
		lasts(0, 200, "CDN-Cache-Control: other | Expires: @60").inServer(),
		lasts(0, 200, "CDN-Cache-Control: max-age=90 | Cache-Control: no-store").inClient(),
		lasts(60, 200, "CDN-Cache-Control: max-age=90 | "+minute).inClient(),
		lasts(60, 200, `CDN-Cache-Control: max-age="90" | `+minute),
		lasts(60, 200, "CDN-Cache-Control: max-age=90 | "+minute).privately(),
	)
}

func TestRFC9211CacheStatus(t *testing.T) {
	run(t, steps("members are added in order",
		step{answer: minute + " | Cache-Status: near; hit", want: "Cache-Status: near; hit, herdless; fwd=uri-miss; fwd-status=200; stored"},
		step{want: "Cache-Status: near; hit, herdless; hit; ttl=60"},
		step{method: "POST", want: "Cache-Status: herdless; fwd=method"},
		step{want: "Cache-Status: herdless; fwd=uri-miss; fwd-status=200"}))
}
