package main

// This file checks that sessions which nobody ends cannot fill the server.

import (
	"io"
	"net/http"
	"strings"

	"github.com/mcp/mcp"
)

// sessionsHeap is the most heap, in MB, that abandoned sessions may take.
const sessionsHeap = 50

const initialize = `"id":0,"method":"initialize","params":{"protocolVersion":"` + mcp.RevisionSession + `","capabilities":{},"clientInfo":{"name":"stress","version":"1"}}`

// sessionSteps follow initialize. A session is abandoned after any number of them.
var sessionSteps = []string{
	`"method":"notifications/initialized"`,
	`"id":1,"method":"resources/subscribe","params":{"uri":"` + feed + `"}`,
	`"id":2,"method":"tools/call","params":{"name":"progress","arguments":{"id":0},"_meta":{"progressToken":1}}`,
}

func checkSessions(size sizes) {
	p := startServer(config{})
	defer p.stop()
	sockets := newSockets(dialTCP)
	defer sockets.CloseIdleConnections()
	post := func(session, members string) (*http.Response, string) {
		req := must(http.NewRequest(http.MethodPost, "http://"+p.Plain.HTTP+"/mcp", strings.NewReader(`{"jsonrpc":"2.0",`+members+"}")))
		req.Header.Set("Content-Type", "application/json")
		req.Header.Set("Accept", "application/json, text/event-stream")
		if session != "" {
			req.Header.Set("Mcp-Session-Id", session)
		}
		resp := must(sockets.RoundTrip(req))
		defer resp.Body.Close()
		return resp, string(must(io.ReadAll(resp.Body)))
	}
	abandon := func(steps int) (session string) {
		resp, body := post("", initialize)
		session = resp.Header.Get("Mcp-Session-Id")
		require(session != "", "initialize got %s: %s", resp.Status, body)
		for _, step := range sessionSteps[:steps] {
			resp, body := post(session, step)
			require(resp.StatusCode == http.StatusAccepted || strings.Contains(body, `"result"`), "{%s} got %s: %s", step, resp.Status, body)
		}
		return session
	}

	first, peak := abandon(1), 0.0
	for range 10 {
		inParallel(size.sessions/10, func(i int) { abandon(i % (len(sessionSteps) + 1)) })
		order[none](p, "update") // news that the subscribers never collect
		peak = max(peak, p.usage().Heap)
	}
	sockets.CloseIdleConnections()
	u := p.usage()
	report("%d abandoned sessions: peak heap %.1f MB, peak resident memory %.0f MB", size.sessions, peak, u.PeakRSS)
	require(peak < sessionsHeap, "that is not under %d MB", sessionsHeap)
	require(eventually(patience, func() bool { return p.usage().Goroutines < 20 }), "idle sessions hold goroutines: %v", u)
	resp, _ := post(first, `"id":1,"method":"ping"`)
	require(resp.StatusCode == http.StatusNotFound, "the oldest session got %s", resp.Status)

	for i, w := range wires {
		c := w.connect(w.to(p.Plain, sockets), mcp.ClientOptions{})
		check(callTool(ctx, c, "ask", job{i}))
		check(c.Close())
	}
	report("the oldest has been ended, and a new client is served over each of %d pairs of transport and era", len(wires))
}
