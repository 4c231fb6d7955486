package loop

import (
	"syscall"

	"github.com/berth/berth/netpoll"
)

// A target handles the readiness events of one descriptor.
type target interface {
	ready(*reactor, netpoll.Event)
}

type readiness struct {
	poller *netpoll.Poller
	// Tokens are never reused, so a late event finds no target even when its
	// descriptor's number belongs to a new socket.
	targets   map[netpoll.Token]target
	lastToken netpoll.Token
	polled    [128]netpoll.Event
	// watched counts, for each peer, the connections that deliver through Incoming.
	watched        map[string]int
	polledThisTick bool

	resumeSentinel, sentinelDone chan struct{}
}

func (r *reactor) startPoller() (err error) {
	if r.poller, err = netpoll.Open(); err != nil {
		return err
	}
	r.targets, r.watched = map[netpoll.Token]target{}, map[string]int{}
	r.resumeSentinel, r.sentinelDone = make(chan struct{}, 1), make(chan struct{})
	go sentinel(r.Loop, r.poller, r.resumeSentinel, r.sentinelDone)
	return nil
}

// sentinel waits for the poller, so that the reactor can wait on its inbox alone.
func sentinel(l *Loop, poller *netpoll.Poller, resume <-chan struct{}, done chan<- struct{}) {
	defer close(done)
	for open := true; open && poller.Wait() == nil; _, open = <-resume {
		l.signal(signalReadiness)
	}
}

func (r *reactor) stopPoller() {
	close(r.resumeSentinel)
	r.poller.Interrupt()
	<-r.sentinelDone
	r.poller.Close()
}

func (r *reactor) newToken(t target) netpoll.Token {
	r.lastToken++
	r.targets[r.lastToken] = t
	return r.lastToken
}

// poll handles all pending readiness. signalled says that the sentinel has
// reported some, and waits to be resumed.
func (r *reactor) poll(signalled bool) {
	r.polledThisTick = true
	for n := len(r.polled); n == len(r.polled); {
		// Polling an open poller into a valid buffer cannot fail.
		n, _ = r.poller.Poll(r.polled[:])
		for _, e := range r.polled[:n] {
			if t := r.targets[e.Token]; t != nil {
				t.ready(r, e)
				r.readClock()
				r.settle()
			}
		}
	}
	if signalled {
		r.resumeSentinel <- struct{}{}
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
func (r *reactor) register(e *polledFD, t target, interest netpoll.Interest) error {
	earlier := e.token
	e.token = r.newToken(t)
	if earlier == 0 {
		return r.poller.Add(e.fd, e.token, interest)
	}
	delete(r.targets, earlier)
	return r.poller.Modify(e.fd, e.token, interest)
}

func (r *reactor) discard(e polledFD) {
	delete(r.targets, e.token)
	_ = syscall.Close(e.fd) // the descriptor is gone whatever it says
}
