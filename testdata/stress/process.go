package main

// This file starts a server process and reaches it over each transport and era.

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"

	"github.com/mcp/mcp"
)

type process struct {
	addresses
	control *mcp.Client
	ledger  string
}

func startServer(cfg config) *process {
	ledger := must(os.CreateTemp("", "ledger"))
	check(ledger.Close())
	cfg.Ledger, cfg.StateKey = ledger.Name(), rand.Text()
	child := mcp.Command(must(os.Executable()), "server", string(must(json.Marshal(cfg))))
	child.Stderr = os.Stderr
	p := &process{ledger: cfg.Ledger, control: must(mcp.Connect(ctx, child, &mcp.ClientOptions{Reconnect: &mcp.Backoff{}}))}
	p.addresses = order[addresses](p, "addresses")
	return p
}

func order[Out any](p *process, name string) Out {
	return must(mcp.Call[Out](ctx, p.control, name, nil))
}

func (p *process) usage() usage { return order[usage](p, "usage") }

func (p *process) stop() { check(p.control.Close()) }

// runs returns how often the handler of each of n calls ran to its end.
func (p *process) runs(n int) []uint8 {
	runs := make([]uint8, n)
	for id := range slices.Chunk(must(os.ReadFile(p.ledger)), 4) {
		runs[binary.BigEndian.Uint32(id)]++
	}
	return runs
}

func (j job) String() string { return fmt.Sprintf("call %d", j.ID) }

// A wire is a transport and a revision to speak over it. Stdio's framing runs
// over a socket, since a process has only one standard input.
type wire struct{ transport, revision string }

var wires = []wire{
	{mcp.TransportStreamable, mcp.RevisionSession}, {mcp.TransportStreamable, mcp.RevisionStateless},
	{mcp.TransportWebSocket, mcp.RevisionSession}, {mcp.TransportWebSocket, mcp.RevisionStateless},
	{mcp.TransportSSE, mcp.RevisionSession}, {mcp.TransportSSE, mcp.RevisionStateless},
	{mcp.TransportStdio, mcp.RevisionSession}, {mcp.TransportStdio, mcp.RevisionStateless},
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

var dialTCP dialFunc = new(net.Dialer).DialContext

// newSockets returns what makes a client's connections, of every transport.
func newSockets(dial dialFunc) *http.Transport {
	return &http.Transport{DialContext: dial, MaxIdleConnsPerHost: 64}
}

type transportFunc func(context.Context) (mcp.Conn, error)

func (f transportFunc) Dial(ctx context.Context) (mcp.Conn, error) { return f(ctx) }

func (w wire) to(at endpoint, sockets *http.Transport) mcp.Transport {
	if w.transport == mcp.TransportStdio {
		return transportFunc(func(ctx context.Context) (mcp.Conn, error) {
			conn, err := sockets.DialContext(ctx, "tcp", at.Lines)
			if err != nil {
				return nil, err
			}
			return mcp.LineConn(conn, conn), nil
		})
	}
	path := map[string]string{mcp.TransportWebSocket: "/ws", mcp.TransportSSE: "/sse"}[w.transport]
	return &mcp.HTTPTransport{URL: "http://" + at.HTTP + "/mcp" + path, Transport: w.transport, HTTPClient: &http.Client{Transport: sockets}}
}

// connect returns a client that answers a question with the ID in it.
func (w wire) connect(t mcp.Transport, opts mcp.ClientOptions) *mcp.Client {
	opts.Revision, opts.Logger = w.revision, quiet
	opts.Elicit = func(_ context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
		var j job
		must(fmt.Sscanf(p.Message, "call %d", &j.ID))
		return &mcp.ElicitResult{Action: "accept", Content: must(json.Marshal(j))}, nil
	}
	c, err := mcp.Connect(ctx, t, &opts)
	require(err == nil, "connecting over %v: %v", w, err)
	return c
}

// callTool requires that a result, if there is one, is the call's own.
func callTool(ctx context.Context, c *mcp.Client, tool string, j job) error {
	got, err := mcp.Call[job](ctx, c, tool, j)
	require(err != nil || got == j, "%v got the result of %v", j, got)
	return err
}
