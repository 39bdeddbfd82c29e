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
