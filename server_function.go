package mcp

// This file calls a Go function whose types are known only at run time, for
// tools, resources and prompts alike.

import (
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
)

// A function is a handler with its types made data.
type function struct {
	in, out reflect.Type
	// call takes and returns addressable values.
	call func(ctx context.Context, in reflect.Value) (reflect.Value, error)
	// comment, if not nil, returns the doc comment of a struct's field.
	comment func(owner reflect.Type, field reflect.StructField) string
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

// result returns the type of the values that run gives, or an interface type.
func (f *function) result() reflect.Type {
	t := f.out
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	return t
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

// isText reports whether values of t are plain strings.
func isText(t reflect.Type) bool {
	return t.Kind() == reflect.String && t != reflect.TypeFor[json.Number]() &&
		!schemaHas[json.Marshaler](t) && !schemaHas[encoding.TextMarshaler](t)
}

// encodeValue returns v as JSON, by enc if the type was known in advance.
func encodeValue(enc *schemaEncoder, v reflect.Value) ([]byte, error) {
	if enc == nil {
		return jsonMarshal(v.Addr().Interface())
	}
	return enc.append(make([]byte, 0, 64), v)
}

func (s *Server) addEntry(e *entry, err error) error {
	if err != nil {
		return err
	}
	return s.catalog.add(e)
}

// blame makes an error at registration name its entry.
func blame(err *error, kind Kind, name string) {
	if *err != nil {
		*err = fmt.Errorf("mcp: %v %q: %w", kind, name, *err)
	}
}
