package main

import (
	"context"
	"encoding/json"
	"net"
	"net/http"

	"github.com/go-chi/chi/v5"
)

// preview is what a change would do.
type preview struct {
	Before Product `json:"before"`
	After  Product `json:"after"`
}

// serveChi reads the cache inside a transaction. Config.Context keeps that from
// the loader, which would otherwise share uncommitted rows with the whole fleet.
func serveChi(ctx context.Context, listener net.Listener, products *productCache, db *database) error {
	router := chi.NewRouter()
	shop := router.With(func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			next.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), tenantKey{}, chi.URLParam(r, "tenant"))))
		})
	})

	shop.Get("/{tenant}/products/{sku}", func(w http.ResponseWriter, r *http.Request) {
		p, err := products.Get(r.Context(), productKey{tenantOf(r.Context()), chi.URLParam(r, "sku")})
		writeJSON(w, p, err)
	})

	shop.Post("/{tenant}/products/{sku}/preview", func(w http.ResponseWriter, r *http.Request) {
		var result preview
		sku := chi.URLParam(r, "sku")
		err := db.DryRun(r.Context(), func(ctx context.Context) (err error) {
			if err := db.Rename(ctx, sku, r.FormValue("name")); err != nil {
				return err
			}
			// The cache has committed rows. To see its own writes, a transaction asks the database.
			result.Before, err = products.Get(ctx, productKey{tenantOf(ctx), sku})
			if err != nil {
				return err
			}
			result.After, err = db.Product(ctx, sku)
			return err
		})
		writeJSON(w, result, err)
	})
	return serveHTTP(ctx, listener, router)
}

func writeJSON[T any](w http.ResponseWriter, body T, err error) {
	if err != nil {
		w.WriteHeader(statusOf(err))
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(body) // fails only if the client has gone
}
