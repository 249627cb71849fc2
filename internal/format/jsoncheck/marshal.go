package jsoncheck

// encoding/json calls a marshaler with a pointer receiver only if the value has
// an address, but it always calls the unmarshaler. The top value and a map's
// keys and values have no address, so they are written in one form and read in
// another. Marshal hands json a stand-in that has pointers in those places.
//
// Passing a pointer to the whole value would not do. It misses maps, and it
// calls marshalers that have no unmarshaler, whose output may not decode.

import (
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// maxNesting ends a cycle. It allows a field and a pointer for each of the
// 10,000 levels that encoding/json decodes.
const maxNesting = 20_000

var (
	anyType    = reflect.TypeFor[any]()
	errTooDeep = errors.New("json: the value has a cycle, or is nested too deeply")
)

// Marshal is json.Marshal, except that a type which decodes itself also encodes
// itself wherever it is. What an interface holds is left to json.Marshal, since
// it does not come back as its own type.
func Marshal(value any) ([]byte, error) {
	if v := reflect.ValueOf(value); v.IsValid() && needsStandIn(v) {
		var err error
		value, err = standIn(v, 0)
		if err != nil {
			return nil, err
		}
	}
	return json.Marshal(value)
}

// place is a type, and whether its value has an address there.
type place struct {
	typ         reflect.Type
	addressable bool
}

var standInNeeded sync.Map // of place to bool

func needsStandIn(v reflect.Value) bool {
	p := place{v.Type(), v.CanAddr()}
	needed, known := standInNeeded.Load(p)
	if !known {
		needed = p.missesMarshaler(map[place]bool{})
		standInNeeded.Store(p, needed)
	}
	return needed.(bool)
}

// missesMarshaler reports whether json would miss a marshaler at or within p.
func (p place) missesMarshaler(seen map[place]bool) bool {
	t := p.typ
	switch {
	case seen[p], encodes(t), p.addressable && encodes(reflect.PointerTo(t)):
		return false
	case needsAddress(t):
		return true
	}
	seen[p] = true

	switch t.Kind() {
	case reflect.Pointer, reflect.Slice:
		return place{t.Elem(), true}.missesMarshaler(seen)
	case reflect.Array:
		return place{t.Elem(), p.addressable}.missesMarshaler(seen)
	case reflect.Map:
		return keyNeedsAddress(t.Key()) || place{t.Elem(), false}.missesMarshaler(seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if carried(f) && (place{f.Type, p.addressable}).missesMarshaler(seen) {
				return true
			}
		}
	}
	return false
}

func encodes(t reflect.Type) bool { return t.Implements(jsonMarshaler) || t.Implements(textMarshaler) }

func needsAddress(t reflect.Type) bool { return encodes(reflect.PointerTo(t)) && decodesItself(t) }

func keyNeedsAddress(t reflect.Type) bool {
	return !t.Implements(textMarshaler) && implements(t, textMarshaler) && implements(t, textUnmarshaler)
}

// carried reports whether json looks at a field.
func carried(f reflect.StructField) bool {
	return f.Tag.Get("json") != "-" && (f.IsExported() || f.Anonymous && structural(f.Type))
}

// standIn returns what json should encode in place of v.
func standIn(v reflect.Value, depth int) (any, error) {
	switch {
	case depth > maxNesting:
		return nil, errTooDeep
	case !needsStandIn(v):
		return forJSON(v), nil
	case needsAddress(v.Type()):
		return addressable(v).Addr().Interface(), nil
	case v.Kind() == reflect.Struct:
		return structStandIn(v, depth)
	case v.Kind() != reflect.Array && v.IsNil():
		return nil, nil
	case v.Kind() == reflect.Pointer:
		return standIn(v.Elem(), depth+1)
	case v.Kind() == reflect.Map:
		return mapStandIn(v, depth)
	}
	list := make([]any, v.Len())
	for i := range list {
		var err error
		list[i], err = standIn(v.Index(i), depth+1)
		if err != nil {
			return nil, err
		}
	}
	return list, nil
}

// forJSON returns v such that it has an address for json only if it has one now.
func forJSON(v reflect.Value) any {
	if v.CanAddr() {
		return v.Addr().Interface()
	}
	return v.Interface()
}

// addressable returns v, or a copy if it has no address.
func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	return shallowCopy(v)
}

func shallowCopy(v reflect.Value) reflect.Value {
	c := reflect.New(v.Type()).Elem()
	c.Set(v)
	return c
}

func mapStandIn(v reflect.Value, depth int) (any, error) {
	keyType := v.Type().Key()
	textKeys := keyNeedsAddress(keyType)
	if textKeys {
		keyType = reflect.TypeFor[string]()
	}
	m := reflect.MakeMapWithSize(reflect.MapOf(keyType, anyType), v.Len())
	for key, elem := range v.Seq2() {
		if textKeys {
			text, err := keyText(key)
			if err != nil {
				return nil, err
			}
			key = reflect.ValueOf(text)
		}
		value, err := standIn(elem, depth+1)
		if err != nil {
			return nil, err
		}
		m.SetMapIndex(key, reflect.ValueOf(&value).Elem())
	}
	return m.Interface(), nil
}

// keyText needs a key whose pointer is a TextMarshaler.
func keyText(key reflect.Value) (string, error) {
	text, err := addressable(key).Addr().Interface().(encoding.TextMarshaler).MarshalText()
	return string(text), err
}

// mirror is a struct type with the names, tags and embedding of another, so
// that json applies its own rules to them. A field that needs a stand-in is an any.
type mirror struct {
	typ    reflect.Type
	fields []mirrorField
}

type mirrorField struct {
	index               int     // in the original
	embedded            *mirror // or nil
	omitEmpty, omitZero bool
}

var mirrors sync.Map // of place to *mirror

func structStandIn(v reflect.Value, depth int) (any, error) {
	p := place{v.Type(), v.CanAddr()}
	cached, known := mirrors.Load(p)
	if !known {
		cached, _ = mirrors.LoadOrStore(p, newMirror(p, nil))
	}
	m := cached.(*mirror)
	out := reflect.New(m.typ)
	err := m.fill(out.Elem(), v, depth)
	if !p.addressable {
		out = out.Elem()
	}
	return out.Interface(), err
}

// newMirror is given the structs that p is embedded in.
func newMirror(p place, outer []reflect.Type) *mirror {
	outer = append(slices.Clip(outer), p.typ)
	m := &mirror{}
	var fields []reflect.StructField
	for f := range p.typ.Fields() {
		if !carried(f) {
			continue
		}
		tag := strings.Split(f.Tag.Get("json"), ",")
		from := mirrorField{index: f.Index[0], omitEmpty: slices.Contains(tag[1:], "omitempty"), omitZero: slices.Contains(tag[1:], "omitzero")}
		to := reflect.StructField{Name: f.Name, Type: f.Type, Tag: f.Tag}
		inner := place{f.Type, p.addressable}
		switch {
		case f.Anonymous && structural(f.Type) && (tag[0] == "" || !f.IsExported()):
			pointer := f.Type.Kind() == reflect.Pointer
			if pointer {
				inner = place{f.Type.Elem(), true}
			}
			if slices.Contains(outer, inner.typ) {
				continue
			}
			from.embedded = newMirror(inner, outer)
			to.Name, to.Type, to.Anonymous = "Embedded_"+strconv.Itoa(from.index), from.embedded.typ, true
			if pointer {
				to.Type = reflect.PointerTo(to.Type)
			}
		case inner.missesMarshaler(map[place]bool{}):
			to.Type = anyType
		case p.addressable && (f.Type.Kind() == reflect.Struct || f.Type.Kind() == reflect.Array):
			to.Type = anyType // for a pointer, as it may hold a mutex that must not be copied
		}
		m.fields, fields = append(m.fields, from), append(fields, to)
	}
	m.typ = reflect.StructOf(fields)
	return m
}

func (m *mirror) fill(out, v reflect.Value, depth int) error {
	for i, f := range m.fields {
		if err := f.fill(out.Field(i), v.Field(f.index), depth); err != nil {
			return err
		}
	}
	return nil
}

func (f mirrorField) fill(to, from reflect.Value, depth int) error {
	switch {
	case f.embedded != nil && from.Kind() == reflect.Struct:
		return f.embedded.fill(to, from, depth)
	case f.embedded != nil && from.IsNil():
	case f.embedded != nil:
		to.Set(reflect.New(f.embedded.typ))
		return f.embedded.fill(to.Elem(), from.Elem(), depth)
	case to.Type() == from.Type():
		to.Set(from)
	case f.omitZero && zero(from), f.omitEmpty && empty(from): // json omits the nil that is left
	default:
		value, err := standIn(from, depth+1)
		to.Set(reflect.ValueOf(&value).Elem())
		return err
	}
	return nil
}

// zero is as omitzero means it.
func zero(v reflect.Value) bool {
	if z, ok := addressable(v).Addr().Interface().(interface{ IsZero() bool }); ok {
		return z.IsZero()
	}
	return v.IsZero()
}

// empty is as omitempty means it.
func empty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice:
		return v.Len() == 0
	case reflect.Struct:
		return false
	}
	return v.IsZero()
}
