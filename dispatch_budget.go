package mcp

// This file says what a message costs in the server's budget (limits_budget.go).
// One claim follows it all the way: its bytes as they are read, then what it
// expands to while it runs, and last its reply until that is written.

import (
	"context"
	"encoding/json"
	"log/slog"
	"time"
)

// What a request holds besides its message: a goroutine, and over HTTP also the
// buffers of a connection.
const (
	connCallBytes = 8 << 10
	httpCallBytes = 32 << 10
)

// newClaim returns an empty claim for a message from o.
func (s *Server) newClaim(o *origin) claim {
	return claim{budget: &s.budget, owner: o.principal.ID}
}

// holdInput claims size bytes for a message that is being read. The session may
// be nil.
func (s *Server) holdInput(ctx context.Context, held *claim, size int, sess *session, patience time.Duration) error {
	class := budgetLarge
	switch {
	case size <= smallClaim:
		class = budgetSmall
	case sess != nil && sess.asked.any():
		class = budgetReply // it may be the answer that lets a call finish
	}
	return held.await(ctx, size, class, patience)
}

// holdRequests claims what it takes to serve the requests in a message, given
// what each holds besides. Notifications and answers need nothing, and so always pass.
func (s *Server) holdRequests(ctx context.Context, held *claim, m *message, each int, patience time.Duration) error {
	size := requestWeight(m, each)
	for _, part := range m.batch {
		size += requestWeight(part, each)
	}
	if size == 0 {
		return nil
	}
	size = max(size, len(m.data))
	class := budgetLarge
	switch {
	case methodNamed(m.method).stream:
		class = budgetListener // small, but there to stay
	case size <= smallClaim:
		class = budgetSmall
	}
	return held.await(ctx, size, class, patience)
}

func requestWeight(m *message, besides int) int {
	if m.fault != nil || !m.isRequest() {
		return 0
	}
	if len(m.params) <= 1<<10 { // not worth a scan
		return besides
	}
	return besides + jsonWeightPast(m.params, m.longestText)
}

// appendHeldReply is appendReply within the budget. Room for a large result is
// claimed before it is encoded, so that a burst of calls cannot all encode at once.
func (r *request) appendHeldReply(dst []byte, o *outcome) []byte {
	inv := &r.inv
	besides := len(inv.req.scanned) + httpCallBytes // what the request still holds
	var err error
	size := min(resultBytes(o.result), inv.server.limits.MessageBytes)
	if size > smallClaim {
		err = r.held.awaitReply(inv, besides+2*size) // encoding makes copies
	}
	var reply []byte
	if err == nil {
		reply = r.appendReply(dst, o)
	}
	if len(reply) > smallClaim {
		err = r.held.awaitReply(inv, besides+len(reply))
	} else if len(reply) > connCallBytes {
		r.held.set(besides + len(reply)) // too small to be worth losing
	}
	if err == nil {
		return reply
	}
	*o = outcome{failure: r.dropReply(err)}
	return r.appendReply(dst, o)
}

// resultBytes returns about the size of the kinds of result that are often large,
// and 0 for others.
func resultBytes(result any) (size int) {
	switch r := result.(type) {
	case json.RawMessage:
		return len(r)
	case *ToolResult:
		size = len(valueOf(r).StructuredContent)
		for _, c := range valueOf(r).Content {
			embedded := valueOf(c.Resource)
			size += len(c.Text) + len(c.Data) + len(embedded.Text) + len(embedded.Blob)
		}
	case *ResourceResult:
		for _, c := range valueOf(r).Contents {
			size += len(c.Text) + len(c.Blob)
		}
	}
	return size
}

// dropReply returns the error that stands for a reply which there is no room for.
func (r *request) dropReply(cause error) *Error {
	inv := &r.inv
	inv.server.logPaced(slog.LevelWarn, "reply dropped", "method", inv.req.Method, "session", inv.sessionID(), "error", cause)
	return rpcErrorf(CodeInternalError, "the request ran, but its reply was dropped: %v", cause)
}

// A connInput is the message that a connection is reading. Only the goroutine that
// reads uses it.
type connInput struct {
	held     claim
	deadline *time.Timer // runs while a long message is incomplete
	refused  time.Time   // when the budget last had no room
}

// patience is how long a message may wait for room. Cancellations and answers
// may be behind it, so a row of messages does not wait one after another.
func (in *connInput) patience() time.Duration {
	if !in.refused.IsZero() && time.Since(in.refused) < budgetWait {
		return 0
	}
	return budgetWait
}

func (in *connInput) stopDeadline() {
	if in.deadline != nil {
		in.deadline.Stop()
	}
}

// holdInput is rpcConn.holdInput for a server.
func (cs *connServer) holdInput(size int) error {
	in, limits := &cs.input, cs.server.limits
	in.stopDeadline()
	err := cs.server.holdInput(cs.rpc.ctx, &in.held, size, cs.session, in.patience())
	if err != nil {
		in.refused = time.Now()
		in.held.set(0)
	}
	switch {
	case err != nil || size == 0:
	case in.deadline == nil:
		in.deadline = time.AfterFunc(limits.ReadTimeout, func() { cs.rpc.cancel(limits.unfinished()) })
	default:
		in.deadline.Reset(limits.ReadTimeout)
	}
	return err
}

// receiveRead takes a message that the connection has read.
func (cs *connServer) receiveRead(m *message) {
	in := &cs.input
	in.stopDeadline()
	held := in.held
	in.held = cs.server.newClaim(&cs.origin)
	err := cs.server.holdRequests(cs.rpc.ctx, &held, m, connCallBytes, 0)
	if err != nil {
		cs.rpc.flushPostponed() // earlier replies do not wait with this request
		err = cs.server.holdRequests(cs.rpc.ctx, &held, m, connCallBytes, in.patience())
	}
	if err != nil {
		in.refused = time.Now()
		m.fault = rpcErrorf(CodeInternalError, "%v", err)
	}
	cs.receive(m, &cs.origin, held)
}
