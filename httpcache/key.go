package httpcache

import (
	"encoding/binary"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/herdless/herdless/internal/httpfield"
)

const (
	// maxKeyLen leaves room for a variant's suffix within the Cache's limit.
	maxKeyLen = 8000

	// A URL has its own key and variantSlots more. A variant may live in any of
	// variantProbes neighbouring slots, and evicts the last if all are taken.
	variantSlots  = 64
	variantProbes = 3
)

// target is a request's URL in the form that is both the key and what the
// origin is asked for, so that no difference between requests can reach the
// origin without being in the key.
type target struct {
	scheme, host, path, query string
}

// target normalises the host, and removes ignored parameters. The path and the
// rest of the query stay byte for byte as they came.
func (c *Cache) target(scheme, host string, u *url.URL) target {
	host = strings.ToLower(host)
	if scheme == "https" {
		host = strings.TrimSuffix(host, ":443")
	} else {
		host = strings.TrimSuffix(host, ":80")
	}
	t := target{scheme: scheme, host: host, path: u.EscapedPath()}
	if t.path == "" {
		t.path = "/"
	}
	if query := c.withoutIgnored(u.RawQuery); query != "" || u.ForceQuery {
		t.query = "?" + query
	}
	return t
}

func (c *Cache) withoutIgnored(query string) string {
	if len(c.ignoreQuery) == 0 || query == "" {
		return query
	}
	kept := make([]string, 0, 8)
	for param := range strings.SplitSeq(query, "&") {
		if name, _, _ := strings.Cut(param, "="); !c.ignores(name) {
			kept = append(kept, param)
		}
	}
	return strings.Join(kept, "&")
}

func (c *Cache) ignores(name string) bool {
	for _, pattern := range c.ignoreQuery {
		if prefix, wild := strings.CutSuffix(pattern, "*"); name == pattern || wild && strings.HasPrefix(name, prefix) {
			return true
		}
	}
	return false
}

// key is the URL itself, so that operators can read and type it.
func (t target) key(private bool) string {
	if private {
		return "private " + t.scheme + "://" + t.host + t.path + t.query
	}
	return t.scheme + "://" + t.host + t.path + t.query
}

// keyable reports whether the key stands for this target and no other.
func (t target) keyable() bool {
	return t.path[0] == '/' && !strings.ContainsAny(t.host, "/ ") && !strings.Contains(t.query, " ") &&
		len(t.host)+len(t.path)+len(t.query) <= maxKeyLen
}

// variantKey returns the key to try for a request that does not select first,
// the response under the URL's own key. Probes count from zero.
func variantKey(key string, first *response, request http.Header, probe int) string {
	variant := httpfield.Select(request, first.vary)
	slot := (binary.BigEndian.Uint64(variant[:]) + uint64(probe)) % variantSlots
	return key + " variant " + strconv.FormatUint(first.generation, 36) + "." + strconv.FormatUint(slot, 10)
}
