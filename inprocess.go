package mcp

// This file connects a client to a server in the same program.

import (
	"bytes"
	"context"
	"io"
	"net/http"
)

// InProcess returns a transport to s that needs no socket or process. Messages
// are encoded as on any other, so a test sees what a real client would.
func InProcess(s *Server) Transport { return InProcessAs(s, Principal{}, nil) }

// InProcessAs is [InProcess] for a caller whose [Binding] has the principal and
// the header, as if [HTTPOptions.Authenticate] had accepted it. With [Answers],
// it lets a test call a handler as any user.
func InProcessAs(s *Server, p Principal, header http.Header) Transport {
	o := &origin{transport: TransportInProcess, principal: p}
	if header != nil {
		o.header = http.Header{}
		copyHeader(o.header, header)
	}
	return inProcess{s, o}
}

type inProcess struct {
	server *Server
	origin *origin
}

func (t inProcess) Dial(ctx context.Context) (Conn, error) {
	if err := t.server.Start(ctx); err != nil {
		return nil, err
	}
	up, down := make(chan []byte), make(chan []byte)
	open, hangUp := context.WithCancel(context.Background())
	served := make(chan struct{})
	server := t.server.newConnServer(context.Background(), &pipeConn{up, down, open, hangUp}, *t.origin)
	go func() {
		defer close(served)
		_ = server.serve(context.Background()) // the client sees the connection end
	}()
	closeBoth := func() {
		hangUp()
		<-served
	}
	return &pipeConn{down, up, open, closeBoth}, nil
}

// A pipeConn is one end of a pair of channels.
type pipeConn struct {
	in     <-chan []byte
	out    chan<- []byte
	open   context.Context
	hangUp func()
}

func (c *pipeConn) Read(context.Context) ([]byte, error) {
	select {
	case msg := <-c.in:
		return msg, nil
	case <-c.open.Done():
		return nil, io.EOF
	}
}

func (c *pipeConn) Write(_ context.Context, msg []byte) error {
	select {
	case c.out <- bytes.Clone(msg):
		return nil
	case <-c.open.Done():
		return io.EOF
	}
}

func (c *pipeConn) Close() error {
	c.hangUp()
	return nil
}
