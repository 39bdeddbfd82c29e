package mcp

// This file has the requests that a Client makes, and decodes their results.

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"reflect"
	"strings"
)

// Do sends any request and returns its result as it came, having answered the
// server's questions. Params encode to a JSON object or are nil, and may have a
// _meta of their own, such as for trace context.
func (c *Client) Do(ctx context.Context, method string, params any) (json.RawMessage, error) {
	encoded, err := encodeObject("params", params)
	if err != nil {
		return nil, err
	}
	o := &outgoing{method: method, params: encoded, meta: jsonGet(encoded, "_meta")}
	if o.meta != nil {
		o.params = jsonSet(encoded, "_meta", nil)
	}
	return c.do(ctx, o)
}

// encodeObject gives nil for a value that encodes as null.
func encodeObject(what string, v any) (encoded []byte, err error) {
	if raw, ok := v.(json.RawMessage); ok {
		encoded, err = jsonValue(raw)
	} else if plan := structPlan(v); plan != nil { // which writes nil slices and maps as empty
		held := reflect.New(plan.t).Elem()
		held.Set(reflect.Indirect(reflect.ValueOf(v)))
		encoded, err = plan.append(make([]byte, 0, 64), held, 0)
	} else {
		encoded, err = jsonMarshal(v)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("mcp: encoding %s: %w", what, err)
	case jsonAbsent(encoded):
		return nil, nil
	case !jsonIs(encoded, '{'):
		return nil, fmt.Errorf("mcp: %s must encode to a JSON object, and a %T does not", what, v)
	}
	return encoded, nil
}

// structPlan returns the plan for encoding v if that is a struct, or points to
// one, and has a schema.
func structPlan(v any) *schemaPlan {
	value := reflect.Indirect(reflect.ValueOf(v))
	if value.Kind() != reflect.Struct {
		return nil
	}
	enc, _ := newSchemaEncoder(value.Type(), schemaOptions{}) // else encoding/json will do
	return valueOf(enc).plan
}

// do runs a request through its rounds, and lets its callbacks finish.
func (c *Client) do(ctx context.Context, o *outgoing) ([]byte, error) {
	heard, running := c.heard.Load(), c.callbacks.running()
	defer func() {
		if c.heard.Load() != heard {
			c.awaitCallbacks(ctx, running)
		}
	}()
	o.receiver, o.progress, o.level = c.ordinary, runsHandler(o.method), slog.Level(c.level.Load())
	for round := 0; ; round++ {
		result, err := c.roundTrip(ctx, o)
		if err != nil {
			return nil, err
		}
		if again, err := needsInput(result); !again {
			return result, err
		}
		if round == c.limits.Rounds {
			return nil, fmt.Errorf("mcp: %s: %s", o.method, errTooManyRounds(round).Message)
		}
		responses, err := c.answerAll(ctx, jsonGet(result, "inputRequests"))
		if err != nil {
			return nil, err
		}
		o.params = jsonSet(jsonSet(o.params, "inputResponses", responses), "requestState", jsonGet(result, "requestState"))
	}
}

// needsInput reads a result's type.
func needsInput(result []byte) (bool, error) {
	switch kind := jsonGet(result, "resultType"); {
	case kind == nil, string(kind) == `"complete"`:
		return false, nil
	case string(kind) == `"input_required"`:
		return true, nil
	default:
		return false, fmt.Errorf("mcp: the server sent a result of the unknown type %s", clip(string(kind)))
	}
}

// fetch does a request and decodes its result.
func fetch[R any](ctx context.Context, c *Client, method string, params []byte) (*R, error) {
	raw, err := c.do(ctx, &outgoing{method: method, params: params})
	if err != nil {
		return nil, err
	}
	result := new(R)
	if err := json.Unmarshal(raw, result); err != nil {
		return nil, fmt.Errorf("mcp: malformed result of %s: %w", method, err)
	}
	return result, nil
}

// namedParams returns the parameters that name a tool or a prompt.
func namedParams(name string, args any) ([]byte, error) {
	encoded, err := encodeObject("arguments", args)
	if encoded == nil {
		encoded = []byte("{}")
	}
	params := jsonAppendString(append(make([]byte, 0, len(name)+len(encoded)+32), `{"name":`...), name)
	return append(jsonAppendMember(params, "arguments", encoded), '}'), err
}

// A ToolError is a tool's own report of failure.
type ToolError struct {
	Tool   string
	Result *ToolResult
}

// Error returns what the tool said.
func (e *ToolError) Error() string {
	return fmt.Sprintf("mcp: tool %q failed: %s", e.Tool, e.Result.Text())
}

// Call calls a tool with args, which encode to a JSON object or are nil, and
// decodes its structured result, or else its text as JSON, into Out. A number
// decoded into an interface is a json.Number. A result marked as an error is a
// [*ToolError].
//
// If Out is string, it gets the text of any result; if struct{}, nothing. If it
// is [ToolResult] or a pointer to one, it gets the whole result, even one marked
// as an error.
func Call[Out any](ctx context.Context, c *Client, tool string, args any) (Out, error) {
	var out Out
	err := c.call(ctx, tool, args, &out)
	return out, err
}

func (c *Client) call(ctx context.Context, tool string, args, out any) error {
	params, err := namedParams(tool, args)
	if err != nil {
		return err
	}
	raw, err := c.do(ctx, &outgoing{method: methodCall, params: params})
	if err != nil {
		return err
	}
	var content, structured []byte
	var failed *ToolError
	for key, value := range jsonMembers(raw) {
		switch string(key) {
		case "content":
			content = value
		case "structuredContent":
			structured = value
		case "isError":
			if string(value) == "true" {
				failed = &ToolError{Tool: tool}
			}
		}
	}
	switch out.(type) {
	case *ToolResult, **ToolResult:
		err = json.Unmarshal(raw, out)
	default:
		if failed == nil {
			err = decodeToolValue(content, structured, out)
		} else if err = json.Unmarshal(raw, &failed.Result); err == nil {
			return failed
		}
	}
	if err != nil {
		return fmt.Errorf("mcp: decoding the result of tool %q as %v: %w", tool, reflect.TypeOf(out).Elem(), err)
	}
	return nil
}

func decodeToolValue(content, structured []byte, out any) error {
	if _, none := out.(*struct{}); none {
		return nil
	}
	text := func() string {
		var texts []string
		for block := range jsonElements(content) {
			if string(jsonGet(block, "type")) == `"text"` {
				texts = append(texts, jsonString(jsonGet(block, "text")))
			}
		}
		return strings.Join(texts, "\n")
	}
	if string(structured) == "null" && text() != "" && text() != "null" {
		structured = nil // as some servers write an absent field
	}
	// The session era carries a value that is not an object as {"result": value}.
	// That is what it is if the text has the bare value, or Out takes no object.
	t := reflect.TypeOf(out).Elem()
	if inner := jsonGet(structured, "result"); inner != nil && len(jsonSet(structured, "result", nil)) == len("{}") {
		for t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		takesObject := t.Kind() == reflect.Struct || t.Kind() == reflect.Map || t.Kind() == reflect.Interface || t == reflect.TypeFor[json.RawMessage]()
		if !takesObject && !jsonIs(inner, '{') || text() == string(inner) || jsonIs(inner, '"') && text() == jsonString(inner) {
			structured = inner
		}
	}
	dst := reflect.ValueOf(out).Elem()
	switch {
	case (isText(dst.Type()) && !jsonIs(structured, '"')) || dst.Type() == reflect.TypeFor[any]() && structured == nil:
		dst.Set(reflect.ValueOf(text()).Convert(dst.Type()))
		return nil
	case structured == nil:
		structured = []byte(text())
	}
	if !json.Valid(structured) {
		return fmt.Errorf("the text is not JSON: %q", clip(string(structured)))
	}
	dec := json.NewDecoder(bytes.NewReader(structured))
	dec.UseNumber()
	return dec.Decode(out)
}

// Tools lists the server's tools, following pages as far as it is ranged over.
func (c *Client) Tools(ctx context.Context) iter.Seq2[Tool, error] {
	return listAs[Tool](ctx, c, KindTool)
}

// Prompts lists the server's prompts, as [Client.Tools] does tools.
func (c *Client) Prompts(ctx context.Context) iter.Seq2[Prompt, error] {
	return listAs[Prompt](ctx, c, KindPrompt)
}

// Resources lists the server's resources, as [Client.Tools] does tools.
func (c *Client) Resources(ctx context.Context) iter.Seq2[Resource, error] {
	return listAs[Resource](ctx, c, KindResource)
}

// ResourceTemplates lists the server's templates, as [Client.Tools] does tools.
func (c *Client) ResourceTemplates(ctx context.Context) iter.Seq2[Resource, error] {
	return listAs[Resource](ctx, c, KindTemplate)
}

func listAs[T any](ctx context.Context, c *Client, kind Kind) iter.Seq2[T, error] {
	return func(yield func(T, error) bool) {
		for def, err := range c.list(ctx, kind, nil, nil) {
			var item T
			if err == nil {
				if err = json.Unmarshal(def, &item); err != nil {
					err = fmt.Errorf("mcp: malformed %v in the server's list: %w", kind, err)
				}
			}
			if !yield(item, err) || err != nil {
				return
			}
		}
	}
}

// maxPages ends a list whose cursors never do.
const maxPages = 10_000

// list yields definitions. A server that lacks the method has none.
func (c *Client) list(ctx context.Context, kind Kind, meta []byte, onPage func(result []byte)) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		var params []byte
		for seen := map[[sha256.Size]byte]bool{}; ; {
			result, err := c.do(ctx, &outgoing{method: kinds[kind].list, params: params, meta: meta})
			if err != nil {
				if params != nil || remoteCode(err) != CodeMethodNotFound {
					yield(nil, err)
				}
				return
			}
			if onPage != nil {
				onPage(result)
			}
			for def := range jsonElements(jsonGet(result, kinds[kind].field)) {
				if !yield(def, nil) {
					return
				}
			}
			cursor := jsonGet(result, "nextCursor")
			if !jsonIs(cursor, '"') {
				return
			}
			digest := sha256.Sum256(cursor) // the server chooses how long a cursor is
			if seen[digest] || len(seen) == maxPages {
				yield(nil, fmt.Errorf("mcp: the pages of %s do not end: a cursor repeats, or there are over %d", kinds[kind].list, maxPages))
				return
			}
			seen[digest], params = true, jsonSet(nil, "cursor", cursor)
		}
	}
}

// ReadResource reads a resource. If there is none, the error wraps fs.ErrNotExist.
func (c *Client) ReadResource(ctx context.Context, uri string) (*ResourceResult, error) {
	result, err := fetch[ResourceResult](ctx, c, methodRead, jsonSet(nil, "uri", jsonQuote(uri)))
	return result, markNotExist(err)
}

func markNotExist(err error) error {
	if e, ok := errorAs[remoteError](err); ok && isResourceNotFound(e.err) {
		return fmt.Errorf("%w: %w", err, fs.ErrNotExist)
	}
	return err
}

// GetPrompt renders a prompt.
func (c *Client) GetPrompt(ctx context.Context, name string, args map[string]string) (*PromptResult, error) {
	params, _ := namedParams(name, args) // strings alone
	return fetch[PromptResult](ctx, c, methodGetPrompt, params)
}

// Complete asks for the values that an argument could take. The kind is
// [KindPrompt], with the prompt's name, or [KindTemplate], with the URI template.
func (c *Client) Complete(ctx context.Context, kind Kind, name string, p CompleteParams) (*Completion, error) {
	if !kind.valid() || kind == KindTool {
		return nil, fmt.Errorf("mcp: a %v has nothing to complete", kind)
	}
	params := jsonSet(jsonSet(nil, "ref", completionRef(kind, name)), "argument", jsonSet(jsonSet(nil, "name", jsonQuote(p.Argument)), "value", jsonQuote(p.Value)))
	if len(p.Resolved) > 0 {
		resolved, _ := jsonMarshal(p.Resolved) // strings alone
		params = jsonSet(params, "context", jsonSet(nil, "arguments", resolved))
	}
	result, err := fetch[completeResult](ctx, c, methodComplete, params)
	if err != nil {
		return nil, err
	}
	return &result.Completion, nil
}

// Ping checks that the server answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.withLink(ctx, &outgoing{method: methodPing}, func(ctx context.Context, l *link) error {
		o := &outgoing{method: methodPing}
		if !l.revision.hasMethod(methodPing) {
			o.method = methodDiscover
		}
		_, err := l.request(ctx, o)
		return err
	})
}
