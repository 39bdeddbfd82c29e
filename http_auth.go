package mcp

// This file decides who may reach the HTTP transports: hosts, origins and
// CORS, then authentication with its challenges and metadata (RFC 6750, 9728).

import (
	"cmp"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"
)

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
