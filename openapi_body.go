package mcp

// This file reads an operation's Request Body Object: it picks one of the media
// types on offer, and declares arguments for the body or for its fields.

import (
	"cmp"
	"fmt"
	"mime"
	"slices"
	"strings"
)

const (
	openapiForm      = "application/x-www-form-urlencoded"
	openapiMultipart = "multipart/form-data"
	openapiBytes     = "application/octet-stream"
	openapiJSONPatch = "application/json-patch+json"
)

// An openapiEncoding is a way to write a body.
type openapiEncoding int

const (
	openapiAsJSON  openapiEncoding = iota + 1
	openapiAsLines                 // each item of an array as JSON
	openapiAsForm
	openapiAsMultipart
	openapiAsGiven // text, or bytes in base64
)

// An openapiBody says how arguments become a body.
type openapiBody struct {
	encoding    openapiEncoding
	contentType string
	required    bool
	fields      map[string]*openapiArgument // by key, including those that are not arguments
	open        bool                        // arguments that are not declared are fields too
	listed      bool                        // it is one step of a JSON Patch, which is a list
	byItem      bool                        // a field's content type is that of each item
}

// openapiMediaType returns a content type in lower case, without parameters.
func openapiMediaType(contentType string) string {
	media, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(media))
}

// openapiSyntax returns the last word of a media type: xml for image/svg+xml.
func openapiSyntax(contentType string) string {
	media := openapiMediaType(contentType)
	return media[strings.LastIndexAny(media, "/+-")+1:]
}

func openapiIsJSON(contentType string) bool {
	media := openapiMediaType(contentType)
	return strings.HasSuffix(media, "/json") || strings.HasSuffix(media, "+json")
}

func openapiIsMergePatch(contentType string) bool {
	return strings.HasSuffix(openapiMediaType(contentType), "merge-patch+json")
}

// openapiIsLines reports whether a media type is a sequence of JSON values.
func openapiIsLines(contentType string) bool {
	syntax := openapiSyntax(contentType)
	return syntax == "jsonl" || syntax == "ndjson" || strings.HasSuffix(openapiMediaType(contentType), "json-seq")
}

func openapiIsText(contentType string) bool {
	switch openapiSyntax(contentType) {
	case "json", "xml", "yaml", "javascript", "graphql", "sql", "jwt", "urlencoded":
		return true
	}
	return strings.HasPrefix(openapiMediaType(contentType), "text/") || openapiIsLines(contentType)
}

// openapiIsFile reports whether s describes one file or a list of them.
func openapiIsFile(s *openapiSchema) bool { return s.binary() || s.items.convert().binary() }

// An openapiOffer is one of the media types in which a body may be sent.
type openapiOffer struct {
	node        *openapiNode // the Media Type Object
	schema      *openapiSchema
	encoding    openapiEncoding
	contentType string
	err         error // why it cannot be written
	rank        int   // the highest is chosen
}

// mediaType returns a Media Type Object, which may be a reference from 3.2 on.
func (n *openapiNode) mediaType() (*openapiNode, error) {
	if n.file.version < "3.2" {
		return n, nil
	}
	return n.resolve()
}

func (r *openapiReader) readOffer(n *openapiNode) openapiOffer {
	media, err := n.mediaType()
	if err != nil {
		return openapiOffer{err: err}
	}
	s := media.get("schema").convert()
	if item := media.get("itemSchema"); item != nil && openapiIsLines(n.key) {
		s = openapiListOf(item.convert(), s.description)
	}
	r.spend(s.size())
	offer := func(rank int, encoding openapiEncoding, contentType string) openapiOffer {
		return openapiOffer{node: media, schema: s, encoding: encoding, contentType: contentType, rank: rank}
	}

	isFile := func(p *openapiNode) bool { return openapiIsFile(p.convert()) }
	kind := openapiMediaType(n.key)
	wild := strings.Contains(kind, "*")
	anything := kind == "*/*" || kind == "application/*"
	object := s.is("object") || (s.types == nil && !s.binary())
	structured := !s.binary() && (s.is("object") || s.is("array") || !s.leaf())
	switch {
	case kind == "application/json" && !s.binary():
		return offer(8, openapiAsJSON, n.key)
	case openapiIsJSON(kind) && !s.binary() && !wild:
		return offer(7, openapiAsJSON, n.key)
	case kind == "*/*" && s.is("string") && !s.binary():
		return offer(6, openapiAsGiven, "text/plain")
	case (openapiIsJSON(kind) || anything) && !s.binary():
		return offer(6, openapiAsJSON, "application/json")
	case kind == openapiMultipart && object && slices.ContainsFunc(s.properties, isFile):
		return offer(5, openapiAsMultipart, kind)
	case kind == openapiForm && object:
		return offer(4, openapiAsForm, n.key)
	case kind == openapiMultipart && object:
		return offer(3, openapiAsMultipart, kind)
	case strings.HasPrefix(kind, "multipart/"):
		return openapiOffer{err: fmt.Errorf("a body of type %s with this schema is not supported", n.key)}
	case openapiIsLines(kind) && s.is("array"):
		return offer(1, openapiAsLines, n.key)
	case structured && openapiSyntax(kind) == "yaml": // of which JSON is a part
		return offer(1, openapiAsJSON, n.key)
	}

	// The caller writes the rest out. That is the last resort where the schema
	// has a structure, which the argument then lacks.
	rank := 2
	if structured && openapiIsText(kind) {
		rank = 1
	}
	switch {
	case kind == "text/*":
		return offer(rank, openapiAsGiven, "text/plain")
	case wild && openapiSyntax(kind) == "xml":
		return offer(rank, openapiAsGiven, "application/xml")
	case wild:
		return offer(rank, openapiAsGiven, openapiBytes)
	}
	return offer(rank, openapiAsGiven, n.key)
}

// readBody declares the arguments of the body, if there is one.
func (r *openapiReader) readBody() {
	n := r.resolve(r.node.get("requestBody"))
	var offers []openapiOffer
	for _, media := range n.get("content").all() {
		offers = append(offers, r.readOffer(media))
	}
	if offers == nil {
		return
	}
	chosen := slices.MaxFunc(offers, func(a, b openapiOffer) int { return a.rank - b.rank })
	if chosen.err != nil {
		r.err = chosen.err
		return
	}
	if _, _, err := mime.ParseMediaType(chosen.contentType); err != nil {
		r.fail("body type %q: %w", chosen.contentType, err)
	}

	s := *chosen.schema
	r.err = cmp.Or(r.err, s.err)
	s.description = cmp.Or(strings.TrimSpace(n.get("description").text()), s.description)
	body := &openapiBody{encoding: chosen.encoding, contentType: chosen.contentType, required: n.get("required").is("true")}
	r.op.body = body
	whole := &openapiArgument{key: "body", in: "body", required: body.required, schema: &s}
	if body.encoding == openapiAsGiven {
		whole.schema = openapiWrittenOut(&s, body.contentType)
		whole.binary = !openapiIsText(body.contentType)
		r.declare(whole)
		return
	}

	// A rule that spans the fields stays on the body, since hosts refuse one at the root.
	spanned := s.alternatives() != nil || s.keyword("not") != nil || s.keyword("dependentRequired") != nil
	flat := len(s.properties) > 0 && (s.types == nil || s.is("object")) && !spanned
	if openapiMediaType(body.contentType) == openapiJSONPatch && !s.is("array") {
		body.fitPatch(&s, offers)
	}
	if !flat {
		isForm := body.encoding == openapiAsForm || body.encoding == openapiAsMultipart
		if isForm && s.types == nil {
			s = *n.file.merge(&s, openapiOfType("object", ""))
		}
		r.declare(whole)
	} else if !s.extra.is("false") {
		r.extra = s.extra
		body.open = s.extra != nil || r.route.OpenBody
	}
	r.err = cmp.Or(r.err, r.readFields(body, &s, chosen.node.get("encoding"), flat))
}

// fitPatch settles a JSON Patch, which is a list of steps, whose schema s is not
// that of a list.
func (body *openapiBody) fitPatch(s *openapiSchema, offers []openapiOffer) {
	has := func(key string) bool {
		return slices.ContainsFunc(s.properties, func(p *openapiNode) bool { return p.key == key })
	}
	merge := slices.IndexFunc(offers, func(o openapiOffer) bool { return openapiIsMergePatch(o.contentType) })
	switch {
	case has("op") && has("path"):
		body.listed = true
	case merge >= 0 && (s.is("object") || s.properties != nil):
		body.contentType = offers[merge].contentType
	case s.is("object") && s.leaf():
		s.openapiShape = &openapiShape{types: []string{"array", "object"}}
	}
}

// openapiWrittenOut returns the schema of an argument that holds a whole body,
// whose own schema is s, as text or in base64.
func openapiWrittenOut(s *openapiSchema, contentType string) *openapiSchema {
	structured := s.is("object") || s.is("array") || !s.leaf()
	switch {
	case !openapiIsText(contentType):
		return openapiBase64(s.description)
	case s.binary() || (s.types == nil && !structured):
		return openapiOfType("string", s.description)
	case !structured || s.is("string"):
		return s
	}
	// The structure is shown, though not checked.
	text := openapiOfType("string", strings.TrimSpace(s.description+" (written out as "+contentType+")"))
	text.set("contentMediaType", jsonQuote(contentType))
	structure := *s
	structure.description = ""
	if openapiSyntax(contentType) == "xml" {
		structure.description = "The root element is " + cmp.Or(jsonString(jsonGet(s.xml, "name")), s.name, "not named") + "."
	}
	text.content = &structure
	return text
}

func openapiBase64(description string) *openapiSchema {
	s := openapiOfType("string", strings.TrimSpace(description+" (the content, in base64)"))
	s.set("contentEncoding", []byte(`"base64"`))
	return s
}

// readFields records how each property of the schema s is written and, if flat,
// makes it an argument.
func (r *openapiReader) readFields(body *openapiBody, s *openapiSchema, encodings *openapiNode, flat bool) error {
	properties := slices.Clone(s.properties)
	for _, branch := range s.alternatives() {
		more := branch.convert()
		r.spend(32 + more.size())
		properties = append(properties, more.properties...)
	}
	r.spend(s.size())
	required := map[string]bool{}
	for _, key := range s.required {
		required[key] = true
		properties = append(properties, r.object(key)) // in case it is not described
	}
	own := len(properties)
	if r.subtypes {
		properties = append(properties, s.family().properties...)
	}

	body.fields = map[string]*openapiArgument{}
	body.byItem = r.version >= "3.2"
	for i, p := range properties {
		if body.fields[p.key] != nil {
			continue
		}
		r.spend(openapiPartBytes)
		field := p.convert()
		a := &openapiArgument{key: p.key, in: "field", late: i >= own}
		body.fields[p.key] = a
		if err := r.readEncoding(body, a, field, encodings.get(p.key)); err != nil {
			return fmt.Errorf("field %q: %w", p.key, err)
		}
		if !flat || field.readOnly {
			continue
		}
		a.required = required[p.key]
		a.schema = s.family().explain(p.key, field)
		r.declare(a)
		if a.binary {
			r.declareFile(a, a.late || !openapiIsFile(field))
		}
	}
	return nil
}

// readEncoding reads the Encoding Object n of a field whose schema is s.
func (r *openapiReader) readEncoding(body *openapiBody, a *openapiArgument, s *openapiSchema, n *openapiNode) error {
	declared := n.get("contentType").text()
	a.contentType = cmp.Or(declared, jsonString(s.keyword("contentMediaType")))
	r.spend(len(a.contentType))
	if strings.ContainsFunc(a.contentType, openapiIsControl) {
		a.contentType = ""
	}

	multipart := body.encoding == openapiAsMultipart
	if multipart {
		// From 3.1 on, a file is a value without a type.
		item := s
		if s.is("array") {
			item = s.items.convert()
		}
		untyped := item.types == nil && item.leaf() && item.keywords == nil && r.version >= "3.1"
		a.binary = openapiIsFile(s) || (untyped && declared != "" && !openapiIsText(a.firstType()))
		for _, key := range []string{"headers", "encoding", "prefixEncoding", "itemEncoding"} {
			if n.get(key) != nil {
				r.warn("this member of an Encoding Object is left out", key)
			}
		}
	}

	styled := cmp.Or(n.get("style"), n.get("explode"), n.get("allowReserved")) != nil
	partsHaveStyles := multipart && !a.binary && r.version != "3.0"
	if !styled || (body.encoding != openapiAsForm && !partsHaveStyles) {
		return nil
	}
	a.contentType = ""
	err := a.readStyle(n, "query")
	if multipart && err != nil {
		a.style = "" // a part can do without
		return nil
	}
	a.verbatim = multipart
	return err
}

// firstType returns the first of the content types that a field may have.
func (a *openapiArgument) firstType() string {
	first, _, _ := strings.Cut(a.contentType, ",")
	return first
}

// declareFile makes the field a take base64, and adds an argument for its name.
func (r *openapiReader) declareFile(a *openapiArgument, late bool) {
	s := a.schema
	name := openapiOfType("string", "The file name of "+a.key+", with its extension.")
	a.schema = openapiBase64(s.description)
	if !s.binary() && (s.items != nil || s.is("array")) {
		a.schema = openapiListOf(openapiBase64(""), s.description)
		name = openapiListOf(name, "")
	}
	r.declare(&openapiArgument{key: a.key, in: "filename", late: late, schema: name})
}
