package mcp

// This file reads struct tags, strictly: a constraint that is mistyped, or
// could never apply, is an error and not a rule that silently goes unenforced.

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
)

// schemaTags lists the tags that are schema keywords, in the order written.
var schemaTags = [...]struct {
	name  string
	on    schemaKind // the types that it applies to
	inner bool       // on a list, it applies to the items
	text  bool       // its value is text, not JSON
}{
	{"title", schemaAnyKind, false, true},
	{"description", schemaAnyKind, false, true},
	{"enum", schemaString | schemaNumeric | schemaBoolean, true, false},
	{"minimum", schemaNumeric, true, false},
	{"maximum", schemaNumeric, true, false},
	{"exclusiveMinimum", schemaNumeric, true, false},
	{"exclusiveMaximum", schemaNumeric, true, false},
	{"multipleOf", schemaNumeric, true, false},
	{"minLength", schemaString, true, false},
	{"maxLength", schemaString, true, false},
	{"pattern", schemaString, true, true},
	{"format", schemaString | schemaNumeric, true, true},
	{"minItems", schemaArray, false, false},
	{"maxItems", schemaArray, false, false},
	{"uniqueItems", schemaArray, false, false},
	{"default", schemaAnyKind, false, false},
	{"x-mcp-header", schemaString | schemaInteger | schemaBoolean, false, true},
}

// readTag checks the syntax of the whole tag and reads its json key.
func (f *schemaField) readTag() error {
	var keys []string
	for rest := strings.TrimLeft(string(f.Tag), " "); rest != ""; {
		key, after, _ := strings.Cut(rest, ":")
		value, err := strconv.QuotedPrefix(after)
		if err != nil || value[0] != '"' || key == "" || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r == '"' || r == ',' || r == ';' }) {
			return fmt.Errorf(`malformed tag at %#q: write key:"value" between spaces, and double each backslash`, clipTo(rest, 60))
		}
		if slices.Contains(keys, key) {
			return fmt.Errorf("tag %s is repeated", key)
		}
		for _, tag := range &schemaTags {
			if key != tag.name && strings.EqualFold(strings.ReplaceAll(key, "_", ""), tag.name) {
				return fmt.Errorf("tag %s should be spelt %s", key, tag.name)
			}
		}
		keys, rest = append(keys, key), strings.TrimLeft(after[len(value):], " ")
	}
	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	if strings.ContainsFunc(name, func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	}) {
		return fmt.Errorf("encoding/json ignores the name %q", name)
	}
	f.name, f.named = name, name != ""
	for option := range strings.SplitSeq(options, ",") {
		meant := strings.ToLower(strings.TrimSpace(option))
		switch meant {
		case "omitempty":
			f.omitEmpty = true
		case "omitzero":
			f.omitZero = true
		case "string":
			f.quoted = true
		default:
			continue
		}
		if option != meant {
			return fmt.Errorf("json option %q should be spelt %q", option, meant)
		}
	}
	return nil
}

// keywords returns the schema keywords of a field's tags as two objects: those
// for the field itself, and those for the innermost items of a list.
func (f *schemaField) keywords() (outer, inner []byte, err error) {
	p := f.plan.pointee()
	item := p
	for n := 0; item.form == schemaFormList && n < schemaMaxNesting; n++ {
		item = item.elem.pointee()
	}
	for _, tag := range &schemaTags {
		text, ok := f.Tag.Lookup(tag.name)
		if !ok {
			continue
		}
		target, kinds := &outer, p.kinds()
		if tag.inner && item != p {
			target, kinds = &inner, item.kinds()
		}
		if f.quoted {
			kinds = schemaString
		}
		if kinds&tag.on == 0 || kinds == schemaNumeric && tag.on&schemaFraction == 0 {
			return nil, nil, fmt.Errorf("tag %s does not apply to %v", tag.name, f.Type)
		}
		var value []byte
		switch {
		case tag.text:
			value = jsonQuote(text)
		case tag.name == "enum":
			value, err = schemaTagList(text, kinds)
		case tag.name == "default" && p.form == schemaFormList && !strings.HasPrefix(text, "["):
			value, err = schemaTagList(text, item.kinds())
		case tag.name == "default":
			value, err = schemaTagValue(text, kinds)
		default:
			value, err = schemaTagValue(text, schemaNumeric|schemaBoolean)
		}
		if err != nil {
			return nil, nil, fmt.Errorf("tag %s: %w", tag.name, err)
		}
		*target = jsonSet(*target, tag.name, value)
	}
	return outer, inner, nil
}

// schemaTagValue reads a tag's text as a value of one of the given types.
func schemaTagValue(text string, kinds schemaKind) ([]byte, error) {
	var t schemaTape
	value, err := jsonCheck([]byte(text), schemaMaxNesting, nil)
	if kinds != schemaString && err == nil && t.load(value) == nil && t.kind(0)&kinds != 0 {
		return schemaCompact(value), nil
	}
	if kinds&schemaString == 0 {
		return nil, fmt.Errorf("expected %v, got %q", kinds, text)
	}
	return jsonQuote(text), nil
}

// schemaTagList reads values between commas, or a JSON array of them.
func schemaTagList(text string, kinds schemaKind) ([]byte, error) {
	var t schemaTape
	if list, err := schemaTagValue(text, schemaArray); err == nil && t.load(list) == nil {
		for v := range t.children(0) {
			if t.kind(v)&kinds == 0 {
				return nil, fmt.Errorf("expected %v, got %s", kinds, t.raw(v))
			}
		}
		return list, nil
	}
	list := []byte{'['}
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part == "" {
			return nil, errors.New("a value is empty; write the list as a JSON array if that is meant")
		}
		value, err := schemaTagValue(part, kinds)
		if err != nil {
			return nil, err
		}
		list = append(jsonAppendComma(list), value...)
	}
	return append(list, ']'), nil
}
