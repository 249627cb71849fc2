package jsoncheck

// A snapshot is taken while a value is being encoded, and the comparison uses
// only that. It therefore cannot race with whoever gets the value afterwards.
//
// The value may have readers already, as when a loader took it from another
// cache. The fields that json reads are safe. For the hidden ones, a snapshot
// holds the struct's mutexes, loads integers and pointers atomically, and never
// follows a pointer or iterates over a map. It calls none of the user's code.

import (
	"bytes"
	"math"
	"math/big"
	"math/rand/v2"
	"reflect"
	"sync"
	"sync/atomic"
)

const (
	// maxParts bounds the time that a snapshot adds to a load. Beyond it, a list or
	// map gives one element. Beyond twice as many, nothing more is read.
	maxParts = 20_000
	maxDepth = 200
)

// form says which fields of a snapshot are set.
type form uint8

const (
	unread   form = iota
	scalar        // bits
	text          // text
	blob          // held, a []byte
	whole         // held, a pointer to a copy for the type's own comparison
	presence      // nothing: it was not nil or empty, and was not followed
	null          // nothing: it was a nil pointer or interface
	pointer       // one part
	dynamic       // held, the reflect.Type; and one part
	list          // bits, the length; and parts with an index
	table         // bits, the length; and parts, a key and its value in turn
	key           // held, a reflect.Value
	record        // parts, one for each of traits.fields
)

type snapshot struct {
	form  form
	index int32
	bits  uint64
	text  string
	held  any
	parts []snapshot
}

// scope is what a value lies within.
type scope struct {
	hidden bool // a field that json does not look at
	custom bool // a type that decodes itself
	depth  int
}

type camera struct {
	parts   int
	visited map[visit]bool
	locked  map[sync.Locker]bool
}

type visit struct {
	address uintptr
	typ     reflect.Type
}

// takeSnapshot needs a value with an address.
func takeSnapshot(v reflect.Value) snapshot {
	c := camera{visited: map[visit]bool{}, locked: map[sync.Locker]bool{}}
	return c.take(v, scope{})
}

func (c *camera) take(v reflect.Value, in scope) snapshot {
	c.parts++
	in.depth++
	if c.parts > 2*maxParts || in.depth > maxDepth {
		return snapshot{}
	}
	tr := traitsOf(v.Type())
	in.custom = in.custom || tr.decodesItself && !in.hidden
	if tr.copyable && in.custom {
		return snapshot{form: whole, held: privateCopy(v)}
	}

	switch v.Kind() {
	case reflect.String:
		return snapshot{form: text, text: v.String()}
	case reflect.Struct:
		return c.takeStruct(v, tr, in)
	case reflect.Array:
		return c.takeList(v, in)
	case reflect.Pointer, reflect.Interface, reflect.Slice, reflect.Map:
		if !in.hidden {
			return c.follow(v, in)
		}
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
	default:
		return snapshot{form: scalar, bits: bitsOf(v)}
	}
	if present(v) {
		return snapshot{form: presence}
	}
	return snapshot{}
}

func (c *camera) follow(v reflect.Value, in scope) snapshot {
	switch {
	case v.Kind() == reflect.Slice && v.Type().Elem() == reflect.TypeFor[byte]():
		return snapshot{form: blob, held: bytes.Clone(v.Bytes())}
	case v.Kind() == reflect.Slice:
		return c.takeList(v, in)
	case v.Kind() == reflect.Map:
		return c.takeMap(v, in)
	case v.IsNil():
		return snapshot{form: null}
	case v.Kind() == reflect.Interface:
		return snapshot{form: dynamic, held: v.Elem().Type(), parts: []snapshot{c.take(addressable(v.Elem()), in)}}
	}
	at := visit{v.Pointer(), v.Type()}
	if c.visited[at] {
		return snapshot{form: presence}
	}
	c.visited[at] = true
	return snapshot{form: pointer, parts: []snapshot{c.take(v.Elem(), in)}}
}

// takeList starts anywhere, so that in time all of a long list is seen.
func (c *camera) takeList(v reflect.Value, in scope) snapshot {
	n := min(v.Len(), math.MaxInt32)
	s := snapshot{form: list, bits: uint64(v.Len()), parts: make([]snapshot, 0, c.room(n))}
	start := rand.IntN(max(n, 1))
	for i := range n {
		index := (start + i) % n
		part := c.take(v.Index(index), in)
		part.index = int32(index)
		s.parts = append(s.parts, part)
		if c.parts > maxParts {
			break
		}
	}
	return s
}

func (c *camera) takeMap(v reflect.Value, in scope) snapshot {
	s := snapshot{form: table, bits: uint64(v.Len()), parts: make([]snapshot, 0, c.room(2*v.Len()))}
	for k, elem := range v.Seq2() {
		c.parts++
		s.parts = append(s.parts, snapshot{form: key, held: k}, c.take(addressable(elem), in))
		if c.parts > maxParts {
			break
		}
	}
	return s
}

// room returns how many of n parts to allocate at once.
func (c *camera) room(n int) int { return min(n, max(maxParts-c.parts, 2), 1024) }

func (c *camera) takeStruct(v reflect.Value, tr *traits, in scope) snapshot {
	if tr.unlockable && tr.encodesItself {
		return snapshot{}
	}
	for _, index := range tr.locks {
		unlock, ok := c.tryLock(exposed(v.FieldByIndex(index)))
		if !ok {
			return snapshot{}
		}
		defer unlock()
	}
	s := snapshot{form: record, parts: make([]snapshot, len(tr.fields))}
	for i, f := range tr.fields {
		// A type with its own comparison may hold one value in several ways.
		if f.hidden && (tr.unlockable || tr.equal != nil && in.custom) {
			continue
		}
		inner := in
		inner.hidden = in.hidden || f.hidden
		s.parts[i] = c.take(exposed(v.Field(f.index)), inner)
	}
	return s
}

// tryLock takes a Mutex or an RWMutex, or a pointer to one. It never waits.
func (c *camera) tryLock(v reflect.Value) (unlock func(), ok bool) {
	if v.Kind() != reflect.Pointer {
		v = v.Addr()
	}
	mu := v.Interface().(interface {
		sync.Locker
		TryLock() bool
	})
	if v.IsNil() || c.locked[mu] {
		return func() {}, true
	}
	if !mu.TryLock() {
		return nil, false
	}
	c.locked[mu] = true
	return func() { delete(c.locked, mu); mu.Unlock() }, true
}

// exposed lets a field with an address be read even if it is unexported.
func exposed(v reflect.Value) reflect.Value {
	if v.CanInterface() {
		return v
	}
	return reflect.NewAt(v.Type(), v.Addr().UnsafePointer()).Elem()
}

// privateCopy returns a pointer to a copy of a value whose type is inert.
func privateCopy(v reflect.Value) any {
	switch p := v.Addr().Interface(); v.Type() {
	case bigIntType:
		return new(big.Int).Set(p.(*big.Int))
	case bigFloatType:
		return new(big.Float).Copy(p.(*big.Float))
	case bigRatType:
		return new(big.Rat).Set(p.(*big.Rat))
	}
	c := shallowCopy(v)
	if v.Kind() == reflect.Slice && !v.IsNil() {
		c.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
	}
	return c.Addr().Interface()
}

// present reports whether a reference is neither nil nor empty.
func present(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Slice, reflect.Map:
		return v.Len() > 0
	case reflect.Pointer, reflect.UnsafePointer:
		return atomic.LoadUintptr((*uintptr)(v.Addr().UnsafePointer())) != 0
	}
	return !v.IsNil()
}

// bitsOf returns a bool or a number in a form that is 0 only for zero.
func bitsOf(v reflect.Value) uint64 {
	switch size := v.Type().Size(); {
	case v.Kind() == reflect.Bool && v.Bool():
		return 1
	case v.CanFloat() && v.Float() != 0:
		return math.Float64bits(v.Float())
	case v.CanComplex() && v.Complex() != 0:
		return math.Float64bits(real(v.Complex())) ^ math.Float64bits(imag(v.Complex()))>>1 | 1
	case !v.CanInt() && !v.CanUint():
		return 0
	case size == 4:
		return uint64(atomic.LoadUint32((*uint32)(v.Addr().UnsafePointer())))
	case size == 8 && v.UnsafeAddr()%8 == 0:
		return atomic.LoadUint64((*uint64)(v.Addr().UnsafePointer()))
	case v.CanInt():
		return uint64(v.Int())
	}
	return v.Uint()
}
