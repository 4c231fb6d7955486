package loop_test

import (
	"fmt"
	"net"
	"testing"

	"github.com/berth/berth/loop"
)

// The other end may know two addresses of this one, though this end knows one of
// it. Only Linux has a second IPv4 loopback address.
func TestLateSocketToAnotherLocalAddressIsNotTakenForInbound(t *testing.T) {
	a, b := p2pEnds(t, capped(8))
	ln, err := a.Listen(t.Context(), loop.Contact{LocalAddr: "0.0.0.0:0"})
	check(t, err)
	a.addr = ln.Addr().String()
	port := ln.Addr().(*net.TCPAddr).Port
	one, two := fmt.Sprint("127.0.0.1:", port), fmt.Sprint("127.0.0.2:", port)

	reply := a.punch(b)
	a.untilWaiting(loop.StagePunch, 1)
	far := p2pDialFrom(t, b.addr, one)
	c := a.granted(reply)
	p2pWantHangUp(t, p2pDialFrom(t, b.addr, two))
	p2pWantJoined(t, c, far)

	// What comes between the winner's own addresses can only be new.
	c.Close()
	p2pWantHangUp(t, far)
	far.Close()
	p2pSay(t, p2pDialFrom(t, b.addr, one), "again")
	p2pHear(t, receive(t, a.Incoming()), "again")
}

// Each end's one socket is refused at once, unless it ignores that.
func TestTwoEndsWithOneSlotEachPunchWithNoDelayBetweenThem(t *testing.T) {
	a, b := p2pEnds(t, capped(1))
	near, far := p2pPunch(a, b)
	p2pWantOneSocket(t, a, b, near, far)
}
