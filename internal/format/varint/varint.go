// Package varint reads the fields of the stored formats: varints, and bytes
// with their length in front.
package varint

import "encoding/binary"

// Reader takes fields from the front of its data. After a field that is cut
// short or out of range it yields only zeros, so a caller checks Failed once.
type Reader struct {
	rest   []byte
	failed bool
}

// NewReader returns a Reader of data. The slices that it yields point into data.
func NewReader(data []byte) Reader { return Reader{rest: data} }

// Failed reports whether any field could not be read.
func (r *Reader) Failed() bool { return r.failed }

// Rest returns what has not been read.
func (r *Reader) Rest() []byte { return r.rest }

// Uint reads an unsigned varint.
func (r *Reader) Uint() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Int reads a signed varint, which must be from zero to limit.
func (r *Reader) Int(limit int64) int64 {
	n, size := binary.Varint(r.rest)
	if size <= 0 || n < 0 || n > limit {
		r.fail()
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

// Bytes reads a length, and then that many bytes.
func (r *Reader) Bytes() []byte { return r.Fixed(r.Uint()) }

// Fixed reads n bytes. Appending to them does not overwrite the next field.
func (r *Reader) Fixed(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.fail()
		return nil
	}
	b := r.rest[:n:n]
	r.rest = r.rest[n:]
	return b
}

func (r *Reader) fail() { r.rest, r.failed = nil, true }
