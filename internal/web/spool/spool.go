// Package spool lets many readers follow one body as it arrives, each at its
// own pace.
//
// A spool only ever appends, so a reader never holds up the writer or another
// reader, and a slice of what has arrived stays valid without the lock.
package spool

import (
	"context"
	"errors"
	"io"
	"sync"
	"time"
)

// ErrOverflow ends a spool whose source has more to give than it may hold.
var ErrOverflow = errors.New("herdless: the body is too large or too slow to keep")

// Spool is a body that is arriving or has arrived.
type Spool struct {
	mu      sync.Mutex // guards the fields below
	data    []byte
	err     error         // why no more will come; io.EOF if the body is whole
	changed chan struct{} // closed at the next change; nil while nobody waits
}

// Fill reads src into the spool until it ends or fails, and returns the whole
// body. Past limit bytes, or at the first read that ends after the deadline,
// it stops with ErrOverflow and leaves the rest in src. Size is the expected
// length, or negative. Fill is called once.
func (s *Spool) Fill(src io.Reader, size, limit int64, deadline time.Time) ([]byte, error) {
	// One spare byte lets the last read find the end, or the excess.
	if size < 0 {
		size = 4 << 10
	}
	data := make([]byte, 0, min(size, limit)+1)
	for {
		if len(data) == cap(data) {
			data = append(make([]byte, 0, min(2*int64(len(data)), limit+1)), data...)
		}
		n, err := src.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		if err == nil && time.Now().After(deadline) || (err == nil || errors.Is(err, io.EOF)) && int64(len(data)) > limit {
			err = ErrOverflow
		}
		s.publish(data, err)
		switch {
		case err == io.EOF: // only the bare value is a clean end
			if cap(data) > len(data)+len(data)/8+1 {
				data = append(make([]byte, 0, len(data)), data...)
			}
			return data, nil
		case err != nil:
			return nil, err
		}
	}
}

func (s *Spool) publish(data []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.data, s.err = data, err
	if s.changed != nil {
		close(s.changed)
		s.changed = nil
	}
}

// await returns what has arrived, once that is more than n bytes or all there
// will be. In the second case the error says why.
func (s *Spool) await(ctx context.Context, n int) ([]byte, error) {
	for {
		s.mu.Lock()
		data, err := s.data, s.err
		if len(data) > n || err != nil {
			s.mu.Unlock()
			return data, err
		}
		if s.changed == nil {
			s.changed = make(chan struct{})
		}
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
			return data, ctx.Err()
		}
	}
}

// Wait returns what the spool holds once no more will come. The error is nil
// only if that is the whole body.
func (s *Spool) Wait(ctx context.Context) ([]byte, error) {
	data, err := s.await(ctx, int(^uint(0)>>1))
	if err == io.EOF { //nolint:errorlint // as in Fill
		err = nil
	}
	return data, err
}

// Reader returns a reader of the body from its start. Its reads end with the
// spool's own error, or with the context's.
func (s *Spool) Reader(ctx context.Context) io.Reader {
	return &reader{ctx: ctx, spool: s}
}

type reader struct {
	ctx    context.Context
	spool  *Spool
	offset int
}

func (r *reader) Read(p []byte) (int, error) {
	data, err := r.spool.await(r.ctx, r.offset)
	n := copy(p, data[r.offset:])
	r.offset += n
	if r.offset < len(data) {
		return n, nil
	}
	return n, err
}
