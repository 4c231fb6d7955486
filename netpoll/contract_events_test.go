package netpoll_test

import (
	"math"
	"strings"
	"testing"

	"github.com/berth/berth/netpoll"
	"golang.org/x/sys/unix"
)

var streams = map[string]func(*testing.T) (near, far *socket){"tcp": tcpPair, "unix": unixPair}

func TestEveryEndOfAStreamIsAHangup(t *testing.T) {
	endings := map[string]func(far *socket){
		"close":      (*socket).close,
		"reset":      (*socket).reset,
		"half-close": func(far *socket) { must(far.t, unix.Shutdown(far.fd, unix.SHUT_WR)) },
	}
	interests := map[string]netpoll.Interest{"Hangup": netpoll.Hangup, "Readable": netpoll.Readable, "Writable": netpoll.Writable}
	for network, pair := range streams {
		for ending, end := range endings {
			for name, interest := range interests {
				t.Run(network+"/"+ending+"/"+name, func(t *testing.T) {
					onEachBackend(t, func(t *testing.T, r rig) {
						near, far := pair(t)
						r.add(near, 1, interest)
						if interest == netpoll.Writable {
							r.want(netpoll.Event{Token: 1})
						}
						end(far)
						// Room to write may be announced just ahead of the hang-up.
						for e := r.next(); !e.Hangup || e.Token != 1; e = r.next() {
							if interest != netpoll.Writable {
								t.Fatalf("got %+v, want a hang-up", e)
							}
						}
					})
				})
			}
		}
	}
}

func TestHangupIgnoresTrafficAndIsSeenBehindIt(t *testing.T) {
	for network, pair := range streams {
		t.Run(network, func(t *testing.T) {
			onEachBackend(t, func(t *testing.T, r rig) {
				near, far := pair(t)
				r.add(near, 1, netpoll.Hangup)
				near.send("request")
				far.await(unix.POLLIN)
				far.drain()
				far.send("reply")
				near.await(unix.POLLIN)
				r.wantSilence()
				wait := r.startBlockedWait()
				far.close()
				must(t, r.outcome(wait))
				r.want(netpoll.Event{Token: 1, Hangup: true})
			})
		})
	}
}

// macOS lowers a low-water mark to the buffer's size.
func TestFullBufferIsNoHangup(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Hangup)
		far.fill()
		r.wantSilence()
		far.close()
		r.wantHangup(1)
	})
}

func TestDatagramThatFillsTheBufferIsNoHangup(t *testing.T) {
	const size = 4096
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := udpPair(t)
		must(t, unix.SetsockoptInt(near.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size))
		if near.option(unix.SOL_SOCKET, unix.SO_RCVBUF) > size { // Linux doubles it
			must(t, unix.SetsockoptInt(near.fd, unix.SOL_SOCKET, unix.SO_RCVBUF, size/2))
		}
		r.add(near, 1, netpoll.Hangup)
		far.send(strings.Repeat("x", size))
		r.wantSilence()
	})
}

func TestConditionIsReportedWhenItArisesAndNotAgain(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Readable)
		r.wantSilence()
		for range 2 { // the second byte joins an unread one
			far.send("x")
			r.want(netpoll.Event{Token: 1})
			r.wantSilence()
		}
		far.close()
		r.want(netpoll.Event{Token: 1, Hangup: true})
		r.wantSilence()
	})
}

func TestDataThatWasReadIsNotReported(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		r.add(near, 1, netpoll.Readable)
		far.send("x")
		must(t, r.outcome(r.startWait()))
		near.drain()
		r.wantSilence()
	})
}

func TestWritableReportsRoomAndNotData(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := unixPair(t)
		near.fill()
		r.add(near, 1, netpoll.Writable)
		far.send("x")
		r.wantSilence()
		far.drain()
		r.want(netpoll.Event{Token: 1})
		r.wantSilence()
	})
}

func TestEndOfAConnectIsReported(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		accepted := startConnect(t, listen(t, loopback, false).local, netpoll.Options{})
		r.add(accepted, 1, netpoll.Writable)
		r.want(netpoll.Event{Token: 1})
		must(t, r.Remove(accepted.fd))

		fd, err := netpoll.Connect(refusingAddr(t), netpoll.Options{})
		if err == nil { // FreeBSD can refuse at once
			r.add(own(t, fd), 2, netpoll.Writable)
			r.wantHangup(2)
			_, _, err = netpoll.Connected(fd)
		}
		wantSyscallError(t, err, unix.ECONNREFUSED)
	})
}

func TestListenerReportsEachArrival(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		ln := listen(t, loopback, false)
		r.add(ln, 1, netpoll.Readable)
		for range 2 {
			r.wantSilence()
			connect(t, ln.local, netpoll.Options{})
			r.want(netpoll.Event{Token: 1})
			ln.accept()
		}
	})
}

func TestEmptyDatagramIsReadableAndNoHangup(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := udpPair(t)
		r.add(near, 1, netpoll.Hangup)
		far.send("")
		near.await(unix.POLLIN)
		r.wantSilence()
		must(t, r.Modify(near.fd, 1, netpoll.Readable))
		r.want(netpoll.Event{Token: 1})
	})
}

func TestRefusedDatagramIsAHangup(t *testing.T) {
	for name, unread := range map[string]bool{"alone": false, "behind data": true} {
		t.Run(name, func(t *testing.T) {
			onEachBackend(t, func(t *testing.T, r rig) {
				near, far := udpPair(t)
				r.add(near, 1, netpoll.Hangup)
				if unread {
					far.send("unread")
					near.await(unix.POLLIN)
				}
				refuseDatagram(t, near, far)
				r.want(netpoll.Event{Token: 1, Hangup: true})
			})
		})
	}
}

func TestRefusedDatagramReachesAReader(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		near, far := udpPair(t)
		r.add(near, 1, netpoll.Readable)
		refuseDatagram(t, near, far)
		if e := r.next(); e.Token != 1 {
			t.Fatalf("got %+v, want a hang-up or input", e)
		}
		_, err := netpoll.Peek(near.fd)
		wantSyscallError(t, err, unix.ECONNREFUSED)
	})
}

func TestTokenKeepsAllItsBits(t *testing.T) {
	onEachBackend(t, func(t *testing.T, r rig) {
		for _, token := range []netpoll.Token{0, 1 << 31, 1 << 32, 1<<63 | 5, math.MaxUint64} {
			near, _ := unixPair(t)
			r.add(near, token, netpoll.Writable)
			r.want(netpoll.Event{Token: token})
		}
	})
}

// On kqueue each of these sockets has two events, which must come out as one.
func TestShortPollMeansNothingIsLeft(t *testing.T) {
	const sockets = 20
	for _, room := range []int{1, 2, 3, sockets, 3 * sockets} {
		onEachBackend(t, func(t *testing.T, r rig) {
			for token := range netpoll.Token(sockets) {
				near, far := unixPair(t)
				far.close()
				r.add(near, token, netpoll.Writable)
			}
			if events := r.poll(0); len(events) > 0 {
				t.Fatalf("got %+v with no room", events)
			}
			reported := map[netpoll.Token]bool{}
			for polls, full := 0, true; full && polls <= 2*sockets; polls++ {
				events, inBatch := r.poll(room), map[netpoll.Token]bool{}
				for _, e := range events {
					if inBatch[e.Token] {
						t.Fatalf("token %d is twice in %+v", e.Token, events)
					}
					inBatch[e.Token], reported[e.Token] = true, true
				}
				full = len(events) == room
			}
			if len(reported) != sockets {
				t.Errorf("with room for %d, %d of %d sockets were reported", room, len(reported), sockets)
			}
			r.wantSilence()
		})
	}
}
