package browsertest

import (
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/input"
	"github.com/chromedp/chromedp"
)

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
	v.seesNotice("The loop has stopped, and holds no connections. This is how things stood at ")
	v.server.Close()
	v.seesNotice("The program cannot be reached.")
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

func TestAnOutageShowsBetweenCheckoutsAndFitsANarrowWindow(t *testing.T) {
	v := newVisit(t)
	v.do(chromedp.EmulateViewport(390, 800))
	v.lease("pg/1")
	go v.pool.Checkout(t.Context(), "pg/2")
	long := "down-" + strings.Repeat("x", 326)
	if _, err := v.pool.Checkout(t.Context(), long); err == nil {
		t.Fatal("the peer answered")
	}
	console := chromedp.Console(v.tab)
	v.open()
	for range 2 {
		v.sees(`document.querySelector("#diagnosis").innerText.match(/peers are failing[^]*?down-x+… – 4 times, .*connection refused/) !== null`, "true")
		v.awaitUpdate()
	}
	v.seesText("#when .badge", "PROBLEM")
	v.seesText(`#classes [data-key=postgres] [data-key] .name`, "class_limit")
	const outOfSight = `[...document.querySelectorAll("header *, section, td")].filter(e => e.getBoundingClientRect().right > 390).length`
	v.sees(outOfSight, "0")
	v.sees(`getComputedStyle(document.querySelector("#peers [data-key='pg/2'] [data-label=waiting]"), "::before").content`, `"waiting "`)

	v.click("#incidents a.name")
	v.seesText(".peer h2", long)
	v.sees(outOfSight, "0")

	v.run(`console.log("the end")`)
	for message, err := range console {
		if v.check(err); message.Text == "the end" {
			break
		}
		t.Errorf("on the console: %s", message.Text)
	}
}

func TestAnUpdateDisturbsNothing(t *testing.T) {
	v := newVisit(t)
	v.lease("apple", "pear", "plum")
	v.open()

	// The keyboard reaches a table, and then the second of two links to one peer. Both keep the focus.
	v.run(`document.querySelector("#peers [data-key=plum] a").focus()`)
	v.do(chromedp.KeyEvent("\t"))
	v.sees(`document.activeElement.matches("#leases .scroll")`, "true")
	v.awaitUpdate()
	v.do(chromedp.KeyEvent("\t\t\t\t"))
	v.run(`window.link = document.activeElement; getSelection().selectAllChildren(document.querySelector("#peers [data-key=plum] a")); link.focus()`)
	v.sees(`link.closest("section").id + " " + link.text`, "leases apple")
	v.lease("plum", "plum", "pear")
	v.seesText("#peers .name", "plum|pear|apple")
	v.sees(`(document.activeElement === link) + " " + getSelection()`, "true plum")

	// Selected text that goes out of date stays, and says so. The rest goes on.
	v.run(`getSelection().selectAllChildren(document.querySelector("#slots h2"))`)
	v.lease("apple", "apple", "apple")
	v.seesText("#peers .name", "apple|plum|pear")
	v.seesText("#slots [data-held]", "6 of 200 slots in use")
	v.run(`getSelection().empty()`)
	v.seesText("#slots h2:not([data-held])", "9 of 200 slots in use")

	// A click that lasts over an update opens the peer that was pressed, though the order has changed.
	v.run(`window.link = document.querySelector("#peers [data-key=pear] a"); link.scrollIntoView({block: "center"})`)
	at, err := chromedp.Run(v.tab, chromedp.Evaluate[[]float64](`(r => [r.x + 5, r.y + 5])(link.getBoundingClientRect())`))
	v.check(err)
	v.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMousePressed, at[0], at[1], chromedp.ButtonLeft, chromedp.ClickCount(1)))
	v.lease("pear", "pear", "pear")
	v.run(`window.fetches = performance.getEntriesByType("resource").length`)
	v.sees(`performance.getEntriesByType("resource").length > fetches || document.body.matches(".stale")`, "true")
	v.do(chromedp.MouseEvent(input.DispatchMouseEventTypeMouseReleased, at[0], at[1], chromedp.ButtonLeft, chromedp.ClickCount(1)))
	v.seesText(".peer h2", "pear")
}

func TestStaleDataLooksStale(t *testing.T) {
	v := newVisit(t)
	v.do(chromedp.EmulateViewport(1200, 400))
	v.lease("apple", "pear")
	v.open()
	v.run(`getSelection().selectAllChildren(document.querySelector("#peers .name")); scrollTo(0, 300)`)
	v.awaitUpdate()
	v.sees(`scrollY + " " + getSelection()`, "300 apple")

	v.hung.Store(true)
	v.seesNotice("Updates have stopped.")
	v.hung.Store(false)
	v.sees(`document.getElementById("notice").hidden`, "true")
	v.server.Close()
	v.seesNotice("The program cannot be reached.")
}

func TestTheSortTheSearchAndThePauseOutlastNavigation(t *testing.T) {
	v := newVisit(t)
	v.lease("apple", "pear", "pineapple", "pineapple")
	v.open()
	v.click("#pause")
	v.seesNotice("Paused.")
	v.click(`#peers a[href*="sort=name"]`)
	v.seesText("#peers .name", "apple|pear|pineapple")
	v.do(chromedp.SendKeys("input[name=q]", "app"))
	v.seesText("#peers .name", "apple|pineapple")

	for _, back := range []string{`document.querySelector(".peer a.end").click()`, "history.back()"} {
		v.click("#peers .name")
		v.seesText(".peer h2", "apple")
		v.run(back)
		v.seesText("#peers .name", "apple|pineapple")
		v.sees(`document.forms[0].q.value`, "app")
	}
	v.run("history.go(-3)")
	v.seesText("#peers .name", "apple|pear|pineapple")
	v.sees(`document.forms[0].q.value`, "")

	v.seesNotice("Paused.")
	v.lease("quince")
	time.Sleep(2500 * time.Millisecond) // longer than the page's period
	v.seesText("#peers .name", "apple|pear|pineapple")
	v.click("#pause")
	v.seesText("#peers .name", "apple|pear|pineapple|quince")
}
