package varint_test

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/herdless/herdless/internal/format/varint"
)

func TestFieldsAreReadInOrderAndEveryCutFails(t *testing.T) {
	data := append(binary.AppendVarint(binary.AppendUvarint(nil, 300), 70), "\x02hi!"...)
	for end := range len(data) + 1 {
		r := varint.NewReader(data[:end])
		u, i, text, last := r.Uint(), r.Int(70), r.Bytes(), r.Fixed(1)
		if r.Failed() != (end < len(data)) {
			t.Errorf("with %d of %d bytes, Failed is %v", end, len(data), r.Failed())
		}
		if end == len(data) && (u != 300 || i != 70 || string(text) != "hi" || cap(text) != 2 || string(last) != "!") {
			t.Errorf("read %d, %d, %q with room for %d, and %q", u, i, text, cap(text), last)
		}
	}
}

func TestOnlyZerosFollowABadNumber(t *testing.T) {
	for name, data := range map[string][]byte{
		"negative":       binary.AppendVarint(nil, -1),
		"over the limit": binary.AppendVarint(nil, 11),
		"over 64 bits":   bytes.Repeat([]byte{0xff}, 10),
	} {
		r := varint.NewReader(append(data, 7, 7))
		if bad, next := r.Int(10), r.Uint(); bad != 0 || next != 0 || !r.Failed() {
			t.Errorf("%s: read %d and %d, and Failed is %v", name, bad, next, r.Failed())
		}
	}
}
