// Package release tests that the working tree keeps what each release gave its
// users: the Go API, the flags, routes, metrics and JSON fields, and the ability
// to run beside it in one fleet.
//
// The tests take each release from git history, build it, and compare it with
// the tree. Without that history they are skipped, and in CI they fail.
package release

// Commits lists the releases, oldest first. To guard a new one, add its line.
var Commits = []string{
	"968f3e0fba626ca760ffd57bf212a86804aa48eb",
}
