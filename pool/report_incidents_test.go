package pool

import (
	"fmt"
	"testing"
	"time"
)

func TestAStormOfOneKindOfIncidentIsBoundedAndHidesNoOther(t *testing.T) {
	var in incidents
	in.add(Incident{Kind: IncidentLeak, Peer: "a", Site: 1}, 0)
	for n := range 1000 {
		in.add(Incident{Kind: IncidentTimeout, Peer: fmt.Sprint(n)}, time.Duration(n))
		in.add(Incident{Kind: IncidentTimeout, Peer: "steady"}, time.Duration(n))
	}
	if len(in[IncidentTimeout]) != incidentsKept || len(in[IncidentLeak]) != 1 {
		t.Fatalf("%d timeouts and %d leaks are kept", len(in[IncidentTimeout]), len(in[IncidentLeak]))
	}
	for _, i := range in[IncidentTimeout] {
		if i.Last < 1000-incidentsKept || i.Peer == "steady" && i.Count != 1000 {
			t.Errorf("kept %+v", i)
		}
	}
}

func TestIncidentsAreCountedWhileTheyRepeat(t *testing.T) {
	var in incidents
	for n, peer := range []string{"a", "b", "c"} {
		in.add(Incident{Kind: IncidentLeak, Peer: peer, Site: 1}, time.Duration(n)*time.Second)
	}
	if leaks := in[IncidentLeak]; len(leaks) != 1 || leaks[0].Count != 3 {
		t.Errorf("one line's leaks are %+v", leaks)
	}
	in.add(Incident{Peer: "a"}, 0)
	if in.noteConnected("a"); !in[IncidentTry][0].Recovered {
		t.Error("a peer that has connected has not recovered")
	}
	if in.add(Incident{Peer: "a"}, incidentGap); in[IncidentTry][0].Count != 1 || in[IncidentTry][0].Recovered {
		t.Errorf("a failure after a quiet minute is %+v", in[IncidentTry][0])
	}
}
