package mcp_test

// A session's event streams, as the SDKs' clients use them.

import (
	"context"
	"net/http"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"weak"

	"github.com/mcp/mcp"
)

func TestResumingAFinishedStreamSaysStop(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, &mcp.ServerOptions{Limits: mcp.Limits{QueuedBytes: 4000}})
		addTool(t, s, "large", func(ctx context.Context) (none, error) {
			mcp.ReportProgress(ctx, 1, 0, "")
			return none{}, &mcp.Error{Code: 1, Message: strings.Repeat("x", 5000)}
		})
		c := newCurl(t, s, nil)
		session, token := c.session(mcp.RevisionSession), `"_meta":{"progressToken":1}`

		next := eventsOf(t, c.open("POST /mcp", requestLine(1, "tools/call", `"name":"large"`, token), session))
		next("!retry")
		reported, failed := lastEventID(next("progress")), lastEventID(next(`"error"`))
		c.expect(204, "GET /mcp", "", session, failed)
		c.expect(410, "GET /mcp", "", session, reported) // the reply was too large to keep

		next = eventsOf(t, c.open("POST /mcp", sleepLine(2, 60, token), session))
		primed := lastEventID(next())
		next("progress")
		c.expect(202, "POST /mcp", cancelLine(2), session)
		next("EOF")
		c.expect(204, "GET /mcp", "", session, primed)
	})
}

func TestASessionMayHaveSeveralGETsAndNewsGoesToOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := scriptServer(t, nil)
		c := newCurl(t, s, nil)
		session := c.session("2025-06-18")
		c.expect(200, "POST /mcp", requestLine(1, "resources/subscribe", `"uri":"x://1"`), session)
		var streams []*http.Response
		for range 8 {
			streams = append(streams, c.open("GET /mcp", "", session))
		}
		hasAll(t, c.expect(409, "GET /mcp", "", session), "8 GET streams")

		s.ResourceUpdated("x://1")
		eventsOf(t, streams[7])("resources/updated")
		for _, stream := range streams[1:] {
			stream.Body.Close()
		}
		synctest.Wait()
		first := eventsOf(t, streams[0])
		equal(t, first(), ":\n\n") // it is still open, and was not told
		s.ResourceUpdated("x://1")
		first("resources/updated")
	})
}

func TestEventsHaveNoCharacterThatEndsALineElsewhere(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), nil)
		echo := requestLine(1, "tools/call", "\"name\":\"echo\",\"arguments\":{\"value\":{\"a\":\"\u0085\u2028\u2029\"}}")
		body := c.expect(200, "POST /mcp", echo, c.session(mcp.RevisionSession), "Accept: text/event-stream")
		hasAll(t, body, `{"a":"\u0085\u2028\u2029"}`, "!\u0085", "!\u2028", "!\u2029")
	})
}

func TestInitializeIgnoresTheLastSession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), nil)
		for _, last := range []string{c.session(mcp.RevisionSession), "Mcp-Session-Id: stale"} {
			resp := c.open("POST /mcp", helloLine("2025-06-18"), last)
			next := "Mcp-Session-Id: " + resp.Header.Get("Mcp-Session-Id")
			equal(t, next == last, false)
			c.expect(200, "POST /mcp", requestLine(1, "ping"), next)
			c.expect(202, "POST /mcp", `{"jsonrpc":"2.0","id":null,"method":"notifications/initialized"}`, next)
		}
		hasAll(t, c.expect(400, "POST /mcp", requestLine(1, "tools/list"), "Mcp-Protocol-Version: 2025-06-18"), "Mcp-Session-Id")
	})
}

func TestARequestsOwnFaultIsNoHTTPErrorInTheSessionEra(t *testing.T) {
	for _, sessionless := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			c := newCurl(t, scriptServer(t, nil), &mcp.HTTPOptions{Sessionless: sessionless})
			session := c.session(mcp.RevisionSession)
			for _, bad := range []string{
				`{"jsonrpc":"2.0","id":1,"method":"ping","params":[1]}`,
				requestLine(1, "tools/call", `"name":"echo","arguments":7`),
				requestLine(1, "no/such"),
			} {
				hasAll(t, c.expect(200, "POST /mcp", bad, session), `"id":1,"error"`)
			}
			c.expect(400, "POST /mcp", "{", session)
		})
	}
}

func TestAnIdleSessionKeepsNothingOfAGetThatHasEnded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		type key struct{}
		h := newServer(t, "s", nil).HTTPHandler(nil)
		kept := make(chan weak.Pointer[[1 << 10]byte], 1)
		c := curl{t, serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				value := new([1 << 10]byte)
				kept <- weak.Make(value)
				r = r.WithContext(context.WithValue(r.Context(), key{}, value))
			}
			h.ServeHTTP(w, r)
		}))}
		session := c.session(mcp.RevisionSession)
		c.open("GET /mcp", "", session).Body.Close()
		time.Sleep(5 * time.Minute)
		runtime.GC()
		runtime.GC() // the first only sets aside what is in a pool
		equal(t, (<-kept).Value() == nil, true)
		c.expect(200, "POST /mcp", requestLine(2, "ping"), session)
	})
}
