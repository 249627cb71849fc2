// Package flight makes the cache's decisions. It has no lock, no clock and no
// I/O: each function is told the facts and the time, and returns what to do.
// Package engine gathers the facts and does it.
//
// A flight is one instance's one effort to answer a key, which that key's
// callers share. There are three decisions:
//
//   - [Machine.Next] says what a flight does about an [Event]. A flight is always
//     in one [State], and stops with one [Ending].
//   - [Caller.Join], [Caller.Wait] and [Caller.Conclude] say what a caller does
//     before, during and after a flight.
//   - [Validity.Allows] says whether a caller may have a result.
//
// docs/architecture.md has a diagram of the states.
package flight
