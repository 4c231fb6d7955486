//go:build natlab && linux

package natlab

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// The relay is a berth host too. The callee starts DCUtR, and plays the server in its first punch.
func TestLibp2pHostsPunchWithDCUtR(t *testing.T) {
	kinds := map[string]string{"berth": "punched", "stock": "stock"}
	for _, pair := range [][2]string{{"berth", "stock"}, {"stock", "berth"}, {"berth", "berth"}} {
		t.Run(pair[0]+" calls "+pair[1], func(t *testing.T) {
			l, program := newDistantLab(t, drop, drop, distant), os.Getenv(libp2pVar)
			relay := strings.Fields(l.run("rv", program, "relay", "/ip4/"+publicRV+"/tcp/4001").expect("^relay at"))[2]
			caller := l.run("a", program, pair[0], "/ip4/10.0.1.2/tcp/4001", relay)
			callee := l.run("b", program, pair[1], "/ip4/10.0.2.2/tcp/4001", relay)
			for _, p := range []*process{caller, callee} {
				p.name = strings.Fields(p.expect("^joined as"))[2]
			}
			_, err := fmt.Fprintln(caller.input, callee.name)
			l.check(err)
			const pinged = "pinged %s at /ip4/%s/tcp/4001 over a %s connection"
			for p, want := range map[*process]string{
				caller: fmt.Sprintf(pinged, callee.name, publicB, kinds[pair[0]]),
				callee: fmt.Sprintf(pinged, caller.name, publicA, kinds[pair[1]]),
			} {
				if got := p.expect("^pinged"); got != want {
					t.Errorf("got %q, want %q", got, want)
				}
			}
		})
	}
}
