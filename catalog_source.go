package mcp

// This file is what a catalog asks of its sources: the mounted servers and the
// upstreams whose entries it shows.

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
)

// A source supplies entries that are served elsewhere. Their handlers may return
// an *annotated or a *suspension.
type source interface {
	start(context.Context) error
	stop(ctx context.Context, closing *sync.WaitGroup) error
	status() sourceStatus
	// extension returns the source's handler of a method that is not in the table, or nil.
	extension(method string) HandlerFunc
	// unlisted returns a way to a target that no entry names, or nil. Alone
	// says that the server has nothing but this source.
	unlisted(kind Kind, key string, alone bool) *entry
	// ways returns the source's claims to a target for the caller in ctx, which
	// go beyond what it lists.
	ways(ctx context.Context, kind Kind, target string) []way
	// guidance returns its instructions for a caller who may use certain entries.
	guidance(mayUse func(*entry) bool) []guidance
	// greet tells it of a caller who lists, and so may be about to call.
	greet(*caller)
	// vetList sees the _meta of a request for a list. It may refuse the
	// request, or add to the _meta of the result.
	vetList(requestMeta, resultMeta []byte) ([]byte, error)
}

type sourceStatus struct {
	offers     features
	extensions []byte      // a JSON object, or nil
	noUpdates  bool        // none of its resources can be subscribed to
	down       error       // why nothing in the source can be reached
	tasks      []*taskHome // the lasting ones
}

// setSource adds or drops a source.
func (c *catalog) setSource(src source, present bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.sources = withMember(c.sources, src, present)
}

func (c *catalog) sourceList() []source {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.sources
}

// loneSource returns the source of a catalog that has nothing else, or nil.
func (c *catalog) loneSource() source {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if c.owned > 0 || len(c.sources) != 1 {
		return nil
	}
	return c.sources[0]
}

// status sums up the catalog and its sources. One with nothing of its own is
// down if all its sources are.
func (c *catalog) status() sourceStatus {
	c.mu.RLock()
	all := sourceStatus{offers: c.offers}
	sources := c.sources
	bare := c.owned == 0
	c.mu.RUnlock()
	all.noUpdates = bare && len(sources) > 0
	var down []error
	for _, src := range sources {
		status := src.status()
		all.offers |= status.offers
		all.tasks = append(all.tasks, status.tasks...)
		all.noUpdates = all.noUpdates && status.noUpdates
		all.extensions = jsonMerge(all.extensions, status.extensions)
		if status.down != nil {
			down = append(down, status.down)
		}
	}
	if bare && len(down) == len(sources) {
		all.down = errors.Join(down...)
	}
	return all
}

// vetList asks each source in turn; see source.
func (c *catalog) vetList(requestMeta, resultMeta []byte) (_ []byte, err error) {
	for _, src := range c.sourceList() {
		if resultMeta, err = src.vetList(requestMeta, resultMeta); err != nil {
			return nil, err
		}
	}
	return resultMeta, nil
}

// greet tells nothing from behind a guard, which may hide a source from the caller.
func (s *Server) greet(c *caller) {
	if s.opts.Guard != nil {
		return
	}
	for _, src := range s.catalog.sourceList() {
		src.greet(c)
	}
}

// A guidance is the instructions of one server, and the prefix that its names have here.
type guidance struct{ prefix, text string }

func (s *Server) guidance(mayUse func(*entry) bool) (all []guidance) {
	if s.opts.Instructions != "" {
		all = append(all, guidance{text: s.opts.Instructions})
	}
	for _, src := range s.catalog.sourceList() {
		all = append(all, src.guidance(mayUse)...)
	}
	return all
}

// instructions joins the server's own and those of the sources that the caller may use.
func (s *Server) instructions(ctx context.Context) string {
	all := s.guidance(func(e *entry) bool { return s.allow(ctx, e) == nil })

	// Those without a prefix come first, lest they seem to fall under a heading.
	var plain, headed []string
	for _, g := range all {
		if g.prefix == "" {
			plain = append(plain, g.text)
		} else {
			headed = append(headed, fmt.Sprintf("## Tools and prompts whose names begin with %q\n\n%s", g.prefix, g.text))
		}
	}
	return strings.Join(append(plain, headed...), "\n\n")
}

// A way is a source's claim to a target: a link that it gave out, or another name
// for one of its entries.
type way struct {
	entry  *entry  // nil if a filter hides it
	server *Server // that makes the claim, at whatever depth
	firm   bool    // it holds even against what another source lists
}

func (s *Server) ways(ctx context.Context, kind Kind, target string) (all []way) {
	for _, src := range s.catalog.sourceList() {
		all = append(all, src.ways(ctx, kind, target)...)
	}
	return all
}

// isHidden reports whether the caller is not to know of an entry, which may be nil.
func (s *Server) isHidden(ctx context.Context, e *entry) bool {
	if e == nil {
		return true
	}
	err := s.allow(ctx, e)
	_, needsScope := errorAs[*ScopeError](err)
	return err != nil && !needsScope
}

// disagree reports whether ways lead to more than one server.
func disagree(ways []way) bool {
	return slices.ContainsFunc(ways, func(w way) bool { return w.server != ways[0].server })
}

// withListedName returns a call that has the listed name of its tool, if it came
// with another that only one source claims. That precedes the middleware, which
// may judge calls by name.
func (s *Server) withListedName(ctx context.Context, req *Request) *Request {
	if len(s.catalog.sourceList()) == 0 || s.catalog.lookup(KindTool, req.Target) != nil {
		return req
	}
	ways := slices.DeleteFunc(s.ways(ctx, KindTool, req.Target), func(w way) bool { return s.isHidden(ctx, w.entry) })
	if len(ways) == 0 || disagree(ways) {
		return req
	}
	named := *req
	named.Target = ways[0].entry.key
	return &named
}

// locate returns the entry that the caller means by a URI, or nil. Listed is the
// one that the catalog has for it, if any.
func (s *Server) locate(ctx context.Context, uri string, listed *entry) (*entry, error) {
	ways := s.ways(ctx, KindResource, uri)
	if slices.ContainsFunc(ways, func(w way) bool { return w.firm }) {
		ways = slices.DeleteFunc(ways, func(w way) bool { return !w.firm })
	} else if listed == nil {
		ways = slices.DeleteFunc(ways, func(w way) bool { return s.isHidden(ctx, w.entry) })
	} else {
		return listed, nil
	}
	if len(ways) == 0 {
		return nil, nil
	}

	// Another caller may get something else under the same URI.
	isListed := listed != nil && slices.ContainsFunc(ways, func(w way) bool { return w.entry == listed })
	if inv := invocationFrom(ctx); inv != nil && !isListed {
		inv.private.Store(true)
	}
	listedElsewhere := !isListed && listed != nil && listed.kind == KindResource && !s.isHidden(ctx, listed)
	if disagree(ways) || listedElsewhere {
		return nil, rpcErrorf(CodeInvalidParams, "the URI %q has come from more than one source, so it cannot be told which is meant (MountOptions.RewriteURIs)", clip(uri))
	}
	if isListed {
		return listed, nil
	}
	for _, w := range ways {
		if w.entry != nil {
			return w.entry, nil
		}
	}
	return nil, nil
}

// find returns the entry for a target, if the caller may use it.
func (s *Server) find(ctx context.Context, kind Kind, target string) (_ *entry, err error) {
	e := s.catalog.resolve(kind, target)
	if kind == KindResource {
		if e, err = s.locate(ctx, target, e); err != nil {
			return nil, err
		}
	}
	if e == nil {
		e = s.unlisted(kind, target, true)
	}
	if e == nil {
		return nil, errUnknown(kind, target)
	}
	if err := s.allow(ctx, e); err != nil {
		if scope, ok := errorAs[*ScopeError](err); ok {
			return nil, scope
		}
		return nil, errUnknown(kind, target)
	}
	return e, nil
}

// unlisted asks the sources for a target that resolve does not know. It finds
// nothing behind a guard, which can judge only what is listed.
func (s *Server) unlisted(kind Kind, target string, alone bool) *entry {
	if s.opts.Guard != nil {
		return nil
	}
	alone = alone && s.catalog.loneSource() != nil
	for _, src := range s.catalog.sourceList() {
		if e := src.unlisted(kind, target, alone); e != nil {
			return e
		}
	}
	return nil
}
