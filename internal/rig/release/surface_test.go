package release_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/herdless/herdless/internal/rig/testserver"
)

func TestFlagsAndVariablesAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, tree version) { requireKept(t, released, tree, flags) })
}

// flagLine is the start of a flag's entry in the help. The groups are its short
// name, its long name, and the = before a value.
var flagLine = regexp.MustCompile(`(?m)^ {2,6}(?:(-\w), )?(--[\w-]+)(=?)`)

func flags(t *testing.T, v version) facts {
	f, herdless := facts{}, v.command
	_, commands, _ := strings.Cut(v.run(t, herdless, "--help"), "Commands:")
	for _, command := range matches(`(?m)^  (\w\S*)`, commands) {
		help := v.run(t, herdless, command, "--help")
		for _, entry := range strings.Split(flagLine.ReplaceAllString(help, "\x00$0"), "\x00")[1:] {
			names := flagLine.FindStringSubmatch(entry)
			f.addf("%s %s%s", command, names[2], names[3])
			if names[1] != "" {
				f.addf("%s %s for %s", command, names[1], names[2])
			}
			for _, variable := range matches(`\$(HERDLESS_\w+)`, entry) {
				f.addf("%s $%s for %s", command, variable, names[2])
			}
		}
	}
	return f
}

func TestRoutesAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, tree version) {
		// A server cannot be asked for its routes, so they come from the release's source.
		requests := []string{"GET /dashboard/?format=json", "POST /purge?url=/a", "POST /purge?tag=a", "POST /purge?all=true"}
		for _, route := range released.grep(t, `\.Handle(?:Func)?\("([A-Z]+ /[^"]*)"`, "internal/proxy", "internal/command/proxy") {
			requests = append(requests, strings.TrimSuffix(route, "{$}"))
		}
		requireKept(t, released, tree, func(t *testing.T, v version) facts {
			f, p := facts{}, v.startProxy(t, testserver.Redis(t).URL(), startOrigin(t))
			for _, request := range requests {
				r := p.admin.call(request)
				f.addf("%s answers %d %s", request, r.status, r.contentType)
			}
			return f
		})
	})
}

func TestPrometheusMetricsAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, tree version) { requireKept(t, released, tree, prometheusMetrics) })
}

func prometheusMetrics(t *testing.T, v version) facts {
	f, p := facts{}, v.startProxy(t, testserver.Redis(t).URL(), startOrigin(t))
	p.must(t, "GET /page")
	scrape := p.admin.must(t, "GET /metrics")
	for _, nameAndType := range matches(`(?m)^# TYPE (herdless_.*)`, scrape) {
		f[nameAndType] = true
	}
	for _, series := range matches(`(?m)^(herdless_.*) \S+$`, scrape) {
		name, labels, _ := strings.Cut(series, "{")
		for _, label := range matches(`(\w+="[^"]*")`, labels) {
			f.addf("%s{%s}", name, label)
		}
	}
	return f
}

func TestOpenTelemetryMetricsAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, tree version) { requireKept(t, released, tree, otelMetrics) })
}

func otelMetrics(t *testing.T, v version) facts {
	f, s := facts{}, v.startService(t, testserver.Redis(t).URL(), startOrigin(t))
	s.must(t, "GET /pages/page")
	// A histogram is exported once it has a value, which may come after the reply.
	var lines string
	eventually(t, "a load and a wait are recorded", func() bool {
		lines = s.must(t, "GET /otel")
		return strings.Count(lines, "a histogram") >= 2
	})
	for line := range strings.Lines(lines) {
		f[strings.TrimSpace(line)] = true
	}
	return f
}

func TestJSONFieldsAreKept(t *testing.T) {
	eachRelease(t, func(t *testing.T, released, tree version) {
		seen := requireKept(t, released, tree, func(t *testing.T, v version) facts {
			f := facts{}
			addCommandsJSON(t, v, f)
			addProxyJSON(t, v, f)
			return f
		})
		// A field that is omitted when empty, or is in an empty list, would go unguarded.
		fields := strings.Join(seen.sorted(), "\n")
		for _, name := range released.grep(t, `json:"(\w+)`, "dashboard", "internal/cli", "internal/command/cli") {
			if !regexp.MustCompile(`\.` + name + `\b`).MatchString(fields) {
				t.Errorf("release %s never printed its field %q; add a case that makes it", released.name, name)
			}
		}
	})
}

// addCommandsJSON runs the commands on a store with a value, a failure and a lease.
func addCommandsJSON(t *testing.T, v version, f facts) {
	url, o := testserver.Redis(t).URL(), startOrigin(t)
	s := v.startService(t, url, o)
	s.must(t, "GET /pages/value")
	go s.call("GET /pages/slow")
	eventually(t, "the slow load begins", func() bool { return o.loads("slow") == 1 })
	s.call("GET /pages/failing")

	f.addJSON(t, "version", v.run(t, v.command, "version", "--json"))
	for _, line := range []string{
		"inspect failing", "inspect value", "inspect slow", "leases", "release slow", "invalidate value --tag tag-of-value",
	} {
		args := append(strings.Fields(line), "--json", "--store", url, "--name=page", "--timeout", patience.String())
		f.addJSON(t, line, v.run(t, v.command, args...))
	}
	o.finish()
}

// addProxyJSON looks at a proxy that is stuck behind another's load.
func addProxyJSON(t *testing.T, v version, f facts) {
	url, o := testserver.Redis(t).URL(), startOrigin(t)
	holder, p := v.startProxy(t, url, o), v.startProxy(t, url, o)
	go holder.call("GET /slow")
	eventually(t, "the slow load begins", func() bool { return o.loads("slow") == 1 })
	go p.call("GET /slow")
	holder.must(t, "GET /page")
	p.must(t, "GET /page")

	var report string
	eventually(t, `the dashboard has a finding with the code "stuck"`, func() bool {
		report = p.admin.must(t, "GET /dashboard/?format=json")
		return len(matches(`"code":\s*"(stuck)"`, report)) > 0
	})
	o.finish()
	f.addJSON(t, "dashboard", report)
	f.addJSON(t, "purge", p.admin.must(t, "POST /purge?url=/page"))
	for _, line := range matches(`(?m)^(.*"msg":"request".*)\n`, p.log()) {
		f.addJSON(t, "access log", line)
	}
}
