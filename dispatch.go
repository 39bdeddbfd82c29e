package mcp

// This file runs one request, the same on every transport, through as many
// rounds as its questions take. dispatch_admit.go comes before it,
// dispatch_route.go holds the methods, and dispatch_reply.go comes after.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
)

// An origin is what a transport knows of a request's sender.
type origin struct {
	ctx       context.Context // lends its values, and its end if it has one
	transport string
	header    http.Header
	principal Principal
}

// A call is a request being served, and the context of its handler.
type call struct {
	context.Context
	cancel context.CancelCauseFunc

	server  *Server
	session *session // nil for an HTTP request without one
	origin  *origin
	out     outlet // for what precedes the reply
	id      []byte
	req     Request
	params  requestParams
	ticket  int // in the server's work

	revision             revision
	client, capabilities []byte
	level                slog.Level      // of a stateless request
	refused              *Error          // the transport's objection to the arguments, for a caller who may use the tool
	handshake            <-chan struct{} // if not nil, the session's initialize is still running

	binding       atomic.Pointer[Binding]
	state         atomic.Pointer[askState]
	private, wrap atomic.Bool // see resultFrame

	sending  sync.Mutex // held while sending, which orders notifications before the reply
	finished bool
	reported bool
	progress float64
}

type callKey struct{}

func (c *call) Value(key any) any {
	if key == (callKey{}) {
		return c
	}
	return c.Context.Value(key)
}

func callFrom(ctx context.Context) *call {
	c, _ := ctx.Value(callKey{}).(*call)
	return c
}

// release undoes admit, once the reply is on its way.
func (c *call) release() {
	c.cancel(context.Canceled)
	c.server.work.leave(c.ticket)
}

func (c *call) abort(cause error) { c.cancel(cause) }

// errCallerCancelled is the cause of a cancellation that needs no reply.
var errCallerCancelled = fmt.Errorf("cancelled by the caller: %w", context.Canceled)

func (c *call) sessionID() string {
	if c.session == nil {
		return ""
	}
	return c.session.id
}

func (c *call) logLevel() slog.Level {
	if c.revision.stateless() {
		return c.level
	}
	if c.session == nil {
		return slog.LevelInfo
	}
	return slog.Level(c.session.level.Load())
}

// send puts messages ahead of the reply, unless the call is over.
func (c *call) send(msgs ...[]byte) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.sendLocked(msgs...)
}

func (c *call) sendLocked(msgs ...[]byte) error {
	if c.finished || c.Err() != nil {
		return cmp.Or(context.Cause(c), context.Canceled)
	}
	for _, msg := range msgs {
		if len(msg) > c.server.limits.MessageBytes {
			err := c.server.limits.tooLarge()
			c.logFailure(slog.LevelWarn, "message to the caller dropped", "error", err)
			return err
		}
	}
	return c.out.send(msgs...)
}

// serve runs an admitted call and appends its reply, if it is due one. If that
// is an error, so is the second result.
func (c *call) serve(dst []byte) ([]byte, error) {
	reply := dst
	err := protect(func() error {
		result, err := c.rounds()
		if err == nil {
			reply, err = c.appendReply(dst, result)
		}
		return err
	})
	c.sending.Lock()
	c.finished = true
	c.sending.Unlock()
	if c.req.Method == methodInitialize && c.session != nil {
		c.session.settle(err == nil)
	}
	if c.Err() != nil {
		if cause := context.Cause(c); cause == errCallerCancelled {
			return dst, nil
		} else if errors.Is(err, context.Canceled) {
			err = cause
		}
	}
	if err == nil {
		return reply, nil
	}
	failure := c.failure(err)
	if failure == nil {
		if reply, err = c.appendReply(dst, &ToolResult{Content: []Content{Text(err.Error())}, IsError: true}); err == nil {
			return reply, nil
		}
		failure = rpcErrorf(CodeInternalError, "%v", err)
	}
	failure = c.revision.error(c.req.Method, failure)
	if reply = appendError(dst, c.id, failure); len(reply)-len(dst) > c.server.limits.MessageBytes {
		reply = appendError(dst, c.id, rpcErrorf(failure.Code, "%s (%v)", clip(failure.Message), c.server.limits.tooLarge()))
	}
	return reply, errors.Join(failure, err)
}

// rounds runs the handler until it has no more questions, or until they must
// go to a stateless caller.
func (c *call) rounds() (any, error) {
	if c.handshake != nil && (!await(c, c.handshake) || c.session.currentRevision() == "") {
		return nil, rpcErrorf(codeInvalidRequest, "the session is not initialized")
	}
	if c.revision.stateless() && runsHandler(c.req.Method) {
		if err := c.resume(); err != nil {
			return nil, err
		}
	}
	for {
		req := c.req
		result, err := c.server.handle(c, &req)
		if err == nil && c.refused != nil { // middleware has answered by itself
			return nil, c.refused
		}
		if c.state.Load() == nil && !errors.Is(err, ErrInputRequired) {
			return result, err
		}
		c.private.Store(true)
		questions, again, err := c.asks().endRound(err, c.server.limits.Rounds)
		switch {
		case !again:
			return result, err
		case c.revision.stateless():
			return c.suspend(questions)
		}
		var asking sync.WaitGroup
		for key, q := range questions {
			asking.Go(func() {
				value, err := c.askNow(c, q)
				c.asks().answer(key, value, err)
			})
		}
		if asking.Wait(); c.Err() != nil {
			return nil, context.Cause(c)
		}
	}
}

// handle passes a request to the middleware.
func (s *Server) handle(ctx context.Context, req *Request) (any, error) {
	if !s.started.Load() && s.serving.Err() == nil {
		if err := s.Start(context.Background()); err != nil {
			s.log.Error("server did not start", "error", err)
			return nil, rpcErrorf(CodeInternalError, "server %q did not start; its log has the cause", s.catalog.name)
		}
	}
	return (*s.chain.Load())(ctx, req)
}
