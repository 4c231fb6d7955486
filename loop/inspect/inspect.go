// Package inspect serves a live page that shows who holds a loop's slots, who
// waits, and why:
//
//	mux.Handle("/debug/berth", inspect.Handler(pool))
//
// The page only reads, but it names peers, addresses and source files, and asks for
// no password. Keep it off public ports.
package inspect

import (
	"bytes"
	"context"
	"crypto/sha256"
	_ "embed"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"strings"
	"time"

	"github.com/berth/berth/loop"
)

const (
	// patience is how long a request waits for its turn and its snapshot.
	patience = 5 * time.Second
	// maxReaders bounds the snapshots under way, however many pages are open.
	maxReaders = 2
)

var (
	errStopped = errors.New("the loop has stopped, and holds no connections")
	errBusy    = errors.New("the loop did not answer in time: it is very busy, or Run has not been called")
)

var (
	//go:embed page.html
	pageSource string
	//go:embed page.css
	styleSource string
	//go:embed page.js
	scriptSource string
)

// securityPolicy names the style and the script by their hashes. A nonce would change with each
// answer, and the browser would then report the style of every update as a violation.
var securityPolicy = fmt.Sprintf("default-src 'none'; script-src %s; style-src %s; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'",
	hashSource(scriptSource), hashSource(styleSource))

func hashSource(text string) string {
	// A browser hashes the text with its line endings as LF, whichever the checkout had.
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n")))
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

var pageTemplate = template.Must(template.New("page").Funcs(formats).Parse(pageSource))

// Handler returns the page for l, which works at any path. With "?format=json" it
// gives the same data as JSON. It does nothing between requests.
func Handler(l *loop.Loop) http.Handler {
	return &handler{loop: l, readers: make(chan struct{}, maxReaders)}
}

type handler struct {
	loop    *loop.Loop
	readers chan struct{}
}

// A page is what the template sees. It has a Report or an Error.
type page struct {
	Query query
	*report
	Error string
}

func (page) Style() template.CSS { return template.CSS(styleSource) }
func (page) Script() template.JS { return template.JS(scriptSource) }

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "this page only reads; use GET", http.StatusMethodNotAllowed)
		return
	}
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")

	var p page
	var err error
	status := http.StatusOK
	if p.Query, err = parseQuery(r.URL.RawQuery); err != nil {
		status, p.Error = http.StatusBadRequest, err.Error()
	} else if p.report, err = h.read(r.Context(), p.Query); err != nil {
		status, p.Error = http.StatusServiceUnavailable, err.Error()
	}

	var body bytes.Buffer
	if p.Query.json {
		err = p.writeJSON(w.Header(), &body)
	} else {
		err = p.writeHTML(w.Header(), &body)
	}
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.WriteHeader(status)
	_, _ = body.WriteTo(w) // a client that has left needs no answer
}

func (h *handler) read(ctx context.Context, q query) (*report, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case h.readers <- struct{}{}:
		defer func() { <-h.readers }()
	case <-ctx.Done():
		return nil, errBusy
	}
	seen := newCensus(q)
	snapshot, err := h.loop.Snapshot(ctx, loop.SnapshotOptions{Filter: seen.count, Order: peerOrders[q.Sort], Top: q.Top})
	switch {
	case errors.Is(err, loop.ErrClosed):
		return nil, errStopped
	case err != nil:
		return nil, errBusy
	}
	return newReport(q, snapshot, seen), nil
}

func (p page) writeJSON(header http.Header, body *bytes.Buffer) error {
	header.Set("Content-Type", "application/json")
	encoder := json.NewEncoder(body)
	encoder.SetIndent("", "  ")
	if p.Error != "" {
		return encoder.Encode(map[string]string{"error": p.Error})
	}
	return encoder.Encode(p.report)
}

func (p page) writeHTML(header http.Header, body *bytes.Buffer) error {
	header.Set("Content-Type", "text/html; charset=utf-8")
	header.Set("Content-Security-Policy", securityPolicy)
	return pageTemplate.Execute(body, p)
}
