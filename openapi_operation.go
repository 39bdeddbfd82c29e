package mcp

// This file makes a tool of one operation: it gathers the arguments that
// openapi_parameter.go and openapi_body.go find, names them, and reads what the
// responses promise.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// An openapiOperation is all that a call needs. It keeps nothing of the document.
type openapiOperation struct {
	*openapiAPI
	name, method string
	base         *url.URL
	path         openapiTemplate
	query        string            // what the base URL and the path fix
	queries      []openapiTemplate // pairs in the path's query that have variables
	body         *openapiBody      // nil if there is none
	accept       string
	headers      map[string]bool // the response headers that the document declares

	arguments []*openapiArgument
	named     map[string]*openapiArgument // by argument name
	places    map[string]*openapiArgument // by openapiPlace; nil where no argument may go
}

// An openapiArgument is a value that the caller gives, and how it is written.
type openapiArgument struct {
	name     string // in the tool's schema
	key      string // in the request
	in       string // a parameter's location, "body", "field" (of the body) or "filename" (of a field)
	required bool
	late     bool           // it gets a name only after the others have theirs
	schema   *openapiSchema // until the tool is added

	style       string // empty if contentType says how to write it
	contentType string // for a part, there may be several to choose from
	explode     bool
	separators  []string // between the items of an array, then of one within it
	reserved    bool     // most reserved characters are not escaped
	verbatim    bool     // nothing is escaped
	slashes     bool     // it may span segments of the path
	binary      bool     // it is given in base64 and sent as bytes
	sendsNull   bool     // null is sent as JSON, where it would mean absent

	form *openapiBody // the fields of a querystring parameter
}

// openapiPlace identifies a place in a request.
func openapiPlace(in, key string) string {
	if in == "header" {
		key = strings.ToLower(key)
	}
	return in + " " + key
}

// taken reports whether a place has an argument or a credential.
func (op *openapiOperation) taken(in, key string) bool {
	place := openapiPlace(in, key)
	_, ok := op.places[place]
	return ok || op.keys[place]
}

// An openapiReader fills in an operation from its entry in the document.
type openapiReader struct {
	*openapiImport
	entry    *openapiEntry
	op       *openapiOperation
	subtypes bool         // objects also offer the properties of their subtypes
	extra    *openapiNode // the schema of undeclared arguments, if they are allowed
}

// add gives s the tool for e.
func (im *openapiImport) add(s *Server, e *openapiEntry) error {
	switch method := strings.ToUpper(e.method); {
	case method == "TRACE" || method == "TRACK":
		return errors.New(method + " would echo credentials to the caller")
	case method == "CONNECT":
		return errors.New("CONNECT opens a tunnel, which a tool cannot hold")
	case !isToken(method):
		return errors.New("that is not an HTTP method")
	}
	if im.version < "3.0" {
		if err := im.respell(e); err != nil {
			return err
		}
	}

	r := &openapiReader{openapiImport: im, entry: e, subtypes: true}
	t, err := r.read()
	if err != nil {
		// The operation does not refer to its subtypes, so one that is broken
		// or too large does not cost it its tool.
		r = &openapiReader{openapiImport: im, entry: e}
		cause := err
		t, err = r.read()
		if err != nil {
			return err
		}
		im.warn(e, "the properties of subtypes are left out", cause.Error())
	}
	for _, a := range r.op.arguments {
		a.schema = nil
	}
	return r.op.register(s, t)
}

func (r *openapiReader) read() (t Tool, err error) {
	e := r.entry
	r.op = &openapiOperation{
		openapiAPI: r.openapiAPI,
		name:       e.name,
		method:     e.method,
		named:      map[string]*openapiArgument{},
		places:     map[string]*openapiArgument{},
	}
	r.op.base, err = r.baseURL(e)
	if err != nil {
		return t, err
	}
	if err := r.readParameters(); err != nil {
		return t, err
	}
	if err := r.readBody(); err != nil {
		return t, err
	}
	r.op.nameArguments()
	result := r.readResponses()

	safe := slices.Contains([]string{"GET", "HEAD", "OPTIONS", "QUERY"}, e.method)
	idempotent := safe || e.method == "PUT" || e.method == "DELETE"
	destructive := !safe
	t = Tool{
		Name:        e.name,
		Description: e.description,
		Annotations: &ToolAnnotations{ReadOnlyHint: &safe, IdempotentHint: &idempotent, DestructiveHint: &destructive},
	}

	var cut bool
	t.InputSchema, cut, err = r.writeSchema(openapiPurpose{subtypes: r.subtypes}, r.writeArguments)
	if err != nil {
		return t, err
	}
	if cut {
		r.Logger.Warn("openapi: the deepest parts of a large schema are left to the API to check", "operation", e.String())
	}
	if result != nil && r.OutputSchemas {
		t.OutputSchema, _, err = r.writeSchema(openapiPurpose{output: true}, func(w *openapiWriter) { w.members(result.convert()) })
	}
	return t, err
}

// register is AddTool, except that the schemas are compiled at the first call:
// compiled, those of a large API take ten times the memory of their text, and
// few of them are ever used. The warnings that AddTool gives a schema's author
// are of no use to an importer.
func (op *openapiOperation) register(s *Server, t Tool) error {
	input := t.InputSchema
	t.InputSchema = []byte("{}")
	def, err := jsonMarshal(&t)
	if err != nil {
		return err
	}
	def = jsonSet(def, "inputSchema", input)
	compiled := sync.OnceValues(func() (*entry, error) {
		t.InputSchema = jsonGet(def, "inputSchema")
		return NewServer("", "", &ServerOptions{Logger: slog.New(slog.DiscardHandler)}).toolEntry(t, functionOf(op.call), nil)
	})
	return s.addEntry(&entry{kind: KindTool, key: t.Name, def: def, handle: func(ctx context.Context, req *Request) (any, error) {
		e, err := compiled()
		if err != nil {
			return nil, err
		}
		return e.handle(ctx, req)
	}}, nil)
}

func (r *openapiReader) declare(a *openapiArgument) {
	r.spend(openapiPartBytes + len(a.key))
	r.op.arguments = append(r.op.arguments, a)
	r.op.places[openapiPlace(a.in, a.key)] = a
}

// nameArguments gives each argument its own name where hosts allow it and it is
// free. The others get their location as a prefix, and failing that a hash.
func (op *openapiOperation) nameArguments() {
	for _, late := range []bool{false, true} {
		var renamed []*openapiArgument
		for _, a := range op.arguments {
			switch {
			case a.late != late:
			case a.plainName() == a.key && op.named[a.key] == nil:
				a.name = a.key
				op.named[a.name] = a
			default:
				renamed = append(renamed, a)
			}
		}
		for _, a := range renamed {
			a.name = a.plainName()
			if op.named[a.name] != nil {
				a.name = openapiName(strings.Replace(a.in, "field", "body", 1)+"_"+a.name, ".-")
			}
			for op.named[a.name] != nil {
				a.name = openapiHashed(a.name, a.name+a.key)
			}
			op.named[a.name] = a
		}
	}
}

// plainName returns the key of a in the characters that hosts allow.
func (a *openapiArgument) plainName() string {
	name := cmp.Or(openapiName(a.key, ".-"), "value")
	if len(a.key) <= 64 && strings.Trim(a.key, "_") == name {
		name = a.key
	}
	if a.in == "filename" {
		name = openapiName(name+"_filename", ".-")
	}
	return name
}

// writeArguments writes the members of the input schema.
func (r *openapiReader) writeArguments(w *openapiWriter) {
	body := valueOf(r.op.body)
	w.patch = openapiIsMergePatch(body.contentType)
	bodyIsJSON := body.encoding == openapiAsJSON || body.encoding == openapiAsLines

	var required []string
	w.text("type", "object")
	w.open("properties", '{')
	for _, a := range r.op.arguments {
		s := *a.schema
		if a.required && (a.in != "field" || body.required) {
			required = append(required, a.name)
		} else if a.required {
			s.description = strings.TrimSpace(s.description + " (required if any field of the body is given)")
		}
		inBody := a.in == "field" || a.in == "body"
		w.nulls = (inBody && bodyIsJSON) || a.sendsNull
		if a.in == "field" {
			w.property(a.name, &s)
		} else {
			w.schema(a.name, &s)
		}
	}
	w.close('}')
	w.required(required)
	w.nulls = bodyIsJSON
	w.extra(cmp.Or(r.extra, r.word("", "false")))
}

// readResponses decides what to accept and which headers to pass on. It returns
// the schema of a success, if every success is JSON with the same one.
func (r *openapiReader) readResponses() (result *openapiNode) {
	responses := r.entry.node.get("responses")
	hasSuccess := slices.ContainsFunc(responses.all(), func(n *openapiNode) bool { return strings.HasPrefix(n.key, "2") })
	var accept []string
	uniform := hasSuccess // a default response covers failures too
	for _, n := range responses.all() {
		response, _ := n.resolve() // a call can do without
		for _, header := range response.get("headers").all() {
			if r.op.headers == nil {
				r.op.headers = map[string]bool{}
			}
			r.op.headers[http.CanonicalHeaderKey(header.key)] = true
		}
		success := strings.HasPrefix(n.key, "2") || (n.key == "default" && !hasSuccess)
		if !success {
			continue
		}

		offered := response.get("content").all()
		var schema *openapiNode
		if i := slices.IndexFunc(offered, func(media *openapiNode) bool { return openapiIsJSON(media.key) }); i >= 0 {
			offered = offered[i : i+1]
			media, _ := r.mediaType(offered[0])
			schema = media.get("schema")
		}
		for _, media := range offered {
			if !strings.ContainsFunc(media.key, openapiIsControl) {
				accept = append(accept, media.key)
			}
		}
		same := result == nil || bytes.Equal(schema.raw(), result.raw())
		uniform = uniform && schema != nil && same
		result = schema
	}
	r.op.accept = strings.Join(distinct(accept), ", ")
	if !uniform || !r.OutputSchemas || result.convert().binary() {
		return nil
	}
	return result
}
