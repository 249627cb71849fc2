package main

// The origin. Like many data layers, it takes the tenant and the transaction
// from the context.

import (
	"context"
	"database/sql"
	_ "embed"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
)

//go:embed schema.sql
var schema string

type (
	tenantKey struct{}
	txKey     struct{}
)

func tenantOf(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

// database has a pool of its own for transactions. A request that holds one may
// wait for a load, and so must not take the last connection from the loader.
type database struct{ pool, transactions *sql.DB }

func openDatabase(ctx context.Context, url string) (*database, error) {
	config, err := pgx.ParseConfig(url)
	if err != nil { // which may quote the password
		return nil, errors.New("the PostgreSQL URL is malformed, or has a bad parameter")
	}
	open := func() *sql.DB {
		pool := stdlib.OpenDB(*config)
		pool.SetMaxOpenConns(8)
		pool.SetMaxIdleConns(8)
		return pool
	}
	db := &database{open(), open()}
	if _, err := db.pool.ExecContext(ctx, schema); err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return db, nil
}

func (db *database) Close() error { return errors.Join(db.pool.Close(), db.transactions.Close()) }

// DryRun calls do with a transaction in its context, and rolls that back.
func (db *database) DryRun(ctx context.Context, do func(context.Context) error) error {
	tx, err := db.transactions.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	err = do(context.WithValue(ctx, txKey{}, tx))
	return errors.Join(err, tx.Rollback())
}

type querier interface {
	QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	ExecContext(context.Context, string, ...any) (sql.Result, error)
}

func (db *database) in(ctx context.Context) querier {
	if tx, ok := ctx.Value(txKey{}).(*sql.Tx); ok {
		return tx
	}
	return db.pool
}

func (db *database) Product(ctx context.Context, sku string) (Product, error) {
	found, err := db.Products(ctx, []string{sku})
	if err != nil {
		return Product{}, err
	}
	if len(found) == 0 {
		return Product{}, sql.ErrNoRows
	}
	return found[0], nil
}

func (db *database) Products(ctx context.Context, skus []string) (found []Product, err error) {
	rows, err := db.in(ctx).QueryContext(ctx,
		"SELECT tenant, sku, name, category FROM tenant_products WHERE tenant = $1 AND sku = ANY($2)", tenantOf(ctx), skus)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var p Product
		if err := rows.Scan(&p.Tenant, &p.SKU, &p.Name, &p.Category); err != nil {
			return nil, err
		}
		found = append(found, p)
	}
	return found, rows.Err()
}

func (db *database) Create(ctx context.Context, p Product) error {
	return db.exec(ctx, "INSERT INTO tenant_products VALUES ($1, $2, $3, $4)", p.Tenant, p.SKU, p.Name, p.Category)
}

func (db *database) Rename(ctx context.Context, sku, name string) error {
	return db.exec(ctx, "UPDATE tenant_products SET name = $3 WHERE tenant = $1 AND sku = $2", tenantOf(ctx), sku, name)
}

func (db *database) DeleteCategory(ctx context.Context, category string) error {
	return db.exec(ctx, "DELETE FROM tenant_products WHERE tenant = $1 AND category = $2", tenantOf(ctx), category)
}

func (db *database) exec(ctx context.Context, query string, args ...any) error {
	_, err := db.in(ctx).ExecContext(ctx, query, args...)
	return err
}
