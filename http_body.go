package mcp

// This file reads the bodies of requests and writes those of responses, whole or
// as event streams, under deadlines that are renewed while bytes move. It does so
// with what is left of a ResponseWriter that middleware has wrapped.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"sync"
	"time"
)

// readMessage reads the body of a POST and makes held enough to serve it, or
// refuses it. The session may be nil.
func (h *httpHandler) readMessage(w http.ResponseWriter, r *http.Request, held *claim, sess *session) (_ message, ok bool) {
	s := h.server
	// Requiring the type keeps a plain HTML form from posting here.
	if mediaType(r.Header) != mimeJSON {
		h.refuse(w, http.StatusUnsupportedMediaType, "the Content-Type must be %s", mimeJSON)
		return message{}, false
	}
	data, err := h.readRequestBody(w, r, held, sess)
	if err != nil {
		h.refuseBody(w, err)
		return message{}, false
	}
	m := scanMessage(data, s.limits)
	if encoding := headerValue(r.Header, "Content-Encoding"); m.fault != nil && encoding != "" {
		m.fault.Message += fmt.Sprintf("; the server does not decode the Content-Encoding %q", clip(encoding))
	}

	if err := s.holdRequests(r.Context(), held, &m, httpCallBytes+headerBytes(r), budgetWait); err != nil {
		var id string
		if sess != nil {
			id = sess.id
		}
		s.trace(false, id, m.data)
		s.logPaced(slog.LevelWarn, "request refused", "error", err)
		h.respond(w, http.StatusServiceUnavailable, id, appendError(nil, m.id, rpcErrorf(CodeInternalError, "%v", err)))
		return message{}, false
	}
	return m, true
}

// headerBytes is about what a request's line and headers hold while it runs.
func headerBytes(r *http.Request) int {
	const perValue = 64
	size := len(r.RequestURI)
	for name, values := range r.Header {
		for _, value := range values {
			size += perValue + len(name) + len(value)
		}
	}
	return size
}

var errBodyTaken = errors.New("the request's body has been read already: middleware that reads it must put a copy back")

// readRequestBody reads a body within the budget and the deadline.
func (h *httpHandler) readRequestBody(w http.ResponseWriter, r *http.Request, held *claim, sess *session) ([]byte, error) {
	data, err := readBody(r.Body, r.ContentLength, h.server.limits, func(need int) (err error) {
		if need > 0 {
			err = h.server.holdInput(r.Context(), held, need, sess, budgetWait)
		}
		h.awaitBody(w, r)
		return err
	})
	switch {
	case errors.Is(err, errBusy):
		held.release()
		h.discardBody(w, r)
		return nil, err
	case err != nil && err != http.ErrBodyReadAfterClose:
		return nil, err
	case len(data) == 0 && r.ContentLength > 0:
		return nil, errBodyTaken
	}
	h.setReadDeadline(w, r, time.Time{}) // or it would cancel a long call
	return data, nil
}

// nextBodySize returns the size of the buffer to follow one that is full. It has
// a byte to spare, with which to see the end. A declared length is trusted only
// up to eight times what has come.
func nextBodySize(full int, declared int64, limits *Limits) int {
	if declared < int64(full) {
		return min(max(2*full, 4<<10)-1, limits.MessageBytes) + 1
	}
	size := int(declared) + 1
	for size > max(8*full, httpCallBytes) {
		size = size/8 + 1
	}
	return size
}

// discardBody reads the rest of a body, since many clients that are cut off while
// they send do not read the response.
func (h *httpHandler) discardBody(w http.ResponseWriter, r *http.Request) {
	for left := h.server.limits.MessageBytes; left > 0; left -= ioChunk {
		h.awaitBody(w, r)
		if _, err := io.CopyN(io.Discard, r.Body, ioChunk); err != nil {
			return
		}
	}
}

// refuseBody answers a request whose body could not be read.
func (h *httpHandler) refuseBody(w http.ResponseWriter, err error) {
	status := http.StatusBadRequest
	level := slog.LevelInfo
	var capped *http.MaxBytesError
	switch {
	case errors.Is(err, errTooLarge):
		status = http.StatusRequestEntityTooLarge
	case errors.As(err, &capped):
		status = http.StatusRequestEntityTooLarge
		err = fmt.Errorf("%w: the limit is %d bytes (http.MaxBytesHandler)", errTooLarge, capped.Limit)
	case errors.Is(err, os.ErrDeadlineExceeded):
		status = http.StatusRequestTimeout
		err = fmt.Errorf("%w, or within the http.Server's ReadTimeout", h.server.limits.unfinished())
	case errors.Is(err, errBusy):
		status = http.StatusServiceUnavailable
		level = slog.LevelWarn
	case err == errBodyTaken:
		status = http.StatusInternalServerError
		level = slog.LevelError
	default:
		err = fmt.Errorf("reading the request: %w", err)
	}
	h.server.logPaced(level, "message refused", "error", err)
	h.refuse(w, status, "%v", err)
}

// awaitBody gives the client Limits.ReadTimeout to send more of its body.
func (h *httpHandler) awaitBody(w http.ResponseWriter, r *http.Request) {
	h.setReadDeadline(w, r, time.Now().Add(h.server.limits.ReadTimeout))
}

// setReadDeadline leaves alone a deadline that the http.Server has set itself.
func (h *httpHandler) setReadDeadline(w http.ResponseWriter, r *http.Request, t time.Time) {
	server, _ := r.Context().Value(http.ServerContextKey).(*http.Server)
	if r.ContentLength == 0 || (server != nil && server.ReadTimeout > 0) {
		return
	}
	if d, ok := unwrapWriter[readDeadliner](w); ok {
		_ = d.SetReadDeadline(t) // the connection has gone
	}
}

// refuse answers with a status and a JSON-RPC error that has no id.
func (h *httpHandler) refuse(w http.ResponseWriter, status int, format string, args ...any) {
	h.respond(w, status, "", appendError(nil, nil, rpcErrorf(codeInvalidRequest, format, args...)))
}

// respond answers with one message.
func (h *httpHandler) respond(w http.ResponseWriter, status int, session string, msg []byte) {
	h.server.trace(true, session, msg)
	if status == http.StatusServiceUnavailable && w.Header()["Retry-After"] == nil {
		w.Header().Set("Retry-After", "1")
	}
	h.server.writeJSON(w, status, msg)
}

func (s *Server) writeJSON(w http.ResponseWriter, status int, body []byte) {
	// A short body only goes into net/http's buffer, which counts it too, unless
	// the handler never returns: see post.failureStatus.
	short := len(body) <= 1<<10
	header := w.Header()
	header["Content-Type"] = []string{mimeJSON}
	if !short || header["Connection"] != nil {
		header.Set("Content-Length", strconv.Itoa(len(body)))
	}
	w.WriteHeader(status)
	if short {
		_, _ = w.Write(body) // a failure means that the client has gone
	} else {
		_ = s.writeChunks(w, body, nil)
	}
}

// httpChunk is the most that is written under one deadline. Each chunk costs a
// system call, and a client must take it within Limits.WriteTimeout.
const httpChunk = 128 << 10

// writeChunks gives each chunk of data a deadline of its own, in place of the
// http.Server's for the whole response. It reports each to wrote, if not nil.
func (s *Server) writeChunks(w http.ResponseWriter, data []byte, wrote func()) error {
	for {
		n := min(len(data), httpChunk)
		s.awaitWrite(w)
		if _, err := w.Write(data[:n]); err != nil || n == len(data) {
			return err
		}
		data = data[n:]
		if wrote != nil {
			wrote()
		}
	}
}

// awaitWrite gives the client Limits.WriteTimeout to take what is written next.
func (s *Server) awaitWrite(w http.ResponseWriter) {
	setWriteDeadline(w, time.Now().Add(s.limits.WriteTimeout))
}

func setWriteDeadline(w http.ResponseWriter, t time.Time) {
	if d, ok := unwrapWriter[writeDeadliner](w); ok {
		_ = d.SetWriteDeadline(t) // the connection has gone
	}
}

type (
	readDeadliner  interface{ SetReadDeadline(time.Time) error }
	writeDeadliner interface{ SetWriteDeadline(time.Time) error }
	writerWrapper  interface{ Unwrap() http.ResponseWriter }
)

// unwrapWriter finds a T as http.ResponseController does, but does not allocate
// an error if middleware hides it.
func unwrapWriter[T any](w http.ResponseWriter) (T, bool) {
	for {
		found, ok := w.(T)
		wrapper, wraps := w.(writerWrapper)
		if ok || !wraps {
			return found, ok
		}
		w = wrapper.Unwrap()
	}
}

// An sseWriter is an HTTP response that becomes an event stream with its first
// write. Any goroutine may write, until the handler calls finish.
//
// A stream has no "retry:" line, on which the Java SDK's client fails, and is kept
// alive with comments, since Go's SDK takes any event for a message.
type sseWriter struct {
	w      http.ResponseWriter
	server *Server
	hangUp func() // if not nil, called when a write fails
	wrote  func() // if not nil, called as a long write makes progress

	mu     sync.Mutex
	opened bool
	err    error // sticky
}

// send writes messages as events without ids.
func (s *sseWriter) send(msgs ...[]byte) error {
	events := newBuffer()
	defer events.free()
	for _, msg := range msgs {
		events.b = appendEvent(events.b, msg)
	}
	return s.write(events.b)
}

// write sends whole events, or only the headers if there are none.
func (s *sseWriter) write(events []byte) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return s.err
	}
	if !s.opened {
		s.opened = true
		s.w.Header().Set("Content-Type", mimeEvents)
		s.w.Header().Set("Cache-Control", "no-cache, no-transform")
		s.w.Header().Set("X-Accel-Buffering", "no")
	}
	s.err = s.server.writeChunks(s.w, events, s.wrote)
	if s.err == nil {
		s.err = flushResponse(s.w)
	}
	if s.err == nil {
		setWriteDeadline(s.w, time.Time{}) // HTTP/2 enforces it even between writes
		return nil
	}

	// The call may go on for long. net/http closes the socket before the handler
	// returns only if it is written to again after a failure.
	_, _ = s.w.Write(sseComment)
	_ = flushResponse(s.w)
	if errors.Is(s.err, os.ErrDeadlineExceeded) {
		s.server.log.Debug("connection lost", "error", s.server.limits.stalled())
	}
	if s.hangUp != nil {
		s.hangUp()
	}
	return s.err
}

// flushResponse does nothing to a writer that cannot, which still delivers a call's
// events at its end. Whoever cannot wait for that calls checkFlush first.
func flushResponse(w http.ResponseWriter) error {
	err := http.NewResponseController(w).Flush()
	if errors.Is(err, http.ErrNotSupported) {
		return nil
	}
	return err
}

var (
	errCannotFlush = errors.New("the server cannot flush an event stream: middleware that wraps the http.ResponseWriter " +
		"must give it an Unwrap or Flush method, which http.TimeoutHandler does not")
	errFlushBypasses = errors.New("the server cannot flush an event stream: middleware that compresses it " +
		"must give its http.ResponseWriter a Flush method that flushes the compressor")
)

// checkFlush logs and returns why events would not reach the client before the
// handler returns.
func (s *sseWriter) checkFlush() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil // the handler may have returned
	}
	flusher, flushes := unwrapWriter[http.Flusher](s.w)
	_, flushesWithError := unwrapWriter[interface{ FlushError() error }](s.w)

	// If the first Flush is net/http's own, it passes by any compressor.
	_, hasDeadlines := flusher.(writeDeadliner)
	_, wraps := flusher.(writerWrapper)
	_, direct := s.w.(http.Flusher)
	encoding := headerValue(s.w.Header(), "Content-Encoding")
	compressed := encoding != "" && encoding != "identity"
	switch {
	case !flushes && !flushesWithError:
		err = errCannotFlush
	case compressed && !direct && hasDeadlines && !wraps:
		err = errFlushBypasses
	default:
		return nil
	}
	s.server.logPaced(slog.LevelError, "event stream refused", "error", err)
	return err
}

var sseComment = []byte(":\n\n")

// ping keeps proxies from closing the stream, and finds out if it is dead.
func (s *sseWriter) ping() error { return s.write(sseComment) }

// hold keeps the stream alive until ctx ends.
func (s *sseWriter) hold(ctx context.Context) {
	for sleep(ctx, s.server.limits.KeepAlive) {
		if s.ping() != nil {
			return
		}
	}
}

// finish refuses further writes, and lets go of the response.
func (s *sseWriter) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = cmp.Or(s.err, net.ErrClosed)
	s.w = nil
}

// unicodeLineEnds end a line for the clients of the Java SDK and lauren-mcp, which
// would lose the rest of the event. JSON can have them only inside strings.
var unicodeLineEnds = [...]struct{ raw, escaped []byte }{
	{[]byte("\u0085"), []byte(`\u0085`)},
	{[]byte("\u2028"), []byte(`\u2028`)},
	{[]byte("\u2029"), []byte(`\u2029`)},
}

// appendEvent appends a message as an event. Java's SDK needs the event's name.
func appendEvent(dst, msg []byte) []byte {
	for _, end := range unicodeLineEnds {
		if bytes.Contains(msg, end.raw) {
			msg = bytes.ReplaceAll(msg, end.raw, end.escaped)
		}
	}
	dst = append(dst, "event: message\ndata: "...)
	return append(appendOneLine(dst, msg), "\n\n"...)
}
