package httpcache_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/httpcache"
	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store/memstore"
)

func newBudget(t *testing.T, cfg herdless.BudgetConfig) *herdless.Budget {
	t.Helper()
	cfg.Name = "origin"
	b, err := herdless.NewBudget(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), time.Millisecond)
		defer cancel()
		synctest.Wait()
		if err := b.Close(ctx); err != nil {
			t.Error("a place was never given back:", err)
		}
	})
	return b
}

// gauge counts the requests that are in a handler.
type gauge struct {
	mu            sync.Mutex
	running, peak int
	began         []time.Time
}

func (m *gauge) around(next http.HandlerFunc) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		m.mu.Lock()
		m.running++
		m.peak, m.began = max(m.peak, m.running), append(m.began, time.Now())
		m.mu.Unlock()
		next(w, r)
		m.mu.Lock()
		m.running--
		m.mu.Unlock()
	})
}

func (m *gauge) busiestSecond() (most int) {
	for i, from := range m.began {
		n, _ := slices.BinarySearchFunc(m.began[i:], from.Add(time.Second), time.Time.Compare)
		most = max(most, n)
	}
	return most
}

// rendering sends its fields at once, and takes 100ms over its body.
func rendering(fields string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		setFields(w.Header(), fields)
		fmt.Fprint(w, strings.Repeat("a", 100))
		_ = http.NewResponseController(w).Flush()
		time.Sleep(100 * time.Millisecond)
		fmt.Fprint(w, "z")
	}
}

func TestEveryRequestToTheOriginCountsAgainstTheBudget(t *testing.T) {
	for _, tc := range []struct {
		name, method, request, response string
		urls                            int
	}{
		{"misses", "GET", "", "Cache-Control: max-age=60", 60},
		{"one private page", "GET", "", "Cache-Control: private", 1},
		{"private pages that are new", "GET", "", "Cache-Control: private", 60},
		{"revalidations", "GET", "", `Cache-Control: no-cache | Etag: "1"`, 1},
		{"bodies too long to keep", "GET", "", "Cache-Control: max-age=60 | X-Long: 1", 30},
		{"writes", "POST", "", "", 1},
		{"bypasses", "GET", "If-Match: *", "Cache-Control: max-age=60", 1},
	} {
		for _, limits := range []herdless.BudgetConfig{{Loads: 1}, {Loads: 4}, {Rate: 5}} {
			t.Run(fmt.Sprint(tc.name, "/", limits.Loads, "/", limits.Rate), func(t *testing.T) {
				bubble.Test(t, func(t *testing.T) {
					var m gauge
					limits.Store = memstore.New()
					var handlers []http.Handler
					for range 3 {
						cfg := httpcache.Config{Store: limits.Store, Budget: newBudget(t, limits)}
						if strings.Contains(tc.response, "X-Long") {
							cfg.MaxBodySize = 50
						}
						handlers = append(handlers, newCache(t, cfg).Handler(m.around(rendering(tc.response))))
					}
					var wg sync.WaitGroup
					for i := range 60 {
						wg.Go(func() {
							r := serve(handlers[i%3], newRequest(tc.method, fmt.Sprint(page, i%tc.urls), tc.request))
							if r.status != http.StatusOK || len(r.body) != 101 {
								t.Errorf("client %d got %d, and %d bytes", i, r.status, len(r.body))
							}
						})
					}
					wg.Wait()
					if len(m.began) < 60 || limits.Loads > 0 && m.peak != limits.Loads || limits.Rate > 0 && m.busiestSecond() > 5 {
						t.Errorf("the origin got %d requests, %d at once and %d in a second", len(m.began), m.peak, m.busiestSecond())
					}
				})
			})
		}
	}
}

func TestATransportsRequestsCountAgainstTheBudget(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var m gauge
		c := newCache(t, httpcache.Config{Budget: newBudget(t, herdless.BudgetConfig{Loads: 2})})
		rt := c.Transport(recorded(m.around(rendering("Cache-Control: private"))))
		var wg sync.WaitGroup
		began := time.Now()
		for i := range 20 {
			wg.Go(func() {
				if r := roundTrip(rt, newRequest([]string{"GET", "POST"}[i%2], page, "")); r.status != http.StatusOK {
					t.Errorf("client %d got %d, %v", i, r.status, r.err)
				}
			})
		}
		wg.Wait()
		if took := time.Since(began); m.peak != 2 || took > 1200*time.Millisecond {
			t.Errorf("the origin had %d requests at once, and all took %v", m.peak, took)
		}
	})
}

func TestTheSecondRequestOfALoadCountsAgainstTheRate(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var m gauge
		h := newCache(t, httpcache.Config{Budget: newBudget(t, herdless.BudgetConfig{Loads: 1, Rate: 1})}).Handler(
			m.around(func(w http.ResponseWriter, _ *http.Request) {
				setFields(w.Header(), fmt.Sprintf(`Cache-Control: max-age=1 | Etag: "%d"`, len(m.began)))
				fmt.Fprint(w, "body")
			}))
		get(h, page, "")
		time.Sleep(time.Minute)
		// The HEAD finds that the stored body is out of date, so a GET follows.
		r := serve(h, newRequest("HEAD", page, ""))
		if r.status != http.StatusOK || len(m.began) != 3 || m.busiestSecond() != 1 {
			t.Errorf("got %d after %d requests, %d in a second", r.status, len(m.began), m.busiestSecond())
		}
	})
}

func TestLongResponsesDoNotUseUpTheBudget(t *testing.T) {
	for fields, wait := range map[string]time.Duration{"Content-Type: text/event-stream": 0, "Cache-Control: no-store": time.Second} {
		for _, method := range []string{"GET", "POST"} {
			bubble.Test(t, func(t *testing.T) {
				ctx, hangUp := context.WithCancel(t.Context())
				h := newCache(t, httpcache.Config{Budget: newBudget(t, herdless.BudgetConfig{Loads: 1})}).Handler(
					http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
						if r.URL.Path == "/long" {
							setFields(w.Header(), fields)
							_ = http.NewResponseController(w).Flush()
							<-r.Context().Done()
						}
					}))
				var wg sync.WaitGroup
				for range 2 { // the first GET is a load, and the second is not
					wg.Go(func() { serve(h, newRequest(method, "/long", "").WithContext(ctx)) })
					synctest.Wait()
					began := time.Now()
					if r := serve(h, newRequest("POST", page, "")); r.status != http.StatusOK || time.Since(began) != wait {
						t.Errorf("behind a %s with %s, a request got %d after %v", method, fields, r.status, time.Since(began))
					}
				}
				hangUp()
				wg.Wait()
			})
		}
	}
}

func TestARequestThatTheBudgetRefusesGetsA503(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		budget := newBudget(t, herdless.BudgetConfig{Loads: 1})
		o := slowOrigin(200, "Cache-Control: max-age=600")
		c := newCache(t, httpcache.Config{Budget: budget, LoadTimeout: time.Second})
		h := c.Handler(o)
		get(h, page, "")
		if err := budget.Pause(t.Context(), time.Hour); err != nil {
			t.Fatal(err)
		}
		wantBodies(t, []reply{get(h, page, "")}, 200, "body 1")
		write := serve(h, httptest.NewRequest(http.MethodPost, page, strings.NewReader("a=1")))
		wantBodies(t, []reply{get(h, page+"2", ""), write}, 503, "503 Service Unavailable\n")
		if write.header.Get("Connection") != "close" || write.header.Get("Cache-Status") != "herdless; fwd=method; detail=failed" {
			t.Errorf("a refused write got %v", write.header)
		}
		if r := roundTrip(c.Transport(recorded(o)), newRequest("POST", page, "")); !errors.Is(r.err, herdless.ErrOverloaded) {
			t.Errorf("a transport's write got %v", r.err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
		defer cancel()
		if r := roundTrip(c.Transport(recorded(o)), newRequest("POST", page, "").WithContext(ctx)); !errors.Is(r.err, context.DeadlineExceeded) {
			t.Errorf("a write that gave up got %v", r.err)
		}
		if s := c.Stats(); s.Overloads != 3 || s.Budget.Waiting != 0 {
			t.Errorf("%d overloads, and %d still waiting", s.Overloads, s.Budget.Waiting)
		}
		_ = budget.Close(t.Context())
		wantBodies(t, []reply{serve(h, newRequest("POST", page, ""))}, 503, "503 Service Unavailable\n")
		o.wantCalls(t, 1)
	})
}

func TestARefusalIsLoggedWithoutItsQuery(t *testing.T) {
	for _, method := range []string{"GET", "POST"} {
		bubble.Test(t, func(t *testing.T) {
			var log strings.Builder
			budget := newBudget(t, herdless.BudgetConfig{Loads: 1})
			c := newCache(t, httpcache.Config{Budget: budget, Logger: slog.New(slog.NewTextHandler(&log, nil))})
			if err := budget.Pause(t.Context(), time.Hour); err != nil {
				t.Fatal(err)
			}
			r := serve(c.Handler(slowOrigin(200, "")), newRequest(method, page+"?token=secret", ""))
			synctest.Wait()
			if got := log.String(); r.status != 503 || !strings.Contains(got, `no room for it" path=/page`) || strings.Contains(got, "secret") {
				t.Errorf("a %s got %d, and the log has %q", method, r.status, got)
			}
		})
	}
}

func TestAHandlerLendsItsPlaceToWhatItReads(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		budget := newBudget(t, herdless.BudgetConfig{Loads: 1})
		c := newCache(t, httpcache.Config{Budget: budget, MaxLoads: 1, Context: herdless.KeepValues()})
		rows, err := herdless.New(herdless.Config[int, int]{TTL: time.Minute, Budget: budget,
			Load: func(_ context.Context, id int) (int, error) { return id, nil }})
		if err != nil {
			t.Fatal(err)
		}
		defer rows.Close(t.Context())
		api, id := c.Transport(recorded(slowOrigin(200, "Cache-Control: private"))), 0
		h := c.Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			for range 2 { // before the fields are sent, and after
				id++
				_, err := rows.Get(r.Context(), id)
				read := roundTrip(api, newRequest("GET", "http://api.example/", "").WithContext(r.Context()))
				write := roundTrip(api, newRequest("POST", "http://api.example/log", "").WithContext(r.Context()))
				if err := errors.Join(err, read.err, write.err); err != nil {
					t.Error(err)
				}
				_, _ = io.WriteString(w, "a")
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Millisecond)
			}
		}))
		for _, method := range []string{"GET", "GET", "POST"} {
			began := time.Now()
			if r := serve(h, newRequest(method, page, "")); r.body != "aa" || time.Since(began) > 500*time.Millisecond {
				t.Errorf("a %s got %d %q after %v", method, r.status, r.body, time.Since(began))
			}
		}
	})
}

func TestAPageBecomesCacheableOnABudgetOfOne(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		o := &origin{serve: func(w http.ResponseWriter, _ *http.Request, n int64) {
			setFields(w.Header(), "Cache-Control: "+[]string{"private", "max-age=60"}[min(n-1, 1)])
			fmt.Fprint(w, "body ", n)
		}}
		h := newCache(t, httpcache.Config{Budget: newBudget(t, herdless.BudgetConfig{Loads: 1})}).Handler(o)
		began := time.Now()
		get(h, page, "")
		wantBodies(t, []reply{get(h, page, ""), get(h, page, "")}, 200, "body 2")
		if took := time.Since(began); took != 0 {
			t.Errorf("it waited %v for its own place", took)
		}
	})
}
