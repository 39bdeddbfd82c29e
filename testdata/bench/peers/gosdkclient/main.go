// Command gosdkclient calls add with github.com/modelcontextprotocol/go-sdk.
package main

import (
	"context"
	"net/http"
	"os/exec"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcp/mcp/testdata/bench/caller"
	"github.com/mcp/mcp/testdata/bench/contract"
)

func main() {
	// The default of two would have it dial anew for most calls.
	http.DefaultTransport.(*http.Transport).MaxIdleConnsPerHost = 64
	caller.Main(func(ctx context.Context, target string) (caller.Add, error) {
		var transport mcp.Transport = &mcp.CommandTransport{Command: exec.Command(target, "stdio")}
		if strings.Contains(target, "://") {
			transport = &mcp.StreamableClientTransport{Endpoint: target}
		}
		session, err := mcp.NewClient(&mcp.Implementation{Name: "bench", Version: "1"}, nil).Connect(ctx, transport, nil)
		return func(ctx context.Context, args contract.AddArgs) (int, error) {
			result, err := session.CallTool(ctx, &mcp.CallToolParams{Name: "add", Arguments: args})
			if err != nil {
				return 0, err
			}
			return caller.Sum(result.StructuredContent), nil
		}, err
	})
}
