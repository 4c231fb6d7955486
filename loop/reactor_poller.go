package loop

import (
	"syscall"

	"github.com/berth/berth/netpoll"
)

// A target handles the readiness events of one descriptor.
type target interface {
	ready(*reactor, netpoll.Event)
}

// A poller is a netpoll.Poller, and who handles the events of each descriptor.
type poller struct {
	*netpoll.Poller
	// Tokens are never reused, so a late event finds no target even when its
	// descriptor's number belongs to a new socket.
	targets        map[netpoll.Token]target
	lastToken      netpoll.Token
	events         [128]netpoll.Event
	polledThisTick bool

	resumeSentinel, sentinelDone chan struct{}
}

func (p *poller) start(l *Loop) (err error) {
	if p.Poller, err = netpoll.Open(); err != nil {
		return err
	}
	p.targets = map[netpoll.Token]target{}
	p.resumeSentinel, p.sentinelDone = make(chan struct{}, 1), make(chan struct{})
	go sentinel(l, p.Poller, p.resumeSentinel, p.sentinelDone)
	return nil
}

// sentinel waits for the poller, so that the reactor can wait on its inbox alone.
func sentinel(l *Loop, poller *netpoll.Poller, resume <-chan struct{}, done chan<- struct{}) {
	defer close(done)
	for open := true; open && poller.Wait() == nil; _, open = <-resume {
		l.signal(signalReadiness)
	}
}

func (p *poller) stop() {
	close(p.resumeSentinel)
	p.Interrupt()
	<-p.sentinelDone
	p.Close()
}

func (p *poller) newToken(t target) netpoll.Token {
	p.lastToken++
	p.targets[p.lastToken] = t
	return p.lastToken
}

// poll handles all pending readiness. signalled says that the sentinel has
// reported some, and waits to be resumed.
func (r *reactor) poll(signalled bool) {
	r.poller.polledThisTick = true
	for n := len(r.poller.events); n == len(r.poller.events); {
		// Polling an open poller into a valid buffer cannot fail.
		n, _ = r.poller.Poll(r.poller.events[:])
		for _, e := range r.poller.events[:n] {
			if t := r.poller.targets[e.Token]; t != nil {
				t.ready(r, e)
				r.readClock()
				r.settle()
			}
		}
	}
	if signalled {
		r.poller.resumeSentinel <- struct{}{}
	}
}

// A polledFD is a socket that only the reactor holds: listening, connecting or
// just connected. It has a token once the poller has it.
type polledFD struct {
	fd            int
	token         netpoll.Token
	local, remote netpoll.Addr
}

// register sends e's events to t, in place of any earlier target.
func (p *poller) register(e *polledFD, t target, interest netpoll.Interest) error {
	earlier := e.token
	e.token = p.newToken(t)
	if earlier == 0 {
		return p.Add(e.fd, e.token, interest)
	}
	delete(p.targets, earlier)
	return p.Modify(e.fd, e.token, interest)
}

func (p *poller) discard(e polledFD) {
	delete(p.targets, e.token)
	_ = syscall.Close(e.fd) // the descriptor is gone whatever it says
}
