package cli

import (
	"cmp"
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
)

// stampedVersion is set by scripts/dist.sh. Other builds go by what Go recorded.
var stampedVersion string

type versionCmd struct {
	JSON bool `help:"Print JSON."`
}

type build struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func (c *versionCmd) Run(_ context.Context, out *streams) error {
	recorded := ""
	if info, ok := debug.ReadBuildInfo(); ok {
		recorded = info.Main.Version
	}
	b := build{cmp.Or(stampedVersion, recorded, "(devel)"), runtime.Version(), runtime.GOOS + "/" + runtime.GOARCH}
	if c.JSON {
		return printJSON(out, b)
	}
	_, err := fmt.Fprintln(out.stdout, "herdless", b.Version, b.Go, b.Platform)
	return err
}
