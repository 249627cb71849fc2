package httpcache

import (
	"encoding/binary"
	"errors"
	"maps"
	"net/http"
	"slices"
	"time"
)

// format is the first byte of a stored response. It is the Cache's Version
// too, so programs with different formats keep their responses apart.
const format = '1'

var errCorrupt = errors.New("herdless: the stored HTTP response is corrupt or of another format")

// codec writes a response as varints and length-prefixed strings, in the order
// of Marshal. JSON would change field values that are not UTF-8.
type codec struct{}

func (codec) Marshal(r *response) ([]byte, error) {
	w := writer(make([]byte, 0, 512+len(r.body)))
	w = append(w, format)
	w.number(uint64(r.kind))
	w.number(uint64(r.status))
	for _, d := range r.durations() {
		w.number(uint64(*d))
	}
	var bits uint64
	for i, flag := range r.flags() {
		if *flag {
			bits |= 1 << i
		}
	}
	w.number(bits)
	w.number(uint64(r.failures))
	w.number(r.generation)
	w.texts(r.vary)
	if len(r.vary) > 0 {
		w = append(w, r.variant[:]...)
	}
	names := slices.Sorted(maps.Keys(r.header))
	w.texts(names)
	for _, name := range names {
		w.texts(r.header[name])
	}
	w.number(uint64(len(r.body)))
	return append(w, r.body...), nil
}

func (codec) Unmarshal(data []byte) (*response, error) {
	in := reader{rest: data}
	if version := in.bytes(1); in.bad || version[0] != format {
		return nil, errCorrupt
	}
	r := &response{kind: kind(in.number()), status: int(in.number()), header: http.Header{}}
	for _, d := range r.durations() {
		*d = time.Duration(in.number())
	}
	bits := in.number()
	for i, flag := range r.flags() {
		*flag = bits&(1<<i) != 0
	}
	r.failures = int(in.number())
	r.generation = in.number()
	if r.vary = in.texts(); len(r.vary) > 0 {
		copy(r.variant[:], in.bytes(uint64(len(r.variant))))
	}
	for _, name := range in.texts() {
		r.header[name] = in.texts()
	}
	r.body = slices.Clone(in.bytes(in.number()))

	marker := r.kind == unshared || r.kind == oversize
	if in.bad || len(in.rest) > 0 || r.kind < reusable || r.kind > oversize || !marker && (r.status < 200 || r.status > 999) {
		return nil, errCorrupt
	}
	return r, nil
}

func (r *response) durations() []*time.Duration {
	return []*time.Duration{&r.age, &r.lifetime, &r.whileRefreshing, &r.whileFailing, &r.whileDown}
}

// flags may grow at the end, since a reader ignores the bits that it does not know.
func (r *response) flags() []*bool {
	return []*bool{&r.public, &r.credentialed, &r.unreachable, &r.authorized, &r.revised, &r.guestsOnly}
}

type writer []byte

func (w *writer) number(n uint64) { *w = binary.AppendUvarint(*w, n) }

func (w *writer) texts(list []string) {
	w.number(uint64(len(list)))
	for _, s := range list {
		w.number(uint64(len(s)))
		*w = append(*w, s...)
	}
}

// reader gives zero values once it has run out, and remembers that it did.
type reader struct {
	rest []byte
	bad  bool
}

func (r *reader) bytes(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.bad = nil, true
		return nil
	}
	b := r.rest[:n]
	r.rest = r.rest[n:]
	return b
}

func (r *reader) number() uint64 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 {
		r.rest, r.bad = nil, true
		return 0
	}
	r.rest = r.rest[size:]
	return n
}

func (r *reader) texts() []string {
	var list []string
	for n := r.number(); n > 0 && !r.bad; n-- {
		list = append(list, string(r.bytes(r.number())))
	}
	return slices.Clip(list)
}
