//go:build !unix

package testserver

import "os/exec"

func dropRoot(*exec.Cmd) error { return nil }
