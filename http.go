package mcp

// This file is the front door of the three HTTP transports. It checks a request
// (http_auth.go) and hands it to its transport. It ends with what clients and
// servers share of HTTP.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

// HTTPOptions configure [Server.HTTPHandler].
type HTTPOptions struct {
	// Transports are those served, of [TransportStreamable], [TransportWebSocket]
	// and [TransportSSE]. The default is all three.
	Transports []string

	// Sessionless serves session-era clients of Streamable HTTP without sessions, so
	// that any replica can take any request. They then get no questions,
	// subscriptions or news of changes, and cannot resume a stream: losing the
	// connection cancels the call. Clients of 2026-07-28 are not affected.
	Sessionless bool
	// MaxSessions bounds the sessions and connections, of all transports. Past
	// it the principal who holds the most gives way, with the longest idle
	// session if it has one. If that is the newcomer's own principal and it has
	// none, the newcomer gets 503. The default is 10,000.
	MaxSessions int
	// SessionTimeout ends a session that has had no request running and no
	// stream open for so long. The default is 30 minutes.
	SessionTimeout time.Duration

	// AllowedHosts are the names, with or without a port, by which the server is
	// reached, besides localhost and IP addresses. If there are none, a request
	// that arrives over loopback may use no other name, which defeats DNS
	// rebinding, and a request from the network may use any. "*" allows all.
	AllowedHosts []string
	// AllowedOrigins are the web origins, such as "https://app.example.com",
	// whose pages may call the server; they get CORS headers. Otherwise only the
	// server's own pages, at an allowed host, may. "*" allows every website.
	AllowedOrigins []string

	// Authenticate, if set, says who sends each request, WebSocket upgrades
	// included. It must check that a token was issued for this server. An error
	// or an expired or empty principal gets 401, and a [*ScopeError] 403. To say
	// that the token could not be checked, return an [*HTTPError] with a 5xx
	// status: that gets 503, and the client keeps its token. The error's text
	// goes nowhere.
	Authenticate func(*http.Request) (Principal, error)
	// Scopes are required of every principal, and advertised.
	Scopes []string
	// AuthorizationServers are the issuers of acceptable tokens. If there are
	// any, challenges point to protected resource metadata (RFC 9728), which the
	// handler serves under /.well-known/oauth-protected-resource.
	AuthorizationServers []string
	// PublicURL is the endpoint as clients know it. It is the resource in the
	// metadata, and its host is allowed. The default comes from each request,
	// which is wrong behind a proxy that ends TLS or changes the path.
	PublicURL string
}

// HTTPHandler returns a handler that serves Streamable HTTP, in both eras, at
// its own path, WebSocket at {path}/ws and the legacy SSE transport at
// {path}/sse. It works under any path. In a mux, register it for the path and
// for what is beneath it:
//
//	mux.Handle("/mcp", h)
//	mux.Handle("/mcp/", h)
//	mux.Handle("/.well-known/oauth-protected-resource/mcp", h) // with AuthorizationServers
//
// If opts has a fault, it is logged and every request gets 500.
func (s *Server) HTTPHandler(opts *HTTPOptions) http.Handler {
	h := &httpHandler{server: s, opts: valueOf(opts)}
	h.sessions = sessionTable{
		server:  s,
		limit:   positiveOr(h.opts.MaxSessions, 10_000),
		timeout: positiveOr(h.opts.SessionTimeout, 30*time.Minute),
	}
	if err := h.configure(); err != nil {
		s.log.Error("invalid HTTPOptions", "error", err)
		return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			h.refuse(w, http.StatusInternalServerError, "%v", err)
		})
	}
	return h
}

type httpHandler struct {
	server   *Server
	opts     HTTPOptions
	public   *url.URL // nil unless given
	sessions sessionTable
}

func (h *httpHandler) configure() error {
	o := &h.opts
	for _, t := range o.Transports {
		if t != TransportStreamable && t != TransportWebSocket && t != TransportSSE {
			return fmt.Errorf("HTTPOptions.Transports has %q, which is not an HTTP transport", t)
		}
	}
	for _, origin := range o.AllowedOrigins {
		u, err := url.Parse(origin)
		wellFormed := err == nil && u.Host != "" && len(u.Path) <= 1
		if !wellFormed && origin != "*" {
			return fmt.Errorf(`HTTPOptions.AllowedOrigins has %q, which is not of the form "https://app.example.com"`, origin)
		}
	}
	for _, host := range o.AllowedHosts {
		if strings.Contains(host, "/") {
			return fmt.Errorf(`HTTPOptions.AllowedHosts has %q, which is not of the form "example.com" or "example.com:8443"`, host)
		}
	}
	if o.Authenticate == nil && len(o.Scopes)+len(o.AuthorizationServers) > 0 {
		return errors.New("HTTPOptions.Scopes and AuthorizationServers protect nothing without Authenticate")
	}
	if o.PublicURL != "" {
		public, err := url.Parse(o.PublicURL)
		if err != nil || public.Host == "" {
			return errors.New("HTTPOptions.PublicURL is not an absolute URL")
		}
		h.public = public
	}
	return nil
}

func (h *httpHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	// Before and after it answers, net/http waits for a body that we have not
	// read, and it writes what is buffered once we have returned. Both need
	// deadlines, even for a request that is refused.
	h.awaitBody(w, r)
	defer h.server.awaitWrite(w)

	if !h.checkSource(w, r) || h.serveWellKnown(w, r) {
		return
	}
	principal, err := h.principal(r)
	if err != nil {
		h.refuseCredentials(w, r, err)
		return
	}

	o := origin{ctx: r.Context(), transport: transportOf(r), header: r.Header, principal: principal}
	served := len(h.opts.Transports) == 0 || slices.Contains(h.opts.Transports, o.transport)
	switch {
	case !served:
		h.refuse(w, http.StatusNotFound, "the %s transport is not served here (HTTPOptions.Transports)", o.transport)
	case o.transport == TransportWebSocket:
		h.serveWebSocket(w, r, o)
	case o.transport == TransportSSE:
		h.serveSSE(w, r, o)
	default:
		h.serveStreamable(w, r, o)
	}
}

// transportOf says which transport a request is for. The path may have lost any
// prefix, up to its last slash, to http.StripPrefix.
func transportOf(r *http.Request) string {
	last := r.URL.Path[strings.LastIndexByte(r.URL.Path, '/')+1:]
	switch {
	case last == "ws" || r.Header["Sec-Websocket-Key"] != nil:
		return TransportWebSocket
	case last == "sse":
		return TransportSSE
	case r.Method == http.MethodPost && strings.HasPrefix(sseSessionID(r), ssePrefix):
		return TransportSSE
	}
	return TransportStreamable
}

func (h *httpHandler) serveWebSocket(w http.ResponseWriter, r *http.Request, o origin) {
	ctx, cancel := o.untilExpiry(context.WithoutCancel(r.Context()))
	defer cancel()
	hs := &httpSession{owner: o.principal.ID, end: cancel}
	if !h.addSession(w, rand.Text(), hs) {
		return
	}
	defer h.sessions.remove(hs)
	conn, err := wsAccept(w, r, h.server.limits)
	if err != nil {
		return
	}
	_ = h.server.newConnServer(ctx, conn, o).serve(ctx) // it has logged
}

// addSession enters a session in the table, or refuses the request.
func (h *httpHandler) addSession(w http.ResponseWriter, key string, hs *httpSession) bool {
	err := h.sessions.add(key, hs)
	if err != nil {
		h.refuse(w, http.StatusServiceUnavailable, "%v", err)
	}
	return err == nil
}

func (h *httpHandler) refuseUnknownSession(w http.ResponseWriter) {
	h.refuse(w, http.StatusNotFound, "unknown session: it was opened elsewhere, or has ended, perhaps for being idle (HTTPOptions.SessionTimeout, MaxSessions)")
}

const (
	headerSession  = "Mcp-Session-Id"
	headerRevision = "Mcp-Protocol-Version"
	headerMethod   = "Mcp-Method"
	headerName     = "Mcp-Name"
	headerParam    = "Mcp-Param-"
	headerLastID   = "Last-Event-Id"

	mimeJSON   = "application/json"
	mimeEvents = "text/event-stream"
)

// httpBuffered is the size up to which a body waits in buffers and not in its
// writer, so that writing it needs no deadline.
const httpBuffered = 4 << 10

// readBody reads a message whose length, or -1, the peer has declared. It reads to
// the end, since middleware that decompresses a body may leave its old length.
// Between reads it calls proceed, with the memory that it needs in order to grow, or 0.
func readBody(body io.Reader, length int64, limits *Limits, proceed func(need int) error) ([]byte, error) {
	if length > int64(limits.MessageBytes) {
		return nil, limits.tooLarge()
	}
	data := make([]byte, 0, nextBodySize(0, length, limits))
	for {
		n, err := body.Read(data[len(data):cap(data)])
		data = data[:len(data)+n]
		switch {
		case len(data) > limits.MessageBytes:
			return nil, limits.tooLarge()
		case err == io.EOF:
			return data, nil
		case err != nil:
			return data, err
		}

		need := 0
		if len(data) == cap(data) {
			need = len(data) + nextBodySize(len(data), length, limits)
		}
		if err := proceed(need); err != nil {
			return nil, err
		}
		if need > 0 {
			data = append(make([]byte, 0, need-len(data)), data...)
		}
	}
}

// copyHeader puts the values of src in dst, under their canonical names. They are
// copies, since a RoundTripper may write over them.
func copyHeader(dst, src http.Header) {
	for name, values := range src {
		dst[http.CanonicalHeaderKey(name)] = slices.Clone(values)
	}
}

// headerValue is Header.Get for a key in canonical form.
func headerValue(h http.Header, key string) string {
	if values := h[key]; len(values) > 0 {
		return values[0]
	}
	return ""
}

func mediaType(h http.Header) string {
	value := headerValue(h, "Content-Type")
	if value != mimeJSON {
		value, _, _ = mime.ParseMediaType(value)
	}
	return value
}

// accepts reports whether a request admits a reply of the given type.
func accepts(r *http.Request, mediaType string) bool {
	accept := r.Header["Accept"]
	return len(accept) == 0 || slices.ContainsFunc(accept, func(v string) bool {
		return strings.Contains(v, mediaType) || strings.Contains(v, "*/*")
	})
}

func isLoopback(name string) bool {
	addr, err := netip.ParseAddr(name)
	return (err == nil && addr.IsLoopback()) || strings.EqualFold(name, "localhost")
}

// originOf returns the canonical http or https origin of u, or "" if it has none.
func originOf(u *url.URL) string {
	host := strings.ToLower(u.Host)
	switch {
	case u.Hostname() == "":
	case u.Scheme == "http" || u.Scheme == "ws":
		return "http://" + strings.TrimSuffix(host, ":80")
	case u.Scheme == "https" || u.Scheme == "wss":
		return "https://" + strings.TrimSuffix(host, ":443")
	}
	return ""
}

func sameOrigin(a, b *url.URL) bool { return originOf(a) != "" && originOf(a) == originOf(b) }

// withinOrigin returns a client that follows up to ten redirects, and none to
// another origin or, with sameMethod, to another method.
func withinOrigin(client http.Client, sameMethod bool) *http.Client {
	check := client.CheckRedirect
	client.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		changesMethod := sameMethod && req.Method != via[0].Method
		if !sameOrigin(req.URL, via[0].URL) || changesMethod || len(via) > 10 {
			return http.ErrUseLastResponse
		}
		if check != nil {
			return check(req, via)
		}
		return nil
	}
	return &client
}
