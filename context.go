package herdless

import (
	"context"
	"slices"

	"github.com/herdless/herdless/internal/support/borrow"
)

// KeepValues returns a function for Config.Context that gives a load the
// caller's values for these keys, and no others. Strings and byte slices in the
// values are copied; what a value points to must outlast the request.
func KeepValues(keys ...any) func(context.Context) context.Context {
	keys, own := slices.Clone(keys), borrow.Copier[any]()
	return func(caller context.Context) context.Context {
		kept := context.Background()
		for _, key := range keys {
			if value := caller.Value(key); value != nil {
				kept = context.WithValue(kept, key, own(value))
			}
		}
		return kept
	}
}
