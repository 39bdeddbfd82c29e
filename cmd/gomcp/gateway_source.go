package main

// This file makes a server of each source.

import (
	"context"
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

// connectTimeout bounds the wait for a source that the gateway cannot do without.
const connectTimeout = 30 * time.Second

// A source is one thing to serve, from a flag or from the config.
type source struct {
	name   string // for messages, so it holds no secret
	entry  string // where in the config it is; such a source may be down at start-up
	prefix string

	// One of these says what it is.
	demo     bool
	child    *mcp.StdioTransport
	url      string
	document string // an OpenAPI file or URL

	header           http.Header
	transport        string
	perCaller        bool
	baseURL          string
	routes           []mcp.OpenAPIRoute
	include, exclude []string // patterns of tool names

	server *mcp.Server // once connected
}

// blame adds the source's place in the config to an error, which may be nil.
func (s *source) blame(err error) error {
	if err == nil || s.entry == "" {
		return err
	}
	return fmt.Errorf("%s: %w", s.entry, err)
}

// filter returns nil if every tool shows.
func (s *source) filter() func(*mcp.Entry) bool {
	if s.include == nil && len(s.exclude) == 0 {
		return nil
	}
	return func(e *mcp.Entry) bool {
		fits := func(pattern string) bool { return matches(pattern, e.Name) }
		return e.Kind != mcp.KindTool || (s.include == nil || slices.ContainsFunc(s.include, fits)) && !slices.ContainsFunc(s.exclude, fits)
	}
}

func matches(pattern, name string) bool {
	ok, _ := path.Match(pattern, name) // the pattern was checked with the config
	return ok
}

// connect sets s.server.
func (g *gateway) connect(ctx context.Context, s *source) (err error) {
	limit := connectTimeout
	if s.entry != "" {
		limit = g.wait
	}
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer in %v", limit))
	defer cancel()
	switch {
	case s.demo:
		s.server, err = demo(g.serverOptions())
		return err
	case s.document != "":
		s.server, err = g.importAPI(ctx, s)
		return err
	}

	var transport mcp.Transport = &mcp.HTTPTransport{URL: s.url, Transport: s.transport, Header: s.header}
	name := s.name // which callers see
	if s.entry == "" {
		name = g.log.redact(name)
	}
	var looped atomic.Bool
	if s.child != nil {
		s.child.Env = append(s.child.Env, g.lineage)
		s.child.Stderr = &lineWriter{emit: func(line string) {
			if strings.Contains(line, errLoop.Error()) {
				looped.Store(true)
			}
			g.log.printf("[%s] %s\n", s.name, line)
		}}
		transport = s.child
	}
	s.server, err = mcp.Proxy(ctx, transport, &mcp.ProxyOptions{
		Name: name, Optional: s.entry != "", PerCaller: s.perCaller, Server: *g.serverOptions(),
		Client: mcp.ClientOptions{Info: mcp.Implementation{Name: "gomcp", Version: version()}},
	})
	if looped.Load() {
		return fmt.Errorf("%w: %s starts it again", errLoop, s.child)
	}
	return err
}
