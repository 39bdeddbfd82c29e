package main

// This file opens and closes the server that the sources make together.

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/mcp/mcp"
)

// A gateway owns its sources. Whatever open returns, close must follow.
type gateway struct {
	log     *console
	lineage string // for the environment of children
	wait    time.Duration
	sources []*source

	server *mcp.Server
	life   context.Context // of the work in the background
	end    context.CancelFunc
	tasks  sync.WaitGroup
}

func (g *gateway) serverOptions() *mcp.ServerOptions { return &mcp.ServerOptions{Logger: g.log.Logger} }

func (g *gateway) open(ctx context.Context) error {
	g.life, g.end = context.WithCancel(ctx)
	connecting, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	var all sync.WaitGroup
	for _, s := range g.sources {
		g.log.hideRequest(cmp.Or(s.url, s.document), s.header)
		g.log.hideRequest(s.baseURL, nil)
		all.Go(func() {
			if err := g.connect(connecting, s); err != nil {
				fail(s.blame(err))
			}
		})
	}
	all.Wait()
	if err := context.Cause(connecting); err != nil {
		return err
	}
	if s := g.sources[0]; len(g.sources) == 1 && s.prefix == "" && s.filter() == nil {
		g.server = s.server
		return nil
	}
	g.server = mcp.NewServer("gomcp", version(), g.serverOptions())
	g.server.Lifespan(func(context.Context) (func(context.Context) error, error) {
		return func(ctx context.Context) error { g.stopSources(ctx); return nil }, nil
	})
	if err := g.server.Start(ctx); err != nil {
		return err
	}
	return g.join()
}

// close lets running calls finish, briefly, and ends every child.
func (g *gateway) close() {
	ctx, cancel := context.WithTimeout(context.Background(), shutdownGrace)
	defer cancel()
	if g.server != nil {
		_ = g.server.Shutdown(ctx) // it fails only by cancelling calls, whose callers are told
	}
	g.stopSources(ctx)
}

// stopSources stops them all at once. Left to the server, the waits for
// stubborn children would add up.
func (g *gateway) stopSources(ctx context.Context) {
	g.end()
	g.tasks.Wait()
	var all sync.WaitGroup
	for _, s := range g.sources {
		if s.server != nil {
			all.Go(func() { _ = s.server.Shutdown(ctx) }) // as in close
		}
	}
	all.Wait()
}
