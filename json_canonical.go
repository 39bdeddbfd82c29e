package mcp

// This file writes a JSON value in one canonical form: exactly as encoding/json
// would after decoding it into an interface, with numbers kept as they are.
// Doing that by decoding would take up to seventy times the value's size.

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"unicode/utf8"
)

// jsonAppendCanonical appends a checked value with no space, its keys in order,
// only the last of a repeated key, and every string spelt in one way.
func jsonAppendCanonical(dst, value []byte) []byte {
	var c canonicalWriter
	if c.index(value) != nil {
		return append(dst, value...) // it is too large to be any call's arguments
	}

	// Escapes for HTML are what can make the result longer.
	size := len(value)
	for _, b := range []byte("<>&") {
		size += bytes.Count(value, []byte{b}) * len(`u003c`)
	}
	c.out = slices.Grow(dst, size+1)
	c.write(0)
	return c.out
}

type canonicalWriter struct {
	schemaTape
	out     []byte
	members []canonicalMember // a stack, of the objects that are being written
}

type canonicalMember struct {
	key   []byte
	value int
}

func (c *canonicalWriter) write(i int) {
	switch c.kind(i) {
	case schemaObject:
		c.writeObject(i)
	case schemaArray:
		c.out = append(c.out, '[')
		for v := range c.children(i) {
			c.out = jsonAppendComma(c.out)
			c.write(v)
		}
		c.out = append(c.out, ']')
	case schemaString:
		c.writeText(c.text(i))
	default:
		c.out = append(c.out, c.raw(i)...)
	}
}

func (c *canonicalWriter) writeObject(object int) {
	first := len(c.members)
	c.members = slices.Grow(c.members, c.count(object))
	for v := range c.children(object) {
		c.members = append(c.members, canonicalMember{c.text(v - 1), v})
	}

	// The last of a repeated key is sorted first, and so is the one kept.
	members := c.members[first:]
	slices.SortFunc(members, func(a, b canonicalMember) int {
		return cmp.Or(bytes.Compare(a.key, b.key), cmp.Compare(b.value, a.value))
	})
	members = slices.CompactFunc(members, func(a, b canonicalMember) bool { return bytes.Equal(a.key, b.key) })

	c.out = append(c.out, '{')
	for _, m := range members {
		c.out = jsonAppendComma(c.out)
		c.writeText(m.key)
		c.out = append(c.out, ':')
		c.write(m.value)
	}
	c.out = append(c.out, '}')
	c.members = c.members[:first]
}

// writeText leaves the spelling to encoding/json, a piece at a time.
func (c *canonicalWriter) writeText(text []byte) {
	c.out = append(c.out, '"')
	if jsonPlain(text, 0) == len(text) && !bytes.ContainsAny(text, "<>&") {
		c.out = append(c.out, text...)
		text = nil
	}
	for len(text) > 0 {
		n := min(len(text), 4<<10)
		for n < len(text) && !utf8.RuneStart(text[n]) {
			n++
		}
		quoted, _ := json.Marshal(string(text[:n])) // a string cannot fail
		c.out = append(c.out, quoted[1:len(quoted)-1]...)
		text = text[n:]
	}
	c.out = append(c.out, '"')
}
