package mcp_test

import (
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/mcp/mcp"
)

const openapiComponents = `s:
  Id: {type: integer, description: An id.}
  Base: {type: object, required: [id, kind], additionalProperties: false, properties: {id: {readOnly: true}, kind: {type: string}}}
  Tree: {type: object, properties: {kids: {type: array, items: {$ref: '#/s/Tree'}}}}
  Pet: {oneOf: [{$ref: '#/s/Cat'}, {$ref: '#/s/Dog'}]}
  Cat: {allOf: [{$ref: '#/s/Pet'}, {required: [purr]}]}
  Dog: {allOf: [{$ref: '#/s/Pet'}, {required: [bark]}]}
  Self: {allOf: [{$ref: '#/s/Self'}], type: string}
`

func TestOpenAPIConvertsSchemas(t *testing.T) {
	for source, want := range map[string]string{
		"true": `{}`,
		"{maximum: '9', uniqueItems: 'true', additionalProperties: 'false'}": `{"maximum":9,"uniqueItems":true,"additionalProperties":false}`,
		"{type: array}":                   `{"type":"array","items":{}}`,
		"{type: string, nullable: true}":  `{"anyOf":[{"type":"string"},{"type":"null"}]}`,
		"{type: [string, 'null']}":        `{"anyOf":[{"type":"string"},{"type":"null"}]}`,
		"{type: [string, array]}":         `{"anyOf":[{"type":"string"},{"type":"array","items":{}}]}`,
		"{type: string, enum: [1, a, ~]}": `{"anyOf":[{"type":"string","enum":["1","a"]},{"type":"null"}]}`,
		"{minimum: 1, exclusiveMinimum: true, maximum: 9, exclusiveMaximum: false}":                    `{"exclusiveMinimum":1,"maximum":9}`,
		"{title: T, default: a, example: b, deprecated: true, xml: {}, x-a: 1, $id: z}":                `{"description":"T (default: \"a\")","examples":["b"],"deprecated":true}`,
		"{type: int, required: true, pattern: '(?=a)', minLength: '1x', multipleOf: 0, enum: []}":      `{}`,
		"{pattern: '^a', maxLength: 2, const: a, not: {const: b}}":                                     `{"pattern":"^a","maxLength":2,"const":"a","not":{"const":"b"}}`,
		"{prefixItems: [{$ref: '#/s/Id'}], uniqueItems: true}":                                         `{"uniqueItems":true,"prefixItems":[{"type":"integer","description":"An id."}]}`,
		"{patternProperties: {a: {}}, additionalProperties: false, not: {$ref: '#'}}":                  `{}`,
		"{$ref: '#/s/Id', description: Mine., minimum: 1}":                                             `{"type":"integer","minimum":1,"description":"Mine."}`,
		"{anyOf: [{$ref: '#/s/Id'}, {type: 'null'}]}":                                                  `{"anyOf":[{"type":"integer"},{"type":"null"}],"description":"An id."}`,
		"{properties: {a: {$ref: '#/s/Id'}}, additionalProperties: {$ref: '#/s/Id'}}":                  `{"type":"object","properties":{"a":{"type":"integer","description":"An id."}},"additionalProperties":{"type":"integer","description":"An id."}}`,
		"{allOf: [{$ref: '#/s/Base'}, {required: [kind, n], properties: {kind: {enum: [a]}, n: {}}}]}": `{"type":"object","properties":{"kind":{"type":"string","enum":["a"]},"n":{}},"required":["kind","n"],"additionalProperties":false}`,
		"{$ref: '#/s/Pet'}":  `{"anyOf":[{"required":["purr"]},{"required":["bark"]}]}`,
		"{$ref: '#/s/Self'}": `{"type":"string"}`,
	} {
		r := openapiStart(t, openapiPost("/", "requestBody: {content: {application/json: {schema: {properties: {v: "+source+"}}}}}")+openapiComponents, mcp.OpenAPIOptions{}, nil)
		if got, want := string(r.tools["op"].InputSchema), `{"type":"object","properties":{"v":`+want+`},"additionalProperties":false}`; got != want {
			t.Errorf("%s\n got %s\nwant %s", source, got, want)
		}
	}
}

func TestOpenAPILoosensSchemasThatNoValueSatisfies(t *testing.T) {
	for source, value := range map[string]string{
		"{type: integer, enum: ['400', '800']}":              `400`,
		"{allOf: [{$ref: '#/s/Id'}], enum: ['1']}":           `1`,
		"{type: boolean, const: 'true'}":                     `true`,
		"{type: integer, enum: [asc, desc]}":                 `"asc"`,
		"{type: array, items: {type: string}, enum: [a, b]}": `["b"]`,
		"{enum: [abc], maxLength: 2, pattern: '^x'}":         `"abc"`,
		"{pattern: '/^[a-z]+$/'}":                            `"ann"`,
		"{pattern: '/^[a-z]+$/i'}":                           `"Ann"`,
		`{pattern: "^a$\n"}`:                                 `"a"`,
		"{minimum: 9, maximum: 1}":                           `5`,
		"{minLength: 2, allOf: [{maxLength: 1}]}":            `"a"`,
		"{not: {}}": `1`,
		"{required: [a], additionalProperties: false}":           `{"a":1}`,
		"{type: object, oneOf: [{type: string}, {type: array}]}": `"a"`,
		"{$ref: '#/endless'}":                                    `{"next":{}}`,
	} {
		document := openapiWithBody("application/json: {schema: {properties: {v: "+source+"}}}") + openapiComponents +
			"endless: {required: [next], properties: {next: {$ref: '#/endless'}}}"
		args := `{"v":` + value + `}`
		openapiEqual(t, openapiStart(t, document, mcp.OpenAPIOptions{}, nil).send("op", args).body, args)
	}
	r := openapiStart(t, openapiWithBody("application/json: {schema: {properties: {n: {type: integer, enum: ['4']}, s: {pattern: '/^a$/'}}}}"), mcp.OpenAPIOptions{}, nil)
	r.refuses("op", `{"n":5}`, "n")
	r.refuses("op", `{"s":"b"}`, "s")
}

func TestOpenAPIPublishesPatternsThatJavaScriptCompiles(t *testing.T) {
	const content = `application/json: {schema: {properties: {d: {pattern: '^\d\-\d$'}}}}`
	document := openapiPost("/", "requestBody: {content: {"+content+"}}, responses: {200: {content: {"+content+"}}}")
	r := openapiStart(t, document, mcp.OpenAPIOptions{OutputSchemas: true}, nil)
	openapiContains(t, string(r.tools["op"].InputSchema), `"^\\d-\\d$"`)
	openapiContains(t, string(r.tools["op"].OutputSchema), `"^\\d-\\d$"`)
	r.refuses("op", `{"d":"12"}`, "d")
}

func TestOpenAPIRefersOnlyToCycles(t *testing.T) {
	r := openapiStart(t, openapiPost("/", `parameters: [{name: q, in: query, schema: {type: [string, 'null']}}],
		requestBody: {content: {application/json: {schema: {$ref: '#/s/Tree'}}}}`)+openapiComponents, mcp.OpenAPIOptions{}, nil)
	const tree = `{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#/$defs/Tree"}}}}`
	openapiEqual(t, string(r.tools["op"].InputSchema),
		`{"type":"object","properties":{"q":{"type":"string"},"kids":{"type":"array","items":`+tree+`}},"additionalProperties":false,"$defs":{"Tree":`+tree+`}}`)
	r.refuses("op", `{"kids":[{"kids":[{"kids":[1]}]}]}`, "kids")
	openapiEqual(t, r.send("op", `{"q":null}`).RequestURI, "/")
}

func TestOpenAPIPublishesOutputSchemasOnRequest(t *testing.T) {
	const ok = "200: {content: {application/json: {schema: {properties: {id: {readOnly: true}, password: {writeOnly: true}}}}}}"
	for _, c := range []struct {
		responses string
		on        bool
		want      string
	}{{ok, false, ""}, {ok, true, `{"type":"object","properties":{"id":{}}}`}, {ok + ", 204: {}", true, ""}} {
		r := openapiStart(t, openapiPost("/", "responses: {"+c.responses+"}"), mcp.OpenAPIOptions{OutputSchemas: c.on}, nil)
		openapiEqual(t, string(r.tools["op"].OutputSchema), c.want)
	}
}

// openapiGenerate returns a document of about 8 KB an operation, half of which
// have a body. Each component refers to itself, to a common one and to three
// others: within a group of the given size, all reach each other.
func openapiGenerate(operations, group int) []byte {
	r := rand.New(rand.NewPCG(1, 2))
	ref := func(i int) string { return fmt.Sprintf(`{"$ref":"#/components/schemas/S%d"}`, i) }
	var paths, schemas []string
	for i := range operations {
		method, body := "get", ""
		if i%2 == 0 {
			method, body = "post", `"requestBody":{"required":true,"content":{"application/json":{"schema":`+ref(i)+`}}},`
		}
		paths = append(paths, fmt.Sprintf(`"/things%d/{id}":{%q:{"operationId":"op%[1]d","description":%[3]q,"parameters":[{"$ref":"#/components/parameters/id"},`+
			`{"name":"limit","in":"query","schema":{"type":"integer","maximum":100}}],%s"responses":{"200":{"description":"OK","content":{"application/json":{"schema":%s}}}}}}`,
			i, method, strings.Repeat("Does a thing. ", 30), body, ref(i)))
		properties := []string{`"parent":` + ref(i), `"owner":{"$ref":"#/components/schemas/User"}`}
		for j := range 3 {
			properties = append(properties, fmt.Sprintf(`"link%d":%s`, j, ref(i/group*group+r.IntN(group))))
		}
		for j := range 50 {
			properties = append(properties, fmt.Sprintf(`"field%d":{"type":"string","maxLength":%d,"nullable":%t,"description":"What field %[1]d of thing %[4]d holds, in a sentence of the usual length.","example":"text"}`, j, 10+j, j%5 == 0, i))
		}
		schemas = append(schemas, fmt.Sprintf(`"S%d":{"type":"object","properties":{%s}}`, i, strings.Join(properties, ",")))
	}
	return fmt.Appendf(nil, `{"openapi":"3.0.3","servers":[{"url":"https://api.example"}],"paths":{%s},"components":{"parameters":{"id":{"name":"id","in":"path","schema":{"type":"string"}}},`+
		`"schemas":{"User":{"type":"object","properties":{"login":{"type":"string","pattern":"^[a-z]+$"}}},%s}}}`, strings.Join(paths, ","), strings.Join(schemas, ","))
}

func TestOpenAPIBoundsTheSchemasOfATangledDocument(t *testing.T) {
	t.Parallel()
	r := openapiStart(t, string(openapiGenerate(40, 40)), mcp.OpenAPIOptions{OutputSchemas: true}, nil)
	openapiEqual(t, len(r.tools), 40)
	for name, tool := range r.tools {
		if size := max(len(tool.InputSchema), len(tool.OutputSchema)); size > 96<<10 {
			t.Errorf("%s has a schema of %d bytes", name, size)
		}
	}
	openapiContains(t, r.log.String(), "left to the API to check")
	r.refuses("op0", `{"id":"1","parent":{"field1":[]}}`, "field1")
	const deep = `{"link0":{"link1":{"link2":{"link0":{"field1":"x"}}}}}`
	openapiEqual(t, r.send("op0", `{"id":"1",`+deep[1:]).body, deep)
}

func TestOpenAPIBoundsSchemasThatDoubleAtEachLevel(t *testing.T) {
	document := openapiPost("/", "requestBody: {content: {application/json: {schema: {$ref: '#/s0'}}}}") + "s60: {type: integer}\n"
	for i := range 60 {
		document += fmt.Sprintf("s%d: {allOf: [{$ref: '#/t%[1]d'}, {$ref: '#/t%[1]d'}]}\nt%[1]d: {properties: {a: {$ref: '#/s%d'}, b: {$ref: '#/s%[2]d'}}}\n", i, i+1)
	}
	r := openapiStart(t, document, mcp.OpenAPIOptions{}, nil)
	r.refuses("op", strings.Repeat(`{"a":`, 60)+"true"+strings.Repeat("}", 60), "integer")
}

// FuzzOpenAPI checks that whatever schema a document holds, what it converts to compiles.
func FuzzOpenAPI(f *testing.F) {
	for _, seed := range []string{"{$ref: '#/s/Pet'}", "{allOf: [{$ref: '#/s/Tree'}, {$ref: '#/s/Base'}], nullable: true}", "{type: [array, string], items: {enum: [1], maxLength: 1, multipleOf: 2}}",
		"{properties: {a: {maxLength: 1e99, minItems: 9223372036854775807, maximum: 1e999999999999, multipleOf: 1e-999999}, b: {required: [1, {}], not: {enum: []}, enum: [a, a], pattern: '\\p{L}'}}}"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, schema string) {
		document := openapiPost("/", "requestBody: {content: {application/json: {schema: "+schema+"}}}") + openapiComponents
		quiet := slog.New(slog.DiscardHandler)
		s, err := mcp.OpenAPI([]byte(document), &mcp.OpenAPIOptions{BaseURL: "https://api.example", Logger: quiet})
		if err != nil {
			return
		}
		c, err := mcp.Connect(t.Context(), mcp.InProcess(s), nil)
		if err != nil {
			t.Fatal(err)
		}
		defer c.Close()
		for tool, err := range c.Tools(t.Context()) {
			if err == nil {
				err = mcp.AddTool(mcp.NewServer("", "", &mcp.ServerOptions{Logger: quiet}), tool, func(context.Context, json.RawMessage) (string, error) { return "", nil })
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	})
}

// BenchmarkOpenAPI reports the time of an import as a multiple of one
// json.Unmarshal of the document, and the memory that the server keeps. B/op
// is all that an import allocates, and so is more than its peak.
func BenchmarkOpenAPI(b *testing.B) {
	for _, c := range []struct{ operations, group int }{{120, 3}, {1200, 3}, {120, 120}, {1200, 1200}} {
		b.Run(fmt.Sprintf("operations=%d/group=%d", c.operations, c.group), func(b *testing.B) {
			document := openapiGenerate(c.operations, c.group)
			unmarshal := time.Hour
			for range 3 {
				start := time.Now()
				if err := json.Unmarshal(document, new(any)); err != nil {
					b.Fatal(err)
				}
				unmarshal = min(unmarshal, time.Since(start))
			}
			var s *mcp.Server
			var err error
			b.ReportAllocs()
			for b.Loop() {
				if s, err = mcp.OpenAPI(document, &mcp.OpenAPIOptions{Logger: slog.New(slog.DiscardHandler)}); err != nil {
					b.Fatal(err)
				}
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N)/float64(unmarshal), "unmarshals")
			b.ReportMetric(float64(len(document))/1e6, "document-MB")
			var memory runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&memory)
			runtime.KeepAlive(s)
			b.ReportMetric(float64(memory.HeapAlloc)/1e6, "kept-MB")
		})
	}
}

const openapiPets = `components:
  schemas:
    Pet:
      required: [kind]
      additionalProperties: false
      properties: {kind: {type: string}, '@id': {type: string}}
      discriminator: {propertyName: kind, mapping: {cat: '#/components/schemas/Cat', fish: Fish, lost: '#/nothing'}}
    Cat: {allOf: [{$ref: '#/components/schemas/Pet'}, {required: [lives], properties: {lives: {type: integer}, size: {type: integer}}}]}
    Lion: {allOf: [{$ref: '#/components/schemas/Cat'}, {properties: {id: {type: integer}}}]}
    Dog: {allOf: [{$ref: '#/components/schemas/Pet'}, {properties: {size: {type: boolean}}}]}
    Fish: {properties: {fins: {}}, additionalProperties: false}
`

func openapiPetRig(t *testing.T, schema, more string) *openapiRig {
	schema = strings.ReplaceAll(schema, "@", "#/components/schemas/")
	return openapiStart(t, openapiWithBody("application/json: {schema: "+schema+"}")+openapiPets+more, mcp.OpenAPIOptions{}, nil)
}

func TestOpenAPIOffersThePropertiesOfSubtypes(t *testing.T) {
	r := openapiPetRig(t, "{$ref: '@Pet'}", "")
	openapiContains(t, string(r.tools["op"].InputSchema), "the subtypes are cat, fish, Dog, Lion",
		`"lives":{"type":"integer","description":"(when kind is cat or Lion)"}`)
	for _, args := range []string{`{"kind":"cat","lives":9,"size":1}`, `{"kind":"Dog","size":true}`, `{"kind":"fish","fins":2}`} {
		openapiEqual(t, r.send("op", args).body, args)
	}
	// The parent's own argument keeps the name that it would have without subtypes.
	openapiEqual(t, r.send("op", `{"kind":"Lion","id":"a","body_id":1}`).body, `{"kind":"Lion","@id":"a","id":1}`)

	const nested = `{"body":[{"kind":"cat","lives":9}]}`
	openapiEqual(t, openapiPetRig(t, "{items: {$ref: '@Pet'}}", "").send("op", nested).body, `[{"kind":"cat","lives":9}]`)
	openapiPetRig(t, "{$ref: '@Dog'}", "").refuses("op", `{"kind":"Dog","lives":9}`, "lives")
}

func TestOpenAPIKeepsAToolWhoseSubtypeIsBroken(t *testing.T) {
	r := openapiPetRig(t, "{$ref: '@Pet'}", "    Bad: {allOf: [{$ref: '#/components/schemas/Pet'}], properties: {a: {$ref: '#/nothing'}}}")
	openapiEqual(t, r.send("op", `{"kind":"cat"}`).body, `{"kind":"cat"}`)
	openapiContains(t, r.log.String(), "subtypes are left out", "points to nothing")
}

func TestOpenAPITellsTheTagOfEachAlternative(t *testing.T) {
	r := openapiPetRig(t, `{required: [kind], properties: {kind: {}}, oneOf: [{$ref: '@Cat'}, {$ref: '@Dog'}, {$ref: '@Fish'}],
		discriminator: {propertyName: kind, mapping: {c: Cat}, defaultMapping: Fish}}`, "")
	openapiContains(t, string(r.tools["op"].InputSchema), "when kind is c)", "when kind is Dog", "when kind is anything else")
	openapiEqual(t, r.send("op", `{"body":{"kind":"eel","fins":1}}`).body, `{"kind":"eel","fins":1}`)
}

func TestOpenAPISwaggerOffersThePropertiesOfSubtypes(t *testing.T) {
	r := openapiStart(t, swaggerPost("/", "parameters: [{name: b, in: body, schema: {$ref: '#/definitions/Pet'}}]")+`definitions:
  Pet: {discriminator: kind, properties: {kind: {}}}
  Cat: {allOf: [{$ref: '#/definitions/Pet'}], properties: {lives: {}}}`, mcp.OpenAPIOptions{}, nil)
	openapiEqual(t, r.send("op", `{"kind":"Cat","lives":9}`).body, `{"kind":"Cat","lives":9}`)
}
