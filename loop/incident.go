package loop

import (
	"time"

	"github.com/berth/berth/pool"
)

// An Incident is a recent failure or leak in a [Snapshot], with its repeats. Checkouts and tries
// are told apart by peer and stage, and leaks by their Site if they have one.
type Incident struct {
	// Kind is "try" for a failed try to connect, "timeout" for a checkout that reached its
	// deadline, "checkout" for one that failed otherwise, "broken" for a connection that ended
	// in an I/O error or was accepted and failed its handshake, or "leak".
	Kind  string `json:"kind"`
	Peer  string `json:"peer"`
	Class string `json:"class"`
	Stage Stage  `json:"stage"`
	// Error and Age are those of the latest repeat.
	Error string        `json:"error"`
	Age   time.Duration `json:"age"`
	// Site is where a leaked lease was checked out, if [Config.LeakAfter] was on by then.
	Site string `json:"site"`
	// Count starts again after a minute with no repeat.
	Count int `json:"count"`
	// Recovered says that the peer of a failed try has connected since.
	Recovered bool `json:"recovered"`
}

// incidentsAt formats errors, which runs the user's code, so it is not for the reactor.
func incidentsAt(now time.Duration, recorded []pool.Incident) (incidents []Incident) {
	for _, r := range recorded {
		i := Incident{
			Kind: r.Kind.String(), Peer: r.Peer, Class: r.Class, Stage: r.Stage,
			Age: now - r.Last, Site: siteName(r.Site), Count: r.Count, Recovered: r.Recovered,
		}
		if r.Err != nil {
			i.Error = r.Err.Error()
		}
		incidents = append(incidents, i)
	}
	return incidents
}
