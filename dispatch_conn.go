package mcp

// This file serves a connection, for every transport that is one stream of
// messages in each direction.

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"sync/atomic"
	"time"
)

// inputGrace is how long requests may still run after the input has ended.
const inputGrace = 10 * time.Second

// ssePrefix marks the sessions of the legacy SSE transport, since some clients
// name theirs in the same header as those of Streamable HTTP.
const ssePrefix = "sse-"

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
	input   connInput
	running workGroup    // calls and batches
	unsent  atomic.Int32 // requests whose replies have not been queued
	pool    workerPool[connCall]

	// Waking a worker costs more than a small call. So on standard input, where it
	// can see what is waiting, the reader answers a request itself if no other is
	// running. The replies to a row of quick ones share a write.
	hasNext func() bool // reports whether a short message has been read ahead; or nil
	own     connCall    // what the reader is about to answer
	slow    bool        // the last of a row was not quick, so the next goes to the pool
	relief  relief
}

// quickCall is the longest that a call may take for the next to wait behind it.
const quickCall = 25 * time.Microsecond

// A connCall is a request with its ticket in connServer.running.
type connCall struct {
	request *request
	ticket  int
	inRow   bool // the reader answers it, and has the next message at hand
}

func (s *Server) newConnServer(ctx context.Context, conn Conn, o origin) *connServer {
	o.ctx = context.WithoutCancel(ctx)
	cs := &connServer{session: s.newSession(), rpc: newRPCConn(ctx, conn, s.limits), origin: o}
	if o.transport == TransportSSE {
		cs.id = ssePrefix + cs.id
	}
	cs.input.held = s.newClaim(&o)
	cs.rpc.output = s.newClaim(&o)
	cs.rpc.holdInput = cs.holdInput
	cs.pool = workerPool[connCall]{run: cs.answer, ended: cs.rpc.ctx.Done(), wake: make(chan struct{})}
	cs.relief.takeOver = cs.read
	cs.inputEnded = make(chan struct{})
	cs.listener.attach(s.traced(cs.rpc, cs.id))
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
	go cs.read()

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

// read receives messages until the input ends, or another goroutine has taken over.
func (cs *connServer) read() {
	cs.rpc.flushPostponed() // by the goroutine that this one takes over from
	defer cs.rpc.flushPostponed()
	for {
		m, err := cs.rpc.read()
		if err != nil {
			cs.endInput(err)
			return
		}
		cs.receiveRead(&m)
		if cs.own.request == nil {
			cs.rpc.flushPostponed()
		} else if relieved := cs.answerOwn(); relieved {
			return
		}
	}
}

// answerOwn reports whether it took so long that another goroutine reads now.
func (cs *connServer) answerOwn() (relieved bool) {
	job := cs.own
	cs.own = connCall{}
	began := time.Now()
	if cs.relief.during(func() { cs.answer(job) }) {
		return true
	}
	cs.slow = job.inRow && time.Since(began) > quickCall
	return false
}

func (cs *connServer) endInput(err error) {
	_ = cs.holdInput(0) // giving up cannot fail

	// Only a byte stream can end in one direction and go on in the other.
	if !errors.Is(err, io.EOF) || cs.origin.transport != TransportStdio {
		cs.rpc.cancel(err)
	}
	close(cs.inputEnded)
}

// receive takes one message, and its claim. It runs no handler and waits for no reply.
func (cs *connServer) receive(m *message, o *origin, held claim) {
	s := cs.server
	s.trace(false, cs.id, m.data)
	var refusal []byte
	started := false
	switch {
	case m.fault != nil:
		s.logPaced(slog.LevelInfo, "message refused", "session", cs.id, "error", m.fault.Message)
		if m.isReply {
			cs.accept(m) // which fails its question
		}
		if !m.silent {
			refusal = m.refusal(cs.currentRevision())
		}
	case m.batch != nil:
		refusal, started = cs.startBatch(m, o, held)
	case m.isRequest():
		refusal, started = cs.start(m, o, held)
	default:
		s.accept(m, o, cs.session, "")
	}
	if !started {
		held.release()
	}
	if refusal != nil {
		s.trace(true, cs.id, refusal)
		_ = cs.rpc.post(cs.rpc.ctx, refusal) // a failure ends the connection
	}
}

// start has a request answered, or returns its refusal.
func (cs *connServer) start(m *message, o *origin, held claim) (refusal []byte, started bool) {
	ticket, ok := cs.running.enter(nil)
	if !ok {
		return appendError(nil, m.id, errShuttingDown), false
	}
	r := cs.server.newRequest(m, o, cs.session, cs.rpc)
	if err := r.admit(); err != nil {
		cs.running.leave(ticket)
		return r.refusal(err), false
	}
	r.held = held
	alone := cs.unsent.Add(1) == 1
	switch {
	case cs.hasNext == nil: // on legacy SSE several goroutines may be here
		cs.pool.add(connCall{r, ticket, false})
	case alone && !cs.slow:
		cs.own = connCall{r, ticket, cs.hasNext()}
	default:
		cs.slow = false
		cs.pool.add(connCall{r, ticket, false})
	}
	return nil, true
}

func (cs *connServer) startBatch(m *message, o *origin, held claim) (refusal []byte, started bool) {
	ticket, ok := cs.running.enter(nil)
	if !ok {
		return appendError(nil, cs.currentRevision().unknownID(), errShuttingDown), false
	}
	b, fault := cs.server.admitBatch(m, cs.currentRevision(), o, cs.session, cs.rpc)
	switch {
	case fault != nil:
		refusal = appendError(nil, cs.currentRevision().unknownID(), fault)
	case !b.hasWork():
		// No limit counts this batch, so it gets no goroutine.
		b.finish(cs.server.limits, func(reply []byte) { refusal = reply })
	default:
		go func() {
			defer cs.running.leave(ticket)
			defer held.release()
			cs.answerBatch(b, &held)
		}()
		return nil, true
	}
	cs.running.leave(ticket)
	return refusal, false
}

// answerBatch waits for room before and after, as answer does.
func (cs *connServer) answerBatch(b *batch, held *claim) {
	_ = cs.rpc.awaitRoom(cs.rpc.ctx)
	b.run(held)
	open := cs.rpc.awaitRoom(cs.rpc.ctx) == nil
	b.finish(cs.server.limits, func(reply []byte) {
		if open && reply != nil && cs.push(reply) {
			cs.rpc.flush()
		}
	})
}

// answer serves a request, on a worker of the pool or on the reader.
func (cs *connServer) answer(job connCall) {
	r := job.request
	defer cs.running.leave(job.ticket)
	defer r.release()

	// While the peer is behind with reading, running more would only pile up
	// replies. If it has gone, no reply is due.
	if cs.rpc.awaitRoom(&r.inv) != nil {
		r.inv.cancel(errCallerCancelled)
	}
	r.serve(func(reply []byte, failure error) {
		mustFlush := cs.queueReply(job, reply, failure)

		// Replies that are about to be ready can share this one's write.
		others := cs.unsent.Add(-1)
		switch {
		case mustFlush && others > 0:
			cs.rpc.flushAfterOthers()
		case mustFlush:
			cs.rpc.flush()
		}
	})
}

// queueReply reports whether the caller must flush the connection.
func (cs *connServer) queueReply(job connCall, reply []byte, failure error) (mustFlush bool) {
	r := job.request

	// The request keeps its place until there is room for its reply, and no longer:
	// the first bounds memory, and the second lets the client use every place.
	err := cs.rpc.awaitRoom(cs.rpc.ctx)
	cs.leave(r)
	switch {
	case err != nil || len(reply) == 0:
		return cs.push() // earlier replies may be waiting for this one
	case r.method.stream && failure == nil:
		// A server that ends a subscription both answers and cancels its request.
		return cs.push(reply, encodeCancel(r.inv.requestID))
	case job.inRow:
		cs.server.trace(true, cs.id, reply)
		return cs.rpc.postpone(reply)
	}
	return cs.push(reply)
}

// push queues messages, and reports whether the caller must flush the connection.
func (cs *connServer) push(msgs ...[]byte) (mustFlush bool) {
	for _, msg := range msgs {
		cs.server.trace(true, cs.id, msg)
	}
	return cs.rpc.push(msgs...)
}

// refusal returns the reply to an unacceptable message.
func (m *message) refusal(r revision) []byte {
	if m.id == nil || m.isReply {
		return appendError(nil, r.unknownID(), m.fault)
	}
	return appendError(nil, m.id, m.fault)
}
