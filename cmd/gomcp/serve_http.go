package main

// This file puts the gateway on a network.

import (
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/mcp/mcp"
)

const tokenVariable = "GOMCP_TOKEN"

type httpFlags struct {
	addr           string
	hosts, origins []string
	noAuth         bool
}

func bearerToken() string { return strings.TrimSpace(os.Getenv(tokenVariable)) }

// listen returns nil if the gateway is to serve stdio.
func (f httpFlags) listen(log *console) (net.Listener, error) {
	if f.addr == "" {
		if f.hosts != nil || f.origins != nil || f.noAuth {
			return nil, usagef("-allow-host, -allow-origin and -no-auth need -http")
		}
		return nil, nil
	}
	for _, host := range f.hosts {
		if host == "" || strings.Contains(host, "/") {
			return nil, usagef("-allow-host: %q is not of the form example.com or example.com:8443", host)
		}
	}
	for _, origin := range f.origins {
		if u, err := url.Parse(origin); origin != "*" && (err != nil || u.Host == "" || len(u.Path) > 1) {
			return nil, usagef("-allow-origin: %q is not of the form https://app.example.com", origin)
		}
	}
	log.hide(bearerToken())
	addr, err := f.resolve(bearerToken())
	if err != nil {
		return nil, err
	}
	return net.Listen("tcp", addr.String())
}

// resolve returns the address to listen on, if it is safe to.
func (f httpFlags) resolve(token string) (*net.TCPAddr, error) {
	addr, err := net.ResolveTCPAddr("tcp", f.addr)
	if err != nil {
		return nil, usagef("-http: want HOST:PORT, such as 127.0.0.1:8080: %w", err)
	}
	if !addr.IP.IsLoopback() && token == "" && !f.noAuth {
		return nil, usagef("-http %s would let anyone on the network in: listen on 127.0.0.1, set %s to a bearer token, or give -no-auth", f.addr, tokenVariable)
	}
	return addr, nil
}

// serve returns when ctx has ended and the gateway is closed.
func (f httpFlags) serve(ctx context.Context, g *gateway, listener net.Listener, demo bool) error {
	opts := &mcp.HTTPOptions{AllowedHosts: f.hosts, AllowedOrigins: f.origins}
	endpoint := "http://" + reachable(listener.Addr().(*net.TCPAddr)).String() + "/mcp"
	target := endpoint
	if token := bearerToken(); token != "" {
		opts.Authenticate = requireToken(token)
		target = `-header "Authorization: Bearer $` + tokenVariable + `" ` + endpoint
	}
	handler, mux := g.server.HTTPHandler(opts), http.NewServeMux()
	mux.Handle("/mcp", handler)
	mux.Handle("/mcp/", handler)
	server := &http.Server{
		Handler: mux, ReadHeaderTimeout: 10 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(g.log.Handler(), slog.LevelWarn),
	}
	try := "list " + target
	if demo {
		try = "call " + target + " inv_check_stock sku=A-1"
	}
	// Not through the console, which would hide a host that a variable also names.
	fmt.Fprintf(os.Stderr, "Serving %s (WebSocket at /mcp/ws, legacy SSE at /mcp/sse)\nTry: %s %s\n", endpoint, ownCommand(), try)

	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	var err error
	select {
	case err = <-failed:
	case <-ctx.Done():
	}
	g.close() // first, since it ends the streams
	flush, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = server.Shutdown(flush) // a peer that is still not done is cut off as the process ends
	return err
}

// reachable returns the address at which this machine reaches a listener.
func reachable(addr *net.TCPAddr) *net.TCPAddr {
	if addr.IP.IsUnspecified() {
		return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: addr.Port}
	}
	return addr
}

// ownCommand returns what to type to run this program.
func ownCommand() string {
	if strings.Contains(os.Args[0], "go-build") {
		return "go run ./cmd/gomcp"
	}
	return os.Args[0]
}

// requireToken compares digests, so that the time taken does not show even the
// token's length.
func requireToken(token string) func(*http.Request) (mcp.Principal, error) {
	want := sha256.Sum256([]byte(token))
	return func(r *http.Request) (mcp.Principal, error) {
		scheme, sent, _ := strings.Cut(r.Header.Get("Authorization"), " ")
		got := sha256.Sum256([]byte(strings.TrimSpace(sent)))
		if subtle.ConstantTimeCompare(got[:], want[:]) != 1 || !strings.EqualFold(scheme, "Bearer") {
			return mcp.Principal{}, errors.New("wrong bearer token")
		}
		return mcp.Principal{ID: "bearer"}, nil
	}
}
