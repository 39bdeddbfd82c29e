// Command gosdk is the official Go SDK as a client of ../server, and as a server
// that imitates it. It is built in a module of its own.
//
//	gosdk client REVISION URL|COMMAND
//	gosdk stdio
//	gosdk http      (at /session and /stateless, since a handler has one era)
package main

//lint:file-ignore SA1019 Logging is deprecated but still in every revision, so it is checked.

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

const status = "interop://status"

var self = &mcp.Implementation{Name: "gosdk", Version: "1"}

func main() {
	switch os.Args[1] {
	case "client":
		client(os.Args[2], os.Args[3])
	case "stdio":
		check(newServer().Run(context.Background(), &mcp.StdioTransport{}))
	case "http":
		for path, stateless := range map[string]bool{"/session": false, "/stateless": true} {
			s := newServer()
			http.Handle(path, mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return s }, &mcp.StreamableHTTPOptions{Stateless: stateless}))
		}
		l, err := net.Listen("tcp", "127.0.0.1:0")
		check(err)
		fmt.Println(l.Addr())
		check(http.Serve(l, nil))
	}
}

type order struct {
	Item string `json:"item"`
}

func ship(ctx context.Context, req *mcp.CallToolRequest, in order) (*mcp.CallToolResult, any, error) {
	given, ok := req.Params.InputResponses["where"].(*mcp.ElicitResult)
	if !ok {
		form := json.RawMessage(`{"type":"object","properties":{"depot":{"type":"string"}}}`)
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"where": &mcp.ElicitParams{Message: "Ship " + in.Item + "?", RequestedSchema: form}}}, nil, nil
	}
	check(req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: req.Params.GetProgressToken(), Progress: 1, Total: 2, Message: "packed"}))
	check(req.Session.Log(ctx, &mcp.LoggingMessageParams{Level: "warning", Data: "fragile"}))
	return nil, map[string]string{"shipped": fmt.Sprint(in.Item, " from ", given.Content["depot"])}, nil
}

func newServer() *mcp.Server {
	s := mcp.NewServer(self, &mcp.ServerOptions{
		SubscribeHandler:   func(context.Context, *mcp.SubscribeRequest) error { return nil },
		UnsubscribeHandler: func(context.Context, *mcp.UnsubscribeRequest) error { return nil },
	})
	s.AddResource(&mcp.Resource{URI: status, Name: "status"}, func(context.Context, *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{URI: status, Text: "open"}}}, nil
	})
	mcp.AddTool(s, &mcp.Tool{Name: "ship"}, ship)
	mcp.AddTool(s, &mcp.Tool{Name: "change"}, func(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
		mcp.AddTool(s, &mcp.Tool{Name: rand.Text()}, ship)
		return &mcp.CallToolResult{}, nil, s.ResourceUpdated(ctx, &mcp.ResourceUpdatedNotificationParams{URI: status})
	})
	return s
}

func client(revision, target string) {
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Second)
	defer cancel()
	var transport mcp.Transport = &mcp.CommandTransport{Command: exec.Command(target)}
	if strings.Contains(target, "://") {
		transport = &mcp.StreamableClientTransport{Endpoint: target}
	}
	news := make(chan string, 100)
	c, err := mcp.NewClient(self, &mcp.ClientOptions{
		ElicitationHandler: func(_ context.Context, r *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
			news <- r.Params.Message
			return &mcp.ElicitResult{Action: "accept", Content: map[string]any{"depot": "north"}}, nil
		},
		ProgressNotificationHandler: func(_ context.Context, r *mcp.ProgressNotificationClientRequest) {
			news <- fmt.Sprintf("%v %v/%v %s", r.Params.ProgressToken, r.Params.Progress, r.Params.Total, r.Params.Message)
		},
		LoggingMessageHandler: func(_ context.Context, r *mcp.LoggingMessageRequest) {
			news <- fmt.Sprintf("%s %v", r.Params.Level, strings.Contains(fmt.Sprint(r.Params.Data), "fragile"))
		},
		ResourceUpdatedHandler: func(_ context.Context, r *mcp.ResourceUpdatedNotificationRequest) { news <- r.Params.URI },
		ToolListChangedHandler: func(context.Context, *mcp.ToolListChangedRequest) { news <- "tools" },
	}).Connect(ctx, transport, &mcp.ClientSessionOptions{ProtocolVersion: revision})
	check(err)
	defer c.Close()
	expect(c.InitializeResult().ProtocolVersion, revision)

	meta := mcp.Meta{"progressToken": "job"}
	if revision == "2026-07-28" {
		meta[mcp.MetaKeyLogLevel] = "info"
	} else {
		check(c.SetLoggingLevel(ctx, &mcp.SetLoggingLevelParams{Level: "info"}))
	}
	check(c.Subscribe(ctx, &mcp.SubscribeParams{URI: status}))
	before, err := c.ListTools(ctx, nil)
	check(err)
	result, err := c.CallTool(ctx, &mcp.CallToolParams{Meta: meta, Name: "ship", Arguments: order{"thé"}})
	check(err)
	expect(fmt.Sprint(result.StructuredContent), "map[shipped:thé from north]")
	read, err := c.ReadResource(ctx, &mcp.ReadResourceParams{URI: status})
	check(err)
	expect(read.Contents[0].Text, "open")
	_, err = c.CallTool(ctx, &mcp.CallToolParams{Name: "change"})
	check(err)
	for missing := map[string]bool{"Ship thé?": true, "job 1/2 packed": true, "warning true": true, status: true, "tools": true}; len(missing) > 0; {
		select {
		case line := <-news:
			delete(missing, line)
		case <-ctx.Done():
			log.Fatalf("never heard %v", missing)
		}
	}
	after, err := c.ListTools(ctx, nil)
	check(err)
	expect(len(after.Tools), len(before.Tools)+1)
}

func expect[T comparable](got, want T) {
	if got != want {
		log.Fatalf("got %v, want %v", got, want)
	}
}

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}
