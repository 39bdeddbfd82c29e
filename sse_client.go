package mcp

// This file is the client's side of the HTTP+SSE transport of revision 2024-11-05.
// One event stream carries all that the server sends, and is the session. Each
// message to the server is a POST. sse_client_reader.go reads the stream.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"
)

type sseClientConn struct {
	*httpPeer
	session string // if the server wants it in a header

	mu      sync.Mutex
	asked   [][]byte // the ids of requests, among them all that may keep the server busy
	overdue bool     // the stream has gone silent, and no event has come since
}

// dialSSE opens the stream, and waits for it to say where messages go.
func dialSSE(ctx context.Context, p *httpPeer) (_ Conn, err error) {
	// The stream outlives ctx, but only once it is established.
	unhook := context.AfterFunc(ctx, func() { p.cancel(context.Cause(ctx)) })
	defer unhook()
	defer func() {
		if err != nil {
			p.cancel(err)
		}
	}()
	streaming := p.ctx
	if isUnasked(ctx) {
		streaming = unasked(streaming)
	}
	resp, err := p.openEvents(streaming, p.newHeader(streaming))
	if err != nil {
		return nil, err
	}

	c := &sseClientConn{httpPeer: p}
	events := p.watchEvents(resp, c.mayBeBusy)
	if err := c.awaitEndpoint(events); err != nil {
		resp.Body.Close()
		return nil, err
	}
	p.goroutines.spawn(func() {
		defer resp.Body.Close()
		p.cancel(c.readMessages(events))
	})
	return c, nil
}

func (c *sseClientConn) awaitEndpoint(events *sseReader) error {
	for {
		event, err := events.next()
		if err != nil {
			return fmt.Errorf("waiting for the endpoint event: %w", err)
		}
		if event.name == "endpoint" {
			return c.setEndpoint(bytes.TrimSpace(event.data))
		}
	}
}

// setEndpoint takes a URI reference or, as servers built on lauren-mcp send, an
// object with a session to name in a header when posting beside the stream.
func (c *sseClientConn) setEndpoint(data []byte) error {
	reference := string(data)
	if object, _ := jsonValue(data); jsonIs(object, '{') {
		c.session = jsonString(jsonGet(object, "session_id"))
		if c.session == "" {
			return errors.New("the endpoint event has neither a URI nor a session_id")
		}
		reference = "./"
		if strings.HasSuffix(c.url.Path, "/sse/") {
			reference = "../"
		}
	}

	endpoint, err := c.url.Parse(reference)
	if err != nil || !sameOrigin(endpoint, c.url) {
		return fmt.Errorf("the endpoint event names %v, which is not on the stream's origin", redactURL(reference))
	}
	c.url = endpoint
	c.isEndpoint = true
	return nil
}

// readMessages hands each message to Read, and returns why the stream ended.
func (c *sseClientConn) readMessages(events *sseReader) error {
	for c.ctx.Err() == nil {
		event, err := events.next()
		c.mu.Lock()
		c.overdue = false
		c.mu.Unlock()
		switch {
		case errors.Is(err, errTooLarge):
			c.deliver(received{err: events.skipRefused()})
		case err != nil:
			return err
		case event.name == "message":
			c.deliver(received{data: event.data})
		}
	}
	return context.Cause(c.ctx)
}

// sseHeadStart is how long a POST in the background holds up the next message.
// That keeps the order, though some servers give the status only once a call is over.
const sseHeadStart = 20 * time.Millisecond

// Write posts a message. The failure of a request's POST fails only that request.
func (c *sseClientConn) Write(_ context.Context, data []byte) error {
	m := parseMessage(bytes.Clone(data), c.limits)
	if m.isRequest() {
		c.noteRequest(m.id)
	} else if len(data) <= httpBuffered {
		return c.postMessage(m)
	}

	// A long answer goes this way too, where its deadline follows its progress.
	posted := make(chan struct{})
	started := c.goroutines.spawn(func() {
		defer close(posted)
		if err := c.postMessage(m); err != nil {
			c.cancel(err)
		}
	})
	if !started {
		return context.Cause(c.ctx)
	}
	awaitFor(sseHeadStart, posted)
	return nil
}

// postMessage returns an error only if the connection is of no more use.
func (c *sseClientConn) postMessage(m *message) error {
	header := c.newHeader(c.ctx)
	if c.session != "" {
		header.Set(headerSession, c.session)
	}
	err := c.post(c.ctx, header, m.data)
	lost := errors.Is(err, errSessionLost)
	switch {
	case err != nil && m.isRequest():
		c.deliver(received{err: &undelivered{m.id, err}})
		// The client replaces the session itself when it is to send a request again.
		if lost && errors.Is(err, ErrInterrupted) {
			return errSessionLost
		}
	case lost || httpStatus(err) == 0:
		return err
	}
	return nil
}

// noteRequest remembers a request for mayBeBusy.
func (c *sseClientConn) noteRequest(id []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.overdue {
		return // it cannot be the cause of the silence
	}
	if len(c.asked) == cap(c.asked) {
		c.asked = slices.DeleteFunc(c.asked, func(id []byte) bool { return !c.awaited(id) })
		c.asked = slices.Grow(c.asked, len(c.asked))
	}
	c.asked = append(c.asked, bytes.Clone(id))
}

// mayBeBusy reports whether a call may explain why the stream is silent. A
// Python or Node server sends no keep-alive while a tool blocks its event loop,
// and to drop the stream would fail that call, which has a timeout of its own.
func (c *sseClientConn) mayBeBusy() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.overdue = true
	return slices.ContainsFunc(c.asked, c.awaited)
}

// awaited reports whether a caller waits for the reply to a request. A
// subscription has none that is due.
func (c *sseClientConn) awaited(id []byte) bool {
	f := c.dialing.flight(id)
	return f != nil && !methodNamed(f.method).stream
}
