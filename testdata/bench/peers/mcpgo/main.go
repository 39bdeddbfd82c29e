// Command mcpgo serves the contract with github.com/mark3labs/mcp-go.
package main

import (
	"context"
	"encoding/json"
	"net/http"

	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/mcp/mcp/testdata/bench/contract"
)

// tool uses a raw schema: a structured one is marshalled again on every call.
func tool(t contract.Tool, h server.ToolHandlerFunc) server.ServerTool {
	return server.ServerTool{
		Tool:    mcp.NewToolWithRawSchema(t.Name, t.Description, json.RawMessage(t.Schema)),
		Handler: h,
	}
}

// Flat arguments are read from the map that the library has already decoded,
// which is cheaper than binding them to a struct. (GetInt decodes them again.)

func add(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	return mcp.NewToolResultStructuredOnly(contract.AddResult{Sum: int(r.GetFloat("a", 0) + r.GetFloat("b", 0))}), nil
}

func repeat(key string) server.ToolHandlerFunc {
	return func(_ context.Context, r mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText(r.GetString(key, "")), nil
	}
}

func order(_ context.Context, _ mcp.CallToolRequest, in contract.OrderArgs) (contract.OrderResult, error) {
	return in.Total(), nil
}

func main() {
	s := server.NewMCPServer("bench", "1", server.WithInputSchemaValidation())
	tools := []server.ServerTool{
		tool(contract.Add, add),
		tool(contract.Echo, repeat("text")),
		tool(contract.Order, mcp.NewStructuredToolHandler(order)),
	}
	for i := range contract.Fillers {
		tools = append(tools, tool(contract.Filler(i), repeat("query")))
	}
	s.AddTools(tools...)

	contract.Main(
		func() error { return server.ServeStdio(s) },
		func() http.Handler { return server.NewStreamableHTTPServer(s, server.WithStateful(true)) })
}
