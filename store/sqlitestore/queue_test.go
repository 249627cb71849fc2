package sqlitestore

import "testing"

func TestSmallAndBulkyCallsTakeTurns(t *testing.T) {
	var q queue
	bulky := &call{changes: make([]change, 100), bulky: true, done: make(chan error, 1)}
	small := &call{changes: make([]change, 1), done: make(chan error, 1)}
	q.add(bulky)
	q.add(small)
	for _, want := range []*call{small, bulky} {
		if got := q.next(0).calls[0]; got != want {
			t.Errorf("the turn went to the call with %d steps", len(got.changes))
		}
		q.passTurn()
	}
}
