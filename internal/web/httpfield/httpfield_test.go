package httpfield

import (
	"net/http"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

var now = time.Date(2026, 6, 1, 12, 0, 0, 0, time.UTC)

func seconds(n int) Seconds { return Seconds{Value: time.Duration(n) * time.Second, Set: true} }

func lines(s string) []string { return strings.Split(s, "\n") }

func header(fields ...string) http.Header {
	h := http.Header{}
	for _, f := range fields {
		name, value, _ := strings.Cut(f, ": ")
		h.Add(name, value)
	}
	return h
}

func TestCacheControl(t *testing.T) {
	for field, want := range map[string]Directives{
		``:                                      {},
		` , MAX-AGE=060 ,, Public`:              {MaxAge: seconds(60), Public: true},
		`max-age="60"`:                          {MaxAge: seconds(60)},
		"max-age=5\nmax-age=60":                 {MaxAge: seconds(5)},
		`max-age=123456789012345678901234`:      {MaxAge: Seconds{Value: Forever, Set: true}},
		`private, max-age=abc`:                  {MaxAge: seconds(0), Private: true},
		`max-age=-1`:                            {MaxAge: seconds(0)},
		`max-age=1.5`:                           {MaxAge: seconds(0)},
		`max-age='60'`:                          {MaxAge: seconds(0)},
		`max-age =60`:                           {MaxAge: seconds(0)},
		`max-age= 60`:                           {MaxAge: seconds(0)},
		`max-age`:                               {MaxAge: seconds(0)},
		`max-stale`:                             {MaxStale: Seconds{Value: Forever, Set: true}},
		`x="a, max-age=9, private", s-maxage=1`: {SMaxAge: seconds(1)},
		`x="open, private`:                      {Private: true},
		`max-age=60; private`:                   {MaxAge: seconds(0), Private: true},
		`public no-store`:                       {NoStore: true},
		`private=""`:                            {Private: true},
		`private=true`:                          {Private: true, PrivateFields: []string{"True"}},
		`private="set-cookie, x-a", no-cache=b`: {PrivateFields: []string{"Set-Cookie", "X-A"}, NoCacheFields: []string{"B"}},
		`no-cache="a", no-cache`:                {NoCache: true, NoCacheFields: []string{"A"}},
	} {
		if got := CacheControl(lines(field)); !reflect.DeepEqual(got, want) {
			t.Errorf("%q:\n got %+v\nwant %+v", field, got, want)
		}
	}
}

func TestTargeted(t *testing.T) {
	for field, want := range map[string]*Directives{
		`max-age=60`:                     {MaxAge: seconds(60)},
		`max-age=1, max-age=2;why="x"`:   {MaxAge: seconds(2)},
		`other=(1 a "b");c, no-store=?1`: {NoStore: true},
		`private=?0, other`:              {},
		`private="a"`:                    {PrivateFields: []string{"A"}},
		``:                               nil,
		`max-age=60, %%`:                 nil,
		`max-age="60"`:                   nil,
		`max-age =60`:                    nil,
	} {
		got, ok := Targeted(lines(field))
		if ok != (want != nil) || ok && !reflect.DeepEqual(got, *want) {
			t.Errorf("%q: got %+v, %v; want %+v", field, got, ok, want)
		}
	}
}

func TestDate(t *testing.T) {
	for field, year := range map[string]int{
		"Sat, 05 Mar 2044 07:08:09 GMT":    2044,
		"SAT, 05 mar 2044 07:08:09 gmt":    2044,
		"Mon, 05 Mar 2044 07:08:09 GMT":    2044,
		"Sat Mar  5 07:08:09 2044":         2044,
		"Sat Mar 05 07:08:09 2044":         2044,
		"Thursday, 05-Mar-76 07:08:09 GMT": 2076,
		"Saturday, 05-Mar-77 07:08:09 GMT": 1977,
		"0":                                0,
		"":                                 0,
		"Sat, 05 Mar 2044 07:08:09 UTC":    0,
		"Sat, 05 Mar 2044 7:08:09 GMT":     0,
		"Sat, 05  Mar 2044 07:08:09 GMT":   0,
		"Sat, 05 Mar 44 07:08:09 GMT":      0,
		"Sat, 05 Mar 2044 07:08:09.5 GMT":  0,
		"Sat, 05 Mar 2044 07:08:09 GMT\nSat, 05 Mar 2045 07:08:09 GMT": 0,
	} {
		got, ok := Date(lines(field), now)
		if ok != (year != 0) || ok && !got.Equal(time.Date(year, 3, 5, 7, 8, 9, 0, time.UTC)) {
			t.Errorf("%q: got %v, %v; want the year %d", field, got, ok, year)
		}
	}
}

func TestAge(t *testing.T) {
	for field, want := range map[string]int64{
		"7": 7, "7, 9": 7, "0\n9": 0, "x": 0, "-7": 0, "7.0": 0, "99999999999": 1 << 31,
	} {
		if got := Age(lines(field)); got != time.Duration(want)*time.Second {
			t.Errorf("%q: got %v, want %ds", field, got, want)
		}
	}
}

func TestRange(t *testing.T) {
	for field, want := range map[string][]Span{
		"bytes=0-3":                       {{0, 4}},
		"BYTES=7-":                        {{7, 10}},
		"bytes=-3":                        {{7, 10}},
		"bytes=-30":                       {{0, 10}},
		"bytes=8-99999999999999999999999": {{8, 10}},
		"bytes=0-0, 20-, 5-6":             {{0, 1}, {5, 7}},
		"bytes=10-":                       {},
		"bytes=-0":                        {},
		"bytes=3-2":                       nil,
		"bytes=":                          nil,
		"bytes=0-,0-":                     nil,
		"lines=0-1":                       nil,
	} {
		got, ok := Range(lines(field), 10)
		if ok != (want != nil) || !slices.Equal(got, want) {
			t.Errorf("%q: got %v, %v; want %v", field, got, ok, want)
		}
	}
}

func TestSelect(t *testing.T) {
	for _, tc := range []struct {
		name, a, b string
		same       bool
	}{
		{"X-List", "1,2", " 1 , 2", true},
		{"X-List", "1, 2", "1\n2", true},
		{"X-List", "1,2", "2,1", false},
		{"X-List", "1", ",1", false},
		{"X-List", "1", "1,", false},
		{"X-List", "a", "A", false},
		{"X-List", `"a, b"`, `"a,b"`, false},
		{"Accept-Language", "fr, EN;q=0.5", "fr,en ; q=0.5", true},
		{"Accept-Language", "en,de", "de,en", false},
		{"Accept-Charset", "utf-8,latin1", "latin1,utf-8", false},
		{"Accept-Language", "fr, en;q=0.5", "fr;q=0.5, en", false},
		{"Accept-Encoding", "gzip, br", "br,gzip", true},
		{"Cookie", "a=1,2", "a=1, 2", false},
		{"Forwarded", "for=192.0.2.1;proto=https", "for=192.0.2.2;proto=https", true},
		{"Forwarded", "for=192.0.2.1;host=a", "for=192.0.2.1;host=b", false},
	} {
		names := []string{tc.name}
		a, b := Select(http.Header{tc.name: lines(tc.a)}, names), Select(http.Header{tc.name: lines(tc.b)}, names)
		if (a == b) != tc.same {
			t.Errorf("%s %q and %q: same is %v", tc.name, tc.a, tc.b, a == b)
		}
	}
	if names := []string{"A"}; Select(header("A: "), names) == Select(header(), names) {
		t.Error("an empty field matches an absent one")
	}
	request, names := header("Accept-Encoding: gzip, deflate, br"), []string{"Accept-Encoding", "Origin"}
	if n := testing.AllocsPerRun(10, func() { Select(request, names) }); n > 0 {
		t.Errorf("Select allocates %v times", n)
	}
}

func FuzzDirectives(f *testing.F) {
	f.Add(`max-age=60, private="a, b", x="\"`)
	f.Add(`s-maxage=99999999999999999999;no-store, a=(1 2);b`)
	f.Fuzz(func(t *testing.T, field string) {
		targeted, _ := Targeted([]string{field})
		for _, d := range []Directives{CacheControl([]string{field}), targeted} {
			for _, s := range []Seconds{d.MaxAge, d.SMaxAge, d.MaxStale, d.MinFresh, d.StaleIfError, d.StaleWhileRevalidate} {
				if s.Value < 0 || s.Value > Forever {
					t.Fatalf("out of range: %+v", d)
				}
			}
		}
		if d := CacheControl([]string{field + ", private, no-store"}); !d.Private || !d.NoStore {
			t.Fatalf("the field hides the directives after it: %+v", d)
		}
	})
}

func FuzzTimes(f *testing.F) {
	f.Add("Sat, 05 Mar 2044 07:08:09 GMT")
	f.Add("Thursday, 05-Mar-76 07:08:09 GMT")
	f.Add("12, 3")
	f.Fuzz(func(t *testing.T, field string) {
		if age := Age([]string{field}); age < 0 || age > Forever {
			t.Fatalf("age %v", age)
		}
		if date, ok := Date([]string{field}, now); ok {
			if again, ok := Date([]string{date.Format(http.TimeFormat)}, now); !ok || !again.Equal(date) {
				t.Fatalf("%v comes back as %v", date, again)
			}
		}
	})
}

func FuzzRange(f *testing.F) {
	f.Add("bytes=0-1,-5,7-", uint32(10))
	f.Fuzz(func(t *testing.T, field string, size uint32) {
		spans, _ := Range([]string{field}, int64(size))
		for _, s := range spans {
			if s.Start < 0 || s.Start >= s.End || s.End > int64(size) {
				t.Fatalf("%v is not within %d bytes", s, size)
			}
		}
	})
}

func FuzzVaryAndValidators(f *testing.F) {
	f.Add("accept-language, Forwarded, x", `en;q=1, "a,b",`)
	f.Fuzz(func(t *testing.T, vary, value string) {
		names, _ := Vary([]string{vary})
		request := http.Header{}
		for _, name := range names {
			request[name] = []string{value}
		}
		if len(names) > 0 && Select(request, names) == Select(nil, names) {
			t.Fatal("a field matches its absence")
		}
		conditions := http.Header{"If-None-Match": {value}, "If-Range": {value}}
		if NotModified(conditions, nil, now) && !strings.Contains(value, "*") || IfRange(conditions, nil, now) && value != "" {
			t.Fatal("a condition matches a response without validators")
		}
	})
}
