package mcp

// This file serves the HTTP+SSE transport of revision 2024-11-05: a stream that
// carries all replies, and a POST for each message. sse_client.go is the other side.

import (
	"bytes"
	"cmp"
	"context"
	"io"
	"net/http"
	"strings"
)

// ssePrefix marks this transport's sessions, since some clients name theirs in
// the same header as Streamable HTTP.
const ssePrefix = "sse-"

func (h *httpHandler) serveSSE(w http.ResponseWriter, r *http.Request, o *origin) {
	id := cmp.Or(r.URL.Query().Get("sessionId"), r.Header.Get(headerSession))
	switch {
	case r.Method == http.MethodGet:
		h.openSSE(w, r, o)
	case r.Method == http.MethodPost && strings.HasPrefix(id, ssePrefix):
		hs := h.sessions.acquire(w, id, o)
		if hs == nil {
			return
		}
		defer h.sessions.release(hs)
		m := h.readMessage(w, r)
		if m == nil {
			return
		}
		if m.fault != nil && m.id == nil {
			writeJSON(w, http.StatusBadRequest, m.refusal(hs.conn.currentRevision()))
			return
		}
		o.ctx = context.WithoutCancel(o.ctx) // the call outlives the POST
		hs.conn.receive(m, o)
		w.WriteHeader(http.StatusAccepted)
	case r.URL.Query().Has("sessionId"):
		httpRefuse(w, http.StatusNotFound, "unknown session")
	default:
		w.Header().Set("Allow", "GET")
		httpRefuse(w, http.StatusMethodNotAllowed, "this is the legacy SSE endpoint: GET it, and POST where it says")
	}
}

func (h *httpHandler) openSSE(w http.ResponseWriter, r *http.Request, o *origin) {
	ctx, cancel := o.untilExpiry(r.Context())
	defer cancel()
	conn := &sseServerConn{sseWriter{w: w, server: h.server, hangUp: cancel}, ctx}
	defer conn.finish()
	hs := &httpSession{owner: o.principal.ID, conn: h.server.newConnServer(ctx, conn, *o)}
	hs.conn.id = ssePrefix + hs.conn.id
	if !h.sessions.add(w, hs.conn.id, hs) {
		return
	}
	defer h.sessions.remove(hs)
	// A query alone stays right whatever a proxy does to the host and the path.
	query := r.URL.Query()
	query.Set("sessionId", hs.conn.id)
	w.Header().Set(headerSession, hs.conn.id)
	_ = conn.write([]byte("event: endpoint\ndata: ?" + query.Encode() + "\n\n")) // a failure ends ctx
	_ = hs.conn.serve(ctx)                                                       // it has logged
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
