package httpcache

// What a wrapped transport adds to a request, out of the cache's sight.

import (
	"log/slog"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/herdless/herdless/internal/httpfield"
)

// audit compares the request that a transport was given with what it sent, as
// far as that shows in the request itself, in resp.Request and in httptrace.
type audit struct {
	given http.Header
	url   url.URL
	cause *http.Response // the redirect that the client itself is following, if any

	mu         sync.Mutex // guards the fields below; a transport writes in its own goroutines
	added      []string   // the fields that were added or changed
	rewritten  bool       // the path, query or user of the URL was changed
	otherPath  bool       // HTTP/2 wrote another path or query
	redirected bool       // the transport followed a redirect
}

// send is next.RoundTrip under the audit. The request is the audit's own.
func (a *audit) send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	a.given, a.url, a.cause = canonical(req.Header), *req.URL, req.Response
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{WroteHeaderField: a.noteField}))
	resp, err := next.RoundTrip(req)
	a.noteRequest(req) // transports should not change it, but many do
	if err != nil {
		return nil, err
	}
	for sent := resp.Request; sent != nil; sent = sent.Response.Request {
		a.noteRequest(sent)
		if sent.Response == nil || sent.Response == a.cause {
			break
		}
	}
	return resp, nil
}

func (a *audit) noteRequest(sent *http.Request) {
	for name, values := range sent.Header {
		a.noteField(name, values)
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch u := sent.URL; {
	case sent.Response != nil && sent.Response != a.cause:
		a.redirected = true
	case u != nil && (u.RequestURI() != a.url.RequestURI() || u.User.String() != a.url.User.String()):
		a.rewritten = true
	}
}

func (a *audit) noteField(name string, values []string) {
	name = http.CanonicalHeaderKey(name)
	given := strings.Join(a.given[name], "\n")
	// HTTP/2 writes the cookies one by one, and HTTP/1 trims a value.
	known := !slices.ContainsFunc(values, func(v string) bool { return !strings.Contains(given, strings.TrimSpace(v)) })
	a.mu.Lock()
	defer a.mu.Unlock()
	switch {
	case name == ":path":
		a.otherPath = a.otherPath || !slices.Equal(values, []string{a.url.RequestURI()})
	case !known && !strings.HasPrefix(name, ":") && !slices.Contains(a.added, name):
		a.added = append(a.added, name)
	}
}

// credential names what the transport added that may say who is asking, or is
// empty. A field counts unless it is known to be harmless.
func (a *audit) credential() string {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, name := range a.added {
		if !httpfield.Incidental(name) {
			return name
		}
	}
	if a.rewritten || a.otherPath && !a.redirected {
		return "a part of the URL"
	}
	return ""
}

// unkeyed reports whether a response with the fields h may depend on anything
// but the request that the cache saw.
func (a *audit) unkeyed(h http.Header) bool {
	if a.credential() != "" {
		return true
	}
	vary, _ := httpfield.Vary(h["Vary"])
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.redirected || slices.ContainsFunc(a.added, func(name string) bool {
		// net/http adds these three, alike for every request that lacks them.
		return slices.Contains(vary, name) && name != "Accept-Encoding" && name != "User-Agent" && name != "Host"
	})
}

// maxAuthenticated bounds the hosts that a transport remembers. Past it, every
// host counts as one of them.
const maxAuthenticated = 1024

// hostSet is the hosts for which a transport has been seen to add a credential.
type hostSet struct {
	mu    sync.RWMutex
	hosts map[string]bool
}

func (s *hostSet) has(host string) bool {
	s.mu.RLock()
	defer s.mu.RUnlock()
	return s.hosts[host] || len(s.hosts) >= maxAuthenticated
}

func (s *hostSet) add(host string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.hosts == nil {
		s.hosts = map[string]bool{}
	}
	if len(s.hosts) < maxAuthenticated {
		s.hosts[host] = true
	}
}

// ask sends the request through the wrapped transport. If that adds a
// credential, later requests for the host go past the cache: it could not tell
// which of them a stored response is for.
func (t *transport) ask(req *http.Request, f *fetched) (*http.Response, error) {
	var a audit
	host := req.Host
	resp, err := a.send(t.next, req)
	if credential := a.credential(); credential != "" {
		t.authenticated.add(host)
		t.cache.log.Log(slog.LevelWarn, "herdless: the wrapped transport adds what may be a credential, so this host is not cached; "+
			"put that transport outside the cache's", slog.String("host", host), slog.String("added", credential))
	}
	f.unkeyed = err == nil && a.unkeyed(resp.Header)
	return resp, err
}
