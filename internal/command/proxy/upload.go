package proxy

import (
	"bytes"
	"io"
	"net/http"
	"sync"
	"time"
)

// maxReadAhead is enough for most forms and calls of an API.
const maxReadAhead = 16 << 10

// upload is the body of a request. The origin may answer while it is arriving,
// and a read that stalls for stallTimeout fails.
type upload struct {
	io.ReadCloser
	control *http.ResponseController
	reading sync.WaitGroup
	ahead   bytes.Reader // what readAhead took, for the first reads

	mu  sync.Mutex // guards err, and orders the changes to the read deadline
	err error      // why no more can be read; io.EOF if the body was whole
}

func newUpload(w http.ResponseWriter, body io.ReadCloser) *upload {
	control := http.NewResponseController(w)
	// Otherwise net/http discards the rest of the body when the answer begins,
	// and the origin is sent a clean end.
	_ = control.EnableFullDuplex() // a writer that lacks it discards nothing
	return &upload{ReadCloser: body, control: control}
}

// readAhead takes in a small body before its request waits for the budget. The
// server notices that a client has left only once the body has been read.
func (u *upload) readAhead(req *http.Request) {
	if req.ContentLength < 0 || req.ContentLength > maxReadAhead || req.Header["Expect"] != nil {
		return
	}
	body, _ := io.ReadAll(u) // Read returns the error again, after the body
	u.ahead.Reset(body)
}

func (u *upload) Read(p []byte) (int, error) {
	if u.ahead.Len() > 0 {
		return u.ahead.Read(p)
	}
	if err := u.beginRead(); err != nil {
		return 0, err
	}
	defer u.reading.Done()
	n, err := u.ReadCloser.Read(p) // the server clears the deadline at the body's end
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err == nil {
		u.err = err
	}
	return n, err
}

func (u *upload) beginRead() error {
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.err == nil {
		u.reading.Add(1)
		_ = u.control.SetReadDeadline(time.Now().Add(stallTimeout)) // not every writer has one
	}
	return u.err
}

// whole reports whether the body has been read to its end.
func (u *upload) whole() bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	return u.err == io.EOF //nolint:errorlint // only the bare value is a clean end
}

// stop ends the reading before the handler returns, and leaves the server a
// deadline by which to discard the rest.
func (u *upload) stop() {
	u.mu.Lock()
	unfinished := u.err == nil
	if unfinished {
		u.err = http.ErrBodyReadAfterClose
		_ = u.control.SetReadDeadline(time.Now())
	}
	u.mu.Unlock()
	if unfinished {
		u.reading.Wait()
		_ = u.control.SetReadDeadline(time.Now().Add(stallTimeout))
	}
}
