package mcp

// This file mounts one server in another. The parent's catalog gets an entry for
// each of the child's, kept up to date as the child changes, whose handler passes
// the request to the child's own middleware. compose_link.go rewrites addresses.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
)

// MountOptions configure [Server.Mount].
type MountOptions struct {
	// Filter, if set, says whether each of the child's entries shows, now and as
	// they come. It may change an entry's Name, to which the prefix is then
	// joined, and its Description. One call runs at a time. It should be quick,
	// since whoever changes the child waits for it. It also sees each unlisted
	// link that is read, as a resource named by its URI.
	Filter func(*Entry) bool
	// Guard, if set, decides who may use the entries, which it sees as the parent
	// lists them.
	Guard Guard
	// RewriteURIs puts the prefix into the child's URIs, for children whose URIs
	// clash: under "a_", db://rows is db://a_/rows and file:///notes is
	// file:///a_//notes. Links in results and ui:// addresses in _meta are
	// rewritten to match.
	RewriteURIs bool
}

// Mount makes the child's tools, prompts, resources and templates the server's
// too, with the prefix joined, as it is, to each name. URIs stay as they are.
// The mount is live: the child's changes show, and its middleware, guard,
// lifespans, completions and subscriptions apply. Its instructions follow the
// server's own.
//
// A name or URI that is taken is a [*NameCollisionError], and a cycle or a name
// made illegal is an error too; then nothing changes. If a clash comes later,
// the newcomer is hidden and logged until the name is free.
func (s *Server) Mount(prefix string, child *Server, opts *MountOptions) error {
	m := &mount{parent: s, child: child, prefix: prefix, opts: valueOf(opts), turn: make(chan struct{}, 1)}
	switch {
	case child == nil:
		return errors.New("mcp: mounting a nil server")
	case strings.TrimLeft(prefix, nameCharacters) != "":
		return fmt.Errorf(`mcp: the prefix %q may hold only ASCII letters, digits, "_", "-" and "."`, prefix)
	case m.opts.RewriteURIs && prefix == "":
		return errors.New("mcp: MountOptions.RewriteURIs needs a prefix")
	case s.serving.Err() != nil || child.serving.Err() != nil:
		return ErrClosed
	}
	if err := m.attach(); err != nil {
		return err
	}
	if s.started.Load() {
		if err := child.Start(context.Background()); err != nil {
			m.detach()
			return err
		}
	}
	return nil
}

// Unmount undoes each mount of child in the server, and reports whether there
// was one. Running calls finish. The child is left running, to be mounted again
// or shut down.
func (s *Server) Unmount(child *Server) (found bool) {
	for _, src := range s.catalog.sourceList() {
		if m, ok := src.(*mount); ok && m.child == child {
			m.detach()
			found = true
		}
	}
	return found
}

// A mount is a source of its parent's catalog, and an observer of its child's.
type mount struct {
	parent, child *Server
	prefix        string
	opts          MountOptions
	detached      atomic.Bool
	links         linkLedger
	warnings      atomic.Int64 // of names, so far

	// shown has, for each of the child's slots, the parent's entry. It is guarded
	// by the mutex of the parent's catalog.
	shown map[slot]*entry

	turn    chan struct{} // held while attaching or filtering, and given up by catchUp
	mu      sync.Mutex
	pending []slot // changed meanwhile
}

// attach shows all of the child's entries in the parent, or none.
func (m *mount) attach() error {
	// Observe first. Then no change is missed, and of two mounts that would
	// make a cycle between them, at least one sees the other.
	m.turn <- struct{}{}
	m.child.catalog.setObserver(m, true)
	if err := m.showAll(); err != nil {
		m.leave()
		return err
	}
	m.parent.catalog.setSource(m, true)
	m.catchUp()
	return nil
}

func (m *mount) showAll() error {
	parent, child := &m.parent.catalog, &m.child.catalog
	if m.parent.isWithin(m.child, map[*Server]bool{}) {
		return fmt.Errorf("mcp: mounting server %q in %q would make a cycle", child.name, parent.name)
	}
	var entries []*entry
	shown := map[slot]*entry{}
	for kind := KindTool; kind.valid(); kind++ {
		for _, inner := range child.listing(kind).entries {
			e, err := m.adopt(inner)
			if err != nil {
				return err
			}
			if e != nil {
				entries = append(entries, e)
				shown[inner.slot()] = e
			}
		}
	}
	return parent.apply(func() ([]edit, error) {
		m.shown = shown
		return parent.additionsLocked(entries)
	})
}

// isWithin reports whether s is other, or is mounted in it at any depth.
func (s *Server) isWithin(other *Server, visited map[*Server]bool) bool {
	if s == other || visited[s] {
		return s == other
	}
	visited[s] = true
	return slices.ContainsFunc(s.catalog.observerList(), func(o observer) bool {
		return o.server().isWithin(other, visited)
	})
}

func (m *mount) server() *Server { return m.parent }

// leave stops following the child, and reports whether that cost it its last parent.
func (m *mount) leave() (orphan bool) {
	first := !m.detached.Swap(true)
	return m.child.catalog.setObserver(m, false) == 0 && first
}

func (m *mount) detach() {
	m.leave()
	m.parent.catalog.setSource(m, false)
	_ = m.parent.catalog.apply(func() (edits []edit, _ error) { // the plan cannot fail
		for _, e := range m.shown {
			edits = append(edits, edit{before: e})
		}
		clear(m.shown)
		return edits, nil
	})
}

// refresh follows a change in the child. A filter sees one entry at a time, yet
// must run under no lock, so a change that finds it busy is left to the
// goroutine that is running it.
func (m *mount) refresh(changed []slot) {
	if m.opts.Filter == nil && len(m.turn) == 0 {
		m.show(changed)
		return
	}
	m.mu.Lock()
	m.pending = append(m.pending, changed...)
	m.mu.Unlock()
	select {
	case m.turn <- struct{}{}:
		m.catchUp()
	default:
	}
}

// catchUp shows what is pending until nothing is, and then gives up the turn.
func (m *mount) catchUp() {
	m.mu.Lock()
	for len(m.pending) > 0 {
		changed := m.pending
		m.pending = nil
		m.mu.Unlock()
		m.show(changed)
		m.mu.Lock()
	}
	<-m.turn // under the lock, or a change could be left with nobody to show it
	m.mu.Unlock()
}

// show brings the parent into line with some of the child's slots, in one step.
func (m *mount) show(changed []slot) {
	type adoption struct{ inner, outer *entry }
	adopted := map[slot]adoption{}
	var order []slot
	for _, at := range changed {
		if _, done := adopted[at]; done {
			continue
		}
		inner := m.child.catalog.lookup(at.kind, at.key)
		outer, err := m.adopt(inner)
		if err != nil {
			m.parent.log.Warn("entry hidden", "error", err)
		}
		adopted[at] = adoption{inner, outer}
		order = append(order, at)
	}

	_ = m.parent.catalog.apply(func() (edits []edit, _ error) { // the plan cannot fail
		for _, at := range order {
			// If the slot has changed again, whoever changed it will show that.
			a := adopted[at]
			if m.detached.Load() || m.child.catalog.lookup(at.kind, at.key) != a.inner {
				continue
			}
			edits = append(edits, edit{m.shown[at], a.outer})
			m.shown[at] = a.outer
			if a.outer == nil {
				delete(m.shown, at)
			}
		}
		return edits, nil
	})
}

// adopt returns the parent's entry for one of the child's. It is nil if that is,
// or if the filter leaves it out.
func (m *mount) adopt(inner *entry) (*entry, error) {
	if inner == nil {
		return nil, nil
	}
	e := m.wrap(inner)
	refusal := func(cause error) error {
		return fmt.Errorf("mcp: %v %q of %s: %w", inner.kind, inner.key, e.owner, cause)
	}

	before := inner.public()
	after := before
	if m.opts.Filter != nil {
		var keep bool
		err := protect(func() error {
			keep = m.opts.Filter(&after)
			return nil
		})
		if p, ok := errorAs[*panicError](err); ok {
			return nil, refusal(fmt.Errorf("the filter panicked: %v", p.value))
		}
		if !keep {
			return nil, nil
		}
	}

	name := m.prefix + after.Name
	if inner.kind.named() {
		// An upstream's own illegal name is passed on as it is.
		wasIllegal := after.Name == before.Name && checkName(e.kind, before.Name) != nil
		if err := checkName(e.kind, name); err != nil && (!wasIllegal || len(name) > 128) {
			return nil, refusal(fmt.Errorf("as %q: %w", name, err))
		}
		e.key = name
	}
	newlyRefused := inner.kind == KindTool && hostsRefuse(name) && !hostsRefuse(before.Name)
	if newlyRefused && m.warnings.Add(1) <= maxWarnings {
		m.parent.log.Warn(hostsRefuseWarning, "tool", name)
	}
	e.def = m.renamed(inner.def, name)
	if after.Description != before.Description {
		e.def = jsonSet(e.def, "description", jsonQuote(after.Description))
	}

	if m.opts.RewriteURIs && !inner.kind.named() {
		e.def = jsonSet(e.def, kinds[e.kind].key, jsonQuote(e.key))
	}
	if m.opts.RewriteURIs && inner.template != nil {
		var err error
		if e.template, err = matchableTemplate(e.key); err != nil {
			return nil, refusal(err)
		}
	}
	return e, nil
}

// renamed returns a definition with a new name, and with the parent's form of its addresses.
func (m *mount) renamed(def []byte, name string) []byte {
	def = jsonSet(def, "name", jsonQuote(name))
	if m.opts.RewriteURIs {
		return mapURIs(def, m.outward)
	}
	return def
}

// wrap returns an entry that leads to the child's, and lacks only its definition.
func (m *mount) wrap(inner *entry) *entry {
	e := &entry{kind: inner.kind, key: inner.key, template: inner.template, headers: inner.headers, complete: inner.complete}
	e.owner = m.child.catalog.ownerOf(inner)
	if m.prefix != "" {
		e.owner += fmt.Sprintf(" mounted under %q", m.prefix)
	}
	if !e.kind.named() {
		e.key = m.outward(e.key)
	}
	e.handle = func(ctx context.Context, req *Request) (any, error) {
		target := inner.key
		if e.kind == KindTemplate {
			target, _ = m.inward(e.kind, req.Target)
		}
		return m.forward(ctx, req, target)
	}
	if m.opts.Guard != nil || m.child.opts.Guard != nil || inner.allow != nil {
		e.allow = func(ctx context.Context) error {
			if err := m.parent.consult(ctx, m.opts.Guard, e); err != nil {
				return err
			}
			return m.child.allow(ctx, inner)
		}
	}
	if inner.rows != nil {
		e.rows = func(ctx context.Context, cursor string) ([][]byte, string, error) {
			defs, next, err := inner.rows(ctx, cursor)
			for i, def := range defs {
				defs[i] = m.renamed(def, m.prefix+jsonString(jsonGet(def, "name")))
			}
			return defs, next, err
		}
	}
	if e.kind == KindTemplate {
		// Otherwise a template would be a way round the filter and the guards to
		// whatever the child prefers for the URI.
		e.reaches = func(uri string) bool {
			uri, ok := m.inward(e.kind, uri)
			return ok && m.child.catalog.resolve(KindResource, uri) == inner
		}
	}
	return e
}

func (m *mount) forward(ctx context.Context, req *Request, target string) (any, error) {
	if w := watchFrom(ctx); req.Method == methodSubscribe && w != nil {
		ctx = context.WithValue(ctx, watchKey{}, &watch{onStop: w.onStop, notify: func(c *change) {
			if m.opts.RewriteURIs {
				c = newChange(c.method, m.outwardFor(req, target, c.uri))
			}
			if !m.detached.Load() {
				w.notify(c)
			}
		}})
	}
	inner := *req
	inner.Target = target
	result, err := m.child.handleNested(ctx, inner)
	if m.opts.RewriteURIs && req.Method == methodTaskGet && err == nil {
		return m.rewriteTask(ctx, req, target, result)
	}
	if m.opts.RewriteURIs && methodNamed(req.Method).runsHandler {
		return m.rewriteResult(ctx, req, target, result, err)
	}
	m.noteLinks(ctx, result)
	return result, err
}

func (m *mount) start(ctx context.Context) error { return m.child.Start(ctx) }

func (m *mount) stop(ctx context.Context, closing *sync.WaitGroup) error {
	if m.leave() {
		return m.child.shutdown(ctx, closing)
	}
	return nil
}

func (m *mount) status() sourceStatus {
	status := m.child.catalog.status()
	if m.child.tasks.lasting {
		status.tasks = append(status.tasks, &m.child.tasks)
	}
	if !m.screens() {
		declared, _ := jsonValue(m.child.opts.Capabilities["extensions"])
		status.extensions = jsonMerge(status.extensions, declared)
	}
	return status
}

// screens reports whether the mount has a filter or a guard. Then nothing passes
// that these would have no say in.
func (m *mount) screens() bool { return m.opts.Filter != nil || m.opts.Guard != nil }

func (m *mount) extension(method string) HandlerFunc {
	if m.screens() || m.child.extension(method) == nil {
		return nil
	}
	return func(ctx context.Context, req *Request) (any, error) { return m.forward(ctx, req, req.Target) }
}

func (m *mount) vetList(requestMeta, resultMeta []byte) ([]byte, error) {
	return m.child.catalog.vetList(requestMeta, resultMeta)
}

func (m *mount) greet(c *caller) {
	if m.opts.Guard == nil {
		m.child.greet(c)
	}
}

// guidance is kept from a caller who may use none of the child's entries.
func (m *mount) guidance(mayUse func(*entry) bool) []guidance {
	mayUseInner := func(inner *entry) bool {
		outer := m.shownFor(inner)
		return outer != nil && mayUse(outer)
	}
	all := m.child.guidance(mayUseInner)
	empty, usable := true, false
	for kind := KindTool; kind.valid() && len(all) > 0 && !usable; kind++ {
		entries := m.child.catalog.listing(kind).entries
		empty = empty && len(entries) == 0
		usable = slices.ContainsFunc(entries, mayUseInner)
	}
	nothingToHide := empty && m.opts.Guard == nil
	if !usable && !nothingToHide {
		return nil
	}
	for i := range all {
		all[i].prefix = m.prefix + all[i].prefix
	}
	return all
}

// shownFor returns the parent's entry for one that the child lists, or nil.
func (m *mount) shownFor(inner *entry) *entry {
	m.parent.catalog.mu.RLock()
	defer m.parent.catalog.mu.RUnlock()
	return m.shown[inner.slot()]
}
