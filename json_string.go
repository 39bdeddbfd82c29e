package mcp

// This file converts between text and JSON strings. encoding/json does the
// same, several times slower on a large argument or result.

import (
	"bytes"
	"slices"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// jsonString returns the text of a JSON string, and "" for any other value.
func jsonString(value []byte) string {
	if !jsonIs(value, '"') {
		return ""
	}
	rest := value[1 : len(value)-1]
	i := bytes.IndexByte(rest, '\\')
	if i < 0 {
		return string(rest)
	}
	var text strings.Builder
	text.Grow(len(rest))
	for ; i >= 0; i = bytes.IndexByte(rest, '\\') {
		text.Write(rest[:i])
		if rest[i+1] != 'u' {
			text.WriteByte(jsonUnescape(rest[i+1]))
			rest = rest[i+2:]
			continue
		}
		r := jsonHex(rest[i+2:])
		if rest = rest[i+6:]; bytes.HasPrefix(rest, []byte(`\u`)) {
			if pair := utf16.DecodeRune(r, jsonHex(rest[2:])); pair != utf8.RuneError {
				r, rest = pair, rest[6:]
			}
		}
		text.WriteRune(r)
	}
	text.Write(rest)
	return text.String()
}

// jsonText returns the text of a JSON string, sharing its bytes if it can.
func jsonText(str []byte) []byte {
	if bytes.IndexByte(str, '\\') < 0 {
		return str[1 : len(str)-1 : len(str)-1]
	}
	return []byte(jsonString(str))
}

// jsonUnescape returns the byte that a backslash and c stand for, or 0.
func jsonUnescape(c byte) byte {
	switch c {
	case '"', '\\', '/':
		return c
	case 'n':
		return '\n'
	case 'r':
		return '\r'
	case 't':
		return '\t'
	case 'b':
		return '\b'
	case 'f':
		return '\f'
	}
	return 0
}

// jsonHex returns the value of the four hexadecimal digits that begin b, or -1.
func jsonHex(b []byte) (r rune) {
	if len(b) < 4 {
		return -1
	}
	for _, c := range b[:4] {
		switch {
		case c-'0' < 10:
			r = r<<4 | rune(c-'0')
		case (c|0x20)-'a' < 6:
			r = r<<4 | rune((c|0x20)-'a'+10)
		default:
			return -1
		}
	}
	return r
}

// jsonQuote returns text as a JSON string.
func jsonQuote(text string) []byte { return jsonAppendString(nil, text) }

// jsonAppendString appends text as a JSON string. Like encoding/json, it
// replaces invalid UTF-8 and escapes the two separators that end a line in
// JavaScript.
func jsonAppendString[T string | []byte](dst []byte, text T) []byte {
	const hex = "0123456789abcdef"
	dst = append(slices.Grow(dst, len(text)+len(text)/8+2), '"')
	start := 0
	for i := jsonPlain(text, 0); i < len(text); i = jsonPlain(text, i) {
		r, size := rune(text[i]), 1
		if r >= utf8.RuneSelf {
			r, size = utf8.DecodeRuneInString(string(text[i:min(i+utf8.UTFMax, len(text))]))
			if size > 1 && r != '\u2028' && r != '\u2029' {
				i += size
				continue
			}
		}
		dst = append(dst, text[start:i]...)
		switch r {
		case '"', '\\':
			dst = append(dst, '\\', byte(r))
		case '\b', '\t', '\n', '\f', '\r':
			dst = append(dst, '\\', "btn.fr"[r-'\b'])
		default:
			dst = append(dst, '\\', 'u', hex[r>>12], hex[r>>8&15], hex[r>>4&15], hex[r&15])
		}
		i += size
		start = i
	}
	return append(append(dst, text[start:]...), '"')
}

// jsonScalar returns the text of a string, and any other value as it is written.
func jsonScalar(value []byte) string {
	if jsonIs(value, '"') {
		return jsonString(value)
	}
	return string(value)
}
