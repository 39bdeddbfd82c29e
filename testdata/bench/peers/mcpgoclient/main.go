// Command mcpgoclient calls add with github.com/mark3labs/mcp-go.
package main

import (
	"context"
	"net/http"
	"strings"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/mcp"

	"github.com/mcp/mcp/testdata/bench/caller"
	"github.com/mcp/mcp/testdata/bench/contract"
)

func main() {
	// The default of two would have it dial anew for most calls.
	http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost = 64
	caller.Main(func(ctx context.Context, target string) (_ caller.Add, err error) {
		var c *client.Client
		if strings.Contains(target, "://") {
			c, err = client.NewStreamableHttpClient(target)
		} else {
			c, err = client.NewStdioMCPClient(target, nil, "stdio")
		}
		if err == nil {
			err = c.Start(ctx)
		}
		if err == nil {
			_, err = c.Initialize(ctx, mcp.InitializeRequest{Params: mcp.InitializeParams{ClientInfo: mcp.Implementation{Name: "bench", Version: "1"}}})
		}
		return func(ctx context.Context, args contract.AddArgs) (int, error) {
			result, err := c.CallTool(ctx, mcp.CallToolRequest{Params: mcp.CallToolParams{Name: "add", Arguments: args}})
			if err != nil {
				return 0, err
			}
			return caller.Sum(result.StructuredContent), nil
		}, err
	})
}
