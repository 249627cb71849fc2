package jsoncheck_test

import (
	"reflect"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/format/jsoncheck"
)

type (
	stamped struct {
		time.Time
		Name string
	}
	ownForm stamped
	base    struct{ ID int }
	tree    struct{ Children []*tree }
)

func (*ownForm) UnmarshalJSON([]byte) error { return nil }

func TestCheck(t *testing.T) {
	for typ, carried := range map[reflect.Type]bool{
		reflect.TypeFor[tree]():                true,
		reflect.TypeFor[struct{}]():            true,
		reflect.TypeFor[struct{ time.Time }](): true,
		reflect.TypeFor[ownForm]():             true,
		reflect.TypeFor[struct{ base }]():      true,
		reflect.TypeFor[map[int]*time.Time]():  true,
		reflect.TypeFor[struct {
			ID   int
			Done chan int `json:"-"`
		}](): true,
		reflect.TypeFor[[]stamped]():                false,
		reflect.TypeFor[struct{ *base }]():          false,
		reflect.TypeFor[map[base]int]():             false,
		reflect.TypeFor[complex128]():               false,
		reflect.TypeFor[any]():                      false,
		reflect.TypeFor[*struct{ _, hidden int }](): false,
		reflect.TypeFor[[]struct{ Hook func() }]():  false,
		reflect.TypeFor[[]error]():                  false,
	} {
		if err := jsoncheck.Check(typ); (err == nil) != carried {
			t.Errorf("Check(%s) = %v", typ, err)
		}
	}
}
