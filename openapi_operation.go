package mcp

// This file makes a tool of one operation: it declares an argument for each value
// that its path and Parameter Objects need, names them with those that
// openapi_body.go declares, and reads what the responses promise.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"regexp"
	"regexp/syntax"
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

// An openapiPiece is a part of a path, or of a pair in its query.
type openapiPiece struct {
	text     string           // escaped
	argument *openapiArgument // in place of text, for a variable
}

// openapiSplitPath returns the two parts of a key of paths. Documents tell
// operations on one path apart with a fragment or a query, and some write the
// query as RFC 6570 does: /find{?q,page}.
func openapiSplitPath(key string) (path, query string) {
	key = openapiVariable().ReplaceAllStringFunc(key, func(variable string) string {
		if variable[1] != '?' && variable[1] != '&' {
			return variable
		}
		var pairs []string
		for name := range strings.SplitSeq(variable[2:len(variable)-1], ",") {
			name = strings.TrimSuffix(name, "*")
			pairs = append(pairs, name+"={"+name+"}")
		}
		return variable[1:2] + strings.Join(pairs, "&")
	})
	key, _, _ = strings.Cut(key, "#")
	path, query, _ = strings.Cut(key, "?")
	return "/" + strings.TrimPrefix(path, "/"), query
}

// openapiGreedy returns the name in a variable, and whether a router's mark on
// it says that it spans segments: {+name}, {name+}, {*name}, {name*} or
// {name=shelves/*}.
func openapiGreedy(variable string) (name string, greedy bool) {
	name, pattern, _ := strings.Cut(variable, "=")
	bare := strings.Trim(name, "+*")
	return bare, bare != name || strings.Contains(pattern, "/") || pattern == "**"
}

func (r *openapiReader) readParameters() {
	r.found = map[string]*openapiArgument{}
	r.variables = map[string]*openapiArgument{}

	// The operation's parameters come first, and override the path item's.
	var listed []*openapiArgument
	for _, n := range slices.Concat(r.node.get("parameters").all(), r.item.get("parameters").all()) {
		n = r.resolve(n)
		a, err := r.readParameter(n)
		if err != nil {
			r.fail("parameter %q: %w", n.get("name").text(), err)
			return
		}
		if place := openapiPlace(a.in, a.key); r.found[place] == nil {
			r.found[place] = a
			listed = append(listed, a)
		}
	}
	path, query := openapiSplitPath(r.path)
	r.readQuery(query)

	// Only Google's APIs have this parameter. In them, a variable straight after
	// the version is the name of a resource, such as projects/a/topics/b.
	google := r.found[openapiPlace("query", "$.xgafv")] != nil
	start, rest, _ := strings.Cut(path, "{")
	first, _, _ := strings.Cut(rest, "}")
	name, _ := openapiGreedy(first)
	isVersion := strings.HasPrefix(start, "/v") && strings.Count(start, "/") == 2 && strings.HasSuffix(start, "/")
	if a := r.found[openapiPlace("path", name)]; a != nil && google && isVersion {
		a.slashes = true
	}
	r.op.path = r.readTemplate(path, "path")

	// A variable may have an argument that is not listed.
	for _, piece := range slices.Concat(r.op.path, slices.Concat(r.op.queries...)) {
		if piece.argument != nil {
			listed = append(listed, piece.argument)
		}
	}
	for _, a := range listed {
		switch {
		case r.op.taken(a.in, a.key):
		case a.in == "path" && r.variables[a.key] == nil:
		case a.in == "header" && openapiIsOwnHeader(a.key):
			if strings.EqualFold(a.key, "Authorization") && a.required && r.Prepare == nil {
				r.warn("a header that the document requires is never an argument, so configure it", a.key)
			}
		default:
			r.declare(a)
		}
	}
}

// readTemplate splits text, which is in the path or in its query, at its variables.
func (r *openapiReader) readTemplate(text, in string) (pieces []openapiPiece) {
	for {
		literal, rest, found := strings.Cut(text, "{")
		pieces = append(pieces, openapiPiece{text: uriEscape(literal, true)})
		if !found {
			return pieces
		}
		key, rest, closed := strings.Cut(rest, "}")
		if !closed {
			r.fail("a brace in its path is not closed")
		}
		pieces = append(pieces, openapiPiece{argument: r.readVariable(key, in)})
		text = rest
	}
}

// readVariable returns the path argument that fills a variable.
func (r *openapiReader) readVariable(key, in string) *openapiArgument {
	name, greedy := openapiGreedy(key)
	described := r.found[openapiPlace("path", name)]
	if described != nil && in == "path" {
		described.required = true
	}
	if described != nil && r.version < "3.0" {
		key = name // in OpenAPI 3 the argument takes its name from the whole variable
		described.slashes = described.slashes || greedy
	}

	a := cmp.Or(r.variables[key], r.found[openapiPlace("path", key)], r.found[openapiPlace(in, key)])
	switch {
	case a == nil: // it has a mark, or no parameter at all
		a = &openapiArgument{in: "path", style: "simple", required: true, schema: openapiOfType("string", "")}
		if described != nil {
			*a = *described
		}
		a.key = key
		a.slashes = a.slashes || greedy
	case a.in == "query": // it becomes a path argument, since it fills a template
		*a = openapiArgument{key: key, in: "path", style: "simple", required: a.required, schema: a.schema}
		r.found[openapiPlace("path", key)] = a
	}
	r.variables[key] = a
	return a
}

// readQuery reads the query in a path.
func (r *openapiReader) readQuery(query string) {
	op := r.op
	reserve := func(query string) {
		pairs, _ := url.ParseQuery(query)
		for key := range pairs {
			op.places[openapiPlace("query", key)] = nil
		}
	}
	reserve(op.base.RawQuery)

	fixed := []string{op.base.RawQuery}
	for pair := range strings.SplitSeq(query, "&") {
		literal, _, hasVariable := strings.Cut(pair, "{")
		literal = uriEscape(literal, true)
		key, _, hasKey := strings.Cut(literal, "=")
		key = openapiUnescape(key)
		ordinary := pair == key+"={"+key+"}" && r.found[openapiPlace("query", key)] != nil
		switch {
		case !hasVariable:
			fixed = append(fixed, literal)
		case !hasKey:
			r.fail("a variable in its path stands for the name of a query parameter")
		case !ordinary && !op.taken("query", key):
			op.places[openapiPlace("query", key)] = nil
			op.queries = append(op.queries, r.readTemplate(pair, "query"))
		}
	}
	op.query = strings.Trim(strings.Join(fixed, "&"), "&")
	reserve(op.query)
}

// openapiIsOwnHeader reports whether a header is never an argument. OpenAPI says
// to ignore the first three, and the rest belong to HTTP.
func openapiIsOwnHeader(name string) bool {
	switch strings.ToLower(name) {
	case "accept", "content-type", "authorization",
		"accept-encoding", "connection", "content-length", "cookie", "host",
		"proxy-authorization", "te", "trailer", "transfer-encoding", "upgrade":
		return true
	}
	return false
}

func (r *openapiReader) readParameter(n *openapiNode) (*openapiArgument, error) {
	r.spend(openapiPartBytes)
	a := &openapiArgument{key: n.get("name").text(), in: n.get("in").text(), required: n.get("required").is("true")}
	if a.key == "" || (a.in == "header" && !isToken(a.key)) {
		return nil, errors.New("the name is not valid")
	}
	if err := a.readStyle(n, a.in); err != nil {
		return nil, err
	}

	source := n
	for _, media := range n.get("content").all() {
		var err error
		source, err = media.mediaType()
		if err != nil {
			return nil, err
		}
		a.contentType = media.key
	}
	s := *source.get("schema").convert()
	s.description = cmp.Or(strings.TrimSpace(n.get("description").text()), s.description)
	s.deprecated = s.deprecated || n.get("deprecated").is("true")
	if example := openapiExample(n); example != nil {
		s.example = example
	}
	a.schema = &s
	a.sendsNull = s.nullable && openapiIsJSON(a.contentType)

	switch {
	case a.in == "path":
		// Before 3.2 allowReserved has no meaning in a path, and authors use it to
		// ask for slashes. From then on it has one, which keeps slashes escaped.
		asked := a.reserved && r.version < "3.2"
		a.slashes = asked || openapiHoldsSlashes(n, &s)
		a.reserved = a.reserved && !asked
	case a.in == "querystring" && openapiMediaType(a.contentType) == openapiForm:
		a.form = &openapiBody{encoding: openapiAsForm}
		return a, r.readFields(a.form, &s, source.get("encoding"), false)
	case a.in == "cookie" && r.version < "3.2":
		a.reserved = false
	}
	return a, nil
}

// openapiExample returns the first example of a parameter, if it has one.
func openapiExample(n *openapiNode) []byte {
	for _, example := range n.get("examples").all() {
		example, _ = example.resolve()
		if value := cmp.Or(example.get("dataValue"), example.get("value")); value != nil {
			return value.raw()
		}
	}
	return n.get("example").raw()
}

// readStyle reads how a value is written from a Parameter or Encoding Object.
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
		styles = []string{"form", "cookie"}
	case "querystring":
		return nil
	default:
		return fmt.Errorf("%q is not a location in OpenAPI 3", in)
	}
	a.style = cmp.Or(n.get("style").text(), styles[0])
	if !slices.Contains(styles, a.style) {
		return fmt.Errorf("the style %q is not defined for a %s", a.style, in)
	}
	explodes := a.style == "form" || a.style == "cookie"
	a.explode = n.get("explode").is("true") || (explodes && !n.get("explode").is("false"))
	a.reserved = n.get("allowReserved").is("true")
	a.verbatim = in == "header" || a.style == "cookie"

	delimiters := map[string]string{"spaceDelimited": " ", "pipeDelimited": "|"}
	a.separators = delimiters[a.style] + n.get(openapiSeparatorsKey).text()
	return nil
}

// openapiResourceFormat matches how a description spells the name of a resource:
// shelves/{shelf}, or shelves/*.
var openapiResourceFormat = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile("(^|[\\s\"'`(])[a-z]\\w*/(\\{\\w+\\}|\\*)")
})

// openapiHoldsSlashes reports whether the path parameter n, whose schema is s,
// is meant to span segments. OpenAPI has no word for that.
func openapiHoldsSlashes(n *openapiNode, s *openapiSchema) bool {
	if n.get("x-ms-skip-url-encoding").is("true") || n.get("x-multi-segment").is("true") {
		return true
	}
	pattern := jsonString(s.keyword("pattern"))
	n.file.spend(len(pattern) + len(s.description))
	if pattern == "" {
		key := n.get("name").text()
		field := key[strings.LastIndexByte(key, '.')+1:]
		namesResource := field == "name" || field == "parent" || field == "resource"
		return namesResource && openapiResourceFormat().MatchString(s.description)
	}

	// A pattern that spells out a slash describes a path, unless it also spells
	// out a colon: a URL or an ARN travels as one segment.
	re, err := syntax.Parse(schemaTranslatePattern(pattern), syntax.Perl)
	return err == nil && openapiSpells(re, '/') && !openapiSpells(re, ':')
}

// openapiSpells reports whether c is in the literal text of a pattern.
func openapiSpells(re *syntax.Regexp, c rune) bool {
	if re.Op == syntax.OpLiteral {
		return slices.Contains(re.Rune, c)
	}
	return slices.ContainsFunc(re.Sub, func(sub *syntax.Regexp) bool { return openapiSpells(sub, c) })
}
