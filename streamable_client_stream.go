package mcp

// This file follows the event streams of a Streamable HTTP client, and takes
// them up again where they break: that of a request, and a session's standalone
// stream, which carries what belongs to no request.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

// A followedStream is a stream of events, through all the responses that carry it.
type followedStream struct {
	conn      *streamableConn
	request   *message       // nil for the standalone stream, whose messages go to Read
	receive   func(*message) // takes what is not the request's reply
	stateless bool           // the revision has no way to resume

	at        streamPosition
	resumable atomic.Bool // at marks a place to resume from
	failures  int         // attempts since the stream last did any good
}

// follow reads the events of a request's response, up to the reply.
func (s *followedStream) follow(ctx context.Context, resp *http.Response) (*message, error) {
	reply, err := s.read(resp)
	for err != nil && !errors.Is(err, errTooLarge) {
		hopeless := !s.resumable.Load() || s.failures == resumeAttempts || streamRefused(err)
		if hopeless || !s.pause(ctx) {
			return nil, fmt.Errorf("%w: the stream ended before the reply: %w", ErrInterrupted, err)
		}
		resp, err = s.open(ctx)
		if err != nil {
			continue
		}
		reply, err = s.read(resp)
		if s.at.retry > 0 {
			s.failures = 0 // the server has asked to be polled
		}
	}
	return reply, err
}

// listen keeps the standalone stream open. Only the loss of a session that it
// has once served affects the connection.
func (c *streamableConn) listen() {
	s := &followedStream{conn: c}
	tried := sync.OnceFunc(func() { close(c.listened) })
	served := false
	for {
		resp, err := s.open(unasked(c.ctx))
		c.listening.Store(err == nil)
		tried()

		refusal, hasStatus := errorAs[*HTTPError](err)
		switch {
		case err == nil:
			served = true
			_, _ = s.read(resp) // however it ends, it is opened again
		case !streamRefused(err):
		case s.resumable.Load():
			// The server may only have forgotten the place. A plain GET will tell.
			s.moveTo(streamPosition{retry: s.at.retry})
		case !served:
			return
		case !hasStatus:
		case refusal.StatusCode == http.StatusMethodNotAllowed || refusal.refusesAnotherStream():
			return
		case refusal.sessionLost():
			c.cancel(errSessionLost)
		}
		if !s.pause(c.ctx) {
			return
		}
	}
}

// streamRefused reports whether the same GET would fail in the same way again.
func streamRefused(err error) bool {
	status := httpStatus(err)
	passing := status == 0 || status >= http.StatusInternalServerError ||
		status == http.StatusConflict || status == http.StatusTooManyRequests
	return errors.Is(err, errNotEvents) || !passing
}

// pause waits before another attempt, and reports false if ctx ends first.
func (s *followedStream) pause(ctx context.Context) bool {
	delay := max(s.at.retry, Backoff{}.delay(s.failures))
	s.failures++
	return sleep(ctx, delay)
}

// open asks for the stream, from where it broke if it can.
func (s *followedStream) open(ctx context.Context) (*http.Response, error) {
	header := s.conn.sessionHeader(ctx)
	if s.resumable.Load() {
		header.Set(headerLastID, s.at.lastID)
	}
	return s.conn.openEvents(ctx, header)
}

// read reads and closes one response. It returns the reply, or why none came.
func (s *followedStream) read(resp *http.Response) (*message, error) {
	opened := time.Now()
	events := s.conn.watchEvents(resp, s.irreplaceable)
	events.streamPosition = s.at
	events.moved = func() { s.moveTo(events.streamPosition) }
	for {
		event, err := events.next()
		s.at.retry = events.retry
		switch {
		case s.request == nil && errors.Is(err, errTooLarge):
			s.conn.deliver(received{err: events.skipRefused()})
		case err != nil:
			resp.Body.Close()
			if time.Since(opened) >= steadyAge {
				s.failures = 0
			}
			return nil, err
		case event.name != "message":
		case s.request == nil:
			s.failures = 0
			s.conn.deliver(received{data: event.data})
		default:
			s.failures = 0
			m := parseFromServer(event.data, s.conn.limits)
			if reply := findReply(m, s.request.id, true, s.receive); reply != nil {
				discard(resp)
				return reply, nil
			}
		}
	}
}

// moveTo notes the position, and whether a server could resume from it. The Java
// SDK gives every event the session's id, and answers a GET that names it with
// a stream on which nothing ever comes.
func (s *followedStream) moveTo(at streamPosition) {
	s.at = at
	s.conn.mu.Lock()
	session := headerValue(s.conn.session, headerSession)
	s.conn.mu.Unlock()
	marksPlace := at.lastID != "" && at.lastID != session && !at.repeated
	fitsHeader := !strings.ContainsFunc(at.lastID, unicode.IsControl)
	s.resumable.Store(marksPlace && fitsHeader && !s.stateless)
}

// irreplaceable reports whether dropping the response would fail a call. A
// server that is busy with one may miss its keep-alives, so such a silence is
// left to the call's timeout.
func (s *followedStream) irreplaceable() bool {
	forCall := s.request != nil && !methodNamed(s.request.method).stream
	return forCall && !s.resumable.Load()
}
