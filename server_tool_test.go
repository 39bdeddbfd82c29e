package mcp_test

// What a caller sees of a tool's arguments, and of having nothing to return.

import (
	"context"
	"encoding/json"
	"errors"
	"testing"

	"github.com/mcp/mcp"
)

func TestArgumentsAreTakenExactlyOrRefusedAsToolErrors(t *testing.T) {
	type search struct {
		Limit int8 `json:"limit" default:"10"`
		Fuzzy bool `json:"fuzzy" default:"true"`
	}
	inBothEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		must(t, errors.Join(
			mcp.AddTool(s, mcp.Tool{Name: "search"}, func(_ context.Context, in search) (search, error) { return in, nil }),
			mcp.AddTool(s, mcp.Tool{Name: "either", InputSchema: []byte(`{"type":"object","oneOf":[{"required":["id"]},{"required":["url"]}]}`)}, returning[json.RawMessage]("ran")),
		))
		c := w.connect(t, s, nil)
		for _, test := range []struct {
			tool, args string
			refused    bool
			want       []string
		}{
			{"search", `{"fuzzy":false}`, false, []string{`{"limit":10,"fuzzy":false}`}},
			{"search", `{"limit":5.5}`, true, []string{"limit", "5.5"}},
			{"search", `{"limit":128}`, true, []string{"limit", "127"}},
			{"search", `{"limt":5}`, true, []string{`"limt"`, "limit, fuzzy"}},
			{"either", `{"id":1}`, false, []string{"ran"}},
			{"either", `{}`, true, []string{"with id", "with url"}},
			{"either", `{"id":1,"url":"u"}`, true, []string{"invalid arguments"}},
		} {
			result := call[*mcp.ToolResult](t, c, test.tool, json.RawMessage(test.args))
			equal(t, result.IsError, test.refused)
			hasAll(t, result.Text(), test.want...)
		}
	})
}

func TestProtocolListsAreEmptyAndNeverNull(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		must(t, errors.Join(
			mcp.AddTool(s, mcp.Tool{Name: "a"}, returning[none](mcp.ToolResult{})),
			mcp.AddResource(s, mcp.Resource{URI: "x://a"}, returning[none](mcp.ResourceResult{})),
			mcp.AddPrompt(s, mcp.Prompt{Name: "a", Complete: func(context.Context, mcp.CompleteParams) ([]string, error) { return nil, nil }}, returning[none](mcp.PromptResult{})),
		))
		c := w.connect(t, s, nil)
		empty := func(method, params, list string) {
			t.Helper()
			wantError(t, proxyDo(t, c, method, params), `"`+list+`":[]`)
		}
		empty("tools/call", `{"name":"a"}`, "content")
		empty("resources/read", `{"uri":"x://a"}`, "contents")
		empty("prompts/get", `{"name":"a"}`, "messages")
		empty("completion/complete", `{"ref":{"type":"ref/prompt","name":"a"},"argument":{"name":"a","value":""}}`, "values")
		s.Remove(mcp.KindTool, "a")
		s.Remove(mcp.KindResource, "x://a")
		s.Remove(mcp.KindPrompt, "a")
		for method, list := range map[string]string{"tools/list": "tools", "prompts/list": "prompts", "resources/list": "resources", "resources/templates/list": "resourceTemplates"} {
			empty(method, `{}`, list)
		}
	})
}
