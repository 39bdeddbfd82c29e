package mcp_test

// A client's limits, against servers that pass them.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// limitsDialer is a transport made of a function.
type limitsDialer func(context.Context) (mcp.Conn, error)

func (dial limitsDialer) Dial(ctx context.Context) (mcp.Conn, error) { return dial(ctx) }

// TestWSHeadersAndEndings does the same for WebSocket.
func TestClientRefusesAnOversizedReplyWithoutHoldingIt(t *testing.T) {
	// send writes the greeting that m is due, or else a huge reply.
	send := func(w io.Writer, m clientMessage, before, after string) {
		if m.Method == "tools/call" {
			head, tail, _ := strings.Cut(m.reply(`{"pad":"PAD"}`), "PAD")
			io.Copy(struct{ io.Writer }{w}, limitsPadded(before+head, tail+after))
		} else if m.ID != nil {
			io.WriteString(w, before+m.greeting()+after)
		}
	}
	streamable := func(header, value, before, after string) func(*testing.T) mcp.Transport {
		return func(t *testing.T) mcp.Transport {
			return clientAnyEra.url(clientFront(t, newServer(t, "shop", nil).HTTPHandler(nil), func(w http.ResponseWriter, _ *http.Request, m clientMessage) bool {
				if m.Method == "tools/call" {
					w.Header().Set(header, value)
					send(w, m, before, after)
				}
				return m.Method == "tools/call"
			}))
		}
	}
	for name, test := range map[string]struct {
		transport func(*testing.T) mcp.Transport
		limit     int
	}{
		"declared": {streamable("Content-Length", fmt.Sprint(32<<20+1), "", ""), 0},
		"chunked":  {streamable("Content-Type", "application/json", "", ""), 10_000},
		"event":    {streamable("Content-Type", "text/event-stream", "data: ", "\n\n"), 10_000},
		"stdio": {func(*testing.T) mcp.Transport {
			return limitsDialer(func(context.Context) (mcp.Conn, error) {
				serverIn, out := io.Pipe()
				in, serverOut := io.Pipe()
				go func() {
					for m, lines := (clientMessage{}), json.NewDecoder(serverIn); lines.Decode(&m) == nil; m = (clientMessage{}) {
						send(serverOut, m, "", "\n")
					}
				}()
				return mcp.LineConn(in, out), nil
			})
		}, 10_000},
		"legacy SSE": {func(t *testing.T) mcp.Transport {
			posted := make(chan clientMessage, 10)
			return &mcp.HTTPTransport{URL: "http://localhost/sse", Transport: mcp.TransportSSE, HTTPClient: clientFront(t, nil, func(w http.ResponseWriter, r *http.Request, m clientMessage) bool {
				if r.Method == http.MethodPost {
					posted <- m
					return true
				}
				for clientStream(w, "event: endpoint\ndata: ?id=1\n\n"); ; clientStream(w, "") {
					select {
					case m := <-posted:
						send(w, m, "data: ", "\n\n")
					case <-r.Context().Done():
						return true
					}
				}
			})}
		}, 10_000},
	} {
		for _, era := range bothEras {
			clientCase(t, name+"/"+era, func(t *testing.T) {
				c := wire{revision: era}.dial(t, test.transport(t), &mcp.ClientOptions{Limits: mcp.Limits{MessageBytes: test.limit}, Reconnect: &mcp.Backoff{}})
				limitsHoldsLittle(t, func() {
					wantError(t, clientTry(t, c, "tool"), fmt.Sprint(cmp.Or(test.limit, 32<<20), " bytes (Limits.MessageBytes)"))
				})
			})
		}
	}
}

func TestAnOversizedWebSocketMessageFailsPendingCallsWithTheReason(t *testing.T) {
	for side, limits := range map[string][2]mcp.Limits{"server": {limitsSmall, {}}, "client": {{}, limitsSmall}} {
		t.Run(side, func(t *testing.T) {
			eachOf(t, []string{mcp.TransportWebSocket}, func(t *testing.T, w wire) {
				s, large := clientShop(t, &mcp.ServerOptions{Limits: limits[0]}, new(clientTrail)), strings.Repeat("x", limitsSmall.MessageBytes)
				must(t, mcp.AddTool(s, mcp.Tool{Name: "large"}, returning[map[string]string](large)))
				c := w.connect(t, s, &mcp.ClientOptions{Limits: limits[1]})
				pending := clientBegin(t, c, "wait")
				_, err := mcp.Call[string](t.Context(), c, "large", map[string]string{"pad": map[string]string{"server": large}[side]})
				for _, err := range []error{err, <-pending} {
					wantError(t, err, "10000 bytes (Limits.MessageBytes)")
				}
			})
		})
	}
}

// TestClientLimitsRoundsAndQuestionsInARound does the same for the stateless era.
func TestClientLimitsTheQuestionsOfASessionOnEveryTransport(t *testing.T) {
	for _, transport := range allTransports {
		clientCase(t, transport, func(t *testing.T) {
			s := newServer(t, "curious", nil)
			must(t, mcp.AddTool(s, mcp.Tool{Name: "ask"}, func(ctx context.Context, in struct{ Questions int }) (_ none, err error) {
				for question := range in.Questions {
					_, asked := mcp.Roots(ctx, fmt.Sprint(question))
					err = errors.Join(err, asked)
				}
				return none{}, err
			}))
			c := wire{transport, mcp.RevisionSession}.connect(t, s, &mcp.ClientOptions{
				Limits: mcp.Limits{Calls: 2},
				RootsFunc: func(ctx context.Context) ([]mcp.Root, error) {
					select {
					case <-time.After(time.Second):
					case <-ctx.Done():
					}
					return nil, nil
				},
			})
			call[none](t, c, "ask", map[string]int{"Questions": 2})
			synctest.Wait()
			_, err := mcp.Call[none](t.Context(), c, "ask", map[string]int{"Questions": 3})
			wantError(t, err, "limit is 2 (Limits.Calls)")
		})
	}
}

// A limitsSlowSocket calls hold before each large write.
type limitsSlowSocket struct {
	net.Conn
	hold func()
}

func (s limitsSlowSocket) Write(p []byte) (int, error) {
	if len(p) > 1000 {
		s.hold()
	}
	return s.Conn.Write(p)
}

// A limitsClosing connection says when it begins to close.
type limitsClosing struct {
	mcp.Conn
	closing func()
}

func (c limitsClosing) Close() error {
	c.closing()
	return c.Conn.Close()
}

func TestClientWaitsForASlowReaderUntilItsWriteTimeout(t *testing.T) {
	eachOf(t, append([]string{mcp.TransportStdio}, httpWires...), func(t *testing.T, w wire) {
		s, delay := scriptServer(t, nil), new(atomic.Int64)
		open, hangUp := context.WithCancel(t.Context())
		defer hangUp()
		dial := func(context.Context, string, string) (net.Conn, error) {
			near, far := net.Pipe()
			go s.Serve(context.Background(), mcp.LineConn(far, far))
			return near, nil
		}
		slowly := func(ctx context.Context, _, _ string) (net.Conn, error) {
			conn, err := dial(ctx, "", "")
			return limitsSlowSocket{conn, func() {
				select {
				case <-time.After(time.Duration(delay.Swap(0))):
				case <-open.Done():
				}
			}}, err
		}
		var inner mcp.Transport = limitsDialer(func(ctx context.Context) (mcp.Conn, error) {
			conn, err := slowly(ctx, "", "")
			return mcp.LineConn(conn, conn), err
		})
		if w.transport != mcp.TransportStdio {
			client := serveHTTP(t, s.HTTPHandler(nil))
			sockets := client.Transport.(*http.Transport)
			forced := w.url(client)
			forced.Transport = w.transport // a fallback would close a connection
			dial, sockets.DialContext, inner = sockets.DialContext, slowly, forced
		}
		c := w.dial(t, limitsDialer(func(ctx context.Context) (mcp.Conn, error) {
			conn, err := inner.Dial(ctx)
			return limitsClosing{conn, hangUp}, err
		}), &mcp.ClientOptions{Limits: mcp.Limits{WriteTimeout: 5 * time.Second}})
		echoAfter := func(d time.Duration) error {
			delay.Store(int64(d))
			_, err := mcp.Call[string](t.Context(), c, "echo", map[string]string{"value": strings.Repeat("x", 10_000)})
			return err
		}
		must(t, echoAfter(5*time.Second-time.Millisecond))
		wantError(t, echoAfter(5*time.Second+time.Millisecond), "5s (Limits.WriteTimeout)")
		must(t, echoAfter(0))
	})
}
