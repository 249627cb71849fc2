package jsoncheck

// Comparing a snapshot with what was decoded. The snapshot is a finite tree and
// leads the way, so a cycle in the decoded value does no harm.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

const maxChanges = 8

// A change holds names from the program, and nothing of the value. A map's keys
// are part of the value.
type change struct{ path, how string }

const (
	lost      = "is lost"
	unseen    = "is unexported or tagged \"-\", and does not come back"
	different = "comes back different"
)

type comparison struct {
	path    []string
	hiding  int // the length of path at the outermost hidden field, or 0
	changes []change
}

// compare needs a value with an address.
func compare(was snapshot, got reflect.Value) []change {
	c := comparison{path: []string{rootName(got.Type())}}
	c.compare(&was, got, false)
	return c.changes
}

func rootName(t reflect.Type) string {
	if name := pointee(t).Name(); name != "" {
		return name
	}
	return "value"
}

func (c *comparison) report(how string) {
	path := c.path
	if c.hiding > 0 {
		path, how = path[:c.hiding], unseen
	}
	found := change{strings.Join(path, ""), how}
	known := slices.ContainsFunc(c.changes, func(old change) bool { return old.path == found.path })
	if !known && len(c.changes) < maxChanges {
		c.changes = append(c.changes, found)
	}
}

// compare is told whether got lies within a type that decodes itself.
func (c *comparison) compare(was *snapshot, got reflect.Value, custom bool) {
	tr := traitsOf(got.Type())
	custom = custom || tr.decodesItself
	if how := c.differs(was, got, tr, custom); how != "" {
		c.report(how)
		return
	}
	switch was.form {
	case pointer, dynamic:
		c.compare(&was.parts[0], addressable(got.Elem()), custom)
	case list:
		for i := range was.parts {
			c.within("[*]", &was.parts[i], got.Index(int(was.parts[i].index)), custom)
		}
	case table:
		c.compareMap(was, got, custom)
	case record:
		c.compareStruct(was, got, tr, custom)
	}
}

func (c *comparison) within(step string, was *snapshot, got reflect.Value, custom bool) {
	c.path = append(c.path, step)
	c.compare(was, got, custom)
	c.path = c.path[:len(c.path)-1]
}

// differs says how got differs, leaving its parts aside, or returns "".
func (c *comparison) differs(was *snapshot, got reflect.Value, tr *traits, custom bool) string {
	same := true
	switch was.form {
	case scalar:
		// An unmarshaler may fill in hidden fields that the loader left at zero.
		same = was.bits == bitsOf(got) || was.bits == 0 && c.hiding > 0
	case text:
		same = was.text == got.String() || was.text == "" && c.hiding > 0 ||
			custom && sameJSON([]byte(was.text), []byte(got.String()))
		if !same && !utf8.ValidString(was.text) {
			return "is not valid UTF-8"
		}
	case blob:
		same = bytes.Equal(was.held.([]byte), got.Bytes()) || custom && sameJSON(was.held.([]byte), got.Bytes())
	case whole:
		original := reflect.ValueOf(was.held).Elem()
		same = original.IsZero() && c.hiding > 0 || tr.same(original, got)
	case presence, pointer:
		same = present(got)
	case null:
		same = got.IsNil()
	case dynamic:
		if got.IsNil() {
			return fmt.Sprintf("holds %s, which comes back as nil", was.held)
		}
		if got.Elem().Type() != was.held {
			return fmt.Sprintf("holds %s, which comes back as %s", was.held, got.Elem().Type())
		}
	case list, table:
		same = was.bits == uint64(got.Len())
	}
	switch {
	case same:
		return ""
	case got.IsZero():
		return lost
	}
	return different
}

// same calls a type's own comparison, which may panic on a zero value.
func (tr *traits) same(a, b reflect.Value) (same bool) {
	defer func() {
		if recover() != nil {
			same = a.IsZero() == b.IsZero()
		}
	}()
	return tr.equal(a, b)
}

// sameJSON reports whether two pieces of raw JSON differ only as json.Marshal
// makes them: in spaces and escapes, or null for nothing.
func sameJSON(a, b []byte) bool {
	if len(a) == 0 {
		a = nil
	}
	x, errX := json.Marshal(json.RawMessage(a))
	y, errY := json.Marshal(json.RawMessage(b))
	return errX == nil && errY == nil && bytes.Equal(x, y)
}

func (c *comparison) compareMap(was *snapshot, got reflect.Value, custom bool) {
	find := finder(got)
	if find == nil {
		return
	}
	for i := 0; i < len(was.parts); i += 2 {
		elem := find(was.parts[i].held.(reflect.Value))
		if !elem.IsValid() {
			c.report("has a key that comes back different")
			continue
		}
		c.within("[*]", &was.parts[i+1], addressable(elem), custom)
	}
}

// finder returns a function that looks a key up in m, or nil if keys cannot be
// matched. A key such as a time is matched by its text, as == is too strict.
func finder(m reflect.Value) func(key reflect.Value) reflect.Value {
	t := m.Type().Key()
	switch {
	case t.Kind() != reflect.Struct && t.Kind() != reflect.Pointer && t.Kind() != reflect.Interface:
		return m.MapIndex
	case !implements(t, textMarshaler):
		return nil
	}
	byText := make(map[string]reflect.Value, m.Len())
	for k, elem := range m.Seq2() {
		if text, err := keyText(k); err == nil {
			byText[text] = elem
		}
	}
	return func(k reflect.Value) reflect.Value {
		text, _ := keyText(k) // it was encoded a moment ago
		return byText[text]
	}
}

func (c *comparison) compareStruct(was *snapshot, got reflect.Value, tr *traits, custom bool) {
	// A decimal may come back with other digits and another scale: 1e2 as 100e0.
	decimal := tr.decodesItself && tr.digits >= 2 && encodesAsNumber(got)
	outer := c.hiding
	for i, f := range tr.fields {
		if decimal && f.digits {
			continue
		}
		if f.hidden && outer == 0 {
			c.hiding = len(c.path) + 1
		}
		c.within("."+f.name, &was.parts[i], exposed(got.Field(f.index)), custom)
		c.hiding = outer
	}
}

func encodesAsNumber(v reflect.Value) bool {
	data, err := json.Marshal(v.Addr().Interface())
	var n json.Number // which also takes a number in quotes
	return err == nil && json.Unmarshal(data, &n) == nil && n != ""
}
