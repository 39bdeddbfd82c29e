//go:build shared

package mcp_test

// These tests hold real traffic and the protocol's types to the official schemas.

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/mcp/mcp"
)

const protocolSchemas = "../shared/data/mcp-schema/"

// protocolValidator returns a function that checks JSON against one of a
// revision's definitions, as the argument of a strict tool.
func protocolValidator(t *testing.T, revision string) func(name string, value []byte) error {
	data, err := os.ReadFile(protocolSchemas + revision + "/schema.json")
	must(t, err)
	var schema map[string]json.RawMessage
	must(t, json.Unmarshal(data, &schema))
	defs := "$defs"
	if schema[defs] == nil {
		defs = "definitions"
	}
	s := newServer(t, "validator", &mcp.ServerOptions{StrictArguments: true})
	c, added := inProcessWire.connect(t, s, nil), map[string]bool{}
	return func(name string, value []byte) error {
		if !added[name] {
			schema["type"], schema["properties"] = []byte(`"object"`), fmt.Appendf(nil, `{"value":{"$ref":"#/%s/%s"}}`, defs, name)
			input, _ := json.Marshal(schema)
			must(t, mcp.AddTool(s, mcp.Tool{Name: name, InputSchema: input}, returning[json.RawMessage](none{})))
			added[name] = true
		}
		_, err := mcp.Call[none](t.Context(), c, name, map[string]json.RawMessage{"value": value})
		return err
	}
}

// A transcript records the messages of a connection: true from the client.
type transcript struct {
	mcp.Transport
	mcp.Conn
	mu       sync.Mutex
	messages map[bool][][]byte
}

func (r *transcript) Dial(ctx context.Context) (_ mcp.Conn, err error) {
	r.Conn, err = r.Transport.Dial(ctx)
	return r, err
}

func (r *transcript) note(fromClient bool, msg []byte) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if msg != nil {
		r.messages[fromClient] = append(r.messages[fromClient], bytes.Clone(msg))
	}
}

func (r *transcript) Read(ctx context.Context) ([]byte, error) {
	msg, err := r.Conn.Read(ctx)
	r.note(false, msg)
	return msg, err
}

func (r *transcript) Write(ctx context.Context, msg []byte) error {
	r.note(true, msg)
	return r.Conn.Write(ctx, msg)
}

// exercise uses every feature once, as far as the revision has it.
func exercise(t *testing.T, revision string) *transcript {
	s, ctx := scriptServer(t, &mcp.ServerOptions{PageSize: 3, Title: "All", Icons: []mcp.Icon{{Src: "https://example.com/i.png"}}}), t.Context()
	contents := []mcp.Content{
		mcp.Text(""), {Type: "image", MIMEType: "image/png"}, {Type: "audio", MIMEType: "audio/wav", Data: []byte("x")},
		{Type: "resource_link", URI: "x://1"}, {Type: "resource", Resource: &mcp.ResourceContents{URI: "x://1"}},
	}
	turn := []mcp.SampleMessage{{Role: "user", Content: contents[:3]}}
	tools := map[string]func(context.Context) (any, error){
		"contents": func(ctx context.Context) (any, error) {
			mcp.ReportProgress(ctx, 0.5, 1, "half")
			mcp.Logger(ctx).Warn("low", "left", 1)
			return contents, nil
		},
		"fails": func(context.Context) (any, error) { return nil, errors.New("no") },
		"roots": func(ctx context.Context) (any, error) { return mcp.Roots(ctx, "k") },
		"visit": func(ctx context.Context) (any, error) {
			return mcp.Ask(ctx, "k", mcp.ElicitParams{URL: "https://example.com"})
		},
		"sample": func(ctx context.Context) (any, error) {
			return mcp.Sample(ctx, "k", mcp.SampleParams{MaxTokens: 1, Messages: turn})
		},
		"agent": func(ctx context.Context) (any, error) {
			return mcp.Sample(ctx, "k", mcp.SampleParams{MaxTokens: 1, Messages: turn, Tools: []mcp.Tool{{Name: "t"}}})
		},
		"choose": func(ctx context.Context) (any, error) {
			return mcp.Elicit[struct {
				Tags []string `json:"tags,omitempty" enum:"a,b"`
			}](ctx, "k", "")
		},
	}
	for name, fn := range tools {
		addTool(t, s, name, fn)
	}
	addTool(t, s, "list", func(context.Context) ([]int, error) { return nil, nil })
	must(t, mcp.AddResource(s, mcp.Resource{URI: "y://blob"}, returning[none]([]byte(nil))))
	must(t, mcp.AddPrompt(s, mcp.Prompt{Name: "p"}, returning[struct{ A *string }]([]mcp.PromptMessage{{Content: contents[2]}, {Content: contents[3]}})))

	r := &transcript{Transport: mcp.InProcess(s), messages: map[bool][][]byte{}}
	c := wire{revision: revision}.dial(t, r, &mcp.ClientOptions{
		Capabilities: mcp.Capabilities{"elicitation": []byte(`{"form":{},"url":{}}`), "sampling": []byte(`{"tools":{}}`)},
		Roots:        []mcp.Root{},
		Elicit:       accepting(map[string]string{"Name?": `{"value":"Ada"}`}),
		Sample: func(context.Context, mcp.SampleParams) (*mcp.SampleMessage, error) {
			return &mcp.SampleMessage{Content: contents[:1]}, nil
		},
	})
	stopLists, err := c.OnListChanged(ctx, func(context.Context, mcp.Kind) {})
	must(t, err)
	stopUpdates, err := c.OnResourceUpdated(ctx, "x://1", func(context.Context, string) {})
	must(t, errors.Join(err, c.SetLogLevel(ctx, slog.LevelInfo), c.Ping(ctx), c.SetRoots(ctx, mcp.Root{URI: "file:///"})))
	for _, name := range append(toolNames(t, c), "absent") {
		_, _ = mcp.Call[mcp.ToolResult](ctx, c, name, nil) // errors are messages too
	}
	for _, uri := range []string{"x://1", "y://blob", "z://absent"} {
		_, _ = c.ReadResource(ctx, uri)
	}
	_, err = c.GetPrompt(ctx, "p", nil)
	must(t, err)
	_, err = c.Complete(ctx, mcp.KindPrompt, "p", mcp.CompleteParams{Argument: "A", Resolved: map[string]string{"B": ""}})
	must(t, err)
	equal(t, [3]int{len(collect(t, c.Prompts(ctx))), len(collect(t, c.Resources(ctx))), len(collect(t, c.ResourceTemplates(ctx)))}, [3]int{1, 1, 1})
	s.ResourceUpdated("x://1")
	s.Remove(mcp.KindTool, "list")
	s.Remove(mcp.KindPrompt, "p")
	s.Remove(mcp.KindResource, "y://blob")
	settle()
	stopUpdates()
	settle()
	must(t, s.Shutdown(ctx))
	stopLists()
	c.Close()
	return r
}

func TestMessagesOfEachRevisionFitItsSchema(t *testing.T) {
	results := map[string]string{
		"initialize": "InitializeResult", "server/discover": "DiscoverResult", "tools/list": "ListToolsResult", "tools/call": "CallToolResult",
		"prompts/list": "ListPromptsResult", "prompts/get": "GetPromptResult", "resources/list": "ListResourcesResult",
		"resources/templates/list": "ListResourceTemplatesResult", "resources/read": "ReadResourceResult", "completion/complete": "CompleteResult",
		"subscriptions/listen": "SubscriptionsListenResult", "elicitation/create": "ElicitResult", "sampling/createMessage": "CreateMessageResult",
		"roots/list": "ListRootsResult", "ping": "EmptyResult", "logging/setLevel": "EmptyResult", "resources/subscribe": "EmptyResult", "resources/unsubscribe": "EmptyResult",
	}
	type parsed struct {
		ID, Result json.RawMessage
		Method     string
	}
	for _, revision := range []string{"2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25", "2026-07-28"} {
		synctest.Test(t, func(t *testing.T) {
			validate, r := protocolValidator(t, revision), exercise(t, revision)
			wantError(t, validate("CallToolResult", []byte(`{"content":[{"type":"text"}],"resultType":"complete"}`)), "content")
			count := 0
			for fromClient, side := range map[bool]string{true: "Client", false: "Server"} {
				asked := map[string]string{}
				for _, data := range r.messages[!fromClient] {
					var m parsed
					if must(t, json.Unmarshal(data, &m)); m.Method != "" {
						asked[string(m.ID)] = m.Method
					}
				}
				for _, data := range r.messages[fromClient] {
					var m parsed
					must(t, json.Unmarshal(data, &m))
					err := validate("JSONRPCMessage", data)
					switch count++; {
					case bytes.Contains(m.Result, []byte(`"input_required"`)):
						err = errors.Join(err, validate("InputRequiredResult", m.Result))
					case m.Result != nil:
						err = errors.Join(err, validate(results[asked[string(m.ID)]], m.Result))
					case m.Method != "" && m.ID != nil:
						err = errors.Join(err, validate(side+"Request", data))
					case m.Method != "":
						err = errors.Join(err, validate(side+"Notification", data))
					}
					if err != nil {
						t.Errorf("%s: %s\n%v", revision, data, err)
					}
				}
			}
			if count < 60 {
				t.Errorf("%s: only %d messages were checked", revision, count)
			}
		})
	}
}

// withoutDefaults drops the members whose absence means the same, and
// resultType, which is the envelope's.
func withoutDefaults(value any) any {
	if object, ok := value.(map[string]any); ok {
		for key, member := range object {
			if withoutDefaults(member); key == "resultType" || slices.Contains([]string{"hasMore=false", "isError=false", "mode=form", "required=false", "ttlMs=0"}, fmt.Sprint(key, "=", member)) {
				delete(object, key)
			}
		}
	} else if list, ok := value.([]any); ok {
		for _, element := range list {
			withoutDefaults(element)
		}
	}
	return value
}

func TestTheOfficialExamplesSurviveDecodingAndEncoding(t *testing.T) {
	type tools struct {
		Tools []mcp.Tool `json:"tools"`
	}
	type prompts struct {
		Prompts []mcp.Prompt `json:"prompts"`
	}
	type templates struct {
		Templates []mcp.Resource `json:"resourceTemplates"`
	}
	type completion struct {
		Completion mcp.Completion `json:"completion"`
	}
	count := 0
	for names, zero := range map[string]any{
		"AudioContent EmbeddedResource ImageContent ResourceLink TextContent ToolResultContent ToolUseContent": mcp.Content{},
		"BlobResourceContents TextResourceContents":                                                            mcp.ResourceContents{},
		"ElicitRequestFormParams ElicitRequestURLParams":                                                       mcp.ElicitParams{},
		"CreateMessageResult SamplingMessage":                                                                  mcp.SampleMessage{},
		"ClientCapabilities ServerCapabilities":                                                                mcp.Capabilities{},
		"InternalError InvalidParamsError MethodNotFoundError ParseError":                                      mcp.Error{},
		"CallToolResult": mcp.ToolResult{}, "CreateMessageRequestParams": mcp.SampleParams{}, "ElicitResult": mcp.ElicitResult{},
		"GetPromptResult": mcp.PromptResult{}, "ReadResourceResult": mcp.ResourceResult{}, "Resource": mcp.Resource{}, "Root": mcp.Root{}, "Tool": mcp.Tool{},
		"ListToolsResult": tools{}, "ListPromptsResult": prompts{}, "ListResourceTemplatesResult": templates{}, "CompleteResult": completion{},
	} {
		for name := range strings.FieldsSeq(names) {
			files, _ := filepath.Glob(protocolSchemas + "2026-07-28/examples/" + name + "/*.json")
			if len(files) == 0 {
				t.Errorf("no examples of %s", name)
			}
			for _, file := range files {
				data, err := os.ReadFile(file)
				must(t, err)
				value := reflect.New(reflect.TypeOf(zero)).Interface()
				must(t, json.Unmarshal(data, value))
				again, err := json.Marshal(value)
				var got, want map[string]any
				must(t, errors.Join(err, json.Unmarshal(data, &want), json.Unmarshal(again, &got)))
				if strings.HasPrefix(name, "List") { // the page is the iterator's business
					delete(want, "nextCursor")
					delete(want, "ttlMs")
					delete(want, "cacheScope")
				}
				equal(t, withoutDefaults(got), withoutDefaults(want))
				count++
			}
		}
	}
	equal(t, count, 67)
}
