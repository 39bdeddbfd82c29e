package main

// This file mounts the sources, and keeps their URIs apart.

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/mcp/mcp"
)

// A mount is a source's place in the gateway.
type mount struct {
	*source
	mounted, rewrite bool

	mu          sync.Mutex
	uris, tools map[string]bool // all that the source has ever listed
}

// join mounts the sources, and arranges them again as their lists change.
func (g *gateway) join() error {
	var mounts []*mount
	changed := make(chan struct{}, 1)
	for _, s := range g.sources {
		m := &mount{source: s, uris: map[string]bool{}, tools: map[string]bool{}}
		if err := m.watch(changed); err != nil {
			return s.blame(err)
		}
		m.checkPatterns(g.log)
		mounts = append(mounts, m)
	}
	// A source without a prefix has nothing to rewrite its URIs with, so it goes first.
	slices.SortStableFunc(mounts, func(a, b *mount) int { return min(len(a.prefix), 1) - min(len(b.prefix), 1) })
	if err := g.arrange(mounts); err != nil {
		return err
	}
	g.tasks.Go(func() {
		for {
			select {
			case <-changed:
				if err := g.arrange(mounts); err != nil && !errors.Is(err, mcp.ErrClosed) {
					g.log.Error("a source cannot be served", "error", err)
				}
			case <-g.life.Done():
				return
			}
		}
	})
	return nil
}

// watch records the source's entries as they come, through a filter on a server
// that nobody is served by. On the real mount, a filter would block the links
// that results give out.
func (m *mount) watch(changed chan<- struct{}) error {
	return mcp.NewServer("watcher", version(), nil).Mount("", m.server, &mcp.MountOptions{Filter: func(e *mcp.Entry) bool {
		m.mu.Lock()
		defer m.mu.Unlock()
		if e.Kind == mcp.KindTool {
			m.tools[e.Name] = true
		} else if e.URI != "" {
			m.uris[e.URI] = true
		}
		select {
		case changed <- struct{}{}:
		default:
		}
		return false
	}})
}

// checkPatterns warns of a mistyped filter, which could expose a tool.
func (m *mount) checkPatterns(log *console) {
	m.mu.Lock()
	tools := slices.Collect(maps.Keys(m.tools))
	m.mu.Unlock()
	for _, pattern := range slices.Concat(m.include, m.exclude) {
		if len(tools) > 0 && !slices.ContainsFunc(tools, func(name string) bool { return matches(pattern, name) }) {
			log.Warn("a filter matches no tool; it takes names without the prefix", "in", m.entry, "pattern", pattern)
		}
	}
}

// arrange mounts each source, with its URIs rewritten if an earlier one lists
// any of the same. The outcome follows from the order in which sources were
// given, whichever came up first.
func (g *gateway) arrange(mounts []*mount) (failures error) {
	taken := map[string]bool{}
	for _, m := range mounts {
		var clash bool
		m.mu.Lock()
		for uri := range m.uris {
			clash, taken[uri] = clash || taken[uri], true
		}
		m.mu.Unlock()
		failures = errors.Join(failures, m.blame(g.place(m, clash)))
	}
	return failures
}

func (g *gateway) place(m *mount, clash bool) error {
	if clash && !m.rewrite && m.prefix != "" {
		g.log.Info("URIs clash, so this source's get its prefix", "upstream", m.name)
		g.server.Unmount(m.server)
		m.rewrite, m.mounted = true, false
	}
	if m.mounted {
		return nil
	}
	err := g.server.Mount(m.prefix, m.server, &mcp.MountOptions{Filter: m.filter(), RewriteURIs: m.rewrite})
	var collision *mcp.NameCollisionError
	if m.mounted = err == nil; !errors.As(err, &collision) {
		return err
	}
	if !clash && (collision.Kind == mcp.KindResource || collision.Kind == mcp.KindTemplate) {
		return g.place(m, true) // the URI has only just come
	}
	return fmt.Errorf("%w; give one of them another prefix", err)
}
