// Package borrow lets the cache use what belongs to a caller without keeping it.
// Web frameworks reuse a request's context, and the bytes behind its strings,
// as soon as the handler returns.
package borrow

import (
	"bytes"
	"reflect"
	"strings"
	"unsafe"
)

// Copier returns a function that gives a T its own copy of each string and byte
// slice in it, whether in a field, an array or an interface. It follows no
// pointer, so the copy of a comparable value is equal to the original.
func Copier[T any]() func(T) T {
	switch t := reflect.TypeFor[T](); {
	case t.Kind() == reflect.String: // the usual key, which needs no reflection
		return func(v T) T {
			s := (*string)(unsafe.Pointer(&v))
			*s = strings.Clone(*s)
			return v
		}
	case mayHoldBytes(t):
		return func(v T) T {
			copyBytes(reflect.ValueOf(&v).Elem())
			return v
		}
	default:
		return func(v T) T { return v }
	}
}

func mayHoldBytes(t reflect.Type) bool {
	switch t.Kind() {
	case reflect.String, reflect.Interface:
		return true
	case reflect.Slice:
		return t.Elem().Kind() == reflect.Uint8
	case reflect.Array:
		return mayHoldBytes(t.Elem())
	case reflect.Struct:
		for f := range t.Fields() {
			if mayHoldBytes(f.Type) {
				return true
			}
		}
	}
	return false
}

// copyBytes changes v, which must be addressable, in place.
func copyBytes(v reflect.Value) {
	if !mayHoldBytes(v.Type()) {
		return
	}
	v = reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem() // settable even if unexported
	switch v.Kind() {
	case reflect.String:
		v.SetString(strings.Clone(v.String()))
	case reflect.Slice:
		v.SetBytes(bytes.Clone(v.Bytes()))
	case reflect.Array:
		for i := range v.Len() {
			copyBytes(v.Index(i))
		}
	case reflect.Struct:
		for i := range v.NumField() {
			copyBytes(v.Field(i))
		}
	case reflect.Interface:
		if !v.IsNil() && mayHoldBytes(v.Elem().Type()) {
			inner := reflect.New(v.Elem().Type()).Elem()
			inner.Set(v.Elem())
			copyBytes(inner)
			v.Set(inner)
		}
	}
}
