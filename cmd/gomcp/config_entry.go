package main

// This file turns one entry of the config into a source.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mcp/mcp"
)

type entry struct {
	log        *console
	file, name string
	where      func(offset int) string // names a place within the entry
}

// The kinds of entry, each named by the key that makes it one.
var (
	entryKinds = []string{"command", "url", "openapi"}
	keyKinds   = map[string][]string{
		"args": {"command"}, "env": {"command"}, "cwd": {"command"}, "headers": {"url", "openapi"},
		"baseUrl": {"openapi"}, "routes": {"openapi"}, "perCaller": {"command", "url"},
	}
	entryTypes = map[string]struct{ kind, transport string }{
		"stdio": {"command", ""}, "openapi": {"openapi", ""}, "http": {"url", ""},
		"streamable-http": {"url", mcp.TransportStreamable}, "streamableHttp": {"url", mcp.TransportStreamable},
		"sse": {"url", mcp.TransportSSE}, "ws": {"url", mcp.TransportWebSocket}, "websocket": {"url", mcp.TransportWebSocket},
	}
)

var unsafeInName = regexp.MustCompile(`[^A-Za-z0-9_-]+`)

// read returns nil for an entry that is disabled.
func (e entry) read(object json.RawMessage) (*source, error) {
	if jsonType(object) != "object" {
		return nil, fmt.Errorf("%s: want an object", e.where(0))
	}
	keys := slices.DeleteFunc(members(object), func(m member) bool { return jsonType(m.value) == "null" })
	var kinds []string
	seen := map[string]bool{}
	for _, m := range keys {
		if m.name == "disabled" && string(m.value) == "true" {
			return nil, nil
		}
		if seen[m.name] {
			return nil, fmt.Errorf("%s: %q is given twice", e.where(m.offset), m.name)
		}
		if seen[m.name] = true; slices.Contains(entryKinds, m.name) {
			kinds = append(kinds, m.name)
		}
	}
	if len(kinds) != 1 {
		return nil, fmt.Errorf(`%s: want exactly one of "command", "url" and "openapi"`, e.where(0))
	}

	s := &source{name: e.name, entry: e.where(0), header: http.Header{}}
	if kinds[0] == "command" {
		s.child = new(mcp.StdioTransport)
	}
	if !seen["prefix"] {
		if s.prefix = strings.Trim(unsafeInName.ReplaceAllString(e.name, "_"), "_") + "_"; s.prefix == "_" {
			return nil, fmt.Errorf(`%s: the name has no ASCII letter or digit, so give a "prefix"`, e.where(0))
		}
	}
	for _, m := range keys {
		if allowed := keyKinds[m.name]; allowed != nil && !slices.Contains(allowed, kinds[0]) {
			e.log.Warn("key ignored, since it does not apply to this kind of entry", "in", e.where(m.offset), "key", m.name)
		} else if err := e.set(s, kinds[0], m); err != nil {
			return nil, fmt.Errorf("%s: %q: %w", e.where(m.offset), m.name, err)
		}
	}
	return s, nil
}

// set applies one key.
func (e entry) set(s *source, kind string, m member) (err error) {
	switch m.name {
	case "command":
		s.child.Command, err = e.required(m.value)
	case "args":
		s.child.Args, err = e.list(m.value)
	case "cwd":
		s.child.Dir, err = e.text(m.value)
		s.child.Dir = e.locate(s.child.Dir)
	case "env":
		err = e.pairs(m.value, func(name, value string) error {
			if name == "" || strings.Contains(name, "=") {
				return errors.New(`a variable's name is empty or holds "="`)
			}
			e.log.hide(value)
			s.child.Env = append(s.child.Env, name+"="+value)
			return nil
		})
	case "url":
		s.url, err = e.address(m.value, "http", "https", "ws", "wss")
	case "headers":
		err = e.pairs(m.value, func(name, value string) error { return addHeaderValue(s.header, name, value) })
	case "openapi":
		if s.document, err = e.required(m.value); isURL(s.document) {
			s.document, err = e.address(m.value, "http", "https")
		} else {
			s.document = e.locate(s.document)
		}
	case "baseUrl":
		s.baseURL, err = e.address(m.value, "http", "https")
	case "routes":
		decoder := json.NewDecoder(bytes.NewReader(m.value))
		decoder.DisallowUnknownFields()
		if err := decoder.Decode(&s.routes); err != nil {
			return fmt.Errorf("want a list of objects with path, method, exclude, name or description: %w", err)
		}
	case "type":
		t, ok := entryTypes[jsonText(m.value)]
		if s.transport = t.transport; !ok {
			return errors.New("want stdio, http, streamable-http, sse, ws or openapi")
		} else if t.kind != kind {
			return fmt.Errorf("%s needs %q, and the entry has %q", m.value, t.kind, kind)
		}
	case "prefix":
		if s.prefix, err = e.text(m.value); !isPrefix(s.prefix) {
			return errors.New("it " + prefixRule)
		}
	case "includeTools":
		s.include, err = e.patterns(m.value)
	case "excludeTools":
		s.exclude, err = e.patterns(m.value)
	case "perCaller":
		s.perCaller, err = boolean(m.value)
	case "disabled":
		_, err = boolean(m.value)
	default: // hosts add keys of their own
		e.log.Warn("unknown key ignored", "in", e.where(m.offset), "key", m.name)
	}
	return err
}

func boolean(value json.RawMessage) (bool, error) {
	if jsonType(value) != "boolean" {
		return false, errors.New("want true or false, without quotes")
	}
	return string(value) == "true", nil
}

var reference = regexp.MustCompile(`\$\{(?:env:)?([^}]*?)(:-[^}]*)?(\}|$)`)

// text returns a string with its variables expanded, or a number or a boolean
// as it is written.
func (e entry) text(value json.RawMessage) (text string, err error) {
	if kind := jsonType(value); kind == "object" || kind == "array" || kind == "null" {
		return "", fmt.Errorf("want a string, not JSON's %s", kind)
	}
	text = reference.ReplaceAllStringFunc(jsonText(value), func(match string) string {
		parts := reference.FindStringSubmatch(match)
		name, fallback := parts[1], parts[2]
		found, ok := e.variable(name)
		switch {
		case parts[3] == "":
			err = errors.New(`a "${" is not closed`)
		case found == "" && fallback != "":
			return fallback[len(":-"):]
		case strings.HasPrefix(name, "input:"):
			err = fmt.Errorf("only VS Code can ask for ${%s}; use an environment variable, as ${NAME}", name)
		case !ok:
			err = fmt.Errorf("the environment variable %s is not set", name)
		}
		return found
	})
	return text, err
}

func (e entry) variable(name string) (string, bool) {
	switch name {
	case "userHome":
		home, err := os.UserHomeDir()
		return home, err == nil
	case "workspaceFolder":
		dir, err := filepath.Abs(filepath.Dir(e.file))
		if base := filepath.Base(dir); base == ".vscode" || base == ".cursor" {
			dir = filepath.Dir(dir)
		}
		return dir, err == nil
	}
	value, ok := os.LookupEnv(name)
	e.log.hide(value)
	return value, ok
}

func (e entry) required(value json.RawMessage) (string, error) {
	text, err := e.text(value)
	if err == nil && strings.TrimSpace(text) == "" {
		err = errors.New("it is empty")
	}
	return text, err
}

func (e entry) address(value json.RawMessage, schemes ...string) (string, error) {
	text, err := e.required(value)
	if err != nil {
		return "", err
	}
	text = strings.TrimSpace(text)
	if u, err := url.Parse(text); err != nil || u.Host == "" || !slices.Contains(schemes, u.Scheme) {
		return "", fmt.Errorf("want a URL that starts with %s://", strings.Join(schemes, ":// or "))
	}
	return text, nil
}

// locate resolves a path against the config's directory.
func (e entry) locate(name string) string {
	if name == "" || filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(filepath.Dir(e.file), name)
}

func (e entry) list(value json.RawMessage) (texts []string, err error) {
	var items []json.RawMessage
	if json.Unmarshal(value, &items) != nil {
		return nil, errors.New("want a list of strings")
	}
	texts = make([]string, len(items))
	for i, item := range items {
		if texts[i], err = e.text(item); err != nil {
			return nil, fmt.Errorf("item %d: %w", i+1, err)
		}
	}
	return texts, nil
}

func (e entry) patterns(value json.RawMessage) ([]string, error) {
	patterns, err := e.list(value)
	for _, pattern := range patterns {
		if _, err := path.Match(pattern, ""); err != nil {
			return nil, fmt.Errorf("%q: %w", pattern, err)
		}
	}
	return patterns, err
}

func (e entry) pairs(value json.RawMessage, add func(name, value string) error) error {
	if jsonType(value) != "object" {
		return errors.New("want an object of strings")
	}
	for _, m := range members(value) {
		text, err := e.text(m.value)
		if err != nil {
			return fmt.Errorf("%s: %w", m.name, err)
		}
		if err := add(m.name, text); err != nil {
			return err
		}
	}
	return nil
}
