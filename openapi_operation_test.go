package mcp_test

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

func TestOpenAPIShortensLongArgumentNamesAndSendsTheOriginals(t *testing.T) {
	long := strings.Repeat("x", 64)
	names := []string{long, long + "1", long + "2"}
	r := openapiStart(t, openapiPost("/", "parameters: [{in: query, name: "+strings.Join(names, "}, {in: query, name: ")+"}]"), mcp.OpenAPIOptions{}, nil)
	var schema struct{ Properties map[string]any }
	must(t, json.Unmarshal(r.tools["op"].InputSchema, &schema))
	var sent []string
	for name := range schema.Properties {
		if !regexp.MustCompile(`^[\w.-]{1,64}$`).MatchString(name) {
			t.Errorf("hosts refuse the name %q", name)
		}
		sent = slices.AppendSeq(sent, maps.Keys(r.send("op", fmt.Sprintf(`{%q:1}`, name)).URL.Query()))
	}
	slices.Sort(sent)
	equal(t, sent, names)
}

func TestOpenAPISendsItsOwnCredentialOrTheUsersAndNoHeaderOfTheCallers(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		s, err := mcp.OpenAPI([]byte(openapiPost("/", "")), &mcp.OpenAPIOptions{
			BaseURL: "http://localhost",
			HTTPClient: serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				fmt.Fprint(w, r.Header["Authorization"], r.Header["Cookie"])
			})),
			Header: http.Header{"Authorization": {"Bearer gateway"}},
			Prepare: func(r *http.Request) error {
				if mcp.BindingFrom(r.Context()).Principal.ID == "bob" {
					r.Header.Set("Authorization", "Bearer up-bob")
				}
				return nil
			},
		})
		must(t, err)
		defer s.Shutdown(t.Context())
		as := guardServe(t, w, s)
		for _, step := range [][2]string{{"bob", "[Bearer up-bob] []"}, {"ada", "[Bearer gateway] []"}} {
			transport := as(step[0])
			transport.Header.Set("Cookie", "a=b")
			equal(t, call[string](t, w.dial(t, transport, nil), "op", nil), step[1])
		}
	})
}

// openapiAt returns a document of 3.0 as one of another version.
func openapiAt(version, document string) string {
	return strings.Replace(document, "3.0.3", version, 1)
}

func TestOpenAPIKeepsSlashesOnlyWhereTheyAreMeant(t *testing.T) {
	post := func(path, members string) string {
		return openapiPost(path, "parameters: [{name: name, in: path, "+members+"}]")
	}
	for _, document := range []string{
		post("/v1/{name}", "schema: {pattern: '[^/]+/[^/]+'}"),
		post("/v1/{name}", "x-ms-skip-url-encoding: true"),
		post("/v1/{name}", "x-multi-segment: true"),
		post("/v1/{name}", "allowReserved: true"),
		post("/v1/{name}", "description: 'Format: `shelves/{shelf}`'"),
		post("/v1/{name}", "}, {name: $.xgafv, in: query"),
		post("/v1/{+name}", ""),
		post("/v1/{name+}", ""),
		openapiPost("/v1/{*name}", ""),
		swaggerPost("/v1/{name=shelves/*}", "parameters: [{name: name, in: path, type: string}]"),
	} {
		r := openapiStart(t, document, mcp.OpenAPIOptions{}, nil)
		openapiEqual(t, r.send("op", `{"name":"a?/b#%2F"}`).RequestURI, "/v1/a%3F/b%23%252F")
		openapiEqual(t, r.send("op", `{"name":"/a/b"}`).RequestURI, "/v1/a/b")
		for _, name := range []string{"a/..", "../a", "a/./b", "a/..;/b", `a/..\\b`, "//host/a", "a/b//c"} {
			r.refuses("op", `{"name":"`+name+`"}`, "is part of the path")
		}
	}
	for _, document := range []string{
		post("/v1/{name}", "schema: {pattern: '^[a-z/]+$'}"),
		post("/v1/{name}", "schema: {pattern: 'a/b|arn:.*'}"),
		post("/v1/{name}", "description: 'As in /shelves/{shelf}', example: a/b"),
		openapiAt("3.2.0", post("/v1/{name}", "allowReserved: true")),
		openapiAt("3.10.0", post("/v1/{name}", "allowReserved: true")),
	} {
		openapiEqual(t, openapiStart(t, document, mcp.OpenAPIOptions{}, nil).send("op", `{"name":"a/b"}`).RequestURI, "/v1/a%2Fb")
	}
}

func TestOpenAPIFillsAQueryInThePath(t *testing.T) {
	const parameters = "parameters: [{name: q, in: path, x-multi-segment: true}, {name: n, in: query}]"
	for _, c := range []struct{ path, args, want string }{
		{"/find?text={q}&fixed", `{"q":"x&y=/#"}`, "/find?key=k&fixed&text=x%26y%3D%2F%23"},
		{"/find?q=is:{q}&limit={n}", `{"q":"a","n":2}`, "/find?key=k&q=is:a&limit=2"},
		{"/find?q={q}&limit={n}", `{"q":null}`, "/find?key=k"},
		{"/find{?q,n}", `{"q":"a","n":[1,2]}`, "/find?key=k&q=a&n=1&n=2"},
	} {
		r := openapiStart(t, openapiPost(c.path, parameters), mcp.OpenAPIOptions{BaseURL: "MOCK?key=k"}, nil)
		openapiEqual(t, r.send("op", c.args).RequestURI, c.want)
	}
	r := openapiStart(t, openapiHead+"paths: {'/a?key={k}': {get: {}}, '/b?{k}=1': {get: {}}}", mcp.OpenAPIOptions{BaseURL: "MOCK?key=k"}, nil)
	r.hasTools("get_a_key_k")
	r.refuses("get_a_key_k", `{"k":"mine"}`, `k`)
	openapiContains(t, r.log.String(), "the name of a query parameter")
}

func TestOpenAPIWritesTheParametersOfVersion32(t *testing.T) {
	start := func(path, parameter string) *openapiRig {
		document := openapiAt("3.2.0", openapiPost(path, "parameters: [{name: v, "+parameter+"}]")) + "json: {schema: {type: [object, 'null']}}"
		return openapiStart(t, document, mcp.OpenAPIOptions{BaseURL: "MOCK?key=k", Header: http.Header{"Cookie": {"id=1"}}}, nil)
	}
	const form = "in: querystring, content: {application/x-www-form-urlencoded: {schema: {properties: {b: {}}}, encoding: {b: {explode: false}}}}"
	const text = "in: querystring, content: {text/plain: {}}"
	for _, c := range []struct{ path, parameter, value, want string }{
		{"/", form, `{"a":"x +","b":[1,2]}`, "/?key=k&a=x+%2B&b=1,2 id=1"},
		{"/", text, `"a=1&b[]=x y#"`, "/?key=k&a=1&b%5B%5D=x%20y%23 id=1"},
		{"/", "in: querystring, content: {application/json: {$ref: '#/json'}}", `{"a":"&"}`, "/?key=k&%7B%22a%22%3A%22%26%22%7D id=1"},
		{"/", "in: query, content: {application/json: {$ref: '#/json'}}", `null`, "/?key=k&v=null id=1"},
		{"/", "in: cookie, style: cookie", `{"a":"x/y%20","b":2}`, "/?key=k id=1; a=x/y%20; b=2"},
		{"/{v}", "in: path, allowReserved: true", `"a:b@c?d"`, "/a:b@c%3Fd?key=k id=1"},
	} {
		req := start(c.path, c.parameter).send("op", `{"v":`+c.value+`}`)
		openapiEqual(t, req.RequestURI+" "+req.Header.Get("Cookie"), c.want)
	}
	start("/", form).refuses("op", `{"v":{"key":1}}`, "cannot set")
	start("/", text).refuses("op", `{"v":"a&%6Bey=1"}`, "cannot set")
	start("/{v}", "in: path, allowReserved: true").refuses("op", `{"v":"%2e%2E"}`, "is part of the path")
	r := start("/", "in: cookie, style: cookie, examples: {a: {dataValue: x}}")
	r.refuses("op", `{"v":"a; id=2"}`, "semicolon")
	r.refuses("op", `{"v":{" id":2}}`, "cannot set")
	openapiContains(t, string(r.tools["op"].InputSchema), `"examples":["x"]`)
}
