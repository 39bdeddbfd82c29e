package mcp_test

// What a connection carries when it has one caller, and keeps from a second, and
// who hears of a URL elicitation.

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// A soleUpstream keeps the roots as the reference filesystem server does: it asks
// once initialized and at each change. Its tool "roots" returns them, "unlock"
// adds the tool "admin", and a change of roots is logged.
type soleUpstream struct {
	delay time.Duration // for which it answers "pending" after it gets roots
}

func (u soleUpstream) Dial(ctx context.Context) (mcp.Conn, error) {
	var applied time.Time
	roots, tools, asked := "none", `{"name":"roots"},{"name":"unlock"}`, 0
	return clientScript(func(m clientMessage) []string {
		switch m.Method {
		case "server/discover":
			return []string{m.refuse(mcp.CodeMethodNotFound, "null")}
		case "initialize":
			return []string{m.reply(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{"listChanged":true}}}`)}
		case "notifications/initialized", "notifications/roots/list_changed":
			asked++
			return []string{clientQuestion(asked, "roots/list", "{}")}
		case "":
			var answer struct{ Roots []mcp.Root }
			if json.Unmarshal(m.Result, &answer) != nil {
				return nil
			}
			roots = answer.Roots[0].URI
			applied = time.Now().Add(u.delay)
			return []string{clientNote("message", `{"level":"error","data":"`+roots+`"}`)}
		case "tools/list":
			return []string{m.reply(`{"tools":[` + tools + `]}`)}
		}
		if time.Now().Before(applied) {
			return []string{m.reply(`{"content":[{"type":"text","text":"pending"}]}`)}
		}
		reply := m.reply(`{"content":[{"type":"text","text":"` + roots + `"}]}`)
		if bytes.Contains(m.Params, []byte(`"unlock"`)) {
			tools += `,{"name":"admin"}`
			return []string{clientNote("tools/list_changed", "{}"), reply}
		}
		return []string{reply}
	}).Dial(ctx)
}

func soleGateway(t *testing.T, perCaller bool) *mcp.Server {
	top := newServer(t, "top", nil)
	must(t, top.Mount("x_", proxy(t, soleUpstream{}, &mcp.ProxyOptions{PerCaller: perCaller}), nil))
	return top
}

func rooted(uri string) *mcp.ClientOptions { return &mcp.ClientOptions{Roots: []mcp.Root{{URI: uri}}} }

func TestUpstreamThatKeepsRootsHasItsOneCallers(t *testing.T) {
	check := func(t *testing.T, w wire, perCaller bool) {
		top := soleGateway(t, perCaller)
		ada := w.connect(t, top, rooted("file:///ada"))
		equal(t, call[string](t, ada, "x_roots", nil), "file:///ada")
		equal(t, call[string](t, w.connect(t, top, rooted("file:///bob")), "x_roots", nil), "file:///bob")
		equal(t, call[string](t, w.connect(t, top, nil), "x_roots", nil), "none")
		equal(t, call[string](t, ada, "x_roots", nil), "file:///ada")
		if w.revision == mcp.RevisionStateless { // which has no word for a change
			return
		}

		settle()
		var logged clientTrail
		ada.OnLog(func(_ context.Context, r mcp.LogRecord) { logged.add("%s", r.Data) })
		must(t, ada.SetRoots(t.Context(), mcp.Root{URI: "file:///moved"}))
		settle()
		equal(t, logged.count(`"file:///moved"`), 1) // outside any call
		equal(t, call[string](t, ada, "x_roots", nil), "file:///moved")
	}
	t.Run("shared", func(t *testing.T) {
		eachOf(t, []string{mcp.TransportStdio}, func(t *testing.T, w wire) { check(t, w, false) })
	})
	t.Run("per caller", func(t *testing.T) {
		eachWire(t, func(t *testing.T, w wire) { check(t, w, true) })
	})
}

// The reference filesystem server looks each root up before it applies any, and
// meanwhile allows the directories that it was started with.
func TestCallWaitsForAnUpstreamToApplyRoots(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		slow := soleUpstream{delay: 50 * time.Millisecond}
		c := w.connect(t, proxy(t, slow, &mcp.ProxyOptions{PerCaller: true}), rooted("file:///ada"))
		equal(t, call[string](t, c, "roots", nil), "file:///ada")
		if w.revision == mcp.RevisionStateless {
			return
		}

		must(t, c.SetRoots(t.Context(), mcp.Root{URI: "file:///moved"}))
		synctest.Wait() // the upstream has the answer, and no time has passed
		equal(t, call[string](t, c, "roots", nil), "file:///moved")

		time.Sleep(time.Second)
		began := time.Now()
		call[string](t, c, "roots", nil)
		equal(t, time.Since(began), 0)
	})
}

func TestListingIsEnoughForTheOneCallersRootsToGoUpstream(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged clientTrail
		c := wire{mcp.TransportStdio, mcp.RevisionSession}.connect(t, soleGateway(t, false), rooted("file:///ada"))
		c.OnLog(func(_ context.Context, r mcp.LogRecord) { logged.add("%s", r.Data) })
		toolNames(t, c)
		settle()
		equal(t, logged.count(`"file:///ada"`), 1)
	})
}

func TestSharedUpstreamGetsNobodysRootsOverHTTP(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		c := w.connect(t, soleGateway(t, false), rooted("file:///ada"))
		toolNames(t, c)
		equal(t, call[string](t, c, "x_roots", nil), "none")
	})
}

func TestToolThatACallUnlocksIsThatCallersAlone(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		as := guardServe(t, w, soleGateway(t, true))
		ada, bob := w.dial(t, as("ada"), nil), w.dial(t, as("bob"), nil)
		has := func(c *mcp.Client) bool {
			t.Helper()
			settle()
			listed := slices.Contains(toolNames(t, c), "x_admin")
			equal(t, composeTry(t, c, "x_admin") == nil, listed)
			return listed
		}
		must(t, composeTry(t, ada, "x_unlock"))
		equal(t, [2]bool{has(ada), has(bob)}, [2]bool{true, false})

		var told atomic.Bool
		_, err := bob.OnListChanged(t.Context(), func(context.Context, mcp.Kind) { told.Store(true) })
		must(t, err)
		must(t, composeTry(t, bob, "x_unlock"))
		equal(t, [3]bool{has(ada), has(bob), told.Load()}, [3]bool{true, true, true})

		time.Sleep(11 * time.Minute) // the connection closes, and its state is lost
		equal(t, has(ada), false)
	})
}

func TestSessionsStayApartUnderOnePrincipal(t *testing.T) {
	for _, test := range []struct{ perCaller, shared, apart bool }{{false, false, false}, {true, false, false}, {true, true, true}} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{mcp.RevisionSession}})
			addTool(t, s, "ask", func(ctx context.Context) (string, error) {
				time.Sleep(time.Second)
				return relayAsk(ctx)
			})
			addTool(t, s, "wait", func(context.Context) (string, error) {
				time.Sleep(time.Minute)
				return "", nil
			})
			p := proxy(t, mcp.InProcess(s), &mcp.ProxyOptions{PerCaller: test.perCaller})
			w := wire{mcp.TransportStreamable, mcp.RevisionSession}
			team := w.to(t, p, &mcp.HTTPOptions{Authenticate: func(*http.Request) (mcp.Principal, error) {
				return mcp.Principal{ID: "team", Shared: test.shared}, nil
			}})
			ada, bob := w.dial(t, team, relayAnswering("Ada")), w.dial(t, team, relayAnswering("Bob"))

			waited := make(chan error)
			time.AfterFunc(time.Second/2, func() { waited <- composeTry(t, bob, "wait") })
			name, err := mcp.Call[string](t.Context(), ada, "ask", nil)
			if test.apart {
				equal(t, name, "Ada")
			} else {
				wantError(t, err, "cannot tell which")
			}
			must(t, <-waited)
		})
	}
}

const visitParams = `{"mode":"url","elicitationId":"e1","url":"https://example.com/connect","message":"Sign in"}`

// visitUpstream refuses the first call of "sign" with -32042. A call of "finish"
// announces that the visit is over.
func visitUpstream() clientScript {
	refused := false
	return func(m clientMessage) []string {
		switch {
		case m.Method == "server/discover":
			return []string{m.refuse(mcp.CodeMethodNotFound, "null")}
		case m.Method == "initialize":
			return []string{m.reply(`{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}`)}
		case m.ID == nil:
			return nil
		case bytes.Contains(m.Params, []byte(`"finish"`)):
			return []string{clientNote("elicitation/complete", `{"elicitationId":"e1"}`), m.reply(`{"content":[]}`)}
		case m.Method == "tools/call" && !refused:
			refused = true
			return []string{m.refuse(-32042, `{"elicitations":[`+visitParams+`]}`)}
		case bytes.Contains(m.Params, []byte("inputResponses")):
			return []string{m.refuse(mcp.CodeInvalidParams, "null")}
		}
		return []string{m.reply(`{"content":[{"type":"text","text":"signed"}]}`)}
	}
}

func visiting(action string, urls *[]string) *mcp.ClientOptions {
	return &mcp.ClientOptions{
		Capabilities: mcp.Capabilities{"elicitation": []byte(`{"url":{}}`)},
		Elicit: func(_ context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
			*urls = append(*urls, p.URL)
			return &mcp.ElicitResult{Action: action}, nil
		},
	}
}

func TestURLElicitationCrossesEachPairing(t *testing.T) {
	relayPairings(t, func(t *testing.T, s *mcp.Server, up, caller wire) {
		addTool(t, s, "sign", func(ctx context.Context) (*mcp.ElicitResult, error) {
			return mcp.Ask(ctx, "visit", mcp.ElicitParams{Message: "Sign in", URL: "https://example.com/connect"})
		})
		var urls []string
		c := caller.connect(t, proxy(t, up.to(t, s, nil), nil), visiting("accept", &urls))
		equal(t, call[mcp.ElicitResult](t, c, "sign", nil).Action, "accept")
		equal(t, urls, []string{"https://example.com/connect"})
	})
}

func TestErrorThatAsksForAVisitIsAQuestionToAStatelessCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var urls []string
		connect := func(opts *mcp.ClientOptions) *mcp.Client {
			p := proxy(t, visitUpstream(), &mcp.ProxyOptions{PerCaller: true})
			return wire{mcp.TransportStreamable, mcp.RevisionStateless}.connect(t, p, opts)
		}
		equal(t, call[string](t, connect(visiting("accept", &urls)), "sign", nil), "signed")
		equal(t, urls, []string{"https://example.com/connect"})
		wantError(t, composeTry(t, connect(visiting("decline", &urls)), "sign"), "declined")
		wantError(t, composeTry(t, connect(nil), "sign"), "elicitation.url")
	})
}

func TestEndOfAVisitGoesToTheSessionThatWasSent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, proxy(t, visitUpstream(), nil), nil)
		open := func() string {
			resp := c.open("POST /mcp", `{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{"elicitation":{"url":{}}}}}`)
			return "Mcp-Session-Id: " + resp.Header.Get("Mcp-Session-Id")
		}
		do := func(session, tool string) string {
			return c.expect(200, "POST /mcp", `{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`+tool+`"}}`, session)
		}
		ada, bob := open(), open()
		next := eventsOf(t, c.open("GET /mcp", "", ada))
		hasAll(t, do(ada, "sign"), "-32042", visitParams)
		equal(t, strings.Contains(do(bob, "finish"), "elicitation/complete"), false)
		for range 3 { // a stream may open with events that hold no message
			if strings.Contains(next(), `elicitation/complete","params":{"elicitationId":"e1"}`) {
				return
			}
		}
		t.Error("the end of the visit was not announced")
	})
}
