// Command gosdk serves the contract with github.com/modelcontextprotocol/go-sdk.
package main

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp/mcp/testdata/bench/contract"
)

func tool(t contract.Tool) *mcp.Tool {
	return &mcp.Tool{Name: t.Name, Description: t.Description, InputSchema: json.RawMessage(t.Schema)}
}

// A raw schema is quicker to list and a built one is quicker to register, so
// each transport gets the one that is better for its workloads.

func rawFiller(i int) *mcp.Tool { return tool(contract.Filler(i)) }

func builtFiller(i int) *mcp.Tool {
	t := rawFiller(i)
	t.InputSchema = &jsonschema.Schema{
		Type: "object",
		Properties: map[string]*jsonschema.Schema{
			"query": {Type: "string"},
			"limit": {Type: "integer", Minimum: jsonschema.Ptr(1.0), Maximum: jsonschema.Ptr(float64(100 + i))},
		},
		Required: []string{"query"},
	}
	return t
}

func text(s string) *mcp.CallToolResult {
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: s}}}
}

func newServer(filler func(int) *mcp.Tool) *mcp.Server {
	s := mcp.NewServer(&mcp.Implementation{Name: "bench", Version: "1"}, nil)

	// The generic AddTool validates arguments. An output type of any means no
	// output schema, and so no time spent validating results.
	mcp.AddTool(s, tool(contract.Add), func(_ context.Context, _ *mcp.CallToolRequest, in contract.AddArgs) (*mcp.CallToolResult, any, error) {
		return nil, contract.AddResult{Sum: in.A + in.B}, nil
	})
	mcp.AddTool(s, tool(contract.Order), func(_ context.Context, _ *mcp.CallToolRequest, in contract.OrderArgs) (*mcp.CallToolResult, any, error) {
		return nil, in.Total(), nil
	})
	mcp.AddTool(s, tool(contract.Echo), func(_ context.Context, _ *mcp.CallToolRequest, in contract.EchoArgs) (*mcp.CallToolResult, any, error) {
		return text(in.Text), nil, nil
	})
	for i := range contract.Fillers {
		mcp.AddTool(s, filler(i), func(_ context.Context, _ *mcp.CallToolRequest, in contract.FillerArgs) (*mcp.CallToolResult, any, error) {
			return text(in.Query), nil, nil
		})
	}
	return s
}

func main() {
	contract.Main(
		func() error { return newServer(builtFiller).Run(context.Background(), &mcp.StdioTransport{}) },
		func() http.Handler {
			s := newServer(rawFiller)
			// One handler either keeps sessions or speaks 2026-07-28, so there
			// are two, and the version header chooses.
			get := func(*http.Request) *mcp.Server { return s }
			sessions := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{JSONResponse: true})
			stateless := mcp.NewStreamableHTTPHandler(get, &mcp.StreamableHTTPOptions{JSONResponse: true, Stateless: true})
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("Mcp-Protocol-Version") == contract.Stateless {
					stateless.ServeHTTP(w, r)
				} else {
					sessions.ServeHTTP(w, r)
				}
			})
		})
}
