package mcp

// This file writes a call's validated arguments into an HTTP request, as the
// Parameter and Encoding Objects of OpenAPI 3.2 (see its "Style Examples") and the
// collectionFormat of Swagger 2.0 prescribe. Whatever an argument holds, it stays
// in its own place.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"fmt"
	"math/big"
	"mime"
	"mime/multipart"
	"net/http"
	"net/textproto"
	"path"
	"slices"
	"strconv"
	"strings"
)

// openapiValues are the arguments of one call, as JSON.
type openapiValues map[*openapiArgument][]byte

func (op *openapiOperation) request(ctx context.Context, arguments []byte) (*http.Request, error) {
	values := openapiValues{}
	for name, value := range jsonMembers(arguments) {
		a := op.named[string(name)]
		if a == nil {
			continue
		}
		values[a] = value
		if a.in != "field" && a.in != "body" && openapiRepeatsTooMuch(a.key, value) {
			return nil, fmt.Errorf("argument %q %s", a.name, openapiRepetitive)
		}
	}

	escaped, pathErr := op.fillPath(values)
	query, queryErr := op.fillQuery(values)
	header, headerErr := op.fillHeader(values)
	body, contentType, bodyErr := op.fillBody(arguments, values)
	if err := cmp.Or(pathErr, queryErr, headerErr, bodyErr); err != nil {
		return nil, err
	}

	target := *op.base
	target.RawPath = strings.TrimSuffix(op.base.EscapedPath(), "/") + escaped
	target.Path = openapiUnescape(target.RawPath)
	target.RawQuery = query
	if contentType != "" && (header["Content-Type"] == nil || op.body.encoding == openapiAsMultipart) {
		header.Set("Content-Type", contentType)
	}
	if op.accept != "" && header["Accept"] == nil {
		header.Set("Accept", op.accept)
	}
	req, err := http.NewRequestWithContext(ctx, op.method, "", bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.URL = &target
	req.Header = header
	req.Host = cmp.Or(header.Get("Host"), target.Host)
	return req, nil
}

// fillPath returns the escaped path below the base URL.
func (op *openapiOperation) fillPath(values openapiValues) (string, error) {
	refusal := func(a *openapiArgument) error {
		return fmt.Errorf(`argument %q is part of the path, so it cannot be empty, "." or "..", or have such a segment`, a.name)
	}
	var path strings.Builder
	var writer *openapiArgument // one that has a share in the current segment
	start := 0                  // of that segment
	climbs := func() bool { return writer != nil && openapiHasDots(path.String()[start:]) }

	for _, piece := range op.path {
		part, a := piece.text, piece.argument
		if a != nil {
			part = a.joined(values[a])
			if a.slashes {
				part = strings.ReplaceAll(part, "%2F", "/")
			}
			hasGap := strings.Contains(part, "//")
			if start == path.Len() {
				part = strings.TrimPrefix(part, "/") // as Azure's ids begin
			}
			if part == "" || hasGap {
				return "", refusal(a)
			}
		}
		for j, text := range strings.Split(part, "/") {
			if j > 0 {
				if climbs() {
					return "", refusal(writer)
				}
				path.WriteByte('/')
				start = path.Len()
				writer = nil
			}
			writer = cmp.Or(writer, a)
			path.WriteString(text)
		}
	}
	if climbs() {
		return "", refusal(writer)
	}
	return path.String(), nil
}

// openapiHasDots reports whether a server might take a segment for "." or "..".
// Some decode %2F or %5C before they resolve dots, or cut at a semicolon.
func openapiHasDots(segment string) bool {
	pieces := strings.FieldsFunc(openapiUnescape(segment), func(r rune) bool { return strings.ContainsRune(`/\;`, r) })
	return slices.Contains(pieces, ".") || slices.Contains(pieces, "..")
}

func (op *openapiOperation) fillQuery(values openapiValues) (string, error) {
	var query []string
	if op.query != "" {
		query = append(query, op.query)
	}
	for _, pieces := range op.queries {
		parts := make([]string, len(pieces))
		given := true
		for i, piece := range pieces {
			parts[i] = piece.text
			if a := piece.argument; a != nil {
				plain := openapiArgument{style: "simple", separators: a.separators} // whatever a path would allow
				parts[i] = plain.joined(values[a])
				given = given && !jsonAbsent(values[a])
			}
		}
		if given {
			query = append(query, strings.Join(parts, ""))
		}
	}

	for _, a := range op.arguments {
		var pairs []string
		switch a.in {
		case "query":
			pairs = openapiJoinPairs(a.pairs(values[a]))
		case "querystring":
			pairs = a.wholeQuery(values[a])
		}
		if err := op.checkKeys(a, "query", pairs); err != nil {
			return "", err
		}
		query = append(query, pairs...)
	}
	return strings.Join(query, "&"), nil
}

// wholeQuery returns the pieces, between ampersands, of a querystring parameter.
func (a *openapiArgument) wholeQuery(value []byte) []string {
	switch {
	case jsonAbsent(value):
		return nil
	case a.form != nil && jsonIs(value, '{'):
		return a.form.pairs(value)
	case openapiIsJSON(a.contentType):
		return []string{uriEscape(string(schemaCompact(value)), false)}
	}
	// Text has its own delimiters, and only what no query can hold is escaped.
	escape := strings.NewReplacer("#", "%23", ";", "%3B", "[", "%5B", "]", "%5D").Replace
	return strings.Split(escape(uriEscape(openapiText(value), true)), "&")
}

// checkKeys refuses the pairs of a if they name another's place, as those of an
// exploded object could.
func (op *openapiOperation) checkKeys(a *openapiArgument, in string, pairs []string) error {
	for _, pair := range pairs {
		escaped, _, _ := strings.Cut(pair, "=")
		key := openapiUnescape(strings.TrimSpace(escaped))
		own := a.in == in && key == a.key
		if !own && op.taken(in, key) {
			return fmt.Errorf("argument %q cannot set the %s parameter %q", a.name, in, key)
		}
	}
	return nil
}

func (op *openapiOperation) fillHeader(values openapiValues) (http.Header, error) {
	header := op.Header.Clone()
	var cookies []string
	for _, a := range op.arguments {
		switch {
		case a.in == "header" && a.pairs(values[a]) != nil:
			text := a.joined(values[a])
			if strings.ContainsFunc(text, openapiIsControl) {
				return nil, fmt.Errorf("argument %q is sent as a header, so it cannot hold a line break or other control character", a.name)
			}
			header.Set(a.key, text)
		case a.in == "cookie":
			pairs := openapiJoinPairs(a.pairs(values[a]))
			if text := strings.Join(pairs, ""); strings.Contains(text, ";") || strings.ContainsFunc(text, openapiIsControl) {
				return nil, fmt.Errorf("argument %q is sent as a cookie, so it cannot hold a semicolon or a control character", a.name)
			}
			if err := op.checkKeys(a, "cookie", pairs); err != nil {
				return nil, err
			}
			cookies = append(cookies, pairs...)
		}
	}
	if cookies != nil {
		header.Set("Cookie", strings.Join(append(header["Cookie"], cookies...), "; "))
	}
	return header, nil
}

// fillBody returns the body and its content type, which is empty if there is none.
func (op *openapiOperation) fillBody(arguments []byte, values openapiValues) (data []byte, contentType string, err error) {
	body := op.body
	if body == nil {
		return nil, "", nil
	}
	whole := op.places[openapiPlace("body", "body")] // nil if the fields are the arguments
	value := values[whole]
	if whole == nil {
		value, err = op.gather(arguments, values)
	}
	if value == nil {
		return nil, "", err
	}

	inPairs := body.encoding == openapiAsForm || body.encoding == openapiAsMultipart
	if inPairs && openapiRepeatsTooMuch("", value) {
		return nil, "", fmt.Errorf("the body %s", openapiRepetitive)
	}

	switch body.encoding {
	case openapiAsJSON:
		data = schemaCompact(value)
		if body.listed && jsonIs(data, '{') {
			data = fmt.Appendf(nil, "[%s]", data)
		}
	case openapiAsLines:
		for item := range jsonElements(value) {
			if openapiSyntax(body.contentType) == "seq" {
				data = append(data, 0x1e) // RFC 7464
			}
			data = append(data, schemaCompact(item)...)
			data = append(data, '\n')
		}
	case openapiAsForm:
		data = []byte(strings.Join(body.pairs(value), "&"))
	case openapiAsMultipart:
		return op.multipart(value, values)
	case openapiAsGiven:
		data, err = whole.content(value)
	}
	return data, body.contentType, err
}

// gather joins the fields of a flattened body into an object, or returns nil
// if the body is optional and none is given.
func (op *openapiOperation) gather(arguments []byte, values openapiValues) ([]byte, error) {
	object := []byte{'{'}
	for name, value := range jsonMembers(arguments) {
		a := op.named[string(name)]
		switch {
		case a != nil && a.in == "field":
			object = jsonAppendMember(object, a.key, value)
		case a != nil || !op.body.open:
		case op.body.fields[string(name)] != nil:
			return nil, fmt.Errorf("%q is not an argument: that field is read-only or has another name in the schema", name)
		default:
			object = jsonAppendMember(object, name, value)
		}
	}
	if len(object) == 1 && !op.body.required {
		return nil, nil
	}
	for _, a := range op.arguments {
		if a.in == "field" && a.required && values[a] == nil {
			return nil, fmt.Errorf("argument %q is required when any field of the body is given", a.name)
		}
	}
	return append(object, '}'), nil
}

// field returns a copy of the field with the key, which need not be declared.
func (body *openapiBody) field(key []byte) openapiArgument {
	if a := body.fields[string(key)]; a != nil {
		return *a
	}
	return openapiArgument{key: string(key)}
}

// pairs writes an object as application/x-www-form-urlencoded.
func (body *openapiBody) pairs(object []byte) (pairs []string) {
	for key, value := range jsonMembers(object) {
		a := body.field(key)
		items := [][]byte{value}
		if a.style == "" { // its content type applies, which for an object is JSON
			a.explode = true
			if jsonIs(value, '{') {
				a.contentType = "application/json"
			}
			if body.byItem && openapiIsJSON(a.firstType()) {
				items = openapiItems(value)
			}
		}
		for _, item := range items {
			for _, pair := range openapiJoinPairs(a.pairs(item)) {
				pairs = append(pairs, strings.ReplaceAll(pair, "%20", "+"))
			}
		}
	}
	return pairs
}

// content returns the bytes that a value stands for in a body or a part.
func (a *openapiArgument) content(value []byte) ([]byte, error) {
	if !a.binary {
		return []byte(openapiText(value)), nil
	}
	data, err := base64.RawStdEncoding.DecodeString(strings.TrimRight(jsonString(value), "=\r\n"))
	if err != nil {
		return nil, fmt.Errorf("argument %q must be base64: %w", cmp.Or(a.name, a.key), err)
	}
	return data, nil
}

func (op *openapiOperation) multipart(object []byte, values openapiValues) ([]byte, string, error) {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	quote := strings.NewReplacer(`"`, "%22", `\`, "%5C", "\r", "%0D", "\n", "%0A").Replace
	write := func(key, filename, contentType string, data []byte) {
		disposition := `form-data; name="` + quote(key) + `"`
		if filename != "" {
			disposition += `; filename="` + quote(filename) + `"`
		}
		header := textproto.MIMEHeader{"Content-Disposition": {disposition}}
		if contentType != "" {
			header.Set("Content-Type", contentType)
		}
		part, _ := w.CreatePart(header) // writing to memory cannot fail
		part.Write(data)
	}

	for key, value := range jsonMembers(object) {
		a := op.body.field(key)
		if a.style != "" {
			for _, pair := range a.pairs(value) {
				write(pair.key, "", "", []byte(pair.value))
			}
			continue
		}
		filenames := openapiItems(values[op.places[openapiPlace("filename", a.key)]])
		for i, item := range openapiItems(value) {
			data, err := a.content(item)
			if err != nil {
				return nil, "", err
			}
			filename := ""
			if i < len(filenames) {
				filename = jsonString(filenames[i])
			}
			if a.binary {
				filename = cmp.Or(filename, a.key)
			}
			write(a.key, filename, a.partType(item, filename), data)
		}
	}
	w.Close()
	return body.Bytes(), w.FormDataContentType(), nil
}

// partType returns the content type of a part. Where the document leaves a
// choice, the name of the file makes it.
func (a *openapiArgument) partType(value []byte, filename string) string {
	declared := a.firstType()
	if strings.Contains(declared, "*") {
		declared = ""
	}
	switch {
	case a.binary:
		guessed := mime.TypeByExtension(path.Ext(filename))
		for offered := range strings.SplitSeq(a.contentType, ",") {
			if guessed != "" && openapiMediaType(offered) == openapiMediaType(guessed) {
				return strings.TrimSpace(offered)
			}
		}
		return cmp.Or(declared, guessed, openapiBytes)
	case jsonIs(value, '{') || jsonIs(value, '['):
		return cmp.Or(declared, "application/json")
	}
	return declared
}

// openapiText returns a value as it is written outside JSON: a string bare, a
// number in plain digits, and an array or an object as JSON.
func openapiText(value []byte) string {
	if jsonIs(value, '"') || jsonAbsent(value) {
		return jsonString(value)
	}
	if jsonIsNumber(value) && bytes.ContainsAny(value, ".eE") && len(value) < 400 {
		if point := schemaParseNumber(value).point; -400 < point && point < 400 {
			if r, ok := new(big.Rat).SetString(string(value)); ok {
				digits, _ := r.FloatPrec()
				return r.FloatString(digits)
			}
		}
	}
	return string(schemaCompact(value))
}

// openapiItems returns the elements of an array, or else the value, without nulls.
func openapiItems(value []byte) [][]byte {
	items := [][]byte{value}
	if jsonIs(value, '[') {
		items = slices.Collect(jsonElements(value))
	}
	return slices.DeleteFunc(items, jsonAbsent)
}

func (a *openapiArgument) escape(text string) string {
	if a.verbatim {
		return text
	}
	if !a.reserved {
		return uriEscape(text, false)
	}
	// Reserved characters pass, but not one that would end the value or change
	// its meaning.
	special := "&;#+[]"
	if a.in == "path" {
		special = "/?#[]"
	}
	text = uriEscape(text, true)
	for _, c := range strings.Split(special, "") {
		text = strings.ReplaceAll(text, c, uriEscape(c, false))
	}
	return text
}

// An openapiPair is a key and a value, both escaped.
type openapiPair struct{ key, value string }

func openapiJoinPairs(pairs []openapiPair) (texts []string) {
	for _, pair := range pairs {
		texts = append(texts, pair.key+"="+pair.value)
	}
	return texts
}

// pairs writes a value in the style of a, as far as all styles agree.
func (a *openapiArgument) pairs(value []byte) (pairs []openapiPair) {
	if value == nil || (jsonAbsent(value) && !a.sendsNull) {
		return nil
	}
	if openapiIsJSON(a.firstType()) {
		value = jsonQuote(string(schemaCompact(value)))
	}
	name := a.key
	if !a.verbatim {
		name = uriEscape(name, false)
	}

	switch {
	case a.style == "deepObject":
		return a.nest(nil, name, value)
	case a.explode && jsonIs(value, '{'):
		for key, member := range jsonMembers(value) {
			name := strings.ReplaceAll(a.escape(string(key)), "=", "%3D")
			for _, item := range openapiItems(member) {
				pairs = append(pairs, openapiPair{name, a.item(item, 1)})
			}
		}
	case a.explode:
		for _, item := range openapiItems(value) {
			pairs = append(pairs, openapiPair{name, a.item(item, 1)})
		}
	default:
		if items := a.items(value, 0); items != nil {
			pairs = append(pairs, openapiPair{name, strings.Join(items, a.separator(0))})
		}
	}
	return pairs
}

// items returns the elements of an array that lies within depth others, the
// keys and values of an object in turn, or else the value.
func (a *openapiArgument) items(value []byte, depth int) (items []string) {
	if !jsonIs(value, '{') {
		for _, item := range openapiItems(value) {
			items = append(items, a.item(item, depth+1))
		}
	}
	for key, member := range jsonMembers(value) {
		if !jsonAbsent(member) {
			items = append(items, a.escape(string(key)), a.item(member, depth+1))
		}
	}
	return items
}

func (a *openapiArgument) item(value []byte, depth int) string {
	if jsonIs(value, '[') && depth < len(a.separators) {
		return strings.Join(a.items(value, depth), a.separator(depth))
	}
	return a.escape(openapiText(value))
}

func (a *openapiArgument) separator(depth int) string {
	if depth >= len(a.separators) || a.separators[depth] == ',' {
		return ","
	}
	return a.escape(a.separators[depth : depth+1])
}

// nest writes the deepObject style. OpenAPI defines one level; deeper ones
// follow the custom of a[b][0]=c.
func (a *openapiArgument) nest(pairs []openapiPair, name string, value []byte) []openapiPair {
	below := func(key string) string {
		if a.verbatim {
			return name + "[" + key + "]"
		}
		return name + uriEscape("["+key+"]", false)
	}
	switch {
	case jsonIs(value, '{'):
		for key, member := range jsonMembers(value) {
			pairs = a.nest(pairs, below(string(key)), member)
		}
	case jsonIs(value, '['):
		for i, item := range openapiItems(value) {
			pairs = a.nest(pairs, below(strconv.Itoa(i)), item)
		}
	case !jsonAbsent(value):
		pairs = append(pairs, openapiPair{name, a.escape(openapiText(value))})
	}
	return pairs
}

// joined writes a value as one text, in a style of a path or a header.
func (a *openapiArgument) joined(value []byte) string {
	lead, between := "", ","
	switch a.style {
	case "label":
		lead, between = ".", "."
	case "matrix":
		lead, between = ";", ";"
	}
	keyed := a.explode && jsonIs(value, '{') && !openapiIsJSON(a.contentType)
	var texts []string
	for _, pair := range a.pairs(value) {
		switch {
		case a.style == "matrix":
			texts = append(texts, strings.TrimSuffix(pair.key+"="+pair.value, "="))
		case keyed:
			texts = append(texts, pair.key+"="+pair.value)
		default:
			texts = append(texts, pair.value)
		}
	}
	if texts == nil {
		return ""
	}
	return lead + strings.Join(texts, between)
}

const openapiRepetitive = "would grow more than 32 times, since each of its values is sent with all the names above it"

// openapiRepeatsTooMuch reports whether writing value as pairs would take far
// more than its own size: a long name above many short values.
func openapiRepeatsTooMuch(key string, value []byte) bool {
	room := 1<<20 + 32*int64(len(value))
	var walk func(names int, value []byte)
	walk = func(names int, value []byte) {
		room -= int64(names)
		for key, member := range jsonMembers(value) {
			walk(names+len(key), member)
		}
		for item := range jsonElements(value) {
			walk(names, item)
		}
	}
	walk(len(key), value)
	return room < 0
}
