package main

import (
	"context"
	"net"
	"strings"

	"github.com/gofiber/fiber/v3"
)

// serveFiber passes Fiber's context and strings to the cache as they are. Fiber
// reuses both for the next request, and the cache copies what it keeps.
func serveFiber(ctx context.Context, listener net.Listener, products *productCache, db *database) error {
	app := fiber.New()
	shop := app.Group("/:tenant", func(c fiber.Ctx) error {
		c.Locals(tenantKey{}, c.Params("tenant"))
		return c.Next()
	})

	shop.Get("/products/:sku", func(c fiber.Ctx) error {
		p, err := products.Get(c, productKey{tenantOf(c), c.Params("sku")})
		if err != nil {
			return c.SendStatus(statusOf(err))
		}
		return c.JSON(p)
	})

	shop.Get("/products", func(c fiber.Ctx) error {
		var keys []productKey
		for sku := range strings.SplitSeq(c.Query("skus"), ",") {
			keys = append(keys, productKey{tenantOf(c), sku})
		}
		found, err := products.GetMany(c, keys)
		if err != nil {
			return c.SendStatus(statusOf(err))
		}
		bySKU := map[string]Product{}
		for key, p := range found {
			bySKU[key.SKU] = p
		}
		return c.JSON(bySKU)
	})

	shop.Post("/products/:sku", func(c fiber.Ctx) error {
		p := Product{Tenant: tenantOf(c), SKU: c.Params("sku"), Name: c.Query("name"), Category: c.Query("category")}
		if err := db.Create(c, p); err != nil {
			return c.SendStatus(statusOf(err))
		}
		return c.SendStatus(statusOf(products.Set(c, productKey{p.Tenant, p.SKU}, p)))
	})

	shop.Patch("/products/:sku", func(c fiber.Ctx) error {
		if err := db.Rename(c, c.Params("sku"), c.Query("name")); err != nil {
			return c.SendStatus(statusOf(err))
		}
		return c.SendStatus(statusOf(products.Invalidate(c, productKey{tenantOf(c), c.Params("sku")})))
	})

	shop.Delete("/categories/:category", func(c fiber.Ctx) error {
		if err := db.DeleteCategory(c, c.Params("category")); err != nil {
			return c.SendStatus(statusOf(err))
		}
		return c.SendStatus(statusOf(products.InvalidateTags(c, c.Params("category"))))
	})

	return serveUntil(ctx, func() error { return app.Listener(listener, fiber.ListenConfig{DisableStartupMessage: true}) }, app.ShutdownWithContext)
}
