package main

import (
	"fmt"
	"strings"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
)

// describe returns a line for each instrument, and for each of its attributes.
func describe(collected metricdata.ResourceMetrics) string {
	var lines strings.Builder
	for _, scope := range collected.ScopeMetrics {
		for _, m := range scope.Metrics {
			kind, series := seriesOf(m.Data)
			fmt.Fprintf(&lines, "%s, a %s of unit %q\n", m.Name, kind, m.Unit)
			for _, attributes := range series {
				for _, a := range attributes.ToSlice() {
					fmt.Fprintf(&lines, "%s{%s=%q}\n", m.Name, a.Key, a.Value.AsString())
				}
			}
		}
	}
	return lines.String()
}

func seriesOf(data metricdata.Aggregation) (kind string, series []attribute.Set) {
	var points []metricdata.DataPoint[float64]
	switch data := data.(type) {
	case metricdata.Sum[float64]:
		kind, points = "counter", data.DataPoints
	case metricdata.Gauge[float64]:
		kind, points = "gauge", data.DataPoints
	case metricdata.Histogram[float64]:
		kind = "histogram"
		for _, point := range data.DataPoints {
			series = append(series, point.Attributes)
		}
	default:
		kind = fmt.Sprintf("%T", data)
	}
	for _, point := range points {
		series = append(series, point.Attributes)
	}
	return kind, series
}
