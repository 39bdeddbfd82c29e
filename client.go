package mcp

// This file is the Client and its calls, the same over every transport and in
// both eras. client_conn.go holds its connections.

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"iter"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A Transport opens connections to a server. Dial is called again to reconnect.
// Its context bounds the dialling only.
type Transport interface {
	Dial(context.Context) (Conn, error)
}

// A Client talks to one server, reconnecting when it must. Its methods may be
// called concurrently. Cancelling a call's context cancels it at the server.
type Client struct {
	transport   Transport
	opts        ClientOptions
	limits      *Limits
	log         *slog.Logger
	pacer       logPacer
	identity    []byte        // an Implementation
	declared    []byte        // its capabilities in the stateless era
	shared      *sharing      // or nil
	taskTimeout time.Duration // MaxTimeout, if the program has set it

	ctx        context.Context // ends, with the cause, when the client does
	cancel     context.CancelCauseFunc
	goroutines workGroup
	requests   workGroup // their countdowns, which end with ctx; never closed

	callbacks serialQueue   // runs those of the program
	heard     atomic.Int64  // how many reports and records have been queued there
	untied    questionClock // of questions that could belong to any call
	level     atomic.Int32  // a slog.Level

	skipProbe bool // the server dies of server/discover; for dial alone

	handlers   handlerSet
	onProgress callbackSet[Progress]
	onLog      callbackSet[LogRecord]

	mu          sync.Mutex
	link        *link         // the latest, perhaps dead
	dialErr     error         // why the last attempt to replace it failed
	dialled     chan struct{} // closed and replaced after each attempt
	roots       []Root
	toolHeaders map[string][]schemaHeader
	outputs     map[string]*schema      // by tool; nil if it has no output schema
	watches     map[string]*clientWatch // by URI; "" is that of the lists
}

// ClientOptions configure a [Client].
type ClientOptions struct {
	// Info is what the client calls itself.
	Info Implementation
	// Revision, if set, is the only one to speak. By default the client speaks
	// the newest that the server does.
	Revision string
	// Capabilities are declared besides those that follow from the next four
	// fields, and replace them by name: {"elicitation": {"form": {}, "url": {}}}
	// admits URL mode, and {"sampling": {"tools": {}}} tools.
	Capabilities Capabilities

	// Elicit shows a server's form to the user; without it, the server cannot ask.
	// Defaults fill what an accepted form lacks. Like the other answering functions
	// it may be called concurrently.
	Elicit func(context.Context, ElicitParams) (*ElicitResult, error)
	// Sample asks a model for the next message.
	Sample func(context.Context, SampleParams) (*SampleMessage, error)
	// Roots, if not nil, are the directories that a server may work in; see
	// [Client.SetRoots].
	Roots []Root
	// RootsFunc, if set, is asked for the roots instead.
	RootsFunc func(context.Context) ([]Root, error)

	// Timeout fails a request that has gone so long without progress, not
	// counting time spent on the server's questions. The default is 5 minutes.
	Timeout time.Duration
	// MaxTimeout fails a request whatever its progress. The default is an hour,
	// and no limit on the wait for a task.
	MaxTimeout time.Duration
	// Reconnect says how to replace a dead child or a lost connection. The
	// default is 10 retries; &Backoff{} is none.
	Reconnect *Backoff

	// Middleware wraps each call, read, prompt, completion and page of a list,
	// the first outermost. It runs once, however many rounds there are, and
	// results are json.RawMessage. A proxy's calls pass its server's instead.
	Middleware []Middleware
	// ValidateResults checks each structured result against its tool's output
	// schema, for which the client lists the tools.
	ValidateResults bool
	// Trace is as [ServerOptions.Trace], with no session.
	Trace func(sent bool, session string, message []byte)

	// Logger receives the client's own warnings. The default is slog.Default().
	Logger *slog.Logger
	Limits Limits
}

// ServerInfo is what a server said of itself, and the revision agreed with it.
type ServerInfo struct {
	Implementation
	Revision     string
	Capabilities Capabilities
	Instructions string
}

// Connect dials t and finds out which revision the server speaks. The context
// bounds the connecting only: the client lives until [Client.Close].
func Connect(ctx context.Context, t Transport, opts *ClientOptions) (*Client, error) {
	c, err := newClient(t, valueOf(opts))
	if err != nil {
		return nil, err
	}
	l, err := c.dial(ctx)
	if err != nil {
		c.cancel(ErrClosed)
		return nil, err
	}
	c.publish(l, nil)
	c.goroutines.spawn(func() { c.keepLinked(l) })
	return c, nil
}

func newClient(t Transport, o ClientOptions) (*Client, error) {
	if o.Revision != "" && !slices.Contains(revisions, o.Revision) {
		return nil, fmt.Errorf("mcp: ClientOptions.Revision is %q, which is not one of %v", o.Revision, revisions)
	}
	if err := cmp.Or(o.Capabilities.check("ClientOptions"), checkRoots("ClientOptions.Roots", o.Roots)); err != nil {
		return nil, fmt.Errorf("mcp: %w", err)
	}
	o.Info.Name = cmp.Or(o.Info.Name, "gomcp")
	o.Info.Version = cmp.Or(o.Info.Version, "0")
	o.Timeout = positiveOr(o.Timeout, 5*time.Minute)
	taskTimeout := o.MaxTimeout
	o.MaxTimeout = positiveOr(o.MaxTimeout, max(time.Hour, o.Timeout))
	c := &Client{
		transport: t, opts: o, limits: o.Limits.withDefaults(), log: cmp.Or(o.Logger, slog.Default()),
		dialled: make(chan struct{}), roots: slices.Clone(o.Roots), taskTimeout: taskTimeout,
		toolHeaders: map[string][]schemaHeader{}, outputs: map[string]*schema{}, watches: map[string]*clientWatch{},
	}
	c.identity = jsonOf(o.Info)
	c.ctx, c.cancel = context.WithCancelCause(unasked(withLimits(context.Background(), c.limits)))
	ended := c.ctx
	context.AfterFunc(ended, func() { c.requests.abort(context.Cause(ended)) })
	c.declared = c.capabilities(RevisionStateless)
	c.level.Store(int32(logOff))
	return c, nil
}

// warn logs what a server can bring about any number of times.
func (c *Client) warn(msg string, args ...any) {
	c.pacer.log(context.Background(), c.log, logKind{slog.LevelWarn, msg}, refusalBurst, args...)
}

type unaskedKey struct{}

// unasked marks the context of what a client does of its own accord, such as
// reconnecting, for which a user is not to be pestered to sign in.
func unasked(ctx context.Context) context.Context { return context.WithValue(ctx, unaskedKey{}, true) }

func isUnasked(ctx context.Context) bool { return ctx.Value(unaskedKey{}) != nil }

// Close fails the calls in progress and ends the connection, and a child
// process with it, within a few seconds. It does not wait for callbacks.
func (c *Client) Close() error {
	c.cancel(ErrClosed)
	<-c.goroutines.close()
	return nil
}

// Server describes the server as of the latest connection.
func (c *Client) Server() ServerInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil {
		return ServerInfo{}
	}
	return c.link.info
}

// Do sends any request and returns its result as it came, having answered the
// server's questions. Params encode to a JSON object or are nil, and may have a
// _meta of their own, such as for trace context.
func (c *Client) Do(ctx context.Context, method string, params any) (json.RawMessage, error) {
	o, err := newOutgoing(method, params)
	if err != nil {
		return nil, err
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

// send runs a request through its rounds, and lets its callbacks finish.
func (c *Client) send(ctx context.Context, o *outgoing) ([]byte, error) {
	heard, running := c.heard.Load(), c.callbacks.running()
	defer func() {
		if c.heard.Load() != heard {
			c.awaitCallbacks(ctx, running)
		}
	}()

	o.receiver = c
	o.progress = methodNamed(o.method).runsHandler
	o.level = slog.Level(c.level.Load())
	if o.awaits {
		wait := &taskWait{client: c, call: o}
		return wait.await(ctx, o.params)
	}
	for round := 0; ; round++ {
		result, err := c.roundTrip(ctx, o)
		if err != nil {
			return nil, err
		}
		if o.becameTask() {
			if learn := valueOf(o.options).OnTask; learn != nil {
				learn(jsonString(jsonGet(result, "taskId")))
			}
			wait := &taskWait{client: c, call: o}
			return wait.await(ctx, result)
		}
		if again, err := o.needsInput(); !again {
			return result, err
		}
		if round == c.limits.Rounds {
			return nil, fmt.Errorf("mcp: %s: %s", o.method, errTooManyRounds(round).Message)
		}
		responses, err := c.answerAll(ctx, c, jsonGet(result, "inputRequests"))
		if err != nil {
			return nil, err
		}
		if responses == nil && !sleep(ctx, Backoff{}.delay(round)) { // no questions means "not yet"
			return nil, contextError(ctx)
		}
		o.params = withAnswers(o.params, responses, jsonGet(result, "requestState"))
	}
}

// withAnswers returns the parameters of a request's next round.
func withAnswers(params, responses, state []byte) []byte {
	return jsonSet(jsonSet(params, "inputResponses", responses), "requestState", state)
}

// needsInput reads the type of the latest result.
func (o *outgoing) needsInput() (bool, error) {
	switch kind := o.resultType(); {
	case jsonAbsent(kind), string(kind) == `"complete"`:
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
// [*ToolError]. If the server makes the call a task, Call waits for that, reports
// its status as progress, and cancels it if the context ends.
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
	if c.opts.ValidateResults && !isErrorResult(json.RawMessage(raw)) {
		if err := c.checkResult(ctx, tool, jsonGet(raw, "structuredContent")); err != nil {
			return err
		}
	}
	return decodeToolResult(tool, raw, out)
}

// decodeToolResult decodes into out as Call says.
func decodeToolResult(tool string, raw []byte, out any) (err error) {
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

// decodeToolValue decodes a tool's structured result, or else its text, into out.
func decodeToolValue(content, structured []byte, out any) error {
	if _, none := out.(*struct{}); none {
		return nil
	}
	dst := reflect.ValueOf(out).Elem()
	structured = bareValue(structured, content, dst.Type())

	wantsText := isText(dst.Type()) && !jsonIs(structured, '"')
	takesAnything := dst.Type() == reflect.TypeFor[any]()
	if wantsText || (takesAnything && structured == nil) {
		dst.Set(reflect.ValueOf(textOf(content)).Convert(dst.Type()))
		return nil
	}
	if structured == nil {
		structured = []byte(textOf(content))
	}
	if !json.Valid(structured) {
		return fmt.Errorf("the text is not JSON: %q", clip(string(structured)))
	}
	dec := json.NewDecoder(bytes.NewReader(structured))
	dec.UseNumber()
	return dec.Decode(out)
}

// bareValue returns the value that a tool meant by its structured content, or
// nil for none. T is the type that will take it.
func bareValue(structured, content []byte, t reflect.Type) []byte {
	if string(structured) == "null" {
		if text := textOf(content); text != "" && text != "null" {
			return nil // as some servers write an absent field
		}
	}

	// The session era carries a value that is not an object as {"result": value}.
	// That is what it is if t takes no object, or the text has the bare value.
	inner := jsonGet(structured, "result")
	if inner == nil || len(jsonSet(structured, "result", nil)) > len("{}") {
		return structured
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	takesObject := t.Kind() == reflect.Struct || t.Kind() == reflect.Map || t.Kind() == reflect.Interface ||
		t == reflect.TypeFor[json.RawMessage]()
	if !takesObject && !jsonIs(inner, '{') {
		return inner
	}
	if text := textOf(content); text == string(inner) || text == jsonScalar(inner) {
		return inner
	}
	return structured
}

// textOf is ToolResult.Text on JSON.
func textOf(content []byte) string {
	var texts []string
	for block := range jsonElements(content) {
		if string(jsonGet(block, "type")) == `"text"` {
			texts = append(texts, jsonString(jsonGet(block, "text")))
		}
	}
	return strings.Join(texts, "\n")
}

// Tools lists the server's tools, following pages as far as it is ranged over.
// A malformed entry is logged and skipped.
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
			if err != nil {
				yield(item, err)
				return
			}
			err = json.Unmarshal(def, &item)
			if err == nil && !jsonIs(jsonGet(def, kinds[kind].key), '"') {
				err = fmt.Errorf("it has no %s", kinds[kind].key)
			}
			if err != nil {
				c.warn("skipped a malformed entry in the server's list", "kind", kind.String(), "error", err)
			} else if !yield(item, nil) {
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
		var firstPage [sha256.Size]byte
		seen := map[[sha256.Size]byte]bool{}
		for {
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
			defs, cursor := jsonGet(result, kinds[kind].field), jsonGet(result, "nextCursor")

			// Many servers end a list with an empty cursor. Only the stateless era
			// says that it is one, and even there it may lead back to the start.
			if params == nil && jsonIs(cursor, '"') {
				firstPage = sha256.Sum256(defs)
			} else if string(params) == `{"cursor":""}` && sha256.Sum256(defs) == firstPage {
				return
			}
			if string(cursor) == `""` && !revision(c.Server().Revision).stateless() {
				cursor = nil
			}

			for def := range jsonElements(defs) {
				if !yield(def, nil) {
					return
				}
			}
			if !jsonIs(cursor, '"') {
				return
			}
			digest := sha256.Sum256(cursor) // the server chooses how long a cursor is
			if seen[digest] || len(seen) == maxPages {
				yield(nil, fmt.Errorf("mcp: the pages of %s do not end: a cursor repeats, or there are over %d", kinds[kind].list, maxPages))
				return
			}
			seen[digest] = true
			params = jsonSet(nil, "cursor", cursor)
		}
	}
}

// ReadResource reads a resource. If there is none, the error wraps fs.ErrNotExist.
func (c *Client) ReadResource(ctx context.Context, uri string) (*ResourceResult, error) {
	result, err := fetch[ResourceResult](ctx, c, methodRead, jsonOf(uriParams{uri}))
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

type completeRequest struct {
	Ref      json.RawMessage `json:"ref"`
	Argument struct {
		Name  string `json:"name"`
		Value string `json:"value"`
	} `json:"argument"`
	Context struct {
		Arguments map[string]string `json:"arguments"`
	} `json:"context,omitzero"`
}

// Complete asks for the values that an argument could take. The kind is
// [KindPrompt], with the prompt's name, or [KindTemplate], with the URI template.
func (c *Client) Complete(ctx context.Context, kind Kind, name string, p CompleteParams) (*Completion, error) {
	if !kind.valid() || kind == KindTool {
		return nil, fmt.Errorf("mcp: a %v has nothing to complete", kind)
	}
	params := completeRequest{Ref: completionRef(kind, name)}
	params.Argument.Name = p.Argument
	params.Argument.Value = p.Value
	if len(p.Resolved) > 0 {
		params.Context.Arguments = p.Resolved
	}
	result, err := fetch[completeResult](ctx, c, methodComplete, jsonOf(params))
	if err != nil {
		return nil, err
	}
	return &result.Completion, nil
}

// Ping checks that the server answers.
func (c *Client) Ping(ctx context.Context) error {
	return c.withLink(ctx, &outgoing{method: methodPing}, func(ctx context.Context, l *link) error {
		o := &outgoing{method: methodPing}
		if l.revision.stateless() {
			o.method = methodDiscover
		}
		_, err := l.request(ctx, o)
		return err
	})
}
