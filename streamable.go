package mcp

// This file serves Streamable HTTP in both eras. A call runs on its request's
// goroutine, and is answered in JSON unless something has to precede the reply.

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"time"
)

func (h *httpHandler) serveStreamable(w http.ResponseWriter, r *http.Request, o *origin) {
	stated, id := headerValue(r.Header, headerRevision), headerValue(r.Header, headerSession)
	spoken := h.server.opts.Revisions
	if h.opts.Sessionless || stated == RevisionStateless {
		id = ""
	}
	var hs *httpSession
	switch {
	case r.Method != http.MethodPost && (id == "" || r.Method != http.MethodGet && r.Method != http.MethodDelete):
		w.Header().Set("Allow", "POST")
		httpRefuse(w, http.StatusMethodNotAllowed, "this is an MCP endpoint: POST to it; GET and DELETE need a session")
		return
	case id != "" && stated != "" && !slices.Contains(spoken, stated):
		httpRefuse(w, http.StatusBadRequest, "%s", h.server.errRevision(stated).Message)
		return
	case id != "":
		if hs = h.sessions.acquire(w, id, o); hs == nil {
			return
		}
		defer h.sessions.release(hs)
	}
	switch r.Method {
	case http.MethodDelete:
		h.sessions.remove(hs)
		w.WriteHeader(http.StatusNoContent)
	case http.MethodGet:
		h.serveStream(w, r, o, hs)
	default:
		if m := h.readMessage(w, r); m != nil {
			p := &post{handler: h, r: r, session: hs, stated: stated, events: sseWriter{w: w, server: h.server}}
			p.serve(m, o)
		}
	}
}

// A post is one POST and its response.
type post struct {
	handler *httpHandler
	r       *http.Request
	session *httpSession // or nil
	stated  string       // the revision in the header
	events  sseWriter
	lifted  bool // the http.Server's own deadline no longer applies

	mu        sync.Mutex
	stream    *eventStream // with a session, once the response is a stream
	keepAlive *time.Timer  // nil once the reply is ready
}

func (p *post) serve(m *message, o *origin) {
	h, w := p.handler, p.events.w
	var sess *session
	var known revision // as far as the transport knows
	switch {
	case p.session != nil:
		sess, known = p.session.session, p.session.currentRevision()
		o.ctx = context.WithoutCancel(o.ctx) // in this era only a message cancels
	case p.stated == RevisionStateless && slices.Contains(h.server.opts.Revisions, p.stated):
		known = RevisionStateless
	case h.opts.Sessionless && slices.Contains(h.server.opts.Revisions, cmp.Or(p.stated, revisionUnstated)):
		known = revision(cmp.Or(p.stated, revisionUnstated))
	}
	var b *batch
	if m.batch != nil {
		b, m.fault = h.server.admitBatch(m, known, o, sess, p)
	}
	switch {
	case m.fault != nil:
		if sess != nil && m.isReply {
			sess.accept(m)
		}
		h.server.log.Info("message refused", "session", p.r.Header.Get(headerSession), "error", m.fault.Message)
		writeJSON(w, http.StatusBadRequest, m.refusal(known))
	case b != nil:
		p.begin()
		b.run()
		b.finish(h.server.limits, func(reply []byte) {
			p.finish(reply, http.StatusOK, slices.ContainsFunc(m.batch, (*message).isRequest))
		})
	case m.isRequest():
		c := h.server.newCall(m, o, sess, p)
		c.revision = known
		p.serveCall(c)
	case known == "":
		httpRefuse(w, http.StatusBadRequest, "the %s header is missing", headerSession)
	default:
		if sess != nil {
			sess.accept(m)
		}
		w.WriteHeader(http.StatusAccepted)
	}
}

func (p *post) serveCall(c *call) {
	h, w := p.handler, p.events.w
	opens := c.req.Method == methodInitialize && c.session == nil && !c.revision.stateless() && !h.opts.Sessionless
	if opens {
		c.session = h.server.newSession()
	}
	err := p.checkHeaders(c)
	if err == nil && c.revision == "" && c.req.Method == methodPing {
		err = rpcErrorf(codeInvalidRequest, "the %s header is missing", headerSession)
	}
	if err == nil {
		err = c.admit()
	}
	if err != nil {
		status := http.StatusBadRequest
		if err == errShuttingDown {
			status = http.StatusServiceUnavailable
		} else if err.Code == CodeMethodNotFound && c.revision.stateless() {
			status = http.StatusNotFound
		} else if p.session != nil && err.Code != codeHeaderMismatch {
			status = http.StatusOK // an error of the call, not of the transport
		}
		writeJSON(w, status, c.refusal(err))
		return
	}
	defer c.release()
	if opens {
		p.session = &httpSession{owner: c.origin.principal.ID, session: c.session}
		if !h.sessions.add(w, c.session.id, p.session) {
			return
		}
		defer h.sessions.release(p.session)
		w.Header()[headerSession] = []string{c.session.id}
	}

	if c.req.Method == methodListen { // which is of no use unless it can be flushed
		p.events.hangUp = func() { c.abort(errors.New("the event stream cannot be written")) }
	}
	p.begin()
	reply := newBuffer()
	defer reply.free()
	var failure error
	reply.b, failure = c.serve(reply.b)
	if c.session != nil {
		c.session.leave(c)
	}
	status := http.StatusOK
	if failure != nil {
		status = p.failureStatus(c, failure)
	}
	if failure != nil && opens {
		defer h.sessions.remove(p.session)
	}
	p.finish(reply.b, status, true)
}

// failureStatus returns the status for an error reply, which counts unless the
// response has become a stream.
func (p *post) failureStatus(c *call, failure error) int {
	p.events.mu.Lock()
	defer p.events.mu.Unlock()
	if c.req.Method == methodInitialize {
		p.events.w.Header().Del(headerSession)
	}
	if scope, ok := errorAs[*ScopeError](failure); ok && p.handler.opts.Authenticate != nil {
		p.handler.challenge(p.events.w, p.r, "insufficient_scope", scope.Scopes)
		return http.StatusForbidden
	}
	if e, _ := errorAs[*Error](failure); c.revision.stateless() {
		switch e.Code {
		case CodeMethodNotFound:
			return http.StatusNotFound
		case codeHeaderMismatch, codeMissingCapability, codeUnsupportedRevision:
			return http.StatusBadRequest
		}
	}
	return http.StatusOK
}

// begin readies the response for a call of any length: the server's own
// deadline is lifted, and silence turns it into a stream that is kept alive.
func (p *post) begin() {
	if server, ok := p.r.Context().Value(http.ServerContextKey).(*http.Server); ok && server.WriteTimeout > 0 {
		p.lifted = true
		p.events.setDeadline(time.Time{})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepAlive = time.AfterFunc(p.handler.server.limits.KeepAlive, func() {
		if p.send() == nil && p.events.ping() == nil {
			p.mu.Lock()
			defer p.mu.Unlock()
			if p.keepAlive != nil {
				p.keepAlive.Reset(p.handler.server.limits.KeepAlive)
			}
		}
	})
}

func (p *post) send(msgs ...[]byte) error {
	if !accepts(p.r, mimeEvents) {
		return rpcErrorf(codeInvalidRequest, "this request must accept %s", mimeEvents)
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keepAlive == nil {
		return errors.New("the call is over")
	}
	if p.session == nil {
		return p.events.send(msgs...)
	}
	if p.stream == nil {
		p.stream = p.session.openStream()
		p.stream.attach(&p.events, -1)
	}
	return p.stream.send(msgs...)
}

// finish sends the reply. A call that was cancelled has none.
func (p *post) finish(reply []byte, status int, hadRequest bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepAlive.Stop()
	p.keepAlive = nil
	defer p.events.finish()
	switch {
	case p.stream != nil:
		p.stream.end(reply)
	case len(reply) == 0 && !hadRequest:
		p.events.w.WriteHeader(http.StatusAccepted)
	case len(reply) == 0:
		_ = p.events.send() // a failed write needs no handling here or below
	case p.events.opened || status == http.StatusOK && !accepts(p.r, mimeJSON) && accepts(p.r, mimeEvents):
		_ = p.events.send(reply)
	default:
		if p.lifted || len(reply) > httpBuffered {
			p.events.setDeadline(time.Now().Add(p.handler.server.limits.WriteTimeout))
		}
		writeJSON(p.events.w, status, reply)
	}
}
