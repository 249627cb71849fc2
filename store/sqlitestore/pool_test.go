package sqlitestore

import (
	"path/filepath"
	"testing"
	"testing/synctest"

	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/store"
)

func TestReadsOneAfterAnotherUseOneConnection(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		s, err := Open(filepath.Join(t.TempDir(), "cache.db"))
		if err != nil {
			t.Fatal(err)
		}
		defer s.Close()
		synctest.Wait() // the first sweep reads too, and would overlap with ours
		for range 2 * readers {
			if _, err := s.Read(t.Context(), store.Query{Cache: "c", Keys: []string{"k"}}); err != nil {
				t.Fatal(err)
			}
		}
		connected := 0
		for range readers {
			seat := <-s.readers
			if seat.conn != nil {
				connected++
			}
			s.readers <- seat
		}
		if connected != 1 {
			t.Errorf("%d connections for reads, want 1", connected)
		}
	})
}
