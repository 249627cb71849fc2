package testserver

import (
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
)

// Postgres starts a PostgreSQL and returns the URL of an empty database.
func Postgres(tb testing.TB) string {
	tb.Helper()
	initdb := postgresBinary(tb, "initdb")
	postgres := filepath.Join(filepath.Dir(initdb), "postgres")
	server := Start(tb, Spec{
		Scheme:   "postgres",
		ReadyLog: "database system is ready to accept connections",
		Stop:     syscall.SIGQUIT, // which, unlike SIGKILL, frees its shared memory
		Command: func(port int, dir string) *exec.Cmd {
			command := func(name string, args ...string) *exec.Cmd {
				cmd := exec.Command(name, append(args, "-D", dir)...)
				cmd.Dir, cmd.Env = dir, append(os.Environ(), "LC_ALL=C")
				if err := dropRoot(cmd); err != nil {
					tb.Fatalf("PostgreSQL does not run as root, and there is no other user: %v", err)
				}
				return cmd
			}
			if out, err := command(initdb, "--username=postgres", "--auth=trust", "--encoding=UTF8", "--no-sync").CombinedOutput(); err != nil {
				tb.Fatalf("initdb: %v\n%s", err, out)
			}
			return command(postgres, "-h", "127.0.0.1", "-p", strconv.Itoa(port), "-F", "-c", "unix_socket_directories=")
		},
	})
	return "postgres://postgres@" + server.Addr + "/postgres?sslmode=disable"
}

// postgresBinary also looks where Debian keeps the server's programs, off PATH.
func postgresBinary(tb testing.TB, name string) string {
	tb.Helper()
	if _, err := exec.LookPath(name); err != nil {
		if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/" + name); len(found) > 0 {
			name = found[len(found)-1]
		}
	}
	path, err := filepath.EvalSymlinks(Binary(tb, name))
	if err != nil {
		tb.Fatal(err)
	}
	return path
}
