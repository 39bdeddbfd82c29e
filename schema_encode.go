package mcp

// This file turns Go values into results. It differs from encoding/json in that
// nil slices and maps are empty, as their schemas promise, and methods with
// pointer receivers are used on the values of maps too.

import (
	"encoding"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// schemaMaxEncodeDepth is how deeply a value may nest before it is taken for cyclic.
const schemaMaxEncodeDepth = 1000

// A schemaEncoder encodes values of one Go type. It is safe for concurrent use.
type schemaEncoder struct {
	published []byte
	plan      *schemaPlan
	schema    *schema // if tags or a type's own schema promise more than Go enforces
}

type schemaZeroer interface{ IsZero() bool }

var schemaEncoders sync.Map // reflect.Type to *schemaEncoder

func newSchemaEncoder(t reflect.Type, o schemaOptions) (*schemaEncoder, error) {
	if e, ok := schemaEncoders.Load(t); ok && o.describe == nil {
		return e.(*schemaEncoder), nil
	}
	plan, err := schemaPlanFor(t, true)
	if err != nil {
		return nil, err
	}
	e := &schemaEncoder{plan: plan}
	w := schemaWriter{schemaOptions: o, output: true}
	if e.published, err = w.root(plan); err != nil {
		return nil, err
	}
	if w.constrained {
		if e.schema, err = compileSchema(e.published); err != nil {
			return nil, err
		}
	}
	if o.describe == nil {
		schemaEncoders.Store(t, e)
	}
	return e, nil
}

// append appends v, which is addressable, as compact JSON. A value that breaks
// a constraint of the published schema is an error.
func (e *schemaEncoder) append(dst []byte, v reflect.Value) ([]byte, error) {
	out, err := e.plan.append(dst, v, 0)
	if err == nil && e.schema != nil {
		if err = e.schema.validate(out[len(dst):]); err != nil {
			err = fmt.Errorf("the result does not match its schema: %w", err)
		}
	}
	if err != nil {
		return dst, err
	}
	return out, nil
}

func (p *schemaPlan) append(dst []byte, v reflect.Value, depth int) ([]byte, error) {
	if depth > schemaMaxEncodeDepth {
		return nil, fmt.Errorf("cannot encode %v: it is cyclic, or nested more than %d deep", p.t, schemaMaxEncodeDepth)
	}
	switch p.form {
	case schemaFormBool:
		return strconv.AppendBool(dst, v.Bool()), nil
	case schemaFormInt:
		return strconv.AppendInt(dst, v.Int(), 10), nil
	case schemaFormUint:
		return strconv.AppendUint(dst, v.Uint(), 10), nil
	case schemaFormFloat:
		// encoding/json takes the exponents, and the values that JSON lacks.
		if abs := math.Abs(v.Float()); abs == 0 || (abs > 1e-5 && abs < 1e20) {
			return strconv.AppendFloat(dst, v.Float(), 'f', -1, p.t.Bits()), nil
		}
	case schemaFormString:
		return jsonAppendString(dst, v.String()), nil
	case schemaFormStruct:
		return p.appendStruct(dst, v, depth+1)
	case schemaFormMap:
		return p.appendMap(dst, v, depth+1)
	case schemaFormList:
		return p.appendList(dst, v, depth+1)
	case schemaFormPointer:
		if v.IsNil() {
			return append(dst, "null"...), nil
		}
		return p.elem.append(dst, v.Elem(), depth)
	case schemaFormBytes:
		if v.Len() == 0 {
			return append(dst, `""`...), nil
		}
	}

	// The rest is left to encoding/json.
	if !v.CanInterface() {
		return nil, fmt.Errorf("cannot encode the unexported %v", v.Type())
	}
	text, err := jsonMarshal(v.Addr().Interface())
	return append(dst, text...), err
}

func (p *schemaPlan) appendStruct(dst []byte, v reflect.Value, depth int) (_ []byte, err error) {
	dst = append(dst, '{')
	for n := range p.fields {
		f := &p.fields[n]
		field, nilEmbedded := v.FieldByIndexErr(f.Index)
		if nilEmbedded != nil || (f.omitEmpty && schemaEmpty(field)) || (f.omitZero && schemaZero(field)) {
			continue
		}
		dst = append(jsonAppendComma(dst), f.key...)
		start := len(dst)
		if dst, err = f.plan.append(dst, field, depth); err != nil {
			return nil, err
		}
		if f.quoted && dst[start] != 'n' {
			dst = jsonAppendString(dst[:start], string(dst[start:]))
		}
	}
	return append(dst, '}'), nil
}

func schemaEmpty(v reflect.Value) bool {
	switch v.Kind() {
	case reflect.Array, reflect.Map, reflect.Slice, reflect.String:
		return v.Len() == 0
	}
	return v.Kind() != reflect.Struct && v.IsZero()
}

func schemaZero(v reflect.Value) bool {
	if !v.CanInterface() {
		return v.IsZero()
	}
	if z, ok := v.Addr().Interface().(schemaZeroer); ok {
		return z.IsZero()
	}
	if v.IsZero() || !v.Type().Implements(reflect.TypeFor[schemaZeroer]()) {
		return v.IsZero()
	}
	nilInside := v.Kind() == reflect.Interface && v.Elem().Kind() == reflect.Pointer && v.Elem().IsNil()
	return nilInside || v.Interface().(schemaZeroer).IsZero()
}

func (p *schemaPlan) appendList(dst []byte, v reflect.Value, depth int) (_ []byte, err error) {
	dst = append(dst, '[')
	for n := range v.Len() {
		if dst, err = p.elem.append(jsonAppendComma(dst), v.Index(n), depth); err != nil {
			return nil, err
		}
	}
	return append(dst, ']'), nil
}

func (p *schemaPlan) appendMap(dst []byte, v reflect.Value, depth int) (_ []byte, err error) {
	type member struct {
		key string
		n   int
	}
	members := make([]member, 0, v.Len())
	values := reflect.MakeSlice(reflect.SliceOf(p.elem.t), v.Len(), v.Len()) // addressable copies
	key := reflect.New(p.t.Key()).Elem()
	for entries := v.MapRange(); entries.Next(); {
		m := member{n: len(members)}
		key.SetIterKey(entries)
		if m.key, err = p.keyText(key); err != nil {
			return nil, err
		}
		values.Index(m.n).SetIterValue(entries)
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b member) int { return strings.Compare(a.key, b.key) })
	dst = append(dst, '{')
	for _, m := range members {
		if dst, err = p.elem.append(jsonAppendKey(dst, m.key), values.Index(m.n), depth); err != nil {
			return nil, err
		}
	}
	return append(dst, '}'), nil
}

func (p *schemaPlan) keyText(key reflect.Value) (string, error) {
	switch {
	case p.textKeys && (key.Kind() == reflect.Pointer || key.Kind() == reflect.Interface) && key.IsNil():
		return "", errors.New("cannot encode a nil map key")
	case p.textKeys:
		text, err := key.Interface().(encoding.TextMarshaler).MarshalText()
		return string(text), err
	case key.CanInt():
		return strconv.FormatInt(key.Int(), 10), nil
	case key.CanUint():
		return strconv.FormatUint(key.Uint(), 10), nil
	}
	return key.String(), nil
}
