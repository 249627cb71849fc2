package memstore_test

import (
	"testing"

	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/memstore"
	"github.com/herdless/herdless/store/storetest"
)

func TestConformance(t *testing.T) {
	s := memstore.New()
	storetest.Run(t, func(*testing.T) store.Store { return s })
}
