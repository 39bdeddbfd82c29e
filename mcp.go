// Package mcp is a server, a client and a gateway for the Model Context Protocol.
package mcp
