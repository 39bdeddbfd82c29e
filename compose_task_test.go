package mcp_test

// Tasks and extensions through gateways.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

func TestAGatewayWaitsForATaskOnBehalfOfACallerWithoutThem(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		var steps clientTrail
		s := newServer(t, "s", nil)
		addTool(t, s, "job", taskJob(&steps), mcp.Task(&mcp.TaskOptions{Required: true}))
		gateway := proxy(t, w.to(t, s, nil), nil)
		if w.transport == mcp.TransportSSE {
			gateway = proxy(t, w.to(t, s, nil), &mcp.ProxyOptions{Client: mcp.ClientOptions{Revision: mcp.RevisionStateless}})
		}
		if w.revision == mcp.RevisionSession {
			equal(t, call[string](t, clientSession.connect(t, gateway, relayAnswering("Ada")), "job", nil), "done for Ada")
		} else {
			// Middleware keeps the task from a caller that has them. One that could
			// have declared them is refused, as it is directly.
			gateway.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc { return next })
			sc := startScript(t, gateway, "")
			sc.expect(requestLine(1, "tools/call", `"name":"job"`, statelessMeta), "-32021")
			state := stateIn(t, sc.expect(requestLine(2, "tools/call", `"name":"job"`, taskMeta), `"upstream-1"`))
			sc.expect(requestLine(3, "tools/call", `"name":"job"`, state, answerMember("upstream-1", "Ada"), taskMeta), "done for Ada")
		}
		equal(t, steps.all(), []string{"build", "ship"})
	})
}

func TestATaskPassesThroughGatewaysThatKeepNoTable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := composeSource(t, "s", "file:///report")
		addTool(t, s, "job", func(ctx context.Context) (mcp.Content, error) {
			return mcp.Content{Type: "resource_link", URI: "file:///report"}, pause(ctx, time.Minute)
		}, mcp.Task(nil))
		gateway := func() *mcp.Server {
			g := newServer(t, "gateway", &mcp.ServerOptions{StateKeys: [][]byte{[]byte("0123456789abcdef")}})
			must(t, g.Mount("a_", proxy(t, clientStateless.to(t, s, nil), nil), &mcp.MountOptions{RewriteURIs: true}))
			return g
		}
		id := strings.Split(taskStart(startScript(t, gateway(), ""), "a_job"), `"`)[3]
		c := clientStateless.connect(t, gateway(), nil)
		result, err := mcp.AwaitTask[mcp.ToolResult](t.Context(), c, id)
		must(t, err)
		hasAll(t, result.Content[0].URI, "a_")
		equal(t, composeRead(t, c, result.Content[0].URI), "s")
		_, err = mcp.AwaitTask[none](t.Context(), c, id+"A")
		wantError(t, err, "unknown task")
	})
}

func TestAConnectionWithALiveTaskIsNotIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		child := poolSpawner(func() *mcp.Server {
			s := newServer(t, "child", nil)
			addTool(t, s, "job", func(ctx context.Context) (string, error) { return "done", pause(ctx, time.Hour) }, mcp.Task(nil))
			return s
		})
		c := newCurl(t, proxy(t, child, &mcp.ProxyOptions{PerCaller: true, IdleTimeout: time.Minute}), nil)
		var reply struct{ Result taskState }
		body := c.expect(200, "POST /mcp", requestLine(1, "tools/call", `"name":"job"`, taskMeta), append(statelessCall, "Mcp-Name: job")...)
		must(t, json.Unmarshal([]byte(body), &reply))
		time.Sleep(2 * time.Hour)
		got, err := mcp.AwaitTask[string](t.Context(), clientStateless.dial(t, clientStateless.url(c.client), nil), reply.Result.TaskID)
		equal(t, fmt.Sprint(got, " ", err), "done <nil>")
	})
}

func TestAGatewayCanMakeATaskOfAnUpstreamsCall(t *testing.T) {
	eachOf(t, []string{mcp.TransportStreamable}, func(t *testing.T, w wire) {
		s := newServer(t, "s", &mcp.ServerOptions{Revisions: []string{w.revision}})
		addTool(t, s, "job", taskJob(new(clientTrail)))
		gateway := proxy(t, w.to(t, s, nil), nil)
		gateway.Use(mcp.Task(nil))
		tasks := 0
		ctx := mcp.WithCallOptions(t.Context(), &mcp.CallOptions{OnTask: func(string) { tasks++ }})
		got, err := mcp.Call[string](ctx, clientStateless.connect(t, gateway, relayAnswering("Ada")), "job", nil)
		equal(t, fmt.Sprint(got, " ", err, " ", tasks), "done for Ada <nil> 1")
	})
}

// The upstream is as the TypeScript SDK's 1.x server is with a task-only tool.
func TestAToolThatRequiresTheOlderTasksIsCalledThatWay(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		var sent clientTrail
		var waiting clientMessage
		upstream := clientScript(func(m clientMessage) []string {
			sent.add("%s %s\n", m.Method, m.Params)
			switch m.Method {
			case "initialize":
				return []string{m.reply(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"tasks":{"requests":{"tools":{"call":{}}}}}}`)}
			case "tools/list":
				return []string{m.reply(`{"tools":[{"name":"research","inputSchema":{"type":"object"},"execution":{"taskSupport":"required"}}]}`)}
			case "tools/call":
				return []string{m.reply(`{"task":{"taskId":"t1","status":"working","ttl":300000,"pollInterval":1000}}`)}
			case "tasks/get":
				return []string{m.reply(`{"taskId":"t1","status":"input_required"}`)}
			case "tasks/result":
				waiting = m
				return []string{clientQuestion(1, "elicitation/create", `{"message":"Name?","requestedSchema":{"type":"object","properties":{}}}`)}
			case "":
				return []string{waiting.reply(`{"content":[{"type":"text","text":"found"}],"_meta":{"io.modelcontextprotocol/related-task":{"taskId":"t1"}}}`)}
			}
			if m.ID == nil {
				return nil
			}
			return []string{m.refuse(mcp.CodeMethodNotFound, "null")}
		})
		result := call[mcp.ToolResult](t, w.connect(t, proxy(t, upstream, nil), relayAnswering("Ada")), "research", nil)
		equal(t, result.Text(), "found")
		hasAll(t, string(result.Meta), "!related-task")
		equal(t, sent.count(`"task":{}`), 1)
	})
}

func TestExtensionsWorkInEachDirectionAndThroughALoneGateway(t *testing.T) {
	eachRoute(t, func(t *testing.T, s *mcp.Server, connect func(*mcp.ClientOptions) *mcp.Client) {
		var seen, heard clientTrail
		s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
			return func(ctx context.Context, req *mcp.Request) (any, error) {
				if strings.Contains(req.Method, "acme") {
					seen.add("%s", req.Method)
				}
				return next(ctx, req)
			}
		})
		must(t, s.Handle("notifications/acme/up", func(_ context.Context, req *mcp.Request) (any, error) {
			hasAll(t, string(req.Params), `"n":1`)
			return nil, nil
		}))
		must(t, s.Handle("acme/work", func(ctx context.Context, req *mcp.Request) (any, error) {
			hasAll(t, string(req.Params), `"task":"mine"`)
			if err := mcp.Notify(ctx, "notifications/acme/down", map[string]int{"n": 2}); err != nil {
				return nil, err
			}
			back, err := mcp.Do(ctx, "acme/back", nil)
			if err != nil {
				back = []byte("null")
			}
			return map[string]any{"ttlMs": 5, "structuredContent": 7, "back": back}, nil
		}))

		c := connect(nil)
		must(t, c.Handle("acme/back", func(context.Context, *mcp.Request) (any, error) { return map[string]int{"n": 3}, nil }))
		must(t, c.Handle("notifications/acme/down", func(_ context.Context, req *mcp.Request) (any, error) {
			heard.add("%s", req.Params)
			return nil, nil
		}))
		must(t, c.Notify(t.Context(), "notifications/acme/up", map[string]int{"n": 1}))
		settle()
		result, err := c.Do(t.Context(), "acme/work", map[string]string{"task": "mine"})
		must(t, err)
		back := `"back":{"n":3}`
		if strings.Contains(t.Name(), mcp.RevisionStateless) {
			back = `"back":null`
		}
		hasAll(t, string(result), `"ttlMs":5`, `"structuredContent":7`, back)
		equal(t, [][]string{seen.all(), heard.all()}, [][]string{{"notifications/acme/up", "acme/work"}, {`{"n":2}`}})
		_, err = c.Do(t.Context(), "acme/absent", nil)
		equal(t, codeOf(err), mcp.CodeMethodNotFound)
	})
}

func TestAFilterAGuardOrAnotherSourceStopsExtensions(t *testing.T) {
	allow := func(context.Context, mcp.Entry) error { return nil }
	for name, mount := range map[string]func(parent, child *mcp.Server) error{
		"filter": func(parent, child *mcp.Server) error {
			return parent.Mount("", child, &mcp.MountOptions{Filter: func(*mcp.Entry) bool { return true }})
		},
		"mount's guard":  func(parent, child *mcp.Server) error { return parent.Mount("", child, &mcp.MountOptions{Guard: allow}) },
		"server's guard": func(parent, child *mcp.Server) error { return parent.Mount("", child, nil) },
		"two sources": func(parent, child *mcp.Server) error {
			return errors.Join(parent.Mount("a_", child, nil), parent.Mount("b_", child, nil))
		},
	} {
		clientCase(t, name, func(t *testing.T) {
			var opts mcp.ServerOptions
			if name == "server's guard" {
				opts.Guard = allow
			}
			parent, child := newServer(t, "parent", &opts), newServer(t, "child", nil)
			must(t, child.Handle("acme/work", func(context.Context, *mcp.Request) (any, error) { return nil, nil }))
			must(t, mount(parent, child))
			_, err := inProcessWire.connect(t, parent, nil).Do(t.Context(), "acme/work", nil)
			equal(t, codeOf(err), mcp.CodeMethodNotFound)
		})
	}
}

func TestMisusedExtensionsSayWhatIsWrong(t *testing.T) {
	s := newServer(t, "s", nil)
	h := func(ctx context.Context, _ *mcp.Request) (any, error) {
		return nil, mcp.Notify(ctx, "notifications/progress", nil)
	}
	for _, method := range []string{"tools/call", "tasks/list", "notifications/cancelled"} {
		wantError(t, s.Handle(method, h), "protocol's own")
	}
	wantError(t, s.Handle("", h), "has no name")
	wantError(t, s.Handle("acme/x", nil), "is nil")
	must(t, s.Handle("acme/x", h))
	wantError(t, s.Handle("acme/x", h), "has a handler already")
	wantError(t, mcp.Notify(t.Context(), "acme/y", nil), "not that of a handler")
	c := inProcessWire.connect(t, s, nil)
	wantError(t, c.Notify(t.Context(), "ping", nil), "protocol's own")
	_, err := c.Do(t.Context(), "acme/x", nil)
	wantError(t, err, "protocol's own")
}

func TestAGatewayDoesNotRepeatWorkForWantOfTasks(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		var steps clientTrail
		s := newServer(t, "s", nil)
		addTool(t, s, "job", func(ctx context.Context) (none, error) {
			_, err := mcp.Remember(ctx, "order", func() (bool, error) {
				steps.add("order")
				return true, nil
			})
			return none{}, errors.Join(err, mcp.Detach(ctx, &mcp.TaskOptions{Required: true}))
		})
		gateway := proxy(t, clientStateless.to(t, s, nil), nil)
		if w.revision == mcp.RevisionSession {
			wantError(t, clientTry(t, w.connect(t, gateway, nil), "job"), "io.modelcontextprotocol/tasks")
		} else {
			startScript(t, gateway, "").expect(requestLine(1, "tools/call", `"name":"job"`, statelessMeta), "-32021")
		}
		equal(t, steps.all(), []string{"order"})
	})
}

func TestAGatewaysMiddlewareSeesResultsUnlessTasksAreToPass(t *testing.T) {
	for pass, want := range map[bool]string{false: "redacted 0", true: "secret 1"} {
		synctest.Test(t, func(t *testing.T) {
			s, gateway := newServer(t, "s", nil), newServer(t, "gateway", nil)
			addTool(t, s, "job", says("secret"), mcp.Task(&mcp.TaskOptions{Required: true}))
			must(t, gateway.Mount("", proxy(t, clientStateless.to(t, s, nil), &mcp.ProxyOptions{PassTasks: pass}), nil))
			gateway.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
				return func(ctx context.Context, req *mcp.Request) (any, error) {
					result, err := next(ctx, req)
					if raw, ok := result.(json.RawMessage); ok && req.Method == "tools/call" {
						result = json.RawMessage(strings.ReplaceAll(string(raw), "secret", "redacted"))
					}
					return result, err
				}
			})
			tasks := 0
			ctx := mcp.WithCallOptions(t.Context(), &mcp.CallOptions{OnTask: func(string) { tasks++ }})
			got, err := mcp.Call[string](ctx, clientStateless.connect(t, gateway, nil), "job", nil)
			must(t, err)
			equal(t, fmt.Sprint(got, " ", tasks), want)
		})
	}
}

func TestACancelledTaskLetsItsConnectionGoIdle(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		children := 0
		child := poolSpawner(func() *mcp.Server {
			children++
			s := newServer(t, "child", nil)
			addTool(t, s, "job", func(ctx context.Context) (none, error) { return none{}, pause(ctx, time.Hour) }, mcp.Task(nil))
			return s
		})
		sc := startScript(t, proxy(t, child, &mcp.ProxyOptions{PerCaller: true, IdleTimeout: time.Minute}), "")
		taskDo(sc, "tasks/cancel", taskStart(sc, "job"))
		before := children
		time.Sleep(3 * time.Minute)
		taskStart(sc, "job")
		equal(t, children, before+1)
	})
}
