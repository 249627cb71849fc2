package proxy_test

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
)

// budgetedFleet starts two proxies. A store that is slow on a busy machine must not
// cut one off, since it would then take its share on top of the other's.
func budgetedFleet(t *testing.T, origin string, flags ...string) []*process {
	t.Helper()
	flags = append(flags, "--store", testserver.Redis(t).URL(), "--store-timeout", "20s")
	return []*process{start(t, origin, flags...), start(t, origin, flags...)}
}

// mixedTraffic sends n requests at once: misses, private pages and writes.
func mixedTraffic(t *testing.T, proxies []*process, n int) {
	t.Helper()
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			method, path := []string{"GET", "GET", "POST"}[i%3], []string{fmt.Sprint("/", i), "/private", "/form"}[i%3]
			if r := do(t, method, proxies[i%2].URL()+path); r.status != http.StatusOK {
				t.Errorf("%s %s got %d, %v", method, path, r.status, r.err)
			}
		})
	}
	wg.Wait()
}

func answer(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "max-age=600")
	if r.URL.Path == "/private" {
		w.Header().Set("Cache-Control", "private")
	}
	fmt.Fprint(w, "ok")
}

func TestFleetConcurrencyHoldsAcrossProxies(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var running, peak, calls int
	full := make(chan struct{})
	fill := sync.OnceFunc(func() { close(full) })
	origin := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		running++
		peak, calls = max(peak, running), calls+1
		if running == 3 {
			fill()
		}
		mu.Unlock()
		select { // until all of the budget is in use
		case <-full:
		case <-r.Context().Done():
		}
		time.Sleep(20 * time.Millisecond)
		mu.Lock()
		running--
		mu.Unlock()
		answer(w, r)
	})
	proxies := budgetedFleet(t, origin, "--fleet-concurrency", "3", "--origin-concurrency", "2", "--name", "shop")
	mixedTraffic(t, proxies, 60)
	mu.Lock()
	defer mu.Unlock()
	if peak != 3 || calls < 60 {
		t.Errorf("the origin got %d requests, %d at once", calls, peak)
	}
	if metrics := do(t, "GET", proxies[0].admin+"/metrics").body; !strings.Contains(metrics, `budget="shop"`) {
		t.Errorf("no budget in the metrics:\n%s", metrics)
	}
}

func TestFleetRateHoldsAcrossProxies(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	var arrived []time.Time
	origin := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		mu.Lock()
		arrived = append(arrived, time.Now())
		mu.Unlock()
		answer(w, r)
	})
	proxies := budgetedFleet(t, origin, "--fleet-rate", "360/min")
	if log := proxies[0].Log(); !strings.Contains(log, `budget=http concurrency=0 per_second=6 for="the fleet"`) {
		t.Errorf("the log does not state the limits:\n%s", log)
	}
	began := time.Now()
	mixedTraffic(t, proxies, 18)
	mu.Lock()
	defer mu.Unlock()
	// A busy machine can only make a request later.
	for i, at := range arrived {
		if after := at.Sub(began); after < time.Duration(i/6)*time.Second {
			t.Errorf("request %d reached the origin after %v", i+1, after)
		}
	}
}

func TestAFleetLimitWithoutAStoreSaysThatItIsForOneProcess(t *testing.T) {
	t.Parallel()
	if log := start(t, newOrigin(t, answer), "--fleet-concurrency", "3").Log(); !strings.Contains(log, "this process alone") {
		t.Errorf("the log is:\n%s", log)
	}
}

func TestAWriteWhoseClientLeavesGivesUpItsTurn(t *testing.T) {
	t.Parallel()
	p := start(t, newOrigin(t, answer), "--fleet-rate", "1/day", "--origin-timeout", "1h")
	do(t, "GET", p.URL()) // the day's only request
	waiting := func(n int) func() bool {
		line := fmt.Sprintf("herdless_budget_waiting{budget=\"http\",cache=\"http\"} %d\n", n)
		return func() bool { return strings.Contains(do(t, "GET", p.admin+"/metrics").body, line) }
	}
	conn, err := net.Dial("tcp", p.Addr)
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	fmt.Fprint(conn, "POST / HTTP/1.1\r\nHost: a\r\nContent-Length: 3\r\n\r\na=1")
	eventually(t, "the write waits", waiting(1))
	conn.Close()
	eventually(t, "it waits no more", waiting(0))
}

func TestUploadsArriveWholeUnderABudget(t *testing.T) {
	t.Parallel()
	p := start(t, newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body) // a short one fails the comparison
		_, _ = w.Write(body)
	}), "--fleet-concurrency", "1")
	for _, size := range []int{1, 16 << 10, 16<<10 + 1} {
		sent := strings.Repeat("abc", size)[:size]
		resp, err := http.Post(p.URL(), "text/plain", strings.NewReader(sent))
		if err != nil {
			t.Fatal(err)
		}
		got, err := io.ReadAll(resp.Body)
		resp.Body.Close()
		if string(got) != sent || err != nil {
			t.Errorf("%d of %d bytes came back, with status %d: %v", len(got), size, resp.StatusCode, err)
		}
	}
}
