package mcp

// This file has the protocol's descriptions of peers and of what servers
// offer, in the terms of the newest revision. A field named Meta is the
// protocol's _meta object, kept as it came.

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
)

// An Implementation names a client or a server. It is what the peer says of
// itself, so nothing should be decided by it.
type Implementation struct {
	Name        string `json:"name"`
	Version     string `json:"version"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	WebsiteURL  string `json:"websiteUrl,omitempty"`
	Icons       []Icon `json:"icons,omitempty"`
}

// An Icon is an image that a host may show beside a name.
type Icon struct {
	Src      string   `json:"src"` // an https or data URI
	MIMEType string   `json:"mimeType,omitempty"`
	Sizes    []string `json:"sizes,omitempty"` // such as "48x48" or "any"
	Theme    string   `json:"theme,omitempty"` // "light" or "dark"
}

// Capabilities are what a client or a server declares, by name, each with its
// settings as a JSON object.
type Capabilities map[string]json.RawMessage

// Has reports whether a capability is declared, and within it the settings on
// the given path: Has("sampling", "tools"), Has("resources", "subscribe").
func (c Capabilities) Has(name string, path ...string) bool {
	value, _ := jsonValue(c[name])
	return declares(value, path...)
}

func (c Capabilities) check(options string) error {
	for name, settings := range c {
		if value, _ := jsonValue(settings); !jsonIs(value, '{') {
			return fmt.Errorf("%s.Capabilities[%q] is not a JSON object", options, name)
		}
	}
	return nil
}

// over returns the JSON object base with the capabilities, once checked, set in it.
func (c Capabilities) over(base []byte) []byte {
	for _, name := range slices.Sorted(maps.Keys(c)) {
		settings, _ := jsonValue(c[name])
		base = jsonSet(base, name, settings)
	}
	return base
}

// declares is Capabilities.Has on JSON.
func declares(capabilities []byte, path ...string) bool {
	value := jsonGet(capabilities, path...)
	return !jsonAbsent(value) && value[0] != 'f'
}

// A Kind is one of the sorts of thing that a server lists.
type Kind int

// The kinds. Tools and prompts are known by name, resources by URI, and
// templates by URI template.
const (
	KindTool Kind = iota + 1
	KindPrompt
	KindResource
	KindTemplate
)

// kinds gives the protocol's words for each Kind.
var kinds = [...]struct{ noun, capability, list, field, key string }{
	KindTool:     {"tool", "tools", "tools/list", "tools", "name"},
	KindPrompt:   {"prompt", "prompts", "prompts/list", "prompts", "name"},
	KindResource: {"resource", "resources", "resources/list", "resources", "uri"},
	KindTemplate: {"resource template", "resources", "resources/templates/list", "resourceTemplates", "uriTemplate"},
}

// String returns the kind in words, such as "resource template".
func (k Kind) String() string {
	if !k.valid() {
		return "unknown kind"
	}
	return kinds[k].noun
}

func (k Kind) valid() bool { return KindTool <= k && k <= KindTemplate }

// named reports whether entries of the kind are known by name, not by URI.
func (k Kind) named() bool { return k < KindResource }

// changeNote is the notification for a change in the kind's list.
func (k Kind) changeNote() string { return "notifications/" + kinds[k].capability + "/list_changed" }

// changeFilter is the member by which subscriptions/listen asks for changeNote.
func (k Kind) changeFilter() string { return kinds[k].capability + "ListChanged" }

// A Tool describes a function that a model can call.
type Tool struct {
	// Name is 1 to 128 letters, digits, "_", "-" and ".".
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
	// Description is for the model. In [AddTool], a Google, Sphinx or NumPy
	// section on parameters moves from here into the input schema.
	Description string `json:"description,omitempty"`
	// InputSchema and OutputSchema are JSON Schemas, 2020-12 or draft-07.
	// [AddTool] derives those that are nil from the function's types.
	InputSchema  json.RawMessage  `json:"inputSchema"`
	OutputSchema json.RawMessage  `json:"outputSchema,omitempty"`
	Annotations  *ToolAnnotations `json:"annotations,omitempty"`
	Icons        []Icon           `json:"icons,omitempty"`
	Meta         json.RawMessage  `json:"_meta,omitempty"`
}

// ToolAnnotations are hints about what a tool does. Where one is nil, hosts
// assume the worst: that the tool writes, destroys, is not idempotent and
// reaches the outside world.
type ToolAnnotations struct {
	Title           string `json:"title,omitempty"`
	ReadOnlyHint    *bool  `json:"readOnlyHint,omitempty"`
	DestructiveHint *bool  `json:"destructiveHint,omitempty"`
	IdempotentHint  *bool  `json:"idempotentHint,omitempty"`
	OpenWorldHint   *bool  `json:"openWorldHint,omitempty"`
}

// A Resource describes data that a client can read: one address if it has a
// URI, and a family of them if it has a URITemplate (RFC 6570).
type Resource struct {
	// URI is absolute. [AddResource] takes one with braces for a template.
	URI         string `json:"uri,omitempty"`
	URITemplate string `json:"uriTemplate,omitempty"`
	// Name defaults to the URI or template.
	Name        string          `json:"name"`
	Title       string          `json:"title,omitempty"`
	Description string          `json:"description,omitempty"`
	MIMEType    string          `json:"mimeType,omitempty"`
	Size        *int64          `json:"size,omitempty"` // in bytes
	Annotations *Annotations    `json:"annotations,omitempty"`
	Icons       []Icon          `json:"icons,omitempty"`
	Meta        json.RawMessage `json:"_meta,omitempty"`

	// Cache is the hint sent with each read, unless the result has its own.
	Cache CacheHint `json:"-"`
	// Complete suggests values for a template's variables, as [Prompt.Complete] does.
	Complete func(context.Context, CompleteParams) ([]string, error) `json:"-"`
}

// Expand returns the URI that a template gives for the variables, each of which
// is a string or a []string. For a resource that is no template, it is the URI.
func (r Resource) Expand(variables map[string]any) (string, error) {
	if r.URITemplate == "" && !strings.Contains(r.URI, "{") {
		return r.URI, nil
	}
	t, err := parseURITemplate(cmp.Or(r.URITemplate, r.URI))
	if err != nil {
		return "", err
	}
	return t.expand(variables)
}

// A CacheHint says how clients may reuse a list or a read. The zero value
// allows no reuse.
type CacheHint struct {
	TTL time.Duration
	// Public lets a cache serve the result to other users. It has no effect
	// where a guard or a question to the caller had a part in the result.
	Public bool
}

// A Prompt describes a template for messages that a user can pick.
type Prompt struct {
	Name  string `json:"name"`
	Title string `json:"title,omitempty"`
	// Description may describe the arguments too, as a [Tool]'s does.
	Description string `json:"description,omitempty"`
	// Arguments, if nil, are derived by [AddPrompt] from the function's input.
	Arguments []PromptArgument `json:"arguments,omitempty"`
	Icons     []Icon           `json:"icons,omitempty"`
	Meta      json.RawMessage  `json:"_meta,omitempty"`

	// Complete suggests values for an argument; the first 100 are sent. If it
	// is nil, an argument with an enum completes from that.
	Complete func(context.Context, CompleteParams) ([]string, error) `json:"-"`
}

// A PromptArgument describes one argument of a [Prompt].
type PromptArgument struct {
	Name        string `json:"name"`
	Title       string `json:"title,omitempty"`
	Description string `json:"description,omitempty"`
	Required    bool   `json:"required,omitempty"`
}

// CompleteParams ask for the values that an argument of a prompt, or a
// variable of a resource template, could take.
type CompleteParams struct {
	Argument string            // its name
	Value    string            // what has been typed so far
	Resolved map[string]string // the other arguments, as far as they are known
}

// A Completion lists suggested values.
type Completion struct {
	Values  []string `json:"values"`
	Total   int      `json:"total,omitempty"` // how many there are in all, if known
	HasMore bool     `json:"hasMore,omitempty"`
}
