package sqlitestore_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/sqlitestore"
)

func TestRestartWithTheClockSetBackLeavesNothingFresh(t *testing.T) {
	t.Parallel()
	path, small := tempPath(t), sqlitestore.WithMaxBytes(4<<20) // so that it takes several transactions
	keys := []string{"a", "b", "c", "d", "e", "last"}
	before := launch(t, path, originOf("old"), 24*time.Hour, small)
	for _, key := range keys {
		before.get(key)
	}
	before.quit()
	exec(t, connect(t, path), fmt.Sprintf("UPDATE records SET wanted = wanted + %d WHERE id = (SELECT max(id) FROM records)", time.Hour.Microseconds()))

	o := originOf("new")
	after := launch(t, path, o, 24*time.Hour, small)
	for _, key := range keys {
		if e := after.get(key); e.Value != "old" || !e.Stale {
			t.Errorf("%s is %+v, want the old value as stale", key, e)
		}
	}
	eventually(t, "the keys are refreshed", func() bool { return int(o.loads.Load()) == len(keys) })
	after.quit()
	if e := launch(t, path, o, 24*time.Hour, small).get("last"); e.Value != "new" || e.Stale {
		t.Errorf("after the next restart the value is %+v, want the new one as fresh", e)
	}
}

func TestAnnouncementIsNoSignOfAClockSetBack(t *testing.T) {
	t.Parallel()
	path := tempPath(t)
	s := open(t, path)
	put(t, s, "k", []byte("value"))
	apply(t, s, store.Step{Op: store.Delete, Key: "announced", Announce: time.Hour})
	if v := read(t, open(t, path), "k").Values[0]; !v.Expires.Equal(v.Until) {
		t.Errorf("the value expires at %v, want %v", v.Expires, v.Until)
	}
}
