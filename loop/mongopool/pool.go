package mongopool

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"go.mongodb.org/mongo-driver/v2/event"
	"go.mongodb.org/mongo-driver/v2/mongo/address"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/description"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/mnet"
	"go.mongodb.org/mongo-driver/v2/x/mongo/driver/topology"

	"github.com/berth/berth/loop"
)

const (
	ownPackage = "github.com/berth/berth/loop/mongopool"
	// defaultMaxPoolSize is the driver's.
	defaultMaxPoolSize = 100
)

// A serverPool is the connections to one server, from when the driver finds that server
// usable until it clears its pool: one generation, in the driver's words.
type serverPool struct {
	deployment *deployment
	addr       address.Address
	sessions   *loop.SessionPool[*connection]
	// operations counts the checkouts and leases under way.
	operations atomic.Int64
	// cleared holds the error for checkouts once the pool is cleared.
	cleared atomic.Pointer[error]
	// failedLogin is set while the driver judges that error.
	failedLogin atomic.Pointer[error]
	// interrupted ends when running operations are to fail too.
	interrupted context.Context
	interrupt   context.CancelFunc
}

func (d *deployment) newServerPool(addr address.Address) *serverPool {
	p := &serverPool{deployment: d, addr: addr}
	p.interrupted, p.interrupt = context.WithCancel(context.Background())
	limit := count(d.options.MaxPoolSize, defaultMaxPoolSize)
	if limit == 0 {
		limit = math.MaxInt32 // a pool with a Max has a peer to itself
	}
	p.sessions = loop.NewSessionPool[*connection](d.loop, d.name+"@"+addr.String(), loop.SessionPoolConfig{
		Contact:       loop.Contact{Class: operationClass, Dial: p.login, Follows: []string{d.name}, Max: limit},
		Min:           count(d.options.MinPoolSize, 0),
		MaxConnecting: count(d.options.MaxConnecting, 0),
	})
	return p
}

func count(setting *uint64, otherwise int) int {
	if setting == nil {
		return otherwise
	}
	return int(min(*setting, math.MaxInt32))
}

// clear fails the pool's waiters with cause, and has its connections closed.
func (p *serverPool) clear(cause error, interrupt bool) {
	if login := p.failedLogin.Load(); login != nil {
		cause = *login // that is what they were waiting for
	}
	if p.cleared.CompareAndSwap(nil, &cause) {
		go p.sessions.Close(context.Background())
	}
	if interrupt {
		p.interrupt()
	}
}

// login is the pool's [loop.Contact.Dial].
func (p *serverPool) login(ctx context.Context) (loop.Link, error) {
	d := p.deployment
	c, err := d.connect(ctx, p.addr, d.report)
	if err != nil {
		// The driver decides whether this says something about the server. If so, it clears the pool.
		if own, _ := d.FindServer(description.Server{Addr: p.addr}); own != nil && ctx.Err() == nil && p.cleared.Load() == nil {
			p.failedLogin.Store(&err)
			own.ProcessHandshakeError(err, math.MaxUint64, nil)
			p.failedLogin.Store(nil)
		}
		return loop.Link{}, err
	}
	c.unwatch = context.AfterFunc(p.interrupted, func() { c.socket.Close() })
	link := loop.Link{Conn: c.socket, Session: c}
	if idle := d.options.MaxConnIdleTime; idle != nil {
		link.IdleTimeout = *idle
	}
	return link, nil
}

// A clearedError fails the operations that wait when the driver clears a pool. It retries them.
type clearedError struct {
	addr  address.Address
	cause error
}

func (e clearedError) Error() string {
	return fmt.Sprintf("connection pool for %v was cleared because another operation failed with: %v", e.addr, e.cause)
}

func (clearedError) Retryable() bool { return true }

// HasErrorLabel makes WithTransaction start again.
func (clearedError) HasErrorLabel(label string) bool {
	return label == driver.TransientTransactionError
}

// A server is the driver's, with connections from the loop. A cursor keeps one for its whole
// life, so it holds no pool: that may be cleared and replaced meanwhile.
type server struct {
	*topology.SelectedServer
	deployment *deployment
	addr       address.Address
}

// The driver asks for these at run time, and would do without them in silence.
var (
	_ driver.ErrorProcessor     = server{}
	_ driver.RetryablePoolError = clearedError{}
	_ interface {
		driver.Connector
		driver.Disconnector
		driver.Subscriber
	} = (*deployment)(nil)
)

func (s server) Connection(ctx context.Context) (*mnet.Connection, error) {
	p := s.deployment.pool(s.addr)
	if p == nil {
		return nil, topology.ErrServerClosed
	}
	p.operations.Add(1)
	p.report(event.PoolEvent{Type: event.ConnectionCheckOutStarted})
	c, lease, err := p.sessions.Checkout(ctx)
	if cleared := p.cleared.Load(); cleared != nil {
		if err == nil {
			lease.Close()
		}
		err = *cleared
	}
	if err != nil {
		p.operations.Add(-1)
		failure := event.PoolEvent{Type: event.ConnectionCheckOutFailed, Reason: event.ReasonConnectionErrored, Error: err}
		if wait, ok := err.(*loop.CheckoutError); ok && (wait.Timeout() || errors.Is(wait, context.Canceled)) {
			failure.Reason, failure.Duration = event.ReasonTimedOut, wait.Waited
		}
		p.report(failure)
		return nil, err
	}
	lease.SetCaller(ownPackage, "go.mongodb.org/mongo-driver/v2/mongo", "go.mongodb.org/mongo-driver/v2/x/mongo/driver")
	p.report(event.PoolEvent{Type: event.ConnectionCheckedOut, ConnectionID: c.id, Duration: lease.Waited()})
	return mnet.NewConnection(&leased{Describer: c.wire, Compressor: c.wire, connection: c, lease: lease, pool: p}), nil
}

func (p *serverPool) report(e event.PoolEvent) {
	if p.deployment.options.PoolMonitor != nil {
		reported := e // only this copy goes to the heap
		reported.Address = p.addr.String()
		p.deployment.report(&reported)
	}
}

// leased is one operation's use of a connection.
type leased struct {
	mnet.Describer
	mnet.Compressor
	connection *connection
	lease      *loop.Conn
	pool       *serverPool
	// failed says that a read or write failed, so that a reply may still be on its way.
	failed, closed atomic.Bool
}

func (c *leased) Stale() bool               { return c.pool.cleared.Load() != nil }
func (c *leased) DriverConnectionID() int64 { return c.connection.id }

func (c *leased) Write(ctx context.Context, message []byte) error {
	if c.closed.Load() {
		return topology.ErrConnectionClosed
	}
	return c.note(c.connection.wire.Write(ctx, message))
}

func (c *leased) Read(ctx context.Context) ([]byte, error) {
	if c.closed.Load() {
		return nil, topology.ErrConnectionClosed
	}
	message, err := c.connection.wire.Read(ctx)
	return message, c.note(err)
}

func (c *leased) note(err error) error {
	if err != nil {
		c.failed.Store(true)
	}
	return err
}

func (c *leased) Close() error {
	if c.closed.Swap(true) {
		return nil
	}
	c.pool.operations.Add(-1)
	c.pool.report(event.PoolEvent{Type: event.ConnectionCheckedIn, ConnectionID: c.connection.id})
	if !c.failed.Load() {
		c.lease.Release()
	}
	return c.lease.Close()
}

// closeWait bounds the wait for connections that have been told to close.
const closeWait = time.Second

func closeSoon(sessions *loop.SessionPool[*connection]) {
	ctx, cancel := context.WithTimeout(context.Background(), closeWait)
	defer cancel()
	_ = sessions.Close(ctx) // the loop goes on with it
}
