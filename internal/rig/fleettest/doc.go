// Package fleettest tests whole fleets against real servers, in real time.
//
// One suite runs on every store; a second breaks Redis under traffic. Each
// instance has its own connections, and some are separate processes. Exact
// timings are checked under testing/synctest in the root package, so these
// tests wait on conditions and allow a busy machine ample slack.
package fleettest
