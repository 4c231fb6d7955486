package loop

import "time"

const (
	// taskTime is how long a tick may spend on tasks.
	taskTime = 500 * time.Microsecond
	// stepsPerTurn saves reading the clock after steps that take about a microsecond.
	stepsPerTurn = 32
)

// A task is work with no bound of its own, such as cancelling a million requests.
// Each call does one small step of it, so that it holds up no deadline.
type task func() (done bool)

// startTask queues t. Its first steps come at the end of this tick.
func (r *reactor) startTask(t task) { r.tasks = append(r.tasks, t) }

// runTasks gives the tasks turns until the given time.
func (r *reactor) runTasks(until time.Duration) {
	for len(r.tasks) > 0 && r.now < until {
		t, done := r.tasks[0], false
		r.tasks[0], r.tasks = nil, r.tasks[1:]
		for n := 0; n < stepsPerTurn && !done; n++ {
			done = t()
			r.settle()
		}
		if !done {
			r.startTask(t)
		}
		r.readClock()
	}
}
