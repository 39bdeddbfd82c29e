package mcp

// This file writes the JSON Schema of a Go type, in the narrow form that hosts
// accept: one type to a property, everything inline, references only for cycles.
// It follows the plan of schema_plan.go, and the tags of schema_tag.go.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
)

type schemaOptions struct {
	strict        bool // no conversions
	ignoreUnknown bool // structs ignore unknown keys, and the published schema agrees
	hostKeys      bool // drop the keys that hosts add to a tool's arguments
	messageBytes  int  // Limits.MessageBytes, which bounds how far arguments may inflate
	// describe, if not nil, gives the description of a field that has no
	// description tag. owner is the struct that declares it; top is true for
	// properties of the root object.
	describe func(owner reflect.Type, field reflect.StructField, name string, top bool) string
}

// A schemaSupplier is a type that gives its own schema.
type schemaSupplier interface{ JSONSchema() json.RawMessage }

type schemaWriter struct {
	schemaOptions
	output      bool
	constrained bool // a value of the type may fail to conform
	open        []*schemaPlan
	names       map[*schemaPlan]string // of the types that are written under $defs
	defs        []byte
	warnings    []string // of other libraries' tags
}

// root returns the whole schema of a type.
func (w *schemaWriter) root(p *schemaPlan) (text []byte, err error) {
	if schemaHas[schemaSupplier](p.t) {
		return w.supplied(p)
	}
	w.names = map[*schemaPlan]string{}
	if p.form == schemaFormPointer {
		text, err = w.write(p, nil, nil)
	} else {
		text, err = w.body(p, nil, true)
	}
	if err == nil && w.defs != nil {
		text = jsonSet(text, "$defs", w.defs)
	}
	return text, err
}

// write returns the schema of a type inside the root. outer holds keywords to
// add to it, and inner those for the innermost items of a list.
func (w *schemaWriter) write(p *schemaPlan, outer, inner []byte) (text []byte, err error) {
	nullable := w.output && p.form == schemaFormPointer
	p = p.pointee()
	if p.form != schemaFormList && inner != nil {
		outer, inner = inner, nil
	}
	recursive := p.t.Name() != "" && slices.Contains(w.open, p)
	switch {
	case schemaHas[schemaSupplier](p.t):
		text, err = w.nested(p)
		if inner != nil {
			text = jsonSet([]byte(`{"allOf":[`+string(text)+`]}`), "items", inner)
		}
	case w.names[p] != "" || recursive:
		text = w.ref(p)
	default:
		w.open = append(w.open, p)
		text, err = w.body(p, inner, false)
		w.open = w.open[:len(w.open)-1]
		if name := w.names[p]; name != "" {
			w.defs = jsonSet(w.defs, name, text)
			text = w.ref(p)
		}
	}
	if err != nil {
		delete(w.names, p) // so that another try meets the error again
		return nil, err
	}
	text = schemaMerge(text, outer)
	if nullable {
		text = schemaNullable(text)
	}
	return text, nil
}

func schemaMerge(text, keywords []byte) []byte {
	for key, value := range jsonMembers(keywords) {
		text = jsonSet(text, string(key), value)
	}
	return text
}

// schemaNullable widens a schema to admit null.
func schemaNullable(text []byte) []byte {
	if string(text) == "{}" {
		return text
	}
	simple := jsonIs(jsonGet(text, "type"), '"')
	for key := range jsonMembers(text) {
		switch string(key) {
		case "enum", "const", "$ref", "allOf", "anyOf", "oneOf", "not", "if":
			simple = false
		}
	}
	if simple && string(jsonGet(text, "type")) != `"null"` {
		return jsonSet(text, "type", fmt.Appendf(nil, `[%s,"null"]`, jsonGet(text, "type")))
	}
	return fmt.Appendf(nil, `{"anyOf":[%s,{"type":"null"}]}`, text)
}

// ref returns a reference to p under $defs, naming it if it has no name yet.
func (w *schemaWriter) ref(p *schemaPlan) []byte {
	if w.names[p] == "" {
		stem, _, _ := strings.Cut(p.t.Name(), "[")
		if stem == "" || strings.ContainsFunc(stem, func(r rune) bool { return r > '~' }) {
			stem = "Type"
		}
		name := stem
		for n := 2; jsonGet(w.defs, name) != nil; n++ {
			name = stem + strconv.Itoa(n)
		}
		w.names[p] = name
		w.defs = jsonSet(w.defs, name, []byte("{}"))
	}
	return []byte(`{"$ref":"#/$defs/` + w.names[p] + `"}`)
}

func (w *schemaWriter) supplied(p *schemaPlan) ([]byte, error) {
	w.constrained = true
	s, err := compileSchema(reflect.New(p.t).Interface().(schemaSupplier).JSONSchema())
	if err != nil {
		return nil, fmt.Errorf("%v.JSONSchema: %w", p.t, err)
	}
	return objectSchema(s.resource.document.text), nil
}

// objectSchema writes a boolean schema as the object that means the same.
func objectSchema(schema []byte) []byte {
	switch string(schema) {
	case "true":
		return []byte(`{}`)
	case "false":
		return []byte(`{"not":{}}`)
	}
	return schema
}

// nested returns a type's own schema for use inside another. One that has
// references moves under $defs, and they are pointed there.
func (w *schemaWriter) nested(p *schemaPlan) ([]byte, error) {
	if w.names[p] != "" {
		return w.ref(p), nil
	}
	text, err := w.supplied(p)
	if err != nil {
		return nil, err
	}
	if jsonGet(text, "$id") == nil {
		text = schemaUndeclare(text)
	}
	if !bytes.Contains(text, []byte(`"$`)) {
		return text, nil
	}
	ref := w.ref(p)
	text = schemaRewrite(text, func(_ string, node []byte) ([]byte, bool) {
		if id := jsonString(jsonGet(node, "$id")); id != "" && id[0] != '#' {
			return node, false // references below here are relative to it
		}
		if to := jsonString(jsonGet(node, "$ref")); to == "#" || strings.HasPrefix(to, "#/") {
			node = jsonSet(node, "$ref", jsonQuote("#/$defs/"+w.names[p]+to[1:]))
		}
		return node, true
	})
	w.defs = jsonSet(w.defs, w.names[p], text)
	return ref, nil
}

func (w *schemaWriter) body(p *schemaPlan, inner []byte, top bool) ([]byte, error) {
	if p.kinds == schemaAnyKind {
		return []byte("{}"), nil
	}
	text := []byte(`{"type":"` + p.kinds.String() + `"`)
	switch p.form {
	case schemaFormUint:
		text = append(text, `,"minimum":0`...)
		if bits := p.t.Bits(); bits < 64 && p.t.Kind() != reflect.Uint {
			text = fmt.Appendf(text, `,"maximum":%d`, uint64(1)<<bits-1)
		}
	case schemaFormInt:
		if bits := p.t.Bits(); bits < 64 && p.t.Kind() != reflect.Int {
			text = fmt.Appendf(text, `,"minimum":%d,"maximum":%d`, int64(-1)<<(bits-1), int64(1)<<(bits-1)-1)
		}
	case schemaFormBytes:
		text = append(text, `,"contentEncoding":"base64"`...)
	case schemaFormOther:
		if p.t == reflect.TypeFor[time.Time]() {
			text = append(text, `,"format":"date-time"`...)
		}
	case schemaFormList:
		items, err := w.write(p.elem, nil, inner)
		if err != nil {
			return nil, err
		}
		text = jsonAppendMember(text, "items", items)
		if p.t.Kind() == reflect.Array {
			text = fmt.Appendf(text, `,"minItems":%d,"maxItems":%[1]d`, p.t.Len())
		}
	case schemaFormMap:
		values, err := w.write(p.elem, nil, nil)
		if err != nil {
			return nil, err
		}
		if top && !w.output {
			text = append(text, `,"properties":{}`...)
		}
		if !p.textKeys && p.t.Key().Kind() != reflect.String {
			text = append(text, `,"propertyNames":{"pattern":"^-?[0-9]+$"}`...)
		}
		if string(values) != "{}" {
			text = jsonAppendMember(text, "additionalProperties", values)
		}
	case schemaFormStruct:
		return w.object(text, p, top)
	}
	return append(text, '}'), nil
}

func (w *schemaWriter) object(text []byte, p *schemaPlan, top bool) ([]byte, error) {
	text = append(text, `,"properties":{`...)
	required := []byte{'['}
	for _, f := range p.fields {
		foreign := schemaReadForeignTags(f.Tag)
		property, err := w.adoptTags(&f, foreign, top)
		if err != nil {
			return nil, f.wrap(err)
		}
		text = jsonAppendMember(text, f.name, property)

		// A result has each field that is always written. A caller may also
		// leave out a pointer, and whatever has a default.
		needed := !f.omitEmpty && !f.omitZero && !f.indirect
		if !w.output {
			_, defaulted := f.Tag.Lookup("default")
			needed = !defaulted && (foreign.required || (needed && f.plan.form != schemaFormPointer))
		}
		if needed {
			required = jsonAppendString(jsonAppendComma(required), f.name)
		}
	}
	text = append(text, '}')
	if len(required) > 1 {
		text = jsonAppendMember(text, "required", append(required, ']'))
	}
	if !w.output && !w.ignoreUnknown {
		text = append(text, `,"additionalProperties":false`...)
	}
	return append(text, '}'), nil
}

// property returns the schema of a field. description is the last resort.
func (w *schemaWriter) property(f *schemaField, description string, top bool) ([]byte, error) {
	outer, inner, err := f.keywords()
	if err != nil {
		return nil, err
	}
	if w.describe != nil {
		description = cmp.Or(w.describe(f.owner, f.declared(), f.name, top), description)
	}
	if description != "" && jsonGet(outer, "description") == nil {
		outer = jsonSet(outer, "description", jsonQuote(description))
	}
	if w.output && outer != nil {
		outer = jsonSet(outer, "x-mcp-header", nil)
	}
	p := f.plan
	if p.form == schemaFormPointer && (f.omitEmpty || f.omitZero) {
		p = p.elem // nil is left out, so null never appears
	}
	if f.quoted {
		quoted := &schemaPlan{t: reflect.TypeFor[string](), form: schemaFormString, kinds: schemaString}
		if p.pointee().kinds == schemaInteger {
			outer = schemaMerge([]byte(`{"pattern":"^-?[0-9]+$"}`), outer)
		}
		if p.form == schemaFormPointer {
			quoted = &schemaPlan{form: schemaFormPointer, elem: quoted}
		}
		p = quoted
	}
	text, err := w.write(p, outer, inner)
	if err != nil {
		return nil, err
	}
	if inner != nil || !schemaOnlyNotes(outer) {
		w.constrained = true
		err = w.vet(f, text, jsonGet(outer, "default"))
	}
	return text, err
}

// schemaOnlyNotes reports whether keywords has nothing that needs checking.
func schemaOnlyNotes(keywords []byte) bool {
	for key := range jsonMembers(keywords) {
		if string(key) != "title" && string(key) != "description" {
			return false
		}
	}
	return true
}

// vet checks the keywords that a field's tags put in its schema.
func (w *schemaWriter) vet(f *schemaField, text, fallback []byte) error {
	if w.defs != nil {
		text = jsonSet(text, "$defs", w.defs)
	}
	s, err := compileSchema(text)
	if err != nil || fallback == nil {
		return err
	}
	r, value := schemaNewRun(), reflect.New(f.Type).Elem()
	defer r.release()
	err = r.validate(s, fallback, false)
	if err == nil && !w.output && !r.storeField(f, 0, value) {
		err = r.err()
	}
	if err != nil {
		return fmt.Errorf("tag default: %w", err)
	}

	// In other libraries omitempty only makes a field optional, so it may go with their default.
	_, ours := f.declared().Tag.Lookup("default")
	if ours && (f.omitEmpty || f.omitZero) && f.plan.form <= schemaFormFloat && !value.IsZero() {
		return errors.New("a zero would be omitted and then become the default: make the field a pointer, or drop omitempty and omitzero")
	}
	return nil
}
