package jsoncheck_test

import (
	"bytes"
	"database/sql"
	"encoding/json"
	"fmt"
	"log/slog"
	"math"
	"math/big"
	"net"
	"net/netip"
	"net/url"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/text/language"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/apipb"
	"google.golang.org/protobuf/types/known/structpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/herdless/herdless/internal/format/jsoncheck"
	"github.com/herdless/herdless/internal/rig/bubble"
)

// changesIn returns what a Sampler logs of its first value.
func changesIn(t *testing.T, value any) string {
	t.Helper()
	var log bytes.Buffer
	bubble.Test(t, func(t *testing.T) {
		s := jsoncheck.NewSampler(reflect.TypeOf(value), slog.New(slog.NewJSONHandler(&log, nil)))
		if _, err := s.Marshal(value); err != nil {
			t.Fatal(err)
		}
		synctest.Wait()
	})
	var line struct{ Changes string }
	_ = json.Unmarshal(log.Bytes(), &line) // there may be none
	return line.Changes
}

// decimal holds 100 as 1e2 or as 100e0, and has no Equal.
type decimal struct{ digits, exp int }

func (d decimal) MarshalJSON() ([]byte, error) {
	return []byte(strconv.Itoa(d.digits) + strings.Repeat("0", d.exp)), nil
}
func (d *decimal) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &d.digits) }

// money forgets its currency.
type money struct {
	cents    int
	currency string
}

func (m money) MarshalJSON() ([]byte, error)     { return json.Marshal(m.cents) }
func (m *money) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &m.cents) }

type link struct{ *url.URL }

func (l link) MarshalText() ([]byte, error) { return l.MarshalBinary() }
func (l *link) UnmarshalText(text []byte) (err error) {
	l.URL, err = url.Parse(string(text))
	return err
}

type day time.Time

func (d day) MarshalText() ([]byte, error) { return []byte(time.Time(d).Format(time.DateOnly)), nil }
func (d *day) UnmarshalText(text []byte) error {
	t, err := time.Parse(time.DateOnly, string(text))
	*d = day(t)
	return err
}

type masked string

func (masked) MarshalText() ([]byte, error) { return []byte("***"), nil }

type refusing string

func (*refusing) UnmarshalText(text []byte) error { return fmt.Errorf("bad %s", text) }

// ring points to itself, and keeps the JSON that it came from.
type ring struct {
	N    int
	Self *ring
	raw  string
}

func (r *ring) MarshalJSON() ([]byte, error) { return json.Marshal(r.N) }
func (r *ring) UnmarshalJSON(data []byte) error {
	r.Self, r.raw = r, string(data)
	return json.Unmarshal(data, &r.N)
}

// fragile loses its number, and its Equal then panics.
type fragile struct{ n *int }

func (*fragile) UnmarshalJSON([]byte) error { return nil }
func (f fragile) Equal(g fragile) bool      { return *f.n == *g.n }

type box[T any] struct{ V T }

func boxed[T any](v T) box[T] { return box[T]{v} }

type guarded struct {
	mu    sync.RWMutex
	Name  string
	memo  map[int]int
	cents int
	reads atomic.Int64
}

type lazy struct {
	Name  string
	upper string
	once  sync.Once
}

func (l *lazy) Upper() string {
	l.once.Do(func() { l.upper = strings.ToUpper(l.Name) })
	return l.upper
}

func TestNoFalseAlarm(t *testing.T) {
	message := &apipb.Api{Name: "a", Methods: []*apipb.Method{{Name: "m"}}, Mixins: []*apipb.Mixin{}}
	stamp := timestamppb.Now()
	proto.Size(message)
	proto.Size(stamp)
	object, _ := structpb.NewStruct(map[string]any{"a": 1, "b": []any{"x", nil}})
	address, _ := url.Parse("https://ann:pw@example.com/a%2Fb?q=1#f")
	loop := &ring{N: 1}
	loop.Self = loop
	used, counted := &lazy{Name: "a"}, &guarded{memo: map[int]int{}}
	used.Upper()
	counted.reads.Add(1)
	shared := &base{1}
	zoned := time.Now().In(time.FixedZone("X", 3600))

	for name, value := range map[string]any{
		"times":             []time.Time{time.Now(), zoned, time.Now().UTC(), {}},
		"times as keys":     map[time.Time]int{time.Now(): 1, zoned: 2},
		"an embedded time":  struct{ time.Time }{time.Now()},
		"a whole day":       day(time.Date(2020, 1, 2, 0, 0, 0, 0, time.UTC)),
		"null types":        boxed(sql.NullTime{Time: time.Now(), Valid: true}),
		"protobuf":          message,
		"a timestamp":       boxed(stamp),
		"a protobuf struct": object,
		"empty for nil": struct {
			S []int          `json:",omitempty"`
			B []byte         `json:",omitempty"`
			M map[string]int `json:",omitempty"`
			F float64        `json:",omitempty"`
			P *int           `json:",omitempty"`
			h []int
		}{[]int{}, []byte{}, map[string]int{}, math.Copysign(0, -1), new(0), []int{}},
		"big integers":   map[int]big.Int{0: {}, 1: *new(big.Int).Sub(big.NewInt(1), big.NewInt(1)), 2: *new(big.Int).Lsh(big.NewInt(-1), 200)},
		"big floats":     []*big.Float{big.NewFloat(0.1), big.NewFloat(1e300), {}, nil},
		"big fractions":  []*big.Rat{big.NewRat(2, 6), big.NewRat(3, 1), {}},
		"raw JSON":       []json.RawMessage{nil, []byte(`{ "a": "<b>" }`)},
		"addresses":      []netip.Addr{netip.MustParseAddr("fe80::1%eth0"), netip.MustParseAddr("192.0.2.1"), {}},
		"a prefix":       netip.MustParsePrefix("192.0.2.1/24"),
		"a short IP":     []net.IP{{192, 0, 2, 1}, nil},
		"a URL":          link{address},
		"decimals":       []decimal{{1, 2}, {100, 0}},
		"a language":     []language.Tag{language.English, language.MustParse("de-CH-1996")},
		"a regexp":       regexp.MustCompile(`^a+(b|c)$`),
		"locks, atomics": counted,
		"a used Once":    used,
		"a cycle":        loop,
		"shared parts":   []*base{shared, shared},
		"zero, hidden":   struct{ A, b int }{A: 1},
		"floats":         boxed([]float32{0.1, math.MaxFloat32}),
		"JSON's own any": map[string]any{"a": 1.5, "b": []any{"x", true, nil}, "c": map[string]any{}},
	} {
		if got := changesIn(t, value); got != "" {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestEachChangeIsNamedWithoutTheValue(t *testing.T) {
	type (
		row struct {
			Text  string
			Any   any
			List  *[]int `json:",omitempty"`
			Money money
			Day   day
			Code  refusing `json:",omitempty"`
			Shown *display
			Float *big.Float
			when  time.Time
			db    *sql.DB
		}
		shadow struct {
			base
			ID int
		}
	)
	const hidden = ` is unexported or tagged "-", and does not come back`
	third := new(big.Float).SetPrec(200).SetRat(big.NewRat(1, 3))
	unknown := &timestamppb.Timestamp{}
	unknown.ProtoReflect().SetUnknown([]byte{0x78, 1})
	for want, value := range map[string]any{
		"row.Text is not valid UTF-8":                                        row{Text: "secret\xff"},
		"row.Any holds int64, which comes back as float64":                   row{Any: int64(1<<62 + 1)},
		"row.Any[*] holds time.Time, which comes back as string":             row{Any: []any{time.Now()}},
		"row.Any holds big.Int, which comes back as map[string]interface {}": row{Any: *big.NewInt(1)},
		"row.Any holds *int, which comes back as nil":                        row{Any: (*int)(nil)},
		"row.List is lost":                                                   row{List: new([]int)},
		"row.Money.currency" + hidden:                                        row{Money: money{1, "secret"}},
		"row.Day comes back different":                                       row{Day: day(time.Unix(1, 0))},
		"row.Float comes back different":                                     row{Float: third},
		"row.when" + hidden + "; row.db" + hidden:                            row{when: time.Now(), db: &sql.DB{}},
		"row does not decode: the error is a *errors.errorString":            row{Code: "secret"},
		"row.Shown does not decode: the error is a *json.UnmarshalTypeError": row{Shown: &display{}},
		"value[*] is lost":                                                   []fragile{{new(1)}},
		"shadow.base.ID is lost":                                             shadow{base{1}, 2},
		"guarded.cents" + hidden:                                             &guarded{cents: 1},
		"Timestamp.unknownFields" + hidden:                                   unknown,
		"value has a key that comes back different":                          map[string]int{"secret\xff": 1},
		"value[*][*].currency" + hidden:                                      map[time.Time][]money{time.Now(): {{}, {1, "a"}, {2, "b"}}},
		"value[*] comes back different":                                      []masked{"secret"},
	} {
		got := changesIn(t, value)
		if got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestAProtobufOneofIsRefusedOrReported(t *testing.T) {
	// A generated message without structpb's marshalers has a field like this.
	type plain structpb.Value
	if err := jsoncheck.Check(reflect.TypeFor[*plain]()); err == nil || !strings.Contains(err.Error(), "field Kind") {
		t.Errorf("Check = %v", err)
	}
	if got := changesIn(t, (*plain)(structpb.NewBoolValue(true))); !strings.HasPrefix(got, "plain.Kind does not decode") {
		t.Errorf("changes: %s", got)
	}
}

func TestAFieldAfterALongListIsStillChecked(t *testing.T) {
	value := struct {
		List  []base
		cents int
	}{make([]base, 100_000), 1}
	if got := changesIn(t, value); !strings.HasPrefix(got, "value.cents ") {
		t.Errorf("changes: %s", got)
	}
}

// registry encodes its map under its lock.
type registry struct {
	sync.Mutex
	Items map[int]int
}

func (r *registry) MarshalJSON() ([]byte, error) {
	r.Lock()
	defer r.Unlock()
	return json.Marshal(r.Items)
}
func (r *registry) UnmarshalJSON(data []byte) error { return json.Unmarshal(data, &r.Items) }

// ledger is a registry with a lock that a Sampler cannot take.
type ledger struct {
	lock  struct{ sync.Mutex }
	Items map[int]int
}

func (l *ledger) MarshalJSON() ([]byte, error) {
	l.lock.Lock()
	defer l.lock.Unlock()
	return json.Marshal(l.Items)
}

// The race detector is the judge of this test.
func TestAValueMayHaveReadersWhileItIsSampled(t *testing.T) {
	type busy struct {
		Guarded  *guarded
		Lazy     *lazy
		Message  *apipb.Api
		Registry registry
		Ledger   ledger
		Grades   map[int]grade // so that a stand-in is encoded
		views    int64
	}
	for range 50 {
		v := &busy{Guarded: &guarded{memo: map[int]int{}}, Lazy: &lazy{Name: "a"}, Message: &apipb.Api{Name: "a"}}
		v.Registry.Items, v.Ledger.Items = map[int]int{}, map[int]int{}
		var readers sync.WaitGroup
		readers.Go(func() {
			for i := range 100 {
				v.Guarded.mu.Lock()
				v.Guarded.memo[i]++
				v.Guarded.mu.Unlock()
				v.Guarded.reads.Add(1)
				v.Registry.Lock()
				v.Registry.Items[i]++
				v.Registry.Unlock()
				v.Ledger.lock.Lock()
				v.Ledger.Items[i]++
				v.Ledger.lock.Unlock()
				v.Lazy.Upper()
				proto.Size(v.Message)
				atomic.AddInt64(&v.views, 1)
			}
		})
		s := jsoncheck.NewSampler(reflect.TypeOf(v), slog.New(slog.DiscardHandler))
		if _, err := s.Marshal(v); err != nil {
			t.Error(err)
		}
		readers.Wait()
		s.Close(t.Context())
	}
}
