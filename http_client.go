package mcp

// This file is what the clients of the three HTTP transports share: choosing one,
// making requests, and saying what a failure means: whether the message may have
// run, whether the session is gone, and what is worth trying next.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// An HTTPTransport reaches a server over Streamable HTTP, WebSocket or legacy
// SSE. Its fields must not change once it is in use.
type HTTPTransport struct {
	URL string
	// Transport, if set, is the one to use. By default a ws or wss URL means
	// WebSocket, and any other Streamable HTTP or, if that is refused, legacy SSE.
	Transport string
	// HTTPClient makes the requests, WebSocket handshakes included. Its Timeout
	// is not applied, since streams are long; see [ClientOptions.Timeout].
	// Redirects to another origin are not followed.
	HTTPClient *http.Client
	// Header is sent with every request.
	Header http.Header
}

// URL returns the transport to the server at a ws, wss, http or https URL.
func URL(url string) *HTTPTransport { return &HTTPTransport{URL: url} }

// String returns the URL without the parts that may be secret.
func (t *HTTPTransport) String() string { return redactURL(t.URL) }

// Dial opens a connection. For Streamable HTTP that takes no request.
func (t *HTTPTransport) Dial(ctx context.Context) (Conn, error) {
	u, err := url.Parse(t.URL)
	if err != nil || u.Host == "" || !slices.Contains([]string{"ws", "wss", "http", "https"}, u.Scheme) {
		return nil, fmt.Errorf("want an absolute ws, wss, http or https URL, not %v", t)
	}
	transport := t.Transport
	if secure, ok := strings.CutPrefix(u.Scheme, "ws"); ok {
		u.Scheme = "http" + secure
		transport = cmp.Or(transport, TransportWebSocket)
	}

	p := newHTTPPeer(ctx, t, u)
	d := p.dialing
	switch {
	case transport == TransportSSE, transport == "" && d.legacy:
		conn, err := dialSSE(ctx, p)
		d.sessionOnly = err == nil
		return conn, err
	case transport == TransportStreamable, transport == "":
		conn := &streamableConn{httpPeer: p, session: http.Header{}, listened: make(chan struct{})}
		d.streamable = true
		d.listening = conn.listened
		d.mayFallBack = transport == ""
		return conn, nil
	case transport == TransportWebSocket:
		conn, err := wsDial(p.request(ctx, http.MethodGet, p.newHeader(ctx)), p.do, p.limits)
		if err != nil {
			return nil, err
		}
		return conn, nil
	}
	return nil, fmt.Errorf("HTTPTransport.Transport is %q, which is not an HTTP transport", transport)
}

// An httpPeer makes the requests of one connection, and holds the messages that
// Read has yet to return.
type httpPeer struct {
	url         *url.URL // under legacy SSE, once the stream is open, the endpoint that it names
	isEndpoint  bool     // it has become that, and so names a session
	client      http.Client
	header      http.Header
	credentials func() http.Header // or nil
	limits      *Limits
	dialing     *dialing

	ctx        context.Context // ends with the connection
	cancel     context.CancelCauseFunc
	goroutines workGroup
	inbox      chan received
}

// A received is one result of Read.
type received struct {
	data   []byte
	err    error
	flight *flight // whose response it came in, or nil
}

// sharedHTTPTransport keeps enough idle connections for concurrent calls, where
// http.DefaultTransport keeps two.
var sharedHTTPTransport = sync.OnceValue(func() http.RoundTripper {
	t, ok := http.DefaultTransport.(*http.Transport)
	if !ok {
		return http.DefaultTransport
	}
	t = t.Clone()
	t.MaxIdleConns = 1024
	t.MaxIdleConnsPerHost = 256

	// Under HTTP/2 the replacement for a silent stream would share its dead
	// connection, which only a ping finds out.
	config := valueOf(t.HTTP2)
	config.SendPingTimeout = cmp.Or(config.SendPingTimeout, 30*time.Second)
	t.HTTP2 = &config
	return t
})

func newHTTPPeer(ctx context.Context, t *HTTPTransport, u *url.URL) *httpPeer {
	p := &httpPeer{
		url:    u,
		client: *withinOrigin(valueOf(t.HTTPClient), true),
		header: http.Header{},
		limits: limitsFrom(ctx),
		inbox:  make(chan received),
	}
	copyHeader(p.header, t.Header)
	delete(p.header, headerRevision) // it is negotiated
	p.credentials, _ = ctx.Value(credentialsKey{}).(func() http.Header)
	p.ctx, p.cancel = context.WithCancelCause(context.Background())
	if t.HTTPClient == nil {
		p.client.Transport = sharedHTTPTransport()
	}
	p.client.Timeout = 0

	// A program may dial without a Client.
	p.dialing, _ = ctx.Value(dialingKey{}).(*dialing)
	if p.dialing == nil {
		p.dialing = &dialing{
			mirrored: func(string) []schemaHeader { return nil },
			flight:   func([]byte) *flight { return nil },
		}
	}
	return p
}

// newHeader returns the transport's headers, for one request to add to.
func (p *httpPeer) newHeader(ctx context.Context) http.Header {
	header := make(http.Header, len(p.header)+6)
	copyHeader(header, p.header)

	// A call's own credentials replace the connection's.
	credentials, ok := ctx.Value(credentialsKey{}).(func() http.Header)
	if !ok {
		credentials = p.credentials
	}
	if credentials != nil {
		copyHeader(header, credentials())
	}
	return header
}

// request returns a request for the transport's URL, with no body.
func (p *httpPeer) request(ctx context.Context, method string, header http.Header) *http.Request {
	req := http.Request{Method: method, URL: p.url, Header: header, Host: headerValue(p.header, "Host")}
	return req.WithContext(ctx)
}

// do returns a response of success, or an error that holds no secret of the URL's.
func (p *httpPeer) do(req *http.Request) (*http.Response, error) {
	resp, err := p.client.Do(req)
	if failure, ok := errorAs[*url.Error](err); ok {
		failure.URL = redactURL(failure.URL)
	}
	if err != nil || resp.StatusCode < 300 {
		return resp, err
	}
	defer resp.Body.Close()
	return nil, readHTTPError(resp, p.limits)
}

// send posts a message, and marks a failure in the client's terms. For the sake of
// the response, what it derives from ctx lasts as long as ctx, which must therefore end.
func (p *httpPeer) send(ctx context.Context, header http.Header, body []byte) (*http.Response, error) {
	var unreached atomic.Bool // never set by a RoundTripper that does not trace
	trace := &httptrace.ClientTrace{
		GetConn: func(string) { unreached.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { unreached.Store(false) },
	}
	getBody := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(body)), nil }
	if len(body) > httpBuffered {
		var moved, stop func()
		ctx, moved, stop = p.boundWrite(ctx, trace)
		defer stop()
		getBody = func() (io.ReadCloser, error) { return io.NopCloser(movingBody{bytes.NewReader(body), moved}), nil }
	}

	header["Content-Type"] = []string{mimeJSON}
	req := p.request(httptrace.WithClientTrace(ctx, trace), http.MethodPost, header)
	req.ContentLength = int64(len(body))
	req.GetBody = getBody
	req.Body, _ = getBody()
	resp, err := p.do(req)
	if err != nil {
		return nil, markFailure(err, !unreached.Load(), p.isEndpoint || header[headerSession] != nil)
	}
	return resp, nil
}

// boundWrite returns a context that ends if the traced request is being written
// and moved has not been called for Limits.WriteTimeout, until stop is called.
func (p *httpPeer) boundWrite(ctx context.Context, trace *httptrace.ClientTrace) (_ context.Context, moved, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	var writing atomic.Bool
	timer := time.AfterFunc(p.limits.WriteTimeout, func() {
		if writing.Load() {
			cancel(p.limits.stalled())
		}
	})
	moved = func() {
		if writing.Load() {
			timer.Reset(p.limits.WriteTimeout)
		}
	}
	stop = func() {
		writing.Store(false)
		timer.Stop()
	}

	// Connecting and signing in are not writing.
	trace.WroteHeaders = func() {
		writing.Store(true)
		moved()
	}
	trace.WroteRequest = func(httptrace.WroteRequestInfo) { stop() }
	return ctx, moved, stop
}

// A movingBody reports each time that its reader comes for another piece, so that
// a deadline can be renewed.
type movingBody struct {
	io.Reader
	moved func()
}

func (b movingBody) Read(p []byte) (int, error) {
	b.moved()
	return b.Reader.Read(p[:min(len(p), 32<<10)])
}

// post sends a message to which no reply comes in the response.
func (p *httpPeer) post(ctx context.Context, header http.Header, body []byte) error {
	ctx, cancel := context.WithCancel(ctx) // see send
	defer cancel()
	resp, err := p.send(ctx, header, body)
	if err == nil {
		discard(resp)
	}
	return err
}

// discard closes a response so that, if it was about to end, its connection can
// be used again.
func discard(resp *http.Response) {
	if resp.ContentLength != 0 {
		timer := time.AfterFunc(50*time.Millisecond, func() { resp.Body.Close() })
		defer timer.Stop()
		_, _ = io.CopyN(io.Discard, resp.Body, 4<<10)
	}
	resp.Body.Close()
}

// openEvents makes a GET for an event stream.
func (p *httpPeer) openEvents(ctx context.Context, header http.Header) (*http.Response, error) {
	header.Set("Accept", mimeEvents)
	resp, err := p.do(p.request(ctx, http.MethodGet, header))
	if err == nil && mediaType(resp.Header) != mimeEvents {
		resp.Body.Close()
		return nil, fmt.Errorf("%w: it is %q", errNotEvents, clip(resp.Header.Get("Content-Type")))
	}
	return resp, err
}

var errNotEvents = errors.New("the response is not an event stream")

// deliver hands Read a message, or the failure of one request.
func (p *httpPeer) deliver(r received) {
	select {
	case p.inbox <- r:
	case <-p.ctx.Done():
	}
}

// Read tells the client, beside any wrapper, which request the message belongs to.
func (p *httpPeer) Read(context.Context) ([]byte, error) {
	select {
	case r := <-p.inbox:
		if r.flight != nil {
			p.dialing.lastRead.Store(&tiedMessage{r.data, r.flight})
		}
		return r.data, r.err
	case <-p.ctx.Done():
		return nil, context.Cause(p.ctx)
	}
}

func (p *httpPeer) Close() error {
	p.cancel(io.EOF)
	<-p.goroutines.close()
	return nil
}

// redactURL returns a URL without the parts that may be secret.
func redactURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return "an invalid URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// An HTTPError is a response with a status of failure. If its body is a
// JSON-RPC error, errors.As finds that as an [*Error] too.
type HTTPError struct {
	StatusCode int
	Header     http.Header
	Body       []byte // up to 64 KiB

	protocol error
	isReply  bool // the JSON-RPC error has the id of a request
}

// readHTTPError reads as much of a response as explains its status.
func readHTTPError(resp *http.Response, limits *Limits) *HTTPError {
	e := &HTTPError{StatusCode: resp.StatusCode, Header: resp.Header}
	e.Body, _ = io.ReadAll(io.LimitReader(resp.Body, 64<<10)) // the status stands without it
	if m := parseFromServer(e.Body, limits); m.fault == nil && m.err != nil {
		e.protocol = remoteError{m.err}
		e.isReply = isClientID(m.id)
	}
	return e
}

// isClientID reports whether a client may have issued id. Servers put null, 0
// or "server-error" in an error that they do not tie to a request.
func isClientID(id []byte) bool {
	n, err := strconv.ParseInt(string(replyKey(id)), 10, 64)
	return err == nil && n > 0
}

// Error gives the status and what the server said.
func (e *HTTPError) Error() string {
	detail := clip(strings.TrimSpace(string(e.Body)))
	if e.protocol != nil {
		detail = e.protocol.Error()
	} else if to := e.Header.Get("Location"); to != "" {
		detail = "not following the redirect to " + clip(redactURL(to))
	}
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d %s: %s", e.StatusCode, http.StatusText(e.StatusCode), detail), ": ")
}

// Unwrap returns the JSON-RPC error, if there is one.
func (e *HTTPError) Unwrap() error { return e.protocol }

// httpStatus returns the status of the response that err is about, or 0.
func httpStatus(err error) int {
	if e, ok := errorAs[*HTTPError](err); ok {
		return e.StatusCode
	}
	return 0
}

// An oauthFailure says why a request that the server refused was not repeated.
// Whatever its cause, that request has not run.
type oauthFailure struct{ cause error }

func (e oauthFailure) Error() string { return "oauth: " + e.cause.Error() }

func (e oauthFailure) Unwrap() error { return e.cause }

// markFailure says what a failed POST means, in the terms of client_conn.go.
// Only a message that is marked errSessionLost and not ErrInterrupted is sent again.
func markFailure(err error, reached, inSession bool) error {
	if _, signInFailed := errorAs[oauthFailure](err); signInFailed {
		return markedError{err, errUnavailable}
	}
	response, answered := errorAs[*HTTPError](err)
	switch {
	case !answered && !reached:
		return markedError{err, errUnavailable}
	case !answered:
		return fmt.Errorf("%w: %w", ErrInterrupted, err)
	}

	switch response.StatusCode {
	case http.StatusTooManyRequests, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		err = markedError{err, errUnavailable}
	case http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed:
		// The specification names these for legacy SSE, unless the error is one of the stateless era's.
		modern := []int{CodeMethodNotFound, codeHeaderMismatch, codeMissingCapability, codeUnsupportedRevision}
		if !slices.Contains(modern, remoteCode(err)) {
			err = markedError{err, errOtherTransport}
		}
	}
	if response.StatusCode < http.StatusInternalServerError {
		err = markedError{err, errRefused}
	}
	if inSession && response.sessionLost() {
		err = fmt.Errorf("%w: %w", errSessionLost, err)
	}
	if response.outcomeUnknown() {
		err = fmt.Errorf("%w: %w", ErrInterrupted, err)
	}
	return err
}

// outcomeUnknown reports whether the request may have run and lost its reply.
func (e *HTTPError) outcomeUnknown() bool {
	switch e.StatusCode {
	case http.StatusNotImplemented, http.StatusServiceUnavailable:
		return false
	case http.StatusBadGateway, http.StatusGatewayTimeout:
		return true
	}
	return e.StatusCode >= http.StatusInternalServerError && !e.isReply
}

// sessionLost reports whether the server says that it does not know the session
// which the request named. The specification has 404 for that. Under the other
// statuses that servers use, only the words tell, and the body may be text, an
// exception or an event.
func (e *HTTPError) sessionLost() bool {
	switch e.StatusCode {
	case http.StatusNotFound, http.StatusGone:
		return true
	case http.StatusBadRequest, http.StatusUnprocessableEntity:
		return e.blamesSession()
	case http.StatusUnauthorized: // rmcp up to 0.16
		return e.Header.Get("WWW-Authenticate") == "" && e.blamesSession()
	case http.StatusInternalServerError: // the first is from TypeScript's legacy SSE
		return !e.isReply && e.mentions("connection not established", "session not found", "unknown session", "invalid session")
	}
	return false
}

// blamesSession reports whether a refusal is about the session, not the request.
func (e *HTTPError) blamesSession() bool {
	// A call that has run may speak of a session of its own, such as a
	// browser's. Its error has its id, and not a code that transports use.
	code := remoteCode(e.protocol)
	transportCode := code == codeInvalidRequest || (-32099 <= code && code <= -32000)
	if e.isReply && !transportCode {
		return false
	}
	// The Go SDK quotes a method that it lacks, whatever that is called.
	alive := e.refusesAnotherStream() || e.mentions("json rpc not handled")
	return !alive && e.mentions("session", "not initialized", "expect initialize")
}

// refusesAnotherStream reports whether this is the C# SDK, which allows a
// session one GET without Last-Event-ID in its whole life.
func (e *HTTPError) refusesAnotherStream() bool {
	return e.StatusCode == http.StatusBadRequest && e.mentions("multiple get requests")
}

// wantsSession reports whether a stateless request was refused as a server of
// the session era would refuse it.
func (e *HTTPError) wantsSession() bool {
	switch e.StatusCode {
	case http.StatusBadRequest:
		modern := []int{CodeInvalidParams, codeHeaderMismatch, codeMissingCapability, codeParseError}
		return !slices.Contains(modern, remoteCode(e.protocol))
	case http.StatusNotFound, http.StatusUnprocessableEntity: // mcp-go; rmcp
		return e.blamesSession()
	}
	return false
}

// mentions reports whether the body has one of the lower-case phrases, in any case.
func (e *HTTPError) mentions(phrases ...string) bool {
	body := bytes.ToLower(e.Body)
	return slices.ContainsFunc(phrases, func(phrase string) bool { return bytes.Contains(body, []byte(phrase)) })
}
