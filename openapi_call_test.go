package mcp_test

import (
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// The table is the style examples of OpenAPI 3.1.1, section 4.8.12.6.
func TestOpenAPIWritesEveryParameterStyle(t *testing.T) {
	values := [3]string{`"blue"`, `["blue","black","brown"]`, `{"R":100,"G":200,"B":150}`}
	for parameter, wants := range map[string][3]string{
		"in: path, style: matrix":                {"/;color=blue", "/;color=blue,black,brown", "/;color=R,100,G,200,B,150"},
		"in: path, style: matrix, explode: true": {"/;color=blue", "/;color=blue;color=black;color=brown", "/;R=100;G=200;B=150"},
		"in: path, style: label":                 {"/.blue", "/.blue,black,brown", "/.R,100,G,200,B,150"},
		"in: path, style: label, explode: true":  {"/.blue", "/.blue.black.brown", "/.R=100.G=200.B=150"},
		"in: path":                               {"/blue", "/blue,black,brown", "/R,100,G,200,B,150"},
		"in: path, explode: true":                {"/blue", "/blue,black,brown", "/R=100,G=200,B=150"},
		"in: query, explode: false":              {"/?color=blue", "/?color=blue,black,brown", "/?color=R,100,G,200,B,150"},
		"in: query":                              {"/?color=blue", "/?color=blue&color=black&color=brown", "/?R=100&G=200&B=150"},
		"in: query, style: spaceDelimited":       {"", "/?color=blue%20black%20brown", "/?color=R%20100%20G%20200%20B%20150"},
		"in: query, style: pipeDelimited":        {"", "/?color=blue%7Cblack%7Cbrown", "/?color=R%7C100%7CG%7C200%7CB%7C150"},
		"in: query, style: deepObject":           {"", "", "/?color%5BR%5D=100&color%5BG%5D=200&color%5BB%5D=150"},
		"in: header":                             {"/blue", "/blue,black,brown", "/R,100,G,200,B,150"},
		"in: header, explode: true":              {"/blue", "/blue,black,brown", "/R=100,G=200,B=150"},
		"in: cookie, explode: false":             {"/color=blue", "/color=blue,black,brown", "/color=R,100,G,200,B,150"},
		"in: cookie":                             {"/color=blue", "/color=blue; color=black; color=brown", "/R=100; G=200; B=150"},
	} {
		path := "/"
		if strings.Contains(parameter, "path") {
			path = "/{color}"
		}
		r := openapiStart(t, openapiPost(path, "parameters: [{name: color, "+parameter+"}]"), mcp.OpenAPIOptions{}, nil)
		for i, want := range wants {
			if want == "" {
				continue
			}
			req := r.send("op", `{"color":`+values[i]+`}`)
			if got := req.RequestURI + req.Header.Get("Color") + req.Header.Get("Cookie"); got != want {
				t.Errorf("%s, %s: got %s, want %s", parameter, values[i], got, want)
			}
		}
	}
}

func TestOpenAPIKeepsArgumentsInTheirPlace(t *testing.T) {
	r := openapiStart(t, openapiHead+`paths:
  /é x/{id}/{undeclared}.json?fixed#tag:
    parameters: [{name: id, in: path}, {name: q, in: query, schema: {type: integer}}]
    get:
      operationId: op
      parameters:
      - {name: q, in: query}
      - {name: raw, in: query, allowReserved: true}
      - {name: json, in: query, content: {application/json: {}}}
      - {name: deep, in: query, style: deepObject}
      - {name: X-Note, in: header}
      - {name: c, in: cookie}
`, mcp.OpenAPIOptions{BaseURL: "MOCK/v2"}, nil)
	for args, want := range map[string]string{
		`"id":"a/b?c#d%2e"`:                        "a%2Fb%3Fc%23d%252e/u.json?fixed",
		`"id":"@host"`:                             "%40host/u.json?fixed",
		`"id":3e7,"q":[1.5e-7,true,null]`:          "30000000/u.json?fixed&q=0.00000015&q=true",
		`"id":9007199254740993,"q":null`:           "9007199254740993/u.json?fixed",
		`"id":1,"q":"a&b=c +é"`:                    "1/u.json?fixed&q=a%26b%3Dc%20%2B%C3%A9",
		`"id":1,"q":"","raw":"a/b:c&d#e"`:          "1/u.json?fixed&q=&raw=a/b:c%26d%23e",
		`"id":1,"q":[],"json":{"a": ["b"]}`:        "1/u.json?fixed&json=%7B%22a%22%3A%5B%22b%22%5D%7D",
		`"id":1,"deep":{"a":[{"b":1}],"c":null}`:   "1/u.json?fixed&deep%5Ba%5D%5B0%5D%5Bb%5D=1",
		`"id":1,"q":{"a":[1,2],"b":{"c":1e99999}}`: "1/u.json?fixed&a=1&a=2&b=%7B%22c%22%3A1e99999%7D",
	} {
		openapiEqual(t, r.send("op", `{"undeclared":"u",`+args+`}`).RequestURI, "/v2/%C3%A9%20x/"+want)
	}
	req := r.send("op", `{"id":1,"undeclared":"u","X-Note":"a b/é","c":"x; admin=1"}`)
	openapiEqual(t, []string{req.Header.Get("X-Note"), req.Header.Get("Cookie")}, []string{"a b/é", "c=x%3B%20admin%3D1"})
	for _, id := range []string{`""`, `"."`, `".."`, `[]`, `null`, `"../admin"`, `"..;"`} {
		r.refuses("op", `{"undeclared":"u","id":`+id+`}`, `"id" is part of the path`)
	}
	r.refuses("op", `{"id":1,"undeclared":"u","X-Note":"a\r\nX-Admin: 1"}`, "line break")
	r.refuses("op", `{"id":1,"undeclared":"u","q":{"fixed":1}}`, `cannot set the query parameter "fixed"`)
	r.refuses("op", `{"id":1,"undeclared":"u","typo":1}`, "typo")
}

func TestOpenAPITellsClashingNamesApart(t *testing.T) {
	r := openapiStart(t, openapiPost("/items/{id}", `parameters: [{name: id, in: path}, {name: id, in: query},
		{name: 'page[size]', in: query}, {name: page_size, in: query}, {name: 'page(size)', in: query}, {name: 'since>', in: query}],
		requestBody: {required: true, content: {application/json: {schema: {required: [id, id], properties: {id: {}, _rev: {}, '@type': {}}}}}}`), mcp.OpenAPIOptions{}, nil)
	openapiContains(t, string(r.tools["op"].InputSchema), `"required":["id","body_id"]`)
	req := r.send("op", `{"id":1,"query_id":2,"query_page_size":3,"page_size":4,"since":5,"body_id":6,"_rev":7,"type":8}`)
	openapiEqual(t, req.RequestURI+" "+req.body, `/items/1?id=2&page%5Bsize%5D=3&page_size=4&since%3E=5 {"id":6,"_rev":7,"@type":8}`)
}

func TestOpenAPIWritesEveryKindOfBody(t *testing.T) {
	const object = "{schema: {properties: {a: {type: integer, default: 5}, b: {type: string, nullable: true}}}}"
	for _, c := range []struct{ content, args, contentType, body string }{
		{"application/xml: " + object + ", application/json: " + object, `{"a":12345678901234567890,"b":null}`, "application/json", `{"a":12345678901234567890,"b":null}`},
		{"application/merge-patch+json: " + object, `{"b":"<"}`, "application/merge-patch+json", `{"b":"<"}`},
		{"'*/*': " + object, `{"a":"1"}`, "application/json", `{"a":1}`},
		{"application/json: " + object, `{}`, "", ""},
		{"application/json: {schema: {type: array}}", `{"body":[1, 2]}`, "application/json", `[1,2]`},
		{"application/json: {schema: {properties: {a: {}}, additionalProperties: true}}", `{"a":1,"z":2}`, "application/json", `{"a":1,"z":2}`},
		{"application/json: {}", `{"body":"x"}`, "application/json", `"x"`},
		{"'text/*': {}", `{"body":"a\nb"}`, "text/plain", "a\nb"},
		{"application/xml: {schema: {type: string}}", `{"body":"<a/>"}`, "application/xml", "<a/>"},
		{"image/png: {}", `{"body":"AP8="}`, "image/png", "\x00\xff"},
		{"'*/*': {schema: {type: string, format: binary}}", `{"body":"AP8"}`, "application/octet-stream", "\x00\xff"},
		{"application/x-www-form-urlencoded: {schema: {properties: {id: {}, address: {}, tag: {}}}}",
			`{"id":"f81d","address":{"streetAddress":"123 Example Dr.","zip":"99999+1234"},"tag":["a","b"]}`, "application/x-www-form-urlencoded",
			"id=f81d&address=%7B%22streetAddress%22%3A%22123+Example+Dr.%22%2C%22zip%22%3A%2299999%2B1234%22%7D&tag=a&tag=b"},
		{"application/x-www-form-urlencoded: {schema: {properties: {a: {}, b: {}, c: {}}}, encoding: {a: {style: deepObject}, b: {explode: false}, c: {contentType: application/json}}}",
			`{"a":{"k":1},"b":[1,2],"c":"x"}`, "application/x-www-form-urlencoded", "a%5Bk%5D=1&b=1,2&c=%22x%22"},
		{"application/x-www-form-urlencoded: {}", `{"body":{"a&":"="}}`, "application/x-www-form-urlencoded", "a%26=%3D"},
		{"multipart/form-data: {schema: {properties: {n: {}, meta: {}, file: {format: binary}, more: {items: {contentMediaType: image/gif}}}}, encoding: {more: {contentType: 'image/gif, image/png'}}}",
			`{"n":[1,"x"],"meta":{"a":1},"file":"AP8=","file_filename":"a\"\r\n.png","more":["QQ=="]}`, "multipart/form-data; boundary=B",
			"--B\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\n1\r\n" +
				"--B\r\nContent-Disposition: form-data; name=\"n\"\r\n\r\nx\r\n" +
				"--B\r\nContent-Disposition: form-data; name=\"meta\"\r\nContent-Type: application/json\r\n\r\n{\"a\":1}\r\n" +
				"--B\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a%22%0D%0A.png\"\r\nContent-Type: image/png\r\n\r\n\x00\xff\r\n" +
				"--B\r\nContent-Disposition: form-data; name=\"more\"; filename=\"more\"\r\nContent-Type: image/gif\r\n\r\nA\r\n--B--\r\n"},
	} {
		req := openapiStart(t, openapiPost("/", "requestBody: {content: {"+c.content+"}}"), mcp.OpenAPIOptions{}, nil).send("op", c.args)
		openapiEqual(t, req.typeAndBody(), c.contentType+"\n"+c.body)
	}
}

func TestOpenAPIEnforcesTheRulesOfABody(t *testing.T) {
	start := func(body string) *openapiRig {
		return openapiStart(t, openapiPost("/", "requestBody: "+body), mcp.OpenAPIOptions{}, nil)
	}
	r := start("{content: {application/json: {schema: {required: [a], properties: {a: {}, b: {}, id: {readOnly: true}}, additionalProperties: {}}}}}")
	r.refuses("op", `{"b":1}`, `"a" is required`)
	r.refuses("op", `{"a":1,"id":1}`, "read-only")
	openapiEqual(t, r.send("op", `{}`).body, "")
	openapiEqual(t, start("{required: true, content: {application/json: {schema: {properties: {a: {}}}}}}").send("op", `{}`).body, "{}")
	r = start("{content: {application/json: {schema: {properties: {id: {}, url: {}}, oneOf: [{required: [id]}, {required: [url]}]}}}}")
	r.refuses("op", `{"body":{}}`, "body")
	openapiEqual(t, r.send("op", `{"body":{"url":"u"}}`).body, `{"url":"u"}`)
	start("{content: {image/png: {}}}").refuses("op", `{"body":"not base64!"}`, "must be base64")
}

func TestOpenAPIReturnsEveryKindOfResponse(t *testing.T) {
	var status int
	var contentType, body string
	r := openapiStart(t, openapiPost("/", "responses: {200: {content: {application/xml: {}, application/json: {schema: {type: string}}}}, 400: {content: {text/html: {}}}}"),
		mcp.OpenAPIOptions{MaxResponseBytes: 64}, func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Content-Type"] = []string{contentType}
			w.WriteHeader(status)
			fmt.Fprint(w, body)
		})
	for _, c := range []struct {
		status            int
		contentType, body string
		want              mcp.Content
		structured        string
	}{
		{200, "application/hal+json; charset=utf-8", "\ufeff{\"a\": null, \"n\": 9007199254740993}\n", mcp.Text(`{"a":null,"n":9007199254740993}`), `{"a":null,"n":9007199254740993}`},
		{200, "", "[1]", mcp.Text("[1]"), "[1]"},
		{200, "application/json", "oops", mcp.Text("oops"), ""},
		{200, "text/csv", "1", mcp.Text("1"), ""},
		{200, "image/png", "\x89PNG", mcp.Content{Type: "image", MIMEType: "image/png", Data: []byte("\x89PNG")}, ""},
		{200, "audio/wav", "RIFF", mcp.Content{Type: "audio", MIMEType: "audio/wav", Data: []byte("RIFF")}, ""},
		{200, "application/pdf", "%PDF", mcp.Content{Type: "resource", Resource: &mcp.ResourceContents{URI: "openapi:///op", MIMEType: "application/pdf", Blob: []byte("%PDF")}}, ""},
		{204, "", "", mcp.Text("HTTP 204 No Content"), ""},
		{422, "application/json", `{"error":"no name"}`, mcp.Text("HTTP 422 Unprocessable Entity\n\n" + `{"error":"no name"}`), ""},
		{502, "text/html", strings.Repeat("x", 1<<16), mcp.Text("HTTP 502 Bad Gateway\n\n" + strings.Repeat("x", 8170) + "\n[cut short]"), ""},
	} {
		status, contentType, body = c.status, c.contentType, c.body
		result := r.call("op", `{}`)
		openapiEqual(t, result.Content, []mcp.Content{c.want})
		openapiEqual(t, string(result.StructuredContent), c.structured)
		openapiEqual(t, result.IsError, c.status >= 400)
		openapiEqual(t, (<-r.requests).Header.Get("Accept"), "application/json")
	}
	status, body = 200, strings.Repeat("x", 65)
	result := r.call("op", `{}`)
	openapiEqual(t, result.IsError, true)
	openapiContains(t, result.Content[0].Text, "HTTP 200", "64 bytes (OpenAPIOptions.MaxResponseBytes)")
}

func TestOpenAPIGuardsCredentials(t *testing.T) {
	document := openapiPost("/", `parameters: [{name: X-KEY, in: header, required: true}, {name: Authorization, in: header}, {name: Host, in: header},
		{name: base, in: query}, {name: token, in: query}, {name: filter, in: query}, {name: session, in: cookie}, {name: c, in: cookie}]`) +
		"components: {securitySchemes: {t: {type: apiKey, in: query, name: token}}}"
	opts := mcp.OpenAPIOptions{
		BaseURL: "MOCK?base=secret-base",
		Header:  http.Header{"x-key": {"secret-key"}, "Cookie": {"session=secret-cookie"}},
		Prepare: func(req *http.Request) error {
			if mcp.BindingFrom(req.Context()).Transport != mcp.TransportInProcess {
				return errors.New("the context is not the call's")
			}
			req.URL.RawQuery += "&token=" + url.QueryEscape("secret/token")
			req.Header.Set("Authorization", "Bearer secret-bearer")
			return nil
		},
	}
	r := openapiStart(t, document, opts, func(w http.ResponseWriter, req *http.Request) {
		if req.URL.Query().Has("drop") {
			panic(http.ErrAbortHandler)
		}
		http.Error(w, fmt.Sprint(req.RequestURI, req.Header), http.StatusUnauthorized)
	})
	openapiContains(t, string(r.tools["op"].InputSchema), `"properties":{"filter":{},"c":{}}`)
	r.refuses("op", `{"filter":{"token":"mine"}}`, "cannot set")
	r.refuses("op", `{"filter":{"base":"mine"}}`, "cannot set")
	r.refuses("op", `{"c":{"session":"mine"}}`, "cannot set")
	for args, want := range map[string]string{`{"c":1,"filter":"my-own-words"}`: "my-own-words", `{"c":1,"filter":{"drop":1}}`: "the request failed"} {
		text := r.call("op", args).Content[0].Text
		if len(r.requests) == 0 {
			t.Fatalf("%s sent no request: %s", args, text)
		}
		req := <-r.requests
		openapiEqual(t, []string{req.Header.Get("X-Key"), req.Header.Get("Cookie"), req.URL.Query().Get("token")}, []string{"secret-key", "session=secret-cookie; c=1", "secret/token"})
		openapiContains(t, text, want)
		if strings.Contains(text, "secret") {
			t.Errorf("a credential is in %q", text)
		}
	}
	opts.Prepare = func(req *http.Request) error {
		return &url.Error{Op: "Post", URL: req.URL.String(), Err: errors.New("no token")}
	}
	openapiEqual(t, openapiStart(t, document, opts, nil).call("op", `{}`).Content[0].Text, "no token")
}

func TestOpenAPIFollowsRedirectsOnlyWithinTheOrigin(t *testing.T) {
	other := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { t.Error("the other origin was called") }))
	defer other.Close()
	r := openapiStart(t, openapiPost("/a", "requestBody: {content: {text/plain: {}}}"), mcp.OpenAPIOptions{Header: http.Header{"X-Key": {"k"}}}, func(w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, map[string]string{"/a": "/b", "/b": other.URL}[req.URL.Path], http.StatusTemporaryRedirect)
	})
	result := r.call("op", `{"body":"x"}`)
	openapiEqual(t, result.IsError, true)
	openapiEqual(t, result.Content[0].Text, "HTTP 307 Temporary Redirect\nLocation: "+other.URL)
	<-r.requests
	second := <-r.requests
	openapiEqual(t, []string{second.RequestURI, second.Header.Get("X-Key"), second.body}, []string{"/b", "k", "x"})
}

func TestOpenAPIEscapesTheKeysOfADeepObject(t *testing.T) {
	r := openapiStart(t, openapiPost("/", "parameters: [{name: f, in: query, style: deepObject}]"), mcp.OpenAPIOptions{}, nil)
	openapiEqual(t, r.send("op", `{"f":{"a]=1&admin":{"b&c":2}}}`).RequestURI, "/?f%5Ba%5D%3D1%26admin%5D%5Bb%26c%5D=2")
}

func TestOpenAPIRedactsABasicPassword(t *testing.T) {
	opts := mcp.OpenAPIOptions{Prepare: func(req *http.Request) error {
		req.SetBasicAuth("ada", "secret-password")
		return nil
	}}
	r := openapiStart(t, openapiPost("/", "summary: s"), opts, func(w http.ResponseWriter, req *http.Request) {
		_, password, _ := req.BasicAuth()
		http.Error(w, "wrong password: "+password, http.StatusUnauthorized)
	})
	hasAll(t, r.call("op", `{}`).Text(), "wrong password: ", "!secret-password")
}

func TestOpenAPIRedactsThePasswordOfAURL(t *testing.T) {
	opts := mcp.OpenAPIOptions{Prepare: func(req *http.Request) error {
		req.URL.User = url.UserPassword("ada", "secret-password")
		return nil
	}}
	r := openapiStart(t, openapiPost("/", "summary: s"), opts, func(w http.ResponseWriter, req *http.Request) {
		_, password, _ := req.BasicAuth()
		http.Error(w, password+" in "+req.Header.Get("Authorization"), http.StatusUnauthorized)
	})
	hasAll(t, r.call("op", `{}`).Text(), "[redacted] in Basic [redacted]")
}

// openapiNotes returns the text of the block that follows the body.
func openapiNotes(result *mcp.ToolResult) string {
	if len(result.Content) < 2 {
		return ""
	}
	return result.Content[1].Resource.Text
}

func TestOpenAPIPassesOnTheHeadersThatACallerNeeds(t *testing.T) {
	document := openapiPost("/", "parameters: [{name: status, in: query}], responses: {default: {headers: {x-job: {}, Set-Cookie: {}, Content-Type: {}}, content: {text/csv: {}}}}")
	eachWire(t, func(t *testing.T, w wire) {
		s, err := mcp.OpenAPI([]byte(document), &mcp.OpenAPIOptions{
			BaseURL: "http://localhost?key=secret-key",
			HTTPClient: serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				maps.Copy(w.Header(), http.Header{
					"Link": {"</?key=secret-key&page=2>; rel=next"}, "Location": {"/7"}, "Etag": {`"v1"`}, "X-Total-Count": {"9"},
					"X-Job": {"a", "b"}, "Set-Cookie": {"id=1"}, "X-Internal": {"1"}, "Content-Type": {r.Header.Get("Accept")},
				})
				if r.URL.Query().Has("status") {
					w.WriteHeader(http.StatusConflict)
				}
				fmt.Fprint(w, "[1]")
			})),
		})
		must(t, err)
		c := w.connect(t, s, nil)
		const others = "ETag: \"v1\"\nLink: </?key=[redacted]&page=2>; rel=next\nX-Job: a, b\nX-Total-Count: 9"
		equal(t, openapiNotes(call[*mcp.ToolResult](t, c, "op", nil)), "Location: /7\n"+others)
		equal(t, call[string](t, c, "op", nil), "[1]")
		equal(t, call[[]int](t, c, "op", nil), []int{1})

		failed := call[*mcp.ToolResult](t, c, "op", map[string]int{"status": 1})
		equal(t, []string{failed.Text(), openapiNotes(failed)}, []string{"HTTP 409 Conflict\nLocation: /7\n\n[1]", others})
	})
}

func TestOpenAPIGivesWhatHasComeOfAStream(t *testing.T) {
	const open = "still open after 30s (OpenAPIOptions.StreamTimeout)"
	for _, c := range []struct {
		contentType   string
		status, ticks int // a line every seven seconds, and then silence
		ends          bool
		opts          mcp.OpenAPIOptions
		took          time.Duration
		text, notes   string
	}{
		{"text/event-stream", 200, 99, false, mcp.OpenAPIOptions{}, 30, "0\n1\n2\n3\n4\n", open},
		{"application/json", 200, 2, false, mcp.OpenAPIOptions{}, 30, "0\n1\n", open},
		{"text/plain", 200, 0, false, mcp.OpenAPIOptions{StreamTimeout: time.Second}, 1, "HTTP 200 OK", "after 1s"},
		{"application/x-ndjson", 200, 99, false, mcp.OpenAPIOptions{MaxResponseBytes: 4}, 14, "0\n1\n", "left after 4 bytes"},
		{"text/html", 500, 1, false, mcp.OpenAPIOptions{}, 30, "HTTP 500 Internal Server Error\n\n0", ""},
		{"text/csv", 200, 6, true, mcp.OpenAPIOptions{}, 42, "0\n1\n2\n3\n4\n5\n", ""},
		{"text/csv", 200, 2, false, mcp.OpenAPIOptions{}, 37, "HTTP 200 OK\n\nThe request was accepted, but the response stalled for 30s (OpenAPIOptions.StreamTimeout).", ""},
	} {
		synctest.Test(t, func(t *testing.T) {
			c.opts.BaseURL = "http://localhost"
			c.opts.HTTPClient = serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Content-Type", c.contentType)
				w.WriteHeader(c.status)
				for i := range c.ticks {
					fmt.Fprintln(w, i)
					w.(http.Flusher).Flush()
					select {
					case <-time.After(7 * time.Second):
					case <-r.Context().Done():
						return
					}
				}
				if !c.ends {
					w.(http.Flusher).Flush()
					<-r.Context().Done()
				}
			}))
			start := time.Now()
			result := openapiConnect(t, openapiPost("/", ""), c.opts).call("op", `{}`)
			openapiEqual(t, time.Since(start), c.took*time.Second)
			openapiEqual(t, result.Text(), c.text)
			openapiEqual(t, result.IsError, c.notes == "" && !c.ends)
			openapiContains(t, openapiNotes(result), c.notes)
		})
	}
}

func TestOpenAPIFailsACallWhoseJSONIsCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			fmt.Fprint(w, "[1,")
			w.(http.Flusher).Flush()
			<-r.Context().Done()
		}))
		result := openapiConnect(t, openapiPost("/", ""), mcp.OpenAPIOptions{BaseURL: "http://localhost", HTTPClient: client}).call("op", `{}`)
		openapiEqual(t, result.IsError, true)
		openapiContains(t, result.Text()+openapiNotes(result), "[1,", "StreamTimeout")
	})
}

func TestOpenAPIRefusesArgumentsThatWouldMultiply(t *testing.T) {
	value := `{"` + strings.Repeat("k", 10_000) + `":[` + strings.Repeat("1,", 1000) + `1]}`
	openapiStart(t, openapiPost("/", "parameters: [{name: v, in: query}]"), mcp.OpenAPIOptions{}, nil).refuses("op", `{"v":`+value+`}`, "would grow")
	openapiStart(t, openapiWithBody("multipart/form-data: {}"), mcp.OpenAPIOptions{}, nil).refuses("op", `{"body":`+value+`}`, "would grow")
}

func TestOpenAPIKeyInThePathStaysAnArgument(t *testing.T) {
	document := openapiPost("/{key}/a", "parameters: [{name: key, in: path}]") + "components: {securitySchemes: {k: {type: apiKey, in: path, name: key}}}"
	r := openapiStart(t, document, mcp.OpenAPIOptions{Prepare: func(*http.Request) error { return nil }}, nil)
	openapiEqual(t, r.send("op", `{"key":"k1"}`).URL.Path, "/k1/a")
}
