package h2wire

import (
	"net/http"
	"sync/atomic"
	"time"
)

const (
	// pingTick is how often a connection with requests is looked at.
	pingTick = 500 * time.Millisecond
	// suspectAfter is how long a ping may go unanswered before new requests avoid the connection.
	suspectAfter = 1500 * time.Millisecond
	// defaultPingTimeout is net/http's. After it the connection is closed.
	defaultPingTimeout = 15 * time.Second
)

// quietBeforePing is the silence before each ping, counted again from any part
// of a response. The last repeats: gRPC servers hang up on a client that keeps
// pinging more often than every five minutes.
var quietBeforePing = [...]time.Duration{time.Second, 15 * time.Second, 5*time.Minute + time.Second}

// The flags of a Pinger's state word.
const (
	// pingerRunning says that a tick is due.
	pingerRunning uint32 = 1 << iota
	// These three say what has happened since the last tick: a request began, a
	// byte came, a part of a response came.
	pingerRequested
	pingerHeard
	pingerAnswered
	// These two are cleared by any byte from the server.
	pingerAwaiting
	pingerSuspect
	pingerGaveUp
)

// A Pinger finds out whether an HTTP/2 connection that has gone quiet under
// requests is dead. Unlike HTTP2Config.SendPingTimeout, it leaves an idle one alone.
type Pinger struct {
	state   atomic.Uint32
	send    func()
	conn    *http.ClientConn
	timeout time.Duration

	// The rest belongs to tick.
	quiet, awaited time.Duration
	pings          int
}

// Watch names the connection to close if a ping goes unanswered. It must come first.
func (p *Pinger) Watch(conn *http.ClientConn, cfg *http.HTTP2Config) {
	p.conn, p.timeout = conn, defaultPingTimeout
	if cfg != nil && cfg.PingTimeout > 0 {
		p.timeout = cfg.PingTimeout
	}
}

// NoteRequest starts the checks, which go on until no request is left.
func (p *Pinger) NoteRequest() {
	if p.state.Or(pingerRunning|pingerRequested)&pingerRunning == 0 {
		time.AfterFunc(pingTick, p.tick)
	}
}

func (p *Pinger) noteHeard(answered bool) {
	heard := pingerHeard
	if answered {
		heard |= pingerAnswered
	}
	p.state.Or(heard)
	p.state.And(^(pingerAwaiting | pingerSuspect))
}

// notePing is for net/http's pings too. It sends one when it cancels a request
// that has had no answer.
func (p *Pinger) notePing() { p.state.Or(pingerAwaiting) }

// IsSuspect reports whether a ping is overdue, so that new requests should go elsewhere.
func (p *Pinger) IsSuspect() bool {
	const both = pingerAwaiting | pingerSuspect
	return p.state.Load()&both == both
}

// GaveUp reports whether the connection was closed for want of an answer.
func (p *Pinger) GaveUp() bool { return p.state.Load()&pingerGaveUp != 0 }

func (p *Pinger) tick() {
	const news = pingerRequested | pingerHeard | pingerAnswered
	was := p.state.And(^news)
	if was&pingerAnswered != 0 {
		p.pings = 0
	}
	switch {
	case p.conn.Err() != nil:
		return
	case was&pingerHeard != 0:
		p.quiet, p.awaited = 0, 0
	case was&pingerAwaiting != 0:
		p.awaitAnswer()
	case was&pingerRequested == 0 && p.conn.InFlight() == 0:
		if p.quiet = 0; p.state.CompareAndSwap(was&^news, was&^news&^pingerRunning) {
			return
		}
	default:
		if p.quiet += pingTick; p.quiet >= quietBeforePing[p.pings] {
			p.pings = min(p.pings+1, len(quietBeforePing)-1)
			go p.send() // the write may block
		}
	}
	time.AfterFunc(pingTick, p.tick)
}

func (p *Pinger) awaitAnswer() {
	p.awaited += pingTick
	if p.awaited >= suspectAfter {
		p.state.Or(pingerSuspect)
	}
	if p.awaited >= p.timeout {
		p.state.Or(pingerGaveUp)
		p.conn.Close()
	}
}
