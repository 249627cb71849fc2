package redisstore_test

import (
	"testing"

	"github.com/herdless/herdless/internal/testserver"
	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/redisstore"
	"github.com/herdless/herdless/store/storetest"
)

func TestConformance(t *testing.T) {
	server := testserver.Redis(t)
	storetest.Run(t, func(t *testing.T) store.Store {
		s, err := redisstore.Open(server.URL())
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { s.Close() })
		return s
	})
}
