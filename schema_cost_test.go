package mcp

// This file tests what arguments and schemas may cost, by the bytes allocated.

import (
	"encoding/json"
	"fmt"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"testing"
)

// schemaTestAllocated returns the bytes that f allocates at worst, with nothing
// in the pools. Under the race detector it returns an eighth, since slices are
// then grown twice over and pools leak.
func schemaTestAllocated(f func()) int {
	runtime.GC()
	runtime.GC() // a pool outlasts one collection
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	allocated := int(after.TotalAlloc - before.TotalAlloc)
	if UnderRace() {
		return allocated / 8
	}
	return allocated
}

// schemaTestLinear runs an input at 1, 10 and 100 times a size. Beyond a fixed
// amount, each run may allocate multiple times the bytes of its input.
func schemaTestLinear(t *testing.T, name string, size, multiple int, input func(size int) (bytes int, run func())) {
	t.Helper()
	const fixed = 96 << 10
	for _, size := range []int{size, 10 * size, 100 * size} {
		bytes, run := input(size)
		allocated := schemaTestAllocated(run)
		t.Logf("%s: %.1f times %d bytes", name, float64(allocated)/float64(bytes), bytes)
		if allocated > fixed+multiple*bytes {
			t.Errorf("%s: %d bytes allocated for %d, over %d times", name, allocated, bytes, multiple)
		}
	}
}

// schemaTestRepeat joins copies of item, with a new number for each #, until they take size bytes.
func schemaTestRepeat(item string, size int) string {
	list := schemaTestList(size, func(n int) string { return strings.ReplaceAll(item, "#", fmt.Sprint(n)) })
	return list[1 : len(list)-1]
}

type (
	schemaTestLine struct {
		Name string `json:"name" default:"an item that has no name yet"`
		N    int    `json:"n" default:"1"`
	}
	schemaTestWide struct {
		A *[2]bool    `json:"a"`
		B [256]string `json:"b,omitzero"`
	}
	schemaTestOf[T any] struct {
		V T   `json:"v"`
		N int `json:"n,omitempty"`
	}
)

func TestSchemaRefusesWithinTenTimesTheSize(t *testing.T) {
	const (
		tree     = `{"items":{"$ref":"#/properties/v"},"type":"array"}`
		overflow = `,"n":1e30` // found only in decoding
	)
	deep := strings.Repeat("[", 100) + strings.Repeat("]", 100)
	untyped := reflect.TypeFor[schemaTestOf[any]]()
	lines := reflect.TypeFor[schemaTestOf[[]schemaTestLine]]()
	for _, c := range []struct {
		name       string
		typ        reflect.Type
		schema     string // of v
		form, item string // of v
		want       string
	}{
		{"numbers", untyped, `{"items":{"type":"string"}}`, `[%s]`, `0`, "expected string"},
		{"too many", untyped, `{"maxItems":3}`, `[%s]`, `0`, "at most 3 items"},
		{"one key", untyped, `{}`, `{%s}`, `"":0`, "is repeated"},
		{"one escaped key", untyped, `{}`, `{%s}`, `"\n":0`, "is repeated"},
		{"many keys", untyped, `{"additionalProperties":false}`, `{%s}`, `"#":0`, "unknown key"},
		{"defaults", lines, "", `[%s,7]`, `{}`, "expected object"},
		{"defaults by reference", untyped, `{"items":{"$ref":"#/properties/v/$defs/a"},"$defs":{"a":{"type":"object","properties":{"a":{"default":"abcdefghijkl"}}}}}`, `[%s,7]`, `{}`, "expected object"},
		{"nesting", untyped, tree, `[%s,7]`, deep, "expected array"},
		{"long string", untyped, `{"maxLength":3}`, `"%s"`, `abc\n`, "at most 3 characters"},
		{"wrapped", untyped, `{"type":"array","items":{"type":"string"}}`, `"[%s]"`, `0`, "expected string"},
		{"many wrapped", untyped, `{"items":{"type":"integer"}}`, `[%s]`, `"x"`, "expected integer"},
		{"alternatives", untyped, `{"items":{"anyOf":[{"minLength":2},{"pattern":"a"},{"const":""}]}}`, `[%s,"x"]`, `""`, "alternatives"},
		{"equal items", untyped, `{"uniqueItems":true}`, `[%s]`, `0`, "items 0 and 1 are equal"},
		{"unique items", untyped, `{"uniqueItems":true}`, `[%s,1.0]`, `#`, "items 1 and"},
		{"large items", untyped, `{"uniqueItems":true}`, `[[%s],[%[1]s ]]`, `1`, "items 0 and 1"},
		{"enum", untyped, `{"enum":[{}]}`, `{%s}`, `"#":1`, "expected {}"},
		{"unevaluated", untyped, `{"items":true,"unevaluatedItems":false,"maxContains":1,"contains":true}`, `[%s]`, `0`, "at most 1"},
		{"after maps", untyped, "", `[%s]` + overflow, `{"":0}`, "an integer from"},
		{"after structs", reflect.TypeFor[schemaTestOf[[]struct{ A, B *string }]](), "", `[%s]` + overflow, `{}`, "an integer from"},
	} {
		given := ""
		if c.schema != "" {
			given = `{"type":"object","properties":{"v":` + c.schema + `}}`
		}
		d := schemaTestDecoder(t, c.typ, given, schemaOptions{})
		schemaTestLinear(t, c.name, 1500, 10, func(size int) (int, func()) {
			args := fmt.Appendf(nil, `{"v":`+c.form+`}`, schemaTestRepeat(c.item, size))
			return len(args), func() { schemaTestWantError(t, c.name, d.decode(args, reflect.New(c.typ).Elem()), c.want) }
		})
	}
}

func TestJSONWeightCoversWhatIsAccepted(t *testing.T) {
	typ := reflect.TypeFor[schemaTestOf[any]]()
	d := schemaTestDecoder(t, typ, `{"type":"object","properties":{"v":{"type":["array","object"]}}}`, schemaOptions{})
	for _, c := range [][2]string{
		{`[%s]`, `1`}, {`[%s]`, `{}`}, {`[%s]`, `[]`}, {`[%s]`, `{"":1}`}, {`[%s]`, `[[[1]]]`}, {`{%s}`, `"#":1`}, {`[%s]`, `"a"`},
		{`["%s"]`, `a\n`}, {`"[%s]"`, `{\"\":1}`}, {`"\u005b%s]"`, `\u007b\"\":1}`},
	} {
		for _, size := range []int{4000, 40_000} {
			args := fmt.Appendf(nil, `{"v":`+c[0]+`}`, schemaTestRepeat(c[1], size))
			var err error
			allocated := schemaTestAllocated(func() { err = d.decode(args, reflect.New(typ).Elem()) })
			if weight := jsonWeight(args); err != nil || allocated > weight+16<<10 {
				t.Errorf("%s: %d bytes weigh %d and take %d: %v", c, len(args), weight, allocated, err)
			}
		}
	}
	text := jsonQuote(strings.Repeat("a, [b]: {c}", 1000))
	if weight := jsonWeight(text); weight > 5*len(text) || testing.AllocsPerRun(5, func() { jsonWeight(text) }) > 0 {
		t.Errorf("a text of %d bytes weighs %d, or weighing it allocates", len(text), weight)
	}
}

func FuzzJSONWeight(f *testing.F) {
	f.Add(`{"a":[ ],"":["[\u0022{\"", {}, "\\"," {",1]}`)
	f.Fuzz(func(t *testing.T, text string) {
		var tape schemaTape
		data, err := jsonCheck([]byte(text), 100, nil)
		if err != nil || tape.index(data) != nil {
			return
		}
		if n := len(tape.tokens); jsonCountTokens(data) < n || jsonWeight(data) < 48*n {
			t.Errorf("%d tokens are counted as %d, and weigh %d", n, jsonCountTokens(data), jsonWeight(data))
		}
	})
}

func TestSchemaBoundsWhatArgumentsInflateTo(t *testing.T) {
	long := `{"type":"object","properties":{"v":{"items":{"properties":{"a":{"default":"` + strings.Repeat("a", 1000) + `"}}}}}}`
	for name, c := range map[string]struct {
		typ   reflect.Type
		given string
	}{
		"wide structs":  {reflect.TypeFor[schemaTestOf[[]schemaTestWide]](), ""},
		"pointers":      {reflect.TypeFor[schemaTestOf[[]*schemaTestWide]](), ""},
		"long defaults": {reflect.TypeFor[schemaTestOf[json.RawMessage]](), long},
	} {
		d := schemaTestDecoder(t, c.typ, c.given, schemaOptions{})
		items := func(size int) []byte { return []byte(`{"v":[` + schemaTestRepeat(`{}`, size) + `]}`) }
		raised := schemaTestDecoder(t, c.typ, c.given, schemaOptions{messageBytes: 64 << 20})
		if err := raised.decode(items(9000), reflect.New(c.typ).Elem()); err != nil {
			t.Errorf("%s, with a higher limit: %v", name, err)
		}
		for _, size := range []int{9000, 90_000} {
			args := items(size)
			allocated := schemaTestAllocated(func() {
				schemaTestWantError(t, name, d.decode(args, reflect.New(c.typ).Elem()), "Limits.MessageBytes")
			})
			if allocated > 10*size {
				t.Errorf("%s: %d bytes allocated for %d", name, allocated, size)
			}
		}
	}
}

func TestSchemaFillsEveryDefaultOfALongList(t *testing.T) {
	var got schemaTestOf[[]schemaTestLine]
	d := schemaTestDecoder(t, reflect.TypeOf(got), `{"type":"object","properties":{"v":{"items":
		{"properties":{"n":{"type":"integer","default":1},"name":{"default":"none"}},"required":["name"]}}}}`, schemaOptions{})
	if err := d.decode([]byte(`{"v":[`+strings.Repeat(`{"n":"2"},{},`, 10_000)+`{"name":""}]}`), reflect.ValueOf(&got).Elem()); err != nil {
		t.Fatal(err)
	}
	want := append(slices.Repeat([]schemaTestLine{{"none", 2}, {"none", 1}}, 10_000), schemaTestLine{"", 1})
	if !slices.Equal(got.V, want) {
		t.Errorf("got %d items, from %v", len(got.V), got.V[0])
	}
}

// schemaTestLarge gives schemas that grow in each way, as an upstream might send them.
var schemaTestLarge = map[string]func(size int) string{
	"properties": func(n int) string { return `{"properties":{` + schemaTestRepeat(`"#":{"pattern":"^a\\-"}`, n) + `}}` },
	"patterns":   func(n int) string { return `{"patternProperties":{` + schemaTestRepeat(`"(?=#)(?i)":{}`, n) + `}}` },
	"required":   func(n int) string { return `{"required":[` + schemaTestRepeat(`"name#"`, n) + `]}` },
	"enum":       func(n int) string { return `{"enum":[` + schemaTestRepeat(`"#"`, n) + `]}` },
	"references": func(n int) string {
		return `{"$id":"x://h/` + strings.Repeat("a", 2000) + `","allOf":[` + strings.Repeat(`{"$ref":"#/allOf/0/not","not":{}},`, n/34) + `{"not":{}}]}`
	},
	"nesting": func(n int) string {
		return strings.Repeat(`{"pattern":"\\-","not":`, 400) + `{"enum":[` + schemaTestRepeat(`"#"`, n) + `]}` + strings.Repeat(`}`, 400)
	},
	"headers": func(n int) string {
		return `{"properties":{"` + strings.Repeat("a", n) + `":{"properties":{` + schemaTestRepeat(`"#":{"type":"string","x-mcp-header":"H#"}`, n) + `}}}}`
	},
}

func schemaTestReadAsProxy(text []byte) {
	compileSchema(text)
	schemaHeaders(text)
	schemaWarnings(text)
	schemaForJavaScript(text)
}

func TestSchemaOfAnUpstreamCostsItsSize(t *testing.T) {
	for name, text := range schemaTestLarge {
		schemaTestLinear(t, name, 500, 50, func(size int) (int, func()) {
			text := []byte(text(size))
			return len(text), func() { schemaTestReadAsProxy(text) }
		})
	}
	_, err := compileSchema([]byte(`{"pattern":"` + strings.Repeat("[ab]{1000}", 300) + `"}`))
	schemaTestWantError(t, "repetitions", err, "instructions")
	_, err = schemaHeaders([]byte(schemaTestLarge["headers"](20_000)))
	schemaTestWantError(t, "headers", err, "limit of 256 headers")
}

func BenchmarkSchemaOfAnUpstream(b *testing.B) {
	for name, text := range schemaTestLarge {
		for _, size := range []int{1e4, 1e6} {
			text := []byte(text(size))
			b.Run(fmt.Sprint(name, "/", size), func(b *testing.B) {
				b.SetBytes(int64(len(text)))
				for b.Loop() {
					schemaTestReadAsProxy(text)
				}
			})
		}
	}
}
