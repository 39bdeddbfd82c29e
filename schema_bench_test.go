package mcp

// This file measures registration, decoding and encoding, and how they grow.

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"
)

type (
	schemaTestAdd struct {
		A int `json:"a"`
		B int `json:"b"`
	}
	schemaTestEcho struct {
		Text string `json:"text"`
	}
	schemaTestOrder struct {
		Customer struct {
			Name    string `json:"name" minLength:"1" maxLength:"100"`
			Email   string `json:"email" minLength:"3" maxLength:"254"`
			Address string `json:"address" minLength:"1" maxLength:"200"`
		} `json:"customer"`
		Priority string `json:"priority" enum:"economy,standard,express"`
		Note     string `json:"note,omitempty" maxLength:"500"`
		Items    []struct {
			SKU      string  `json:"sku" minLength:"3" maxLength:"32"`
			Name     string  `json:"name" minLength:"1" maxLength:"100"`
			Quantity int     `json:"quantity" minimum:"1" maximum:"1000"`
			Cents    int     `json:"cents" minimum:"0" maximum:"10000000"`
			Kg       float64 `json:"kg,omitempty" minimum:"0" maximum:"500"`
		} `json:"items" minItems:"1" maxItems:"100"`
	}
)

// schemaTestList joins items until they take size bytes.
func schemaTestList(size int, item func(n int) string) string {
	var b strings.Builder
	for n := 0; b.Len() < size; n++ {
		b.WriteString("," + item(n))
	}
	return "[" + b.String()[1:] + "]"
}

func schemaTestOrderJSON() string {
	return `{"customer":{"name":"Zoë Martin","email":"zoe@example.com","address":"12 Harbour Road, Portsmouth"},"priority":"express",` +
		`"note":"Ring twice.\nLeave it at the \"side door\" if nobody answers.","items":` + schemaTestList(740, func(n int) string {
		return fmt.Sprintf(`{"sku":"SKU-%04d","name":"Steel bracket %d","quantity":%d,"cents":%d,"kg":%v}`, 37*n, n, n+1, 199+250*n, 0.25*float64(n+1))
	}) + "}"
}

// schemaTestExpression is a recursive union whose tag may come last, which
// takes a naive validator exponential time.
const schemaTestExpression = `{"type":"object","properties":{"v":{"items":{"$ref":"#/$defs/e"}}},"$defs":{"e":{"anyOf":[{"type":"integer"},
	{"type":"object","properties":{"arg":{"$ref":"#/$defs/e"},"op":{"const":"neg"}}},
	{"type":"object","properties":{"arg":{"$ref":"#/$defs/e"},"op":{"const":"abs"}}}]}}}`

func schemaTestNest(depth int, leaf string) string {
	return strings.Repeat(`{"arg":`, depth) + leaf + strings.Repeat(`,"op":"abs"}`, depth)
}

func schemaBenchDecode[T any](b *testing.B, name, given, text string) {
	b.Run(name, func(b *testing.B) {
		d, err := newSchemaDecoder(reflect.TypeFor[T](), []byte(given), schemaOptions{})
		if err != nil {
			b.Fatal(err)
		}
		args, dst := []byte(text), reflect.ValueOf(new(T)).Elem()
		b.ReportAllocs()
		b.SetBytes(int64(len(args)))
		for b.Loop() {
			dst.SetZero()
			if err := d.decode(args, dst); err != nil {
				b.Fatal(err)
			}
		}
	})
}

func BenchmarkSchemaDecode(b *testing.B) {
	const line = "The quick brown fox jumps over the \"lazy\" dog at the old café.\n"
	schemaBenchDecode[schemaTestAdd](b, "add", "", `{"a":1,"b":2}`)
	schemaBenchDecode[schemaTestAdd](b, "converted", "", `{"a":"1","b":2}`)
	schemaBenchDecode[schemaTestAdd](b, "defaulted", `{"type":"object","properties":{"b":{"default":2}}}`, `{"a":1}`)
	schemaBenchDecode[schemaTestOrder](b, "order", "", schemaTestOrderJSON())
	schemaBenchDecode[schemaTestEcho](b, "echo", "", `{"text":`+string(jsonQuote(strings.Repeat(line, 1<<20/len(line))))+`}`)
}

func BenchmarkSchemaGrowth(b *testing.B) {
	type points struct {
		V []schemaTestAdd `json:"v"`
	}
	for _, size := range []int{1e3, 1e4, 1e6} {
		list := func(item func(int) string) string { return `{"v":` + schemaTestList(size, item) + `}` }
		plain := list(func(n int) string { return fmt.Sprintf(`{"a":%d,"b":2}`, 1e6+n) })
		schemaBenchDecode[points](b, fmt.Sprint("structs/", size), "", plain)
		schemaBenchDecode[points](b, fmt.Sprint("converted/", size), "", strings.ReplaceAll(plain, ":2}", `:"2"}`))
		schemaBenchDecode[points](b, fmt.Sprint("uniqueItems/", size), `{"type":"object","properties":{"v":{"uniqueItems":true}}}`, plain)
		schemaBenchDecode[json.RawMessage](b, fmt.Sprint("anyOf/", size), schemaTestExpression, list(func(int) string { return schemaTestNest(50, "1") }))
	}
}

func BenchmarkSchemaRegister(b *testing.B) {
	given := []byte(`{"type":"object","properties":{"query":{"type":"string"},"limit":{"type":"integer","minimum":1,"maximum":123}},"required":["query"]}`)
	b.ReportAllocs()
	for b.Loop() {
		d, err := newSchemaDecoder(reflect.TypeFor[schemaTestAdd](), given, schemaOptions{})
		if err != nil {
			b.Fatal(err)
		}
		if _, err := schemaHeaders(d.published); err != nil || schemaWarnings(d.published) != nil {
			b.Fatal("the schema is not clean")
		}
	}
}

func BenchmarkSchemaEncode(b *testing.B) {
	e, err := newSchemaEncoder(reflect.TypeFor[schemaTestAdd](), schemaOptions{})
	if err != nil {
		b.Fatal(err)
	}
	v, buf := reflect.ValueOf(&schemaTestAdd{1, 10_000_000}).Elem(), make([]byte, 0, 64)
	b.ReportAllocs()
	for b.Loop() {
		if _, err := e.append(buf, v); err != nil {
			b.Fatal(err)
		}
	}
}
