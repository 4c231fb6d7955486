package pool

import "testing"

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

func TestAddressesTakeTurnsWhenNoSlotIsFree(t *testing.T) {
	s := newScene(t, slots(2))
	s.use("idle")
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
