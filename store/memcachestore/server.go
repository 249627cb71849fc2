package memcachestore

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/herdless/herdless/internal/support/deadline"
)

// server is a pool of connections to one memcached.
type server struct {
	addr    string
	seed    uint64 // for pick
	options options
	turns   chan struct{} // holds one token for each connection in use

	mu     sync.Mutex // guards idle and closed
	idle   []*conn
	closed bool
}

func newServer(addr string, o options) *server {
	return &server{addr: addr, seed: seedOf(addr), options: o, turns: make(chan struct{}, o.maxConns)}
}

// with lends do a connection, which is cut when ctx ends.
func (s *server) with(ctx context.Context, do func(*conn) error) error {
	err := ctx.Err()
	if err == nil {
		select {
		case s.turns <- struct{}{}:
			err = s.lend(ctx, do)
			<-s.turns
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	if err == nil {
		return nil
	}
	return s.explain(ctx, err)
}

func (s *server) explain(ctx context.Context, err error) error {
	if deadline.Passed(ctx) {
		err = context.DeadlineExceeded
	}
	return fmt.Errorf("herdless: memcached %s: %w", s.addr, cmp.Or(ctx.Err(), err))
}

func (s *server) lend(ctx context.Context, do func(*conn) error) error {
	for {
		c, err := s.takeIdle()
		if err != nil {
			return err
		}
		wasIdle := c != nil
		if !wasIdle {
			socket, err := s.options.dial(ctx, "tcp", s.addr)
			if err != nil {
				return err
			}
			c = newConn(socket)
		}

		c.answered = false
		stop := context.AfterFunc(ctx, c.close)
		err = do(c)
		if stop() && err == nil {
			s.putIdle(c)
			return nil
		}
		c.close()
		// An idle connection may have died with an earlier run of the server.
		if err == nil || !wasIdle || c.answered || ctx.Err() != nil {
			return err
		}
	}
}

func (s *server) takeIdle() (*conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return nil, errClosed
	}
	if len(s.idle) == 0 {
		return nil, nil
	}
	c := s.idle[len(s.idle)-1]
	s.idle = s.idle[:len(s.idle)-1]
	return c, nil
}

func (s *server) putIdle(c *conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		c.close()
		return
	}
	s.idle = append(s.idle, c)
}

func (s *server) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.idle {
		c.close()
	}
	s.idle, s.closed = nil, true
}
