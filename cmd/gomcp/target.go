package main

// This file reads targets and headers.

import (
	"errors"
	"net/http"
	"regexp"
	"strings"
	"unicode"

	"github.com/mcp/mcp"
)

var (
	isURL        = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9+.-]+://`).MatchString
	isAddress    = regexp.MustCompile(`^[\w.-]+:\d+(/|$)`).MatchString
	isHeaderName = regexp.MustCompile("^[A-Za-z0-9!#$%&'*+.^_`|~-]+$").MatchString
)

// parseCommand splits a command line at spaces outside quotes. A backslash
// escapes a quote or a space that would otherwise count, and elsewhere is
// itself, so that Windows paths need no doubling.
func parseCommand(line string) (*mcp.StdioTransport, error) {
	if isAddress(line) {
		return nil, usagef("the target looks like a URL without its http:// or https://")
	}
	var words []string
	var word []rune // nil between words
	var quote rune
	special := func(r rune) bool {
		return quote != 0 && r == quote || quote == 0 && (r == '"' || r == '\'' || unicode.IsSpace(r))
	}
	runes := []rune(line)
	for i := 0; i < len(runes); i++ {
		switch r := runes[i]; {
		case r == '\\' && quote != '\'' && i+1 < len(runes) && special(runes[i+1]):
			i++
			word = append(word, runes[i])
		case !special(r):
			word = append(word, r)
		case r == quote:
			quote = 0
		case !unicode.IsSpace(r):
			quote, word = r, append([]rune{}, word...)
		case word != nil:
			words, word = append(words, string(word)), nil
		}
	}
	if word != nil {
		words = append(words, string(word))
	}
	if quote != 0 {
		return nil, usagef("the target has an unclosed %c", quote)
	}
	if len(words) == 0 {
		return nil, usagef("the target is empty")
	}
	return mcp.Command(words[0], words[1:]...), nil
}

// addHeader adds one written as "Name: value".
func addHeader(header http.Header, line string) error {
	name, value, ok := strings.Cut(line, ":")
	if !ok {
		return errors.New(`want "Name: value"`)
	}
	return addHeaderValue(header, strings.TrimSpace(name), value)
}

func addHeaderValue(header http.Header, name, value string) error {
	if !isHeaderName(name) {
		return errors.New("a header's name is empty or has a character that HTTP forbids")
	}
	if value = strings.TrimSpace(value); strings.ContainsFunc(value, unicode.IsControl) {
		return errors.New("the value of " + name + " has a line break or another control character")
	}
	header.Add(name, value)
	return nil
}
