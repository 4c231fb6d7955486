//go:build natlab && linux

package natlab

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net"
	"strings"
	"testing"
)

func TestDirectDialReachesAPublicNodeButNotOneBehindANAT(t *testing.T) {
	l := newLab(t, drop, drop)
	l.rendezvous()
	alice, public := l.node("a", "alice"), l.node("rv", "public")
	alice.tell(public, "direct", "hello")

	l.start("b", "bob", "node", "-name", "bob", "-rendezvous", rendezvousAddr, "-listen", "0.0.0.0:7401").
		expect("seen at " + publicB + ":7401")
	carol := l.node("a", "carol", "-timeout", "3s")
	carol.say(publicB+":7401", "hello")
	if line := carol.expect("sent to"); !strings.Contains(line, "timed out in stage connect") {
		t.Fatalf("a dial to bob's own port: %s", line)
	}
}

// punchTwenty has each of twenty nodes on a call its own partner on b, all at once.
func punchTwenty(l *lab) {
	l.rendezvous()
	var callers, callees []*process
	for i := range 20 {
		// The names decide which end is the Server. On a closed node only the
		// punch itself listens.
		names := []string{fmt.Sprint("first", i), fmt.Sprint("second", i)}
		closed := fmt.Sprint("-closed=", i%4 < 2)
		callers = append(callers, l.node("a", names[i%2], closed))
		callees = append(callees, l.node("b", names[1-i%2], closed))
	}
	for i, caller := range callers {
		caller.say(callees[i].name, "ping")
	}
	for i, caller := range callers {
		caller.sent(callees[i].name, "punched")
		callees[i].expect(caller.name + ` says "ping"`)
		callees[i].tell(caller, "punched", "pong")
	}
}

func TestTwentyPunchesThroughDroppingNATs(t *testing.T) { punchTwenty(newLab(t, drop, drop)) }

func TestTwentyPunchesWhenOneNATAnswersWithResets(t *testing.T) { punchTwenty(newLab(t, reject, drop)) }

// The caller is behind the cone: the other way round, a direct dial would do.
func TestTwentyPunchesFromAConeToASymmetricNAT(t *testing.T) { punchTwenty(newLab(t, cone, random)) }

func TestTwoSymmetricNATsFailCleanly(t *testing.T) { failCleanly(newLab(t, random, random)) }

func TestADroppingAndASymmetricNATFailCleanly(t *testing.T) { failCleanly(newLab(t, drop, random)) }

func failCleanly(l *lab) {
	l.rendezvous()
	alice, bob := l.node("a", "alice", "-timeout", "4s", "-max", "4"), l.node("b", "bob", "-timeout", "4s", "-max", "4")
	alice.say("bob", "hello")
	for _, line := range []string{alice.expect("sent to"), bob.expect("missed a call|says")} {
		if !strings.Contains(line, "hole punch failed") || !strings.Contains(line, "symmetric NATs") {
			l.t.Errorf("the failure does not explain itself: %s", line)
		}
	}
	// Each punch held all the slots that its node had to spare.
	public := l.node("rv", "public")
	alice.tell(public, "direct", "hello")
	bob.tell(public, "direct", "hello")
}

func TestAnEvictedPeerIsPunchedAgainOnTheSamePorts(t *testing.T) {
	l := newLab(t, drop, drop)
	l.rendezvous()
	alice, bob, carol := l.node("a", "alice", "-max", "4"), l.node("b", "bob"), l.node("b", "carol")
	alice.tell(bob, "punched", "hello")
	for range 2 {
		alice.tell(carol, "punched", "your turn")
		alice.expect(`evicted punched connection \d+ to bob`)
		alice.tell(bob, "punched", "back again")
		alice.expect(`evicted punched connection \d+ to carol`)
	}
}

func TestAPunchedConnectionOutlivesAThousandDirectPeers(t *testing.T) {
	const peers, slots = 1000, 8
	l := newLab(t, drop, drop)
	l.rendezvous()
	alice, bob := l.node("a", "alice", "-max", fmt.Sprint(slots)), l.node("b", "bob")
	before := alice.tell(bob, "punched", "hello")

	for range peers {
		ln := l.listen("rv", publicRV+":0")
		alice.say(ln.Addr().String(), "hello")
		l.hearHello(ln)
		alice.sent(ln.Addr().String(), "direct")
	}
	for range peers - (slots - 2) {
		alice.expect("evicted direct")
	}
	if after := alice.tell(bob, "punched", "still here"); after != before {
		t.Fatalf("before the churn: %s\nafter it: %s", before, after)
	}
}

// listen's listener closes when the test runs out of time.
func (l *lab) listen(host, addr string) (ln net.Listener) {
	l.check(<-l.inside(host, func() (err error) {
		ln, err = net.Listen("tcp", addr)
		return err
	}))
	context.AfterFunc(l.ctx, func() { ln.Close() })
	return ln
}

// hearHello plays a node that takes one message, and leaves its connection open.
func (l *lab) hearHello(ln net.Listener) {
	c, err := ln.Accept()
	l.check(err)
	context.AfterFunc(l.ctx, func() { c.Close() })
	_, err = io.WriteString(c, "stranger direct\n")
	l.check(err)
	lines := bufio.NewScanner(c)
	lines.Scan() // the greeting
	if !lines.Scan() || lines.Text() != "hello" {
		l.t.Fatalf("%v got %q, %v", ln.Addr(), lines.Text(), lines.Err())
	}
}
