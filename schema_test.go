package mcp

// This file tests the schemas that Go types and their tags give.

import (
	"encoding/json"
	"math/big"
	"net/netip"
	"reflect"
	"strings"
	"testing"
	"time"
)

type (
	schemaTestTree struct {
		Name string           `json:"name"`
		Kids []schemaTestTree `json:"kids,omitempty"`
	}
	schemaTestChain[T any] struct {
		Value T                   `json:"value"`
		Next  *schemaTestChain[T] `json:"next"`
	}
	schemaTestColor  string
	schemaTestPair   []int
	schemaTestBroken struct{}
	schemaTestLoop   *schemaTestLoop
	schemaTestBase   struct{ ID, Tie, Hidden int }
	SchemaTestExtra  struct {
		Tie  int
		More string `json:"more"`
	}
	schemaTestEmbeds struct {
		schemaTestBase
		*SchemaTestExtra
		Hidden  string
		Skipped chan int `json:"-"`
		Dash    bool     `json:"a-b"`
	}
)

func (schemaTestColor) JSONSchema() json.RawMessage {
	return json.RawMessage(`{"$schema": "https://json-schema.org/draft/2020-12/schema", "type": "string", "enum": ["", "red"]}`)
}

func (*schemaTestPair) JSONSchema() json.RawMessage {
	return json.RawMessage(`{"type":"array","items":{"$ref":"#/$defs/n"},"$defs":{"n":{"type":"integer","minimum":1}}}`)
}

func (schemaTestBroken) JSONSchema() json.RawMessage { return json.RawMessage(`{"type":"text"}`) }

// schemaTestField returns a struct whose one field, V, has type T.
func schemaTestField[T any](tag string) reflect.Type {
	return reflect.StructOf([]reflect.StructField{{Name: "V", Type: reflect.TypeFor[T](), Tag: reflect.StructTag(tag)}})
}

func schemaTestDecoder(t testing.TB, typ reflect.Type, given string, o schemaOptions) *schemaDecoder {
	t.Helper()
	d, err := newSchemaDecoder(typ, []byte(given), o)
	if err != nil {
		t.Fatalf("%v: %v", typ, err)
	}
	return d
}

func schemaTestEncoder(t testing.TB, typ reflect.Type) *schemaEncoder {
	t.Helper()
	e, err := newSchemaEncoder(typ, schemaOptions{})
	if err != nil {
		t.Fatalf("%v: %v", typ, err)
	}
	return e
}

func schemaTestWantError(t *testing.T, subject any, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("%.200v: got error %v, want one with %q", subject, err, want)
	}
}

func TestSchemaDescribesTheEncodedFormOfAField(t *testing.T) {
	for _, c := range []struct {
		typ           reflect.Type
		input, output string // the output schema, if it differs
	}{
		{schemaTestField[int](``), `{"type":"integer"}`, ``},
		{schemaTestField[int8](``), `{"type":"integer","minimum":-128,"maximum":127}`, ``},
		{schemaTestField[uint](``), `{"type":"integer","minimum":0}`, ``},
		{schemaTestField[uint16](`minimum:"1"`), `{"type":"integer","minimum":1,"maximum":65535}`, ``},
		{schemaTestField[json.Number](``), `{"type":"number"}`, ``},
		{schemaTestField[*string](``), `{"type":"string"}`, `{"type":["string","null"]}`},
		{schemaTestField[*bool](`json:",omitempty" default:"true"`), `{"type":"boolean","default":true}`, ``},
		{schemaTestField[*int](`enum:"1, 2"`), `{"type":"integer","enum":[1,2]}`, `{"anyOf":[{"type":"integer","enum":[1,2]},{"type":"null"}]}`},
		{schemaTestField[*any](``), `{}`, ``},
		{schemaTestField[[]any](``), `{"type":"array","items":{}}`, ``},
		{schemaTestField[[2]byte](``), `{"type":"array","items":{"type":"integer","minimum":0,"maximum":255},"minItems":2,"maxItems":2}`, ``},
		{schemaTestField[[]byte](``), `{"type":"string","contentEncoding":"base64"}`, ``},
		{schemaTestField[map[string]any](``), `{"type":"object"}`, ``},
		{schemaTestField[map[int]bool](``), `{"type":"object","propertyNames":{"pattern":"^-?[0-9]+$"},"additionalProperties":{"type":"boolean"}}`, ``},
		{schemaTestField[time.Time](``), `{"type":"string","format":"date-time"}`, ``},
		{schemaTestField[netip.Addr](`format:"ipv4"`), `{"type":"string","format":"ipv4"}`, ``},
		{schemaTestField[big.Int](``), `{}`, ``},
		{schemaTestField[json.RawMessage](``), `{}`, ``},
		{schemaTestField[*int64](`json:",string"`), `{"type":"string","pattern":"^-?[0-9]+$"}`, `{"type":["string","null"],"pattern":"^-?[0-9]+$"}`},
		{schemaTestField[schemaTestColor](`title:"Paint"`), `{"type":"string","enum":["","red"],"title":"Paint"}`, ``},
		{schemaTestField[string](`enum:"[\"a,b\", \"1\"]" default:"1"`), `{"type":"string","enum":["a,b","1"],"default":"1"}`, ``},
		{schemaTestField[string](`x-mcp-header:"Region"`), `{"type":"string","x-mcp-header":"Region"}`, `{"type":"string"}`},
		{schemaTestField[float64](`exclusiveMinimum:"0" exclusiveMaximum:"1" multipleOf:"0.1"`), `{"type":"number","exclusiveMinimum":0,"exclusiveMaximum":1,"multipleOf":0.1}`, ``},
		{
			schemaTestField[[]string](`description:"Tags." pattern:"^\\w+$" minItems:"1" uniqueItems:"true" default:"a,b"`),
			`{"type":"array","items":{"type":"string","pattern":"^\\w+$"},"description":"Tags.","minItems":1,"uniqueItems":true,"default":["a","b"]}`, ``,
		},
		{
			schemaTestField[[][]int](`maximum:"9" description:"Grid."`),
			`{"type":"array","items":{"type":"array","items":{"type":"integer","maximum":9}},"description":"Grid."}`, ``,
		},
		{schemaTestField[[]schemaTestPair](`maximum:"9"`), `{"type":"array","items":{"allOf":[{"$ref":"#/$defs/schemaTestPair"}],"items":{"maximum":9}}}`, ``},
	} {
		if got := jsonGet(schemaTestDecoder(t, c.typ, "", schemaOptions{}).published, "properties", "V"); string(got) != c.input {
			t.Errorf("input %v:\n got %s\nwant %s", c.typ, got, c.input)
		}
		if c.output == "" {
			c.output = c.input
		}
		if got := jsonGet(schemaTestEncoder(t, c.typ).published, "properties", "V"); string(got) != c.output {
			t.Errorf("output %v:\n got %s\nwant %s", c.typ, got, c.output)
		}
	}
}

func TestSchemaRootIsAPlainObject(t *testing.T) {
	const (
		add  = `{"type":"object","properties":{"a":{"type":"integer"},"b":{"type":"integer"}},"required":["a","b"],"additionalProperties":false}`
		tree = `{"type":"object","properties":{"name":{"type":"string"},"kids":{"type":"array","items":{"$ref":"#/$defs/schemaTestTree"}}},"required":["name"],"additionalProperties":false`
	)
	for typ, want := range map[reflect.Type]string{
		reflect.TypeFor[struct{}]():                          `{"type":"object","properties":{},"additionalProperties":false}`,
		reflect.TypeFor[*schemaTestAdd]():                    add,
		reflect.TypeFor[any]():                               `{"type":"object","properties":{}}`,
		reflect.TypeFor[json.RawMessage]():                   `{"type":"object","properties":{}}`,
		reflect.TypeFor[map[string]int]():                    `{"type":"object","properties":{},"additionalProperties":{"type":"integer"}}`,
		reflect.TypeFor[schemaTestTree]():                    tree + `,"$defs":{"schemaTestTree":` + tree + `}}}`,
		reflect.TypeFor[struct{ From, To *schemaTestAdd }](): `{"type":"object","properties":{"From":` + add + `,"To":` + add + `},"additionalProperties":false}`,
		reflect.TypeFor[schemaTestEmbeds](): `{"type":"object","properties":{"ID":{"type":"integer"},"more":{"type":"string"},"Hidden":{"type":"string"},"a-b":{"type":"boolean"}},` +
			`"required":["ID","Hidden","a-b"],"additionalProperties":false}`,
		reflect.TypeFor[struct{ P, Q *schemaTestPair }](): `{"type":"object","properties":{"P":{"$ref":"#/$defs/schemaTestPair"},"Q":{"$ref":"#/$defs/schemaTestPair"}},"additionalProperties":false,` +
			`"$defs":{"schemaTestPair":{"type":"array","items":{"$ref":"#/$defs/schemaTestPair/$defs/n"},"$defs":{"n":{"type":"integer","minimum":1}}}}}`,
	} {
		if got := schemaTestDecoder(t, typ, "", schemaOptions{}).published; string(got) != want {
			t.Errorf("%v:\n got %s\nwant %s", typ, got, want)
		}
	}
}

func TestSchemaTakesDescriptionsFromTagsFirst(t *testing.T) {
	type inner struct{ Deep int }
	type args struct {
		Tagged int   `description:"Tag."`
		Inner  inner `json:"in"`
	}
	d := schemaTestDecoder(t, reflect.TypeFor[args](), "", schemaOptions{ignoreUnknown: true,
		describe: func(owner reflect.Type, f reflect.StructField, name string, top bool) string {
			return owner.Name() + "." + f.Name + " " + name + map[bool]string{true: " top"}[top]
		}})
	const want = `{"type":"object","properties":{"Tagged":{"type":"integer","description":"Tag."},"in":{"type":"object","properties":` +
		`{"Deep":{"type":"integer","description":"inner.Deep Deep"}},"required":["Deep"],"description":"args.Inner in top"}},"required":["Tagged","in"]}`
	if string(d.published) != want {
		t.Errorf("got %s\nwant %s", d.published, want)
	}
}

func TestSchemaRefusesBadTypesAndTags(t *testing.T) {
	type list []list
	for typ, want := range map[reflect.Type]string{
		reflect.TypeFor[int]():                                   "must be a struct or a map",
		reflect.TypeFor[struct{ *schemaTestBase }]():             "field schemaTestBase.ID: it cannot be set",
		schemaTestField[[]func()](``):                            "field V: type func() has no JSON form",
		schemaTestField[error](``):                               "field V: type error has no JSON form",
		schemaTestField[map[float64]int](``):                     "field V: the keys of",
		schemaTestField[schemaTestLoop](``):                      "points only to itself",
		schemaTestField[schemaTestBroken](``):                    `schemaTestBroken.JSONSchema: schema: type: unknown type "text"`,
		schemaTestField[string](`pattern:"^\d+$"`):               "malformed tag at `pattern",
		schemaTestField[string](`json: "v"`):                     "malformed tag",
		schemaTestField[string](`json:"v",title:"x"`):            "malformed tag",
		schemaTestField[string](`title:"a" title:""`):            "tag title is repeated",
		schemaTestField[string](`min_length:"1"`):                "should be spelt minLength",
		schemaTestField[string](`json:"v, omitempty"`):           `should be spelt "omitempty"`,
		schemaTestField[string](`json:"it's"`):                   "ignores the name",
		schemaTestField[string](`minimum:"1"`):                   "tag minimum does not apply to string",
		schemaTestField[list](`minimum:"1"`):                     "does not apply",
		schemaTestField[float64](`x-mcp-header:"N"`):             "x-mcp-header does not apply",
		schemaTestField[string](`minLength:"-1"`):                "field V: schema: minLength: expected at least 0",
		schemaTestField[string](`pattern:"(?=a)"`):               `pattern "(?=a)" is not supported`,
		schemaTestField[string](`enum:"a,,b"`):                   "a value is empty",
		schemaTestField[string](`enum:"[1]"`):                    "tag enum: expected string, got 1",
		schemaTestField[int](`enum:"1,two"`):                     `tag enum: expected integer, got "two"`,
		schemaTestField[int](`default:"0" minimum:"1"`):          "tag default: expected at least 1, got 0",
		schemaTestField[int64](`default:"1e30"`):                 "tag default: expected an integer from",
		schemaTestField[time.Time](`default:"now"`):              "tag default: parsing time",
		schemaTestField[int](`json:",omitempty" default:"5"`):    "make the field a pointer",
		schemaTestField[bool](`json:",omitzero" default:"true"`): "make the field a pointer",
		reflect.StructOf([]reflect.StructField{{Name: "v", PkgPath: "p", Type: reflect.TypeFor[int](), Tag: `json:"v"`}}): "is not exported",
	} {
		_, err := newSchemaDecoder(typ, nil, schemaOptions{})
		schemaTestWantError(t, typ, err, want)
	}
}

func FuzzSchemaTag(f *testing.F) {
	f.Add(`json:"v,omitempty" enum:"1,2" default:"[1]" minItems:"1"`)
	f.Add(`pattern:"^\\u0041" default:"A" json:",string"`)
	f.Add(strings.Repeat("\x84", 61)) // no byte starts a character
	f.Fuzz(func(t *testing.T, tag string) {
		for _, typ := range []reflect.Type{schemaTestField[[]int](tag), schemaTestField[*string](tag), schemaTestField[any](tag)} {
			if d, err := newSchemaDecoder(typ, nil, schemaOptions{}); err == nil && !json.Valid(d.published) {
				t.Errorf("%v gives %s", typ, d.published)
			}
		}
	})
}
