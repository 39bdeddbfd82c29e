package mcp_test

// A client's callbacks and subscriptions.

import (
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

func TestCallbacksRunInOrderOffTheReadLoopAndMayCallOrPanic(t *testing.T) {
	type callKey struct{}
	eachWire(t, func(t *testing.T, w wire) {
		s := clientShop(t, nil, nil)
		addTool(t, s, "count", func(ctx context.Context) (none, error) {
			for done := range 3 {
				mcp.ReportProgress(ctx, float64(done+1), 0, "")
			}
			return none{}, nil
		})
		var log clientTrail
		c := w.connect(t, s, &mcp.ClientOptions{Logger: log.logger()})
		_, err := c.OnListChanged(t.Context(), func(context.Context, mcp.Kind) {}) // stays open meanwhile
		must(t, err)
		var heard []string
		c.OnProgress(func(context.Context, mcp.Progress) { panic("oops") })
		c.OnProgress(func(ctx context.Context, p mcp.Progress) {
			name := ctx.Value(callKey{})
			if heard = append(heard, fmt.Sprint(name, p.Done)); name == "outer" && p.Done < 3 {
				if p.Done == 2 {
					ctx = context.Background() // which hides that this is a callback
				}
				_, err := mcp.Call[none](context.WithValue(ctx, callKey{}, "inner"), c, "count", nil)
				equal(t, err, nil)
			}
		})
		_, err = mcp.Call[none](context.WithValue(t.Context(), callKey{}, "outer"), c, "count", nil)
		must(t, err)
		settle()
		equal(t, slices.DeleteFunc(slices.Clone(heard), func(s string) bool { return s[0] == 'i' }), []string{"outer1", "outer2", "outer3"})
		equal(t, []int{len(heard), log.count("callback panicked")}, []int{9, 9})
	})
}

func TestCallbacksThatFallTooFarBehindLoseNotificationsNotReplies(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log, heard clientTrail
		flood := slices.Repeat([]string{clientNote("message", `{"level":"info","data":"`+strings.Repeat("x", 500)+`"}`)}, 10)
		c := clientSession.dial(t, clientAsking(nil, flood...), &mcp.ClientOptions{Logger: log.logger(), Limits: mcp.Limits{MessageBytes: 1000}})
		c.OnLog(func(context.Context, mcp.LogRecord) { time.Sleep(time.Second); heard.add("record") })
		must(t, clientTry(t, c, "tool"))
		equal(t, []int{heard.count("record"), log.count("notification dropped")}, []int{2, 8})
	})
}

func TestCallbacksForOneResourceShareASubscription(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		s := clientShop(t, nil, nil)
		tap := &clientTap{Transport: w.to(t, s, nil)}
		c := w.dial(t, tap, nil)
		var heard clientTrail
		watch := func(name string) func() {
			stop, err := c.OnResourceUpdated(t.Context(), "shop://stock", func(context.Context, string) { heard.add("%s", name) })
			must(t, err)
			return stop
		}
		first, second := watch("first"), watch("second")
		first()
		first()
		s.ResourceUpdated("shop://stock")
		settle()
		equal(t, tap.sent.count("shop://stock"), 1)

		second()
		watch("third") // while the last is still unsubscribing
		s.ResourceUpdated("shop://stock")
		settle()
		equal(t, heard.all(), []string{"second", "third"})
		equal(t, tap.sent.count("unsubscribe")+tap.sent.count("cancelled"), 1)
		_, err := c.OnResourceUpdated(t.Context(), "", nil)
		wantError(t, err, "empty URI")
	})
}

func TestUpdateToAPartReachesTheSubscriberOfTheWhole(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		updated := func(uri string) string { return clientNote("resources/updated", `{"uri":"`+uri+`"}`) }
		c := clientSession.dial(t, clientScript(func(m clientMessage) []string {
			if m.Method == "tools/call" {
				return []string{updated("file:///src/a.go"), updated("file:///srcs"), m.reply("{}")}
			} else if m.Method == "initialize" {
				return []string{strings.Replace(m.greeting(), "{}", `{"resources":{"subscribe":true}}`, 1)}
			}
			return clientAnswering("{}")(m)
		}), nil)
		var heard clientTrail
		_, err := c.OnResourceUpdated(t.Context(), "file:///src", func(_ context.Context, uri string) { heard.add("%s", uri) })
		must(t, err)
		must(t, clientTry(t, c, "tool"))
		settle()
		equal(t, heard.all(), []string{"file:///src/a.go"})
	})
}

// clientListening is a stateless server that answers each subscriptions/listen
// with lines, in which ID stands for its id.
func clientListening(t *testing.T, lines ...string) (*mcp.Client, *clientTrail) {
	tap := &clientTap{Transport: clientScript(func(m clientMessage) []string {
		if m.Method != "subscriptions/listen" {
			return nil
		}
		return []string{strings.ReplaceAll(strings.Join(lines, "\n"), "ID", string(m.ID))}
	})}
	return clientStateless.dial(t, tap, nil), &tap.sent
}

func TestClientHeedsWhatAServerGrantsAndEnds(t *testing.T) {
	about := func(id, method, params string) string {
		return clientNote(method, `{"_meta":{"io.modelcontextprotocol/subscriptionId":`+id+`},`+params+`}`)
	}
	grant := func(filter string) string {
		return about("ID", "subscriptions/acknowledged", `"notifications":`+filter)
	}
	listen := clientMessage{ID: []byte("ID")}
	for name, c := range map[string]struct {
		lines   []string
		wantErr string
	}{
		"nothing granted":       {[]string{grant("{}")}, fs.ErrNotExist.Error()},
		"nothing granted, over": {[]string{grant("{}"), listen.reply("{}")}, fs.ErrNotExist.Error()},
		"over at once":          {[]string{listen.reply("{}")}, "ended the subscription"},
		"unknown method":        {[]string{listen.refuse(mcp.CodeMethodNotFound, "null")}, "-32601"},
		"silence":               {nil, "ClientOptions.Timeout"},
	} {
		clientCase(t, name, func(t *testing.T) {
			client, _ := clientListening(t, c.lines...)
			_, err := client.OnResourceUpdated(t.Context(), "shop://stock", nil)
			wantError(t, err, c.wantErr)
		})
	}
	for name, c := range map[string]struct {
		lines        []string
		again, heard bool
	}{
		"lists never change": {[]string{listen.refuse(mcp.CodeMethodNotFound, "null")}, false, false},
		"no list granted":    {[]string{grant("{}"), listen.reply("{}")}, false, false},
		"another's news":     {[]string{grant(`{"toolsListChanged":true}`), about("99", "tools/list_changed", `"a":1`)}, false, false},
		"torn down":          {[]string{grant(`{"toolsListChanged":true}`), clientNote("cancelled", `{"requestId":ID}`)}, true, true},
	} {
		clientCase(t, name, func(t *testing.T) {
			client, sent := clientListening(t, c.lines...)
			var heard clientTrail
			_, err := client.OnListChanged(t.Context(), func(_ context.Context, kind mcp.Kind) { heard.add("%v", kind) })
			must(t, err)
			settle()
			equal(t, []bool{sent.count("subscriptions/listen") > 1, heard.all() != nil}, []bool{c.again, c.heard})
		})
	}
}

func TestClientSubscribesOnlyWhereThatIsOffered(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, err := clientSession.dial(t, clientAnswering("{}"), nil).OnResourceUpdated(t.Context(), "x://1", nil)
		wantError(t, err, "will not announce updates")
	})
}
