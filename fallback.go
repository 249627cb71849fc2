package herdless

// What a flight does when the fleet cannot coordinate its load.

// storeFailed follows OnStoreDown.
func (c *Cache[K, V]) storeFailed(req *request[K, V], f *flight[K, V], cause error) step {
	c.mu.Lock()
	sb, now := f.standby, c.local.Now()
	switch {
	case !c.cfg.Strict:
		sb.vouched, sb.word = true, c.noWord(now) // there is nobody to ask
	case sb.entry != nil && now < sb.entry.Checked+c.localTTL():
		sb.vouched, sb.word = true, word{sb.entry.Checked, c.local.Epoch()}
	default:
		sb = standby[K, V]{}
	}
	f.setStandby(sb)
	f.token = 0
	stage, backoff, reloads := sb.stage(now), c.failures[f.key].during(now), f.reloads
	if f.kind == checking {
		if stage == spent {
			sb.entry = nil
		}
		c.land(f, outcome[K, V]{entry: sb.entry, source: sb.source, err: cause})
		c.mu.Unlock()
		return stepLanded
	}
	c.mu.Unlock()

	switch {
	case c.cfg.OnStoreDown != FallbackLoad:
	case req.unprotected:
		c.stats.fallbacks.Add(1)
		f.mode = unkept
		return stepLoad
	case backoff != nil:
		c.landNow(f, outcome[K, V]{err: backoff, ofLoad: true})
		return stepLanded
	case stage == reserve && req.cause == CauseMiss && !reloads:
		// The stale value takes the place of the fallback. The load still runs
		// behind it, or a long outage would leave it stale for the whole window.
		defer c.refresh(*req, []due[K]{{key: f.key, loaded: sb.entry.Loaded, cause: CauseStale, storeErr: cause}})
	default:
		return c.loadAlone(f)
	}
	err := c.fallbackError(f.key, c.cfg.OnStoreDown, ErrStoreUnavailable, cause)
	c.landNow(f, outcome[K, V]{err: err, covered: c.cfg.OnStoreDown == FallbackLoad, storeErr: cause})
	return stepLanded
}

// waitTimedOut follows OnWaitTimeout.
func (c *Cache[K, V]) waitTimedOut(f *flight[K, V], cause error) step {
	c.stats.waitTimeouts.Add(1)
	c.mu.Lock()
	covered := f.standby.stage(c.local.Now()) <= reserve && !f.reloads
	c.mu.Unlock()
	if c.cfg.OnWaitTimeout == FallbackLoad && !covered {
		return c.loadAlone(f)
	}
	err := c.fallbackError(f.key, c.cfg.OnWaitTimeout, ErrWaitTimeout, cause)
	c.landNow(f, outcome[K, V]{err: err, waited: true, covered: c.cfg.OnWaitTimeout == FallbackLoad})
	return stepLanded
}

func (c *Cache[K, V]) loadAlone(f *flight[K, V]) step {
	c.stats.fallbacks.Add(1)
	f.mode, f.marker = alone, 0
	return stepLoad
}

func (c *Cache[K, V]) fallbackError(key K, policy Fallback, causes ...error) error {
	if policy == FallbackNotFound {
		causes = append([]error{ErrNotFound}, causes...)
	}
	return c.keyError(key, causes...)
}
