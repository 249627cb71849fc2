package payload_test

import (
	"reflect"
	"testing"

	"github.com/herdless/herdless/internal/format/payload"
)

func TestNoteKeepsItsStoredForm(t *testing.T) {
	for text, note := range map[string]payload.Note{
		"":                    {},
		"my host #1/7/00ab":   {Holder: "my host #1/7/00ab"},
		"h #af63dc4c8601ec8c": {Holder: "h", Errors: []payload.Digest{payload.DigestOf("a")}},
		"h #0000000000000001 !0000000000000002 !0000000000000003": {
			Holder: "h", Errors: []payload.Digest{1}, LocalFailures: []payload.Digest{2, 3},
		},
	} {
		if got := string(note.Encode()); got != text {
			t.Errorf("%+v is stored as %q, want %q", note, got, text)
		}
		if got := payload.DecodeNote([]byte(text)); !reflect.DeepEqual(got, note) {
			t.Errorf("%q is read as %+v, want %+v", text, got, note)
		}
	}
}
