package mcp

// This file respells an operation of Swagger 2.0 as one of OpenAPI 3, so that
// nothing after it needs to know the difference. Schemas stay where they are:
// openapi_schema.go reads every version's.

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// openapiSeparatorsKey is a member that only respelled parameters and encodings
// have. It lists what separates the items of an array, then those of an array
// within it, and so on: no style has tabs or nested arrays.
const openapiSeparatorsKey = "x-swagger-separators"

// respell replaces the operation of e, and folds its path item into it.
func (im *openapiImport) respell(e *openapiEntry) error {
	f := im.document.file
	parameters := f.object("parameters")
	var body *openapiNode
	var fields []*openapiNode
	for _, owner := range []*openapiNode{e.node, e.item} {
		overridden := body != nil
		for _, n := range owner.get("parameters").all() {
			n, err := n.resolve()
			if err != nil {
				return err
			}
			switch in := n.get("in"); {
			case in.is("formData"):
				fields = append(fields, n)
			case !in.is("body"):
				parameter, err := openapiSwaggerParameter(n)
				if err != nil {
					return err
				}
				parameters.add(parameter)
			case body == nil:
				body = n
			case !overridden:
				return errors.New("it has more than one body parameter")
			}
		}
	}

	consumes := im.swaggerList(e, "consumes")
	var requestBody *openapiNode
	if fields != nil {
		var err error
		requestBody, err = openapiSwaggerForm(fields, body, consumes)
		if err != nil {
			return err
		}
	} else if body != nil {
		content := openapiSwaggerContent(body, consumes)
		requestBody = f.object("requestBody", content, body.get("description"), body.get("required"))
	}

	produces := im.swaggerList(e, "produces")
	responses := f.object("responses")
	for _, n := range e.node.get("responses").all() {
		if response, err := n.resolve(); err == nil { // a call can do without
			responses.add(f.object(n.key, openapiSwaggerContent(response, produces), response.get("headers")))
		}
	}

	servers := f.object("servers", f.object("0", f.word("url", im.swaggerServer(e))))
	e.node = f.object("", parameters, requestBody, responses, servers)
	e.item = nil
	return nil
}

// swaggerList returns a list that an operation inherits from the document,
// unless it has its own, even an empty one.
func (im *openapiImport) swaggerList(e *openapiEntry, key string) (list []string) {
	for _, n := range cmp.Or(e.node.get(key), im.document.get(key)).all() {
		list = append(list, strings.TrimSpace(n.text()))
	}
	return list
}

// swaggerServer joins schemes, host and basePath. What is missing is taken from
// the document's own URL.
func (im *openapiImport) swaggerServer(e *openapiEntry) string {
	basePath := "/" + strings.TrimLeft(im.document.get("basePath").text(), "/")
	host := cmp.Or(im.document.get("host").text(), im.source.Host)
	if host == "" {
		return basePath
	}

	// The scheme by which this very host gave the document is known to work.
	// Otherwise prefer the safe one.
	schemes := im.swaggerList(e, "schemes")
	scheme := "https"
	fetched := im.source.Host != ""
	sourceWorks := host == im.source.Host && slices.Contains(schemes, im.source.Scheme)
	switch {
	case fetched && (schemes == nil || sourceWorks):
		scheme = im.source.Scheme
	case slices.Contains(schemes, "https"):
	case slices.Contains(schemes, "http"):
		scheme = "http"
	case schemes != nil:
		scheme = schemes[0] // a WebSocket, which is then refused
	}
	return scheme + "://" + host + basePath
}

// openapiSwaggerParameter respells a parameter other than the body. The result
// also serves as the Encoding Object of a form field.
func openapiSwaggerParameter(n *openapiNode) (*openapiNode, error) {
	f := n.file
	// The keywords of a schema are on the parameter itself, but some generators
	// write it as OpenAPI 3 does.
	parameter := f.object(n.get("name").text(), cmp.Or(n.get("schema"), n).as("schema"), n.get("x-example").as("example"))
	for _, key := range []string{"name", "in", "description", "required", "deprecated", "x-ms-skip-url-encoding", "x-multi-segment"} {
		parameter.add(n.get(key))
	}

	separators := f.object(openapiSeparatorsKey)
	for array := n; array.get("type").is("array"); array = array.get("items") {
		switch format := array.get("collectionFormat").text(); format {
		case "", "csv", "multi":
			separators.add(f.word("", ","))
		case "ssv":
			separators.add(f.word("", " "))
		case "tsv":
			separators.add(f.word("", "\t"))
		case "pipes":
			separators.add(f.word("", "|"))
		default:
			return nil, fmt.Errorf("parameter %q: %q is not a collectionFormat", parameter.key, format)
		}
	}
	// A file cannot be joined to another, so each is a part of its own.
	if n.get("type").is("array") && !openapiIsFile(n.convert()) {
		parameter.add(separators)
		parameter.add(f.word("explode", fmt.Sprint(n.get("collectionFormat").is("multi"))))
	}
	return parameter, nil
}

// openapiSwaggerForm makes a request body of formData parameters. Swagger
// forbids a body parameter beside them, but swaggo writes one for the fields of
// a struct that is filled from the same form.
func openapiSwaggerForm(fields []*openapiNode, body *openapiNode, consumes []string) (*openapiNode, error) {
	f := fields[0].file
	properties := f.object("properties")
	required := f.object("required")
	encodings := f.object("encoding")
	hasFile := false
	for _, n := range fields {
		field, err := openapiSwaggerParameter(n)
		if err != nil {
			return nil, err
		}
		if properties.get(field.key) != nil {
			continue // the path item's, which the operation overrides
		}
		properties.add(field.get("schema").as(field.key))
		encodings.add(field)
		if n.get("required").is("true") {
			required.add(f.word("", field.key))
		}
		hasFile = hasFile || openapiIsFile(field.get("schema").convert())
	}

	offers := func(media string) bool {
		return slices.ContainsFunc(consumes, func(offered string) bool { return openapiMediaType(offered) == media })
	}
	media := openapiForm
	if hasFile || (offers(openapiMultipart) && !offers(openapiForm)) {
		media = openapiMultipart
	}
	schema := f.object("schema", f.object("allOf", body.get("schema")), f.word("type", "object"), properties, required)
	mandatory := len(required.children) > 0 || body.get("required").is("true")
	content := f.object("content", f.object(media, schema, encodings))
	return f.object("requestBody", content, f.word("required", fmt.Sprint(mandatory))), nil
}

// openapiSwaggerContent offers the schema of a body or a response in each of
// the media types, or else as JSON or as a file.
func openapiSwaggerContent(n *openapiNode, types []string) *openapiNode {
	schema := n.get("schema")
	switch {
	case types != nil:
	case schema.convert().binary():
		types = []string{openapiBytes}
	case schema != nil || n.get("in") != nil:
		types = []string{"application/json"}
	}
	content := n.file.object("content")
	for _, media := range types {
		content.add(n.file.object(media, schema))
	}
	return content
}
