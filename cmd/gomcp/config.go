package main

// This file reads the list of servers that hosts keep as mcpServers, and VS Code
// as servers. Its errors never quote a value that may be a secret.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"regexp"
	"unicode/utf8"
)

func readConfig(log *console, file string) ([]*source, error) {
	data, err := os.ReadFile(file)
	if err != nil {
		return nil, err
	}
	data = standardJSON(bytes.TrimPrefix(data, []byte("\uFEFF")))
	at := func(offset int) string { return fmt.Sprintf("%s:%d", file, 1+bytes.Count(data[:offset], []byte("\n"))) }
	if !utf8.Valid(data) {
		return nil, fmt.Errorf("%s: the file is not UTF-8; save it in that encoding", file)
	}
	if syntax := new(json.SyntaxError); errors.As(json.Unmarshal(data, new(json.RawMessage)), &syntax) {
		return nil, fmt.Errorf("%s: not valid JSON: %w", at(max(int(syntax.Offset)-1, 0)), syntax)
	}

	var sources []*source
	seen := map[string]bool{}
	for _, section := range members(data) {
		if section.name != "mcpServers" && section.name != "servers" {
			continue
		}
		if jsonType(section.value) != "object" {
			return nil, fmt.Errorf("%s: %q must be an object with an entry for each server", at(section.offset), section.name)
		}
		for _, m := range members(section.value) {
			e := entry{log: log, file: file, name: m.name, where: func(offset int) string {
				return fmt.Sprintf("%s: entry %q", at(section.offset+m.offset+offset), m.name)
			}}
			if seen[m.name] {
				return nil, fmt.Errorf("%s: the name is used twice", e.where(0))
			}
			seen[m.name] = true
			if s, err := e.read(m.value); err != nil {
				return nil, err
			} else if s != nil {
				sources = append(sources, s)
			}
		}
	}
	if len(sources) == 0 {
		return nil, fmt.Errorf(`%s: no server is enabled under a top-level "mcpServers" or "servers"`, file)
	}
	return sources, nil
}

// Each pattern matches a string too, so as not to look inside one.
var (
	stringOrComment = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|//[^\r\n]*|(?s:/\*.*?\*/)`)
	stringOrComma   = regexp.MustCompile(`"(?:[^"\\\n]|\\.)*"|,\s*[\]}]`)
)

// standardJSON blanks out comments and trailing commas, keeping every line in place.
func standardJSON(data []byte) []byte {
	data = stringOrComment.ReplaceAllFunc(data, func(match []byte) []byte {
		if match[0] == '"' {
			return match
		}
		return append([]byte(" "), bytes.Repeat([]byte("\n"), bytes.Count(match, []byte("\n")))...)
	})
	return stringOrComma.ReplaceAllFunc(data, func(match []byte) []byte { return bytes.TrimPrefix(match, []byte(",")) })
}
