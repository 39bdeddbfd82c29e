package main

// This file is the server process. It serves the loaded server on loopback, and
// takes orders through a second one on standard input, with which it ends.

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

type none = struct{}

// A config is what a check asks of its server. All else has its default.
type config struct {
	Ledger                   string // a file that gets the ID of each call that runs
	StateKey                 string // lets a restarted upstream go on with a call's questions
	WriteTimeout             time.Duration
	MemoryBytes, MaxSessions int
	Users                    bool // take the User header for a principal
	Upstream                 bool // mount a child process under "up_"
}

// A job is the arguments of a call, and the result that belongs to it.
type job struct {
	ID int `json:"id"`
}

// A load is the arguments of a call that is large, slow or has a large reply.
type load struct {
	Pad   string `json:"pad,omitempty"`
	Hold  bool   `json:"hold,omitempty"`
	Reply int    `json:"reply,omitempty"`
}

// An endpoint is where to reach the server.
type endpoint struct{ HTTP, Lines string }

// addresses has a second endpoint for the readers that will stall.
type addresses struct{ Plain, Watched endpoint }

const feed = "stress://feed"

var quiet = slog.New(slog.DiscardHandler)

// A workload is the loaded server and what its handlers share.
type workload struct {
	*mcp.Server
	ledger   *os.File
	holding  atomic.Int64
	released chan struct{} // closed a while after shutdown has begun
}

func serve(role, encoded string) {
	var cfg config
	check(json.Unmarshal([]byte(encoded), &cfg))
	w := newWorkload(cfg)
	if role == "upstream" {
		check(w.ServeStdio(ctx))
		return
	}
	if cfg.Upstream {
		child := mcp.Command(must(os.Executable()), "upstream", encoded)
		check(w.Mount("up_", must(mcp.Proxy(ctx, child, &mcp.ProxyOptions{Server: mcp.ServerOptions{Logger: quiet}})), &mcp.MountOptions{RewriteURIs: true}))
	}
	opts := &mcp.HTTPOptions{MaxSessions: cfg.MaxSessions}
	if cfg.Users {
		opts.Authenticate = func(r *http.Request) (mcp.Principal, error) { return mcp.Principal{ID: r.Header.Get("User")}, nil }
	}
	web, watch := &http.Server{Handler: w.HTTPHandler(opts)}, new(writeWatch)
	open := func(wrap func(net.Listener) net.Listener) endpoint {
		h, lines := wrap(must(net.Listen("tcp", "127.0.0.1:0"))), wrap(must(net.Listen("tcp", "127.0.0.1:0")))
		go web.Serve(h)
		go func() {
			for {
				conn := must(lines.Accept())
				go w.Serve(ctx, mcp.LineConn(conn, conn))
			}
		}()
		return endpoint{h.Addr().String(), lines.Addr().String()}
	}
	at := addresses{open(func(l net.Listener) net.Listener { return l }), open(watch.listener)}

	control := mcp.NewServer("control", "1", nil)
	addOrder(control, "addresses", func() addresses { return at })
	addOrder(control, "usage", func() usage {
		// The goroutine that reads standard input answers a quick call itself, and
		// starts another only for a slow one. So that counts compare, none is quick.
		time.Sleep(20 * time.Millisecond)
		return measure()
	})
	addOrder(control, "stalls", watch.stalls)
	addOrder(control, "holding", w.holding.Load)
	addOrder(control, "update", func() none {
		for range updateBatch {
			w.ResourceUpdated(feed)
		}
		return none{}
	})
	addOrder(control, "shutdown", func() time.Duration {
		limit, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		start := time.Now()
		time.AfterFunc(holdTime, func() { close(w.released) })
		check(w.Shutdown(limit))
		check(web.Shutdown(limit))
		return since(start)
	})
	check(control.ServeStdio(ctx))
}

func addOrder[Out any](s *mcp.Server, name string, fn func() Out) {
	check(mcp.AddTool(s, mcp.Tool{Name: name}, func(context.Context, none) (Out, error) { return fn(), nil }))
}

func newWorkload(cfg config) *workload {
	opts := &mcp.ServerOptions{Logger: quiet, StateKeys: [][]byte{[]byte(cfg.StateKey)}, Limits: mcp.Limits{WriteTimeout: cfg.WriteTimeout, MemoryBytes: cfg.MemoryBytes}}
	w := &workload{
		Server:   mcp.NewServer("stress", "1", opts),
		ledger:   must(os.OpenFile(cfg.Ledger, os.O_WRONLY|os.O_APPEND, 0)),
		released: make(chan struct{}),
	}
	tool := func(name string, fn func(context.Context, job) error) {
		check(mcp.AddTool(w.Server, mcp.Tool{Name: name}, func(ctx context.Context, j job) (job, error) {
			err := fn(ctx, j)
			if !errors.Is(err, mcp.ErrInputRequired) {
				w.record(j)
			}
			return j, err
		}))
	}
	ask := func(ctx context.Context, j job) error {
		answer, err := mcp.Elicit[job](ctx, "id", j.String())
		require(err != nil || answer == j, "%v got the answer of %v", j, answer)
		return err
	}
	tool("echo", func(context.Context, job) error { return nil })
	tool("fail", func(_ context.Context, j job) error { return errors.New(j.String()) })
	tool("ask", ask)
	tool("progress", func(ctx context.Context, j job) error {
		for step := range progressSteps {
			mcp.ReportProgress(ctx, float64(step+1), progressSteps, j.String())
		}
		return nil
	})
	tool("sleep", func(ctx context.Context, _ job) error { return waitFor(ctx, time.After(5*time.Millisecond)) })
	hold := func(ctx context.Context, _ job) error {
		w.holding.Add(1)
		return waitFor(ctx, w.released)
	}
	tool("hold", hold)
	tool("hold_and_ask", func(ctx context.Context, j job) error { return errors.Join(hold(ctx, j), ask(ctx, j)) })
	check(mcp.AddTool(w.Server, mcp.Tool{Name: "panic"}, func(_ context.Context, j job) (job, error) { w.record(j); panic(j) }))
	text := func(_ context.Context, j job) (string, error) { w.record(j); return j.String(), nil }
	check(mcp.AddPrompt(w.Server, mcp.Prompt{Name: "prompt"}, text))
	check(mcp.AddResource(w.Server, mcp.Resource{URI: "stress://jobs/{id}"}, text))
	check(mcp.AddResource(w.Server, mcp.Resource{URI: feed}, func(context.Context, none) (string, error) { return "news", nil }))
	check(mcp.AddTool(w.Server, mcp.Tool{Name: "load"}, func(ctx context.Context, l load) (*mcp.ToolResult, error) {
		if l.Hold {
			return nil, hold(ctx, job{})
		}
		return &mcp.ToolResult{Content: []mcp.Content{mcp.Text(strings.Repeat("x", l.Reply))}}, nil
	}))
	addOrder(w.Server, "pid", os.Getpid)
	return w
}

const progressSteps = 3

// record writes to a file, so that what a killed process ran is known too.
func (w *workload) record(j job) {
	must(w.ledger.Write(binary.BigEndian.AppendUint32(nil, uint32(j.ID))))
}

func waitFor[T any](ctx context.Context, ch <-chan T) error {
	select {
	case <-ch:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
