package mcp

// This file writes the schemas that openapi_schema.go has converted as JSON
// Schema 2020-12.
//
// In a tool's schema everything but a cycle is inlined if that fits. Otherwise
// components go to $defs, nearest first, and those that still do not fit keep
// only their type.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	openapiInlineBytes   = 24 << 10  // past this, components go to $defs
	openapiSchemaBytes   = 64 << 10  // past this, what lies below the arguments loses detail
	openapiHopelessBytes = 256 << 10 // past this, the operation is skipped
	openapiSchemaDepth   = 24
)

type openapiWriter struct {
	reader *openapiReader
	output bool // the schema describes a response
	out    []byte
	nulls  bool // the value is sent as JSON, so null means something
	patch  bool // it is a merge patch, where null removes any property
	xml    bool // it is written as XML, so the XML Object matters
	shared bool // components go to $defs
	spent  int
	cut    bool            // something did not fit
	path   []*openapiShape // those being written
	err    error

	defs    []*openapiShape
	defined map[*openapiShape]string
	names   map[string]bool
}

// writeSchema returns the schema whose root members write appends.
func (r *openapiReader) writeSchema(output bool, write func(*openapiWriter)) []byte {
	attempt := func(shared bool) *openapiWriter {
		w := &openapiWriter{
			reader:  r,
			output:  output,
			out:     append(r.buffer[:0], '{'),
			nulls:   true,
			shared:  shared,
			defined: map[*openapiShape]string{},
			names:   map[string]bool{},
		}
		write(w)
		w.writeDefs()
		r.buffer = w.out
		r.spend(len(w.out))
		return w
	}
	w := attempt(false)
	if w.cut {
		w = attempt(true)
	}
	switch {
	case len(w.out) > openapiHopelessBytes:
		r.fail("its schema is larger than %d bytes even without detail", openapiHopelessBytes)
		return nil
	case w.err != nil:
		r.err = w.err
	case w.cut && !output:
		r.Logger.Warn("openapi: the deepest parts of a large schema are left to the API to check", "operation", r.String())
	}
	return schemaForJavaScript(slices.Concat(w.out, []byte("}")))
}

// abandoned reports whether this attempt has failed.
func (w *openapiWriter) abandoned() bool { return w.cut && !w.shared }

func (w *openapiWriter) writeDefs() {
	if w.defs == nil || w.abandoned() {
		return
	}
	w.nulls = true
	w.open("$defs", '{')
	for i := 0; i < len(w.defs); i++ { // writing one may add more
		w.open(w.defined[w.defs[i]], '{')
		w.shape(w.defs[i])
		w.close('}')
	}
	w.close('}')
}

func (w *openapiWriter) open(key string, c byte) { w.out = append(jsonAppendKey(w.out, key), c) }
func (w *openapiWriter) close(c byte)            { w.out = append(w.out, c) }

func (w *openapiWriter) text(key, text string) {
	if text != "" {
		w.out = jsonAppendString(jsonAppendKey(w.out, key), text)
	}
}

func (w *openapiWriter) required(names []string) {
	if len(names) > 0 {
		w.open("required", '[')
		for _, name := range names {
			w.out = jsonAppendString(jsonAppendComma(w.out), name)
		}
		w.close(']')
	}
}

// afford reserves room for size bytes. What an argument says of itself has
// room until the schema is hopelessly large.
func (w *openapiWriter) afford(size int) bool {
	limit := openapiInlineBytes
	if w.shared {
		limit = openapiSchemaBytes
	}
	fits := w.spent+size <= limit && len(w.path) < openapiSchemaDepth
	exempt := len(w.path) == 0 && len(w.out) <= openapiHopelessBytes
	if !fits && !exempt {
		w.cut = true
		return false
	}
	w.spent += size
	return true
}

// subtypes returns the family of s, if the properties of subtypes are on offer.
func (w *openapiWriter) subtypes(s *openapiShape) *openapiFamily {
	if w.output || !w.reader.subtypes {
		return &openapiNoFamily
	}
	return s.family()
}

// schema writes s as the member key.
func (w *openapiWriter) schema(key string, s *openapiSchema) {
	w.open(key, '{')
	w.members(s)
	w.close('}')
}

// property writes s as the schema of an object's property.
func (w *openapiWriter) property(key string, s *openapiSchema) {
	if w.patch {
		removable := *s
		removable.nullable = true
		s = &removable
	}
	w.schema(key, s)
}

func (w *openapiWriter) members(s *openapiSchema) {
	w.err = cmp.Or(w.err, s.err)
	if w.abandoned() {
		return
	}
	// Hosts refuse a list of types, so null is an alternative.
	constrained := s.types != nil || len(s.keywords) > 0 || !s.leaf()
	if s.nullable && w.nulls && constrained {
		w.out = append(jsonAppendKey(w.out, "anyOf"), "[{"...)
		w.constraints(s.openapiShape)
		w.out = append(w.out, `},{"type":"null"}]`...)
	} else {
		w.constraints(s.openapiShape)
	}

	// A default is only described: filled in, it would overwrite stored values
	// on a partial update.
	notes := cmp.Or(s.description, s.title)
	fallback := s.fallback
	if w.output || jsonAbsent(fallback) {
		fallback = nil
	}
	if size := len(notes) + len(fallback); size > 0 && w.afford(size+16) {
		if fallback != nil {
			notes = strings.TrimSpace(fmt.Sprintf("%s (default: %s)", notes, fallback))
		}
		w.text("description", notes)
	}
	if w.xml && s.xml != nil && w.afford(len(s.xml)) {
		w.out = jsonAppendMember(w.out, "xml", s.xml)
	}
	if !jsonAbsent(s.example) && len(s.example) < 200 && len(w.path) == 0 && s.leaf() {
		w.open("examples", '[')
		w.out = append(w.out, schemaCompact(s.example)...)
		w.close(']')
	}
	if s.deprecated {
		w.out = jsonAppendMember(w.out, "deprecated", []byte("true"))
	}
}

// constraints writes s in full, as a reference to $defs, or as its type alone.
func (w *openapiWriter) constraints(s *openapiShape) {
	nested := len(w.path) > 0
	worthSharing := w.shared && nested && s.name != "" && (!s.leaf() || s.size() > 100)
	switch {
	case w.defined[s] != "" && nested:
		w.text("$ref", "#/$defs/"+w.defined[s])
	case !w.afford(s.size() + 32*len(s.alternatives()) + w.subtypes(s).size):
		w.kind(s, true)
	case worthSharing || w.closesCycle(s):
		name := cmp.Or(openapiName(s.name, ""), "schema")
		for w.names[name] {
			name = fmt.Sprintf("%s_%d", name, len(w.defs))
		}
		w.reader.spend(len(s.name))
		w.names[name] = true
		w.defined[s] = name
		w.defs = append(w.defs, s)
		w.text("$ref", "#/$defs/"+name)
	default:
		w.shape(s)
	}
}

// closesCycle reports whether s is being written already and is the place to
// refer back, which is a component if the cycle has one.
func (w *openapiWriter) closesCycle(s *openapiShape) bool {
	i := slices.Index(w.path, s)
	if i < 0 {
		return false
	}
	return s.name != "" || !slices.ContainsFunc(w.path[i:], func(p *openapiShape) bool { return p.name != "" })
}

// kind writes the type of s, which is all of it if bare.
func (w *openapiWriter) kind(s *openapiShape, bare bool) {
	switch {
	case !bare && s.excludesAlternatives():
		return
	case len(s.types) == 1:
		w.text("type", s.types[0])
	case s.types == nil && s.union == nil && s.properties != nil:
		w.text("type", "object")
	case s.types != nil && (bare || s.union == nil):
		w.open("anyOf", '[')
		for _, kind := range s.types {
			w.out = append(jsonAppendComma(w.out), '{')
			w.kind(&openapiShape{types: []string{kind}}, true)
			w.close('}')
		}
		w.close(']')
	}
	if s.is("array") && (bare || s.items == nil) {
		w.out = jsonAppendMember(w.out, "items", []byte("{}"))
	}
}

// excludesAlternatives reports whether s has a type that none of its
// alternatives allows, as where a generator calls everything an object.
func (s *openapiShape) excludesAlternatives() bool {
	if len(s.types) != 1 || s.is("number") || s.is("integer") || s.alternatives() == nil {
		return false
	}
	return !slices.ContainsFunc(s.union, func(branch *openapiNode) bool {
		types := branch.convert().types
		return types == nil || slices.Contains(types, s.types[0])
	})
}

func (w *openapiWriter) shape(s *openapiShape) {
	w.path = append(w.path, s)
	w.kind(s, false)
	for _, k := range s.keywords {
		w.out = jsonAppendMember(w.out, k.name, k.value)
	}
	if s.content != nil {
		w.xml = openapiSyntax(jsonString(s.keyword("contentMediaType"))) == "xml"
		w.schema("contentSchema", s.content)
	}
	w.object(s)
	if s.items != nil {
		w.schema("items", s.items.convert())
	}
	w.list("prefixItems", s.prefix, (*openapiNode).convert)
	w.list("anyOf", s.alternatives(), func(branch *openapiNode) *openapiSchema {
		alternative := s.family().alternative(s, branch)
		w.reader.spend(len(alternative.description))
		return alternative
	})
	w.path = w.path[:len(w.path)-1]
}

// object writes the keywords of s that concern properties.
func (w *openapiWriter) object(s *openapiShape) {
	family := w.subtypes(s)
	properties := append(slices.Clip(s.properties), family.properties...)
	demanded := make(map[string]bool, len(properties)) // false for one that no value can have
	if properties != nil {
		w.open("properties", '{')
		for _, p := range properties {
			property := p.convert()
			hidden := (w.output && property.writeOnly) || (!w.output && property.readOnly)
			endless := property.openapiShape == s && !property.nullable
			demanded[p.key] = !hidden && !endless
			if !hidden {
				w.property(p.key, family.explain(p.key, property))
			}
		}
		w.close('}')
	}

	var required []string
	undeclared := false
	for _, name := range s.required {
		demand, declared := demanded[name]
		if demand || !declared {
			required = append(required, name)
		}
		undeclared = undeclared || !declared
	}
	w.required(required)

	// Alternatives may declare properties of their own, and one that is required
	// must be allowed.
	forbidsRequired := undeclared && s.extra.is("false")
	if s.union == nil && !forbidsRequired {
		w.extra(s.extra)
	}
}

func (w *openapiWriter) extra(n *openapiNode) {
	if n.is("true") || n.is("false") {
		w.out = jsonAppendMember(w.out, "additionalProperties", strconv.AppendBool(nil, n.is("true")))
	} else if n != nil {
		w.property("additionalProperties", n.convert())
	}
}

func (w *openapiWriter) list(key string, nodes []*openapiNode, convert func(*openapiNode) *openapiSchema) {
	if len(nodes) == 0 {
		return
	}
	w.open(key, '[')
	for _, n := range nodes {
		if w.abandoned() {
			break
		}
		w.out = append(jsonAppendComma(w.out), '{')
		w.members(convert(n))
		w.close('}')
	}
	w.close(']')
}

// explain returns the schema of a property, with the tags if it is the
// discriminator.
func (family *openapiFamily) explain(key string, s *openapiSchema) *openapiSchema {
	if key != family.discriminator || family.subtypes == nil || s.keyword("enum") != nil {
		return s
	}
	return s.noted("the subtypes are " + strings.Join(family.subtypes, ", "))
}

// alternative returns the schema of one alternative of parent, with its tag.
func (family *openapiFamily) alternative(parent *openapiShape, branch *openapiNode) *openapiSchema {
	s := branch.convert()
	if family.discriminator != "" {
		if component, _ := branch.get("$ref").target(); component != nil {
			s = s.noted(fmt.Sprintf("when %s is %s", family.discriminator, family.tagOf(component)))
		}
	}
	// An alternative that forbids other properties would forbid its parent's.
	if len(parent.properties) > 0 && s.extra.is("false") {
		s.family() // which the copy shares, since only s can be found among its alternatives
		opened, shape := *s, *s.openapiShape
		shape.extra = nil
		shape.name = ""
		opened.openapiShape = &shape
		return &opened
	}
	return s
}

// noted returns s with a remark at the end of its description.
func (s *openapiSchema) noted(remark string) *openapiSchema {
	noted := *s
	noted.description = strings.TrimSpace(cmp.Or(s.description, s.title) + " (" + remark + ")")
	return &noted
}
