package main

import (
	"bytes"
	"context"
	"encoding/xml"
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"github.com/berth/berth/bench/servers"
)

// queueOnly is a contender with no sockets, for virtual time.
func queueOnly(j job) (client, error) {
	dials := make(semaphore, j.size(overloadDials))
	return client{close: func() {}, request: func(ctx context.Context, _ int) error {
		if err := dials.acquire(ctx); err != nil {
			return err
		}
		defer dials.release()
		return sleepAbout(ctx, handshakeTime)
	}}, nil
}

func TestOverloadTellsACollapseFromFullCapacity(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		j := job{settings: settings{Shrink: 1}}
		plain, plainErr := overloaded(queueOnly)(j)
		shed, shedErr := overloaded(shedding(queueOnly))(j)
		if err := errors.Join(plainErr, shedErr); err != nil {
			t.Fatal(err)
		}
		for _, load := range offeredLoads {
			share, want := shed[goodAt(load)]/j.capacity(), min(load, 1)
			if share < 0.9*want || share > 1.1*want {
				t.Errorf("at %g×, a bounded queue reached %.2f of the capacity, want about %g", load, share, want)
			}
			if share = plain[goodAt(load)] / j.capacity(); load >= 2 && share > 0.3 {
				t.Errorf("at %g×, an unbounded queue reached %.2f of the capacity, want a collapse", load, share)
			}
		}
	})
}

func TestLateRepliesAreNotGoodAndEarlyFailuresAreErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		late := client{request: func(context.Context, int) error {
			time.Sleep(overloadDeadline + time.Millisecond)
			return nil
		}}
		if good, err := offer(late, 100, time.Second, 2*time.Second); good != 0 || err != nil {
			t.Errorf("late replies gave %v a second, error %v", good, err)
		}
		refused := errors.New("refused")
		if _, err := offer(client{request: func(context.Context, int) error { return refused }}, 100, 0, time.Second); err != refused {
			t.Errorf("got error %v, want %v", err, refused)
		}
	})
}

func TestEachOverloadClientFinishesARequest(t *testing.T) {
	server, err := servers.Nginx(servers.NginxConfig{Directives: servePage})
	mustRun(t, err)
	defer server.Stop()
	for name, open := range map[string]func(job) (client, error){
		"berth": berthClient, "puddle": puddleClient, "database/sql": sqlClient, "net/http": netHTTPClient,
	} {
		c, err := open(job{settings: tiny, Addrs: server.Addrs})
		mustRun(t, err)
		began := time.Now()
		err = c.request(t.Context(), 7)
		if took := time.Since(began); err != nil || took.Seconds() < (1-jitter)*(handshakeTime+workTime).Seconds() {
			t.Errorf("%s took %v, with error %v; want a handshake and the work", name, took, err)
		}
		c.close()
	}
}

func TestOverloadChartPlacesEachPoint(t *testing.T) {
	figures := sample{}
	for _, load := range offeredLoads {
		figures[goodAt(load)] = 0
	}
	figures[goodAt(0.5)] = 1100
	r := result{row{contenders: []contender{{name: "a<b"}}}, map[string][]sample{"a<b": {figures}}}
	svg := overloadChart(r, settings{Shrink: 1})
	if err := xml.Unmarshal(svg, new(struct{})); err != nil {
		t.Error(err)
	}
	if !bytes.Contains(svg, []byte(`d="M 64.0 84.0 `)) || !bytes.Contains(svg, []byte(" 560.0 340.0 M")) {
		t.Errorf("the curve does not run from the top left to the bottom right:\n%s", svg)
	}
}
