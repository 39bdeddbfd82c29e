package mcp

// This file is one connection of a client: sending a request over it, and
// sorting what comes back.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"
)

// An exchanger is a Conn on which each request has a response of its own, as in
// Streamable HTTP. That ties what the server sends meanwhile to the request.
type exchanger interface {
	// exchange sends a request, given both encoded and taken apart, and returns
	// the reply. It passes other messages to receive.
	exchange(ctx context.Context, data []byte, m *message, receive func(*message)) (*message, error)
}

// A receiver takes what the server sends in the course of a request.
type receiver interface {
	// notified takes progress, a log record or news for a listener. It must not block.
	notified(ctx context.Context, m *message)
	// answer returns the result for a question.
	answer(ctx context.Context, q question) ([]byte, error)
}

// An outgoing is a request to be made.
type outgoing struct {
	method       string
	params, meta []byte // the first without _meta
	progress     bool   // ask for it
	endless      bool   // no timeout applies
	level        slog.Level
	capabilities []byte // in a stateless request, if not the client's own
	receiver     receiver
	// settled, if not nil, is called once a request that was sent and then
	// abandoned has had its reply, or its time of grace.
	settled func()

	lastProgress atomic.Int64 // in Unix nanoseconds
	abandoned    bool         // settled will be called
}

// cancelGrace is how long a cancelled request is taken to go on at the server.
const cancelGrace = 5 * time.Second

// A flight is an outgoing on the wire.
type flight struct {
	*outgoing
	ctx   context.Context
	reply chan *message
}

type link struct {
	client    *Client
	rpc       *rpcConn
	exchanger exchanger // or nil
	dialing   *dialing
	flights   pending[flight]
	since     time.Time
	useful    atomic.Bool  // it has carried a call
	serving   atomic.Int32 // the goroutines of the server's questions
	mute      atomic.Bool  // its revision forbids a client to send replies

	// Set by the handshake, before the link is shared.
	revision  revision
	info      ServerInfo
	supported []string // the server's revisions, if it has said

	mu        sync.Mutex
	questions map[string]context.CancelFunc // the server's, while being answered
}

// newLink dials. See [dialing] for legacy.
func (c *Client) newLink(ctx context.Context, legacy bool) (*link, error) {
	d := &dialing{legacy: legacy, mirrored: c.mirrored}
	conn, err := c.transport.Dial(context.WithValue(ctx, dialingKey{}, d))
	if err != nil {
		return nil, err
	}
	l := &link{client: c, rpc: newRPCConn(c.ctx, conn, c.limits), dialing: d, since: time.Now(), questions: map[string]context.CancelFunc{}}
	l.exchanger, _ = conn.(exchanger)
	go func() { l.rpc.close(l.rpc.read(func(m *message) { l.receive(m, nil) })) }()
	return l, nil
}

// close cancels what is still running at the server, and ends the connection.
func (l *link) close() {
	if l.exchanger == nil {
		for id := range l.flights.takeAll() {
			l.cancelRequest([]byte(id))
		}
		ctx, cancel := context.WithTimeout(context.Background(), 100*time.Millisecond)
		defer cancel()
		_ = l.rpc.drain(ctx) // closing follows either way
	}
	_ = l.rpc.close(ErrClosed)
}

// withLink runs send within o's timeouts, once or, if nothing reached the
// server, again on the next link.
func (c *Client) withLink(ctx context.Context, o *outgoing, send func(context.Context, *link) error) error {
	ctx, stop := c.bound(ctx, o)
	defer stop()
	for retried := false; ; retried = true {
		l, err := c.awaitLink(ctx)
		if err != nil {
			return err
		}
		if err = send(ctx, l); retried || !errors.Is(err, errNotSent) {
			if err == nil && (c.hooks == nil || runsHandler(o.method)) {
				l.useful.Store(true)
			}
			return err
		}
	}
}

// roundTrip makes a request, and repeats it only if it cannot have run.
func (c *Client) roundTrip(ctx context.Context, o *outgoing) (result []byte, err error) {
	err = c.withLink(ctx, o, func(ctx context.Context, l *link) (err error) {
		result, err = l.request(ctx, o)
		switch {
		case !l.dialing.streamable || !l.revision.stateless():
		case err == nil && o.method == kinds[KindTool].list:
			result = c.learnHeaders(result)
		case err != nil && o.method == methodCall && remoteCode(err) == codeHeaderMismatch && httpStatus(err) == http.StatusBadRequest:
			for range c.list(ctx, KindTool, nil, nil) { // learns the headers
			}
			result, err = l.request(ctx, o)
		}
		return err
	})
	return result, err
}

// mirrored returns the arguments of a tool that go into headers too.
func (c *Client) mirrored(tool string) []schemaHeader {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.toolHeaders[tool]
}

// learnHeaders notes which arguments of the listed tools go into headers, and
// leaves out the tools that ask for the impossible.
func (c *Client) learnHeaders(result []byte) []byte {
	return jsonSet(result, "tools", jsonMap(jsonGet(result, "tools"), func(def []byte) []byte {
		name := jsonString(jsonGet(def, "name"))
		headers, err := schemaHeaders(jsonGet(def, "inputSchema"))
		if err != nil {
			c.log.Warn("tool left out", "tool", clip(name), "error", err)
			return nil
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.toolHeaders[name] = headers; headers == nil {
			delete(c.toolHeaders, name)
		}
		return def
	}))
}

// bound returns a context that ends with the client, or with o's timeouts.
func (c *Client) bound(ctx context.Context, o *outgoing) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unhook := context.AfterFunc(c.ctx, func() { cancel(context.Cause(c.ctx)) })
	if o.endless {
		return ctx, func() { unhook(); cancel(nil) }
	}
	start := time.Now()
	var timer atomic.Pointer[time.Timer]
	var check func()
	check = func() {
		quiet := time.Since(time.Unix(0, max(start.UnixNano(), o.lastProgress.Load(), c.answered.Load())))
		if c.answering.Load() > 0 {
			quiet = 0
		}
		switch left := c.opts.MaxTimeout - time.Since(start); {
		case left <= 0:
			cancel(fmt.Errorf("mcp: %s took over %v (ClientOptions.MaxTimeout): %w", o.method, c.opts.MaxTimeout, context.DeadlineExceeded))
		case quiet >= c.opts.Timeout:
			cancel(fmt.Errorf("mcp: %s made no progress for %v (ClientOptions.Timeout): %w", o.method, c.opts.Timeout, context.DeadlineExceeded))
		case ctx.Err() == nil:
			timer.Store(time.AfterFunc(min(left, c.opts.Timeout-quiet), check))
		}
	}
	timer.CompareAndSwap(nil, time.AfterFunc(min(c.opts.Timeout, c.opts.MaxTimeout), check))
	return ctx, func() { unhook(); cancel(nil); timer.Load().Stop() }
}

// request sends o once and waits for its reply.
func (l *link) request(ctx context.Context, o *outgoing) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	f := &flight{outgoing: o, ctx: ctx, reply: make(chan *message, 1)}
	id := l.flights.add(f)
	m := &message{id: id, method: o.method, params: l.params(o, id)}
	data := encodeRequest(id, m.method, m.params)
	if len(data) > l.rpc.limits.MessageBytes {
		l.flights.take(id)
		return nil, fmt.Errorf("mcp: %s: %w", o.method, l.rpc.limits.tooLarge())
	}
	reply, sent, err := l.transmit(f, data, m)
	ended := err != nil && ctx.Err() != nil // read first, since the client's end leads to it
	if err != nil && sent && l.client.ctx.Err() != nil {
		err = fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(l.client.ctx))
	} else if ended {
		err = contextError(ctx)
	}
	if sent && ended && o.method != methodInitialize && o.method != methodDiscover {
		l.abandon(id, f)
	} else {
		l.flights.take(id)
	}
	if err != nil {
		return nil, l.refused(err)
	}
	result, err := reply.outcome()
	return result, l.refused(err)
}

// refused ends the link if err says that the server is no longer the one that
// shook hands, and marks a message that may then be sent again.
func (l *link) refused(err error) error {
	if err == nil {
		return nil
	}
	lost := errors.Is(err, errSessionLost)
	if _, doubt := errorAs[eraDoubt](err); doubt && l.revision != "" {
		l.useful.Store(true) // a server that answers is no failure to reconnect
		lost = remoteCode(err) == codeUnsupportedRevision
	} else if !lost || errors.Is(err, ErrInterrupted) {
		return err
	}
	if l.rpc.cancel(errSessionLost); lost {
		return fmt.Errorf("%w: %w", errNotSent, err)
	}
	return err
}

func (l *link) transmit(f *flight, data []byte, m *message) (reply *message, sent bool, err error) {
	if l.exchanger != nil {
		reply, err = l.exchanger.exchange(f.ctx, data, m, func(m *message) { l.receive(m, f) })
		return reply, true, err
	}
	if err := l.rpc.post(f.ctx, data); err != nil {
		return nil, false, fmt.Errorf("%w: %w", errNotSent, err)
	}
	select {
	case reply = <-f.reply:
		return reply, true, nil
	case <-f.ctx.Done():
		return nil, true, f.ctx.Err()
	case <-l.rpc.ctx.Done():
		if len(f.reply) > 0 {
			return <-f.reply, true, nil
		}
		return nil, true, fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(l.rpc.ctx))
	}
}

// abandon cancels a request that was sent.
func (l *link) abandon(id []byte, f *flight) {
	if l.flights.get(id) != nil {
		l.cancelRequest(id)
	}
	if f.abandoned = f.settled != nil; !f.abandoned {
		l.flights.take(id)
		return
	}
	go func() {
		grace, cancel := context.WithTimeout(l.rpc.ctx, cancelGrace)
		defer cancel()
		await(grace, f.reply)
		l.flights.take(id)
		f.settled()
	}()
}

func (l *link) cancelRequest(id []byte) {
	switch {
	case l.exchanger == nil:
		if l.rpc.push(encodeCancel(id)) {
			go l.rpc.flush()
		}
	case !l.revision.stateless(): // else closing the response has said it
		l.client.tasks.spawn(func() { _ = l.insist(encodeCancel(id)) }) // nobody waits for the outcome
	}
}

// send sends a notification or a reply.
func (l *link) send(ctx context.Context, data []byte) error {
	if l.exchanger != nil {
		return l.refused(l.rpc.conn.Write(ctx, data)) // at once, and a failure is not the link's
	}
	return l.rpc.post(ctx, data)
}

// params returns o's parameters with the _meta that the revision calls for. A
// request's id is also its progress token.
func (l *link) params(o *outgoing, id []byte) []byte {
	stateless := o.method == methodDiscover || l.revision.stateless() // a probe precedes the revision
	if !stateless && !o.progress && o.meta == nil {
		return o.params
	}
	dst := append(make([]byte, 0, len(o.params)+len(o.meta)+256), '{')
	if o.params != nil {
		dst = bytes.TrimSpace(append(dst[:0], o.params[:len(o.params)-1]...))
	}
	dst = append(jsonAppendKey(dst, "_meta"), '{')
	for key, value := range jsonMembers(o.meta) {
		switch string(key) {
		case metaRevision, metaClient, metaCapabilities, metaLogLevel, metaProgress:
		default:
			dst = jsonAppendMember(dst, key, value)
		}
	}
	if o.progress {
		dst = jsonAppendMember(dst, metaProgress, id)
	}
	if stateless {
		dst = jsonAppendString(jsonAppendKey(dst, metaRevision), RevisionStateless)
		dst = jsonAppendMember(dst, metaClient, l.client.identity)
		if o.capabilities != nil {
			dst = jsonAppendMember(dst, metaCapabilities, o.capabilities)
		} else {
			dst = jsonAppendMember(dst, metaCapabilities, l.client.declared)
		}
		if o.level != logOff && o.receiver != nil {
			dst = jsonAppendString(jsonAppendKey(dst, metaLogLevel), logLevelName(o.level))
		}
	}
	return append(dst, "}}"...)
}

// receive sorts a message. If the transport ties it to a request, that is f.
// It runs none of the program's code.
func (l *link) receive(m *message, f *flight) {
	c := l.client
	switch {
	case m.batch != nil:
		for _, m := range m.batch {
			l.receive(m, f)
		}
	case m.isReply && m.id != nil:
		if f := l.flights.take(m.id); f != nil {
			f.reply <- m
		}
	case m.id != nil && l.mute.Load():
		c.log.Warn("skipped a request from the server, which may send none in this revision", "method", clip(m.method))
	case m.fault != nil && m.id != nil:
		l.reply(m.id, nil, m.fault)
	case m.fault != nil:
		c.log.Warn("skipped a message from the server", "error", m.fault.Message)
	case m.isReply:
		if m.err != nil {
			c.log.Warn("the server refused a message", "error", m.err)
		}
	case m.isRequest():
		l.serveQuestion(m, f)
	case m.method == noteCancelled:
		l.cancelled(jsonGet(m.params, "requestId"))
	case m.method == noteProgress:
		if f := l.flights.get(jsonGet(m.params, metaProgress)); f != nil && f.progress && f.ctx.Err() == nil {
			f.lastProgress.Store(time.Now().UnixNano())
			f.receiver.notified(f.ctx, m)
		}
	case m.method == noteLog:
		if ctx, r := l.receiverFor(m, f); r != nil {
			r.notified(ctx, m)
		}
	default:
		id := jsonGet(m.params, "_meta", metaSubscription)
		if id != nil {
			f = l.flights.get(id)
		}
		if f != nil && f.method == methodListen {
			f.receiver.notified(f.ctx, m)
		} else if id == nil {
			c.announce(m)
		}
	}
}

// receiverFor finds who takes a log record or a question, or nil if nobody may.
func (l *link) receiverFor(m *message, f *flight) (context.Context, receiver) {
	c := l.client
	switch {
	case f != nil && f.receiver != nil && f.method != methodListen:
		return f.ctx, f.receiver
	case c.hooks != nil:
		return c.ctx, c.hooks.untied(m)
	}
	return c.ctx, c.ordinary
}
