package dashboard

// Budgets, which several caches may share.

import (
	"fmt"
	"slices"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/internal/engine"
	"github.com/herdless/herdless/internal/support/metrics"
)

// budgetReport is a budget on this instance.
type budgetReport struct {
	Name   string   `json:"name"`
	Status status   `json:"status"`
	Caches []string `json:"caches"`
	Loads  int      `json:"loads_limit"`
	Rate   float64  `json:"rate_limit"`

	Places  int `json:"places"`
	Starts  int `json:"starts"`
	Running int `json:"running"`

	Waiting     int     `json:"waiting"`
	LongestWait float64 `json:"longest_wait_seconds"`
	Waits       uint64  `json:"recent_waits"`
	WaitSeconds float64 `json:"recent_wait_seconds"`

	Paused    float64 `json:"paused_seconds"`
	Instances int     `json:"instances"`
	CutOff    bool    `json:"cut_off"`

	identity any // equal for the caches that share it
}

// budgetOf returns the report of a cache's budget, and adds that if it is new.
func (r *report) budgetOf(w *watch) *budgetReport {
	then, now := w.readings[0].Budget, w.readings[len(w.readings)-1].Budget
	if now == nil {
		return nil
	}
	identity := w.budgetIdentity(now)
	i := slices.IndexFunc(r.Budgets, func(b *budgetReport) bool { return b.identity == identity })
	if i >= 0 {
		r.Budgets[i].Caches = append(r.Budgets[i].Caches, w.name)
		return r.Budgets[i]
	}
	b := &budgetReport{
		Name: r.unusedName(metrics.Name(now.Name)), Caches: []string{w.name}, Loads: now.Loads, Rate: now.Rate,
		Places: now.Places, Starts: now.Starts, Running: now.Running,
		Waiting: now.Waiting, LongestWait: now.LongestWait.Seconds(),
		Paused: now.Paused.Seconds(), Instances: now.Instances, CutOff: now.CutOff, identity: identity,
	}
	if then != nil {
		b.Waits, b.WaitSeconds = now.Waits-min(then.Waits, now.Waits), max(now.WaitSeconds-then.WaitSeconds, 0)
	}
	if b.CutOff || b.Paused > 0 || b.LongestWait >= noticeableWait {
		b.Status = warning
	}
	r.Budgets = append(r.Budgets, b)
	return b
}

// budgetIdentity goes by the name only for a cache that the user has wrapped, as
// two budgets may have one name, or none.
func (w *watch) budgetIdentity(s *herdless.BudgetStats) any {
	if b := engine.BudgetOf(w.cache); b != nil {
		return b
	}
	if s.Name != "" {
		return s.Name
	}
	return w
}

func (r *report) unusedName(base string) string {
	name := base
	for n := 2; slices.ContainsFunc(r.Budgets, func(b *budgetReport) bool { return b.Name == name }); n++ {
		name = fmt.Sprint(base, "#", n)
	}
	return name
}

func diagnoseBudget(c *cacheReport) (found []finding) {
	b := c.budget
	if b == nil {
		return nil
	}
	add := func(code, title, detail string) {
		found = append(found, finding{Status: warning, Code: code, Title: title, Detail: detail})
	}
	if b.CutOff {
		add("budget_cut_off", "The budget is cut off from the fleet", fmt.Sprintf(
			"Budget %s cannot use its store. This instance keeps to a share of its own, on top of what any others divide. The log has the cause.", b.Name))
	}
	switch {
	case b.Paused > 0:
		add("budget_paused", "The budget is paused", fmt.Sprintf(
			"Budget %s lets no load begin for another %s, with %s waiting.", b.Name, duration(b.Paused), plural(b.Waiting, "load")))
	case b.LongestWait >= noticeableWait, b.Waiting > 0 && c.callersQueue():
		add("budget_waiting", "Loads are waiting for the budget", fmt.Sprintf(
			"Budget %s has %s in line here, for up to %s. This instance holds %s.", b.Name, plural(b.Waiting, "load"), duration(b.LongestWait), b.held()))
	}
	return found
}

func (b *budgetReport) held() string {
	places := fmt.Sprintf("%s of %s", grouped(b.Places), plural(b.Loads, "place"))
	starts := fmt.Sprintf("%s of the fleet's %s a second", plural(b.Starts, "start"), b.RateText())
	switch {
	case b.Rate == 0:
		return places
	case b.Loads == 0:
		return starts
	}
	return places + ", and " + starts
}

// RateText keeps a small rate from showing as zero.
func (b *budgetReport) RateText() string {
	if b.Rate < 1 {
		return fmt.Sprintf("%.2g", b.Rate)
	}
	return short(b.Rate)
}

// MeanWait is that of the loads that have lately waited, and were let in.
func (b *budgetReport) MeanWait() string {
	if b.Waits == 0 {
		return "–"
	}
	return duration(b.WaitSeconds / float64(b.Waits))
}
