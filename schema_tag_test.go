package mcp

// This file tests the tags of other libraries.

import (
	"context"
	"log/slog"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

func TestSchemaAdoptsOtherLibrariesTags(t *testing.T) {
	text, number, list := schemaTestField[string], schemaTestField[int], schemaTestField[[]string]
	for _, c := range []struct {
		typ               reflect.Type
		property, warning string
		optional          bool
	}{
		{typ: text(`jsonschema:"Sort order,such as a=b, required"`), property: `{"type":"string","description":"Sort order,such as a=b, required"}`},
		{typ: text(`jsonschema:"required, unless empty"`), property: `{"type":"string","description":"required, unless empty"}`},
		{typ: text(`jsonschema:"Side, if any,enum=a, enum=b"`), property: `{"type":"string","enum":["a","b"],"description":"Side, if any"}`},
		{typ: text(`jsonschema:"Words." jsonschema_description:"Tag."`), property: `{"type":"string","description":"Tag."}`},
		{typ: text(`jsonschema:"description=Big\\, or not, a=b c" jsonschema_description:"Tag."`), property: `{"type":"string","description":"Big, or not"}`, warning: `"a" is ignored`},
		{typ: text(`jsonschema:"enum=,enum=1,enum=a\\,b,pattern=^a{1\\,2}=$"`), property: `{"type":"string","enum":["","1","a,b"],"pattern":"^a{1,2}=$"}`},
		{typ: text(`json:",omitempty" jsonschema:"required"`), property: `{"type":"string"}`},
		{typ: number(`json:",omitempty" jsonschema:"default=2,enum=1,enum=2"`), property: `{"type":"integer","enum":[1,2],"default":2}`, optional: true},
		{typ: list(`jsonschema:"maxItems=2,enum=a,enum=b,default=a,default=b"`), property: `{"type":"array","items":{"type":"string","enum":["a","b"]},"maxItems":2,"default":["a","b"]}`, optional: true},
		{typ: number(`description:"Ours." maximum:"1" jsonschema:"description=Theirs.,maximum=2,minimum=0"`), property: `{"type":"integer","description":"Ours.","minimum":0,"maximum":1}`},

		{typ: number(`jsonschema:"minimum=one,maximum=2"`), property: `{"type":"integer","maximum":2}`, warning: `field V: jsonschema option "minimum" is ignored: `},
		{typ: number(`jsonschema:"minLength=1"`), property: `{"type":"integer"}`, warning: "does not apply to int"},
		{typ: text(`jsonschema:"pattern=(?=a)"`), property: `{"type":"string"}`, warning: "is not supported"},
		{typ: text(`jsonschema:"nullable,title=A"`), property: `{"type":"string","title":"A"}`, warning: `"nullable" is ignored`},
		{typ: text(`jsonschema_extras:"a=b"`), property: `{"type":"string"}`, warning: "jsonschema_extras"},
		{typ: number(`jsonschema:"default=3,maximum=2"`), property: `{"type":"integer","maximum":2}`, warning: `"default" is ignored`},
		{typ: list(`default:"a" jsonschema:"enum=b"`), property: `{"type":"array","items":{"type":"string"},"default":["a"]}`, warning: `"enum" is ignored`, optional: true},
	} {
		d := schemaTestDecoder(t, c.typ, "", schemaOptions{})
		property, warnings := string(jsonGet(d.published, "properties", "V")), strings.Join(d.warnings, "\n")
		optional := jsonGet(d.published, "required") == nil
		if property != c.property || optional != c.optional || !strings.Contains(warnings, c.warning) || (warnings == "") != (c.warning == "") {
			t.Errorf("%s:\n got %s, optional %v, %q\nwant %s, optional %v, %q", c.typ.Field(0).Tag, property, optional, warnings, c.property, c.optional, c.warning)
		}
	}
}

func TestSchemaBlamesNoOtherTagForOurOwnMistake(t *testing.T) {
	type tree struct {
		Kids []tree
		N    int `minLength:"1"`
	}
	_, err := newSchemaDecoder(schemaTestField[tree](`jsonschema:"title=A"`), nil, schemaOptions{})
	schemaTestWantError(t, "a recursive type", err, "field tree.N: tag minLength does not apply")
}

func TestServerLogsATagThatItIgnores(t *testing.T) {
	var log strings.Builder
	s := NewServer("s", "1", &ServerOptions{Logger: slog.New(slog.NewTextHandler(&log, nil))})
	type args struct {
		N int `jsonschema:"minimun=1"`
	}
	for _, name := range []string{"first", "second"} {
		log.Reset()
		err := AddTool(s, Tool{Name: name}, func(context.Context, args) (string, error) { return "", nil })
		for _, want := range []string{"WARN", "field args.N", "minimun", "tool=" + name} {
			if err != nil || !strings.Contains(log.String(), want) {
				t.Errorf("got %v and the log %q, want %s there", err, log.String(), want)
			}
		}
	}
}

func TestSchemaOfAResultTakesOnlyWordsFromOtherTags(t *testing.T) {
	e := schemaTestEncoder(t, schemaTestField[int](`json:",omitempty" jsonschema:"required,title=A,description=B,minimum=1"`))
	if want := `{"type":"object","properties":{"V":{"type":"integer","title":"A","description":"B"}}}`; string(e.published) != want {
		t.Errorf("got %s, want %s", e.published, want)
	}
}

// No tag of another library may keep a struct from registering.
func FuzzSchemaForeignTag(f *testing.F) {
	f.Add(`required,enum=1,enum=,default=1,minimum=2,multipleOf=0,pattern=(,minItems=-1,uniqueItems=true,description=a\,b`)
	f.Add(`=,"=1,a:b=c,json=x,x-mcp-header=a b,default=[`)
	f.Fuzz(func(t *testing.T, text string) {
		tag := `jsonschema:` + strconv.Quote(text)
		for _, typ := range []reflect.Type{
			schemaTestField[string](tag), schemaTestField[*uint8](tag + ` default:"1"`), schemaTestField[[][]float64](tag),
			schemaTestField[any](tag), schemaTestField[int](tag + ` json:",string"`),
		} {
			d, err := newSchemaDecoder(typ, nil, schemaOptions{describe: func(reflect.Type, reflect.StructField, string, bool) string { return "" }})
			if err == nil {
				_, err = schemaHeaders(d.published)
			}
			if err != nil {
				t.Errorf("%v: %v", typ, err)
			}
		}
	})
}
