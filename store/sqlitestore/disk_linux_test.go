package sqlitestore_test

import (
	"errors"
	"fmt"
	"os"
	osexec "os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/store"
)

// disk is a small file system that only this process sees.
type disk struct {
	*testing.T
	dir  string
	path string // for a cache
}

// onSmallDisk runs the test in a child process with mounts of its own.
func onSmallDisk(t *testing.T, test func(disk)) {
	const unavailable = "no private mounts"
	if dir := os.Getenv(childPath); dir != "" {
		if err := syscall.Mount("tmpfs", dir, "tmpfs", 0, "size=8m"); err != nil {
			t.Fatal(unavailable, err)
		}
		test(disk{t, dir, filepath.Join(dir, "cache.db")})
		return
	}

	t.Parallel()
	cmd := childCommand(t, t.TempDir())
	cmd.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Getuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getgid(), Size: 1}},
	}
	output, err := cmd.CombinedOutput()
	if _, ran := errors.AsType[*osexec.ExitError](err); err != nil && (!ran || strings.Contains(string(output), unavailable)) {
		t.Skipf("this test needs to mount a file system in a user namespace: %v\n%s", err, output)
	} else if err != nil {
		t.Fatalf("%v\n%s", err, output)
	}
}

// fill takes all the space that is left.
func (d disk) fill() {
	f, err := os.OpenFile(filepath.Join(d.dir, "ballast"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(d, err)
	defer f.Close()
	if _, err := f.Write(make([]byte, 9<<20)); !errors.Is(err, syscall.ENOSPC) {
		d.Fatalf("filling the disk: %v", err)
	}
}

func (d disk) free() { must(d, os.Remove(filepath.Join(d.dir, "ballast"))) }

func (d disk) remount(flags uintptr) {
	must(d, syscall.Mount("", d.dir, "", syscall.MS_REMOUNT|flags, ""))
}

// leaveCache writes a cache with one value and closes it.
func (d disk) leaveCache(companions bool) {
	s := open(d, d.path)
	put(d, s, "k", []byte("value"))
	must(d, s.Close())
	for _, suffix := range []string{"-wal", "-shm", "-lock"} {
		if !companions {
			must(d, os.Remove(d.path+suffix))
		}
	}
}

func (d disk) wantReadsButNoWrites(s store.Store) {
	d.Helper()
	for range 6 { // on every connection
		if err := tryPut(s, "large", make([]byte, 256<<10)); err == nil || !strings.HasPrefix(err.Error(), "herdless:") {
			d.Fatalf("a write: %v, want an error", err)
		}
		wantValue(d, s, "k", "value")
		wantValue(d, s, "large", "")
	}
}

func (d disk) wantRecovery(s store.Store) {
	d.Helper()
	for i := range 6 {
		put(d, s, "new", fmt.Append(nil, i))
		wantValue(d, s, "new", fmt.Sprint(i))
	}
	if _, err := os.Stat(d.path + "-damaged"); err == nil {
		d.Error("a sound file was set aside")
	}
}

func TestDiskFillsWhileTheStoreIsOpen(t *testing.T) {
	onSmallDisk(t, func(d disk) {
		s := open(t, d.path)
		put(t, s, "k", []byte("value"))
		d.fill()
		d.wantReadsButNoWrites(s)
		d.free()
		d.wantRecovery(s)
	})
}

func TestStoreOpensOnAFullDisk(t *testing.T) {
	onSmallDisk(t, func(d disk) {
		for _, companions := range []bool{true, false} {
			d.leaveCache(companions)
			d.fill()
			s := open(t, d.path)
			d.wantReadsButNoWrites(s)
			d.free()
			d.wantRecovery(s)
			must(t, s.Close())
		}
	})
}

func TestStoreOpensOnAReadOnlyDisk(t *testing.T) {
	onSmallDisk(t, func(d disk) {
		for _, companions := range []bool{true, false} {
			d.leaveCache(companions)
			d.remount(syscall.MS_RDONLY)
			var log logbook
			s := open(t, d.path, log.option())
			if log.count("cannot be written") != 1 {
				t.Error("the log does not say that the file cannot be written")
			}
			d.wantReadsButNoWrites(s)
			d.remount(0)
			d.wantRecovery(s)
			must(t, s.Close())
		}
	})
}

func TestReadOnlyDiskServesWhatACrashLeftInTheLog(t *testing.T) {
	onSmallDisk(t, func(d disk) {
		live := filepath.Join(d.dir, "live.db")
		s := open(t, live)
		put(t, s, "k", []byte("value"))
		for _, suffix := range []string{"", "-wal", "-shm", "-lock"} {
			must(t, os.WriteFile(d.path+suffix, contents(t, live+suffix), 0o600))
		}
		must(t, s.Close())
		d.remount(syscall.MS_RDONLY)
		d.wantReadsButNoWrites(open(t, d.path))
	})
}

func TestFileIsMadeOnceTheDiskRecovers(t *testing.T) {
	onSmallDisk(t, func(d disk) {
		d.remount(syscall.MS_RDONLY)
		s := open(t, d.path)
		d.remount(0)
		d.wantRecovery(s)

		d.fill()
		s = open(t, d.path+"2")
		if tryPut(s, "k", nil) == nil {
			t.Error("a write succeeds on a full disk")
		}
		d.free()
		d.wantRecovery(s)
	})
}

func TestCacheOnAFullDiskReadsOnAndReplaysItsInvalidations(t *testing.T) {
	onSmallDisk(t, func(d disk) {
		first := launch(t, d.path, originOf("old"), time.Hour)
		first.get("kept")
		first.get("invalidated")
		first.quit()
		d.fill()

		o := originOf("new")
		a := launch(t, d.path, o, time.Hour)
		for i := range 10 {
			if key := fmt.Sprint(i); a.get(key).Value != "new" || a.get(key).Source != herdless.FromLocal {
				t.Errorf("the miss of %s is not loaded and kept in memory", key)
			}
		}
		if e := a.get("kept"); e.Value != "old" || e.Source != herdless.FromStore {
			t.Errorf("got %+v, want the old value from disk", e)
		}
		if err := a.Invalidate(t.Context(), "invalidated"); !errors.Is(err, herdless.ErrStoreUnavailable) {
			t.Errorf("Invalidate: %v, want ErrStoreUnavailable", err)
		}
		if e := a.get("invalidated"); e.Value != "new" {
			t.Errorf("got %+v after the invalidation, want the new value", e)
		}

		d.free()
		eventually(t, "the invalidation is replayed", func() bool { return a.Stats().Unsent == 0 })
		a.quit()
		if e := launch(t, d.path, o, time.Hour).get("invalidated"); e.Value != "new" {
			t.Errorf("got %+v after a restart, want the new value", e)
		}
	})
}
