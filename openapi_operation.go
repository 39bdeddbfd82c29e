package mcp

// This file reads one operation: its arguments, where in the request each one
// goes, and the tool that describes them.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"mime"
	"net/url"
	"slices"
	"strings"
	"sync"
)

const (
	openapiForm      = "application/x-www-form-urlencoded"
	openapiMultipart = "multipart/form-data"
	openapiBytes     = "application/octet-stream"
)

// An openapiOperation is all that a call needs. It keeps nothing of the document.
type openapiOperation struct {
	*openapiAPI
	name, method string
	base         *url.URL
	path         []string // literal text and parameter names in turn
	query        string   // what the base URL and the path fix
	accept       string
	arguments    []*openapiArgument
	named        map[string]*openapiArgument // by argument name
	places       map[string]*openapiArgument // by openapiPlace; nil where a credential goes

	contentType  string // of the body, if there is one
	encoding     string // "json", "form", "multipart" or "raw"
	bodyRequired bool
	open         bool // arguments that are not declared are fields of the body
}

type openapiArgument struct {
	name              string // in the tool's schema
	key               string // in the request
	in                string // a parameter's location, "body", "field" (of the body) or "filename" (of a field)
	style             string // empty if contentType says how to write it
	contentType       string
	explode, reserved bool
	required, binary  bool
	schema            *openapiSchema // until the tool is added
}

// openapiPlace identifies a place in a request.
func openapiPlace(in, key string) string {
	if in == "header" {
		key = strings.ToLower(key)
	}
	return in + " " + key
}

func (api *openapiAPI) add(s *Server, root *openapiNode, e *openapiEntry) (err error) {
	if e.method == "TRACE" {
		return errors.New("TRACE would echo credentials to the caller")
	}
	op := &openapiOperation{openapiAPI: api, name: e.name, method: e.method, named: map[string]*openapiArgument{}, places: map[string]*openapiArgument{}}
	if op.base, err = api.baseURL(root, e); err != nil {
		return err
	}
	if err := op.readParameters(e); err != nil {
		return err
	}
	extra, err := op.readBody(e.node.get("requestBody"))
	if err != nil {
		return err
	}
	op.nameArguments()

	summary, details := strings.TrimSpace(e.node.get("summary").text()), strings.TrimSpace(e.node.get("description").text())
	if strings.HasPrefix(details, summary) {
		summary = ""
	}
	description := cmp.Or(strings.TrimSpace(summary+"\n\n"+details), e.item.get("summary").text(), e.item.get("description").text(), e.String())
	if e.node.get("deprecated").is("true") {
		description = "Deprecated. " + description
	}
	safe := slices.Contains([]string{"GET", "HEAD", "OPTIONS", "QUERY"}, e.method)
	idempotent, destructive := safe || e.method == "PUT" || e.method == "DELETE", !safe
	t := Tool{Name: e.name, Description: cmp.Or(e.route.Description, description),
		Annotations: &ToolAnnotations{ReadOnlyHint: &safe, IdempotentHint: &idempotent, DestructiveHint: &destructive}}

	var cut bool
	if t.InputSchema, cut, err = openapiWriteSchema(&api.buffer, false, func(w *openapiWriter) { op.writeArguments(w, extra) }); err != nil {
		return err
	} else if cut {
		api.Logger.Warn("openapi: the deepest parts of a large schema are left to the API to check", "operation", e.String())
	}
	if result := op.readResponses(e.node.get("responses")); result != nil && api.OutputSchemas {
		if t.OutputSchema, _, err = openapiWriteSchema(&api.buffer, true, func(w *openapiWriter) { w.members(result.convert()) }); err != nil {
			return err
		}
	}
	for _, a := range op.arguments {
		a.schema = nil
	}
	return op.register(s, t)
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

func (op *openapiOperation) declare(a *openapiArgument) {
	op.arguments, op.places[openapiPlace(a.in, a.key)] = append(op.arguments, a), a
}

// taken reports whether a place has an argument or a credential.
func (op *openapiOperation) taken(in, key string) bool {
	_, ok := op.places[openapiPlace(in, key)]
	return ok || op.keys[openapiPlace(in, key)]
}

func (op *openapiOperation) readParameters(e *openapiEntry) error {
	// Documents tell operations on one path apart with a fragment or a query.
	template, _, _ := strings.Cut(e.path, "#")
	template, query, _ := strings.Cut("/"+strings.TrimPrefix(template, "/"), "?")
	op.query = strings.Trim(op.base.RawQuery+"&"+uriEscape(query, true), "&")
	fixed, _ := url.ParseQuery(op.query)
	for key := range fixed {
		op.places[openapiPlace("query", key)] = nil
	}
	var variables []string
	for rest, more := template, true; more; {
		var literal, variable string
		literal, rest, more = strings.Cut(rest, "{")
		if op.path = append(op.path, uriEscape(literal, true)); more {
			if variable, rest, more = strings.Cut(rest, "}"); !more {
				return errors.New("a brace in its path is not closed")
			}
			op.path, variables = append(op.path, variable), append(variables, variable)
		}
	}
	if strings.Contains(query, "{") {
		return errors.New("its path has a variable in a query: declare a query parameter")
	}
	for _, n := range slices.Concat(e.node.get("parameters").all(), e.item.get("parameters").all()) {
		n, err := n.resolve()
		if err != nil {
			return err
		}
		a, err := openapiParameter(n)
		if err != nil {
			return fmt.Errorf("parameter %q: %w", n.get("name").text(), err)
		}
		// OpenAPI says to ignore the first three, and the rest belong to HTTP.
		ignored := a.in == "header" && slices.Contains([]string{"accept", "content-type", "authorization", "accept-encoding", "connection",
			"content-length", "cookie", "host", "proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade"}, strings.ToLower(a.key))
		if !ignored && !op.taken(a.in, a.key) && (a.in != "path" || slices.Contains(variables, a.key)) {
			op.declare(a)
		}
	}
	for _, key := range variables {
		if op.places[openapiPlace("path", key)] == nil {
			op.declare(&openapiArgument{key: key, in: "path", style: "simple", required: true, schema: openapiOfType("string", "")})
		}
	}
	return nil
}

func openapiOfType(kind, description string) *openapiSchema {
	return &openapiSchema{openapiShape: &openapiShape{types: []string{kind}}, description: description}
}

func openapiParameter(n *openapiNode) (*openapiArgument, error) {
	a := &openapiArgument{key: n.get("name").text(), in: n.get("in").text()}
	a.required = a.in == "path" || n.get("required").is("true")
	if a.key == "" || a.in == "header" && !isToken(a.key) {
		return nil, errors.New("the name is not valid")
	}
	if err := a.readStyle(n, a.in); err != nil {
		return nil, err
	}
	source := n.get("schema")
	for _, media := range n.get("content").all() {
		a.contentType, source = media.key, media.get("schema")
	}
	s := *source.convert()
	s.description, s.deprecated = cmp.Or(strings.TrimSpace(n.get("description").text()), s.description), n.get("deprecated").is("true")
	if example := n.get("example"); example != nil {
		s.example = example.json
	}
	a.schema = &s
	return a, nil
}

// readStyle reads how a value is written from a parameter or encoding object.
func (a *openapiArgument) readStyle(n *openapiNode, in string) error {
	var styles []string
	switch in {
	case "path":
		styles = []string{"simple", "label", "matrix"}
	case "query":
		styles = []string{"form", "spaceDelimited", "pipeDelimited", "deepObject"}
	case "header":
		styles = []string{"simple"}
	case "cookie":
		styles = []string{"form"}
	default:
		return fmt.Errorf("%q is not a location in OpenAPI 3", in)
	}
	if a.style = cmp.Or(n.get("style").text(), styles[0]); !slices.Contains(styles, a.style) {
		return fmt.Errorf("the style %q is not defined for a %s", a.style, in)
	}
	a.explode = n.get("explode").is("true") || a.style == "form" && !n.get("explode").is("false")
	a.reserved = in == "query" && n.get("allowReserved").is("true")
	return nil
}

// openapiMediaType returns a content type in lower case, without parameters.
func openapiMediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

func openapiIsJSON(contentType string) bool {
	media := openapiMediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}

func openapiIsText(contentType string) bool {
	media := openapiMediaType(contentType)
	return strings.HasPrefix(media, "text/") || slices.Contains([]string{"json", "jsonl", "ndjson", "xml", "yaml", "javascript", "graphql", "sql", "jwt", "urlencoded"},
		media[strings.LastIndexAny(media, "/+-")+1:])
}

// openapiIsFile reports whether s describes one file or a list of them.
func openapiIsFile(s *openapiSchema) bool { return s.binary() || s.items.convert().binary() }

// openapiEncoding says how a body of the given media type is written, and how
// much that is preferred to the others on offer. Rank 0 cannot be written.
func openapiEncoding(media *openapiNode) (encoding, contentType string, rank int) {
	s, kind := media.get("schema").convert(), openapiMediaType(media.key)
	wild, object := strings.Contains(kind, "*"), s.is("object") || s.types == nil && !s.binary()
	structured := !s.binary() && (s.is("object") || s.is("array") || !s.leaf())
	switch {
	case kind == "application/json" && !s.binary():
		return "json", media.key, 7
	case openapiIsJSON(kind) && !s.binary() && !wild:
		return "json", media.key, 6
	case (openapiIsJSON(kind) || kind == "*/*" || kind == "application/*") && !s.binary():
		return "json", "application/json", 5
	case kind == openapiMultipart && object && slices.ContainsFunc(s.properties, func(p *openapiNode) bool { return openapiIsFile(p.convert()) }):
		return "multipart", kind, 4
	case kind == openapiForm && object:
		return "form", media.key, 3
	case kind == openapiMultipart && object:
		return "multipart", kind, 2
	case strings.HasPrefix(kind, "multipart/") || structured && openapiIsText(kind):
		return "", "", 0
	case kind == "text/*":
		return "raw", "text/plain", 1
	case wild:
		return "raw", openapiBytes, 1
	}
	return "raw", media.key, 1
}

// readBody declares the arguments of the body. It returns the schema of
// undeclared fields, if they are allowed.
func (op *openapiOperation) readBody(body *openapiNode) (extra *openapiNode, err error) {
	if body, err = body.resolve(); err != nil || len(body.get("content").all()) == 0 {
		return nil, err
	}
	var chosen *openapiNode
	best := 0
	for _, media := range body.get("content").all() {
		if encoding, contentType, rank := openapiEncoding(media); rank > best {
			chosen, best, op.encoding, op.contentType = media, rank, encoding, contentType
		}
	}
	if chosen == nil {
		return nil, fmt.Errorf("a body of type %s with this schema is not supported", body.get("content").all()[0].key)
	}
	if _, _, err := mime.ParseMediaType(op.contentType); err != nil {
		return nil, fmt.Errorf("body type %q: %w", op.contentType, err)
	}
	op.bodyRequired = body.get("required").is("true")
	s := *chosen.get("schema").convert()
	if s.err != nil {
		return nil, s.err
	}
	s.description = cmp.Or(strings.TrimSpace(body.get("description").text()), s.description)
	whole := &openapiArgument{key: "body", in: "body", required: op.bodyRequired, schema: &s}
	if op.encoding == "raw" {
		if whole.binary = !openapiIsText(op.contentType); whole.binary {
			whole.schema = openapiBase64(s.description)
		} else if s.binary() || s.types == nil {
			whole.schema = openapiOfType("string", s.description)
		}
		op.declare(whole)
		return nil, nil
	}
	// A rule that spans the fields stays on the body, since hosts refuse one at the root.
	flat := len(s.properties) > 0 && s.alternatives() == nil && (s.types == nil || s.is("object")) &&
		s.keyword("not") == nil && s.keyword("dependentRequired") == nil
	if !flat {
		if op.encoding != "json" && s.types == nil {
			s.include(openapiOfType("object", ""))
		}
		op.declare(whole)
	}
	if err := op.readFields(&s, chosen.get("encoding"), flat); err != nil {
		return nil, err
	}
	if op.open = flat && s.extra != nil && !s.extra.is("false"); op.open {
		return s.extra, nil
	}
	return nil, nil
}

func openapiBase64(description string) *openapiSchema {
	s := openapiOfType("string", strings.TrimSpace(description+" (the content, in base64)"))
	s.set("contentEncoding", []byte(`"base64"`))
	return s
}

// readFields records how each property of the body is written and, if flat,
// makes it an argument.
func (op *openapiOperation) readFields(body *openapiSchema, encodings *openapiNode, flat bool) error {
	properties := slices.Clip(body.properties)
	for _, branch := range body.alternatives() {
		properties = append(properties, branch.convert().properties...)
	}
	required := map[string]bool{}
	for _, key := range body.required {
		required[key], properties = true, append(properties, &openapiNode{key: key}) // in case it is not described
	}
	for _, p := range properties {
		if op.taken("field", p.key) {
			continue
		}
		s, encoding := p.convert(), encodings.get(p.key)
		a := &openapiArgument{key: p.key, in: "field", required: required[p.key], schema: s}
		a.contentType, _, _ = strings.Cut(cmp.Or(encoding.get("contentType").text(), jsonString(s.keyword("contentMediaType"))), ",")
		if strings.Contains(a.contentType, "*") || strings.ContainsFunc(a.contentType, openapiIsControl) {
			a.contentType = ""
		}
		if op.encoding == "form" && cmp.Or(encoding.get("style"), encoding.get("explode"), encoding.get("allowReserved")) != nil {
			if err := a.readStyle(encoding, "query"); err != nil {
				return fmt.Errorf("field %q: %w", p.key, err)
			}
			a.contentType = ""
		}
		a.binary = op.encoding == "multipart" && openapiIsFile(s)
		if op.places[openapiPlace(a.in, a.key)] = a; !flat || s.readOnly {
			a.required, a.schema = false, nil
			continue
		}
		if op.declare(a); !a.binary {
			continue
		}
		a.schema = openapiBase64(s.description)
		name := openapiOfType("string", "The file name of "+p.key+", with its extension.")
		if !s.binary() {
			a.schema, name = openapiListOf(openapiBase64(""), s.description), openapiListOf(name, "")
		}
		op.declare(&openapiArgument{key: p.key, in: "filename", schema: name})
	}
	return nil
}

func openapiListOf(item *openapiSchema, description string) *openapiSchema {
	list := openapiOfType("array", description)
	list.items = &openapiNode{key: "items", schema: item}
	return list
}

// nameArguments gives each argument its own name where hosts allow it and it is
// free. The others get their location as a prefix, and failing that a hash.
func (op *openapiOperation) nameArguments() {
	for _, exact := range []bool{true, false} {
		for _, a := range op.arguments {
			name := cmp.Or(openapiName(a.key, ".-"), "value")
			if len(a.key) <= 64 && strings.Trim(a.key, "_") == name {
				name = a.key
			}
			if a.in == "filename" {
				name = openapiName(name+"_filename", ".-")
			}
			if a.name != "" || exact && name != a.key {
				continue
			}
			if !exact && op.named[name] != nil {
				name = openapiName(strings.Replace(a.in, "field", "body", 1)+"_"+name, ".-")
			}
			for !exact && op.named[name] != nil {
				name = openapiHashed(name, name+a.key)
			}
			if op.named[name] == nil {
				a.name, op.named[name] = name, a
			}
		}
	}
}

func (op *openapiOperation) writeArguments(w *openapiWriter, extra *openapiNode) {
	var required []string
	w.text("type", "object")
	w.open("properties", '{')
	for _, a := range op.arguments {
		s := *a.schema
		if a.required && (a.in != "field" || op.bodyRequired) {
			required = append(required, a.name)
		} else if a.required {
			s.description = strings.TrimSpace(s.description + " (required if any field of the body is given)")
		}
		w.nulls = op.encoding == "json" && (a.in == "field" || a.in == "body")
		w.schema(a.name, &s)
	}
	w.close('}')
	w.required(required)
	w.extra(cmp.Or(extra, &openapiNode{json: []byte("false")}))
}

// readResponses decides what to accept. It returns the schema of a success, if
// every success is JSON with the same one.
func (op *openapiOperation) readResponses(responses *openapiNode) (result *openapiNode) {
	var accept []string
	uniform := true
	for _, response := range responses.all() {
		if !strings.HasPrefix(response.key, "2") {
			continue
		}
		response, _ = response.resolve() // a call can do without
		offered := response.get("content").all()
		var s *openapiNode
		if i := slices.IndexFunc(offered, func(media *openapiNode) bool { return openapiIsJSON(media.key) }); i >= 0 {
			offered, s = offered[i:i+1], offered[i].get("schema")
		}
		for _, media := range offered {
			if !strings.ContainsFunc(media.key, openapiIsControl) {
				accept = append(accept, media.key)
			}
		}
		uniform = uniform && s != nil && (result == nil || s.is(string(result.json)))
		result = s
	}
	if op.accept = strings.Join(distinct(accept), ", "); !uniform {
		return nil
	}
	return result
}
