package sim

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/format/payload"
	"github.com/herdless/herdless/store"
)

// moment is a place in the history. Many share one reading of the fake clock,
// so seq orders them.
type moment struct {
	seq int
	at  time.Duration
}

var never = moment{math.MaxInt, 1000 * time.Hour}

func (m moment) before(other moment) bool { return m.seq < other.seq }

func (m moment) String() string { return fmt.Sprintf("#%d", m.seq) }

// span is recorded from outside for a call of the cache, and from inside for a
// call by the cache, so an order between two spans is certain.
type span struct{ begin, end moment }

func (s span) touches(from, to time.Duration) bool { return s.begin.at <= to && s.end.at >= from }

func (s span) length() time.Duration { return s.end.at - s.begin.at }

// call is one reading call of a cache.
type call struct {
	span
	on          *instance
	method      string
	keys        []string
	giveUp      time.Duration // when its context ends
	maxAge      time.Duration // of a Reload
	unprotected bool
	inside      *load // the loader that made it, if any
	answers     []answer
}

// answer is what a call got for one key.
type answer struct {
	key      string
	value    int // a version's id
	absent   bool
	err      error
	hasEntry bool // age and stale are known
	age      time.Duration
	stale    bool
}

// load is one call of a loader.
type load struct {
	span
	on       *instance
	keys     []string
	many     bool // it is LoadMany
	cause    herdless.Cause
	trigger  *call    // that began its flight; nil for refresh-ahead, and if it is merged
	tenant   []string // the keys of the call whose kept values it has
	scratch  bool     // it has the value that Config.Context leaves behind
	previous int      // the version that Previous gave it, or zero
	yields   []span
	offer    span   // its first call of Offer
	cutShort moment // when it saw its context end
}

// version is one key's share of a load, or the value of a Set.
type version struct {
	id     int
	key    string
	on     *instance
	load   *load  // or nil
	set    *write // or nil
	kind   versionKind
	tags   []string // from options and Config.KeyTags
	late   []string // from Config.Tags
	life   herdless.Lifetime
	loaded time.Duration // when its lifetime began

	err   error         // the loader's
	local bool          // that is a LocalFailure
	pause time.Duration // that it asks for, as far as that is granted

	unkept, unencodable bool

	size  int           // of its encoding, at least
	token store.Token   // under which it was stored, if it was
	gone  time.Duration // when the store dropped it with no invalidation, or never
}

type versionKind int

const (
	pending versionKind = iota
	present
	absent
	undecided // absent to a load without a caller's values
	failed
	failedForGood
)

func (v *version) expires() time.Duration { return v.loaded + v.life.TTL }

func (v *version) staleIfError() time.Duration { return v.life.StaleIfError }

func (v *version) staleWindow() time.Duration {
	return max(v.life.StaleWhileRevalidate, v.life.StaleIfError)
}

// write is a call of Set, or of one of the invalidations.
type write struct {
	span
	on     *instance
	method string
	names  []string // keys, or tags
	err    error
	heard  []hearing
	giveUp time.Duration // how long its context lasts
}

// hurried reports whether there is a write, and its context may end before it does.
func (w *write) hurried() bool { return w != nil && w.giveUp < time.Hour }

// hearing is the arrival of a write's notice.
type hearing struct {
	by   *instance
	name string // the key or tag; empty for a Clear
	moment
}

// upset is anything that may take a key's value or lease away: a write, its
// steps and notices however late, an eviction or a loss.
type upset struct {
	span
	key    string // empty for many keys
	tagged bool   // only those that can have tags

	eviction, loss bool
}

func (u *upset) hits(key string) bool {
	return u.key == key || u.key == "" && (!u.tagged || !isCalm(key))
}

type line struct {
	at     time.Duration
	on     *instance
	format string
	args   []any
}

// history is all that happened in one run.
type history struct {
	start time.Time

	// mu guards the history and every record in it. No other lock is taken
	// while it is held.
	mu         sync.Mutex
	lines      []line
	instances  []*instance
	calls      []*call
	loads      []*load
	versions   []*version // a version's id is its index plus one
	writes     []*write
	upsets     []*upset
	steps      []clockStep
	outages    []outage
	losses     []*loss
	pauses     []*pause
	budgetCall time.Duration // the longest that one of a budget's store calls took to succeed
	linkFree   time.Duration // when the link has sent the packets that it has been given
	violations []violation
}

// violation is a broken promise.
type violation struct{ promise, text string }

func (h *history) now() time.Duration { return time.Since(h.start) }

// since returns a span that ends now. Only its times are set.
func (h *history) since(began time.Duration) span {
	return span{moment{at: began}, moment{at: h.now()}}
}

// note adds a line, and passes its moment to record, under mu. The arguments
// are formatted only if the history is printed, so they must not change.
func (h *history) note(on *instance, record func(moment), format string, args ...any) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lines = append(h.lines, line{h.now(), on, format, args})
	if record != nil {
		record(moment{len(h.lines), h.now()})
	}
}

func (h *history) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *history) violate(promise, format string, args ...any) {
	h.locked(func() { h.violations = append(h.violations, violation{promise, fmt.Sprintf(format, args...)}) })
}

// addVersion needs mu.
func (h *history) addVersion(v *version) {
	h.versions = append(h.versions, v)
	v.id = len(h.versions)
}

// version returns nil for a value that nobody made.
func (h *history) version(id int) *version {
	if id < 1 || id > len(h.versions) {
		return nil
	}
	return h.versions[id-1]
}

// versionIn returns the version whose body a stored value has, if any. It needs mu.
func (h *history) versionIn(value store.Value) *version {
	p, err := payload.Decode(value.Data)
	if err != nil || p.Kind != payload.Present {
		return nil
	}
	id, _ := decodeID(p.Body)
	return h.version(id)
}

func (h *history) String() string {
	h.mu.Lock()
	defer h.mu.Unlock()
	var b strings.Builder
	for i, l := range h.lines {
		fmt.Fprintf(&b, "#%-5d %9.3fms %-2v %s\n", i+1, l.at.Seconds()*1000, l.on, fmt.Sprintf(l.format, l.args...))
	}
	return b.String()
}

func (v *version) String() string {
	kind := [...]string{"pending", "present", "absent", "undecided", "failed", "failed for good"}[v.kind]
	text := fmt.Sprintf("%s=v%d %s", v.key, v.id, kind)
	if v.kind == present {
		text += fmt.Sprintf(" %v tags=%v%v", v.life, v.tags, v.late)
	}
	if v.err != nil {
		text += fmt.Sprintf(" (%v, local %v, pause %v)", v.err, v.local, v.pause)
	}
	if v.size > 0 {
		text += fmt.Sprintf(" %d bytes", v.size)
	}
	if v.unencodable {
		text += " unencodable"
	}
	return text
}

func (a answer) String() string {
	switch {
	case a.err != nil:
		text, _, _ := strings.Cut(a.err.Error(), "\n")
		return fmt.Sprintf("%s: %s", a.key, text)
	case a.absent:
		return a.key + " absent"
	case a.value < 0:
		return fmt.Sprintf("%s=the offer of v%d", a.key, -a.value)
	case a.hasEntry:
		return fmt.Sprintf("%s=v%d age=%v stale=%v", a.key, a.value, a.age, a.stale)
	default:
		return fmt.Sprintf("%s=v%d", a.key, a.value)
	}
}
