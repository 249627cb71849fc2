package httpcache

// What a handler behind the cache can do to its client's connection, through
// http.ResponseController.

import (
	"context"
	"net/http"
	"sync/atomic"
	"time"
)

// writeDeadline is the last one that a handler set. The clients that waited for
// its response need it as much as the one that asked.
type writeDeadline struct{ atomic.Pointer[time.Time] }

// extend gives w the deadline, unless there is none or it has passed.
func (d *writeDeadline) extend(w http.ResponseWriter) {
	if d == nil {
		return
	}
	if t := d.Load(); t != nil && (t.IsZero() || time.Until(*t) > 0) {
		_ = http.NewResponseController(w).SetWriteDeadline(*t) // not every writer has one
	}
}

// control acts on the client's connection. It does nothing once the client has
// been served, since the connection then belongs to another request.
func (x *exchange) control(act func(*http.ResponseController) error) error {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.w == nil {
		return nil
	}
	return act(http.NewResponseController(x.w))
}

// releaseWriter ends every use of the client's ResponseWriter.
func (x *exchange) releaseWriter() {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.w = nil
}

func (w *pipeWriter) SetWriteDeadline(t time.Time) error {
	w.deadline.Store(&t)
	return w.x.control(func(c *http.ResponseController) error { return c.SetWriteDeadline(t) })
}

func (w *pipeWriter) SetReadDeadline(t time.Time) error {
	return w.x.control(func(c *http.ResponseController) error { return c.SetReadDeadline(t) })
}

// EnableFullDuplex has nothing to do, since the request has no body.
func (w *pipeWriter) EnableFullDuplex() error { return nil }

// CloseNotify is for frameworks that take it for granted, as Gin's Stream does.
func (w *pipeWriter) CloseNotify() <-chan bool { return closeNotice(w.req.Context()) }

func (w *bypassWriter) CloseNotify() <-chan bool { return closeNotice(w.req.Context()) }

func closeNotice(ctx context.Context) <-chan bool {
	closed := make(chan bool, 1)
	context.AfterFunc(ctx, func() { closed <- true })
	return closed
}
