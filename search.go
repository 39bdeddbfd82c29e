package mcp

// This file is a server that shows three tools in place of another's, and passes
// everything else through. search_index.go ranks the tools.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
)

// SearchOptions configure [Search].
type SearchOptions struct {
	// MaxResultBytes bounds the definitions in one result of search_tools. The
	// default is 64 KiB. It is held to a quarter of [Limits.MessageBytes].
	MaxResultBytes int
}

// Search returns a server that shows three tools in place of all of s's, for a
// list that is too long for a model. search_tools finds definitions by their
// words, call_tool calls a tool by name, and call_read_only_tool does so only
// for one that is marked read-only, so that a host can allow it once.
//
// The new server has s's name, options and other entries, and follows its
// changes. As under a mount, s's guards decide what is found and called, its
// middleware sees each call under the real tool's name, and it is shut down
// with the last server that shows it.
func Search(s *Server, opts *SearchOptions) (*Server, error) {
	if s == nil {
		return nil, errors.New("mcp: searching a nil server")
	}
	inherited := s.opts
	inherited.Guard = nil       // it stays with s, where it sees the real tools
	inherited.Instructions = "" // they come from s as from any source
	outer := NewServer(s.catalog.name, jsonString(jsonGet(s.identity, "version")), &inherited)
	x := &searcher{catalog: &s.catalog, outer: outer, inner: s, shown: map[slot]*entry{}}
	x.resultBytes = min(positiveOr(valueOf(opts).MaxResultBytes, 64<<10), s.limits.MessageBytes/4)
	if err := x.addTools(); err != nil {
		return nil, err
	}

	s.catalog.setObserver(x, true) // first, so that no change is missed
	outer.catalog.setSource(x, true)
	for kind := KindPrompt; kind.valid(); kind++ {
		for _, e := range s.catalog.listing(kind).entries {
			x.refresh([]slot{e.slot()})
		}
	}
	return outer, nil
}

// A searcher answers the three tools. For the other entries it is a source of the
// outer catalog and an observer of the inner: a mount with nothing to rename, kept
// apart so that compose.go can be deleted.
type searcher struct {
	*catalog     // the inner server's, which gives the status and vets lists
	outer, inner *Server
	shown        map[slot]*entry // guarded by the mutex of the outer catalog
	resultBytes  int
	callDecoder  *schemaDecoder // of searchCallArgs

	mu    sync.Mutex
	index *searchIndex // made anew by the first search after a change
}

type searchArgs struct {
	Query string `json:"query" minLength:"1" description:"A few words for the action and its object, such as 'list open issues', or a tool's exact name."`
	Limit int    `json:"limit" default:"5" minimum:"1" maximum:"50" description:"The most tools to return."`
}

type searchCallArgs struct {
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
}

const searchCallSchema = `{"type":"object","required":["name"],"additionalProperties":false,"properties":{
	"name":{"type":"string","description":"The tool's name, as search_tools gave it."},
	"arguments":{"type":"object","additionalProperties":true,"default":{},"description":"The arguments that the tool's inputSchema describes."}}}`

func (x *searcher) addTools() (err error) {
	o := schemaOptions{strict: x.inner.opts.StrictArguments, hostKeys: true, messageBytes: x.inner.limits.MessageBytes}
	x.callDecoder, err = newSchemaDecoder(reflect.TypeFor[searchCallArgs](), []byte(searchCallSchema), o)
	if err != nil {
		return err
	}
	yes := true
	find, err := x.outer.toolEntry(Tool{
		Name: "search_tools",
		Description: "Find the tools for a job. This server has more than it lists, so search before you conclude that one is missing. " +
			"Returns definitions, best match first, to use with call_read_only_tool or call_tool. It matches words: if none fits, try others.",
		Annotations: &ToolAnnotations{ReadOnlyHint: &yes, OpenWorldHint: new(bool)},
	}, functionOf(x.search), nil)
	if err != nil {
		return err
	}
	find.owner = "Search" // with no entry of its own, the outer server is up or down as the inner is
	return x.outer.catalog.add(find,
		x.callEntry("call_read_only_tool", "Call a tool from search_tools that has readOnlyHint: true. Prefer this to call_tool for those.", true),
		x.callEntry("call_tool", "Call any tool from search_tools, including one that changes or deletes something.", false))
}

func (x *searcher) currentIndex() *searchIndex {
	x.mu.Lock()
	defer x.mu.Unlock()
	l := x.inner.catalog.listing(KindTool)
	if x.index == nil || x.index.listing != l {
		x.index = newSearchIndex(l)
	}
	return x.index
}

func (x *searcher) search(ctx context.Context, in searchArgs) (*ToolResult, error) {
	if down := x.status().down; down != nil {
		return nil, down
	}
	publish := publishedTool
	if inv := invocationFrom(ctx); inv != nil && !inv.revision.stateless() {
		publish = sessionTool
	}
	var defs []json.RawMessage
	var note []byte
	room := x.resultBytes
	index := x.currentIndex()
	for _, tool := range index.rank(strings.TrimSpace(in.Query)) {
		e := index.listing.entries[tool]
		if len(defs) == in.Limit || !searchIsForModel(e) || x.inner.allow(ctx, e) != nil {
			continue
		}
		def := publish(e.def)
		if len(def) > room {
			def = searchCut(def, room/2) // the rest is for those that follow
			note = jsonQuote(`Not all fits: a definition marked "truncated" was cut, and later matches may be missing. An exact name gets the most room.`)
		}
		if len(def) > room {
			break
		}
		defs = append(defs, def)
		room -= len(def) + len(",")
	}
	result := jsonSet(jsonSet(nil, "tools", jsonOf(orEmpty(defs))), "note", note)
	return textResult(string(result), result), nil
}

// searchIsForModel is false of a tool for an MCP App alone, which a host would not list.
func searchIsForModel(e *entry) bool {
	visibility := jsonGet(e.def, "_meta", "ui", "visibility")
	return visibility == nil || strings.Contains(string(visibility), `"model"`)
}

// searchCut keeps what a call needs most of a definition. If that is more than room
// bytes, it keeps only the name and the type of each argument.
func searchCut(def []byte, room int) []byte {
	cut := []byte(`{"truncated":true}`)
	for _, key := range [...]string{"name", "annotations", "inputSchema"} {
		cut = jsonSet(cut, key, jsonGet(def, key))
	}
	cut = jsonSet(cut, "description", jsonQuote(clipTo(jsonString(jsonGet(def, "description")), room/8)))
	if len(cut) <= room {
		return cut
	}
	types := []byte("{")
	for name, schema := range jsonMembers(jsonGet(def, "inputSchema", "properties")) {
		types = jsonAppendMember(types, name, jsonSet(nil, "type", jsonGet(schema, "type")))
	}
	outline := jsonSet([]byte(`{"type":"object"}`), "properties", append(types, '}'))
	return jsonSet(cut, "inputSchema", jsonSet(outline, "required", jsonGet(def, "inputSchema", "required")))
}

// callEntry returns a tool that calls another, and returns that one's result as it is.
func (x *searcher) callEntry(name, description string, readOnly bool) *entry {
	t := Tool{Name: name, Description: description, InputSchema: x.callDecoder.published, Annotations: &ToolAnnotations{ReadOnlyHint: &readOnly}}
	e := &entry{kind: KindTool, key: name, owner: "Search", def: jsonOf(t)}
	e.handle = func(ctx context.Context, req *Request) (any, error) {
		if req.Method == methodCall {
			return x.call(ctx, req, readOnly)
		}
		ctx, tool := nextTaskTool(ctx) // any other request is about an upstream's task
		return x.forward(ctx, &Request{Method: req.Method, Target: tool, Params: req.Params})
	}
	e.allow = func(ctx context.Context) (err error) { // a task is hidden with its real tool
		if ctx, tool := nextTaskTool(ctx); tool != "" {
			_, err = x.inner.find(ctx, KindTool, tool)
		}
		return err
	}
	return e
}

func (x *searcher) call(ctx context.Context, req *Request, readOnly bool) (any, error) {
	params, err := req.params()
	if err != nil {
		return nil, err
	}
	var in searchCallArgs
	if err := x.callDecoder.decode(jsonGet(params, "arguments"), reflect.ValueOf(&in).Elem()); err != nil {
		return nil, argumentError{err}
	}
	e, err := x.inner.find(ctx, KindTool, in.Name)
	_, needsScope := errorAs[*ScopeError](err)
	switch {
	case needsScope:
		return nil, err
	case err != nil || !searchIsForModel(e): // the name is an argument, so this is for the model to read
		return nil, fmt.Errorf("unknown tool %q; search_tools gives the names", clip(in.Name))
	case readOnly && string(jsonGet(e.def, "annotations", "readOnlyHint")) != "true":
		return nil, fmt.Errorf("the tool %q is not marked read-only, so it needs call_tool", clip(in.Name))
	}
	if inv := invocationFrom(ctx); inv != nil { // see taskPathKey
		inv.entry.Store(&entry{key: inv.calledTool() + "\x00" + in.Name})
	}
	params = jsonSet(jsonSet(params, "name", jsonQuote(in.Name)), "arguments", in.Arguments)
	return x.forward(ctx, &Request{Method: methodCall, Target: in.Name, Params: params})
}

func (x *searcher) refresh(changed []slot) {
	_ = x.outer.catalog.apply(func() (edits []edit, _ error) { // the plan cannot fail
		for _, at := range changed {
			e := x.wrap(x.inner.catalog.lookup(at.kind, at.key))
			edits = append(edits, edit{x.shown[at], e})
			x.shown[at] = e
			if e == nil {
				delete(x.shown, at)
			}
		}
		return edits, nil
	})
}

// wrap returns an entry that leads to the inner server's, or nil for a tool or nil.
func (x *searcher) wrap(inner *entry) *entry {
	if inner == nil || inner.kind == KindTool {
		return nil
	}
	e := *inner
	e.owner = x.inner.catalog.ownerOf(inner)
	e.handle = x.forward
	if x.inner.opts.Guard != nil {
		e.allow = func(ctx context.Context) error { return x.inner.allow(ctx, inner) }
	}
	return &e
}

func (x *searcher) forward(ctx context.Context, req *Request) (any, error) {
	return x.inner.handleNested(ctx, *req)
}

func (x *searcher) server() *Server                 { return x.outer }
func (x *searcher) start(ctx context.Context) error { return x.inner.Start(ctx) }
func (x *searcher) greet(c *caller)                 { x.inner.greet(c) }

func (x *searcher) extension(method string) HandlerFunc {
	if x.inner.extension(method) == nil {
		return nil
	}
	return x.forward
}

func (x *searcher) stop(ctx context.Context, closing *sync.WaitGroup) error {
	if x.inner.catalog.setObserver(x, false) > 0 {
		return nil
	}
	return x.inner.shutdown(ctx, closing)
}

func (x *searcher) unlisted(kind Kind, key string, alone bool) *entry {
	return x.wrap(x.inner.unlisted(kind, key, alone))
}

func (x *searcher) ways(ctx context.Context, kind Kind, target string) []way {
	ways := x.inner.ways(ctx, kind, target)
	for i, w := range ways {
		ways[i].entry = x.wrap(w.entry)
		if e := ways[i].entry; e != nil && x.inner.catalog.lookup(e.kind, e.key) == w.entry {
			ways[i].entry = x.outer.catalog.lookup(e.kind, e.key) // a listed entry is known by its address
		}
	}
	return ways
}

func (x *searcher) guidance(mayUse func(*entry) bool) []guidance {
	return x.inner.guidance(func(inner *entry) bool {
		e := *inner
		e.allow = func(ctx context.Context) error { return x.inner.allow(ctx, inner) }
		return mayUse(&e)
	})
}
