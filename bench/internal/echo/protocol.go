// Package echo runs TCP echo servers in a child process, where their descriptors
// do not count against the process under test, and checks what they send back.
package echo

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"time"
)

// Conduct is how a request tells the server to treat it. With the choice on the
// client's side, one seed decides the faults at both ends.
type Conduct uint8

const (
	// Answer replies in full.
	Answer Conduct = iota
	// AnswerAndHangUp replies in full and then ends its side of the connection.
	AnswerAndHangUp
	// Stall sends half of the reply and no more.
	Stall
	// StaySilent sends nothing.
	StaySilent
	// Reset resets the connection.
	Reset
)

// A Request is one message to a server.
type Request struct {
	// Peer is whom the sender thinks it is talking to. A server takes the name
	// in a connection's first request as its own, and signs every reply with it.
	Peer  uint32
	Nonce uint64
	// Delay is how long the server waits before it acts.
	Delay   time.Duration
	Conduct Conduct
}

// ErrCrossed says that a reply came from another peer or belongs to another request.
var ErrCrossed = errors.New("the reply does not match")

type frame [4 + 8 + 8 + 1]byte

func (r Request) encode() (f frame) {
	binary.BigEndian.PutUint32(f[0:], r.Peer)
	binary.BigEndian.PutUint64(f[4:], r.Nonce)
	binary.BigEndian.PutUint64(f[12:], uint64(r.Delay))
	f[20] = byte(r.Conduct)
	return f
}

func receive(conn io.Reader) (Request, error) {
	var f frame
	_, err := io.ReadFull(conn, f[:])
	return Request{
		Peer: binary.BigEndian.Uint32(f[0:]), Nonce: binary.BigEndian.Uint64(f[4:]),
		Delay: time.Duration(binary.BigEndian.Uint64(f[12:])), Conduct: Conduct(f[20]),
	}, err
}

// Send writes r and does not wait for the reply.
func (r Request) Send(conn io.Writer) error {
	f := r.encode()
	_, err := conn.Write(f[:])
	return err
}

// Exchange sends r and checks the reply.
func (r Request) Exchange(conn io.ReadWriter) error {
	if err := r.Send(conn); err != nil {
		return err
	}
	reply, err := receive(conn)
	if err == nil && reply != r {
		return fmt.Errorf("%w: sent nonce %x to peer %d, got nonce %x from peer %d", ErrCrossed, r.Nonce, r.Peer, reply.Nonce, reply.Peer)
	}
	return err
}
