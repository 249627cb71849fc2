// Package jsoncheck finds the types that encoding/json plainly cannot carry
// there and back.
package jsoncheck

import (
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
)

var (
	jsonUnmarshaler = reflect.TypeFor[json.Unmarshaler]()
	textUnmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()
)

// Check says what part of t would be refused or lost. It lets pass what only
// may be: unexported fields beside exported ones, and a nested any.
func Check(t reflect.Type) error {
	if t.Kind() == reflect.Interface {
		return fmt.Errorf("%s is an interface, so values would come back as other types", t)
	}
	return check(t, map[reflect.Type]bool{})
}

func check(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || implements(t, jsonUnmarshaler) || implements(t, textUnmarshaler) {
		return nil
	}
	seen[t] = true

	switch t.Kind() {
	case reflect.Chan, reflect.Func, reflect.Complex64, reflect.Complex128, reflect.UnsafePointer:
		return fmt.Errorf("JSON has no form for %s", t)
	case reflect.Interface:
		if t.NumMethod() > 0 {
			return fmt.Errorf("JSON cannot decode into the interface %s", t)
		}
	case reflect.Map:
		k := t.Key()
		if integer := reflect.Int <= k.Kind() && k.Kind() <= reflect.Uintptr; !integer &&
			k.Kind() != reflect.String && !implements(k, textUnmarshaler) {
			return fmt.Errorf("JSON has no form for the keys of %s", t)
		}
		return check(t.Elem(), seen)
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return check(t.Elem(), seen)
	case reflect.Struct:
		return checkFields(t, seen)
	}
	return nil
}

func checkFields(t reflect.Type, seen map[reflect.Type]bool) error {
	carried, hidden := false, false
	for _, f := range reflect.VisibleFields(t) {
		switch {
		case skipped(t, f.Index):
		case f.Anonymous && structural(f.Type): // its fields follow
		case !f.IsExported():
			hidden = hidden || f.Name != "_"
		default:
			carried = true
			if err := check(f.Type, seen); err != nil {
				return fmt.Errorf("field %s: %w", f.Name, err)
			}
		}
	}
	if hidden && !carried {
		return fmt.Errorf("%s has no exported fields", t)
	}
	return nil
}

// skipped reports whether a field, or one that it is embedded in, is tagged "-".
func skipped(t reflect.Type, index []int) bool {
	for n := range index {
		if t.FieldByIndex(index[:n+1]).Tag.Get("json") == "-" {
			return true
		}
	}
	return false
}

func structural(t reflect.Type) bool {
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct
}

func implements(t, iface reflect.Type) bool { return reflect.PointerTo(t).Implements(iface) }
