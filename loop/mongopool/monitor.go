package mongopool

import (
	"context"
	"encoding/binary"
	"io"
	"net"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/address"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/wiremessage"

	"github.com/berth/berth/loop"
)

// A relay is what one of the driver's monitors takes for its socket. It passes each heartbeat
// to a leased connection. So between heartbeats that connection can be evicted, and the
// driver sees no network error, after which it would clear the server's pool.
type relay struct {
	// Conn is the driver's end of a pipe.
	net.Conn
	// sessions is the relay's own, as a server takes a client's first message only once on a connection.
	sessions *loop.SessionPool[*connection]
	life     context.Context
	end      context.CancelCauseFunc
}

// dialMonitor is the topology's dialer.
func (d *deployment) dialMonitor(ctx context.Context, _, addr string) (net.Conn, error) {
	dial := func(ctx context.Context) (loop.Link, error) {
		c, err := d.connect(ctx, address.Address(addr), func(*event.PoolEvent) {}, noHandshake)
		if err != nil {
			return loop.Link{}, err
		}
		return loop.Link{Conn: c.socket, Session: c}, nil
	}
	// The prefix keeps the name from matching the patterns of the operations' class.
	r := &relay{sessions: loop.NewSessionPool[*connection](d.loop, "monitor "+d.name+"@"+addr, loop.SessionPoolConfig{
		Contact: loop.Contact{Class: monitorClass, Dial: dial, Max: 1},
	})}
	// Connecting now keeps the dial out of the first round trip that the driver measures.
	c, lease, err := r.sessions.Checkout(ctx)
	if err != nil {
		closeSoon(r.sessions)
		return nil, err
	}
	r.life, r.end = context.WithCancelCause(context.Background())
	var far net.Conn
	r.Conn, far = net.Pipe()
	go func() {
		r.end(r.serve(far, c, lease))
		far.Close()
	}()
	return r, nil
}

// serve relays heartbeats until one fails. The first goes over c.
func (r *relay) serve(monitor net.Conn, c *connection, lease *loop.Conn) error {
	defer lease.Close()
	for first := true; ; first = false {
		request, err := readMessage(monitor)
		if err != nil {
			return err
		}
		if !first {
			if c, lease, err = r.sessions.Checkout(r.life); err != nil {
				return err
			}
		}
		if err := r.exchange(monitor, request, c, lease); err != nil {
			return err
		}
	}
}

// exchange passes on one request and its replies, of which there are many if the monitor streams.
func (r *relay) exchange(monitor io.Writer, request []byte, c *connection, lease *loop.Conn) error {
	defer lease.Close()
	lease.ExpectLong()
	if err := c.wire.Write(r.life, request); err != nil {
		return err
	}
	for more := true; more; {
		reply, err := c.wire.Read(r.life)
		if err != nil {
			return err
		}
		if more = wiremessage.IsMsgMoreToCome(reply); !more {
			lease.Release()
		}
		if _, err := monitor.Write(reply); err != nil {
			return err
		}
	}
	return nil
}

// readMessage reads a message of the driver's, which starts with its own length.
func readMessage(r io.Reader) ([]byte, error) {
	var length [4]byte
	if _, err := io.ReadFull(r, length[:]); err != nil {
		return nil, err
	}
	message := make([]byte, binary.LittleEndian.Uint32(length[:]))
	_, err := io.ReadFull(r, message[copy(message, length[:]):])
	return message, err
}

// Read reports why the relay ended, where the pipe would say only that it did.
func (r *relay) Read(p []byte) (int, error) {
	n, err := r.Conn.Read(p)
	if err == io.EOF {
		err = context.Cause(r.life)
	}
	return n, err
}

func (r *relay) Close() error {
	r.end(net.ErrClosed)
	err := r.Conn.Close()
	closeSoon(r.sessions)
	return err
}
