package mcp

// This file writes one value outside JSON, in a style of the Parameter Object
// (OpenAPI 3.2, "Style Examples") or a collectionFormat of Swagger 2.0.

import (
	"bytes"
	"math/big"
	"slices"
	"strconv"
	"strings"
)

// openapiText returns a value as it is written outside JSON: a string bare, a
// number in plain digits, and an array or an object as JSON.
func openapiText(value []byte) string {
	if jsonIs(value, '"') || jsonAbsent(value) {
		return jsonString(value)
	}
	if jsonIsNumber(value) && bytes.ContainsAny(value, ".eE") && len(value) < 400 {
		if point := schemaParseNumber(value).point; -400 < point && point < 400 {
			if r, ok := new(big.Rat).SetString(string(value)); ok {
				digits, _ := r.FloatPrec()
				return r.FloatString(digits)
			}
		}
	}
	return string(schemaCompact(value))
}

// openapiItems returns the elements of an array, or else the value, without nulls.
func openapiItems(value []byte) [][]byte {
	items := [][]byte{value}
	if jsonIs(value, '[') {
		items = slices.Collect(jsonElements(value))
	}
	return slices.DeleteFunc(items, jsonAbsent)
}

func (a *openapiArgument) escape(text string) string {
	if a.verbatim {
		return text
	}
	if !a.reserved {
		return uriEscape(text, false)
	}
	// Reserved characters pass, but not one that would end the value or change
	// its meaning.
	special := "&;#+[]"
	if a.in == "path" {
		special = "/?#[]"
	}
	text = uriEscape(text, true)
	for _, c := range strings.Split(special, "") {
		text = strings.ReplaceAll(text, c, uriEscape(c, false))
	}
	return text
}

// An openapiPair is a key and a value, both escaped.
type openapiPair struct{ key, value string }

func openapiJoinPairs(pairs []openapiPair) (texts []string) {
	for _, pair := range pairs {
		texts = append(texts, pair.key+"="+pair.value)
	}
	return texts
}

// pairs writes a value in the style of a, as far as all styles agree.
func (a *openapiArgument) pairs(value []byte) (pairs []openapiPair) {
	if value == nil || (jsonAbsent(value) && !a.sendsNull) {
		return nil
	}
	if openapiIsJSON(a.firstType()) {
		value = jsonQuote(string(schemaCompact(value)))
	}
	name := a.key
	if !a.verbatim {
		name = uriEscape(name, false)
	}

	switch {
	case a.style == "deepObject":
		return a.nest(nil, name, value)
	case a.explode && jsonIs(value, '{'):
		for key, member := range jsonMembers(value) {
			name := strings.ReplaceAll(a.escape(string(key)), "=", "%3D")
			for _, item := range openapiItems(member) {
				pairs = append(pairs, openapiPair{name, a.item(item, 1)})
			}
		}
	case a.explode:
		for _, item := range openapiItems(value) {
			pairs = append(pairs, openapiPair{name, a.item(item, 1)})
		}
	default:
		if items := a.items(value, 0); items != nil {
			pairs = append(pairs, openapiPair{name, strings.Join(items, a.separator(0))})
		}
	}
	return pairs
}

// items returns the elements of an array that lies within depth others, the
// keys and values of an object in turn, or else the value.
func (a *openapiArgument) items(value []byte, depth int) (items []string) {
	if !jsonIs(value, '{') {
		for _, item := range openapiItems(value) {
			items = append(items, a.item(item, depth+1))
		}
	}
	for key, member := range jsonMembers(value) {
		if !jsonAbsent(member) {
			items = append(items, a.escape(string(key)), a.item(member, depth+1))
		}
	}
	return items
}

func (a *openapiArgument) item(value []byte, depth int) string {
	if jsonIs(value, '[') && depth < len(a.separators) {
		return strings.Join(a.items(value, depth), a.separator(depth))
	}
	return a.escape(openapiText(value))
}

func (a *openapiArgument) separator(depth int) string {
	if depth >= len(a.separators) || a.separators[depth] == ',' {
		return ","
	}
	return a.escape(a.separators[depth : depth+1])
}

// nest writes the deepObject style. OpenAPI defines one level; deeper ones
// follow the custom of a[b][0]=c.
func (a *openapiArgument) nest(pairs []openapiPair, name string, value []byte) []openapiPair {
	below := func(key string) string {
		if a.verbatim {
			return name + "[" + key + "]"
		}
		return name + uriEscape("["+key+"]", false)
	}
	switch {
	case jsonIs(value, '{'):
		for key, member := range jsonMembers(value) {
			pairs = a.nest(pairs, below(string(key)), member)
		}
	case jsonIs(value, '['):
		for i, item := range openapiItems(value) {
			pairs = a.nest(pairs, below(strconv.Itoa(i)), item)
		}
	case !jsonAbsent(value):
		pairs = append(pairs, openapiPair{name, a.escape(openapiText(value))})
	}
	return pairs
}

// joined writes a value as one text, in a style of a path or a header.
func (a *openapiArgument) joined(value []byte) string {
	lead, between := "", ","
	switch a.style {
	case "label":
		lead, between = ".", "."
	case "matrix":
		lead, between = ";", ";"
	}
	keyed := a.explode && jsonIs(value, '{') && !openapiIsJSON(a.contentType)
	var texts []string
	for _, pair := range a.pairs(value) {
		switch {
		case a.style == "matrix":
			texts = append(texts, strings.TrimSuffix(pair.key+"="+pair.value, "="))
		case keyed:
			texts = append(texts, pair.key+"="+pair.value)
		default:
			texts = append(texts, pair.value)
		}
	}
	if texts == nil {
		return ""
	}
	return lead + strings.Join(texts, between)
}

const openapiRepetitive = "would grow more than 32 times, since each of its values is sent with all the names above it"

// openapiRepeatsTooMuch reports whether writing value as pairs would take far
// more than its own size: a long name above many short values.
func openapiRepeatsTooMuch(key string, value []byte) bool {
	room := 1<<20 + 32*int64(len(value))
	var walk func(names int, value []byte)
	walk = func(names int, value []byte) {
		room -= int64(names)
		for key, member := range jsonMembers(value) {
			walk(names+len(key), member)
		}
		for item := range jsonElements(value) {
			walk(names, item)
		}
	}
	walk(len(key), value)
	return room < 0
}
