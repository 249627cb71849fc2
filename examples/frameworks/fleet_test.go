package main

// Two instances of a service, on real PostgreSQL and Redis, and their clients.

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store/redisstore"
)

const (
	clients  = 16
	patience = 30 * time.Second // bounds every wait and every loop
)

// allKeys has the same SKUs for each tenant. Their texts are of one length, so a
// string whose bytes are reused turns into another valid key.
var allKeys = func() (keys []productKey) {
	for sku := range 10 {
		for tenant := range 4 {
			keys = append(keys, productKey{fmt.Sprint("shop", tenant), fmt.Sprint("sku", sku)})
		}
	}
	return keys
}()

func (k productKey) path() string { return "/" + k.Tenant + "/products/" + k.SKU }

// product returns the key's row at one edition. Each row has its own category.
func (k productKey) product(edition string) Product {
	return Product{k.Tenant, k.SKU, edition + "-" + k.Tenant + "-" + k.SKU, k.Tenant + "-" + k.SKU}
}

type config = herdless.Config[productKey, Product]

type fleet struct {
	t      *testing.T
	db     *database
	redis  *testserver.Server
	client *http.Client
	urls   [2]string
	caches [2]*productCache

	held sync.RWMutex // locked to hold loaders back, before they read their key or context

	mu         sync.Mutex         // guards the fields below
	loads      map[productKey]int // by the tenant and the SKU that the database was asked for
	tenantless int
}

// startFleet starts a fleet with the "old" edition in the table. Unless adjust says
// otherwise, nothing expires or refreshes, so that the count of loads is exact.
func startFleet(t *testing.T, db *database, framework string, adjust func(*config)) *fleet {
	f := &fleet{
		t: t, db: db, redis: testserver.Redis(t), loads: map[productKey]int{},
		client: &http.Client{Timeout: patience, Transport: &http.Transport{MaxIdleConnsPerHost: clients}},
	}
	f.check(db.exec(t.Context(), "DELETE FROM tenant_products"))
	f.write("old")
	for i := range f.urls {
		cfg := f.counting(productConfig(db))
		cfg.TTL, cfg.Beta, cfg.Jitter, cfg.RefreshAhead = time.Hour, herdless.Off, herdless.Off, nil
		cfg.StoreTimeout, cfg.LeaseTTL = 5*time.Second, 20*time.Second // for a busy machine
		if adjust != nil {
			adjust(&cfg)
		}
		f.urls[i], f.caches[i] = f.startInstance(framework, cfg)
	}
	f.eventually("both instances hear notices", func() bool { return f.caches[0].Stats().Listening && f.caches[1].Stats().Listening })
	return f
}

func (f *fleet) startInstance(framework string, cfg config) (url string, cache *productCache) {
	shared, err := redisstore.Open(f.redis.URL())
	f.check(err)
	f.t.Cleanup(func() { shared.Close() })
	cfg.Store = shared
	cache, err = herdless.New(cfg)
	f.check(err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.check(err)

	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error)
	go func() { served <- frameworks[framework](ctx, listener, cache, f.db) }()
	f.t.Cleanup(func() {
		f.client.CloseIdleConnections()
		stop()
		f.check(<-served)
		f.check(cache.Close(context.Background()))
	})
	return "http://" + listener.Addr().String(), cache
}

func (f *fleet) counting(cfg config) config {
	load, loadMany := cfg.Load, cfg.LoadMany
	cfg.Load = func(ctx context.Context, key productKey) (Product, error) {
		f.count(ctx, key)
		return load(ctx, key)
	}
	cfg.LoadMany = func(ctx context.Context, keys []productKey) (map[productKey]Product, error) {
		f.count(ctx, keys...)
		return loadMany(ctx, keys)
	}
	return cfg
}

func (f *fleet) count(ctx context.Context, keys ...productKey) {
	f.held.RLock()
	defer f.held.RUnlock()
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, key := range keys {
		if tenantOf(ctx) == "" {
			f.tenantless++
			continue
		}
		f.loads[productKey{strings.Clone(tenantOf(ctx)), strings.Clone(key.SKU)}]++
	}
}

func (f *fleet) counts() (loads map[productKey]int, tenantless int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	return maps.Clone(f.loads), f.tenantless
}

// wantLoads checks how often each key was loaded, and that nothing else was.
func (f *fleet) wantLoads(least, most int) {
	f.t.Helper()
	loads, tenantless := f.counts()
	for _, key := range allKeys {
		if n := loads[key]; n < least || n > most {
			f.t.Errorf("%v was loaded %d times, want %d to %d", key, n, least, most)
		}
		delete(loads, key)
	}
	if len(loads) > 0 || tenantless > 0 {
		f.t.Errorf("the database was also asked for %v, and %d times with no tenant", loads, tenantless)
	}
}

// write puts an edition of every row in the database, and tells no cache.
func (f *fleet) write(edition string) {
	for _, key := range allKeys {
		p := key.product(edition)
		f.check(f.db.exec(f.t.Context(),
			"INSERT INTO tenant_products VALUES ($1, $2, $3, $4) ON CONFLICT (tenant, sku) DO UPDATE SET name = $3", p.Tenant, p.SKU, p.Name, p.Category))
	}
}

// herd has many clients call request for every key, in each round. The rounds
// take turns at the instances. It ends the test if any call returns an error.
func (f *fleet) herd(rounds int, request func(url string, key productKey) error) {
	f.t.Helper()
	var running sync.WaitGroup
	total, deadline := rounds*len(allKeys), time.Now().Add(patience)
	failures := make(chan error, total)
	for client := range clients {
		running.Go(func() {
			for i := client; i < total; i += clients {
				if time.Now().After(deadline) {
					failures <- context.DeadlineExceeded
					return
				}
				// Neighbouring requests are for one key, so that they miss together.
				if err := request(f.urls[i%rounds%2], allKeys[i/rounds]); err != nil {
					failures <- err
				}
			}
		})
	}
	running.Wait()
	if n := len(failures); n > 0 {
		f.t.Fatalf("%d of %d answers were wrong, such as: %v", n, total, <-failures)
	}
}

// reads returns a request for herd that wants one edition.
func (f *fleet) reads(edition string) func(string, productKey) error {
	return func(url string, key productKey) error {
		return f.expect("GET "+url+key.path(), http.StatusOK, key.product(edition))
	}
}

// expect makes a request such as "GET url". It compares the body with the JSON
// of want, unless that is nil.
func (f *fleet) expect(request string, status int, want any) error {
	method, url, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, url, nil)
	if err != nil {
		return err
	}
	resp, err := f.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	if err != nil {
		return err
	}
	wantBody, _ := json.Marshal(want)
	if resp.StatusCode != status || want != nil && strings.TrimSpace(string(body)) != string(wantBody) {
		return fmt.Errorf("%s: got %d %s, want %d %s", request, resp.StatusCode, body, status, wantBody)
	}
	return nil
}

// await waits until what each instance has for each key satisfies holds. It loads nothing.
func (f *fleet) await(what string, holds func(key productKey, entry herdless.Entry[Product], found bool) bool) {
	f.t.Helper()
	for _, cache := range f.caches {
		for _, key := range allKeys {
			f.eventually(fmt.Sprint(key, " ", what), func() bool {
				entry, found, err := cache.Peek(f.t.Context(), key)
				return err == nil && holds(key, entry, found)
			})
		}
	}
}

func (f *fleet) awaitEdition(edition string) {
	f.t.Helper()
	f.await("is "+edition, func(key productKey, e herdless.Entry[Product], _ bool) bool { return e.Value == key.product(edition) })
}

func (f *fleet) awaitGone() {
	f.t.Helper()
	f.await("is gone", func(_ productKey, _ herdless.Entry[Product], found bool) bool { return !found })
}

func (f *fleet) eventually(what string, holds func() bool) {
	f.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			f.t.Fatal("gave up waiting until " + what)
		}
	}
}

func (f *fleet) check(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}
