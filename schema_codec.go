package mcp

// This file carries values between JSON and Go by their plans. Arguments are
// converted if need be (schema_convert.go), validated and decoded; results are
// encoded. Decoding differs from encoding/json in that keys match exactly, 5.0 is
// an integer, and no digit of one is lost. Encoding differs in that nil slices and
// maps are empty, as their schemas promise, and methods with pointer receivers are
// used on the values of maps too.

import (
	"bytes"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// A schemaDecoder validates arguments and decodes them into one Go type. It is
// safe for concurrent use.
type schemaDecoder struct {
	published []byte   // the schema to list, compact
	warnings  []string // of tags that were not understood
	plan      *schemaPlan
	strict    bool
	hostKeys  bool
	slack     int // bytes that decoding may take beyond the jsonWeight of the arguments

	// The schema is compiled once to find its faults, and again on first use. Most
	// tools of a large server are never called, and a compiled schema is ten times
	// its text in small objects, which every garbage collection would have to mark.
	compile sync.Once
	schema  *schema
}

type schemaDecoderKey struct {
	t                               reflect.Type
	strict, ignoreUnknown, hostKeys bool
	slack                           int
}

// schemaMinSlack is a quarter of the default Limits.MessageBytes.
const schemaMinSlack = 8 << 20

var schemaDecoders sync.Map // schemaDecoderKey to *schemaDecoder

// newSchemaDecoder returns a decoder into t for the given schema or, if there
// is none, the schema of t. Either must describe an object.
func newSchemaDecoder(t reflect.Type, given []byte, o schemaOptions) (*schemaDecoder, error) {
	slack := max(schemaMinSlack, o.messageBytes/4)
	key := schemaDecoderKey{t, o.strict, o.ignoreUnknown, o.hostKeys, slack}
	shared := len(given) == 0 && o.describe == nil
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
	if root.kinds&schemaObject == 0 {
		return nil, fmt.Errorf("arguments are an object, so their type must be a struct or a map, not %v", t)
	}
	w := schemaWriter{schemaOptions: o}
	if len(given) == 0 {
		if given, err = w.root(root); err != nil {
			return nil, err
		}
		if string(given) == "{}" {
			given = []byte(`{"type":"object","properties":{}}`)
		}
	}
	s, err := compileArguments(given)
	if err != nil {
		return nil, err
	}
	d := &schemaDecoder{published: s.resource.document.text, plan: plan, strict: o.strict, hostKeys: o.hostKeys, slack: slack}
	d.warnings = distinct(w.warnings)
	if shared {
		schemaDecoders.Store(key, d)
	}
	return d, nil
}

// compileArguments is compileSchema for an object whose defaults are to be filled in.
func compileArguments(text []byte) (*schema, error) {
	s, err := compileSchema(text)
	if err != nil {
		return nil, err
	}
	document := s.resource.document
	if jsonString(jsonGet(document.text, "type")) != "object" {
		return nil, errors.New(`schema: the root must have "type":"object"`)
	}
	return s, document.prepareDefaults()
}

// decode converts args, fills in defaults, validates the result and stores it
// in dst, a settable zero value. dst keeps no reference to args.
func (d *schemaDecoder) decode(args []byte, dst reflect.Value) error {
	return d.decodePast(args, nil, dst)
}

// decodePast is decode by way of jsonSkipPast.
func (d *schemaDecoder) decodePast(args, longestText []byte, dst reflect.Value) error {
	if jsonAbsent(args) {
		args = []byte("{}")
	}
	d.compile.Do(func() { d.schema, _ = compileArguments(d.published) }) // it has passed before
	r := schemaNewRun()
	defer r.release()
	r.longestText = longestText
	if err := r.start(d.schema, args); err != nil {
		return err
	}
	valid := r.check(d.schema, 0) && r.work >= 0
	if !valid || r.unfilled {
		if err := d.rewrite(r, valid); err != nil {
			return err
		}
	}
	r.loud = true

	// A few bytes can stand for a wide Go value. Before much memory goes to
	// those, see that they are within the limit and that all of them decode.
	const little = 256 << 10
	if len(r.tokens) > little/d.plan.widest {
		size := r.weigh(d.plan, 0)
		if err := d.checkSize(args, size); err != nil {
			return err
		}
		r.rehearsing = size > little+2*int64(len(args))
		if r.rehearsing && !r.store(d.plan, 0, reflect.New(d.plan.t).Elem()) {
			return r.err()
		}
		r.rehearsing = false
	}
	if !r.store(d.plan, 0, dst) {
		return r.err()
	}
	return nil
}

// checkSize refuses args if they would inflate to size bytes in memory.
func (d *schemaDecoder) checkSize(args []byte, size int64) error {
	if size <= int64(d.slack) {
		return nil
	}
	if limit := int64(jsonWeight(args) + d.slack); size > limit {
		return fmt.Errorf("with defaults and absent fields, these %d bytes of arguments would take over the limit of %d bytes "+
			"in memory: send fewer items, or raise Limits.MessageBytes", len(args), limit)
	}
	return nil
}

// rewrite replaces the value in r with its converted form, and validates that.
func (d *schemaDecoder) rewrite(r *schemaRun, valid bool) error {
	// Defaults can be many times the size of the arguments. At first only a few
	// are written, and the rest wait until nothing else is wrong.
	args := r.data
	allowance := 8<<10 + len(args)/32
	room := min(len(args), allowance) + 64
	for first := true; ; first = false {
		c := r.converter(d.strict, allowance)
		c.hostKeys = d.hostKeys
		text := c.convert(make([]byte, 0, len(r.data)+room), []*schema{d.schema}, 0)
		if r.work < 0 {
			return errSchemaWork
		}
		partial := first && c.added > allowance
		err := r.validate(d.schema, text, partial)
		if err != nil && valid { // a default broke a rule between properties, which is no fault of the caller
			return r.start(d.schema, args)
		}
		if err != nil || !partial {
			return err
		}

		const weight = 4 // the memory for one byte of defaults, with its share of the tape
		if err := d.checkSize(args, weight*int64(c.added)); err != nil {
			return err
		}
		r.work += c.added
		allowance, room = c.added, c.added
	}
}

// weigh estimates the bytes that storing the value at i allocates.
func (r *schemaRun) weigh(p *schemaPlan, i int) (size int64) {
	switch {
	case p.form == schemaFormPointer && r.kind(i) != schemaNull:
		return int64(p.elem.t.Size()) + r.weigh(p.elem, i)
	case !r.tokens[i].container():
		return 0 // its text is no more than was sent
	case p.form == schemaFormAny:
		return int64(jsonWeight(r.raw(i)))
	case p.form == schemaFormStruct && r.kind(i) == schemaObject:
		at := -1
		var embedded uintptr // the largest struct that is reached through a pointer
		for v := range r.children(i) {
			at = p.index.find(r.text(v-1), at)
			if at < 0 {
				continue
			}
			f := &p.fields[at]
			size += r.weigh(f.plan, v)
			if f.indirect {
				embedded = max(embedded, f.owner.Size())
			}
		}
		return size + int64(embedded)
	case p.form == schemaFormList || p.form == schemaFormMap:
		each := int64(p.elem.t.Size())
		if p.form == schemaFormMap { // it has at least eight slots, and half may be empty
			slot := min(each, 128) + int64(p.t.Key().Size())
			size = 48 + 8*slot*int64(min(1, r.next(i)-i-1))
			each += slot
		}
		for v := range r.children(i) {
			size += each + r.weigh(p.elem, v)
		}
	}
	return size
}

// store decodes the value at i into v, which is zero, or records why it cannot.
func (r *schemaRun) store(p *schemaPlan, i int, v reflect.Value) bool {
	kind := r.kind(i)
	switch {
	case r.rehearsing && (p.form == schemaFormRaw || p.form == schemaFormAny): // these cannot fail
	case p.form == schemaFormRaw:
		v.SetBytes(bytes.Clone(r.raw(i)))
	case p.form > schemaFormRaw:
		return r.delegate(r.raw(i), i, v)
	case kind == schemaNull:
	case p.kinds&kind == 0:
		return r.expected(i, p.kinds)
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
		f, err := strconv.ParseFloat(string(r.raw(i)), v.Type().Bits())
		v.SetFloat(f)
		return err == nil || r.expected(i, "a number in the range of", v.Kind())
	case p.form == schemaFormStruct:
		return r.storeStruct(p, i, v)
	case p.form == schemaFormList:
		return r.storeList(p, i, v)
	case p.form == schemaFormMap:
		return r.storeMap(p, i, v)
	case p.form == schemaFormPointer:
		if v.IsNil() { // as it is, except in a rehearsal
			v.Set(reflect.New(p.elem.t))
		}
		return r.store(p.elem, i, v.Elem())
	default:
		v.Set(reflect.ValueOf(r.untyped(i)))
	}
	return true
}

func (r *schemaRun) string(i int) string {
	if r.tokens[i].plain() {
		return string(r.text(i))
	}
	return jsonString(r.raw(i))
}

func (r *schemaRun) delegate(value []byte, i int, v reflect.Value) bool {
	if !v.CanInterface() {
		return r.fail(i, "cannot set the unexported %v", v.Type())
	}
	v.SetZero() // a rehearsal uses it again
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

func (r *schemaRun) storeStruct(p *schemaPlan, i int, v reflect.Value) bool {
	at, ok := -1, true
	for member := range r.children(i) {
		at = p.index.find(r.text(member-1), at)
		if at < 0 {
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
	count := r.count(i)
	if v.Kind() == reflect.Array && count > v.Len() {
		return r.fail(i, "expected at most %d items, got %d", v.Len(), count)
	}
	if r.rehearsing { // every item goes in the first place
		count = min(count, 1)
	}
	switch {
	case v.Kind() == reflect.Array || v.Len() > 0:
	case count > 0:
		v.Grow(count)
		v.SetLen(count)
	case !r.rehearsing:
		v.Set(reflect.MakeSlice(p.t, 0, 0))
	}
	n, ok := 0, true
	for item := range r.children(i) {
		ok = r.store(p.elem, item, v.Index(min(n, count-1))) && ok
		if !ok && r.done() {
			break
		}
		n++
	}
	return ok
}

func (r *schemaRun) storeMap(p *schemaPlan, i int, v reflect.Value) bool {
	if !r.rehearsing {
		v.Set(reflect.MakeMapWithSize(p.t, r.count(i)))
	}
	key, value := reflect.New(p.t.Key()).Elem(), reflect.New(p.elem.t).Elem()
	for member := range r.children(i) {
		key.SetZero()
		value.SetZero()
		if !r.storeKey(p, member-1, key) || !r.store(p.elem, member, value) {
			return false
		}
		if r.rehearsing {
			continue
		}
		before := v.Len()
		v.SetMapIndex(key, value)
		if v.Len() == before {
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
	_, err := strconv.ParseInt(text, 10, 64)
	maybeUnsigned := errors.Is(err, strconv.ErrRange) && strings.Trim(text, "0123456789") == ""
	if err != nil && !maybeUnsigned {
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
	inexact := r.tokens[i].plain() && math.Abs(f) >= 1<<53
	if err != nil || inexact {
		return json.Number(r.raw(i))
	}
	return f
}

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
