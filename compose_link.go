package mcp

// This file follows addresses through a gateway. It finds them in definitions and
// results, rewrites them for a mount, and leads to what is not listed: a link that
// a source gave a caller, the page of an MCP App, and an App's tools by bare name.

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"maps"
	"slices"
	"strings"
	"sync"
)

// splitURI cuts a URI after its scheme and any "//", and says what sets off a
// prefix put there.
func splitURI(uri string) (scheme, rest, separator string) {
	i := strings.IndexByte(uri, ':') + 1
	if strings.HasPrefix(uri[i:], "//") {
		return uri[:i+2], uri[i+2:], "/"
	}
	return uri[:i], uri[i:], ":"
}

// outward returns the parent's form of the child's URI or template.
func (m *mount) outward(uri string) string {
	if !m.opts.RewriteURIs {
		return uri
	}
	// The Python SDK normalises URIs as a browser does, which after a file's host
	// drops slashes. So there the prefix begins the path.
	scheme, rest, separator := splitURI(uri)
	if scheme == "file://" {
		scheme += "/"
	}
	return scheme + m.prefix + separator + rest
}

// outwardFor is outward that leaves a request's own URI, which is target to the
// child, in the form that the caller used.
func (m *mount) outwardFor(req *Request, target, uri string) string {
	if uri == target && methodNamed(req.Method).names == KindResource {
		return req.Target
	}
	return m.outward(uri)
}

// inward undoes outward, and reports whether it could. It also takes a file's
// prefix as its host, and a host that normalising has put into lower case. The
// name of a tool or a prompt stays as it is.
func (m *mount) inward(kind Kind, uri string) (string, bool) {
	if !m.opts.RewriteURIs || kind.named() {
		return uri, true
	}
	scheme, rest, separator := splitURI(uri)
	forms := []string{m.prefix}
	if separator == "/" {
		forms = append(forms, strings.ToLower(m.prefix))
	}
	if scheme == "file://" {
		forms = append(forms, "/"+m.prefix)
	}
	for _, form := range forms {
		if rest, ok := strings.CutPrefix(rest, form+separator); ok {
			return scheme + rest, true
		}
	}
	// Where a name or a template has no scheme, the prefix became one.
	return rest, scheme == m.prefix+":"
}

// maxMatchedLinks is how many of a result's web links are tried against the
// child's templates, since an upstream chooses the number of both.
const maxMatchedLinks = 256

// rewriteResult rewrites the addresses that can be read from the child. A link
// to the web that the child does not serve is left for the client to follow.
func (m *mount) rewriteResult(ctx context.Context, req *Request, target string, result any, err error) (any, error) {
	if e, ok := ownError(err); ok && req.Method == methodRead && isResourceNotFound(e) {
		return nil, errUnknown(KindResource, req.Target)
	} else if err != nil {
		return nil, err
	}
	encoded, err := encodeResult(new(buffer), result)
	if err != nil {
		return nil, resultError{err}
	}
	if !hasURIs(encoded) {
		return result, nil
	}

	matched, budget := 0, maxMatchedBytes
	isServed := func(uri string) bool {
		matched++
		if matched > maxMatchedLinks || ctx.Err() != nil {
			return m.child.catalog.lookup(KindResource, uri) != nil
		}
		return m.child.catalog.resolveWithin(KindResource, uri, &budget) != nil
	}
	return json.RawMessage(mapURIs(encoded, func(uri string) string {
		if strings.HasPrefix(uri, "http") && !isServed(uri) {
			return uri
		}
		return m.outwardFor(req, target, uri)
	})), nil
}

// rewriteTask rewrites the addresses in the result that a finished task holds.
func (m *mount) rewriteTask(ctx context.Context, req *Request, target string, task any) (any, error) {
	raw, _ := task.(json.RawMessage)
	inner := jsonGet(raw, "result")
	if inner == nil {
		return task, nil
	}
	result, err := m.rewriteResult(ctx, req, target, json.RawMessage(inner), nil)
	if err != nil {
		return nil, err
	}
	return json.RawMessage(jsonSet(raw, "result", result.(json.RawMessage))), nil
}

// hasURIs reports, quickly, whether mapURIs may find any. It goes from colon to
// colon, since long texts have few.
func hasURIs(value []byte) bool {
	for {
		before, after, found := bytes.Cut(value, []byte(":"))
		if !found {
			return false
		}
		if bytes.HasSuffix(before, []byte(`"ui`)) || bytes.HasSuffix(bytes.TrimSpace(before), []byte(`"uri"`)) {
			return true
		}
		value = after
	}
}

// urisIn returns the addresses that mapURIs would find.
func urisIn(value []byte) (uris []string) {
	if hasURIs(value) {
		mapURIs(value, func(uri string) string {
			uris = append(uris, uri)
			return ""
		})
	}
	return uris
}

// mapURIs returns a definition or a result with fn applied to each "uri" in its
// content, and to each ui:// address in a _meta. Schemas and structured content
// are data, and stay as they are.
func mapURIs(value []byte, fn func(string) string) []byte {
	return uriMapper(fn).appendValue(make([]byte, 0, len(value)+64), value, uriDepth, false)
}

// uriDepth bounds the search, in content and again within a _meta. Each level
// scans what it holds, and a peer chooses the nesting.
const uriDepth = 5

// A uriMapper copies JSON, with itself applied to the addresses.
type uriMapper func(string) string

func (fn uriMapper) appendValue(dst, value []byte, depth int, inMeta bool) []byte {
	switch {
	case depth == 0:
	case inMeta && jsonIs(value, '"') && bytes.HasPrefix(jsonText(value), []byte("ui://")):
		return jsonAppendString(dst, fn(jsonString(value)))
	case jsonIs(value, '['):
		dst = append(dst, '[')
		for element := range jsonElements(value) {
			dst = fn.appendValue(jsonAppendComma(dst), element, depth-1, inMeta)
		}
		return append(dst, ']')
	case jsonIs(value, '{'):
		dst = append(dst, '{')
		for key, member := range jsonMembers(value) {
			dst = fn.appendMember(jsonAppendKey(dst, key), string(key), member, depth, inMeta)
		}
		return append(dst, '}')
	}
	return append(dst, value...)
}

func (fn uriMapper) appendMember(dst []byte, key string, value []byte, depth int, inMeta bool) []byte {
	holdsContent := key == "content" || key == "contents" || key == "messages" || key == "resource"
	switch {
	case inMeta || holdsContent:
		return fn.appendValue(dst, value, depth-1, inMeta)
	case key == "_meta":
		return fn.appendValue(dst, value, uriDepth, true)
	case key == "uri" && jsonIs(value, '"'):
		return jsonAppendString(dst, fn(jsonString(value)))
	}
	return append(dst, value...)
}

const (
	// maxLinks is how many of a caller's latest links a proxy is sure to remember.
	maxLinks = 4096
	// maxAllLinks bounds those of all its callers.
	maxAllLinks = 64 * maxLinks
)

// A linkLedger remembers who was given which addresses.
type linkLedger struct {
	mu      sync.Mutex
	holders map[string]*linkSet
	total   int
}

// A linkSet is one holder's links. When the newer ones are maxLinks, they take
// the place of the older.
type linkSet struct{ newer, older map[linkDigest]bool }

type linkDigest [16]byte

func digestOfLink(uri string) linkDigest {
	sum := sha256.Sum256([]byte(uri))
	return linkDigest(sum[:])
}

// linkHolder names whose links are a caller's. Requests outside a session have
// only their principal, if that, to connect them.
func linkHolder(c *caller) string {
	if c.session != nil {
		return c.session.id
	}
	return principalName(c)
}

func (s *linkSet) size() int { return len(s.newer) + len(s.older) }

// note remembers that a caller was given a link, until its session ends.
func (l *linkLedger) note(to *caller, uri string) {
	holder := linkHolder(to)
	isFirst := l.add(holder, digestOfLink(uri))
	if isFirst && to.session != nil {
		to.session.atClose(func() {
			l.mu.Lock()
			defer l.mu.Unlock()
			l.forgetLocked(holder)
		})
	}
}

func (l *linkLedger) add(holder string, digest linkDigest) (isFirst bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.total >= maxAllLinks {
		l.shrinkLargestLocked()
	}
	if l.holders == nil {
		l.holders = map[string]*linkSet{}
	}
	set := l.holders[holder]
	if set == nil {
		isFirst = true
		set = &linkSet{newer: map[linkDigest]bool{}}
		l.holders[holder] = set
	}
	l.total -= set.size()
	set.newer[digest] = true
	if len(set.newer) == maxLinks {
		set.older = set.newer
		set.newer = map[linkDigest]bool{}
	}
	l.total += set.size()
	return isFirst
}

// shrinkLargestLocked makes room at the cost of those who hold the most. It makes
// plenty, since it has to look at every holder.
func (l *linkLedger) shrinkLargestLocked() {
	holders := slices.SortedFunc(maps.Keys(l.holders), func(a, b string) int {
		return cmp.Compare(l.holders[b].size(), l.holders[a].size())
	})
	for _, holder := range holders {
		if l.total <= maxAllLinks-maxAllLinks/8 {
			return
		}
		l.forgetLocked(holder)
	}
}

// gave reports whether the caller in ctx was given a link.
func (l *linkLedger) gave(ctx context.Context, uri string) bool {
	inv := invocationFrom(ctx)
	l.mu.Lock()
	empty := l.total == 0
	l.mu.Unlock()
	if empty || inv == nil {
		return false
	}
	holder, digest := linkHolder(&inv.caller), digestOfLink(uri)
	l.mu.Lock()
	defer l.mu.Unlock()
	set := l.holders[holder]
	return set != nil && (set.newer[digest] || set.older[digest])
}

func (l *linkLedger) forgetLocked(holder string) {
	if set := l.holders[holder]; set != nil {
		l.total -= set.size()
		delete(l.holders, holder)
	}
}

// noteLinks remembers the addresses in a result, so that its caller is sent here
// to read one.
func (up *upstream) noteLinks(to *caller, method string, result []byte) {
	onlyWhatWasRead := method == methodRead && bytes.Count(result, []byte(`"uri"`)) == 1
	if onlyWhatWasRead {
		return
	}
	for _, uri := range urisIn(result) {
		up.links.note(to, uri)
	}
}

// noteLinks does the same for a result of one of the child's own handlers. Such a
// link leads to a listed entry, but another child's template may match it too.
func (m *mount) noteLinks(ctx context.Context, result any) {
	note := func(c Content) {
		if c.URI == "" {
			return
		}
		if inv := invocationFrom(ctx); inv != nil {
			m.links.note(&inv.caller, c.URI)
		}
	}
	switch r := result.(type) {
	case *ToolResult:
		for _, c := range valueOf(r).Content {
			note(c)
		}
	case *PromptResult:
		for _, message := range valueOf(r).Messages {
			note(message.Content)
		}
	}
}

func (up *upstream) ways(ctx context.Context, kind Kind, uri string) []way {
	if kind != KindResource {
		return nil
	}
	given := up.links.gave(ctx, uri)
	up.mu.Lock()
	isApp := up.apps[uri]
	up.mu.Unlock()
	if !given && !isApp {
		return nil
	}

	e := up.server.catalog.resolve(kind, uri)
	if e == nil {
		e = up.entry(kind, uri, jsonSet(jsonOf(uriParams{uri}), "name", jsonQuote(uri)), false)
	}
	// An upstream that has no resources is likely to be pointing at another's.
	return []way{{entry: e, server: up.server, firm: given && up.main.hasList(KindResource)}}
}

func (up *upstream) unlisted(kind Kind, key string, alone bool) *entry {
	if !alone {
		return nil
	}
	return up.entry(kind, key, nil, false)
}

func (m *mount) ways(ctx context.Context, kind Kind, key string) []way {
	target, ok := m.inward(kind, key)
	if !ok {
		return nil
	}

	ways := m.child.ways(ctx, kind, target)
	switch {
	case kind == KindTool:
		if inner := m.child.catalog.lookup(kind, key); inner != nil && m.servesApp(inner) {
			ways = []way{{entry: inner, server: m.child}}
		}
	case m.links.gave(ctx, key):
		if inner := m.child.catalog.resolve(kind, key); inner != nil && inner.own() {
			ways = append(ways, way{entry: inner, server: m.child, firm: true})
		}
	case len(ways) == 0 && m.outward(target) != key: // another form of a rewritten URI
		if inner := m.child.catalog.resolve(kind, target); inner != nil {
			ways = []way{{entry: inner, server: m.child, firm: strings.Contains(key, m.prefix)}}
		}
	}
	for i := range ways {
		ways[i].entry = m.entryFor(ctx, ways[i].entry)
	}
	return ways
}

// servesApp reports whether an MCP App may call one of the child's tools. An App
// is a page that a tool names, and it knows its server's tools by their own names.
func (m *mount) servesApp(tool *entry) bool {
	visibility := jsonGet(tool.def, "_meta", "ui", "visibility")
	if visibility != nil && !bytes.Contains(visibility, []byte(`"app"`)) {
		return false
	}
	return slices.ContainsFunc(m.child.catalog.listing(KindTool).entries, func(e *entry) bool { return len(urisIn(e.def)) > 0 })
}

// entryFor returns the parent's entry for one of the child's, listed or not. It
// is nil if that is, or if the filter hides it.
func (m *mount) entryFor(ctx context.Context, inner *entry) *entry {
	switch {
	case inner == nil:
		return nil
	case m.child.catalog.lookup(inner.kind, inner.key) == inner:
		return m.shownFor(inner)
	case inner.kind.named(): // hidden by a clash, so its name leads elsewhere
		return nil
	}
	if m.opts.Filter != nil {
		if takeTurn(ctx, m.turn) != nil {
			return nil
		}
		defer m.catchUp()
	}
	e, err := m.adopt(inner)
	if err != nil {
		m.parent.log.Warn("link hidden", "error", err)
	}
	return e
}

// unlisted leads to what nothing is known of, and so never past a filter or a guard.
func (m *mount) unlisted(kind Kind, key string, alone bool) *entry {
	if m.screens() {
		return nil
	}
	target, ok := m.inward(kind, key)
	alone = alone && m.prefix == ""
	if !kind.named() && m.opts.RewriteURIs {
		// A rewritten URI says whose it is, unless its prefix has lost its case.
		alone = strings.Contains(key, m.prefix)
	}
	if !ok || m.child.catalog.resolve(kind, target) != nil || m.child.unlisted(kind, target, alone) == nil {
		return nil
	}
	return &entry{kind: kind, key: key, owner: cmp.Or(m.prefix, "a mount"), handle: func(ctx context.Context, req *Request) (any, error) {
		return m.forward(ctx, req, target)
	}}
}
