package mcp_test

// Many subscriptions on few listening requests.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// listenCounter serves doc://{id}, and counts its listening requests.
func listenCounter(t *testing.T, limits mcp.Limits) (s *mcp.Server, open, made *atomic.Int32) {
	s, open, made = newServer(t, "docs", &mcp.ServerOptions{Limits: limits}), new(atomic.Int32), new(atomic.Int32)
	must(t, mcp.AddResource(s, mcp.Resource{URI: "doc://{id}"}, returning[map[string]string]("")))
	s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
		return func(ctx context.Context, req *mcp.Request) (any, error) {
			if req.Method == "subscriptions/listen" {
				made.Add(1)
				open.Add(1)
				defer open.Add(-1)
			}
			return next(ctx, req)
		}
	})
	return s, open, made
}

// beforeEach has s call fn ahead of each request of a method.
func beforeEach(s *mcp.Server, method string, fn func(context.Context)) {
	s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
		return func(ctx context.Context, req *mcp.Request) (any, error) {
			if req.Method == method {
				fn(ctx)
			}
			return next(ctx, req)
		}
	})
}

func TestManySubscriptionsShareFewRequestsAndEachHearsItsOwn(t *testing.T) {
	for name, limits := range map[string]mcp.Limits{"default": {}, "a server that takes few at a time": {Subscriptions: 30}} {
		clientCase(t, name, func(t *testing.T) {
			s, open, _ := listenCounter(t, limits)
			c := wire{revision: mcp.RevisionStateless}.dial(t, mcp.InProcess(s), nil)
			var heard clientTrail
			var stops []func()
			for i := range 100 {
				stop, err := c.OnResourceUpdated(t.Context(), fmt.Sprint("doc://", i), func(_ context.Context, uri string) { heard.add("%d %s", i, uri) })
				must(t, err)
				stops = append(stops, stop)
			}
			_, err := c.OnResourceUpdated(t.Context(), "other://1", func(context.Context, string) {})
			clientWantIs(t, err, fs.ErrNotExist, true)
			time.Sleep(2 * time.Second)
			if n := open.Load(); n > 16 {
				t.Errorf("%d requests are open", n)
			}

			stops[7]()
			for _, i := range []int{0, 7, 99} {
				s.ResourceUpdated(fmt.Sprint("doc://", i))
				synctest.Wait()
			}
			equal(t, heard.all(), []string{"0 doc://0", "99 doc://99"})
			for _, stop := range stops {
				stop()
			}
			synctest.Wait()
			equal(t, open.Load(), 0)
		})
	}
}

func TestSubscriptionsStillShareAfterTheServerWasBusy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, open, _ := listenCounter(t, mcp.Limits{})
		var busy atomic.Bool
		s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
			return func(ctx context.Context, req *mcp.Request) (any, error) {
				if busy.Load() {
					return nil, &mcp.Error{Code: mcp.CodeInternalError, Message: "busy"}
				}
				return next(ctx, req)
			}
		})
		c := clientStateless.dial(t, mcp.InProcess(s), nil)
		for i := range 100 {
			busy.Store(i == 8)
			_, err := c.OnResourceUpdated(t.Context(), fmt.Sprint("doc://", i), func(context.Context, string) {})
			equal(t, err != nil, busy.Load())
		}
		pause(t.Context(), 2*time.Second)
		if n := open.Load(); n > 16 {
			t.Errorf("%d requests are open", n)
		}
	})
}

func TestAnUpdateToAPartReachesTheWholeOnASharedRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const both = `"resourceSubscriptions":["file:///src","file:///src/a.go"]`
		c := clientStateless.dial(t, clientScript(func(m clientMessage) []string {
			if !strings.Contains(string(m.Params), both) {
				return nil
			}
			meta := `{"_meta":{"io.modelcontextprotocol/subscriptionId":` + string(m.ID) + `},`
			return []string{
				clientNote("subscriptions/acknowledged", meta+`"notifications":{`+both+`}}`),
				clientNote("resources/updated", meta+`"uri":"file:///src/a.go"}`),
			}
		}), nil)

		// The first gets no answer, so the others gather behind it.
		var heard clientTrail
		for _, uri := range []string{"file:///first", "file:///src", "file:///src/a.go"} {
			go c.OnResourceUpdated(t.Context(), uri, func(_ context.Context, of string) { heard.add("%s heard of %s;", uri, of) })
			synctest.Wait()
		}
		pause(t.Context(), 2*time.Second)
		equal(t, []int{heard.count("src heard of file:///src;"), heard.count("a.go heard of file:///src/a.go;")}, []int{1, 1})
	})
}

func TestOneListeningRequestCostsAGatewayFewOfItsOwn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, made := listenCounter(t, mcp.Limits{})
		beforeEach(s, "subscriptions/listen", func(context.Context) { time.Sleep(time.Millisecond) }) // the network
		var uris []string
		for i := range 1024 {
			uris = append(uris, fmt.Sprintf(`"doc://%d"`, i))
		}
		sc := startScript(t, proxy(t, mcp.InProcess(s), nil), "")
		filter := `"resourceSubscriptions":[` + strings.Join(uris, ",") + `]`
		sc.expect(requestLine(1, "subscriptions/listen", `"notifications":{`+filter+`}`, statelessMeta), filter)
		if n := made.Load(); n > 32 {
			t.Errorf("the gateway made %d requests", n)
		}
		s.ResourceUpdated("doc://1000")
		sc.read(`"uri":"doc://1000"`)
	})
}

func TestSubscribingStopsWhenTheListenerHasGone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, _ := listenCounter(t, mcp.Limits{})
		var tried atomic.Int32
		beforeEach(s, "resources/subscribe", func(context.Context) {
			tried.Add(1)
			time.Sleep(time.Second)
		})
		sc := startScript(t, s, "")
		sc.write(requestLine(1, "subscriptions/listen", `"notifications":{"resourceSubscriptions":["doc://1","doc://2","doc://3"]}`, statelessMeta))
		synctest.Wait()
		sc.write(cancelLine(1))
		time.Sleep(time.Minute)
		equal(t, tried.Load(), 1)
	})
}

func TestAbandonedSubscriptionsSendNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var made atomic.Int32
		c := clientStateless.dial(t, clientScript(func(m clientMessage) []string {
			if m.Method == "subscriptions/listen" { // never acknowledged, so others queue behind it
				made.Add(1)
			}
			return nil
		}), nil)
		go c.OnResourceUpdated(t.Context(), "doc://first", func(context.Context, string) {})
		synctest.Wait()
		for i := range 20 {
			ctx, cancel := context.WithTimeout(t.Context(), time.Millisecond)
			_, err := c.OnResourceUpdated(ctx, fmt.Sprint("doc://", i), func(context.Context, string) {})
			wantError(t, err, "deadline")
			cancel()
			synctest.Wait()
		}
		time.Sleep(3 * time.Second)
		equal(t, made.Load(), 1)
	})
}

func TestAResourceThatFailsAtTheServerCostsNoOtherItsSubscription(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var broken atomic.Bool
		s, open, _ := listenCounter(t, mcp.Limits{})
		s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
			return func(ctx context.Context, req *mcp.Request) (any, error) {
				if broken.Load() && strings.Contains(string(req.Params), `"doc://0"`) {
					return nil, &mcp.Error{Code: mcp.CodeInternalError, Message: "its handler throws"}
				}
				return next(ctx, req)
			}
		})
		c := clientStateless.dial(t, mcp.InProcess(s), nil)
		for i := range 100 {
			_, err := c.OnResourceUpdated(t.Context(), fmt.Sprint("doc://", i), func(context.Context, string) {})
			must(t, err)
			broken.Store(true)
			time.Sleep(2 * time.Second)
		}
		if open.Load() > 16 {
			t.Errorf("100 subscriptions hold %d requests", open.Load())
		}
	})
}

// lateContext runs a function when it is first looked at, which stands for
// the scheduler pausing its caller at that point.
type lateContext struct {
	context.Context
	first func()
}

func (c lateContext) Done() <-chan struct{} { c.first(); return c.Context.Done() }

func TestSubscribingEndsWithAClientThatClosesAsItBegins(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, _, _ := listenCounter(t, mcp.Limits{})
		beforeEach(s, "subscriptions/listen", func(ctx context.Context) { <-ctx.Done() })
		link := &proxySwitch{Transport: mcp.InProcess(s)}
		c := clientStateless.dial(t, link, nil)
		ctx := lateContext{t.Context(), sync.OnceFunc(func() {
			synctest.Wait()
			link.kill() // so the watch pauses before its second attempt
			synctest.Wait()
			c.Close()
			synctest.Wait()
		})}
		began := time.Now()
		_, err := c.OnResourceUpdated(ctx, "doc://1", func(context.Context, string) {})
		if took := time.Since(began); !errors.Is(err, mcp.ErrClosed) || took > 10*time.Second {
			t.Errorf("after %v: %v", took, err)
		}
	})
}

func TestASubscriberWhoLeavesAsItIsAcknowledgedDisturbsNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed := make(chan struct{})
		c := clientStateless.dial(t, clientScript(func(m clientMessage) []string {
			if m.Method != "subscriptions/listen" {
				return nil
			}
			var p struct{ Notifications json.RawMessage }
			json.Unmarshal(m.Params, &p)
			if strings.Contains(string(p.Notifications), `"doc://late"`) {
				<-proceed
			}
			granted := fmt.Sprintf(`{"_meta":{"io.modelcontextprotocol/subscriptionId":%s},"notifications":%s}`, m.ID, p.Notifications)
			return []string{clientNote("subscriptions/acknowledged", granted)}
		}), &mcp.ClientOptions{Trace: func(sent bool, _ string, m []byte) {
			if sent && strings.Contains(string(m), "notifications/cancelled") {
				time.Sleep(2 * time.Millisecond) // the acknowledgement crosses it
			}
		}})
		var heard clientTrail
		for i := range 8 {
			_, err := c.OnResourceUpdated(t.Context(), fmt.Sprint("doc://", i), func(_ context.Context, uri string) { heard.add("%s", uri) })
			must(t, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		c.OnResourceUpdated(ctx, "doc://late", func(context.Context, string) {})
		time.Sleep(time.Millisecond)
		close(proceed)
		time.Sleep(time.Minute)
		equal(t, heard.all(), nil) // nothing has changed
	})
}
