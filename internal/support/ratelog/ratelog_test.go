package ratelog_test

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/internal/support/ratelog"
)

func TestRepeatsAreHeldBackAndCounted(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var out strings.Builder
		log := ratelog.New(slog.New(slog.NewTextHandler(&out, nil)))
		for range 11 {
			log.Log(slog.LevelWarn, "again")
			time.Sleep(time.Second)
		}
		log.Log(slog.LevelWarn, "other")
		if got := out.String(); strings.Count(got, "\n") != 3 || !strings.Contains(got, "msg=again suppressed=9") {
			t.Errorf("logged:\n%s", got)
		}
	})
}
