package mcp

// This file takes descriptions of parameters out of a doc comment: Google's
// "Args:" section, NumPy's underlined "Parameters", and Sphinx's ":param x:".
// gofmt adds blank lines and changes indentation, so neither is relied upon.

import (
	"slices"
	"strings"
	"unicode"
)

// parseDocstring returns the prose outside the parameter sections, and each
// parameter's description on one line. Text with no such section is only trimmed.
func parseDocstring(text string) (summary string, params map[string]string) {
	for line := range strings.Lines(text) {
		line = strings.TrimSpace(line)
		if docIsHeading(line) || docField(line) != "" {
			return docParse(text)
		}
	}
	return strings.TrimSpace(text), nil
}

type docLine struct {
	indent int
	text   string
}

func docParse(text string) (summary string, params map[string]string) {
	var lines []docLine
	margin := len(text) * 8
	for line := range strings.Lines(text) {
		space := line[:len(line)-len(strings.TrimLeft(line, " \t"))]
		l := docLine{len(space) + 7*strings.Count(space, "\t"), strings.TrimSpace(line)}
		if l.text != "" && lines != nil { // the first line of a raw string is not indented
			margin = min(margin, l.indent)
		}
		lines = append(lines, l)
	}

	// A section leaves blank lines in the prose.
	params = map[string]string{}
	for i := 0; i < len(lines); {
		n := docSection(lines[i:], params)
		clear(lines[i : i+n])
		i += max(n, 1)
	}
	if len(params) == 0 {
		return strings.TrimSpace(text), nil
	}
	return docJoin(lines, margin), params
}

// docSection adds to params the section that begins lines, and returns how
// many lines it has: none if it is not a parameter section.
func docSection(lines []docLine, params map[string]string) (n int) {
	start, entry := 0, docSphinxEntry
	switch first := lines[0].text; {
	case docIsHeading(first) && docUnderlined(lines):
		start, entry = 2, docNumPyEntry
	case docIsHeading(first):
		start, entry = 1, docGoogleEntry
	case docField(first) == "":
		return 0
	}
	var names []string
	indent := -1 // of the entries
	for i := start; i < len(lines); i++ {
		line := lines[i]
		if line.text == "" {
			continue
		}
		if indent < 0 {
			indent = line.indent
		}
		next, text, ok := entry(line.text)
		sphinx := start == 0
		otherField := sphinx && line.text[0] == ':' && !strings.Contains(line.text, ":`")
		afterBlank, afterEntry := n > 0 && n < i, n > 0 && n == i
		nextLabel := (indent <= lines[0].indent || text == "") && docIsLabel(line.text, afterBlank)
		switch {
		case ok && sphinx: // a Sphinx field is one at any depth
			names, indent = next, line.indent
		case line.indent > indent && !otherField:
			text = line.text
		case line.indent != indent, docUnderlined(lines[i:]), nextLabel:
			return n
		case ok:
			names = next
		case afterEntry && start < 2 && lines[i-1].indent == indent && line.text[0] != ':':
			text = line.text // wrapped without being indented
		default:
			return n
		}
		for _, name := range names {
			params[name] = strings.TrimSpace(params[name] + " " + text)
		}
		n = i + 1
	}
	return n
}

func docIsHeading(line string) bool {
	return docIsOneOf(strings.TrimSuffix(strings.TrimPrefix(line, "# "), ":"),
		"Args", "Arguments", "Parameters", "Params", "Keyword Args", "Keyword Arguments", "Other Parameters")
}

// docIsLabel reports whether line begins like "Returns:", and so is not the
// parameter that it resembles. Any capitalised word will do after a blank line.
func docIsLabel(line string, afterBlank bool) bool {
	word, _, ok := strings.Cut(line, ":")
	if !ok || line[0] < 'A' || line[0] > 'Z' {
		return false
	}
	known := docIsOneOf(word, "Returns", "Return", "Yields", "Raises", "Errors", "Example", "Examples", "Note", "Notes", "Warning")
	return known || docIsHeading(word) || (afterBlank && !strings.HasSuffix(word, " "))
}

func docIsOneOf(word string, words ...string) bool {
	return slices.ContainsFunc(words, func(w string) bool { return len(w) == len(word) && strings.EqualFold(w, word) })
}

func docUnderlined(lines []docLine) bool {
	return len(lines) > 1 && len(lines[1].text) >= 3 && strings.Trim(lines[1].text, "-=") == ""
}

// docField returns the kind of Sphinx field about a parameter that line begins, or "".
func docField(line string) string {
	if rest, ok := strings.CutPrefix(line, ":"); ok {
		if kind, _, _ := strings.Cut(rest, " "); docIsOneOf(kind, "param", "parameter", "arg", "argument", "key", "keyword", "type") {
			return kind
		}
	}
	return ""
}

// docSphinxEntry reads ":param type name: text", or ":type name: type", which describes nothing.
func docSphinxEntry(line string) (names []string, text string, ok bool) {
	kind := docField(line)
	head, text, ok := strings.Cut(line[1:], ":")
	if kind == "" || kind == "type" || !ok {
		return nil, "", kind != "" && ok
	}
	head = strings.TrimSpace(head)
	names = docNames(head[strings.LastIndexByte(head, ' ')+1:])
	return names, strings.TrimSpace(text), names != nil
}

// docGoogleEntry reads "name (type): text", with or without a bullet.
func docGoogleEntry(line string) (names []string, text string, ok bool) {
	head, text, ok := strings.Cut(strings.TrimLeft(line, "-*+• \t"), ":")
	head, kind, typed := strings.Cut(head, "(")
	if typed && !strings.Contains(kind, ")") {
		_, text, ok = strings.Cut(text, "):")
	}
	names = docNames(head)
	return names, strings.TrimSpace(text), ok && names != nil && !strings.HasPrefix(text, "//")
}

// docNumPyEntry reads "name : type". The text is on the lines below.
func docNumPyEntry(line string) (names []string, text string, ok bool) {
	head, _, _ := strings.Cut(line, ":")
	names = docNames(head)
	return names, "", names != nil
}

// docNames returns the names in a list such as "x, y", or nil if it is prose.
func docNames(list string) (names []string) {
	illegal := func(r rune) bool {
		return !unicode.IsLetter(r) && !unicode.IsDigit(r) && !strings.ContainsRune("_-.$", r)
	}
	for name := range strings.SplitSeq(list, ",") {
		name = strings.Trim(name, " \t*`\\")
		if name == "" || strings.HasSuffix(name, ".") || strings.ContainsFunc(name, illegal) {
			return nil
		}
		names = append(names, name)
	}
	return names
}

// docJoin lays prose out the same way whether or not gofmt has seen it: an
// indented block follows its heading directly and starts four spaces in.
func docJoin(lines []docLine, margin int) string {
	var out strings.Builder
	var last docLine
	block, gap := 0, false
	for _, line := range lines {
		if line.text == "" {
			gap = true
			continue
		}
		line.indent = max(line.indent-margin, 0)
		if line.indent > 0 && last.indent == 0 {
			block, gap = line.indent, false
		}
		blockEnds := line.indent == 0 && last.indent > 0
		if gap || blockEnds {
			out.WriteByte('\n')
		}
		if line.indent > 0 {
			out.WriteString(strings.Repeat(" ", 4+max(line.indent-block, 0)))
		}
		out.WriteString(line.text + "\n")
		last, gap = line, false
	}
	return strings.TrimSpace(out.String())
}
