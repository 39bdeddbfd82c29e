package mcp_test

// What a client does that is particular to the transports over HTTP.

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

func TestURLFindsLegacySSEUnlessATransportIsForced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := serveHTTP(t, clientShop(t, nil, nil).HTTPHandler(nil))
		at := func(path, transport string) mcp.Transport {
			return &mcp.HTTPTransport{URL: "http://localhost" + path, Transport: transport, HTTPClient: client}
		}
		tap := &clientTap{Transport: at("/mcp/sse", "")}
		equal(t, call[string](t, wire{}.dial(t, tap, nil), "hello", nil), mcp.TransportSSE)
		equal(t, tap.sent.count("tools/call"), 1)
		equal(t, call[string](t, wire{}.dial(t, at("/mcp/sse", mcp.TransportSSE), nil), "hello", nil), mcp.TransportSSE)
		equal(t, call[string](t, wire{}.dial(t, at("/mcp/ws", mcp.TransportWebSocket), nil), "hello", nil), mcp.TransportWebSocket)
		_, err := mcp.Connect(t.Context(), at("/mcp/sse", mcp.TransportStreamable), nil)
		equal(t, clientStatus(err), http.StatusMethodNotAllowed)

		_, err = mcp.Connect(t.Context(), clientAnyEra.url(clientFront(t, nil, func(w http.ResponseWriter, r *http.Request, _ clientMessage) bool {
			if r.Method == http.MethodPost {
				w.WriteHeader(http.StatusNotFound)
			}
			fmt.Fprint(w, "<html>")
			return true
		})), nil)
		wantError(t, err, "404", "not an event stream")
	})
}

func TestHeadersGoWithEveryRequest(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		var seen clientTrail
		transport := w.url(clientFront(t, clientShop(t, nil, nil).HTTPHandler(nil), func(_ http.ResponseWriter, r *http.Request, _ clientMessage) bool {
			equal(t, []string{r.Header.Get("Authorization"), r.Host}, []string{"Bearer t", "127.0.0.1"})
			seen.add("%s %s %s;", r.Method, r.Header.Get("Sec-WebSocket-Protocol"), r.Header.Get("Mcp-Protocol-Version"))
			return false
		}))
		transport.Transport = w.transport
		transport.Header = http.Header{"authorization": {"Bearer t"}, "host": {"127.0.0.1"}, "MCP-Protocol-Version": {"2025-03-26"}}
		c := w.dial(t, transport, nil)
		call[none](t, c, "hello", nil)
		synctest.Wait()
		c.Close()
		want := map[wire][]string{
			clientSession:   {"DELETE  2025-11-25;", "GET  2025-11-25;", "POST  2025-11-25;", "POST  ;"},
			clientStateless: {"POST  2026-07-28;"},
		}[w]
		if want == nil {
			want = map[string][]string{mcp.TransportWebSocket: {"GET mcp ;"}, mcp.TransportSSE: {"GET  ;", "POST  ;"}}[w.transport]
		}
		equal(t, slices.Compact(slices.Sorted(slices.Values(seen.all()))), want)
	})
}

func TestOneFailedPostFailsOnlyItsCall(t *testing.T) {
	clientBareAndWrapped(t, []string{mcp.TransportStreamable, mcp.TransportSSE}, func(t *testing.T, w wire, wrap func(mcp.Transport) mcp.Transport) {
		var posts clientTrail
		c := w.dial(t, wrap(w.url(clientFront(t, clientShop(t, nil, new(clientTrail)).HTTPHandler(nil), func(w http.ResponseWriter, _ *http.Request, m clientMessage) bool {
			var status int
			if _, err := fmt.Sscanf(string(m.Params), `{"name":"%d`, &status); err != nil {
				return false
			}
			if posts.add("post"); status == 0 {
				panic(http.ErrAbortHandler)
			}
			w.Header().Set("Location", "http://elsewhere.test/mcp?key=secret")
			if w.WriteHeader(status); status == 400 {
				fmt.Fprint(w, m.refuse(mcp.CodeInvalidParams, "null"))
			}
			return true
		}))), &mcp.ClientOptions{Reconnect: &mcp.Backoff{}})
		waiting := clientBegin(t, c, "wait")
		mayHaveRun := map[int]bool{0: true, 302: false, 307: false, 400: false, 429: false, 502: true, 503: false, 504: true}
		for status, interrupted := range mayHaveRun {
			err := clientTry(t, c, fmt.Sprint(status))
			clientWantIs(t, err, mcp.ErrInterrupted, interrupted)
			equal(t, clientStatus(err), status)
			equal(t, codeOf(err) == mcp.CodeInvalidParams, status == 400)
			if status == 307 && !strings.HasSuffix(err.Error(), "redirect to http://elsewhere.test/mcp") {
				t.Errorf("a redirect gives %v", err)
			}
		}
		call[none](t, c, "hello", nil)
		equal(t, []int{posts.count("post"), len(waiting)}, []int{len(mayHaveRun), 0})
	})
}

func TestRedirectsAreFollowedWithinTheOrigin(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		client := clientFront(t, clientShop(t, nil, nil).HTTPHandler(nil), func(w http.ResponseWriter, r *http.Request, _ clientMessage) bool {
			old := strings.HasPrefix(r.URL.Path, "/mcp")
			if old {
				http.Redirect(w, r, "http://LOCALHOST:80/v2"+r.URL.RequestURI(), http.StatusPermanentRedirect)
			}
			return old
		})
		equal(t, call[string](t, w.dial(t, w.url(client), nil), "hello", nil), w.transport)
		client.CheckRedirect = func(*http.Request, []*http.Request) error { return errors.New("stay") }
		_, err := mcp.Connect(t.Context(), w.url(client), nil)
		wantError(t, err, "stay")
	})
}

func TestResponseWithoutTheReplyFailsTheCall(t *testing.T) {
	clientBareAndWrapped(t, []string{mcp.TransportStreamable}, func(t *testing.T, w wire, wrap func(mcp.Transport) mcp.Transport) {
		var body atomic.Value
		c := w.dial(t, wrap(w.url(clientFront(t, clientShop(t, nil, nil).HTTPHandler(nil), func(w http.ResponseWriter, _ *http.Request, m clientMessage) bool {
			if m.Method == "tools/call" {
				if body.Load() == "{" {
					w.Header().Set("Content-Length", "9")
				}
				fmt.Fprint(w, body.Load())
			}
			return m.Method == "tools/call"
		}))), nil)
		for sent, want := range map[string]string{
			"<html>": `"text/html", is no reply`,
			"{":      mcp.ErrInterrupted.Error(),
			`[{"jsonrpc":"2.0","id":"other","result":{}}]`:                     "holds no reply",
			`{"jsonrpc":"2.0","id":null,"error":{"code":1,"message":"what?"}}`: "what?",
			`{"jsonrpc":"2.0","result":{}}`:                                    "holds no reply",
		} {
			body.Store(sent)
			wantError(t, clientTry(t, c, "hello"), want)
		}
	})
}

func TestStandaloneStreamNeverBreaksCalls(t *testing.T) {
	changed := "data: " + clientNote("tools/list_changed", "{}") + "\n\n"
	for name, c := range map[string]struct {
		get         func(w http.ResponseWriter, r *http.Request, n int32)
		gets, heard int
	}{
		"no headers": {func(_ http.ResponseWriter, r *http.Request, _ int32) { <-r.Context().Done() }, 1, 0},
		"404":        {func(w http.ResponseWriter, _ *http.Request, _ int32) { w.WriteHeader(404) }, 1, 0},
		"405 on reconnecting": {func(w http.ResponseWriter, _ *http.Request, n int32) {
			if n == 1 {
				clientStream(w, "id: 1\n"+changed)
			} else {
				w.WriteHeader(405)
			}
		}, 3, 1},
		"noise": {func(w http.ResponseWriter, r *http.Request, _ int32) {
			clientStream(w, ": hello\n\ndata:\n\nevent: ping\n"+changed+changed)
			<-r.Context().Done()
		}, 1, 1},
		"too large": {func(w http.ResponseWriter, r *http.Request, n int32) {
			if n == 1 {
				clientStream(w, "data: "+strings.Repeat("x", 1001)+"\n\n")
			} else {
				clientStream(w, changed)
				<-r.Context().Done()
			}
		}, 2, 1},
	} {
		clientCase(t, name, func(t *testing.T) {
			var gets, heard atomic.Int32
			start := time.Now()
			client := clientSession.dial(t, clientSession.url(clientFront(t, clientShop(t, nil, nil).HTTPHandler(nil), func(w http.ResponseWriter, r *http.Request, _ clientMessage) bool {
				if r.Method == http.MethodGet {
					time.Sleep(2 * time.Second)
					c.get(w, r, gets.Add(1))
				}
				return r.Method == http.MethodGet
			})), &mcp.ClientOptions{Limits: mcp.Limits{MessageBytes: 1000}})
			equal(t, time.Since(start), 0)
			_, err := client.OnListChanged(t.Context(), func(context.Context, mcp.Kind) { heard.Add(1) })
			must(t, err)
			time.Sleep(time.Minute)
			call[none](t, client, "hello", nil)
			equal(t, []int{int(gets.Load()), int(heard.Load())}, []int{c.gets, c.heard})
		})
	}
}

func TestHTTPClientTimeoutSparesLongStreams(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		s := newServer(t, "slow", nil)
		addTool(t, s, "slow", func(context.Context) (none, error) { time.Sleep(2 * time.Minute); return none{}, nil })
		client := serveHTTP(t, s.HTTPHandler(nil))
		client.Timeout = 30 * time.Second
		call[none](t, w.dial(t, w.url(client), nil), "slow", nil)
	})
}

func TestMarkedArgumentsAreMirroredInHeaders(t *testing.T) {
	type query struct {
		Region string `json:"region" x-mcp-header:"Region"`
		Shard  int    `json:"shard,omitempty" x-mcp-header:"Shard"`
	}
	for _, wrapped := range []bool{false, true} {
		clientCase(t, fmt.Sprint("wrapped=", wrapped), func(t *testing.T) {
			s := newServer(t, "db", nil)
			must(t, mcp.AddTool(s, mcp.Tool{Name: "query"}, func(context.Context, query) (none, error) { return none{}, nil }))
			var seen clientTrail
			var transport mcp.Transport = clientStateless.url(clientFront(t, s.HTTPHandler(nil), func(_ http.ResponseWriter, r *http.Request, _ clientMessage) bool {
				seen.add("%s", slices.Concat(r.Header["Mcp-Method"], r.Header["Mcp-Name"], r.Header["Mcp-Param-Region"], r.Header["Mcp-Param-Shard"]))
				return false
			}))
			if wrapped {
				transport = &clientTap{Transport: transport}
			}
			c := clientStateless.dial(t, transport, nil)
			call[none](t, c, "query", query{"west", 7})
			call[none](t, c, "query", query{Region: "line1\nline2"})
			equal(t, seen.all(), []string{"[server/discover]", "[tools/call query]", "[tools/list]", "[tools/call query west 7]", "[tools/call query =?base64?bGluZTEKbGluZTI=?=]"})
		})
	}
}

func TestToolWithAnInvalidHeaderIsLeftOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log clientTrail
		c := clientStateless.dial(t, clientStateless.url(clientFront(t, newServer(t, "db", nil).HTTPHandler(nil), func(w http.ResponseWriter, _ *http.Request, m clientMessage) bool {
			if m.Method == "tools/list" {
				fmt.Fprint(w, m.reply(`{"tools":[{"name":"bad","inputSchema":{"properties":{"n":{"type":"number","x-mcp-header":"N"}}}},{"name":"good","inputSchema":{}}]}`))
			}
			return m.Method == "tools/list"
		})), &mcp.ClientOptions{Logger: log.logger()})
		equal(t, toolNames(t, c), []string{"good"})
		equal(t, log.count("tool=bad"), 1)
	})
}

// clientLegacy is a legacy SSE server that announces the endpoint, and answers a
// POST only once it has sent what serve returns.
func clientLegacy(t *testing.T, path, endpoint string, serve func(r *http.Request, m clientMessage, stream chan<- string)) mcp.Transport {
	stream := make(chan string, 10)
	return &mcp.HTTPTransport{URL: "http://localhost" + path, Transport: mcp.TransportSSE, HTTPClient: clientFront(t, nil, func(w http.ResponseWriter, r *http.Request, m clientMessage) bool {
		if r.Method == http.MethodPost {
			stream <- m.greeting()
			serve(r, m, stream)
			return true
		}
		for clientStream(w, "event: endpoint\ndata: "+endpoint+"\n\n"); endpoint != "" && r.Context().Err() == nil; {
			select {
			case msg := <-stream:
				clientStream(w, "data: "+msg+"\n\n")
			case <-r.Context().Done():
			}
		}
		return true
	})}
}

func TestLegacyEndpointIsResolvedWithinTheOrigin(t *testing.T) {
	for _, c := range []struct{ path, endpoint, want, wantErr string }{
		{"/team/sse", "?id=1", "/team/sse?id=1 ", ""},
		{"/team/sse", "messages?id=1", "/team/messages?id=1 ", ""},
		{"/team/sse", "http://localhost:80/messages", "/messages ", ""},
		{"/team/sse", `{"session_id": "s1"}`, "/team/ s1", ""},
		{"/team/sse/", `{"session_id": "s1"}`, "/team/ s1", ""},
		{"/team/sse", "http://internal.test/messages", "", "not on the stream's origin"},
		{"/team/sse", "https://localhost/messages", "", "not on the stream's origin"},
		{"/team/sse", "{}", "", "neither a URI nor a session_id"},
		{"/team/sse", "", "", "waiting for the endpoint event"},
	} {
		clientCase(t, c.endpoint, func(t *testing.T) {
			var posts clientTrail
			client, err := mcp.Connect(t.Context(), clientLegacy(t, c.path, c.endpoint, func(r *http.Request, _ clientMessage, _ chan<- string) {
				posts.add("%s %s", r.URL, r.Header.Get("Mcp-Session-Id"))
			}), nil)
			if c.wantErr != "" {
				wantError(t, err, c.wantErr)
				equal(t, posts.all(), nil)
				return
			}
			must(t, err)
			defer client.Close()
			synctest.Wait()
			equal(t, posts.all(), []string{c.want, c.want})
		})
	}
}

func TestLegacyServerThatHoldsAPostGetsOtherCallsAndAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := make(chan json.RawMessage, 1)
		c := clientSession.dial(t, clientLegacy(t, "/sse", "/messages", func(_ *http.Request, m clientMessage, stream chan<- string) {
			switch m.Method {
			case "tools/call":
				time.Sleep(2 * time.Minute)
				stream <- clientQuestion(1, "roots/list", "{}")
				stream <- m.reply(string(<-answers))
			case "ping":
				stream <- m.reply("{}")
			case "":
				answers <- m.Result
			}
		}), &mcp.ClientOptions{Roots: []mcp.Root{}})
		waiting := clientBegin(t, c, "tool")
		must(t, c.Ping(t.Context()))
		equal(t, len(waiting), 0)
		must(t, <-waiting)
	})
}

func TestOAuthSignsInOverEveryTransportAndItsFailureIsNoInterruption(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		var valid atomic.Value
		valid.Store("1")
		mux := http.NewServeMux()
		mux.Handle("/", clientShop(t, nil, nil).HTTPHandler(&mcp.HTTPOptions{
			AuthorizationServers: []string{"http://localhost"},
			Authenticate: func(r *http.Request) (p mcp.Principal, _ error) {
				if r.Header.Get("Authorization") == "Bearer "+valid.Load().(string) {
					p.ID = "user"
				}
				return p, nil
			},
		}))
		mux.HandleFunc("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprint(w, `{"issuer":"http://localhost","authorization_endpoint":"http://localhost/authorize","token_endpoint":"http://localhost/token","code_challenge_methods_supported":["S256"]}`)
		})
		mux.HandleFunc("/token", func(w http.ResponseWriter, _ *http.Request) {
			fmt.Fprintf(w, `{"access_token":%q,"token_type":"Bearer"}`, valid.Load())
		})
		var signIns atomic.Int32
		declined := errors.New("declined")
		transport := w.url(nil)
		signer, err := mcp.OAuth(transport.URL, &mcp.OAuthOptions{
			ClientID: "app", RedirectURL: "http://127.0.0.1/done", Transport: serveHTTP(t, mux).Transport,
			Authorize: func(_ context.Context, authURL string) (*url.URL, error) {
				if time.Sleep(time.Minute); signIns.Add(1)%2 == 1 {
					return nil, declined
				}
				return url.Parse(authURL + "&code=c")
			},
		})
		must(t, err)
		transport.HTTPClient = &http.Client{Transport: signer}
		_, err = mcp.Connect(t.Context(), transport, &mcp.ClientOptions{Revision: w.revision})
		clientWantIs(t, err, declined, true)
		c := w.dial(t, transport, nil)
		call[none](t, c, "hello", nil)
		if w.transport == mcp.TransportWebSocket {
			return // only its handshake has a token
		}
		synctest.Wait()
		valid.Store("2")
		err = clientTry(t, c, "hello")
		clientWantIs(t, err, declined, true)
		clientWantIs(t, err, mcp.ErrInterrupted, false)
		call[none](t, c, "hello", nil)
		equal(t, signIns.Load(), 4)
	})
}

func TestEveryTransportWorksOverTLSWithHTTP2(t *testing.T) {
	t.Parallel()
	s := newServer(t, "shop", nil)
	addTool(t, s, "ask", func(ctx context.Context) (int, error) { return mcp.Elicit[int](ctx, "n", "How many?") })
	var protocols clientTrail
	h := s.HTTPHandler(nil)
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		protocols.add("%s %s", r.URL.Path, r.Proto)
		h.ServeHTTP(w, r)
	}))
	server.EnableHTTP2, server.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	for _, address := range []string{server.URL + "/mcp", server.URL + "/mcp/sse", "wss" + server.URL[len("https"):] + "/mcp/ws"} {
		for _, era := range bothEras {
			c := wire{revision: era}.dial(t, &mcp.HTTPTransport{URL: address, HTTPClient: server.Client()}, &mcp.ClientOptions{Elicit: accepting(map[string]string{"How many?": `{"value":3}`})})
			equal(t, call[int](t, c, "ask", nil), 3)
		}
	}
	equal(t, slices.Compact(slices.Sorted(slices.Values(protocols.all()))), []string{"/mcp HTTP/2.0", "/mcp/sse HTTP/2.0", "/mcp/ws HTTP/1.1"})

	_, err := mcp.Connect(t.Context(), mcp.URL(server.URL+"/mcp?key=secret"), nil)
	wantError(t, err, "certificate")
	clientWantIs(t, err, mcp.ErrInterrupted, false)
	equal(t, strings.Contains(err.Error(), "secret"), false)
}

func TestManyCancellationsKeepALegacyStream(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := scriptServer(t, nil).HTTPHandler(nil)
		w := wire{mcp.TransportSSE, mcp.RevisionSession}
		c := w.dial(t, w.url(serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(100 * time.Millisecond) // a round trip
			h.ServeHTTP(w, r)
		}))), nil)
		ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
		defer cancel()
		for range 400 {
			go mcp.Call[string](ctx, c, "sleep", map[string]int{"Seconds": 100})
		}
		_, err := mcp.Call[string](t.Context(), c, "sleep", map[string]int{"Seconds": 100})
		if err != nil {
			t.Error(err)
		}
		time.Sleep(time.Minute)
	})
}

func TestOversizedReplyOnASharedStreamFailsOnlyItsCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := clientShop(t, nil, new(clientTrail))
		addTool(t, s, "large", func(context.Context) (string, error) { return strings.Repeat("x", 20_000), nil })
		w := wire{mcp.TransportSSE, mcp.RevisionSession}
		c := w.connect(t, s, &mcp.ClientOptions{Limits: mcp.Limits{MessageBytes: 10_000}, Reconnect: &mcp.Backoff{}})
		waiting := clientBegin(t, c, "wait")
		wantError(t, clientTry(t, c, "large"), "10000 bytes (Limits.MessageBytes)")
		call[none](t, c, "hello", nil)
		equal(t, len(waiting), 0)
	})
}

// A steadyBody takes a second over each read, of up to 16 KiB.
type steadyBody struct{ io.ReadCloser }

func (b steadyBody) Read(p []byte) (int, error) {
	time.Sleep(time.Second)
	return b.ReadCloser.Read(p[:min(len(p), 16<<10)])
}

func TestLongMessageMayTakeLongWhileItMoves(t *testing.T) {
	eachOf(t, postWires, func(t *testing.T, w wire) {
		long := strings.Repeat("x", 400_000)
		h := scriptServer(t, nil).HTTPHandler(nil)
		c := w.dial(t, w.url(serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.ContentLength > int64(len(long)) {
				body, _ := io.ReadAll(steadyBody{r.Body})
				r.Body = io.NopCloser(strings.NewReader(string(body)))
			}
			h.ServeHTTP(w, r)
		}))), &mcp.ClientOptions{
			Limits: mcp.Limits{WriteTimeout: 20 * time.Second},
			Elicit: accepting(map[string]string{"Name?": `{"value":"` + long + `"}`}),
		})
		equal(t, len(call[string](t, c, "echo", map[string]string{"value": long})), len(long))
		equal(t, len(call[string](t, c, "ask", nil)), len(long))
	})
}

// Middleware may rewrite a header in place, as when it redacts one for a log.
func TestNoTwoMessagesShareTheValueOfAHeader(t *testing.T) {
	eachOf(t, []string{mcp.TransportStreamable}, func(t *testing.T, w wire) {
		redact := func(header http.Header) {
			for _, values := range header {
				values[0] = "redacted"
			}
		}
		h := clientShop(t, nil, nil).HTTPHandler(nil)
		client := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			h.ServeHTTP(w, r)
			redact(w.Header())
		}))
		next := client.Transport
		client.Transport = roundTripFunc(func(r *http.Request) (*http.Response, error) {
			sent := r.Clone(r.Context())
			redact(r.Header)
			return next.RoundTrip(sent)
		})
		transport := w.url(client)
		transport.Header = http.Header{"X-Key": {"secret"}}
		c := w.dial(t, transport, nil)
		for range 2 {
			equal(t, call[string](t, c, "hello", nil), mcp.TransportStreamable)
		}
		equal(t, transport.Header.Get("X-Key"), "secret")
	})
}
