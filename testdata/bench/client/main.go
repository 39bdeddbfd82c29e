// Command client calls add with this library, with default options.
package main

import (
	"context"
	"strings"

	"github.com/mcp/mcp"
	"github.com/mcp/mcp/testdata/bench/caller"
	"github.com/mcp/mcp/testdata/bench/contract"
)

func main() {
	caller.Main(func(ctx context.Context, target string) (caller.Add, error) {
		var transport mcp.Transport = mcp.Command(target, "stdio")
		if strings.Contains(target, "://") {
			transport = mcp.URL(target)
		}
		c, err := mcp.Connect(ctx, transport, nil)
		return func(ctx context.Context, args contract.AddArgs) (int, error) {
			result, err := mcp.Call[contract.AddResult](ctx, c, "add", args)
			return result.Sum, err
		}, err
	})
}
