package mcp

// This file is one connection of a client, a link: sending a request over it,
// within its timeouts. client_receive.go sorts what comes back, and client_dial.go
// makes and replaces links.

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

// ErrInterrupted is in the error from a call whose connection was lost or closed
// after it was sent. The call may have run, so the client does not send it again.
var ErrInterrupted = errors.New("mcp: the connection was lost before the reply")

// These say what became of a message, in terms that hold for every transport.
var (
	errNotSent     = errors.New("the request was not sent")
	errSessionLost = errors.New("the server no longer knows the session")

	// A transport marks its errors with these.
	errRefused        = errors.New("the server would refuse the message again")
	errUnavailable    = errors.New("the server was not reached, or did not look at the message")
	errOtherEra       = errors.New("the server refused a stateless request as a session-era one would")
	errOtherTransport = errors.New("the server refused as one with only legacy SSE would")
	errReplyApart     = errors.New("the server took the request, and will reply on its standalone stream")
)

// A markedError has the text of one error, and is also another for errors.Is.
type markedError struct {
	error
	mark error
}

func (e markedError) Unwrap() []error { return []error{e.error, e.mark} }

// isRemote reports whether err is one that the server sent. Its code may be 0.
func isRemote(err error) bool {
	_, ok := errorAs[remoteError](err)
	return ok
}

// remoteCode returns the code of the error that the server sent, or 0.
func remoteCode(err error) int {
	if e, ok := errorAs[remoteError](err); ok {
		return e.err.Code
	}
	return 0
}

// contextError is the error of a context that has ended, with its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) || errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

// An exchanger is a Conn on which each request has a response of its own, as in
// Streamable HTTP. That ties what the server sends meanwhile to the request.
type exchanger interface {
	// exchange sends a request and returns the reply. It passes other messages to receive.
	exchange(ctx context.Context, m *message, receive func(*message)) (*message, error)
}

// A receiver takes what the server sends in the course of a request.
type receiver interface {
	// notified takes any notification but a cancellation. It must not block.
	notified(ctx context.Context, m *message)
	// answer returns the result for a question.
	answer(ctx context.Context, q question) ([]byte, error)
}

// An outgoing is a request to be made.
type outgoing struct {
	method       string
	params, meta []byte // the first without _meta
	arguments    []byte // if not nil, that member of the params, kept apart to spare it a copy
	progress     bool   // ask for it
	probe        bool   // it may outlast the handshake, so its failure says nothing of the link
	level        slog.Level
	capabilities []byte // in a stateless request, if not the client's own
	receiver     receiver
	hear         func(*message) // takes the news of a listening request, and must not block
	awaits       bool           // it names a task, to be waited for
	options      *CallOptions   // or nil
	// settled, if not nil, is called once a request that was sent and then
	// abandoned has had its reply, or its time of grace.
	settled func()

	lastProgress atomic.Int64 // in Unix nanoseconds
	questions    questionClock
	abandoned    bool     // settled will be called
	reply        *message // the latest, if there was one
}

// resultType returns that member of the latest result, or nil.
func (o *outgoing) resultType() []byte {
	if o.reply == nil {
		return nil
	}
	for key, value := range jsonMembersPast(o.reply.result, o.reply.bulk) {
		if string(key) == "resultType" {
			return value
		}
	}
	return nil
}

// cancelGrace is how long a cancelled request is taken to go on at the server.
const cancelGrace = 5 * time.Second

// A flight is an outgoing on the wire.
type flight struct {
	*outgoing
	ctx    context.Context
	reply  chan *message
	blamed atomic.Bool // see blameSoleCall
}

type link struct {
	client    *Client
	rpc       *rpcConn
	exchanger exchanger // or nil
	dialing   *dialing
	flights   pending[flight]
	listens   listenSet
	since     time.Time
	useful    atomic.Bool  // it has carried a call
	serving   atomic.Int32 // the goroutines of the server's questions
	notified  atomic.Bool  // a notification has been sent since the last reply

	// Set by the handshake, before the link is shared.
	revision  revision
	info      ServerInfo
	supported []string // the server's revisions, if it has said

	mu        sync.Mutex
	questions map[string]context.CancelFunc // the server's, while being answered
}

func (l *link) alive() bool { return l.rpc.ctx.Err() == nil }

// agreed returns the revision to a goroutine that the handshake may be racing.
func (l *link) agreed() revision {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.revision
}

// tied reports whether the transport says which request a question or a log
// record belongs to.
func (l *link) tied() bool { return l.dialing.streamable }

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

// withLink runs send within o's timeouts. It does so a second time if nothing
// reached the server, or if the request broke off and changes nothing.
func (c *Client) withLink(ctx context.Context, o *outgoing, send func(context.Context, *link) error) error {
	countdown := c.startCountdown(ctx, o)
	defer countdown.stop()
	ctx = countdown.ctx
	for retried := false; ; retried = true {
		l, err := c.awaitLink(ctx)
		if err != nil {
			return err
		}
		err = send(ctx, l)
		harmless := errors.Is(err, ErrInterrupted) && methodNamed(o.method).repeatable && ctx.Err() == nil
		if !retried && (harmless || errors.Is(err, errNotSent)) {
			continue
		}
		// A shared client lists of its own accord, which proves little.
		if err == nil && (c.shared == nil || methodNamed(o.method).runsHandler) {
			l.useful.Store(true)
		}
		return err
	}
}

// roundTrip makes a request, and repeats it only as withLink does.
func (c *Client) roundTrip(ctx context.Context, o *outgoing) (result []byte, err error) {
	err = c.withLink(ctx, o, func(ctx context.Context, l *link) (err error) {
		if header := valueOf(o.options).Header; len(header) > 0 {
			if !l.dialing.streamable {
				return errors.New("mcp: CallOptions.Header needs Streamable HTTP; on this transport, set HTTPTransport.Header")
			}
			ctx = context.WithValue(ctx, credentialsKey{}, func() http.Header { return header })
		}
		if l.dialing.streamable && l.revision.stateless() {
			result, err = l.requestMirrored(ctx, o)
		} else {
			result, err = l.request(ctx, o)
		}
		return err
	})
	return result, err
}

// requestMirrored is request where the transport repeats some of a tool's
// arguments in headers. Which ones, the client learns from the list of tools.
func (l *link) requestMirrored(ctx context.Context, o *outgoing) ([]byte, error) {
	result, err := l.request(ctx, o)
	if err == nil && methodNamed(o.method).lists == KindTool {
		return l.client.learnHeaders(result), nil
	}
	if o.method == methodCall && remoteCode(err) == codeHeaderMismatch && errors.Is(err, errRefused) {
		for range l.client.list(ctx, KindTool, nil, nil) { // learns the headers
		}
		return l.request(ctx, o)
	}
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
			c.warn("tool left out", "tool", clip(name), "error", err)
			return nil
		}
		c.mu.Lock()
		defer c.mu.Unlock()
		c.toolHeaders[name] = headers
		if headers == nil {
			delete(c.toolHeaders, name)
		}
		return def
	}))
}

// request sends o once and waits for its reply.
func (l *link) request(ctx context.Context, o *outgoing) ([]byte, error) {
	if ctx.Err() != nil {
		return nil, contextError(ctx)
	}
	f := &flight{outgoing: o, ctx: ctx, reply: make(chan *message, 1)}
	id := l.flights.add(f)
	m := l.encode(o, id)
	if len(m.data) > l.rpc.limits.MessageBytes {
		l.flights.take(id)
		return nil, fmt.Errorf("mcp: %s: %w", o.method, l.rpc.limits.tooLarge())
	}

	reply, err := l.transmit(f, m)
	o.reply = reply
	sent := !errors.Is(err, errNotSent)
	// Read this before the client's own context, whose end leads to it.
	callerLeft := err != nil && ctx.Err() != nil
	var result []byte
	switch {
	case err == nil:
		result, err = reply.outcome()
	case sent && l.client.ctx.Err() != nil:
		err = fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(l.client.ctx))
	case callerLeft:
		err = contextError(ctx)
	}

	// A handshake may not be cancelled.
	cancellable := o.method != methodInitialize && o.method != methodDiscover
	if sent && callerLeft && cancellable {
		l.abandon(id, f)
	} else {
		l.flights.take(id)
	}
	if o.probe {
		return result, err
	}
	return result, l.noteFailure(err)
}

// transmit sends a request and waits. Unless its error is errNotSent, the server
// may have had the request.
func (l *link) transmit(f *flight, m *message) (*message, error) {
	l.client.trace(true, m.data)
	if l.exchanger != nil {
		reply, err := l.exchange(f, m)
		if err != errReplyApart {
			return reply, err
		}
	} else if err := l.rpc.post(f.ctx, m.data); err != nil {
		return nil, fmt.Errorf("%w: %w", errNotSent, err)
	}
	select {
	case reply := <-f.reply:
		return reply, nil
	case <-f.ctx.Done():
		return nil, f.ctx.Err()
	case <-l.rpc.ctx.Done():
		if len(f.reply) > 0 { // the end came right behind the reply
			return <-f.reply, nil
		}
		return nil, fmt.Errorf("%w: %w", ErrInterrupted, context.Cause(l.rpc.ctx))
	}
}

func (l *link) exchange(f *flight, m *message) (*message, error) {
	c := l.client
	reply, err := l.exchanger.exchange(f.ctx, m, func(m *message) {
		c.trace(false, m.data)
		l.receive(m, f)
	})
	if reply != nil {
		c.trace(false, reply.data)
	} else if remote, ok := errorAs[remoteError](err); ok { // in the body of a refusal
		c.trace(false, appendError(nil, m.id, remote.err))
	}
	return reply, err
}

// noteFailure ends the link if err says that the server is no longer the one
// that shook hands. If the message cannot have run, it adds errNotSent.
func (l *link) noteFailure(err error) error {
	var unheard bool
	switch {
	case errors.Is(err, errOtherEra) && l.revision != "":
		// The next request must first find out what answers now. A server that
		// answers is no failure to reconnect.
		l.useful.Store(true)
		unheard = remoteCode(err) == codeUnsupportedRevision
	case errors.Is(err, errSessionLost) && !errors.Is(err, ErrInterrupted):
		unheard = true
	default:
		return err
	}
	l.rpc.cancel(errSessionLost)
	if unheard {
		return fmt.Errorf("%w: %w", errNotSent, err)
	}
	return err
}

// abandon cancels a request that was sent.
func (l *link) abandon(id []byte, f *flight) {
	if l.flights.get(id) != nil {
		l.cancelRequest(id)
	}
	if f.settled == nil {
		l.flights.take(id)
		return
	}
	f.abandoned = true
	go func() {
		grace, cancel := context.WithTimeout(l.rpc.ctx, cancelGrace)
		defer cancel()
		await(grace, f.reply)
		l.flights.take(id)
		f.settled()
	}()
}

func (l *link) cancelRequest(id []byte) {
	l.notified.Store(true)
	switch {
	case l.exchanger == nil:
		cancel := encodeCancel(id)
		l.client.trace(true, cancel)
		if l.rpc.push(cancel) {
			go l.rpc.flush()
		}
	case !l.revision.stateless(): // else closing the response has said it
		l.client.goroutines.spawn(func() { _ = l.sendWithRetry(encodeCancel(id)) }) // nobody waits for the outcome
	}
}

// send sends a notification or a reply.
func (l *link) send(ctx context.Context, data []byte) error {
	l.notified.Store(true)
	l.client.trace(true, data)
	if l.exchanger != nil {
		return l.noteFailure(l.rpc.conn.Write(ctx, data)) // at once, and a failure is not the link's
	}
	return l.rpc.post(ctx, data)
}

// sendWithRetry sends an answer or a cancellation, which a server ignores if it
// has had it. One can be lost while its call lives on, so it is tried again.
func (l *link) sendWithRetry(data []byte) error {
	// A long one may take longer, since a write that stops moving fails by itself.
	patience := l.rpc.limits.WriteTimeout * time.Duration(1+len(data)/ioChunk)
	ctx, cancel := context.WithTimeout(l.rpc.ctx, patience)
	defer cancel()
	for failures := 0; ; failures++ {
		err := l.send(ctx, data)
		if err == nil || errors.Is(err, errRefused) || failures == resumeAttempts {
			return err
		}
		if !sleep(ctx, Backoff{}.delay(failures)) {
			return err
		}
	}
}

// encode returns o as a request, or as a notification if id is nil.
func (l *link) encode(o *outgoing, id []byte) *message {
	m := &message{id: id, method: o.method}
	stateless := o.method == methodDiscover || l.revision.stateless() // a probe precedes the revision
	hasMeta := stateless || o.progress || o.meta != nil
	if o.params == nil && !hasMeta {
		m.data = encodeRequest(id, o.method, nil)
		return m
	}

	dst := make([]byte, 0, len(o.params)+len(o.arguments)+len(o.meta)+len(o.capabilities)+384)
	dst = jsonAppendKey(appendRequestStart(dst, id, o.method), "params")
	start := len(dst)
	if o.params == nil {
		dst = append(dst, '{')
	} else { // reopen them, without a scan
		dst = bytes.TrimSpace(append(dst, o.params[:len(o.params)-1]...))
	}
	dst = jsonAppendMember(dst, "arguments", o.arguments)
	if hasMeta {
		dst = l.appendMeta(dst, o, id, stateless)
	}
	m.data = append(dst, "}}"...)
	m.params = m.data[start : len(m.data)-1]
	return m
}

// appendMeta appends the _meta that the revision calls for. A request's id is also
// its progress token.
func (l *link) appendMeta(dst []byte, o *outgoing, id []byte, stateless bool) []byte {
	dst = append(jsonAppendKey(dst, "_meta"), '{')
	for key, value := range jsonMembers(o.meta) {
		switch string(key) {
		case metaRevision, metaClient, metaCapabilities, metaLogLevel, metaProgress: // the link's to say
		default:
			dst = jsonAppendMember(dst, key, value)
		}
	}
	if o.progress {
		dst = jsonAppendMember(dst, metaProgress, id)
	}
	if stateless {
		capabilities := o.capabilities
		if capabilities == nil {
			capabilities = l.client.declared
		}
		dst = jsonAppendString(jsonAppendKey(dst, metaRevision), RevisionStateless)
		dst = jsonAppendMember(dst, metaClient, l.client.identity)
		dst = jsonAppendMember(dst, metaCapabilities, capabilities)
		if o.level != logOff && o.receiver != nil {
			dst = jsonAppendString(jsonAppendKey(dst, metaLogLevel), logLevelName(o.level))
		}
	}
	return append(dst, '}')
}

// A countdown follows one request. Progress does not touch its timer. When that
// fires, it looks at how long the request has really been quiet, and sets it again.
type countdown struct {
	client *Client
	call   *outgoing
	start  time.Time
	ctx    context.Context
	cancel context.CancelCauseFunc
	ticket int // in the client's requests
	timer  atomic.Pointer[time.Timer]
}

// startCountdown returns one, to be stopped, whose context is the request's.
func (c *Client) startCountdown(ctx context.Context, o *outgoing) *countdown {
	d := &countdown{client: c, call: o, start: time.Now()}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	d.ticket, _ = c.requests.enter(d)
	if c.ctx.Err() != nil { // too late for the abort of the others
		d.cancel(context.Cause(c.ctx))
	}
	d.timer.CompareAndSwap(nil, time.AfterFunc(min(c.timeouts(o)), d.check))
	return d
}

// check ends the request if it has taken too long, and otherwise sets the timer again.
func (d *countdown) check() {
	c, o := d.client, d.call
	total := time.Since(d.start)
	lastSign := max(d.start.UnixNano(), o.lastProgress.Load(), o.questions.lastActive(), c.untied.lastActive())
	quiet := time.Since(time.Unix(0, lastSign))
	timeout, maxTimeout := c.timeouts(o)
	option := "ClientOptions.Timeout"
	if timeout != c.opts.Timeout {
		option = "CallOptions.Timeout"
	}
	switch {
	case quiet >= timeout && timeout != maxTimeout:
		d.cancel(fmt.Errorf("mcp: %s made no progress for %v (%s): %w", o.method, timeout, option, context.DeadlineExceeded))
	case total >= maxTimeout:
		d.cancel(errTookOver(o.method, maxTimeout))
	case d.ctx.Err() == nil:
		d.timer.Store(time.AfterFunc(min(maxTimeout-total, timeout-quiet), d.check))
	}
}

func (d *countdown) abort(cause error) { d.cancel(cause) }

func (d *countdown) stop() {
	d.client.requests.leave(d.ticket)
	d.cancel(nil)
	d.timer.Load().Stop()
}

func errTookOver(what string, limit time.Duration) error {
	return fmt.Errorf("mcp: %s took over %v (ClientOptions.MaxTimeout): %w", what, limit, context.DeadlineExceeded)
}

// timeouts returns how long a request may take without progress, and in all.
func (c *Client) timeouts(o *outgoing) (quiet, total time.Duration) {
	if own := valueOf(o.options).Timeout; own > 0 {
		return own, max(own, c.opts.MaxTimeout)
	}
	return c.opts.Timeout, c.opts.MaxTimeout
}

// A questionClock keeps the time that a server's questions take from counting as silence.
type questionClock struct {
	open     atomic.Int32
	answered atomic.Int64 // when the last one was, in Unix nanoseconds
}

// stopUntil counts a question as open until ctx ends, even if its function goes on.
func (q *questionClock) stopUntil(ctx context.Context) {
	q.open.Add(1)
	context.AfterFunc(ctx, func() {
		q.answered.Store(time.Now().UnixNano())
		q.open.Add(-1)
	})
}

func (q *questionClock) lastActive() int64 {
	if q.open.Load() > 0 {
		return time.Now().UnixNano()
	}
	return q.answered.Load()
}
