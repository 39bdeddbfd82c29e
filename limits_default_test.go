//go:build !race

package mcp_test

// The default limits of size, at full size. The race detector makes these take
// minutes, and limits_test.go runs the same code under it with small limits.

import (
	"bytes"
	"strings"
	"testing"
	"time"

	"github.com/mcp/mcp"
)

func TestAMessageMayHave32MiBByDefaultAndNoMore(t *testing.T) {
	const limit = 32 << 20
	padding, lax := strings.Repeat("x", limit), mcp.Limits{MessageBytes: 2 * limit}
	for side, limits := range map[string][2]mcp.Limits{"server": {{}, lax}, "client": {lax, {}}} {
		t.Run(side, func(t *testing.T) {
			eachWire(t, func(t *testing.T, w wire) {
				meter := clientMeter{Transport: clientSized(t, w, limits[0]), in: make(chan int, 1), out: make(chan int, 1)}
				call[none](t, w.dial(t, meter, nil), "reply", map[string]string{"text": ""})
				in, out := limit-<-meter.in, limit-<-meter.out

				for _, step := range []struct {
					key      string
					at, past any
				}{{"pad", in, in + 1}, {"text", padding[:out], padding[:out+1]}} {
					c := w.dial(t, meter.Transport, &mcp.ClientOptions{Limits: limits[1]})
					call[none](t, c, "reply", map[string]any{step.key: step.at})
					_, err := mcp.Call[none](t.Context(), c, "reply", map[string]any{step.key: step.past})
					wantError(t, err, "33554432 bytes (Limits.MessageBytes)")
				}
				time.Sleep(time.Second) // net/http lingers over a body that it has not read
			})
		})
	}
}

func TestAnOpenAPIDocumentMayHave128MiBByDefaultAndNoMore(t *testing.T) {
	document := bytes.Repeat([]byte(" "), 128<<20+1)
	copy(document, `{"openapi":"3.1.0","paths":{"/a":{"get":{}}}}`)
	opts := &mcp.OpenAPIOptions{BaseURL: "http://localhost", Logger: quiet}
	_, err := mcp.OpenAPI(document[:128<<20], opts)
	must(t, err)
	_, err = mcp.OpenAPI(document, opts)
	wantError(t, err, "OpenAPIOptions.MaxDocumentBytes", "134217728")
}
