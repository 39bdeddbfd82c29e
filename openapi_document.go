package mcp

// This file holds an OpenAPI document and the files that it refers to as
// trees, which are built only as far as they are read, and follows references.

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"strconv"
	"strings"
)

// An openapiNode is a JSON value in a document. A nil node is an absent value,
// so lookups can be chained.
type openapiNode struct {
	json     []byte
	key      string // in its parent
	file     *openapiFile
	children []*openapiNode
	index    map[string]*openapiNode // of a large object
	schema   *openapiSchema          // what it converts to, once known
}

type openapiFile struct {
	*openapiFiles
	name string // "" for the document itself
	root *openapiNode
	err  error
}

// openapiFiles are the files of one import.
type openapiFiles struct {
	fs     fs.FS
	room   int // what is left of MaxDocumentBytes
	loaded map[string]*openapiFile
}

// parse reads JSON or YAML. Text in braces is JSON unless only YAML can read it.
func (files *openapiFiles) parse(name string, data []byte) *openapiFile {
	f := &openapiFile{openapiFiles: files, name: name, err: errOpenAPITooLarge}
	if len(data) > files.room {
		return f
	}
	data = bytes.TrimPrefix(data, utf8BOM)
	text, err := jsonCheck(data, openapiMaxDepth, nil)
	if err != nil {
		jsonErr := err
		if text, err = yamlToJSON(data, files.room); err != nil && bytes.IndexAny(bytes.TrimSpace(data), "{/") == 0 { // or a comment before it
			err = fmt.Errorf("%w; nor is it YAML: %w", jsonErr, err)
		}
	}
	files.room -= len(text)
	f.root, f.err = &openapiNode{json: text, file: f}, err
	return f
}

func (files *openapiFiles) load(name string) (*openapiFile, error) {
	if f := files.loaded[name]; f != nil {
		return f, f.err
	}
	if files.fs == nil {
		return nil, errors.New("it is in another file: set OpenAPIOptions.Files")
	}
	if !fs.ValidPath(name) {
		return nil, errors.New("it leaves OpenAPIOptions.Files")
	}
	source, err := files.fs.Open(name)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	data, err := openapiReadAll(source, files.room)
	if err != nil {
		return nil, err
	}
	f := files.parse(name, data)
	files.loaded[name] = f
	return f, f.err
}

// openapiReadAll reads at most one byte more than limit.
func openapiReadAll(r io.Reader, limit int) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, max(int64(limit), int64(limit)+1)))
}

func (n *openapiNode) raw() []byte {
	if n == nil {
		return nil
	}
	return n.json
}

// is reports whether n is word, with or without quotes.
func (n *openapiNode) is(word string) bool { return string(bytes.Trim(n.raw(), `"`)) == word }

// text returns a string's text, or a number as it is written.
func (n *openapiNode) text() string {
	if jsonIsNumber(n.raw()) {
		return string(n.json)
	}
	return jsonString(n.raw())
}

// all returns the members of an object or the elements of an array. Of a
// repeated key the last value counts, as in encoding/json.
func (n *openapiNode) all() []*openapiNode {
	if n == nil {
		return nil
	}
	if n.children != nil {
		return n.children
	}
	n.children = []*openapiNode{}
	add := func(key string, value []byte) {
		if child := n.get(key); child != nil {
			child.json = value
			return
		}
		n.children = append(n.children, &openapiNode{json: value, key: key, file: n.file})
		if len(n.children) == 16 {
			n.index = map[string]*openapiNode{}
		}
		for i := len(n.index); n.index != nil && i < len(n.children); i++ {
			n.index[n.children[i].key] = n.children[i]
		}
	}
	for key, value := range jsonMembers(n.json) {
		add(string(key), value)
	}
	for value := range jsonElements(n.json) {
		add(strconv.Itoa(len(n.children)), value)
	}
	return n.children
}

func (n *openapiNode) get(key string) *openapiNode {
	children := n.all()
	if n != nil && n.index != nil {
		return n.index[key]
	}
	for _, child := range children {
		if child.key == key {
			return child
		}
	}
	return nil
}

// target returns what the $ref of n points to, or nil if it has none.
func (n *openapiNode) target() (*openapiNode, error) {
	ref := n.get("$ref").text()
	if ref == "" {
		return nil, nil
	}
	name, pointer, _ := strings.Cut(ref, "#")
	f, err := n.file, error(nil)
	if strings.Contains(name, ":") || strings.HasPrefix(name, "/") {
		err = errors.New("only relative references are followed, and none is fetched from the network")
	} else if name != "" {
		f, err = f.load(path.Join(path.Dir(f.name), openapiUnescape(name)))
	}
	if err != nil {
		return nil, fmt.Errorf("reference %q: %w", ref, err)
	}
	target := f.root
	for step := range strings.SplitSeq(strings.TrimPrefix(openapiUnescape(pointer), "/"), "/") {
		if step != "" {
			target = target.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		}
	}
	if target == nil {
		return nil, fmt.Errorf("reference %q points to nothing", ref)
	}
	return target, nil
}

// openapiUnescape decodes text, unless its author did not encode it.
func openapiUnescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}

// resolve follows references. Members beside a $ref replace those of its target.
func (n *openapiNode) resolve() (*openapiNode, error) {
	for range 32 {
		target, err := n.target()
		if target == nil {
			return n, err
		}
		if len(n.all()) > 1 {
			merged := &openapiNode{json: target.json, file: target.file}
			for _, child := range n.all() {
				if child.key != "$ref" {
					merged.children = append(merged.children, child)
				}
			}
			for _, child := range target.all() {
				if child.key == "$ref" || n.get(child.key) == nil {
					merged.children = append(merged.children, child)
				}
			}
			target = merged
		}
		n = target
	}
	return nil, fmt.Errorf("reference %q goes round in a circle", n.get("$ref").text())
}
