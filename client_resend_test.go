package mcp_test

// In a session over Streamable HTTP, an answer or a cancellation is a POST of
// its own, and can be lost while the call's stream lives on.

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// connectLosing returns a session's client whose POSTs that contain text lose
// their connection, as many times as is left in losses.
func connectLosing(t *testing.T, s *mcp.Server, text string, losses *atomic.Int32, opts *mcp.ClientOptions) *mcp.Client {
	h, w := s.HTTPHandler(nil), wire{mcp.TransportStreamable, mcp.RevisionSession}
	return w.dial(t, w.url(serveHTTP(t, http.HandlerFunc(func(rw http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if bytes.Contains(body, []byte(text)) && losses.Add(-1) >= 0 {
			panic(http.ErrAbortHandler)
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		h.ServeHTTP(rw, r)
	}))), opts)
}

func TestLostAnswerIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "root"}, func(ctx context.Context, _ none) ([]mcp.Root, error) { return mcp.Roots(ctx, "roots") }))
		var losses atomic.Int32
		losses.Store(2)
		c := connectLosing(t, s, "file:///work", &losses, &mcp.ClientOptions{Roots: []mcp.Root{{URI: "file:///work"}}})
		if roots, err := mcp.Call[[]mcp.Root](t.Context(), c, "root", nil); err != nil || len(roots) != 1 || losses.Load() != -1 {
			t.Errorf("got %v, %v after %d attempts, want the root after 3", roots, err, 2-losses.Load())
		}
	})
}

func TestLostCancellationIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		var cancelled atomic.Bool
		must(t, mcp.AddTool(s, mcp.Tool{Name: "wait"}, func(ctx context.Context, _ none) (none, error) {
			<-ctx.Done()
			cancelled.Store(true)
			return none{}, ctx.Err()
		}))
		var losses atomic.Int32
		losses.Store(2)
		c := connectLosing(t, s, "notifications/cancelled", &losses, nil)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := mcp.Call[none](ctx, c, "wait", nil)
		if time.Sleep(time.Minute); err == nil || !cancelled.Load() {
			t.Errorf("the call ended with %v, and its handler was cancelled: %v", err, cancelled.Load())
		}
	})
}
