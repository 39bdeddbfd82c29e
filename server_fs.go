package mcp

// This file serves a file system as a resource template. A path is followed
// through directory listings alone, so what no listing shows cannot be reached.

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"io/fs"
	"mime"
	"path"
	"slices"
	"strings"
	"unicode/utf8"
)

// AddFS serves fsys, within mw, through r's URI template, whose one variable is
// the path: file:///{+path}. A file is text if it is UTF-8 without NUL, and else
// binary; its MIME type is r's or follows from its extension. One larger than
// [Limits.MessageBytes] is refused unread. A directory is a text/uri-list of
// its entries, and paths complete unless r has its own Complete.
//
// Every regular file and directory is served, hidden ones too, and nothing
// else: no symbolic link is followed. If others can write to the tree, use the
// FS of an os.Root, which also withstands a link swapped in during a read.
func AddFS(s *Server, r Resource, fsys fs.FS, mw ...Middleware) error {
	text := cmp.Or(r.URITemplate, r.URI)
	t, err := parseURITemplate(text)
	if err != nil || len(t.variables()) != 1 || strings.Contains(text, "*}") || fsys == nil {
		return fmt.Errorf("mcp: AddFS needs a file system and a template with one variable, such as file:///{+path}; got %q", text)
	}
	variable := t.variables()[0]
	if r.Complete == nil {
		r.Complete = func(_ context.Context, p CompleteParams) ([]string, error) {
			dir, _ := path.Split(p.Value)
			paths, _ := fsList(fsys, dir) // what does not exist has no completions
			return slices.DeleteFunc(paths, func(name string) bool { return !strings.HasPrefix(name, p.Value) }), nil
		}
	}
	return AddResource(s, r, func(_ context.Context, in map[string]string) (ResourceContents, error) {
		name := in[variable]
		if name != "" && !strings.HasSuffix(name, "/") {
			dir, _ := path.Split(name)
			if siblings, _ := fsList(fsys, dir); slices.Contains(siblings, name) {
				return fsRead(fsys, name, r.MIMEType, s.limits)
			}
			name += "/"
		}
		paths, err := fsList(fsys, name)
		var list strings.Builder
		for _, p := range paths {
			if strings.Contains(text, "{+") { // which would leave "?", "#" and "%41" as they are
				p = strings.ReplaceAll(uriEscape(p, false), "%2F", "/")
			}
			uri, _ := t.expand(map[string]any{variable: p}) // a string always expands
			list.WriteString(uri + "\r\n")
		}
		return ResourceContents{MIMEType: "text/uri-list", Text: list.String()}, err
	}, mw...)
}

// fsList returns the paths of the regular files and the directories in dir. The
// path of a directory ends in a slash, and that of the root is empty.
func fsList(fsys fs.FS, dir string) (paths []string, err error) {
	for at := ""; ; {
		entries, err := fs.ReadDir(fsys, path.Clean(at))
		if err != nil {
			return nil, err
		}
		paths = paths[:0]
		for _, e := range entries {
			if e.Type() == fs.ModeDir {
				paths = append(paths, at+e.Name()+"/")
			} else if e.Type().IsRegular() {
				paths = append(paths, at+e.Name())
			}
		}
		if at == dir {
			return paths, nil
		}
		if at = dir[:len(at)+strings.IndexByte(dir[len(at):], '/')+1]; !slices.Contains(paths, at) {
			return nil, fs.ErrNotExist
		}
	}
}

func fsRead(fsys fs.FS, name, mimeType string, limits *Limits) (c ResourceContents, err error) {
	f, err := fsys.Open(name)
	if err != nil {
		return c, err
	}
	defer f.Close()
	limit := int64(limits.MessageBytes)
	if info, err := f.Stat(); err == nil && info.Size() > limit {
		return c, limits.tooLarge()
	}
	data, err := io.ReadAll(io.LimitReader(f, limit))
	if len(data) == limits.MessageBytes { // it has grown, or its size was untrue
		return c, limits.tooLarge()
	}
	mimeType = cmp.Or(mimeType, mime.TypeByExtension(path.Ext(name)))
	if utf8.Valid(data) && bytes.IndexByte(data, 0) < 0 {
		return ResourceContents{MIMEType: cmp.Or(mimeType, "text/plain"), Text: string(data)}, err
	}
	return ResourceContents{MIMEType: cmp.Or(mimeType, "application/octet-stream"), Blob: data}, err
}
