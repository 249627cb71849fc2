package flight

import (
	"fmt"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
)

// everyStep returns each kind of event, with each record and fact that the machine tells apart.
func everyStep() (steps []step) {
	facts := [][]change{
		{}, {deserted}, {deserted, stale}, {stale}, {stale, reloading}, {backoff}, {deaf}, {nextLoad}, {closing}, {aborted}, {at(60 * sec)}, {at(60 * sec), stale},
	}
	for kind := range kinds {
		details := [][]change{{}}
		switch kind {
		case RecordRead:
			details = [][]change{
				{}, {noStore}, {value}, {value, again}, {unshared}, {garbled}, {failure}, {undecided}, {blamed}, {denied},
				{held}, {held, orphan}, {lease(2, sec)},
			}
		case StoreFailed, CodeCrashed, LeaseHeld:
			details = append(details, []change{granted})
		case LoadEnded:
			for _, ending := range []Ending{Failed, Abandoned, Undecided} {
				details = append(details, []change{func(s *step) { s.Result = ending }})
			}
		}
		for _, detail := range details {
			for _, fact := range facts {
				steps = append(steps, on(kind, slices.Concat(detail, fact)...))
			}
		}
	}
	return steps
}

// world is a flight, and what it holds as an engine that obeys it would count.
type world struct {
	Machine
	slot, lease bool
}

// next takes a step, and says what is wrong with the machine's answer.
func (w world) next(s step) (_ world, _ Action, wrong string) {
	before := w.State
	a := w.Next(&s.Event, s.at)
	switch {
	case before == Acquiring && s.Kind == LeaseGranted:
		w.lease = w.Mode == Leased
	case before == Acquiring && (s.Kind == StoreFailed || s.Kind == CodeCrashed):
		w.lease = s.Lease.Token != 0
	case before == Committing && (s.Kind == Committed || s.Kind == LeaseLost):
		w.lease = false
	}
	switch {
	case a.FreeSlot && !w.slot, a.FreeLease && !w.lease:
		wrong = "it frees what it does not have"
	case a.Do == ClaimSlot && (w.slot || w.lease):
		wrong = "it queues while it holds something"
	case (a.Do == End) != (w.State == Ended && before != Ended), before == Ended && a != Action{}:
		wrong = "it does not end exactly once"
	case w.State == Waiting && before != Waiting && a.Do != Sleep:
		wrong = "it waits with no timer"
	}
	w.slot, w.lease = (w.slot || a.Do == ClaimSlot) && !a.FreeSlot, w.lease && !a.FreeLease
	switch {
	case (w.State == Ended || w.State == Waiting) && (w.slot || w.lease):
		wrong = "it keeps a slot or a lease"
	case a.Do == CallLoader && (!w.slot || w.Mode == Leased && !w.lease), a.Do == Commit && !w.lease:
		wrong = "it goes on without a slot or a lease"
	}
	return w, a, wrong
}

// key leaves out the times and counts, which would make the walk endless.
func (w world) key() world {
	w.wakeAt, w.queue.since, w.rival = 0, 0, rival{lease: Lease{Token: min(w.rival.lease.Token, 1)}}
	w.Disowned, w.Marker = false, 0
	return w
}

type findings struct {
	arrows  map[string]bool // between different states
	pairs   map[[2]uint8]bool
	endings map[Ending]bool
	wrongs  map[string]bool
}

// walk gives every step to every flight that can come about.
var walk = sync.OnceValue(func() findings {
	found := findings{map[string]bool{}, map[[2]uint8]bool{}, map[Ending]bool{}, map[string]bool{}}
	var todo []world
	for _, policy := range []*Policy{&defaults, &noLoads} {
		for _, task := range []Task{
			{Missed: true}, {Unprotected: true}, {Ahead: true, Blind: true},
			{Purpose: ToCheck}, {Purpose: ToBypass, Unprotected: true}, {Purpose: ToWrite},
		} {
			task.Policy = policy
			todo = append(todo, world{Machine: Machine{Task: task}})
		}
	}
	seen, steps := map[world]bool{}, everyStep()
	for len(todo) > 0 {
		w := todo[0]
		todo = todo[1:]
		for _, s := range steps {
			after, action, wrong := w.next(s)
			found.pairs[[2]uint8{uint8(w.State), uint8(s.Kind)}] = true
			if wrong != "" {
				found.wrongs[fmt.Sprintf("%v, %v: %s", w.State, s.Kind, wrong)] = true
			}
			if after.key() == w.key() {
				continue
			}
			if action.Do == End {
				found.endings[action.Ending] = true
			}
			if after.State != w.State {
				found.arrows[w.State.String()+" --> "+after.State.String()] = true
			}
			if !seen[after.key()] {
				seen[after.key()] = true
				todo = append(todo, after)
			}
		}
	}
	return found
})

func TestEveryEndingFreesTheSlotAndTheLease(t *testing.T) {
	found := walk()
	for wrong := range found.wrongs {
		t.Error(wrong)
	}
	if len(found.pairs) != int(states)*int(kinds) || len(found.endings) != int(endings)-1 {
		t.Errorf("the walk met %d pairs of state and event, and the endings %v", len(found.pairs), found.endings)
	}
}

func TestEveryEndingAnswersEveryWaiter(t *testing.T) {
	copies := []Copy{NoCopy}
	for stage := range Expired + 1 {
		copies = append(copies, Copy{stage, false, false}, Copy{stage, true, false}, Copy{stage, true, true})
	}
	withEntry := []Ending{Found, Delivered, Loaded, Filtered, Checked}
	for ending := range walk().endings {
		for n := range 16 {
			caller := Caller{Wish: Wish(n % 4), CanLoad: n&4 != 0, Checked: n&8 != 0}
			for _, result := range copies {
				for _, fallback := range copies {
					verdict := caller.Conclude(ending, result, fallback)
					ok := verdict == Retry || verdict == Fail && !slices.Contains(withEntry, ending) ||
						verdict == ServeResult && result.Allowed && slices.Contains(withEntry, ending) ||
						verdict == ServeFallback && fallback.Allowed && fallback.Stage != Expired
					if !ok {
						t.Fatalf("%v: %+v with %+v and %+v gets verdict %d", ending, caller, result, fallback, verdict)
					}
				}
			}
		}
	}
}

func TestArchitectureShowsEveryArrowAndEnding(t *testing.T) {
	page, err := os.ReadFile("../../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	drawn := regexp.MustCompile(`\w+ --> \w+`).FindAllString(string(page), -1)
	slices.Sort(drawn)
	if want := slices.Sorted(maps.Keys(walk().arrows)); !slices.Equal(drawn, want) {
		t.Errorf("the diagram has\n%s\nand the machine has\n%s", strings.Join(drawn, "\n"), strings.Join(want, "\n"))
	}
	for ending := range walk().endings {
		if !strings.Contains(string(page), "`"+ending.String()+"`") {
			t.Errorf("the page does not explain the ending %v", ending)
		}
	}
}
