package mcp

// This file mirrors parts of a stateless request in its Mcp-* headers, for the
// client, and checks that they agree with the body, for the server.

import (
	"encoding/base64"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

const base64Start, base64End = "=?base64?", "?="

func isHeaderText(text string) bool {
	for i := range len(text) {
		if text[i] < ' ' && text[i] != '\t' || text[i] > '~' {
			return false
		}
	}
	return true
}

func cutBase64(value string) (string, bool) {
	inner, ok := strings.CutPrefix(value, base64Start)
	if !ok {
		return "", false
	}
	return strings.CutSuffix(inner, base64End)
}

func encodeHeader(text string) string {
	looksEncoded := strings.HasPrefix(text, base64Start) && strings.HasSuffix(text, base64End)
	if looksEncoded || !isHeaderText(text) || strings.Contains(text, "\t") || strings.TrimSpace(text) != text {
		return base64Start + base64.StdEncoding.EncodeToString([]byte(text)) + base64End
	}
	return text
}

func decodeHeader(value string) (string, bool) {
	if encoded, ok := cutBase64(value); ok {
		text, err := base64.StdEncoding.Strict().DecodeString(encoded)
		return string(text), err == nil
	}
	return value, isHeaderText(value)
}

// paramText returns an argument as its header states it, if it has a header.
func paramText(value []byte) (string, bool) {
	if jsonAbsent(value) || jsonIs(value, '{') || jsonIs(value, '[') {
		return "", false
	}
	if jsonIs(value, '"') {
		return jsonString(value), true
	}
	return plainNumber(string(value)), true
}

// plainNumber writes the JSON numbers 42.0 and 4.2e1 as 42, and leaves other text alone.
func plainNumber(text string) string {
	value, _ := jsonValue([]byte(text))
	if !jsonIsNumber(value) {
		return text
	}
	u, whole := schemaParseNumber(value).magnitude()
	switch {
	case !whole:
		return text
	case value[0] == '-' && u > 0:
		return "-" + strconv.FormatUint(u, 10)
	}
	return strconv.FormatUint(u, 10)
}

func setParamHeaders(header http.Header, mirrored []schemaHeader, params []byte) {
	for _, p := range mirrored {
		if text, ok := paramText(jsonGet(jsonGet(params, "arguments"), p.path...)); ok {
			header.Set(headerParam+p.name, encodeHeader(text))
		}
	}
}

// checkHeaders holds a request to what its revision demands of headers.
func (p *post) checkHeaders(c *call) *Error {
	s, header := c.server, p.r.Header
	inBody := c.params.revision
	if !slices.Contains(s.opts.Revisions, RevisionStateless) || inBody == nil || c.session != nil && jsonString(inBody) != RevisionStateless {
		if p.stated != "" && !slices.Contains(s.opts.Revisions, p.stated) && c.req.Method != methodInitialize {
			return rpcErrorf(codeInvalidRequest, "%s", s.errRevision(p.stated).Message)
		}
		return nil // not stateless, or lacking the _meta that admit will ask for
	}
	if err := matchHeader(header, headerRevision, jsonString(inBody), false); err != nil || p.stated != RevisionStateless {
		return err
	}
	if values := header[headerMethod]; len(values) != 1 || values[0] != c.req.Method {
		return errHeader(headerMethod, values)
	}
	if !runsHandler(c.req.Method) || c.params.target == nil {
		return nil
	}
	if err := matchHeader(header, headerName, c.req.Target, false); err != nil || c.req.Method != methodCall {
		return err
	}
	e := s.catalog.lookup(KindTool, c.req.Target)
	if e == nil {
		return nil
	}
	for _, param := range e.headers {
		name, value := http.CanonicalHeaderKey(headerParam+param.name), jsonGet(c.req.scannedArgs, param.path...)
		var err *Error
		if n, _ := strconv.ParseFloat(string(value), 64); math.Abs(n) >= 1<<53 {
			err = rpcErrorf(codeHeaderMismatch, "the %s header takes only integers whose magnitude is under 2^53", name)
		} else if text, ok := paramText(value); ok {
			err = matchHeader(header, name, text, !jsonIs(value, '"'))
		} else if header[name] != nil {
			err = errHeader(name, header[name])
		}
		if err != nil {
			c.refused = err // told only to those who may know that the tool exists
			break
		}
	}
	return nil
}

func matchHeader(header http.Header, name, want string, numeric bool) *Error {
	if values := header[name]; len(values) == 1 {
		if text, ok := decodeHeader(values[0]); ok && (text == want || numeric && plainNumber(text) == want) {
			return nil
		}
	}
	return errHeader(name, header[name])
}

func errHeader(name string, values []string) *Error {
	if values == nil {
		return rpcErrorf(codeHeaderMismatch, "the %s header is missing", name)
	}
	return rpcErrorf(codeHeaderMismatch, "the %s header is malformed or does not match the body", name)
}
