package memcachestore

import (
	"bufio"
	"context"
	"errors"
	"io"
	"math"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
)

var (
	errRaced    = errors.New("the item changed after it was read")
	errTooLarge = errors.New("the item is over the server's size limit")
	errNoCAS    = errors.New("the server has compare-and-swap turned off: start it without -C")
)

// conn is a client that is tied to one socket and never dials another.
//
// CAS numbers start again with the server, so one that was read before a
// restart could match another holder's item after it. A socket does not outlive
// its server, which makes a swap on the socket that read the number safe.
type conn struct {
	socket    net.Conn
	client    *memcache.Client
	answered  bool // whether the server has answered a read since the conn was lent
	itemLimit int  // zero until the server has been asked
}

func newConn(socket net.Conn) *conn {
	client := memcache.NewFromSelector(only{})
	client.DialContext = func(context.Context, string, string) (net.Conn, error) { return lent{socket}, nil }
	return &conn{socket: socket, client: client}
}

func (c *conn) close() { c.socket.Close() }

// get reads the items in the order given.
func (c *conn) get(keys []string) (map[string]*memcache.Item, error) {
	items, err := c.client.GetMulti(keys)
	c.answered = c.answered || err == nil
	return items, err
}

func (c *conn) delete(key string) error {
	if err := c.client.Delete(key); !errors.Is(err, memcache.ErrCacheMiss) {
		return err
	}
	return nil
}

// swap stores item in place of old, which is nil if there was none.
func (c *conn) swap(old, item *memcache.Item) error {
	if err := c.checkSize(len(item.Value)); err != nil {
		return err
	}
	var err error
	switch {
	case old == nil:
		err = c.client.Add(item)
	case old.CasID == 0:
		return errNoCAS
	default:
		item.CasID = old.CasID
		err = c.client.CompareAndSwap(item)
	}
	switch {
	case errors.Is(err, memcache.ErrNotStored), errors.Is(err, memcache.ErrCASConflict), errors.Is(err, memcache.ErrCacheMiss):
		return errRaced
	case err != nil && strings.Contains(err.Error(), "object too large"):
		return errTooLarge
	}
	return err
}

// checkSize spares the upload of an item that is plainly too large, which
// could take longer than the caller has.
func (c *conn) checkSize(size int) error {
	const usualLimit = 1 << 20
	if size <= usualLimit {
		return nil
	}
	if c.itemLimit == 0 {
		limit, err := c.askItemLimit()
		if err != nil {
			return err
		}
		c.itemLimit = limit
	}
	if size > c.itemLimit {
		return errTooLarge
	}
	return nil
}

// askItemLimit speaks to the socket itself, as the client has no stats command.
func (c *conn) askItemLimit() (int, error) {
	if _, err := io.WriteString(c.socket, "stats settings\r\n"); err != nil {
		return 0, err
	}
	limit := math.MaxInt // if the server does not say
	for reply := bufio.NewReader(c.socket); ; {
		line, err := reply.ReadString('\n')
		if err != nil || !strings.HasPrefix(line, "STAT ") {
			return limit, err
		}
		if n, err := strconv.Atoi(strings.TrimSpace(strings.TrimPrefix(line, "STAT item_size_max "))); err == nil {
			limit = n
		}
	}
}

// lent is a socket as the client sees it. The caller's context, not the
// client's timeout, bounds a call, and the pool decides when to close: the
// client would do so after a refusal that leaves the socket in good order.
type lent struct{ net.Conn }

func (lent) SetDeadline(time.Time) error { return nil }
func (lent) Close() error                { return nil }

// only is the selector of a client that has one socket, and that socket's address.
type only struct{}

func (o only) PickServer(string) (net.Addr, error) { return o, nil }
func (o only) Each(do func(net.Addr) error) error  { return do(o) }
func (only) Network() string                       { return "tcp" }
func (only) String() string                        { return "memcached" }
