package main

// This file looks into JSON that is known to be valid.

import (
	"bytes"
	"encoding/json"
)

type member struct {
	name   string
	value  json.RawMessage
	offset int // of the value in its object
}

// members returns an object's members in order, and none for another value.
func members(object []byte) (all []member) {
	decoder := json.NewDecoder(bytes.NewReader(object))
	if first, _ := decoder.Token(); first != json.Delim('{') {
		return nil
	}
	for decoder.More() {
		var m member
		name, err := decoder.Token()
		if err != nil || decoder.Decode(&m.value) != nil {
			break
		}
		m.name, _ = name.(string)
		m.offset = int(decoder.InputOffset()) - len(m.value)
		all = append(all, m)
	}
	return all
}

// jsonText returns a string's text, nothing for null, and another value's JSON.
func jsonText(value json.RawMessage) string {
	var text string
	if json.Unmarshal(value, &text) != nil {
		return string(value)
	}
	return text
}

func jsonType(value json.RawMessage) string {
	switch value[0] {
	case '"':
		return "string"
	case '{':
		return "object"
	case '[':
		return "array"
	case 't', 'f':
		return "boolean"
	case 'n':
		return "null"
	}
	return "number"
}
