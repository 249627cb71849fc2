package redisstore_test

import (
	"context"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

// halfCleared is a Clear that has stopped after half of its pages.
type halfCleared struct {
	handle
	keys   []string
	cursor string
}

const resumedKeys, pagesBefore = 2000, 4 // of about eight

// clearHalf stores the keys, calls filled, and then begins a Clear. The store
// connects as the documented user.
func clearHalf(t *testing.T, url string, filled func()) halfCleared {
	c := halfCleared{handle: open(t, asDocumentedUser(url)), keys: numbered("k", resumedKeys)}
	c.put("v", c.keys...)
	filled()
	for range pagesBefore {
		var err error
		c.cursor, err = c.Clear(within(t, patience), store.Sweep{Cache: cache, Cursor: c.cursor})
		must(t, err)
	}
	if c.cursor == "" {
		t.Fatal("the Clear ended too soon")
	}
	return c
}

func asDocumentedUser(url string) string {
	return strings.Replace(url, "://", "://herdless:secret@", 1)
}

// finish resumes the Clear, repeating a page that fails, and wants no key left.
func (c halfCleared) finish(t *testing.T) {
	t.Helper()
	eventually(t, "the Clear ends", func() bool {
		next, err := c.Clear(within(t, patience), store.Sweep{Cache: cache, Cursor: c.cursor})
		if err == nil {
			c.cursor = next
		}
		return c.cursor == ""
	})
	snapshots, err := c.tryRead(c.keys...)
	must(t, err)
	left := 0
	for _, snapshot := range snapshots {
		left += len(snapshot.Values)
	}
	if left > 0 {
		t.Errorf("%d of %d keys outlived the Clear", left, len(c.keys))
	}
}

func TestClearResumesOnAServerRestartedFromASnapshot(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis(t, 7, 0, "telling that a server was replaced")
	for scheme, clustered := range map[string]string{"redis": "no", "redis+cluster": "yes"} {
		t.Run(scheme, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t, "--dir", t.TempDir(), "--cluster-enabled", clustered,
				"--cluster-port", strconv.Itoa(testserver.FreePort(t)), "--cluster-announce-ip", "127.0.0.1")
			admin, url := server.Client(), scheme+"://"+server.Addr
			if clustered == "yes" {
				must(t, admin.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
			}
			prepare := func() {
				grantDocumentedACL(t, server)
				eventually(t, "the server takes commands", func() bool { return admin.Exists(t.Context(), "k").Err() == nil })
			}
			prepare()
			c := clearHalf(t, url, func() { must(t, admin.Save(t.Context()).Err()) })

			server.Restart()
			prepare()
			if n := admin.DBSize(t.Context()).Val(); n != resumedKeys {
				t.Fatalf("the snapshot brought back %d keys, want %d", n, resumedKeys)
			}
			// Another Clear gets there first, and must not make the old cursor look good.
			eventually(t, "the store is back", func() bool {
				_, err := c.Clear(within(t, patience), store.Sweep{Cache: "other"})
				return err == nil
			})
			c.finish(t)
			wantNoDenials(t, server)
		})
	}
}

func TestClearResumesAfterASentinelsFailover(t *testing.T) {
	t.Parallel()
	group := testserver.Sentinel(t)
	grantDocumentedACL(t, group.Primary)
	grantDocumentedACL(t, group.Replica)
	c := clearHalf(t, group.URL(), func() {})
	primary, replica := group.Primary.Client(), group.Replica.Client()
	eventually(t, "the replica has caught up", func() bool {
		return replica.DBSize(t.Context()).Val() == primary.DBSize(t.Context()).Val()
	})
	group.Failover()
	group.Replica.Kill() // the old primary
	c.finish(t)
	wantNoDenials(t, group.Primary)
}

func TestClearKeepsItsPlaceThroughATimeoutAndNewConnections(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	grantDocumentedACL(t, server)
	c := clearHalf(t, server.URL(), func() {})

	server.Freeze()
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer cancel()
	if _, err := c.Clear(ctx, store.Sweep{Cache: cache, Cursor: c.cursor}); err == nil {
		t.Fatal("a frozen server cleared a page")
	}
	server.Thaw()
	c.handle = open(t, asDocumentedUser(server.URL()))
	// These lie all over the table, so those behind the cursor show that it was kept.
	late := numbered("late", 100)
	c.put("v", late...)
	c.finish(t)
	if n := len(server.Client().Keys(t.Context(), "herdless:c:late*").Val()); n == 0 {
		t.Error("the scan began again")
	}
}

func TestClearsLeaveOneMarkerOnAServer(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	h, admin := open(t, server.URL()), server.Client()
	for range 5 {
		must(t, h.clear(nil))
	}
	if n := admin.InfoMap(t.Context(), "memory").Item("Memory", "number_of_cached_scripts"); n != "1" {
		t.Errorf("the server holds %q scripts, want 1", n)
	}
}
