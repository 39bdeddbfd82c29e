package mcp_test

// These tests cover what a response or a stream may hold, and for how long.

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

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

func TestASmallReplyHasAWriteDeadline(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var closed atomic.Bool
		client := serveHTTPWith(t, &http.Server{Handler: scriptServer(t, nil).HTTPHandler(nil), WriteTimeout: time.Second,
			ConnState: func(_ net.Conn, state http.ConnState) { closed.Store(state == http.StateClosed) }})
		conn, err := client.Transport.(*http.Transport).DialContext(t.Context(), "", "")
		must(t, err)
		defer conn.Close()
		body := helloLine(mcp.RevisionSession)
		fmt.Fprintf(conn, "POST /mcp HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s", len(body), body)
		if time.Sleep(time.Hour); !closed.Load() {
			t.Error("a peer that does not read has kept its connection for an hour")
		}
	})
}
