package mcp

// This file tests the compiler and the validator on their own.

import (
	"encoding/json"
	"fmt"
	"math/big"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
)

const schemaTestDraft7 = `"$schema":"http://json-schema.org/draft-07/schema#",`

var schemaTestCases = []struct{ schema, valid, invalid, problem string }{
	{`{"type":["integer","null"]}`, `5.0`, `5.5`, `expected integer or null, got 5.5`},
	{`{"items":false}`, `[]`, `[{}]`, `[0]: expected no value, got an object`},
	{`{"maximum":9007199254740992}`, `9007199254740992`, `9007199254740993`, `expected at most 9007199254740992, got 9007199254740993`},
	{`{"type":"integer","exclusiveMinimum":0}`, `1e999999999`, `-1e999999999`, `expected more than 0, got -1e999999999`},
	{`{"exclusiveMaximum":1e-999999999}`, `0`, `0.1`, `expected less than 1e-999999999, got 0.1`},
	{`{"multipleOf":0.01}`, `19.99`, `0.001`, `expected a multiple of 0.01, got 0.001`},
	{`{"multipleOf":7}`, `7e999999999`, `1e999999999`, `expected a multiple of 7, got 1e999999999`},
	{`{"enum":["a", 1.0]}`, `10e-1`, `"b"`, `expected one of ["a",1.0], got "b"`},
	{`{"const":{"a":[1],"b":null}}`, `{"b":null,"\u0061":[1.0]}`, `{"a":[1]}`, `expected {"a":[1],"b":null}, got an object`},
	{`{"minLength":2,"maxLength":2}`, `"\ud83d\ude00é"`, `"\ud83d\ude00"`, `expected at least 2 characters, got 1`},
	{`{"pattern":"^\\u00e9+$","format":"email"}`, `"éé"`, `"e"`, `expected a match for ^\u00e9+$, got "e"`},
	{`{"uniqueItems":true,"maxItems":1e30}`, `[1,"1",[1],true]`, `[0,{"a":1},{"a":1.0}]`, `expected unique items, but items 1 and 2 are equal`},
	{`{"contains":{"const":1},"minContains":1,"maxContains":1}`, `[1,2]`, `[1,1]`, `expected at most 1 items that match "contains", got 2`},
	{`{"prefixItems":[{}],"contains":{"const":2},"unevaluatedItems":false}`, `[1,2]`, `[1,2,3]`, `[2]: expected no value, got 3`},
	{`{"minProperties":1,"maxProperties":1}`, `{"a":1}`, `{}`, `expected at least 1 properties, got 0`},
	{`{}`, `{"aba":1,"aca":1}`, `[{"a b":{"k":1,"\u006b":2}}]`, `[0]."a b": key "k" is repeated`},
	{`{"propertyNames":{"maxLength":1}}`, `{"a":1}`, `{"ab":1}`, `key "ab" is not allowed; ab: expected at most 1 characters, got 2`},
	{`{"properties":{"a":{}},"patternProperties":{"^x":{"type":"null"}},"additionalProperties":false}`, `{"a":1,"xy":null}`, `{"b":1,"c":1,"x":1}`,
		`unknown key "b" (valid keys: a, /^x/); unknown key "c"; x: expected null, got 1`},
	{`{"dependentRequired":{"a":["b"]},"dependentSchemas":{"c":false}}`, `{"b":1}`, `{"a":1}`, `missing required key "b"; key "a" makes this necessary`},
	{`{"anyOf":[{"properties":{"a":true}},{"properties":{"b":true}}],"unevaluatedProperties":false}`, `{"a":1,"b":1}`, `{"c":1}`, `unknown key "c"`},
	{`{"if":{"type":"string"},"then":{"minLength":1},"else":{"minimum":1}}`, `"a"`, `0`, `expected at least 1, got 0`},
	{`{"not":{"type":"null"}}`, `1`, `null`, `expected a value that "not" does not exclude, got null`},
	{`{"oneOf":[{"minimum":1},{"maximum":2}]}`, `3`, `2`, `expected exactly one alternative to match, but 2 do`},
	{`{"oneOf":[{"const":"r","title":"Red"},{"const":"g"}]}`, `"g"`, `"Red"`, `expected a match for one of 2 alternatives ("r" | "g"), got "Red"`},
	{`{"anyOf":[{"type":"null"},{"type":"string","minLength":2}]}`, `null`, `"a"`, `expected at least 2 characters, got 1`},
	{`{"anyOf":[{"required":["id"]},{"required":["k"],"properties":{"k":{"const":1}}},{"type":"null"}]}`, `{"id":1}`, `{}`,
		`expected a match for one of 3 alternatives (object with id | object with k=1 | null), got an object`},
	{schemaTestExpression, `{"v":[` + schemaTestNest(400, "1") + `]}`, `{"v":[` + schemaTestNest(2, "true") + `]}`,
		`v[0].arg.arg: expected a match for one of 3 alternatives (integer | object), got true`},
	{`{"allOf":[{"$ref":"#/$defs/a~1b%25/allOf/0"},{"$ref":"#n"}],"$defs":{"a/b%":{"allOf":[{"minimum":1}]},"n":{"$anchor":"n","multipleOf":2}}}`, `2`, `-1`,
		`expected at least 1, got -1; expected a multiple of 2, got -1`},
	{`{"$id":"https://example.com/a","$ref":"list","$defs":{"t":{"$dynamicAnchor":"t","type":"string"},
		"l":{"$id":"list","items":{"$dynamicRef":"#t"},"$defs":{"t":{"$dynamicAnchor":"t"}}}}}`, `["a"]`, `[1]`, `[0]: expected string, got 1`},
	{`{` + schemaTestDraft7 + `"items":[{"$ref":"#a","type":"null"}],"additionalItems":false,"definitions":{"a":{"$id":"#a"}}}`, `[1]`, `[1,2]`, `[1]: expected no value, got 2`},
	{`{` + schemaTestDraft7 + `"dependencies":{"a":["b"]},"unevaluatedProperties":false}`, `{"c":1}`, `{"a":1}`, `missing required key "b"; key "a" makes this necessary`},
}

func schemaTestCompile(t *testing.T, text string) *schema {
	t.Helper()
	s, err := compileSchema([]byte(text))
	if err != nil {
		t.Fatalf("%s: %v", text, err)
	}
	return s
}

func TestSchemaValidatesAndSaysWhatIsWrong(t *testing.T) {
	for _, c := range schemaTestCases {
		s := schemaTestCompile(t, c.schema)
		if err := s.validate([]byte(c.valid)); err != nil {
			t.Errorf("%s on %.100s: %v", c.schema, c.valid, err)
		}
		if err := s.validate([]byte(c.invalid)); err == nil || err.Error() != c.problem {
			t.Errorf("%s on %s:\n got %v\nwant %s", c.schema, c.invalid, err, c.problem)
		}
	}
}

func TestSchemaErrorsStayShort(t *testing.T) {
	long := strings.Repeat("é", 5000)
	for text, value := range map[string]string{
		`{"items":{"type":"null"}}`:      schemaTestList(1e5, func(int) string { return `"` + long + `"` }),
		`{"additionalProperties":false}`: `{"` + long + `":1}`,
		schemaTestExpression:             `{"v":[` + schemaTestNest(400, "true") + `]}`,
	} {
		err := schemaTestCompile(t, text).validate([]byte(value))
		if err == nil || err == errSchemaWork || len(err.Error()) > 800 {
			t.Errorf("%s: got %v, want a short account", text, err)
		}
	}
}

func TestSchemaBoundsItsWork(t *testing.T) {
	t.Parallel()
	bomb := `"d60":{}`
	for n := range 60 {
		bomb += fmt.Sprintf(`,"d%d":{"allOf":[{"$ref":"#/$defs/d%d"},{"$ref":"#/$defs/d%[2]d"}]}`, n, n+1)
	}
	for _, text := range []string{`{"$ref":"#"}`, `{"not":{"$ref":"#"}}`, `{"$ref":"#/$defs/d0","$defs":{` + bomb + `}}`} {
		if err := schemaTestCompile(t, text).validate([]byte(`1`)); err != errSchemaWork {
			t.Errorf("%.40s: got %v, want %v", text, err, errSchemaWork)
		}
	}
}

func TestSchemaRefusesWhatItCannotCompile(t *testing.T) {
	t.Parallel()
	for text, want := range map[string]string{
		`{"type":`:                "JSON ends unexpectedly",
		`[]`:                      "expected object or boolean, got []",
		`{"type":"a","type":"b"}`: `key "type" is repeated`,
		`{"$schema":"http://json-schema.org/draft-04/schema#"}`:       `unsupported dialect "http://json-schema.org/draft-04/schema#"`,
		`{"items":{"$ref":"https://example.com/a.json#/b"}}`:          "items.$ref: external reference https://example.com/a.json is not fetched",
		`{"$ref":"other.json"}`:                                       "external reference other.json",
		`{"$ref":"#/$defs/gone"}`:                                     `reference "#/$defs/gone" points to nothing`,
		`{"$ref":"%"}`:                                                "is not a URI reference",
		`{"$id":"` + strings.Repeat("a", 3000) + `"}`:                 "longer than 2048 bytes",
		`{"allOf":[{"$anchor":"a"},{"$anchor":"a"}]}`:                 "defined twice",
		`{"properties":{"a":{"required":true}}}`:                      "properties.a.required: expected array, got true",
		`{"exclusiveMinimum":true}`:                                   "expected number, got true",
		`{"multipleOf":0}`:                                            "expected a positive number",
		`{"anyOf":[]}`:                                                "at least one schema",
		`{"items":[{}]}`:                                              "items: expected object or boolean",
		`{"pattern":"(a)\\1"}`:                                        `pattern "(a)\\1" is not supported`,
		`{"allOf":[{}` + strings.Repeat(",{}", schemaMaxNodes) + `]}`: "more than 250000 subschemas",
	} {
		_, err := compileSchema([]byte(text))
		schemaTestWantError(t, text, err, want)
	}
}

func TestSchemaPatternsReadAsInECMAScript(t *testing.T) {
	for _, c := range [][3]string{ // a pattern, a match and a miss
		{`^\ud83d\ude00\u{41}$`, "😀A", "A"},
		{`^\p{Letter}\P{Script=Greek}\p{gc=Nd}$`, "éa1", "éα1"},
		{`^\s[\s]\S$`, "\u00a0\va", "  \u2003"},
		{`^.[^]$`, "a\n", "\r\n"},
		{`^(a|[])\cJ[\b]\\u0041[[:digit:].]$`, "a\n\b\\u0041.", "\n\b\\u0041."},
	} {
		s := schemaTestCompile(t, `{"pattern":`+string(jsonQuote(c[0]))+`}`)
		if s.validate(jsonQuote(c[1])) != nil || s.validate(jsonQuote(c[2])) == nil {
			t.Errorf("%s should match %q and not %q", c[0], c[1], c[2])
		}
	}
}

// schemaTestNumbers holds the arithmetic on two JSON numbers to that of math/big.
func schemaTestNumbers(t *testing.T, a, b string) {
	x, _ := new(big.Rat).SetString(a)
	y, _ := new(big.Rat).SetString(b)
	n, m := schemaParseNumber([]byte(a)), schemaParseNumber([]byte(b))
	u, fits := n.magnitude()
	abs := new(big.Int).Abs(x.Num())
	if n.compare(m) != x.Cmp(y) || n.whole() != x.IsInt() || fits != (x.IsInt() && abs.IsUint64()) || fits && u != abs.Uint64() ||
		(string(n.canonical(nil)) == string(m.canonical(nil))) != (x.Cmp(y) == 0) ||
		m.sign > 0 && m.count <= schemaDivisorDigits && n.multipleOf(m) != new(big.Rat).Quo(x, y).IsInt() {
		t.Errorf("wrong on %s and %s", a, b)
	}
}

func TestSchemaArithmeticIsExact(t *testing.T) {
	t.Parallel()
	rng := rand.New(rand.NewPCG(1, 2))
	pick := func(s ...string) string { return s[rng.IntN(len(s))] }
	number := func() string {
		return pick("", "", "-") + pick("0", "1", "10", "25", "1024", "18446744073709551615", "18446744073709551616") +
			pick("", "", ".0", ".5", ".010", ".25") + pick("", "", "e1", "E-1", "e+2", "e-3", "e19", "e80")
	}
	for range 10_000 {
		schemaTestNumbers(t, number(), number())
	}
}

func FuzzSchemaNumber(f *testing.F) {
	f.Add("-10.50e2", "0.025")
	f.Fuzz(func(t *testing.T, a, b string) {
		for _, text := range []string{a, b} {
			_, exponent, _ := strings.Cut(strings.ToLower(text), "e")
			if !json.Valid([]byte(text)) || strings.Trim(text, "-+.eE0123456789") != "" || len(exponent) > 4 {
				return
			}
		}
		schemaTestNumbers(t, a, b)
	})
}

func FuzzSchemaValidate(f *testing.F) {
	for _, c := range schemaTestCases {
		f.Add(c.schema, c.invalid)
	}
	f.Add(schemaTestImported, `{"pet":"{\"kind\":\"cat\",\"lives\":\"9\"}","limit":null}`)
	f.Fuzz(func(t *testing.T, text, value string) {
		schemaHeaders([]byte(text))
		s, err := compileSchema([]byte(text))
		args, malformed := jsonCheck([]byte(value), 512, nil)
		if err != nil || malformed != nil {
			return
		}
		published := s.resource.document.text
		if schemaWarnings(published); !json.Valid(schemaPortable(published)) {
			t.Fatalf("the portable form is %s", schemaPortable(published))
		}
		verdict := s.validate(args)
		// Whatever is decoded is valid, and whatever is valid is decoded.
		wrapper := jsonSet(published, "type", []byte(`"object"`))
		d, err := newSchemaDecoder(reflect.TypeFor[json.RawMessage](), wrapper, schemaOptions{})
		if err != nil {
			return
		}
		var got json.RawMessage
		if err := d.decode(args, reflect.ValueOf(&got).Elem()); err == nil && (!json.Valid(got) || d.schema.validate(got) != nil) {
			t.Errorf("decoded to the invalid %s", got)
		} else if err != nil && err != errSchemaWork && verdict == nil && string(wrapper) == string(published) {
			t.Errorf("valid arguments were refused: %v", err)
		}
	})
}
