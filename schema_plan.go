package mcp

// This file works out how encoding/json treats a Go type, once, as a plan that
// the schema, the decoder and the encoder all follow, so they cannot disagree.

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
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
