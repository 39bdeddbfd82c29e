package mcp

// This file has the protocol's results and the content that they carry.

import (
	"encoding/json"
	"fmt"
	"strings"
)

// Content is one block of a result or a message. Type says which fields apply.
type Content struct {
	// Type is "text", "image", "audio", "resource" or "resource_link", and in
	// sampling also "tool_use" or "tool_result".
	Type string `json:"type"`

	Text     string            `json:"text,omitempty"`     // text
	Data     []byte            `json:"data,omitempty"`     // image, audio
	MIMEType string            `json:"mimeType,omitempty"` // image, audio, resource_link
	Resource *ResourceContents `json:"resource,omitempty"` // resource

	// A resource_link has these, as a [Resource] does. Name is also the tool
	// of a tool_use.
	URI         string `json:"uri,omitempty"`
	Name        string `json:"name,omitempty"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Size        *int64 `json:"size,omitempty"`
	Icons       []Icon `json:"icons,omitempty"`

	// A tool_use has an ID and the tool's arguments.
	ID    string          `json:"id,omitempty"`
	Input json.RawMessage `json:"input,omitempty"`

	// A tool_result answers a tool_use with the fields of a [ToolResult].
	ToolUseID         string          `json:"toolUseId,omitempty"`
	Content           []Content       `json:"content,omitempty"`
	StructuredContent json.RawMessage `json:"structuredContent,omitempty"`
	IsError           bool            `json:"isError,omitempty"`

	Annotations *Annotations    `json:"annotations,omitempty"`
	Meta        json.RawMessage `json:"_meta,omitempty"`
}

// Text returns a block of text.
func Text(text string) Content { return Content{Type: "text", Text: text} }

// MarshalJSON writes the fields that the block's type requires even when they
// are empty.
func (c Content) MarshalJSON() ([]byte, error) { return c.appendJSON(nil) }

func (c *Content) appendJSON(dst []byte) ([]byte, error) {
	if c.Type == "text" && c.Annotations == nil && c.Meta == nil {
		return append(jsonAppendString(append(dst, `{"type":"text","text":`...), c.Text), '}'), nil
	}
	type plain Content
	block, err := jsonMarshal((*plain)(c))
	if err != nil {
		return nil, err
	}
	dst = append(dst, block[:len(block)-1]...)
	media := c.Type == "image" || c.Type == "audio"
	switch {
	case c.Type == "", media && c.MIMEType == "", c.Type == "resource" && c.Resource == nil, c.Type == "resource_link" && c.URI == "":
		return nil, fmt.Errorf("content of type %q is incomplete: it needs a Type, and the MIMEType, Resource or URI that goes with it", c.Type)
	case c.Type == "text" && c.Text == "":
		dst = append(dst, `,"text":""`...)
	case media && len(c.Data) == 0:
		dst = append(dst, `,"data":""`...)
	case c.Type == "resource_link" && c.Name == "":
		dst = jsonAppendString(append(dst, `,"name":`...), c.URI)
	case c.Type == "tool_use" && len(c.Input) == 0:
		dst = append(dst, `,"input":{}`...)
	case c.Type == "tool_result" && len(c.Content) == 0:
		dst = append(dst, `,"content":[]`...)
	}
	return append(dst, '}'), nil
}

// Annotations tell a host how to use content or a resource.
type Annotations struct {
	Audience     []string `json:"audience,omitempty"`     // "user", "assistant"
	Priority     *float64 `json:"priority,omitempty"`     // from 0 to 1
	LastModified string   `json:"lastModified,omitempty"` // ISO 8601
}

// A ToolResult is what a tool call returns.
type ToolResult struct {
	Content []Content `json:"content"`
	// StructuredContent is any JSON value. Clients of revisions that allow
	// only objects get other values as {"result": value}.
	StructuredContent json.RawMessage `json:"structuredContent,omitempty"`
	// IsError marks a failure that the model should see.
	IsError bool            `json:"isError,omitempty"`
	Meta    json.RawMessage `json:"_meta,omitempty"`
}

// Text returns the result's text blocks, one to a line.
func (r *ToolResult) Text() string {
	var texts []string
	for _, c := range r.Content {
		if c.Type == "text" {
			texts = append(texts, c.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// textResult returns a result of one block of text, in one allocation.
func textResult(text string, structured []byte) *ToolResult {
	both := new(struct {
		result ToolResult
		block  [1]Content
	})
	both.block[0].Type, both.block[0].Text = "text", text
	both.result.Content, both.result.StructuredContent = both.block[:], structured
	return &both.result
}

// appendFields opens the result's object, and returns its _meta apart.
func (r *ToolResult) appendFields(dst []byte) (_, meta []byte, err error) {
	structured, err := jsonValue(r.StructuredContent)
	if err != nil {
		return nil, nil, fmt.Errorf("StructuredContent: %w", err)
	}
	if meta, err = jsonValue(r.Meta); err != nil {
		return nil, nil, fmt.Errorf("the result's Meta: %w", err)
	}
	dst = append(dst, `{"content":[`...)
	for i := range r.Content {
		if dst, err = r.Content[i].appendJSON(jsonAppendComma(dst)); err != nil {
			return nil, nil, err
		}
	}
	if dst = append(dst, ']'); structured != nil {
		dst = append(append(dst, `,"structuredContent":`...), structured...)
	}
	if r.IsError {
		dst = append(dst, `,"isError":true`...)
	}
	return dst, meta, nil
}

// ResourceContents is the data at one URI: binary if Blob is not nil, else text.
type ResourceContents struct {
	URI      string          `json:"uri"`
	MIMEType string          `json:"mimeType,omitempty"`
	Text     string          `json:"text,omitempty"`
	Blob     []byte          `json:"blob,omitzero"`
	Meta     json.RawMessage `json:"_meta,omitempty"`
}

// MarshalJSON writes empty text as such.
func (c ResourceContents) MarshalJSON() ([]byte, error) {
	type plain ResourceContents
	data, err := jsonMarshal(plain(c))
	if err == nil && c.Text == "" && c.Blob == nil {
		data = jsonSet(data, "text", []byte(`""`))
	}
	return data, err
}

// A ResourceResult is what reading a resource returns.
type ResourceResult struct {
	Contents []ResourceContents `json:"contents"`
	// TTLMillis and CacheScope ("public" or "private") are the [CacheHint].
	TTLMillis  int64           `json:"ttlMs,omitempty"`
	CacheScope string          `json:"cacheScope,omitempty"`
	Meta       json.RawMessage `json:"_meta,omitempty"`
}

// A PromptResult is a prompt with its arguments filled in.
type PromptResult struct {
	Description string          `json:"description,omitempty"`
	Messages    []PromptMessage `json:"messages"`
	Meta        json.RawMessage `json:"_meta,omitempty"`
}

// A PromptMessage is one turn of a prompt.
type PromptMessage struct {
	Role    string  `json:"role"` // "user", the default, or "assistant"
	Content Content `json:"content"`
}
