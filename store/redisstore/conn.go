package redisstore

// The connections of the clients that Open makes, whose bytes are signs of life.

import (
	"bytes"
	"net"
	"slices"
	"syscall"
	"time"

	"github.com/herdless/herdless/internal/coord/patience"
)

// watchedConn notes the replies to the store's reads and steps as they arrive.
// Other replies, such as a handshake's, a Sentinel's or a notice, say nothing of
// those. Only a subscription has a reader and a writer at once, and that never
// changes the fields.
type watchedConn struct {
	net.Conn
	vitals *vitals

	pulse   *patience.Pulse // for the reply to the request under way; may be nil
	sending bool            // a request with a pulse has begun, and its reply has not
}

// socketConn lets go-redis check the health of an idle socket.
type socketConn struct {
	*watchedConn
	syscall.Conn
}

func watch(conn net.Conn, v *vitals) net.Conn {
	watched := &watchedConn{Conn: conn, vitals: v}
	if socket, ok := conn.(syscall.Conn); ok {
		return socketConn{watched, socket}
	}
	return watched
}

// NetConn lets go-redis find the socket beneath TLS.
func (c *watchedConn) NetConn() net.Conn { return c.Conn }

func (c *watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if n > 0 && c.pulse != nil {
		// A reply that starts with an error may be from a proxy whose server is gone.
		if !c.sending || p[0] != '-' {
			c.pulse.Beat()
		}
		c.sending = false
	}
	return n, err
}

// uploadPiece is how much of a large request is written at a time.
const uploadPiece = 256 << 10

func (c *watchedConn) Write(p []byte) (written int, err error) {
	if pulse := c.pulseFor(p); !c.sending && (pulse != nil || c.pulse != nil) {
		c.pulse, c.sending = pulse, pulse != nil
	}
	if len(p) <= uploadPiece {
		return c.Conn.Write(p)
	}
	for piece := range slices.Chunk(p, uploadPiece) {
		began := time.Now()
		n, err := c.Conn.Write(piece)
		written += n
		if err != nil {
			return written, err
		}
		// What is taken at once has only gone into a buffer.
		if time.Since(began) > time.Millisecond {
			c.vitals.uploads.Beat()
		}
	}
	return written, nil
}

// pulseFor looks at the first command of a request: "*2\r\n$3\r\nget\r\n...".
func (c *watchedConn) pulseFor(request []byte) *patience.Pulse {
	var name []byte
	request = request[:min(len(request), 32)]
	for range 3 {
		name, request, _ = bytes.Cut(request, []byte("\r\n"))
	}
	switch string(name) {
	case "mget", "get", "getrange":
		return &c.vitals.replies[reads]
	case "evalsha":
		return &c.vitals.replies[writes]
	}
	return nil
}
