package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/berth/berth/loop"
)

// A node joins the rendezvous server from the port that it punches from, so the
// server sees that port as the node's NAT maps it.
//
//	node says     server answers           and tells PEER
//	"join"
//	"find PEER"   "at ADDR" or "unknown"
//	"call PEER"   "at ADDR" or "unknown"   "punch NAME ADDR"
//
// A connection that starts with "relay PEER" instead is one leg of a relay. The
// server tells PEER "relay NAME", and joins the two legs.
//
// The pool is the server's only directory: a name is a peer with a connection, and
// a leg is the peer "NAME>PEER".
type rendezvous struct {
	host
	// addr is NAME@ip:port.
	addr string
	// working bounds the requests in hand.
	working chan struct{}
}

var errUnknownPeer = errors.New("no node of that name is at the rendezvous")

func startRendezvous(ctx context.Context, keyFile, listen string, slots int) (_ *rendezvous, err error) {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections, cfg.MaxInbound, cfg.MaxPerPeer = slots, slots, 1
	r := &rendezvous{}
	if r.identity, err = loadIdentity(keyFile); err != nil {
		return nil, err
	}
	if r.Loop, err = loop.New(cfg, loop.WithResolver(awaitLeg)); err != nil {
		return nil, err
	}
	r.hear, r.working = r.takeRequest, make(chan struct{}, slots)
	r.start(ctx)
	ln, err := r.Listen(ctx, loop.Contact{LocalAddr: listen, Handshake: r.welcome})
	if err != nil {
		r.stop()
		return nil, err
	}
	r.addr = fmt.Sprint(r.name, "@", ln.Addr())
	return r, nil
}

// awaitLeg dials nobody. It has a checkout of a leg wait until that has arrived.
func awaitLeg(ctx context.Context, peer string) (loop.Contact, error) {
	if strings.Contains(peer, ">") {
		<-ctx.Done()
	}
	return loop.Contact{}, loop.Permanent(errUnknownPeer)
}

func (r *rendezvous) welcome(ctx context.Context, link loop.Link) (loop.Link, error) {
	link, err := r.secure(ctx, link)
	if err != nil {
		return link, err
	}
	purpose, err := readLine(link.Conn)
	if callee, isLeg := strings.CutPrefix(purpose, "relay "); isLeg && isName(callee) {
		caller := link.Peer
		link.Peer, link.Watch = caller+">"+callee, false
		go r.relay(caller, callee)
	} else if err == nil && purpose != "join" {
		err = fmt.Errorf("unknown purpose %.80q", purpose)
	}
	return link, err
}

// relay runs for each leg. That of the lesser name does the copying.
func (r *rendezvous) relay(caller, callee string) {
	ctx, cancel := context.WithTimeout(context.Background(), lineTimeout)
	defer cancel()
	if other, _ := r.PeerStats(ctx, callee+">"+caller); other.Open == 0 {
		_ = r.tell(ctx, callee, "relay", caller) // if it has left, the caller times out
	}
	if caller >= callee {
		return
	}
	var legs [2]*loop.Conn
	for i, name := range []string{callee + ">" + caller, caller + ">" + callee} {
		c, err := r.Checkout(ctx, name)
		if err != nil {
			return
		}
		defer c.Close()
		legs[i] = c
	}
	var copying sync.WaitGroup
	copying.Go(func() { pass(legs[0], legs[1]) })
	pass(legs[1], legs[0])
	copying.Wait()
}

// pass hands on a half-close too, which is how a loop says goodbye.
func pass(to, from *loop.Conn) {
	if _, err := io.Copy(to, from); err != nil || to.CloseWrite() != nil {
		to.Close()
	}
}

// takeRequest answers on another goroutine, once the caller's lease has ended. Two
// nodes that call each other would otherwise each hold what the other needs.
func (r *rendezvous) takeRequest(caller, request string) {
	select {
	case r.working <- struct{}{}:
	case <-r.Done():
		return
	}
	go func() {
		defer func() { <-r.working }()
		ctx, cancel := context.WithTimeout(context.Background(), lineTimeout)
		defer cancel()
		answer := "unknown"
		if addr, err := r.introduce(ctx, caller, request); err == nil {
			answer = "at " + addr
		}
		_ = r.tell(ctx, caller, answer) // a caller that has left needs no answer
	}()
}

func (r *rendezvous) introduce(ctx context.Context, caller, request string) (string, error) {
	verb, callee, _ := strings.Cut(request, " ")
	if !isName(callee) {
		return "", errUnknownPeer
	}
	if verb == "call" {
		from, err := r.addrOf(ctx, caller)
		if err == nil {
			err = r.tell(ctx, callee, "punch", caller, from)
		}
		if err != nil {
			return "", err
		}
	}
	return r.addrOf(ctx, callee)
}

func (r *rendezvous) addrOf(ctx context.Context, name string) (string, error) {
	c, err := r.Checkout(ctx, name)
	if err != nil {
		return "", err
	}
	defer c.Release()
	return c.RemoteAddr().String(), nil
}

func (r *rendezvous) tell(ctx context.Context, name string, words ...string) error {
	return r.writeTo(ctx, name, func(c *loop.Conn) error { return writeLine(c, words...) })
}
