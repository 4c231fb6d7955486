package echo

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

const (
	childVariable = "BERTH_ECHO_CHILD"
	// firstInherited is where os/exec puts a child's extra files.
	firstInherited = 3
)

// ServeIfChild never returns in a process that [Start] made, and does nothing in
// any other. Call it first in main or TestMain.
func ServeIfChild() {
	if os.Getenv(childVariable) == "" {
		return
	}
	for i := range Ports {
		file := os.NewFile(uintptr(firstInherited+i), "listener")
		ln, err := net.FileListener(file)
		exitOn(err)
		file.Close()
		go accept(ln)
	}
	// The parent holds the other end, so this returns however the parent dies.
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(0)
}

func exitOn(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, "echo server:", err)
		os.Exit(1)
	}
}

func accept(ln net.Listener) {
	for {
		conn, err := ln.Accept()
		exitOn(err)
		go serve(conn.(*net.TCPConn))
	}
}

func serve(conn *net.TCPConn) {
	// Answering the client's FIN with a reset spares it TIME_WAIT, in which a few
	// seconds of evictions would hold every ephemeral port for a minute.
	_ = conn.SetLinger(0)
	defer conn.Close()

	req, err := receive(conn)
	for name := req.Peer; err == nil; req, err = receive(conn) {
		time.Sleep(req.Delay)
		req.Peer = name
		// A failed write shows in the next read.
		switch reply := req.encode(); req.Conduct {
		case Answer:
			_, _ = conn.Write(reply[:])
		case AnswerAndHangUp:
			_, _ = conn.Write(reply[:])
			_ = conn.CloseWrite()
		case Stall:
			_, _ = conn.Write(reply[:len(reply)/2])
		case Reset:
			return
		}
	}
}
