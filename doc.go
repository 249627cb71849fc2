// Package herdless is a read-through cache that protects the origin. However
// many callers and processes miss a key together, the origin is asked once.
//
//	products, err := herdless.New(herdless.Config[int64, Product]{
//		Name:     "product",
//		Load:     db.Product,
//		NotFound: sql.ErrNoRows,
//		TTL:      time.Minute,
//		Store:    redisstore.New(rdb), // leave out for one process
//	})
//	p, err := products.Get(ctx, 42)
//
// A read passes these steps, and each lets fewer through:
//
//	caller ─► local tier ─► flight ──► store ──► limiter ───► lease ──► origin
//	          (memory)      (one per   (shared   (MaxLoads)   (one per
//	                        process)   value)                 fleet)
//
// The lease is renewed while the loader runs, and is also the permit to write,
// so an invalidation voids any load that began before it. The store is never
// needed for a read: when it is down, each process goes on alone.
//
// Values are shared between callers, who must not change them.
package herdless
