package otelherdless_test

import (
	"context"
	"log"
	"time"

	"github.com/herdless/herdless"
	"github.com/herdless/herdless/otelherdless"
)

func Example() {
	telemetry, err := otelherdless.New(otelherdless.Config{})
	if err != nil {
		log.Fatal(err)
	}
	products, err := herdless.New(herdless.Config[int64, string]{Name: "product", TTL: time.Minute, Hooks: telemetry.Hooks()})
	if err != nil {
		log.Fatal(err)
	}
	stop, err := telemetry.Observe(products)
	if err != nil {
		log.Fatal(err)
	}
	defer stop()
	defer products.Close(context.Background())
}
