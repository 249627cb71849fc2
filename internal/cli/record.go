package cli

// A key's record, read as a cache reads it, but for every Config.Version at once.

import (
	"slices"
	"time"

	"github.com/herdless/herdless/internal/payload"
	"github.com/herdless/herdless/store"
)

type state string

// The states of a value, and then those of a key that has none.
const (
	stateFresh        state = "fresh"
	stateRevalidating state = "stale-while-revalidate"
	stateReserve      state = "stale-if-error"
	stateExpired      state = "expired"
	stateInvalidated  state = "invalidated" // by one of its tags
	stateUnreadable   state = "unreadable"

	stateLoading state = "loading"
	stateFailed  state = "failed"
	stateLapsed  state = "lapsed"
	stateMissing state = "missing"
)

const (
	kindPresent  = "present"
	kindAbsent   = "absent"
	kindUnshared = "unshared"
)

var kinds = map[payload.Kind]string{payload.Present: kindPresent, payload.Absent: kindAbsent, payload.Unshared: kindUnshared}

type record struct {
	Key       string    `json:"key"`
	State     state     `json:"state"`
	Values    []value   `json:"values"` // newest first
	Failures  []failure `json:"failures"`
	Lease     *lease    `json:"lease"`
	Announced seconds   `json:"announced_seconds"`
}

type value struct {
	Version              string  `json:"version"`
	State                state   `json:"state"`
	Kind                 string  `json:"kind"`
	Size                 int     `json:"size_bytes"`
	Age                  seconds `json:"age_seconds"`
	LoadTime             seconds `json:"load_seconds"`
	ExpiresIn            seconds `json:"expires_in_seconds"` // negative once it has expired
	TTL                  seconds `json:"ttl_seconds"`
	StaleWhileRevalidate seconds `json:"stale_while_revalidate_seconds"`
	StaleIfError         seconds `json:"stale_if_error_seconds"`
	Retain               seconds `json:"retain_seconds"`
	Tags                 []tag   `json:"tags"`
}

type tag struct {
	Name  string `json:"name"`
	Valid bool   `json:"valid"`
}

type failure struct {
	Version   string  `json:"version"`
	Count     int     `json:"count"`
	Holder    string  `json:"holder"`
	Age       seconds `json:"age_seconds"`
	RetryIn   seconds `json:"retry_in_seconds"`
	Permanent bool    `json:"permanent"`
}

func tagsOf(r store.Record) (names []string) {
	for _, v := range r.Values {
		p, _ := payload.Decode(v.Data) // has no tags if it fails
		for _, t := range p.Tags {
			names = append(names, t.Name)
		}
	}
	return names
}

// versionOf takes off the prefix, which is as long for every kind of slot.
func versionOf(slot string) string {
	if len(slot) <= len(payload.MainSlot) {
		return ""
	}
	return shown(slot[len(payload.MainSlot):])
}

func recordOf(key string, s store.Snapshot, marks map[string]store.Token) record {
	r := record{Key: shown(key), Values: []value{}, Failures: []failure{}}
	if s.Lease.Token != 0 {
		r.Lease = new(leaseOf(key, s.Lease, s.Now))
	}
	if !s.Announced.IsZero() {
		r.Announced = seconds(s.Announced.Sub(s.Now))
	}

	// A note counts only if it is newer than its version's result.
	answered, noStale := map[string]bool{}, map[string]bool{}
	for _, stored := range s.Values {
		version := versionOf(stored.Slot)
		p, err := payload.Decode(stored.Data)
		switch {
		case err != nil:
			r.Values = append(r.Values, value{Version: version, State: stateUnreadable, Size: len(stored.Data), Tags: []tag{}})
		case kinds[p.Kind] != "":
			answered[version] = true
			r.Values = append(r.Values, valueOf(version, p, stored.Expires, s.Now, marks, noStale[version]))
		case !answered[version]:
			if noStale[version] = p.Permanent; p.Failures > 0 {
				var retryIn time.Duration
				if p.Kind == payload.Failed { // no other note holds back the fleet
					retryIn = max(stored.Expires.Sub(s.Now), 0)
				}
				r.Failures = append(r.Failures, failure{
					Version: version, Count: p.Failures, Holder: shown(payload.DecodeNote(p.Body).Holder), Permanent: p.Permanent,
					Age: seconds(s.Now.Sub(p.Loaded)), RetryIn: seconds(retryIn),
				})
			}
		}
	}
	r.State = r.state()
	return r
}

func (r record) state() state {
	switch {
	case len(r.Values) > 0:
		return r.Values[0].State
	case r.Lease != nil && !r.Lease.Lapsed:
		return stateLoading
	case len(r.Failures) > 0:
		return stateFailed
	case r.Lease != nil:
		return stateLapsed
	default:
		return stateMissing
	}
}

func valueOf(version string, p payload.Payload, expires, now time.Time, marks map[string]store.Token, noStale bool) value {
	v := value{
		Version: version, Kind: kinds[p.Kind], Size: len(p.Body), Tags: []tag{},
		Age: seconds(now.Sub(p.Loaded)), LoadTime: seconds(p.Delta), ExpiresIn: seconds(expires.Sub(now)),
		TTL: seconds(p.TTL), StaleWhileRevalidate: seconds(p.StaleWhileRevalidate),
		StaleIfError: seconds(p.StaleIfError), Retain: seconds(p.Retain),
	}
	for _, t := range p.Tags {
		v.Tags = append(v.Tags, tag{shown(t.Name), marks[t.Name] == t.Mark})
	}
	switch past := -v.ExpiresIn; {
	case slices.ContainsFunc(v.Tags, func(t tag) bool { return !t.Valid }):
		v.State = stateInvalidated
	case past < 0:
		v.State = stateFresh
	case past < v.StaleWhileRevalidate && !noStale:
		v.State = stateRevalidating
	case past < v.StaleIfError && !noStale:
		v.State = stateReserve
	default:
		v.State = stateExpired
	}
	return v
}
