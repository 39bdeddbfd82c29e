package main

// This file is standard error, which everything but results goes to.

import (
	"bytes"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

// A console writes messages without the secrets that it has been told of, which
// a server may echo, and without control characters.
type console struct {
	*slog.Logger

	mu      sync.Mutex
	secrets []string // longest first, since one may hold another
}

func newConsole() *console {
	c := new(console)
	c.Logger = slog.New(slog.NewTextHandler(c, nil))
	return c
}

const (
	// minSecret is the length under which hiding a value would garble ordinary words.
	minSecret = 6
	// minPathSecret is the length from which a part of a URL's path is taken for a key.
	minPathSecret = 20
)

// hide keeps each line of a value out of all later messages.
func (c *console) hide(value string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for line := range strings.Lines(value) {
		if line = strings.TrimSpace(line); len(line) >= minSecret {
			quoted := strconv.Quote(line)
			c.secrets = append(c.secrets, line, quoted[1:len(quoted)-1], url.QueryEscape(line))
		}
	}
	slices.SortFunc(c.secrets, func(a, b string) int { return len(b) - len(a) })
}

// hideRequest hides the credentials that a URL and headers may carry.
func (c *console) hideRequest(address string, header http.Header) {
	if u, err := url.Parse(address); err == nil {
		password, _ := u.User.Password()
		c.hide(password)
		for segment := range strings.SplitSeq(u.EscapedPath(), "/") {
			if len(segment) >= minPathSecret {
				c.hide(segment)
			}
		}
		for _, values := range u.Query() {
			c.hide(strings.Join(values, "\n"))
		}
	}
	for _, values := range header {
		for _, value := range values {
			_, credential, _ := strings.Cut(value, " ") // after a scheme, such as Bearer
			c.hide(value + "\n" + credential)
		}
	}
}

func (c *console) redact(text string) string {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, secret := range c.secrets {
		text = strings.ReplaceAll(text, secret, "[hidden]")
	}
	return text
}

// Write takes whole messages.
func (c *console) Write(message []byte) (int, error) {
	_, err := os.Stderr.WriteString(printable(c.redact(string(message))))
	return len(message), err
}

func (c *console) printf(format string, args ...any) { fmt.Fprintf(c, format, args...) }

// printable drops the characters by which a server could control the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return -1
		}
		return r
	}, text)
}

// A lineWriter passes on a child's output in whole lines, so that no secret is
// split. It drops the excess of a long line.
type lineWriter struct {
	emit func(line string)

	mu      sync.Mutex
	partial []byte
}

const maxLine = 64 << 10

func (w *lineWriter) Write(data []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for piece := range bytes.Lines(data) {
		w.partial = append(w.partial, piece[:min(len(piece), maxLine-len(w.partial))]...)
		if bytes.HasSuffix(piece, []byte("\n")) {
			w.emit(strings.TrimRight(string(w.partial), "\r\n"))
			w.partial = w.partial[:0]
		}
	}
	return len(data), nil
}
