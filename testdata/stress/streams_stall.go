package main

// This file makes readers stall, and watches the server's writes to them. Both
// ends have small socket buffers: the kernel's defaults would swallow every
// update, and no write would ever block.

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

const socketBuffer = 4 << 10

// A readGate stops the reading of the connections that it dials.
type readGate struct {
	shut   atomic.Bool
	opened chan struct{}
}

func (g *readGate) dial(ctx context.Context, network, address string) (net.Conn, error) {
	dialer := net.Dialer{Control: func(_, _ string, raw syscall.RawConn) error {
		return raw.Control(func(fd uintptr) {
			check(syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, syscall.SO_RCVBUF, socketBuffer))
		})
	}}
	conn, err := dialer.DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	return gatedConn{conn, g}, nil
}

type gatedConn struct {
	net.Conn
	gate *readGate
}

func (c gatedConn) Read(p []byte) (int, error) {
	if c.gate.shut.Load() {
		<-c.gate.opened
	}
	return c.Conn.Read(p)
}

// A stall is a write of the server's that has blocked.
type stall struct {
	Blocked time.Duration
	Dropped bool // the server has given up on the write, and closed the socket
}

type writeWatch struct {
	mu    sync.Mutex
	conns []*watchedConn
}

func (w *writeWatch) stalls() (stalls []stall) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range w.conns {
		if c.gaveUp > 0 {
			stalls = append(stalls, stall{c.gaveUp, c.closed})
		} else if !c.writing.IsZero() && since(c.writing) > 20*time.Millisecond {
			stalls = append(stalls, stall{Blocked: since(c.writing)})
		}
	}
	return stalls
}

func (w *writeWatch) listener(l net.Listener) net.Listener { return watchedListener{l, w} }

type watchedListener struct {
	net.Listener
	watch *writeWatch
}

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	check(conn.(*net.TCPConn).SetWriteBuffer(socketBuffer))
	c := &watchedConn{Conn: conn, mu: &l.watch.mu}
	c.locked(func() { l.watch.conns = append(l.watch.conns, c) })
	return c, nil
}

type watchedConn struct {
	net.Conn
	mu      *sync.Mutex
	writing time.Time
	gaveUp  time.Duration // after so long
	closed  bool
}

func (c *watchedConn) locked(fn func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	fn()
}

func (c *watchedConn) Write(p []byte) (int, error) {
	start := time.Now()
	c.locked(func() { c.writing = start })
	n, err := c.Conn.Write(p)
	c.locked(func() {
		if c.writing = (time.Time{}); errors.Is(err, net.ErrClosed) || errors.Is(err, os.ErrDeadlineExceeded) {
			c.gaveUp = max(c.gaveUp, since(start))
		}
	})
	return n, err
}

func (c *watchedConn) Close() error {
	c.locked(func() { c.closed = true })
	return c.Conn.Close()
}
