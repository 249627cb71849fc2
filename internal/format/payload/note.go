package payload

import (
	"fmt"
	"hash/fnv"
	"strconv"
	"strings"
)

// Note is the body of a Failed or an Abandoned payload. It is stored as text:
// the holder's name, then " #" and sixteen hex digits for each of Errors, and
// " !" and sixteen for each of LocalFailures. A reader that knows only of the
// name thus shows a longer name.
type Note struct {
	Holder        string
	Errors        []Digest // the Config.SharedErrors that the failure matched
	LocalFailures []Digest // the instances whose loads have just failed by their own fault
}

// Digest stands for a text that is not to be stored.
type Digest uint64

// DigestOf returns the 64-bit FNV-1a hash of a text.
func DigestOf(text string) Digest {
	h := fnv.New64a()
	h.Write([]byte(text))
	return Digest(h.Sum64())
}

// Encode returns the stored form.
func (n Note) Encode() []byte {
	b := []byte(n.Holder)
	for _, d := range n.Errors {
		b = fmt.Appendf(b, " #%016x", d)
	}
	for _, d := range n.LocalFailures {
		b = fmt.Appendf(b, " !%016x", d)
	}
	return b
}

// DecodeNote reads the stored form. Whatever is not a digest is the holder's name.
func DecodeNote(body []byte) Note {
	var n Note
	var name []string
	for word := range strings.SplitSeq(string(body), " ") {
		d, err := strconv.ParseUint(word[min(len(word), 1):], 16, 64)
		switch digest := err == nil && len(word) == 17; {
		case digest && word[0] == '#':
			n.Errors = append(n.Errors, Digest(d))
		case digest && word[0] == '!':
			n.LocalFailures = append(n.LocalFailures, Digest(d))
		default:
			name = append(name, word)
		}
	}
	n.Holder = strings.Join(name, " ")
	return n
}
