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

// An openapiTemplate is escaped text and the keys of path arguments in turn. It
// starts and ends with text.
type openapiTemplate []string

func openapiParseTemplate(text string) (template openapiTemplate, err error) {
	for {
		literal, rest, found := strings.Cut(text, "{")
		template = append(template, uriEscape(literal, true))
		if !found {
			return template, nil
		}
		variable, rest, closed := strings.Cut(rest, "}")
		if !closed {
			return nil, errors.New("a brace in its path is not closed")
		}
		template = append(template, variable)
		text = rest
	}
}

func (t openapiTemplate) variables() (keys []string) {
	for i := 1; i < len(t); i += 2 {
		keys = append(keys, t[i])
	}
	return keys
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

func (r *openapiReader) readParameters() (err error) {
	path, query := openapiSplitPath(r.entry.path)
	r.op.path, err = openapiParseTemplate(path)
	if err != nil {
		return err
	}

	// The operation's parameters come first, and override the path item's.
	var listed []*openapiArgument
	found := map[string]*openapiArgument{}
	for _, n := range slices.Concat(r.entry.node.get("parameters").all(), r.entry.item.get("parameters").all()) {
		n, err := n.resolve()
		if err != nil {
			return err
		}
		a, err := r.readParameter(n)
		if err != nil {
			return fmt.Errorf("parameter %q: %w", n.get("name").text(), err)
		}
		if place := openapiPlace(a.in, a.key); found[place] == nil {
			found[place] = a
			listed = append(listed, a)
		}
	}
	if err := r.readQuery(query, found); err != nil {
		return err
	}

	variables := r.readVariables(found)
	wanted := map[string]bool{}
	for _, key := range variables {
		wanted[key] = true
	}
	for _, a := range listed {
		switch {
		case r.op.taken(a.in, a.key):
		case a.in == "path" && !wanted[a.key]:
		case a.in == "header" && openapiIsOwnHeader(a.key):
			if strings.EqualFold(a.key, "Authorization") && a.required && r.Prepare == nil {
				r.warn(r.entry, "a header that the document requires is never an argument, so configure it", a.key)
			}
		default:
			r.declare(a)
		}
	}

	// What is left has a mark in the path, or no parameter at all.
	for _, key := range variables {
		if r.op.taken("path", key) {
			continue
		}
		name, greedy := openapiGreedy(key)
		a := openapiArgument{in: "path", style: "simple", required: true, schema: openapiOfType("string", "")}
		if described := found[openapiPlace("path", name)]; described != nil {
			a = *described
		}
		a.key = key
		a.slashes = a.slashes || greedy
		r.declare(&a)
	}
	return nil
}

// readVariables returns the variables of the path and of its query, and notes
// those that span segments.
func (r *openapiReader) readVariables(found map[string]*openapiArgument) []string {
	path := r.op.path
	// Only Google's APIs have this parameter. In them, a variable straight after
	// the version is the name of a resource, such as projects/a/topics/b.
	google := found[openapiPlace("query", "$.xgafv")] != nil
	afterVersion := strings.HasPrefix(path[0], "/v") && strings.Count(path[0], "/") == 2 && strings.HasSuffix(path[0], "/")
	for i := 1; i < len(path); i += 2 {
		name, greedy := openapiGreedy(path[i])
		a := found[openapiPlace("path", name)]
		if a == nil {
			continue
		}
		a.required = true
		if google && afterVersion && i == 1 {
			a.slashes = true
		}
		// In OpenAPI 3 the argument takes its name from the whole variable.
		if r.version < "3.0" {
			path[i] = name
			a.slashes = a.slashes || greedy
		}
	}
	variables := path.variables()
	for _, pair := range r.op.queries {
		variables = append(variables, pair.variables()...)
	}
	return variables
}

// readQuery reads the query in a path. A query parameter that is a variable
// there becomes a path argument, since it fills a template.
func (r *openapiReader) readQuery(query string, found map[string]*openapiArgument) error {
	op := r.op
	reserve := func(query string) {
		pairs, _ := url.ParseQuery(query)
		for key := range pairs {
			op.places[openapiPlace("query", key)] = nil
		}
	}
	reserve(op.base.RawQuery)

	var fixed []string
	for pair := range strings.SplitSeq(query, "&") {
		template, err := openapiParseTemplate(pair)
		if err != nil {
			return err
		}
		if len(template) == 1 {
			fixed = append(fixed, template[0])
			continue
		}
		key, _, hasKey := strings.Cut(template[0], "=")
		if !hasKey {
			return errors.New("a variable in its path stands for the name of a query parameter")
		}
		key = openapiUnescape(key)
		ordinary := pair == key+"={"+key+"}" && found[openapiPlace("query", key)] != nil
		if ordinary || op.taken("query", key) {
			continue
		}
		for _, variable := range template.variables() {
			place := openapiPlace("path", variable)
			if a := found[openapiPlace("query", variable)]; a != nil && found[place] == nil {
				*a = openapiArgument{key: a.key, in: "path", style: "simple", required: a.required, schema: a.schema}
				found[place] = a
			}
		}
		op.places[openapiPlace("query", key)] = nil
		op.queries = append(op.queries, template)
	}
	op.query = strings.Trim(op.base.RawQuery+"&"+strings.Join(fixed, "&"), "&")
	reserve(op.query)
	return nil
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
		source, err = r.mediaType(media)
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

	switch a.style {
	case "spaceDelimited":
		a.separators = []string{" "}
	case "pipeDelimited":
		a.separators = []string{"|"}
	}
	for _, separator := range n.get(openapiSeparatorsKey).all() {
		a.separators = append(a.separators, separator.text())
	}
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
