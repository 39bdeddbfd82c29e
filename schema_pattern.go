package mcp

// This file rewrites the ECMA-262 patterns of JSON Schema for package regexp,
// which matches in linear time and so has no lookaround or backreferences.

import (
	"fmt"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf16"
)

type schemaPattern struct {
	*regexp.Regexp
	source string // as the schema has it
}

func (c *schemaCompiler) pattern(v int) *schemaPattern {
	source := c.string(v)
	re, err := regexp.Compile(schemaTranslatePattern(source))
	if err != nil {
		c.fail(v, "pattern %s is not supported: %s", clipTo(c.raw(v), 200), clipTo(err.Error(), 200))
	}
	return &schemaPattern{re, source}
}

func schemaTranslatePattern(pattern string) string {
	const space = `\t-\r\p{Z}\x{feff}`
	var out []byte
	inClass := false
	for rest := pattern; rest != ""; {
		size, text := 1, ""
		switch {
		case !inClass && strings.HasPrefix(rest, "[^]"):
			size, text = 3, `(?s:.)`
		case !inClass && strings.HasPrefix(rest, "[]"):
			size, text = 2, `[^\s\S]`
		case !inClass && rest[0] == '.':
			text = `[^\n\r\x{2028}\x{2029}]`
		case inClass && strings.HasPrefix(rest, "[:") && strings.Contains(rest[:min(len(rest), 12)], ":]"):
			size = strings.Index(rest, ":]") + 2
		case rest[0] == '[' || rest[0] == ']':
			inClass = rest[0] == '['
		case rest[0] != '\\' || len(rest) == 1:
		case rest[1] == 's' && inClass:
			size, text = 2, space
		case rest[1] == 's':
			size, text = 2, "["+space+"]"
		case rest[1] == 'S' && !inClass:
			size, text = 2, "[^"+space+"]"
		case rest[1] == 'b' && inClass:
			size, text = 2, `\x08`
		case rest[1] == 'c' && len(rest) > 2 && (rest[2]|0x20)-'a' < 26:
			size, text = 3, fmt.Sprintf(`\x%02x`, rest[2]%32)
		case strings.HasPrefix(rest, `\u{`):
			size, text = 2, `\x`
		case schemaEscapedRune(rest) >= 0:
			r := schemaEscapedRune(rest)
			size = 6
			if pair := utf16.DecodeRune(r, schemaEscapedRune(rest[6:])); pair != unicode.ReplacementChar {
				size, r = 12, pair
			}
			text = fmt.Sprintf(`\x{%x}`, r)
		default:
			size = 2
			// Package regexp knows the long names of categories, but not these prefixes.
			for _, property := range [...]string{"{Script=", "{sc=", "{General_Category=", "{gc="} {
				if rest[1]|0x20 == 'p' && strings.HasPrefix(rest[2:], property) {
					size, text = 2+len(property), rest[:3]
				}
			}
		}
		if text == "" {
			text = rest[:size]
		}
		out, rest = append(out, text...), rest[size:]
	}
	return string(out)
}

// schemaEscapedRune returns the value of the \uXXXX that begins s, or -1.
func schemaEscapedRune(s string) rune {
	if len(s) < 6 || s[:2] != `\u` {
		return -1
	}
	return jsonHex([]byte(s[2:6]))
}
