package mcp

// This file makes tools, resources and prompts of Go functions, and a resource
// template of a file system. A path there is followed through directory listings
// alone, so what no listing shows cannot be reached.

import (
	"bytes"
	"cmp"
	"context"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"net/url"
	"path"
	"reflect"
	"slices"
	"strings"
	"unicode/utf8"
)

// AddTool adds a tool: a function that a model can call. The middleware, if any,
// wraps this tool alone, the first outermost.
//
// In is a struct or a pointer to one, a map, any, or json.RawMessage with the
// schema given on t. Its schema follows encoding/json. A field is required
// unless it is a pointer, has a default, or is omitempty or omitzero. These tags
// describe and constrain it: description, title, enum, default, minimum, maximum,
// exclusiveMinimum, exclusiveMaximum, multipleOf, minLength, maxLength, minItems,
// maxItems, uniqueItems, pattern, format and x-mcp-header. The jsonschema tags of
// go-sdk and mcp-go are read too. A type supplies its own schema with a method
// JSONSchema() json.RawMessage. Arguments that do not fit are an error result
// for the model, and fn is not called.
//
// An Out that is a string becomes text; a [Content], a slice of them or a
// [ToolResult] goes as it is; struct{} is no content. Any other type gives the
// output schema, and its value goes both as structured content and as JSON text.
// An error from fn, or a nil pointer, is a result marked as an error, whose text
// the model reads. The exceptions are [ErrInputRequired], which asks the
// handler's questions, and [*Error], [*ScopeError] and [ErrMissingCapability],
// which fail the request.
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
	o.hostKeys, o.messageBytes = true, s.limits.MessageBytes
	if h.dec, t.Description, err = f.decoder(t.Description, t.InputSchema, o); err != nil {
		return nil, err
	}
	t.InputSchema = h.dec.published
	if s.opts.PortableSchemas {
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
		h.structured = true
		e.wraps = wrapsResult(jsonGet(e.def, "outputSchema"))
	}
	warnings := append(schemaWarnings(t.InputSchema), h.dec.warnings...)
	if len(t.Name) > 50 || strings.Contains(t.Name, ".") {
		warnings = append(warnings, "some hosts refuse a name that has a dot, or is longer than 64 characters with the prefix that they add")
	}
	s.warn(warnings, KindTool, t.Name)
	return e, nil
}

type toolHandler struct {
	function
	dec        *schemaDecoder
	enc        *schemaEncoder
	output     *schema // if results are validated
	structured bool    // there is an output schema
}

func (h *toolHandler) handle(ctx context.Context, req *Request) (any, error) {
	args, err := req.arguments()
	if err != nil {
		return nil, err
	}
	out, err := h.run(ctx, h.dec, args, req.longestText)
	if err != nil {
		return nil, err
	}
	result, err := h.toolResult(out)
	if err == nil && h.output != nil && !result.IsError {
		var value []byte
		if value, err = jsonValue(result.StructuredContent); err == nil {
			err = checkOutput(h.output, value)
		}
	}
	if err != nil {
		return nil, resultError{err}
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

// AddResource adds a resource: data under a URI, which fn reads, wrapped in any
// middleware. If r has a URI template, In has a field for each variable, named
// and converted as the arguments of [AddTool] are; otherwise it is struct{}. An
// exact URI wins over a template, and a more specific template over a less
// specific one.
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
	if dec, r.Description, err = f.decoder(r.Description, nil, schemaOptions{messageBytes: s.limits.MessageBytes}); err != nil {
		return nil, err
	}
	s.warn(dec.warnings, e.kind, e.key)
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
		out, err := f.run(ctx, dec, args, nil)
		if err != nil {
			return nil, err
		}
		return r.result(req.Target, enc, out)
	}, mw)
	if r.List != nil {
		if e.template == nil {
			return nil, errors.New("only a template can have a List, since its function reads what is listed")
		}
		e.rows = rowsOf(r)
	}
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

// AddPrompt adds a prompt: a message template that the user picks, and fn fills
// in, wrapped in any middleware. In is as for [AddTool]: its fields are the
// prompt's arguments, which arrive as strings and are converted. Out is a string
// or a [Content], for one message from the user; a [PromptMessage] or a slice of
// them; or a [PromptResult].
func AddPrompt[In, Out any](s *Server, p Prompt, fn func(context.Context, In) (Out, error), mw ...Middleware) error {
	return s.addEntry(s.promptEntry(p, functionOf(fn), mw))
}

func (s *Server) promptEntry(p Prompt, f function, mw []Middleware) (_ *entry, err error) {
	defer blame(&err, KindPrompt, p.Name)
	if err := checkName(KindPrompt, p.Name); err != nil {
		return nil, err
	}
	var dec *schemaDecoder
	o := schemaOptions{ignoreUnknown: s.opts.IgnoreUnknownArguments, messageBytes: s.limits.MessageBytes}
	if dec, p.Description, err = f.decoder(p.Description, nil, o); err != nil {
		return nil, err
	}
	s.warn(dec.warnings, KindPrompt, p.Name)
	if t := f.result(); t.Kind() != reflect.Interface {
		if _, err := promptResult(reflect.New(t).Elem()); err != nil {
			return nil, err
		}
	}
	p.Arguments = slices.Clone(p.Arguments)
	if p.Arguments == nil {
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
		out, err := f.run(ctx, dec, args, nil)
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

// AddFS serves the files of fsys as resources, wrapped in any middleware,
// through r's URI template, whose one variable is the path: file:///{+path}. A
// file is text if it is UTF-8 without NUL, and else binary; its MIME type is r's
// or follows from its extension. One larger than [Limits.MessageBytes] is
// refused unread. A directory is a text/uri-list of its entries, and paths
// complete unless r has its own Complete.
//
// Every regular file and directory is served, hidden ones too, and nothing
// else: no symbolic link is followed. If others can write to the tree, use the
// FS of an os.Root, which also withstands a link swapped in during a read.
func AddFS(s *Server, r Resource, fsys fs.FS, mw ...Middleware) error {
	text := cmp.Or(r.URITemplate, r.URI)
	t, err := parseURITemplate(text)
	if err != nil || len(t.variables()) != 1 || strings.Contains(text, "*}") || fsys == nil {
		return fmt.Errorf("mcp: AddFS needs a file system and a template with one variable, such as file:///{+path}; got %q", text)
	}
	variable := t.variables()[0]
	if r.Complete == nil {
		r.Complete = func(_ context.Context, p CompleteParams) ([]string, error) {
			dir, _ := path.Split(p.Value)
			paths, _ := fsList(fsys, dir) // what does not exist has no completions
			return slices.DeleteFunc(paths, func(name string) bool { return !strings.HasPrefix(name, p.Value) }), nil
		}
	}
	return AddResource(s, r, func(_ context.Context, in map[string]string) (ResourceContents, error) {
		name := in[variable]
		if name != "" && !strings.HasSuffix(name, "/") {
			dir, _ := path.Split(name)
			if siblings, _ := fsList(fsys, dir); slices.Contains(siblings, name) {
				return fsRead(fsys, name, r.MIMEType, s.limits)
			}
			name += "/"
		}
		paths, err := fsList(fsys, name)
		var list strings.Builder
		for _, p := range paths {
			if strings.Contains(text, "{+") { // which would leave "?", "#" and "%41" as they are
				p = strings.ReplaceAll(uriEscape(p, false), "%2F", "/")
			}
			uri, _ := t.expand(map[string]any{variable: p}) // a string always expands
			list.WriteString(uri + "\r\n")
		}
		return ResourceContents{MIMEType: "text/uri-list", Text: list.String()}, err
	}, mw...)
}

// fsList returns the paths of the regular files and the directories in dir. The
// path of a directory ends in a slash, and that of the root is empty.
func fsList(fsys fs.FS, dir string) (paths []string, err error) {
	for at := ""; ; {
		entries, err := fs.ReadDir(fsys, path.Clean(at))
		if err != nil {
			return nil, err
		}
		paths = paths[:0]
		for _, e := range entries {
			if e.Type() == fs.ModeDir {
				paths = append(paths, at+e.Name()+"/")
			} else if e.Type().IsRegular() {
				paths = append(paths, at+e.Name())
			}
		}
		if at == dir {
			return paths, nil
		}
		at = dir[:len(at)+strings.IndexByte(dir[len(at):], '/')+1]
		if !slices.Contains(paths, at) {
			return nil, fs.ErrNotExist
		}
	}
}

func fsRead(fsys fs.FS, name, mimeType string, limits *Limits) (c ResourceContents, err error) {
	f, err := fsys.Open(name)
	if err != nil {
		return c, err
	}
	defer f.Close()
	limit := int64(limits.MessageBytes)
	if info, err := f.Stat(); err == nil && info.Size() > limit {
		return c, limits.tooLarge()
	}
	data, err := io.ReadAll(io.LimitReader(f, limit))
	if len(data) == limits.MessageBytes { // it has grown, or its size was untrue
		return c, limits.tooLarge()
	}
	mimeType = cmp.Or(mimeType, mime.TypeByExtension(path.Ext(name)))
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return ResourceContents{MIMEType: cmp.Or(mimeType, "text/plain"), Text: string(data)}, err
	}
	return ResourceContents{MIMEType: cmp.Or(mimeType, "application/octet-stream"), Blob: data}, err
}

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
func (f *function) run(ctx context.Context, dec *schemaDecoder, args, longestText []byte) (reflect.Value, error) {
	in := reflect.New(f.in).Elem()
	if err := dec.decodePast(args, longestText, in); err != nil {
		return in, argumentError{err}
	}
	if err := detachIfDue(ctx); err != nil {
		return in, err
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

// warn logs what registration has found amiss in an entry that it still adds.
func (s *Server) warn(warnings []string, kind Kind, name string) {
	for _, warning := range warnings {
		s.log.Warn(warning, strings.ReplaceAll(kind.String(), " ", "_"), name)
	}
}

// blame makes an error at registration name its entry.
func blame(err *error, kind Kind, name string) {
	if *err != nil {
		*err = fmt.Errorf("mcp: %v %q: %w", kind, name, *err)
	}
}
