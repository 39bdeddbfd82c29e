package mcp_test

// Mounting one server in another.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// composeWire serves where the transport does not matter.
var composeWire = wire{mcp.TransportInProcess, mcp.RevisionStateless}

func composeEras(t *testing.T, test func(*testing.T, wire)) {
	eachOf(t, []string{mcp.TransportInProcess}, test)
}

// composeChildren runs a test with children that are mounted as they are, and
// with children behind a proxy.
func composeChildren(t *testing.T, test func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server)) {
	t.Run("local", func(t *testing.T) {
		composeEras(t, func(t *testing.T, w wire) { test(t, w, func(s *mcp.Server) *mcp.Server { return s }) })
	})
	t.Run("proxied", func(t *testing.T) {
		composeEras(t, func(t *testing.T, w wire) {
			test(t, w, func(s *mcp.Server) *mcp.Server { return proxy(t, mcp.InProcess(s), nil) })
		})
	})
}

// composeSource returns a server whose entries all answer with its name: the
// tool search, the prompt help, and the resources and templates given.
func composeSource(t *testing.T, name string, uris ...string) *mcp.Server {
	s := newServer(t, name, nil)
	composeFill(t, s, name, uris...)
	return s
}

func composeFill(t *testing.T, s *mcp.Server, text string, uris ...string) {
	t.Helper()
	complete := func(context.Context, mcp.CompleteParams) ([]string, error) { return []string{text}, nil }
	addTool(t, s, "search", says(text))
	must(t, mcp.AddPrompt(s, mcp.Prompt{Name: "help", Complete: complete}, func(context.Context, none) (string, error) { return text, nil }))
	for _, uri := range uris {
		r := mcp.Resource{URI: uri, Name: "doc"}
		if strings.Contains(uri, "{") {
			r.Complete = complete
		}
		must(t, mcp.AddResource(s, r, func(context.Context, map[string]string) (string, error) { return text, nil }))
	}
}

// composeListed returns the names and URIs of all four lists.
func composeListed(t *testing.T, c *mcp.Client) []string {
	t.Helper()
	all := toolNames(t, c)
	for _, p := range collect(t, c.Prompts(t.Context())) {
		all = append(all, p.Name)
	}
	for _, r := range append(collect(t, c.Resources(t.Context())), collect(t, c.ResourceTemplates(t.Context()))...) {
		all = append(all, r.URI+r.URITemplate)
	}
	return all
}

// composeRead returns a resource's text, or "absent".
func composeRead(t *testing.T, c *mcp.Client, uri string) string {
	t.Helper()
	result, err := c.ReadResource(t.Context(), uri)
	if errors.Is(err, fs.ErrNotExist) {
		return "absent"
	}
	must(t, err)
	return result.Contents[0].Text
}

func composeTry(t *testing.T, c *mcp.Client, tool string) error {
	_, err := mcp.Call[string](t.Context(), c, tool, nil)
	return err
}

// A composeLog keeps what a server logs.
type composeLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *composeLog) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
}

func (l *composeLog) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(line)
}

func (l *composeLog) Error() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func TestMountRoutesByOwnerWhateverThePrefixHolds(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		top, middle := newServer(t, "top", nil), newServer(t, "middle", nil)
		must(t, top.Mount("a_", child(composeSource(t, "one", "one://doc", "one://doc/{id}")), nil))
		must(t, top.Mount("a_b_", middle, nil))
		must(t, middle.Mount("c.", child(composeSource(t, "two", "two://doc/{id}")), nil))
		c := w.connect(t, top, nil)

		equal(t, composeListed(t, c), []string{"a_b_c.search", "a_search", "a_b_c.help", "a_help", "one://doc", "one://doc/{id}", "two://doc/{id}"})
		for prefix, owner := range map[string]string{"a_": "one", "a_b_c.": "two"} {
			equal(t, call[string](t, c, prefix+"search", nil), owner)
			equal(t, composeRead(t, c, owner+"://doc/7"), owner)
			prompt, err := c.GetPrompt(t.Context(), prefix+"help", nil)
			must(t, err)
			equal(t, prompt.Messages[0].Content.Text, owner)
			for kind, name := range map[mcp.Kind]string{mcp.KindPrompt: prefix + "help", mcp.KindTemplate: owner + "://doc/{id}"} {
				completion, err := c.Complete(t.Context(), kind, name, mcp.CompleteParams{Argument: "id"})
				must(t, err)
				equal(t, completion.Values, []string{owner})
			}
		}
		wantError(t, composeTry(t, c, "search"), `unknown tool "search"`)
	})
}

func TestMountIsLiveUntilUnmounted(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		top, inner := newServer(t, "top", nil), composeSource(t, "inner", "x://doc")
		mounted := child(inner)
		must(t, top.Mount("x_", mounted, nil))
		c := w.connect(t, top, nil)
		var changes, updates int
		_, err := c.OnListChanged(t.Context(), func(context.Context, mcp.Kind) { changes++ })
		must(t, err)
		_, err = c.OnResourceUpdated(t.Context(), "x://doc", func(context.Context, string) { updates++ })
		must(t, err)

		addTool(t, inner, "late", says(""))
		inner.Remove(mcp.KindTool, "search")
		inner.ResourceUpdated("x://doc")
		settle()
		equal(t, toolNames(t, c), []string{"x_late"})
		equal(t, [2]int{changes, updates}, [2]int{1, 1})

		equal(t, [2]bool{top.Unmount(mounted), top.Unmount(mounted)}, [2]bool{true, false})
		addTool(t, inner, "later", says(""))
		inner.ResourceUpdated("x://doc")
		settle()
		equal(t, composeListed(t, c), nil)
		equal(t, [2]int{changes, updates}, [2]int{4, 1})
		must(t, top.Mount("y_", mounted, nil))
		equal(t, toolNames(t, c), []string{"y_late", "y_later"})
	})
}

func TestMountFilterHidesRenamesAndRedescribes(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		top, inner := newServer(t, "top", nil), composeSource(t, "inner", "x://secret", "x://secret/{id}", "x://{+path}")
		must(t, top.Mount("", child(inner), &mcp.MountOptions{Filter: func(e *mcp.Entry) bool {
			if e.Name == "search" {
				e.Name, e.Description = "find", "Finds."
			}
			return !strings.Contains(e.Name+e.URI, "secret")
		}}))
		addTool(t, inner, "secret", says(""))
		settle()
		c := w.connect(t, top, nil)

		equal(t, composeListed(t, c), []string{"find", "help", "x://{+path}"})
		equal(t, collect(t, c.Tools(t.Context()))[0].Description, "Finds.")
		equal(t, call[string](t, c, "find", nil), "inner")
		wantError(t, composeTry(t, c, "search"), "unknown tool")
		wantError(t, composeTry(t, c, "secret"), "unknown tool")
		// The template that shows is no way round to those that do not.
		equal(t, []string{composeRead(t, c, "x://open"), composeRead(t, c, "x://secret"), composeRead(t, c, "x://secret/1")}, []string{"inner", "absent", "absent"})
	})
}

func TestMountFilterMayChangeTheChild(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		top, child := newServer(t, "top", nil), newServer(t, "child", nil)
		addTool(t, child, "a", says("a"))
		next := map[string]string{"a": "b", "c": "d"}
		must(t, top.Mount("", child, &mcp.MountOptions{Filter: func(e *mcp.Entry) bool {
			if name := next[e.Name]; name != "" {
				addTool(t, child, name, says(name))
			}
			return true
		}}))
		addTool(t, child, "c", says("c"))
		c := clientStateless.connect(t, top, nil)
		for _, name := range []string{"a", "b", "c", "d"} {
			equal(t, call[string](t, c, name, nil), name)
		}
	})
}

func TestMountCollisionNamesBothAndLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sources := map[string]func() *mcp.Server{
			`server "one"`: func() *mcp.Server { return composeSource(t, "one") },
			`upstream "two"`: func() *mcp.Server {
				return proxy(t, mcp.InProcess(composeSource(t, "")), &mcp.ProxyOptions{Name: "two"})
			},
		}
		for owner, first := range sources {
			for newcomer, second := range sources {
				top, refused := newServer(t, "top", nil), second()
				must(t, top.Mount("", first(), nil))
				addTool(t, refused, "fine", says(""))
				var clash *mcp.NameCollisionError
				if err := top.Mount("", refused, nil); !errors.As(err, &clash) {
					t.Fatalf("mounting gives %v", err)
				}
				equal(t, *clash, mcp.NameCollisionError{Kind: mcp.KindTool, Name: "search", Owner: owner, Newcomer: newcomer})
				addTool(t, refused, "late", says(""))
				equal(t, toolNames(t, composeWire.connect(t, top, nil)), []string{"search"})
				equal(t, top.Unmount(refused), false)
			}
		}
		top := composeSource(t, "top", "x://doc")
		wantError(t, top.Mount("a_", composeSource(t, "inner", "x://doc"), nil), `resource "x://doc"`, `server "top"`, `server "inner" mounted under "a_"`)
		must(t, top.Mount("a_", composeSource(t, "inner"), nil))
		wantError(t, mcp.AddTool(top, mcp.Tool{Name: "a_search"}, func(context.Context, none) (none, error) { return none{}, nil }), `server "top"`, `server "inner"`)
	})
}

func TestMountRefusesWhatCannotWork(t *testing.T) {
	top, middle, bottom, closed := newServer(t, "top", nil), newServer(t, "middle", nil), composeSource(t, "bottom"), newServer(t, "closed", nil)
	must(t, top.Mount("", middle, nil))
	must(t, middle.Mount("", bottom, nil))
	must(t, closed.Shutdown(t.Context()))
	addTool(t, bottom, "other", says(""))
	renamed := func(name string) *mcp.MountOptions {
		return &mcp.MountOptions{Filter: func(e *mcp.Entry) bool { e.Name = name; return true }}
	}
	wantError(t, top.Mount("a_", nil, nil), "nil server")
	wantError(t, top.Mount("a_", top, nil), "cycle")
	wantError(t, bottom.Mount("a_", top, nil), "cycle", `"top"`, `"bottom"`)
	wantError(t, top.Mount("a b", bottom, nil), `the prefix "a b"`)
	wantError(t, top.Mount(strings.Repeat("a", 125), bottom, nil), `tool "other" of server "bottom"`, "128 bytes")
	wantError(t, top.Mount("a_", bottom, renamed("two words")), `as "a_two words"`)
	wantError(t, top.Mount("a_", bottom, renamed("same")), `"a_same"`, "collides")
	wantError(t, top.Mount("a_", bottom, &mcp.MountOptions{Filter: func(*mcp.Entry) bool { panic("oops") }}), "the filter panicked: oops")
	wantError(t, top.Mount("", bottom, &mcp.MountOptions{RewriteURIs: true}), "needs a prefix")
	equal(t, errors.Is(top.Mount("a_", closed, nil), mcp.ErrClosed), true)
	equal(t, toolNames(t, composeWire.connect(t, top, nil)), []string{"other", "search"})
}

func TestLateClashKeepsTheIncumbentUntilItLeaves(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		log := new(composeLog)
		top, old, late := newServer(t, "top", &mcp.ServerOptions{Logger: log.logger()}), composeSource(t, "old"), newServer(t, "late", nil)
		must(t, top.Mount("x_", child(late), nil))
		must(t, top.Mount("x_", child(old), nil))
		addTool(t, late, "search", says("late"))
		addTool(t, late, strings.Repeat("n", 128), says(""))
		settle()
		c := w.connect(t, top, nil)
		equal(t, toolNames(t, c), []string{"x_search"})
		equal(t, call[string](t, c, "x_search", nil), "old")
		wantError(t, log, "entry hidden", "x_search", "collides", "128 bytes")

		old.Remove(mcp.KindTool, "search")
		settle()
		equal(t, call[string](t, c, "x_search", nil), "late")
	})
}

func TestExactURIsBeatTemplatesAndLocalOnesBeatMounted(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		top := composeSource(t, "top", "x://a/{+any}")
		must(t, top.Mount("m_", child(composeSource(t, "inner", "x://a/exact", "x://a/b/{id}", "x://c/{id}")), nil))
		c := w.connect(t, top, nil)
		equal(t, []string{composeRead(t, c, "x://a/exact"), composeRead(t, c, "x://a/b/1"), composeRead(t, c, "x://c/1")}, []string{"inner", "top", "inner"})
	})
}

func TestEachServersMiddlewareSeesItsOwnName(t *testing.T) {
	top, inner := newServer(t, "top", nil), composeSource(t, "inner")
	var seen []string
	for _, s := range []*mcp.Server{top, inner} {
		s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
			return func(ctx context.Context, req *mcp.Request) (any, error) {
				if req.Method == "tools/call" {
					seen = append(seen, req.Target)
				}
				return next(ctx, req)
			}
		})
	}
	addTool(t, top, "own", says(""))
	must(t, top.Mount("x_", inner, nil))
	c := composeWire.connect(t, top, nil)
	call[string](t, c, "x_search", nil)
	call[string](t, c, "own", nil)
	equal(t, seen, []string{"x_search", "search", "own"})
}

func TestLifespansAndShutdownPassThroughMounts(t *testing.T) {
	var events []string
	living := func(name string, failure error) *mcp.Server {
		s := composeSource(t, name)
		s.Lifespan(func(context.Context) (func(context.Context) error, error) {
			events = append(events, "+"+name)
			return func(context.Context) error { events = append(events, "-"+name); return nil }, failure
		})
		return s
	}
	top, other, own, shared, late := living("top", nil), living("other", nil), living("own", nil), living("shared", nil), living("late", nil)
	must(t, top.Mount("a_", own, nil))
	must(t, top.Mount("b_", own, nil))
	must(t, top.Mount("c_", shared, nil))
	must(t, other.Mount("c_", shared, nil))
	equal(t, events, nil)
	must(t, top.Start(t.Context()))
	must(t, top.Mount("d_", late, nil))
	wantError(t, top.Mount("e_", living("broken", errors.New("no database")), nil), `"broken"`, "no database")
	equal(t, toolNames(t, composeWire.connect(t, top, nil)), []string{"a_search", "b_search", "c_search", "d_search", "search"})
	must(t, top.Shutdown(t.Context()))
	equal(t, events, []string{"+own", "+shared", "+top", "+late", "+broken", "-top", "-late", "-own"})

	events = nil
	equal(t, call[string](t, composeWire.connect(t, other, nil), "c_search", nil), "shared")
	other.Unmount(shared)
	must(t, top.Shutdown(t.Context())) // it has no more say over the child
	must(t, other.Mount("c_", shared, nil))
	must(t, other.Shutdown(t.Context()))
	equal(t, events, []string{"+other", "-other", "-shared"})
}

func TestChildsShutdownCancelsCallsThatCameThroughAMount(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		top, inner := composeSource(t, "top"), newServer(t, "inner", nil)
		addTool(t, inner, "wait", func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() })
		must(t, top.Mount("", inner, nil))
		c, failed := w.connect(t, top, nil), make(chan error)
		go func() { failed <- composeTry(t, c, "wait") }()
		synctest.Wait()
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		equal(t, errors.Is(inner.Shutdown(ctx), context.DeadlineExceeded), true)
		wantError(t, <-failed, "shutting down")
		wantError(t, composeTry(t, c, "wait"), "shutting down")
		equal(t, call[string](t, c, "search", nil), "top")
	})
}

func TestRewrittenURIsAreReadCompletedAndWatched(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		top, sources := newServer(t, "top", nil), map[string]*mcp.Server{}
		for _, name := range []string{"a", "b"} {
			sources[name] = composeSource(t, name, "file:///notes", "urn:doc", "db://rows/{id}")
			must(t, top.Mount(name+"_", child(sources[name]), &mcp.MountOptions{RewriteURIs: true}))
		}
		c := w.connect(t, top, nil)
		equal(t, composeListed(t, c)[4:], []string{"file:///a_//notes", "file:///b_//notes", "urn:a_:doc", "urn:b_:doc", "db://a_/rows/{id}", "db://b_/rows/{id}"})
		for uri, owner := range map[string]string{"file:///a_//notes": "a", "file://b_//notes": "b", "urn:b_:doc": "b", "db://b_/rows/7": "b"} {
			read, err := c.ReadResource(t.Context(), uri)
			must(t, err)
			equal(t, [2]string{read.Contents[0].URI, read.Contents[0].Text}, [2]string{uri, owner})
		}
		equal(t, composeRead(t, c, "file:///notes"), "absent")
		_, err := c.ReadResource(t.Context(), "file://a_//nothing")
		wantError(t, err, `"file://a_//nothing"`)
		completion, err := c.Complete(t.Context(), mcp.KindTemplate, "db://b_/rows/{id}", mcp.CompleteParams{Argument: "id"})
		must(t, err)
		equal(t, completion.Values, []string{"b"})

		var heard []string
		_, err = c.OnResourceUpdated(t.Context(), "db://b_/rows/7", func(_ context.Context, uri string) { heard = append(heard, uri) })
		must(t, err)
		sources["a"].ResourceUpdated("db://rows/7")
		sources["b"].ResourceUpdated("db://rows/7")
		settle()
		equal(t, heard, []string{"db://b_/rows/7"})
	})
}

func TestLinksInResultsAndMetaAreRewrittenAndDataIsNot(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		top, inner := newServer(t, "top", nil), composeSource(t, "inner", "ui://view", "x://doc", "https://example.com/served")
		meta := func(uri string) json.RawMessage {
			return json.RawMessage(`{"ui":{"resourceUri":"` + uri + `","also":["` + uri + `"]},"other":"x://doc"}`)
		}
		result := func(doc, served, view string) *mcp.ToolResult {
			return &mcp.ToolResult{Meta: meta(view), StructuredContent: json.RawMessage(`{"uri":"x://doc"}`), Content: []mcp.Content{
				{Type: "resource_link", Name: "n", URI: doc},
				{Type: "resource_link", Name: "n", URI: served},
				{Type: "resource_link", Name: "n", URI: "https://example.com/web"},
				{Type: "resource", Resource: &mcp.ResourceContents{URI: doc, Text: "x://doc"}},
			}}
		}
		must(t, mcp.AddTool(inner, mcp.Tool{Name: "link", Meta: meta("ui://view")}, func(context.Context, none) (*mcp.ToolResult, error) {
			return result("x://doc", "https://example.com/served", "ui://view"), nil
		}))
		addTool(t, inner, "fail", func(context.Context) (string, error) { return "", &mcp.Error{Code: 7, Message: "no"} })
		must(t, top.Mount("a_", child(inner), &mcp.MountOptions{RewriteURIs: true}))
		c := w.connect(t, top, nil)

		got, want := call[*mcp.ToolResult](t, c, "a_link", nil), result("x://a_/doc", "https://a_/example.com/served", "ui://a_/view")
		equal(t, got.Content, want.Content)
		equal(t, got.StructuredContent, want.StructuredContent)
		wantError(t, errors.New(string(got.Meta)), strings.Trim(string(want.Meta), "{}"))
		equal(t, collect(t, c.Tools(t.Context()))[1].Meta, want.Meta)
		for _, uri := range []string{"x://a_/doc", "https://a_/example.com/served", "ui://a_/view"} {
			equal(t, composeRead(t, c, uri), "inner")
		}
		equal(t, call[string](t, c, "a_search", nil), "inner")
		equal(t, codeOf(composeTry(t, c, "a_fail")), 7)
	})
}

func TestInstructionsAreJoinedForThoseWhoMayUseTheirSource(t *testing.T) {
	composeChildren(t, func(t *testing.T, w wire, child func(*mcp.Server) *mcp.Server) {
		advising := func(text string) *mcp.Server {
			s := newServer(t, "source", &mcp.ServerOptions{Instructions: text})
			addTool(t, s, "search", says(""))
			return child(s)
		}
		refuse := func(context.Context, mcp.Entry) error { return errors.New("no") }
		top, middle := newServer(t, "top", &mcp.ServerOptions{Instructions: "Own."}), newServer(t, "middle", nil)
		must(t, middle.Mount("b_", advising("Deep."), nil))
		must(t, top.Mount("a_", middle, nil))
		must(t, top.Mount("", advising("Plain."), nil))
		must(t, top.Mount("c_", advising("Secret."), &mcp.MountOptions{Guard: refuse}))
		equal(t, w.connect(t, top, nil).Server().Instructions, "Own.\n\nPlain.\n\n## Tools and prompts whose names begin with \"a_b_\"\n\nDeep.")
	})
}
