package mcp_test

import (
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

func TestClientThatAnswersQuestionsWaitsForTheStandaloneStream(t *testing.T) {
	for _, c := range []struct {
		roots       []mcp.Root
		opens, want time.Duration
	}{
		{[]mcp.Root{}, 300 * time.Millisecond, 300 * time.Millisecond},
		{[]mcp.Root{}, time.Minute, time.Second},
		{nil, time.Minute, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			h, w := newServer(t, "slow", nil).HTTPHandler(nil), wire{mcp.TransportStreamable, mcp.RevisionSession}
			client := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Method == http.MethodGet {
					select {
					case <-time.After(c.opens):
					case <-r.Context().Done():
					}
				}
				h.ServeHTTP(w, r)
			}))
			start := time.Now()
			w.dial(t, w.url(client), &mcp.ClientOptions{Roots: c.roots})
			if got := time.Since(start); got != c.want {
				t.Errorf("with a stream that opens after %v, connecting took %v, want %v", c.opens, got, c.want)
			}
		})
	}
}
