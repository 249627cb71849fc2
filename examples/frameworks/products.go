package main

// The cache, which is the same for every framework.

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/herdless/herdless"
)

// Product is a row of one tenant.
type Product struct {
	Tenant   string `json:"tenant"`
	SKU      string `json:"sku"`
	Name     string `json:"name"`
	Category string `json:"category"`
}

// productKey has all that decides the value: two tenants may use the same SKU.
type productKey struct{ Tenant, SKU string }

type productCache = herdless.Cache[productKey, Product]

func productConfig(db *database) herdless.Config[productKey, Product] {
	return herdless.Config[productKey, Product]{
		Name:                 "tenant-product",
		TTL:                  time.Minute,
		StaleWhileRevalidate: time.Minute,
		RefreshAhead:         &herdless.RefreshAhead[productKey]{},
		NotFound:             sql.ErrNoRows,
		Tags:                 func(_ productKey, p Product) []string { return []string{p.Category} },

		// The database takes the tenant from the context, so a load keeps that.
		// It keeps nothing else: not the request, and not its transaction.
		Context: herdless.KeepValues(tenantKey{}),

		Load: func(ctx context.Context, key productKey) (Product, error) {
			return db.Product(ctx, key.SKU)
		},
		LoadMany: func(ctx context.Context, keys []productKey) (map[productKey]Product, error) {
			var skus []string
			for _, key := range keys {
				skus = append(skus, key.SKU)
			}
			rows, err := db.Products(ctx, skus)
			found := map[productKey]Product{}
			for _, p := range rows {
				found[productKey{p.Tenant, p.SKU}] = p
			}
			return found, err
		},
	}
}

// statusOf returns the HTTP status for an error of the cache or the database.
func statusOf(err error) int {
	switch {
	case err == nil:
		return http.StatusOK
	case errors.Is(err, sql.ErrNoRows):
		return http.StatusNotFound
	case errors.Is(err, herdless.ErrStoreUnavailable):
		return http.StatusAccepted // the write is done, and its invalidation will be replayed
	default:
		slog.Error("a request failed", "error", err)
		return http.StatusInternalServerError
	}
}
