package jsoncheck

// What snapshots and comparisons need to know about a type.

import (
	"math/big"
	"reflect"
	"slices"
	"sync"
	"time"
)

var (
	timeType     = reflect.TypeFor[time.Time]()
	bigIntType   = reflect.TypeFor[big.Int]()
	bigFloatType = reflect.TypeFor[big.Float]()
	bigRatType   = reflect.TypeFor[big.Rat]()
	mutexType    = reflect.TypeFor[sync.Mutex]()
	rwMutexType  = reflect.TypeFor[sync.RWMutex]()
	onceType     = reflect.TypeFor[sync.Once]()
	lockerType   = reflect.TypeFor[sync.Locker]()
)

type traits struct {
	encodesItself, decodesItself bool
	// equal is the type's own comparison, if it decodes itself and has one. Such
	// a type may hold one value in several ways. Both arguments have an address.
	equal    func(a, b reflect.Value) bool
	copyable bool // equal may be called on a shallow copy while the original is in use

	fields []field // of a struct, without its locks and caches
	locks  [][]int // the indexes of its mutexes
	// unlockable means that something other than a mutex, such as a sync.Once,
	// may guard the fields that json does not read, so they are not safe to read.
	unlockable bool
	digits     int // how many fields are digits
}

type field struct {
	name   string
	index  int
	hidden bool // json does not look at it
	digits bool // it could hold the digits or the scale of a decimal
}

var knownTraits sync.Map // of reflect.Type to *traits

func traitsOf(t reflect.Type) *traits {
	if known, ok := knownTraits.Load(t); ok {
		return known.(*traits)
	}
	tr := &traits{encodesItself: encodes(reflect.PointerTo(t)), decodesItself: decodesItself(t), equal: equalFunc(t)}
	tr.copyable = tr.equal != nil && inert(t, map[reflect.Type]bool{})
	if t.Kind() == reflect.Struct {
		tr.findFields(t)
		tr.findLocks(t, nil)
	}
	knownTraits.Store(t, tr)
	return tr
}

func (tr *traits) findFields(t reflect.Type) {
	_, protobuf := reflect.PointerTo(t).MethodByName("ProtoReflect")
	for f := range t.Fields() {
		cache := protobuf && (f.Name == "state" || f.Name == "sizeCache") || f.Name == "XXX_sizecache"
		if cache || f.Name == "_" || synchronizes(f.Type) {
			continue
		}
		digits := holdsDigits(f.Type)
		if digits {
			tr.digits++
		}
		tr.fields = append(tr.fields, field{f.Name, f.Index[0], !carried(f), digits})
	}
}

func (tr *traits) findLocks(t reflect.Type, outer []int) {
	for f := range t.Fields() {
		index := slices.Concat(outer, f.Index)
		switch held := pointee(f.Type); {
		case held == mutexType, held == rwMutexType:
			tr.locks = append(tr.locks, index)
		case held == onceType, held == lockerType:
			tr.unlockable = true
		case f.Anonymous && f.Type.Kind() == reflect.Struct:
			tr.findLocks(f.Type, index)
		case (f.Anonymous || !f.IsExported()) && implements(held, lockerType):
			tr.unlockable = true
		}
	}
}

func pointee(t reflect.Type) reflect.Type {
	if t.Kind() == reflect.Pointer {
		return t.Elem()
	}
	return t
}

func synchronizes(t reflect.Type) bool { return t.PkgPath() == "sync" || t.PkgPath() == "sync/atomic" }

func holdsDigits(t reflect.Type) bool {
	t = pointee(t)
	if t.Kind() == reflect.Slice || t.Kind() == reflect.Array {
		t = t.Elem()
	}
	return t == bigIntType || reflect.Int <= t.Kind() && t.Kind() <= reflect.Uintptr
}

// inert reports whether t can reach no map, and nothing that a reader changes.
func inert(t reflect.Type, seen map[reflect.Type]bool) bool {
	if seen[t] {
		return true
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Map, reflect.Interface, reflect.Chan, reflect.Func, reflect.UnsafePointer:
		return false
	case reflect.Pointer, reflect.Slice, reflect.Array:
		return inert(t.Elem(), seen)
	case reflect.Struct:
		for f := range t.Fields() {
			if !inert(f.Type, seen) {
				return false
			}
		}
	}
	return !synchronizes(t)
}

func equalFunc(t reflect.Type) func(a, b reflect.Value) bool {
	switch {
	case t == bigFloatType:
		// A Float comes back with another precision, so Cmp would fail even for 0.1.
		return func(a, b reflect.Value) bool {
			x, y := a.Addr().Interface().(*big.Float), b.Addr().Interface().(*big.Float)
			return x.Cmp(y) == 0 || x.Text('g', -1) == y.Text('g', -1)
		}
	case t.Kind() == reflect.Struct && t.ConvertibleTo(timeType):
		return func(a, b reflect.Value) bool {
			return a.Convert(timeType).Interface().(time.Time).Equal(b.Convert(timeType).Interface().(time.Time))
		}
	case !decodesItself(t):
		return nil
	}
	// The names are constants so that the linker can still drop other methods.
	p := reflect.PointerTo(t)
	equal, _ := p.MethodByName("Equal")
	cmp, _ := p.MethodByName("Cmp")
	compare, _ := p.MethodByName("Compare")
	for _, m := range []reflect.Method{equal, cmp, compare} {
		if m.Type == nil || m.Type.NumIn() != 2 || m.Type.NumOut() != 1 || pointee(m.Type.In(1)) != t {
			continue
		}
		result := m.Type.Out(0).Kind()
		if result != reflect.Bool && result != reflect.Int {
			continue
		}
		return func(a, b reflect.Value) bool {
			if m.Type.In(1) == p {
				b = b.Addr()
			}
			answer := m.Func.Call([]reflect.Value{a.Addr(), b})[0]
			if result == reflect.Bool {
				return answer.Bool()
			}
			return answer.Int() == 0
		}
	}
	return nil
}
