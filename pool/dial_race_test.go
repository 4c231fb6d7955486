package pool

import (
	"slices"
	"testing"
)

func TestAddressesRace250msApart(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs = []outcome{silent, silent, healthy, healthy}
	s.lease("a")
	s.expect("connect disconnect grant",
		"0s connect a#1 address 0", "250ms connect a#1 address 1", "500ms connect a#1 address 2", "510ms grant a#1")
	equal(s, "slots at the peak", s.Stats().PeakOpen, 3)
	equal(s, "slots afterwards", s.Stats().Open, 1)
}

func TestRefusedAddressMakesWayAtOnce(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs = []outcome{refusing, healthy}
	s.lease("a")
	s.expect("connect grant", "0s connect a#1 address 0", "10ms connect a#1 address 1", "20ms grant a#1")
}

func TestAddressesTakeTurnsWhenEverySlotIsLeased(t *testing.T) {
	s := newScene(t, slots(2))
	s.lease("busy")
	s.host("a").addrs = []outcome{silent, silent, healthy}
	s.start()
	s.lease("a")
	s.expect("connect disconnect close",
		"0s connect a#2 address 0",
		"10s disconnect a#2 address 0", "10s connect a#2 address 1",
		"20s disconnect a#2 address 1", "20s connect a#2 address 2")
}

func TestFailedTryReportsPreferredAddress(t *testing.T) {
	s := newScene(t, func(c *Config) { c.ConnectRetries = 0 })
	s.host("a").addrs = []outcome{{takes: sec, err: errRefused}, {takes: ms, err: errLocal}}
	s.ask("a").failsWith(errRefused)
}

func TestAddressesRaceInAFullPoolAtTheCostOfAnIdleDirectConnection(t *testing.T) {
	s := newScene(t, slots(4))
	s.adoptPunched("punched")
	s.use("x", "y", "z")
	s.host("y").closeTakes = 5 * ms
	s.host("a").addrs = []outcome{silent, healthy}
	s.start()
	s.lease("a")
	s.expect("connect close grant",
		"0s close x#2 evicted", "0s connect a#5 address 0",
		"250ms close y#3 evicted", "255ms connect a#5 address 1", "265ms grant a#5")
}

func TestSlotThatComesTooLateForTheRaceIsFree(t *testing.T) {
	s := newScene(t, slots(2))
	s.use("x")
	s.host("x").closeTakes = 100 * ms
	s.host("a").addrs = []outcome{{takes: 300 * ms, err: errRefused}, {takes: sec}}
	s.ask("a")
	s.run(500 * ms)
	equal(s, "slots", s.Stats().Open, 1)
}

func TestLongListOfDeadAddressesEvictsFewConnections(t *testing.T) {
	s := newScene(t, slots(8))
	s.use("1", "2", "3", "4", "5", "6", "7", "8")
	s.host("a").addrs = append(slices.Repeat([]outcome{silent}, 9), healthy)
	s.start()
	s.lease("a")
	s.expect("grant", "2.26s grant a#9")
	equal(s, "evictions", len(s.lines("close")), crowdedRace)
}

func TestRaceThatNobodyWaitsForEvictsNothing(t *testing.T) {
	s := newScene(t, slots(2))
	s.use("x")
	s.host("a").addrs = []outcome{silent, healthy}
	s.askWithin("a", 100*ms)
	s.run(5 * sec)
	s.expect("close")
}

var hopeless = outcome{err: errLocal, fault: FaultPermanent}

func TestHopelessAddressIsRuledOutWhileTheOthersAreRetried(t *testing.T) {
	s := newScene(t, noBackoff)
	s.host("a").addrs = []outcome{hopeless, refusing}
	s.ask("a").failsWith(errRefused)
	s.expect("connect", "0s connect a#1 address 0", "0s connect a#1 address 1",
		"10ms connect a#2 address 1", "20ms connect a#3 address 1", "30ms connect a#4 address 1")
}

func TestTryWithOnlyHopelessAddressesIsTheLast(t *testing.T) {
	s := newScene(t)
	s.host("a").addrs = []outcome{hopeless, hopeless}
	s.ask("a").failsWith(errLocal)
	s.expect("connect", "0s connect a#1 address 0", "0s connect a#1 address 1")
}
