package redisstore_test

import (
	"runtime"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/herdless/herdless/internal/rig/testserver"
	"github.com/herdless/herdless/store"
)

func TestAGapInNoticesIsReported(t *testing.T) {
	t.Parallel()
	type fault struct {
		begin, end func(*testserver.Server, *testserver.Proxy)
	}
	for name, fault := range map[string]fault{
		"cut":        {begin: func(_ *testserver.Server, p *testserver.Proxy) { p.Cut() }},
		"black hole": {begin: func(_ *testserver.Server, p *testserver.Proxy) { p.BlackHoleSubscribers() }},
		"frozen": {
			begin: func(s *testserver.Server, _ *testserver.Proxy) { s.Freeze() },
			end:   func(s *testserver.Server, _ *testserver.Proxy) { s.Thaw() },
		},
		"notice of a later format": {begin: func(s *testserver.Server, _ *testserver.Proxy) {
			s.Client().Publish(t.Context(), "herdless:c:0", "\x02?")
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.Redis(t)
			proxy := testserver.NewProxy(t, server)
			// This client would wait for ever, and ignores deadlines.
			h := wrap(t, redis.NewClient(&redis.Options{Addr: proxy.Addr, ReadTimeout: -2, WriteTimeout: -2}))
			e := h.listen(cache)
			e.await(store.Listening, "")
			fault.begin(server, proxy)
			e.await(store.Deaf, "")
			if fault.end != nil {
				fault.end(server, proxy)
			}
			e.await(store.Listening, "")
			e.hears(open(t, server.URL()))
		})
	}
}

func TestCachesShareOneConnectionThatEndsWithThem(t *testing.T) {
	server := testserver.Redis(t)
	admin, h := server.Client(), open(t, server.URL())
	subscribers := func() int {
		list, err := admin.Do(t.Context(), "client", "list", "type", "pubsub").Text()
		must(t, err)
		return strings.Count(list, "\n")
	}
	subscribers()
	before := runtime.NumGoroutine()

	var ears []ear
	for _, name := range []string{"a", "b", cache, cache} {
		ears = append(ears, h.listen(name))
		ears[len(ears)-1].await(store.Listening, "")
	}
	eventually(t, "there is one subscriber", func() bool { return subscribers() == 1 })
	for _, e := range ears[:3] {
		e.stop()
	}
	ears[3].hears(h)
	ears[3].stop()
	eventually(t, "the connection and its goroutines end", func() bool {
		return subscribers() == 0 && runtime.NumGoroutine() <= before
	})

	again := h.listen(cache)
	again.await(store.Listening, "")
	must(t, h.Close())
	again.await(store.Deaf, "")
	h.listen(cache).await(store.Deaf, "")
}

func TestDatabasesDoNotHearEachOther(t *testing.T) {
	t.Parallel()
	server := testserver.Redis(t)
	one, two := open(t, server.URL()+"/1"), open(t, server.URL()+"/2")
	e := one.listen(cache)
	e.await(store.Listening, "")
	two.done(remove("theirs"))
	one.done(remove("ours"))
	if n := e.next(); n.Key == "theirs" {
		t.Errorf("heard %+v from another database", n)
	}
}

func TestAUserWithoutChannelsIsDeafAndWarnsTheFleet(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis(t, 6, 2, "denying a channel")
	server := testserver.Redis(t)
	admin := server.Client()
	must(t, admin.Do(t.Context(), "acl", "setuser", "mute", "on", ">secret", "~*", "resetchannels", "+@all").Err())
	other := open(t, server.URL()).listen(cache)
	other.await(store.Listening, "")

	mute := open(t, "redis://mute:secret@"+server.Addr)
	own := mute.listen(cache)
	if n := own.next(); n.Event != store.Deaf {
		t.Fatalf("first notice = %+v, want Deaf", n)
	}
	mute.put("v", "a", "b")
	mute.wantData("a", "v")
	mute.done(remove("a"))
	mute.wantEmpty("a")
	must(t, mute.clear(nil))
	mute.wantEmpty("b")

	other.await(store.Deaf, "")
	if ttl := admin.PTTL(t.Context(), "herdless:!mute").Val(); ttl == -1 {
		t.Error("the warning does not expire")
	}
	if len(own.notices) > 0 {
		t.Errorf("a user without channels got %+v", own.next())
	}

	must(t, admin.Do(t.Context(), "acl", "setuser", "mute", "allchannels").Err())
	must(t, admin.Del(t.Context(), "herdless:!mute").Err())
	other.await(store.Listening, "")
	own.await(store.Listening, "")
	other.hears(mute)
}

func TestAServerWithoutPubSubStillStores(t *testing.T) {
	t.Parallel()
	h := open(t, testserver.Redis(t, "--rename-command", "publish", "", "--rename-command", "subscribe", "").URL())
	h.listen(cache).await(store.Deaf, "")
	h.put("v", "k")
	h.wantData("k", "v")
	must(t, h.clear(nil))
}

func TestTheClientPublishesWhatTheScriptMayNot(t *testing.T) {
	t.Parallel()
	testserver.NeedRedis(t, 6, 2, "denying a channel")
	server := testserver.Redis(t)
	grantDocumentedACL(t, server)
	client := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "herdless", Password: "secret"})
	// Some hosted servers refuse only a script's PUBLISH. So does this one, once
	// the script is given a channel that the user may not use.
	client.AddHook(hook(func(cmd redis.Cmder) error {
		for i, arg := range cmd.Args() {
			if arg == "herdless:c:0" && strings.HasPrefix(cmd.Name(), "eval") {
				cmd.Args()[i] = "forbidden"
			}
		}
		return nil
	}))
	e := open(t, server.URL()).listen(cache)
	e.await(store.Listening, "")
	e.hears(wrap(t, client))
	if server.Client().Exists(t.Context(), "herdless:!mute").Val() != 0 {
		t.Error("the fleet was warned of a notice that it got")
	}
}
