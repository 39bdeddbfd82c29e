package mcp

// This file has the small functions on options, lists and text that every layer uses.

import (
	"strings"
	"time"
	"unicode/utf8"
)

func positiveOr[T int | int64 | time.Duration](value, fallback T) T {
	if value > 0 {
		return value
	}
	return fallback
}

// valueOf returns what an options pointer points to, or the zero options.
func valueOf[T any](p *T) (v T) {
	if p != nil {
		v = *p
	}
	return v
}

// orEmpty keeps a nil slice from being encoded as null.
func orEmpty[T any](list []T) []T {
	if list == nil {
		return []T{}
	}
	return list
}

// clip shortens a peer's text for an error or a log record.
func clip(text string) string { return clipTo(text, 200) }

// clipTo shortens text, which need not be UTF-8, to about n bytes.
func clipTo[T string | []byte](text T, n int) string {
	if len(text) <= n {
		return string(text)
	}
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	return string(text[:n]) + "…"
}

// distinct returns a copy of names in which only the first of each is left.
func distinct(names []string) (firsts []string) {
	seen := map[string]bool{}
	for _, name := range names {
		if !seen[name] {
			seen[name], firsts = true, append(firsts, name)
		}
	}
	return firsts
}

// isToken reports whether name can be that of an HTTP header.
func isToken(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(c rune) bool { return c <= ' ' || c > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, c) })
}
