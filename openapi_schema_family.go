package mcp

// This file finds what else a value of a schema may be: one of its alternatives,
// or a subtype. A subtype is a component that includes the schema with allOf, or
// that its Discriminator Object names. One property of the value, the
// discriminator, holds a tag that says which it is.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// An openapiFamily is a shape's alternatives or subtypes.
type openapiFamily struct {
	alternatives  []*openapiNode
	discriminator string                    // the name of the property
	tags          map[*openapiNode][]string // by component, where a mapping gives them
	subtypes      []string                  // their tags
	properties    []*openapiNode            // those that only subtypes have
	size          int                       // about what those two take to write
}

// openapiNoFamily is that of most shapes. It is never changed.
var openapiNoFamily openapiFamily

func (s *openapiShape) alternatives() []*openapiNode { return s.family().alternatives }

func (s *openapiShape) family() *openapiFamily {
	if s.knownFamily != nil {
		return s.knownFamily
	}
	if s.union == nil && s.discriminator == nil {
		return &openapiNoFamily
	}
	family := &openapiFamily{}
	s.knownFamily = family
	// A subtype inherits its parent's list of subtypes, and is then among them.
	if s.union != nil && !openapiReach(s.union)[s] {
		family.alternatives = s.union
	}
	if s.discriminator == nil {
		return family
	}

	// Swagger 2.0 has the name in place of the object.
	family.discriminator = cmp.Or(s.discriminator.get("propertyName"), s.discriminator).text()
	switch {
	case s.origin == nil:
	case family.alternatives != nil:
		family.readMapping(s.discriminator)
	case s.union == nil:
		family.readSubtypes(s)
	}
	return family
}

// openapiReach returns the shapes that a union leads to, through any number of
// others. The heirs of a schema share its union, and so share the answer. A
// union is known by its first branch.
func openapiReach(union []*openapiNode) map[*openapiShape]bool {
	f := union[0].file
	if reached := f.reach[union[0]]; reached != nil {
		return reached
	}
	reached := map[*openapiShape]bool{}
	queued := map[*openapiNode]bool{union[0]: true}
	for queue := slices.Clone(union); len(queue) > 0; queue = queue[1:] {
		f.spend(32)
		next := queue[0].convert().openapiShape
		reached[next] = true
		if next.union != nil && !queued[next.union[0]] {
			queued[next.union[0]] = true
			queue = append(queue, next.union...)
		}
	}
	f.reach[union[0]] = reached
	return reached
}

// components returns the named schemas of the document.
func (im *openapiImport) components() *openapiNode {
	return cmp.Or(im.document.get("components").get("schemas"), im.document.get("definitions"))
}

// heirsOf returns the components that include n with allOf.
func (im *openapiImport) heirsOf(n *openapiNode) []*openapiNode {
	if im.heirs == nil {
		im.heirs = map[*openapiNode][]*openapiNode{}
		for _, component := range im.components().all() {
			for _, part := range component.get("allOf").all() {
				if parent, _ := part.get("$ref").target(); parent != nil {
					im.heirs[parent] = append(im.heirs[parent], component)
				}
			}
		}
	}
	return im.heirs[n]
}

// readMapping records the tags that a Discriminator Object gives, and returns
// the schemas that it names. One that cannot be found is passed over.
func (family *openapiFamily) readMapping(n *openapiNode) (mapped []*openapiNode) {
	find := func(value *openapiNode) *openapiNode {
		if named := n.file.components().get(value.text()); named != nil {
			return named
		}
		target, _ := value.target()
		return target
	}
	family.tags = map[*openapiNode][]string{}
	for _, value := range n.get("mapping").all() {
		if target := find(value); target != nil {
			family.tags[target] = append(family.tags[target], value.key)
			mapped = append(mapped, target)
		}
	}
	if target := find(n.get("defaultMapping")); target != nil {
		family.tags[target] = append(family.tags[target], "anything else")
		mapped = append(mapped, target)
	}
	return mapped
}

// tagOf returns the values of the discriminator that stand for a component.
func (family *openapiFamily) tagOf(n *openapiNode) string {
	tag := cmp.Or(strings.Join(family.tags[n], " or "), n.get("x-ms-discriminator-value").text(), n.key)
	n.file.spend(len(tag))
	return tag
}

// readSubtypes gathers the properties that parent lacks and its subtypes, at any
// depth, have.
func (family *openapiFamily) readSubtypes(parent *openapiShape) {
	f := parent.origin.file
	queue := slices.Clone(f.heirsOf(parent.origin))
	if parent.origin.get("discriminator") != nil {
		queue = append(family.readMapping(parent.discriminator), queue...)
	} else if queue != nil {
		family.readMapping(parent.discriminator) // for its tags: as an heir's it includes the siblings
	}

	f.spend(parent.size())
	inherited := map[string]bool{}
	for _, p := range parent.properties {
		inherited[p.key] = true
	}

	var properties []*openapiNode
	owners := map[string][]string{} // tags by property
	seen := map[*openapiNode]bool{}
	for ; len(queue) > 0; queue = queue[1:] {
		n := queue[0]
		if seen[n] {
			continue
		}
		seen[n] = true
		subtype := n.convert()
		f.spend(openapiPartBytes + subtype.size())
		queue = append(queue, f.heirsOf(n)...)
		tag := family.tagOf(n)
		family.subtypes = append(family.subtypes, tag)
		family.size += len(tag) + 2
		for _, p := range subtype.properties {
			if inherited[p.key] {
				continue
			}
			f.spend(len(tag))
			owners[p.key] = append(owners[p.key], tag)
			if !seen[p] {
				seen[p] = true
				properties = append(properties, p)
			}
		}
	}

	for _, p := range f.combine("anyOf", properties) {
		property := f.object(p.key)
		property.schema = p.convert().noted(fmt.Sprintf("when %s is %s", family.discriminator, strings.Join(owners[p.key], " or ")))
		f.spend(len(property.schema.description))
		family.properties = append(family.properties, property)
		family.size += len(p.key) + 24
	}
}

// explain returns the schema of a property, with the tags if it is the
// discriminator.
func (family *openapiFamily) explain(key string, s *openapiSchema) *openapiSchema {
	if key != family.discriminator || family.subtypes == nil || s.keyword("enum") != nil {
		return s
	}
	return s.noted("the subtypes are " + strings.Join(family.subtypes, ", "))
}

// alternative returns the schema of one alternative of parent, with its tag.
func (family *openapiFamily) alternative(parent *openapiShape, branch *openapiNode) *openapiSchema {
	s := branch.convert()
	if family.discriminator != "" {
		if component, _ := branch.get("$ref").target(); component != nil {
			s = s.noted(fmt.Sprintf("when %s is %s", family.discriminator, family.tagOf(component)))
		}
	}
	// An alternative that forbids other properties would forbid its parent's.
	if len(parent.properties) > 0 && s.extra.is("false") {
		s.family() // which the copy shares, since only s can be found among its alternatives
		opened, shape := *s, *s.openapiShape
		shape.extra = nil
		shape.name = ""
		opened.openapiShape = &shape
		return &opened
	}
	return s
}

// noted returns s with a remark at the end of its description.
func (s *openapiSchema) noted(remark string) *openapiSchema {
	noted := *s
	noted.description = strings.TrimSpace(cmp.Or(s.description, s.title) + " (" + remark + ")")
	return &noted
}
