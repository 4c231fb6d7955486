package netpoll

import "golang.org/x/sys/unix"

// maxDiscardReads bounds the work that a peer which keeps sending can cause.
const maxDiscardReads = 256

// Unsent returns how much of what was written to a TCP socket the other end has
// yet to acknowledge. It is 0 if the system cannot say, as OpenBSD never can.
func Unsent(fd int) int {
	n, err := sendQueueLength(fd)
	if err != nil {
		return 0
	}
	return n
}

// DiscardInput drops what a stream socket has received, up to 4 MiB, since closing
// over unread input resets the connection. It never blocks. It reports whether the
// stream has ended, by a hang-up or an error.
func DiscardInput(fd int) (ended bool) {
	// Most sockets have nothing, and are spared the large buffer.
	if n, err := Peek(fd); n == 0 {
		return err != unix.EAGAIN
	}
	chunk := make([]byte, 16<<10)
	for range maxDiscardReads {
		n, _, err := unix.Recvfrom(fd, chunk, unix.MSG_DONTWAIT)
		if n <= 0 && err != unix.EINTR {
			return err != unix.EAGAIN
		}
	}
	return false
}
