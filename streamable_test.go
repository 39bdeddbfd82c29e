package mcp_test

// These tests make HTTP requests by hand, to pin statuses, headers and streams.

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"regexp"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// A curl makes requests to one handler.
type curl struct {
	t      *testing.T
	client *http.Client
}

func newCurl(t *testing.T, s *mcp.Server, opts *mcp.HTTPOptions) curl {
	return curl{t, serveHTTP(t, s.HTTPHandler(opts))}
}

// open sends "METHOD path" with headers of the form "Name: value".
func (c curl) open(request, body string, headers ...string) *http.Response {
	c.t.Helper()
	method, path, _ := strings.Cut(request, " ")
	req, err := http.NewRequest(method, "http://localhost"+path, strings.NewReader(body))
	must(c.t, err)
	for _, header := range append([]string{"Content-Type: application/json", "Accept: application/json, text/event-stream"}, headers...) {
		if name, value, _ := strings.Cut(header, ": "); value == "" {
			req.Header.Del(name)
		} else {
			req.Header.Set(name, value)
		}
	}
	resp, err := c.client.Do(req)
	must(c.t, err)
	c.t.Cleanup(func() { resp.Body.Close() })
	return resp
}

// expect checks a request's status and returns the whole body.
func (c curl) expect(status int, request, body string, headers ...string) string {
	c.t.Helper()
	resp := c.open(request, body, headers...)
	text, err := io.ReadAll(resp.Body)
	must(c.t, err)
	if resp.StatusCode != status {
		c.t.Errorf("%s %.200s %q: status %d, want %d: %s", request, body, headers, resp.StatusCode, status, text)
	}
	return string(text)
}

// session opens one and returns its header.
func (c curl) session(revision string) string {
	c.t.Helper()
	resp := c.open("POST /mcp", helloLine(revision))
	_, err := io.Copy(io.Discard, resp.Body)
	must(c.t, err)
	equal(c.t, resp.StatusCode, 200)
	return "Mcp-Session-Id: " + resp.Header.Get("Mcp-Session-Id")
}

// eventsOf returns a function that reads the next event, which must hold the fragments.
func eventsOf(t *testing.T, resp *http.Response) func(fragments ...string) string {
	t.Helper()
	equal(t, [2]string{resp.Header.Get("Content-Type"), resp.Header.Get("X-Accel-Buffering")}, [2]string{"text/event-stream", "no"})
	lines := bufio.NewReader(resp.Body)
	return func(fragments ...string) (event string) {
		t.Helper()
		for !strings.HasSuffix(event, "\n\n") {
			line, err := lines.ReadString('\n')
			if event += line; err != nil {
				event += "EOF"
				break
			}
		}
		hasAll(t, event, fragments...)
		return event
	}
}

func lastEventID(event string) string {
	return "Last-Event-ID: " + regexp.MustCompile(`(?m)^id: (.*)$`).FindStringSubmatch(event)[1]
}

var statelessCall = []string{"MCP-Protocol-Version: 2026-07-28", "Mcp-Method: tools/call"}

func TestStatelessHeadersMustMirrorTheBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "route"}, returning[struct {
			Region string `json:"region,omitempty" x-mcp-header:"Region"`
			Shard  int    `json:"shard,omitempty" x-mcp-header:"Shard"`
		}]("routed")))
		c := newCurl(t, s, nil)
		for _, test := range []struct {
			args, header string
			status       int
		}{
			{`{}`, "Mcp-Session-Id: ignored", 200},
			{`{}`, "Mcp-Name: =?base64?cm91dGU=?=", 200},
			{`{"region":"é"}`, "mcp-param-region: =?base64?w6k=?=", 200},
			{`{"shard":42.0}`, "Mcp-Param-Shard: 42", 200},
			{`{"shard":42}`, "Mcp-Param-Shard: 42.0", 200},
			{`{"region":null}`, "Mcp-Param-Other: x", 200},
			{`{}`, "MCP-Protocol-Version", 400},
			{`{}`, "MCP-Protocol-Version: 2025-11-25", 400},
			{`{}`, "Mcp-Method", 400},
			{`{}`, "Mcp-Method: TOOLS/CALL", 400},
			{`{}`, "Mcp-Name: echo", 400},
			{`{}`, "Mcp-Param-Region: north", 400},
			{`{"region":"north"}`, "Mcp-Param-Region", 400},
			{`{"region":"é"}`, "Mcp-Param-Region: é", 400},
			{`{"region":"é"}`, "Mcp-Param-Region: =?base64?w6k?=", 400},
			{`{"region":"1"}`, "Mcp-Param-Region: 1.0", 400},
		} {
			body := c.expect(test.status, "POST /mcp", requestLine(1, "tools/call", `"name":"route","arguments":`+test.args, statelessMeta), append(statelessCall, "Mcp-Name: route", test.header)...)
			hasAll(t, body, `"id":1`, map[int]string{200: "routed", 400: "-32020"}[test.status])
		}
	})
}

func TestStatusesSayWhatIsWrongWithARequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), nil)
		session, ping := c.session(mcp.RevisionSession), requestLine(1, "ping")
		future := strings.Replace(statelessMeta, "2026", "2099", 1)
		for want, body := range map[string]string{
			"-32022":           c.expect(400, "POST /mcp", requestLine(1, "tools/list", future), "MCP-Protocol-Version: 2099-07-28"),
			"-32602":           c.expect(400, "POST /mcp", requestLine(1, "tools/call"), statelessCall...),
			"-32601":           c.expect(404, "POST /mcp", requestLine(1, "a/b", statelessMeta), statelessCall[0], "Mcp-Method: a/b"),
			"-32021":           c.expect(400, "POST /mcp", requestLine(1, "tools/call", `"name":"ask"`, strings.Replace(statelessMeta, "elicitation", "roots", 1)), append(statelessCall, "Mcp-Name: ask")...),
			"-32700":           c.expect(400, "POST /mcp", "{", session),
			"method not found": c.expect(200, "POST /mcp", requestLine(1, "a/b"), session),
			"initialize":       c.expect(400, "POST /mcp", requestLine(1, "tools/list")),
			"Mcp-Session-Id":   c.expect(400, "POST /mcp", ping) + c.expect(400, "POST /mcp", cancelLine(1)),
			"1999":             c.expect(400, "POST /mcp", ping, session, "MCP-Protocol-Version: 1999"),
			"unknown session":  c.expect(404, "POST /mcp", ping, "Mcp-Session-Id: x") + c.expect(404, "GET /mcp", "", "Mcp-Session-Id: x"),
			"Content-Type":     c.expect(415, "POST /mcp", ping, session, "Content-Type: text/plain"),
			"POST to it":       c.expect(405, "GET /mcp", "") + c.expect(405, "DELETE /mcp", "") + c.expect(405, "PUT /mcp", ping, session),
			"must accept":      c.expect(406, "GET /mcp", "", session, "Accept: application/json"),
			"Last-Event-ID":    c.expect(410, "GET /mcp", "", session, "Last-Event-ID: 9-1") + c.expect(410, "GET /mcp", "", session, "Last-Event-ID: x"),
			"2025-03-26":       c.expect(400, "POST /mcp", "["+ping+"]", session),
			`[{"jsonrpc"`:      c.expect(200, "POST /mcp", "["+ping+"]", c.session("2025-03-26")),
			`"result":{}`:      c.expect(200, "POST /mcp", "\uFEFF"+ping+"\r\n", session, "Content-Type: Application/JSON; charset=utf-8"),
			"event: message":   c.expect(200, "POST /mcp", ping, session, "Accept: text/event-stream"),
			`!progress`:        c.expect(200, "POST /mcp", sleepLine(1, 60, `"_meta":{"progressToken":1}`), session, "Accept: application/json"),
		} {
			hasAll(t, body, want)
		}
		equal(t, c.expect(202, "POST /mcp", cancelLine(1), session)+c.expect(202, "POST /mcp", "["+cancelLine(1)+"]", c.session("2025-03-26")), "")
		c.expect(204, "DELETE /mcp", "", session)
		c.expect(404, "POST /mcp", ping, session)
	})
}

func TestHTTPOptionsChooseTransportsAndAreChecked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		c := newCurl(t, s, &mcp.HTTPOptions{Transports: []string{mcp.TransportStreamable}})
		c.session(mcp.RevisionSession)
		hasAll(t, c.expect(404, "GET /mcp/sse", "")+c.expect(404, "GET /mcp/ws", ""), "sse transport", "websocket transport")
		for want, opts := range map[string]*mcp.HTTPOptions{
			"Transports": {Transports: []string{"ws"}}, "AllowedOrigins": {AllowedOrigins: []string{"example.com"}},
			"AllowedHosts": {AllowedHosts: []string{"https://example.com"}}, "Authenticate": {Scopes: []string{"read"}}, "PublicURL": {PublicURL: "/mcp"},
		} {
			hasAll(t, newCurl(t, s, opts).expect(500, "GET /mcp", ""), want)
		}
	})
}

func TestABrokenStreamIsResumedAndItsCallGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), nil)
		session := c.session(mcp.RevisionSession)
		resp := c.open("POST /mcp", sleepLine(1, 5, `"_meta":{"progressToken":1}`), session)
		next := eventsOf(t, resp)
		primed := lastEventID(next("!retry", "data: \n"))
		reported := lastEventID(next("notifications/progress"))
		resp.Body.Close()

		next = eventsOf(t, c.open("GET /mcp", "", session, primed)) // while the call runs
		equal(t, lastEventID(next("notifications/progress")), reported)
		next("rested")
		next("EOF")
		hasAll(t, c.expect(200, "GET /mcp", "", session, reported), "rested", "!progress") // after it has ended
		c.expect(410, "GET /mcp", "", c.session(mcp.RevisionSession), reported)
		time.Sleep(6 * time.Minute)
		c.expect(410, "GET /mcp", "", session, reported)
	})
}

func TestWhatIsKeptForResumingIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, &mcp.ServerOptions{Limits: mcp.Limits{QueuedBytes: 2000}}), nil)
		session := c.session(mcp.RevisionSession)
		var ids []string
		for range 4 {
			ids = append(ids, lastEventID(c.expect(200, "POST /mcp", sleepLine(1, 0, `"_meta":{"progressToken":1}`), session)))
		}
		c.expect(410, "GET /mcp", "", session, ids[0])
		hasAll(t, c.expect(200, "GET /mcp", "", session, ids[3]), "rested")
	})
}

func TestNewsWaitsForTheStandaloneStreamAndGoesToOneConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		c := newCurl(t, s, nil)
		session := c.session("2025-06-18") // which knows no priming event
		c.expect(200, "POST /mcp", requestLine(1, "resources/subscribe", `"uri":"x://1"`), session)
		for range 10_000 {
			s.ResourceUpdated("x://1")
		}
		addTool(t, s, "new", says(""))
		settle()
		first := eventsOf(t, c.open("GET /mcp", "", session))
		updated, events := lastEventID(first("resources/updated")), 1
		for !strings.Contains(first(), "tools/list_changed") {
			events++
		}
		if events > 2 {
			t.Errorf("%d repeats of one update were kept", events)
		}
		second := eventsOf(t, c.open("GET /mcp", "", session, updated))
		first("EOF")
		for range events - 1 {
			second("resources/updated")
		}
		second("tools/list_changed")
		s.ResourceUpdated("x://1")
		second("resources/updated")
		c.expect(204, "DELETE /mcp", "", session)
		second("EOF")
	})
}

func TestAbandonedSessionsExpireAndAreCapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), &mcp.HTTPOptions{MaxSessions: 3})
		alive := func(session string, want bool) {
			t.Helper()
			c.expect(map[bool]int{true: 200, false: 404}[want], "POST /mcp", requestLine(9, "ping"), session)
		}
		hold := func(resp *http.Response) *http.Response {
			go io.Copy(io.Discard, resp.Body)
			return resp
		}
		a, b, busy := c.session(mcp.RevisionSession), c.session(mcp.RevisionSession), c.session(mcp.RevisionSession)
		hold(c.open("POST /mcp", sleepLine(1, 7200, `"_meta":{"progressToken":1}`), busy))
		time.Sleep(30*time.Minute - time.Second)
		alive(a, true)
		time.Sleep(2 * time.Second)
		alive(b, false)
		alive(busy, true)

		newer := c.session(mcp.RevisionSession)
		newest := c.session(mcp.RevisionSession) // takes the place of the longest idle
		alive(a, false)
		stream := hold(c.open("GET /mcp", "", newer))
		c.open("GET /mcp", "", newest) // and never reads, as if half open
		for _, request := range []string{"POST /mcp", "GET /mcp/sse", "GET /mcp/ws"} {
			hasAll(t, c.expect(503, request, helloLine(mcp.RevisionSession)), "limit is 3 (HTTPOptions.MaxSessions)")
		}
		time.Sleep(32 * time.Minute)
		alive(newest, false)
		alive(newer, true)
		stream.Body.Close()
		c.expect(204, "DELETE /mcp", "", busy) // which cancels its call
	})
}

func TestASessionlessServerLetsAnyReplicaAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		opts := &mcp.HTTPOptions{Sessionless: true}
		one, other := newCurl(t, scriptServer(t, nil), opts), newCurl(t, scriptServer(t, nil), opts)
		equal(t, one.session(mcp.RevisionSession), "Mcp-Session-Id: ")
		other.expect(202, "POST /mcp", `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
		hasAll(t, other.expect(200, "POST /mcp", sleepLine(1, 0, `"_meta":{"progressToken":1}`), "MCP-Protocol-Version: 2025-11-25"), "progress", "rested", "!id: ")
		hasAll(t, other.expect(200, "POST /mcp", "["+sleepLine(1, 0)+"]"), "rested")
		hasAll(t, other.expect(200, "POST /mcp", requestLine(1, "tools/call", `"name":"ask"`)), "needs the client capability")
		hasAll(t, other.expect(200, "POST /mcp", requestLine(1, "resources/subscribe", `"uri":"x://1"`)), "needs a session")
		other.expect(400, "POST /mcp", sleepLine(1, 0), "MCP-Protocol-Version: 1999")
		other.expect(405, "GET /mcp", "", "Mcp-Session-Id: x")
	})
}

func TestAQuietCallOutlivesTheHTTPServersTimeouts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := scriptServer(t, nil).HTTPHandler(nil)
		c := curl{t, serveHTTPWith(t, &http.Server{Handler: h, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second})}
		sleep := func(seconds int) string {
			return c.expect(200, "POST /mcp", sleepLine(1, seconds, statelessMeta), append(statelessCall, "Mcp-Name: sleep")...)
		}
		hasAll(t, sleep(10), "rested", "!event:")
		body := sleep(125)
		hasAll(t, body, "rested")
		equal(t, strings.Count(body, ":\n\n"), 8)
	})
}

func TestCallsAreAnsweredThroughAWriterThatCannotFlush(t *testing.T) {
	var log syncLog
	h := scriptServer(t, &mcp.ServerOptions{Logger: log.logger()}).HTTPHandler(&mcp.HTTPOptions{Sessionless: true})
	serve := func(method, path, body string) string {
		recorder, req := httptest.NewRecorder(), httptest.NewRequest(method, path, strings.NewReader(body))
		req.Header.Set("Content-Type", "application/json")
		h.ServeHTTP(struct{ http.ResponseWriter }{recorder}, req)
		return recorder.Body.String()
	}
	hasAll(t, serve("POST", "/mcp", sleepLine(1, 0, `"_meta":{"progressToken":1}`)), "progress", "rested")
	serve("GET", "/mcp/sse", "")
	hasAll(t, log.String(), "cannot flush")
}

type tenantKey struct{}

func TestLegacySSEWorksUnderAStrippedPrefixAndOutlivesThePost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		addTool(t, s, "tenant", func(ctx context.Context) (any, error) {
			time.Sleep(time.Second)
			return ctx.Value(tenantKey{}), ctx.Err()
		})
		h := http.StripPrefix("/team", s.HTTPHandler(nil))
		c := curl{t, serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), tenantKey{}, r.Header.Get("Tenant"))))
		}))}
		stream := c.open("GET /team/mcp/sse?key=1", "")
		next := eventsOf(t, stream)
		endpoint := strings.TrimSpace(strings.TrimPrefix(next("event: endpoint\ndata: sse?key=1&sessionId="), "event: endpoint\ndata: "))
		post := "POST /team/mcp/" + endpoint
		c.expect(202, post, helloLine("2024-11-05"))
		next("event: message", `"protocolVersion":"2024-11-05"`)
		c.expect(202, post, requestLine(1, "tools/call", `"name":"tenant"`), "Tenant: north")
		next(`"text":"north"`)

		// As a client built on lauren-mcp posts.
		c.expect(202, "POST /team/mcp/", requestLine(2, "ping"), "Mcp-Session-Id: "+endpoint)
		next(`"id":2,"result"`)
		c.expect(202, "POST /team/mcp/", requestLine(2, "ping"), "Mcp-Session-Id: "+stream.Header.Get("Mcp-Session-Id"))
		next(`"id":2,"result"`)

		hasAll(t, c.expect(400, post, "{"), "-32700")
		c.expect(405, "POST /team/mcp/sse", requestLine(3, "ping"))
		c.expect(404, "POST /team/mcp/sse?sessionId=x", requestLine(3, "ping"))
		next(":\n\n")
		stream.Body.Close()
		synctest.Wait()
		c.expect(404, post, requestLine(3, "ping"))
	})
}

func TestASessionlessServerPromisesNoNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), &mcp.HTTPOptions{Sessionless: true})
		hasAll(t, c.expect(200, "POST /mcp", helloLine(mcp.RevisionSession)), `"tools":{}`, `"resources":{}`)
	})
}

func TestHeaderIntegersAreExact(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "t"}, returning[struct {
			N int64 `json:"n" x-mcp-header:"N"`
		}]("ran")))
		c := newCurl(t, s, nil)
		for body, header := range map[string]string{"42": "0x1.5p5", "9007199254740993.0": "9007199254740992", "9007199254740995": "9007199254740995"} {
			c.expect(400, "POST /mcp", requestLine(1, "tools/call", statelessMeta, `"name":"t","arguments":{"n":`+body+`}`),
				append(statelessCall, "Mcp-Name: t", "Mcp-Param-N: "+header)...)
		}
	})
}

func TestAHeaderMismatchPassesNoMiddleware(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "t"}, returning[struct {
			R string `json:"r" x-mcp-header:"R"`
		}]("ran")))
		s.Use(func(mcp.HandlerFunc) mcp.HandlerFunc {
			return func(context.Context, *mcp.Request) (any, error) {
				return &mcp.ToolResult{Content: []mcp.Content{mcp.Text("cached")}}, nil
			}
		})
		newCurl(t, s, nil).expect(400, "POST /mcp", requestLine(1, "tools/call", statelessMeta, `"name":"t","arguments":{"r":"eu"}`),
			append(statelessCall, "Mcp-Name: t", "Mcp-Param-R: us")...)
	})
}

type opaqueWriter struct{ http.ResponseWriter }

func TestAListenThatCannotFlushFailsAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log syncLog
		h := scriptServer(t, &mcp.ServerOptions{Logger: log.logger()}).HTTPHandler(nil)
		w := wire{mcp.TransportStreamable, mcp.RevisionStateless}
		c := w.dial(t, w.url(serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { h.ServeHTTP(opaqueWriter{w}, r) }))), nil)
		start := time.Now()
		_, err := c.OnListChanged(t.Context(), func(context.Context, mcp.Kind) {})
		if time.Since(start) > time.Minute || !strings.Contains(log.String(), "Unwrap") {
			t.Errorf("after %v: %v; the server's log has %q", time.Since(start), err, log.String())
		}
	})
}

func TestAnUndeliveredReplyOutlastsDeliveredOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "big"}, func(ctx context.Context, _ none) (string, error) {
			mcp.ReportProgress(ctx, 1, 0, "")
			time.Sleep(time.Second)
			return strings.Repeat("x", 1<<20), nil
		}))
		c := newCurl(t, s, nil)
		session, token := c.session(mcp.RevisionSession), `"_meta":{"progressToken":1}`
		resp := c.open("POST /mcp", requestLine(1, "tools/call", `"name":"big"`, token), session)
		next := eventsOf(t, resp)
		next()
		last := lastEventID(next("progress"))
		resp.Body.Close()
		time.Sleep(2 * time.Second)
		c.expect(200, "POST /mcp", sleepLine(2, 0, token), session)
		c.expect(200, "GET /mcp", "", session, last)
	})
}

func TestReopeningTheStreamKeepsNoMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		h := s.HTTPHandler(nil)
		_, id, _ := strings.Cut(curl{t, serveHTTP(t, h)}.session(mcp.RevisionSession), ": ")
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		r, _ := http.NewRequestWithContext(gone, "GET", "http://localhost/mcp", nil)
		r.Header.Set("Mcp-Session-Id", id)
		heap := func() int64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		before := heap()
		for range 20_000 {
			h.ServeHTTP(nowhere{}, r)
		}
		if grown := heap() - before; grown > 200<<10 {
			t.Errorf("the session holds %d bytes more", grown)
		}
	})
}

type nowhere struct{}

func (nowhere) Header() http.Header { return http.Header{} }

func (nowhere) Write(p []byte) (int, error) { return len(p), nil }

func (nowhere) WriteHeader(int) {}

func (nowhere) Flush() {}

func TestEachQuietCallIsProbedAfterItsOwnInterval(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), nil)
		c.session(mcp.RevisionSession) // an earlier call, which is over at once
		time.Sleep(10 * time.Second)
		start := time.Now()
		next := eventsOf(t, c.open("POST /mcp", sleepLine(1, 40, statelessMeta), append(statelessCall, "Mcp-Name: sleep")...))
		for _, due := range []time.Duration{15 * time.Second, 30 * time.Second} {
			equal(t, next(), ":\n\n")
			equal(t, time.Since(start), due)
		}
		next("rested")
	})
}
