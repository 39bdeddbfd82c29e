package mcp

// This file is the Mcp-* headers, by which a stateless request over Streamable
// HTTP mirrors its body for intermediaries: how they are written and checked.

import (
	"encoding/base64"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
)

// A stateless request mirrors its body in Mcp-* headers, for intermediaries. Text
// that a header cannot carry goes in base64, between these.
const base64Start, base64End = "=?base64?", "?="

func isHeaderText(text string) bool {
	for i := range len(text) {
		control := text[i] < ' ' && text[i] != '\t'
		if control || text[i] > '~' {
			return false
		}
	}
	return true
}

func encodeHeader(text string) string {
	looksEncoded := strings.HasPrefix(text, base64Start) && strings.HasSuffix(text, base64End)
	if looksEncoded || !isHeaderText(text) || strings.Contains(text, "\t") || strings.TrimSpace(text) != text {
		return base64Start + base64.StdEncoding.EncodeToString([]byte(text)) + base64End
	}
	return text
}

func decodeHeader(value string) (string, bool) {
	rest, starts := strings.CutPrefix(value, base64Start)
	if encoded, ends := strings.CutSuffix(rest, base64End); starts && ends {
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

// checkHeaders holds a request to what its revision demands of headers.
func (p *post) checkHeaders(r *request) *Error {
	inv, header := &r.inv, p.r.Header
	spoken := inv.server.opts.Revisions
	inBody := r.params.statedRevision()
	inSession := inv.session != nil && inBody != RevisionStateless
	if !slices.Contains(spoken, RevisionStateless) || r.params.revision == nil || inSession {
		// It is not stateless, or lacks the _meta that admit will ask for.
		unknown := p.stated != "" && !slices.Contains(spoken, p.stated)
		if unknown && inv.req.Method != methodInitialize {
			return rpcErrorf(codeInvalidRequest, "%s", inv.server.errRevision(p.stated).Message)
		}
		return nil
	}

	if err := matchHeader(header, headerRevision, inBody, false); err != nil || p.stated != RevisionStateless {
		return err
	}
	if values := header[headerMethod]; len(values) != 1 || values[0] != inv.req.Method {
		return errHeader(headerMethod, values)
	}
	if !r.method.mirrorsTarget() || r.params.target == nil {
		return nil
	}
	if err := matchHeader(header, headerName, inv.req.Target, false); err != nil {
		return err
	}
	if r.method.names == KindTool {
		if e := inv.server.catalog.lookup(KindTool, inv.req.Target); e != nil {
			inv.objection = checkParamHeaders(header, e.headers, inv.req.scannedArgs)
		}
	}
	return nil
}

// checkParamHeaders reports the first argument that its header does not mirror.
func checkParamHeaders(header http.Header, mirrored []schemaHeader, args []byte) *Error {
	for _, param := range mirrored {
		name := http.CanonicalHeaderKey(headerParam + param.name)
		value := jsonGet(args, param.path...)
		if n, _ := strconv.ParseFloat(string(value), 64); math.Abs(n) >= 1<<53 {
			return rpcErrorf(codeHeaderMismatch, "the %s header takes only integers whose magnitude is under 2^53", name)
		}
		text, due := paramText(value)
		if due {
			if err := matchHeader(header, name, text, !jsonIs(value, '"')); err != nil {
				return err
			}
		} else if header[name] != nil {
			return errHeader(name, header[name])
		}
	}
	return nil
}

func matchHeader(header http.Header, name, want string, numeric bool) *Error {
	values := header[name]
	if len(values) != 1 {
		return errHeader(name, values)
	}
	text, ok := decodeHeader(values[0])
	matches := text == want || (numeric && plainNumber(text) == want)
	if !ok || !matches {
		return errHeader(name, values)
	}
	return nil
}

func errHeader(name string, values []string) *Error {
	if values == nil {
		return rpcErrorf(codeHeaderMismatch, "the %s header is missing", name)
	}
	return rpcErrorf(codeHeaderMismatch, "the %s header is malformed or does not match the body", name)
}
