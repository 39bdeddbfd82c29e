package mcp

// This file is the front door of the three HTTP transports. It checks a request's
// host, origin and credentials (RFC 6750, 9728), and hands it to its transport.
// It ends with what clients and servers share of HTTP.

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"mime"
	"net"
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
	quiet    quietPosts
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

// checkSource reports whether a request's Host and Origin let it go on. If not,
// or if it is a preflight, it has been answered.
func (h *httpHandler) checkSource(w http.ResponseWriter, r *http.Request) bool {
	host := &url.URL{Host: r.Host}
	known := h.knowsHost(host)
	if !known && (len(h.opts.AllowedHosts) > 0 || arrivedLocally(r)) {
		h.refuse(w, http.StatusForbidden, "the host %q is not allowed: add it to HTTPOptions.AllowedHosts", clip(r.Host))
		return false
	}
	if len(h.opts.AllowedOrigins) > 0 {
		w.Header().Add("Vary", "Origin")
	}
	if r.Header["Origin"] == nil {
		return true
	}
	origin := r.Header.Get("Origin")
	u, err := url.Parse(origin)
	valid := err == nil && u.Host != "" // "null" is not
	if valid && h.allowsOrigin(origin) {
		return serveCORS(w, r, origin)
	}

	// A page is the server's own only under a name that is known to be the
	// server's: DNS rebinding gives an attacker's page the same Host and Origin.
	if valid && known && sameHost(u, host) {
		return true
	}
	h.refuse(w, http.StatusForbidden, "the origin %q is not allowed: add it to HTTPOptions.AllowedOrigins", clip(origin))
	return false
}

func (h *httpHandler) allowsOrigin(origin string) bool {
	return slices.ContainsFunc(h.opts.AllowedOrigins, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(strings.TrimSuffix(allowed, "/"), origin)
	})
}

// sameHost takes all the names of loopback for one.
func sameHost(a, b *url.URL) bool {
	bothLoopback := isLoopback(a.Hostname()) && isLoopback(b.Hostname())
	return strings.EqualFold(a.Host, b.Host) || (bothLoopback && a.Port() == b.Port())
}

func (h *httpHandler) knowsHost(host *url.URL) bool {
	name := host.Hostname()
	public := h.public != nil && strings.EqualFold(h.public.Hostname(), name)
	listed := slices.ContainsFunc(h.opts.AllowedHosts, func(allowed string) bool {
		return allowed == "*" || strings.EqualFold(allowed, host.Host) || strings.EqualFold(allowed, name)
	})
	if public || listed || strings.EqualFold(name, "localhost") {
		return true
	}
	_, err := netip.ParseAddr(name) // last, since a failure allocates
	return err == nil
}

func arrivedLocally(r *http.Request) bool {
	addr, ok := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return ok && addr.IP.IsLoopback()
}

// serveCORS admits a page of an allowed origin, and reports whether there is
// more to the request than a preflight.
func serveCORS(w http.ResponseWriter, r *http.Request, origin string) bool {
	header := w.Header()
	header.Set("Access-Control-Allow-Origin", origin)
	header.Set("Access-Control-Expose-Headers", headerSession+", "+headerRevision+", WWW-Authenticate")
	if r.Method != http.MethodOptions {
		return true
	}
	header.Set("Access-Control-Allow-Methods", "GET, POST, DELETE")
	header.Set("Access-Control-Allow-Headers", r.Header.Get("Access-Control-Request-Headers"))
	header.Set("Access-Control-Max-Age", "600")
	header.Add("Vary", "Access-Control-Request-Headers")
	w.WriteHeader(http.StatusNoContent)
	return false
}

var errBadPrincipal = errors.New("the principal has no ID or has expired")

// principal returns who sent r, if they may use this endpoint.
func (h *httpHandler) principal(r *http.Request) (Principal, error) {
	if h.opts.Authenticate == nil {
		return Principal{}, nil
	}
	var p Principal
	err := protect(func() (err error) {
		p, err = h.opts.Authenticate(r)
		return err
	})
	if err != nil {
		return Principal{}, err
	}
	expired := !p.Expires.IsZero() && !time.Now().Before(p.Expires)
	if p.ID == "" || expired {
		return Principal{}, errBadPrincipal
	}
	return p, p.Require(h.opts.Scopes...)
}

// refuseCredentials answers as RFC 6750, section 3 says. The text of err may
// quote a token, so it is neither sent nor logged.
func (h *httpHandler) refuseCredentials(w http.ResponseWriter, r *http.Request, err error) {
	var panicked *panicError
	var outage *HTTPError
	var scope *ScopeError
	switch {
	case errors.As(err, &panicked):
		h.server.logPaced(slog.LevelError, "Authenticate panicked", "panic", panicked.value, "stack", string(panicked.stack))
		h.refuse(w, http.StatusInternalServerError, "internal error")
	case errors.As(err, &outage) && outage.StatusCode/100 == 5:
		// A challenge would make the client throw a good token away.
		h.server.logPaced(slog.LevelWarn, "Authenticate reported an outage", "status", outage.StatusCode)
		w.Header().Set("Retry-After", cmp.Or(outage.Header.Get("Retry-After"), "1"))
		h.refuse(w, http.StatusServiceUnavailable, "the credentials cannot be checked at the moment")
	case errors.As(err, &scope):
		h.challenge(w, r, "insufficient_scope", scope.Scopes)
		h.refuse(w, http.StatusForbidden, "%v", scope)
	case r.Header["Authorization"] == nil:
		h.challenge(w, r, "", h.opts.Scopes)
		h.refuse(w, http.StatusUnauthorized, "authentication is required")
	default:
		h.server.logPaced(slog.LevelInfo, "credentials refused", "remote", r.RemoteAddr)
		h.challenge(w, r, "invalid_token", h.opts.Scopes)
		h.refuse(w, http.StatusUnauthorized, "the credentials were not accepted")
	}
}

const wellKnownResource = "/.well-known/oauth-protected-resource"

func (h *httpHandler) challenge(w http.ResponseWriter, r *http.Request, code string, scopes []string) {
	params := []string{`realm="mcp"`}
	add := func(name, value string) {
		if value != "" {
			params = append(params, name+`="`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)+`"`)
		}
	}
	add("error", code)
	add("scope", strings.Join(scopes, " "))
	if len(h.opts.AuthorizationServers) > 0 {
		u := h.resource(r, strings.TrimSuffix(strings.TrimSuffix(requestedURL(r).Path, "/ws"), "/sse"))
		u.Path = wellKnownResource + strings.TrimSuffix(u.Path, "/")
		u.RawPath = ""
		add("resource_metadata", u.String())
	}
	w.Header().Set("WWW-Authenticate", "Bearer "+strings.Join(params, ", "))
}

// requestedURL returns r's URL as it was before any http.StripPrefix.
func requestedURL(r *http.Request) *url.URL {
	if u, err := url.ParseRequestURI(r.RequestURI); err == nil {
		return u
	}
	return r.URL
}

// resource returns the endpoint's public URL, given its path.
func (h *httpHandler) resource(r *http.Request, path string) url.URL {
	if h.public != nil {
		return *h.public
	}
	u := url.URL{Scheme: "http", Host: r.Host, Path: path}
	if r.TLS != nil {
		u.Scheme = "https"
	}
	return u
}

// serveWellKnown answers for the paths where clients look for metadata, which
// need no token, and reports whether this was one.
func (h *httpHandler) serveWellKnown(w http.ResponseWriter, r *http.Request) bool {
	if !strings.HasPrefix(r.URL.Path, "/.well-known/o") { // OAuth and OpenID
		return false
	}
	path, ok := strings.CutPrefix(r.URL.Path, wellKnownResource)
	isMetadata := ok && (path == "" || path[0] == '/')
	if !isMetadata || len(h.opts.AuthorizationServers) == 0 || r.Method != http.MethodGet {
		http.NotFound(w, r)
		return true
	}
	resource := h.resource(r, path)
	document, _ := json.Marshal(struct { // strings alone
		Resource string   `json:"resource"`
		Name     string   `json:"resource_name"`
		Servers  []string `json:"authorization_servers"`
		Scopes   []string `json:"scopes_supported,omitempty"`
		Methods  []string `json:"bearer_methods_supported"`
	}{resource.String(), cmp.Or(h.server.opts.Title, h.server.catalog.name), h.opts.AuthorizationServers, h.opts.Scopes, []string{"header"}})
	h.server.writeJSON(w, http.StatusOK, document)
	return true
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

// jsonType is the value of a Content-Type header. Messages share it.
var jsonType = []string{mimeJSON}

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

// copyHeader puts the values of src in dst, under their canonical names.
func copyHeader(dst, src http.Header) {
	for name, values := range src {
		dst[http.CanonicalHeaderKey(name)] = values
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
