package mcp

// This file sends the request that openapi_request.go has written, and turns the
// response into a result. What it says of a failure, and the headers that it
// passes on, have the credentials taken out.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
)

const (
	openapiErrorBytes  = 8 << 10  // how much of a failure's body the caller sees
	openapiHeaderBytes = 16 << 10 // and how much of the headers
)

var errOpenAPIStillOpen = errors.New("the response is still open")

// An openapiExchange is one request and its response.
type openapiExchange struct {
	*openapiOperation
	plain, sent *http.Request // before Prepare, and after it
	response    *http.Response
	cancel      context.CancelCauseFunc
}

func (op *openapiOperation) call(ctx context.Context, arguments json.RawMessage) (*ToolResult, error) {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	req, err := op.request(ctx, arguments)
	if err != nil {
		return nil, err
	}
	x := &openapiExchange{openapiOperation: op, plain: req, sent: req, cancel: cancel}
	if op.Prepare != nil {
		x.plain = req.Clone(ctx)
		if err := op.Prepare(req); err != nil {
			return nil, openapiCause(err)
		}
	}
	x.response, err = op.HTTPClient.Do(req)
	if err != nil {
		return x.failure("the request failed: " + openapiCause(err).Error()), nil
	}
	defer x.response.Body.Close()

	// The notes are not a block of text, since clients join those to decode them.
	result, notes := x.result()
	if notes != "" {
		contents := &ResourceContents{URI: "openapi:///" + op.name + "/response", MIMEType: "text/plain", Text: x.redact(notes)}
		result.Content = append(result.Content, Content{Type: "resource", Resource: contents})
	}
	return result, nil
}

// openapiCause drops the URL, which may hold a credential, from an error.
func openapiCause(err error) error {
	var wrapper *url.Error
	for errors.As(err, &wrapper) && wrapper.Err != nil {
		err = wrapper.Err
	}
	return err
}

// result reads the response. The notes are what a caller needs beside the body.
func (x *openapiExchange) result() (result *ToolResult, notes string) {
	// A result without a body of its own states these with the status.
	urgent := x.headerLines(func(name string) bool { return name == "Location" || name == "Retry-After" })
	others := x.headerLines(x.passesOn)
	code := x.response.StatusCode
	status := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", code, http.StatusText(code)))
	status = strings.TrimSpace(status + "\n" + urgent)
	if code/100 != 2 {
		body, _ := x.readBody(2*openapiErrorBytes, true) // the status is worth reporting anyway
		return x.failure(strings.TrimSpace(status + "\n\n" + string(body))), others
	}

	contentType := x.response.Header.Get("Content-Type")
	stream := x.response.ContentLength < 0 && openapiMayStream(contentType)
	body, err := x.readBody(x.MaxResponseBytes, stream)
	tooLarge := len(body) > x.MaxResponseBytes
	endless := openapiIsLines(contentType) || openapiMediaType(contentType) == "text/event-stream"
	var cut, fault string
	switch {
	case tooLarge && stream && endless:
		body = body[:x.MaxResponseBytes]
		cut = fmt.Sprintf("The stream was left after %d bytes (OpenAPIOptions.MaxResponseBytes). There may be more.", len(body))
	case tooLarge:
		fault = fmt.Sprintf("the response is larger than %d bytes (OpenAPIOptions.MaxResponseBytes).", x.MaxResponseBytes)
	case err == errOpenAPIStillOpen && stream:
		cut = fmt.Sprintf("The stream was still open after %v (OpenAPIOptions.StreamTimeout). There may be more.", x.StreamTimeout)
	case err == errOpenAPIStillOpen:
		fault = fmt.Sprintf("the response stalled for %v (OpenAPIOptions.StreamTimeout).", x.StreamTimeout)
	case err != nil:
		fault = "reading the response failed: " + err.Error()
	}
	if fault != "" {
		return x.failure(status + "\n\nThe request was accepted, but " + fault), others
	}

	if cut != "" && openapiIsText(contentType) {
		body = bytes.ToValidUTF8(body, nil) // it may end within a character
	}
	lines := []string{cut, others}
	if len(body) == 0 {
		result = &ToolResult{Content: []Content{Text(x.redact(status))}}
	} else {
		result = x.success(contentType, body)
		lines = []string{cut, urgent, others}
		if cut != "" && openapiIsJSON(contentType) {
			// Without one whole value, this may be a slow document and no stream.
			result.IsError = json.NewDecoder(bytes.NewReader(body)).Decode(new(json.RawMessage)) != nil
		}
	}
	return result, strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n")
}

// openapiMayStream reports whether APIs send events or logs in a media type.
func openapiMayStream(contentType string) bool {
	media := openapiMediaType(contentType)
	named := strings.Contains(media, "stream") && media != openapiBytes
	return named || media == "" || media == "text/plain" || openapiIsJSON(media) || openapiIsLines(media)
}

// readBody reads at most one byte more than limit. It gives up on a stream
// after StreamTimeout, and on another body of unknown length after that much
// silence, and then returns what has come with errOpenAPIStillOpen.
func (x *openapiExchange) readBody(limit int, stream bool) ([]byte, error) {
	if !stream && x.response.ContentLength >= 0 {
		return openapiReadAll(x.response.Body, limit)
	}
	timer := time.AfterFunc(x.StreamTimeout, func() { x.cancel(errOpenAPIStillOpen) })
	defer timer.Stop()
	var source io.Reader = x.response.Body
	if !stream {
		source = movingBody{source, func() { timer.Reset(x.StreamTimeout) }}
	}
	body, err := openapiReadAll(source, limit)
	if err != nil && context.Cause(x.plain.Context()) == errOpenAPIStillOpen {
		err = errOpenAPIStillOpen
	}
	return body, err
}

// passesOn reports whether a caller gets a response header other than Location
// and Retry-After.
func (op *openapiOperation) passesOn(name string) bool {
	words := strings.Split(strings.ToLower(name), "-")
	switch {
	case name == "Location" || name == "Retry-After" || name == "Content-Type":
		return false
	case slices.Contains(words, "cookie") || slices.Contains(words, "cookie2"):
		return false
	case op.headers[name] || name == "Link" || name == "Etag" || name == "Content-Range":
		return true
	}
	// Paging has no standard, and documents often leave its headers out.
	return slices.ContainsFunc(words, func(word string) bool {
		switch word {
		case "page", "pages", "pagination", "paging", "cursor", "continuation", "next", "offset", "total", "totalpages", "totalcount":
			return true
		}
		return false
	})
}

// headerLines returns the response headers that are wanted, one to a line.
func (x *openapiExchange) headerLines(wanted func(name string) bool) string {
	var lines []string
	room := openapiHeaderBytes
	for _, name := range slices.Sorted(maps.Keys(x.response.Header)) {
		if !wanted(name) {
			continue
		}
		line := strings.Replace(name, "Etag", "ETag", 1) + ": " + strings.Join(x.response.Header[name], ", ")
		if len(line) > room {
			line = fmt.Sprintf("%.100s: [too long]", name)
		}
		if room > 0 {
			lines = append(lines, strings.ToValidUTF8(line, "\ufffd"))
			room -= len(line)
		}
	}
	return strings.Join(lines, "\n")
}

func (x *openapiExchange) failure(text string) *ToolResult {
	text = x.redact(text)
	if len(text) > openapiErrorBytes {
		text = text[:openapiErrorBytes] + "\n[cut short]"
	}
	return &ToolResult{IsError: true, Content: []Content{Text(strings.ToValidUTF8(text, "\ufffd"))}}
}

func (op *openapiOperation) success(contentType string, body []byte) *ToolResult {
	media := openapiMediaType(contentType)
	if media == "" || openapiIsJSON(media) {
		if value, err := jsonCheck(bytes.TrimPrefix(body, utf8BOM), openapiMaxDepth/2, nil); err == nil {
			value = schemaCompact(value)
			return &ToolResult{Content: []Content{Text(string(value))}, StructuredContent: value}
		}
	}

	media = cmp.Or(media, openapiMediaType(http.DetectContentType(body)))
	kind, _, _ := strings.Cut(media, "/")
	var content Content
	switch {
	case openapiIsText(media) && utf8.Valid(body):
		content = Text(string(body))
	case kind == "image" || kind == "audio":
		content = Content{Type: kind, MIMEType: media, Data: body}
	default:
		blob := &ResourceContents{URI: "openapi:///" + op.name, MIMEType: cmp.Or(contentType, media), Blob: body}
		content = Content{Type: "resource", Resource: blob}
	}
	return &ToolResult{Content: []Content{content}}
}

// redact hides what the options put into the request, since APIs quote a key
// that they reject, and repeat the query in their links.
func (x *openapiExchange) redact(text string) string {
	var secrets []string
	for name, values := range x.sent.Header {
		configured := x.Header[name] != nil || !slices.Equal(values, x.plain.Header[name])
		if !configured || name == "Accept" || name == "Content-Type" {
			continue
		}
		for _, value := range values {
			secrets = append(secrets, strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(` ,;="`, r) })...)
		}
	}
	fixed, before := x.base.Query(), x.plain.URL.Query()
	for key, values := range x.sent.URL.Query() {
		if fixed.Has(key) || !slices.Equal(values, before[key]) {
			secrets = append(secrets, values...)
		}
	}
	if password, ok := x.sent.URL.User.Password(); ok {
		pair := x.sent.URL.User.Username() + ":" + password
		secrets = append(secrets, password, base64.StdEncoding.EncodeToString([]byte(pair)))
	}
	if _, password, ok := x.sent.BasicAuth(); ok {
		secrets = append(secrets, password)
	}

	// The longest go first, since one may hold another.
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if len(secret) > len("Bearer") { // shorter words are schemes and versions, and occur by chance
			text = strings.ReplaceAll(text, secret, "[redacted]")
			text = strings.ReplaceAll(text, url.QueryEscape(secret), "[redacted]")
		}
	}
	return text
}
