package mcp_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/mcp/mcp"
)

func ExampleOpenAPI() {
	api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Println(r.Method, r.URL, r.Header.Get("X-Api-Key"))
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprint(w, `{"name": "Rex"}`)
	}))
	defer api.Close()

	s, err := mcp.OpenAPI([]byte(`
openapi: 3.1.0
info: {title: Pets, version: 1.0.0}
paths:
  /pets/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: integer}}
    get:
      operationId: getPet
    delete:
      operationId: deletePet
`), &mcp.OpenAPIOptions{
		BaseURL: api.URL + "/v2",
		Header:  http.Header{"X-Api-Key": {"example-key"}},
		Routes:  []mcp.OpenAPIRoute{{Method: "DELETE", Exclude: true}},
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	pet, err := mcp.Call[map[string]string](ctx, c, "getPet", map[string]int{"id": 7})
	fmt.Println(pet, err)
	// Output:
	// GET /v2/pets/7 example-key
	// map[name:Rex] <nil>
}
