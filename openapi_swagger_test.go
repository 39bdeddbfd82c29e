package mcp_test

import (
	"fmt"
	"mime"
	"net/http"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

// swaggerPost returns a document whose one operation, op, has the given members.
func swaggerPost(path, members string) string {
	return fmt.Sprintf("swagger: '2.0'\npaths: {%q: {post: {operationId: op, %s}}}\n", path, members)
}

// typeAndBody returns the content type and the body, with B for a boundary.
func (req openapiSent) typeAndBody() string {
	text := req.Header.Get("Content-Type") + "\n" + req.body
	if _, params, _ := mime.ParseMediaType(req.Header.Get("Content-Type")); params["boundary"] != "" {
		return strings.ReplaceAll(text, params["boundary"], "B")
	}
	return text
}

func openapiParts(parts ...string) string {
	const start = "--B\r\nContent-Disposition: form-data; "
	return "multipart/form-data; boundary=B\n" + start + strings.Join(parts, "\r\n"+start) + "\r\n--B--\r\n"
}

func TestOpenAPISwaggerWritesEveryCollectionFormat(t *testing.T) {
	for format, want := range map[string][3]string{
		"":      {"/a,b%2Cc?q=a,b%2Cc", "a,b,c", "f=a,b%2Cc"},
		"csv":   {"/a,b%2Cc?q=a,b%2Cc", "a,b,c", "f=a,b%2Cc"},
		"ssv":   {"/a%20b%2Cc?q=a%20b%2Cc", "a b,c", "f=a+b%2Cc"},
		"tsv":   {"/a%09b%2Cc?q=a%09b%2Cc", "a\tb,c", "f=a%09b%2Cc"},
		"pipes": {"/a%7Cb%2Cc?q=a%7Cb%2Cc", "a|b,c", "f=a%7Cb%2Cc"},
		"multi": {"/a,b%2Cc?q=a&q=b%2Cc", "a,b,c", "f=a&f=b%2Cc"},
	} {
		parameters := strings.ReplaceAll("parameters: [{name: p, in: path, @}, {name: q, in: query, @}, {name: h, in: header, @}, {name: f, in: formData, @}]",
			"@", "type: array, items: {type: string}, collectionFormat: '"+format+"'")
		r := openapiStart(t, swaggerPost("/{p}", parameters), mcp.OpenAPIOptions{}, nil)
		req := r.send("op", strings.ReplaceAll(`{"p":@,"q":@,"h":@,"f":@}`, "@", `["a","b,c"]`))
		openapiEqual(t, [3]string{req.RequestURI, req.Header.Get("H"), req.body}, want)
	}
	r := openapiStart(t, swaggerPost("/", `parameters: [{name: q, in: query, type: array, collectionFormat: pipes,
		items: {type: array, items: {type: integer, maximum: 9}}}]`), mcp.OpenAPIOptions{}, nil)
	openapiEqual(t, r.send("op", `{"q":[[1,2],[3]]}`).RequestURI, "/?q=1,2%7C3")
	r.refuses("op", `{"q":[[10]]}`, "9")
}

func TestOpenAPISwaggerWritesEveryKindOfBody(t *testing.T) {
	const shared = `
consumes: [application/vnd.api+json]
parameters: {item: {name: item, in: body, required: true, schema: {$ref: '#/definitions/Item'}}}
definitions: {Item: {properties: {name: {type: string}, due: {type: string, x-nullable: true}}}}`
	const item, file = "{$ref: '#/parameters/item'}", "{name: f, in: formData, type: file}"
	const upload = "name=\"f\"; filename=\"f\"\r\nContent-Type: application/octet-stream\r\n\r\nA"
	for _, c := range []struct{ members, args, want string }{
		{"parameters: [" + item + "]", `{"name":"a","due":null}`, "application/vnd.api+json\n" + `{"name":"a","due":null}`},
		{"consumes: [], parameters: [" + item + "]", `{}`, "application/json\n{}"},
		{"consumes: [text/xml], parameters: [" + item + "]", `{"body":"<Item/>"}`, "text/xml\n<Item/>"},
		{"consumes: [], parameters: [{name: b, in: body, schema: {type: string, format: binary}}]", `{"body":"QQ=="}`, "application/octet-stream\nA"},
		{"parameters: [{name: n, in: formData, type: integer}]", `{"n":1}`, "application/x-www-form-urlencoded\nn=1"},
		{"consumes: [multipart/form-data], parameters: [{name: n, in: formData, type: array, items: {type: string}, collectionFormat: pipes}]",
			`{"n":["a b","c"]}`, openapiParts("name=\"n\"\r\n\r\na b|c")},
		{"parameters: [" + file + "]", `{"f":"QQ=="}`, openapiParts(upload)},
		{"parameters: [{name: f, in: formData, type: array, items: {type: file}}]", `{"f":["QQ==","QQ=="]}`, openapiParts(upload, upload)},
		{"parameters: [" + file + ", " + item + "]", `{"f":"QQ==","name":"a"}`, openapiParts(upload, "name=\"name\"\r\n\r\na")},
	} {
		r := openapiStart(t, swaggerPost("/", c.members)+shared, mcp.OpenAPIOptions{}, nil)
		openapiEqual(t, r.send("op", c.args).typeAndBody(), c.want)
	}
	r := openapiStart(t, swaggerPost("/", "parameters: [{name: n, in: formData, type: integer, required: true}]"), mcp.OpenAPIOptions{}, nil)
	r.refuses("op", `{}`, "n")
}

func TestOpenAPISwaggerOperationOverridesItsPathItem(t *testing.T) {
	r := openapiStart(t, `swagger: 2.0
produces: [text/csv]
paths:
  /a:
    parameters: [{name: q, in: query, type: integer}, {name: old, in: body, schema: {type: integer}}]
    put: {responses: {200: {schema: {type: file}}}}
    post:
      produces: [application/xml, application/json]
      parameters: [{name: q, in: query, type: string}, {name: new, in: body, schema: {type: string}}]
      responses: {200: {schema: {type: object}, headers: {X-Job: {type: string}}}}
    patch: {parameters: [{name: a, in: body}, {name: b, in: body}]}
    delete: {parameters: [{name: a, in: query, type: array, collectionFormat: commas}]}
`, mcp.OpenAPIOptions{OutputSchemas: true}, func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("X-Job", "7") })
	r.hasTools("put_a", "post_a")
	openapiContains(t, r.log.String(), "more than one body parameter", "is not a collectionFormat")
	put, post := r.send("put_a", `{"q":1,"body":2}`), r.send("post_a", `{"q":"x","body":"y"}`)
	openapiEqual(t, []string{put.RequestURI, put.body, put.Header.Get("Accept"), string(r.tools["put_a"].OutputSchema)}, []string{"/a?q=1", "2", "text/csv", ""})
	openapiEqual(t, []string{post.RequestURI, post.body, post.Header.Get("Accept"), string(r.tools["post_a"].OutputSchema)},
		[]string{"/a?q=x", `"y"`, "application/json", `{"type":"object"}`})
	openapiEqual(t, openapiNotes(r.call("post_a", `{}`)), "X-Job: 7")
}

type roundTripFunc func(*http.Request) (*http.Response, error)

func (f roundTripFunc) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

func TestOpenAPISwaggerFindsTheServer(t *testing.T) {
	for _, c := range []struct{ root, own, source, want string }{
		{"host: api.example\nbasePath: /v1/", "", "", "https://api.example/v1/a"},
		{"host: api.example:81\nschemes: [ws, http]", "", "", "http://api.example:81/a"},
		{"host: api.example\nschemes: [http, https]", "", "http://docs.example", "https://api.example/a"},
		{"host: api.example\nschemes: [http, https]", "", "http://api.example", "http://api.example/a"},
		{"host: api.example\nschemes: [https]", "schemes: [http]", "", "http://api.example/a"},
		{"basePath: /v1", "", "http://docs.example:81/x/swagger.json", "http://docs.example:81/v1/a"},
	} {
		var got string
		client := &http.Client{Transport: roundTripFunc(func(r *http.Request) (*http.Response, error) {
			got = r.URL.String()
			return &http.Response{StatusCode: http.StatusNoContent, Body: http.NoBody}, nil
		})}
		openapiConnect(t, swaggerPost("/a", c.own)+c.root, mcp.OpenAPIOptions{DocumentURL: c.source, HTTPClient: client}).call("op", `{}`)
		openapiEqual(t, got, c.want)
	}
	r := openapiStart(t, swaggerPost("/a", "")+"basePath: /v1", mcp.OpenAPIOptions{}, nil)
	openapiEqual(t, r.send("op", `{}`).RequestURI, "/a")
	openapiContains(t, r.log.String(), `replaces the document's basePath too" subject=/v1`)
}

func TestOpenAPISwaggerKeepsArgumentsFromCredentials(t *testing.T) {
	document := swaggerPost("/", "parameters: [{name: key, in: query, type: string}, {name: Authorization, in: header, type: string, required: true}]") +
		"securityDefinitions: {k: {type: apiKey, in: query, name: key}}"
	r := openapiStart(t, document, mcp.OpenAPIOptions{Prepare: func(*http.Request) error { return nil }}, nil)
	r.refuses("op", `{"key":"mine"}`, "key")
	r = openapiStart(t, document, mcp.OpenAPIOptions{}, nil)
	r.refuses("op", `{"Authorization":"mine"}`, "Authorization")
	openapiContains(t, r.log.String(), `so configure it" subject=Authorization`)
}
