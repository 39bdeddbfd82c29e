package mcp

// This file turns arguments into Go values. It differs from encoding/json in
// that keys match exactly, 5.0 is an integer, and no digit of one is ever lost.

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"strconv"
	"sync"
)

// A schemaDecoder validates arguments and decodes them into one Go type. It is
// safe for concurrent use.
type schemaDecoder struct {
	published []byte // the schema to list, compact
	schema    *schema
	plan      *schemaPlan
	strict    bool
}

type schemaDecoderKey struct {
	t                     reflect.Type
	strict, ignoreUnknown bool
}

var schemaDecoders sync.Map // schemaDecoderKey to *schemaDecoder

// newSchemaDecoder returns a decoder into t for the given schema or, if there
// is none, the schema of t. Either must describe an object.
func newSchemaDecoder(t reflect.Type, given []byte, o schemaOptions) (*schemaDecoder, error) {
	key, shared := schemaDecoderKey{t, o.strict, o.ignoreUnknown}, len(given) == 0 && o.describe == nil
	if shared {
		if d, ok := schemaDecoders.Load(key); ok {
			return d.(*schemaDecoder), nil
		}
	}
	plan, err := schemaPlanFor(t, false)
	if err != nil {
		return nil, err
	}
	root := plan.pointee()
	if root.kinds()&schemaObject == 0 {
		return nil, fmt.Errorf("arguments are an object, so their type must be a struct or a map, not %v", t)
	}
	if len(given) == 0 {
		w := schemaWriter{schemaOptions: o}
		if given, err = w.root(root); err != nil {
			return nil, err
		}
		if string(given) == "{}" {
			given = []byte(`{"type":"object","properties":{}}`)
		}
	}
	s, err := compileSchema(given)
	if err != nil {
		return nil, err
	}
	document := s.resource.document
	if jsonString(jsonGet(document.text, "type")) != "object" {
		return nil, errors.New(`schema: the root must have "type":"object"`)
	}
	if err := document.prepareDefaults(); err != nil {
		return nil, err
	}
	d := &schemaDecoder{document.text, s, plan, o.strict}
	if shared {
		schemaDecoders.Store(key, d)
	}
	return d, nil
}

// decode converts args, fills in defaults, validates the result and stores it
// in dst, a settable zero value. dst keeps no reference to args.
func (d *schemaDecoder) decode(args []byte, dst reflect.Value) error {
	if jsonAbsent(args) {
		args = []byte("{}")
	}
	r := schemaNewRun()
	err := r.start(d.schema, args)
	if err == nil {
		if valid := r.check(d.schema, 0) && r.work >= 0; !valid || r.unfilled {
			err = d.rewrite(r, valid)
		}
	}
	if r.loud = true; err == nil && !r.store(d.plan, 0, dst) {
		err = r.err()
	}
	r.release()
	return err
}

// rewrite replaces the value in r with its converted form, and validates that.
func (d *schemaDecoder) rewrite(r *schemaRun, valid bool) error {
	args := r.data
	converted := schemaConverter{schemaRun: r, strict: d.strict}.convert(make([]byte, 0, len(args)+64), []*schema{d.schema}, 0)
	if r.work < 0 {
		return errSchemaWork
	}
	err := r.start(d.schema, converted)
	if err == nil {
		err = r.explain(d.schema)
	}
	if err != nil && valid { // a default broke a rule between properties, which is no fault of the caller
		return r.start(d.schema, args)
	}
	return err
}

// store decodes the value at i into v, which is zero, or records why it cannot.
func (r *schemaRun) store(p *schemaPlan, i int, v reflect.Value) bool {
	kind := r.kind(i)
	switch {
	case p.form == schemaFormRaw:
		v.SetBytes(bytes.Clone(r.raw(i)))
	case p.form > schemaFormRaw:
		return r.delegate(r.raw(i), i, v)
	case kind == schemaNull:
	case p.kinds()&kind == 0:
		return r.expected(i, p.kinds())
	case p.form == schemaFormString:
		v.SetString(r.string(i))
	case p.form == schemaFormBool:
		v.SetBool(r.raw(i)[0] == 't')
	case p.form == schemaFormInt || p.form == schemaFormUint:
		n, ok := r.small(i)
		if !ok || p.form != schemaFormInt || v.OverflowInt(n) {
			return r.storeInteger(r.raw(i), i, v)
		}
		v.SetInt(n)
	case p.form == schemaFormFloat:
		return r.storeFloat(i, v)
	case p.form == schemaFormStruct:
		return r.storeStruct(p, i, v)
	case p.form == schemaFormList:
		return r.storeList(p, i, v)
	case p.form == schemaFormMap:
		return r.storeMap(p, i, v)
	case p.form == schemaFormPointer:
		v.Set(reflect.New(p.elem.t))
		return r.store(p.elem, i, v.Elem())
	default:
		v.Set(reflect.ValueOf(r.untyped(i)))
	}
	return true
}

func (r *schemaRun) string(i int) string {
	if r.tokens[i].plain {
		return string(r.text(i))
	}
	return jsonString(r.raw(i))
}

func (r *schemaRun) delegate(value []byte, i int, v reflect.Value) bool {
	if !v.CanInterface() {
		return r.fail(i, "cannot set the unexported %v", v.Type())
	}
	// The value is copied because a careless UnmarshalJSON might keep it.
	err := json.Unmarshal(bytes.Clone(value), v.Addr().Interface())
	return err == nil || r.fail(i, "%s", clipTo(err.Error(), 200))
}

func (r *schemaRun) storeInteger(text []byte, i int, v reflect.Value) bool {
	n := schemaParseNumber(text)
	u, ok := n.magnitude()
	if v.CanUint() {
		if !ok || n.sign < 0 || v.OverflowUint(u) {
			return r.outOfRange(i, v)
		}
		v.SetUint(u)
		return true
	}
	signed := int64(u) * int64(n.sign)
	if !ok || (signed < 0) != (n.sign < 0) || v.OverflowInt(signed) {
		return r.outOfRange(i, v)
	}
	v.SetInt(signed)
	return true
}

func (r *schemaRun) outOfRange(i int, v reflect.Value) bool {
	low, high := int64(0), uint64(math.MaxUint64)>>(64-v.Type().Bits())
	if v.CanInt() {
		low, high = -1-int64(high/2), high/2
	}
	return r.expected(i, "an integer from", low, "to", high)
}

func (r *schemaRun) storeFloat(i int, v reflect.Value) bool {
	f, err := strconv.ParseFloat(string(r.raw(i)), v.Type().Bits())
	v.SetFloat(f)
	return err == nil || r.expected(i, "a number in the range of", v.Kind())
}

func (r *schemaRun) storeStruct(p *schemaPlan, i int, v reflect.Value) bool {
	at, ok := -1, true
	for member := range r.children(i) {
		if at = p.index.find(r.text(member-1), at); at < 0 {
			continue
		}
		f := &p.fields[at]
		field := v.Field(f.Index[0])
		for _, n := range f.Index[1:] {
			if field.Kind() == reflect.Pointer && field.IsNil() {
				field.Set(reflect.New(field.Type().Elem()))
			}
			field = reflect.Indirect(field).Field(n)
		}
		ok = r.storeField(f, member, field) && ok
	}
	return ok
}

func (r *schemaRun) storeField(f *schemaField, i int, v reflect.Value) bool {
	if !f.quoted || r.kind(i) == schemaNull {
		return r.store(f.plan, i, v)
	}
	if r.kind(i) != schemaString {
		return r.expected(i, schemaString)
	}
	return r.delegate(r.text(i), i, v)
}

func (r *schemaRun) storeList(p *schemaPlan, i int, v reflect.Value) bool {
	switch n := r.count(i); {
	case v.Kind() == reflect.Array && n > v.Len():
		return r.fail(i, "expected at most %d items, got %d", v.Len(), n)
	case v.Kind() == reflect.Array:
	case n == 0:
		v.Set(reflect.MakeSlice(p.t, 0, 0))
	default:
		v.Grow(n)
		v.SetLen(n)
	}
	n, ok := 0, true
	for item := range r.children(i) {
		ok = r.store(p.elem, item, v.Index(n)) && ok
		n++
	}
	return ok
}

func (r *schemaRun) storeMap(p *schemaPlan, i int, v reflect.Value) bool {
	v.Set(reflect.MakeMapWithSize(p.t, r.count(i)))
	key, value := reflect.New(p.t.Key()).Elem(), reflect.New(p.elem.t).Elem()
	for member := range r.children(i) {
		key.SetZero()
		value.SetZero()
		if !r.storeKey(p, member-1, key) || !r.store(p.elem, member, value) {
			return false
		}
		before := v.Len()
		if v.SetMapIndex(key, value); v.Len() == before {
			return r.fail(i, "key %s repeats another in a different spelling", clipTo(r.raw(member-1), 40))
		}
	}
	return true
}

func (r *schemaRun) storeKey(p *schemaPlan, i int, key reflect.Value) bool {
	text := r.string(i)
	switch {
	case p.textKeys:
		err := key.Addr().Interface().(encoding.TextUnmarshaler).UnmarshalText([]byte(text))
		return err == nil || r.fail(i, "%s", clipTo(err.Error(), 200))
	case key.Kind() == reflect.String:
		key.SetString(text)
		return true
	}
	if _, err := strconv.ParseInt(text, 10, 64); err != nil && (!errors.Is(err, strconv.ErrRange) || len(bytes.Trim([]byte(text), "0123456789")) > 0) {
		return r.outOfRange(i, key)
	}
	return r.storeInteger([]byte(text), i, key)
}

// untyped returns a value as encoding/json does, except that a number is a
// json.Number if a float64 cannot hold it or might not hold its integer.
func (r *schemaRun) untyped(i int) any {
	switch r.kind(i) {
	case schemaObject:
		object := make(map[string]any, r.count(i))
		for v := range r.children(i) {
			object[r.string(v-1)] = r.untyped(v)
		}
		return object
	case schemaArray:
		array := make([]any, 0, r.count(i))
		for v := range r.children(i) {
			array = append(array, r.untyped(v))
		}
		return array
	case schemaString:
		return r.string(i)
	case schemaBoolean:
		return r.raw(i)[0] == 't'
	case schemaNull:
		return nil
	}
	f, err := strconv.ParseFloat(string(r.raw(i)), 64)
	if err != nil || r.tokens[i].plain && math.Abs(f) >= 1<<53 {
		return json.Number(r.raw(i))
	}
	return f
}
