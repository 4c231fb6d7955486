package ports

import (
	"maps"
	"net/netip"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/netpoll"
)

const (
	ms  = time.Millisecond
	sec = time.Second
	// step is the time between rounds, fine enough to see each rule's limit.
	step = 10 * ms

	here     = "192.0.2.1:7000"
	there    = "192.0.2.2:7000"
	thereToo = "192.0.2.3:7000"
	remapped = "192.0.2.2:50000"
	stranger = "192.0.2.9:50000"
)

// A rig is a Host on virtual time. The test plays the other end of each socket.
type rig struct {
	*Set
	t       *testing.T
	now     time.Duration
	trip    time.Duration
	open    map[int]*fake
	lastFD  int
	backlog []*fake
	tries   []*try
	// listeners counts the open sockets that need no punch's slot.
	listeners int
}

// A fake is a socket. Its fields are what the kernel would say of it.
type fake struct {
	Socket
	listening           bool
	connected, peek     error
	data, ignoresResets bool
	ttls                []int
	ready               func()
}

func newRig(t *testing.T) *rig {
	r := &rig{t: t, now: time.Hour, trip: 100 * ms, open: map[int]*fake{}}
	r.Set = New(fakeHost{r})
	return r
}

func addr(text string) netpoll.Addr { return netpoll.Addr{IP: netip.MustParseAddrPort(text)} }

func newFake(remote netpoll.Addr) *fake {
	return &fake{Socket: Socket{Local: addr(here), Remote: remote}, peek: syscall.EAGAIN}
}

func (r *rig) admit(f *fake) Socket {
	r.lastFD++
	f.FD, r.open[r.lastFD] = r.lastFD, f
	r.checkSlots()
	return f.Socket
}

func (r *rig) checkSlots() {
	slots := r.listeners
	for _, try := range r.tries {
		slots += try.slots
	}
	if len(r.open) > slots {
		r.t.Fatalf("%d sockets in %d slots", len(r.open), slots)
	}
}

func (r *rig) isOpen(f *fake) bool { return r.open[f.FD] == f }

func (r *rig) listen() *Listener {
	r.listeners++
	ln, err := r.Listen(addr(here), nil)
	equal(r, "Listen's error", err, nil)
	return ln
}

// arrive puts a connection in the port's queue.
func (r *rig) arrive(from string) *fake {
	f := newFake(addr(from))
	r.backlog = append(r.backlog, f)
	for _, port := range slices.Collect(maps.Values(r.open)) {
		if port.listening {
			port.ready()
		}
	}
	return f
}

func (f *fake) connect() { f.connected = nil; f.ready() }
func (f *fake) answer()  { f.connected = nil }
func (f *fake) refuse()  { f.connected = syscall.ECONNREFUSED; f.ready() }
func (f *fake) hangUp()  { f.peek = nil; f.ready() }
func (f *fake) speak()   { f.data = true; f.ready() }

func (r *rig) run(d time.Duration) {
	for end := r.now + d; r.now < end; {
		r.now += step
		for _, try := range r.tries {
			try.Round()
		}
	}
}

func equal[T comparable](r *rig, what string, got, want T) {
	r.t.Helper()
	if got != want {
		r.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

type fakeHost struct{ *rig }

func (h fakeHost) Now() time.Duration          { return h.now }
func (h fakeHost) SetArrivals(int)             {}
func (h fakeHost) Queued(int) int              { return len(h.backlog) }
func (h fakeHost) Pending(int) bool            { return len(h.backlog) > 0 }
func (h fakeHost) RoundTrip(int) time.Duration { return h.trip }
func (h fakeHost) SendEmpty(fd int)            { h.SendEmptyNear(fd, 64) }
func (h fakeHost) SendEmptyNear(fd, ttl int)   { h.open[fd].ttls = append(h.open[fd].ttls, ttl) }
func (h fakeHost) HeardFromPeer(fd int) bool   { return h.open[fd].data }

func (h fakeHost) IgnoreResets(fd int, on bool) { h.open[fd].ignoresResets = on }

func (h fakeHost) Watch(s *Socket, _ netpoll.Interest, ready func()) error {
	h.open[s.FD].ready = ready
	return nil
}

func (h fakeHost) Discard(s Socket) {
	equal(h.rig, "a socket to close is open", h.open[s.FD] != nil, true)
	delete(h.open, s.FD)
}

func (h fakeHost) Listen(local netpoll.Addr, _ bool) (Socket, error) {
	return h.admit(&fake{Socket: Socket{Local: local}, listening: true}), nil
}

func (h fakeHost) Accept(int) (Socket, error) {
	if len(h.backlog) == 0 {
		return Socket{}, syscall.EAGAIN
	}
	f := h.backlog[0]
	h.backlog = h.backlog[1:]
	return h.admit(f), nil
}

func (h fakeHost) Connected(s *Socket) error {
	f := h.open[s.FD]
	s.Local, s.Remote = f.Local, f.Remote
	return f.connected
}

func (h fakeHost) Peek(fd int) (int, error) {
	if h.open[fd].data {
		return 1, nil
	}
	return 0, h.open[fd].peek
}

// A try is a Try that remembers what became of its punch.
type try struct {
	*Punch
	r     *rig
	slots int
	// dialled holds the latest socket for each address, and order their numbers.
	dialled map[int]*fake
	order   []int
	refuse  map[int]error
	won     *fake
	err     error
}

const client, server = false, true

// prepare returns a punch that has yet to start.
func (r *rig) prepare(isServer bool, slots int, remotes ...string) *try {
	plan := Plan{Local: addr(here).IP, Server: isServer, Deadline: r.now + time.Minute}
	for _, remote := range remotes {
		plan.Remotes = append(plan.Remotes, addr(remote).IP)
	}
	t := &try{r: r, slots: slots, dialled: map[int]*fake{}}
	t.Punch = r.NewPunch(plan, t)
	r.tries = append(r.tries, t)
	return t
}

func (r *rig) punch(isServer bool, slots int, remotes ...string) *try {
	t := r.prepare(isServer, slots, remotes...)
	t.Round()
	return t
}

func (t *try) Slots() int       { return t.slots }
func (t *try) Won(s Socket)     { t.won, t.slots = t.r.open[s.FD], 1; t.r.checkSlots() }
func (t *try) Failed(err error) { t.err, t.slots = err, 0; t.r.checkSlots() }

func (t *try) Dial(addr int, prepare func(int), opened func(int, error)) func() {
	t.order = append(t.order, addr)
	if err := t.refuse[addr]; err != nil {
		opened(-1, err)
		return nil
	}
	f := newFake(netpoll.Addr{IP: t.Remotes[addr]})
	f.connected, t.dialled[addr] = syscall.EINPROGRESS, f
	if t.r.admit(f); prepare != nil {
		prepare(f.FD)
	}
	opened(f.FD, nil)
	return nil
}

// winsAfter checks that the punch takes f after exactly d more.
func (t *try) winsAfter(d time.Duration, f *fake) {
	t.r.t.Helper()
	t.r.run(d - step)
	equal(t.r, "the winner just before its time", t.won, nil)
	t.r.run(step)
	equal(t.r, "the winner", t.won, f)
}
