package record_test

import (
	"bytes"
	"encoding/binary"
	"flag"
	"hash/crc32"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/herdless/herdless/internal/format/record"
	"github.com/herdless/herdless/store"
)

var update = flag.Bool("update", false, "write the golden files of the current format")

func at(micros int64) time.Time { return time.UnixMicro(1_800_000_000_000_000 + micros) }

var golden = map[string]store.Record{
	"empty": {},
	"full": {
		Values: []store.Value{
			{ID: 1<<64 - 1, Slot: "v2", Expires: at(1), Until: at(2), Data: []byte("new\x00\xff")},
			{ID: 7, Expires: time.UnixMicro(0), Until: at(3), Data: []byte{}},
		},
		Lease:     store.Lease{Token: 1 << 63, Holder: "host:1", Since: at(4), Deadline: at(5)},
		Mark:      store.Mark{ID: 8, Stamp: store.Stamp{Epoch: 9, Count: 1<<53 - 1}, Until: at(6)},
		Announced: at(7),
	},
}

func TestFormatMatchesGoldenFiles(t *testing.T) {
	for name, r := range golden {
		path := filepath.Join("testdata", name+".v1.bin")
		if *update {
			if err := os.WriteFile(path, record.Append(nil, r), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		file, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if got := record.Append([]byte("prefix"), r); string(got) != "prefix"+string(file) {
			t.Errorf("%s encodes as %q, want %q after the prefix; a new format needs a new version", name, got, file)
		}
		if got, err := record.Decode(file); err != nil || !reflect.DeepEqual(got, r) {
			t.Errorf("%s decodes as %+v, %v; want %+v", name, got, err, r)
		}
	}
}

func TestAnyCutOrFlippedBitIsRefused(t *testing.T) {
	whole := record.Append(nil, golden["full"])
	for i := range whole {
		if _, err := record.Decode(whole[:i]); err == nil {
			t.Errorf("the first %d bytes decode", i)
		}
		for bit := range 8 {
			flipped := bytes.Clone(whole)
			flipped[i] ^= 1 << bit
			if _, err := record.Decode(flipped); err == nil {
				t.Errorf("the record decodes with bit %d of byte %d flipped", bit, i)
			}
		}
	}
}

func TestNewerFormatIsNamed(t *testing.T) {
	b := record.Append(nil, store.Record{})
	b[2]++
	if _, err := record.Decode(b); err == nil || !strings.Contains(err.Error(), "format 2") {
		t.Errorf("got %v, want an error that names format 2", err)
	}
}

func FuzzDecode(f *testing.F) {
	for _, r := range golden {
		b := record.Append(nil, r)
		f.Add(b[:len(b)-crc32.Size])
	}
	f.Fuzz(func(t *testing.T, body []byte) {
		// With a right checksum, or the fuzzer would never reach the fields.
		sum := crc32.Checksum(body, crc32.MakeTable(crc32.Castagnoli))
		r, err := record.Decode(binary.BigEndian.AppendUint32(bytes.Clone(body), sum))
		if err != nil && !reflect.DeepEqual(r, store.Record{}) {
			t.Fatalf("got %+v with the error %v", r, err)
		}
		if again, err := record.Decode(record.Append(nil, r)); err != nil || !reflect.DeepEqual(again, r) {
			t.Fatalf("%+v comes back as %+v, %v", r, again, err)
		}
	})
}
