package proxy_test

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/command/proxy"
)

// uploading sends half of a 100,000-byte upload, and returns the rest of it
// once the answer has begun.
func uploading(t *testing.T, proxyURL string, chunked bool) (conn net.Conn, resp *http.Response, rest string) {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(proxyURL, "http://"))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	_ = conn.SetDeadline(time.Now().Add(10 * time.Second))
	framing, half, end := "Content-Length: 100000", strings.Repeat("x", 50000), ""
	if chunked {
		framing, half, end = "Transfer-Encoding: chunked", fmt.Sprintf("%x\r\n%s\r\n", len(half), half), "0\r\n\r\n"
	}
	fmt.Fprintf(conn, "POST / HTTP/1.1\r\nHost: a\r\n%s\r\n\r\n%s", framing, half)
	resp, err = http.ReadResponse(bufio.NewReader(conn), nil)
	if err != nil {
		t.Fatal(err)
	}
	return conn, resp, half + end
}

func TestAnUploadGoesOnAfterTheAnswerBegins(t *testing.T) {
	read := make(chan string, 1)
	origin := newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.EnableFullDuplex()
		_ = control.Flush()
		n, err := io.Copy(io.Discard, r.Body)
		read <- fmt.Sprint(n, err)
	})
	for _, chunked := range []bool{false, true} {
		_, url := newProxy(t, proxy.Config{AccessLog: chunked}, origin)
		conn, resp, rest := uploading(t, url, chunked) //nolint:bodyclose // its connection is closed
		fmt.Fprint(conn, rest)
		if _, err := io.ReadAll(resp.Body); err != nil {
			t.Error(err)
		}
		if got := <-read; got != "100000 <nil>" {
			t.Errorf("chunked %v: the origin read %s", chunked, got)
		}

		conn, _, _ = uploading(t, url, chunked) //nolint:bodyclose // as above
		conn.Close()
		if got := <-read; strings.HasSuffix(got, "<nil>") {
			t.Errorf("chunked %v: a cut upload looked whole: %s", chunked, got)
		}
	}
}

func TestARefusedUploadEndsItsConnectionAndAWholeOneDoesNot(t *testing.T) {
	_, url := newProxy(t, proxy.Config{}, newOrigin(t, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/whole" {
			_, _ = io.Copy(io.Discard, r.Body)
			return
		}
		w.Header().Set("Connection", "close")
		http.Error(w, "no", http.StatusForbidden)
		_ = http.NewResponseController(w).Flush()
	}))
	for _, chunked := range []bool{false, true} {
		_, resp, _ := uploading(t, url, chunked) //nolint:bodyclose // its connection is closed
		if resp.StatusCode != http.StatusForbidden || !resp.Close {
			t.Errorf("chunked %v: got %d, closing: %v", chunked, resp.StatusCode, resp.Close)
		}
	}
	resp, err := http.Post(url+"/whole", "text/plain", strings.NewReader("form"))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.Close {
		t.Error("a whole upload ends its connection")
	}
}
