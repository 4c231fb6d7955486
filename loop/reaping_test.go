package loop_test

import (
	"io"
	"net"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestIdleConnectionIsReapedWhenTheOtherEndHangsUp(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	for name, hangUp := range map[string]func(*net.TCPConn){
		"close":      func(c *net.TCPConn) { c.Close() },
		"half-close": func(c *net.TCPConn) { c.CloseWrite() },
		"reset": func(c *net.TCPConn) {
			c.SetLinger(0)
			c.Close()
		},
		"close behind unread data": func(c *net.TCPConn) {
			io.WriteString(c, "goodbye")
			c.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := echoServer(t)
			r := start(t, capped(2), s.forAll())
			r.use("dialled")
			r.adopt(s, "adopted", loop.HolePunched)
			for id := range uint64(2) {
				hangUp(receive(t, s.accepted).(*net.TCPConn))
				r.closes(id+1, loop.ReasonHungUp)
			}
			r.untilOpen(0)
			equal(t, "ID", r.use("dialled"), 3)
		})
	}
}

func TestIdleUnixConnectionIsReaped(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := serve(t, "unix", socketPath(t), echoAll)
	r := start(t, capped(1), s.forAll())
	r.use("db")
	receive(t, s.accepted).Close()
	r.closes(1, loop.ReasonHungUp)
}

func TestHangUpDuringALeaseLeavesItsDataAndEndsItsReuse(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := echoServer(t)
	r := start(t, capped(2), s.forAll())
	c, far := r.checkout("db"), receive(t, s.accepted)
	witness := r.use("witness")
	io.WriteString(far, "last words")
	far.Close()
	// Once the later hang-up has been seen, so has this one.
	receive(t, s.accepted).Close()
	r.closes(witness, loop.ReasonHungUp)
	words := make([]byte, len("last words"))
	_, err := io.ReadFull(c, words)
	check(t, err)
	equal(t, "the data", string(words), "last words")
	c.Release()
	r.closes(c.ID(), loop.ReasonHungUp)
}

func TestDataOnAnIdleConnectionIsNotAHangUp(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	s := echoServer(t)
	r := start(t, capped(2), s.forAll(), withLink(func(link *loop.Link) { link.KeepUnread = true }))
	id, witness := r.use("db"), r.use("witness")
	io.WriteString(receive(t, s.accepted), "!")
	receive(t, s.accepted).Close()
	r.closes(witness, loop.ReasonHungUp)
	c, got := r.checkout("db"), make([]byte, 1)
	_, err := c.Read(got)
	check(t, err)
	equal(t, "ID", c.ID(), id)
	equal(t, "the data", string(got), "!")
}

func TestHangUpDoesNotHitTheNextOwnerOfItsDescriptor(t *testing.T) {
	recordEvents(t)
	// In a child, nothing else can take the descriptor's number.
	inChild(t, func(string) {
		s, r := echoServer(t), start(t, capped(1))
		ln, err := r.Listen(t.Context(), loop.Contact{LocalAddr: "127.0.0.1:0"})
		check(t, err)
		victim := r.use(s.addr)

		// One batch gets an arrival, which evicts the victim and takes its
		// descriptor, and after that the victim's hang-up.
		resume := r.stall()
		visitor := (&server{t: t, network: "tcp", addr: ln.Addr().String()}).dial()
		check(t, receive(t, s.accepted).(*net.TCPConn).CloseWrite())
		resume()
		equal(t, "the connection closed", r.next(loop.EventConnClosed).ConnID, victim)

		r.next(loop.EventConnReady)
		go echoAll(visitor)
		equal(t, "further closes", len(r.happened(loop.EventConnClosed)), 0)
		io.WriteString(visitor, "!")
		c := receive(t, r.Incoming())
		_, err = c.Read(make([]byte, 1))
		check(t, err)
		check(t, echo(c))
		c.Release()
		equal(t, "Idle", r.stats().Idle, 1)
	})
}

func TestBurstOfHangUpsClosesNoneOfTheReplacements(t *testing.T) {
	t.Parallel()
	recordEvents(t)
	const warm = 40
	s, cfg := echoServer(t), capped(2*warm)
	cfg.MaxConnecting, cfg.Peers = warm, map[string]loop.PeerConfig{"db": {Min: warm}}
	r := start(t, cfg, s.forAll())
	for round := range uint64(2) {
		r.untilIdle(warm)
		// A connection that dies unused is replaced only after a pause.
		r.leave("db", warm)
		resume := r.stall()
		for range warm {
			receive(t, s.accepted).Close()
		}
		resume()
		for range warm {
			if e := r.next(loop.EventConnClosed); e.ConnID > (round+1)*warm {
				t.Fatalf("new connection %d closed as %v", e.ConnID, e.Reason)
			}
		}
	}
	for _, c := range r.hold("db", warm) {
		check(t, c.SetDeadline(time.Now().Add(patience)))
		check(t, echo(c))
	}
	equal(t, "further closes", len(r.happened(loop.EventConnClosed)), 0)
}
