package browsertest

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/berth/berth/loop"
	"github.com/berth/berth/loop/inspect"
)

const patience = 30 * time.Second

// A visit is a browser at the page of a loop of its own.
type visit struct {
	t      *testing.T
	tab    context.Context
	pool   *loop.Loop
	stop   func()
	server *httptest.Server
	// While hung is set, the server takes requests and answers none.
	hung atomic.Bool
}

func newVisit(t *testing.T) *visit {
	t.Parallel()
	v := &visit{t: t, tab: openBrowser(t)}
	// Peers are this listener, whose queue takes the few connections of a test.
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	v.check(err)
	t.Cleanup(func() { ln.Close() })
	// Those named "down" are a port that is taken, by a connection's own end, but not listened on.
	taken, err := net.Dial("tcp", ln.Addr().String())
	v.check(err)
	t.Cleanup(func() { taken.Close() })
	cfg := loop.DefaultConfig()
	cfg.RetryBackoff = 0
	cfg.Classes = map[string]loop.ClassConfig{"postgres": {Match: []string{"pg/*"}, Max: 1}}
	v.pool, err = loop.New(cfg, loop.WithResolver(func(_ context.Context, peer string) (loop.Contact, error) {
		if strings.HasPrefix(peer, "down") {
			return loop.Contact{Addrs: []string{taken.LocalAddr().String()}}, nil
		}
		return loop.Contact{Addrs: []string{ln.Addr().String()}}, nil
	}))
	v.check(err)
	running, stop := context.WithCancel(t.Context())
	v.stop = stop
	go v.pool.Run(running)

	mux := http.NewServeMux()
	page := inspect.Handler(v.pool)
	mux.HandleFunc("/deep/down/berth", func(w http.ResponseWriter, r *http.Request) {
		for v.hung.Load() && r.Context().Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		page.ServeHTTP(w, r)
	})
	v.server = httptest.NewServer(mux)
	t.Cleanup(func() { v.hung.Store(false); v.server.Close() })
	return v
}

// openBrowser relies on chromedp to pass --no-sandbox, which it does only for root.
func openBrowser(t *testing.T) context.Context {
	program, err := exec.LookPath("chromium")
	if err != nil && os.Getenv("CI") == "" {
		t.Skip(err)
	} else if err != nil {
		t.Fatal(err)
	}
	options := append(chromedp.DefaultExecAllocatorOptions[:], chromedp.ExecPath(program), chromedp.DisableGPU,
		chromedp.StartTimeout(2*patience), chromedp.WindowSize(1200, 900),
		chromedp.Flag("disable-quic", true), chromedp.Flag("disable-component-update", true), chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))
	ctx, cancel := context.WithTimeout(context.Background(), 6*patience)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func (v *visit) check(err error) {
	v.t.Helper()
	if err != nil {
		v.t.Fatal(err)
	}
}

func (v *visit) do(steps ...chromedp.Action[chromedp.Void]) {
	v.t.Helper()
	v.check(chromedp.Do(v.tab, steps...))
}

func (v *visit) open() {
	v.t.Helper()
	v.do(chromedp.Navigate(v.server.URL + "/deep/down/berth"))
}

func (v *visit) lease(peers ...string) {
	v.t.Helper()
	for _, peer := range peers {
		_, err := v.pool.Checkout(v.t.Context(), peer)
		v.check(err)
	}
}

// sees waits until a JavaScript expression has the wanted value, over any navigation.
func (v *visit) sees(expression, want string) {
	v.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(50 * time.Millisecond) {
		got, err := chromedp.Run(v.tab, chromedp.Evaluate[string]("String("+expression+")"))
		if err == nil && got == want {
			return
		} else if time.Now().After(deadline) {
			v.t.Fatal(errors.Join(fmt.Errorf("%s is %q, want %q", expression, got, want), err))
		}
	}
}

func (v *visit) seesText(selector, want string) {
	v.t.Helper()
	v.sees(fmt.Sprintf(`[...document.querySelectorAll(%q)].map(e => e.innerText).join("|")`, selector), want)
}

func (v *visit) run(script string) {
	v.t.Helper()
	v.do(chromedp.Evaluate[chromedp.Void](script + "; undefined"))
}

func (v *visit) click(selector string) {
	v.t.Helper()
	v.run(fmt.Sprintf("document.querySelector(%q).click()", selector))
}

// awaitUpdate waits until the page shows a later time.
func (v *visit) awaitUpdate() {
	v.t.Helper()
	v.run(`window.before = document.querySelector("time").textContent`)
	v.sees(`document.querySelector("time").textContent !== before`, "true")
}

// seesNotice checks the start of the notice, and that it is on the screen.
func (v *visit) seesNotice(start string) {
	v.t.Helper()
	v.sees(fmt.Sprintf(`document.elementFromPoint(innerWidth / 2, innerHeight - 5).closest("#notice")?.textContent.slice(0, %d)`, len(start)), start)
	v.sees(`getComputedStyle(document.querySelector("main")).opacity < 1`, "true")
}
