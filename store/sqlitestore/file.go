package sqlitestore

import (
	"context"
	_ "embed" // for the schema
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
)

// What schema.sql writes into a file.
const (
	pageSize      = 4096
	applicationID = 0x4872646c
	format        = 1
	signature     = "This file is a Herdless cache."
)

// The suffixes of the files beside the database.
const (
	logSuffix     = "-wal"
	indexSuffix   = "-shm"
	lockSuffix    = "-lock"
	newSuffix     = "-new"
	damagedSuffix = "-damaged"
)

//go:embed schema.sql
var schema string

// resolve returns the path under which SQLite knows the file, and after which
// it names the companions. The file need not exist.
func resolve(path string) (string, error) {
	if path == "" {
		return "", errors.New("the path is empty")
	}
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	resolved, err := filepath.EvalSymlinks(path)
	if !errors.Is(err, fs.ErrNotExist) || filepath.Dir(path) == path {
		return resolved, err
	}
	dir, err := resolve(filepath.Dir(path))
	if err != nil {
		return "", err
	}
	target, err := os.Readlink(path)
	switch {
	case err != nil: // not a link
		return filepath.Join(dir, filepath.Base(path)), nil
	case filepath.IsAbs(target):
		return resolve(target)
	default:
		return resolve(filepath.Join(dir, target))
	}
}

// openFile connects to the file. It first creates a file that is missing, and
// rebuilds one that turns out damaged or is the one known to be.
func (s *Store) openFile(known damage) (*conn, error) {
	exists, err := identify(s.path)
	if err != nil {
		return nil, err
	}
	unlock, err := lock(s.path)
	if exists && errors.Is(err, fs.ErrPermission) {
		return nil, errReadOnly
	} else if err != nil {
		return nil, err
	}
	defer unlock()

	exists, err = identify(s.path)
	if err != nil { // another may have had the lock
		return nil, err
	}
	if exists {
		c, err := s.dialWritable()
		if err == nil && os.SameFile(c.file, known.file) {
			err = errors.Join(known.cause, c.close())
		}
		if !isDamage(err) {
			return c, err
		}
		if err := os.Rename(s.path, s.path+damagedSuffix); err != nil {
			return nil, err
		}
		s.log.Warn("herdless: the cache file is damaged, so it is set aside and rebuilt", "path", s.path, "aside", s.path+damagedSuffix, "error", err)
	}
	if err := create(s.path); err != nil {
		return nil, err
	}
	return s.dialWritable()
}

func (s *Store) dialWritable() (*conn, error) {
	c, err := dial(s.path, "mode=rw")
	if err != nil {
		return nil, err
	}
	err = c.prepareToWrite()
	if err == nil {
		err = c.checkFormat() // again, as a newer one may so far be only in the log
	}
	if err == nil {
		err = c.script("PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY; PRAGMA cell_size_check = ON;" + s.budget.pragmas())
	}
	if err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

// readOnly does work that only reads on a file that cannot be opened for
// writing. The connection is not kept, as the disk may recover at any time.
func readOnly(ctx context.Context, path string, do work) error {
	try := func(params string) error {
		c, err := dial(path, params)
		if err != nil {
			return err
		}
		defer c.close()
		return do(ctx, c)
	}
	err := try("mode=ro&readonly_shm=1")
	if isPassing(err) && sizeOf(path+logSuffix) == 0 {
		return try("mode=ro&immutable=1") // all that was written is in the file itself
	}
	return err
}

// identify reports whether there is a cache at path, sound or not, and fails if
// there is anything else. An empty file counts as none. It writes nothing.
//
// It looks through SQLite, because to close a descriptor of our own would drop
// the locks that this process holds on the file.
func identify(path string) (exists bool, err error) {
	file, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return false, nil
	case err != nil:
		return false, err
	case !file.Mode().IsRegular():
		return false, errors.New("it is a directory or a device, not a file")
	case file.Size() == 0:
		return false, nil
	}

	// A writable schema lets SQLite read the header of a file that is shorter
	// than the header says, as it is in the middle of a checkpoint.
	c, err := dial(path, "mode=ro&immutable=1&_pragma=writable_schema(1)")
	if err == nil {
		defer c.close()
		err = c.checkFormat()
	}
	switch {
	case err == nil:
		return true, nil
	case isDamage(err) || isPassing(err):
		return checkSignature(path)
	case errors.Is(err, fs.ErrNotExist): // just set aside
		return false, nil
	default:
		return false, err
	}
}

func (c *conn) checkFormat() error {
	id, err := c.number("PRAGMA application_id")
	if err != nil {
		return err
	}
	if id != applicationID {
		return errForeign
	}
	version, err := c.number("PRAGMA user_version")
	if version > format {
		return fmt.Errorf("it has format %d, newer than this program's %d, and was left untouched: upgrade, or choose another path", version, format)
	}
	return err
}

// checkSignature is identify for a file that SQLite cannot read.
func checkSignature(path string) (exists bool, err error) {
	f, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer f.Close()
	has := func(text string, offset int) bool {
		found := make([]byte, len(text))
		_, err := f.ReadAt(found, int64(offset))
		return err == nil && string(found) == text
	}
	if has("Hrdl", 68) || has(signature, 3*pageSize-len(signature)) {
		return true, nil
	}
	return false, errForeign
}

// create puts an empty cache at path, whole or not at all.
func create(path string) error {
	fresh := path + newSuffix
	for _, stale := range []string{path + logSuffix, path + indexSuffix, fresh} {
		if err := os.Remove(stale); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := touch(fresh); err != nil {
		return err
	}
	defer os.Remove(fresh)
	c, err := dial(fresh, "mode=rw")
	if err != nil {
		return err
	}
	if err := errors.Join(c.script(schema), c.close()); err != nil {
		return err
	}
	return os.Rename(fresh, path)
}

// lock keeps others from opening, creating or replacing the file at path, or
// fails at once. Otherwise one could pair an old file with its successor's log.
// The lock is SQLite's own, on an empty database, so it is portable and dies
// with its process.
func lock(path string) (unlock func(), err error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	if err := touch(path + lockSuffix); err != nil {
		return nil, err
	}
	c, err := dial(path+lockSuffix, "mode=rw")
	if err != nil {
		return nil, err
	}
	if err := c.script("PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE"); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return func() { _ = c.close() }, nil // which rolls back, and has nothing to lose
}

// touching keeps a goroutine from locking a new file before its creator has
// closed it, which would drop the lock.
var touching sync.Mutex

// touch creates a private, empty file unless there is one.
func touch(path string) error {
	touching.Lock()
	defer touching.Unlock()
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if errors.Is(err, fs.ErrExist) {
		return nil
	} else if err != nil {
		return err
	}
	return f.Close()
}

// sizeOf returns the size of a file, which is zero if it is missing.
func sizeOf(path string) int64 {
	file, err := os.Stat(path)
	if err != nil {
		return 0
	}
	return file.Size()
}
