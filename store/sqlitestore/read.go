package sqlitestore

import (
	"context"
	"database/sql"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"github.com/herdless/herdless/internal/record"
	"github.com/herdless/herdless/store"
)

// nameOf returns the name of a key's row. No cache's name has a colon, so a
// cache's rows are those from nameOf(cache, "") up to endOf(cache).
func nameOf(cache, key string) []byte { return []byte(cache + ":" + key) }

func endOf(cache string) []byte { return []byte(cache + ";") }

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// checksum ties a value's data to its key. SQLite would not notice a changed
// byte, nor an index that leads to the wrong row.
func checksum(name, data []byte) []byte {
	return binary.BigEndian.AppendUint32(nil, crc32.Update(crc32.Checksum(name, castagnoli), castagnoli, data))
}

// decode returns the record of a row, with checksums as its values' data.
func decode(b []byte) (store.Record, error) {
	r, err := record.Decode(b)
	if err != nil {
		return r, errDamaged
	}
	return r, nil
}

func now() time.Time { return time.Now().Truncate(time.Microsecond) }

// Read implements [store.Store].
func (s *Store) Read(ctx context.Context, q store.Query) ([]store.Snapshot, error) {
	keys := slices.Clone(q.Keys)
	snapshots := make([]store.Snapshot, len(keys))
	err := s.run(ctx, s.readers, func(ctx context.Context, c *conn) error {
		for i, key := range keys {
			if err := s.interrupted(ctx); err != nil {
				return err
			}
			r, err := c.read(nameOf(q.Cache, key))
			if err != nil {
				return err
			}
			now := now()
			snapshots[i] = store.Snapshot{Record: r.At(now), Now: now}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return snapshots, nil
}

// read returns a record with its data. One statement sees one state of the file.
func (c *conn) read(name []byte) (store.Record, error) {
	const query = `SELECT records.record, value, bytes FROM records LEFT JOIN data ON data.record = id WHERE name = ?`
	var (
		encoded, bytes []byte
		id             sql.NullInt64
		data           = map[store.Token][]byte{}
	)
	err := c.each(query, []any{name}, []any{&encoded, &id, &bytes}, func() error {
		data[store.Token(id.Int64)] = bytes
		return nil
	})
	if err != nil || len(data) == 0 {
		return store.Record{}, err
	}
	r, err := decode(encoded)
	for i, v := range r.Values {
		if !slices.Equal(v.Data, checksum(name, data[v.ID])) {
			return store.Record{}, errDamaged
		}
		r.Values[i].Data = data[v.ID]
	}
	return r, err
}

// Leases implements [store.LeaseLister].
func (s *Store) Leases(ctx context.Context, cache string) ([]store.KeyLease, error) {
	const query = `SELECT name, record FROM records WHERE name >= ? AND name < ? AND leased > 0`
	var leases []store.KeyLease
	err := s.run(ctx, s.readers, func(_ context.Context, c *conn) error {
		leases = nil
		var name, encoded []byte
		return c.each(query, []any{nameOf(cache, ""), endOf(cache)}, []any{&name, &encoded}, func() error {
			r, err := decode(encoded)
			now := now()
			if lease := r.At(now).Lease; lease.Token != 0 {
				_, key := split(name)
				leases = append(leases, store.KeyLease{Key: key, Lease: lease, Now: now})
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	return leases, nil
}

// split undoes nameOf.
func split(name []byte) (cache, key string) {
	cache, key, _ = strings.Cut(string(name), ":")
	return cache, key
}
