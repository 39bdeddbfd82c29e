package mcp

// This file is the front door for the three HTTP transports: it checks a
// request (http_guard.go) and hands it to the transport that it is for.

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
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

	// Sessionless serves session-era clients of Streamable HTTP without
	// sessions, so that any replica can take any request. They then get no
	// questions, subscriptions or news of changes, and cannot resume a stream:
	// losing the connection cancels the call.
	Sessionless bool
	// MaxSessions bounds the sessions and connections, of all transports. Past
	// it the longest idle session is ended, or if none is idle the newcomer gets
	// 503. The default is 10,000.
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
	// or an expired or empty principal gets 401, and a [*ScopeError] 403. The
	// error's text goes nowhere.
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
			httpRefuse(w, http.StatusInternalServerError, "%v", err)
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
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || len(u.Path) > 1) {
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
		var err error
		if h.public, err = url.Parse(o.PublicURL); err != nil || h.public.Host == "" {
			return errors.New("HTTPOptions.PublicURL is not an absolute URL")
		}
	}
	return nil
}

func (h *httpHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.checkSource(w, r) || h.serveWellKnown(w, r) {
		return
	}
	o := &origin{ctx: r.Context(), transport: TransportStreamable, header: r.Header}
	if !h.authenticate(w, r, o) {
		return
	}
	serve := h.serveStreamable
	switch id := r.Header[headerSession]; {
	case strings.HasSuffix(r.URL.Path, "/ws") || r.Header["Sec-Websocket-Key"] != nil:
		o.transport, serve = TransportWebSocket, h.serveWebSocket
	case strings.HasSuffix(r.URL.Path, "/sse") || len(id) > 0 && strings.HasPrefix(id[0], ssePrefix):
		o.transport, serve = TransportSSE, h.serveSSE
	}
	if len(h.opts.Transports) > 0 && !slices.Contains(h.opts.Transports, o.transport) {
		httpRefuse(w, http.StatusNotFound, "the %s transport is not served here (HTTPOptions.Transports)", o.transport)
		return
	}
	serve(w, r, o)
}

func (h *httpHandler) serveWebSocket(w http.ResponseWriter, r *http.Request, o *origin) {
	slot := &httpSession{owner: o.principal.ID}
	if !h.sessions.add(w, rand.Text(), slot) {
		return
	}
	defer h.sessions.remove(slot)
	conn, err := wsAccept(w, r, h.server.limits)
	if err != nil {
		return
	}
	ctx, cancel := o.untilExpiry(context.WithoutCancel(r.Context()))
	defer cancel()
	_ = h.server.newConnServer(ctx, conn, *o).serve(ctx) // it has logged
}

// readMessage reads the body of a POST, or refuses it and returns nil.
func (h *httpHandler) readMessage(w http.ResponseWriter, r *http.Request) *message {
	// Requiring the type keeps a plain HTML form from posting here.
	if mediaType(r.Header) != mimeJSON {
		httpRefuse(w, http.StatusUnsupportedMediaType, "the Content-Type must be %s", mimeJSON)
		return nil
	}
	data, err := readBody(r.Body, r.ContentLength, h.server.limits)
	switch {
	case errors.Is(err, errTooLarge):
		h.server.log.Info("message refused", "error", err)
		httpRefuse(w, http.StatusRequestEntityTooLarge, "%v", err)
	case err != nil:
		httpRefuse(w, http.StatusBadRequest, "reading the request: %v", err)
	default:
		return parseMessage(data, h.server.limits)
	}
	return nil
}
