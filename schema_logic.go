package mcp

// This file applies the keywords that combine schemas or relate the parts of a
// value to one another: references, unions, conditions and uniqueness.

import (
	"slices"
	"strings"
)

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
	if r.document.dynamic || int(r.tokens[i].next) == i+1 {
		return r.check(target, i)
	}
	visit := schemaVisit{target, i}
	// A known result will do unless the problems or the evaluated children are wanted.
	if ok, known := r.known[visit]; known && (ok && !r.document.unevaluated || !ok && !r.loud) {
		return ok
	}
	before := r.work
	ok := r.check(target, i)
	if before-r.work > 64 { // anything cheaper is not worth the memory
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
			if matches++; !exclusive && !r.document.unevaluated {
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
	if s = s.resolved(); s.enums != nil {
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
		if r.work--; branch.admits&r.kind(i) == 0 || r.work < 0 {
			continue
		}
		s, score := branch.resolved(), 1
		if r.kind(i) == schemaObject {
			tagged, required := true, 0
			for v := range r.children(i) {
				r.work--
				if n := s.index.find(r.text(v-1), -1); n >= 0 {
					p := s.properties[n]
					if p.required {
						required++
					}
					if p.schema != nil && p.schema.resolved().enums != nil && !r.try(p.schema, v) {
						tagged = false
					}
				}
			}
			if tagged {
				score = 2
			}
			if tagged && required == s.required {
				score = 3
			}
		}
		if score > top {
			best, top = branch, score
		} else if score == top {
			best = nil
		}
	}
	return best
}

func (r *schemaRun) checkUnique(i int) bool {
	seen := make(map[string]int, r.count(i))
	for v := range r.children(i) {
		id := r.identity(v)
		if n, repeated := seen[string(id)]; repeated {
			return r.fail(i, "expected unique items, but items %d and %d are equal", n, len(seen))
		}
		seen[string(id)] = len(seen)
	}
	return true
}

func (r *schemaRun) checkContains(s *schema, i int) bool {
	n := 0
	for v := range r.children(i) {
		if first := len(r.evaluated); r.try(s.contains, v) {
			if n++; r.document.unevaluated {
				r.evaluated = append(r.evaluated[:first], v)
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
		if r.work -= r.count(i); r.work < 0 || r.member(i, d.key) != 0 && !r.check(d.schema, i) {
			return r.fail(i, "key %q makes this necessary", d.key)
		}
	}
	return true
}

// checkRest applies rest to the children of i that are not in evaluated[first:].
func (r *schemaRun) checkRest(rest *schema, i, first int) bool {
	seen := slices.Clone(r.evaluated[first:])
	slices.Sort(seen)
	r.work -= len(seen)
	for v := range r.children(i) {
		if _, evaluated := slices.BinarySearch(seen, v); evaluated {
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
