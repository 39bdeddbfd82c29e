package mcp

// This file has the URI templates of RFC 6570, up to level 4. It parses them,
// expands them and, which the RFC leaves undefined, matches URIs against them.

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"
)

// uriMaxTemplate is how many bytes a template may have.
const uriMaxTemplate = 4096

// A uriTemplate is a parsed template. It is safe for concurrent use.
type uriTemplate struct {
	text      string
	parts     []uriPart
	landmarks []string                    // text that every matching URI has, in order; it starts with the first
	matcher   func() (*uriMatcher, error) // compiled on first use
}

// A uriPart is literal text or, if it has a name, one variable of an expression.
type uriPart struct {
	literal string
	name    string
	prefix  int // characters to keep; 0 keeps all
	explode bool
	op      uriOperator
	opens   bool   // it is the first of its expression
	lead    string // the delimiter before its value
}

// A uriOperator is a column of the table in appendix A of the RFC.
type uriOperator struct {
	first, sep      string
	named, reserved bool
}

func (op uriOperator) isQuery() bool { return op.sep == "&" }

func parseURITemplate(text string) (*uriTemplate, error) {
	if len(text) > uriMaxTemplate {
		return nil, fmt.Errorf("URI template %q is longer than the limit of %d bytes", clipTo(text, 60), uriMaxTemplate)
	}
	if !utf8.ValidString(text) {
		return nil, fmt.Errorf("URI template %q is not valid UTF-8", text)
	}
	t := &uriTemplate{text: text}
	t.matcher = sync.OnceValues(t.compile)
	for rest := text; rest != ""; {
		literal, after, opened := strings.Cut(rest, "{")
		body, after, closed := strings.Cut(after, "}")
		if opened != closed || strings.Contains(literal, "}") {
			return nil, fmt.Errorf("URI template %q has an unmatched brace", text)
		}
		if literal != "" {
			t.parts = append(t.parts, uriPart{literal: literal})
		}
		if opened {
			variables, err := uriParseExpression(body)
			if err != nil {
				return nil, fmt.Errorf("URI template %q: in {%s}, %w", text, body, err)
			}
			t.parts = append(t.parts, variables...)
		}
		rest = after
	}
	t.landmarks = uriLandmarks(t.parts)
	return t, nil
}

func uriParseExpression(body string) (variables []uriPart, err error) {
	op := uriOperator{sep: ","}
	switch c := body[:min(1, len(body))]; c {
	case "+":
		op = uriOperator{sep: ",", reserved: true}
	case "#":
		op = uriOperator{first: c, sep: ",", reserved: true}
	case ".", "/", ";":
		op = uriOperator{first: c, sep: c, named: c == ";"}
	case "?", "&":
		op = uriOperator{first: c, sep: "&", named: true}
	}
	if op.first != "" || op.reserved {
		body = body[1:]
	}
	lead := op.first
	for spec := range strings.SplitSeq(body, ",") {
		v := uriPart{op: op, opens: variables == nil, lead: lead}
		if name, length, ok := strings.Cut(spec, ":"); ok {
			v.name = name
			v.prefix, err = strconv.Atoi(length)
			if err != nil || length[0] < '1' || len(length) > 4 {
				return nil, errors.New("the length after the colon must be a number from 1 to 9999")
			}
		} else {
			v.name, v.explode = strings.CutSuffix(spec, "*")
		}
		if !uriValidName(v.name) {
			return nil, fmt.Errorf("%q is not a variable name: use letters, digits and underscores", v.name)
		}
		variables = append(variables, v)
		lead = op.sep
	}
	return variables, nil
}

func uriValidName(name string) bool {
	emptyWord := slices.Contains(strings.Split(name, "."), "")
	return !emptyWord && !strings.ContainsAny(name, uriDelimiters+"-~") && uriEscape(name, true) == name
}

// variables returns the names of the variables in order, each once.
func (t *uriTemplate) variables() (names []string) {
	for _, part := range t.parts {
		if part.name != "" {
			names = append(names, part.name)
		}
	}
	return distinct(names)
}

// expand returns the URI for vars. A value is a string, a []string, or a
// [][2]string of keys and values. One that is missing or nil is undefined.
func (t *uriTemplate) expand(vars map[string]any) (string, error) {
	var uri strings.Builder
	var lead string // an undefined variable leaves its own to the next
	for _, part := range t.parts {
		if part.name == "" {
			uri.WriteString(uriEscape(part.literal, true))
			continue
		}
		items, err := part.op.expand(part, vars[part.name])
		if err != nil {
			return "", fmt.Errorf("URI template %q: variable %s %w", t.text, part.name, err)
		}
		if part.opens {
			lead = part.lead
		}
		for _, item := range items {
			uri.WriteString(lead + item)
			lead = part.op.sep
		}
	}
	return uri.String(), nil
}

// expand returns the items that the operator's separator joins for one variable.
func (op uriOperator) expand(v uriPart, value any) (items []string, err error) {
	switch value := value.(type) {
	case nil:
		return nil, nil
	case string:
		if v.prefix > 0 {
			value = fmt.Sprintf("%.*s", v.prefix, value) // counts characters, not bytes
		}
		return []string{op.label(v.name, uriEscape(value, op.reserved))}, nil
	case []string:
		for _, item := range value {
			item = uriEscape(item, op.reserved)
			if v.explode {
				item = op.label(v.name, item)
			}
			items = append(items, item)
		}
	case [][2]string:
		for _, pair := range value {
			key, item := uriEscape(pair[0], op.reserved), uriEscape(pair[1], op.reserved)
			switch {
			case !v.explode:
				items = append(items, key, item)
			case op.named:
				items = append(items, op.label(key, item))
			default:
				items = append(items, key+"="+item)
			}
		}
	default:
		return nil, fmt.Errorf("is a %T, not a string, a list or pairs", value)
	}
	if v.prefix > 0 {
		return nil, errors.New("has a length, so its value must be a string")
	}
	if v.explode || items == nil {
		return items, nil
	}
	return []string{op.label(v.name, strings.Join(items, ","))}, nil
}

// label puts name before value if the operator calls for that.
func (op uriOperator) label(name, value string) string {
	switch {
	case !op.named:
		return value
	case value == "" && !op.isQuery():
		return name
	}
	return name + "=" + value
}

// uriEscape percent-encodes all but the unreserved characters of text. With
// reserved, it also keeps the delimiters and what is encoded already.
func uriEscape(text string, reserved bool) string {
	out := make([]byte, 0, len(text))
	for i, c := range []byte(text) {
		kept := reserved && (strings.IndexByte(uriDelimiters, c) >= 0 || uriEscaped(text[i:]))
		if uriUnreserved(c) || kept {
			out = append(out, c)
		} else {
			out = fmt.Appendf(out, "%%%02X", c)
		}
	}
	return string(out)
}

// uriDelimiters are the characters that RFC 3986 calls reserved.
const uriDelimiters = ":/?#[]@!$&'()*+,;="

func uriUnreserved(c byte) bool {
	return (c|0x20)-'a' < 26 || c-'0' < 10 || c == '-' || c == '.' || c == '_' || c == '~'
}

// uriEscaped reports whether text begins with a percent-encoded byte.
func uriEscaped(text string) bool {
	if len(text) < 3 || text[0] != '%' {
		return false
	}
	_, err := url.PathUnescape(text[:3])
	return err == nil
}

// uriMaxGroups is how many variables a template may have outside {?x} and {&x}.
// Matching takes time for each of them at each byte.
const uriMaxGroups = 32

// A uriMatcher picks the parameters of {?x} and {&x} out of a URI by name. The
// rest goes to a regular expression, which takes linear time.
type uriMatcher struct {
	pattern *regexp.Regexp
	groups  []uriPart // one for each group of pattern
	query   []uriPart // those of {?x} and {&x}

	// A URI's parameters are sorted into bins: one for each of query, one for
	// those with no bin of their own, and one for each in the literal text.
	binOf map[string]int // by decoded name
	loose []int          // the bins of those whose names have a variable, filled in order
	fixed int            // how many the literal text has
	open  bool           // a {+x} in the query takes any others, so their order matters
}

// matchable returns nil, or the reason why match never succeeds.
func (t *uriTemplate) matchable() error {
	if err := t.ambiguity(); err != nil {
		return fmt.Errorf("URI template %q cannot be matched: %w", t.text, err)
	}
	return nil
}

// ambiguity returns an error if a URI would not show where each value lies.
func (t *uriTemplate) ambiguity() error {
	var previous uriPart
	var inQuery, inFragment bool
	seen, groups := map[string]bool{}, 0
	for _, part := range t.parts {
		if part.name != "" && !part.op.isQuery() {
			groups++
		}
		lead := part.literal + part.lead
		switch {
		case part.prefix > 0:
			return fmt.Errorf("{%s:%d} holds only part of a value", part.name, part.prefix)
		case part.name != "" && seen[part.name]:
			return fmt.Errorf("variable %s appears twice", part.name)
		case groups > uriMaxGroups:
			return fmt.Errorf("it has over the limit of %d variables outside {?name} and {&name}", uriMaxGroups)
		case lead == "" && previous.name != "":
			return fmt.Errorf("nothing separates %s from the variable before it", part.name)
		case part.op.isQuery() && inFragment:
			return fmt.Errorf("query variable %s comes after the fragment", part.name)
		case part.lead == "&" && !inQuery:
			return fmt.Errorf("{&%s} continues a query, but no ? starts one", part.name)
		case previous.op.isQuery() && !part.op.isQuery() && lead[0] != '#':
			return fmt.Errorf("only {&name} or a fragment may follow query variable %s", previous.name)
		}
		seen[part.name] = true
		inQuery = inQuery || strings.Contains(lead, "?")
		inFragment = inFragment || strings.Contains(lead, "#")
		previous = part
	}
	return nil
}

// uriLandmarks returns, for each part before the query, the text that it must
// start with. That stops at a character with two spellings.
func uriLandmarks(parts []uriPart) (landmarks []string) {
	for _, part := range parts {
		end := strings.IndexFunc(part.literal+"?", func(r rune) bool {
			oneSpelling := r < utf8.RuneSelf && (uriUnreserved(byte(r)) || strings.ContainsRune(uriDelimiters, r))
			return !oneSpelling || r == '?'
		})
		if end > 0 || landmarks == nil {
			landmarks = append(landmarks, part.literal[:end])
		}
		if part.op.isQuery() || strings.Contains(part.literal, "?") { // parameters come in any order
			break
		}
	}
	return landmarks
}

// mayMatch is a quick test that most templates fail for most URIs.
func (t *uriTemplate) mayMatch(uri string) bool {
	for n, landmark := range t.landmarks {
		found := false
		if n == 0 {
			uri, found = strings.CutPrefix(uri, landmark)
		} else {
			_, uri, found = strings.Cut(uri, landmark)
		}
		if !found {
			return false
		}
	}
	return true
}

func (t *uriTemplate) compile() (m *uriMatcher, err error) {
	if err := t.ambiguity(); err != nil {
		return nil, err
	}
	m = &uriMatcher{binOf: map[string]int{}}
	var pattern, literals strings.Builder
	afterExpression := false

	// Which characters end a value depends on the component that it is in.
	const inPath, inQuery = "/?#", "&#"
	stop, reservedStop := inPath, ""
	for _, delimiter := range []string{"?", "#"} {
		if strings.Contains(t.text, delimiter) {
			reservedStop += delimiter
		}
	}
	for i, part := range t.parts {
		if part.op.isQuery() {
			m.query = append(m.query, part)
			continue
		}
		if strings.Contains(part.literal+part.lead, "#") {
			stop, reservedStop = "", ""
		} else if stop == inPath && strings.Contains(part.literal, "?") {
			stop, reservedStop = inQuery, "#"
		}
		literals.WriteString(part.literal + part.lead)
		if part.name == "" {
			uriWriteLiteralPattern(&pattern, part.literal)
			continue
		}

		literals.WriteByte('{') // which no literal has
		if part.opens {
			afterExpression = i > 0 && t.parts[i-1].name != ""
		}
		ends, repeat := stop, "*"
		switch {
		case part.op.reserved:
			ends = reservedStop
			m.open = m.open || stop == inQuery
		case part.lead == "":
			repeat = "+"
		case part.lead == "/" && part.explode:
			ends = strings.TrimPrefix(ends, "/")
		case part.lead == ";", part.lead == "." && !part.explode && afterExpression:
			ends += part.lead // so {name}{.ext} splits at the last dot
		}
		if i+1 < len(t.parts) && t.parts[i+1].name != "" {
			repeat += "?" // leave the next variable its share, though it is optional
		}
		pattern.WriteString(part.groupPattern("(?:[^%" + ends + "]|%[[:xdigit:]]{2})" + repeat))
		m.groups = append(m.groups, part)
	}
	m.makeBins(literals.String())
	m.pattern, err = regexp.Compile("^" + pattern.String() + "$")
	return m, err
}

// makeBins gives a bin to each parameter. Of two with one name, the first counts.
func (m *uriMatcher) makeBins(literals string) {
	literals, _, _ = strings.Cut(literals, "#")
	_, query, hasQuery := strings.Cut(literals, "?")
	params := strings.Split(query, "&")
	if hasQuery {
		m.fixed = len(params)
	}
	if hasQuery && !m.open {
		for n, param := range slices.Backward(params) {
			if name, _, _ := strings.Cut(param, "="); strings.Contains(name, "{") {
				m.loose = slices.Insert(m.loose, 0, len(m.query)+1+n)
			} else {
				m.binOf[uriParamName(param)] = len(m.query) + 1 + n
			}
		}
	}
	for n, v := range slices.Backward(m.query) {
		m.binOf[uriParamName(v.name)] = n
	}
}

// groupPattern returns the pattern for a variable, given that for its value. Its
// one group includes the lead, so an empty value differs from an absent one.
func (v uriPart) groupPattern(value string) string {
	switch {
	case v.lead == "":
		return "(" + value + ")"
	case v.lead != ";":
		return "(" + regexp.QuoteMeta(v.lead) + value + ")?"
	case v.explode:
		return "((?:;" + regexp.QuoteMeta(v.name) + "(?:=" + value + ")?)+)?"
	}
	return "(;" + regexp.QuoteMeta(v.name) + "(?:=" + value + ")?)?"
}

// uriWriteLiteralPattern writes what matches text as it is written and as it expands.
func uriWriteLiteralPattern(pattern *strings.Builder, text string) {
	for text != "" {
		_, size := utf8.DecodeRuneInString(text)
		if uriEscaped(text) {
			size = 3
		}
		if escaped := uriEscape(text[:size], true); len(escaped) > 1 {
			pattern.WriteString("(?:(?i:" + escaped + ")|" + regexp.QuoteMeta(text[:size]) + ")")
		} else {
			pattern.WriteString(regexp.QuoteMeta(escaped))
		}
		text = text[size:]
	}
}

// match returns the variables in uri as a JSON object of percent-decoded
// strings, or arrays of them for exploded variables. Absent variables are left
// out. Query parameters may come in any order, but one that is unknown, or
// repeated and not exploded, does not match; nor does text that is not UTF-8.
func (t *uriTemplate) match(uri string) (args []byte, ok bool) {
	if !t.mayMatch(uri) {
		return nil, false
	}
	m, err := t.matcher()
	if err != nil {
		return nil, false
	}
	uri, params, ok := m.takeQuery(uri)
	if !ok {
		return nil, false
	}
	found := m.pattern.FindStringSubmatch(uri)
	if found == nil {
		return nil, false
	}

	args = append(make([]byte, 0, len(t.text)+len(uri)), '{')
	for i, v := range m.groups {
		text, present := strings.CutPrefix(found[i+1], v.lead)
		if !present {
			continue
		}
		values := []string{text}
		if v.explode {
			values = strings.Split(text, v.op.sep)
		}
		if args, ok = v.appendMember(args, values); !ok {
			return nil, false
		}
	}
	for i, v := range m.query {
		if args, ok = v.appendMember(args, params[i]); !ok {
			return nil, false
		}
	}
	return append(args, '}'), true
}

// appendMember adds v, unless it has no values, to the unclosed object that ends dst.
func (v uriPart) appendMember(dst []byte, values []string) (_ []byte, ok bool) {
	if values == nil {
		return dst, true
	}
	dst = jsonAppendKey(dst, v.name)
	if v.explode {
		dst = append(dst, '[')
	}
	for n, value := range values {
		if v.op.named {
			_, value, _ = strings.Cut(value, "=")
		}
		text, err := url.PathUnescape(value)
		if err != nil || !utf8.ValidString(text) {
			return nil, false
		}
		if n > 0 {
			dst = append(dst, ',')
		}
		dst = jsonAppendString(dst, text)
	}
	if v.explode {
		dst = append(dst, ']')
	}
	return dst, true
}

// takeQuery removes the parameters of each of m.query from uri, and puts the
// others in the template's order.
func (m *uriMatcher) takeQuery(uri string) (rest string, params [][]string, ok bool) {
	if m.fixed == 0 && m.query == nil {
		return uri, nil, true
	}
	beforeFragment, _, _ := strings.Cut(uri, "#")
	path, query, _ := strings.Cut(beforeFragment, "?")
	params = make([][]string, len(m.query)+1+m.fixed)
	loose := m.loose
	for param := range strings.FieldsFuncSeq(query, func(r rune) bool { return r == '&' }) {
		bin, ok := m.binOf[uriParamName(param)]
		if !ok && len(loose) > 0 {
			bin, loose, ok = loose[0], loose[1:], true
		}
		if !ok {
			bin = len(m.query)
		}
		full := len(params[bin]) == m.fixed && !m.open
		if bin < len(m.query) {
			full = params[bin] != nil && !m.query[bin].explode
		}
		if full {
			return "", nil, false
		}
		params[bin] = append(params[bin], param)
	}
	if m.fixed > 0 {
		path += "?" + strings.Join(slices.Concat(params[len(m.query):]...), "&")
	}
	return path + uri[len(beforeFragment):], params, true
}

// uriParamName returns the decoded name of a name=value pair.
func uriParamName(param string) string {
	name, _, _ := strings.Cut(param, "=")
	decoded, _ := url.PathUnescape(name)
	return cmp.Or(decoded, name)
}

// compare is negative if t is more specific than u: it has more literal text,
// or else fewer variables that span path segments, or else fewer variables. It
// is zero only for the same text.
func (t *uriTemplate) compare(u *uriTemplate) int {
	return cmp.Or(slices.Compare(t.vagueness(), u.vagueness()), strings.Compare(t.text, u.text))
}

func (t *uriTemplate) vagueness() []int {
	var literal, spanning, variables int
	for _, part := range t.parts {
		literal += len(part.literal)
		if part.name != "" {
			variables++
		}
		if (part.op.reserved && part.op.first == "") || (part.lead == "/" && part.explode) {
			spanning++
		}
	}
	return []int{-literal, spanning, variables}
}
