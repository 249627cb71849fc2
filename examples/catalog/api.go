package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/herdless/herdless"
)

const (
	readTimeout = 2 * time.Second // ends a caller's wait; the load runs on
	maxBatch    = 100
)

// badRequest is an error whose text is meant for the client.
type badRequest string

func (e badRequest) Error() string { return string(e) }

func (c *catalog) api() http.Handler {
	mux := http.NewServeMux()
	mux.Handle("GET /products/{id}", c.handle(c.getProduct))
	mux.Handle("GET /products", c.handle(c.getProducts))
	mux.Handle("PUT /products/{id}/price_cents", c.handle(c.putPrice))
	mux.Handle("PUT /categories/{name}/discount_percent", c.handle(c.putDiscount))
	return mux
}

// handle sets the deadline, and turns errors into statuses.
func (c *catalog) handle(serve func(http.ResponseWriter, *http.Request) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), readTimeout)
		defer cancel()
		err := serve(w, r.WithContext(ctx))
		switch bad, isBad := errors.AsType[badRequest](err); {
		case err == nil || r.Context().Err() != nil:
		case isBad:
			http.Error(w, string(bad), http.StatusBadRequest)
		case errors.Is(err, sql.ErrNoRows):
			http.Error(w, "not found", http.StatusNotFound)
		case errors.Is(err, herdless.ErrLoadFailed), errors.Is(err, herdless.ErrOverloaded), errors.Is(err, context.DeadlineExceeded):
			c.log.Warn("the database is failing or slow", "path", r.URL.Path, "error", err)
			w.Header().Set("Retry-After", "1")
			http.Error(w, "try again shortly", http.StatusServiceUnavailable)
		default:
			c.log.Error("request failed", "path", r.URL.Path, "error", err)
			http.Error(w, "internal error", http.StatusInternalServerError)
		}
	}
}

func (c *catalog) getProduct(w http.ResponseWriter, r *http.Request) error {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return err
	}
	entry, err := c.products.GetEntry(r.Context(), id)
	if err != nil {
		return err
	}
	w.Header().Set("X-Source", entry.Source.String())
	return writeJSON(w, entry.Value)
}

// getProducts answers in the order asked, and leaves out what does not exist.
func (c *catalog) getProducts(w http.ResponseWriter, r *http.Request) error {
	var ids []int64
	for text := range strings.SplitSeq(r.URL.Query().Get("ids"), ",") {
		id, err := parseID(text)
		ids = append(ids, id)
		if err != nil || len(ids) > maxBatch {
			return badRequest(fmt.Sprintf("ids must be 1 to %d whole numbers, as in ?ids=1,2,3", maxBatch))
		}
	}
	found, err := c.products.GetMany(r.Context(), ids)
	if err != nil {
		return err
	}
	products := []Product{}
	for _, id := range ids {
		if p, ok := found[id]; ok {
			products = append(products, p)
		}
	}
	return writeJSON(w, products)
}

func (c *catalog) putPrice(w http.ResponseWriter, r *http.Request) error {
	id, err := parseID(r.PathValue("id"))
	if err != nil {
		return err
	}
	cents, err := readNumber(w, r, 100_000_000)
	if err != nil {
		return err
	}
	if err := c.setPrice(r.Context(), id, cents); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func (c *catalog) putDiscount(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("name")
	if len(name) > 100 || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return badRequest("a category's name is text of at most 100 bytes")
	}
	percent, err := readNumber(w, r, 100)
	if err != nil {
		return err
	}
	if err := c.setDiscount(r.Context(), name, percent); err != nil {
		return err
	}
	w.WriteHeader(http.StatusNoContent)
	return nil
}

func parseID(text string) (int64, error) {
	id, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return 0, badRequest("an id is a whole number")
	}
	return id, nil
}

func readNumber(w http.ResponseWriter, r *http.Request, most int64) (int64, error) {
	body, readErr := io.ReadAll(http.MaxBytesReader(w, r.Body, 64))
	n, err := strconv.ParseInt(strings.TrimSpace(string(body)), 10, 64)
	if readErr != nil || err != nil || n < 0 || n > most {
		return 0, badRequest(fmt.Sprintf("the body must be a whole number from 0 to %d", most))
	}
	return n, nil
}

func writeJSON[T any](w http.ResponseWriter, v T) error {
	w.Header().Set("Content-Type", "application/json")
	return json.NewEncoder(w).Encode(v)
}
