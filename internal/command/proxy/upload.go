package proxy

import (
	"io"
	"net/http"
	"sync"
	"time"
)

// upload is the body of a request. The origin may answer while it is arriving,
// and a read that stalls for stallTimeout fails.
type upload struct {
	io.ReadCloser
	control *http.ResponseController
	reading sync.WaitGroup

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

func (u *upload) Read(p []byte) (int, error) {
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
