package mcp_test

// What a proxy lists and forwards, and how it bears a failing upstream.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// A proxyFake is a session-era upstream that answers with JSON as written.
type proxyFake struct {
	mu      sync.Mutex
	results map[string]string // by method; "" is silence, and an absent one is not found
	params  map[string]string // the latest of each method
}

func newProxyFake(results map[string]string) *proxyFake {
	f := &proxyFake{results: results, params: map[string]string{}}
	if results["server/discover"] == "" {
		f.declare(`{"tools":{},"prompts":{},"resources":{}}`)
	}
	return f
}

func (f *proxyFake) set(method, result string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.results[method] = result
}

func (f *proxyFake) declare(capabilities string) {
	f.set("initialize", `{"protocolVersion":"2025-11-25","capabilities":`+capabilities+`,"serverInfo":{"name":"fake","version":"1"}}`)
}

func (f *proxyFake) got(method string) string {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.params[method]
}

func (f *proxyFake) Dial(context.Context) (mcp.Conn, error) {
	open, hangUp := context.WithCancel(context.Background())
	return &proxyFakeConn{f, make(chan []byte, 64), open, hangUp}, nil
}

type proxyFakeConn struct {
	*proxyFake
	replies chan []byte
	open    context.Context
	hangUp  func()
}

func (c *proxyFakeConn) Write(_ context.Context, data []byte) error {
	var m struct {
		ID, Params json.RawMessage
		Method     string
	}
	if err := json.Unmarshal(data, &m); err != nil || m.ID == nil {
		return err
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.params[m.Method] = string(m.Params)
	switch result, known := c.results[m.Method]; {
	case !known:
		c.replies <- fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":{"code":-32601,"message":"no"}}`, m.ID)
	case strings.HasPrefix(result, `{"code"`):
		c.replies <- fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"error":%s}`, m.ID, result)
	case result != "":
		c.replies <- fmt.Appendf(nil, `{"jsonrpc":"2.0","id":%s,"result":%s}`, m.ID, result)
	}
	return nil
}

func (c *proxyFakeConn) Read(context.Context) ([]byte, error) {
	select {
	case reply := <-c.replies:
		return reply, nil
	case <-c.open.Done():
		return nil, c.open.Err()
	}
}

func (c *proxyFakeConn) Close() error { c.hangUp(); return nil }

// A proxySwitch is a transport whose connections can be counted and cut.
type proxySwitch struct {
	mcp.Transport
	down, hung atomic.Bool

	mu    sync.Mutex
	conns []*proxySwitchConn
	dials int
}

type proxySwitchConn struct {
	mcp.Conn
	owner *proxySwitch
}

func (s *proxySwitch) Dial(ctx context.Context) (mcp.Conn, error) {
	if s.hung.Load() {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	if s.down.Load() {
		return nil, errors.New("refused by 10.0.0.7")
	}
	inner, err := s.Transport.Dial(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	conn := &proxySwitchConn{inner, s}
	s.conns, s.dials = append(s.conns, conn), s.dials+1
	return conn, nil
}

func (c *proxySwitchConn) Close() error {
	c.owner.mu.Lock()
	c.owner.conns = slices.DeleteFunc(c.owner.conns, func(other *proxySwitchConn) bool { return other == c })
	c.owner.mu.Unlock()
	return c.Conn.Close()
}

func (s *proxySwitch) kill() {
	s.down.Store(true)
	s.mu.Lock()
	conns := slices.Clone(s.conns)
	s.mu.Unlock()
	for _, conn := range conns {
		conn.Close()
	}
}

// counts returns how many connections are open, and how many there have been.
func (s *proxySwitch) counts() [2]int {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	return [2]int{len(s.conns), s.dials}
}

// proxyDo returns a raw result as an error, so that wantError can search it.
func proxyDo(t *testing.T, c *mcp.Client, method, params string) error {
	t.Helper()
	result, err := c.Do(t.Context(), method, json.RawMessage(params))
	must(t, err)
	return errors.New(string(result))
}

func TestProxyKeepsPayloadsRaw(t *testing.T) {
	const (
		definition = `"inputSchema":{"type":"object","properties":{"n":{"maximum":9007199254740993}}},"outputSchema":{"type":"object"},"annotations":{"newHint":1.0},"_meta":{"a/b":1},"novel":[1e400]`
		result     = `"content":[{"type":"hologram","depth":3}],"structuredContent":{"n":9007199254740993},"novel":true`
	)
	composeEras(t, func(t *testing.T, w wire) {
		fake := newProxyFake(map[string]string{
			"tools/list": `{"tools":[{"name":"odd name",` + definition + `},{"name":"odd name"},{"title":"nameless"}]}`,
			"tools/call": `{` + result + `,"_meta":{"cost":0.10}}`,
		})
		top := newServer(t, "top", nil)
		must(t, top.Mount("x_", proxy(t, fake, nil), nil))
		c := w.connect(t, top, nil)

		wantError(t, proxyDo(t, c, "tools/list", `{}`), `[{"name":"x_odd name",`+definition+`}]`)
		wantError(t, proxyDo(t, c, "tools/call", `{"name":"x_odd name","NAME":"hidden","Arguments":{},"task":{},"novel":2,"arguments":{"n":9007199254740993},"_meta":{"traceparent":"00-1"}}`), result, `"cost":0.10`)
		wantError(t, errors.New(fake.got("tools/call")), `{"name":"odd name","novel":2,"arguments":{"n":9007199254740993},"_meta":{"traceparent":"00-1",`)

		fake.set("tools/call", `{"code":-31000,"message":"busy","data":{"retry":9007199254740993}}`)
		var failure *mcp.Error
		if err := composeTry(t, c, "x_odd name"); !errors.As(err, &failure) {
			t.Fatalf("the call gives %v", err)
		}
		equal(t, *failure, mcp.Error{Code: -31000, Message: "busy", Data: json.RawMessage(`{"retry":9007199254740993}`)})
	})
}

func TestProxyWrapsAResultThatIsNoObjectForAnOlderCaller(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		addTool(t, s, "list", func(context.Context) ([]int, error) { return []int{1}, nil })
		c := wire{mcp.TransportInProcess, mcp.RevisionSession}.connect(t, proxy(t, w.to(t, s, nil), nil), nil)
		wantError(t, errors.New(string(collect(t, c.Tools(t.Context()))[0].OutputSchema)), `"properties":{"result":{"type":"array"`)
		equal(t, string(call[mcp.ToolResult](t, c, "list", nil).StructuredContent), `{"result":[1]}`)
	})
}

// proxyRequests returns a function that yields the methods that s has been
// asked since it was last called.
func proxyRequests(s *mcp.Server) func() []string {
	var mu sync.Mutex
	var methods []string
	s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
		return func(ctx context.Context, req *mcp.Request) (any, error) {
			mu.Lock()
			methods = append(methods, req.Method)
			mu.Unlock()
			return next(ctx, req)
		}
	})
	return func() (since []string) {
		mu.Lock()
		defer mu.Unlock()
		since, methods = methods, nil
		return since
	}
}

func TestProxiedCallCostsOneRoundTripAndAListingNone(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		s, top := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{w.revision}}), composeSource(t, "top")
		composeFill(t, s, "shop", "x://doc")
		requests := proxyRequests(s)
		must(t, top.Mount("x_", proxy(t, w.to(t, s, nil), &mcp.ProxyOptions{Client: mcp.ClientOptions{Revision: w.revision}}), nil))
		for _, era := range bothEras {
			c := wire{mcp.TransportInProcess, era}.connect(t, top, nil)
			call[string](t, c, "x_search", nil) // may open a session and set its log level
			settle()
			requests()
			composeListed(t, c)
			call[string](t, c, "search", nil)
			call[string](t, c, "x_search", nil)
			composeRead(t, c, "x://doc")
			settle()
			equal(t, requests(), []string{"tools/call", "resources/read"})
		}
	})
}

func TestOnlyALoneProxyForwardsUnlistedNames(t *testing.T) {
	open := func(context.Context, mcp.Entry) error { return nil }
	for name, test := range map[string]struct {
		prefix    string
		mount     mcp.MountOptions
		top, own  mcp.Guard
		company   bool
		forwarded bool
	}{
		"alone":         {forwarded: true},
		"prefixed":      {prefix: "x_"},
		"filtered":      {mount: mcp.MountOptions{Filter: func(*mcp.Entry) bool { return true }}},
		"mount's guard": {mount: mcp.MountOptions{Guard: open}},
		"top's guard":   {top: open},
		"proxy's guard": {own: open},
		"in company":    {company: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := newProxyFake(map[string]string{
					"tools/call": `{"content":[]}`, "prompts/get": `{"messages":[]}`, "resources/read": `{"contents":[]}`,
				})
				top := newServer(t, "top", &mcp.ServerOptions{Guard: test.top})
				must(t, top.Mount(test.prefix, proxy(t, fake, &mcp.ProxyOptions{Server: mcp.ServerOptions{Guard: test.own}}), &test.mount))
				if test.company {
					addTool(t, top, "own", says(""))
				}
				c := composeWire.connect(t, top, nil)
				_, promptErr := c.GetPrompt(t.Context(), test.prefix+"unlisted", nil)
				_, readErr := c.ReadResource(t.Context(), "x://unlisted")
				for _, err := range []error{composeTry(t, c, test.prefix+"unlisted"), promptErr, readErr} {
					equal(t, err == nil, test.forwarded)
				}
			})
		})
	}
}

func TestBridgeHasItsUpstreamsInstructionsAndCapabilities(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Instructions: "Ask nicely."})
		addTool(t, s, "search", says(""))
		info := w.connect(t, proxy(t, mcp.InProcess(s), nil), nil).Server()
		equal(t, info.Instructions, "Ask nicely.")
		equal(t, info.Capabilities, w.connect(t, s, nil).Server().Capabilities)
	})
}

func TestUnlistedAddressesThatWereHandedOutCanBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newProxyFake(map[string]string{
			"tools/list":     `{"tools":[{"name":"link","_meta":{"ui":{"resourceUri":"ui://view"}}}]}`,
			"tools/call":     linkResult("x://linked"),
			"resources/read": `{"contents":[{"uri":"x://linked","text":"found"},{"uri":"x://linked/part","text":""}]}`,
		})
		top := composeSource(t, "top")
		must(t, top.Mount("x_", proxy(t, fake, nil), nil))
		c := composeWire.connect(t, top, nil)
		equal(t, composeRead(t, c, "x://linked"), "absent")
		must(t, composeTry(t, c, "x_link"))
		equal(t, []string{composeRead(t, c, "x://linked"), composeRead(t, c, "x://linked/part")}, []string{"found", "found"})

		var many []string
		for i := range 2 * 4096 {
			many = append(many, fmt.Sprint("x://", i))
		}
		fake.set("tools/call", linkResult(many...))
		must(t, composeTry(t, c, "x_link"))
		equal(t, []string{composeRead(t, c, "x://linked"), composeRead(t, c, "x://4096"), composeRead(t, c, "ui://view")}, []string{"absent", "found", "found"})
	})
}

func TestAddressesWithoutASchemeAreRewrittenBothWays(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := newProxyFake(map[string]string{
			"resources/templates/list": `{"resourceTemplates":[{"name":"any","uriTemplate":"{+uri}"}]}`,
			"resources/read":           `{"contents":[{"uri":"notes","text":"found"}]}`,
		})
		top := newServer(t, "top", nil)
		must(t, top.Mount("a_", proxy(t, fake, nil), &mcp.MountOptions{RewriteURIs: true}))
		c := composeWire.connect(t, top, nil)
		equal(t, composeListed(t, c), []string{"a_:{+uri}"})
		equal(t, composeRead(t, c, "a_:notes"), "found")
		wantError(t, errors.New(fake.got("resources/read")), `"uri":"notes"`)
	})
}

func TestUnusableUpstreamIsAStartUpErrorThatNamesIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fail := func(transport mcp.Transport, o mcp.ProxyOptions) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			o.Server.Logger = quiet
			_, err := mcp.Proxy(ctx, transport, &o)
			return err
		}
		down, hung := new(proxySwitch), new(proxySwitch)
		down.down.Store(true)
		hung.hung.Store(true)
		wantError(t, fail(down, mcp.ProxyOptions{Name: "stock"}), `upstream "stock"`, "refused by")
		wantError(t, fail(hung, mcp.ProxyOptions{Name: "stock"}), `upstream "stock"`, "deadline exceeded")
		wantError(t, fail(down, mcp.ProxyOptions{Client: mcp.ClientOptions{Revision: "1999"}}), "ClientOptions.Revision")
		broken := newProxyFake(map[string]string{"tools/list": `{"code":-32603,"message":"broken"}`})
		broken.declare(`{"tools":{}}`)
		wantError(t, fail(broken, mcp.ProxyOptions{}), "tools/list", "broken")

		noVault := mcp.ProxyOptions{Credentials: func(context.Context) (http.Header, error) { return nil, errors.New("no vault") }}
		wantError(t, fail(down, noVault), "no vault")
		wantError(t, fail(mcp.Command("never-run"), noVault), `upstream "never-run"`, "ProxyOptions.Credentials")

		secret := mcp.URL("http://localhost/mcp?key=hunter2")
		secret.HTTPClient = serveHTTP(t, http.NotFoundHandler())
		err := fail(secret, mcp.ProxyOptions{})
		wantError(t, err, `upstream "http://localhost/mcp"`, "404")
		equal(t, strings.Contains(err.Error(), "hunter2"), false)
	})
}

func TestHealthyUpstreamsServeWhileOthersAreDownOrHang(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		top, log, switches := newServer(t, "top", nil), new(composeLog), map[string]*proxySwitch{}
		for _, name := range []string{"well", "down", "hung"} {
			s := &proxySwitch{Transport: mcp.InProcess(composeSource(t, name))}
			s.down.Store(name == "down")
			s.hung.Store(name == "hung")
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			p, err := mcp.Proxy(ctx, s, &mcp.ProxyOptions{Name: name, Optional: true, Server: mcp.ServerOptions{Logger: log.logger()}})
			cancel()
			must(t, err)
			must(t, top.Mount(name+"_", p, nil))
			switches[name] = s
		}
		c, start := w.connect(t, top, nil), time.Now()
		equal(t, toolNames(t, c), []string{"well_search"})
		equal(t, call[string](t, c, "well_search", nil), "well")
		equal(t, time.Since(start), 0)
		wantError(t, log, "upstream=down", "refused by", "upstream=hung", "not up yet")

		var announced atomic.Bool
		_, err := c.OnListChanged(t.Context(), func(context.Context, mcp.Kind) { announced.Store(true) })
		must(t, err)
		switches["down"].down.Store(false)
		switches["hung"].hung.Store(false)
		time.Sleep(3 * time.Minute)
		equal(t, toolNames(t, c), []string{"down_search", "hung_search", "well_search"})
		equal(t, announced.Load(), true)
		wantError(t, log, "upstream is available")

		for _, s := range switches {
			s.kill()
		}
		settle()
		_, err = c.Do(t.Context(), "tools/list", nil)
		wantError(t, err, `"well" is unavailable`, `"down" is unavailable`, `"hung" is unavailable`)
	})
}

func TestDyingUpstreamFailsOnlyItsCallsAndIsRedialled(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		s, top := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{w.revision}}), composeSource(t, "top")
		composeFill(t, s, "shop", "x://doc")
		addTool(t, s, "wait", func(ctx context.Context) (string, error) { <-ctx.Done(); return "", ctx.Err() })
		link := &proxySwitch{Transport: mcp.InProcess(s)}
		must(t, top.Mount("x_", proxy(t, link, &mcp.ProxyOptions{Name: "shop"}), nil))
		c, failed := composeWire.connect(t, top, nil), make(chan error)
		var updates atomic.Int32
		_, err := c.OnResourceUpdated(t.Context(), "x://doc", func(context.Context, string) { updates.Add(1) })
		must(t, err)
		go func() { failed <- composeTry(t, c, "x_wait") }()
		synctest.Wait()

		start := time.Now()
		link.kill()
		wantError(t, <-failed, `upstream "shop"`, "connection was lost")
		equal(t, composeTry(t, c, "x_search").Error(), `mcp: tool "x_search" failed: upstream "shop" is unavailable`)
		equal(t, call[string](t, c, "search", nil), "top")
		equal(t, time.Since(start) < time.Second, true)

		s.Remove(mcp.KindTool, "wait")
		link.down.Store(false)
		time.Sleep(time.Minute)
		equal(t, call[string](t, c, "x_search", nil), "shop")
		equal(t, toolNames(t, c), []string{"search", "x_search"})
		before := updates.Load()
		s.ResourceUpdated("x://doc")
		settle()
		equal(t, updates.Load(), before+1)

		must(t, top.Shutdown(t.Context()))
		equal(t, link.counts(), [2]int{0, 2})
	})
}

func TestHangingUpstreamTimesOutAndDelaysNothingElse(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		fake, top := newProxyFake(map[string]string{"tools/list": `{"tools":[{"name":"hang"}]}`, "tools/call": "", "logging/setLevel": ""}), composeSource(t, "top")
		fake.set("initialize", `{"protocolVersion":"2025-11-25","capabilities":{"tools":{},"logging":{}}}`)
		must(t, top.Mount("", proxy(t, fake, &mcp.ProxyOptions{Name: "slow", Client: mcp.ClientOptions{Timeout: 10 * time.Second}}), nil))
		c, failed, start := w.connect(t, top, nil), make(chan error), time.Now()
		go func() { failed <- composeTry(t, c, "hang") }()
		synctest.Wait()
		equal(t, toolNames(t, c), []string{"hang", "search"})
		equal(t, call[string](t, c, "search", nil), "top")
		equal(t, time.Since(start), 0)
		wantError(t, <-failed, `upstream "slow" did not answer in time`)
		equal(t, time.Since(start) < 15*time.Second, true)
	})
}

func TestUpstreamThatAnnouncesNothingIsPolled(t *testing.T) {
	for name, results := range map[string]map[string]string{
		"no listChanged": {},
		"silent listen": {
			"server/discover":      `{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{"listChanged":true}}}`,
			"subscriptions/listen": "",
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				fake := newProxyFake(results)
				fake.set("tools/list", `{"tools":[{"name":"old"}]}`)
				c := composeWire.connect(t, proxy(t, fake, nil), nil)
				equal(t, toolNames(t, c), []string{"old"})
				fake.set("tools/list", `{"tools":[{"name":"new"}]}`)
				time.Sleep(70 * time.Second)
				equal(t, toolNames(t, c), []string{"new"})
			})
		})
	}
}

func TestUpstreamsOversizedOrRefusedReplyNamesTheCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "shop", nil)
		addTool(t, s, "large", says(strings.Repeat("x", 5000)))
		var status atomic.Int32
		h := s.HTTPHandler(nil)
		client := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if code := int(status.Load()); code != 0 && r.Header.Get("Mcp-Method") == "tools/call" {
				http.Error(w, "inner detail", code)
			} else {
				h.ServeHTTP(w, r)
			}
		}))
		p := proxy(t, wire{transport: mcp.TransportStreamable}.url(client), &mcp.ProxyOptions{Name: "shop", Client: mcp.ClientOptions{Limits: mcp.Limits{MessageBytes: 2000}}})
		c := composeWire.connect(t, p, nil)
		wantError(t, composeTry(t, c, "large"), `upstream "shop"`, "2000 bytes (Limits.MessageBytes)")
		status.Store(http.StatusUnauthorized)
		equal(t, composeTry(t, c, "large").Error(), `mcp: tool "large" failed: upstream "shop" answered HTTP 401`)
	})
}

func TestGatewayThatProxiesItselfSaysSo(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		log := new(composeLog)
		self := func(top *mcp.Server) *mcp.Server {
			return proxy(t, mcp.InProcess(top), &mcp.ProxyOptions{Server: mcp.ServerOptions{Logger: log.logger()}, Client: mcp.ClientOptions{Revision: w.revision}})
		}
		bridge := newServer(t, "bridge", nil)
		must(t, bridge.Mount("", self(bridge), nil))
		c := w.connect(t, bridge, nil)
		wantError(t, composeTry(t, c, "any"), "proxies itself")

		top := composeSource(t, "top")
		must(t, top.Mount("x_", self(top), nil))
		time.Sleep(time.Minute)
		equal(t, toolNames(t, w.connect(t, top, nil)), []string{"search", "x_search"})
		wantError(t, log, "proxies itself")
		top.Remove(mcp.KindTool, "search")
		top.Remove(mcp.KindPrompt, "help")
		_, err := w.connect(t, top, nil).Do(t.Context(), "tools/list", nil)
		wantError(t, err, "proxies itself")
	})
}

func TestGatewaysThatProxyEachOtherStopGrowingAndSaySo(t *testing.T) {
	for _, size := range []int{2, 3} {
		composeEras(t, func(t *testing.T, w wire) {
			log := new(composeLog)
			var ring []*mcp.Server
			for i := range size {
				ring = append(ring, composeSource(t, fmt.Sprint(i)))
			}
			var last *mcp.Server
			for i, s := range ring {
				last = proxy(t, mcp.InProcess(ring[(i+1)%size]), &mcp.ProxyOptions{Server: mcp.ServerOptions{Logger: log.logger()}, Client: mcp.ClientOptions{Revision: w.revision}})
				must(t, s.Mount("x_", last, nil))
			}
			time.Sleep(10 * time.Second)
			c := w.connect(t, ring[0], nil)
			if names := toolNames(t, c); len(names) > 2*size {
				t.Errorf("the ring has grown to %d tools", len(names))
			}
			wantError(t, log, "proxies itself")

			ring[size-1].Unmount(last)
			time.Sleep(time.Minute)
			equal(t, toolNames(t, c), []string{"search", "x_search", "x_x_search"}[:size])
		})
	}
}

// slowToClose stands for a child process that ignores the end of its input.
type slowToClose struct {
	mcp.Transport
	mcp.Conn
}

func (s slowToClose) Dial(ctx context.Context) (_ mcp.Conn, err error) {
	s.Conn, err = s.Transport.Dial(ctx)
	return s, err
}

func (s slowToClose) Close() error {
	time.Sleep(2 * time.Second)
	return s.Conn.Close()
}

func TestShutdownClosesUpstreamsSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gateway := newServer(t, "gateway", nil)
		for range 5 {
			upstream, err := mcp.Proxy(t.Context(), slowToClose{Transport: mcp.InProcess(newServer(t, "upstream", nil))}, nil)
			must(t, err)
			must(t, gateway.Mount("", upstream, nil))
		}
		start := time.Now()
		must(t, gateway.Shutdown(t.Context()))
		equal(t, time.Since(start), 2*time.Second)
	})
}

func TestUpstreamsListIsBounded(t *testing.T) {
	for pages, want := range map[int]string{3: "", 6: "four times Limits.MessageBytes"} {
		synctest.Test(t, func(t *testing.T) {
			sent := 0
			upstream := clientScript(func(m clientMessage) []string {
				switch {
				case m.Method == "server/discover":
					return []string{m.reply(`{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}`)}
				case m.Method != "tools/list":
					return []string{m.refuse(mcp.CodeMethodNotFound, "null")}
				}
				sent++
				cursor := fmt.Sprintf(`,"nextCursor":"%d"`, sent)
				if sent%pages == 0 {
					cursor = ""
				}
				return []string{m.reply(fmt.Sprintf(`{"tools":[{"name":"t%d","description":%q}]%s}`, sent, strings.Repeat("x", 800), cursor))}
			})
			p, err := mcp.Proxy(t.Context(), upstream, &mcp.ProxyOptions{Client: mcp.ClientOptions{Logger: quiet, Limits: mcp.Limits{MessageBytes: 1000}}})
			if err == nil {
				must(t, p.Shutdown(t.Context()))
			}
			if want != "" {
				wantError(t, err, want)
				return
			}
			must(t, err)
		})
	}
}

func TestSmallEntriesOfAnUpstreamsListCountForWhatTheyWeigh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var tools []string
		for i := range 40 {
			tools = append(tools, fmt.Sprintf(`{"name":"t%d"}`, i))
		}
		upstream := clientScript(func(m clientMessage) []string {
			switch m.Method {
			case "server/discover":
				return []string{m.reply(`{"supportedVersions":["2026-07-28"],"capabilities":{"tools":{}}}`)}
			case "tools/list":
				return []string{m.reply(`{"tools":[` + strings.Join(tools, ",") + `]}`)}
			}
			return []string{m.refuse(mcp.CodeMethodNotFound, "null")}
		})
		p, err := mcp.Proxy(t.Context(), upstream, &mcp.ProxyOptions{Client: mcp.ClientOptions{Logger: quiet, Limits: mcp.Limits{MessageBytes: 1000}}})
		if err == nil {
			must(t, p.Shutdown(t.Context()))
		}
		wantError(t, err, "four times Limits.MessageBytes")
	})
}

func TestExtensionsCrossAProxyBothWays(t *testing.T) {
	extensions := func(name string) mcp.Capabilities {
		return mcp.Capabilities{"extensions": []byte(`{"` + name + `":{"v":1},"io.modelcontextprotocol/tasks":{}}`)}
	}
	eachOf(t, []string{mcp.TransportStdio, mcp.TransportStreamable}, func(t *testing.T, up wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{up.revision}, Capabilities: extensions("a/server")})
		addTool(t, s, "what", func(ctx context.Context) (string, error) {
			return string(mcp.BindingFrom(ctx).Capabilities["extensions"]), nil
		})
		top := composeSource(t, "top")
		must(t, top.Mount("x_", proxy(t, up.to(t, s, nil), &mcp.ProxyOptions{PerCaller: up.transport == mcp.TransportStdio}), nil))
		c := wire{mcp.TransportInProcess, mcp.RevisionSession}.connect(t, top, &mcp.ClientOptions{Capabilities: extensions("a/client")})
		equal(t, call[string](t, c, "x_what", nil), `{"a/client":{"v":1}}`)
		equal(t, c.Server().Capabilities.Has("extensions", "a/server"), true)
	})
}

func TestProxyDeclaresInTheFormThatEverySDKTakes(t *testing.T) {
	composeEras(t, func(t *testing.T, up wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{up.revision}})
		addTool(t, s, "what", func(ctx context.Context) (string, error) {
			declared := mcp.BindingFrom(ctx).Capabilities
			return fmt.Sprintf("%s %s", declared["elicitation"], declared["sampling"]), nil
		})
		lauren := mcp.Capabilities{"elicitation": []byte(`{}`), "sampling": []byte(`{"tools":true}`)}
		p := proxy(t, up.to(t, s, nil), &mcp.ProxyOptions{PerCaller: true})
		c := wire{mcp.TransportInProcess, mcp.RevisionSession}.connect(t, p, &mcp.ClientOptions{Capabilities: lauren})
		equal(t, call[string](t, c, "what", nil), `{} {"tools":{}}`)
	})
}

func TestProxyOffersSubscriptionsOnlyIfItsUpstreamDoes(t *testing.T) {
	for resources, want := range map[string]bool{`{}`: false, `{"subscribe":true}`: true} {
		synctest.Test(t, func(t *testing.T) {
			fake := newProxyFake(map[string]string{})
			fake.declare(`{"resources":` + resources + `}`)
			equal(t, composeWire.connect(t, proxy(t, fake, nil), nil).Server().Capabilities.Has("resources", "subscribe"), want)
			wantError(t, errors.New(fake.got("initialize")), "io.modelcontextprotocol/ui")
		})
	}
}
