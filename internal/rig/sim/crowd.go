package sim

// A few seeds add a crowd of hot keys, as five are too few to show how the
// reloads after a loss are spread.

import (
	"context"
	"fmt"
	"time"

	"github.com/herdless/herdless"
)

const (
	crowdSize  = 16
	crowdPause = 100 * ms // between two reads of it on an instance
)

var crowdKeys = func() (keys []string) {
	for i := range crowdSize {
		keys = append(keys, fmt.Sprint("crowd", i))
	}
	return keys
}()

// addCrowd leaves one flush as the only reason to load a key of the crowd twice.
func (p *plan) addCrowd() {
	p.Crowd, p.Store, p.Notices, p.ReportsLosses = true, true, true, true
	p.Releases, p.Strict = p.Releases[:1], 0
	p.TTL, p.LocalTTL, p.Jitter, p.Beta = time.Minute, 8*crowdPause, herdless.Off, herdless.Off
	p.MaxEntries, p.MaxLoads, p.MaxWait, p.Rebuild, p.RefreshAhead, p.Always = 100, herdless.Off, 0, 0, false, false
	p.weather = weather{Latency: min(p.Latency, 2*ms), Writes: p.Writes}
}

func (f *fleet) crowdScript(d *dice) (actions []action) {
	for at := time.Duration(0); at <= scriptTime; at += crowdPause {
		for seat := range f.Instances {
			c := &call{method: "GetMany", keys: crowdKeys, giveUp: never.at}
			actions = append(actions, action{at, seat, func(in *instance) { in.read(context.Background(), c, nil, nil) }})
		}
	}
	return append(actions, action{at: 600*ms + d.upTo(200*ms, 10*ms), do: func(*instance) { f.lose(allShards, 0) }})
}

// checkSpread is P17: the fleet reloads each key once, and they are spread over LocalTTL.
func (f *fleet) checkSpread() {
	var reloads []*load
	for _, key := range crowdKeys {
		versions := f.versionsOf(key)
		if len(versions) != 2 || versions[1].load.begin.before(f.losses[0].moment) {
			f.violate("P17", "%s was loaded as %v, want once on each side of the loss", key, versions)
			return
		}
		reloads = append(reloads, versions[1].load)
	}
	for _, first := range reloads {
		n := 0
		for _, l := range reloads {
			if first.begin.at <= l.begin.at && l.begin.at < first.begin.at+f.LocalTTL/4 {
				n++
			}
		}
		if n > crowdSize*2/3 {
			f.violate("P17", "%d of %d keys were reloaded within a quarter of LocalTTL from %v", n, crowdSize, first.begin)
			return
		}
	}
}
