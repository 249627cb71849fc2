package sqlitestore

import (
	"context"
	"errors"
	"slices"
	"strings"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

var (
	errForeign  = errors.New("it is not a Herdless cache, and was left untouched: choose another path, or remove the file")
	errDamaged  = errors.New("a record does not match its checksum")
	errLocked   = errors.New("another connection is using it")
	errReadOnly = errors.New("it is read-only")
)

// hasCode reports whether err has one of SQLite's primary result codes.
func hasCode(err error, codes ...int) bool {
	e, ok := errors.AsType[*sqlite.Error](err)
	return ok && slices.Contains(codes, e.Code()&0xff)
}

func isLocked(err error) bool {
	return errors.Is(err, errLocked) || hasCode(err, sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL)
}

func isReadOnly(err error) bool {
	return errors.Is(err, errReadOnly) || hasCode(err, sqlite3.SQLITE_READONLY)
}

// isDamage includes the errors that our statements cannot get from a sound file.
func isDamage(err error) bool {
	return errors.Is(err, errDamaged) ||
		hasCode(err, sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_CONSTRAINT) ||
		hasCode(err, sqlite3.SQLITE_ERROR) && slices.ContainsFunc([]string{"no such table", "no such column", "no column named", "unsupported file format"},
			func(text string) bool { return strings.Contains(err.Error(), text) })
}

// isPassing reports whether the fault lies with the disk or with another
// process, rather than with the path or the file.
func isPassing(err error) bool {
	return isReadOnly(err) || errors.Is(err, context.DeadlineExceeded) ||
		hasCode(err, sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN) ||
		slices.ContainsFunc(diskErrors, func(target error) bool { return errors.Is(err, target) })
}
