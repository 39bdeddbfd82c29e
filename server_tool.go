package mcp

// This file makes tools of Go functions. server_resource.go and
// server_prompt.go do the same for the other kinds.

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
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

func (s *Server) addEntry(e *entry, err error) error {
	if err != nil {
		return err
	}
	return s.catalog.add(e)
}

// A function is a handler with its types made data.
type function struct {
	in, out reflect.Type
	// call takes and returns addressable values.
	call func(ctx context.Context, in reflect.Value) (reflect.Value, error)
	// comment, if not nil, returns the doc comment of a struct's field.
	comment func(owner reflect.Type, field reflect.StructField) string
}

func functionOf[In, Out any](fn func(context.Context, In) (Out, error)) function {
	f := function{in: reflect.TypeFor[In](), out: reflect.TypeFor[Out]()}
	if fn != nil {
		f.call = func(ctx context.Context, in reflect.Value) (reflect.Value, error) {
			out, err := fn(ctx, *in.Addr().Interface().(*In))
			return reflect.ValueOf(&out).Elem(), err
		}
	}
	return f
}

// describer returns the source of descriptions for f's fields: params, from a
// doc comment, for those of the root, and else the fields' own comments.
func (f *function) describer(params map[string]string) func(reflect.Type, reflect.StructField, string, bool) string {
	comment := f.comment
	if len(params) == 0 && comment == nil {
		return nil
	}
	return func(owner reflect.Type, field reflect.StructField, name string, top bool) string {
		if text := cmp.Or(params[name], params[field.Name]); top && text != "" {
			return text
		}
		if comment == nil {
			return ""
		}
		return comment(owner, field)
	}
}

// decoder returns the decoder of f's input, and the description without its
// section on parameters if that has gone into the schema.
func (f *function) decoder(description string, given []byte, o schemaOptions) (*schemaDecoder, string, error) {
	if f.call == nil {
		return nil, "", errors.New("the function is nil")
	}
	if len(given) == 0 {
		summary, params := parseDocstring(description)
		o.describe = f.describer(params)
		dec, err := newSchemaDecoder(f.in, nil, o)
		if err == nil && (len(params) == 0 || len(jsonGet(dec.published, "properties")) > len("{}")) {
			description = summary
		}
		return dec, description, err
	}
	dec, err := newSchemaDecoder(f.in, given, o)
	return dec, description, err
}

// An argumentError says why arguments do not fit. It may quote them.
type argumentError struct{ error }

func (e argumentError) Error() string { return "invalid arguments: " + e.error.Error() }

// run decodes args and calls f. It follows the result through pointers and
// interfaces, and gives the zero Value for a nil interface.
func (f *function) run(ctx context.Context, dec *schemaDecoder, args []byte) (reflect.Value, error) {
	in := reflect.New(f.in).Elem()
	if err := dec.decode(args, in); err != nil {
		return in, argumentError{err}
	}
	out, err := f.call(ctx, in)
	for err == nil && (out.Kind() == reflect.Pointer || out.Kind() == reflect.Interface) {
		if out.Kind() == reflect.Pointer && out.IsNil() {
			return out, errNilResult
		}
		out = out.Elem()
	}
	if err == nil && out.IsValid() && !out.CanAddr() {
		held := out
		out = reflect.New(held.Type()).Elem()
		out.Set(held)
	}
	return out, err
}

var errNilResult = errors.New("the handler returned a nil pointer and no error")

// result returns the type of the values that run gives, or an interface type.
func (f *function) result() reflect.Type {
	t := f.out
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
}

// isText reports whether values of t are plain strings.
func isText(t reflect.Type) bool {
	if t.Kind() != reflect.String || t == reflect.TypeFor[json.Number]() {
		return false
	}
	p := reflect.PointerTo(t)
	return !p.Implements(reflect.TypeFor[json.Marshaler]()) && !p.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

// encoder returns the encoder of f's results, or nil if they are text, of one
// of the protocol's own types, or of no one type.
func (f *function) encoder(own ...reflect.Type) (*schemaEncoder, error) {
	t := f.result()
	if isText(t) || t.Kind() == reflect.Interface || slices.Contains(own, t) {
		return nil, nil
	}
	return newSchemaEncoder(t, schemaOptions{describe: f.describer(nil)})
}

// encodeValue returns v as JSON, by enc if the type was known in advance.
func encodeValue(enc *schemaEncoder, v reflect.Value) ([]byte, error) {
	if enc == nil {
		return jsonMarshal(v.Addr().Interface())
	}
	return enc.append(make([]byte, 0, 64), v)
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

// blame makes an error at registration name its entry.
func blame(err *error, kind Kind, name string) {
	if *err != nil {
		*err = fmt.Errorf("mcp: %v %q: %w", kind, name, *err)
	}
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

// A resultError says why a handler's result cannot be sent.
type resultError struct{ error }

func (e resultError) Error() string { return "invalid result: " + e.error.Error() }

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
			return &ToolResult{Content: []Content{Text(out.String())}}, nil
		}
	}
	value, err := encodeValue(h.enc, out)
	return &ToolResult{Content: []Content{Text(string(value))}, StructuredContent: value}, err
}
