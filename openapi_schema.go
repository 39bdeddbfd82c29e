package mcp

// This file converts the schemas of Swagger 2.0 and OpenAPI 3, whose dialects
// documents mix freely, to one form. The API is the judge of a request, so
// wherever a rule cannot be kept, or no value could meet it, the result is
// looser. openapi_schema_write.go writes the form as JSON Schema.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"path"
	"regexp/syntax"
	"slices"
	"strconv"
	"strings"
)

// An openapiSchema is one use of a shape, with the notes made at that place.
type openapiSchema struct {
	*openapiShape
	description, title                        string
	fallback, example, xml                    []byte
	nullable, readOnly, writeOnly, deprecated bool
	err                                       error
}

// An openapiShape holds constraints, with references and allOf merged in.
// Subschemas stay nodes until they are written, which is what ends cycles.
// Shapes are shared, so one that has been converted is not changed.
type openapiShape struct {
	name          string       // of the component, if it is one
	origin        *openapiNode // the first schema that converted to it
	types         []string
	keywords      []openapiKeyword
	properties    []*openapiNode
	required      []string
	items         *openapiNode
	prefix        []*openapiNode
	extra         *openapiNode // additionalProperties
	union         []*openapiNode
	discriminator *openapiNode
	content       *openapiSchema // what a string spells out

	// These are worked out at their first use.
	knownSize   int
	knownFamily *openapiFamily
}

type openapiKeyword struct {
	name  string
	value []byte
}

// openapiAnything returns a schema that every value meets.
func openapiAnything() *openapiSchema { return &openapiSchema{openapiShape: &openapiShape{}} }

func openapiOfType(kind, description string) *openapiSchema {
	return &openapiSchema{openapiShape: &openapiShape{types: []string{kind}}, description: description}
}

func openapiListOf(item *openapiSchema, description string) *openapiSchema {
	list := openapiOfType("array", description)
	list.items = &openapiNode{schema: item}
	return list
}

func (s *openapiShape) keyword(name string) []byte {
	for _, k := range s.keywords {
		if k.name == name {
			return k.value
		}
	}
	return nil
}

// set gives a keyword a value, or removes it if value is nil.
func (s *openapiShape) set(name string, value []byte) {
	s.keywords = slices.DeleteFunc(s.keywords, func(k openapiKeyword) bool { return k.name == name })
	if value != nil {
		s.keywords = append(s.keywords, openapiKeyword{name, value})
	}
}

func (s *openapiShape) is(kind string) bool { return len(s.types) == 1 && s.types[0] == kind }

// leaf reports whether s has no subschemas.
func (s *openapiShape) leaf() bool {
	return s.items == nil && s.extra == nil && len(s.properties)+len(s.prefix)+len(s.union) == 0
}

// binary reports whether s describes raw bytes, which an argument holds as base64.
func (s *openapiShape) binary() bool {
	if string(s.keyword("format")) == `"binary"` {
		return true
	}
	media := s.keyword("contentMediaType")
	return media != nil && s.keyword("contentEncoding") == nil && !openapiIsText(jsonString(media))
}

// size returns about what s takes to write if its subschemas keep only their
// type, and without its alternatives.
func (s *openapiShape) size() int {
	if s.knownSize > 0 {
		return s.knownSize
	}
	size := 32 * len(s.prefix)
	for _, k := range s.keywords {
		size += len(k.name) + len(k.value) + 4
	}
	for _, p := range s.properties {
		size += len(p.key) + 24
	}
	for _, name := range s.required {
		size += len(name) + 3
	}
	s.knownSize = size
	return size
}

// convert returns the schema that n describes. An absent one allows anything.
func (n *openapiNode) convert() *openapiSchema {
	if n == nil {
		return openapiAnything()
	}
	if n.schema != nil {
		return n.schema
	}
	f := n.file
	if f.depth >= openapiMaxDepth {
		s := openapiAnything()
		s.err = fmt.Errorf("its schemas include one another more than %d deep", openapiMaxDepth)
		return s
	}
	f.depth++
	defer func() { f.depth-- }()
	n.schema = openapiAnything() // what a schema that includes itself finds

	var parts []*openapiSchema
	target, err := n.get("$ref").target()
	if target != nil {
		base := target.convert()
		base.name = cmp.Or(base.name, target.key, path.Base(target.file.name))
		parts = append(parts, base)
	}
	for _, part := range n.get("allOf").all() {
		parts = append(parts, part.convert())
	}
	own := openapiAnything()
	own.err = err
	for _, member := range n.all() {
		own.read(n, member)
	}
	if len(own.union) == 1 {
		parts = append(parts, own.union[0].convert())
		own.union = nil
	}
	own.settle(f)

	n.schema = own
	if parts != nil {
		n.schema = f.merge(append(parts, own)...)
	}
	n.schema.origin = cmp.Or(n.schema.origin, n)
	return n.schema
}

// read takes in one keyword of the schema n, if its value is of use.
func (s *openapiSchema) read(n, member *openapiNode) {
	switch member.key {
	case "description":
		s.description = strings.TrimSpace(member.text())
	case "title":
		s.title = member.text()
	case "default":
		s.fallback = schemaCompact(member.raw())
	case "example":
		s.example = member.json
	case "examples":
		s.example = member.get("0").raw()
	case "nullable", "x-nullable":
		s.nullable = s.nullable || member.is("true")
	case "readOnly":
		s.readOnly = member.is("true")
	case "writeOnly":
		s.writeOnly = member.is("true")
	case "deprecated":
		s.deprecated = member.is("true")
	case "xml":
		s.xml = schemaCompact(member.raw())
	case "discriminator":
		s.discriminator = member
	case "type":
		s.readType(member)
		for _, kind := range member.all() {
			s.readType(kind)
		}
	case "properties":
		s.properties = member.all()
	case "required":
		for _, name := range member.all() {
			s.required = append(s.required, name.text())
		}
		s.required = distinct(s.required)
	case "items":
		if jsonIs(member.json, '{') { // a list here is as often a choice as a tuple
			s.items = member
		}
	case "prefixItems":
		s.prefix = member.all()
	case "additionalProperties":
		if n.get("patternProperties") == nil {
			s.extra = member
		}
	case "oneOf", "anyOf": // alternatives overlap in practice, so both become anyOf
		s.union = nil
		for _, branch := range member.all() {
			if branch.get("type").is("null") {
				s.nullable = true
			} else {
				s.union = append(s.union, branch)
			}
		}
	case "enum":
		s.set("enum", openapiMapEnum(member.raw(), func(item []byte) []byte {
			if jsonAbsent(item) {
				s.nullable = true
				return nil
			}
			return schemaCompact(item)
		}))
	case "minimum", "maximum":
		name := member.key
		if exclusive := "exclusiveM" + name[1:]; n.get(exclusive).is("true") {
			name = exclusive
		}
		s.set(name, openapiNumber(member.raw()))
	default:
		if value := openapiConstraint(member); value != nil {
			s.set(member.key, value)
		}
	}
}

func (s *openapiSchema) readType(n *openapiNode) {
	switch name := n.text(); name {
	case "string", "number", "integer", "boolean", "array", "object":
		if !slices.Contains(s.types, name) {
			s.types = append(s.types, name)
		}
	case "file":
		s.types = []string{"string"}
		s.set("format", []byte(`"binary"`))
	default:
		s.nullable = s.nullable || n.is("null")
	}
}

// openapiNumber returns the number in value, which authors may quote, or nil.
func openapiNumber(value []byte) []byte {
	number := bytes.Trim(value, `"`)
	if !jsonIsNumber(number) || !json.Valid(number) {
		return nil
	}
	return bytes.TrimSpace(number)
}

// openapiMapEnum passes each item of an enum through fn, which returns nil to
// drop it. It returns nil if none is left.
func openapiMapEnum(enum []byte, fn func(item []byte) []byte) []byte {
	if list := jsonMap(enum, fn); len(list) > len("[]") {
		return list
	}
	return nil
}

// openapiConstraint returns the value to publish for a keyword that stands by
// itself, or nil if the keyword is unknown or its value is not valid.
func openapiConstraint(n *openapiNode) []byte {
	switch n.key {
	case "exclusiveMinimum", "exclusiveMaximum":
		return openapiNumber(n.raw())
	case "multipleOf":
		number := openapiNumber(n.raw())
		if number != nil && len(number) <= schemaDivisorDigits && schemaParseNumber(number).sign > 0 {
			return number
		}
	case "minLength", "maxLength", "minItems", "maxItems", "minProperties", "maxProperties":
		number := openapiNumber(n.raw())
		if number != nil && number[0] != '-' && schemaParseNumber(number).whole() {
			return number
		}
	case "uniqueItems":
		if n.is("true") {
			return []byte("true")
		}
	case "const":
		return schemaCompact(n.raw())
	case "format", "contentEncoding", "contentMediaType":
		if jsonIs(n.json, '"') && len(n.json) < 256 {
			return n.json
		}
	case "pattern":
		return openapiPattern(jsonString(n.raw()))
	case "not", "dependentRequired": // kept where they are valid as they stand
		value := schemaCompact(n.raw())
		refusesAll := n.key == "not" && (string(value) == "{}" || string(value) == "true")
		if refusesAll || bytes.Contains(value, []byte(`"$`)) {
			return nil
		}
		if _, err := compileSchema(jsonSet(nil, n.key, value)); err == nil {
			return value
		}
	}
	return nil
}

// openapiPattern returns a pattern as JSON, or nil if it cannot be checked.
func openapiPattern(pattern string) []byte {
	pattern = strings.TrimRight(pattern, "\n") // as a block scalar of YAML ends

	// Nothing matches /^a$/, which is how JavaScript's source writes ^a$.
	if end := strings.LastIndexByte(pattern, '/'); end > 0 && pattern[0] == '/' {
		inner, flags := pattern[1:end], pattern[end+1:]
		anchored := strings.HasPrefix(inner, "^") || strings.HasSuffix(inner, "$")
		if anchored && strings.Trim(flags, "gu") != "" {
			return nil
		}
		if anchored {
			pattern = inner
		}
	}
	if _, err := syntax.Parse(schemaTranslatePattern(pattern), syntax.Perl); err != nil || pattern == "" {
		return nil
	}
	return jsonQuote(pattern)
}

// settle loosens a new shape whose rules contradict each other.
func (s *openapiShape) settle(f *openapiFile) {
	for _, bounds := range [...][2]string{
		{"minimum", "maximum"}, {"minLength", "maxLength"}, {"minItems", "maxItems"}, {"minProperties", "maxProperties"},
		{"exclusiveMinimum", "maximum"}, {"minimum", "exclusiveMaximum"}, {"exclusiveMinimum", "exclusiveMaximum"},
	} {
		lower, upper := s.keyword(bounds[0]), s.keyword(bounds[1])
		if lower == nil || upper == nil {
			continue
		}
		low, _ := strconv.ParseFloat(string(lower), 64)
		high, _ := strconv.ParseFloat(string(upper), 64)
		exclusive := bounds[0] == "exclusiveMinimum" || bounds[1] == "exclusiveMaximum"
		if low > high || (low == high && exclusive) {
			s.set(bounds[0], nil)
			s.set(bounds[1], nil)
		}
	}

	if value := s.keyword("const"); !jsonAbsent(value) && s.types != nil {
		if fitted := s.fit(value); !bytes.Equal(fitted, value) {
			s.set("const", fitted)
		}
	}

	enum := s.keyword("enum")
	if enum == nil {
		return
	}
	// The values say all that these could, and sometimes break them.
	for _, name := range []string{"pattern", "minLength", "maxLength"} {
		s.set(name, nil)
	}
	if s.types == nil {
		return
	}
	fitted := openapiMapEnum(enum, s.fit)
	switch {
	case bytes.Equal(fitted, enum):
	case fitted != nil:
		s.set("enum", fitted)
	case s.is("array"): // they are meant for its items
		s.set("enum", nil)
		s.items = f.object("items", f.object("allOf", s.items), &openapiNode{json: enum, key: "enum", file: f})
	default:
		s.types = nil
	}
}

// fit returns a value as one of the types of s, or nil if it can be none.
// Authors quote numbers, and in YAML leave strings such as 1 unquoted.
func (s *openapiShape) fit(value []byte) []byte {
	allows := func(kind string) bool { return slices.Contains(s.types, kind) }
	meets := func(value []byte) bool {
		switch value[0] {
		case '"':
			return allows("string")
		case '[':
			return allows("array")
		case '{':
			return allows("object")
		case 't', 'f':
			return allows("boolean")
		}
		return allows("number") || (allows("integer") && schemaParseNumber(value).whole())
	}

	unquoted := openapiNumber(value)
	if text := string(value); text == `"true"` || text == `"false"` {
		unquoted = value[1 : len(value)-1]
	}
	switch {
	case meets(value):
		return value
	case allows("string"):
		return jsonQuote(string(value))
	case unquoted != nil && meets(unquoted):
		return unquoted
	}
	return nil
}

// merge returns the schema that parts make together. Where several have a say,
// the last wins. A part that alone has constraints lends its very shape, so
// that cycles can be recognised.
func (f *openapiFile) merge(parts ...*openapiSchema) *openapiSchema {
	s := &openapiSchema{}
	var shapes []*openapiShape
	var types []string
	for _, part := range parts {
		s.takeNotes(part)
		switch {
		case shapes != nil && part.addsNothingTo(types):
			continue
		case len(shapes) == 1 && shapes[0].addsNothingTo(part.types):
			shapes[0] = part.openapiShape
		default:
			shapes = append(shapes, part.openapiShape)
		}
		if part.types != nil {
			types = part.types
		}
	}
	s.openapiShape = shapes[0]
	if len(shapes) > 1 {
		s.openapiShape = f.mergeShapes(shapes, types)
	}
	return s
}

func (s *openapiSchema) takeNotes(part *openapiSchema) {
	s.description = cmp.Or(part.description, s.description)
	s.title = cmp.Or(part.title, s.title)
	s.err = cmp.Or(s.err, part.err)
	s.nullable = s.nullable || part.nullable
	s.deprecated = s.deprecated || part.deprecated
	s.readOnly = s.readOnly || part.readOnly
	s.writeOnly = s.writeOnly || part.writeOnly
	if part.fallback != nil {
		s.fallback = part.fallback
	}
	if part.xml != nil {
		s.xml = part.xml
	}
	if part.example != nil {
		s.example = part.example
	}
}

// addsNothingTo reports whether s says no more than that a value has the types.
func (s *openapiShape) addsNothingTo(types []string) bool {
	plain := s.leaf() && len(s.keywords)+len(s.required) == 0 && s.discriminator == nil
	return plain && (s.types == nil || slices.Equal(s.types, types))
}

func (f *openapiFile) mergeShapes(shapes []*openapiShape, types []string) *openapiShape {
	merged := &openapiShape{types: types}
	var properties []*openapiNode
	for _, part := range shapes {
		f.spend(part.size())
		for _, k := range part.keywords {
			merged.set(k.name, k.value)
		}
		properties = append(properties, part.properties...)
		merged.required = append(merged.required, part.required...)
		merged.items = cmp.Or(part.items, merged.items)
		merged.extra = cmp.Or(part.extra, merged.extra)
		merged.discriminator = cmp.Or(part.discriminator, merged.discriminator)
		if part.prefix != nil {
			merged.prefix = part.prefix
		}
		if part.union != nil {
			if merged.union != nil {
				merged.extra = nil // the alternatives that are lost may declare properties
			}
			merged.union = part.union
		}
	}
	merged.properties = f.combine("allOf", properties)
	merged.required = distinct(merged.required)
	merged.settle(f)
	return merged
}

// combine returns one property for each key, in order. Those that share a key
// are joined under the keyword, which is allOf or anyOf.
func (f *openapiFile) combine(keyword string, properties []*openapiNode) (combined []*openapiNode) {
	places := make(map[string]int, len(properties))
	lists := map[string]*openapiNode{}
	for _, p := range properties {
		i, seen := places[p.key]
		switch {
		case !seen:
			places[p.key] = len(combined)
			combined = append(combined, p)
		case lists[p.key] != nil:
			lists[p.key].add(p)
		case combined[i] != p:
			lists[p.key] = f.object(keyword, combined[i], p)
			combined[i] = f.object(p.key, lists[p.key])
		}
	}
	return combined
}

// An openapiFamily is what else a value of a shape may be: one of its
// alternatives, or a subtype. A subtype is a component that includes the shape
// with allOf, or that its Discriminator Object names. One property of the value,
// the discriminator, holds a tag that says which it is.
type openapiFamily struct {
	alternatives  []*openapiNode
	discriminator string                    // the name of the property
	tags          map[*openapiNode][]string // by component, where a mapping gives them
	subtypes      []string                  // their tags
	properties    []*openapiNode            // those that only subtypes have
	size          int                       // about what those two take to write
}

// openapiNoFamily is that of most shapes. It is never changed.
var openapiNoFamily openapiFamily

func (s *openapiShape) alternatives() []*openapiNode { return s.family().alternatives }

func (s *openapiShape) family() *openapiFamily {
	if s.knownFamily != nil {
		return s.knownFamily
	}
	if s.union == nil && s.discriminator == nil {
		return &openapiNoFamily
	}
	family := &openapiFamily{}
	s.knownFamily = family
	// A subtype inherits its parent's list of subtypes, and is then among them.
	if s.union != nil && !openapiReach(s.union)[s] {
		family.alternatives = s.union
	}
	if s.discriminator == nil {
		return family
	}

	// Swagger 2.0 has the name in place of the object.
	family.discriminator = cmp.Or(s.discriminator.get("propertyName"), s.discriminator).text()
	switch {
	case s.origin == nil:
	case family.alternatives != nil:
		family.readMapping(s.discriminator)
	case s.union == nil:
		family.readSubtypes(s)
	}
	return family
}

// openapiReach returns the shapes that a union leads to, through any number of
// others. The heirs of a schema share its union, and so share the answer. A
// union is known by its first branch.
func openapiReach(union []*openapiNode) map[*openapiShape]bool {
	f := union[0].file
	if reached := f.reach[union[0]]; reached != nil {
		return reached
	}
	reached := map[*openapiShape]bool{}
	queued := map[*openapiNode]bool{union[0]: true}
	for queue := slices.Clone(union); len(queue) > 0; queue = queue[1:] {
		f.spend(32)
		next := queue[0].convert().openapiShape
		reached[next] = true
		if next.union != nil && !queued[next.union[0]] {
			queued[next.union[0]] = true
			queue = append(queue, next.union...)
		}
	}
	f.reach[union[0]] = reached
	return reached
}

// components returns the named schemas of the document.
func (im *openapiImport) components() *openapiNode {
	return cmp.Or(im.document.get("components").get("schemas"), im.document.get("definitions"))
}

// heirsOf returns the components that include n with allOf.
func (im *openapiImport) heirsOf(n *openapiNode) []*openapiNode {
	if im.heirs == nil {
		im.heirs = map[*openapiNode][]*openapiNode{}
		for _, component := range im.components().all() {
			for _, part := range component.get("allOf").all() {
				if parent, _ := part.get("$ref").target(); parent != nil {
					im.heirs[parent] = append(im.heirs[parent], component)
				}
			}
		}
	}
	return im.heirs[n]
}

// readMapping records the tags that a Discriminator Object gives, and returns
// the schemas that it names. One that cannot be found is passed over.
func (family *openapiFamily) readMapping(n *openapiNode) (mapped []*openapiNode) {
	find := func(value *openapiNode) *openapiNode {
		if named := n.file.components().get(value.text()); named != nil {
			return named
		}
		target, _ := value.target()
		return target
	}
	family.tags = map[*openapiNode][]string{}
	for _, value := range n.get("mapping").all() {
		if target := find(value); target != nil {
			family.tags[target] = append(family.tags[target], value.key)
			mapped = append(mapped, target)
		}
	}
	if target := find(n.get("defaultMapping")); target != nil {
		family.tags[target] = append(family.tags[target], "anything else")
		mapped = append(mapped, target)
	}
	return mapped
}

// tagOf returns the values of the discriminator that stand for a component.
func (family *openapiFamily) tagOf(n *openapiNode) string {
	tag := cmp.Or(strings.Join(family.tags[n], " or "), n.get("x-ms-discriminator-value").text(), n.key)
	n.file.spend(len(tag))
	return tag
}

// readSubtypes gathers the properties that parent lacks and its subtypes, at any
// depth, have.
func (family *openapiFamily) readSubtypes(parent *openapiShape) {
	f := parent.origin.file
	queue := slices.Clone(f.heirsOf(parent.origin))
	if parent.origin.get("discriminator") != nil {
		queue = append(family.readMapping(parent.discriminator), queue...)
	} else if queue != nil {
		family.readMapping(parent.discriminator) // for its tags: as an heir's it includes the siblings
	}

	f.spend(parent.size())
	inherited := map[string]bool{}
	for _, p := range parent.properties {
		inherited[p.key] = true
	}

	var properties []*openapiNode
	owners := map[string][]string{} // tags by property
	seen := map[*openapiNode]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if seen[n] {
			continue
		}
		seen[n] = true
		subtype := n.convert()
		f.spend(openapiPartBytes + subtype.size())
		queue = append(queue, f.heirsOf(n)...)
		tag := family.tagOf(n)
		family.subtypes = append(family.subtypes, tag)
		family.size += len(tag) + 2
		for _, p := range subtype.properties {
			if inherited[p.key] {
				continue
			}
			f.spend(len(tag))
			owners[p.key] = append(owners[p.key], tag)
			if !seen[p] {
				seen[p] = true
				properties = append(properties, p)
			}
		}
	}

	for _, p := range f.combine("anyOf", properties) {
		property := f.object(p.key)
		property.schema = p.convert().noted(fmt.Sprintf("when %s is %s", family.discriminator, strings.Join(owners[p.key], " or ")))
		f.spend(len(property.schema.description))
		family.properties = append(family.properties, property)
		family.size += len(p.key) + 24
	}
}
