package mcp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"strings"
	"time"

	"github.com/mcp/mcp"
)

// newDepot returns the server that the client's examples talk to.
func newDepot() *mcp.Server {
	type stockArgs struct {
		SKU string `json:"sku"`
	}
	s := mcp.NewServer("depot", "1.0.0", nil)
	err := errors.Join(
		mcp.AddTool(s, mcp.Tool{Name: "check_stock"}, func(ctx context.Context, in stockArgs) (int, error) {
			mcp.ReportProgress(ctx, 1, 2, "north")
			mcp.ReportProgress(ctx, 2, 2, "south")
			mcp.Logger(ctx).Warn(in.SKU + " is low")
			return 42, nil
		}),
		mcp.AddTool(s, mcp.Tool{Name: "find_orders"}, func(ctx context.Context, _ struct{}) ([]mcp.Root, error) {
			return mcp.Roots(ctx, "roots")
		}),
	)
	if err != nil {
		log.Fatal(err)
	}
	return s
}

func ExampleConnect() {
	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(newDepot()), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	fmt.Println(c.Server().Name, c.Server().Revision)
	for tool, err := range c.Tools(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(tool.Name)
	}
	fmt.Println(mcp.Call[int](ctx, c, "check_stock", map[string]string{"sku": "A-1"}))
	// Output:
	// depot 2026-07-28
	// check_stock
	// find_orders
	// 42 <nil>
}

// The same code reaches Streamable HTTP, legacy SSE and WebSocket.
func ExampleURL() {
	server := httptest.NewServer(newDepot().HTTPHandler(nil))
	defer server.Close()

	ctx, host := context.Background(), strings.TrimPrefix(server.URL, "http://")
	for _, address := range []string{"http://" + host + "/mcp", "http://" + host + "/mcp/sse", "ws://" + host + "/mcp/ws"} {
		transport := mcp.URL(address)
		transport.Header = http.Header{"X-Team": {"sales"}}
		c, err := mcp.Connect(ctx, transport, nil)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Println(c.Server().Revision)
		c.Close()
	}
	// Output:
	// 2026-07-28
	// 2025-11-25
	// 2026-07-28
}

// The child sees only a minimal environment and what Env adds. If it cannot be
// started, or dies, the error says why.
func ExampleCommand() {
	child := mcp.Command("depot-server", "--read-only")
	child.Env = []string{"DEPOT=north"}
	c, err := mcp.Connect(context.Background(), child, nil)
	if err != nil {
		fmt.Println("not installed:", errors.Is(err, exec.ErrNotFound))
		return
	}
	defer c.Close() // ends the child and all that it has started
	// Output: not installed: true
}

func ExampleClient_OnProgress() {
	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(newDepot()), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	stop := c.OnProgress(func(_ context.Context, p mcp.Progress) { fmt.Println(p.Done, "of", p.Total, p.Message) })
	defer stop()
	c.OnLog(func(_ context.Context, r mcp.LogRecord) { fmt.Println(r.Level, string(r.Data)) })
	if err := c.SetLogLevel(ctx, slog.LevelWarn); err != nil {
		log.Fatal(err)
	}
	fmt.Println(mcp.Call[int](ctx, c, "check_stock", map[string]string{"sku": "A-1"}))
	// Output:
	// 1 of 2 north
	// 2 of 2 south
	// WARN "A-1 is low"
	// 42 <nil>
}

func ExampleClient_OnListChanged() {
	ctx, s := context.Background(), newDepot()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	changed := make(chan mcp.Kind, 3)
	stop, err := c.OnListChanged(ctx, func(_ context.Context, kind mcp.Kind) { changed <- kind })
	if err != nil {
		log.Fatal(err)
	}
	defer stop()
	s.Remove(mcp.KindTool, "find_orders")
	fmt.Println(<-changed)
	// Output: tool
}

func ExampleClient_SetRoots() {
	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(newDepot()), &mcp.ClientOptions{Roots: []mcp.Root{{URI: "file:///orders/2025"}}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	if err := c.SetRoots(ctx, mcp.Root{URI: "file:///orders/2026"}); err != nil {
		log.Fatal(err)
	}
	fmt.Println(mcp.Call[string](ctx, c, "find_orders", nil))
	// Output: [{"uri":"file:///orders/2026"}] <nil>
}

// A call that loses its connection may have run, so the caller decides whether
// to repeat it. The next call waits for the new connection.
func ExampleBackoff() {
	s := newDepot()
	server := httptest.NewServer(s.HTTPHandler(nil))
	defer server.Close()
	err := mcp.AddTool(s, mcp.Tool{Name: "pull_the_plug"}, func(ctx context.Context, _ struct{}) (struct{}, error) {
		server.CloseClientConnections()
		<-ctx.Done()
		return struct{}{}, nil
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.URL(server.URL+"/mcp/sse"), &mcp.ClientOptions{
		Reconnect: &mcp.Backoff{Retries: 5, Min: 10 * time.Millisecond},
		Logger:    slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()

	_, err = mcp.Call[struct{}](ctx, c, "pull_the_plug", nil)
	fmt.Println(errors.Is(err, mcp.ErrInterrupted))
	fmt.Println(mcp.Call[int](ctx, c, "check_stock", map[string]string{"sku": "A-1"}))
	// Output:
	// true
	// 42 <nil>
}
