module github.com/mcp/mcp

go 1.25

require github.com/google/go-cmp v0.7.0
