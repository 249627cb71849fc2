package dashboard

import "testing"

func TestShortNumbersHaveNoExponent(t *testing.T) {
	for v, want := range map[float64]string{
		0: "0", 0.04: "0", 0.44: "0.4", 99.96: "100", 999.46: "999", 999.6: "1k", 1234: "1.23k", 999_460: "999k", 45e6: "45M",
	} {
		if got := short(v); got != want {
			t.Errorf("%v is written %s, want %s", v, got, want)
		}
	}
}
