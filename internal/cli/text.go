package cli

import (
	"encoding/json"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// oneLine joins the lines of a message, and escapes what a terminal would act on.
func oneLine(message string) string {
	var b strings.Builder
	for message = strings.ReplaceAll(strings.TrimSpace(message), "\n", "; "); message != ""; {
		r, size := utf8.DecodeRuneInString(message)
		if char := message[:size]; strconv.IsPrint(r) && r != utf8.RuneError {
			b.WriteString(char)
		} else {
			b.WriteString(strings.Trim(strconv.Quote(char), `"`))
		}
		message = message[size:]
	}
	return b.String()
}

// secret matches from the first colon of a URL to its last @, and a password
// parameter with all that follows. A mistyped URL gives no better bounds.
var secret = regexp.MustCompile(`(?is)(:(?://)?).*(@)|(password=).*`)

// hideSecrets masks passwords where a message quotes one of the arguments, as
// the parser does with an argument that it did not expect.
func hideSecrets(message string, args []string) string {
	for _, arg := range args {
		if strings.HasPrefix(arg, "-") && strings.Contains(arg, "=") {
			_, arg, _ = strings.Cut(arg, "=")
		}
		for _, form := range []string{arg, strings.Trim(strconv.Quote(arg), `"`)} {
			if masked := secret.ReplaceAllString(form, "$1$3***$2"); masked != form {
				message = strings.ReplaceAll(message, form, masked)
			}
		}
	}
	return message
}

// printJSON writes a result as one JSON document.
func printJSON[T any](out *streams, result T) error {
	encoder := json.NewEncoder(out.stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}
