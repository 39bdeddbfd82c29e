package mcp

// This file is the client's side of the HTTP+SSE transport of revision 2024-11-05.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"
)

type sseClientConn struct {
	*httpPeer
	endpoint *url.URL
	session  string // if the server wants it in a header
}

func dialSSE(ctx context.Context, p *httpPeer) (_ Conn, err error) {
	defer context.AfterFunc(ctx, func() { p.cancel(context.Cause(ctx)) })()
	defer func() {
		if err != nil {
			p.cancel(err) // which closes the response
		}
	}()
	streaming := p.ctx
	if isUnasked(ctx) {
		streaming = unasked(streaming)
	}
	resp, err := p.openEvents(p.request(streaming, http.MethodGet, p.url, nil))
	if err != nil {
		return nil, err
	}
	c, events := &sseClientConn{httpPeer: p}, newSSEReader(resp.Body, p.limits)
	for c.endpoint == nil && err == nil {
		var event sseEvent
		if event, err = events.next(); err != nil {
			err = fmt.Errorf("waiting for the endpoint event: %w", err)
		} else if event.name == "endpoint" {
			err = c.setEndpoint(bytes.TrimSpace(event.data))
		}
	}
	if err != nil {
		resp.Body.Close()
		return nil, err
	}
	p.tasks.spawn(func() {
		defer resp.Body.Close()
		for p.ctx.Err() == nil {
			// An oversized event ends the connection, since that is the only way to
			// fail the call that it was for.
			if event, err := events.next(); err != nil {
				p.cancel(err)
			} else if event.name == "message" {
				p.deliver(event.data, nil)
			}
		}
	})
	return c, nil
}

// setEndpoint takes a URI reference or, as servers built on lauren-mcp send, an
// object with a session to name in a header when posting beside the stream.
func (c *sseClientConn) setEndpoint(data []byte) error {
	reference := string(data)
	if object, _ := jsonValue(data); jsonIs(object, '{') {
		if c.session, reference = jsonString(jsonGet(object, "session_id")), "./"; c.session == "" {
			return errors.New("the endpoint event has neither a URI nor a session_id")
		}
		if strings.HasSuffix(c.url.Path, "/sse/") {
			reference = "../"
		}
	}
	endpoint, err := c.url.Parse(reference)
	if err != nil || !sameOrigin(endpoint, c.url) {
		return fmt.Errorf("the endpoint event names %v, which is not on the stream's origin", redactURL(reference))
	}
	c.endpoint = endpoint
	return nil
}

// sseHeadStart is how long the POST of a request holds up the next message. That
// keeps the order, though some servers give the status only once the call is over.
const sseHeadStart = 20 * time.Millisecond

// Write posts a message. The failure of a request's POST fails only that request.
func (c *sseClientConn) Write(_ context.Context, data []byte) error {
	m := parseMessage(bytes.Clone(data), c.limits)
	req := c.request(c.ctx, http.MethodPost, c.endpoint, m.data)
	if c.session != "" {
		req.Header.Set(headerSession, c.session)
	}
	if !m.isRequest() {
		if err := c.post(req, true); httpStatus(err) == 0 || errors.Is(err, errSessionLost) {
			return err
		}
		return nil
	}
	posted := make(chan struct{})
	if !c.tasks.spawn(func() {
		defer close(posted)
		if err := c.post(req, true); err != nil {
			c.deliver(nil, &undelivered{m.id, err})
		}
	}) {
		return context.Cause(c.ctx)
	}
	awaitFor(sseHeadStart, posted)
	return nil
}
