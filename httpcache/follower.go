package httpcache

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"

	"github.com/herdless/herdless/internal/web/spool"
)

var errChanged = errors.New("herdless: the response is too large to share, and the origin did not send it the same way again")

// follower reads a body that is still arriving: from the stream that waiters
// share, and if that overflows, the rest from the origin.
type follower struct {
	x      *exchange
	answer answer
	resp   *http.Response // takes the trailers
	src    io.Reader
	direct bool // src is the origin's body

	ctx    context.Context // ends with the request, or at Close
	cancel context.CancelFunc
}

func (x *exchange) follow(a answer, resp *http.Response) *follower {
	b := &follower{x: x, answer: a, resp: resp}
	b.ctx, b.cancel = context.WithCancel(x.Context)
	if a.stream == nil {
		b.takeOver(a.live)
		return b
	}
	x.snapshot() // for resume
	b.src = a.stream.Reader(b.ctx)
	// The loader reads on when this client goes.
	context.AfterFunc(b.ctx, a.live.release)
	return b
}

func (b *follower) takeOver(f *fetched) {
	b.answer.live, b.src, b.direct = f, f.Body, true
	context.AfterFunc(b.ctx, func() {
		f.cancel()
		f.Body.Close()
	})
}

func (b *follower) Read(p []byte) (int, error) {
	n, err := b.src.Read(p)
	if !b.direct && errors.Is(err, spool.ErrOverflow) {
		if n > 0 {
			return n, nil
		}
		if err := b.resume(); err != nil {
			b.src, b.direct = failingReader{err}, true
		}
		return b.Read(p)
	}
	if live := b.answer.live; err == io.EOF && live != nil {
		b.resp.Trailer = live.Trailer
	}
	return n, err
}

// resume goes on where the stream stopped. The origin's body is left to the
// client that asked for it. A waiter asks again, and may go on only if the new
// body begins with the bytes that it has already passed on.
func (b *follower) resume() error {
	defer func() { b.answer.response = nil }() // lets the stream's memory go
	if b.answer.live != nil {
		b.takeOver(b.answer.live)
		return nil
	}
	f, err := b.x.fetchAlone(b.ctx, nil)
	if err != nil {
		return err
	}
	b.takeOver(f)
	if f.StatusCode != b.answer.status || !describes(f.Header, b.answer.response) {
		return errChanged
	}
	sent, _ := b.answer.stream.Wait(b.ctx)
	for buf := make([]byte, 32<<10); len(sent) > 0; {
		n, err := io.ReadFull(f.Body, buf[:min(len(buf), len(sent))])
		if err != nil || !bytes.Equal(buf[:n], sent[:n]) {
			return errChanged
		}
		sent = sent[n:]
	}
	return nil
}

func (b *follower) Close() error {
	b.cancel()
	return nil
}

type failingReader struct{ err error }

func (r failingReader) Read([]byte) (int, error) { return 0, r.err }
