package mcp

// This file holds an OpenAPI document and the files that it refers to as trees,
// built only as far as they are read, and follows references between them.
//
// A reference lets a few bytes stand for many, any number of times. So reading
// a node is paid for from an allowance (OpenAPIOptions.MaxExpandedBytes). When
// that runs out a panic ends the import, so that no loop needs to check.

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
)

// openapiPartBytes is what an operation, an argument or a node that is made up
// costs of the allowance, beyond its text.
const openapiPartBytes = 128

// An openapiFile is the document, or a file that it refers to.
type openapiFile struct {
	*openapiImport
	name string // "" for the document itself
	root *openapiNode
	err  error

	identified map[string]*openapiNode   // by the URI of an $id, $anchor or $self
	bases      map[*openapiNode]*url.URL // what each $ref is relative to
}

func (im *openapiImport) allowance() int64 {
	return positiveOr(int64(im.MaxExpandedBytes), 32<<20+256*im.size)
}

// spend takes bytes from the allowance, and panics if it does not have them.
func (im *openapiImport) spend(bytes int) {
	im.spent += int64(bytes)
	if im.spent > im.allowance() {
		panic("openapi: the allowance is spent")
	}
}

// recoverOverspending, deferred, makes an error of the panic in spend and of no other.
func (im *openapiImport) recoverOverspending(err *error) {
	const reason = "with its references expanded, the document is larger than OpenAPIOptions.MaxExpandedBytes"
	if im.spent > im.allowance() {
		recover()
		*err = fmt.Errorf("%s, which is %d", reason, im.allowance())
	}
}

// parse reads JSON or YAML. Text in braces is JSON unless only YAML can read it.
func (im *openapiImport) parse(name string, data []byte) *openapiFile {
	f := &openapiFile{openapiImport: im, name: name}
	if len(data) > im.room {
		f.err = errOpenAPITooLarge
		return f
	}
	im.size += int64(len(data))
	data = bytes.TrimPrefix(data, utf8BOM)
	text, jsonErr := jsonCheck(data, openapiMaxDepth, nil)
	if jsonErr != nil {
		text, f.err = yamlToJSON(data, im.room)
	}
	meantAsJSON := bytes.IndexAny(bytes.TrimSpace(data), "{/") == 0 // a comment may come first
	if f.err != nil && meantAsJSON {
		f.err = fmt.Errorf("%w; nor is it YAML: %w", jsonErr, f.err)
	}
	im.room -= len(text)
	f.root = &openapiNode{json: text, file: f}
	return f
}

func (im *openapiImport) load(name string) (*openapiFile, error) {
	if f := im.loaded[name]; f != nil {
		return f, f.err
	}
	if im.Files == nil {
		return nil, errors.New("it is in another file: set OpenAPIOptions.Files")
	}
	if !fs.ValidPath(name) {
		return nil, errors.New("it leaves OpenAPIOptions.Files")
	}
	source, err := im.Files.Open(name)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	data, err := openapiReadAll(source, im.room)
	if err != nil {
		return nil, err
	}
	f := im.parse(name, data)
	im.loaded[name] = f
	return f, f.err
}

// openapiReadAll reads at most one byte more than limit.
func openapiReadAll(r io.Reader, limit int) ([]byte, error) {
	return io.ReadAll(io.LimitReader(r, max(int64(limit), int64(limit)+1)))
}

// An openapiNode is a JSON value in a document. A nil node is an absent value,
// so lookups can be chained.
type openapiNode struct {
	json     []byte // nil in an object that is made up
	key      string // in its parent
	file     *openapiFile
	children []*openapiNode          // nil until they are read
	index    map[string]*openapiNode // of a large object
	schema   *openapiSchema          // what it converts to, once known
}

// object makes up an object or an array of the members that are not nil.
func (im *openapiImport) object(key string, members ...*openapiNode) *openapiNode {
	im.spend(openapiPartBytes)
	n := &openapiNode{key: key, file: im.document.file, children: []*openapiNode{}}
	for _, member := range members {
		n.add(member)
	}
	return n
}

// word makes up a string.
func (im *openapiImport) word(key, text string) *openapiNode {
	im.spend(openapiPartBytes)
	return &openapiNode{json: jsonQuote(text), key: key, file: im.document.file}
}

// as returns the value of n under another key.
func (n *openapiNode) as(key string) *openapiNode {
	if n == nil {
		return nil
	}
	n.file.spend(openapiPartBytes)
	n.expand()
	renamed := *n
	renamed.key = key
	return &renamed
}

func (n *openapiNode) add(child *openapiNode) {
	if child == nil {
		return
	}
	n.children = append(n.children, child)
	if n.index != nil {
		n.index[child.key] = child
	} else if len(n.children) == 16 {
		n.index = map[string]*openapiNode{}
		for _, child := range n.children {
			n.index[child.key] = child
		}
	}
}

// expand reads the children of n, once. Of a repeated key the last value
// counts, as in encoding/json.
func (n *openapiNode) expand() {
	if n.children != nil {
		return
	}
	n.children = []*openapiNode{}
	n.file.spend(len(n.json))
	for key, value := range jsonMembers(n.json) {
		if earlier := n.get(string(key)); earlier != nil {
			earlier.json = value
		} else {
			n.add(&openapiNode{json: value, key: string(key), file: n.file})
		}
	}
	for value := range jsonElements(n.json) {
		n.add(&openapiNode{json: value, key: strconv.Itoa(len(n.children)), file: n.file})
	}
}

// all returns the members of an object or the elements of an array.
func (n *openapiNode) all() []*openapiNode {
	if n == nil {
		return nil
	}
	n.expand()
	for _, child := range n.children {
		n.file.spend(16 + len(child.key))
	}
	return n.children
}

func (n *openapiNode) get(key string) *openapiNode {
	if n == nil {
		return nil
	}
	n.expand()
	if n.index != nil {
		return n.index[key]
	}
	for _, child := range n.children {
		if child.key == key {
			return child
		}
	}
	return nil
}

func (n *openapiNode) raw() []byte {
	if n == nil {
		return nil
	}
	n.file.spend(len(n.json))
	return n.json
}

// is reports whether n is word, with or without quotes.
func (n *openapiNode) is(word string) bool {
	return n != nil && string(bytes.Trim(n.json, `"`)) == word
}

// text returns a string's text, or a number as it is written.
func (n *openapiNode) text() string {
	value := n.raw()
	if jsonIsNumber(value) {
		return string(value)
	}
	return jsonString(value)
}

// resolve follows references. Members beside a $ref replace those of its target.
func (n *openapiNode) resolve() (*openapiNode, error) {
	for range 32 {
		ref := n.get("$ref")
		target, err := ref.target()
		if target == nil {
			return n, err
		}
		if len(n.all()) > 1 {
			merged := target.file.object(target.key)
			beside := slices.DeleteFunc(slices.Clone(n.all()), func(child *openapiNode) bool { return child == ref })
			for _, child := range append(beside, target.all()...) {
				if merged.get(child.key) == nil {
					merged.add(child)
				}
			}
			target = merged
		}
		n = target
	}
	return nil, fmt.Errorf("reference %q goes round in a circle", n.get("$ref").text())
}

// target returns what the reference n points to, or nil if there is no n.
func (n *openapiNode) target() (*openapiNode, error) {
	ref := n.text()
	if ref == "" {
		return nil, nil
	}
	name, pointer, _ := strings.Cut(ref, "#")
	f := n.file
	var err error
	if strings.Contains(name, ":") || strings.HasPrefix(name, "/") {
		err = errors.New("only relative references are followed, and none is fetched from the network")
	} else if name != "" {
		f, err = f.load(path.Join(path.Dir(f.name), openapiUnescape(name)))
	}
	if err == nil {
		if target := f.root.at(pointer); target != nil {
			return target, nil
		}
	}

	if target := n.identifiedTarget(); target != nil {
		return target, nil
	}
	if err != nil {
		return nil, fmt.Errorf("reference %q: %w", ref, err)
	}
	return nil, fmt.Errorf("reference %q points to nothing", ref)
}

// at follows a JSON pointer, as it is written in a URI.
func (n *openapiNode) at(pointer string) *openapiNode {
	for step := range strings.SplitSeq(openapiUnescape(pointer), "/") {
		if step != "" {
			n = n.get(strings.ReplaceAll(strings.ReplaceAll(step, "~1", "/"), "~0", "~"))
		}
	}
	return n
}

// identifiedTarget looks the reference n up among the names that parts of its
// file give themselves (OpenAPI 3.2, "Relative References in API Description
// URIs").
func (n *openapiNode) identifiedTarget() *openapiNode {
	f := n.file
	if f.identified == nil {
		f.identified = map[string]*openapiNode{}
		f.bases = map[*openapiNode]*url.URL{}
		for _, keyword := range []string{`"$id"`, `"$anchor"`, `"$self"`} {
			if bytes.Contains(f.root.json, []byte(keyword)) {
				f.identify(f.root, &url.URL{Scheme: "file", Path: "/" + f.name})
				break
			}
		}
	}
	base := f.bases[n]
	if base == nil {
		return nil
	}
	f.spend(len(base.String()))
	name, fragment, _ := strings.Cut(n.text(), "#")
	uri, err := base.Parse(name)
	if err != nil {
		return nil
	}
	if fragment == "" || fragment[0] == '/' {
		return f.identified[uri.String()].at(fragment)
	}
	return f.identified[uri.String()+"#"+fragment]
}

// identify records the names in n and below it.
func (f *openapiFile) identify(n *openapiNode, base *url.URL) {
	record := func(suffix string) {
		uri := base.String() + suffix
		f.spend(len(uri))
		f.identified[uri] = n
	}
	// A schema has $id, and the root of a document has $self.
	id, _, _ := strings.Cut(cmp.Or(n.get("$id"), n.get("$self")).text(), "#")
	if id != "" {
		if uri, err := base.Parse(id); err == nil {
			base = uri
			record("")
		}
	}
	if anchor := n.get("$anchor").text(); anchor != "" {
		record("#" + anchor)
	}
	for _, child := range n.all() {
		if child.key == "$ref" {
			f.bases[child] = base
		}
		f.identify(child, base)
	}
}

// openapiUnescape decodes text, unless its author did not encode it.
func openapiUnescape(text string) string {
	if decoded, err := url.PathUnescape(text); err == nil {
		return decoded
	}
	return text
}
