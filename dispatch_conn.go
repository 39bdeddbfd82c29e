package mcp

// This file serves a connection, for every transport that is one stream of
// messages in each direction.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync/atomic"
	"time"
)

// inputGrace is how long requests may still run after the input has ended.
const inputGrace = 10 * time.Second

// Serve serves one client, of either era, over c, and closes it. When the input
// ends, requests already read have ten seconds to finish and be answered, and
// Serve returns nil, as it does after [Server.Shutdown]. When ctx ends it
// cancels them and returns ctx's error. Handlers see ctx's values.
func (s *Server) Serve(ctx context.Context, c Conn) error {
	return s.newConnServer(ctx, c, origin{transport: TransportStdio}).serve(ctx)
}

// A connServer is a session on a connection.
type connServer struct {
	*session
	rpc     *rpcConn
	origin  origin
	running taskGroup // calls and batches
	unsent  atomic.Int32
	pool    taskPool[connCall]
}

// A connCall is a call with its ticket in connServer.running.
type connCall struct {
	*call
	running int
}

func (s *Server) newConnServer(ctx context.Context, conn Conn, o origin) *connServer {
	o.ctx = context.WithoutCancel(ctx)
	cs := &connServer{session: s.newSession(), rpc: newRPCConn(ctx, conn, s.limits), origin: o}
	cs.pool = taskPool[connCall]{run: cs.answer, ended: cs.rpc.ctx.Done(), wake: make(chan struct{})}
	cs.inputEnded = make(chan struct{})
	cs.listener.attach(cs.rpc)
	return cs
}

func (cs *connServer) abort(cause error) { cs.rpc.cancel(cause) }

func (cs *connServer) serve(ctx context.Context) (err error) {
	s := cs.server
	defer cs.rpc.close(ErrClosed)
	ticket, ok := s.work.enter(cs)
	if !ok {
		return ErrClosed
	}
	defer s.work.leave(ticket)
	defer cs.rpc.close(ErrClosed) // before Shutdown may return
	defer cs.close()
	if err := s.Start(ctx); err != nil {
		return err
	}
	go func() {
		err := cs.rpc.read(func(m *message) { cs.receive(m, &cs.origin) })
		// Only a byte stream can end in one direction and go on in the other.
		if !errors.Is(err, io.EOF) || cs.origin.transport != TransportStdio {
			cs.rpc.cancel(err)
		}
		close(cs.inputEnded)
	}()

	live, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(cs.rpc.ctx, cancel)()
	select {
	case <-live.Done():
	case <-cs.inputEnded:
	case <-s.serving.Done():
	}
	idle := cs.running.close()
	select {
	case <-live.Done():
	case <-idle:
	case <-cs.inputEnded:
		grace, cancel := context.WithTimeout(live, inputGrace)
		defer cancel()
		if !await(grace, idle) && live.Err() == nil {
			cs.cancelCalls(rpcErrorf(CodeInternalError, "the call was still running %v after the input ended", inputGrace))
			awaitFor(time.Second, idle)
		}
	}
	_ = cs.rpc.drain(live) // the cause of a failure is read below
	if err := context.Cause(cs.rpc.ctx); err != nil && !errors.Is(err, io.EOF) && s.serving.Err() == nil {
		s.log.Debug("connection lost", "session", cs.id, "error", err)
		return cmp.Or(ctx.Err(), err)
	}
	return ctx.Err()
}

// receive takes one message. It runs no handler and waits for no reply.
func (cs *connServer) receive(m *message, o *origin) {
	var refusal []byte
	switch {
	case m.isReply && (m.fault == nil || m.id != nil), m.fault == nil && m.id == nil && m.batch == nil:
		cs.accept(m)
	case m.fault != nil:
		cs.server.log.Info("message refused", "session", cs.id, "error", m.fault.Message)
		refusal = m.refusal(cs.currentRevision())
	case m.batch != nil:
		refusal = cs.startBatch(m, o)
	default:
		refusal = cs.start(m, o)
	}
	if refusal != nil {
		_ = cs.rpc.post(cs.rpc.ctx, refusal) // a failure ends the connection
	}
}

// start has a request answered, or returns its refusal.
func (cs *connServer) start(m *message, o *origin) (refusal []byte) {
	ticket, ok := cs.running.enter(nil)
	if !ok {
		return appendError(nil, m.id, errShuttingDown)
	}
	c := cs.server.newCall(m, o, cs.session, cs.rpc)
	if err := c.admit(); err != nil {
		cs.running.leave(ticket)
		return c.refusal(err)
	}
	cs.unsent.Add(1)
	cs.pool.add(connCall{c, ticket})
	return nil
}

func (cs *connServer) startBatch(m *message, o *origin) (refusal []byte) {
	ticket, ok := cs.running.enter(nil)
	if !ok {
		return appendError(nil, cs.currentRevision().unknownID(), errShuttingDown)
	}
	b, fault := cs.server.admitBatch(m, cs.currentRevision(), o, cs.session, cs.rpc)
	switch {
	case fault != nil:
		refusal = appendError(nil, cs.currentRevision().unknownID(), fault)
	case !slices.ContainsFunc(b.calls, func(c *call) bool { return c != nil }):
		// No limit counts this batch, so it gets no goroutine.
		b.finish(cs.server.limits, func(reply []byte) { refusal = reply })
	default:
		go func() {
			defer cs.running.leave(ticket)
			b.run()
			open := cs.rpc.awaitRoom(cs.rpc.ctx) == nil // as in answer
			b.finish(cs.server.limits, func(reply []byte) {
				if open && reply != nil && cs.rpc.push(reply) {
					cs.rpc.flush()
				}
			})
		}()
		return nil
	}
	cs.running.leave(ticket)
	return refusal
}

func (cs *connServer) answer(job connCall) {
	c := job.call
	defer cs.running.leave(job.running)
	defer c.release()
	reply := newBuffer()
	var failure error
	reply.b, failure = c.serve(reply.b)
	// The call keeps its place until there is room for its reply, and no longer:
	// the first bounds memory, and the second lets the client use every place.
	open := cs.rpc.awaitRoom(cs.rpc.ctx) == nil
	cs.leave(c)
	mustFlush := open && len(reply.b) > 0 && cs.rpc.push(reply.b)
	if open && len(reply.b) > 0 && c.req.Method == methodListen && failure == nil {
		// A server that ends a subscription both answers and cancels its request.
		mustFlush = cs.rpc.push(encodeCancel(c.id)) || mustFlush
	}
	reply.free()
	switch others := cs.unsent.Add(-1); {
	case mustFlush && others > 0:
		cs.rpc.flushAfterOthers()
	case mustFlush:
		cs.rpc.flush()
	}
}
