package loop

import (
	"math"
	"time"
)

// hookGrace is how long Run waits for hooks that ignore cancellation.
const hookGrace = time.Second

func (r *reactor) stop() {
	r.stopped = true
	close(r.stopping)
	r.readClock()
	r.pool.Stop()
	r.catchUp(math.MaxInt64)
	r.closeListeners()
	// Callers that saw the loop running wait for an answer, and are all in here.
	r.handleBatch(len(r.inbox))

	grace := time.NewTimer(hookGrace)
	defer grace.Stop()
	patient := true
	for patient && (r.helpers > 0 || !r.pool.Empty()) {
		select {
		case req := <-r.inbox:
			r.readClock()
			r.handle(&req)
		case <-grace.C:
			patient = false
		}
	}
	r.alarm.Stop()
	r.stopPoller()
	if flushed := r.stopLogger(); patient {
		select {
		case <-flushed:
		case <-grace.C:
		}
	}
}
