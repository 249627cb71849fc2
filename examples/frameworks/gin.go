package main

import (
	"context"
	"net"
	"net/http"

	"github.com/gin-gonic/gin"
)

func init() { gin.SetMode(gin.ReleaseMode) }

// serveGin passes Gin's own context to the cache. Gin reuses it for another
// request as soon as the handler returns, so the cache needs Config.Context.
func serveGin(ctx context.Context, listener net.Listener, products *productCache, _ *database) error {
	router := gin.New()
	router.ContextWithFallback = true // a *gin.Context then has its request's values and deadline
	router.Use(func(c *gin.Context) {
		c.Request = c.Request.WithContext(context.WithValue(c.Request.Context(), tenantKey{}, c.Param("tenant")))
	})

	router.GET("/:tenant/products/:sku", func(c *gin.Context) {
		p, err := products.Get(c, productKey{tenantOf(c), c.Param("sku")})
		if err != nil {
			c.Status(statusOf(err))
			return
		}
		c.JSON(http.StatusOK, p)
	})
	return serveHTTP(ctx, listener, router)
}
