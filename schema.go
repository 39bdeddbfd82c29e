package mcp

// This file describes a Go type in JSON's terms. It works out how encoding/json
// treats the type, once, as a plan that the schema, the decoder and the encoder all
// follow, so they cannot disagree. The schema takes the tags of schema_tag.go, and
// has the narrow form that hosts accept: one type to a property, everything inline,
// references only for cycles.

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A schemaForm is the way that a Go type appears in JSON.
type schemaForm uint8

const (
	schemaFormBool schemaForm = iota
	schemaFormInt
	schemaFormUint
	schemaFormFloat
	schemaFormString
	schemaFormStruct
	schemaFormMap
	schemaFormList
	schemaFormPointer
	schemaFormAny
	schemaFormRaw
	// The rest are left to encoding/json.
	schemaFormBytes
	schemaFormOther
)

// A schemaPlan describes a Go type.
type schemaPlan struct {
	t      reflect.Type
	form   schemaForm
	kinds  schemaKind // the JSON types that it can have, null aside
	elem   *schemaPlan
	fields []schemaField
	index  schemaIndex // of fields
	// textKeys says that a map's keys convert by their text methods.
	textKeys bool
	widest   int // at the root, the most bytes that one value within may take
}

// A schemaField is a struct field that appears in JSON, perhaps by promotion.
type schemaField struct {
	reflect.StructField // with the full path in Index
	owner               reflect.Type
	plan                *schemaPlan
	name                string
	key                 []byte // the name in quotes, and a colon
	named               bool   // by a tag
	omitEmpty, omitZero bool
	quoted              bool // the ",string" option applies
	indirect            bool // promoted through a pointer
	sealed              bool // it is or lies behind an unexported pointer, which cannot be set
}

func (p *schemaPlan) pointee() *schemaPlan {
	for p.form == schemaFormPointer {
		p = p.elem
	}
	return p
}

// innermost returns p or, for a list, the items within all its lists.
func (p *schemaPlan) innermost() *schemaPlan {
	p = p.pointee()
	for n := 0; p.form == schemaFormList && n < schemaMaxNesting; n++ {
		p = p.elem.pointee()
	}
	return p
}

type schemaPlanKey struct {
	t      reflect.Type
	output bool
}

var schemaPlans sync.Map // schemaPlanKey to *schemaPlan

func schemaPlanFor(t reflect.Type, output bool) (*schemaPlan, error) {
	if p, ok := schemaPlans.Load(schemaPlanKey{t, output}); ok {
		return p.(*schemaPlan), nil
	}
	b := schemaPlanner{output, map[reflect.Type]*schemaPlan{}}
	p, err := b.plan(t)
	if err != nil {
		return nil, err
	}
	p.widest = 256 // for a map or an embedded struct
	for within := range b.plans {
		p.widest = max(p.widest, int(within.Size()))
	}
	schemaPlans.Store(schemaPlanKey{t, output}, p)
	return p, nil
}

type schemaPlanner struct {
	output bool
	plans  map[reflect.Type]*schemaPlan
}

// schemaHas reports whether t, or a pointer to it, implements I.
func schemaHas[I any](t reflect.Type) bool {
	return reflect.PointerTo(t).Implements(reflect.TypeFor[I]())
}

// methods reports whether t converts itself, as JSON or as text.
func (b schemaPlanner) methods(t reflect.Type) (asJSON, asText bool) {
	if b.output {
		return schemaHas[json.Marshaler](t), schemaHas[encoding.TextMarshaler](t)
	}
	return schemaHas[json.Unmarshaler](t), schemaHas[encoding.TextUnmarshaler](t)
}

func schemaIsInt(k reflect.Kind) bool  { return k >= reflect.Int && k <= reflect.Int64 }
func schemaIsUint(k reflect.Kind) bool { return k >= reflect.Uint && k <= reflect.Uintptr }

func (b schemaPlanner) plan(t reflect.Type) (p *schemaPlan, err error) {
	if p := b.plans[t]; p != nil {
		return p, nil
	}
	p = &schemaPlan{t: t, form: schemaFormOther, kinds: schemaAnyKind}
	b.plans[t] = p
	asJSON, asText := b.methods(t)
	switch k := t.Kind(); {
	case t == reflect.TypeFor[json.RawMessage]():
		p.form = schemaFormRaw
	case t == reflect.TypeFor[json.Number]():
		p.kinds = schemaNumeric
	case asJSON && t != reflect.TypeFor[time.Time](): // it may write anything
	case asText:
		p.kinds = schemaString
	case k == reflect.Bool:
		p.form, p.kinds = schemaFormBool, schemaBoolean
	case schemaIsInt(k):
		p.form, p.kinds = schemaFormInt, schemaInteger
	case schemaIsUint(k):
		p.form, p.kinds = schemaFormUint, schemaInteger
	case k == reflect.Float32 || k == reflect.Float64:
		p.form, p.kinds = schemaFormFloat, schemaNumeric
	case k == reflect.String:
		p.form, p.kinds = schemaFormString, schemaString
	case k == reflect.Interface && (b.output || reflect.TypeFor[any]().Implements(t)):
		p.form = schemaFormAny
	case k == reflect.Struct:
		p.form, p.kinds = schemaFormStruct, schemaObject
		err = b.fields(p)
	case k == reflect.Slice || k == reflect.Array:
		p.form, p.kinds = schemaFormList, schemaArray
		p.elem, err = b.plan(t.Elem())
		if k == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && p.elem.form == schemaFormUint {
			p.form, p.kinds = schemaFormBytes, schemaString
		}
	case k == reflect.Map:
		p.form, p.kinds = schemaFormMap, schemaObject
		key := t.Key().Kind()
		_, p.textKeys = b.methods(t.Key())
		if b.output {
			p.textKeys = key != reflect.String && t.Key().Implements(reflect.TypeFor[encoding.TextMarshaler]())
		}
		if !p.textKeys && key != reflect.String && !schemaIsInt(key) && !schemaIsUint(key) {
			return nil, fmt.Errorf("the keys of %v have no JSON form", t)
		}
		p.elem, err = b.plan(t.Elem())
	case k == reflect.Pointer:
		p.form = schemaFormPointer
		p.elem, err = b.plan(t.Elem())
		for q := p.elem; q != nil && q.form == schemaFormPointer; q = q.elem {
			if q == p {
				return nil, fmt.Errorf("type %v points only to itself", t)
			}
		}
	default:
		err = fmt.Errorf("type %v has no JSON form", t)
	}
	return p, err
}

// fields finds a struct's fields. Of those with one name the least deeply
// embedded wins, then the one with a tag; a tie hides them all.
func (b schemaPlanner) fields(p *schemaPlan) error {
	all, err := schemaCollectFields(p.t, schemaField{}, nil)
	if err != nil {
		return err
	}
	for n, f := range all {
		hidden := false
		for m, g := range all {
			shallower := len(g.Index) < len(f.Index)
			asGood := len(g.Index) == len(f.Index) && (g.named || !f.named)
			if m != n && g.name == f.name && (shallower || asGood) {
				hidden = true
			}
		}
		if hidden {
			continue
		}
		if f.plan, err = b.plan(f.Type); err != nil {
			return f.wrap(err)
		}
		if f.sealed && !b.output {
			return f.wrap(errors.New("it cannot be set through an embedded pointer to an unexported struct"))
		}
		scalar := f.Type
		if scalar.Kind() == reflect.Pointer && scalar.Name() == "" {
			scalar = scalar.Elem()
		}
		if f.quoted {
			inner, _ := b.plan(scalar)
			f.quoted = inner.form <= schemaFormString || inner.kinds == schemaNumeric
		}
		f.key = append(jsonQuote(f.name), ':')
		p.fields = append(p.fields, f)
		p.index.add(f.name)
	}
	return nil
}

// schemaCollectFields returns the fields of t, which is embedded as via within
// the structs outer, and those that it promotes.
func schemaCollectFields(t reflect.Type, via schemaField, outer []reflect.Type) (all []schemaField, err error) {
	if slices.Contains(outer, t) {
		return nil, nil
	}
	for n := range t.NumField() {
		f := schemaField{StructField: t.Field(n), owner: t, sealed: via.sealed}
		f.Index = append(slices.Clip(via.Index), n)
		f.indirect = via.indirect || (via.Anonymous && via.Type != t)
		inner := f.Type
		if inner.Kind() == reflect.Pointer {
			inner = inner.Elem()
			f.sealed = f.sealed || !f.IsExported()
		}
		embedded := f.Anonymous && inner.Kind() == reflect.Struct
		if f.Tag.Get("json") == "-" {
			continue
		}
		if err := f.readTag(); err != nil {
			return nil, f.wrap(err)
		}
		switch {
		case embedded && !f.named:
			promoted, err := schemaCollectFields(inner, f, append(outer, t))
			if err != nil {
				return nil, err
			}
			all = append(all, promoted...)
		case embedded || f.IsExported():
			f.name = cmp.Or(f.name, f.Name)
			all = append(all, f)
		case f.named:
			return nil, f.wrap(errors.New("it has a json tag but is not exported"))
		}
	}
	return all, nil
}

// declared returns the field as its owner declares it.
func (f *schemaField) declared() reflect.StructField { return f.owner.Field(f.Index[len(f.Index)-1]) }

// wrap names the field in an error.
func (f *schemaField) wrap(err error) error {
	if f.owner.Name() == "" {
		return fmt.Errorf("field %s: %w", f.Name, err)
	}
	return fmt.Errorf("field %s.%s: %w", f.owner.Name(), f.Name, err)
}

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
