package mcp

// This file reads the part of YAML 1.2 that API documents are written in, as
// JSON with the same key order and exact numbers. What it does not know it
// refuses. The structure comes first, then the five styles of scalar (sections
// 7.3 and 8.1) and their types by the core schema (section 10.3).

import (
	"cmp"
	"errors"
	"fmt"
	"math/big"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"unicode/utf16"
	"unicode/utf8"
)

// openapiMaxDepth is how deeply a document may nest.
const openapiMaxDepth = 512

var errOpenAPITooLarge = errors.New("the document is larger than OpenAPIOptions.MaxDocumentBytes")

// yamlToJSON converts one document, whose size with its aliases expanded may
// not pass limit. Aliases share their node until the end, so passing the limit
// costs no more than the source does.
func yamlToJSON(source []byte, limit int) ([]byte, error) {
	p := yamlParser{limit: limit, anchors: map[string]*yamlNode{}}
	p.src = strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(string(source), "\ufeff"))
	start := 0
	for line := range strings.Lines(p.src) {
		if !utf8.ValidString(line) || strings.Contains(line, "\x00") {
			p.failAt(start, "the text is not UTF-8: save the file in that encoding")
		}
		start += len(line)
	}
	root := p.document()
	if p.err != nil {
		return nil, p.err
	}
	return jsonCheck(root.appendJSON(make([]byte, 0, p.size)), openapiMaxDepth, nil)
}

// A yamlNode is a scalar, a sequence or a mapping.
type yamlNode struct {
	kind    byte   // '{', '[', '"' for a string, or 0 for a plain scalar
	text    string // of a scalar
	literal string // the JSON of a scalar that is not a string
	entries []yamlEntry
	size    int // roughly that of its JSON; set on anchored nodes
}

type yamlEntry struct {
	pos        int
	key, value *yamlNode // a sequence has only values
}

func (n *yamlNode) appendJSON(dst []byte) []byte {
	switch {
	case n.literal != "":
		return append(dst, n.literal...)
	case n.scalar():
		return jsonAppendString(dst, n.text)
	}
	dst = append(dst, n.kind)
	for _, e := range n.entries {
		if n.kind == '{' {
			dst = jsonAppendKey(dst, e.key.text)
		} else {
			dst = jsonAppendComma(dst)
		}
		dst = e.value.appendJSON(dst)
	}
	return append(dst, n.kind+2) // each closing bracket is two after its opening one
}

func (n *yamlNode) scalar() bool { return n.kind != '{' && n.kind != '[' }

// A yamlParser descends through src. The first error moves it to the end of
// the input, which ends every loop. A parameter named parent is the
// indentation of the enclosing block collection.
type yamlParser struct {
	src         string
	pos         int
	depth       int
	size, limit int
	anchors     map[string]*yamlNode
	err         error
}

func (p *yamlParser) fail(format string, args ...any) { p.failAt(p.pos, format, args...) }

func (p *yamlParser) failAt(pos int, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("YAML line %d: %w", p.line(pos), fmt.Errorf(format, args...))
	}
	p.pos = len(p.src)
}

// yamlNoBreak is what a space often becomes when it is copied from a web page.
// To YAML it is a letter.
const yamlNoBreak = "\u00a0"

// blameNoBreak fails if there is a no-break space between start and here.
func (p *yamlParser) blameNoBreak(start int) {
	if i := strings.Index(p.src[start:p.pos], yamlNoBreak); i >= 0 {
		p.failAt(start+i, "a no-break space (U+00A0) is not a space in YAML: replace it, or quote the text")
	}
}

func (p *yamlParser) line(pos int) int { return 1 + strings.Count(p.src[:pos], "\n") }

// at returns the byte i places ahead, or 0 outside the input.
func (p *yamlParser) at(i int) byte {
	i += p.pos
	if i >= 0 && i < len(p.src) {
		return p.src[i]
	}
	return 0
}

func yamlBlank(c byte) bool { return c == ' ' || c == '\n' || c == '\t' || c == 0 }

func yamlFlowMark(c byte) bool { return c == ',' || c == '[' || c == ']' || c == '{' || c == '}' }

// indicator reports whether c is next and stands alone.
func (p *yamlParser) indicator(c byte) bool { return p.at(0) == c && yamlBlank(p.at(1)) }

// ended reports whether the input or the document ends here.
func (p *yamlParser) ended() bool {
	rest := p.src[p.pos:]
	startsLine := p.pos == 0 || p.at(-1) == '\n'
	marker := strings.HasPrefix(rest, "---") || strings.HasPrefix(rest, "...")
	return rest == "" || (startsLine && marker && yamlBlank(p.at(3)))
}

func (p *yamlParser) skipSpaces() {
	for p.at(0) == ' ' || p.at(0) == '\t' {
		p.pos++
	}
}

// restOfLine moves to the end of the line and returns what it passed.
func (p *yamlParser) restOfLine() string {
	line, _, _ := strings.Cut(p.src[p.pos:], "\n")
	p.pos += len(line)
	return line
}

// skip passes space, line breaks and comments.
func (p *yamlParser) skip() {
	for {
		p.skipSpaces()
		if p.at(0) == '#' && yamlBlank(p.at(-1)) {
			p.restOfLine()
		}
		if p.at(0) != '\n' {
			return
		}
		p.pos++
	}
}

// accept passes c and all up to the next token, if c is next.
func (p *yamlParser) accept(c byte) bool {
	if p.at(0) != c {
		return false
	}
	p.pos++
	p.skip()
	return true
}

// next skips to the next token and returns its indentation, which is -1 at the
// end of the document, and whether it is the first on its line.
func (p *yamlParser) next() (indent int, first bool) {
	p.skip()
	if p.ended() {
		return -1, true
	}
	before := p.src[strings.LastIndexByte(p.src[:p.pos], '\n')+1 : p.pos]
	first = strings.TrimLeft(before, " \t") == ""
	if first && strings.Contains(before, "\t") {
		p.fail("a tab is used for indentation: use spaces")
		return -1, true
	}
	return len(before), first
}

func (p *yamlParser) document() *yamlNode {
	p.skip()
	if strings.HasPrefix(p.src[p.pos:], "%YAML 1.") {
		p.restOfLine()
	}
	p.skip()
	if p.ended() && p.at(0) == '-' {
		p.pos += 3
	}
	root := p.block(-1, false, false)
	p.skip()
	if !p.ended() {
		p.fail("the indentation matches no earlier line")
	}
	for p.at(0) != 0 {
		p.pos += 3
		p.skip()
		if !p.ended() {
			p.fail("a second document is not supported")
		}
	}
	return root
}

// block reads a node outside brackets. After "- " and the like it is compact:
// a collection may start on the same line. As the value of a mapping it may be
// a sequence with the indentation of its key.
func (p *yamlParser) block(parent int, compact, value bool) *yamlNode {
	props := p.begin()
	for ; ; compact = false {
		indent, first := p.next()
		opens := first || compact
		besideKey := value && indent == parent && p.indicator('-')
		switch {
		case first && indent <= parent && !besideKey:
			return p.finish(props, &yamlNode{})
		case opens && p.indicator('-'):
			return p.finish(props, p.sequence(indent))
		case opens && (p.indicator('?') || p.keyAhead()):
			return p.finish(props, p.mapping(indent))
		case p.at(0) == '|' || p.at(0) == '>':
			return p.finish(props, &yamlNode{kind: '"', text: p.blockScalar(parent)})
		case p.property(&props):
			continue
		}
		start := p.pos
		n := p.finish(props, p.content(parent, false))
		if n.kind == 0 && strings.HasPrefix(n.text, "-"+yamlNoBreak) {
			p.blameNoBreak(start)
		}
		if _, first := p.next(); !first {
			if n.kind == 0 {
				p.blameNoBreak(start)
			}
			p.fail("unexpected %q after the value that starts on line %d: check its quotes and the indentation", p.at(0), p.line(start))
		}
		return n
	}
}

// more reports whether the block collection at indent may have another entry.
func (p *yamlParser) more(indent int) bool {
	next, _ := p.next()
	if next > indent {
		p.fail("the indentation matches no earlier line")
	}
	return next == indent
}

func (p *yamlParser) sequence(indent int) *yamlNode {
	n := &yamlNode{kind: '['}
	for p.more(indent) && p.indicator('-') {
		p.pos++
		n.entries = append(n.entries, yamlEntry{value: p.block(indent, true, false)})
	}
	return n
}

// keyAhead reports whether the line goes on with a scalar and a colon.
func (p *yamlParser) keyAhead() bool {
	line, _, _ := strings.Cut(p.src[p.pos:], "\n")
	ahead := yamlParser{src: line}
	for ahead.property(&yamlProperties{}) {
		ahead.skipSpaces()
	}
	switch ahead.at(0) {
	case '[', '{', '|', '>', '#':
		return false
	case '"', '\'':
		ahead.quoted()
	default:
		ahead.plain(-1, false)
	}
	ahead.skipSpaces()
	return ahead.indicator(':')
}

func (p *yamlParser) mapping(indent int) *yamlNode {
	var entries []yamlEntry
	for p.more(indent) {
		e := yamlEntry{pos: p.pos, value: &yamlNode{literal: "null"}}
		switch {
		case p.indicator('?'):
			p.pos++
			e.key = p.block(indent, true, false)
			if p.more(indent) && p.indicator(':') {
				p.pos++
				e.value = p.block(indent, true, true)
			}
		case p.keyAhead():
			e.key = p.key(indent, false)
			p.skipSpaces()
			if !p.accept(':') {
				p.fail("expected a colon after the key")
			}
			e.value = p.block(indent, false, true)
		default:
			p.restOfLine()
			p.blameNoBreak(e.pos)
			p.fail(`expected "key: value"`)
			continue
		}
		entries = append(entries, e)
	}
	return p.mappingOf(entries...)
}

// mappingOf checks the keys, each of which is its text as written, and replaces
// "<<" with the merged entries whose keys are still free.
func (p *yamlParser) mappingOf(entries ...yamlEntry) *yamlNode {
	n := &yamlNode{kind: '{', entries: entries[:0]}
	seen := map[string]bool{}
	var merges []yamlEntry
	for _, e := range entries {
		isMerge := e.key.kind == 0 && e.key.text == "<<"
		switch {
		case !e.key.scalar():
			p.failAt(e.pos, "a key that is a collection is not supported: quote a value that starts with a bracket")
		case isMerge && e.value.kind == '[':
			for _, item := range e.value.entries {
				merges = append(merges, yamlEntry{pos: e.pos, value: item.value})
			}
		case isMerge:
			merges = append(merges, e)
		case seen[e.key.text]:
			p.failAt(e.pos, "the key %q is repeated", e.key.text)
		default:
			seen[e.key.text] = true
			n.entries = append(n.entries, e)
		}
	}
	for _, merge := range merges {
		if merge.value.kind != '{' {
			p.failAt(merge.pos, "only mappings can be merged with <<")
			break
		}
		for _, e := range merge.value.entries {
			if !seen[e.key.text] {
				seen[e.key.text] = true
				n.entries = append(n.entries, e)
			}
		}
	}
	return n
}

// key reads a node that is a key or, inside brackets, may be one.
func (p *yamlParser) key(parent int, flow bool) *yamlNode {
	start := p.pos
	key := p.inline(parent, flow)
	if key.kind == 0 && (strings.HasPrefix(strings.TrimPrefix(key.text, "-"), yamlNoBreak) || strings.Contains(key.text, ":"+yamlNoBreak)) {
		p.blameNoBreak(start)
	}
	return key
}

// inline reads a key, or any node inside brackets.
func (p *yamlParser) inline(parent int, flow bool) *yamlNode {
	props := p.begin()
	for p.property(&props) {
		p.skip()
	}
	return p.finish(props, p.content(parent, flow))
}

// content reads what follows a node's properties, other than a block.
func (p *yamlParser) content(parent int, flow bool) *yamlNode {
	switch c := p.at(0); {
	case c == '[' || c == '{':
		return p.flow(c)
	case c == '"' || c == '\'':
		return &yamlNode{kind: '"', text: p.quoted()}
	case c == '*':
		name := p.word()
		if n := p.anchors[name[1:]]; n != nil {
			return n
		}
		p.fail("the alias %s has no complete anchor before it: quote a value that starts with *", name)
	case flow && yamlFlowMark(c):
		// Empty, after a colon or a property.
	case strings.IndexByte(",]}#|>%@`", c) >= 0 || p.indicator('-') || p.indicator('?') || p.indicator(':'):
		p.fail("a value cannot start with %q: quote it", c)
	default:
		return &yamlNode{text: p.plain(parent, flow)}
	}
	return &yamlNode{}
}

func (p *yamlParser) flow(kind byte) *yamlNode {
	var entries []yamlEntry
	opened := p.pos
	for separator := kind; p.accept(separator); separator = ',' {
		if p.at(0) == kind+2 || p.at(0) == ',' || p.ended() {
			break
		}
		e := yamlEntry{pos: p.pos, value: &yamlNode{literal: "null"}}
		explicit := p.indicator('?') && p.accept('?')
		e.key = p.key(-1, true)
		p.skip()
		pair := p.accept(':')
		if pair {
			e.value = p.inline(-1, true)
			p.skip()
		}
		switch {
		case kind == '{':
			entries = append(entries, e)
		case pair || explicit:
			entries = append(entries, yamlEntry{value: p.mappingOf(e)})
		default:
			entries = append(entries, yamlEntry{value: e.key})
		}
	}
	closed := p.accept(kind + 2)
	if !closed && p.err == nil {
		p.fail("expected %q or another entry for the %q on line %d", kind+2, kind, p.line(opened))
	}
	if kind == '{' {
		return p.mappingOf(entries...)
	}
	return &yamlNode{kind: kind, entries: entries}
}

// yamlProperties are the anchor and the tag before a node.
type yamlProperties struct {
	anchor, tag string
	pos, size   int // the parser's, where they were read
}

// word reads an anchor, an alias or a tag, with its first character.
func (p *yamlParser) word() string {
	start := p.pos
	for !yamlBlank(p.at(0)) && !yamlFlowMark(p.at(0)) {
		p.pos++
	}
	return p.src[start:p.pos]
}

// property reads an anchor or a tag, if one is next.
func (p *yamlParser) property(props *yamlProperties) bool {
	field := &props.tag
	if p.at(0) == '&' {
		field = &props.anchor
	} else if p.at(0) != '!' {
		return false
	}
	repeated := *field != ""
	props.pos = p.pos
	*field = p.word()
	if repeated || len(*field) == 1 {
		p.fail("unexpected %q: quote a value that starts with it", *field)
	}
	if field == &props.anchor {
		delete(p.anchors, props.anchor[1:]) // so that a node cannot hold itself
	}
	return true
}

// begin starts a node, which finish ends.
func (p *yamlParser) begin() yamlProperties {
	if p.depth > openapiMaxDepth {
		p.fail("nesting is deeper than %d levels", openapiMaxDepth)
	}
	p.depth++
	return yamlProperties{size: p.size}
}

// finish gives n its type and its anchor, and counts its size.
func (p *yamlParser) finish(props yamlProperties, n *yamlNode) *yamlNode {
	p.depth--
	p.size += cmp.Or(n.size, len(n.text)+3)
	if p.size > p.limit {
		p.fail("with aliases expanded, %w", errOpenAPITooLarge)
	}
	if n.size > 0 { // an alias
		if props.anchor != "" || props.tag != "" {
			p.fail("an alias cannot have an anchor or a tag")
		}
		return n
	}

	tag := "!!str"
	switch {
	case n.kind == '{':
		tag = "!!map"
	case n.kind == '[':
		tag = "!!seq"
	case props.tag != "!!str" && (n.kind == 0 || props.tag != ""):
		tag, n.literal = p.resolve(n.text)
	}
	if props.tag != "" && props.tag != tag && (props.tag != "!!float" || tag != "!!int") {
		p.failAt(props.pos, "the tag %s is not supported on this value", props.tag)
	}
	if props.anchor != "" {
		n.size = p.size - props.size
		p.anchors[props.anchor[1:]] = n
	}
	return n
}

// fold passes the line breaks and indentation ahead. It returns what they
// stand for in a scalar, and the spaces that indent the line it stops on.
func (p *yamlParser) fold() (text string, indent int) {
	breaks := 0
	for ; p.at(0) == '\n'; breaks++ {
		p.pos++
		for indent = 0; p.at(0) == ' '; indent++ {
			p.pos++
		}
		p.skipSpaces()
	}
	return cmp.Or(strings.Repeat("\n", breaks-1), " "), indent
}

func (p *yamlParser) plain(parent int, flow bool) string {
	var text strings.Builder
	for end, gap := p.pos, ""; ; {
		start := p.pos
		for c := p.at(0); c != '\n' && c != 0; c = p.at(0) {
			endsKey := c == ':' && (yamlBlank(p.at(1)) || (flow && yamlFlowMark(p.at(1))))
			startsComment := c == '#' && yamlBlank(p.at(-1))
			if endsKey || startsComment || (flow && yamlFlowMark(c)) {
				break
			}
			p.pos++
		}
		if line := strings.TrimRight(p.src[start:p.pos], " \t"); line != "" {
			text.WriteString(gap)
			text.WriteString(line)
			end = start + len(line)
		}
		indent := parent
		if p.at(0) == '\n' {
			gap, indent = p.fold()
		}
		if indent <= parent || p.ended() {
			p.pos = end
			return text.String()
		}
	}
}

func (p *yamlParser) quoted() string {
	var text []byte
	quote, opened := p.at(0), p.pos
	for p.pos++; !p.ended(); {
		start := p.pos
		p.skipSpaces()
		if p.at(0) == '\n' {
			gap, _ := p.fold()
			text = append(text, gap...)
			continue
		}
		text = append(text, p.src[start:p.pos]...)
		switch c := p.at(0); {
		case c == '\'' && quote == c && p.at(1) == c:
			text = append(text, c)
			p.pos += 2
		case c == quote:
			p.pos++
			return string(text)
		case c == '\\' && quote == '"' && p.at(1) == '\n':
			p.pos++
			gap, _ := p.fold()
			text = append(text, strings.TrimPrefix(gap, " ")...)
		case c == '\\' && quote == '"':
			text = utf8.AppendRune(text, p.escape())
		case c != 0:
			text = append(text, c)
			p.pos++
		}
	}
	p.failAt(opened, "the quote is never closed")
	return ""
}

// escape reads a backslash and what follows it.
func (p *yamlParser) escape() rune {
	if i := strings.IndexByte("0abt\tnvfre \"/\\N_LP", p.at(1)); i >= 0 {
		p.pos += 2
		return []rune("\x00\a\b\t\t\n\v\f\r\x1b \"/\\\u0085\u00a0\u2028\u2029")[i]
	}
	if i := strings.IndexByte("xuU", p.at(1)); i >= 0 && p.pos+2+2<<i <= len(p.src) {
		end := p.pos + 2 + 2<<i
		n, err := strconv.ParseUint(p.src[p.pos+2:end], 16, 31)
		r := rune(n)
		if next := p.src[end:]; utf16.IsSurrogate(r) && len(next) >= 6 && next[:2] == `\u` {
			r, end = utf16.DecodeRune(r, jsonHex([]byte(next[2:6]))), end+6
		}
		if err == nil && utf8.ValidRune(r) && (r != utf8.RuneError || r == rune(n)) {
			p.pos = end
			return r
		}
	}
	p.fail("invalid escape after a backslash: double the backslash or use single quotes")
	return 0
}

// blockScalar reads a literal or folded scalar.
func (p *yamlParser) blockScalar(parent int) string {
	// After | or > may come a sign for the final line breaks and a digit for
	// the indentation, in either order.
	header := p.word()
	chomp := strings.Trim(header[1:], "123456789")
	digit := strings.Trim(header[1:], "+-")
	valid := len(chomp) <= 1 && len(digit) <= 1 && len(chomp+digit) == len(header[1:])
	p.skipSpaces()
	rest := p.restOfLine()
	if !valid || (rest != "" && rest[0] != '#') {
		p.fail("text must start on the line after | or >: quote a value that starts with either")
	}
	indent := -1
	if digit != "" {
		indent = max(parent, 0) + int(digit[0]-'0')
	}

	var text strings.Builder
	breaks, joinable := 0, false // breaks are those not yet written
	for p.at(0) == '\n' {
		p.pos++
		line, _, whole := strings.Cut(p.src[p.pos:], "\n")
		spaces := len(line) - len(strings.TrimLeft(line, " "))
		empty := spaces == len(line) && (indent < 0 || spaces <= indent)
		if empty && whole {
			breaks++
			p.pos += len(line)
			continue
		}
		if indent < 0 {
			indent = max(spaces, parent+1)
		}
		if empty || p.ended() || spaces < indent {
			break
		}
		gap := strings.Repeat("\n", breaks)
		joins := header[0] == '>' && !yamlBlank(line[indent])
		if joinable && joins {
			gap = cmp.Or(gap[1:], " ")
		}
		text.WriteString(gap)
		text.WriteString(p.restOfLine()[indent:])
		breaks, joinable = 1, joins
	}
	switch {
	case chomp == "+":
		text.WriteString(strings.Repeat("\n", breaks))
	case chomp == "" && text.Len() > 0:
		text.WriteByte('\n')
	}
	return text.String()
}

// yamlDecimal has as groups a minus sign, the whole part, the point with the
// fraction, and the exponent.
var yamlDecimal = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:\+|(-))?(\d*)(\.\d*)?([eE][-+]?\d+)?$`)
})

// resolve returns the tag of a plain scalar and, unless it is a string, its JSON.
func (p *yamlParser) resolve(text string) (tag, literal string) {
	switch text {
	case "", "~", "null", "Null", "NULL":
		return "!!null", "null"
	case "true", "True", "TRUE", "false", "False", "FALSE":
		return "!!bool", strings.ToLower(text)
	case ".nan", ".NaN", ".NAN", ".inf", ".Inf", ".INF", "+.inf", "+.Inf", "+.INF", "-.inf", "-.Inf", "-.INF":
		p.fail("%s has no form in JSON: quote it or leave it out", text)
	}
	if len(text) > 2 && (text[:2] == "0x" || text[:2] == "0o") && !strings.Contains(text, "_") {
		if len(text) > 1<<16 { // converting takes quadratic time
			p.fail("the number is too long: quote it")
		} else if n, ok := new(big.Int).SetString(text, 0); ok {
			return "!!int", n.String()
		}
	}
	parts := yamlDecimal().FindStringSubmatch(text)
	if parts == nil {
		return "!!str", ""
	}
	sign, whole, fraction, exponent := parts[1], parts[2], strings.TrimSuffix(parts[3], "."), parts[4]
	literal = sign + cmp.Or(strings.TrimLeft(whole, "0"), "0") + fraction + exponent
	switch {
	case whole+fraction == "":
		return "!!str", ""
	case parts[3]+exponent == "":
		return "!!int", literal
	}
	return "!!float", literal
}
