package mcp

// This file compiles JSON Schema 2020-12 and draft-07 into the graph that
// schema_validate.go runs. It resolves references within the document, or not at all.

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
)

// A schema is a compiled schema or subschema. It is safe for concurrent use.
type schema struct {
	resource  *schemaResource
	types     schemaKind // what "type" allows
	admits    schemaKind // narrowed by enums, references and combinators
	settled   bool       // admits is known
	enums     []*schemaEnum
	bounds    []schemaBound
	low, high int64 // a range of small integers that are within bounds; empty if unsure
	pattern   *schemaPattern
	fallback  []byte // "default"

	length, size, members schemaRange // of a string, an array and an object

	index      schemaIndex
	properties []schemaProperty
	required   int  // how many properties are required
	fills      int  // how many have a default to fill in
	prepared   bool // those defaults are known
	additional *schema
	items      *schema
	*schemaLogic
}

// schemaLogic holds the keywords that plain schemas lack.
type schemaLogic struct {
	ref                   *schema
	dynamicAnchor         string // of a $dynamicRef that the dynamic scope may redirect
	dynamicRef            *schema
	allOf, anyOf, oneOf   []*schema
	not, when, then, els  *schema
	prefixItems           []*schema
	contains              *schema
	matches               schemaRange
	unique                bool
	patterned             []schemaPatterned
	names                 *schema
	dependents            []schemaDependent
	restItems, restFields *schema // unevaluatedItems and unevaluatedProperties
}

// schemaNoLogic is shared by all plain schemas, and never written.
var schemaNoLogic schemaLogic

type (
	schemaRange    struct{ min, max int32 }
	schemaProperty struct {
		schema   *schema // nil if the name is only required
		required bool
		fill     []byte
	}
	schemaPatterned struct {
		pattern *schemaPattern
		schema  *schema
	}
	schemaDependent struct {
		key    string
		schema *schema
	}
	schemaEnum struct {
		values map[string]bool // canonical forms
		kinds  schemaKind
		text   []byte // the values, between commas
	}
	schemaBound struct {
		relation string  // "at least" and so on
		passes   [3]bool // when the value is less, equal or greater; none for multipleOf
		limit    schemaNumber
		text     []byte
	}
)

// A schemaDocument is what is known of a schema as a whole.
type schemaDocument struct {
	text        []byte    // compact
	nodes       []*schema // by position in text, with gaps
	unevaluated bool      // some keyword needs to know what others evaluated
	dynamic     bool      // some reference depends on the dynamic scope
	defaults    bool
}

type schemaCompiler struct {
	*schemaTape
	document  *schemaDocument
	source    string // the text again, so that names need no copy each
	resources map[string]*schemaResource
	refs      []schemaRef
	steps     map[int]map[string]int // containers that pointers pass through
	patterns  map[string]*schemaPattern
	program   int // instructions in those patterns
	compiled  int
	err       error
}

// compileSchema compiles a schema in draft 2020-12 or, if $schema says so,
// draft-07. It keeps no reference to raw.
func compileSchema(raw []byte) (*schema, error) {
	text, err := jsonCheck(bytes.TrimPrefix(raw, utf8BOM), schemaMaxNesting, nil)
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	r := schemaNewRun()
	defer r.release()
	if err := r.load(bytes.Clone(text)); err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	if r.spaced {
		return compileSchema(schemaCompact(text))
	}
	document := &schemaDocument{text: r.data, nodes: make([]*schema, len(r.tokens))}
	c := schemaCompiler{schemaTape: &r.schemaTape, document: document, source: string(text)}
	root := c.compile(0, &schemaResource{document: document})
	for n := 0; n < len(c.refs) && c.err == nil; n++ { // resolving may find more
		c.resolve(c.refs[n])
		if c.err != nil {
			return nil, schemaRefError{c.err}
		}
	}
	if c.err != nil {
		return nil, c.err
	}
	for _, s := range document.nodes {
		if s != nil {
			s.settle()
		}
	}
	return root, nil
}

// schemaCompact removes the space from valid JSON.
func schemaCompact(text []byte) []byte {
	var b bytes.Buffer
	json.Compact(&b, text)
	return b.Bytes()
}

func (c *schemaCompiler) fail(i int, format string, args ...any) {
	if c.err == nil {
		c.err = fmt.Errorf("schema: %s%s", c.where(i), fmt.Sprintf(format, args...))
	}
}

// is reports whether a keyword's value has the right type, and fails if not.
func (c *schemaCompiler) is(i int, kind schemaKind) bool {
	if c.kind(i)&kind == 0 && c.err == nil {
		c.fail(i, "expected %v, got %s", kind, clipTo(c.raw(i), 40))
	}
	return c.err == nil
}

func (c *schemaCompiler) string(i int) string {
	if !c.is(i, schemaString) {
		return ""
	}
	if token := c.tokens[i]; token.plain() {
		return c.source[token.start()+1 : token.link()-1]
	}
	return jsonString(c.raw(i))
}

// each calls f for the children of i, which must be of the given kind.
func (c *schemaCompiler) each(i int, kind schemaKind, f func(child int)) {
	if c.is(i, kind) {
		for v := range c.children(i) {
			if c.err == nil {
				f(v)
			}
		}
	}
}

func schemaNew(in *schemaResource) *schema {
	all := schemaRange{0, math.MaxInt32}
	return &schema{resource: in, types: schemaAnyKind, high: math.MaxInt64, length: all, size: all, members: all, schemaLogic: &schemaNoLogic}
}

// logic returns the rarer keywords of s for writing.
func (s *schema) logic() *schemaLogic {
	if s.schemaLogic == &schemaNoLogic {
		s.schemaLogic = &schemaLogic{matches: schemaRange{1, math.MaxInt32}}
	}
	return s.schemaLogic
}

func (c *schemaCompiler) compile(i int, in *schemaResource) *schema {
	if s := c.document.nodes[i]; s != nil {
		return s
	}
	s := schemaNew(in)
	c.document.nodes[i] = s
	c.compiled++
	if c.compiled > schemaMaxNodes {
		c.fail(0, "there are more than %d subschemas", schemaMaxNodes)
	}
	if !c.is(i, schemaObject|schemaBoolean) || c.kind(i) == schemaBoolean {
		if c.err == nil && c.raw(i)[0] == 'f' {
			s.types = 0
		}
		return s
	}

	// Few schemas have a keyword that starts with $, so look before searching for each.
	onlyRef := false
	for v := range c.children(i) {
		if key := c.tokens[v-1]; c.data[key.start()+1] == '$' || !key.plain() {
			onlyRef = c.identify(s, i)
			break
		}
	}
	for v := range c.children(i) {
		if key := c.string(v - 1); !onlyRef || key == "$ref" || key == "definitions" {
			c.keyword(s, key, i, v)
		}
	}
	return s
}

func (c *schemaCompiler) keyword(s *schema, key string, parent, v int) {
	in := s.resource
	switch key {
	case "type":
		s.types = c.types(v)
	case "enum":
		if c.is(v, schemaArray) {
			raw := c.raw(v)
			s.enums = append(s.enums, c.enum(raw[1:len(raw)-1], slices.Collect(c.children(v))))
		}
	case "const":
		s.enums = append(s.enums, c.enum(c.raw(v), []int{v}))
	case "default":
		s.fallback = c.raw(v)
		c.document.defaults = true
	case "minimum":
		c.bound(s, v, "at least", [3]bool{false, true, true})
	case "maximum":
		c.bound(s, v, "at most", [3]bool{true, true, false})
	case "exclusiveMinimum":
		c.bound(s, v, "more than", [3]bool{false, false, true})
	case "exclusiveMaximum":
		c.bound(s, v, "less than", [3]bool{true, false, false})
	case "multipleOf":
		if n := c.bound(s, v, "a multiple of", [3]bool{}); n.sign <= 0 || n.count > schemaDivisorDigits {
			c.fail(v, "expected a positive number of at most %d significant digits", schemaDivisorDigits)
		}
	case "minLength":
		s.length.min = c.natural(v)
	case "maxLength":
		s.length.max = c.natural(v)
	case "minItems":
		s.size.min = c.natural(v)
	case "maxItems":
		s.size.max = c.natural(v)
	case "minProperties":
		s.members.min = c.natural(v)
	case "maxProperties":
		s.members.max = c.natural(v)
	case "pattern":
		s.pattern = c.pattern(v)
	case "properties":
		n := c.count(v)
		s.index.names, s.properties = slices.Grow(s.index.names, n), slices.Grow(s.properties, n)
		c.each(v, schemaObject, func(p int) { s.property(c.string(p - 1)).schema = c.compile(p, in) })
	case "required":
		c.require(s, v)
	case "additionalProperties":
		s.additional = c.compile(v, in)
	case "items":
		if in.draft7 && c.kind(v) == schemaArray {
			s.logic().prefixItems = c.list(v, in)
		} else {
			s.items = c.compile(v, in)
		}
	case "additionalItems":
		if items := c.member(parent, "items"); in.draft7 && items != 0 && c.kind(items) == schemaArray {
			s.items = c.compile(v, in)
		}
	case "$defs", "definitions":
		c.each(v, schemaObject, func(def int) { c.compile(def, in) })
	case "$ref":
		c.refs = append(c.refs, schemaRef{s, v})
	case "allOf":
		s.logic().allOf = c.list(v, in)
	case "anyOf":
		s.logic().anyOf = c.list(v, in)
	case "oneOf":
		s.logic().oneOf = c.list(v, in)
	case "not":
		s.logic().not = c.compile(v, in)
	case "if":
		s.logic().when = c.compile(v, in)
	case "then":
		s.logic().then = c.compile(v, in)
	case "else":
		s.logic().els = c.compile(v, in)
	case "contains":
		s.logic().contains = c.compile(v, in)
	case "uniqueItems":
		s.logic().unique = c.is(v, schemaBoolean) && c.raw(v)[0] == 't'
	case "propertyNames":
		s.logic().names = c.compile(v, in)
	case "patternProperties":
		c.each(v, schemaObject, func(p int) {
			s.logic().patterned = append(s.patterned, schemaPatterned{c.pattern(p - 1), c.compile(p, in)})
		})
	case "dependencies":
		c.depend(s, v, schemaArray|schemaObject|schemaBoolean)
	default:
		if !in.draft7 {
			c.keyword2020(s, key, v)
		}
	}
}

// keyword2020 compiles the keywords that draft-07 does not know.
func (c *schemaCompiler) keyword2020(s *schema, key string, v int) {
	in := s.resource
	switch key {
	case "$dynamicAnchor":
		schemaDefine(c, &in.dynamic, c.string(v), s, v)
		fallthrough
	case "$anchor":
		schemaDefine(c, &in.anchors, c.string(v), s, v)
	case "$dynamicRef":
		c.refs = append(c.refs, schemaRef{s, v})
	case "prefixItems":
		s.logic().prefixItems = c.list(v, in)
	case "minContains":
		s.logic().matches.min = c.natural(v)
	case "maxContains":
		s.logic().matches.max = c.natural(v)
	case "dependentRequired":
		c.depend(s, v, schemaArray)
	case "dependentSchemas":
		c.depend(s, v, schemaObject|schemaBoolean)
	case "unevaluatedItems":
		s.logic().restItems = c.compile(v, in)
		c.document.unevaluated = true
	case "unevaluatedProperties":
		s.logic().restFields = c.compile(v, in)
		c.document.unevaluated = true
	}
}

func (c *schemaCompiler) types(v int) (kinds schemaKind) {
	if c.kind(v) == schemaArray {
		c.each(v, schemaArray, func(name int) { kinds |= c.types(name) })
	} else if c.is(v, schemaString) {
		kinds = schemaKindOf(c.text(v))
	}
	if kinds == 0 && c.err == nil {
		c.fail(v, "unknown type %s", clipTo(c.raw(v), 40))
	}
	return kinds
}

func (c *schemaCompiler) enum(text []byte, values []int) *schemaEnum {
	e := &schemaEnum{values: make(map[string]bool, len(values)), text: text}
	for _, v := range values {
		e.values[string(c.canonical(nil, v))] = true
		e.kinds |= c.kind(v)
	}
	return e
}

func (c *schemaCompiler) bound(s *schema, v int, relation string, passes [3]bool) (limit schemaNumber) {
	if c.is(v, schemaNumeric) {
		limit = schemaParseNumber(c.raw(v))
		s.bounds = append(slices.Grow(s.bounds, 2-len(s.bounds)%2), schemaBound{relation, passes, limit, c.raw(v)})
	}

	// Keep the range that needs no arithmetic, or give it up.
	n, small := c.small(v)
	switch {
	case small && passes == [3]bool{false, true, true}:
		s.low = n
	case small && passes == [3]bool{true, true, false}:
		s.high = min(s.high, n)
	default:
		s.high = -1
	}
	return limit
}

func (c *schemaCompiler) natural(v int) int32 {
	if !c.is(v, schemaInteger) {
		return 0
	}
	n := schemaParseNumber(c.raw(v))
	if n.sign < 0 {
		c.fail(v, "expected at least 0, got %s", clipTo(c.raw(v), 40))
	}
	if u, ok := n.magnitude(); ok && u < math.MaxInt32 {
		return int32(u)
	}
	return math.MaxInt32
}

func (c *schemaCompiler) list(v int, in *schemaResource) (list []*schema) {
	c.each(v, schemaArray, func(item int) { list = append(list, c.compile(item, in)) })
	if len(list) == 0 && (!in.draft7 || c.string(v-1) != "items") {
		c.fail(v, "expected at least one schema")
	}
	return list
}

func (s *schema) property(name string) *schemaProperty {
	n := s.index.find([]byte(name), -1)
	if n < 0 {
		n = len(s.properties)
		s.properties = append(s.properties, schemaProperty{})
		s.index.add(name)
	}
	return &s.properties[n]
}

func (c *schemaCompiler) require(s *schema, names int) {
	c.each(names, schemaArray, func(name int) {
		if p := s.property(c.string(name)); !p.required {
			p.required = true
			s.required++
		}
	})
}

func (c *schemaCompiler) depend(s *schema, v int, kinds schemaKind) {
	c.each(v, schemaObject, func(p int) {
		d := schemaDependent{key: c.string(p - 1)}
		if c.is(p, kinds) && c.kind(p) == schemaArray {
			d.schema = schemaNew(s.resource)
			c.require(d.schema, p)
		} else {
			d.schema = c.compile(p, s.resource)
		}
		s.logic().dependents = append(s.dependents, d)
	})
}

// settle works out which types s can accept, erring towards more.
func (s *schema) settle() schemaKind {
	if s.settled {
		return s.admits
	}
	s.settled, s.admits = true, s.types
	for _, e := range s.enums {
		s.admits &= e.kinds
	}
	if s.ref != nil {
		s.admits &= s.ref.settle()
	}
	for _, part := range s.allOf {
		s.admits &= part.settle()
	}
	for _, union := range [...][]*schema{s.anyOf, s.oneOf} {
		var kinds schemaKind
		for _, branch := range union {
			kinds |= branch.settle()
		}
		if union != nil {
			s.admits &= kinds
		}
	}
	return s.admits
}

// schemaDefaultBase is the base URI of a document that has no $id.
const schemaDefaultBase = "schema:///"

// A schemaResource is a document's root, or a subschema with its own $id.
type schemaResource struct {
	document *schemaDocument
	base     *url.URL
	root     int
	draft7   bool
	anchors  map[string]*schema
	dynamic  map[string]*schema
}

// A schemaRef is a reference that waits until the whole document is known.
type schemaRef struct {
	from *schema
	at   int
}

// A schemaRefError is a reference that leads to no usable schema.
type schemaRefError struct{ error }

// identify reads the keywords that decide how the others are read. It reports
// whether s is a draft-07 reference, whose siblings do not count.
func (c *schemaCompiler) identify(s *schema, i int) (onlyRef bool) {
	in, draft7 := s.resource, s.resource.draft7
	if v := c.member(i, "$schema"); v != 0 {
		_, dialect, _ := strings.Cut(strings.TrimSuffix(c.string(v), "#"), "://")
		draft7 = dialect == "json-schema.org/draft-07/schema"
		if !draft7 && dialect != "json-schema.org/draft/2020-12/schema" {
			c.fail(v, "unsupported dialect %s: use 2020-12 or draft-07", clipTo(c.raw(v), 200))
		}
		if i == 0 {
			in.draft7 = draft7
		}
	}
	if draft7 && c.member(i, "$ref") != 0 {
		return true
	}
	if v := c.member(i, "$id"); v != 0 {
		id, anchor := c.locate(in, v)
		if c.err == nil && !strings.HasPrefix(c.string(v), "#") {
			s.resource = &schemaResource{document: c.document, base: id, root: i, draft7: draft7}
			schemaDefine(c, &c.resources, id.String(), s.resource, v)
		}
		if anchor != "" && anchor[0] != '/' {
			schemaDefine(c, &s.resource.anchors, anchor, s, v)
		}
	}
	return false
}

func schemaDefine[T comparable](c *schemaCompiler, names *map[string]T, name string, value T, at int) {
	if old, taken := (*names)[name]; taken && old != value {
		c.fail(at, "%s is defined twice", clipTo(c.raw(at), 200))
	}
	if *names == nil {
		*names = map[string]T{}
	}
	(*names)[name] = value
}

// locate resolves the URI reference at v and splits off its fragment.
func (c *schemaCompiler) locate(in *schemaResource, v int) (uri *url.URL, fragment string) {
	uri, err := url.Parse(c.string(v))
	if err != nil {
		c.fail(v, "%s is not a URI reference", clipTo(c.raw(v), 200))
		return nil, ""
	}
	fragment, uri.Fragment = uri.Fragment, ""
	if strings.HasPrefix(c.string(v), "#") { // it stays within its resource
		return in.base, fragment
	}
	base := in.base
	if base == nil {
		base, _ = url.Parse(schemaDefaultBase)
	}
	uri = base.ResolveReference(uri)
	if len(uri.String()) > schemaMaxURI {
		c.fail(v, "the URI is longer than %d bytes", schemaMaxURI)
	}
	return uri, fragment
}

func (c *schemaCompiler) resolve(ref schemaRef) {
	in := ref.from.resource
	uri, fragment := c.locate(in, ref.at)
	if c.err != nil {
		return
	}
	if text := c.string(ref.at); text != "" && text[0] != '#' {
		in = c.resources[uri.String()]
		if in == nil {
			c.fail(ref.at, "external reference %s is not fetched: put it under $defs", clipTo(strings.TrimPrefix(uri.String(), schemaDefaultBase), 200))
			return
		}
	}
	target := in.anchors[fragment]
	if fragment == "" || fragment[0] == '/' {
		target = c.follow(in, fragment)
	}
	logic := ref.from.logic()
	switch {
	case target == nil:
		c.fail(ref.at, "reference %s points to nothing", clipTo(c.raw(ref.at), 200))
	case c.string(ref.at-1) == "$ref":
		logic.ref = target
	case in.dynamic[fragment] != nil:
		logic.dynamicAnchor = fragment
		c.document.dynamic = true
		fallthrough
	default:
		logic.dynamicRef = target
	}
}

// follow returns the schema at a JSON pointer, or nil.
func (c *schemaCompiler) follow(in *schemaResource, pointer string) *schema {
	if c.steps == nil {
		c.steps = map[int]map[string]int{}
	}
	i := in.root
	if pointer == "" {
		return c.compile(i, in)
	}
	for step := range strings.SplitSeq(pointer[1:], "/") {
		if c.steps[i] == nil {
			steps := map[string]int{}
			for v := range c.children(i) {
				if c.kind(i) == schemaObject {
					steps[c.string(v-1)] = v
				} else {
					steps[strconv.Itoa(len(steps))] = v
				}
			}
			c.steps[i] = steps
		}
		step = strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~")
		i = c.steps[i][step]
		if i == 0 {
			return nil
		}
		if s := c.document.nodes[i]; s != nil {
			in = s.resource
		}
	}
	return c.compile(i, in)
}
