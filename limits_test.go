package mcp_test

// A server's limits, at the limit and one past it, on every transport.

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// limitsHuge is the size of a message that is far past limitsSmall.
const limitsHuge = 4 << 20

var limitsSmall = mcp.Limits{MessageBytes: 10_000}

// limitsPadded streams head, limitsHuge bytes and tail, without holding them.
func limitsPadded(head, tail string) io.Reader {
	parts, chunk := []io.Reader{strings.NewReader(head)}, strings.Repeat("x", 32<<10)
	for range limitsHuge / len(chunk) {
		parts = append(parts, struct{ io.Reader }{strings.NewReader(chunk)})
	}
	return struct{ io.Reader }{io.MultiReader(append(parts, strings.NewReader(tail))...)}
}

// limitsHoldsLittle checks that fn allocates only a fraction of limitsHuge.
func limitsHoldsLittle(t *testing.T, fn func()) {
	t.Helper()
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties pools, where a large buffer could be had for nothing
	runtime.ReadMemStats(&before)
	fn()
	runtime.ReadMemStats(&after)
	if used := after.TotalAlloc - before.TotalAlloc; used > limitsHuge/4 {
		t.Errorf("a message of %d bytes cost %d", limitsHuge, used)
	}
}

// TestWSHeadersAndEndings does the same for WebSocket.
func TestServerRefusesAnOversizedMessageWithoutHoldingIt(t *testing.T) {
	const head, tail = `{"jsonrpc":"2.0","id":1,"method":"ping","params":{"pad":"`, `"}}` + "\n"
	clientCase(t, "stdio", func(t *testing.T) {
		sc := startScript(t, newServer(t, "shop", &mcp.ServerOptions{Limits: limitsSmall}), "")
		limitsHoldsLittle(t, func() {
			_, err := io.Copy(sc.in, limitsPadded(head, tail))
			must(t, err)
			sc.read(`"id":1,"error"`, "10000 bytes (Limits.MessageBytes)")
		})
	})
	for name, test := range map[string]struct {
		limits   mcp.Limits
		declared int64
		want     string
	}{
		"chunked":  {limitsSmall, -1, "10000 bytes (Limits.MessageBytes)"},
		"declared": {mcp.Limits{}, 32<<20 + 1, "33554432 bytes (Limits.MessageBytes)"},
	} {
		clientCase(t, name, func(t *testing.T) {
			h := newServer(t, "shop", &mcp.ServerOptions{Limits: test.limits}).HTTPHandler(nil)
			stream := curl{t, serveHTTP(t, h)}.open("GET /mcp/sse", "")
			for _, path := range []string{"/mcp", "/mcp/sse?sessionId=" + stream.Header.Get("Mcp-Session-Id")} {
				w, r := httptest.NewRecorder(), httptest.NewRequest("POST", path, limitsPadded(head, tail))
				r.Header.Set("Content-Type", "application/json")
				r.ContentLength = test.declared
				limitsHoldsLittle(t, func() { h.ServeHTTP(w, r) })
				equal(t, w.Code, http.StatusRequestEntityTooLarge)
				hasAll(t, w.Body.String(), test.want)
			}
		})
	}
}

func TestClientIsToldWhichLimitOfTheServersItPassed(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		c := w.connect(t, scriptServer(t, &mcp.ServerOptions{Limits: limitsSmall}), nil)
		_, err := mcp.Call[none](t.Context(), c, "echo", map[string]string{"value": strings.Repeat("x", limitsSmall.MessageBytes)})
		wantError(t, err, "10000 bytes (Limits.MessageBytes)")
	})
}

func TestServerSendsAResultAtItsLimitOfSizeAndNoLarger(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Limits: limitsSmall})
		must(t, mcp.AddTool(s, mcp.Tool{Name: "pad"}, func(_ context.Context, in struct{ N int }) (*mcp.ToolResult, error) {
			return &mcp.ToolResult{StructuredContent: []byte("{}"), Content: []mcp.Content{mcp.Text(strings.Repeat("x", in.N+1))}}, nil
		}))
		meter := clientMeter{Transport: w.to(t, s, nil), in: make(chan int, 3), out: make(chan int, 3)}
		c := w.dial(t, meter, nil)
		call[none](t, c, "pad", map[string]int{"N": 0})
		room := limitsSmall.MessageBytes - <-meter.in

		_, err := mcp.Call[none](t.Context(), c, "pad", map[string]int{"N": room + 1})
		wantError(t, err, "10000 bytes (Limits.MessageBytes)")
		call[none](t, c, "pad", map[string]int{"N": room})
		equal(t, <-meter.in, limitsSmall.MessageBytes)
	})
}

func TestServerSendsNothingElseThatIsOversized(t *testing.T) {
	t.Parallel()
	large := strings.Repeat("x", limitsSmall.MessageBytes)
	for name, test := range map[string]struct {
		handler func(context.Context) error
		fails   bool
	}{
		"progress":       {func(ctx context.Context) error { mcp.ReportProgress(ctx, 1, 1, large); return nil }, false},
		"log":            {func(ctx context.Context) error { mcp.Logger(ctx).Error(large); return nil }, false},
		"question":       {func(ctx context.Context) error { _, err := mcp.Elicit[int](ctx, "n", large); return err }, true},
		"failure":        {func(context.Context) error { return errors.New(large) }, true},
		"protocol error": {func(context.Context) error { return &mcp.Error{Code: 7, Message: large} }, true},
	} {
		t.Run(name, func(t *testing.T) {
			eachWire(t, func(t *testing.T, w wire) {
				s := newServer(t, "shop", &mcp.ServerOptions{Limits: limitsSmall})
				addTool(t, s, "tool", func(ctx context.Context) (none, error) { return none{}, test.handler(ctx) })
				var largest atomic.Int64
				c := w.dial(t, limitsReading{Transport: w.to(t, s, nil), after: func(msg []byte) {
					largest.Store(max(largest.Load(), int64(len(msg))))
				}}, &mcp.ClientOptions{Elicit: accepting(nil)})
				c.OnProgress(func(context.Context, mcp.Progress) {})
				must(t, c.SetLogLevel(t.Context(), slog.LevelInfo))
				if err := clientTry(t, c, "tool"); test.fails {
					wantError(t, err, "10000 bytes (Limits.MessageBytes)")
				} else {
					must(t, err)
				}
				if size := largest.Load(); size > int64(limitsSmall.MessageBytes) {
					t.Errorf("the server sent %d bytes", size)
				}
			})
		})
	}
}

// A limitsReading transport calls a function after each message that it reads.
type limitsReading struct {
	mcp.Transport
	mcp.Conn
	after func(msg []byte)
}

func (r limitsReading) Dial(ctx context.Context) (_ mcp.Conn, err error) {
	r.Conn, err = r.Transport.Dial(ctx)
	return r, err
}

func (r limitsReading) Read(ctx context.Context) ([]byte, error) {
	msg, err := r.Conn.Read(ctx)
	r.after(msg)
	return msg, err
}

func TestAFullConnectionStillTakesCancellationsAndAnswersOnEveryTransport(t *testing.T) {
	eachWire(t, func(t *testing.T, w wire) {
		s := clientShop(t, &mcp.ServerOptions{Limits: mcp.Limits{Calls: 2}}, new(clientTrail))
		addTool(t, s, "ask", relayAsk)
		transport := w.to(t, s, nil)
		c := w.dial(t, transport, relayAnswering("Ada"))
		clientBegin(t, c, "wait")
		equal(t, call[string](t, c, "ask", nil), "Ada") // in the last free place

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		go mcp.Call[none](ctx, c, "wait", nil)
		synctest.Wait()
		equal(t, clientTry(t, c, "hello") == nil, w == clientStateless) // which has no connection to fill
		must(t, clientTry(t, w.dial(t, transport, nil), "hello"))
		cancel()
		synctest.Wait()
		must(t, clientTry(t, c, "hello"))
	})
}

func TestAStalledReaderHoldsBoundedOutputAndIsDroppedAloneOnEveryTransport(t *testing.T) {
	t.Parallel()
	const reports, size, queue, patience = 20, 8 << 10, 16 << 10, 30 * time.Second
	for _, stall := range []time.Duration{patience - time.Millisecond, time.Minute} {
		t.Run(stall.String(), func(t *testing.T) {
			eachWire(t, func(t *testing.T, w wire) {
				var log syncLog
				s := clientShop(t, &mcp.ServerOptions{Logger: log.logger(), Limits: mcp.Limits{QueuedBytes: queue, KeepAlive: time.Hour}}, nil)
				var sent, heard atomic.Int32
				start, took := time.Now(), make(chan time.Duration, 1)
				stalling, wake := context.WithTimeout(t.Context(), stall)
				defer wake()
				addTool(t, s, "flood", func(ctx context.Context) (none, error) {
					defer wake()
					context.AfterFunc(ctx, wake) // to take part in closing
					for range reports {
						mcp.ReportProgress(ctx, float64(sent.Add(1)), 0, strings.Repeat("x", size))
					}
					took <- time.Since(start)
					return none{}, nil
				})
				transport := w.to(t, s, nil)
				stalled := w.dial(t, limitsReading{Transport: transport, after: func(msg []byte) {
					if len(msg) > size {
						<-stalling.Done()
					}
				}}, &mcp.ClientOptions{Reconnect: &mcp.Backoff{}, Limits: mcp.Limits{KeepAlive: time.Hour}})
				stalled.OnProgress(func(context.Context, mcp.Progress) { heard.Add(1) })
				healthy := w.dial(t, transport, nil)

				flooded := clientBegin(t, stalled, "flood")
				if n := sent.Load(); n > 10 {
					t.Errorf("%d reports of %d bytes went towards a queue of %d", n, size, queue)
				}
				must(t, clientTry(t, healthy, "hello"))
				equal(t, time.Since(start), 0)

				equal(t, <-took, min(stall, patience))
				if err := <-flooded; stall < patience {
					must(t, err)
					equal(t, heard.Load(), reports)
				} else {
					if w == clientSession {
						must(t, err) // the stream is resumed, from the little that was kept
					} else {
						clientWantIs(t, err, mcp.ErrInterrupted, true)
					}
					equal(t, heard.Load() < reports, true)
					synctest.Wait()
					hasAll(t, log.String(), "30s (Limits.WriteTimeout)")
				}
				must(t, clientTry(t, healthy, "hello"))
			})
		})
	}
}

func TestConnectionsOfEveryTransportCountAsSessions(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		client := serveHTTP(t, clientShop(t, nil, nil).HTTPHandler(&mcp.HTTPOptions{MaxSessions: 2}))
		raw := curl{t, client}
		idle := raw.session(mcp.RevisionSession)
		first := w.dial(t, w.url(client), nil)
		synctest.Wait()
		raw.expect(200, "POST /mcp", requestLine(1, "ping"), idle)
		w.dial(t, w.url(client), nil)
		synctest.Wait()
		if w == clientStateless { // which holds no place
			raw.expect(200, "POST /mcp", requestLine(1, "ping"), idle)
			return
		}
		raw.expect(404, "POST /mcp", requestLine(1, "ping"), idle)

		_, err := mcp.Connect(t.Context(), w.url(client), &mcp.ClientOptions{Revision: w.revision, Logger: quiet})
		wantError(t, err, "503", "limit is 2 (HTTPOptions.MaxSessions)")
		first.Close()
		synctest.Wait()
		must(t, clientTry(t, w.dial(t, w.url(client), nil), "hello"))
	})
}

func TestTenThousandSessionsAreKeptByDefault(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		h := newServer(t, "shop", nil).HTTPHandler(nil)
		post := func(body, session string) *httptest.ResponseRecorder {
			w := httptest.NewRecorder()
			r, err := http.NewRequest("POST", "http://localhost/mcp", strings.NewReader(body))
			must(t, err)
			r.Header = http.Header{"Content-Type": {"application/json"}, "Mcp-Session-Id": {session}}
			h.ServeHTTP(w, r)
			return w
		}
		open := func() string { return post(guardInitialize, "").Header().Get("Mcp-Session-Id") }
		status := func(session string) int { return post(requestLine(1, "ping"), session).Code }
		first, second, third := open(), open(), open()
		for range 10_000 - 3 {
			open()
		}
		equal(t, status(first), 200) // and is no longer the longest idle
		open()
		equal(t, []int{status(first), status(second), status(third)}, []int{200, 404, 200})
	})
}

func TestEveryKindOfListIsPaged(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{PageSize: 2})
		c := w.connect(t, s, nil)
		for n := 1; n <= 3; n++ {
			must(t, errors.Join(
				mcp.AddPrompt(s, mcp.Prompt{Name: fmt.Sprint("p", n)}, returning[none]("")),
				mcp.AddResource(s, mcp.Resource{URI: fmt.Sprint("x://", n)}, returning[none]("")),
				mcp.AddResource(s, mcp.Resource{URI: fmt.Sprint("x://", n, "/{id}")}, returning[map[string]string]("")),
			))
			for _, method := range []string{"prompts/list", "resources/list", "resources/templates/list"} {
				page, err := c.Do(t.Context(), method, nil)
				must(t, err)
				equal(t, strings.Contains(string(page), "nextCursor"), n > 2)
			}
			equal(t, len(composeListed(t, c)), 3*n)
		}
	})
}

func TestAParkedCallWaitsTenMinutesByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{mcp.RevisionSession}, Limits: mcp.Limits{AnswerTimeout: time.Hour}})
		addTool(t, s, "ask", relayAsk)
		gateway := mcp.InProcess(proxy(t, clientSession.to(t, s, nil), nil))
		answerAfter := func(delay time.Duration) relayRound {
			asked := relayPost(t, gateway, "ask", relayRound{})
			time.Sleep(delay)
			return relayPost(t, gateway, "ask", asked)
		}
		equal(t, answerAfter(10*time.Minute-time.Millisecond).Content, []mcp.Content{mcp.Text("Ada")})
		wantError(t, answerAfter(10*time.Minute+time.Millisecond).Error, "10m0s (Limits.AnswerTimeout)")
	})
}

func TestAnOpenAPIDocumentIsReadAtItsLimitAndNoLarger(t *testing.T) {
	for _, document := range []string{
		`{"openapi":"3.1.0","paths":{"/a":{"get":{}}}}`,
		"openapi: 3.1.0\npaths: {/a: {get: {}}}\n# A comment makes the text longer than what it stands for.\n",
	} {
		opts := &mcp.OpenAPIOptions{BaseURL: "http://localhost", MaxDocumentBytes: len(document), Logger: quiet}
		_, err := mcp.OpenAPI([]byte(document), opts)
		must(t, err)
		_, err = mcp.OpenAPI([]byte(document+"\n"), opts)
		wantError(t, err, "OpenAPIOptions.MaxDocumentBytes", fmt.Sprint(len(document)))
	}
}
