package redisstore

// Making the connections of Open's clients, so that each step of that shows.

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/support/handshake"
)

const openDialTime = 5 * time.Second

// dialer makes all connections of one client, those to Sentinels too. It takes the
// TLS settings from that client, which therefore gets no scout.
type dialer struct {
	tls      *tls.Config // nil for none
	timeout  time.Duration
	vitalsOf func(addr string) *vitals

	// searching is the set of attempts that wait for a Sentinel to name the primary.
	// go-redis does not say which attempt a question is for, so a reply counts for all.
	searching sync.Map
}

// attempt is the making of one connection to a primary.
type attempt struct {
	*handshake.Handshake
	last atomic.Pointer[heardSocket] // that was dialled for it
}

type attemptKey struct{}

// attach has a client that uses the dialer report its handshakes to its calls.
func (d *dialer) attach(client *redis.Client) *redis.Client {
	client.AddHook(attemptHook{progressHook{handshakes: new(handshake.Log)}, d})
	return client
}

// attemptHook sees a dial as a whole, with its questions to Sentinels.
type attemptHook struct {
	progressHook
	dialer *dialer
}

func (h attemptHook) DialHook(next redis.DialHook) redis.DialHook {
	return func(ctx context.Context, network, addr string) (net.Conn, error) {
		a := &attempt{Handshake: h.handshakes.Begin()}
		h.dialer.searching.Store(a, nil)
		defer h.dialer.searching.Delete(a)
		conn, err := next(context.WithValue(ctx, attemptKey{}, a), network, addr)
		if socket := a.last.Load(); socket != nil && err == nil {
			socket.onReply.Store(nil) // it leads to the primary
		}
		return conn, err
	}
}

func (d *dialer) sentinelAnswered() {
	for a := range d.searching.Range {
		a.(*attempt).Answered()
	}
}

// dial reports a failure at the connection's first use. A dial that fails
// outright go-redis repeats for longer than a call lasts, which hides the cause,
// and then writes to its global logger.
func (d *dialer) dial(ctx context.Context, network, addr string) (net.Conn, error) {
	answered := d.sentinelAnswered
	a, own := ctx.Value(attemptKey{}).(*attempt)
	if own { // a Sentinel that answers others does not excuse a primary that is silent
		answered = a.Answered
		d.searching.Delete(a)
	}
	conn, socket, err := d.connect(ctx, network, addr, answered)
	if err != nil {
		return failedConn{err}, nil
	}
	socket.onReply.Store(new(d.sentinelAnswered))
	if own {
		a.last.Store(socket)
		d.searching.Store(a, nil)
	}
	return watch(conn, d.vitalsOf(addr)), nil
}

// connect returns a connection and the socket beneath it.
func (d *dialer) connect(ctx context.Context, network, addr string, answered func()) (net.Conn, *heardSocket, error) {
	if d.timeout >= 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, cmp.Or(d.timeout, openDialTime))
		defer cancel()
	}
	plain, err := redis.NewDialer(&redis.Options{})(handshake.Trace(ctx, func(time.Duration) { answered() }), network, addr)
	if err != nil {
		return nil, nil, err
	}
	socket := &heardSocket{Conn: plain}
	if d.tls == nil {
		return socket, socket, nil
	}

	config := d.tls.Clone()
	if config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(addr) // it has just been dialled
	}
	socket.onReply.Store(&answered)
	secure := tls.Client(socket, config)
	if err := secure.HandshakeContext(ctx); err != nil {
		socket.Close()
		return nil, nil, err
	}
	return secure, socket, nil
}

// heardSocket is a TCP or Unix socket that reports the bytes which arrive.
type heardSocket struct {
	net.Conn
	onReply atomic.Pointer[func()] // may be nil
}

func (s *heardSocket) Read(p []byte) (int, error) {
	n, err := s.Conn.Read(p)
	if report := s.onReply.Load(); n > 0 && report != nil {
		(*report)()
	}
	return n, err
}

// SyscallConn lets go-redis check the health of an idle socket.
func (s *heardSocket) SyscallConn() (syscall.RawConn, error) {
	return s.Conn.(syscall.Conn).SyscallConn()
}

// failedConn is a connection that was never made. go-redis unwraps the error of
// a handshake once, so Read and Write wrap theirs.
type failedConn struct{ err error }

func (c failedConn) Read([]byte) (int, error)       { return 0, fmt.Errorf("%w", c.err) }
func (c failedConn) Write([]byte) (int, error)      { return 0, fmt.Errorf("%w", c.err) }
func (failedConn) Close() error                     { return nil }
func (failedConn) LocalAddr() net.Addr              { return &net.TCPAddr{} }
func (failedConn) RemoteAddr() net.Addr             { return &net.TCPAddr{} }
func (failedConn) SetDeadline(time.Time) error      { return nil }
func (failedConn) SetReadDeadline(time.Time) error  { return nil }
func (failedConn) SetWriteDeadline(time.Time) error { return nil }
