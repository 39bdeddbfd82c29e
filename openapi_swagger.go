package mcp

// This file respells an operation of Swagger 2.0 as one of OpenAPI 3, so that
// nothing after it needs to know the difference. Schemas stay where they are:
// openapi_schema.go reads every version's.

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// openapiSeparatorsKey is a member that only respelled parameters and encodings
// have. Its characters separate the items of an array, then those of an array
// within it, and so on: no style has tabs or nested arrays.
const openapiSeparatorsKey = "x-swagger-separators"

// respell replaces an operation of Swagger, and folds its path item into it.
func (r *openapiReader) respell() {
	if r.version >= "3.0" {
		return
	}
	parameters := r.object("parameters")
	var body *openapiNode
	var fields []*openapiNode
	for _, owner := range []*openapiNode{r.node, r.item} {
		overridden := body != nil
		for _, n := range owner.get("parameters").all() {
			n = r.resolve(n)
			switch in := n.get("in"); {
			case in.is("formData"):
				fields = append(fields, r.swaggerParameter(n))
			case !in.is("body"):
				parameters.add(r.swaggerParameter(n))
			case body == nil:
				body = n
			case !overridden:
				r.fail("it has more than one body parameter")
			}
		}
	}

	var requestBody *openapiNode
	if fields != nil {
		requestBody = r.swaggerForm(fields, body)
	} else if body != nil {
		content := r.swaggerContent(body, r.swaggerList("consumes"))
		requestBody = r.object("requestBody", content, body.get("description"), body.get("required"))
	}

	produces := r.swaggerList("produces")
	responses := r.object("responses")
	for _, n := range r.node.get("responses").all() {
		if response, err := n.resolve(); err == nil { // a call can do without
			responses.add(r.object(n.key, r.swaggerContent(response, produces), response.get("headers")))
		}
	}

	servers := r.object("servers", r.object("0", r.word("url", r.swaggerServer())))
	r.node = r.object("", parameters, requestBody, responses, servers)
	r.item = nil
}

// swaggerList returns a list that an operation inherits from the document,
// unless it has its own, even an empty one.
func (r *openapiReader) swaggerList(key string) (list []string) {
	for _, n := range cmp.Or(r.node.get(key), r.document.get(key)).all() {
		list = append(list, strings.TrimSpace(n.text()))
	}
	return list
}

// swaggerServer joins schemes, host and basePath. What is missing is taken from
// the document's own URL.
func (r *openapiReader) swaggerServer() string {
	basePath := "/" + strings.TrimLeft(r.document.get("basePath").text(), "/")
	host := cmp.Or(r.document.get("host").text(), r.source.Host)
	if host == "" {
		return basePath
	}

	// The scheme by which this very host gave the document is known to work.
	// Otherwise prefer the safe one.
	schemes := r.swaggerList("schemes")
	scheme := "https"
	fetched := r.source.Host != ""
	sourceWorks := host == r.source.Host && slices.Contains(schemes, r.source.Scheme)
	switch {
	case fetched && (schemes == nil || sourceWorks):
		scheme = r.source.Scheme
	case slices.Contains(schemes, "https"):
	case slices.Contains(schemes, "http"):
		scheme = "http"
	case schemes != nil:
		scheme = schemes[0] // a WebSocket, which is then refused
	}
	return scheme + "://" + host + basePath
}

// swaggerParameter respells a parameter other than the body. The result also
// serves as the Encoding Object of a form field.
func (r *openapiReader) swaggerParameter(n *openapiNode) *openapiNode {
	// The keywords of a schema are on the parameter itself, but some generators
	// write it as OpenAPI 3 does.
	parameter := r.object(n.get("name").text(), cmp.Or(n.get("schema"), n).as("schema"), n.get("x-example").as("example"))
	for _, key := range []string{"name", "in", "description", "required", "deprecated", "x-ms-skip-url-encoding", "x-multi-segment"} {
		parameter.add(n.get(key))
	}

	formats := map[string]byte{"": ',', "csv": ',', "multi": ',', "ssv": ' ', "tsv": '\t', "pipes": '|'}
	var separators []byte
	for array := n; array.get("type").is("array"); array = array.get("items") {
		format := array.get("collectionFormat").text()
		if formats[format] == 0 {
			r.fail("parameter %q: %q is not a collectionFormat", parameter.key, format)
		}
		separators = append(separators, formats[format])
	}
	// A file cannot be joined to another, so each is a part of its own.
	if separators != nil && !openapiIsFile(n.convert()) {
		parameter.add(r.word(openapiSeparatorsKey, string(separators)))
		parameter.add(r.word("explode", fmt.Sprint(n.get("collectionFormat").is("multi"))))
	}
	return parameter
}

// swaggerForm makes a request body of respelled formData parameters. Swagger
// forbids a body parameter beside them, but swaggo writes one for the fields of
// a struct that is filled from the same form.
func (r *openapiReader) swaggerForm(fields []*openapiNode, body *openapiNode) *openapiNode {
	properties := r.object("properties")
	required := r.object("required")
	encodings := r.object("encoding")
	hasFile := false
	for _, field := range fields {
		if properties.get(field.key) != nil {
			continue // the path item's, which the operation overrides
		}
		properties.add(field.get("schema").as(field.key))
		encodings.add(field)
		if field.get("required").is("true") {
			required.add(field.get("name"))
		}
		hasFile = hasFile || openapiIsFile(field.get("schema").convert())
	}

	offered := map[string]bool{}
	for _, contentType := range r.swaggerList("consumes") {
		offered[openapiMediaType(contentType)] = true
	}
	media := openapiForm
	if hasFile || (offered[openapiMultipart] && !offered[openapiForm]) {
		media = openapiMultipart
	}
	schema := r.object("schema", r.object("allOf", body.get("schema")), r.word("type", "object"), properties, required)
	mandatory := len(required.children) > 0 || body.get("required").is("true")
	content := r.object("content", r.object(media, schema, encodings))
	return r.object("requestBody", content, r.word("required", fmt.Sprint(mandatory)))
}

// swaggerContent offers the schema of a body or a response in each of the
// media types, or else as JSON or as a file.
func (r *openapiReader) swaggerContent(n *openapiNode, types []string) *openapiNode {
	schema := n.get("schema")
	switch {
	case types != nil:
	case schema.convert().binary():
		types = []string{openapiBytes}
	case schema != nil || n.get("in") != nil:
		types = []string{"application/json"}
	}
	content := r.object("content")
	for _, media := range types {
		content.add(r.object(media, schema))
	}
	return content
}
