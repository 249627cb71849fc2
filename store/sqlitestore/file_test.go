package sqlitestore_test

import (
	"bytes"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/store"
	"github.com/herdless/herdless/store/sqlitestore"
)

var update = flag.Bool("update", false, "write the golden file of the current format")

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func contents(tb testing.TB, path string) []byte {
	tb.Helper()
	b, err := os.ReadFile(path)
	must(tb, err)
	return b
}

func needsUnix(t *testing.T) {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("this test needs Unix's rules for files")
	}
}

func TestFileOfFormat1StillOpens(t *testing.T) {
	const golden = "testdata/format1.db"
	until := time.Date(2200, 1, 2, 3, 4, 5, 6000, time.UTC)
	want := store.Value{ID: 1<<64 - 1, Slot: "v1", Expires: until.Add(-time.Hour), Until: until, Data: []byte("golden\x00\xff")}
	path := tempPath(t)
	if *update {
		s := open(t, path)
		apply(t, s, store.Step{Op: store.Acquire, Key: "k:\xff", Token: want.ID, TTL: time.Hour})
		apply(t, s, store.Step{Op: store.Commit, Key: "k:\xff", Token: want.ID, Value: want})
		must(t, s.Close())
		must(t, os.WriteFile(golden, contents(t, path), 0o644))
	}

	must(t, os.WriteFile(path, contents(t, golden), 0o600))
	s := open(t, path)
	got := read(t, s, "k:\xff").Values
	if len(got) != 1 || got[0].ID != want.ID || got[0].Slot != want.Slot || !got[0].Expires.Equal(want.Expires) || !got[0].Until.Equal(until) || !bytes.Equal(got[0].Data, want.Data) {
		t.Errorf("got %+v, want %+v", got, want)
	}
	put(t, s, "new", []byte("value"))

	fresh := tempPath(t)
	open(t, fresh)
	var schemas [2]string
	for i, path := range []string{path, fresh} {
		must(t, connect(t, path).QueryRow("SELECT group_concat(sql, ';' ORDER BY name) FROM sqlite_schema").Scan(&schemas[i]))
	}
	if strings.Join(strings.Fields(schemas[0]), " ") != strings.Join(strings.Fields(schemas[1]), " ") {
		t.Errorf("the schema has changed, which needs a new format:\n%s\n%s", schemas[0], schemas[1])
	}
}

func TestAnyPathWorksAndFilesArePrivate(t *testing.T) {
	t.Parallel()
	needsUnix(t)
	for _, name := range []string{"a b?mode=memory#x%41&.db", "file:x", ":memory:", "größe'\"\n", "new/dirs/cache"} {
		path := filepath.Join(t.TempDir(), name)
		s := open(t, path)
		put(t, s, "k", []byte(name))
		files, err := os.ReadDir(filepath.Dir(path))
		must(t, err)
		for _, file := range files {
			info, err := file.Info()
			must(t, err)
			if info.Mode() != 0o600 || !strings.HasPrefix(file.Name(), filepath.Base(name)) {
				t.Errorf("%q has the companion %q with mode %v", name, file.Name(), info.Mode())
			}
		}
		must(t, s.Close())
		wantValue(t, open(t, path), "k", name)
	}
}

func TestRelativePathSurvivesAChangeOfDirectory(t *testing.T) {
	first, second := t.TempDir(), t.TempDir()
	t.Chdir(first)
	s := open(t, "cache.db")
	put(t, s, "k", []byte("value"))
	t.Chdir(second)
	wantValue(t, s, "k", "value")
}

func TestLinkLeadsToTheSameCache(t *testing.T) {
	needsUnix(t)
	path := tempPath(t)
	link := filepath.Join(filepath.Dir(path), "link")
	must(t, os.Symlink("cache.db", link))
	put(t, open(t, link), "k", []byte("value"))
	wantValue(t, open(t, path), "k", "value")
	wantValue(t, open(t, link), "k", "value")
}

func TestEmptyFileIsAdopted(t *testing.T) {
	path := tempPath(t)
	must(t, os.WriteFile(path, nil, 0o644))
	put(t, open(t, path), "k", []byte("value"))
}

func TestFileThatIsNotOursIsRefusedAndUntouched(t *testing.T) {
	t.Parallel()
	text := func(text string) func(*testing.T, string) {
		return func(t *testing.T, path string) { must(t, os.WriteFile(path, []byte(text), 0o644)) }
	}
	database := func(statements string) func(*testing.T, string) {
		return func(t *testing.T, path string) {
			db := connect(t, path)
			exec(t, db, statements)
			must(t, db.Close())
		}
	}
	const foreign = "not a Herdless cache"
	for name, test := range map[string]struct {
		make func(t *testing.T, path string)
		want string
	}{
		"one byte":           {text("\n"), foreign},
		"text":               {text(strings.Repeat("my notes\n", 5000)), foreign},
		"database":           {database("CREATE TABLE records (x)"), foreign},
		"empty database":     {database("PRAGMA user_version = 1"), foreign},
		"database with log":  {database("PRAGMA journal_mode = WAL; CREATE TABLE t (x)"), foreign},
		"damaged and others": {text("SQLite format 3\x00" + strings.Repeat("?", 5000)), foreign},
		"directory":          {func(t *testing.T, path string) { must(t, os.Mkdir(path, 0o700)) }, "directory"},
		"newer": {func(t *testing.T, path string) {
			must(t, open(t, path).Close())
			database("PRAGMA user_version = 2; DROP TABLE notices")(t, path)
		}, "format 2"},
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			test.make(t, path)
			before := snapshot(t, filepath.Dir(path))
			_, err := sqlitestore.Open(path)
			if err == nil || !strings.HasPrefix(err.Error(), "herdless:") || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), "cache.db") {
				t.Errorf("got %v, want an error that names the file and says %q", err, test.want)
			}
			if !maps.Equal(before, snapshot(t, filepath.Dir(path))) {
				t.Error("the directory has changed")
			}
		})
	}
}

func snapshot(t *testing.T, dir string) map[string]string {
	files, err := os.ReadDir(dir)
	must(t, err)
	state := map[string]string{}
	for _, file := range files {
		if !file.IsDir() {
			state[file.Name()] = string(contents(t, filepath.Join(dir, file.Name())))
		}
	}
	return state
}

func TestImpossiblePathIsRefused(t *testing.T) {
	needsUnix(t)
	file := tempPath(t)
	must(t, os.WriteFile(file, nil, 0o600))
	must(t, os.Symlink(file+".loop", file+".loop"))
	for _, path := range []string{"", filepath.Join(file, "below"), file + "\x00", file + ".loop"} {
		if _, err := sqlitestore.Open(path); err == nil || !strings.HasPrefix(err.Error(), "herdless:") {
			t.Errorf("Open(%q): %v, want an error", path, err)
		}
	}
}

// filled returns the bytes of a closed cache in which key i has the value sample(i).
func filled(t *testing.T) []byte {
	path := tempPath(t)
	s := open(t, path)
	for i := range samples {
		put(t, s, fmt.Sprint(i), []byte(sample(i)))
	}
	must(t, s.Close())
	return contents(t, path)
}

const samples = 20

func sample(i int) string { return strings.Repeat(fmt.Sprintf("<value %d>", i), 500) }

func TestDamagedFileIsSetAsideAndRebuilt(t *testing.T) {
	t.Parallel()
	sound := filled(t)
	overwrite := func(from, to int, with byte) func([]byte) []byte {
		return func(b []byte) []byte {
			copy(b[from:to], bytes.Repeat([]byte{with}, to-from))
			return b
		}
	}
	for name, damage := range map[string]func([]byte) []byte{
		"magic":           overwrite(0, 16, 'x'),
		"header":          overwrite(0, 100, 0xff),
		"first page":      overwrite(0, 4096, 0),
		"schema":          overwrite(100, 4096, 0xa5),
		"all but one":     overwrite(4096, len(sound), 0xa5),
		"cut in half":     func(b []byte) []byte { return b[:len(b)/2] },
		"cut to a header": func(b []byte) []byte { return b[:100] },
		"byte of a value": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("<value 7>"), []byte("<value 8>")) },
		"byte of records": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("HR\x01\x00"), []byte("HR\x01\x01")) },
		"name of a table": func(b []byte) []byte { return bytes.ReplaceAll(b, []byte("notices"), []byte("notixes")) },
	} {
		t.Run(name, func(t *testing.T) {
			path := tempPath(t)
			must(t, os.WriteFile(path, damage(bytes.Clone(sound)), 0o600))
			var log logbook
			s := open(t, path, log.option())
			for i := range samples {
				if got := valueOf(t, s, fmt.Sprint(i)); got != "" && got != sample(i) {
					t.Errorf("key %d has a damaged value", i)
				}
			}
			put(t, s, "k", []byte("value"))
			wantValue(t, s, "k", "value")
			if n := log.count("set aside"); n != 1 {
				t.Errorf("the log reports the damage %d times, want once", n)
			}
			if _, err := os.Stat(path + "-damaged"); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestEveryStoreMovesToTheRebuiltFile(t *testing.T) {
	t.Parallel()
	needsUnix(t)
	path := tempPath(t)
	var log logbook
	finder, other := open(t, path, log.option()), open(t, path, log.option())
	put(t, other, "sound", []byte("old"))
	put(t, other, "damaged", []byte("old"))
	heard := listen(t, other)

	db := connect(t, path)
	exec(t, db, "UPDATE data SET bytes = x'00' WHERE record = 2")
	must(t, db.Close())
	wantValue(t, finder, "damaged", "")
	await(t, heard, store.Notice{Event: store.Deaf})
	await(t, heard, store.Notice{Event: store.Listening})

	wantValue(t, other, "sound", "")
	put(t, other, "k", []byte("new"))
	must(t, other.Close())
	wantValue(t, finder, "k", "new")
	wantValue(t, open(t, path), "k", "new")
	if n := log.count("set aside"); n != 1 {
		t.Errorf("the file was set aside %d times, want once", n)
	}
}

func TestDeletedFileIsMadeAgain(t *testing.T) {
	t.Parallel()
	needsUnix(t)
	for name, remove := range map[string]func(path string) error{
		"file":      os.Remove,
		"directory": func(path string) error { return os.Rename(filepath.Dir(path), filepath.Dir(path)+".gone") },
	} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "app", "cache.db")
			a, b := open(t, path), open(t, path)
			put(t, a, "old", []byte("value"))
			wantValue(t, b, "old", "value")

			must(t, remove(path))
			wantValue(t, b, "old", "")
			put(t, a, "new", []byte("value"))
			wantValue(t, b, "new", "value")
		})
	}
}
