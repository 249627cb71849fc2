package memcachestore_test

import (
	"bytes"
	"strings"
	"testing"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// check reads "k" as a caller does that has the known value.
func check(t *testing.T, s store.Store, known store.Token) store.Record {
	t.Helper()
	snapshots, err := s.Read(t.Context(), store.Query{Cache: cache, Keys: []string{"k"}, Known: []store.Token{known}, Slots: []string{"", "note"}})
	must(t, err)
	return snapshots[0].Record
}

func large(letter string) []byte { return bytes.Repeat([]byte(letter), 100<<10) }

func TestAKnownValueIsNotMoved(t *testing.T) {
	t.Parallel()
	relay := testserver.NewProxy(t, testserver.Memcached(t))
	s := open(t, relay.URL())
	put(t, s, "k", "note", []byte("an older note"))
	put(t, s, "k", "", large("a"))
	id := read(t, s, "k").Newest()

	_, before := relay.Bytes()
	r := check(t, s, id)
	_, after := relay.Bytes()
	if len(r.Values) != 2 || r.Newest() != id || string(r.Values[1].Data) != "an older note" || after-before > 1<<10 {
		t.Errorf("got %d values in %d bytes, want the large one's ID and the note in 1 KiB", len(r.Values), after-before)
	}
	if !bytes.Equal(check(t, s, token()).Values[0].Data, large("a")) {
		t.Error("a caller that has another value does not get this one")
	}
}

func TestACheckSeesEveryChange(t *testing.T) {
	t.Parallel()
	server := testserver.Memcached(t)
	other := open(t, server.URL())
	step := func(op store.Op) func() { return func() { apply(t, other, store.Step{Op: op, Key: "k"}) } }
	for name, change := range map[string]func(){
		"Delete":  step(store.Delete),
		"Expire":  step(store.Expire),
		"a lease": func() { lease(t, other, "k") },
		"a value": func() { put(t, other, "k", "", large("b")) },
		"Clear": func() {
			_, err := other.Clear(t.Context(), store.Sweep{Cache: cache})
			must(t, err)
		},
		"a restart": server.Restart,
		"a restart, and an item with the same CAS number and size": func() {
			server.Restart()
			put(t, other, "k", "", large("b"))
		},
	} {
		server.Restart()
		s := open(t, server.URL())
		put(t, other, "k", "", large("a"))
		id := read(t, s, "k").Newest()
		change()
		got, want := check(t, s, id), read(t, other, "k")
		same := got.Newest() == want.Newest() && got.Lease.Token == want.Lease.Token
		if !same || len(want.Values) > 0 && !got.Values[0].Expires.Equal(want.Values[0].Expires) {
			t.Errorf("a check misses %s", name)
		}
	}
}

func TestAProxyWithoutMetaCommandsIsAskedOnce(t *testing.T) {
	t.Parallel()
	asked := 0
	s := open(t, testserver.Twemproxy(t).URL(), tap(func(command string) {
		if strings.HasPrefix(command, "mg ") {
			asked++
		}
	}))
	put(t, s, "k", "", large("a"))
	id := read(t, s, "k").Newest()
	for range 3 {
		if check(t, s, id).Newest() != id {
			t.Error("the value is gone")
		}
	}
	if asked != 1 {
		t.Errorf("%d meta commands were sent, want 1", asked)
	}
}
