package mcp

// This file makes resources and resource templates of Go functions.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"reflect"
	"slices"
	"strings"
)

// AddResource adds a resource that fn reads, within mw. If r has a URI
// template, In has a field for each variable, named and converted as the
// arguments of [AddTool] are; otherwise it is struct{}. An exact URI wins over
// a template, and a more specific template over a less specific one.
//
// An Out that is a string is text and a []byte is binary. A [ResourceContents],
// a slice of them or a [ResourceResult] goes as it is, with an empty URI or MIME
// type filled in. Anything else is sent as JSON. To say that there is no such
// resource, fn returns an error that wraps fs.ErrNotExist, or a nil pointer.
func AddResource[In, Out any](s *Server, r Resource, fn func(context.Context, In) (Out, error), mw ...Middleware) error {
	return s.addEntry(s.resourceEntry(r, functionOf(fn), mw))
}

func (s *Server) resourceEntry(r Resource, f function, mw []Middleware) (_ *entry, err error) {
	e := &entry{kind: KindResource, key: cmp.Or(r.URITemplate, r.URI), complete: r.Complete}
	defer blame(&err, KindResource, e.key)
	switch {
	case r.URI != "" && r.URITemplate != "":
		return nil, errors.New("it has both a URI and a URITemplate")
	case r.URITemplate != "" || strings.ContainsAny(r.URI, "{}"):
		e.kind, r.URI, r.URITemplate = KindTemplate, "", e.key
		if e.template, err = matchableTemplate(e.key); err != nil {
			return nil, err
		}
	default:
		scheme, _, ok := strings.Cut(r.URI, ":")
		if u, err := url.Parse(scheme + ":x"); !ok || err != nil || u.Scheme == "" || strings.ContainsFunc(r.URI, func(r rune) bool { return r <= ' ' }) {
			return nil, errors.New("a URI needs a scheme, as in file:///notes.txt, and has no spaces")
		}
	}
	var dec *schemaDecoder
	if dec, r.Description, err = f.decoder(r.Description, nil, schemaOptions{}); err != nil {
		return nil, err
	}
	if err := checkVariables(e.template, dec.published); err != nil {
		return nil, err
	}
	enc, err := f.encoder(reflect.TypeFor[ResourceResult](), reflect.TypeFor[ResourceContents](), reflect.TypeFor[[]ResourceContents](), reflect.TypeFor[[]byte]())
	if err != nil {
		return nil, fmt.Errorf("result: %w", err)
	}
	if e.complete == nil {
		e.complete = enumCompleter(dec.published)
	}
	e.handle = chainOf(func(ctx context.Context, req *Request) (any, error) {
		var args []byte
		if ok := false; e.template != nil {
			if args, ok = e.template.match(req.Target); !ok {
				return nil, errUnknown(KindResource, req.Target)
			}
		}
		out, err := f.run(ctx, dec, args)
		if err != nil {
			return nil, err
		}
		return r.result(req.Target, enc, out)
	}, mw)
	r.Name = cmp.Or(r.Name, e.key)
	e.def, err = jsonMarshal(&r)
	return e, err
}

func matchableTemplate(text string) (*uriTemplate, error) {
	t, err := parseURITemplate(text)
	if err == nil {
		err = t.matchable()
	}
	if err != nil {
		return nil, err
	}
	return t, nil
}

// checkVariables makes sure that a template, which may be nil, can fill an
// input of the given schema.
func checkVariables(t *uriTemplate, schema []byte) error {
	var variables []string
	if t != nil {
		variables = t.variables()
	}
	for _, name := range variables {
		if jsonGet(schema, "properties", name) == nil && string(jsonGet(schema, "additionalProperties")) == "false" {
			return fmt.Errorf("the function's input has no field for the variable %q", name)
		}
	}
	for name := range jsonElements(jsonGet(schema, "required")) {
		if !slices.Contains(variables, jsonString(name)) {
			return fmt.Errorf("the function's input requires %s, which is not a variable of the URI", name)
		}
	}
	return nil
}

// result makes the result of reading uri from a function's value.
func (r *Resource) result(uri string, enc *schemaEncoder, out reflect.Value) (*ResourceResult, error) {
	if !out.IsValid() {
		return nil, errNilResult
	}
	var result ResourceResult
	var mimeType string
	switch v := out.Addr().Interface().(type) {
	case *ResourceResult:
		result = *v
	case *[]ResourceContents:
		result.Contents = *v
	case *ResourceContents:
		result.Contents = []ResourceContents{*v}
	case *[]byte:
		result.Contents, mimeType = []ResourceContents{{Blob: orEmpty(*v)}}, "application/octet-stream"
	default:
		if isText(out.Type()) {
			result.Contents, mimeType = []ResourceContents{{Text: out.String()}}, "text/plain"
			break
		}
		value, err := encodeValue(enc, out)
		if err != nil {
			return nil, resultError{err}
		}
		result.Contents, mimeType = []ResourceContents{{Text: string(value)}}, "application/json"
	}
	result.Contents = orEmpty(slices.Clone(result.Contents))
	for i := range result.Contents {
		c := &result.Contents[i]
		c.URI, c.MIMEType = cmp.Or(c.URI, uri), cmp.Or(c.MIMEType, r.MIMEType, mimeType)
	}
	result.TTLMillis = cmp.Or(result.TTLMillis, r.Cache.TTL.Milliseconds())
	if r.Cache.Public {
		result.CacheScope = cmp.Or(result.CacheScope, "public")
	}
	return &result, nil
}
