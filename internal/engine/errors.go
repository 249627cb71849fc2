package engine

import (
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"strings"
	"time"

	"github.com/herdless/herdless/internal/local"
)

// The errors that package herdless exports, and describes.
var (
	ErrNotFound         = errors.New("herdless: not found")
	ErrLoadFailed       = errors.New("herdless: load failed")
	ErrOverloaded       = errors.New("herdless: too many loads")
	ErrWaitTimeout      = errors.New("herdless: MaxWait ran out")
	ErrStoreUnavailable = errors.New("herdless: store unavailable")
	ErrClosed           = errors.New("herdless: cache closed")
)

var (
	errNoLoader = errors.New("there is no loader; set Config.Load or Config.LoadMany, or use GetOrLoad")
	errCycle    = errors.New("its loader needs this same key, directly or through other keys")
	errGoexit   = errors.New("runtime.Goexit was called")
	errPanic    = errors.New("panic")
	errCutOff   = errors.New("done on this instance, but Close has cut it off from the others")
	errReplayed = errors.New("done on this instance, and queued for the others")
)

// PermanentError is a loader's error that no stale value may cover up.
type PermanentError struct{ Err error }

func (e PermanentError) Error() string { return e.Err.Error() }
func (e PermanentError) Unwrap() error { return e.Err }

// LocalError is a loader's error that is the fault of this instance.
type LocalError struct{ Err error }

func (e LocalError) Error() string { return e.Err.Error() }
func (e LocalError) Unwrap() error { return e.Err }

// CallerError is a loader's error that is the fault of the caller who began the
// load. The key does not back off.
type CallerError struct{ Err error }

func (e CallerError) Error() string { return e.Err.Error() }
func (e CallerError) Unwrap() error { return e.Err }

// RetryError is a loader's error with which the origin has asked for a pause.
type RetryError struct {
	Err   error
	After time.Duration
}

func (e RetryError) Error() string { return e.Err.Error() }
func (e RetryError) Unwrap() error { return e.Err }

// pauseOf returns the longest pause that an error asks for. That of a read within
// the loader does not count: its own key is backing off, and may be nearly done.
func pauseOf(err error) (pause time.Duration) {
	switch err := err.(type) { //nolint:errorlint // this is the walk, which errors.As could not cut short
	case *cacheError:
	case RetryError:
		pause = max(err.After, pauseOf(err.Err))
	case interface{ Unwrap() error }:
		pause = pauseOf(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, cause := range err.Unwrap() {
			pause = max(pause, pauseOf(cause))
		}
	}
	return pause
}

func wraps[E error](err error) bool {
	_, ok := errors.AsType[E](err)
	return ok
}

// cacheError is an error with the cache, and perhaps the key, that it concerns.
// The key is put into words only when it is needed, as that may run the user's code.
type cacheError struct {
	cache  string
	front  Frontend // nil if it concerns no key
	key    any
	causes []error // the outermost first
}

func (e *cacheError) Unwrap() []error { return e.causes }

func (e *cacheError) Error() string {
	text := "herdless"
	if e.cache != "" {
		text += ": cache " + e.cache
	}
	if e.front != nil {
		text += fmt.Sprintf(": key %.80q", e.front.Show(e.key))
	}
	for _, cause := range e.causes {
		text += ": " + strings.TrimPrefix(cause.Error(), "herdless: ")
	}
	return text
}

// Error returns an error that names the cache, and matches each of the causes.
func (e *Engine) Error(causes ...error) error { return &cacheError{cache: e.cfg.Name, causes: causes} }

// KeyError is Error that names a key too.
func (e *Engine) KeyError(key local.Key, causes ...error) error {
	return &cacheError{cache: e.cfg.Name, front: e.front, key: key.Typed, causes: causes}
}

// fallbackError returns the error of a policy that allows no load.
func (e *Engine) fallbackError(key local.Key, policy Fallback, causes ...error) error {
	if policy == FallbackNotFound {
		causes = append([]error{ErrNotFound}, causes...)
	}
	return e.KeyError(key, causes...)
}

func (e *Engine) keyAttr(key local.Key) slog.Attr { return slog.String("key", e.front.Show(key.Typed)) }

// isAbsence reports whether a loader's error means "no such key". The failure
// of a read within the loader does not, whatever else it wraps.
func (e *Engine) isAbsence(err error) bool {
	if !errors.Is(err, e.cfg.NotFound) && !errors.Is(err, ErrNotFound) {
		return false
	}
	return !errors.Is(err, ErrLoadFailed) && !errors.Is(err, ErrStoreUnavailable) &&
		!errors.Is(err, ErrWaitTimeout) && !errors.Is(err, errPanic) && !wraps[LocalError](err) && !wraps[RetryError](err)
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
