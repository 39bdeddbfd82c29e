package mcp

// This file finds the addresses in definitions and results, and rewrites them
// for a mount that asks for it.

import (
	"bytes"
	"encoding/json"
	"strings"
)

// splitURI cuts a URI after its scheme and any "//", and says what sets off a
// prefix put there.
func splitURI(uri string) (scheme, rest, separator string) {
	i := strings.IndexByte(uri, ':') + 1
	if strings.HasPrefix(uri[i:], "//") {
		return uri[:i+2], uri[i+2:], "/"
	}
	return uri[:i], uri[i:], ":"
}

// outward returns the parent's form of the child's URI or template.
func (m *mount) outward(uri string) string {
	if !m.opts.RewriteURIs {
		return uri
	}
	scheme, rest, separator := splitURI(uri)
	return scheme + m.prefix + separator + rest
}

// inward undoes outward, and reports whether it could.
func (m *mount) inward(uri string) (string, bool) {
	if !m.opts.RewriteURIs {
		return uri, true
	}
	scheme, rest, separator := splitURI(uri)
	if rest, ok := strings.CutPrefix(rest, m.prefix+separator); ok {
		return scheme + rest, true
	}
	// Where a name or a template has no scheme, the prefix became one.
	return rest, scheme == m.prefix+":"
}

// rewriteResult rewrites the addresses that can be read from the child. A link
// to the web that the child does not serve is left for the client to follow.
func (m *mount) rewriteResult(req *Request, result any, err error) (any, error) {
	if e, ok := ownError(err); ok && req.Method == methodRead && isResourceNotFound(e) {
		return nil, errUnknown(KindResource, req.Target)
	} else if err != nil {
		return nil, err
	}
	encoded, err := encodeResult(new(buffer), result)
	if err != nil {
		return nil, resultError{err}
	}
	if !hasURIs(encoded) {
		return result, nil
	}
	return json.RawMessage(mapURIs(encoded, func(uri string) string {
		if strings.HasPrefix(uri, "http") && m.child.catalog.resolve(KindResource, uri) == nil {
			return uri
		}
		return m.outward(uri)
	})), nil
}

// hasURIs reports, quickly, whether mapURIs may find any.
func hasURIs(value []byte) bool {
	return bytes.Contains(value, []byte(`"uri"`)) || bytes.Contains(value, []byte(`"ui:`))
}

// mapURIs returns a definition or a result with fn applied to each "uri" in its
// content, and to each ui:// address in a _meta. Schemas and structured content
// are data, and stay as they are.
func mapURIs(value []byte, fn func(string) string) []byte { return mapURIsIn(value, fn, 0) }

// metaDepth bounds the search within a _meta, whose nesting a peer chooses.
const metaDepth = 4

func mapURIsIn(value []byte, fn func(string) string, inMeta int) []byte {
	switch {
	case inMeta > metaDepth:
		return value
	case inMeta > 0 && jsonIs(value, '"') && strings.HasPrefix(jsonString(value), "ui://"):
		return jsonQuote(fn(jsonString(value)))
	case inMeta > 0 && jsonIs(value, '['):
		return jsonMap(value, func(element []byte) []byte { return mapURIsIn(element, fn, inMeta+1) })
	case !jsonIs(value, '{'):
		return value
	}
	out := append(make([]byte, 0, len(value)+32), '{')
	for key, member := range jsonMembers(value) {
		switch name := string(key); {
		case inMeta > 0 || name == "_meta":
			member = mapURIsIn(member, fn, inMeta+1)
		case name == "uri" && jsonIs(member, '"'):
			member = jsonQuote(fn(jsonString(member)))
		case name == "content" || name == "contents" || name == "messages" || name == "resource":
			if jsonIs(member, '[') {
				member = jsonMap(member, func(element []byte) []byte { return mapURIsIn(element, fn, 0) })
			} else {
				member = mapURIsIn(member, fn, 0)
			}
		}
		out = jsonAppendMember(out, key, member)
	}
	return append(out, '}')
}
