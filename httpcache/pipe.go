package httpcache

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"runtime/debug"
	"strconv"
	"strings"

	"github.com/herdless/herdless/internal/web/httpfield"
)

var (
	errPanic       = errors.New("herdless: the handler panicked")
	errAborted     = errors.New("herdless: the handler aborted its response")
	errUnreachable = errors.New("herdless: another instance could not reach the origin")
)

// roundTrip asks the origin, be it a transport or a handler.
func (x *exchange) roundTrip(req *http.Request, f *fetched) (*http.Response, error) {
	if x.transport != nil {
		return x.transport.ask(req, f)
	}
	if req.Context().Value(http.ServerContextKey) == nil {
		// Outside a server, a ReverseProxy keeps quiet about a body cut short.
		req = req.WithContext(context.WithValue(req.Context(), http.ServerContextKey, &http.Server{}))
	}
	f.deadline = new(writeDeadline)
	body, pw := io.Pipe()
	w := &pipeWriter{
		x: x, req: req, pipe: pw, header: http.Header{}, deadline: f.deadline,
		resp: &http.Response{Body: body}, ready: make(chan error, 1),
	}
	w.buffer = bufio.NewWriter(writerFunc(w.emit))
	// A handler may ignore its context, but not a write that fails.
	context.AfterFunc(req.Context(), func() { body.CloseWithError(req.Context().Err()) })
	go w.run()
	select {
	case err := <-w.ready:
		if err != nil {
			return nil, err
		}
		return w.resp, nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}

// pipeWriter is the ResponseWriter that makes a handler's output into a
// response. Like a server's, it holds back the first few kilobytes, so that a
// short body gets a length and a type.
type pipeWriter struct {
	x        *exchange
	req      *http.Request
	header   http.Header
	buffer   *bufio.Writer
	pipe     *io.PipeWriter
	deadline *writeDeadline

	resp     *http.Response // once ready has fired, Header is the reader's, and only Trailer changes
	ready    chan error
	started  bool     // ready has fired
	trailers []string // the names that the handler declared
	unsent   int64    // of the declared length; negative if there is none
}

func (w *pipeWriter) run() {
	err := errAborted // stands if the handler calls Goexit
	defer func() {
		if v := recover(); v != nil && v != http.ErrAbortHandler { //nolint:errorlint // as net/http compares it
			w.x.cache.log.Log(slog.LevelError, "herdless: the handler panicked",
				slog.String("path", w.req.URL.Path), slog.Any("panic", v), slog.String("stack", string(debug.Stack())))
			err = errPanic
		}
		if w.resp.StatusCode != 0 && errors.Is(err, errAborted) {
			w.Flush()
		}
		if !w.started {
			w.ready <- err
		}
		w.pipe.CloseWithError(err)
	}()
	w.x.handler.ServeHTTP(w, w.req)
	err = w.finish()
}

// finish returns nil if the handler wrote a whole response.
func (w *pipeWriter) finish() error {
	if err := w.req.Context().Err(); err != nil {
		return err // the handler may have stopped early because of it
	}
	w.WriteHeader(http.StatusOK)
	trailer := http.Header{}
	for _, name := range w.trailers {
		trailer[name] = w.header[name]
	}
	for name, values := range w.header {
		if name, ok := strings.CutPrefix(name, http.TrailerPrefix); ok {
			trailer[name] = values
		}
	}
	if !w.started && w.unsent < 0 && w.hasBody() && len(trailer) == 0 {
		w.resp.ContentLength = int64(w.buffer.Buffered())
		w.resp.Header.Set("Content-Length", strconv.Itoa(w.buffer.Buffered()))
	}
	if len(trailer) > 0 {
		w.resp.Trailer = trailer // read only after the end of the body
	}
	w.Flush()
	if w.unsent > 0 && w.hasBody() {
		return io.ErrUnexpectedEOF
	}
	return nil
}

func (w *pipeWriter) hasBody() bool {
	return hasBody(w.resp.StatusCode) && w.req.Method != http.MethodHead
}

func (w *pipeWriter) Header() http.Header { return w.header }

func (w *pipeWriter) WriteHeader(status int) {
	switch {
	case status < http.StatusContinue || status > 999:
		panic("herdless: invalid WriteHeader code " + strconv.Itoa(status))
	case w.resp.StatusCode != 0:
	case status < http.StatusOK:
		w.x.interim(status, w.header.Clone())
	default:
		// The policy must not miss a field because of how a handler spelled it.
		w.resp.StatusCode, w.resp.Header = status, canonical(w.header)
		w.resp.ContentLength = contentLength(w.header)
		w.unsent = w.resp.ContentLength
		for name := range httpfield.Members(w.header["Trailer"]) {
			w.trailers = append(w.trailers, http.CanonicalHeaderKey(name))
		}
	}
}

func (w *pipeWriter) Write(p []byte) (int, error) {
	w.WriteHeader(http.StatusOK)
	switch {
	case !w.hasBody():
		return len(p), nil
	case w.unsent >= 0 && int64(len(p)) > w.unsent:
		return 0, http.ErrContentLength
	case w.unsent >= 0:
		w.unsent -= int64(len(p))
	}
	return w.buffer.Write(p)
}

func (w *pipeWriter) Flush() { _ = w.FlushError() }

func (w *pipeWriter) FlushError() error {
	w.WriteHeader(http.StatusOK)
	err := w.buffer.Flush()
	w.start(nil)
	return cmp.Or(err, w.req.Context().Err())
}

func (w *pipeWriter) emit(p []byte) (int, error) {
	w.start(p)
	return w.pipe.Write(p)
}

// start hands the response over, given the first bytes of its body.
func (w *pipeWriter) start(first []byte) {
	if w.started {
		return
	}
	h := w.resp.Header
	switch _, typed := h["Content-Type"]; {
	case typed:
	case len(first) > 0 && h["Content-Encoding"] == nil:
		h.Set("Content-Type", http.DetectContentType(first))
	default:
		h["Content-Type"] = nil // or a server would guess one for the stored body
	}
	w.started = true
	w.ready <- nil
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
