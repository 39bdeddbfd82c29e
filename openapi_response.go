package mcp

// This file sends an operation's request and turns the response into a result.
// What it says of a failure has the configured credentials taken out.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"unicode/utf8"
)

// openapiErrorBytes is how much of a failure's body the caller sees.
const openapiErrorBytes = 8 << 10

func (op *openapiOperation) call(ctx context.Context, arguments json.RawMessage) (*ToolResult, error) {
	req, err := op.request(ctx, arguments)
	if err != nil {
		return nil, err
	}
	plain := req
	if op.Prepare != nil {
		plain = req.Clone(ctx)
		if err := op.Prepare(req); err != nil {
			return nil, openapiCause(err)
		}
	}
	failure := func(text string) (*ToolResult, error) {
		if text = op.redact(text, plain, req); len(text) > openapiErrorBytes {
			text = text[:openapiErrorBytes] + "\n[cut short]"
		}
		return &ToolResult{IsError: true, Content: []Content{Text(strings.ToValidUTF8(text, "\ufffd"))}}, nil
	}
	resp, err := op.HTTPClient.Do(req)
	if err != nil {
		return failure("the request failed: " + openapiCause(err).Error())
	}
	defer resp.Body.Close()
	status := strings.TrimSpace(fmt.Sprintf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode)))
	for _, name := range []string{"Location", "Retry-After"} {
		if value := resp.Header.Get(name); value != "" {
			status += "\n" + name + ": " + value
		}
	}
	if resp.StatusCode/100 != 2 {
		body, _ := openapiReadAll(resp.Body, 2*openapiErrorBytes) // the status is worth reporting anyway
		return failure(strings.TrimSpace(status + "\n\n" + string(body)))
	}
	body, err := openapiReadAll(resp.Body, op.MaxResponseBytes)
	switch {
	case err != nil:
		return failure(fmt.Sprintf("%s\n\nThe request was accepted, but reading the response failed: %v", status, err))
	case len(body) > op.MaxResponseBytes:
		return failure(fmt.Sprintf("%s\n\nThe request was accepted, but the response is larger than %d bytes (OpenAPIOptions.MaxResponseBytes).", status, op.MaxResponseBytes))
	case len(body) == 0:
		return &ToolResult{Content: []Content{Text(op.redact(status, plain, req))}}, nil
	}
	return op.result(resp.Header.Get("Content-Type"), body), nil
}

// openapiCause drops the URL, which may hold a credential, from an error.
func openapiCause(err error) error {
	for e := (*url.Error)(nil); errors.As(err, &e) && e.Err != nil; {
		err = e.Err
	}
	return err
}

func (op *openapiOperation) result(contentType string, body []byte) *ToolResult {
	media := openapiMediaType(contentType)
	if media == "" || openapiIsJSON(media) {
		if value, err := jsonCheck(bytes.TrimPrefix(body, utf8BOM), openapiMaxDepth/2, nil); err == nil {
			value = schemaCompact(value)
			return &ToolResult{Content: []Content{Text(string(value))}, StructuredContent: value}
		}
	}
	media = cmp.Or(media, openapiMediaType(http.DetectContentType(body)))
	content := Content{Type: "resource", Resource: &ResourceContents{URI: "openapi:///" + op.name, MIMEType: cmp.Or(contentType, media), Blob: body}}
	if kind, _, _ := strings.Cut(media, "/"); openapiIsText(media) && utf8.Valid(body) {
		content = Text(string(body))
	} else if kind == "image" || kind == "audio" {
		content = Content{Type: kind, MIMEType: media, Data: body}
	}
	return &ToolResult{Content: []Content{content}}
}

// redact hides what the options put into the request sent, since APIs quote a
// key that they reject. plain is that request before Prepare.
func (op *openapiOperation) redact(text string, plain, sent *http.Request) string {
	var secrets []string
	for name, values := range sent.Header {
		if name != "Accept" && name != "Content-Type" && (op.Header[name] != nil || !slices.Equal(values, plain.Header[name])) {
			for _, value := range values {
				secrets = append(secrets, strings.FieldsFunc(value, func(r rune) bool { return strings.ContainsRune(` ,;="`, r) })...)
			}
		}
	}
	fixed, before := op.base.Query(), plain.URL.Query()
	for key, values := range sent.URL.Query() {
		if fixed.Has(key) || !slices.Equal(values, before[key]) {
			secrets = append(secrets, values...)
		}
	}
	if password, ok := sent.URL.User.Password(); ok {
		secrets = append(secrets, password, base64.StdEncoding.EncodeToString([]byte(sent.URL.User.Username()+":"+password)))
	}
	if _, password, ok := sent.BasicAuth(); ok {
		secrets = append(secrets, password)
	}
	slices.SortFunc(secrets, func(a, b string) int { return len(b) - len(a) })
	for _, secret := range secrets {
		if len(secret) > len("Bearer") { // shorter words are schemes and versions, and occur by chance
			text = strings.NewReplacer(secret, "[redacted]", url.QueryEscape(secret), "[redacted]").Replace(text)
		}
	}
	return text
}
