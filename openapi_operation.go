package mcp

// This file makes a tool of one operation: it gathers the arguments that
// openapi_parameter.go and openapi_body.go find, names them, and reads what the
// responses promise.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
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
	path         []openapiPiece
	query        string           // what the base URL and the path fix
	queries      [][]openapiPiece // pairs in the path's query that have variables
	body         *openapiBody     // nil if there is none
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
	separators  string // a character for the items of an array, then for one within it
	reserved    bool   // most reserved characters are not escaped
	verbatim    bool   // nothing is escaped
	slashes     bool   // it may span segments of the path
	binary      bool   // it is given in base64 and sent as bytes
	sendsNull   bool   // null is sent as JSON, where it would mean absent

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

// An openapiReader makes an operation and its tool from a copy of an entry. Its
// methods leave the first reason to skip the operation in err.
type openapiReader struct {
	*openapiImport
	openapiEntry
	subtypes bool // objects also offer the properties of their subtypes

	op        *openapiOperation
	tool      Tool
	found     map[string]*openapiArgument // the parameters, declared or not, by openapiPlace
	variables map[string]*openapiArgument // what fills each variable
	extra     *openapiNode                // the schema of undeclared arguments, if there is one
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

	r := im.read(e, true)
	if cause := r.err; cause != nil {
		// The operation does not refer to its subtypes, so one that is broken
		// or too large does not cost it its tool.
		r = im.read(e, false)
		r.warn("the properties of subtypes are left out", cause.Error())
	}
	if r.err != nil {
		return r.err
	}
	for _, a := range r.op.arguments {
		a.schema = nil
	}
	return r.op.register(s, r.tool)
}

func (im *openapiImport) read(e *openapiEntry, subtypes bool) *openapiReader {
	r := &openapiReader{openapiImport: im, openapiEntry: *e, subtypes: subtypes}
	r.op = &openapiOperation{
		openapiAPI: im.openapiAPI,
		name:       e.name,
		method:     e.method,
		headers:    map[string]bool{},
		named:      map[string]*openapiArgument{},
		places:     map[string]*openapiArgument{},
	}
	for _, step := range []func(){r.respell, r.readServer, r.readParameters, r.readBody, r.makeTool, r.readResponses} {
		if r.err == nil {
			step()
		}
	}
	return r
}

func (r *openapiReader) fail(format string, args ...any) {
	r.err = cmp.Or(r.err, fmt.Errorf(format, args...))
}

// resolve follows references that the operation cannot do without.
func (r *openapiReader) resolve(n *openapiNode) *openapiNode {
	n, err := n.resolve()
	r.err = cmp.Or(r.err, err)
	return n
}

// warn logs a message once for each subject, with the first operation that it
// concerns. It says nothing of one that has failed.
func (r *openapiReader) warn(message, subject string) {
	if key := [2]string{message, subject}; !r.warned[key] && r.err == nil {
		r.warned[key] = true
		r.Logger.Warn("openapi: "+message, "subject", subject, "first", r.String())
	}
}

// makeTool describes the operation and the arguments that have been declared.
func (r *openapiReader) makeTool() {
	r.op.nameArguments()
	safe := slices.Contains([]string{"GET", "HEAD", "OPTIONS", "QUERY"}, r.method)
	idempotent := safe || r.method == "PUT" || r.method == "DELETE"
	destructive := !safe
	r.tool = Tool{
		Name:        r.name,
		Description: r.description,
		InputSchema: r.writeSchema(false, r.writeArguments),
		Annotations: &ToolAnnotations{ReadOnlyHint: &safe, IdempotentHint: &idempotent, DestructiveHint: &destructive},
	}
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
	w.extra(cmp.Or(r.extra, r.word("", fmt.Sprint(body.open))))
}

// readResponses decides what to accept and which headers to pass on. The tool
// can have an output schema if every success is JSON with the same one.
func (r *openapiReader) readResponses() {
	responses := r.node.get("responses")
	hasSuccess := slices.ContainsFunc(responses.all(), func(n *openapiNode) bool { return strings.HasPrefix(n.key, "2") })
	var accept []string
	var result *openapiNode
	uniform := hasSuccess // a default response covers failures too
	for _, n := range responses.all() {
		response, _ := n.resolve() // a call can do without
		for _, header := range response.get("headers").all() {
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
			media, _ := offered[0].mediaType()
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
	if uniform && r.OutputSchemas && !result.convert().binary() {
		r.tool.OutputSchema = r.writeSchema(true, func(w *openapiWriter) { w.members(result.convert()) })
	}
}
