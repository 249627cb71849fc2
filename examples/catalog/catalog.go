package main

// Everything that the service knows about caching.

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

// Product is a row joined with its category, so a change to either outdates it.
type Product struct {
	ID              int64  `json:"id"`
	Name            string `json:"name"`
	Category        string `json:"category"`
	PriceCents      int64  `json:"price_cents"`
	DiscountPercent int64  `json:"discount_percent"`
}

// origin is the database. What does not exist is sql.ErrNoRows.
type origin interface {
	Product(ctx context.Context, id int64) (Product, error)
	Products(ctx context.Context, ids []int64) (map[int64]Product, error)
	BestSellers(ctx context.Context, n int) ([]int64, error)
	SetPrice(ctx context.Context, id, cents int64) error
	SetDiscount(ctx context.Context, category string, percent int64) error
}

const (
	warmProducts = 200
	writeTimeout = 5 * time.Second
)

type catalog struct {
	db       origin
	products *herdless.Cache[int64, Product]
	log      *slog.Logger
}

// newCatalog takes a nil store for an instance that runs alone.
func newCatalog(db origin, shared store.Store, log *slog.Logger) (*catalog, error) {
	products, err := herdless.New(herdless.Config[int64, Product]{
		Name:     "product",
		Version:  "1", // change it with Product's fields
		Load:     db.Product,
		LoadMany: db.Products,
		NotFound: sql.ErrNoRows,
		Tags:     func(_ int64, p Product) []string { return []string{categoryTag(p.Category)} },

		TTL:                  5 * time.Minute,
		StaleWhileRevalidate: time.Minute,
		StaleIfError:         time.Hour,
		MaxLoads:             maxConns - 4, // leaves connections for writes

		Store:  shared,
		Logger: log,
	})
	if err != nil {
		return nil, err
	}
	return &catalog{db: db, products: products, log: log}, nil
}

func categoryTag(category string) string { return "category:" + category }

// warm loads the best sellers. Instances that start together share the work.
func (c *catalog) warm(ctx context.Context) (herdless.WarmResult, error) {
	ids, err := c.db.BestSellers(ctx, warmProducts)
	if err != nil {
		return herdless.WarmResult{}, err
	}
	return c.products.Warm(ctx, slices.Values(ids), herdless.WarmOptions{})
}

func (c *catalog) setPrice(ctx context.Context, id, cents int64) error {
	return c.write(ctx,
		func(ctx context.Context) error { return c.db.SetPrice(ctx, id, cents) },
		func(ctx context.Context) error { return c.products.Invalidate(ctx, id) })
}

func (c *catalog) setDiscount(ctx context.Context, category string, percent int64) error {
	return c.write(ctx,
		func(ctx context.Context) error { return c.db.SetDiscount(ctx, category, percent) },
		func(ctx context.Context) error { return c.products.InvalidateTags(ctx, categoryTag(category)) })
}

// write changes the database first and invalidates second. A client that hangs
// up must not come between the two.
func (c *catalog) write(ctx context.Context, update, invalidate func(context.Context) error) error {
	ctx = context.WithoutCancel(ctx)
	limited, cancel := context.WithTimeout(ctx, writeTimeout)
	defer cancel()
	updateErr := update(limited)

	// Also after an error: the update may have committed, and its reply been lost.
	err := invalidate(ctx)
	if errors.Is(err, herdless.ErrStoreUnavailable) {
		c.log.Warn("the invalidation holds here, and reaches the fleet when the store is back", "error", err)
		err = nil
	}
	return errors.Join(updateErr, err)
}
