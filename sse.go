package mcp

// This file serves the HTTP+SSE transport of revision 2024-11-05: a stream that
// carries all replies, and a POST for each message. sse_client.go is the other side.

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

func (h *httpHandler) serveSSE(w http.ResponseWriter, r *http.Request, o origin) {
	id := sseSessionID(r)
	switch {
	case r.Method == http.MethodGet:
		h.openSSE(w, r, o)
	case r.Method == http.MethodPost && strings.HasPrefix(id, ssePrefix):
		h.postSSE(w, r, o, id)
	case r.URL.Query().Has("sessionId"):
		h.refuseUnknownSession(w)
	default:
		w.Header().Set("Allow", "GET")
		h.refuse(w, http.StatusMethodNotAllowed, "this is the legacy SSE endpoint: GET it, and POST where it says")
	}
}

// sseSessionID returns the session that a POST names in its query or its header.
// lauren-mcp puts the whole text of the endpoint event in the header.
func sseSessionID(r *http.Request) string {
	header := headerValue(r.Header, headerSession)
	query := r.URL.RawQuery
	if _, inHeader, ok := strings.Cut(header, "?"); ok {
		query = inHeader
	}
	if !strings.Contains(query, "sessionId=") {
		return header
	}
	values, _ := url.ParseQuery(query) // a malformed pair costs only itself
	return cmp.Or(values.Get("sessionId"), header)
}

func (h *httpHandler) openSSE(w http.ResponseWriter, r *http.Request, o origin) {
	ctx, cancel := o.untilExpiry(r.Context())
	defer cancel()
	conn := &sseServerConn{sseWriter{w: w, server: h.server, hangUp: cancel}, ctx}
	defer conn.finish()
	if err := conn.checkFlush(); err != nil {
		h.refuse(w, http.StatusInternalServerError, "%v", err)
		return
	}

	cs := h.server.newConnServer(ctx, conn, o)
	conn.wrote = cs.rpc.noteProgress
	hs := &httpSession{owner: o.principal.ID, conn: cs, end: cancel}
	if !h.addSession(w, cs.id, hs) {
		return
	}
	defer h.sessions.remove(hs)

	query := r.URL.Query()
	query.Set("sessionId", cs.id)
	w.Header().Set(headerSession, cs.id)
	endpoint := fmt.Appendf(nil, "event: endpoint\ndata: %s?%s\n\n", h.sseEndpointPath(r), query.Encode())
	_ = conn.write(endpoint) // a failure ends ctx
	_ = cs.serve(ctx)        // it has logged
}

// sseEndpointPath returns the path to which the client of a stream should post:
// the stream's own, in a form that the client will resolve correctly.
func (h *httpHandler) sseEndpointPath(r *http.Request) string {
	// Only an absolute path suits the Java SDK, which resolves a reference against
	// the origin, and rmcp, which does likewise and sends no User-Agent.
	agent := r.UserAgent()
	needsAbsolute := agent == "" || strings.HasPrefix(agent, "Java") || strings.HasPrefix(agent, "ReactorNetty")

	var path string
	switch {
	case h.public != nil && (needsAbsolute || strings.EqualFold(h.public.Host, r.Host)):
		path = strings.TrimSuffix(strings.TrimSuffix(h.public.EscapedPath(), "/"), "/sse") + "/sse"
	case needsAbsolute:
		path = requestedURL(r).EscapedPath()
	default:
		// This stays right behind a proxy that strips a prefix unknown to us.
		return "sse"
	}
	return "/" + strings.TrimLeft(path, "/") // two slashes would name a host
}

func (h *httpHandler) postSSE(w http.ResponseWriter, r *http.Request, o origin, id string) {
	hs := h.sessions.acquire(id, o.principal.ID)
	if hs == nil {
		h.refuseUnknownSession(w)
		return
	}
	defer h.sessions.release(hs)
	held := h.server.newClaim(&o)
	m, ok := h.readMessage(w, r, &held, hs.conn.session)
	if !ok {
		held.release()
		return
	}
	if m.fault != nil && m.id == nil { // the stream could not say what is refused
		held.release()
		h.server.trace(false, id, m.data)
		h.respond(w, http.StatusBadRequest, id, m.refusal(hs.conn.currentRevision()))
		return
	}
	o.ctx = context.WithoutCancel(o.ctx) // the call outlives the POST
	hs.conn.receive(&m, &o, held)
	w.WriteHeader(http.StatusAccepted)
}

// An sseServerConn is the stream. What the client sends bypasses Read, since
// each POST has a sender of its own.
type sseServerConn struct {
	sseWriter
	open context.Context
}

func (c *sseServerConn) Read(context.Context) ([]byte, error) {
	c.hold(c.open)
	return nil, io.EOF
}

func (c *sseServerConn) Write(_ context.Context, msg []byte) error { return c.send(msg) }

func (c *sseServerConn) writeLines(_ context.Context, lines []byte) error {
	return c.send(bytes.Split(lines[:len(lines)-1], []byte("\n"))...)
}

func (c *sseServerConn) Close() error {
	c.hangUp()
	return nil
}
