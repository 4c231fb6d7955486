package loop

import (
	"errors"
	"fmt"
	"net"
	"syscall"

	"github.com/berth/berth/loop/internal/sock"
	"github.com/berth/berth/netpoll"
)

func (r *reactor) adopt(c *connection, ck *checkout) {
	if err := r.takeAdopted(c, ck.adoption.socket); err != nil {
		r.pool.TryFailed(c.pooled, err, socketFault(err))
		r.answer(ck, nil, fmt.Errorf("berth: cannot adopt the link: %w", err))
		return
	}
	r.establish(c, ck.adoption.link)
	r.answer(ck, nil, nil)
}

// takeAdopted makes s, which was made elsewhere, the socket of c.
func (r *reactor) takeAdopted(c *connection, s *sock.Socket) (err error) {
	c.token = r.newToken(c)
	if s.HasDescriptor() && !s.Control(func(fd int) { err = r.watchAdopted(fd, c.token) }) {
		err = net.ErrClosed
	}
	if err != nil {
		delete(r.targets, c.token)
		return err
	}
	s.SetOwner(&c.leaseView)
	s.Tune(r.keepAlive)
	c.socket = s
	return nil
}

func (r *reactor) watchAdopted(fd int, token netpoll.Token) error {
	err := r.poller.Add(fd, token, netpoll.Hangup)
	if errors.Is(err, syscall.EEXIST) {
		return errors.New("its socket is already in the pool")
	}
	return err
}
