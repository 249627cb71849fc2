package store

import (
	"context"
	"time"
)

// LossReporter is a [Notifier] that can prove that one of its servers has lost
// its data. Caches then serve their local copies on while they reload them a few
// at a time. In return, each invalidation leaves a record for a few minutes.
//
// When it notices a loss, it sends its subscribers Deaf and then Listening.
type LossReporter interface {
	Notifier
	// Losses returns, for each key, the latest loss of the server that holds it, or
	// the zero Loss if it can prove none. It knows of every loss that came before
	// the call. An eviction is no loss, and neither is a Clear.
	Losses(ctx context.Context, q Query) ([]Loss, error)
}

// Loss is a restart or a flush of a server. It came between two readings of this
// process's monotonic clock.
type Loss struct {
	After   time.Time // the emptied server took no step before this
	Noticed time.Time
}
