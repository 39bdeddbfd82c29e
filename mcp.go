// Package mcp is a server, a client and a gateway for the Model Context Protocol,
// by which an AI application calls tools in other programs. It needs only the
// standard library.
//
// # A server
//
// A Go function becomes a tool, and its types become the JSON Schemas:
//
//	type stockArgs struct {
//		SKU   string `json:"sku" description:"Product SKU code." pattern:"^[A-Z0-9-]+$"`
//		Depot string `json:"depot,omitempty" enum:"north,south" default:"north"`
//	}
//
//	s := mcp.NewServer("inventory", "1.0.0", nil)
//	err := mcp.AddTool(s, mcp.Tool{Name: "check_stock", Description: "Check the stock level of a SKU."},
//		func(ctx context.Context, in stockArgs) (int, error) { return 42, nil })
//
//	err = s.ServeStdio(ctx) // as the application's child process, or on a network:
//	err = http.ListenAndServe("127.0.0.1:8080", s.HTTPHandler(nil))
//
// [AddResource] adds data under a URI, and [AddPrompt] a message template that the
// user picks. Tools, resources and prompts are a server's entries, and their
// functions are handlers. [Server.Register] adds a type's methods, described by
// their doc comments. Every options pointer in the package may be nil.
//
// # A client
//
//	c, err := mcp.Connect(ctx, mcp.URL("http://127.0.0.1:8080/mcp"), nil)
//	defer c.Close()
//	n, err := mcp.Call[int](ctx, c, "check_stock", stockArgs{SKU: "A-1"})
//
// The transport is [URL], [Command] for a child process, or [InProcess] for tests,
// in which [Answers] plays the user. The client replaces a lost connection. It
// never repeats a call that may have run: that fails with [ErrInterrupted].
//
// # Inside a handler
//
// Handlers run concurrently. The client whose request is running is the caller.
// The context ends when the caller cancels, and leads back to it: [BindingFrom]
// says who it is, and [ReportProgress] and [Logger] send to it.
//
// A tool's error is a result that the model reads, and that [Call] returns as a
// [*ToolError]. To fail the request itself, return an [*Error]. A panic is an
// internal error, whose stack goes to the server's log.
//
// [Server.Use] wraps every request, and the Add functions take [Middleware] for
// one entry, such as [Timeout]. [Server.Lifespan] opens what the handlers need
// before the first request, and [Server.Shutdown] closes it after the last.
//
// # Questions to the caller
//
// [Elicit] and [Ask] put a question to the user, [Sample] to the client's model,
// and [Roots] to the client. They do not wait. The first time they return
// [ErrInputRequired], which the handler must return, and the questions go out
// together as one round. When the answers are in, the handler and its middleware
// run again from the top, and the same call returns the answer:
//
//	agreed, err := mcp.Elicit[bool](ctx, "confirm", "Reserve 500 units?")
//	if err != nil {
//		return "", err
//	}
//
// So do what must happen once after the last question, or in [Remember]. With the
// middleware [Blocking], questions do wait and the handler runs once.
//
// # Long jobs
//
// The middleware [Task] makes a call a task, which goes on in the background while
// its caller polls. A client that has no tasks just waits, and [Call] waits for
// either. [TaskDir] and [TaskDB] let tasks outlive the process.
//
// # Sessions and state
//
// A revision is a version of the protocol, named by its date. In those up to
// 2025-11-25, the session era, a client opens a session that the server keeps. In
// 2026-07-28, the stateless era, each request stands alone. A server speaks all
// five, a client finds the newest that its server has, and results are adapted to
// the caller. So a handler need not know, unless it keeps a [SessionValue].
//
// Entries may be added and removed at any time, and clients that listen are told.
// [Server.Update] makes several changes in one step.
//
// # A gateway
//
// [Proxy] makes a [*Server] of another MCP server, called its upstream, and
// [OpenAPI] makes one of a REST API. [Server.Mount] joins servers, and [Search]
// shortens a list of tools that is too long for a model.
//
//	files, err := mcp.Proxy(ctx, mcp.Command("npx", "-y", "@modelcontextprotocol/server-filesystem", dir), nil)
//	err = s.Mount("files_", files, nil)
//	defer s.Shutdown(ctx) // which ends the child
//
// # On a network
//
// [Server.HTTPHandler] refuses foreign hosts and origins until [HTTPOptions] allow
// them. Its Authenticate function finds the user behind a request, a [Principal],
// and a [Guard] decides what each one sees and may use. [OAuth] signs a client in.
// [Limits] bound what any peer can cost. Replicas, which are copies of a server
// behind a load balancer, need the same [ServerOptions.StateKeys].
//
// A copy of the source builds without any of compose*, oauth*, search*, and
// openapi* with yaml*. The repository's docs directory has a guide, and in
// contributing.md a map of the files.
package mcp

// This file has the protocol's words, in the terms of the newest revision: peers
// and what they offer, results and their content, questions and their answers.
// A field named Meta is the protocol's _meta object, kept as it came.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// An Implementation names a client or a server. It is what the peer says of
// itself, so nothing should be decided by it.
type Implementation struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	WebsiteURL  string `json:"websiteUrl,omitempty"`
	Icons       []Icon `json:"icons,omitempty"`
}

// An Icon is an image that a host may show beside a name.
type Icon struct {
	Src      string   `json:"src"` // an https or data URI
	MIMEType string   `json:"mimeType,omitempty"`
	Sizes    []string `json:"sizes,omitempty"` // such as "48x48" or "any"
	Theme    string   `json:"theme,omitempty"` // "light" or "dark"
}

// Capabilities are the features that a client or a server declares, by name,
// each with its settings as a JSON object.
type Capabilities map[string]json.RawMessage

// Has reports whether a capability is declared, and within it the settings on
// the given path: Has("sampling", "tools"), Has("resources", "subscribe").
func (c Capabilities) Has(name string, path ...string) bool {
	value, _ := jsonValue(c[name])
	return declares(value, path...)
}

// denies reports whether a setting is given as false.
func (c Capabilities) denies(name, setting string) bool {
	value, _ := jsonValue(c[name])
	return string(jsonGet(value, setting)) == "false"
}

func (c Capabilities) check(options string) error {
	for name, settings := range c {
		if value, _ := jsonValue(settings); !jsonIs(value, '{') {
			return fmt.Errorf("%s.Capabilities[%q] is not a JSON object", options, name)
		}
	}
	return nil
}

// over returns the JSON object base with the capabilities, once checked, set in it.
func (c Capabilities) over(base []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		settings, _ := jsonValue(c[name])
		base = jsonSet(base, name, settings)
	}
	return base
}

// declares is Capabilities.Has on JSON.
func declares(capabilities []byte, path ...string) bool {
	value := jsonGet(capabilities, path...)
	return !jsonAbsent(value) && value[0] != 'f'
}

// A Kind is one of the sorts of thing that a server lists.
type Kind int

// The kinds. Tools and prompts are known by name, resources by URI, and
// templates by URI template.
const (
	KindTool Kind = iota + 1
	KindPrompt
	KindResource
	KindTemplate
)

// kinds gives the protocol's words for each Kind.
var kinds = [...]struct{ noun, capability, list, field, key string }{
	KindTool:     {"tool", "tools", "tools/list", "tools", "name"},
	KindPrompt:   {"prompt", "prompts", "prompts/list", "prompts", "name"},
	KindResource: {"resource", "resources", "resources/list", "resources", "uri"},
	KindTemplate: {"resource template", "resources", "resources/templates/list", "resourceTemplates", "uriTemplate"},
}

// String returns the kind in words, such as "resource template".
func (k Kind) String() string {
	if !k.valid() {
		return "unknown kind"
	}
	return kinds[k].noun
}

func (k Kind) valid() bool { return KindTool <= k && k <= KindTemplate }

// named reports whether entries of the kind are known by name, not by URI.
func (k Kind) named() bool { return k < KindResource }

// changeNote is the notification for a change in the kind's list.
func (k Kind) changeNote() string { return "notifications/" + kinds[k].capability + "/list_changed" }

// A Tool describes a function that a model can call.
type Tool struct {
	// Name is 1 to 128 letters, digits, "_", "-" and ".".
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
	// Description is for the model. In [AddTool], a Google, Sphinx or NumPy
	// section on parameters moves from here into the input schema.
	Description string `json:"description,omitempty"`
	// InputSchema and OutputSchema are JSON Schemas, 2020-12 or draft-07.
	// [AddTool] derives those that are nil from the function's types.
	InputSchema  json.RawMessage  `json:"inputSchema"`
	OutputSchema json.RawMessage  `json:"outputSchema,omitempty"`
	Annotations  *ToolAnnotations `json:"annotations,omitempty"`
	Icons        []Icon           `json:"icons,omitempty"`
	Meta         json.RawMessage  `json:"_meta,omitempty"`
}

// ToolAnnotations are hints about what a tool does. Where one is nil, hosts
// assume the worst: that the tool writes, destroys, is not idempotent and
// reaches the outside world.
type ToolAnnotations struct {
	Title           string `json:"title,omitempty"`
	ReadOnlyHint    *bool  `json:"readOnlyHint,omitempty"`
	DestructiveHint *bool  `json:"destructiveHint,omitempty"`
	IdempotentHint  *bool  `json:"idempotentHint,omitempty"`
	OpenWorldHint   *bool  `json:"openWorldHint,omitempty"`
}

// A Resource describes data that a client can read: one address if it has a
// URI, and a family of them if it has a URITemplate (RFC 6570).
type Resource struct {
	// URI is absolute. [AddResource] takes one with braces for a template.
	URI         string `json:"uri,omitempty"`
	URITemplate string `json:"uriTemplate,omitempty"`
	// Name defaults to the URI or template.
	Name        string          `json:"name"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	MIMEType    string          `json:"mimeType,omitempty"`
	Size        *int64          `json:"size,omitempty"` // in bytes
	Annotations *Annotations    `json:"annotations,omitempty"`
	Icons       []Icon          `json:"icons,omitempty"`
	Meta        json.RawMessage `json:"_meta,omitempty"`

	// Cache is the hint sent with each read, unless the result has its own.
	Cache CacheHint `json:"-"`
	// Complete suggests values for a template's variables, as [Prompt.Complete] does.
	Complete func(context.Context, CompleteParams) ([]string, error) `json:"-"`
	// List, if set, has a template's resources listed after the server's others,
	// one page at a time. The first cursor is empty, and so is the next after
	// the last page. Later ones come back through the client, so treat them as
	// input. Guards and filters judge the template, and not each resource.
	List func(ctx context.Context, cursor string) (page []Resource, next string, err error) `json:"-"`
}

// Expand returns the URI that a template gives for the variables, each of which
// is a string or a []string. For a resource that is no template, it is the URI.
func (r Resource) Expand(variables map[string]any) (string, error) {
	if r.URITemplate == "" && !strings.Contains(r.URI, "{") {
		return r.URI, nil
	}
	t, err := parseURITemplate(cmp.Or(r.URITemplate, r.URI))
	if err != nil {
		return "", err
	}
	return t.expand(variables)
}

// A CacheHint says how clients may reuse a list or a read. The zero value
// allows no reuse.
type CacheHint struct {
	TTL time.Duration
	// Public lets a cache serve the result to other users. It has no effect
	// where a guard or a question to the caller had a part in the result.
	Public bool
}

// A Prompt describes a template for messages that a user can pick.
type Prompt struct {
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
	// Description may describe the arguments too, as a [Tool]'s does.
	Description string `json:"description,omitempty"`
	// Arguments, if nil, are derived by [AddPrompt] from the function's input.
	Arguments []PromptArgument `json:"arguments,omitempty"`
	Icons     []Icon           `json:"icons,omitempty"`
	Meta      json.RawMessage  `json:"_meta,omitempty"`

	// Complete suggests values for an argument; the first 100 are sent. If it
	// is nil, an argument with an enum completes from that.
	Complete func(context.Context, CompleteParams) ([]string, error) `json:"-"`
}

// A PromptArgument describes one argument of a [Prompt].
type PromptArgument struct {
	Name        string `json:"name"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Required    bool   `json:"required,omitempty"`
}

// CompleteParams ask for the values that an argument of a prompt, or a
// variable of a resource template, could take.
type CompleteParams struct {
	Argument string            // its name
	Value    string            // what has been typed so far
	Resolved map[string]string // the other arguments, as far as they are known
}

// A Completion lists suggested values.
type Completion struct {
	Values  []string `json:"values"`
	Total   int      `json:"total,omitempty"` // how many there are in all, if known
	HasMore bool     `json:"hasMore,omitempty"`
}

// Content is one block of a result or a message. Type says which fields apply.
type Content struct {
	// Type is "text", "image", "audio", "resource" or "resource_link", and in
	// sampling also "tool_use" or "tool_result".
	Type string `json:"type"`

	Text     string            `json:"text,omitempty"`     // text
	Data     []byte            `json:"data,omitempty"`     // image, audio
	MIMEType string            `json:"mimeType,omitempty"` // image, audio, resource_link
	Resource *ResourceContents `json:"resource,omitempty"` // resource

	// A resource_link has these, as a [Resource] does. Name is also the tool
	// of a tool_use.
	URI         string `json:"uri,omitempty"`
	Name        string `json:"name,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Size        *int64 `json:"size,omitempty"`
	Icons       []Icon `json:"icons,omitempty"`

	// A tool_use has an ID and the tool's arguments.
	ID    string          `json:"id,omitempty"`
	Input json.RawMessage `json:"input,omitempty"`

	// A tool_result answers a tool_use with the fields of a [ToolResult].
	ToolUseID         string          `json:"toolUseId,omitempty"`
	Content           []Content       `json:"content,omitempty"`
	StructuredContent json.RawMessage `json:"structuredContent,omitempty"`
	IsError           bool            `json:"isError,omitempty"`

	Annotations *Annotations    `json:"annotations,omitempty"`
	Meta        json.RawMessage `json:"_meta,omitempty"`
}

// Text returns a block of text.
func Text(text string) Content { return Content{Type: "text", Text: text} }

// MarshalJSON writes the fields that the block's type requires even when they
// are empty.
func (c Content) MarshalJSON() ([]byte, error) { return c.appendJSON(nil) }

func (c *Content) appendJSON(dst []byte) ([]byte, error) {
	if c.Type == "text" && c.Annotations == nil && c.Meta == nil {
		return append(jsonAppendString(append(dst, `{"type":"text","text":`...), c.Text), '}'), nil
	}
	type plain Content
	block, err := jsonMarshal((*plain)(c))
	if err != nil {
		return nil, err
	}
	dst = append(dst, block[:len(block)-1]...)
	media := c.Type == "image" || c.Type == "audio"
	switch {
	case c.Type == "", media && c.MIMEType == "", c.Type == "resource" && c.Resource == nil, c.Type == "resource_link" && c.URI == "":
		return nil, fmt.Errorf("content of type %q is incomplete: it needs a Type, and the MIMEType, Resource or URI that goes with it", c.Type)
	case c.Type == "text" && c.Text == "":
		dst = append(dst, `,"text":""`...)
	case media && len(c.Data) == 0:
		dst = append(dst, `,"data":""`...)
	case c.Type == "resource_link" && c.Name == "":
		dst = jsonAppendString(append(dst, `,"name":`...), c.URI)
	case c.Type == "tool_use" && len(c.Input) == 0:
		dst = append(dst, `,"input":{}`...)
	case c.Type == "tool_result" && len(c.Content) == 0:
		dst = append(dst, `,"content":[]`...)
	}
	return append(dst, '}'), nil
}

// Annotations tell a host how to use content or a resource.
type Annotations struct {
	Audience     []string `json:"audience,omitempty"`     // "user", "assistant"
	Priority     *float64 `json:"priority,omitempty"`     // from 0 to 1
	LastModified string   `json:"lastModified,omitempty"` // ISO 8601
}

// A ToolResult is what a tool call returns.
type ToolResult struct {
	Content []Content `json:"content"`
	// StructuredContent is any JSON value. Clients of revisions that allow
	// only objects get other values as {"result": value}.
	StructuredContent json.RawMessage `json:"structuredContent,omitempty"`
	// IsError marks a failure that the model should see.
	IsError bool            `json:"isError,omitempty"`
	Meta    json.RawMessage `json:"_meta,omitempty"`
}

// Text returns the result's text blocks, one to a line.
func (r *ToolResult) Text() string {
	var texts []string
	for _, c := range r.Content {
		if c.Type == "text" {
			texts = append(texts, c.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// textResult returns a result of one block of text, in one allocation.
func textResult(text string, structured []byte) *ToolResult {
	both := new(struct {
		result ToolResult
		block  [1]Content
	})
	both.block[0].Type, both.block[0].Text = "text", text
	both.result.Content, both.result.StructuredContent = both.block[:], structured
	return &both.result
}

// appendFields opens the result's object, and returns its _meta apart.
func (r *ToolResult) appendFields(dst []byte) (_, meta []byte, err error) {
	structured, err := jsonValue(r.StructuredContent)
	if err != nil {
		return nil, nil, fmt.Errorf("StructuredContent: %w", err)
	}
	if meta, err = jsonValue(r.Meta); err != nil {
		return nil, nil, fmt.Errorf("the result's Meta: %w", err)
	}
	dst = append(dst, `{"content":[`...)
	for i := range r.Content {
		if dst, err = r.Content[i].appendJSON(jsonAppendComma(dst)); err != nil {
			return nil, nil, err
		}
	}
	dst = append(dst, ']')
	if structured != nil {
		dst = append(append(dst, `,"structuredContent":`...), structured...)
	}
	if r.IsError {
		dst = append(dst, `,"isError":true`...)
	}
	return dst, meta, nil
}

// ResourceContents is the data at one URI: binary if Blob is not nil, else text.
type ResourceContents struct {
	URI      string          `json:"uri"`
	MIMEType string          `json:"mimeType,omitempty"`
	Text     string          `json:"text,omitempty"`
	Blob     []byte          `json:"blob,omitzero"`
	Meta     json.RawMessage `json:"_meta,omitempty"`
}

// MarshalJSON writes empty text as such.
func (c ResourceContents) MarshalJSON() ([]byte, error) {
	type plain ResourceContents
	data, err := jsonMarshal(plain(c))
	if err == nil && c.Text == "" && c.Blob == nil {
		data = jsonSet(data, "text", []byte(`""`))
	}
	return data, err
}

// A ResourceResult is what reading a resource returns.
type ResourceResult struct {
	Contents []ResourceContents `json:"contents"`
	// TTLMillis and CacheScope ("public" or "private") are the [CacheHint].
	TTLMillis  int64           `json:"ttlMs,omitempty"`
	CacheScope string          `json:"cacheScope,omitempty"`
	Meta       json.RawMessage `json:"_meta,omitempty"`
}

// A PromptResult is a prompt with its arguments filled in.
type PromptResult struct {
	Description string          `json:"description,omitempty"`
	Messages    []PromptMessage `json:"messages"`
	Meta        json.RawMessage `json:"_meta,omitempty"`
}

// A PromptMessage is one turn of a prompt.
type PromptMessage struct {
	Role    string  `json:"role"` // "user", the default, or "assistant"
	Content Content `json:"content"`
}

// ElicitParams ask the user to fill in a form or, if URL is set, to visit a
// page. Secrets must never be asked for in a form.
type ElicitParams struct {
	Message string `json:"message"`
	// Schema describes the form: an object whose properties are strings,
	// numbers, booleans or lists of choices.
	Schema json.RawMessage `json:"requestedSchema,omitempty"`
	URL    string          `json:"url,omitempty"`
	Meta   json.RawMessage `json:"_meta,omitempty"`
}

// MarshalJSON adds the mode that goes with a URL.
func (p ElicitParams) MarshalJSON() ([]byte, error) {
	type plain ElicitParams
	data, err := jsonMarshal(plain(p))
	if err == nil && p.URL != "" {
		data = jsonSet(data, "mode", []byte(`"url"`))
	}
	return data, err
}

// An ElicitResult is the user's answer.
type ElicitResult struct {
	Action  string          `json:"action"`            // "accept", "decline" or "cancel"
	Content json.RawMessage `json:"content,omitempty"` // an accepted form's values
	Meta    json.RawMessage `json:"_meta,omitempty"`
}

// SampleParams ask the client's model for the next message. Messages and
// MaxTokens are required.
type SampleParams struct {
	Messages      []SampleMessage `json:"messages"`
	MaxTokens     int             `json:"maxTokens"`
	SystemPrompt  string          `json:"systemPrompt,omitempty"`
	Temperature   *float64        `json:"temperature,omitempty"`
	StopSequences []string        `json:"stopSequences,omitempty"`
	// Tools are offered to the model, which answers with tool_use content.
	Tools []Tool `json:"tools,omitempty"`
	// ToolChoice, such as {"mode": "required"}, and ModelPreferences, such as
	// {"hints": [{"name": "small"}], "speedPriority": 0.8}, are the protocol's objects.
	ToolChoice       json.RawMessage `json:"toolChoice,omitempty"`
	ModelPreferences json.RawMessage `json:"modelPreferences,omitempty"`
	IncludeContext   string          `json:"includeContext,omitempty"`
	Metadata         json.RawMessage `json:"metadata,omitempty"` // for the model's provider
	Meta             json.RawMessage `json:"_meta,omitempty"`
}

// A SampleMessage is one turn of a conversation with a model. Model and
// StopReason are set in the turn that the model produced.
type SampleMessage struct {
	Role       string          `json:"role"` // "user" or "assistant"
	Content    []Content       `json:"content"`
	Model      string          `json:"model,omitempty"`
	StopReason string          `json:"stopReason,omitempty"` // such as "endTurn", "maxTokens" or "toolUse"
	Meta       json.RawMessage `json:"_meta,omitempty"`
}

// MarshalJSON writes a single block without a list, as every revision allows.
func (m SampleMessage) MarshalJSON() ([]byte, error) {
	type plain SampleMessage
	if m.Content == nil {
		m.Content = []Content{Text("")}
	}
	data, err := jsonMarshal(plain(m))
	if err == nil && len(m.Content) == 1 {
		list := jsonGet(data, "content")
		data = jsonSet(data, "content", list[1:len(list)-1])
	}
	return data, err
}

// UnmarshalJSON reads content that is one block or a list of them.
func (m *SampleMessage) UnmarshalJSON(data []byte) error {
	type plain SampleMessage
	data, err := jsonValue(data)
	if err != nil {
		return err
	}
	if block := jsonGet(data, "content"); jsonIs(block, '{') {
		data = jsonSet(data, "content", []byte("["+string(block)+"]"))
	}
	return json.Unmarshal(data, (*plain)(m))
}

// A Root is a directory or file that the client invites the server to work in.
type Root struct {
	URI  string          `json:"uri"` // a file URI
	Name string          `json:"name,omitempty"`
	Meta json.RawMessage `json:"_meta,omitempty"`
}
