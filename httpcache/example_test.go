package httpcache_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/herdless/herdless/httpcache"
)

func ExampleCache_Handler() {
	cache, err := httpcache.New(httpcache.Config{}) // add a Store for a fleet
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close(context.Background())

	site := cache.Handler(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Println("rendering")
		w.Header().Set("Cache-Control", "max-age=60")
		fmt.Fprint(w, "a costly page")
	}))
	for range 2 {
		w := httptest.NewRecorder()
		site.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/", nil))
		fmt.Println(w.Body)
	}
	// Output:
	// rendering
	// a costly page
	// a costly page
}

func ExampleCache_PrivateTransport() {
	// With a sqlitestore as Store, responses outlast the process.
	cache, err := httpcache.New(httpcache.Config{Keep: 30 * 24 * time.Hour})
	if err != nil {
		log.Fatal(err)
	}
	defer cache.Close(context.Background())
	client := &http.Client{Transport: cache.PrivateTransport(nil)}

	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	for range 2 {
		resp, err := client.Get(server.URL)
		if err != nil {
			fmt.Println(err)
			return
		}
		resp.Body.Close()
		fmt.Println(resp.Status)
		server.Close() // the second request is made offline
	}
	// Output:
	// 200 OK
	// 200 OK
}
