package mcp

// This file reads an operation's path and its Parameter Objects, and declares
// an argument for each value that they need.

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
)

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
	r.op.path = r.readTemplate(path, "path")

	// Only Google's APIs have this parameter. In them, a variable straight after
	// the version is the name of a resource, such as projects/a/topics/b.
	google := r.found[openapiPlace("query", "$.xgafv")] != nil
	start := r.op.path[0].text
	isVersion := strings.HasPrefix(start, "/v") && strings.Count(start, "/") == 2 && strings.HasSuffix(start, "/")
	if google && isVersion && len(r.op.path) > 1 {
		r.op.path[1].argument.slashes = true
	}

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

// readTemplate splits text, which is in the path or in its query, at its
// variables. The first piece is text.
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
	case a.in == "query":
		*a = openapiArgument{key: key, in: "path", style: "simple", required: a.required, schema: a.schema}
		r.found[openapiPlace("path", key)] = a
	}
	a.required = a.required || in == "path"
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
	if in == "querystring" {
		return nil
	}
	styles := map[string][]string{ // the first is the default
		"path":   {"simple", "label", "matrix"},
		"query":  {"form", "spaceDelimited", "pipeDelimited", "deepObject"},
		"header": {"simple"},
		"cookie": {"form", "cookie"},
	}[in]
	if styles == nil {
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
