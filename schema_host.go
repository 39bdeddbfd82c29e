package mcp

// This file reads and adapts published schemas for the hosts that receive them:
// what they trip over, a form that all of them take, and the parameters that
// travel as headers (2026-07-28, Streamable HTTP, "Schema Extension").

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
)

// schemaHolds says how a keyword holds subschemas: as its value or a list of
// them (direct), or as the values of an object (named).
func schemaHolds(keyword []byte) (direct, named bool) {
	switch string(keyword) {
	case "properties", "patternProperties", "$defs", "definitions", "dependentSchemas", "dependencies":
		return false, true
	case "items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "contentSchema",
		"additionalProperties", "unevaluatedProperties", "propertyNames",
		"allOf", "anyOf", "oneOf", "not", "if", "then", "else":
		return true, false
	}
	return false, false
}

// walk visits the schema at i and all within it. Each comes with its parent
// and the keyword that holds it, which for the first are given.
func (t *schemaTape) walk(i, parent int, keyword []byte, visit func(i, parent int, keyword []byte)) {
	visit(i, parent, keyword)
	if t.kind(i) != schemaObject {
		return
	}
	for v := range t.children(i) {
		key := t.text(v - 1)
		direct, named := schemaHolds(key)
		several := (direct && t.kind(v) == schemaArray) || (named && t.kind(v) == schemaObject)
		if several {
			for child := range t.children(v) {
				t.walk(child, i, key, visit)
			}
		} else if direct {
			t.walk(v, i, key, visit)
		}
	}
}

// schemaRewrite replaces a schema, and then those within the replacement, by
// what edit returns, until it returns false. keyword is the one that holds node.
func schemaRewrite(node []byte, edit func(keyword string, node []byte) ([]byte, bool)) []byte {
	var rewrite func(keyword string, node []byte) []byte
	rewrite = func(keyword string, node []byte) []byte {
		if jsonIs(node, '[') {
			return jsonMap(node, func(item []byte) []byte { return rewrite(keyword, item) })
		}
		descend := jsonIs(node, '{')
		if descend {
			node, descend = edit(keyword, node)
		}
		if !descend {
			return node
		}
		out := []byte{'{'}
		for key, value := range jsonMembers(node) {
			if direct, named := schemaHolds(key); direct {
				value = rewrite(string(key), value)
			} else if named && jsonIs(value, '{') {
				members := []byte{'{'}
				for name, child := range jsonMembers(value) {
					members = jsonAppendMember(members, name, rewrite(string(key), child))
				}
				value = append(members, '}')
			}
			out = jsonAppendMember(out, key, value)
		}
		return append(out, '}')
	}
	return rewrite("", node)
}

// schemaUndeclare drops $schema, and respells what draft-07 alone could read.
func schemaUndeclare(text []byte) []byte {
	return schemaRewrite(text, func(_ string, node []byte) ([]byte, bool) {
		if items := jsonGet(node, "items"); jsonIs(items, '[') {
			node = jsonSet(node, "prefixItems", items)
			node = jsonSet(node, "items", jsonGet(node, "additionalItems"))
			node = jsonSet(node, "additionalItems", nil)
		}
		return jsonSet(node, "$schema", nil), true
	})
}

// schemaFragile returns, for a constraint that some hosts refuse, the words
// that state it instead, and otherwise nothing.
func schemaFragile(keyword, value []byte) string {
	switch string(keyword) {
	case "const":
		return "Must be"
	case "exclusiveMinimum":
		return "Must be greater than"
	case "exclusiveMaximum":
		return "Must be less than"
	case "format":
		if string(value) != `"date-time"` {
			return "Format:"
		}
	case "enum":
		for item := range jsonElements(value) {
			if !jsonIs(item, '"') {
				return "Must be one of"
			}
		}
	}
	return ""
}

// schemaPortable returns a schema without $schema and with its fragile
// constraints in its descriptions.
func schemaPortable(published []byte) []byte {
	movable := !bytes.Contains(published, []byte("/oneOf/")) // no reference points into one
	return schemaRewrite(schemaUndeclare(published), func(keyword string, node []byte) ([]byte, bool) {
		if keyword == "not" || keyword == "if" || keyword == "contains" || keyword == "oneOf" {
			return node, false // loosening these could tighten the whole
		}
		out, notes := node, jsonString(jsonGet(node, "description"))
		for key, value := range jsonMembers(node) {
			words := schemaFragile(key, value)
			switch {
			case string(key) == "oneOf" && movable && jsonGet(node, "anyOf") == nil: // loosened alternatives may overlap
				out = jsonSet(jsonSet(out, "oneOf", nil), "anyOf", value)
			case words == "":
			case string(key) == "const" && jsonIs(value, '"'):
				out = jsonSet(jsonSet(out, "const", nil), "enum", fmt.Appendf(nil, "[%s]", value))
			default:
				notes = strings.TrimSpace(fmt.Sprintf("%s %s %s.", notes, words, value))
				out = jsonSet(jsonSet(out, string(key), nil), "description", jsonQuote(notes))
			}
		}
		return out, true
	})
}

// schemaForJavaScript returns a schema whose patterns JavaScript can compile,
// since the TypeScript SDK drops a whole list of tools for one that it cannot.
// Such a pattern is respelt, or else moved into the description. The result
// accepts all that schema accepts, and is schema itself if nothing is amiss.
func schemaForJavaScript(schema []byte) []byte {
	if !bytes.Contains(schema, []byte(`"pattern`)) {
		return schema
	}
	r := schemaNewRun()
	defer r.release()
	text, err := jsonValue(schema)
	if err != nil || r.index(text) != nil {
		return schema
	}

	w := schemaJSWriter{schemaTape: &r.schemaTape}
	changes := false
	inspect := func(source int) {
		pattern, ok := w.pattern(source)
		changes = changes || !ok || !bytes.Equal(pattern, w.text(source))
		w.lossy = w.lossy || !ok
	}
	r.walk(0, 0, nil, func(i, _ int, keyword []byte) {
		if string(keyword) == "patternProperties" {
			inspect(i - 1)
		}
		if v := r.member(i, "pattern"); v != 0 && r.kind(v) == schemaString {
			inspect(v)
		}
	})
	if !changes {
		return schema
	}

	w.out = make([]byte, 0, len(text)+64)
	w.keepOneOf = bytes.Contains(text, []byte("/oneOf/"))
	w.schema(0)
	return w.out
}

// A schemaJSWriter copies a schema for schemaForJavaScript.
type schemaJSWriter struct {
	*schemaTape
	out       []byte
	scratch   []byte // for one pattern at a time
	lossy     bool   // some pattern cannot be respelt
	keepOneOf bool   // a reference points into a oneOf
	losses    int    // patterns left out so far, and references that may lead to one
}

// pattern respells the string or key at i. The result lasts until the next call.
func (w *schemaJSWriter) pattern(i int) (pattern []byte, ok bool) {
	w.scratch, ok = schemaAppendJSPattern(w.scratch[:0], string(w.text(i)))
	return w.scratch, ok
}

// schema copies the schema, or list of schemas, at i.
func (w *schemaJSWriter) schema(i int) {
	switch w.kind(i) {
	case schemaObject:
		w.object(i)
	case schemaArray:
		w.out = append(w.out, '[')
		for v := range w.children(i) {
			w.out = jsonAppendComma(w.out)
			w.schema(v)
		}
		w.out = append(w.out, ']')
	default:
		w.out = append(w.out, w.raw(i)...)
	}
}

func (w *schemaJSWriter) object(i int) {
	w.out = append(w.out, '{')

	// Patterns come first, since they decide what becomes of other keywords.
	var notes []string
	if v := w.member(i, "patternProperties"); v != 0 && w.kind(v) == schemaObject {
		notes = w.patternProperties(v)
	}
	lostKeys := len(notes) > 0
	if v := w.member(i, "pattern"); v != 0 && w.kind(v) == schemaString {
		if pattern, ok := w.pattern(v); ok {
			w.out = jsonAppendString(jsonAppendKey(w.out, "pattern"), pattern)
		} else {
			notes = append(notes, fmt.Sprintf("Must match the pattern %s.", w.text(v)))
		}
	}
	w.losses += len(notes)

	description := ""
	for v := range w.children(i) {
		switch string(w.text(v - 1)) {
		case "pattern", "patternProperties":
			continue
		case "description":
			if len(notes) > 0 {
				description = jsonString(w.raw(v))
				continue
			}
		case "additionalProperties":
			if lostKeys { // it would now apply to them
				continue
			}
		case "unevaluatedProperties", "unevaluatedItems", "maxContains":
			if w.lossy { // they depend on what other schemas match
				continue
			}
		case "$ref", "$dynamicRef":
			if w.lossy {
				w.losses++
			}
		}
		w.keyword(i, v)
	}
	if len(notes) > 0 {
		description = strings.TrimSpace(description + " " + strings.Join(notes, " "))
		w.out = jsonAppendString(jsonAppendKey(w.out, "description"), description)
	}
	w.out = append(w.out, '}')
}

// keyword copies the member of a schema whose value is at v.
func (w *schemaJSWriter) keyword(parent, v int) {
	key := w.text(v - 1)
	start, losses := len(w.out), w.losses
	w.out = jsonAppendKey(w.out, key)
	keyEnd := len(w.out)
	direct, named := schemaHolds(key)
	switch {
	case direct:
		w.schema(v)
	case named && w.kind(v) == schemaObject:
		w.out = append(w.out, '{')
		for child := range w.children(v) {
			w.out = jsonAppendKey(w.out, w.text(child-1))
			w.schema(child)
		}
		w.out = append(w.out, '}')
	default:
		w.out = append(w.out, w.raw(v)...)
	}
	if w.losses == losses {
		return
	}

	// Under these keywords, a looser part makes a stricter whole.
	switch string(key) {
	case "not", "if":
		w.out = w.out[:start]
	case "oneOf":
		if !w.keepOneOf && w.member(parent, "anyOf") == 0 {
			copy(w.out[keyEnd-len(`anyOf":`):], "anyOf")
		}
	}
}

// patternProperties copies that keyword, and describes the members that it leaves out.
func (w *schemaJSWriter) patternProperties(i int) (notes []string) {
	w.out = append(jsonAppendKey(w.out, "patternProperties"), '{')
	taken := map[string]bool{} // two spellings may become one
	for v := range w.children(i) {
		pattern, ok := w.pattern(v - 1)
		if !ok || taken[string(pattern)] {
			notes = append(notes, fmt.Sprintf("Keys that match the pattern %s take %s.", w.text(v-1), clipTo(w.raw(v), 200)))
			continue
		}
		taken[string(pattern)] = true
		w.out = jsonAppendKey(w.out, pattern)
		w.schema(v)
	}
	w.out = append(w.out, '}')
	return notes
}

// schemaWarnings returns what hosts will trip over in an input schema.
func schemaWarnings(published []byte) (warnings []string) {
	r := schemaNewRun()
	defer r.release()
	if len(published) == 0 || r.index(published) != nil {
		return nil
	}
	var kinds []string // each is reported where it first occurs
	warn := func(i int, kind string) {
		if !slices.Contains(kinds, kind) {
			kinds = append(kinds, kind)
			warnings = append(warnings, r.where(i)+kind)
		}
	}
	r.walk(0, 0, nil, func(i, _ int, keyword []byte) {
		field := string(keyword) == "properties" || string(keyword) == "items"
		if r.kind(i) != schemaObject {
			if field {
				warn(i, "some hosts refuse true or false in place of a schema")
			}
			return
		}
		var typed, array, items bool
		for v := range r.children(i) {
			switch key := r.text(v - 1); string(key) {
			case "type":
				typed = true
				array = bytes.Contains(r.raw(v), []byte("array"))
			case "items":
				items = true
			case "$schema":
				if bytes.Contains(r.raw(v), []byte("draft-07")) {
					warn(v, "some hosts refuse a schema that declares draft-07")
				}
			case "oneOf", "anyOf", "allOf":
				typed = true
				if i == 0 {
					warn(v, "some hosts refuse or ignore a combinator at the root; state the rule in the description")
				}
			case "$ref", "$dynamicRef", "enum", "const":
				typed = true
				fallthrough
			default:
				// Subschemas are not fragile, and scanning them at each level would add up.
				if direct, named := schemaHolds(key); !direct && !named && schemaFragile(key, r.raw(v)) != "" {
					warn(v, "some hosts refuse this "+string(key)+"; the portable form of the schema avoids it")
				}
			}
		}
		if field && !typed {
			warn(i, "some hosts skip or mistype a value that has no type")
		}
		if array && !items {
			warn(i, "some hosts refuse an array without items")
		}
	})
	return warnings
}

// A schemaHeader is a parameter that is mirrored in an HTTP header.
type schemaHeader struct {
	name string // without the Mcp-Param- prefix
	path []string
}

// schemaMaxHeaders is how many parameters of a tool may be headers.
const schemaMaxHeaders = 256

// schemaHeaders returns the x-mcp-header annotations of an input schema, or
// the first one that the specification forbids.
func schemaHeaders(published []byte) (headers []schemaHeader, err error) {
	if !bytes.Contains(published, []byte("x-mcp-header")) {
		return nil, nil
	}
	r := schemaNewRun()
	defer r.release()
	if published, err = jsonCheck(published, schemaMaxNesting, nil); err == nil {
		err = r.load(published)
	}
	if err != nil {
		return nil, fmt.Errorf("schema: %w", err)
	}
	type property struct {
		parent int
		name   string
	}
	reached := map[int]property{0: {}} // the schemas that are reached through properties alone
	taken := map[string]bool{}
	r.walk(0, 0, nil, func(i, parent int, keyword []byte) {
		_, reachable := reached[parent]
		reachable = reachable && string(keyword) == "properties"
		v := r.member(i, "x-mcp-header")
		if reachable && (v != 0 || r.member(i, "properties") != 0) {
			reached[i] = property{parent, r.string(i - 1)}
		}
		if v == 0 || err != nil {
			return
		}

		h := schemaHeader{name: jsonString(r.raw(v))}
		kinds := r.declared(i) &^ schemaNull
		problem := ""
		switch {
		case len(headers) == schemaMaxHeaders:
			problem = fmt.Sprintf("is past the limit of %d headers", schemaMaxHeaders)
		case !isToken(h.name):
			problem = "is not a valid header name"
		case taken[strings.ToLower(h.name)]:
			problem = "is used twice"
		case !reachable:
			problem = "must be on a property that is reached through properties alone"
		case kinds == 0 || kinds&^(schemaString|schemaInteger|schemaBoolean) != 0:
			problem = "must be on a string, integer or boolean"
		}
		if problem != "" {
			err = fmt.Errorf("schema: %s%s %s", r.where(v), clipTo(r.raw(v), 80), problem)
			return
		}
		for ; i != 0; i = reached[i].parent {
			h.path = append(h.path, reached[i].name)
		}
		slices.Reverse(h.path)
		headers = append(headers, h)
		taken[strings.ToLower(h.name)] = true
	})
	if err != nil {
		return nil, err
	}
	return headers, nil
}

// declared returns the types that the schema at i names.
func (t *schemaTape) declared(i int) (kinds schemaKind) {
	if v := t.member(i, "type"); v != 0 {
		for j := v; j < t.next(v); j++ {
			if t.kind(j) == schemaString {
				kinds |= schemaKindOf(t.text(j))
			}
		}
	}
	return kinds
}
