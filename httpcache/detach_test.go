package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	"unsafe"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/internal/rig/bubble"
)

// patient is an origin that takes a second, and can be cancelled as net/http can.
func patient(calls *atomic.Int64) http.RoundTripper {
	return transportFunc(func(req *http.Request) (*http.Response, error) {
		calls.Add(1)
		select {
		case <-time.After(time.Second):
			return recorded(saying("page")).RoundTrip(req)
		case <-req.Cancel: //nolint:staticcheck // http.Client sets it
		case <-req.Context().Done():
		}
		return nil, errors.New("request canceled")
	})
}

func TestAnImpatientClientFailsNobodyElse(t *testing.T) {
	for name, lead := range map[string]func(http.RoundTripper, *http.Request) (*http.Response, error){
		"Client.Timeout": func(rt http.RoundTripper, req *http.Request) (*http.Response, error) {
			return (&http.Client{Transport: rt, Timeout: 100 * time.Millisecond}).Do(req)
		},
		"Request.Cancel": func(rt http.RoundTripper, req *http.Request) (*http.Response, error) {
			cancel := make(chan struct{})
			req.Cancel = cancel //nolint:staticcheck // it still works
			time.AfterFunc(100*time.Millisecond, func() { close(cancel) })
			return rt.RoundTrip(req)
		},
	} {
		bubble.Test(t, func(t *testing.T) {
			var calls atomic.Int64
			rt, start := newCache(t, httpcache.Config{}).Transport(patient(&calls)), time.Now()
			go func() {
				_, err := lead(rt, as(t.Context(), "", page)) //nolint:bodyclose // there is none
				if err == nil || time.Since(start) != 100*time.Millisecond {
					t.Errorf("%s: the leader got %v after %v", name, err, time.Since(start))
				}
			}()
			synctest.Wait()
			if r := roundTrip(rt, as(t.Context(), "", page)); r.body != "page" || calls.Load() != 1 {
				t.Errorf("%s: the waiter got %q, %v, after %d requests", name, r.body, r.err, calls.Load())
			}
		})
	}
}

func TestTraceHooksEndWithTheCall(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		rt := newCache(t, httpcache.Config{}).Transport(transportFunc(func(req *http.Request) (*http.Response, error) {
			for range 3 {
				if err := httptrace.ContextClientTrace(req.Context()).Got1xxResponse(http.StatusEarlyHints, nil); err != nil {
					return nil, err
				}
				time.Sleep(time.Second)
			}
			return recorded(saying("page")).RoundTrip(req)
		}))
		calls := 0
		ctx, cancel := context.WithTimeout(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(int, textproto.MIMEHeader) error { calls++; return io.ErrClosedPipe },
		}), 1500*time.Millisecond)
		defer cancel()
		roundTrip(rt, as(ctx, "", page))
		wantBodies(t, []reply{roundTrip(rt, as(t.Context(), "", page))}, 200, "page")
		if calls != 2 {
			t.Errorf("the hook ran %d times, want the 2 during the call", calls)
		}
	})
}

// pooled is a context that a framework gives to one request after another.
type pooled struct {
	context.Context
	user string
}

func (c *pooled) Value(key any) any {
	if key == (userKey{}) {
		return c.user
	}
	return nil
}

func TestARefreshTakesNothingFromAReusedRequest(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		c := newCache(t, httpcache.Config{Context: herdless.KeepValues(userKey{})})
		h := c.Handler(&origin{serve: func(w http.ResponseWriter, r *http.Request, n int64) {
			time.Sleep(time.Second)
			setFields(w.Header(), minute+", stale-while-revalidate=60")
			fmt.Fprintln(w, n, r.Host, r.URL.Path, r.URL.RawQuery, r.Header.Get("A"), r.Context().Value(userKey{}))
		}})
		for _, n := range []int{1, 1, 2} {
			buffer := []byte("shop.example/pagea=1one")
			text := unsafe.String(&buffer[0], len(buffer)) // as fasthttp makes its strings
			ctx := &pooled{t.Context(), "alice"}
			req := newRequest(http.MethodGet, page, "").WithContext(ctx)
			req.Host, req.URL.Path, req.URL.RawQuery, req.Header["A"] = text[:12], text[12:17], text[17:20], []string{text[20:]}
			wantBodies(t, []reply{serve(h, req)}, 200, fmt.Sprintln(n, "shop.example /page a=1 one alice"))
			clear(buffer)
			ctx.user = "bob"
			time.Sleep(70 * time.Second)
		}
	})
}

func TestAnIdentityThatIsNotKeptNeverReachesTheHandler(t *testing.T) {
	for _, fields := range []string{minute, "Cache-Control: no-store"} {
		h := newCache(t, httpcache.Config{Context: herdless.KeepValues()}).Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			setFields(w.Header(), fields)
			fmt.Fprint(w, r.Context().Value(userKey{}))
		}))
		wantBodies(t, []reply{serve(h, as(t.Context(), "alice", page)), serve(h, as(t.Context(), "bob", page))}, 200, "<nil>")
	}
}

func TestAParsedFormDoesNotBringBackIgnoredParameters(t *testing.T) {
	h := newCache(t, httpcache.Config{IgnoreQuery: []string{"ref"}}).Handler(quoting(func(r *http.Request) string {
		return r.FormValue("a") + r.FormValue("ref")
	}))
	req := newRequest(http.MethodGet, page+"?a=1&ref=alice", "")
	req.FormValue("a")
	wantBodies(t, []reply{serve(h, req)}, 200, "1")
}

// timedWriter is a client's connection with a WriteTimeout.
type timedWriter struct {
	*httptest.ResponseRecorder
	deadline time.Time
}

func (w *timedWriter) SetWriteDeadline(t time.Time) error {
	w.deadline = t
	return nil
}

func (w *timedWriter) Write(p []byte) (int, error) {
	if !w.deadline.IsZero() && time.Now().After(w.deadline) {
		return 0, os.ErrDeadlineExceeded
	}
	return w.ResponseRecorder.Write(p)
}

func TestAHandlerCanLiftTheWriteTimeout(t *testing.T) {
	for _, fields := range []string{"Content-Type: text/event-stream", minute} {
		bubble.Test(t, func(t *testing.T) {
			h := newCache(t, httpcache.Config{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				control := http.NewResponseController(w)
				if err := errors.Join(control.SetWriteDeadline(time.Time{}), control.EnableFullDuplex()); err != nil {
					t.Error(err)
				}
				setFields(w.Header(), fields)
				for range 10 {
					write(w, "event\n")
					_ = control.Flush()
					time.Sleep(time.Second)
				}
			}))
			var wg sync.WaitGroup
			for i := range 3 {
				wg.Go(func() {
					w := &timedWriter{httptest.NewRecorder(), time.Now().Add(3500 * time.Millisecond)}
					h.ServeHTTP(w, newRequest(http.MethodGet, page, ""))
					if n := strings.Count(w.Body.String(), "event"); n != 10 {
						t.Errorf("%s: client %d got %d events", fields, i, n)
					}
				})
			}
			wg.Wait()
		})
	}
}

func TestARefreshLeavesTheConnectionOfAServedClientAlone(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		h := newCache(t, httpcache.Config{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(time.Second)
			if err := http.NewResponseController(w).SetWriteDeadline(time.Now()); err != nil {
				t.Error(err)
			}
			setFields(w.Header(), minute+", stale-while-revalidate=60")
		}))
		for _, refreshes := range []bool{false, true} {
			w := &timedWriter{ResponseRecorder: httptest.NewRecorder()}
			h.ServeHTTP(w, newRequest(http.MethodGet, page, ""))
			time.Sleep(70 * time.Second)
			if w.deadline.IsZero() != refreshes {
				t.Errorf("a refresh: %v; the deadline: %v", refreshes, w.deadline)
			}
		}
	})
}

func TestAStreamLearnsThatItsClientHasGone(t *testing.T) {
	for _, method := range []string{http.MethodGet, http.MethodPost} {
		bubble.Test(t, func(t *testing.T) {
			told := make(chan bool, 1)
			h := newCache(t, httpcache.Config{}).Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				setFields(w.Header(), "Content-Type: text/event-stream")
				w.(http.Flusher).Flush()
				told <- <-w.(http.CloseNotifier).CloseNotify() //nolint:staticcheck // as Gin does
			}))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			serve(h, newRequest(method, page, "").WithContext(ctx))
			if !<-told {
				t.Error("the handler was not told")
			}
		})
	}
}
