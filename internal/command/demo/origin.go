package demo

import (
	"context"
	"database/sql"
	"database/sql/driver"
	_ "embed" // for the schema
	"encoding/json"
	"errors"
	"iter"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"modernc.org/sqlite"
)

const (
	products = 1000 // their ids start at 0
	poolSize = 10
)

type product struct {
	ID   int64
	Name string
}

//go:embed schema.sql
var schema string

// registerWork adds the SQL function demo_work(nanoseconds, fails). It holds its
// connection as a slow query does, but leaves the processor to the callers.
var registerWork = sync.OnceValue(func() error {
	return sqlite.RegisterScalarFunction("demo_work", 2, func(_ *sqlite.FunctionContext, args []driver.Value) (driver.Value, error) {
		nanoseconds, _ := args[0].(int64)
		time.Sleep(time.Duration(nanoseconds))
		if args[1] != int64(0) {
			return nil, errors.New("the database is down")
		}
		return int64(1), nil
	})
})

// database is a SQLite file behind a small pool of connections.
type database struct {
	pool *sql.DB
	dir  string
}

func openDatabase(ctx context.Context) (*database, error) {
	if err := registerWork(); err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "herdless-demo-")
	if err != nil {
		return nil, err
	}
	pool, err := sql.Open("sqlite", filepath.Join(dir, "origin.db"))
	if err != nil {
		return nil, errors.Join(err, os.Remove(dir))
	}
	pool.SetMaxOpenConns(poolSize)
	pool.SetMaxIdleConns(poolSize)
	db := &database{pool, dir}
	if _, err := pool.ExecContext(ctx, schema, products); err != nil {
		db.close()
		return nil, err
	}
	return db, nil
}

func (db *database) close() {
	db.pool.Close()
	os.RemoveAll(db.dir)
}

// span is a stretch of time, counted from the start of a mode.
type span struct{ from, to time.Duration }

// origin is the database as one mode's fleet sees it. It notes every query,
// from its arrival to its end, which includes the wait for a connection.
type origin struct {
	db       *database
	loadTime time.Duration
	outage   span
	thrashes bool

	mu      sync.Mutex // guards the rest
	left    sync.Cond  // a query has ended
	start   time.Time
	queries []span // by arrival
	open    int
	over    bool // the mode has ended
	peak    int  // the most that were open since takePeak
}

func newOrigin(db *database, loadTime time.Duration, outage span) *origin {
	o := &origin{db: db, loadTime: loadTime, outage: outage}
	o.left.L = &o.mu
	return o
}

// begin starts the clock. A query that came before it is dated zero.
func (o *origin) begin() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.start = time.Now()
}

func (o *origin) began() time.Time {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.start
}

// now needs mu.
func (o *origin) now() time.Duration {
	if o.start.IsZero() {
		return 0
	}
	return time.Since(o.start)
}

func (o *origin) takePeak() (peak int) {
	o.mu.Lock()
	defer o.mu.Unlock()
	peak, o.peak = o.peak, o.open
	return peak
}

// end refuses further queries. While a fleet is closing, one instance can take
// over the load that another has given up, and that is no part of the mode.
func (o *origin) end() {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.over = true
}

// drain waits for the open queries, which would take connections from the next
// mode, and returns all that there were.
func (o *origin) drain() []span {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.open > 0 {
		o.left.Wait()
	}
	return slices.Clone(o.queries)
}

func (o *origin) down() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	now := o.now()
	return o.outage.from <= now && now < o.outage.to
}

// arrive notes a query. It returns nil if the mode has ended.
func (o *origin) arrive() (leave func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.over {
		return nil
	}
	i := len(o.queries)
	o.queries = append(o.queries, span{from: o.now()})
	o.open++
	o.peak = max(o.peak, o.open)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.queries[i].to = o.now()
		o.open--
		o.left.Broadcast()
	}
}

// thrash does a query's work as a database does that is short of memory or fights
// over locks. All of it slows by the ratio of the open queries to the connections.
func (o *origin) thrash(work time.Duration) {
	for work > 0 {
		o.mu.Lock()
		slowdown := max(float64(o.open)/poolSize, 1)
		o.mu.Unlock()
		began := time.Now()
		time.Sleep(min(time.Duration(float64(work)*slowdown), o.loadTime))
		work -= time.Duration(math.Ceil(float64(time.Since(began)) / slowdown))
	}
}

// query returns the products that match a condition on the argument ?3.
func (o *origin) query(ctx context.Context, work time.Duration, condition, argument string) ([]product, error) {
	leave := o.arrive()
	if leave == nil {
		return nil, context.Canceled
	}
	defer leave()
	conn, err := o.db.pool.Conn(ctx)
	if err != nil {
		return nil, err
	}
	defer conn.Close()

	// Once it has a connection, a query runs to its end.
	if o.thrashes {
		o.thrash(work)
		work = 0
	}
	rows, err := conn.QueryContext(context.WithoutCancel(ctx),
		`WITH work AS MATERIALIZED (SELECT demo_work(?1, ?2))
		 SELECT id, name FROM work CROSS JOIN products WHERE `+condition, int64(work), o.down(), argument)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	var found []product
	for rows.Next() {
		var p product
		if err := rows.Scan(&p.ID, &p.Name); err != nil {
			return nil, err
		}
		found = append(found, p)
	}
	return found, rows.Err()
}

func (o *origin) product(ctx context.Context, id int64) (product, error) {
	found, err := o.products(ctx, []int64{id})
	p, ok := found[id]
	if err == nil && !ok {
		err = sql.ErrNoRows
	}
	return p, err
}

// products takes a hundredth of the load time for each key after the first.
func (o *origin) products(ctx context.Context, ids []int64) (map[int64]product, error) {
	list, err := json.Marshal(ids)
	if err != nil {
		return nil, err
	}
	work := o.loadTime + o.loadTime*time.Duration(len(ids)-1)/100
	found, err := o.query(ctx, work, "id IN (SELECT value FROM json_each(?3))", string(list))
	byID := make(map[int64]product, len(found))
	for _, p := range found {
		byID[p.ID] = p
	}
	return byID, err
}

func (o *origin) ids(ctx context.Context) iter.Seq2[int64, error] {
	return func(yield func(int64, error) bool) {
		found, err := o.query(ctx, o.loadTime, "name LIKE ?3", "%")
		if err != nil {
			yield(0, err)
		}
		for _, p := range found {
			if !yield(p.ID, nil) {
				return
			}
		}
	}
}
