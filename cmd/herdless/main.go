// Herdless shows the cache at work, runs it as an HTTP proxy, and lets an
// operator look into a fleet's store. Run "herdless --help" for the commands.
package main

import (
	"os"

	"github.com/herdless/herdless/internal/command/cli"
)

func main() { os.Exit(cli.Main()) }
