package main

// This file joins sources into one server.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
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
	return g.join(ctx)
}

// join mounts the sources, and keeps their URIs apart as their lists change.
func (g *gateway) join(ctx context.Context) error {
	// A source without a prefix has nothing to rewrite its URIs with, so it goes first.
	slices.SortStableFunc(g.sources, func(a, b *source) int { return min(len(a.prefix), 1) - min(len(b.prefix), 1) })
	changed := make(chan struct{}, 1)
	for _, s := range g.sources {
		var err error
		if s.watcher, err = mcp.Connect(ctx, mcp.InProcess(s.server), &mcp.ClientOptions{Logger: g.log.Logger}); err != nil {
			return s.blame(err)
		}
		_, err = s.watcher.OnListChanged(ctx, func(context.Context, mcp.Kind) {
			select {
			case changed <- struct{}{}:
			default:
			}
		})
		if err != nil {
			return s.blame(err)
		}
	}
	if err := g.arrange(ctx); err != nil {
		return err
	}
	g.tasks.Go(func() {
		for {
			select {
			case <-changed:
				if err := g.arrange(g.life); err != nil && g.life.Err() == nil {
					g.log.Error("a source cannot be served", "error", err)
				}
			case <-g.life.Done():
				return
			}
		}
	})
	return nil
}

// arrange mounts each source, with its URIs rewritten if an earlier one lists
// any of the same. The outcome follows from the order in which sources were
// given, whichever came up first.
func (g *gateway) arrange(ctx context.Context) (failures error) {
	taken := map[string]bool{}
	for _, s := range g.sources {
		own := map[string]bool{}
		for _, list := range []iter.Seq2[mcp.Resource, error]{s.watcher.Resources(ctx), s.watcher.ResourceTemplates(ctx)} {
			for r, err := range list {
				if err != nil { // it is down, and will announce its entries
					break
				}
				uri := r.URI + r.URITemplate
				if own[uri] = true; taken[uri] && !s.rewrite && s.prefix != "" {
					g.log.Info("URIs clash, so this source's get its prefix", "source", s.name, "uri", uri)
					g.server.Unmount(s.server)
					s.rewrite, s.mounted = true, false
				}
			}
		}
		maps.Copy(taken, own)
		if !s.mounted {
			err := g.server.Mount(s.prefix, s.server, &mcp.MountOptions{Filter: s.filter(), RewriteURIs: s.rewrite})
			if s.mounted = err == nil; errors.As(err, new(*mcp.NameCollisionError)) {
				err = fmt.Errorf("%w; give one of them another prefix", err)
			}
			failures = errors.Join(failures, s.blame(err))
		}
	}
	return failures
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
		if s.watcher != nil {
			s.watcher.Close()
		}
		if s.server != nil {
			all.Go(func() { _ = s.server.Shutdown(ctx) }) // as in close
		}
	}
	all.Wait()
}
