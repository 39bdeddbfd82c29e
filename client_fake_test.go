package mcp_test

// This file has the servers, scripted or unreliable, that the client is tested against.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/mcp/mcp"
)

// A clientTrail collects lines from any goroutine.
type clientTrail struct {
	mu    sync.Mutex
	lines []string
}

func (l *clientTrail) add(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *clientTrail) Write(p []byte) (int, error) { l.add("%s", p); return len(p), nil }
func (l *clientTrail) logger() *slog.Logger        { return slog.New(slog.NewTextHandler(l, nil)) }

func (l *clientTrail) all() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.lines)
}

func (l *clientTrail) count(fragment string) int {
	return strings.Count(strings.Join(l.all(), ""), fragment)
}

// A clientMessage is what a fake server received.
type clientMessage struct {
	ID, Params, Result json.RawMessage
	Method             string
	Error              *mcp.Error
}

func (m clientMessage) reply(result string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result)
}

func (m clientMessage) refuse(code int, data string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"error":{"code":%d,"message":"refused","data":%s}}`, m.ID, code, data)
}

// greeting is the reply to a handshake in either era, or "".
func (m clientMessage) greeting() string {
	switch m.Method {
	case "initialize":
		var p struct{ ProtocolVersion string }
		json.Unmarshal(m.Params, &p)
		return m.reply(`{"protocolVersion":"` + p.ProtocolVersion + `","capabilities":{},"serverInfo":{"name":"fake"}}`)
	case "server/discover":
		return m.reply(`{"supportedVersions":["2026-07-28"],"capabilities":{}}`)
	}
	return ""
}

func clientNote(method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","method":"notifications/%s","params":%s}`, method, params)
}

func clientQuestion(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, id, method, params)
}

// A clientScript is a server on stdio that writes whatever the function returns
// for each message. If that is nil, it shakes hands.
type clientScript func(m clientMessage) []string

func (script clientScript) Dial(context.Context) (mcp.Conn, error) {
	serverIn, clientOut := io.Pipe()
	clientIn, serverOut := io.Pipe()
	go func() {
		defer serverOut.Close()
		for in := json.NewDecoder(serverIn); ; {
			var m clientMessage
			if in.Decode(&m) != nil {
				return
			}
			lines := script(m)
			if lines == nil {
				lines = []string{m.greeting()}
			}
			io.WriteString(serverOut, strings.Join(lines, "\r\n")+"\r\n")
		}
	}()
	return mcp.LineConn(clientIn, clientOut), nil
}

// clientAnswering is a server that gives one result to all but handshakes.
func clientAnswering(result string) clientScript {
	return func(m clientMessage) []string {
		if m.ID == nil || m.greeting() != "" {
			return nil
		}
		return []string{m.reply(result)}
	}
}

// clientFront serves h behind front, which may answer in its place.
func clientFront(t *testing.T, h http.Handler, front func(http.ResponseWriter, *http.Request, clientMessage) (answered bool)) *http.Client {
	return serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var m clientMessage
		body, _ := io.ReadAll(r.Body)
		json.Unmarshal(body, &m)
		if r.Body = io.NopCloser(bytes.NewReader(body)); !front(w, r, m) {
			h.ServeHTTP(w, r)
		}
	}))
}

// clientStream writes and flushes part of an event stream.
func clientStream(w http.ResponseWriter, text string) {
	w.Header().Set("Content-Type", "text/event-stream")
	io.WriteString(w, text)
	http.NewResponseController(w).Flush()
}

// A clientTap wraps each Conn, as a user does to watch the traffic.
type clientTap struct {
	mcp.Transport
	sent clientTrail
}

type clientTapConn struct {
	mcp.Conn
	sent *clientTrail
}

func (t *clientTap) Dial(ctx context.Context) (mcp.Conn, error) {
	conn, err := t.Transport.Dial(ctx)
	return clientTapConn{conn, &t.sent}, err
}

func (c clientTapConn) Write(ctx context.Context, msg []byte) error {
	c.sent.Write(msg)
	return c.Conn.Write(ctx, msg)
}

// A clientHost runs one server after another at the same address.
type clientHost struct {
	t     *testing.T
	wire  wire
	build func() *mcp.Server
	up    atomic.Pointer[clientRun]
}

type clientRun struct {
	server *mcp.Server
	alive  context.Context
	kill   context.CancelFunc
	http   *http.Client
}

func newClientHost(t *testing.T, w wire, build func() *mcp.Server) *clientHost {
	h := &clientHost{t: t, wire: w, build: build}
	h.start()
	return h
}

func (h *clientHost) start() *mcp.Server {
	run := &clientRun{server: h.build()}
	run.alive, run.kill = context.WithCancel(context.Background())
	h.t.Cleanup(func() {
		run.kill()
		run.server.Shutdown(run.alive) // without waiting for calls
	})
	run.http = serveHTTP(h.t, run.server.HTTPHandler(nil))
	sockets := run.http.Transport.(*http.Transport)
	dial := sockets.DialContext
	sockets.DialContext = func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		if run.alive.Err() != nil {
			return nil, errClientHostDown
		}
		if conn, err = dial(ctx, network, address); err == nil {
			context.AfterFunc(run.alive, func() { conn.Close() })
		}
		return conn, err
	}
	h.up.Store(run)
	return run.server
}

var errClientHostDown = errors.New("the host is down")

// crash cuts every connection without a word.
func (h *clientHost) crash() {
	h.up.Load().kill()
	synctest.Wait()
}

func (h *clientHost) RoundTrip(r *http.Request) (*http.Response, error) {
	return h.up.Load().http.Transport.RoundTrip(r)
}

func (h *clientHost) Dial(ctx context.Context) (mcp.Conn, error) {
	if slices.Contains(httpWires, h.wire.transport) {
		return h.wire.url(&http.Client{Transport: h}).Dial(ctx)
	}
	run := h.up.Load()
	if run.alive.Err() != nil {
		return nil, errClientHostDown
	}
	conn, err := h.wire.to(h.t, run.server, nil).Dial(ctx)
	context.AfterFunc(run.alive, func() { conn.Close() })
	return conn, err
}

// clientShop has the tools "hello" and "wait", and resources.
func clientShop(t *testing.T, opts *mcp.ServerOptions, trail *clientTrail) *mcp.Server {
	s := newServer(t, "shop", opts)
	addTool(t, s, "hello", func(ctx context.Context) (string, error) {
		mcp.Logger(ctx).Debug("greeting")
		return mcp.BindingFrom(ctx).Transport, nil
	})
	addTool(t, s, "wait", func(ctx context.Context) (none, error) {
		trail.add("started")
		<-ctx.Done()
		trail.add("cancelled")
		return none{}, ctx.Err()
	})
	must(t, mcp.AddResource(s, mcp.Resource{URI: "shop://{name}"}, func(context.Context, map[string]string) (string, error) { return "", nil }))
	return s
}

// clientTry calls a tool for its error.
func clientTry(t *testing.T, c *mcp.Client, tool string) error {
	_, err := mcp.Call[none](t.Context(), c, tool, nil)
	return err
}

// clientBegin calls a tool in the background, and returns once that is blocked.
func clientBegin(t *testing.T, c *mcp.Client, tool string) <-chan error {
	done := make(chan error, 1)
	go func() { done <- clientTry(t, c, tool) }()
	synctest.Wait()
	return done
}

func clientWantIs(t *testing.T, err, target error, want bool) {
	t.Helper()
	if err == nil || errors.Is(err, target) != want {
		t.Errorf("got the error %v, want one for which errors.Is(%q) is %v", err, target, want)
	}
}

func clientStatus(err error) int {
	var e *mcp.HTTPError
	if errors.As(err, &e) {
		return e.StatusCode
	}
	return 0
}

var (
	clientSession   = wire{mcp.TransportStreamable, mcp.RevisionSession}
	clientStateless = wire{mcp.TransportStreamable, mcp.RevisionStateless}
	clientAnyEra    = wire{transport: mcp.TransportStreamable}
)

// clientCase runs a subtest in a bubble.
func clientCase(t *testing.T, name string, test func(*testing.T)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
}
