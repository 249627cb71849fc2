package sqlitestore

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"
)

// conn is one SQLite connection, used by one goroutine at a time. Its
// statements take no context: each is short, and none waits for a lock.
type conn struct {
	file  os.FileInfo // what the path led to when it was opened
	db    *sql.DB
	sql   *sql.Conn
	stmts map[string]*sql.Stmt

	version int64 // the last data_version that it saw
}

// dial opens a file that exists. The params are those of a SQLite URI.
func dial(path, params string) (*conn, error) {
	file, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	os.SameFile(file, file) // Windows looks up a file's identity at the first comparison

	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: params}
	if strings.HasPrefix(path, `\\`) {
		uri.Path = filepath.ToSlash(path)
	}
	connector, err := sqlite.NewConnector(uri.String())
	if err != nil {
		return nil, err
	}
	c := &conn{file: file, db: sql.OpenDB(connector), stmts: map[string]*sql.Stmt{}}
	c.sql, err = c.db.Conn(context.Background())
	if err != nil {
		return nil, errors.Join(err, c.db.Close())
	}
	return c, nil
}

func (c *conn) close() (err error) {
	for _, stmt := range c.stmts {
		_ = stmt.Close() // it could only repeat the error of its last run
	}
	return errors.Join(c.sql.Close(), c.db.Close())
}

// prepareToWrite fails if SQLite has quietly opened the file read-only.
//
// It also keeps the log and its index in place at close. Without them a disk
// that has since become full or read-only could not be shared, and a late close
// of a replaced file could delete those of its successor.
func (c *conn) prepareToWrite() error {
	return c.sql.Raw(func(raw any) error {
		driver, ok := raw.(interface {
			sqlite.FileControl
			IsReadOnly(schema string) (bool, error)
		})
		if !ok {
			return errors.New("this version of modernc.org/sqlite is not supported")
		}
		if readOnly, _ := driver.IsReadOnly("main"); readOnly { // fails only for an unknown schema
			return errReadOnly
		}
		_, err := driver.FileControlPersistWAL("main", 1)
		return err
	})
}

// script runs statements that are not worth keeping prepared.
func (c *conn) script(statements string) error {
	_, err := c.sql.ExecContext(context.Background(), statements)
	return err
}

func (c *conn) prepare(query string) (*sql.Stmt, error) {
	if stmt := c.stmts[query]; stmt != nil {
		return stmt, nil
	}
	stmt, err := c.sql.PrepareContext(context.Background(), query)
	if err == nil {
		c.stmts[query] = stmt
	}
	return stmt, err
}

func (c *conn) exec(query string, args ...any) (sql.Result, error) {
	stmt, err := c.prepare(query)
	if err != nil {
		return nil, err
	}
	return stmt.Exec(args...)
}

// each scans every row of a query into the columns, and then calls row, if set.
func (c *conn) each(query string, args, columns []any, row func() error) error {
	stmt, err := c.prepare(query)
	if err != nil {
		return err
	}
	rows, err := stmt.Query(args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(columns...); err != nil {
			return errors.Join(errDamaged, err) // a column of the wrong type
		}
		if row != nil {
			if err := row(); err != nil {
				return err
			}
		}
	}
	return rows.Err()
}

// number returns the result of a query with one integer column.
func (c *conn) number(query string) (n int64, err error) {
	err = c.each(query, nil, []any{&n}, nil)
	return n, err
}
