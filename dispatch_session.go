package mcp

// This file is a session: what the server keeps for one connection, or for one
// Mcp-Session-Id. An idle one holds no goroutine.

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
)

type session struct {
	server     *Server
	id         string
	level      atomic.Int32 // a slog.Level
	listener   listener
	asked      pending[chan *message]
	inputEnded chan struct{} // closed when no answer can come any more; nil over HTTP

	mu                   sync.Mutex
	revision             revision // "" until initialize
	client, capabilities []byte
	handshake            chan struct{}    // open while initialize runs
	calls                map[string]*call // by id; nil while there are none
	listens              int              // how many of them are subscriptions/listen
	closed               bool
	closers              []func()
}

func (s *Server) newSession() *session { return &session{server: s, id: rand.Text()} }

func (s *session) currentRevision() revision {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.revision
}

// describe gives a call what the handshake settled.
func (s *session) describe(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	c.revision, c.client, c.capabilities, c.handshake = s.revision, s.client, s.capabilities, s.handshake
}

// spareCalls is how many pings may pass Limits.Calls, lest a busy server look dead.
const spareCalls = 8

// enter counts a call in. The requests that change the session do so here, in
// the order of arrival, for the sake of those sent right behind them.
func (s *session) enter(c *call) *Error {
	s.mu.Lock()
	defer s.mu.Unlock()
	key := idKey(c.id)
	limits, listens, running := s.server.limits, c.req.Method == methodListen, len(s.calls)-s.listens
	if c.req.Method == methodPing {
		running -= spareCalls
	}
	switch {
	case s.closed:
		return rpcErrorf(codeInvalidRequest, "the session has ended")
	case listens && s.listens > limits.Subscriptions: // one more listens to the lists
		return errTooManySubscriptions(limits.Subscriptions)
	case !listens && running >= limits.Calls:
		return rpcErrorf(CodeInternalError, "too many calls in flight: the limit is %d (Limits.Calls)", limits.Calls)
	case s.calls[key] != nil:
		return rpcErrorf(codeInvalidRequest, "a request with this id is still running")
	case c.req.Method == methodInitialize && s.revision != "":
		return rpcErrorf(codeInvalidRequest, "the session is already initialized")
	case c.req.Method == methodInitialize:
		s.revision, s.client, s.capabilities = c.revision, bytes.Clone(c.client), bytes.Clone(c.capabilities)
		s.handshake = make(chan struct{})
	case listens:
		s.listens++
	case c.req.Method == methodSetLevel:
		if level, err := parseLogLevel(jsonGet(c.req.scanned, "level")); err == nil {
			s.level.Store(int32(level))
		}
	}
	if s.calls == nil {
		s.calls = map[string]*call{}
	}
	s.calls[key] = c
	return nil
}

// leave frees a call's id and its place, just before its reply is queued.
func (s *session) leave(c *call) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if delete(s.calls, idKey(c.id)); c.req.Method == methodListen {
		s.listens--
	}
	if c.req.Method != methodInitialize {
		return
	}
	if s.revision != "" && !s.closed {
		s.server.hub.listen(&s.listener, featureAll)
	}
	if len(s.calls) == 0 {
		s.calls = nil // many sessions never make another call
	}
}

// settle ends the handshake, and forgets it if it failed.
func (s *session) settle(ok bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !ok {
		s.revision = ""
	}
	close(s.handshake)
	s.handshake = nil
}

// accept takes a notification or a reply.
func (s *session) accept(m *message) {
	switch {
	case m.isReply:
		if reply := s.asked.take(m.id); reply != nil {
			*reply <- m
		}
	case m.method == noteCancelled:
		s.mu.Lock()
		c := s.calls[idKey(jsonGet(m.params, "requestId"))]
		s.mu.Unlock()
		if c != nil && c.req.Method != methodInitialize {
			c.cancel(errCallerCancelled)
		}
	}
}

// askNow puts a question to a session's client, ahead of the call's reply, and
// waits for the answer.
func (c *call) askNow(ctx context.Context, q question) ([]byte, error) {
	if err := c.checkAskable(q); err != nil { // so there is a session
		return nil, err
	}
	s, limit := c.session, c.server.limits.AnswerTimeout
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %v (Limits.AnswerTimeout): %w", limit, context.DeadlineExceeded))
	defer cancel()
	reply := make(chan *message, 1)
	id := s.asked.add(&reply)
	defer s.asked.take(id)
	if err := c.send(encodeRequest(id, q.method, c.revision.question(q.method, q.params))); err != nil {
		return nil, err
	}
	select {
	case m := <-reply:
		return m.outcome()
	case <-ctx.Done():
		_ = c.out.send(encodeCancel(id)) // a courtesy, even if the call is over
		return nil, context.Cause(ctx)
	case <-s.inputEnded:
		if len(reply) > 0 {
			return (<-reply).outcome()
		}
		return nil, errors.New("the client's input ended before it answered")
	}
}

// cancelCalls cancels what is running.
func (s *session) cancelCalls(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range s.calls {
		c.cancel(cause)
	}
}

// atClose has fn run when the session ends, or at once if it has.
func (s *session) atClose(fn func()) {
	s.mu.Lock()
	closed := s.closed
	s.closers = append(s.closers, fn)
	s.mu.Unlock()
	if closed {
		fn()
	}
}

func (s *session) close() {
	s.mu.Lock()
	closers := s.closers
	s.closed, s.closers = true, nil
	s.mu.Unlock()
	s.cancelCalls(errCallerCancelled)
	s.listener.close(&s.server.hub)
	for _, fn := range closers {
		fn()
	}
}

// A batch gathers the replies to the requests of one message.
type batch struct {
	replies [][]byte
	calls   []*call // admitted, and nil where the reply is already known
}

// admitBatch admits each request of a batch and accepts the rest, in order.
// The session may be nil.
func (s *Server) admitBatch(m *message, r revision, o *origin, sess *session, out outlet) (*batch, *Error) {
	if !r.hasBatches() {
		return nil, rpcErrorf(codeInvalidRequest, "only revision 2025-03-26 has batches")
	}
	b := &batch{replies: make([][]byte, len(m.batch)), calls: make([]*call, len(m.batch))}
	for i, m := range m.batch {
		if m.method == methodInitialize && m.fault == nil {
			m.fault = rpcErrorf(codeInvalidRequest, "initialize cannot be part of a batch")
		}
		switch {
		case m.fault != nil && !m.isReply:
			b.replies[i] = m.refusal(r)
		case m.isRequest():
			c := s.newCall(m, o, sess, out)
			c.revision, c.params.revision = r, nil
			if err := c.admit(); err != nil {
				b.replies[i] = c.refusal(err)
			} else {
				b.calls[i] = c
			}
		case sess != nil:
			sess.accept(m)
		}
	}
	return b, nil
}

// run serves the calls at once. They keep their places until finish.
func (b *batch) run() {
	var running sync.WaitGroup
	for i, c := range b.calls {
		if c != nil {
			running.Go(func() { b.replies[i], _ = c.serve(nil) })
		}
	}
	running.Wait()
}

// finish hands the reply, or nil if none is due, to deliver.
func (b *batch) finish(limits *Limits, deliver func(reply []byte)) {
	all := []byte("[")
	for i, reply := range b.replies {
		if c := b.calls[i]; c != nil {
			defer c.release()
			if c.session != nil {
				c.session.leave(c)
			}
			if len(all)+len(reply)+2 > limits.MessageBytes {
				reply = appendError(nil, c.id, rpcErrorf(CodeInternalError, "%v", limits.tooLarge()))
			}
		}
		if reply != nil {
			all = append(jsonAppendComma(all), reply...)
		}
	}
	if len(all) == 1 {
		deliver(nil)
	} else {
		deliver(append(all, ']'))
	}
}

// refusal returns the reply to an unacceptable message.
func (m *message) refusal(r revision) []byte {
	if m.id == nil || m.isReply {
		return appendError(nil, r.unknownID(), m.fault)
	}
	return appendError(nil, m.id, m.fault)
}
