package mcp_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/google/go-cmp/cmp"
	"github.com/mcp/mcp"
)

// An openapiRig is an imported document, a client of it and the mock API behind it.
type openapiRig struct {
	t        *testing.T
	client   *mcp.Client
	tools    map[string]mcp.Tool
	log      strings.Builder
	requests chan openapiSent
}

type openapiSent struct {
	*http.Request
	body string
}

// openapiStart imports document. MOCK in it and in the options' URLs stands for
// the mock, which is the base URL if the options give no URL.
func openapiStart(t *testing.T, document string, opts mcp.OpenAPIOptions, respond http.HandlerFunc) *openapiRig {
	t.Helper()
	requests := make(chan openapiSent, 64)
	mock := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		requests <- openapiSent{req, string(body)}
		if respond != nil {
			respond(w, req)
		}
	}))
	t.Cleanup(mock.Close)
	if opts.BaseURL+opts.DocumentURL == "" {
		opts.BaseURL = "MOCK"
	}
	fill := strings.NewReplacer("MOCK", mock.URL).Replace
	opts.BaseURL = fill(opts.BaseURL)
	opts.DocumentURL = fill(opts.DocumentURL)
	r := openapiConnect(t, fill(document), opts)
	r.requests = requests
	return r
}

// openapiConnect imports document for options that bring their own mock.
func openapiConnect(t *testing.T, document string, opts mcp.OpenAPIOptions) *openapiRig {
	t.Helper()
	r := &openapiRig{t: t, tools: map[string]mcp.Tool{}}
	opts.Logger = slog.New(slog.NewTextHandler(&r.log, nil))
	s, err := mcp.OpenAPI([]byte(document), &opts)
	if err != nil {
		t.Fatal(err)
	}
	r.client, err = mcp.Connect(t.Context(), mcp.InProcess(s), nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { r.client.Close() })
	for tool, err := range r.client.Tools(t.Context()) {
		if err != nil {
			t.Fatal(err)
		}
		r.tools[tool.Name] = tool
	}
	return r
}

func (r *openapiRig) call(tool, args string) *mcp.ToolResult {
	r.t.Helper()
	result, err := mcp.Call[*mcp.ToolResult](r.t.Context(), r.client, tool, json.RawMessage(args))
	if result == nil {
		r.t.Fatalf("%s %s: %v", tool, args, err)
	}
	return result
}

// send returns the request that a successful call makes.
func (r *openapiRig) send(tool, args string) openapiSent {
	r.t.Helper()
	if result := r.call(tool, args); result.IsError {
		r.t.Fatalf("%s %.300s: %s", tool, args, result.Content[0].Text)
	}
	return <-r.requests
}

// refuses checks that a call fails with want in its text and sends nothing.
func (r *openapiRig) refuses(tool, args, want string) {
	r.t.Helper()
	if result := r.call(tool, args); !result.IsError || !strings.Contains(result.Content[0].Text, want) || len(r.requests) > 0 {
		r.t.Fatalf("%s %s: got %+v and %d requests, want an error with %q", tool, args, result, len(r.requests), want)
	}
}

func (r *openapiRig) hasTools(want ...string) {
	r.t.Helper()
	var got []string
	for name := range r.tools {
		got = append(got, name)
	}
	slices.Sort(got)
	slices.Sort(want)
	openapiEqual(r.t, got, want)
}

func openapiEqual[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

func openapiContains(t *testing.T, text string, wants ...string) {
	t.Helper()
	for _, want := range wants {
		if !strings.Contains(text, want) {
			t.Errorf("%q is not in %.2000q", want, text)
		}
	}
}

const openapiHead = "openapi: 3.0.3\ninfo: {title: Test, version: 1.0}\n"

// openapiPost returns a document whose one operation, op, has the given members.
func openapiPost(path, members string) string {
	return fmt.Sprintf("%spaths: {%q: {post: {operationId: op, %s}}}\n", openapiHead, path, members)
}

func TestOpenAPIErrorsNameTheCause(t *testing.T) {
	good := openapiPost("/a", "")
	served := good + "servers: [{url: 'https://api.example'}]"
	for _, c := range []struct {
		document string
		opts     mcp.OpenAPIOptions
		want     string
	}{
		{document: "swagger: '1.2'", want: `version "1.2"`},
		{document: "swagger: '2.0'\nbasePath: /v1\npaths: {/a: {get: {}}}", want: `only "/v1": set OpenAPIOptions.BaseURL`},
		{document: "swagger: '2.0'\nhost: api.example\nschemes: [wss]\npaths: {/a: {get: {}}}", want: `only "wss://api.example/"`},
		{document: "// Pets\n{\"openapi\": \"3.1.0\"}", want: "comment"},
		{document: "", want: "not an OpenAPI document"},
		{document: "<html>\n<p>Sign in</p>", want: "not an OpenAPI document"},
		{document: `{"name": "x"}`, want: "not an OpenAPI document"},
		{document: `{"openapi": "3.1.0", "paths": {`, want: "JSON ends unexpectedly"},
		{document: "openapi: 3.1.0\n\tpaths: {}", want: "YAML line 2"},
		{document: "// mine\n{\"openapi\": \"3.1.0\",\n\"a\": 1}", want: "begins with a comment"},
		{document: "openapi: 4.0.0", want: "version"},
		{document: openapiHead + "webhooks: {a: {post: {}}}", want: "no operations"},
		{document: good, want: "set OpenAPIOptions.BaseURL"},
		{good, mcp.OpenAPIOptions{BaseURL: "localhost:8080"}, "BaseURL is not an absolute"},
		{good, mcp.OpenAPIOptions{DocumentURL: ":"}, "DocumentURL"},
		{good, mcp.OpenAPIOptions{MaxDocumentBytes: 10}, "MaxDocumentBytes"},
		{served, mcp.OpenAPIOptions{Header: http.Header{"Key": {"x\n"}}}, "line break"},
		{served, mcp.OpenAPIOptions{Header: http.Header{"Key": {"x"}}}, "credentials go only"},
		{served, mcp.OpenAPIOptions{Prepare: func(*http.Request) error { return nil }, DocumentURL: "https://docs.example/a"}, "credentials go only"},
		{served, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{Path: "("}}}, "Routes[0]"},
		{served, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{}, {Method: "DELTE"}}}, "Routes[1]"},
		{served, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{Name: "a b"}}}, `the name "a b"`},
		{served, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{BaseURL: "files.example"}}}, "Routes[0]: its base URL"},
	} {
		if _, err := mcp.OpenAPI([]byte(c.document), &c.opts); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%q: got %v, want %q", c.document, err, c.want)
		}
	}
	if _, err := mcp.OpenAPI([]byte(served), nil); err != nil {
		t.Error(err)
	}
}

func TestOpenAPIReadsJSONAndYAMLHoweverSaved(t *testing.T) {
	for _, document := range []string{
		"openapi: 3.1\npaths:\n  /a:\n    get:\n      summary: |\n        One\n        two\n",
		"{\n\"openapi\": \"3.1.0\",\n\"paths\": {\"/a\": {\"get\": {\"summary\": \"One\\ntwo\"}}}}\n",
	} {
		r := openapiStart(t, "\ufeff"+strings.ReplaceAll(document, "\n", "\r\n"), mcp.OpenAPIOptions{}, nil)
		openapiEqual(t, r.tools["get_a"].Description, "One\ntwo")
	}
}

func TestOpenAPINamesAreShortUniqueAndStable(t *testing.T) {
	long := strings.Repeat("x", 70)
	paths := []string{
		"/a: {get: {operationId: '-admin.users/list--all_'}, put: {operationId: 取得}}",
		"'/pets/{id}': {delete: {}}",
		"/b: {get: {operationId: same}}",
		"/c: {get: {operationId: same}}",
		"/d: {get: {operationId: " + long + "1}, put: {operationId: " + long + "2}}",
	}
	targets := func() map[string]string {
		targets := map[string]string{}
		for name, tool := range openapiStart(t, openapiHead+"paths:\n  "+strings.Join(paths, "\n  "), mcp.OpenAPIOptions{}, nil).tools {
			targets[name] = tool.Description
			if len(name) > 64 {
				t.Errorf("%s is too long", name)
			}
		}
		return targets
	}
	first := targets()
	slices.Reverse(paths)
	openapiEqual(t, targets(), first)
	openapiEqual(t, len(first), 7)
	openapiEqual(t, []string{first["admin_users_list_all"], first["put_a"], first["delete_pets_id"]}, []string{"GET /a", "PUT /a", "DELETE /pets/{id}"})
}

const openapiMethods = openapiHead + `paths:
  x-note: {get: {}}
  /pets: {get: {summary: List, description: All pets.}, post: {deprecated: true, summary: Add, description: Add a pet.}}
  /pets/mine: {put: {}, delete: {}}
  /admin: {get: {}, patch: {}}
`

func TestOpenAPIDescribesToolsByTextAndMethod(t *testing.T) {
	r := openapiStart(t, openapiMethods, mcp.OpenAPIOptions{}, nil)
	openapiEqual(t, r.tools["get_pets"].Description, "List\n\nAll pets.")
	openapiEqual(t, r.tools["post_pets"].Description, "Deprecated. Add a pet.")
	for name, want := range map[string][3]bool{
		"get_pets": {true, true, false}, "post_pets": {false, false, true}, "patch_admin": {false, false, true},
		"put_pets_mine": {false, true, true}, "delete_pets_mine": {false, true, true},
	} {
		a := r.tools[name].Annotations
		openapiEqual(t, [3]bool{*a.ReadOnlyHint, *a.IdempotentHint, *a.DestructiveHint}, want)
	}
}

func TestOpenAPIFirstMatchingRouteWins(t *testing.T) {
	r := openapiStart(t, openapiMethods, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{
		{Path: "^/admin", Method: "get", Name: "status", Description: "Check."},
		{Path: "adm", Exclude: true},
		{Method: "DELETE", Exclude: true},
		{Path: "/typo", Exclude: true},
	}}, nil)
	r.hasTools("status", "get_pets", "post_pets", "put_pets_mine")
	openapiEqual(t, r.tools["status"].Description, "Check.")
	openapiContains(t, r.log.String(), `route applies to no operation" path=/typo`)

	r = openapiStart(t, openapiMethods, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{Method: "PATCH", Name: "get_pets"}}}, nil)
	openapiEqual(t, len(r.tools), 6)
	openapiEqual(t, r.send("get_pets", `{}`).Method, "PATCH")

	_, err := mcp.OpenAPI([]byte(openapiMethods), &mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{Method: "GET", Name: "read"}}})
	var clash *mcp.NameCollisionError
	if !errors.As(err, &clash) || clash.Name != "read" || clash.Owner != "GET /pets" || clash.Newcomer != "GET /admin" {
		t.Errorf("got %v, want a collision", err)
	}
}

func TestOpenAPIFindsTheServer(t *testing.T) {
	header := http.Header{"x-key": {"k"}}
	for _, c := range []struct {
		servers, own string
		opts         mcp.OpenAPIOptions
		want         string
	}{
		{"", "", mcp.OpenAPIOptions{DocumentURL: "MOCK/docs/openapi.json?v=1", Header: header}, "/a"},
		{"servers: [{url: v1/}]", "", mcp.OpenAPIOptions{DocumentURL: "MOCK/docs/openapi.json", Header: header}, "/docs/v1/a"},
		{"servers: [{url: 'MOCK/{v}', variables: {v: {default: 2}}}]", "", mcp.OpenAPIOptions{DocumentURL: "file:///a.yaml"}, "/2/a"},
		{"servers: [{url: /root}]", "servers: [{url: /own}]", mcp.OpenAPIOptions{DocumentURL: "MOCK"}, "/own/a"},
		{"servers: [{url: /root}]", "servers: [{url: /own}]", mcp.OpenAPIOptions{BaseURL: "MOCK/v2/?key=1"}, "/v2/a?key=1"},
	} {
		openapiEqual(t, openapiStart(t, openapiPost("/a", c.own)+c.servers, c.opts, nil).send("op", `{}`).RequestURI, c.want)
	}
}

func TestOpenAPISkipsWhatItCannotExpress(t *testing.T) {
	body := func(media, schema string) string {
		return fmt.Sprintf("{post: {requestBody: {content: {%s: {schema: %s}}}}}", media, schema)
	}
	cases := map[string]string{
		"{additionalOperations: {CONNECT: {}}}":                                     "tunnel",
		"{additionalOperations: {'A B': {}}}":                                       "not an HTTP method",
		"{additionalOperations: {POST: {}}}":                                        "a field of its own",
		"{post: {requestBody: {content: {application/json: {$ref: '#/nothing'}}}}}": "points to nothing",
		body("multipart/mixed", "{}"):                                               "multipart/mixed",
		body("application/json", "{$ref: '#/nothing'}"):                             "points to nothing",
		body("application/json", "{items: {$ref: 'MOCK/s.json'}}"):                  "none is fetched",
		body("application/json", "{$ref: ../secret.json}"):                          "leaves OpenAPIOptions.Files",
		"{$ref: missing.yaml}":                                                      "does not exist",
		"{$ref: broken.yaml}":                                                       "YAML line 1",
		"{get: {parameters: [{$ref: '#/loop'}]}}":                                   "circle",
		"{get: {parameters: [{$ref: '#/noted'}]}}":                                  "circle",
		"{get: {parameters: [{name: a, in: body}]}}":                                "not a location",
		"{get: {parameters: [{name: 'a b', in: header}]}}":                          "name is not valid",
		"{get: {parameters: [{name: a, in: header, style: deepObject}]}}":           "style",
		"{trace: {}}": "TRACE",
	}
	for item, reason := range cases {
		r := openapiStart(t, openapiAt("3.2.0", openapiHead)+"loop: {$ref: '#/loop'}\nnoted: {$ref: '#/noted', name: a, in: query}\npaths: {/good: {get: {}}, /bad: "+item+"}",
			mcp.OpenAPIOptions{Files: fstest.MapFS{"broken.yaml": {Data: []byte("a: 'b")}}}, nil)
		r.hasTools("get_good")
		openapiContains(t, r.log.String(), "operation skipped", "/bad", reason)
		openapiEqual(t, len(r.requests), 0)
	}
}

func TestOpenAPIFollowsReferencesAcrossFiles(t *testing.T) {
	document := openapiHead + "paths: {/a: {$ref: 'my%20paths/a.yaml'}}"
	r := openapiStart(t, document, mcp.OpenAPIOptions{Files: fstest.MapFS{
		"my paths/a.yaml": {Data: []byte("get: {parameters: [{$ref: '../types.json#/a~1b/0', description: Mine.}]}")},
		"types.json":      {Data: []byte(`{"a/b": [{"name": "n", "in": "query", "description": "Theirs.", "schema": {"$ref": "#/int"}}], "int": {"type": "integer"}}`)},
	}}, nil)
	openapiContains(t, string(r.tools["get_a"].InputSchema), `"n":{"type":"integer","description":"Mine."}`)
	if _, err := mcp.OpenAPI([]byte(document), nil); err == nil || !strings.Contains(err.Error(), "set OpenAPIOptions.Files") {
		t.Errorf("without Files: %v", err)
	}
}

func TestOpenAPICancellationEndsTheRequest(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan struct{})
	r := openapiStart(t, openapiPost("/a", ""), mcp.OpenAPIOptions{}, func(_ http.ResponseWriter, req *http.Request) {
		cancel()
		<-req.Context().Done()
		close(ended)
	})
	if _, err := mcp.Call[*mcp.ToolResult](ctx, r.client, "op", nil); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
	<-ended
}

func TestOpenAPIServerCanBeMounted(t *testing.T) {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL) }))
	defer api.Close()
	child, err := mcp.OpenAPI([]byte(openapiPost("/{id}", "")), &mcp.OpenAPIOptions{BaseURL: api.URL})
	if err != nil {
		t.Fatal(err)
	}
	parent := mcp.NewServer("parent", "1", nil)
	if err := parent.Mount("pets_", child, nil); err != nil {
		t.Fatal(err)
	}
	c, err := mcp.Connect(t.Context(), mcp.InProcess(parent), nil)
	if err != nil {
		t.Fatal(err)
	}
	defer c.Close()
	if got, err := mcp.Call[string](t.Context(), c, "pets_op", map[string]string{"id": "7"}); got != "/7" || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestOpenAPIRouteHasABaseURLOfItsOwn(t *testing.T) {
	const document = openapiHead + `servers: [{url: 'https://api.example'}]
paths:
  /a: {get: {}, put: {servers: [{url: 'https://api.example/'}]}}
  /b: {servers: [{url: 'https://files.example'}], get: {}, put: {}}
`
	r := openapiStart(t, document, mcp.OpenAPIOptions{}, nil)
	openapiContains(t, r.log.String(), `a base URL of their own" subject=https://files.example first="GET /b"`)
	openapiEqual(t, strings.Count(r.log.String(), "\n"), 1)

	files := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, r.URL, " ", r.Header.Get("Key")) }))
	defer files.Close()
	r = openapiStart(t, document, mcp.OpenAPIOptions{Header: http.Header{"Key": {"k"}}, Routes: []mcp.OpenAPIRoute{{Path: "^/b", BaseURL: files.URL + "/up"}}}, nil)
	openapiEqual(t, []string{r.call("put_b", `{}`).Text(), r.send("get_a", `{}`).RequestURI, r.log.String()}, []string{"/up/b k", "/a", ""})
}

func TestOpenAPITellsTwinsApart(t *testing.T) {
	r := openapiStart(t, openapiHead+`paths:
  /a: {get: {summary: List.}, put: {operationId: same, summary: Put.}}
  /b: {get: {summary: List.}, put: {operationId: same, summary: Store.}, post: {summary: Add.}}
  /c: {post: {summary: Add.}}
`, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{Path: "/c", Exclude: true}}}, nil)
	var got []string
	for _, tool := range r.tools {
		got = append(got, tool.Description)
	}
	slices.Sort(got)
	openapiEqual(t, got, []string{"Add.", "List.\n\nGET /a", "List.\n\nGET /b", "Put.\n\nPUT /a", "Store.\n\nPUT /b"})
}

func TestOpenAPIImportsAdditionalOperations(t *testing.T) {
	r := openapiStart(t, `openapi: 3.2.0
webhooks: {changed: {post: {}}}
paths: {/a: {query: {operationId: find}, additionalOperations: {Copy: {}, LINK: {}, SEARCH: {operationId: find}}}}
`, mcp.OpenAPIOptions{Routes: []mcp.OpenAPIRoute{{Method: "link", Exclude: true}}}, nil)
	openapiEqual(t, len(r.tools), 3)
	openapiEqual(t, []string{r.send("find", `{}`).Method, r.send("copy_a", `{}`).Method}, []string{"QUERY", "Copy"})
	openapiContains(t, r.log.String(), "webhooks are left out")
}
