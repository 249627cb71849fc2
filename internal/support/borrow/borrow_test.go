package borrow_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"
	"unsafe"

	"github.com/herdless/herdless/internal/support/borrow"
)

type name string

func (n name) String() string { return string(n) }

func TestCopySurvivesTheReuseOfItsBytes(t *testing.T) {
	type inner struct{ hidden string }
	type value struct {
		Plain    string
		Named    name
		Array    [2]inner
		Boxed    any
		Stringer fmt.Stringer
		Nil      any
		Bytes    []byte
		NoBytes  []byte
		Pointer  *int
	}
	pointer := new(7)
	build := func(b []byte) value {
		s := unsafe.String(&b[0], len(b))
		return value{s, name(s), [2]inner{{s}, {s}}, inner{s}, name(s), nil, b, nil, pointer}
	}
	buffer := []byte("abc")
	got, text := borrow.Copier[value]()(build(buffer)), borrow.Copier[name]()(build(buffer).Named)
	copy(buffer, "xyz")
	if want := build([]byte("abc")); !reflect.DeepEqual(got, want) || got.Pointer != pointer || text != "abc" {
		t.Errorf("got %+v and %q, want %+v", got, text, want)
	}
}

func TestContextIsNotTouchedOnceGivenBack(t *testing.T) {
	owner, cancel := context.WithCancel(context.WithValue(t.Context(), name("k"), "v"))
	pooled := &struct{ context.Context }{owner}
	ctx, giveBack := borrow.Context(pooled)
	if ctx.Value(name("k")) != "v" || ctx.Err() != nil {
		t.Errorf("while borrowed: value %v, error %v", ctx.Value(name("k")), ctx.Err())
	}
	giveBack()
	pooled.Context = nil // any use would panic
	cancel()
	<-ctx.Done()
	if _, has := ctx.Deadline(); has || ctx.Value(name("k")) != nil || !errors.Is(ctx.Err(), context.Canceled) {
		t.Errorf("afterwards: value %v, error %v", ctx.Value(name("k")), ctx.Err())
	}
}
