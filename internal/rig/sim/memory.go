package sim

import (
	"bytes"
	"time"

	"github.com/herdless/herdless/store"
)

// memory is the store itself. It is like a memstore, but its clock can be set,
// and it frees nothing, so a step back brings back what had run out. It is
// guarded by backend.busy.
type memory struct {
	records map[string]store.Record
	offset  time.Duration // of its clock
	stopped time.Time     // if set, what its clock shows for good

	subscribers []*radio
}

func (m *memory) now() time.Time {
	if !m.stopped.IsZero() {
		return m.stopped
	}
	return time.Now().Add(m.offset).Truncate(tick)
}

func (m *memory) read(key string) store.Snapshot {
	return store.Snapshot{Record: m.records[key].At(m.now()), Now: m.now()}
}

// apply takes a step, and tells nobody.
func (m *memory) apply(from string, step store.Step) store.Result {
	step.Value.Data = bytes.Clone(step.Value.Data)
	record, result := step.Apply(m.records[step.Key], from, m.now())
	if result.Status == store.Done {
		m.records[step.Key] = record
	}
	return result
}

func (m *memory) notify(n store.Notice) {
	for _, r := range m.subscribers {
		r.send(n)
	}
}
