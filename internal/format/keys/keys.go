// Package keys turns cache keys into text and back, one to one.
//
// A string is itself, an integer is decimal, a bool is true or false, and a
// text marshaler is what it marshals to. The parts of an array or struct are
// joined by commas, with strings and marshaled text quoted as in Go: 7,"en".
//
// The way back matters as much as the way there: a notice names a key by its
// text, and must find the local copy.
package keys

import (
	"encoding"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"
)

// MaxLen is the longest text that a key or a tag may have.
const MaxLen = 8 << 10

// Codec converts keys of type K.
type Codec[K comparable] struct {
	parts     []part
	composite bool // several parts, so text is quoted
	marshals  bool // some part runs a marshaler, which may lose information
}

// part is a leaf of the key's type, reached by field and element numbers.
type part struct {
	path    []int
	marshal bool
}

var (
	marshaler   = reflect.TypeFor[encoding.TextMarshaler]()
	unmarshaler = reflect.TypeFor[encoding.TextUnmarshaler]()

	errSyntax = errors.New("not the text of a key of this type")
)

// New returns the codec of K, or says which part of K has no stable text.
func New[K comparable]() (*Codec[K], error) {
	c := &Codec[K]{}
	if err := c.plan(reflect.TypeFor[K](), nil); err != nil {
		return nil, err
	}
	c.composite = len(c.parts) > 1
	return c, nil
}

func (c *Codec[K]) plan(t reflect.Type, path []int) error {
	child := func(i int) []int { return append(path[:len(path):len(path)], i) }
	switch kind := t.Kind(); {
	case kind == reflect.String, reflect.Bool <= kind && kind <= reflect.Uintptr:
		// Their own marshalers are ignored: the value is exact and theirs may not be.
		c.parts = append(c.parts, part{path: path})
	case marshalsItself(t):
		c.parts, c.marshals = append(c.parts, part{path: path, marshal: true}), true
	case kind == reflect.Array:
		for i := range t.Len() {
			if err := c.plan(t.Elem(), child(i)); err != nil {
				return err
			}
		}
	case kind == reflect.Struct:
		for i := range t.NumField() {
			if f := t.Field(i); f.Name != "_" {
				if err := c.plan(f.Type, child(i)); err != nil {
					return fmt.Errorf("field %s: %w", f.Name, err)
				}
			}
		}
	default:
		return fmt.Errorf("%s is not a string, integer, bool or text marshaler, nor an array or struct of these", t)
	}
	return nil
}

// marshalsItself reports whether t has text methods that speak for all of it.
// Methods that may come from an embedded field would drop the other fields.
func marshalsItself(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			if f.Anonymous && (f.Type.Implements(marshaler) || reflect.PointerTo(f.Type).Implements(marshaler)) {
				return false
			}
		}
	}
	p := reflect.PointerTo(t)
	return p.Implements(marshaler) && p.Implements(unmarshaler)
}

// Encode returns the text of a key.
func (c *Codec[K]) Encode(key K) (string, error) {
	text, err := c.text(key)
	if err != nil {
		return "", err
	}
	if len(text) > MaxLen {
		return "", fmt.Errorf("the key is %d bytes long, over the limit of %d; hash it", len(text), MaxLen)
	}
	if c.marshals {
		if back, err := c.Decode(text); err != nil || back != key {
			return "", fmt.Errorf("key %q does not come back equal from its own text; "+
				"use its canonical form (for a time.Time, t.UTC())", text)
		}
	}
	return text, nil
}

func (c *Codec[K]) text(key K) (string, error) {
	switch k := any(key).(type) { // the usual keys need no reflection
	case string:
		return k, nil
	case int:
		return strconv.Itoa(k), nil
	case int64:
		return strconv.FormatInt(k, 10), nil
	}
	root := reflect.ValueOf(new(key)).Elem()
	var b []byte
	for i, p := range c.parts {
		if i > 0 {
			b = append(b, ',')
		}
		v := p.in(root)
		text, err := p.format(v)
		if err != nil {
			return "", fmt.Errorf("marshaling the key: %w", err)
		}
		if c.quotes(p, v) {
			text = strconv.Quote(text)
		}
		b = append(b, text...)
	}
	return string(b), nil
}

// Decode returns the key that has this text.
func (c *Codec[K]) Decode(text string) (K, error) {
	var key K
	root := reflect.ValueOf(&key).Elem()
	for i, p := range c.parts {
		var ok bool
		if i > 0 {
			text, ok = strings.CutPrefix(text, ",")
			if !ok {
				return key, errSyntax
			}
		}
		v, end := p.in(root), len(text)
		if comma := strings.IndexByte(text, ','); c.composite && comma >= 0 {
			end = comma
		}
		field := text[:end]
		if c.quotes(p, v) {
			quoted, err := strconv.QuotedPrefix(text)
			if err != nil {
				return key, errSyntax
			}
			field, _ = strconv.Unquote(quoted) // QuotedPrefix has checked it
			end = len(quoted)
		}
		if err := p.parse(v, field); err != nil {
			return key, err
		}
		text = text[end:]
	}
	if text != "" {
		return key, errSyntax
	}
	return key, nil
}

func (c *Codec[K]) quotes(p part, v reflect.Value) bool {
	return c.composite && (p.marshal || v.Kind() == reflect.String)
}

// in returns the part within a key, settable even if it is unexported.
func (p part) in(v reflect.Value) reflect.Value {
	for _, i := range p.path {
		if v.Kind() == reflect.Array {
			v = v.Index(i)
		} else {
			v = v.Field(i)
		}
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

func (p part) format(v reflect.Value) (string, error) {
	switch {
	case p.marshal:
		m, _ := reflect.TypeAssert[encoding.TextMarshaler](v.Addr())
		b, err := m.MarshalText()
		return string(b), err
	case v.CanInt():
		return strconv.FormatInt(v.Int(), 10), nil
	case v.CanUint():
		return strconv.FormatUint(v.Uint(), 10), nil
	case v.Kind() == reflect.Bool:
		return strconv.FormatBool(v.Bool()), nil
	default:
		return v.String(), nil
	}
}

func (p part) parse(v reflect.Value, text string) error {
	switch {
	case p.marshal:
		u, _ := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
		return u.UnmarshalText([]byte(text))
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		v.SetInt(n)
		return err
	case v.CanUint():
		n, err := strconv.ParseUint(text, 10, v.Type().Bits())
		v.SetUint(n)
		return err
	case v.Kind() == reflect.Bool:
		b, err := strconv.ParseBool(text)
		v.SetBool(b)
		return err
	default:
		v.SetString(text)
		return nil
	}
}
