package mcp

// This file finds the id of a message that is too large or too broken to read.

import "fmt"

// An outline is the top level of a message that cannot be accepted, gathered
// as it streams past, so that the refusal can still go to the right id. As an
// error from Conn.Read it means that an oversized message was skipped.
type outline struct {
	top               []byte
	depth             int
	inString, escaped bool
}

func (o *outline) Error() string { return errTooLarge.Error() }

func (o *outline) write(p []byte) {
	for _, c := range p {
		keep := o.depth <= 1
		switch {
		case o.escaped:
			o.escaped = false
		case o.inString:
			o.escaped, o.inString = c == '\\', c != '"'
		case c == '"':
			o.inString = true
		case c == '{' || c == '[':
			o.depth++
		case c == '}' || c == ']':
			o.depth--
			keep = o.depth <= 1
		case c <= ' ':
			keep = false
		}
		if keep && len(o.top) < 4096 {
			o.top = append(o.top, c)
		}
	}
}

func (o *outline) message(code int, cause error) *message {
	var e envelope
	m := new(message)
	if _, err := jsonCheck(o.top, 2, e.member); err == nil {
		m = e.message()
	}
	return &message{id: m.id, isReply: m.isReply, fault: &Error{Code: code, Message: cause.Error()}, cause: fmt.Errorf("mcp: unacceptable reply: %w", cause)}
}

func outlineOf(data []byte) *outline {
	o := new(outline)
	o.write(data)
	return o
}
