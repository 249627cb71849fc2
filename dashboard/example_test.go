package dashboard_test

import (
	"context"
	"log"
	"net/http"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/dashboard"
)

func Example() {
	products, err := herdless.New(herdless.Config[int64, string]{Name: "product", TTL: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	defer products.Close(context.Background())

	admin := http.NewServeMux()
	admin.Handle("/debug/herdless/", dashboard.New(dashboard.WithHotKeys(products)))
}
