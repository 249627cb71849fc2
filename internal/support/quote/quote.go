// Package quote shows keys, tags and names to people, so that no two look alike.
package quote

import (
	"strconv"
	"strings"
	"unicode/utf8"
)

// IfNeeded returns text as it is if that is unmistakable, and quoted as in Go otherwise.
func IfNeeded(text string) string {
	plain := text != "" && !IsQuoted(text) && strings.TrimSpace(text) == text &&
		!strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsPrint(r) || r == utf8.RuneError })
	if plain {
		return text
	}
	return strconv.Quote(text)
}

// IsQuoted reports whether text is a Go string in double quotes.
func IsQuoted(text string) bool {
	_, err := strconv.Unquote(text)
	return err == nil && text[0] == '"'
}
