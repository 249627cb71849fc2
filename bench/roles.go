package main

// The parts that need a process of their own. This program plays them itself.

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/command/cli"
)

const roleVariable = "HERDLESS_BENCH_ROLE"

func inRole(role string, args ...string) *exec.Cmd {
	self, _ := os.Executable() // without it, starting the command fails
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), roleVariable+"="+role)
	return cmd
}

// playRole returns only if this process has no role.
func playRole() {
	var err error
	switch os.Getenv(roleVariable) {
	case "":
		return
	case "herdless":
		os.Exit(cli.Main())
	case "bare":
		err = serveBare(os.Args[1], 0)
	case "roomy":
		err = serveBare(os.Args[1], 32<<20)
	case "holder":
		err = outsideTest(func(tb testing.TB) { hold(tb, os.Args[1], os.Args[2]) })
	}
	fmt.Fprintln(os.Stderr, err)
	os.Exit(1)
}

// serveBare serves the page with no cache. Ballast makes collections rarer.
func serveBare(addr string, ballast int) error {
	defer runtime.KeepAlive(make([]byte, ballast))
	return http.ListenAndServe(addr, http.HandlerFunc(servePage))
}

const holderReady = "the load has begun"

// hold begins a load, and waits to be killed.
func hold(tb testing.TB, peer, addr string) {
	p := everyFleetCache[slices.IndexFunc(everyFleetCache, func(p fleetPeer) bool { return p.name == peer })]
	_, err := p.open(tb, addr, func(ctx context.Context, key string) (string, error) {
		fmt.Println(holderReady)
		return takes(time.Minute)(ctx, key)
	}).get(context.Background(), hotKey)
	check(tb, err)
}
