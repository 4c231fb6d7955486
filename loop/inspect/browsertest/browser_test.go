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
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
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
}

func newVisit(t *testing.T) *visit {
	v := &visit{t: t, tab: openBrowser(t)}
	// Every peer is this listener, whose queue takes the few connections of a test.
	ln, err := net.Listen("tcp", "127.0.0.1:0")
	v.check(err)
	t.Cleanup(func() { ln.Close() })
	v.pool, err = loop.New(loop.DefaultConfig(), loop.WithResolver(func(context.Context, string) (loop.Contact, error) {
		return loop.Contact{Addrs: []string{ln.Addr().String()}}, nil
	}))
	v.check(err)
	running, stop := context.WithCancel(t.Context())
	v.stop = stop
	go v.pool.Run(running)

	mux := http.NewServeMux()
	mux.Handle("/deep/down/berth", inspect.Handler(v.pool))
	v.server = httptest.NewServer(mux)
	t.Cleanup(v.server.Close)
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

// click finds and clicks in one step, since a refresh may replace the element between two.
func (v *visit) click(selector string) {
	v.t.Helper()
	v.do(chromedp.Evaluate[chromedp.Void](fmt.Sprintf("document.querySelector(%q).click()", selector)))
}

func TestThePageRendersUpdatesFiltersAndSorts(t *testing.T) {
	v := newVisit(t)
	v.open()
	v.seesText("#diagnosis h2", "No sign of trouble")
	v.seesText("#slots h2", "0 of 200 slots in use")

	v.lease("apple", "pear", "pear", "pineapple")
	v.seesText("#slots h2", "4 of 200 slots in use")
	v.seesText("#peers .name", "pear|apple|pineapple")
	v.sees(`Math.round(200 * document.querySelector(".bar .leased").getBoundingClientRect().width / document.querySelector(".bar").clientWidth)`, "4")

	v.do(chromedp.SendKeys("input[name=q]", "APP"))
	v.seesText("#peers .name", "apple|pineapple")
	v.lease("crabapple")
	v.seesText("#peers .name", "apple|crabapple|pineapple")
	v.sees("document.activeElement.value", "APP")

	v.click(`#peers a[href*="sort=lease_age"]`)
	v.seesText("#peers .name", "apple|pineapple|crabapple")
	v.click("#peers .name")
	v.seesText(".peer h2", "apple")
	v.sees("location.pathname", "/deep/down/berth")

	v.stop()
	v.seesText("#lost", "The loop has stopped, and holds no connections. Below is the last that was seen.")
	v.server.Close()
	v.seesText("#lost", "The program cannot be reached. Below is the last that was seen.")
	v.seesText(".peer h2", "apple")
}

func TestAHostileNameStaysText(t *testing.T) {
	const hostile = `"></a><img src=x onerror="document.title=1"><script>document.title=2</script>&peer=#`
	v := newVisit(t)
	v.open()
	v.lease(hostile)
	v.seesText("#peers .name", hostile)
	v.sees(`document.querySelectorAll("main img, main script").length`, "0")
	v.click("#peers .name")
	v.seesText(".peer h2", hostile)
	v.sees(`document.title + document.querySelectorAll("main img, main script").length`, "berth0")
}

func TestThePageIsDarkOnRequestAndNeedsNoScript(t *testing.T) {
	v := newVisit(t)
	v.lease("apple", "pear")
	_, err := chromedp.Call(v.tab, emulation.SetScriptExecutionDisabled, emulation.SetScriptExecutionDisabledParams{Value: true})
	v.check(err)
	v.open()
	v.seesText("#peers .name", "apple|pear")
	v.sees(`document.getElementById("pause").hidden`, "true")
	v.do(chromedp.SendKeys("input[name=q]", "pe\r"))
	v.seesText("#peers .name", "pear")

	const isDark = `getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128`
	v.sees(isDark, "false")
	_, err = chromedp.Call(v.tab, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: "dark"}},
	})
	v.check(err)
	v.sees(isDark, "true")
}
