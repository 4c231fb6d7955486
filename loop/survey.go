package loop

import (
	"context"
	"fmt"
	"net"
	"runtime"
	"slices"
	"time"

	"github.com/berth/berth/pool"
)

// A survey is the message behind a snapshot. It goes back and forth: the reactor
// copies the next rows into it, and the caller formats, filters and sorts them. So
// memory does not grow with the peers that are left out.
type survey struct {
	answered chan struct{}
	err      error

	// The first step sets these.
	walk      *pool.Walk
	start     Sample
	history   []Sample
	leakAfter time.Duration

	// Each step replaces these.
	peers []peerRow
	conns []connRow
	done  bool
}

// A surveyEnd tells the reactor that a survey's caller has left early.
type surveyEnd survey

type peerRow struct {
	pool.PeerView
	addrs []string
	// firstConn is where its connections start in conns. They may go on in the next step's.
	firstConn int
}

type connRow struct {
	pool.ConnView
	// wire is nil until the connection has a socket. Its methods may be the user's code.
	wire net.Conn
}

// walkPeers passes each peer to visit, once for each name.
func (l *Loop) walkPeers(ctx context.Context, s *survey, visit func(PeerSnapshot)) error {
	finished := false
	defer func() {
		if !finished && isClosed(l.started) && !l.trySend((*surveyEnd)(s)) {
			go l.post((*surveyEnd)(s))
		}
	}()
	a := assembly{visit: visit, dedicated: map[string]PeerSnapshot{}, sites: map[uintptr]string{0: ""}}
	for !finished {
		if err := l.step(ctx, s); err != nil {
			return err
		}
		finished = s.done
		next := 0
		for i := range s.peers {
			row := &s.peers[i]
			a.addConns(s.conns[next:row.firstConn])
			a.begin(row)
			next = row.firstConn
		}
		a.addConns(s.conns[next:])
		// Two goroutines that wake each other share one time slice, during which the
		// callers that the reactor has answered would not run on this thread.
		runtime.Gosched()
	}
	a.end()
	for _, p := range a.dedicated {
		visit(p)
	}
	return nil
}

// step has the reactor fill s. After an error s is still the reactor's.
func (l *Loop) step(ctx context.Context, s *survey) error {
	if err := l.send(ctx, s); err != nil {
		return err
	}
	select {
	case <-s.answered:
		return s.err
	case <-l.stopping:
		return ErrClosed
	case <-ctx.Done():
		return contextError(ctx)
	}
}

// An assembly turns rows into peers.
type assembly struct {
	visit func(PeerSnapshot)
	// peer is the one whose rows are being read, if open is set.
	peer              PeerSnapshot
	open, isDedicated bool
	// dedicated holds the dedicated connections, which a walk meets first, until it
	// is known whether a peer has the same name.
	dedicated map[string]PeerSnapshot
	sites     map[uintptr]string
}

func (a *assembly) begin(row *peerRow) {
	a.end()
	p := a.dedicated[row.Name]
	delete(a.dedicated, row.Name)
	p.Name, p.Max, p.Pinned, p.Paused = row.Name, row.Max, row.Pinned, row.Paused
	p.Waiting += row.Waiting
	p.Failures = max(p.Failures, row.Failures)
	if row.Contact != nil {
		p.HasContact, p.Addrs = true, slices.Clone(row.addrs)
	}
	if row.LastError != nil {
		p.LastError = row.LastError.Error()
	}
	if row.Waiting > 0 && row.LongestWait >= p.LongestWait {
		p.Stage, p.LongestWait = row.Stage, row.LongestWait
	}
	for stage, n := range row.WaitingByStage {
		if n > 0 {
			if p.WaitingByStage == nil {
				p.WaitingByStage = map[string]int{}
			}
			p.WaitingByStage[Stage(stage).String()] += int(n)
		}
	}
	a.peer, a.open, a.isDedicated = p, true, row.Dedicated
}

func (a *assembly) end() {
	if a.open && a.isDedicated {
		a.dedicated[a.peer.Name] = a.peer
	} else if a.open {
		a.visit(a.peer)
	}
	a.open = false
}

func (a *assembly) addConns(rows []connRow) {
	p := &a.peer
	for _, row := range rows {
		c := ConnSnapshot{
			ID: row.ID, State: row.State, Origin: row.Origin, Slots: row.Slots, Age: row.Age,
			Uses: row.Uses, Leases: row.Leases, Parked: row.Parked, Dedicated: row.Dedicated,
			LeaseAge: row.LeaseAge, Site: a.site(row.Site), Leaked: row.Leaked,
		}
		if row.Punched {
			c.Kind = HolePunched
		}
		if row.wire != nil {
			c.LocalAddr, c.RemoteAddr = addrText(row.wire.LocalAddr()), addrText(row.wire.RemoteAddr())
		}
		switch c.State {
		case "connecting", "handshaking":
			p.Connecting++
		case "idle", "readable":
			p.Idle++
		case "leased":
			p.Leased++
		}
		p.Open += c.Slots
		p.LeaseAge = max(p.LeaseAge, c.LeaseAge)
		p.Conns = append(p.Conns, c)
	}
}

func addrText(addr net.Addr) string {
	if addr == nil {
		return ""
	}
	return addr.String()
}

func (a *assembly) site(pc uintptr) string {
	if _, known := a.sites[pc]; !known {
		a.sites[pc] = siteName(pc)
	}
	return a.sites[pc]
}

// siteName returns the file and line of a callSite.
func siteName(pc uintptr) string {
	frame, _ := runtime.CallersFrames([]uintptr{pc}).Next()
	return fmt.Sprintf("%s:%d", frame.File, frame.Line)
}
