package metrics

import (
	"cmp"
	"strconv"
	"strings"
)

// Name returns a cache's name in a form that every exporter accepts.
func Name(name string) string {
	return cmp.Or(strings.ToValidUTF8(name, "\uFFFD"), "unnamed")
}

// Names returns a Name for each cache. Those that repeat become name#2, name#3
// and so on, as two equal series would fail a whole scrape.
func Names[C interface{ Name() string }](caches []C) []string {
	names, taken := make([]string, len(caches)), map[string]bool{}
	for i, c := range caches {
		base := Name(c.Name())
		name := base
		for n := 2; taken[name]; n++ {
			name = base + "#" + strconv.Itoa(n)
		}
		names[i], taken[name] = name, true
	}
	return names
}
