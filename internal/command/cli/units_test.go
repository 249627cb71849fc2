package cli

import (
	"os"
	"testing"
	"time"
)

func TestDurationsAreReadAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"0": 0, "1h30m": 90 * time.Minute, "250ms": 250 * time.Millisecond, "30s\r": 30 * time.Second, "30S": 30 * time.Second,
		"1d": day, "1.5D": 36 * time.Hour, "1d12h": 36 * time.Hour, "2w": 14 * day, "2 days": 2 * day,
		"5min": 5 * time.Minute, "5 Mins": 5 * time.Minute, "1 hour 30 m": 90 * time.Minute, "10 sec": 10 * time.Second,
	} {
		if got, err := parseDuration(text); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestEveryDurationFlagNamesItsMistake(t *testing.T) {
	const units = "ms, s, m, h, d and w"
	for command, flags := range map[string][]string{
		"proxy":      {"--default-ttl", "--stale-while-revalidate", "--stale-if-error", "--keep", "--origin-timeout", "--store-timeout", "--shutdown-timeout"},
		"demo":       {"--load-time"},
		"leases":     {"--timeout", "--scan-timeout"},
		"invalidate": {"--announce"},
	} {
		for _, flag := range flags {
			for text, cause := range map[string]string{
				"60": "needs a unit, as in 60ms or 60s;", "1,5h": "comma", "1M": "months", "1y": units, "1h30": units, "00:05": units,
				"1.2.3d": units, "": units, "999999d": units, "100000d100000d": units,
			} {
				execute(t.Context(), command, flag+"="+text).want(t, exitUsage, flag, cause)
			}
		}
	}
}

func TestCountsAreReadOrRefused(t *testing.T) {
	for text, want := range map[string]int{"20": 20, "020": 20, "08": 8, "20\r": 20, "1_000": 1000, "0": 0} {
		if got, err := parseCount(text); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	const notWhole = "not a whole number"
	for flag, command := range map[string]string{"--fleet-concurrency": "proxy", "--origin-concurrency": "proxy", "--instances": "demo", "--callers": "demo"} {
		for text, cause := range map[string]string{"1.5": notWhole, "1,000": notWhole, "20/s": notWhole, "": notWhole, "99999999999999999999": "out of range"} {
			execute(t.Context(), command, flag+"="+text).want(t, exitUsage, flag, cause)
		}
	}
}

func TestRatesAreReadOrRefused(t *testing.T) {
	for text, want := range map[string]rate{
		"0": 0, "10": 10, ".5": 0.5, "10\r": 10, "10/s": 10, "10r/s": 10, "10 req/sec": 10, "10 RPS": 10, "600/m": 10,
		"600 per minute": 10, "7200/h": 2, "150/15min": 150.0 / 900, "1/day": 1.0 / 86400, "0/s": 0,
	} {
		if got, err := parseRate(text); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for cause, texts := range map[string][]string{
		"not a rate":   {"", "-1", "NaN", "Inf", "ten", "10s", "10/", "10/0s", "10/M", "10/fortnight", "1.2.3", "10%"},
		"comma":        {"1,000", "0,5"},
		"out of range": {"1/week", "2000000000"},
	} {
		for _, text := range texts {
			execute(t.Context(), "proxy", "--fleet-rate="+text).want(t, exitUsage, "--fleet-rate", cause)
		}
	}
}

func TestSizesAreReadOrRefused(t *testing.T) {
	for text, want := range map[string]byteSize{"1.5G": 1.5e9, "64 KiB\r": 64 << 10, "512mb": 512e6, "1Gi": 1 << 30, "4096": 4096} {
		var got byteSize
		if err := got.UnmarshalText([]byte(text)); got != want || err != nil {
			t.Errorf("%q is %v, %v; want %v", text, got, err, want)
		}
	}
	for _, flag := range []string{"--memory", "--max-body"} {
		for text, cause := range map[string]string{"1,5G": "comma", "6,4KiB": "comma", "1,024MB": "comma", "100.000": "MiB", "2 gigs": "MiB"} {
			execute(t.Context(), "proxy", flag, text).want(t, exitUsage, flag, cause)
		}
	}
}

func TestAnEmptyVariableIsUnset(t *testing.T) {
	for _, name := range []string{"DEFAULT_TTL", "MEMORY", "KEEP", "LISTEN", "NAME", "ORIGIN_CONCURRENCY", "ACCESS_LOG", "LOG_FORMAT", "STORE"} {
		t.Setenv("HERDLESS_"+name, "")
	}
	t.Setenv("HERDLESS_MAX_BODY", " \r")
	// The list is opened only once every setting has been accepted.
	execute(t.Context(), "proxy", "--origin", "http://127.0.0.1:1", "--warm", "no/such/list").want(t, exitUsage, "--warm")
	execute(t.Context(), "leases").want(t, exitUsage, "missing flags", "--store", "--name")

	t.Setenv("HERDLESS_DEFAULT_TTL", "60")
	execute(t.Context(), "proxy").want(t, exitUsage, "HERDLESS_DEFAULT_TTL", "needs a unit")
}

func TestAnAdminTokenOfSpacesIsStillAToken(t *testing.T) {
	t.Setenv("HERDLESS_ADMIN_TOKEN", " ")
	execute(t.Context(), "version").want(t, exitOK)
	if os.Getenv("HERDLESS_ADMIN_TOKEN") != " " {
		t.Error("the token was taken as unset")
	}
}

func TestAFlagWinsOverAMistakenVariable(t *testing.T) {
	t.Setenv("HERDLESS_MEMORY", "1,5G")
	t.Setenv("HERDLESS_DEFAULT_TTL", "60")
	t.Setenv("HERDLESS_ACCESS_LOG", "on")
	args := []string{"proxy", "--origin", "http://127.0.0.1:1", "--warm", "no/such/list", "--memory", "1G", "--access-log"}
	execute(t.Context(), args...).want(t, exitUsage, "HERDLESS_DEFAULT_TTL")
	execute(t.Context(), append(args, "--default-ttl=1m")...).want(t, exitUsage, "--warm")
}

func TestAValueOutOfRangeIsNamedAsThat(t *testing.T) {
	for _, flag := range []string{"--default-ttl", "--stale-while-revalidate", "--stale-if-error", "--keep", "--shutdown-timeout"} {
		execute(t.Context(), "proxy", "--origin", "http://127.0.0.1:1", flag+"=-5s").want(t, exitUsage, flag+" cannot be negative")
	}
	for _, size := range []string{"0", "0MB", "2000TB"} {
		execute(t.Context(), "proxy", "--max-body", size).want(t, exitUsage, "--max-body", "out of range")
	}
}
