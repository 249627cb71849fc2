package redisstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store/redisstore"
)

func TestValidateRefusesAStoreThatNewDidNotMake(t *testing.T) {
	for _, s := range []*redisstore.Store{nil, {}} {
		if err := s.Validate(); err == nil || !strings.Contains(err.Error(), "Open or New") {
			t.Errorf("Validate: %v, want a mention of the constructors", err)
		}
	}
}

func TestACacheRefusesAStoreThatCanNeverWork(t *testing.T) {
	t.Parallel()
	unused := redis.NewClient(&redis.Options{})
	for _, c := range []struct {
		cause string
		store *redisstore.Store
	}{
		{"redis.Ring", wrap(t, redis.NewRing(&redis.RingOptions{})).Store},
		{"WithMaxValueSize(0)", wrap(t, unused, redisstore.WithMaxValueSize(0)).Store},
		{"the client is nil", redisstore.New(nil)},
		{"the client is nil", redisstore.New((*redis.Client)(nil))},
	} {
		_, err := herdless.New(herdless.Config[string, string]{Name: cache, TTL: time.Minute, Store: c.store})
		if err == nil || !strings.HasPrefix(err.Error(), "herdless: Config.Store: ") || !strings.Contains(err.Error(), c.cause) {
			t.Errorf("New: %v, want a mention of Config.Store and %s", err, c.cause)
		}
	}
}
