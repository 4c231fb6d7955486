package incidents

import (
	"fmt"
	"testing"
	"time"
)

func TestAStormOfOneKindOfIncidentIsBoundedAndHidesNoOther(t *testing.T) {
	var l Log[string]
	l.Add(Incident[string]{Kind: Leak, Peer: "a", Site: 1}, 0)
	for n := range 1000 {
		l.Add(Incident[string]{Kind: Timeout, Peer: fmt.Sprint(n)}, time.Duration(n))
		l.Add(Incident[string]{Kind: Timeout, Peer: "steady"}, time.Duration(n))
	}
	if len(l[Timeout]) != perKind || len(l[Leak]) != 1 {
		t.Fatalf("%d timeouts and %d leaks are kept", len(l[Timeout]), len(l[Leak]))
	}
	for _, i := range l[Timeout] {
		if i.Last < 1000-perKind || i.Peer == "steady" && i.Count != 1000 {
			t.Errorf("kept %+v", i)
		}
	}
}

func TestIncidentsAreCountedWhileTheyRepeat(t *testing.T) {
	var l Log[string]
	for n, peer := range []string{"a", "b", "c"} {
		l.Add(Incident[string]{Kind: Leak, Peer: peer, Site: 1}, time.Duration(n)*time.Second)
	}
	if leaks := l[Leak]; len(leaks) != 1 || leaks[0].Count != 3 {
		t.Errorf("one line's leaks are %+v", leaks)
	}
	l.Add(Incident[string]{Peer: "a"}, 0)
	if l.Connected("a"); !l[Try][0].Recovered {
		t.Error("a peer that has connected has not recovered")
	}
	if l.Add(Incident[string]{Peer: "a"}, gap); l[Try][0].Count != 1 || l[Try][0].Recovered {
		t.Errorf("a failure after a quiet minute is %+v", l[Try][0])
	}
}
