package herdless

import (
	"errors"
	"fmt"
	"runtime/debug"
	"strings"
)

// The errors of a cache. Test for them with [errors.Is].
var (
	// ErrNotFound says that the origin has no such key. A loader may return it.
	// Reads return Config.NotFound in its place if that is set.
	ErrNotFound = errors.New("herdless: not found")
	// ErrLoadFailed says that the key's load failed, here or on another
	// instance. On the instance that ran it, the loader's own error matches too.
	ErrLoadFailed = errors.New("herdless: load failed")
	// ErrOverloaded says that a load got no slot: the queue behind MaxLoads was
	// full, or MaxWait ran out in it.
	ErrOverloaded = errors.New("herdless: too many loads")
	// ErrWaitTimeout says that MaxWait ran out.
	ErrWaitTimeout = errors.New("herdless: MaxWait ran out")
	// ErrStoreUnavailable says that the store failed, or did not answer in time.
	ErrStoreUnavailable = errors.New("herdless: store unavailable")
	// ErrClosed says that Close has been called.
	ErrClosed = errors.New("herdless: cache closed")
)

var (
	errNoLoader = errors.New("there is no loader; set Config.Load or Config.LoadMany, or use GetOrLoad")
	errCycle    = errors.New("its loader needs this same key, directly or through other keys")
	errGoexit   = errors.New("runtime.Goexit was called")
)

// Permanent marks a loader's error as one that no stale value may cover up,
// such as a revoked permission. Permanent(nil) is nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

func isPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

// LocalFailure marks a loader's error as the fault of this instance, such as a
// broken route to the database. This instance's callers get the error and it
// backs off, but another instance loads the key at once. When three instances
// have failed so in a row, the failure is shared like any other.
// LocalFailure(nil) is nil.
func LocalFailure(err error) error {
	if err == nil {
		return nil
	}
	return localError{err}
}

type localError struct{ error }

func (e localError) Unwrap() error { return e.error }

func isLocal(err error) bool {
	_, ok := errors.AsType[localError](err)
	return ok
}

// cacheError is an error with the cache, and perhaps the key, that it concerns.
type cacheError struct {
	where  string
	causes []error // the outermost first
}

func (e *cacheError) Unwrap() []error { return e.causes }

func (e *cacheError) Error() string {
	text := "herdless" + e.where
	for _, cause := range e.causes {
		text += ": " + strings.TrimPrefix(cause.Error(), "herdless: ")
	}
	return text
}

func (c *Cache[K, V]) cacheError(causes ...error) *cacheError {
	e := &cacheError{causes: causes}
	if c.cfg.Name != "" {
		e.where = ": cache " + c.cfg.Name
	}
	return e
}

func (c *Cache[K, V]) keyError(key K, causes ...error) error {
	e := c.cacheError(causes...)
	e.where += fmt.Sprintf(": key %.80q", c.keyText(key))
	return e
}

// isAbsence reports whether a loader's error means "no such key". The failure
// of a read within the loader does not, whatever else it wraps.
func (c *Cache[K, V]) isAbsence(err error) bool {
	if !errors.Is(err, c.cfg.NotFound) && !errors.Is(err, ErrNotFound) {
		return false
	}
	return !errors.Is(err, ErrLoadFailed) && !errors.Is(err, ErrStoreUnavailable) &&
		!errors.Is(err, ErrWaitTimeout) && !errors.Is(err, errPanic) && !isLocal(err)
}

// guard runs the user's code on one of our goroutines, where a panic would end
// the process, and turns the panic into an error with the stack.
func guard(run func() error) (err error) {
	defer func() {
		switch p := recover().(type) {
		case nil:
		case error:
			err = fmt.Errorf("%w: %w\n\n%s", errPanic, p, debug.Stack())
		default:
			err = fmt.Errorf("%w: %v\n\n%s", errPanic, p, debug.Stack())
		}
	}()
	return run()
}

var errPanic = errors.New("panic")
