package mcp

// This file makes prompts of Go functions, and completes arguments from enums.

import (
	"cmp"
	"context"
	"fmt"
	"reflect"
	"slices"
	"strings"
)

// AddPrompt adds a prompt that fn renders, within mw. In is as for [AddTool]:
// its fields are the prompt's arguments, which arrive as strings and are
// converted. Out is a string or a [Content], for one message from the user; a
// [PromptMessage] or a slice of them; or a [PromptResult].
func AddPrompt[In, Out any](s *Server, p Prompt, fn func(context.Context, In) (Out, error), mw ...Middleware) error {
	return s.addEntry(s.promptEntry(p, functionOf(fn), mw))
}

func (s *Server) promptEntry(p Prompt, f function, mw []Middleware) (_ *entry, err error) {
	defer blame(&err, KindPrompt, p.Name)
	if err := checkName(KindPrompt, p.Name); err != nil {
		return nil, err
	}
	var dec *schemaDecoder
	if dec, p.Description, err = f.decoder(p.Description, nil, schemaOptions{ignoreUnknown: s.opts.IgnoreUnknownArguments}); err != nil {
		return nil, err
	}
	if t := f.result(); t.Kind() != reflect.Interface {
		if _, err := promptResult(reflect.New(t).Elem()); err != nil {
			return nil, err
		}
	}
	if p.Arguments = slices.Clone(p.Arguments); p.Arguments == nil {
		p.Arguments = promptArguments(dec.published)
	}
	e := &entry{kind: KindPrompt, key: p.Name, complete: p.Complete}
	if e.complete == nil {
		e.complete = enumCompleter(dec.published)
	}
	e.handle = chainOf(func(ctx context.Context, req *Request) (any, error) {
		args, err := req.arguments()
		if err != nil {
			return nil, err
		}
		for _, a := range p.Arguments {
			if a.Required && jsonAbsent(jsonGet(args, a.Name)) {
				return nil, argumentError{fmt.Errorf("%q is required", a.Name)}
			}
		}
		out, err := f.run(ctx, dec, args)
		if err != nil {
			return nil, err
		}
		return promptResult(out)
	}, mw)
	e.def, err = jsonMarshal(&p)
	return e, err
}

func promptArguments(schema []byte) (args []PromptArgument) {
	for name, property := range jsonMembers(jsonGet(schema, "properties")) {
		a := PromptArgument{Name: string(name), Title: jsonString(jsonGet(property, "title")), Description: jsonString(jsonGet(property, "description"))}
		for required := range jsonElements(jsonGet(schema, "required")) {
			a.Required = a.Required || jsonString(required) == a.Name
		}
		args = append(args, a)
	}
	return args
}

func promptResult(out reflect.Value) (*PromptResult, error) {
	if !out.IsValid() {
		return nil, errNilResult
	}
	var result PromptResult
	switch v := out.Addr().Interface().(type) {
	case *PromptResult:
		result = *v
	case *[]PromptMessage:
		result.Messages = *v
	case *PromptMessage:
		result.Messages = []PromptMessage{*v}
	case *Content:
		result.Messages = []PromptMessage{{Content: *v}}
	default:
		if !isText(out.Type()) {
			return nil, fmt.Errorf("a prompt returns a string, Content, PromptMessage, []PromptMessage or PromptResult, not %v", out.Type())
		}
		result.Messages = []PromptMessage{{Content: Text(out.String())}}
	}
	result.Messages = orEmpty(slices.Clone(result.Messages))
	for i := range result.Messages {
		result.Messages[i].Role = cmp.Or(result.Messages[i].Role, "user")
	}
	return &result, nil
}

// enumCompleter completes the properties of a schema that have an enum. It is
// nil if none has.
func enumCompleter(schema []byte) func(context.Context, CompleteParams) ([]string, error) {
	choices := map[string][]string{}
	for name, property := range jsonMembers(jsonGet(schema, "properties")) {
		for value := range jsonElements(jsonGet(property, "enum")) {
			choices[string(name)] = append(choices[string(name)], jsonScalar(value))
		}
	}
	if len(choices) == 0 {
		return nil
	}
	return func(_ context.Context, p CompleteParams) ([]string, error) {
		return slices.DeleteFunc(slices.Clone(choices[p.Argument]), func(choice string) bool {
			return !strings.HasPrefix(strings.ToLower(choice), strings.ToLower(p.Value))
		}), nil
	}
}
