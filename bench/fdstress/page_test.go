package main

import (
	"bufio"
	"encoding/json"
	"io"
	"net/http"
	"regexp"
	"testing"

	"github.com/berth/berth/loop"
)

func TestInspectServesThePageUnderLoad(t *testing.T) {
	t.Parallel()
	cmd := command(t, "-inspect", "127.0.0.1:0", "-duration", "2s", "-peers", "50", "-callers", "40", "-config", written(t, "max_connections = 10"))
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	address := regexp.MustCompile(`http://[\d.:]+/`)
	var url string
	for lines := bufio.NewScanner(stdout); url == "" && lines.Scan(); {
		url = address.FindString(lines.Text())
	}
	var page struct{ Stats loop.Stats }
	for reads := 0; page.Stats.Checkouts == 0 || reads <= 2*pageConns; reads++ {
		resp, err := http.Get(url + "?format=json")
		if err != nil {
			t.Fatal(err)
		}
		err = json.NewDecoder(resp.Body).Decode(&page)
		if resp.Body.Close(); err != nil {
			t.Fatal(err)
		}
	}
	rest, _ := io.ReadAll(stdout)
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v\n%s", err, rest)
	}
}
