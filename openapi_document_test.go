package mcp_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

func TestOpenAPIFollowsIdentifiers(t *testing.T) {
	const schemas = `
$self: https://example.com/api/openapi
plain: {type: integer}
anchored: {$anchor: count, type: integer}
own: {$id: schemas/own, $ref: '#/$defs/n', $defs: {n: {$ref: other}}}
other: {$id: 'https://example.com/api/schemas/other', type: integer}`
	for _, ref := range []string{"#count", "schemas/own", "https://example.com/api/schemas/own#/$defs/n", "https://example.com/api/openapi#/plain"} {
		document := openapiAt("3.2.0", openapiPost("/", "parameters: [{name: n, in: query, schema: {$ref: '"+ref+"'}}]")) + schemas
		openapiContains(t, string(openapiStart(t, document, mcp.OpenAPIOptions{}, nil).tools["op"].InputSchema), `"n":{"type":"integer"}`)
	}
}

// openapiGrowths are documents of which one part has the size n. Each is JSON,
// unless it starts as YAML does.
func openapiGrowths() map[string]func(n int) string {
	random := rand.New(rand.NewPCG(3, 4))
	// many writes n copies of text, with its number for @, the next for ^ and any for ~.
	many := func(n int, text, between string) string {
		items := make([]string, n)
		for i := range items {
			items[i] = strings.ReplaceAll(text, "@", fmt.Sprint(i))
			items[i] = strings.ReplaceAll(items[i], "^", fmt.Sprint(i+1))
			items[i] = strings.ReplaceAll(items[i], "~", fmt.Sprint(random.IntN(n)))
		}
		return strings.Join(items, between)
	}
	list := func(n int, text string) string { return many(n, text, ",") }
	long := func(n int) string { return many(n, "word~", "") }
	nest := func(n int, open, inner, shut string) string {
		return strings.Repeat(open, n/4) + inner + strings.Repeat(shut, n/4)
	}
	operation := func(path, members, root string) string {
		return `{"openapi":"3.2.0","paths":{"/ok":{"get":{}},"` + path + `":{"post":{` + members + `}}}` + root + `}`
	}
	parameter := func(members string) string { return operation("/", `"parameters":[{"in":"query",`+members+`}]`, "") }
	components := func(schema, schemas string) string {
		return operation("/", `"requestBody":{"content":{"application/json":{"schema":`+schema+`}}}`, `,"components":{"schemas":{`+schemas+`}}`)
	}
	body := func(schema string) string { return components(schema, "") }
	swagger := func(members string) string {
		return `{"swagger":"2.0","paths":{"/ok":{"get":{}},"/":{"post":{` + members + `}}}}`
	}
	yaml := func(text string) string { return openapiPost("/", "") + text }
	const ref = `{"$ref":"#/components/schemas/`

	return map[string]func(int) string{
		"paths": func(n int) string {
			return `{"openapi":"3.0.0","paths":{` + list(n, `"/@":{"get":{"operationId":"o~"}}`) + `}}`
		},
		"methods": func(n int) string { return operation("/", `},"additionalOperations":{`+list(n, `"M@":{}`), "") },
		"path":    func(n int) string { return operation("/"+long(n), "", "") },
		"variables": func(n int) string {
			return operation(many(n, "/{v@}", ""), `"parameters":[`+list(n, `{"name":"v@","in":"path"}`)+`]`, "")
		},
		"query":       func(n int) string { return operation("/?"+many(n, "a@={v@}&b@", "&"), "", "") },
		"description": func(n int) string { return operation("/", `"description":"`+long(n)+`"`, "") },
		"server variables": func(n int) string {
			return operation("/", "", `,"servers":[{"url":"{v0}","variables":{`+list(n, `"v@":{"default":"{v^}{v^}"}`)+`}}]`)
		},
		"parameters": func(n int) string {
			return operation("/", `"parameters":[`+list(n, `{"name":"a[@]","in":"query"}`)+`]`, "")
		},
		"parameter name": func(n int) string { return parameter(`"name":"` + long(n) + `"`) },
		"beside a $ref":  func(n int) string { return parameter(`"name":"a","$ref":"#/paths/~1ok",` + list(n, `"x-@":1`)) },
		"responses": func(n int) string {
			return operation("/", `"responses":{`+list(n, `"2@":{"headers":{"H@":{}},"content":{"text/t@":{}}}`)+`}`, "")
		},
		"media types": func(n int) string {
			return operation("/", `"requestBody":{"content":{`+list(n, `"text/t@":{}`)+`}}`, "")
		},
		"properties": func(n int) string { return body(`{"properties":{` + list(n, `"p@":{"type":"string"}`) + `}}`) },
		"required":   func(n int) string { return body(`{"properties":{"a":{}},"required":[` + list(n, `"p~"`) + `]}`) },
		"enum":       func(n int) string { return body(`{"type":"integer","enum":[` + list(n, `"~"`) + `]}`) },
		"pattern":    func(n int) string { return body(`{"pattern":"` + many(n, "w~{9}", "|") + `"}`) },
		"allOf": func(n int) string {
			return body(`{"allOf":[` + list(n, `{"properties":{"p@":{},"same":{}},"required":["p@"]}`) + `]}`)
		},
		"oneOf":        func(n int) string { return body(`{"oneOf":[` + list(n, `{"properties":{"p@":{}}}`) + `]}`) },
		"deep objects": func(n int) string { return body(nest(n/2, `{"properties":{"a":`, `{}`, `}}`)) },
		"deep allOf":   func(n int) string { return body(nest(n/2, `{"allOf":[`, `{}`, `],"minimum":1}`)) },
		"deep default": func(n int) string { return body(`{"default":` + nest(n, `[`, `1`, `]`) + `}`) },
		"chain":        func(n int) string { return components(ref+`S0"}`, list(n, `"S@":`+ref+`S^"}`)) },
		"tangle": func(n int) string {
			return components(ref+`S0"}`, list(n, `"S@":{"properties":{"a":`+ref+`S~"},"b":`+ref+`S@"}}}`))
		},
		"one default, many uses": func(n int) string {
			return components(`{"items":{"properties":{`+list(n, `"p@":`+ref+`S"}`)+`}}}`, `"S":{"default":"`+long(n)+`"}`)
		},
		"subtypes": func(n int) string {
			return components(ref+`P"}`, `"P":{"properties":{"k":{}},"discriminator":{"propertyName":"k","mapping":{`+list(n, `"t@":"S@"`)+`}}},`+
				list(n, `"S@":{"allOf":[`+ref+`P"}],"properties":{"p@":{},"same":{}}}`))
		},
		"subtypes in a union": func(n int) string {
			return components(ref+`P"}`, `"P":{"discriminator":{"propertyName":"k","mapping":{`+list(n, `"t@":"S@"`)+`}},"oneOf":[`+list(n, ref+`S@"}`)+`]},`+
				list(n, `"S@":{"allOf":[`+ref+`P"}],"properties":{"p@":{}}}`))
		},
		"identifiers": func(n int) string {
			return components(`{"prefixItems":[`+list(n, `{"$ref":"s~"}`)+`]}`, list(n, `"S@":{"$id":"s@"}`))
		},
		"form fields": func(n int) string {
			return swagger(`"parameters":[` + list(n, `{"name":"f@","in":"formData","type":"file"}`) + `]`)
		},
		"consumes": func(n int) string {
			return swagger(`"parameters":[{"in":"body"}],"consumes":[` + list(n, `"text/t@"`) + `]`)
		},
		"deep arrays": func(n int) string {
			return swagger(`"parameters":[{"name":"a","in":"query",` + nest(n, `"type":"array","items":{`, ``, `}`) + `}]`)
		},
		"YAML keys":    func(n int) string { return yaml(many(n, "k@: v # note\n", "")) },
		"YAML flow":    func(n int) string { return yaml("k: [" + list(n, "{a: 'x'}") + "]") },
		"YAML scalars": func(n int) string { return yaml("a: |\n" + many(n, " line\n\n", "") + "b: " + many(n, " word\n", "")) },
		"YAML aliases": func(n int) string { return yaml("a: &a {b: c}\n" + many(n, "k@: {<<: *a}\n", "")) },
		"YAML depth":   func(n int) string { return yaml("k:\n" + nest(n, "- ", "x", "")) },
	}
}

// openapiAllocated returns the bytes that an import allocates.
func openapiAllocated(document string, opts mcp.OpenAPIOptions) (int, error) {
	opts.BaseURL = "https://api.example/"
	opts.Logger = slog.New(slog.DiscardHandler)
	data := []byte(document)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	_, err := mcp.OpenAPI(data, &opts)
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc), err
}

func TestOpenAPICostsInProportionToTheDocument(t *testing.T) {
	if mcp.UnderRace() {
		t.Skip("under the race detector, package regexp keeps losing its pooled memory")
	}
	for name, grow := range openapiGrowths() {
		var previous float64
		for _, n := range []int{16, 160, 1600} {
			document := grow(n)
			allocated, err := openapiAllocated(document, mcp.OpenAPIOptions{})
			if err != nil {
				t.Fatalf("%s, %d: %v", name, n, err)
			}
			// A square would be ten times as much for each byte, at each step.
			perByte := float64(allocated) / float64(len(document))
			if previous > 0 && (perByte > 3*previous || perByte > 400) {
				t.Errorf("%s, %d: %.0f bytes are allocated for each byte, after %.0f", name, n, perByte, previous)
			}
			previous = perByte
		}
	}
}

func TestOpenAPIRefusesADocumentThatExpandsTooFar(t *testing.T) {
	var names, paths []string
	for i := range 500 {
		names = append(names, fmt.Sprintf("k%d: {name: k%[1]d, in: query}", i))
		paths = append(paths, fmt.Sprintf("/%d: {$ref: '#/item'}", i))
	}
	members := "{" + strings.Join(names, ", ") + "}"
	for _, shared := range []string{
		"parameters: " + members,
		"responses: " + members,
		"description: " + strings.Repeat("word ", 2000),
		"requestBody: {content: {application/json: {schema: {properties: " + members + "}}}}",
	} {
		document := openapiHead + "item: {post: {" + shared + "}}\npaths: {" + strings.Join(paths, ", ") + "}"
		allocated, err := openapiAllocated(document, mcp.OpenAPIOptions{MaxExpandedBytes: 1 << 20})
		if err == nil || !strings.Contains(err.Error(), "MaxExpandedBytes, which is 1048576") || allocated > 16<<20 {
			t.Errorf("%.20s: got %v after allocating %d bytes", shared, err, allocated)
		}
	}
}

// openapiAssorted are documents with some of everything.
var openapiAssorted = []string{
	openapiWithBody("application/json: {schema: {$ref: '#/components/schemas/Pet'}}, text/xml: {schema: {$ref: '#m'}}") + openapiPets + "m: {$anchor: m}",
	openapiAt("3.2.0", openapiPost("/{+a}?b={b}{&c}", `parameters: [{name: a, in: path, schema: {pattern: a/b}}, {name: c, in: cookie, style: cookie},
		{name: q, in: querystring, content: {application/x-www-form-urlencoded: {schema: {oneOf: [{type: object}, {required: [a]}]}}}}]`)),
	swaggerPost("/{a=b/*}", `parameters: [{name: a, in: path, type: array, enum: [a], items: {type: array, collectionFormat: tsv}},
		{name: f, in: formData, type: file}, {in: body, schema: {properties: {a: {}}}}], responses: {200: {schema: {}, headers: {A: {}}}}`),
}

func TestOpenAPINamesTheLimitWhereverItIsReached(t *testing.T) {
	for _, document := range openapiAssorted {
		for limit := 1; ; limit += 37 {
			_, err := mcp.OpenAPI([]byte(document), &mcp.OpenAPIOptions{
				BaseURL: "https://api.example/", MaxExpandedBytes: limit, OutputSchemas: true, Logger: slog.New(slog.DiscardHandler),
			})
			if err == nil && limit > len(document) {
				break
			}
			if err == nil || !strings.Contains(err.Error(), "MaxExpandedBytes") {
				t.Fatalf("limit %d: got %v", limit, err)
			}
		}
	}
}

// FuzzOpenAPIDocument checks that whatever the document and the value of every
// argument, a request stays below the base URL and keeps its credential.
func FuzzOpenAPIDocument(f *testing.F) {
	for _, document := range openapiAssorted {
		f.Add(document, `"a/b"`)
		f.Add(document, `{"key":["../a"]}`)
	}
	f.Fuzz(func(t *testing.T, document, value string) {
		var sent *http.Request
		opts := mcp.OpenAPIOptions{BaseURL: "https://api.example/base?key=1", OutputSchemas: true, MaxDocumentBytes: 1 << 20, Logger: slog.New(slog.DiscardHandler)}
		opts.HTTPClient = &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			sent = r
			return nil, errors.ErrUnsupported
		})}
		if _, err := mcp.OpenAPI([]byte(document), &opts); err != nil || !json.Valid([]byte(value)) {
			return
		}
		r := openapiConnect(t, document, opts)
		for name, tool := range r.tools {
			var schema struct{ Properties map[string]json.RawMessage }
			must(t, json.Unmarshal(tool.InputSchema, &schema))
			for key := range schema.Properties {
				schema.Properties[key] = json.RawMessage(value)
			}
			mcp.Call[struct{}](t.Context(), r.client, name, schema.Properties) // which may be refused
			if sent == nil {
				continue
			}
			climbs := strings.Contains(sent.URL.Path+"/", "/../") && !strings.Contains(document, "..")
			rekeyed := len(sent.URL.Query()["key"]) != 1 && !strings.Contains(document, "key")
			if climbs || rekeyed || !strings.HasPrefix(sent.URL.String(), "https://api.example/base/") {
				t.Fatalf("sent %s", sent.URL)
			}
		}
	})
}

// BenchmarkOpenAPIGrowth shows searches that are quadratic without allocating:
// the rate should not fall as a part grows.
func BenchmarkOpenAPIGrowth(b *testing.B) {
	for name, grow := range openapiGrowths() {
		for _, n := range []int{1600, 16000} {
			b.Run(fmt.Sprintf("%s/%d", name, n), func(b *testing.B) {
				document := []byte(grow(n))
				b.SetBytes(int64(len(document)))
				for b.Loop() {
					mcp.OpenAPI(document, &mcp.OpenAPIOptions{BaseURL: "https://api.example/", Logger: slog.New(slog.DiscardHandler)}) // or refused
				}
			})
		}
	}
}
