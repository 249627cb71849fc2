package cli

// Sizes, durations, rates and counts, as people type them.

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"reflect"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize"
)

const commaProblem = "%q is ambiguous, since a comma can mark decimals or thousands; write %s"

// byteSize is a flag such as 512MB or 1GiB.
type byteSize int64

func (s *byteSize) UnmarshalText(raw []byte) error {
	text := strings.TrimSpace(string(raw))
	if strings.Contains(text, ",") {
		return fmt.Errorf(commaProblem, raw, "1.5GB or 1500MB")
	}
	n, err := humanize.ParseBytes(text)
	fractionOfByte := strings.Contains(text, ".") && strings.Trim(text, "0123456789.") == ""
	if err != nil || fractionOfByte {
		return fmt.Errorf("%q is not a size such as 512MB or 1.5GiB; the units are B, kB, MB, GB, TB, KiB, MiB, GiB and TiB", raw)
	}
	if n == 0 || n > 1<<50 {
		return fmt.Errorf("%q is out of range; a size is from 1 byte to 1024TiB", raw)
	}
	*s = byteSize(n)
	return nil
}

const day = 24 * time.Hour

// longUnits are the units that time.ParseDuration lacks, in the singular.
var longUnits = map[string]time.Duration{
	"msec": time.Millisecond, "millisecond": time.Millisecond,
	"sec": time.Second, "second": time.Second,
	"min": time.Minute, "minute": time.Minute,
	"hr": time.Hour, "hour": time.Hour,
	"d": day, "day": day,
	"w": 7 * day, "week": 7 * day,
}

var durationTerm = regexp.MustCompile(`^([\d.]+)\s*(\pL+)\s*`)

// parseDuration reads what time.ParseDuration does, and also days, weeks and
// units that are spelled out, as in "1 day 12h".
func parseDuration(raw string) (time.Duration, error) {
	const units = "the units are ms, s, m, h, d and w"
	text := strings.TrimSpace(raw)
	if d, err := time.ParseDuration(text); err == nil {
		return d, nil
	}
	if strings.Contains(text, ",") {
		return 0, fmt.Errorf(commaProblem, raw, "1.5h or 1500ms")
	}
	if text != "" && strings.Trim(text, "0123456789.") == "" {
		return 0, fmt.Errorf("%q needs a unit, as in %[2]sms or %[2]ss; %[3]s", raw, text, units)
	}
	var total time.Duration
	for more := true; more; more = text != "" {
		term := durationTerm.FindStringSubmatch(text)
		if term != nil && term[2] == "M" {
			return 0, fmt.Errorf("%q is ambiguous, since M can mean minutes or months; %s", raw, units)
		}
		d, ok := durationOf(term)
		if !ok || d > math.MaxInt64-total {
			return 0, fmt.Errorf("%q is not a time such as 30s, 1h30m or 7d, of at most 290 years; %s", raw, units)
		}
		total, text = total+d, text[len(term[0]):]
	}
	return total, nil
}

// durationOf returns the value of a match of durationTerm.
func durationOf(term []string) (time.Duration, bool) {
	if term == nil {
		return 0, false
	}
	number, name := term[1], strings.ToLower(term[2])
	unit, long := longUnits[strings.TrimSuffix(name, "s")]
	if !long {
		d, err := time.ParseDuration(number + name)
		return d, err == nil
	}
	n, err := strconv.ParseFloat(number, 64)
	nanoseconds := math.Round(n * float64(unit))
	return time.Duration(nanoseconds), err == nil && nanoseconds < math.MaxInt64
}

// maxBudget is the most that herdless.BudgetConfig takes for either limit.
const maxBudget = 1_000_000_000

// rate is a flag such as 10, 0.5 or 600/min, in requests a second.
type rate float64

var rateForm = regexp.MustCompile(`^(\d*\.?\d+)\s*(?:r|req|reqs|requests?)?\s*(?:(?:/|per\s)\s*([\d.]*)\s*(\pL+)|(?i:[rq]ps))?$`)

func (r *rate) Decode(ctx *kong.DecodeContext) error {
	token, err := ctx.Scan.PopValue("rate")
	if err == nil {
		*r, err = parseRate(token.String())
	}
	return err
}

func parseRate(raw string) (rate, error) {
	if strings.Contains(raw, ",") {
		return 0, fmt.Errorf(commaProblem, raw, "1.5 or 1500")
	}
	notRate := fmt.Errorf("%q is not a rate such as 10, 0.5, 10/s or 600/min", raw)
	form := rateForm.FindStringSubmatch(strings.TrimSpace(raw))
	if form == nil {
		return 0, notRate
	}
	n, _ := strconv.ParseFloat(form[1], 64) // one that overflows is infinite, and out of range
	span, err := parseDuration(cmp.Or(form[2], "1") + cmp.Or(form[3], "s"))
	if err != nil || span <= 0 {
		return 0, notRate
	}
	perSecond := n / span.Seconds()
	if n != 0 && (perSecond < 1/day.Seconds() || perSecond > maxBudget) {
		return 0, fmt.Errorf("%q is out of range; a rate is from 1/day to 1000000000/s, or 0 for no limit", raw)
	}
	return rate(perSecond), nil
}

// durations makes every time.Duration flag use parseDuration.
var durations = kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(
	func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue("duration")
		if err != nil {
			return err
		}
		d, err := parseDuration(token.String())
		target.SetInt(int64(d))
		return err
	}))

// parseCount reads a whole number. A leading zero does not make it octal.
func parseCount(raw string) (int, error) {
	text := strings.TrimSpace(raw)
	n, err := strconv.ParseInt(text, 10, strconv.IntSize)
	if errors.Is(err, strconv.ErrSyntax) {
		n, err = strconv.ParseInt(text, 0, strconv.IntSize) // such as 1_000
	}
	switch {
	case errors.Is(err, strconv.ErrRange):
		return 0, fmt.Errorf("%q is out of range", raw)
	case err != nil:
		return 0, fmt.Errorf("%q is not a whole number such as 20 or 1000", raw)
	}
	return int(n), nil
}

// counts makes every int flag use parseCount.
var counts = kong.TypeMapper(reflect.TypeFor[int](), kong.MapperFunc(
	func(ctx *kong.DecodeContext, target reflect.Value) error {
		token, err := ctx.Scan.PopValue("number")
		if err != nil {
			return err
		}
		n, err := parseCount(token.String())
		target.SetInt(int64(n))
		return err
	}))
