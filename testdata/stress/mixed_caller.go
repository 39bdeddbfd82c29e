package main

// This file is a client whose connections can be cut.

import (
	"context"
	"encoding/json"
	"math/rand/v2"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

// noticeTime is how long after a cut a new call may still run into it.
const noticeTime = time.Second

type caller struct {
	wire     wire
	at       endpoint
	sockets  *http.Transport
	client   atomic.Pointer[mcp.Client]
	answered atomic.Int64

	mu    sync.Mutex
	conns []*net.TCPConn // dialled since the last cut
	cutAt time.Time
}

func newCaller(w wire, at endpoint) *caller {
	c := &caller{wire: w, at: at}
	c.sockets = newSockets(func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := dialTCP(ctx, network, address)
		if err == nil {
			c.mu.Lock()
			defer c.mu.Unlock()
			c.conns = append(c.conns, conn.(*net.TCPConn))
		}
		return conn, err
	})
	c.client.Store(c.connect())
	return c
}

func (c *caller) connect() *mcp.Client {
	t := c.wire.to(c.at, c.sockets)
	if c.wire.transport != mcp.TransportStreamable { // which ties a reply to its request by itself
		t = countReplies(t)
	}
	client := c.wire.connect(t, mcp.ClientOptions{})
	client.OnProgress(noteProgress)
	return client
}

// disconnect closes or resets every socket, or else replaces the client.
func (c *caller) disconnect() {
	how := rand.N(3)
	if how == 0 {
		fresh := c.connect()
		c.mu.Lock()
		c.cutAt = time.Now()
		c.mu.Unlock()
		check(c.client.Swap(fresh).Close())
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, conn := range c.conns { // some are closed already
		if how == 1 {
			_ = conn.SetLinger(0)
		}
		_ = conn.Close()
	}
	c.conns, c.cutAt = nil, time.Now()
}

// disturbed reports whether a call that began at start may have met a cut.
func (c *caller) disturbed(start time.Time) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return start.Before(c.cutAt.Add(noticeTime))
}

func (c *caller) close() {
	check(c.client.Load().Close())
	c.sockets.CloseIdleConnections()
}

// countReplies fails on a second reply to a request, which a client would hide.
func countReplies(t mcp.Transport) mcp.Transport {
	return transportFunc(func(ctx context.Context) (mcp.Conn, error) {
		conn, err := t.Dial(ctx)
		if err != nil {
			return nil, err
		}
		return countingConn{conn, map[int]bool{}}, nil
	})
}

type countingConn struct {
	mcp.Conn
	replied map[int]bool
}

func (c countingConn) Read(ctx context.Context) ([]byte, error) {
	data, err := c.Conn.Read(ctx)
	var m struct {
		ID     int
		Method string
	}
	if err == nil && json.Unmarshal(data, &m) == nil && m.Method == "" {
		require(!c.replied[m.ID], "a second reply: %s", data)
		c.replied[m.ID] = true
	}
	return data, err
}
