package mcp

// This file tests what is said to hosts and about them.

import (
	"fmt"
	"reflect"
	"slices"
	"strings"
	"testing"
)

func TestSchemaWarnsOfWhatHostsTripOver(t *testing.T) {
	for text, want := range map[string][]string{ // the start of each warning
		string(schemaTestDecoder(t, reflect.TypeFor[schemaTestOrder](), "", schemaOptions{}).published):          nil,
		`{"properties":{"const":{"$ref":"#"},"t":{"type":"string","format":"date-time"}},"default":{"const":1}}`: nil,
		`{"oneOf":[{"required":["id"]}]}`:             {"oneOf: some hosts refuse or ignore"},
		`{"properties":{"a":true,"b":{},"c":{}}}`:     {"properties.a: some hosts refuse true", "properties.b: some hosts skip"},
		`{"properties":{"a":{"type":["array"]}}}`:     {"properties.a: some hosts refuse an array"},
		`{` + schemaTestDraft7 + `"type":"object"}`:   {"$schema: "},
		`{"$defs":{"a":{"enum":[1],"format":"uri"}}}`: {"$defs.a.enum: ", "$defs.a.format: "},
	} {
		if got := schemaWarnings([]byte(text)); !slices.EqualFunc(got, want, strings.HasPrefix) {
			t.Errorf("%s:\n got %q\nwant %q", text, got, want)
		}
	}
}

func TestSchemaPortableMovesConstraintsIntoWords(t *testing.T) {
	for text, want := range map[string]string{
		`{` + schemaTestDraft7 + `"items":[{"const":"a"}],"additionalItems":false}`: `{"items":false,"prefixItems":[{"enum":["a"]}]}`,
		`{"properties":{"format":{"description":"Size.","exclusiveMinimum":0,"exclusiveMaximum":9,"enum":[1,2]}}}`: `{"properties":{"format":` +
			`{"description":"Size. Must be greater than 0. Must be less than 9. Must be one of [1,2]."}}}`,
		`{"format":"uri","default":{"const":1},"not":{"const":1}}`: `{"default":{"const":1},"not":{"const":1},"description":"Format: \"uri\"."}`,
		`{"oneOf":[{"const":1},{"const":2}]}`:                      `{"anyOf":[{"description":"Must be 1."},{"description":"Must be 2."}]}`,
	} {
		if got := schemaPortable([]byte(text)); string(got) != want {
			t.Errorf("%s:\n got %s\nwant %s", text, got, want)
		}
	}
}

func TestSchemaHeadersFollowTheSpecification(t *testing.T) {
	got, err := schemaHeaders([]byte(` {"properties":{"x-mcp-header":{"default":{"x-mcp-header":1}},"a":{"type":"string","x-mcp-header":"A"},
		"b":{"properties":{"c":{"type":["integer","null"],"x-mcp-header":"B-c"}}}}}`))
	if want := "[{A [a]} {B-c [b c]}]"; err != nil || fmt.Sprint(got) != want {
		t.Errorf("got %v, %v; want %s", got, err, want)
	}
	const good = `{"type":"boolean","x-mcp-header":"A"}`
	for property, want := range map[string]string{
		`{"type":"string","x-mcp-header":""}`:         "not a valid header name",
		`{"type":"string","x-mcp-header":"a b"}`:      "not a valid header name",
		`{"type":"string","x-mcp-header":"a\r"}`:      "not a valid header name",
		`{"type":"string","x-mcp-header":"a:"}`:       "not a valid header name",
		`{"type":"string","x-mcp-header":"é"}`:        "not a valid header name",
		`{"type":"string","x-mcp-header":true}`:       "not a valid header name",
		`{"type":"number","x-mcp-header":"A"}`:        "string, integer or boolean",
		`{"x-mcp-header":"A"}`:                        "string, integer or boolean",
		good + `,"q":{"x-mcp-header":"a"}`:            `properties.q.x-mcp-header: "a" is used twice`,
		`{"items":{"properties":{"a":` + good + `}}}`: "through properties alone",
		`{"anyOf":[` + good + `]}`:                    "through properties alone",
		`{"$defs":{"a":` + good + `}}`:                "through properties alone",
		good + `,`:                                    "invalid JSON",
	} {
		_, err := schemaHeaders([]byte(`{"properties":{"p":` + property + `}}`))
		schemaTestWantError(t, property, err, want)
	}
	_, err = schemaHeaders([]byte(good))
	schemaTestWantError(t, "the root", err, "through properties alone")
}
