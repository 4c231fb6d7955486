package loop

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"runtime"
	"time"

	"github.com/berth/berth/loop/internal/lookup"
	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/pool"
)

// maxBatch bounds the messages of one tick. It is less than inboxSize, so a
// full inbox always means another tick.
const maxBatch = 256

// minSleep lets deadlines that are microseconds apart share a wake-up. It is well
// inside the millisecond to which Go rounds an idle thread's timers.
const minSleep = 200 * time.Microsecond

// timeSlice is about how long Go lets a goroutine run before it preempts it.
const timeSlice = 10 * time.Millisecond

// The reactor turns messages, readiness and time into inputs of the pool, and
// carries out the pool's actions. Only Run's goroutine touches it.
type reactor struct {
	// loop has the channels and options. Its methods that send are not for the reactor.
	loop      *Loop
	pool      *pool.Pool
	keepAlive time.Duration
	lookups   lookup.Client
	// hookContext has the values of Run's context, but does not end with it.
	hookContext context.Context
	// sessionContext is hookContext until shortly before Run gives up on its hooks.
	sessionContext context.Context
	cutOffSessions context.CancelFunc
	// helpers counts the goroutines that have yet to report back.
	helpers int

	now, alarmAt time.Duration
	alarm        *time.Timer
	// unfinished says that accepts were left for the next tick, and poolIsBehind that
	// deadlines were. With either, that tick does not wait for a message.
	unfinished, poolIsBehind bool
	draining, stopped        bool

	keepThreadUntil time.Duration
	// stocked counts the connections that belong to shelves.
	stocked int
	// adopting says that a socket made elsewhere has joined the pool at some time.
	adopting bool

	slabs slabCache
	// taken holds messages that have left the inbox and are about to be handled.
	taken [32]Request

	// watched counts, for each peer, the connections that deliver through Incoming.
	watched map[string]int

	ops         socketOps
	poller      poller
	requests    requests
	replies     replies
	slowNotices slowNotices
	arrivals    arrivals
	reports     reports
	classes     classTable
	surveys     surveys
}

func newReactor(ctx context.Context, l *Loop) (*reactor, error) {
	r := &reactor{loop: l, hookContext: context.WithoutCancel(ctx), watched: map[string]int{}, unfinished: true}
	r.startPorts()
	if err := r.poller.start(l); err != nil {
		return r, fmt.Errorf("berth: cannot start the reactor: %w", err)
	}
	r.sessionContext, r.cutOffSessions = context.WithCancel(r.hookContext)
	r.requests.cancelGroups = map[<-chan struct{}]*cancelGroup{}
	r.alarm = time.AfterFunc(time.Hour, l.wake)
	r.alarm.Stop()
	r.startLogger()
	r.pool = pool.New(l.policy.Config, r.detail(), rand.Uint64())
	r.notePolicy(l.policy)
	return r, nil
}

func (r *reactor) run() {
	for !r.stopped {
		first := Request{msg: wakeUp{}}
		if r.unfinished || r.poolIsBehind || len(r.ops.deferred) > 0 {
			r.letCallersRun()
		} else {
			first = <-r.loop.inbox
		}
		r.tick(&first)
	}
}

// letCallersRun yields when the reactor has work left and so will not block. The callers
// that it has just answered are queued on its thread, and would otherwise wait behind it.
// On a busy machine a yield can cost a whole time slice, so after one the reactor keeps
// its thread for as long as it was away.
func (r *reactor) letCallersRun() {
	if r.now < r.keepThreadUntil {
		return
	}
	left := r.now
	runtime.Gosched()
	r.readClock()
	r.keepThreadUntil = r.now + min(r.now-left, timeSlice)
}

// tick is one turn. The batch is counted before the clock is read, so that no
// message is dated earlier than it was sent. Time and readiness come before the
// messages, so that a checkout never gets what is known to be overdue or dead.
func (r *reactor) tick(first *Request) {
	batch := min(len(r.loop.inbox), maxBatch)
	r.readClock()
	if r.now >= r.surveys.nextSample {
		r.sample()
	}
	r.runDeferredOps(r.now + socketOpTime)

	signals := r.takeSignals()
	r.poller.polledThisTick = false
	if signals&signalReadiness != 0 {
		r.poll(true)
	}
	if r.unfinished {
		r.resumeAccepting()
	}

	r.handle(first)
	r.handleBatch(batch)

	if len(r.watched) > 0 {
		r.pool.Deliver(cap(r.loop.incoming) - len(r.loop.incoming))
		r.settle()
	}
	if r.draining && r.pool.Empty() {
		r.draining = false
		close(r.loop.drained)
	}
	r.publishCrowding()
	r.slowNotices.send(r.now)
	r.setAlarm()
	r.stopped = signals&signalStop != 0
}

func (r *reactor) takeSignals() uint32 {
	if r.loop.signals.Load() == 0 {
		return 0
	}
	return r.loop.signals.Swap(0)
}

// handleBatch takes several messages at a time, so that the inbox's lock does not travel
// to a caller's core and back between one and the next.
func (r *reactor) handleBatch(n int) {
	for ; n > 0; n -= len(r.taken) {
		taken := r.taken[:min(n, len(r.taken))]
		for i := range taken {
			taken[i] = <-r.loop.inbox
		}
		for i := range taken {
			prefetch(taken[i].msg)
		}
		for i := range taken {
			r.handle(&taken[i])
		}
		clear(taken)
	}
}

// prefetch reads what m's sender has just written. In a short loop the waits for other cores' caches overlap.
func prefetch(m message) {
	switch m := m.(type) {
	case *Conn:
		m.state.Load()
	case *checkout:
		m.onOffer.Load()
	}
}

func (r *reactor) handle(req *Request) {
	if req.msg != nil {
		req.msg.handle(r)
	} else {
		r.request(req)
	}
	r.settle()
}

func (r *reactor) readClock() {
	r.now = time.Since(r.loop.origin)
	r.pool.SetTime(r.now)
}

// setAlarm makes sure of a tick at the pool's next deadline. An alarm that is too
// early stays: one needless tick costs less than moving it after every grant.
func (r *reactor) setAlarm() {
	at, needed := r.slowNotices.earliest(r.pool.NextDeadline())
	r.poolIsBehind = needed && at < r.now+time.Microsecond
	at = max(at, r.now+minSleep)
	switch set := r.alarmAt > r.now; {
	case needed && (!set || at < r.alarmAt):
		r.alarmAt = at
		r.alarm.Reset(at - time.Since(r.loop.origin))
	case !needed && set:
		r.alarmAt = 0
		r.alarm.Stop()
	}
}

// hookGrace is how long Run waits for hooks that ignore cancellation.
const hookGrace = time.Second

func (r *reactor) stop() {
	r.stopped = true
	close(r.loop.stopping)
	r.readClock()
	r.pool.Stop()
	r.runDeferredOps(math.MaxInt64)
	r.closeListeners()
	// A caller that saw the loop running waits for its answer without watching done.
	// It sent before stopping was closed, so its message is in the inbox by now.
	r.handleBatch(len(r.loop.inbox))

	grace := time.NewTimer(hookGrace)
	defer grace.Stop()
	defer time.AfterFunc(hookGrace-sock.WrapperGrace, r.cutOffSessions).Stop()
	inGrace := true
	for inGrace && (r.helpers > 0 || !r.pool.Empty()) {
		select {
		case req := <-r.loop.inbox:
			r.readClock()
			r.handle(&req)
		case <-grace.C:
			inGrace = false
		}
	}
	r.alarm.Stop()
	r.poller.stop()
	if flushed := r.stopLogger(); inGrace {
		select {
		case <-flushed:
		case <-grace.C:
		}
	}
}

func (wakeUp) handle(*reactor) {}

func (f step) handle(r *reactor) { f(r) }
