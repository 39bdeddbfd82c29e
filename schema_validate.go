package mcp

// This file checks a value against a compiled schema, and words what is wrong
// so that a model can correct its call.

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"
)

const (
	schemaMaxNesting  = 512     // of a schema's text, and of JSON inside a string
	schemaMaxNodes    = 250_000 // subschemas in a document
	schemaMaxURI      = 2048    // bytes in an $id or $ref, once resolved
	schemaMaxDepth    = 10_000  // subschemas applied within one another
	schemaBaseWork    = 1 << 20 // steps allowed for any value,
	schemaWorkPerByte = 64      // and for each of its bytes
	schemaMaxProblems = 8
)

var errSchemaWork = errors.New("cannot validate: the schema loops, or needs too much work for a value of this size")

// A schemaRun is the state of one pass over one value.
type schemaRun struct {
	schemaTape
	document *schemaDocument
	work     int // steps left; once negative, every result is void
	depth    int
	loud     bool // collect problems instead of stopping at the first
	problems []string
	unfilled bool // a property that has a default was absent

	known     map[schemaVisit]bool // results of references
	evaluated []int                // children of the current value, for the unevaluated keywords
	scope     []*schemaResource    // the dynamic scope
	scratch   []byte
}

type schemaVisit struct {
	schema *schema
	value  int
}

var schemaRuns = sync.Pool{New: func() any { return new(schemaRun) }}

func schemaNewRun() *schemaRun { return schemaRuns.Get().(*schemaRun) }

func (r *schemaRun) release() {
	if cap(r.tokens) <= 1<<16 && cap(r.scratch) <= 1<<16 {
		r.data, r.document, r.problems, r.known = nil, nil, nil, nil
		schemaRuns.Put(r)
	}
}

// start readies r to apply s, or other schemas of its document, to value.
func (r *schemaRun) start(s *schema, value []byte) error {
	r.document, r.known, r.problems, r.evaluated = s.resource.document, nil, nil, r.evaluated[:0]
	r.work, r.loud, r.unfilled = schemaWorkFor(value), false, false
	return r.load(value)
}

func schemaWorkFor(value []byte) int {
	return schemaBaseWork + schemaWorkPerByte*min(len(value), math.MaxInt/2/schemaWorkPerByte)
}

// validate reports how value, which has passed jsonCheck, fails to conform.
func (s *schema) validate(value []byte) error {
	r := schemaNewRun()
	defer r.release()
	if err := r.start(s, value); err != nil {
		return err
	}
	return r.explain(s)
}

// explain validates the whole value and returns its problems.
func (r *schemaRun) explain(s *schema) error {
	r.loud = true
	if r.check(s, 0) && r.work >= 0 {
		return nil
	}
	return r.err()
}

func (r *schemaRun) err() error {
	if len(r.problems) == 0 {
		return errSchemaWork
	}
	return errors.New(strings.Join(r.problems, "; "))
}

// done reports whether, after a failure, there is no point in finding more.
func (r *schemaRun) done() bool {
	return !r.loud || len(r.problems) > schemaMaxProblems || r.work < 0
}

// fail records a problem with the value at i, and returns false.
func (r *schemaRun) fail(i int, format string, args ...any) bool {
	if !r.done() {
		problem := r.where(i) + fmt.Sprintf(format, args...)
		if r.work -= i / 16; slices.Contains(r.problems, problem) {
			return false
		}
		if len(r.problems) == schemaMaxProblems {
			problem = "and more"
		}
		r.problems = append(r.problems, problem)
	}
	return false
}

// expected records that the value at i is not what was wanted, and returns false.
func (r *schemaRun) expected(i int, want ...any) bool {
	if r.done() {
		return false
	}
	got := clipTo(r.raw(i), 40)
	if r.kind(i)&(schemaObject|schemaArray) != 0 {
		got = "an " + r.kind(i).String()
	}
	return r.fail(i, "expected %s, got %s", strings.TrimSpace(fmt.Sprintln(want...)), got)
}

func (e *schemaEnum) String() string {
	if len(e.values) == 1 {
		return clipTo(e.text, 200)
	}
	return "one of [" + clipTo(e.text, 200) + "]"
}

func (b *schemaBound) String() string { return b.relation + " " + clipTo(b.text, 40) }

func (r *schemaRun) check(s *schema, i int) bool {
	if r.work--; r.depth >= schemaMaxDepth {
		r.work = -1
	}
	kind := r.kind(i)
	if r.work < 0 || s.types&kind == 0 {
		return r.expected(i, s.types)
	}
	r.depth++
	if r.document.dynamic {
		r.scope = append(r.scope, s.resource)
	}
	first, ok := len(r.evaluated), true
	if s.schemaLogic != &schemaNoLogic {
		ok = r.checkLogic(s, i)
	} else {
		ok = r.checkPlain(s, i)
	}
	if !ok && !r.loud {
		r.evaluated = r.evaluated[:first]
	}
	if r.document.dynamic {
		r.scope = r.scope[:len(r.scope)-1]
	}
	r.depth--
	return ok
}

// try checks without recording problems.
func (r *schemaRun) try(s *schema, i int) bool {
	loud := r.loud
	r.loud = false
	ok := r.check(s, i)
	r.loud = loud
	return ok
}

// checkChild checks an element or member, and notes that it was evaluated.
func (r *schemaRun) checkChild(s *schema, i int) bool {
	first := len(r.evaluated)
	ok := r.check(s, i)
	if r.document.unevaluated {
		r.evaluated = append(r.evaluated[:first], i)
	}
	return ok
}

func (r *schemaRun) checkPlain(s *schema, i int) bool {
	if s.enums != nil && !r.checkEnums(s, i) {
		return false
	}
	switch r.kind(i) {
	case schemaObject:
		return r.checkObject(s, i)
	case schemaArray:
		return r.checkArray(s, i)
	case schemaString:
		return r.checkString(s, i)
	case schemaInteger, schemaFraction:
		if s.bounds != nil {
			n, small := r.small(i)
			return small && s.low <= n && n <= s.high || r.checkNumber(s, i)
		}
	}
	return true
}

// identity returns the canonical form of a value, valid until the next call.
func (r *schemaRun) identity(i int) []byte {
	r.scratch = r.canonical(r.scratch[:0], i)
	r.work -= int(r.tokens[i].next) - i + len(r.raw(i))/16
	return r.scratch
}

func (r *schemaRun) checkEnums(s *schema, i int) bool {
	for _, e := range s.enums {
		if e.kinds&r.kind(i) == 0 || r.work < 0 || !e.values[string(r.identity(i))] {
			return r.expected(i, e)
		}
	}
	return true
}

func (r *schemaRun) checkNumber(s *schema, i int) bool {
	n := schemaParseNumber(r.raw(i))
	r.work -= len(r.raw(i)) / 4
	for j := range s.bounds {
		b := &s.bounds[j]
		if !b.passes[n.compare(b.limit)+1] && (b.passes != [3]bool{} || !n.multipleOf(b.limit)) {
			return r.expected(i, b)
		}
	}
	return true
}

func (r *schemaRun) checkString(s *schema, i int) bool {
	n := len(r.raw(i)) - 2
	// A character takes from 1 to 12 bytes, which often settles its length.
	if s.pattern == nil && n <= int(s.length.max) && (n+11)/12 >= int(s.length.min) {
		return true
	}
	text := r.text(i)
	if !r.tokens[i].plain {
		r.work -= n / 4
		n = utf8.RuneCount(text)
	}
	if !r.checkCount(s.length, i, n, "characters") {
		return false
	}
	if s.pattern != nil {
		if r.work -= len(text); !s.pattern.Match(text) {
			return r.expected(i, "a match for", clipTo(s.pattern.source, 200))
		}
	}
	return true
}

func (r *schemaRun) checkCount(want schemaRange, i, n int, unit string) bool {
	if n < int(want.min) {
		return r.fail(i, "expected at least %d %s, got %d", want.min, unit, n)
	}
	return n <= int(want.max) || r.fail(i, "expected at most %d %s, got %d", want.max, unit, n)
}

func (r *schemaRun) checkArray(s *schema, i int) bool {
	n, ok := 0, true
	for v := range r.children(i) {
		if item := s.item(n); item != nil && !r.checkChild(item, v) {
			if ok = false; r.done() {
				return false
			}
		}
		n++
	}
	r.work -= n
	return r.checkCount(s.size, i, n, "items") && ok
}

// item returns the schema of an array's nth element, or nil.
func (s *schema) item(n int) *schema {
	if n < len(s.prefixItems) {
		return s.prefixItems[n]
	}
	return s.items
}

func (r *schemaRun) checkObject(s *schema, i int) bool {
	n, required, fills, at, ok := 0, 0, 0, -1, true
	for v := range r.children(i) {
		n++
		key, declared := r.text(v-1), false
		r.work -= 1 + len(key)/16
		if at = s.index.find(key, at); at >= 0 {
			p := &s.properties[at]
			if p.required {
				required++
			}
			if p.fill != nil {
				fills++
			}
			if declared = p.schema != nil; declared {
				ok = r.checkChild(p.schema, v) && ok
			}
		}
		if !declared || s.patterned != nil {
			ok = r.checkUndeclared(s, i, v, declared) && ok
		}
		if !ok && r.done() {
			break
		}
	}
	if fills < s.fills {
		r.unfilled = true
	}
	if required < s.required {
		return r.missing(s, i)
	}
	return ok && r.checkCount(s.members, i, n, "properties")
}

func (r *schemaRun) checkUndeclared(s *schema, object, v int, matched bool) bool {
	key, ok := r.text(v-1), true
	for _, p := range s.patterned {
		if r.work -= 1 + len(key); r.work < 0 {
			return false
		}
		if p.pattern.Match(key) {
			matched, ok = true, r.checkChild(p.schema, v) && ok
		}
	}
	if matched || s.additional == nil {
		return ok
	}
	if s.additional.types != 0 {
		return r.checkChild(s.additional, v)
	}
	if r.done() {
		return false
	}
	var valid []string
	for n, p := range s.properties {
		if p.schema != nil && p.schema.types != 0 {
			valid = append(valid, s.index.names[n])
		}
	}
	for _, p := range s.patterned {
		valid = append(valid, "/"+p.pattern.source+"/")
	}
	hint := " (valid keys: " + clipTo(strings.Join(valid, ", "), 400) + ")"
	if valid == nil {
		hint = " (no keys are allowed)"
	}
	if slices.ContainsFunc(r.problems, func(p string) bool { return strings.HasSuffix(p, hint) }) {
		hint = ""
	}
	return r.fail(object, "unknown key %q%s", clipTo(key, 40), hint)
}

// present reports which of the properties of s the object at i has.
func (r *schemaRun) present(s *schema, i int) []bool {
	has := make([]bool, len(s.properties))
	for v := range r.children(i) {
		if n := s.index.find(r.text(v-1), -1); n >= 0 {
			has[n] = true
		}
	}
	r.work -= len(has)/16 + r.count(i)
	return has
}

func (r *schemaRun) missing(s *schema, i int) bool {
	if r.done() {
		return false
	}
	for n, has := range r.present(s, i) {
		if p := s.properties[n]; p.required && !has {
			hint := ""
			if p.schema != nil && p.schema.admits != schemaAnyKind {
				hint = " (" + p.schema.admits.String() + ")"
			}
			r.fail(i, "missing required key %q%s", clipTo(s.index.names[n], 80), hint)
		}
	}
	return false
}
