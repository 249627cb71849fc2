package sqlitestore

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// The cost of a transaction is a generous estimate of the bytes that it adds to
// the log, and so of what it can add to the database.
const (
	baseCost = 32 * pageSize // of any transaction
	rowCost  = 16 * pageSize // of changing one record, its indexes and its notice
)

// budget splits the byte budget between the database and its log. Before each
// transaction, [Store.write] makes sure that both have room for its cost.
type budget struct {
	pages       int64 // of the database
	log         int64 // bytes
	transaction int64 // the most that one may cost, not counting a single large value
	value       int   // bytes
	notices     int64 // bytes of the latest notices that are kept
}

func newBudget(o options) (budget, error) {
	const (
		least        = 4 << 20
		largestValue = 512 << 20 // well below SQLite's own limit
	)
	if o.maxBytes < least {
		return budget{}, fmt.Errorf("herdless: WithMaxBytes is %d, and must be at least %d (4 MiB)", o.maxBytes, least)
	}
	if o.maxValueSize < 1 || o.maxValueSize > largestValue {
		return budget{}, fmt.Errorf("herdless: WithMaxValueSize is %d, and must be from 1 to %d (512 MiB)", o.maxValueSize, largestValue)
	}
	b := budget{
		transaction: min(o.maxBytes/16, 4<<20),
		value:       int(min(int64(o.maxValueSize), o.maxBytes/8)),
		notices:     min(o.maxBytes/32, 2<<20),
	}
	b.log = 2*b.transaction + dataCost(b.value)
	index := b.log/256 + 32<<10
	b.pages = min((o.maxBytes-b.log-index)/pageSize, 1<<32-2)
	return b, nil
}

// dataCost adds the headers of pages and log frames to a size.
func dataCost(size int) int64 { return int64(size) + int64(size)/32 }

// rows returns how many records one transaction may remove.
func (b budget) rows() int64 { return (b.transaction - baseCost) / rowCost }

// pragmas has SQLite empty the log in good time, so that few writes have to wait for that.
func (b budget) pragmas() string {
	return fmt.Sprintf("PRAGMA max_page_count = %d; PRAGMA wal_autocheckpoint = %d; PRAGMA journal_size_limit = %d;",
		b.pages, b.transaction/pageSize, b.transaction*5/4)
}

var errNoRoom = errors.New("the byte budget has no room for the write: raise WithMaxBytes")

// write runs change in a transaction that keeps to the budget, after evicting
// what it must.
func (s *Store) write(ctx context.Context, c *conn, cost int64, change func() error) error {
	for {
		fits := false
		err := s.transact(c, cost, func() (err error) {
			fits, err = s.hasRoom(c, cost)
			if err != nil || !fits {
				return err
			}
			return change()
		})
		if err != nil || fits {
			return err
		}
		if err := s.transact(c, s.budget.transaction, func() error { return s.evict(c, cost) }); err != nil {
			return err
		}
		if err := s.interrupted(ctx); err != nil {
			return err
		}
	}
}

// transact runs change in a transaction, once the log has room for its cost.
func (s *Store) transact(c *conn, cost int64, change func() error) error {
	if _, err := c.exec("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	// Only under the write lock can no other process add to the log.
	if sizeOf(s.path+logSuffix)+cost > s.budget.log {
		c.rollBack()
		if err := c.emptyLog(); err != nil {
			return err
		}
		if _, err := c.exec("BEGIN IMMEDIATE"); err != nil {
			return err
		}
		if size := sizeOf(s.path + logSuffix); size > 0 && size+cost > s.budget.log {
			c.rollBack()
			return errLocked
		}
	}
	err := change()
	if err == nil {
		_, err = c.exec("COMMIT")
	}
	if err != nil {
		c.rollBack()
		return err
	}
	s.writes.Beat()
	return nil
}

func (c *conn) rollBack() {
	_, _ = c.exec("ROLLBACK") // fails if the error before it has already rolled back
}

// emptyLog moves the log into the database, unless a reader still needs it.
func (c *conn) emptyLog() error {
	var busy, frames, moved int64
	if err := c.each("PRAGMA wal_checkpoint(TRUNCATE)", nil, []any{&busy, &frames, &moved}, nil); err != nil || busy == 0 {
		return err
	}
	return errLocked
}

func (c *conn) pages() (all, free int64, err error) {
	all, err = c.number("PRAGMA page_count")
	if err != nil {
		return 0, 0, err
	}
	free, err = c.number("PRAGMA freelist_count")
	return all, free, err
}

func (s *Store) hasRoom(c *conn, cost int64) (bool, error) {
	all, free, err := c.pages()
	return all-free+cost/pageSize <= s.budget.pages, err
}

// The order of eviction. Each statement removes one record, at the time ?1.
const (
	evictRunOut   = `DELETE FROM records WHERE id = (SELECT id FROM records WHERE until <= ?1 LIMIT 1)`
	evictOldest   = `DELETE FROM records WHERE id = (SELECT id FROM records WHERE leased <= ?1 ORDER BY wanted LIMIT 1)`
	evictAnything = `DELETE FROM records WHERE id = (SELECT id FROM records WHERE leased > ?1 ORDER BY wanted LIMIT 1)`
)

// evict removes records until there is room for cost, or it has done as much as
// one transaction may.
func (s *Store) evict(c *conn, cost int64) error {
	order := []string{evictRunOut, evictOldest, evictAnything}
	now := time.Now().UnixMicro()
	for left := s.budget.rows(); left > 0; {
		// With a row to spare, so that not every write has to evict.
		if fits, err := s.hasRoom(c, cost+rowCost); err != nil || fits {
			return err
		}
		removed, err := c.changes(order[0], now)
		switch {
		case err != nil:
			return err
		case removed > 0:
			left--
		case len(order) > 1:
			order = order[1:]
		case left == s.budget.rows():
			return errNoRoom
		default:
			return nil
		}
	}
	return nil
}

func (c *conn) changes(query string, args ...any) (int64, error) {
	result, err := c.exec(query, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}
