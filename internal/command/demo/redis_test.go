package demo

import (
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store/redisstore"
)

// playLease plays the lease's mode of the hot key over a server. Time is real,
// so nothing expires or times out: a busy machine would change the count.
func playLease(t *testing.T, server *testserver.Server, progress io.Writer) (result, error) {
	t.Helper()
	s, err := redisstore.Open(server.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	db, err := openDatabase(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	defer db.close()
	r := &Report{options: Options{Instances: 10, Callers: 30, LoadTime: 50 * time.Millisecond, Store: s}, scenario: hotKey(time.Hour)}
	r.scenario.length = time.Second
	patient := leased
	patient.tune = func(c *config, _ *origin) {
		c.LoadTimeout, c.LeaseTTL, c.StoreTimeout = time.Minute, time.Minute, time.Minute
	}
	r.schedule = schedule(r.options, r.scenario)
	return r.play(t.Context(), db, patient, progress)
}

func TestOverRedisAHerdCostsOneQueryAndNothingIsLeft(t *testing.T) {
	server := testserver.Redis(t)
	server.Client().Set(t.Context(), "another's", "value", 0)
	m, err := playLease(t, server, io.Discard)
	if err != nil {
		t.Fatal(err)
	}
	if n := len(m.queries); n != 1 || len(m.answers) != 300 {
		t.Errorf("%d queries for %d reads", n, len(m.answers))
	}
	left := server.Client().Keys(t.Context(), "*").Val()
	slices.Sort(left)
	// The generation key is shared with any other fleet, and expires within a minute.
	if !slices.Equal(left, []string{"another's", "herdless:!generation:0"}) {
		t.Errorf("the server holds %q", left)
	}
}

func TestAUsersStoreIsNeverEmptied(t *testing.T) {
	server := testserver.Redis(t)
	server.Client().Set(t.Context(), "another's", "value", 0)
	s, err := redisstore.Open(server.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer s.Close()
	o := small("store-restart")
	o.Store = s
	if _, err := Run(t.Context(), o, io.Discard); err == nil || !strings.Contains(err.Error(), "leave out --store") {
		t.Errorf("got %v", err)
	}
	if left := server.Client().Keys(t.Context(), "*").Val(); len(left) != 1 {
		t.Errorf("the server holds %q", left)
	}
}

type writerFunc func()

func (f writerFunc) Write(p []byte) (int, error) {
	f()
	return len(p), nil
}

func TestAStoreThatDiesVoidsTheRun(t *testing.T) {
	server := testserver.Redis(t)
	_, err := playLease(t, server, writerFunc(server.Kill))
	if err == nil || !strings.Contains(err.Error(), "void") || !strings.Contains(err.Error(), "redis: ") {
		t.Errorf("got %v", err)
	}
}
