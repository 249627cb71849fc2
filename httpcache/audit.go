package httpcache

// What a wrapped transport adds to a request, out of the cache's sight.

import (
	"cmp"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/herdless/herdless/internal/web/httpfield"
)

// audit compares the request that a transport was given with what it sent, as
// far as that shows in the request itself, in resp.Request and in httptrace.
type audit struct {
	given http.Header
	url   url.URL
	host  string
	cause *http.Response // the redirect that the client itself is following, if any

	mu         sync.Mutex // guards the fields below; a transport writes in its own goroutines
	added      []string   // the fields that were added or changed
	rewritten  bool       // the Host, or the path, query or user of the URL, was changed
	otherPath  bool       // HTTP/2 wrote another path or query
	redirected bool       // the transport followed a redirect
	address    string     // of the last connection that it asked for
}

// send is next.RoundTrip under the audit. The request is the audit's own.
func (a *audit) send(next http.RoundTripper, req *http.Request) (*http.Response, error) {
	a.given, a.url, a.host, a.cause = canonical(req.Header), *req.URL, req.Host, req.Response
	trace := &httptrace.ClientTrace{GetConn: a.noteConnection, WroteHeaderField: a.noteField}
	req = req.WithContext(httptrace.WithClientTrace(req.Context(), trace))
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
	case u != nil && (u.RequestURI() != a.url.RequestURI() || u.User.String() != a.url.User.String()),
		sent.Host != "" && !strings.EqualFold(sent.Host, a.host) && !strings.EqualFold(sent.Host, a.url.Host):
		a.rewritten = true
	}
}

func (a *audit) noteConnection(address string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.address = address
}

// parts returns a field's values as any protocol may write them: HTTP/2 writes
// the cookies one by one, and HTTP/1 trims a value.
func parts(name string, values []string) []string {
	if name == "Cookie" {
		values = strings.Split(strings.Join(values, ";"), ";")
	}
	var trimmed []string
	for _, value := range values {
		trimmed = append(trimmed, strings.TrimSpace(value))
	}
	return slices.DeleteFunc(trimmed, func(value string) bool { return value == "" })
}

func (a *audit) noteField(name string, values []string) {
	name = http.CanonicalHeaderKey(name)
	given := parts(name, a.given[name])
	known := !slices.ContainsFunc(parts(name, values), func(v string) bool { return !slices.Contains(given, v) })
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

// originFailed reports whether the transport's error would be any caller's. It
// is not if the transport gave up by itself, as when a field is invalid or it
// cannot refresh a token.
func (a *audit) originFailed(err error, wraps bool) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !wraps {
		return a.address != "" // the origin's, or a proxy's
	}
	port := cmp.Or(a.url.Port(), map[string]string{"http": "80", "https": "443"}[a.url.Scheme])
	_, network := errors.AsType[*net.OpError](err)
	_, otherRequest := errors.AsType[*url.Error](err) // only an http.Client returns one
	return strings.EqualFold(a.address, net.JoinHostPort(a.url.Hostname(), port)) || network && !otherRequest
}

// ask sends the request through the wrapped transport. If that adds a
// credential, later requests for the host go past the cache: it could not tell
// which of them a stored response is for.
func (t *transport) ask(req *http.Request, f *fetched) (*http.Response, error) {
	var a audit
	ctx, host := req.Context(), req.Host
	if t.wraps {
		req = req.WithContext(watched{ctx, &t.vetting})
	}
	resp, err := a.send(t.next, req)
	credential := a.credential()
	if credential != "" {
		t.vetting.noteCredential(host)
		t.cache.log.Log(slog.LevelWarn, "herdless: the wrapped transport adds what may be a credential, so this host is not cached; "+
			"put that transport outside the cache's", slog.String("host", host), slog.String("added", credential))
	}
	switch {
	case err == nil:
		f.unkeyed = a.unkeyed(resp.Header)
		if t.wraps && credential == "" {
			t.vetting.noteClean(host, t.vetting.keysIn(ctx))
		}
		return resp, nil
	case ctx.Err() != nil, credential == "" && a.originFailed(err, t.wraps):
		return nil, err
	}
	// As an error it would be shared. As an unkeyed response it is for this caller
	// only, and a stale response may still stand in for it.
	f.unkeyed, f.err = true, err
	return &http.Response{StatusCode: http.StatusBadGateway, Header: http.Header{"Proxy-Status": {"herdless; error=proxy_internal_error"}}}, nil
}
