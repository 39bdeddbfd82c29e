package mcp

// This file is how a handler asks its caller. An ask either finds its answer in
// the invocation's state (ask_state.go) or records its question there; the
// invocation gets the answers and runs the handler again.

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"reflect"
	"slices"
)

var (
	// ErrInputRequired comes from [Elicit] and its kin while a question has no
	// answer yet. The handler must return it, which it may wrap or join, and runs
	// again when the answers are in.
	ErrInputRequired = errors.New("mcp: input required")
	// ErrMissingCapability is in the error from a question that the caller cannot
	// answer, such as [Elicit] to a client without [ClientOptions.Elicit]. A handler
	// may do without, or return the error to tell the caller what it lacks.
	ErrMissingCapability = errors.New("mcp: the client lacks a capability")
	// ErrDeclined comes from [Elicit] when the user said no.
	ErrDeclined = errors.New("mcp: the user declined")
	// ErrCancelled comes from [Elicit] when the user dismissed the question.
	ErrCancelled = errors.New("mcp: the user cancelled")
)

// Elicit asks the user to fill in a form, and returns what they entered.
//
// It does not wait, unless the handler is within [Blocking]. The first time, it
// returns [ErrInputRequired], which the handler must return. The questions asked
// by then go out together, and the handler runs again from the top with their
// answers. So work that must not be repeated belongs after the last question, or
// in [Remember]. A question whose text or form has changed by then is asked
// again, and the third change fails the call.
//
// The key names the question within the call, so in a loop it must vary. T is a
// struct of strings, numbers, booleans and slices with an enum, tagged as for
// [AddTool], or a single such value, as in Elicit[bool], which the form calls
// "value". A refusal is [ErrDeclined] or [ErrCancelled].
//
// An answer is whatever the client sends, even unasked: it is validated, and it
// is not authorization.
func Elicit[T any](ctx context.Context, key, message string) (T, error) {
	var value T
	err := elicit(ctx, key, message, reflect.ValueOf(&value).Elem())
	return value, err
}

func elicit(ctx context.Context, key, message string, dst reflect.Value) error {
	t := dst.Type()
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	form := dst
	single := t.Kind() != reflect.Struct || marshalsItself(t)
	if single {
		form = reflect.New(reflect.StructOf([]reflect.StructField{{Name: "Value", Type: dst.Type(), Tag: `json:"value"`}})).Elem()
	}
	dec, err := newSchemaDecoder(form.Type(), nil, schemaOptions{ignoreUnknown: true})
	if err != nil {
		return fmt.Errorf("mcp: form %q: %w", key, err)
	}
	result, err := askUser(ctx, key, ElicitParams{Message: message, Schema: dec.published}, dec, form)
	switch {
	case err != nil:
		return err
	case result.Action == "decline":
		return ErrDeclined
	case result.Action == "cancel":
		return ErrCancelled
	case single:
		dst.Set(form.Field(0))
	}
	return nil
}

// Ask is [Elicit] for a form whose schema is known only at run time, or for an
// invitation to visit a URL. A refusal is not an error here: see the result's
// Action. An invitation gets its id by itself, where the revision has one, and
// the client is not told when the visit is complete.
func Ask(ctx context.Context, key string, p ElicitParams) (*ElicitResult, error) {
	if p.URL != "" {
		if u, err := url.Parse(p.URL); err != nil || !u.IsAbs() || len(p.Schema) > 0 {
			return nil, fmt.Errorf("mcp: question %q needs either an absolute URL or a schema", key)
		}
		return askUser(ctx, key, p, nil, reflect.Value{})
	}
	if len(p.Schema) == 0 {
		p.Schema = []byte(emptyForm)
	}
	var content json.RawMessage
	dec, err := newSchemaDecoder(reflect.TypeOf(content), p.Schema, schemaOptions{})
	if err != nil {
		return nil, fmt.Errorf("mcp: form %q: %w", key, err)
	}
	p.Schema = dec.published
	result, err := askUser(ctx, key, p, dec, reflect.ValueOf(&content).Elem())
	if err == nil {
		result.Content = content
	}
	return result, err
}

// askUser asks, and decodes an accepted form into dst.
func askUser(ctx context.Context, key string, p ElicitParams, dec *schemaDecoder, dst reflect.Value) (*ElicitResult, error) {
	for name, property := range jsonMembers(jsonGet(p.Schema, "properties")) {
		switch kind := jsonString(jsonGet(property, "type")); {
		case kind == "string", kind == "number", kind == "integer", kind == "boolean":
		case kind == "array" && (jsonGet(property, "items", "enum") != nil || jsonGet(property, "items", "anyOf") != nil):
		default:
			return nil, fmt.Errorf("mcp: form %q: field %q is not a string, a number, a boolean or a list of choices", key, name)
		}
	}
	return ask(ctx, key, methodElicit, p, func(r *ElicitResult) error {
		switch {
		case r.Action == "accept" && dec != nil:
			return dec.decode(r.Content, dst)
		case r.Action == "accept", r.Action == "decline", r.Action == "cancel":
			return nil
		}
		return errors.New(`the action must be "accept", "decline" or "cancel"`)
	})
}

// Sample returns the next message from the client's model. As with [Elicit], the
// handler runs a second time to get it. A message's role defaults to "user". One that uses
// tools must be followed by one that holds their results and nothing else.
func Sample(ctx context.Context, key string, p SampleParams) (*SampleMessage, error) {
	if len(p.Messages) == 0 || p.MaxTokens <= 0 {
		return nil, fmt.Errorf("mcp: question %q needs Messages and MaxTokens", key)
	}
	p.Messages, p.Tools = slices.Clone(p.Messages), slices.Clone(p.Tools)
	if err := completeConversation(p.Messages); err != nil {
		return nil, fmt.Errorf("mcp: question %q: %w", key, err)
	}
	for i := range p.Tools {
		if len(p.Tools[i].InputSchema) == 0 {
			p.Tools[i].InputSchema = []byte(`{"type":"object","properties":{}}`)
		}
	}
	return ask(ctx, key, methodSample, p, func(m *SampleMessage) error {
		hasRole := m.Role == "assistant" || m.Role == "user"
		if !hasRole || m.Content == nil {
			return errors.New("a message needs a role and content")
		}
		return nil
	})
}

// completeConversation fills in roles, and checks that tool uses and results pair up.
func completeConversation(messages []SampleMessage) error {
	var due []string
	for i := range messages {
		m := &messages[i]
		var uses, results []string
		for _, c := range m.Content {
			if c.Type == "tool_use" {
				uses = append(uses, c.ID)
			} else if c.Type == "tool_result" {
				results = append(results, c.ToolUseID)
			}
		}
		slices.Sort(uses)
		slices.Sort(results)
		m.Role = cmp.Or(m.Role, "user")
		holdsMore := due != nil && len(m.Content) != len(due)
		switch {
		case m.Role != "user" && m.Role != "assistant":
			return fmt.Errorf(`Messages[%d].Role is %q, not "user" or "assistant"`, i, m.Role)
		case !slices.Equal(results, due) || holdsMore:
			return fmt.Errorf("Messages[%d].Content must hold tool results for exactly the uses before it, %q, and then nothing else", i, due)
		}
		due = uses
	}
	if due != nil {
		return fmt.Errorf("the tool uses %q have no results", due)
	}
	return nil
}

// Roots returns the directories that the client allows. As with [Elicit], the
// handler runs a second time to get them.
func Roots(ctx context.Context, key string) ([]Root, error) {
	result, err := ask(ctx, key, methodRoots, struct{}{}, func(r *rootsResult) error {
		if r.Roots == nil || slices.ContainsFunc(r.Roots, func(r Root) bool { return r.URI == "" }) {
			return errors.New("expected a list of roots, each with a URI")
		}
		return nil
	})
	return valueOf(result).Roots, err
}

type rootsResult struct {
	Roots []Root `json:"roots"`
}

// ask returns the answer to a question if it is in and passes check.
func ask[R any](ctx context.Context, key, method string, p any, check func(*R) error) (*R, error) {
	inv, err := askingInvocation(ctx)
	if err != nil {
		return nil, err
	}
	params, err := jsonMarshal(p)
	if err != nil {
		return nil, fmt.Errorf("mcp: question %q: %w", key, err)
	}
	for {
		answer, err := inv.askFrom(ctx, key, question{method, params})
		if err != nil {
			return nil, err
		}
		result := new(R)
		if err = json.Unmarshal(answer, result); err == nil {
			err = check(result)
		}
		if err == nil {
			return result, nil
		}
		if !inv.inTask() {
			return nil, inv.asks().refuse(key, err)
		}
		// A task has too much behind it to fail for that, so it asks again.
		inv.asks().forget(key)
		_ = inv.line.notify(noteProgress, jsonOf(Progress{Message: fmt.Sprintf("invalid answer to %q: %v", key, err)})) // it cannot fail
	}
}

// askFrom asks in the way that ctx calls for: by waiting, or by replay.
func (inv *invocation) askFrom(ctx context.Context, key string, q question) ([]byte, error) {
	if b := blockingFrom(ctx); b != nil {
		return b.ask(ctx, key, q)
	}
	if inv.asks().countUse(key) == 2 {
		const mistake = "the handler asked twice under one key in one run; give each question its own key, or use Blocking"
		inv.logFailure(slog.LevelWarn, mistake, "key", key)
	}
	return inv.ask(key, q)
}

func askingInvocation(ctx context.Context) (*invocation, error) {
	inv := invocationFrom(ctx)
	if inv == nil || !methodNamed(inv.req.Method).runsHandler {
		return nil, errors.New("mcp: only a tool call, a read or a prompt can ask or remember; to test a handler, call it through InProcess")
	}
	return inv, nil
}

// Remember calls fn and keeps its result, so that when the handler runs again
// after a question, it gets that result without calling fn. Errors are not kept.
// In a task it returns once the result is in the store.
//
// The key names the work within the call, so in a loop it must vary. A client
// can send its answers twice, and fn then runs twice. The value passes through
// JSON and, encrypted, through a client that has no session. A type that would
// lose data in JSON, such as one with unexported fields, is refused.
func Remember[T any](ctx context.Context, key string, fn func() (T, error)) (T, error) {
	var value T
	err := remember(ctx, key, &value, func() (any, error) {
		result, err := fn()
		return &result, err
	})
	return value, err
}

func remember(ctx context.Context, key string, dst any, fn func() (any, error)) error {
	inv, err := askingInvocation(ctx)
	if err != nil {
		return err
	}
	if err := checkLossless(reflect.TypeOf(dst), map[reflect.Type]bool{}); err != nil {
		return fmt.Errorf("mcp: cannot remember %q: %w", key, err)
	}
	data := inv.asks().recall(key, nil)
	if data == nil {
		value, err := fn()
		if err != nil {
			return err
		}
		if data, err = jsonMarshal(value); err != nil {
			return fmt.Errorf("mcp: cannot remember %q: %w", key, err)
		}
		data = inv.asks().recall(key, data)
		if w, ok := inv.line.(*taskWorker); ok {
			if err := w.checkpoint(); err != nil {
				return fmt.Errorf("mcp: cannot remember %q: %w", key, err)
			}
		}
	}
	return json.Unmarshal(data, dst)
}

// marshalsItself reports whether t both encodes and decodes by its own methods.
func marshalsItself(t reflect.Type) bool {
	asJSON := schemaHas[json.Marshaler](t) && schemaHas[json.Unmarshaler](t)
	asText := schemaHas[encoding.TextMarshaler](t) && schemaHas[encoding.TextUnmarshaler](t)
	return asJSON || asText
}

// checkLossless reports what a value of t could lose on its way through JSON.
func checkLossless(t reflect.Type, seen map[reflect.Type]bool) error {
	if seen[t] || marshalsItself(t) {
		return nil
	}
	seen[t] = true
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Array, reflect.Map:
		return checkLossless(t.Elem(), seen)
	case reflect.Interface, reflect.Func, reflect.Chan, reflect.Complex64, reflect.Complex128:
		return fmt.Errorf("a value of type %v does not survive JSON", t)
	case reflect.Struct:
		for i := range t.NumField() {
			f := t.Field(i)
			promotes := f.Anonymous && f.Type.Kind() == reflect.Struct
			if f.Tag.Get("json") == "-" || (!f.IsExported() && !promotes) {
				return fmt.Errorf("JSON leaves out the field %s of %v", f.Name, t)
			}
			if err := checkLossless(f.Type, seen); err != nil {
				return err
			}
		}
	}
	return nil
}
