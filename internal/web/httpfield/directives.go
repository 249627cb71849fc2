package httpfield

import (
	"math"
	"net/http"
	"regexp"
	"strings"
	"time"
)

// Forever is what every larger delta-seconds value means (RFC 9111,
// section 1.2.2).
const Forever = (math.MaxInt32 + 1) * time.Second

// Seconds is the argument of a directive such as max-age.
type Seconds struct {
	Value time.Duration // zero if the argument is invalid
	Set   bool
}

// Or returns the value, or fallback if the directive is absent.
func (s Seconds) Or(fallback time.Duration) time.Duration {
	if s.Set {
		return s.Value
	}
	return fallback
}

// Directives are the cache directives of a request or a response.
type Directives struct {
	MaxAge, SMaxAge, MaxStale, MinFresh Seconds
	StaleWhileRevalidate, StaleIfError  Seconds

	NoCache, Private bool     // given without a list of fields
	NoCacheFields    []string // canonical names
	PrivateFields    []string

	NoStore, Public, OnlyIfCached                   bool
	MustRevalidate, ProxyRevalidate, MustUnderstand bool
}

// CacheControl parses the lines of a Cache-Control field. Of two values for
// one directive, the first counts.
func CacheControl(lines []string) Directives {
	var d Directives
	for member := range Members(lines) {
		n := tokenLen(member)
		name := strings.ToLower(member[:n])
		arg, hasArg := strings.CutPrefix(member[n:], "=")
		switch {
		case n == len(member), hasArg && arg != "" && tokenLen(arg) == len(arg):
			d.set(name, arg)
		case hasArg && arg != "" && quotedLen(arg) == len(arg):
			d.set(name, strings.ReplaceAll(arg[1:len(arg)-1], `\`, ""))
		default:
			d.salvage(name, member)
		}
	}
	return d
}

// salvage reads a malformed member, such as "max-age=60; private", for what it
// forbids. It permits nothing.
func (d *Directives) salvage(name, member string) {
	if s := d.seconds(name); s != nil {
		s.Set = true
	}
	words := strings.FieldsFuncSeq(strings.ToLower(member), func(c rune) bool { return !isTokenChar(c) })
	for word := range words {
		switch word {
		case "private", "no-store", "no-cache":
			d.set(word, "")
		}
	}
}

func (d *Directives) set(name, arg string) {
	if s := d.seconds(name); s != nil {
		if !s.Set {
			s.Value, _ = deltaSeconds(arg)
			if name == "max-stale" && arg == "" {
				s.Value = Forever
			}
			s.Set = true
		}
		return
	}
	switch name {
	case "no-cache":
		restrict(&d.NoCache, &d.NoCacheFields, arg)
	case "private":
		restrict(&d.Private, &d.PrivateFields, arg)
	case "no-store":
		d.NoStore = true
	case "public":
		d.Public = true
	case "only-if-cached":
		d.OnlyIfCached = true
	case "must-revalidate":
		d.MustRevalidate = true
	case "proxy-revalidate":
		d.ProxyRevalidate = true
	case "must-understand":
		d.MustUnderstand = true
	}
}

func (d *Directives) seconds(name string) *Seconds {
	switch name {
	case "max-age":
		return &d.MaxAge
	case "s-maxage":
		return &d.SMaxAge
	case "max-stale":
		return &d.MaxStale
	case "min-fresh":
		return &d.MinFresh
	case "stale-while-revalidate":
		return &d.StaleWhileRevalidate
	case "stale-if-error":
		return &d.StaleIfError
	}
	return nil
}

// restrict applies a directive to the fields that arg lists or, if it is no
// such list, to the whole response.
func restrict(whole *bool, fields *[]string, arg string) {
	before := len(*fields)
	for name := range Members([]string{arg}) {
		// "private=true" names no field that anyone means.
		if tokenLen(name) != len(name) || name == "1" || strings.EqualFold(name, "true") {
			*whole = true
		}
		*fields = append(*fields, http.CanonicalHeaderKey(name))
	}
	*whole = *whole || len(*fields) == before
}

// deltaSeconds parses a run of digits.
func deltaSeconds(s string) (time.Duration, bool) {
	n, ok := digits(s)
	return time.Duration(min(n, int64(Forever/time.Second))) * time.Second, ok
}

// digits parses a run of digits, and saturates.
func digits(s string) (int64, bool) {
	var n int64
	for i := range len(s) {
		if s[i] < '0' || s[i] > '9' {
			return 0, false
		}
		n = min(n, math.MaxInt64/10-1)*10 + int64(s[i]-'0')
	}
	return n, s != ""
}

// dictionaryMember matches one member of a Structured Field dictionary
// (RFC 8941), and captures its key and value. Upper case in a key is let pass.
var dictionaryMember = func() *regexp.Regexp {
	const (
		key    = `[a-zA-Z*][a-zA-Z0-9_.*-]*`
		item   = `(?:-?\d{1,15}(?:\.\d{1,3})?|"(?:[^"\\]|\\["\\])*"|[a-zA-Z*][\w!#$%&'*+.^|~:/\x60-]*|:[\w+/=]*:|\?[01])`
		params = `(?:; *` + key + `(?:=` + item + `)?)*`
		list   = `\( *(?:` + item + params + ` *)*\)`
	)
	return regexp.MustCompile(`^(` + key + `)(?:=(` + item + `|` + list + `))?` + params + `$`)
}()

// Targeted parses the lines of a field such as CDN-Cache-Control (RFC 9213).
// It reports false if the field is empty or invalid, and so to be ignored.
func Targeted(lines []string) (Directives, bool) {
	var d Directives
	found := false
	for member := range Members(lines) {
		m := dictionaryMember.FindStringSubmatch(member)
		if m == nil {
			return Directives{}, false
		}
		found = true
		name, arg := strings.ToLower(m[1]), m[2]
		if s := d.seconds(name); s != nil {
			// In a dictionary the last value counts.
			s.Value, s.Set = deltaSeconds(arg)
			if !s.Set {
				return Directives{}, false
			}
		} else if arg != "?0" {
			d.set(name, strings.Trim(arg, `"`))
		}
	}
	return d, found
}
