package mcp

// This file reads the tags of struct fields. Ours are read strictly: a constraint
// that is mistyped, or could never apply, is an error and not a rule that silently
// goes unenforced. Those of other libraries are translated into ours, and what
// cannot be is a warning, since they were written for another reader.

import (
	"errors"
	"fmt"
	"maps"
	"reflect"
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
		badKey := key == "" || strings.ContainsFunc(key, func(r rune) bool { return r <= ' ' || r == '"' || r == ',' || r == ';' })
		if err != nil || value[0] != '"' || badKey {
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
		keys = append(keys, key)
		rest = strings.TrimLeft(after[len(value):], " ")
	}

	name, options, _ := strings.Cut(f.Tag.Get("json"), ",")
	illegal := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("!#$%&()*+-./:;<=>?@[]^_{|}~ ", r)
	}
	if strings.ContainsFunc(name, illegal) {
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
	p, item := f.plan.pointee(), f.plan.innermost()
	for _, tag := range &schemaTags {
		text, ok := f.Tag.Lookup(tag.name)
		if !ok {
			continue
		}
		target, kinds := &outer, p.kinds
		if tag.inner && item != p {
			target, kinds = &inner, item.kinds
		}
		if f.quoted {
			kinds = schemaString
		}
		floatForInteger := kinds == schemaNumeric && tag.on&schemaFraction == 0
		if kinds&tag.on == 0 || floatForInteger {
			return nil, nil, fmt.Errorf("tag %s does not apply to %v", tag.name, f.Type)
		}
		var value []byte
		switch {
		case tag.text:
			value = jsonQuote(text)
		case tag.name == "enum":
			value, err = schemaTagList(text, kinds)
		case tag.name == "default" && p.form == schemaFormList && !strings.HasPrefix(text, "["):
			value, err = schemaTagList(text, item.kinds)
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
		part = strings.TrimSpace(part)
		if part == "" {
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

// schemaForeignTags is what the jsonschema and jsonschema_description tags say.
type schemaForeignTags struct {
	description string
	required    bool
	options     map[string][]string // by name, as enum may come many times
}

// schemaReadForeignTags reads three dialects. go-sdk's tag is a description, and
// cannot start with "word=". mcp-go's may have enum= among the words. invopop's
// is options between commas, where \, is a comma.
func schemaReadForeignTags(tag reflect.StructTag) (t schemaForeignTags) {
	text := strings.TrimSpace(tag.Get("jsonschema"))
	isOption := func(part string) bool {
		name, _, assigned := strings.Cut(strings.TrimSpace(part), "=")
		return assigned && !strings.ContainsFunc(name, unicode.IsSpace)
	}
	isFlag := func(part string) bool { return part == "required" || part == "nullable" || part == "-" }
	first, rest, _ := strings.Cut(text, ",")
	onlyOptions := isOption(text) || (isFlag(first) && (rest == "" || isOption(rest)))

	var words []string
	for part := range strings.SplitSeq(strings.ReplaceAll(text, `\,`, "\x00"), ",") {
		part = strings.ReplaceAll(strings.TrimSpace(part), "\x00", ",")
		name, value, _ := strings.Cut(part, "=")
		option := strings.HasPrefix(part, "enum=") || (onlyOptions && (isOption(part) || isFlag(part)))
		switch {
		case part == "":
		case !option:
			words = append(words, part)
		case name == "description": // words after it are the rest of its sentence
			words = []string{value}
		case part == "required":
			t.required = true
		default:
			if t.options == nil {
				t.options = map[string][]string{}
			}
			t.options[name] = append(t.options[name], value)
		}
	}

	t.description = strings.Join(words, ", ")
	if !onlyOptions && t.options == nil {
		t.description = text
	}
	// As in invopop, description= wins over this tag. As in mcp-go, this tag wins over words.
	explicit := onlyOptions && strings.Contains(text, "description=")
	if other := strings.TrimSpace(tag.Get("jsonschema_description")); other != "" && !explicit {
		t.description = other
	}
	return t
}

// adoptTags returns the schema of a field, having added to its tag those of other
// libraries' options that fit.
func (w *schemaWriter) adoptTags(f *schemaField, foreign schemaForeignTags, top bool) ([]byte, error) {
	ours, options := f.Tag, w.translate(f, foreign.options)
	for _, option := range options {
		f.Tag += " " + option
	}
	text, err := w.property(f, foreign.description, top)
	if err == nil || options == nil {
		return text, err
	}

	// Find the misfits one by one. The default comes last, so it gives way to a constraint.
	f.Tag = ours
	if text, err = w.property(f, foreign.description, top); err != nil {
		return nil, err
	}
	for _, option := range options {
		trial := *f
		trial.Tag += " " + option
		if fuller, err := w.property(&trial, foreign.description, top); err == nil {
			f.Tag, text = trial.Tag, fuller
		} else {
			name, _, _ := strings.Cut(string(option), ":")
			w.warn(f, name, err)
		}
	}
	return text, nil
}

// translate returns other libraries' options as our tags, and warns of those that
// we lack. A result takes no constraint from them, since breaking one would fail a
// call that has already had its effect.
func (w *schemaWriter) translate(f *schemaField, options map[string][]string) (tags []reflect.StructTag) {
	if f.Tag.Get("jsonschema_extras") != "" {
		w.warn(f, "extras", errors.New("jsonschema_extras is not supported"))
	}
	if options == nil {
		return nil
	}
	for _, tag := range &schemaTags {
		values := options[tag.name]
		if values == nil || tag.name == "x-mcp-header" {
			continue
		}
		delete(options, tag.name)
		if _, ours := f.Tag.Lookup(tag.name); ours || (w.output && tag.name != "title") {
			continue
		}
		text := values[len(values)-1]
		if tag.name == "enum" || (tag.name == "default" && f.plan.pointee().form == schemaFormList) {
			text = strings.Join(values, ",")
			if f.quoted || f.plan.innermost().kinds == schemaString { // a value may be empty or have a comma
				text = string(jsonOf(values))
			}
		}
		tags = append(tags, reflect.StructTag(tag.name+":"+strconv.Quote(text)))
	}
	for _, name := range slices.Sorted(maps.Keys(options)) {
		w.warn(f, name, errors.New("it is not supported"))
	}
	return tags
}

func (w *schemaWriter) warn(f *schemaField, option string, err error) {
	w.warnings = append(w.warnings, f.wrap(fmt.Errorf("jsonschema option %q is ignored: %w", option, err)).Error())
}
