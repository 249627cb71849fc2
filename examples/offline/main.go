// Offline is a client that keeps its cache on disk, so it has something to show
// after a restart, and while its origin is out of reach. From the directory
// examples:
//
//	go run ./offline -serve   # an origin that tells the time
//	go run ./offline          # in another terminal: from the origin
//	go run ./offline          # from disk, with its true age
//
// Stop the origin and wait out the TTL: the client still answers at once. Start
// the origin again, and one run refreshes the cache for the next.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store/sqlitestore"
)

func main() {
	dir, err := os.UserCacheDir()
	if err != nil {
		dir = "."
	}
	var (
		serve = flag.Bool("serve", false, "be the origin instead of the client")
		addr  = flag.String("addr", "127.0.0.1:8099", "the origin's address")
		path  = flag.String("cache", filepath.Join(dir, "herdless-offline", "cache.db"), "the cache file")
		ttl   = flag.Duration("ttl", 10*time.Second, "how long an answer is fresh")
	)
	flag.Parse()

	if *serve {
		fmt.Println("serving on", *addr)
		server := http.Server{Addr: *addr, Handler: http.HandlerFunc(tellTime), ReadHeaderTimeout: time.Minute}
		err = server.ListenAndServe()
	} else {
		err = show(context.Background(), os.Stdout, "http://"+*addr, *path, *ttl)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

// show is one run of the client, from start to exit.
func show(ctx context.Context, out io.Writer, url, path string, ttl time.Duration) (err error) {
	disk, err := sqlitestore.Open(path)
	if err != nil {
		return err
	}
	defer disk.Close()

	pages, err := herdless.New(herdless.Config[string, string]{
		Name:  "page",
		Load:  fetch,
		Store: disk,
		TTL:   ttl,
		// For a month after its TTL, show what there is and refresh behind it.
		StaleWhileRevalidate: 30 * 24 * time.Hour,
		LoadTimeout:          5 * time.Second,
		StoreTimeout:         2 * time.Second, // offline, a slow disk beats no answer
	})
	if err != nil {
		return err
	}
	// Close waits for a refresh that is running, so the next run has its result.
	defer func() { err = errors.Join(err, pages.Close(ctx)) }()

	page, err := pages.GetEntry(ctx, url)
	if err != nil {
		return err
	}
	state := "from disk"
	if page.Source == herdless.FromOrigin {
		state = "from the origin"
	} else if page.Stale {
		state = "from disk, stale"
	}
	_, err = fmt.Fprintf(out, "%q (%s, %v old)\n", page.Value, state, page.Age.Round(time.Second))
	return err
}

func fetch(ctx context.Context, url string) (string, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return "", err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return "", fmt.Errorf("the origin answers with status %d", resp.StatusCode)
	}
	body, err := io.ReadAll(resp.Body)
	return string(body), err
}

func tellTime(w http.ResponseWriter, _ *http.Request) {
	now := time.Now().Format(time.TimeOnly)
	fmt.Println("asked at", now)
	fmt.Fprint(w, "It is ", now)
}
