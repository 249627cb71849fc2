package testserver

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"net"
	"net/http/httptest"
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"
)

// Certificate writes out the self-signed certificate that httptest carries.
func Certificate(tb testing.TB) (certFile, keyFile string) {
	tb.Helper()
	server := httptest.NewTLSServer(nil)
	server.Close()
	pair := server.TLS.Certificates[0]
	key, err := x509.MarshalPKCS8PrivateKey(pair.PrivateKey)
	if err != nil {
		tb.Fatal(err)
	}
	write := func(kind string, der []byte) string {
		path := filepath.Join(tb.TempDir(), "tls.pem")
		if err := os.WriteFile(path, pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600); err != nil {
			tb.Fatal(err)
		}
		return path
	}
	return write("CERTIFICATE", pair.Certificate[0]), write("PRIVATE KEY", key)
}

// DistantTLS returns a dialer of TLS 1.2, whose handshake takes two round trips.
// Its TCP handshake takes one more, which a [Proxy] cannot arrange.
func DistantTLS(n Network) *tls.Dialer {
	return &tls.Dialer{
		NetDialer: &net.Dialer{Control: func(string, string, syscall.RawConn) error {
			time.Sleep(2 * n.Delay)
			return nil
		}},
		Config: &tls.Config{InsecureSkipVerify: true, MaxVersion: tls.VersionTLS12},
	}
}
