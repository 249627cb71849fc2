package httpfield

import (
	"net/http"
	"strings"
	"time"
)

const rfc850 = "Monday, 02-Jan-06 15:04:05 GMT"

// Date parses a field that holds one date, in any of the three forms of
// RFC 9110, section 5.6.7, and in any case. A two-digit year is the latest
// that is at most fifty years after now.
func Date(lines []string, now time.Time) (time.Time, bool) {
	if len(lines) == 0 {
		return time.Time{}, false
	}
	for _, line := range lines[1:] {
		if line != lines[0] {
			return time.Time{}, false
		}
	}
	s := strings.ToUpper(trim(lines[0]))
	for _, layout := range [...]string{http.TimeFormat, rfc850, time.ANSIC, "Mon Jan 02 15:04:05 2006"} {
		t, err := time.Parse(layout, s)
		// Parse forgives extra spaces, short hours and fractions; the grammar
		// does not. Weekdays vary in length, and a wrong one changes no date.
		if err != nil || !strings.EqualFold(afterWeekday(t.Format(layout)), afterWeekday(s)) {
			continue
		}
		if layout == rfc850 {
			limit := now.Year() + 50
			t = t.AddDate(limit-(limit-t.Year()%100)%100-t.Year(), 0, 0)
		}
		return t, true
	}
	return time.Time{}, false
}

func afterWeekday(date string) string {
	_, rest, _ := strings.Cut(date, " ")
	return rest
}

// RetryAfter parses a Retry-After field of a response with that date. An invalid
// one, or one in the past, is zero.
func RetryAfter(lines []string, date time.Time) time.Duration {
	if until, ok := Date(lines, date); ok {
		return max(until.Sub(date), 0)
	}
	if len(lines) == 1 {
		if d, ok := deltaSeconds(trim(lines[0])); ok {
			return d
		}
	}
	return 0
}

// Age parses an Age field. Its first member counts; an invalid one is zero
// (RFC 9111, section 5.1).
func Age(lines []string) time.Duration {
	for member := range Members(lines) {
		number, _, _ := strings.Cut(member, ";")
		age, _ := deltaSeconds(number)
		return age
	}
	return 0
}
