package mcp

// This file checks a value against a compiled schema, and words what is wrong
// so that a model can correct its call.

import (
	"bytes"
	"cmp"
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
	filling  bool // a required property that has a default may be absent

	known      map[schemaVisit]bool // results of references
	remembered int                  // how much work those results stand for
	evaluated  []int32              // children of the current value, for the unevaluated keywords
	scope      []*schemaResource    // the dynamic scope
	scratch    []byte

	conversion schemaConversion
	rehearsing bool // decode only to find problems, keeping no list or map
}

type schemaVisit struct {
	schema *schema
	value  int
}

var schemaRuns = sync.Pool{New: func() any { return new(schemaRun) }}

func schemaNewRun() *schemaRun { return schemaRuns.Get().(*schemaRun) }

// release lets r be used again, unless a large value has made it large.
func (r *schemaRun) release() {
	if cap(r.tokens) <= 1<<16 && cap(r.scratch) <= 1<<16 {
		r.data, r.longestText, r.document, r.problems, r.known = nil, nil, nil, nil, nil
		schemaRuns.Put(r)
	}
}

// start readies r to apply s, or other schemas of its document, to value.
func (r *schemaRun) start(s *schema, value []byte) error {
	r.document = s.resource.document
	r.work = schemaWorkFor(value)
	r.problems = nil
	clear(r.known)
	r.loud, r.unfilled, r.filling, r.rehearsing = false, false, false, false
	r.evaluated = r.evaluated[:0]
	err := r.load(value)
	if r.document.unevaluated {
		r.evaluated = slices.Grow(r.evaluated, len(r.tokens))
	}
	return err
}

func schemaWorkFor(value []byte) int {
	return schemaBaseWork + schemaWorkPerByte*min(len(value), math.MaxInt/2/schemaWorkPerByte)
}

// validate reports how value, which has passed jsonCheck, fails to conform.
func (s *schema) validate(value []byte) error {
	r := schemaNewRun()
	defer r.release()
	return r.validate(s, value, false)
}

// validate starts r on value and returns its problems. If filling, a required
// property that has a default may be absent.
func (r *schemaRun) validate(s *schema, value []byte, filling bool) error {
	if err := r.start(s, value); err != nil {
		return err
	}
	r.loud, r.filling = true, filling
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
		r.work -= i / 16 // for finding the path
		if slices.Contains(r.problems, problem) {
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
	got := "an " + r.kind(i).String()
	if !r.tokens[i].container() {
		got = clipTo(r.raw(i), 40)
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

// check reports whether the value at i conforms to s.
func (r *schemaRun) check(s *schema, i int) bool {
	r.work--
	if r.depth >= schemaMaxDepth {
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
		r.evaluated = append(r.evaluated[:first], int32(i))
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
			surely := small && s.low <= n && n <= s.high
			return surely || r.checkNumber(s, i)
		}
	}
	return true
}

// identity returns the canonical form of a value, valid until the next call.
func (r *schemaRun) identity(i int) []byte {
	tokens, size := r.next(i)-i, len(r.raw(i))
	r.work -= tokens + size/16
	r.scratch = r.canonical(slices.Grow(r.scratch[:0], size+4*tokens), i)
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
		ok := b.passes[n.compare(b.limit)+1]
		if b.passes == [3]bool{} {
			ok = n.multipleOf(b.limit)
		}
		if !ok {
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
	if !r.tokens[i].plain() {
		r.work -= n / 4
		n = utf8.RuneCount(text)
	}
	if !r.checkCount(s.length, i, n, "characters") {
		return false
	}
	if s.pattern == nil {
		return true
	}
	r.work -= len(text)
	return s.pattern.Match(text) || r.expected(i, s.pattern)
}

func (r *schemaRun) checkCount(want schemaRange, i, n int, unit string) bool {
	switch {
	case n >= int(want.min) && n <= int(want.max):
		return true
	case r.done(): // spare the cost of wording it
		return false
	case n < int(want.min):
		return r.fail(i, "expected at least %d %s, got %d", want.min, unit, n)
	}
	return r.fail(i, "expected at most %d %s, got %d", want.max, unit, n)
}

// tooLong reports whether the array at i has more items than s allows.
func (r *schemaRun) tooLong(s *schema, i int) bool {
	if r.next(i)-i-1 <= int(s.size.max) {
		return false
	}
	n := r.count(i)
	r.work -= n / 16
	return n > int(s.size.max)
}

func (r *schemaRun) checkArray(s *schema, i int) bool {
	if r.tooLong(s, i) {
		return r.checkCount(s.size, i, r.count(i), "items")
	}
	n, ok := 0, true
	for v := range r.children(i) {
		if item := s.item(n); item != nil && !r.checkChild(item, v) {
			ok = false
			if r.done() {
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
	var n, required, fills int // members seen: all, required ones, and those with defaults
	at, ok := -1, true
	for v := range r.children(i) {
		n++
		key, declared := r.text(v-1), false
		r.work -= 1 + len(key)/16
		at = s.index.find(key, at)
		if at >= 0 {
			p := &s.properties[at]
			if p.required {
				required++
			}
			if p.fill != nil {
				fills++
			}
			declared = p.schema != nil
			if declared {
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
	if required < s.required && !r.checkRequired(s, i) {
		return false
	}
	return ok && r.checkCount(s.members, i, n, "properties")
}

// checkUndeclared applies patternProperties and additionalProperties to the member at v.
func (r *schemaRun) checkUndeclared(s *schema, object, v int, matched bool) bool {
	key, ok := r.text(v-1), true
	for _, p := range s.patterned {
		r.work -= 1 + len(key)
		if r.work < 0 {
			return false
		}
		if p.pattern.Match(key) {
			matched = true
			ok = r.checkChild(p.schema, v) && ok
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

	// Name the valid keys, once for all the unknown ones.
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

// checkRequired looks into an object that lacks some required property of s.
func (r *schemaRun) checkRequired(s *schema, i int) bool {
	if r.done() && !r.filling {
		return false
	}
	ok, members := true, r.count(i)
	r.work -= len(s.properties) / 16
	for n, p := range s.properties {
		if !p.required || (r.filling && p.fill != nil) {
			continue
		}
		r.work -= members / 4
		if r.work >= 0 && r.member(i, s.index.names[n]) != 0 {
			continue
		}
		if r.done() {
			return false
		}
		hint := ""
		if p.schema != nil && p.schema.admits != schemaAnyKind {
			hint = " (" + p.schema.admits.String() + ")"
		}
		ok = r.fail(i, "missing required key %q%s", clipTo(s.index.names[n], 80), hint)
	}
	return ok
}

// checkLogic applies every keyword of a schema that is not plain.
func (r *schemaRun) checkLogic(s *schema, i int) bool {
	first := len(r.evaluated)
	ok := r.checkPlain(s, i)
	if s.ref != nil && (ok || !r.done()) {
		ok = r.checkRef(s.ref, i) && ok
	}
	for _, part := range s.allOf {
		if ok || !r.done() {
			ok = r.check(part, i) && ok
		}
	}
	ok = ok &&
		(s.dynamicRef == nil || r.check(r.dynamicTarget(s), i)) &&
		(s.anyOf == nil || r.checkUnion(s.anyOf, i, false)) &&
		(s.oneOf == nil || r.checkUnion(s.oneOf, i, true)) &&
		(s.not == nil || !r.try(s.not, i) || r.expected(i, `a value that "not" does not exclude`)) &&
		(s.when == nil || r.checkCondition(s, i))
	switch r.kind(i) {
	case schemaArray:
		ok = ok && (!s.unique || r.checkUnique(i)) && (s.contains == nil || r.checkContains(s, i)) &&
			(s.restItems == nil || r.checkRest(s.restItems, i, first))
	case schemaObject:
		ok = ok && r.checkKeys(s, i) && (s.restFields == nil || r.checkRest(s.restFields, i, first))
	}
	return ok
}

// checkRef remembers costly results, since the alternatives of a recursive
// union would otherwise visit a value once for every path to it.
func (r *schemaRun) checkRef(target *schema, i int) bool {
	if r.document.dynamic || r.next(i) == i+1 {
		return r.check(target, i)
	}
	visit := schemaVisit{target, i}
	// A known result will do unless the problems or the evaluated children are wanted.
	if ok, known := r.known[visit]; known {
		wantsMore := (ok && r.document.unevaluated) || (!ok && r.loud)
		if !wantsMore {
			return ok
		}
	}
	work, remembered := r.work, r.remembered
	ok := r.check(target, i)

	// A cheap result is not worth the memory. Once many are kept, neither is one
	// that is costly only for the results within it, as in [[[[...]]]].
	cost := work - r.work
	ownCost := cost - (r.remembered - remembered)
	roomy := len(r.known) < 256+len(r.data)/128
	if ownCost > 64 || (cost > 64 && roomy) {
		r.remembered += ownCost
		if r.known == nil {
			r.known = map[schemaVisit]bool{}
		}
		r.known[visit] = ok
	}
	return ok
}

func (r *schemaRun) dynamicTarget(s *schema) *schema {
	if s.dynamicAnchor != "" {
		for _, resource := range r.scope {
			r.work--
			if target := resource.dynamic[s.dynamicAnchor]; target != nil {
				return target
			}
		}
	}
	return s.dynamicRef
}

func (r *schemaRun) checkCondition(s *schema, i int) bool {
	next := s.els
	if r.try(s.when, i) {
		next = s.then
	}
	return next == nil || r.check(next, i)
}

func (r *schemaRun) checkUnion(union []*schema, i int, exclusive bool) bool {
	matches := 0
	for _, branch := range union {
		if r.try(branch, i) {
			matches++
			if !exclusive && !r.document.unevaluated {
				break
			}
		}
	}
	switch {
	case matches > 1 && exclusive:
		return r.fail(i, "expected exactly one alternative to match, but %d do", matches)
	case matches > 0 || r.done():
		return matches > 0
	}
	if meant := r.meant(union, i); meant != nil {
		return r.check(meant, i)
	}
	var wanted []string
	for _, branch := range union[:min(len(union), 50)] {
		if text := branch.summary(); !slices.Contains(wanted, text) {
			wanted = append(wanted, text)
		}
	}
	return r.expected(i, "a match for one of", len(union), "alternatives ("+clipTo(strings.Join(wanted, " | "), 300)+")")
}

// resolved returns what s refers to, if it says nothing about keys or values itself.
func (s *schema) resolved() *schema {
	for n := 0; n < 16 && s.ref != nil && s.properties == nil && s.enums == nil; n++ {
		s = s.ref
	}
	return s
}

// summary tells s from the other alternatives of a union.
func (s *schema) summary() string {
	s = s.resolved()
	if s.enums != nil {
		return s.enums[0].String()
	}
	var keys []string
	for n, p := range s.properties {
		if p.schema != nil && p.schema.enums != nil && p.required {
			keys = append(keys, s.index.names[n]+"="+p.schema.enums[0].String())
		} else if p.required {
			keys = append(keys, s.index.names[n])
		}
	}
	if keys != nil {
		return "object with " + strings.Join(keys, ", ")
	}
	return s.admits.String()
}

// meant returns the one alternative that the value at i was evidently meant
// for, going by its type, then its tag, then its required keys; or else nil.
func (r *schemaRun) meant(union []*schema, i int) *schema {
	var best *schema
	top := 0
	for _, branch := range union {
		r.work--
		if branch.admits&r.kind(i) == 0 || r.work < 0 {
			continue
		}
		if score := r.resemblance(branch.resolved(), i); score > top {
			best, top = branch, score
		} else if score == top {
			best = nil
		}
	}
	return best
}

// resemblance scores a value of a type that s admits: 1, or 2 for an object with
// the right tags, or 3 if that also has the required keys.
func (r *schemaRun) resemblance(s *schema, i int) int {
	if r.kind(i) != schemaObject {
		return 1
	}
	required := 0
	for v := range r.children(i) {
		r.work--
		n := s.index.find(r.text(v-1), -1)
		if n < 0 {
			continue
		}
		p := s.properties[n]
		if p.required {
			required++
		}
		isTag := p.schema != nil && p.schema.resolved().enums != nil
		if isTag && !r.try(p.schema, v) {
			return 1
		}
	}
	if required < s.required {
		return 2
	}
	return 3
}

func (r *schemaRun) checkUnique(i int) bool {
	items := slices.Grow(r.hashed[:0], r.count(i))
	for v := range r.children(i) {
		items = append(items, schemaHash(v, r.identity(v)))
	}
	r.hashed = items
	slices.SortFunc(items, func(a, b schemaHashed) int { return cmp.Or(cmp.Compare(a.hash, b.hash), cmp.Compare(a.token, b.token)) })

	// Among items with one hash, find the earliest that repeats another.
	first, second := int32(0), int32(math.MaxInt32)
	for n, later := range items {
		for m := n - 1; m >= 0 && items[m].hash == later.hash && later.token < second; m-- {
			if r.equal(int(items[m].token), int(later.token)) {
				first, second = items[m].token, later.token
			}
		}
	}
	if first == 0 || r.done() {
		return first == 0
	}
	var positions []any
	n := 0
	for v := range r.children(i) {
		if v == int(first) || v == int(second) {
			positions = append(positions, n)
		}
		n++
	}
	return r.fail(i, "expected unique items, but items %d and %d are equal", positions...)
}

func (r *schemaRun) equal(i, j int) bool {
	return bytes.Equal(r.raw(i), r.raw(j)) || bytes.Equal(bytes.Clone(r.identity(i)), r.identity(j))
}

func (r *schemaRun) checkContains(s *schema, i int) bool {
	n := 0
	for v := range r.children(i) {
		first := len(r.evaluated)
		if r.try(s.contains, v) {
			n++
			r.evaluated = r.evaluated[:first]
			if r.document.unevaluated && s.items == nil { // else all are there already
				r.evaluated = append(r.evaluated, int32(v))
			}
		}
	}
	return r.checkCount(s.matches, i, n, `items that match "contains"`)
}

func (r *schemaRun) checkKeys(s *schema, i int) bool {
	if s.names != nil {
		for v := range r.children(i) {
			if !r.try(s.names, v-1) {
				r.fail(i, "key %q is not allowed", clipTo(r.text(v-1), 40))
				return r.check(s.names, v-1)
			}
		}
	}
	for _, d := range s.dependents {
		r.work -= r.count(i)
		if r.work < 0 || (r.member(i, d.key) != 0 && !r.check(d.schema, i)) {
			return r.fail(i, "key %q makes this necessary", d.key)
		}
	}
	return true
}

// checkRest applies rest to the children of i that are not in evaluated[first:].
func (r *schemaRun) checkRest(rest *schema, i, first int) bool {
	seen := r.evaluated[first:]
	slices.Sort(seen)
	r.work -= len(seen)
	for v := range r.children(i) {
		if _, evaluated := slices.BinarySearch(seen, int32(v)); evaluated {
			continue
		}
		if rest.types == 0 && r.kind(i) == schemaObject {
			return r.fail(i, "unknown key %q", clipTo(r.text(v-1), 40))
		}
		if !r.checkChild(rest, v) {
			return false
		}
	}
	return true
}
