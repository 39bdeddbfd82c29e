package mcp_test

// The harness runs a test over every transport and era, inside a synctest
// bubble, which fails if a goroutine is left. HTTP runs over net.Pipe.

import (
	"context"
	"io"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/mcp/mcp"
)

var (
	quiet         = slog.New(slog.DiscardHandler)
	httpWires     = []string{mcp.TransportStreamable, mcp.TransportWebSocket, mcp.TransportSSE}
	allTransports = append([]string{mcp.TransportInProcess, mcp.TransportStdio}, httpWires...)
	bothEras      = []string{mcp.RevisionSession, mcp.RevisionStateless}
)

type none = struct{}

// A wire is a transport and a revision to speak over it.
type wire struct{ transport, revision string }

func eachWire(t *testing.T, test func(*testing.T, wire)) { eachOf(t, allTransports, test) }

func eachOf(t *testing.T, transports []string, test func(*testing.T, wire)) {
	for _, transport := range transports {
		for _, revision := range bothEras {
			t.Run(transport+"/"+revision, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) { test(t, wire{transport, revision}) })
			})
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// newServer returns a quiet server that is shut down with the test.
func newServer(t testing.TB, name string, opts *mcp.ServerOptions) *mcp.Server {
	var o mcp.ServerOptions
	if opts != nil {
		o = *opts
	}
	if o.Logger == nil {
		o.Logger = quiet
	}
	s := mcp.NewServer(name, "1.0.0", &o)
	t.Cleanup(func() { _ = s.Shutdown(context.Background()) })
	return s
}

// connect returns a client of s over the wire, closed with the test.
func (w wire) connect(t *testing.T, s *mcp.Server, opts *mcp.ClientOptions) *mcp.Client {
	t.Helper()
	return w.dial(t, w.to(t, s, nil), opts)
}

func (w wire) dial(t *testing.T, transport mcp.Transport, opts *mcp.ClientOptions) *mcp.Client {
	t.Helper()
	var o mcp.ClientOptions
	if opts != nil {
		o = *opts
	}
	if o.Revision = w.revision; o.Logger == nil {
		o.Logger = quiet
	}
	c, err := mcp.Connect(t.Context(), transport, &o)
	must(t, err)
	t.Cleanup(func() { c.Close() })
	return c
}

// to returns the wire's transport to s.
func (w wire) to(t *testing.T, s *mcp.Server, opts *mcp.HTTPOptions) mcp.Transport {
	switch w.transport {
	case mcp.TransportInProcess:
		return mcp.InProcess(s)
	case mcp.TransportStdio:
		return pipeTransport{s}
	}
	return w.url(serveHTTP(t, s.HTTPHandler(opts)))
}

// url returns the wire's HTTP transport to the endpoint /mcp behind client.
func (w wire) url(client *http.Client) *mcp.HTTPTransport {
	transport := mcp.URL(map[string]string{
		mcp.TransportStreamable: "http://localhost/mcp",
		mcp.TransportWebSocket:  "ws://localhost/mcp/ws",
		mcp.TransportSSE:        "http://localhost/mcp/sse",
	}[w.transport])
	transport.HTTPClient = client
	return transport
}

// A pipeTransport is stdio without the process.
type pipeTransport struct{ server *mcp.Server }

func (p pipeTransport) Dial(context.Context) (mcp.Conn, error) {
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	go p.server.Serve(context.Background(), mcp.LineConn(serverIn, serverOut))
	return mcp.LineConn(clientIn, clientOut), nil
}

// serveHTTP serves h in memory until the test ends, and returns a client whose
// every request goes there.
func serveHTTP(t testing.TB, h http.Handler) *http.Client {
	return serveHTTPWith(t, &http.Server{Handler: h})
}

func serveHTTPWith(t testing.TB, server *http.Server) *http.Client {
	l := &memoryListener{conns: make(chan net.Conn), closed: make(chan struct{})}
	go server.Serve(l)
	transport := &http.Transport{DialContext: l.dial}
	t.Cleanup(func() {
		server.Close()
		transport.CloseIdleConnections()
	})
	return &http.Client{Transport: transport}
}

type memoryListener struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func (l *memoryListener) dial(context.Context, string, string) (net.Conn, error) {
	near, far := net.Pipe()
	select {
	case l.conns <- far:
		return near, nil
	case <-l.closed:
		return nil, &net.OpError{Op: "dial", Net: "pipe", Err: net.ErrClosed}
	}
}

func (l *memoryListener) Accept() (net.Conn, error) {
	select {
	case c := <-l.conns:
		return c, nil
	case <-l.closed:
		return nil, net.ErrClosed
	}
}

func (l *memoryListener) Close() error {
	l.once.Do(func() { close(l.closed) })
	return nil
}

func (l *memoryListener) Addr() net.Addr { return &net.UnixAddr{Name: "memory"} }
