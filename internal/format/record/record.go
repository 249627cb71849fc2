// Package record is the binary form of a [store.Record], for stores whose
// backend holds plain bytes.
//
// The form is the magic "HR", a version byte, the fields in the order that
// [Append] writes them, and a CRC-32C of all that. Numbers are unsigned
// varints, strings and data have their length in front, and a time is its
// microseconds since the zero time.
package record

import (
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"time"

	"github.com/herdless/herdless/internal/format/varint"
	"github.com/herdless/herdless/store"
)

const (
	magic   = "HR"
	version = 1
)

var (
	errNotRecord = errors.New("herdless: the data is not a record")
	errDamaged   = errors.New("herdless: the record is damaged")

	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	zeroMicros = time.Time{}.UnixMicro()
)

// Append appends the binary form of r to b.
func Append(b []byte, r store.Record) []byte {
	w := writer(append(append(b, magic...), version))

	w.number(uint64(r.Lease.Token))
	w.bytes([]byte(r.Lease.Holder))
	w.time(r.Lease.Since)
	w.time(r.Lease.Deadline)

	w.number(uint64(r.Mark.ID))
	w.number(uint64(r.Mark.Stamp.Epoch))
	w.number(r.Mark.Stamp.Count)
	w.time(r.Mark.Until)

	w.time(r.Announced)

	w.number(uint64(len(r.Values)))
	for _, v := range r.Values {
		w.number(uint64(v.ID))
		w.bytes([]byte(v.Slot))
		w.time(v.Expires)
		w.time(v.Until)
		w.bytes(v.Data)
	}
	return binary.BigEndian.AppendUint32(w, crc32.Checksum(w[len(b):], castagnoli))
}

// Decode returns the record whose binary form is b, or the zero Record and an
// error. The data of its values points into b.
func Decode(b []byte) (store.Record, error) {
	const header = len(magic) + 1
	if len(b) < header+crc32.Size || string(b[:len(magic)]) != magic {
		return store.Record{}, errNotRecord
	}
	if v := b[len(magic)]; v != version {
		return store.Record{}, fmt.Errorf("herdless: the record has format %d, and this program reads format %d", v, version)
	}
	end := len(b) - crc32.Size
	if crc32.Checksum(b[:end], castagnoli) != binary.BigEndian.Uint32(b[end:]) {
		return store.Record{}, errDamaged
	}

	in := reader{varint.NewReader(b[header:end])}
	r := store.Record{
		Lease:     store.Lease{Token: in.token(), Holder: string(in.Bytes()), Since: in.time(), Deadline: in.time()},
		Mark:      store.Mark{ID: in.token(), Stamp: store.Stamp{Epoch: in.token(), Count: in.Uint()}, Until: in.time()},
		Announced: in.time(),
	}
	count := in.Uint()
	if count > store.MaxValues {
		return store.Record{}, errDamaged
	}
	for range count {
		r.Values = append(r.Values, store.Value{ID: in.token(), Slot: string(in.Bytes()), Expires: in.time(), Until: in.time(), Data: in.Bytes()})
	}
	if in.Failed() || len(in.Rest()) > 0 {
		return store.Record{}, errDamaged
	}
	return r, nil
}

type writer []byte

func (w *writer) number(n uint64) { *w = binary.AppendUvarint(*w, n) }

func (w *writer) time(t time.Time) { w.number(uint64(t.UnixMicro() - zeroMicros)) }

func (w *writer) bytes(b []byte) {
	w.number(uint64(len(b)))
	*w = append(*w, b...)
}

type reader struct{ varint.Reader }

func (r *reader) token() store.Token { return store.Token(r.Uint()) }

func (r *reader) time() time.Time {
	micros := int64(r.Uint())
	if micros == 0 {
		return time.Time{}
	}
	return time.UnixMicro(micros + zeroMicros)
}
