package mcp

// This file writes event streams, for Streamable HTTP and the legacy transport.
// They have no "retry:" line, on which the Java SDK's client fails, and are kept
// alive with comments, since Go's SDK takes any event for a message.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"sync"
	"time"
)

// An sseWriter is an HTTP response that becomes an event stream with its first
// write. Any goroutine may write, until the handler calls finish.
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
