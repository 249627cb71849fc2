package release_test

import (
	"path/filepath"
	"strings"
	"testing"
)

func TestGoAPIIsKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, tree version) {
		apidiff := build(t, "apidiff", "apidiff", "golang.org/x/exp/cmd/apidiff")
		api := filepath.Join(t.TempDir(), "api")
		for _, pkg := range publicPackages(t, released) {
			released.run(t, apidiff, "-w", api, pkg)
			if changes := tree.run(t, apidiff, "-incompatible", api, pkg); changes != "" {
				t.Errorf("%s breaks programs that use release %s:\n%s", pkg, released.name, changes)
			}
		}
	})
}

func publicPackages(t *testing.T, v version) (public []string) {
	for pkg := range strings.FieldsSeq(v.run(t, "go", "list", "-find", "-f", `{{if ne .Name "main"}}{{.ImportPath}}{{end}}`, "./...")) {
		if !strings.Contains(pkg, "/internal/") {
			public = append(public, pkg)
		}
	}
	if len(public) == 0 {
		t.Fatalf("found no package in %s", v.dir)
	}
	return public
}
