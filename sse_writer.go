package mcp

// This file writes event streams, for Streamable HTTP and for legacy SSE.

import (
	"cmp"
	"context"
	"errors"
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

	mu     sync.Mutex
	opened bool
	err    error // sticky
}

// write sends whole events, or only the headers if there are none. Each write
// has its own deadline, in place of the server's for the whole response.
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
	s.setDeadline(time.Now().Add(s.server.limits.WriteTimeout))
	if _, s.err = s.w.Write(events); s.err == nil {
		// One that cannot flush still delivers a call's events, at its end.
		if err := http.NewResponseController(s.w).Flush(); !errors.Is(err, http.ErrNotSupported) {
			s.err = err
		} else if s.hangUp != nil {
			s.err = err
			s.server.log.Error("cannot flush an event stream: middleware that wraps the http.ResponseWriter must give it an Unwrap method")
		}
	}
	if s.err == nil {
		s.setDeadline(time.Time{}) // HTTP/2 enforces it even between writes
		return nil
	}
	if errors.Is(s.err, os.ErrDeadlineExceeded) {
		s.server.log.Debug("connection lost", "error", s.server.limits.stalled())
	}
	if s.hangUp != nil {
		s.hangUp()
	}
	return s.err
}

// setDeadline does nothing if a wrapper around the writer hides its deadlines.
func (s *sseWriter) setDeadline(t time.Time) { _ = http.NewResponseController(s.w).SetWriteDeadline(t) }

// send writes messages as events without ids.
func (s *sseWriter) send(msgs ...[]byte) error {
	events := newBuffer()
	defer events.free()
	for _, msg := range msgs {
		events.b = appendEvent(events.b, msg)
	}
	return s.write(events.b)
}

func appendEvent(dst, msg []byte) []byte {
	return append(appendOneLine(append(dst, "event: message\ndata: "...), msg), "\n\n"...)
}

// ping keeps proxies from closing the stream, and finds out if it is dead.
func (s *sseWriter) ping() error { return s.write([]byte(":\n\n")) }

// hold keeps the stream alive until ctx ends.
func (s *sseWriter) hold(ctx context.Context) {
	for sleep(ctx, s.server.limits.KeepAlive) && s.ping() == nil {
	}
}

// finish refuses further writes, and bounds the one with which net/http ends the stream.
func (s *sseWriter) finish() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err == nil && s.opened {
		s.setDeadline(time.Now().Add(s.server.limits.WriteTimeout))
	}
	s.err = cmp.Or(s.err, net.ErrClosed)
}
