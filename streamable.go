package mcp

// This file serves Streamable HTTP in both eras. A call runs on its request's
// goroutine, and is answered in JSON unless something has to precede the reply.
// streamable_header.go checks the Mcp-* headers, and streamable_resume.go keeps
// a session's event streams.

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

func (h *httpHandler) serveStreamable(w http.ResponseWriter, r *http.Request, o origin) {
	stated := headerValue(r.Header, headerRevision)
	id := headerValue(r.Header, headerSession)
	if h.opts.Sessionless || stated == RevisionStateless {
		id = ""
	}
	if strings.HasPrefix(id, ssePrefix) && r.Method != http.MethodDelete {
		h.refuseUnknownSession(w) // it is in the same table, but has no streams
		return
	}
	if r.Method == http.MethodPost {
		p := &post{httpHandler: h, w: w, r: r, origin: o, stated: stated, events: sseWriter{w: w, server: h.server}}
		p.serve(id)
		return
	}

	aboutSession := r.Method == http.MethodGet || r.Method == http.MethodDelete
	if !aboutSession || id == "" {
		h.refuseMethod(w, r)
		return
	}
	hs := h.findSession(w, id, stated, o.principal.ID)
	if hs == nil {
		return
	}
	defer h.sessions.release(hs)
	if r.Method == http.MethodGet {
		h.serveStream(w, r, o, hs.streams)
		return
	}
	h.sessions.remove(hs)
	w.WriteHeader(http.StatusNoContent)
}

func (h *httpHandler) refuseMethod(w http.ResponseWriter, r *http.Request) {
	// A mux that knows only "/mcp/" redirects "/mcp" there, with 301 before Go 1.26.
	var hint string
	if r.Method == http.MethodGet && strings.HasSuffix(requestedURL(r).Path, "/") {
		hint = "; if a redirect turned a POST into this GET, register the handler for the path without its last slash too"
	}
	w.Header().Set("Allow", "POST")
	h.refuse(w, http.StatusMethodNotAllowed, "this is an MCP endpoint: POST to it; GET and DELETE need a session%s", hint)
}

// findSession acquires the session that a request names, or refuses the request.
func (h *httpHandler) findSession(w http.ResponseWriter, id, stated, owner string) *httpSession {
	if stated != "" && !slices.Contains(h.server.opts.Revisions, stated) {
		h.refuse(w, http.StatusBadRequest, "%s", h.server.errRevision(stated).Message)
		return nil
	}
	hs := h.sessions.acquire(id, owner)
	if hs == nil {
		h.refuseUnknownSession(w)
	}
	return hs
}

// A post is one POST and its response.
type post struct {
	*httpHandler
	w      http.ResponseWriter
	r      *http.Request
	origin origin
	stated string // the revision in the header
	events sseWriter
	held   claim

	session *session     // or nil
	place   *httpSession // the session's
	busy    atomic.Bool  // it keeps its session from being idle

	mu        sync.Mutex
	keepAlive *time.Timer  // nil once the reply is ready
	stream    *eventStream // with a session, once the response is a stream
}

// serve reads the message, and joins it to the session of that id, if not "".
func (p *post) serve(id string) {
	o := &p.origin
	p.held = p.server.newClaim(o)
	defer p.held.release()
	var sess *session
	if p.r.ContentLength < 0 || p.r.ContentLength > httpCallBytes {
		sess = p.sessions.peek(id, o.principal.ID) // a long message may be one of its answers
	}
	m, ok := p.readMessage(p.w, p.r, &p.held, sess)
	if !ok {
		return
	}

	// A client that starts again may still send the header of its last session.
	if m.method == methodInitialize {
		id = ""
	}
	p.server.trace(false, id, m.data)
	if id != "" {
		p.place = p.findSession(p.w, id, p.stated, o.principal.ID)
		if p.place == nil {
			return
		}
		p.session = p.place.streams.session
		p.busy.Store(true)
		o.ctx = context.WithoutCancel(o.ctx) // in this era only a message cancels
	}
	defer p.releaseSession()
	p.serveMessage(&m)
}

func (p *post) releaseSession() {
	if p.busy.Swap(false) {
		p.sessions.release(p.place)
	}
}

func (p *post) sessionID() string {
	if p.session == nil {
		return ""
	}
	return p.session.id
}

// revision returns the revision as far as the transport knows it, or "".
func (p *post) revision() revision {
	spoken := p.server.opts.Revisions
	assumed := cmp.Or(p.stated, revisionUnstated)
	switch {
	case p.session != nil:
		return p.session.currentRevision()
	case !slices.Contains(spoken, assumed):
		return ""
	case assumed == RevisionStateless || p.opts.Sessionless:
		return revision(assumed)
	}
	return ""
}

func (p *post) serveMessage(m *message) {
	known := p.revision()
	var b *batch
	if m.batch != nil {
		b, m.fault = p.server.admitBatch(m, known, &p.origin, p.session, p)
	}
	switch {
	case m.fault != nil:
		p.refuseMessage(m, known)
	case b != nil:
		p.begin()
		b.run(&p.held)
		b.finish(p.server.limits, func(reply []byte) {
			p.finish(reply, http.StatusOK, slices.ContainsFunc(m.batch, (*message).isRequest))
		})
	case m.isRequest():
		r := p.server.newRequest(m, &p.origin, p.session, p)
		r.inv.revision = known
		p.serveRequest(r)
	case known == "":
		p.refuse(p.w, http.StatusBadRequest, "%s", textNoSession)
	default:
		p.server.accept(m, &p.origin, p.session, known)
		p.w.WriteHeader(http.StatusAccepted)
	}
}

const textNoSession = "the " + headerSession + " header is missing"

func (p *post) refuseMessage(m *message, known revision) {
	if p.session != nil && m.isReply {
		p.session.accept(m) // which fails its question
	}
	p.server.logPaced(slog.LevelInfo, "message refused", "session", p.sessionID(), "error", m.fault.Message)
	status := http.StatusBadRequest
	if m.isRequest() {
		status = faultStatus(known)
	}
	p.respond(p.w, status, p.sessionID(), m.refusal(known))
}

// faultStatus returns the status for a request's own fault. In the session era
// that is an error of the call and not of the transport: on a 400, Java's client
// gives up its session, and Python's does not read the body.
func faultStatus(known revision) int {
	if known == "" || known.stateless() {
		return http.StatusBadRequest
	}
	return http.StatusOK
}

func (p *post) serveRequest(r *request) {
	inv := &r.inv
	known := inv.revision
	opens := inv.req.Method == methodInitialize && !known.stateless() && !p.opts.Sessionless
	if opens {
		inv.session = p.server.newSession()
	}
	if err := p.admit(r); err != nil {
		p.respond(p.w, refusalStatus(r, known, err), p.sessionID(), r.refusal(err))
		return
	}
	defer r.release()
	r.held, p.held = p.held, r.held
	if opens && !p.openSession(inv.session) {
		return
	}
	if r.method.stream {
		p.events.hangUp = func() { inv.abort(errors.New("the event stream cannot be written")) }
	}

	p.begin()
	returned := false
	defer func() {
		// After runtime.Goexit in a handler, net/http drops what it has buffered.
		if !returned {
			_ = flushResponse(p.w)
		}
	}()
	r.serve(func(reply []byte, failure error) {
		if inv.session != nil {
			inv.session.leave(r)
		}
		status := http.StatusOK
		if failure != nil {
			status = p.failureStatus(inv, failure)
		}
		p.finish(reply, status, true)
		if failure != nil && opens {
			p.sessions.remove(p.place)
		}
	})
	returned = true
}

func (p *post) admit(r *request) *Error {
	if err := p.checkHeaders(r); err != nil {
		return err
	}
	inv := &r.inv
	if inv.revision == "" && inv.req.Method == methodPing {
		return rpcErrorf(codeInvalidRequest, "%s", textNoSession)
	}
	if r.method.stream {
		if err := p.events.checkFlush(); err != nil {
			return rpcErrorf(CodeInternalError, "%v", err)
		}
	}
	err := r.admit()
	if err != nil && inv.revision == "" && inv.session == nil && !p.opts.Sessionless {
		return rpcErrorf(err.Code, "%s: %s", textNoSession, err.Message)
	}
	return err
}

// refusalStatus returns the status for a request that was not admitted.
func refusalStatus(r *request, known revision, err *Error) int {
	switch {
	case err == errShuttingDown:
		return http.StatusServiceUnavailable
	case err.Code == CodeMethodNotFound && r.inv.revision.stateless():
		return http.StatusNotFound
	case err.Code == CodeInternalError && r.inv.session == nil:
		return http.StatusInternalServerError
	case err.Code == codeHeaderMismatch:
		return http.StatusBadRequest
	case r.inv.revision.stateless() && r.inv.session == nil:
		return http.StatusBadRequest
	}
	return faultStatus(known)
}

// openSession enters the session of an initialize request, or refuses it.
func (p *post) openSession(sess *session) bool {
	streams := &streamSet{session: sess, owner: p.origin.principal.ID}
	p.session = sess
	p.place = &httpSession{owner: streams.owner, streams: streams, end: streams.close}
	if !p.addSession(p.w, sess.id, p.place) {
		return false
	}
	p.busy.Store(true)
	p.w.Header()[headerSession] = []string{sess.id}
	return true
}

// failureStatus returns the status for an error reply, which counts unless the
// response has become a stream.
func (p *post) failureStatus(inv *invocation, failure error) int {
	p.events.mu.Lock()
	defer p.events.mu.Unlock()
	header := p.w.Header()
	if inv.req.Method == methodInitialize {
		header.Del(headerSession)
	}
	if _, ok := errorAs[*panicError](failure); ok {
		// If the handler called runtime.Goexit, the connection will not survive.
		header.Set("Connection", "close")
	}
	if scope, ok := errorAs[*ScopeError](failure); ok && p.opts.Authenticate != nil {
		p.challenge(p.w, p.r, "insufficient_scope", scope.Scopes)
		return http.StatusForbidden
	}
	if e, _ := errorAs[*Error](failure); inv.revision.stateless() {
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
		setWriteDeadline(p.w, time.Time{})
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepAlive = time.AfterFunc(p.server.limits.KeepAlive, p.probe)
}

// probe keeps a quiet response alive, and finds out if its client has gone.
func (p *post) probe() {
	if p.send() != nil {
		return
	}

	// A call that waits for a client who has gone must not keep the session's
	// place. The client can still come back while the session is idle.
	gone := p.events.ping() != nil
	if gone && p.session != nil && p.session.asked.any() {
		p.releaseSession()
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.keepAlive != nil {
		p.keepAlive.Reset(p.server.limits.KeepAlive)
	}
}

// send writes messages ahead of the reply, which makes the response a stream.
func (p *post) send(msgs ...[]byte) error {
	if !accepts(p.r, mimeEvents) {
		return rpcErrorf(codeInvalidRequest, "this request must accept %s", mimeEvents)
	}
	if slices.ContainsFunc(msgs, hasID) { // a question, which cannot wait for the reply
		if err := p.events.checkFlush(); err != nil {
			return err
		}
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
		p.stream = p.place.streams.open()
		p.stream.attach(&p.events, unsentEvents)
	}
	return p.stream.send(msgs...)
}

// finish sends the reply. A call that was cancelled has none.
func (p *post) finish(reply []byte, status int, hadRequest bool) {
	p.server.trace(true, p.sessionID(), reply)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.keepAlive.Stop()
	p.keepAlive = nil
	defer p.events.finish()

	onlyEvents := !accepts(p.r, mimeJSON) && accepts(p.r, mimeEvents)
	switch {
	case p.stream != nil:
		p.stream.end(reply)
	case len(reply) == 0 && !hadRequest:
		p.w.WriteHeader(http.StatusAccepted)
	case len(reply) == 0:
		_ = p.events.send() // a failed write needs no handling here or below
	case p.events.opened || (onlyEvents && status == http.StatusOK):
		_ = p.events.send(reply)
	default:
		p.server.writeJSON(p.w, status, reply)
	}
}
