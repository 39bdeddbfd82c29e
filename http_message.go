package mcp

// This file is HTTP as the three transports use it, on both sides: the names of
// headers, bodies, media types and origins.

import (
	"bytes"
	"io"
	"mime"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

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

// readBody reads a message whose length, or -1, the peer has declared. It
// trusts that length with no more than the peer has begun to back with data.
func readBody(body io.Reader, length int64, limits *Limits) ([]byte, error) {
	if length > int64(limits.MessageBytes) {
		return nil, limits.tooLarge()
	}
	if 0 <= length && length <= 32<<10 {
		data := make([]byte, length)
		_, err := io.ReadFull(body, data)
		return data, err
	}
	held := newBuffer()
	defer held.free()
	b := bytes.NewBuffer(held.b)
	_, err := b.ReadFrom(io.LimitReader(body, int64(limits.MessageBytes)+1))
	if b.Len() > limits.MessageBytes {
		return nil, limits.tooLarge()
	}
	held.b = b.Bytes()
	return bytes.Clone(held.b), err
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

// httpRefuse answers with a status and a JSON-RPC error that has no id.
func httpRefuse(w http.ResponseWriter, status int, format string, args ...any) {
	writeJSON(w, status, appendError(nil, nil, rpcErrorf(codeInvalidRequest, format, args...)))
}

func writeJSON(w http.ResponseWriter, status int, body []byte) {
	w.Header()["Content-Type"] = []string{mimeJSON}
	if len(body) > 1<<10 { // net/http counts a short body itself
		w.Header()["Content-Length"] = []string{strconv.Itoa(len(body))}
	}
	w.WriteHeader(status)
	_, _ = w.Write(body) // the client has gone
}

func isLoopback(name string) bool {
	addr, err := netip.ParseAddr(name)
	return err == nil && addr.IsLoopback() || strings.EqualFold(name, "localhost")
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
		if !sameOrigin(req.URL, via[0].URL) || sameMethod && req.Method != via[0].Method || len(via) > 10 {
			return http.ErrUseLastResponse
		}
		if check != nil {
			return check(req, via)
		}
		return nil
	}
	return &client
}
