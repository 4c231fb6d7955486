//go:build natlab

package wan

import (
	"net"
	"os"
	"testing"
	"time"
)

func TestMain(m *testing.M) { os.Exit(Isolate(m.Run)) }

func TestAMirrorDelaysAndLosesPacketsButKeepsTheirOrder(t *testing.T) {
	const sent, delay = 200, 50 * time.Millisecond
	link, err := Mirror(Conditions{Delay: delay, Jitter: 0.2, Loss: 0.25})
	if err != nil {
		t.Fatal(err)
	}
	defer link.Close()
	in, err := net.ListenPacket("udp", link.Near+":7000")
	if err != nil {
		t.Fatal(err)
	}
	defer in.Close()
	out, err := net.Dial("udp", link.Far+":7000")
	if err != nil {
		t.Fatal(err)
	}
	defer out.Close()

	start := time.Now()
	for i := range sent {
		out.Write([]byte{byte(i)})
	}
	arrived, last := 0, -1
	for got := make([]byte, 1); ; arrived++ {
		in.SetReadDeadline(time.Now().Add(time.Second))
		_, from, err := in.ReadFrom(got)
		if err != nil {
			break
		}
		if took := time.Since(start); took < delay*8/10 || int(got[0]) <= last || from.(*net.UDPAddr).IP.String() != link.Far {
			t.Fatalf("packet %d came after packet %d, from %v, in %v", got[0], last, from, took)
		}
		last = int(got[0])
	}
	if arrived < sent*6/10 || arrived > sent*9/10 {
		t.Errorf("%d of %d packets arrived, want about three quarters", arrived, sent)
	}
}
