package jsoncheck_test

import (
	"encoding/json"
	"errors"
	"math/big"
	"reflect"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/format/jsoncheck"
)

// grade has marshalers with pointer receivers.
type grade int

func (g *grade) MarshalText() ([]byte, error) {
	if *g < 0 {
		return nil, errors.ErrUnsupported
	}
	return []byte("g" + strconv.Itoa(int(*g))), nil
}

func (g *grade) UnmarshalText(text []byte) error {
	n, err := strconv.Atoi(strings.TrimPrefix(string(text), "g"))
	*g = grade(n)
	return err
}

// display has no unmarshaler, so only its plain form comes back.
type display struct{ N int }

func (*display) MarshalJSON() ([]byte, error) { return []byte(`"for people"`), nil }

type (
	graded struct {
		G  grade
		ID int
	}
	Extra struct {
		X  grade
		ID int
	}
	Named  struct{ N grade }
	Looped struct {
		*Looped
		G grade
	}
	everyTag struct {
		graded
		*Extra
		Named   `json:"named"`
		Renamed grade            `json:"r"`
		Skipped grade            `json:"-"`
		Empty   grade            `json:",omitempty"`
		NoMap   map[string]grade `json:",omitempty"`
		Zero    big.Int          `json:",omitzero"`
		When    time.Time        `json:",omitzero"`
		Quoted  int              `json:",string"`
		Any     any
		private grade
	}
	branch struct {
		Grades map[string]grade
		Next   *branch
		All    []branch
	}
)

// Where json.Marshal of a pointer finds every marshaler, it is the reference.
func TestMarshalKeepsTheRulesOfFieldsAndTags(t *testing.T) {
	full := everyTag{graded{1, 2}, &Extra{3, 4}, Named{5}, 6, 8, 9, nil, *big.NewInt(10), time.Unix(11, 0), 12, 13, 14}
	zeroTime := &everyTag{When: time.Time{}.Local()}
	for _, value := range []any{everyTag{}, full, &full, zeroTime, everyTag{NoMap: map[string]grade{}}, Looped{&Looped{G: 1}, 2}, [2]graded{}, grade(1)} {
		p := reflect.New(reflect.TypeOf(value))
		p.Elem().Set(reflect.ValueOf(value))
		want, _ := json.Marshal(p.Interface())
		if got, err := jsoncheck.Marshal(value); err != nil || string(got) != string(want) {
			t.Errorf("got  %s, %v\nwant %s", got, err, want)
		}
	}
}

func TestMarshalWritesWhatUnmarshalReads(t *testing.T) {
	type mixed struct {
		D display
		G grade
	}
	leaf := branch{Grades: map[string]grade{"a": 1}}
	for want, value := range map[string]any{
		`{"a":7}`:                            map[string]big.Int{"a": *big.NewInt(7)},
		`{"g1":"g2"}`:                        map[grade]grade{1: 2},
		`[{"1":["g2"]},null]`:                []map[int][1]grade{{1: {2}}, nil},
		`{"N":1}`:                            display{1},
		`{"a":{"D":{"N":1},"G":"g2"}}`:       map[string]mixed{"a": {display{1}, 2}},
		`{"a":{"b":{"G":"g1","ID":2}}}`:      &map[string]map[string]graded{"a": {"b": {1, 2}}},
		`{"Grades":null,"Next":L,"All":[L]}`: branch{Next: &leaf, All: []branch{leaf}},
	} {
		want = strings.ReplaceAll(want, "L", `{"Grades":{"a":"g1"},"Next":null,"All":null}`)
		data, err := jsoncheck.Marshal(value)
		if err != nil || string(data) != want {
			t.Errorf("got %s, %v; want %s", data, err, want)
		}
		back := reflect.New(reflect.TypeOf(value))
		if err := json.Unmarshal(data, back.Interface()); err != nil || !reflect.DeepEqual(back.Elem().Interface(), value) {
			t.Errorf("%s came back as %v, %v", data, back.Elem(), err)
		}
	}
}

func TestMarshalFailsForACycleOrAMarshalersError(t *testing.T) {
	loop := &branch{}
	loop.Next = loop
	for name, value := range map[string]any{"cycle": loop, "value": map[int]grade{1: -1}, "key": map[grade]int{-1: 1}} {
		if _, err := jsoncheck.Marshal(value); err == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
