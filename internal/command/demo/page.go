package demo

import (
	"embed"
	"html/template"
	"io"
)

//go:embed page.html figure.svg
var files embed.FS

var templates = template.Must(template.New("").
	Funcs(template.FuncMap{"add": func(a, b int) int { return a + b }}).
	ParseFS(files, "page.html", "figure.svg"))

// page is what page.html shows.
type page struct {
	Title, Story, Reads string
	Setting, Modes      []term
	Figure              figure
	Table               [][]string
	Notes               []string
}

// WriteHTML writes the report as one page that needs no other file.
func (r *Report) WriteHTML(w io.Writer) error {
	return templates.ExecuteTemplate(w, "page.html", page{
		Title: r.scenario.title, Story: r.scenario.story, Reads: count(len(r.schedule), "read"),
		Setting: r.setting(), Modes: r.modes(), Figure: r.figure(), Table: r.table(), Notes: r.notes(),
	})
}

// WriteSVG writes the page's plots as an image.
func (r *Report) WriteSVG(w io.Writer) error {
	return templates.ExecuteTemplate(w, "figure.svg", r.figure())
}
