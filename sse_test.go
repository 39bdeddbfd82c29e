package mcp_test

import (
	"testing"
	"testing/synctest"

	"github.com/mcp/mcp"
)

func TestTheEndpointEventSuitsItsClient(t *testing.T) {
	const java = "User-Agent: Java-http-client/21.0.4"
	for _, test := range []struct{ public, path, header, want string }{
		{"", "/team/mcp/sse", "User-Agent: node", "sse?"},
		{"", "/team/mcp/sse?a=%7C", java, "/team/mcp/sse?a=%7C&"},
		{"", "//elsewhere.example/sse", java, "/elsewhere.example/sse?"},
		{"http://localhost/a%20b/mcp/", "/mcp/sse", "User-Agent: node", "/a%20b/mcp/sse?"},
		{"https://public.example/team/mcp", "/mcp/sse", java, "/team/mcp/sse?"},
		{"https://public.example/team/mcp", "/mcp/sse", "User-Agent: node", "sse?"}, // not by way of the proxy
	} {
		synctest.Test(t, func(t *testing.T) {
			c := newCurl(t, scriptServer(t, nil), &mcp.HTTPOptions{PublicURL: test.public})
			eventsOf(t, c.open("GET "+test.path, "", test.header))("event: endpoint\ndata: " + test.want + "sessionId=sse-")
		})
	}
}

func TestStreamableDoesNotKnowALegacySession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		c := newCurl(t, scriptServer(t, nil), nil)
		session := "Mcp-Session-Id: " + c.open("GET /mcp/sse", "").Header.Get("Mcp-Session-Id")
		hasAll(t, c.expect(404, "GET /mcp", "", session), "unknown session")
		hasAll(t, c.expect(404, "POST /mcp?sessionId=other", cancelLine(1), session), "unknown session")
	})
}

func TestALegacySessionTakesPostsSideBySide(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		addTool(t, s, "quick", says("at once"))
		c := newCurl(t, s, nil)
		stream := c.open("GET /mcp/sse", "")
		next := eventsOf(t, stream)
		next("event: endpoint")
		for i := range 200 {
			go c.expect(202, "POST /mcp/sse?sessionId="+stream.Header.Get("Mcp-Session-Id"), requestLine(i, "tools/call", `"name":"quick"`, statelessMeta))
		}
		for range 200 {
			next("at once")
		}
		synctest.Wait()
	})
}
