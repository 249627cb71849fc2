package redisstore

import (
	"context"
	"crypto/rand"
	"sync"

	"github.com/redis/go-redis/v9"
)

// A SCAN cursor is good only in the server process that gave it, as each orders
// its keys by another seed. The store's user may not run INFO to ask which
// process it has, so the store marks the process with a script that does
// nothing and has a random text. Since Redis 7 scripts are neither saved nor
// replicated, so a server that knows the marker is the one that was marked.

// processMarker is a script that does nothing, and that nobody else sends.
type processMarker struct{ source, hash string }

func newProcessMarker() processMarker {
	source := "return 1 -- " + rand.Text()
	return processMarker{source, redis.NewScript(source).Hash()}
}

// markers scans servers, and checks each cursor against its marker.
type markers struct {
	// Scans share a marker, since a server before Redis 7.4 never drops a script.
	latest sync.Map // a server's address to the SHA-1 of its marker
}

// scan is a [scanFunc] that starts again if the process has changed.
func (m *markers) scan(ctx context.Context, server primary, prefix string, at position) (page, error) {
	if at.Cursor == 0 {
		latest, _ := m.latest.Load(server.addr)
		at.Marker, _ = latest.(string)
	}
	if at.Marker != "" {
		p, err := scanAfter(ctx, server, redis.NewCmd(ctx, "evalsha", at.Marker, 0), prefix, at)
		if !redis.HasErrorPrefix(err, "NOSCRIPT") {
			return p, err
		}
	}
	marker := newProcessMarker()
	at.Cursor, at.Marker = 0, marker.hash
	p, err := scanAfter(ctx, server, sentOnce{redis.NewCmd(ctx, "eval", marker.source, 0)}, prefix, at)
	if err == nil {
		m.latest.Store(server.addr, at.Marker)
	}
	return p, err
}

// scanAfter sends a command and a SCAN on one connection, and so to one process.
func scanAfter(ctx context.Context, server primary, first redis.Cmder, prefix string, at position) (page, error) {
	pipeline := server.client.Pipeline()
	_ = pipeline.Process(ctx, first) // only queues it
	scan := scanCommand(ctx, pipeline, prefix, at)
	if _, err := pipeline.Exec(ctx); err != nil {
		return page{}, err
	}
	return pageOf(scan, prefix, at)
}

// sentOnce is a command that go-redis does not retry. A retry could leave the
// same marker on two servers.
type sentOnce struct{ *redis.Cmd }

func (sentOnce) NoRetry() bool { return true }
