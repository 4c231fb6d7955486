package sqlpool_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
)

// serverWithRoom returns a fakeDB's before for a server that refuses further sessions with text.
func serverWithRoom(room int32, text string) func(context.Context, *fakeConn, string) error {
	var sessions atomic.Int32
	return func(_ context.Context, _ *fakeConn, call string) error {
		if call == "goodbye" {
			sessions.Add(-1)
		} else if call == "login" && sessions.Add(1) > room {
			sessions.Add(-1)
			return errors.New(text)
		}
		return nil
	}
}

func TestIdleSessionsMakeRoomOnAFullServer(t *testing.T) {
	const room = 5
	for text, makesRoom := range map[string]bool{
		"Error 1040: Too many connections":                          true,
		"FATAL: sorry, too many clients already (SQLSTATE 53300)":   true,
		`FATAL: too many connections for role "b" (SQLSTATE 53300)`: false,
		"wrong password": false,
	} {
		t.Run(text, func(t *testing.T) {
			l, server := startLoop(t, 20), serverWithRoom(room, text)
			early := &fakeDB{name: "a", before: server}
			hold(t, early.openIn(t, l), room)()
			err := (&fakeDB{name: "b", before: server}).openIn(t, l).Ping()
			if closed := early.count("goodbye"); (err == nil) != makesRoom || (closed == 1) != makesRoom || closed > 1 {
				t.Errorf("got %v, and %d idle sessions were closed", err, closed)
			}
		})
	}
}

func TestServerThatStaysFullCostsOthersFewSessions(t *testing.T) {
	l, other := startLoop(t, 40), &fakeDB{name: "a"}
	hold(t, other.openIn(t, l), 30)()
	db := (&fakeDB{name: "b", before: serverWithRoom(0, "too many connections")}).openIn(t, l)
	for range 5 {
		if err := db.Ping(); err == nil || !strings.Contains(err.Error(), "too many") {
			t.Fatalf("got %v", err)
		}
	}
	// One series closes 7. A loaded machine may take long enough for a second.
	if closed := other.count("goodbye"); closed > 14 {
		t.Errorf("%d sessions were closed", closed)
	}
}
