package redisstore

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/support/handshake"
)

// scoutAfter is how long a command may wait for a connection before a scout dials.
const scoutAfter = 25 * time.Millisecond

// scout stands in for the dials of a user's client with TLS. Those take several
// round trips, and go-redis shows none of them. So beside a slow one the scout
// makes a dial of its own, whose steps it can see, and hangs up.
type scout struct {
	client     *redis.Client
	handshakes *handshake.Log
	dialling   atomic.Bool
}

func (s *scout) dialIfNeeded() {
	o, pool := s.client.Options(), s.client.PoolStats()
	if pool.PendingRequests == 0 || int(pool.TotalConns) >= o.PoolSize || s.dialling.Swap(true) {
		return
	}
	defer s.dialling.Store(false)
	ctx, cancel := context.WithTimeout(context.Background(), openDialTime)
	defer cancel()
	if conn, err := s.handshakes.Dial(ctx, o.Dialer, o.Network, o.Addr); err == nil {
		conn.Close()
	}
}
