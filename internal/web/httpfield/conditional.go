package httpfield

import (
	"net/http"
	"strings"
	"time"
)

// NotModified reports whether a GET or HEAD with the request fields is to be
// answered by a 304 in place of a 2xx with the response fields (RFC 9111,
// section 4.3.2).
func NotModified(request, response http.Header, now time.Time) bool {
	if tags, ok := request["If-None-Match"]; ok {
		etag := strings.TrimPrefix(response.Get("Etag"), "W/")
		for tag := range Members(tags) {
			if tag == "*" || etag != "" && strings.TrimPrefix(tag, "W/") == etag {
				return true
			}
		}
		return false
	}
	since, ok := Date(request["If-Modified-Since"], now)
	if !ok {
		return false
	}
	modified, ok := Date(response["Last-Modified"], now)
	if !ok {
		modified, ok = Date(response["Date"], now)
	}
	return ok && !modified.After(since)
}

// IfRange reports whether the request's Range applies to the response: it has
// no If-Range, or one that matches a strong validator (RFC 9110, section 13.1.5).
func IfRange(request, response http.Header, now time.Time) bool {
	condition := request.Get("If-Range")
	if condition == "" {
		return true
	}
	if condition[0] == '"' {
		return condition == response.Get("Etag")
	}
	want, ok1 := Date(request["If-Range"], now)
	modified, ok2 := Date(response["Last-Modified"], now)
	date, ok3 := Date(response["Date"], now)
	return ok1 && ok2 && ok3 && want.Equal(modified) && date.After(modified)
}

// Span is the bytes from Start up to, and not including, End.
type Span struct{ Start, End int64 }

// maxSpans keeps a request from making a small body into a large response.
const maxSpans = 16

// Range parses a Range field against a body of the given size. It reports
// false if the field is to be ignored: it is invalid, counts in other units,
// or asks for more than the whole. With no spans, nothing can be satisfied.
func Range(lines []string, size int64) ([]Span, bool) {
	if len(lines) != 1 || size == 0 {
		return nil, false
	}
	unit, set, _ := strings.Cut(lines[0], "=")
	if !strings.EqualFold(unit, "bytes") {
		return nil, false
	}
	var spans []Span
	var asked, total int64
	for member := range Members([]string{set}) {
		span, ok := parseSpan(member, size)
		asked++
		if !ok || asked > maxSpans {
			return nil, false
		}
		if span.Start < span.End {
			spans = append(spans, span)
			total += span.End - span.Start
		}
	}
	if asked == 0 || total > size {
		return nil, false
	}
	return spans, true
}

func parseSpan(s string, size int64) (Span, bool) {
	from, to, ok := strings.Cut(s, "-")
	first, hasFirst := digits(from)
	last, hasLast := digits(to)
	switch {
	case ok && from == "" && hasLast:
		return Span{max(size-last, 0), size}, true
	case ok && hasFirst && to == "":
		return Span{first, size}, true
	case hasFirst && hasLast && first <= last:
		return Span{first, min(last+1, size)}, true
	}
	return Span{}, false
}
