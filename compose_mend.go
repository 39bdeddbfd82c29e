package mcp

// This file mends an upstream's definitions. The TypeScript and C# SDKs refuse a
// whole list for one bad entry, which behind a gateway would cost a caller the
// entries of every upstream.

import (
	"bytes"
	"strings"
)

// maxWarnings bounds those about one mount's entries, or one reading of a list.
const maxWarnings = 10

const hostsRefuseWarning = `some hosts refuse a tool's name unless it has at most 64 ASCII letters, digits, "_" and "-"`

// hostsRefuse reports whether a tool's name is one to warn of.
func hostsRefuse(name string) bool {
	return len(name) > 64 || strings.Contains(name, ".") || checkName(KindTool, name) != nil
}

// memberStarts has, for the members of a definition and of the objects in it, the
// bytes that a value of the right type can begin with.
var memberStarts = map[string]string{
	"name": `"`, "title": `"`, "description": `"`, "mimeType": `"`, "lastModified": `"`,
	"annotations": "{", "execution": "{", "_meta": "{",
	"arguments": "[", "icons": "[", "audience": "[",
	"size": "0123456789", "priority": "0123456789",
	"required": "tf", "readOnlyHint": "tf", "destructiveHint": "tf", "idempotentHint": "tf", "openWorldHint": "tf",
}

// withoutMistyped returns an object without its null members, and those of the wrong type.
func withoutMistyped(object []byte) []byte {
	out := append(make([]byte, 0, len(object)), '{')
	for key, value := range jsonMembers(object) {
		starts, known := memberStarts[string(key)]
		mistyped := known && strings.IndexByte(starts, value[0]) < 0
		if !jsonAbsent(value) && !mistyped {
			out = jsonAppendMember(out, key, value)
		}
	}
	return append(out, '}')
}

// mendDefinition returns a copy of a definition that every SDK takes, or nil if
// there is none to be had. It tells warn of what a user could put right.
func mendDefinition(kind Kind, def []byte, warn func(string)) []byte {
	def = withoutMistyped(def)
	if annotations := jsonGet(def, "annotations"); annotations != nil {
		def = jsonSet(def, "annotations", withoutMistyped(annotations))
	}
	def = mendObjects(def, "arguments", "name")
	def = mendObjects(def, "icons", "src")
	if kind == KindTool {
		return mendTool(def, warn)
	}

	key := jsonGet(def, kinds[kind].key)
	if jsonGet(def, "name") == nil {
		def = jsonSet(def, "name", key)
	}
	if kind == KindResource && !bytes.Contains(key, []byte(":")) {
		warn("the Python SDK refuses a whole list for one URI that has no scheme")
	}
	return def
}

// mendObjects mends the list of objects in a field, each of which needs a string
// under key.
func mendObjects(def []byte, field, key string) []byte {
	objects := jsonGet(def, field)
	if objects == nil {
		return def
	}
	return jsonSet(def, field, jsonMap(objects, func(object []byte) []byte {
		if !jsonIs(jsonGet(object, key), '"') {
			return nil
		}
		return withoutMistyped(object)
	}))
}

func mendTool(def []byte, warn func(string)) []byte {
	input := mendObjectSchema(jsonGet(def, "inputSchema"))
	if input == nil {
		warn("tool left out: its input schema is not an object's")
		return nil
	}
	def = jsonSet(def, "inputSchema", input)
	if output := jsonGet(def, "outputSchema"); output != nil {
		def = jsonSet(def, "outputSchema", mendOutputSchema(output, warn))
	}
	if hostsRefuse(jsonString(jsonGet(def, "name"))) {
		warn(hostsRefuseWarning)
	}

	// Callers are not offered the tasks of 2025-11-25, which this speaks of.
	return jsonSet(def, "execution", nil)
}

// mendObjectSchema returns a schema whose type is "object", or nil if it allows none.
func mendObjectSchema(schema []byte) []byte {
	out := append(make([]byte, 0, len(schema)+len(`"type":"object"`)), '{')
	typed := false
	for key, value := range jsonMembers(schema) {
		switch {
		case jsonAbsent(value):
			continue
		case string(key) == "type":
			if !bytes.Contains(value, []byte(`"object"`)) {
				return nil
			}
			typed = true
			value = []byte(`"object"`)
		case string(key) == "properties" && !jsonIs(value, '{'):
			continue
		case string(key) == "required":
			value = jsonMap(value, onlyString)
		}
		out = jsonAppendMember(out, key, value)
	}
	if !typed {
		out = jsonAppendMember(out, "type", []byte(`"object"`))
	}
	return append(out, '}')
}

func onlyString(value []byte) []byte {
	if !jsonIs(value, '"') {
		return nil
	}
	return value
}

// mendOutputSchema returns nil for a schema that a host could not compile, which
// the TypeScript SDK does as it lists.
func mendOutputSchema(schema []byte, warn func(string)) []byte {
	isBoolean := jsonIs(schema, 't') || jsonIs(schema, 'f')
	if !jsonIs(schema, '{') && !isBoolean {
		return nil
	}
	if bytes.Contains(schema, []byte(`"$ref"`)) {
		_, err := compileSchema(schema)
		if _, dangles := errorAs[schemaRefError](err); dangles {
			warn("output schema left out: " + err.Error())
			return nil
		}
	}
	if wrapsResult(schema) {
		return schema
	}
	return mendObjectSchema(schema)
}

// asTemplate returns a listed resource as the template that it is, or nil. That
// is how lauren-mcp lists its templates.
func asTemplate(def []byte) []byte {
	uri := jsonGet(def, "uri")
	if !bytes.Contains(uri, []byte("{")) {
		return nil
	}
	if _, err := parseURITemplate(jsonString(uri)); err != nil {
		return nil
	}
	return jsonSet(jsonSet(def, "uri", nil), "uriTemplate", uri)
}

// isClosedSchema reports whether an input schema refuses all but its properties.
func isClosedSchema(schema []byte) bool {
	return jsonIs(jsonGet(schema, "additionalProperties"), 'f') && jsonGet(schema, "patternProperties") == nil
}

// withoutHostKeys returns a call without the arguments that hosts add by
// themselves, unless the tool, whose schema is closed, has them.
func withoutHostKeys(req *Request, def []byte) *Request {
	args, _ := req.arguments() // forwarding reports the error

	// Each key is looked up once, however often a caller repeats it.
	found := map[string]bool{}
	for key := range jsonMembersPast(args, req.longestText) {
		if addedByHost(key, func(string) bool { return true }) {
			found[string(key)] = true
		}
	}
	if len(found) == 0 {
		return req
	}
	for key := range found {
		declared := jsonGet(def, "inputSchema", "properties", key) != nil
		if !declared && addedByHost([]byte(key), func(other string) bool { return found[other] }) {
			args = jsonSet(args, key, nil)
		}
	}
	params, _ := req.params()
	changed := *req
	changed.Params = jsonSet(params, "arguments", args)
	return &changed
}
