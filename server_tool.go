package mcp

// This file makes tools of Go functions. server_resource.go and
// server_prompt.go do the same for the other kinds.

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
)

// AddTool adds a tool that runs fn, within mw.
//
// In is a struct, a map, or json.RawMessage with the schema given on t. Its
// schema follows encoding/json. A field is required unless it is a pointer,
// has a default, or is omitempty or omitzero. These tags describe and constrain
// it: description, title, enum, default, minimum, maximum, exclusiveMinimum,
// exclusiveMaximum, multipleOf, minLength, maxLength, minItems, maxItems,
// uniqueItems, pattern, format and x-mcp-header. A type supplies its own schema
// with a method JSONSchema() json.RawMessage. Arguments that do not fit are an
// error result for the model, and fn is not called.
//
// An Out that is a string becomes text; a [Content], a slice of them or a
// [ToolResult] goes as it is; struct{} is no content. Any other type gives the
// output schema, and its value goes both as structured content and as JSON
// text. An error from fn, or a nil pointer, is an error result, unless it is an
// [*Error] or comes from a question to the caller.
//
// A bad name, tag or schema is an error, and a name that is taken is a
// [*NameCollisionError]. Either way nothing changes.
func AddTool[In, Out any](s *Server, t Tool, fn func(context.Context, In) (Out, error), mw ...Middleware) error {
	return s.addEntry(s.toolEntry(t, functionOf(fn), mw))
}

func (s *Server) toolEntry(t Tool, f function, mw []Middleware) (_ *entry, err error) {
	defer blame(&err, KindTool, t.Name)
	if err := checkName(KindTool, t.Name); err != nil {
		return nil, err
	}
	h := &toolHandler{function: f}
	o := schemaOptions{strict: s.opts.StrictArguments, ignoreUnknown: s.opts.IgnoreUnknownArguments}
	if h.dec, t.Description, err = f.decoder(t.Description, t.InputSchema, o); err != nil {
		return nil, err
	}
	if t.InputSchema = h.dec.published; s.opts.PortableSchemas {
		t.InputSchema = schemaPortable(t.InputSchema)
	}
	h.enc, err = f.encoder(reflect.TypeFor[ToolResult](), reflect.TypeFor[Content](), reflect.TypeFor[[]Content](), reflect.TypeFor[struct{}]())
	if err != nil {
		return nil, fmt.Errorf("result: %w", err)
	}
	given := len(t.OutputSchema) > 0
	if !given && h.enc != nil && string(h.enc.published) != "{}" {
		t.OutputSchema = h.enc.published
	}
	if len(t.OutputSchema) > 0 && (given || s.opts.ValidateResults) {
		output, err := compileSchema(t.OutputSchema)
		if err != nil {
			return nil, fmt.Errorf("output schema: %w", err)
		}
		if s.opts.ValidateResults {
			h.output = output
		}
	}
	e := &entry{kind: KindTool, key: t.Name, handle: chainOf(h.handle, mw)}
	if e.headers, err = schemaHeaders(t.InputSchema); err != nil {
		return nil, err
	}
	if e.def, err = jsonMarshal(&t); err != nil {
		return nil, err
	}
	if len(t.OutputSchema) > 0 {
		h.structured, h.wrap = true, wrapsResult(jsonGet(e.def, "outputSchema"))
	}
	warnings := schemaWarnings(t.InputSchema)
	if len(t.Name) > 50 || strings.Contains(t.Name, ".") {
		warnings = append(warnings, "some hosts refuse a name that has a dot, or is longer than 64 characters with the prefix that they add")
	}
	for _, warning := range warnings {
		s.log.Warn(warning, "tool", t.Name)
	}
	return e, nil
}

type toolHandler struct {
	function
	dec        *schemaDecoder
	enc        *schemaEncoder
	output     *schema // if results are validated
	structured bool    // there is an output schema
	wrap       bool
}

func (h *toolHandler) handle(ctx context.Context, req *Request) (any, error) {
	args, err := req.arguments()
	if err != nil {
		return nil, err
	}
	out, err := h.run(ctx, h.dec, args)
	if err != nil {
		return nil, err
	}
	result, err := h.toolResult(out)
	if err == nil && h.output != nil && !result.IsError {
		var value []byte
		if value, err = jsonValue(result.StructuredContent); value != nil {
			err = h.output.validate(value)
		} else if err == nil {
			err = errors.New("there is an output schema and no structured content")
		}
	}
	if err != nil {
		return nil, resultError{err}
	}
	if c := callFrom(ctx); h.wrap && c != nil {
		c.wrap.Store(true)
	}
	return result, nil
}

func (h *toolHandler) toolResult(out reflect.Value) (*ToolResult, error) {
	if !out.IsValid() {
		return &ToolResult{}, nil
	}
	if h.enc == nil {
		switch v := out.Addr().Interface().(type) {
		case *ToolResult:
			return v, nil
		case *Content:
			return &ToolResult{Content: []Content{*v}}, nil
		case *[]Content:
			return &ToolResult{Content: *v}, nil
		case *struct{}:
			return &ToolResult{}, nil
		}
		if isText(out.Type()) && !h.structured {
			return textResult(out.String(), nil), nil
		}
	}
	value, err := encodeValue(h.enc, out)
	return textResult(string(value), value), err
}
