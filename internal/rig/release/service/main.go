// Service is one instance of a fleet, for the tests that mix releases. It is
// built against every release, so it may use only the API of the oldest.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"math/big"
	"net/http"
	"strings"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/otelherdless"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memcachestore"
	"github.com/herdless/herdless/store/redisstore"
	"github.com/herdless/herdless/store/sqlitestore"
)

var (
	listen   = flag.String("listen", "", "the address to serve")
	storeURL = flag.String("store", "", "a Redis or memcached URL, or a file's path")
	origin   = flag.String("origin", "", "the origin's URL")
)

// page is a struct, so that it passes through the default codec.
type page struct {
	Text  string `json:"text"`
	Price price  `json:"price,omitzero"` // only the page "priced" has one
}

// price has a field whose marshaler has a pointer receiver.
type price struct{ Units big.Int }

func (p page) String() string {
	if p.Price.Units.Sign() == 0 {
		return p.Text
	}
	return p.Text + " at " + p.Price.Units.String()
}

func main() {
	flag.Parse()
	log.Fatal(run())
}

func run() error {
	shared, err := openStore()
	if err != nil {
		return err
	}
	metrics := sdkmetric.NewManualReader()
	telemetry, err := otelherdless.New(otelherdless.Config{MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(metrics))})
	if err != nil {
		return err
	}
	cache, err := herdless.New(herdless.Config[string, page]{
		Name: "page", Store: shared, Load: load, Hooks: telemetry.Hooks(),
		Tags: func(key string, _ page) []string { return []string{"tag-of-" + key} },
		// Nothing expires, refreshes or times out during a test on a busy machine.
		TTL: time.Hour, NotFoundTTL: time.Hour, Beta: herdless.Off, StoreTimeout: 5 * time.Second, LeaseTTL: 20 * time.Second,
	})
	if err != nil {
		return err
	}
	if _, err := telemetry.Observe(cache); err != nil {
		return err
	}

	http.HandleFunc("GET /pages/{key}", func(w http.ResponseWriter, r *http.Request) {
		p, err := cache.Get(r.Context(), r.PathValue("key"))
		answer(w, p.String(), err)
	})
	http.HandleFunc("PUT /pages/{key}", func(w http.ResponseWriter, r *http.Request) {
		answer(w, "", cache.Set(r.Context(), r.PathValue("key"), page{Text: r.FormValue("text")}))
	})
	http.HandleFunc("DELETE /pages/{key}", func(w http.ResponseWriter, r *http.Request) {
		answer(w, "", cache.Invalidate(r.Context(), r.PathValue("key")))
	})
	http.HandleFunc("POST /pages/{key}/expire", func(w http.ResponseWriter, r *http.Request) {
		answer(w, "", cache.Expire(r.Context(), r.PathValue("key")))
	})
	http.HandleFunc("DELETE /tags/{tag}", func(w http.ResponseWriter, r *http.Request) {
		answer(w, "", cache.InvalidateTags(r.Context(), r.PathValue("tag")))
	})
	http.HandleFunc("DELETE /pages", func(w http.ResponseWriter, r *http.Request) {
		answer(w, "", cache.Clear(r.Context()))
	})
	http.HandleFunc("GET /state", func(w http.ResponseWriter, _ *http.Request) {
		text, err := json.Marshal(struct {
			herdless.Stats
			Flights []herdless.Flight
		}{cache.Stats(), cache.Flights(10)})
		answer(w, string(text), err)
	})
	http.HandleFunc("GET /otel", func(w http.ResponseWriter, r *http.Request) {
		var collected metricdata.ResourceMetrics
		err := metrics.Collect(r.Context(), &collected)
		answer(w, describe(collected), err)
	})
	return http.ListenAndServe(*listen, nil)
}

func openStore() (store.Store, error) {
	switch {
	case strings.HasPrefix(*storeURL, "redis://"):
		return redisstore.Open(*storeURL)
	case strings.HasPrefix(*storeURL, "memcached://"):
		return memcachestore.Open(*storeURL)
	default:
		return sqlitestore.Open(*storeURL)
	}
}

func load(ctx context.Context, key string) (page, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, *origin+"/"+key, nil)
	if err != nil {
		return page{}, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return page{}, err
	}
	defer resp.Body.Close()
	switch resp.StatusCode {
	case http.StatusOK:
		text, err := io.ReadAll(resp.Body)
		p := page{Text: string(text)}
		if key == "priced" {
			p.Price.Units.Lsh(big.NewInt(1), 100)
		}
		return p, err
	case http.StatusNotFound:
		return page{}, herdless.ErrNotFound
	default:
		return page{}, errors.New(resp.Status)
	}
}

func answer(w http.ResponseWriter, text string, err error) {
	switch {
	case err == nil:
		fmt.Fprint(w, text)
	case errors.Is(err, herdless.ErrNotFound):
		w.WriteHeader(http.StatusNotFound)
	case errors.Is(err, herdless.ErrLoadFailed):
		w.WriteHeader(http.StatusBadGateway)
	default:
		http.Error(w, err.Error(), http.StatusInternalServerError)
	}
}
