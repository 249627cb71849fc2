package redisstore

import (
	"math/rand/v2"
	"testing"
	"time"
)

var epoch = time.Unix(1_800_000_000, 0)

func TestTheEstimateIsNeverBehindTheServerNorFarAhead(t *testing.T) {
	for seed := range uint64(50) {
		random := rand.New(rand.NewPCG(seed, 0))
		upTo := func(d time.Duration) time.Duration { return time.Duration(random.Int64N(int64(d))) }
		offset, rate := upTo(2*time.Hour)-time.Hour, 1+(random.Float64()-0.5)*0.0009
		server := func(local time.Time) time.Time {
			return epoch.Add(offset + time.Duration(float64(local.Sub(epoch))*rate))
		}
		var c clock
		now, used := epoch, 0
		for range 200 {
			sent := now
			ran := sent.Add(upTo(10 * time.Millisecond))
			now = ran.Add(upTo(10 * time.Millisecond))
			c.observe(server(ran), sent, now)

			now = now.Add(upTo(1500 * time.Millisecond))
			if e := c.estimate(); e.good(now) {
				used++
				if ahead := e.at(now).Sub(server(now)); ahead < 0 || ahead > maxDoubt+2*time.Millisecond {
					t.Fatalf("seed %d: the estimate is %v ahead", seed, ahead)
				}
			}
		}
		if used == 0 {
			t.Fatalf("seed %d: no estimate was good", seed)
		}
	}
}

func TestTheEstimateFollowsAClockThatIsSet(t *testing.T) {
	var c clock
	for _, offset := range []time.Duration{0, time.Minute, -time.Minute} {
		c.observe(epoch.Add(offset), epoch, epoch.Add(time.Millisecond))
		if ahead := c.estimate().at(epoch.Add(time.Millisecond)).Sub(epoch.Add(offset)); ahead < 0 || ahead > 2*time.Millisecond {
			t.Errorf("with an offset of %v the estimate is %v ahead", offset, ahead)
		}
	}
}

func TestAnEstimateThatIsMissingOldOrWideIsNotUsed(t *testing.T) {
	var missing, old, wide clock
	old.observe(epoch, epoch.Add(-estimateLife), epoch.Add(-estimateLife))
	wide.observe(epoch, epoch.Add(-2*maxDoubt), epoch)
	for name, c := range map[string]*clock{"missing": &missing, "old": &old, "wide": &wide} {
		if c.estimate().good(epoch) {
			t.Errorf("a %s estimate counts as good", name)
		}
	}
}
