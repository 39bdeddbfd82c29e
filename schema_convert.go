package mcp

// This file rewrites arguments as models send them into what the schema asks
// for: JSON inside a string is unwrapped, placeholders in optional properties
// are dropped, and defaults are filled in. It judges nothing; validation follows.

import (
	"errors"
	"slices"
)

// schemaMaxUnwraps is how many times JSON may be wrapped in strings.
const schemaMaxUnwraps = 4

// A schemaConverter writes the converted form of its run's value.
type schemaConverter struct {
	*schemaRun
	strict  bool // only fill defaults
	unwraps int
}

// convert appends the value at i, to which all of schemas apply.
func (c schemaConverter) convert(dst []byte, schemas []*schema, i int) []byte {
	kind := c.kind(i)
	if kind == schemaString && !c.strict && schemaAdmitted(schemas)&schemaString == 0 {
		return c.unwrap(dst, schemas, i)
	}
	if kind&(schemaObject|schemaArray) == 0 || len(schemas) == 0 || c.work < 0 {
		return append(dst, c.raw(i)...)
	}
	schemas = c.expand(schemas, i)
	if kind == schemaObject {
		return c.object(dst, schemas, i)
	}
	dst = append(dst, '[')
	var inner []*schema
	n := 0
	for v := range c.children(i) {
		inner = inner[:0]
		for _, s := range schemas {
			if item := s.item(n); item != nil {
				inner = append(inner, item)
			}
		}
		if c.work -= len(schemas); c.work < 0 {
			break
		}
		dst = c.convert(jsonAppendComma(dst), inner, v)
		n++
	}
	return append(dst, ']')
}

func schemaAdmitted(schemas []*schema) schemaKind {
	kinds := schemaAnyKind
	for _, s := range schemas {
		kinds &= s.admits
	}
	return kinds
}

// unwrap appends the JSON that the string at i holds, if its type is wanted,
// and otherwise the string.
func (c schemaConverter) unwrap(dst []byte, schemas []*schema, i int) []byte {
	inner := schemaConverter{schemaNewRun(), false, c.unwraps + 1}
	defer inner.release()
	value, err := jsonCheck(c.text(i), schemaMaxNesting, nil)
	if err != nil || c.unwraps == schemaMaxUnwraps || inner.start(schemas[0], value) != nil || inner.kind(0)&schemaAdmitted(schemas) == 0 {
		return append(dst, c.raw(i)...)
	}
	inner.work = c.work
	dst = inner.convert(dst, schemas, 0)
	c.work = inner.work
	return dst
}

// expand adds the schemas that apply through references, allOf, and the
// alternative of each union that the value matches or was meant for.
func (c schemaConverter) expand(schemas []*schema, i int) []*schema {
	schemas = slices.Clip(schemas)
	add := func(s *schema) {
		if c.work -= 1 + len(schemas)/16; s != nil && c.work >= 0 && !slices.Contains(schemas, s) {
			schemas = append(schemas, s)
		}
	}
	for n := 0; n < len(schemas); n++ {
		s := schemas[n]
		add(s.ref)
		for _, part := range s.allOf {
			add(part)
		}
		for _, union := range [...][]*schema{s.anyOf, s.oneOf} {
			if match := slices.IndexFunc(union, func(branch *schema) bool { return c.try(branch, i) }); match >= 0 {
				add(union[match])
			} else {
				add(c.meant(union, i))
			}
		}
	}
	return schemas
}

func (c schemaConverter) object(dst []byte, schemas []*schema, i int) []byte {
	dst = append(dst, '{')
	var inner []*schema
	var written map[string]bool // of the properties that have defaults
	for _, s := range schemas {
		if s.prepare(&c.work); s.fills > 0 && written == nil {
			written = map[string]bool{}
		}
	}
	for v := range c.children(i) {
		key := c.text(v - 1)
		var declared, required, filled bool
		inner = inner[:0]
		for _, s := range schemas {
			before := len(inner)
			if n := s.index.find(key, -1); n >= 0 {
				p := s.properties[n]
				required, filled = required || p.required, filled || p.fill != nil
				if p.schema != nil {
					inner, declared = append(inner, p.schema), true
				}
			}
			for _, p := range s.patterned {
				if c.work -= 1 + len(key); c.work >= 0 && p.pattern.Match(key) {
					inner = append(inner, p.schema)
				}
			}
			if len(inner) == before && s.additional != nil {
				inner = append(inner, s.additional)
			}
		}
		if c.work -= len(schemas); c.work < 0 {
			break
		}
		placeholder := c.kind(v) == schemaNull || string(c.raw(v)) == `""`
		if placeholder && declared && !required && !c.strict && schemaAdmitted(inner)&c.kind(v) == 0 {
			continue
		}
		if filled {
			written[string(key)] = true
		}
		dst = c.convert(append(append(jsonAppendComma(dst), c.raw(v-1)...), ':'), inner, v)
	}
	for _, s := range schemas {
		for n := 0; s.fills > 0 && n < len(s.properties); n++ {
			if name, fill := s.index.names[n], s.properties[n].fill; fill != nil && !written[name] {
				written[name] = true
				c.work -= len(name) + len(fill) // which bounds how far defaults can inflate a value
				dst = jsonAppendMember(dst, name, fill)
			}
		}
	}
	return append(dst, '}')
}

// prepareDefaults decides what fills each absent property. The converter
// prepares a schema when it first meets it, so this must precede sharing.
func (d *schemaDocument) prepareDefaults() error {
	work := schemaWorkFor(d.text)
	for _, s := range d.nodes {
		if s != nil {
			s.prepare(&work)
		}
	}
	if work < 0 {
		return errors.New("schema: its defaults loop or grow too large")
	}
	return nil
}

// prepare converts the defaults of the properties of s. One that its own
// schema refuses, as is common in API descriptions, fills nothing.
func (s *schema) prepare(work *int) {
	if s.prepared || !s.resource.document.defaults {
		return
	}
	s.prepared = true
	c := schemaConverter{schemaRun: schemaNewRun()}
	defer c.release()
	for n := range s.properties {
		p := &s.properties[n]
		source := p.schema
		for hops := 0; source != nil && source.fallback == nil && hops < 16; hops++ {
			if len(source.allOf) == 1 {
				source = source.allOf[0]
			} else {
				source = source.ref
			}
		}
		if source == nil || source.fallback == nil || *work < 0 || c.start(s, source.fallback) != nil {
			continue
		}
		c.work = *work - len(source.fallback)/16
		fill := c.convert(nil, []*schema{p.schema}, 0)
		if *work = c.work; *work < 0 || c.start(s, fill) != nil {
			continue
		}
		if c.work = *work; c.check(p.schema, 0) {
			p.fill = fill
			s.fills++
		}
		*work = c.work
	}
}
