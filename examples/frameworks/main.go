// Frameworks serves the products of many tenants from one cache, with Gin, Fiber
// or chi. README.md says how to run it.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store/redisstore"
)

// frameworks has a function for each, which serves until its context ends.
var frameworks = map[string]func(context.Context, net.Listener, *productCache, *database) error{
	"gin": serveGin, "fiber": serveFiber, "chi": serveChi,
}

var (
	framework = flag.String("framework", "gin", "gin, fiber or chi")
	listen    = flag.String("listen", "127.0.0.1:8080", "the address to serve")
	dbURL     = flag.String("db", "", "a postgres:// URL (required)")
	redisURL  = flag.String("redis", "", "a redis:// URL, to share the cache with other instances")
)

const shutdownTimeout = 10 * time.Second

func main() {
	flag.Parse()
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "frameworks:", err)
		os.Exit(1)
	}
}

func run() error {
	serve := frameworks[*framework]
	switch {
	case serve == nil:
		return errors.New("-framework must be gin, fiber or chi")
	case *dbURL == "":
		return errors.New("-db needs a URL, such as postgres://localhost/shop")
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()

	db, err := openDatabase(ctx, *dbURL)
	if err != nil {
		return fmt.Errorf("-db: %w", err)
	}
	defer db.Close()
	cfg := productConfig(db)
	if *redisURL != "" {
		shared, err := redisstore.Open(*redisURL)
		if err != nil {
			return fmt.Errorf("-redis: %w", err)
		}
		defer shared.Close()
		cfg.Store = shared
	}
	listener, err := net.Listen("tcp", *listen)
	if err != nil {
		return fmt.Errorf("-listen: %w", err)
	}
	defer listener.Close()
	products, err := herdless.New(cfg)
	if err != nil {
		return err
	}

	slog.Info("listening", "framework", *framework, "addr", listener.Addr())
	err = serve(ctx, listener, products, db)
	closing, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	return errors.Join(err, products.Close(closing))
}

func serveHTTP(ctx context.Context, listener net.Listener, handler http.Handler) error {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	return serveUntil(ctx, func() error { return server.Serve(listener) }, server.Shutdown)
}

// serveUntil runs a server until ctx ends, and then lets its requests finish.
func serveUntil(ctx context.Context, serve func() error, shutdown func(context.Context) error) error {
	failed := make(chan error, 1)
	go func() { failed <- serve() }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), shutdownTimeout)
	defer cancel()
	return shutdown(ctx)
}
