package fleettest

// One process of a crew. It has a cache, takes orders on its standard input, and
// tells the crew's ledger of every load.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math/rand/v2"
	"net/rpc"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/herdless/herdless"
)

const largePrefix = "large" // such keys have values of Setup.LargeSize

// Setup is how a member's cache differs from one with the default settings.
type Setup struct {
	URL       string
	LoadTime  time.Duration
	LargeSize int
	Batches   bool // it has LoadMany
	Patient   bool // its timeouts outlast any busy machine

	Loads  int // with this or Rate, it has a budget
	Rate   float64
	Caches int // on that budget
}

// Keys are Prefix followed by each number below N.
type Keys struct {
	Prefix string
	N      int
}

func (k Keys) all() []string { return numbered(k.Prefix, k.N) }

// Job is some calls of the cache. They begin at the same time on every member.
type Job struct {
	At      time.Time
	Keys    Keys
	Callers int           // for each key of a Herd
	Gap     time.Duration // between one call, or one herd, and the next
	Lasting time.Duration // for the jobs that do not end with their keys
}

// Tally is what became of a job's calls.
type Tally struct {
	Calls, Failed int
	Slowest       time.Duration
	Error         string // of one that failed
}

func (t *Tally) add(other Tally) {
	t.Calls, t.Failed, t.Slowest = t.Calls+other.Calls, t.Failed+other.Failed, max(t.Slowest, other.Slowest)
	if t.Error == "" {
		t.Error = other.Error
	}
}

// Member serves the crew's orders. To add an order, add a method.
type Member struct {
	ledger *rpc.Client
	setup  Setup
	large  string
	store  closingStore
	cache  *cache
	budgeted
}

// duplex joins two pipes.
type duplex struct {
	io.Reader
	io.WriteCloser
}

// runMember returns when the crew has no more orders.
func runMember() error {
	orders := rpc.NewServer()
	if err := orders.Register(&Member{ledger: rpc.NewClient(duplex{os.NewFile(3, "replies"), os.NewFile(4, "loads")})}); err != nil {
		return err
	}
	orders.ServeConn(duplex{os.Stdin, os.Stdout})
	return nil
}

// Open is the first order.
func (m *Member) Open(s Setup, _ *struct{}) (err error) {
	m.setup, m.large = s, strings.Repeat("v", s.LargeSize)
	m.store, err = openURL(s.URL)
	if err != nil {
		return err
	}
	log := slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn}))
	cfg := config{Name: "crew", Load: m.load, TTL: time.Hour, Store: m.store, Logger: log}
	if s.Batches {
		cfg.LoadMany = m.loadMany
	}
	if s.Patient {
		cfg.StoreTimeout, cfg.LeaseTTL, cfg.LoadTimeout = patience, patience, 2*patience
	}
	if s.Loads > 0 || s.Rate > 0 {
		return m.openOnBudget(cfg)
	}
	m.cache, err = herdless.New(cfg)
	return err
}

// Close is the last.
func (m *Member) Close(struct{}, *struct{}) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return errors.Join(m.cache.Close(ctx), m.closeBudget(ctx), m.store.Close())
}

func (m *Member) Stats(_ struct{}, stats *herdless.Stats) error {
	*stats = m.cache.Stats()
	return nil
}

func (m *Member) valueOf(key string) string {
	if strings.HasPrefix(key, largePrefix) {
		return m.large
	}
	return key
}

func (m *Member) load(ctx context.Context, key string) (string, error) {
	values, err := m.loadMany(ctx, []string{key})
	return values[key], err
}

// loadMany waits for the ledger at both ends, so that a load which follows
// another is never counted beside it.
func (m *Member) loadMany(ctx context.Context, keys []string) (map[string]string, error) {
	var id int
	if err := m.ledger.Call("Account.Begin", keys, &id); err != nil {
		return nil, err
	}
	select {
	case <-time.After(m.setup.LoadTime):
	case <-ctx.Done():
	}
	values := make(map[string]string, len(keys))
	for _, key := range keys {
		values[key] = m.valueOf(key)
	}
	if err := errors.Join(m.ledger.Call("Account.End", id, nil), ctx.Err()); err != nil {
		return nil, err
	}
	return values, nil
}

// scorer makes calls, each on a goroutine of its own, and tallies them.
type scorer struct {
	running sync.WaitGroup
	mu      sync.Mutex // guards tally
	tally   *Tally
}

func (s *scorer) start(call func(context.Context) error) { s.running.Go(func() { s.score(call) }) }

func (s *scorer) score(call func(context.Context) error) {
	ctx, cancel := context.WithTimeout(context.Background(), sized(4*patience, time.Hour))
	defer cancel()
	began := time.Now()
	err := call(ctx)
	one := Tally{Calls: 1, Slowest: time.Since(began)}
	if err != nil {
		one.Failed, one.Error = 1, err.Error()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.tally.add(one)
}

// play runs a job from its time until its last call returns.
func (j Job) play(tally *Tally, calls func(*scorer)) error {
	s := &scorer{tally: tally}
	time.Sleep(time.Until(j.At))
	calls(s)
	s.running.Wait()
	return nil
}

// awaitTurn sleeps until the nth call is due, whatever became of the earlier ones.
func (j Job) awaitTurn(n int) { time.Sleep(time.Until(j.At.Add(time.Duration(n) * j.Gap))) }

func (m *Member) getting(key string) func(context.Context) error {
	return func(ctx context.Context) error {
		value, err := m.cache.Get(ctx, key)
		if err == nil && value != m.valueOf(key) {
			return fmt.Errorf("%s has the wrong value", key)
		}
		return err
	}
}

// Herd sends Callers at each key in turn.
func (m *Member) Herd(j Job, tally *Tally) error {
	return j.play(tally, func(s *scorer) {
		for n, key := range j.Keys.all() {
			j.awaitTurn(n)
			for range j.Callers {
				s.start(m.getting(key))
			}
		}
	})
}

// Browse reads keys at random.
func (m *Member) Browse(j Job, tally *Tally) error {
	return j.play(tally, func(s *scorer) {
		for n := range int(j.Lasting / j.Gap) {
			j.awaitTurn(n)
			s.start(m.getting(fmt.Sprint(j.Keys.Prefix, rand.IntN(j.Keys.N))))
		}
	})
}

// Churn invalidates the keys in turn.
func (m *Member) Churn(j Job, tally *Tally) error {
	keys := j.Keys.all()
	return j.play(tally, func(s *scorer) {
		for n := range int(j.Lasting / j.Gap) {
			j.awaitTurn(n)
			s.start(func(ctx context.Context) error { return m.cache.Invalidate(ctx, keys[n%len(keys)]) })
		}
	})
}

// Warm is one call of Warm.
func (m *Member) Warm(j Job, tally *Tally) error {
	keys := j.Keys.all()
	return j.play(tally, func(s *scorer) {
		s.score(func(ctx context.Context) error {
			result, err := m.cache.Warm(ctx, slices.Values(keys), herdless.WarmOptions{})
			if err == nil && result.Failed > 0 {
				return fmt.Errorf("%d keys were not warmed", result.Failed)
			}
			return err
		})
	})
}
