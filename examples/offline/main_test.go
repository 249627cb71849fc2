package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"
)

// client runs show against an origin that numbers its answers.
type client struct {
	t         *testing.T
	url, path string
	offline   atomic.Bool
	answers   atomic.Int32
}

func newClient(t *testing.T) *client {
	c := &client{t: t, path: filepath.Join(t.TempDir(), "cache.db")}
	origin := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		if c.offline.Load() {
			panic(http.ErrAbortHandler)
		}
		fmt.Fprint(w, "answer ", c.answers.Add(1))
	}))
	t.Cleanup(origin.Close)
	c.url = origin.URL
	return c
}

func (c *client) run(ttl time.Duration, want string) {
	c.t.Helper()
	var out strings.Builder
	if err := show(c.t.Context(), &out, c.url, c.path, ttl); err != nil || !strings.HasPrefix(out.String(), want) {
		c.t.Fatalf("got %q, %v; want %q", out.String(), err, want)
	}
}

func TestRestartAnswersFromDisk(t *testing.T) {
	c := newClient(t)
	c.run(time.Hour, `"answer 1" (from the origin`)
	c.run(time.Hour, `"answer 1" (from disk, `)
	if n := c.answers.Load(); n != 1 {
		t.Errorf("the origin answered %d times, want once", n)
	}
}

func TestOfflineRunShowsTheLastAnswerAndALaterRunRefreshesIt(t *testing.T) {
	c := newClient(t)
	c.run(time.Millisecond, `"answer 1" (from the origin`)
	time.Sleep(2 * time.Millisecond)
	c.offline.Store(true)
	c.run(time.Hour, `"answer 1" (from disk, stale`)

	c.offline.Store(false)
	for start := time.Now(); c.answers.Load() == 1; time.Sleep(20 * time.Millisecond) { // the failure's backoff is on disk too
		if time.Since(start) > 20*time.Second {
			t.Fatal("no run refreshes the answer")
		}
		c.run(time.Hour, `"answer 1" (from disk, stale`)
	}
	c.run(time.Hour, `"answer 2" (from disk, `)
	if n := c.answers.Load(); n != 2 {
		t.Errorf("the origin answered %d times, want twice", n)
	}
}

func TestFirstRunOfflineFails(t *testing.T) {
	c := newClient(t)
	c.offline.Store(true)
	if err := show(t.Context(), new(strings.Builder), c.url, c.path, time.Hour); err == nil {
		t.Error("got no error, with neither an origin nor a cache")
	}
}
