package mcp

// This file is the client's side of Streamable HTTP, in both eras. Each message
// is a POST, and a request's response holds its reply. A session's standalone
// stream carries what belongs to no request. A stream that breaks is taken up again.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode"
)

type streamableConn struct {
	*httpPeer
	listened  chan struct{} // closed after the first GET for the standalone stream
	listening atomic.Bool   // that GET is under way, or the latest one was served
	written   sync.Map      // by id, the CancelFunc of each request that came through Write
	greeted   atomic.Bool   // initialize has been sent

	mu      sync.Mutex
	session http.Header // its id and revision, from the reply to initialize
}

// sessionHeader returns the headers for a request, with the session's if there is one.
func (c *streamableConn) sessionHeader(ctx context.Context) http.Header {
	header := c.newHeader(ctx)
	header["Accept"] = []string{mimeJSON + ", " + mimeEvents}
	c.mu.Lock()
	defer c.mu.Unlock()
	copyHeader(header, c.session)
	return header
}

// setSession replaces one of the session's headers.
func (c *streamableConn) setSession(name, value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.session, name)
	if value != "" {
		c.session.Set(name, value)
	}
}

func (c *streamableConn) exchange(ctx context.Context, m *message, receive func(*message)) (reply *message, _ error) {
	resp, stateless, err := c.postRequest(ctx, m)
	if err != nil {
		return nil, err
	}
	if m.method == methodInitialize {
		// The server may ask something, within the session, before it replies.
		c.setSession(headerSession, resp.Header.Get(headerSession))
	}

	if mediaType(resp.Header) == mimeEvents {
		s := &followedStream{conn: c, request: m, receive: receive, stateless: stateless}
		reply, err = s.follow(ctx, resp)
	} else {
		reply, err = c.readReply(resp, m.id, receive)
	}
	switch {
	case reply == nil && resp.StatusCode == http.StatusAccepted:
		return nil, c.awaitReplyApart(ctx)
	case reply == nil:
		return nil, cmp.Or(err, errors.New("mcp: the response holds no reply to the request"))
	case m.method == methodInitialize:
		c.setSession(headerRevision, jsonString(jsonGet(reply.result, "protocolVersion")))
	}
	return reply, nil
}

// postRequest sends a request with the headers of its era.
func (c *streamableConn) postRequest(ctx context.Context, m *message) (_ *http.Response, stateless bool, _ error) {
	if context.Cause(c.ctx) == errSessionLost {
		return nil, false, errSessionLost // the client has yet to notice
	}
	header := c.sessionHeader(ctx)
	if m.method == methodInitialize && c.greeted.Swap(true) {
		// A second attempt is no part of the session that the first may have left.
		delete(header, headerSession)
		delete(header, headerRevision)
	}
	stateless = header[headerRevision] == nil && m.method != methodInitialize
	if stateless {
		c.mirrorInHeaders(header, m)
	}

	resp, err := c.send(ctx, header, m.data)
	if err == nil {
		return resp, stateless, nil
	}
	if refusal, ok := errorAs[*HTTPError](err); ok && stateless && refusal.wantsSession() {
		err = markedError{err, errOtherEra}
	}
	if errors.Is(err, errSessionLost) && errors.Is(err, ErrInterrupted) {
		c.cancel(errSessionLost) // this call is not repeated, but the next gets a new session
	}
	return nil, stateless, err
}

// mirrorInHeaders repeats the parts of a stateless request that intermediaries route by.
func (c *streamableConn) mirrorInHeaders(header http.Header, m *message) {
	header[headerRevision] = []string{RevisionStateless}
	header[headerMethod] = []string{m.method}
	row := methodNamed(m.method)
	if !row.mirrorsTarget() {
		return
	}
	target := jsonString(jsonGet(m.params, row.key))
	header[headerName] = []string{encodeHeader(target)}
	if row.names != KindTool {
		return
	}
	for _, param := range c.dialing.mirrored(target) {
		if text, ok := paramText(jsonGet(jsonGet(m.params, "arguments"), param.path...)); ok {
			header.Set(headerParam+param.name, encodeHeader(text))
		}
	}
}

// findReply returns the reply to the request of that id, if a message or batch
// from the request's response has it, and passes the rest to receive.
func findReply(m *message, id []byte, streamed bool, receive func(*message)) (reply *message) {
	parts := m.batch
	if parts == nil {
		parts = []*message{m}
	}
	for _, m := range parts {
		own := m.method == "" && m.id != nil && bytes.Equal(replyKey(m.id), replyKey(id))

		// An error in this response is about this request, whatever its id. Only a
		// stream may hold another's: some servers replay them all on resuming one.
		failed := m.isReply && (m.err != nil || m.fault != nil)
		another := streamed && isClientID(m.id)
		if reply == nil && (own || (failed && !another)) {
			reply = m
		} else {
			receive(m)
		}
	}
	return reply
}

// readReply reads a response that is one message or batch.
func (c *streamableConn) readReply(resp *http.Response, id []byte, receive func(*message)) (*message, error) {
	defer resp.Body.Close()
	data, err := readBody(resp.Body, resp.ContentLength, c.limits, func(int) error { return nil })
	if errors.Is(err, errTooLarge) {
		return nil, fmt.Errorf("mcp: the reply: %w", err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	m := parseFromServer(data, c.limits)
	if m.fault != nil && !m.isReply {
		return nil, fmt.Errorf("mcp: the response, HTTP %d of type %q, is no reply: %s", resp.StatusCode, clip(mediaType(resp.Header)), m.fault.Message)
	}
	return findReply(m, id, false, receive), nil
}

// awaitReplyApart returns errReplyApart if a request that was merely accepted
// can get its reply on the standalone stream.
func (c *streamableConn) awaitReplyApart(ctx context.Context) error {
	if c.listening.Load() && !await(ctx, c.listened) {
		return ctx.Err()
	}
	if c.listening.Load() {
		return errReplyApart
	}
	return errors.New("mcp: the response, HTTP 202, is no reply, and no stream is open on which one could come")
}

// Write posts a notification or a reply and waits for the status. A request
// comes this way only if the Conn is wrapped, and its response goes to Read.
func (c *streamableConn) Write(ctx context.Context, data []byte) error {
	m := parseMessage(bytes.Clone(data), c.limits)
	if m.isRequest() {
		c.start(m)
		return nil
	}
	if m.method == noteCancelled {
		if cancel, ok := c.written.Load(string(jsonGet(m.params, "requestId"))); ok {
			cancel.(context.CancelFunc)()
		}
	}
	header := c.sessionHeader(ctx)
	if header[headerRevision] == nil && isExtension(m.method) {
		c.mirrorInHeaders(header, m)
	} else if !c.greeted.Load() {
		return nil // the stateless era has no such POST: closing the response cancels
	}
	err := c.post(ctx, header, m.data)
	if err == nil && m.method == noteInitialized && !isClosed(c.listened) && !c.listening.Swap(true) {
		c.goroutines.spawn(c.listen)
	}
	return err
}

// start begins an exchange whose messages all go to Read.
func (c *streamableConn) start(m *message) {
	// The request's own context has its headers and credentials.
	f := c.dialing.flight(m.id)
	values := c.ctx
	if f != nil {
		values = context.WithoutCancel(f.ctx)
	}
	ctx, cancel := context.WithCancel(values)
	c.written.Store(string(m.id), cancel)

	c.goroutines.spawn(func() {
		defer cancel()
		unhook := context.AfterFunc(c.ctx, cancel)
		defer unhook()
		defer c.written.Delete(string(m.id))
		reply, err := c.exchange(ctx, m, func(m *message) { c.deliver(received{data: m.data, flight: f}) })
		if err == nil && reply.fault != nil {
			_, err = reply.outcome()
		}
		switch {
		case err == errReplyApart:
		case err != nil:
			c.deliver(received{err: &undelivered{m.id, err}})
		case bytes.Equal(reply.id, m.id):
			c.deliver(received{data: reply.data})
		default:
			// Past Read, only its id ties a reply to the request.
			object, _ := jsonValue(reply.data)
			c.deliver(received{data: jsonSet(object, "id", m.id)})
		}
	})
}

// Close ends the session, if the server lets it in good time.
func (c *streamableConn) Close() error {
	lost := c.ctx.Err() != nil
	c.cancel(io.EOF)
	ctx, cancel := context.WithTimeout(unasked(context.Background()), 2*time.Second)
	defer cancel()
	header := c.sessionHeader(ctx)
	if header[headerSession] != nil && !lost {
		if resp, err := c.do(c.request(ctx, http.MethodDelete, header)); err == nil { // else it expires
			discard(resp)
		}
	}
	return c.httpPeer.Close()
}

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
