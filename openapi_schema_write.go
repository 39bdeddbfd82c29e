package mcp

// This file writes the self-contained schema of one tool. Everything but a
// cycle is inlined if that fits. Otherwise components go to $defs, nearest
// first, and those that still do not fit keep only their type.

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

const (
	openapiInlineBytes = 24 << 10 // past this, components go to $defs
	openapiSchemaBytes = 64 << 10 // past this, what lies below the arguments loses detail
	openapiSchemaDepth = 24
)

type openapiWriter struct {
	out     []byte
	output  bool // the schema describes a response
	nulls   bool // the value is sent as JSON, so null means something
	shared  bool // components go to $defs
	spent   int
	cut     bool // something did not fit
	path    []*openapiShape
	defs    []*openapiShape
	defined map[*openapiShape]string
	err     error
}

// openapiWriteSchema returns the schema whose root members write appends, and
// whether detail was left out of it.
func openapiWriteSchema(buffer *[]byte, output bool, write func(*openapiWriter)) (text []byte, cut bool, err error) {
	for shared := false; ; shared = true {
		w := &openapiWriter{out: append((*buffer)[:0], '{'), output: output, nulls: true, shared: shared, defined: map[*openapiShape]string{}}
		if write(w); w.cut && !shared {
			continue
		}
		if w.nulls = true; w.defs != nil {
			w.open("$defs", '{')
			for i := 0; i < len(w.defs); i++ { // writing one may add more
				w.open(w.defined[w.defs[i]], '{')
				w.shape(w.defs[i])
				w.close('}')
			}
			w.close('}')
		}
		if len(w.out) > 4*openapiSchemaBytes {
			return nil, true, fmt.Errorf("its schema is larger than %d bytes even without detail", 4*openapiSchemaBytes)
		}
		if *buffer = w.out; !w.cut || shared {
			return slices.Concat(w.out, []byte("}")), w.cut, w.err
		}
	}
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
	room := w.spent+size <= openapiSchemaBytes && len(w.path) < openapiSchemaDepth && (w.shared || w.spent+size <= openapiInlineBytes)
	if !room && (len(w.path) > 0 || len(w.out) > 4*openapiSchemaBytes) {
		w.cut = true
		return false
	}
	w.spent += size
	return true
}

// size returns about what s takes to write if its subschemas keep only their type.
func (s *openapiShape) size() int {
	size := 32 * (len(s.prefix) + len(s.union))
	for _, k := range s.keywords {
		size += len(k.name) + len(k.value) + 4
	}
	for _, p := range s.properties {
		size += len(p.key) + 24
	}
	for _, name := range s.required {
		size += len(name) + 3
	}
	return size
}

func (w *openapiWriter) hidden(s *openapiSchema) bool {
	return w.output && s.writeOnly || !w.output && s.readOnly
}

// schema writes s as the member key.
func (w *openapiWriter) schema(key string, s *openapiSchema) {
	w.open(key, '{')
	w.members(s)
	w.close('}')
}

func (w *openapiWriter) members(s *openapiSchema) {
	if w.err = cmp.Or(w.err, s.err); w.cut && !w.shared {
		return // this attempt has failed
	}
	nullable := s.nullable && w.nulls && (s.types != nil || s.keywords != nil || !s.leaf())
	if nullable { // hosts refuse a list of types
		w.out = append(jsonAppendKey(w.out, "anyOf"), "[{"...)
	}
	name, ok := w.defined[s.openapiShape]
	switch {
	case ok && len(w.path) > 0:
		w.text("$ref", "#/$defs/"+name)
	case !w.afford(s.size()):
		w.kind(s.openapiShape, true)
	case w.closesCycle(s.openapiShape) || w.shared && s.name != "" && len(w.path) > 0 && (!s.leaf() || s.size() > 100):
		name = cmp.Or(openapiName(s.name, ""), "schema")
		for slices.ContainsFunc(w.defs, func(d *openapiShape) bool { return w.defined[d] == name }) {
			name = fmt.Sprintf("%s_%d", name, len(w.defs))
		}
		w.defs, w.defined[s.openapiShape] = append(w.defs, s.openapiShape), name
		w.text("$ref", "#/$defs/"+name)
	default:
		w.shape(s.openapiShape)
	}
	if nullable {
		w.out = append(w.out, `},{"type":"null"}]`...)
	}
	// A default is only described: filled in, it would overwrite stored values
	// on a partial update.
	notes := cmp.Or(s.description, s.title)
	if !jsonAbsent(s.fallback) && !w.output {
		notes = strings.TrimSpace(fmt.Sprintf("%s (default: %s)", notes, schemaCompact(s.fallback)))
	}
	if notes != "" && w.afford(len(notes)+16) {
		w.text("description", notes)
	}
	if !jsonAbsent(s.example) && len(s.example) < 200 && len(w.path) == 0 && s.leaf() {
		w.open("examples", '[')
		w.out = append(append(w.out, schemaCompact(s.example)...), ']')
	}
	if s.deprecated {
		w.out = jsonAppendMember(w.out, "deprecated", []byte("true"))
	}
}

// closesCycle reports whether s is being written already and is the place to
// refer back, which is a component if the cycle has one.
func (w *openapiWriter) closesCycle(s *openapiShape) bool {
	i := slices.Index(w.path, s)
	return i >= 0 && (s.name != "" || !slices.ContainsFunc(w.path[i:], func(p *openapiShape) bool { return p.name != "" }))
}

// kind writes the type of s, which is all of it if bare.
func (w *openapiWriter) kind(s *openapiShape, bare bool) {
	switch {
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

func (w *openapiWriter) shape(s *openapiShape) {
	w.path = append(w.path, s)
	w.kind(s, false)
	for _, k := range s.keywords {
		w.out = jsonAppendMember(w.out, k.name, k.value)
	}
	hidden := map[string]bool{}
	if s.properties != nil {
		w.open("properties", '{')
		for _, p := range s.properties {
			if property := p.convert(); w.hidden(property) {
				hidden[p.key] = true
			} else {
				w.schema(p.key, property)
			}
		}
		w.close('}')
	}
	w.required(slices.DeleteFunc(slices.Clone(s.required), func(name string) bool { return hidden[name] }))
	if s.union == nil {
		w.extra(s.extra)
	}
	if s.items != nil {
		w.schema(s.items.key, s.items.convert())
	}
	w.list("prefixItems", s.prefix)
	w.list("anyOf", s.alternatives())
	w.path = w.path[:len(w.path)-1]
}

func (w *openapiWriter) extra(n *openapiNode) {
	if n.is("true") || n.is("false") {
		w.out = jsonAppendMember(w.out, "additionalProperties", strconv.AppendBool(nil, n.is("true")))
	} else if n != nil {
		w.schema(n.key, n.convert())
	}
}

func (w *openapiWriter) list(key string, nodes []*openapiNode) {
	if len(nodes) > 0 {
		w.open(key, '[')
		for _, n := range nodes {
			w.out = append(jsonAppendComma(w.out), '{')
			w.members(n.convert())
			w.close('}')
		}
		w.close(']')
	}
}
