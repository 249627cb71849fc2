package release_test

// Turning what a version prints into sets that can be compared.

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// facts are things that a user may rely on, such as "proxy --origin".
type facts map[string]bool

func (f facts) addf(format string, args ...any) { f[fmt.Sprintf(format, args...)] = true }

// addJSON adds the path and type of each field in a document.
func (f facts) addJSON(t *testing.T, source, document string) {
	t.Helper()
	var value any
	if err := json.Unmarshal([]byte(document), &value); err != nil {
		t.Fatalf("%s: %v in %q", source, err, document)
	}
	f.addValue(source+": ", value)
}

func (f facts) addValue(path string, value any) {
	switch value := value.(type) {
	case map[string]any:
		for name, field := range value {
			f.addValue(path+"."+name, field)
		}
	case []any:
		f.addf("%s (array)", path)
		for _, element := range value {
			f.addValue(path+"[]", element)
		}
	case nil:
		f.addf("%s (null)", path)
	default:
		f.addf("%s (%T)", path, value)
	}
}

func (f facts) sorted() []string { return slices.Sorted(maps.Keys(f)) }

// requireKept observes a release and the tree in the same way, and fails for each
// fact that only the release has. It returns the release's facts.
func requireKept(t *testing.T, released, tree version, observe func(*testing.T, version) facts) facts {
	t.Helper()
	before, now := observe(t, released), observe(t, tree)
	if len(before) == 0 {
		t.Fatalf("observed nothing of release %s", released.name)
	}
	for _, fact := range before.sorted() {
		if !now[fact] {
			t.Errorf("release %s has this, and the tree does not: %s", released.name, fact)
		}
	}
	t.Logf("compared %d facts", len(before))
	return before
}

// grep returns the first group of each match in the Go files of some packages,
// without their tests.
// A release has only some of the packages, as they move.
func (v version) grep(t *testing.T, pattern string, packages ...string) (found []string) {
	t.Helper()
	for _, pkg := range packages {
		paths, _ := filepath.Glob(filepath.Join(v.dir, pkg, "*.go"))
		for _, path := range paths {
			if strings.HasSuffix(path, "_test.go") {
				continue
			}
			source, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			found = append(found, matches(pattern, string(source))...)
		}
	}
	if len(found) == 0 {
		t.Fatalf("nothing matches %s in %v of %s", pattern, packages, v.name)
	}
	return found
}

// matches returns the first group of each match.
func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}
