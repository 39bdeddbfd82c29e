package mcp

// This file reads the event-stream format of the WHATWG HTML standard, section
// 9.2.6. It never holds a whole line, only the values that it keeps.

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"
)

// sseMaxField bounds an event's name, id and retry time, in bytes.
const sseMaxField = 64 << 10

type sseEvent struct {
	name string // "message" unless the stream gives another
	data []byte
}

type sseReader struct {
	lastID string        // as of the last finished event
	retry  time.Duration // zero until the stream sets it

	src      io.Reader
	limits   *Limits
	buf      []byte
	rest     []byte // the unread part of buf
	err      error  // from src, due once rest is empty
	id       []byte // of the unfinished event; nil if it has none
	started  bool   // a byte order mark can no longer come
	afterCR  bool   // a line feed now belongs to the previous line
	midLine  bool   // the current line has more to read
	dropping bool   // the unfinished event was refused
}

func newSSEReader(r io.Reader, limits *Limits) *sseReader {
	return &sseReader{src: r, limits: limits}
}

// next returns the next event that has data, which the caller may keep, or
// io.EOF. It refuses an event as soon as that is too large; a further call
// skips the rest of it and goes on.
func (r *sseReader) next() (sseEvent, error) {
	var event sseEvent
	for {
		for r.midLine && r.fill() {
			r.piece()
		}
		var space [16]byte
		name, ok := r.fieldName(space[:0])
		if !ok {
			return sseEvent{}, r.err
		}
		switch string(name) {
		case "":
			if r.midLine {
				continue // a comment
			}
			if r.id != nil {
				r.lastID = string(r.id)
			}
			if r.id, r.dropping = nil, false; len(event.data) > 0 {
				return sseEvent{cmp.Or(event.name, "message"), event.data}, nil
			}
			event = sseEvent{}
		case "data":
			if r.dropping {
				continue
			} else if event.data == nil {
				event.data = []byte{}
			} else {
				event.data = append(event.data, '\n')
			}
			if event.data, ok = r.appendValue(event.data, r.limits.MessageBytes); !ok {
				return sseEvent{}, r.limits.tooLarge()
			}
		case "event", "id", "retry":
			value, ok := r.appendValue([]byte{}, sseMaxField)
			switch {
			case !ok:
				return sseEvent{}, fmt.Errorf("event stream: the %s field is longer than %d bytes", string(name), sseMaxField)
			case r.midLine: // cut short by the end of the stream
			case name[0] == 'e':
				event.name = string(value)
			case name[0] == 'i' && bytes.IndexByte(value, 0) < 0:
				r.id = value
			case name[0] == 'r':
				if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
					r.retry = time.Duration(ms) * time.Millisecond
				}
			}
		}
	}
}

// fieldName reads a line up to its value, and returns as much of the name as
// fits in the capacity of dst. It reports false at the end of the stream.
func (r *sseReader) fieldName(dst []byte) (name []byte, ok bool) {
	for r.fill() {
		c := r.rest[0]
		r.rest = r.rest[1:]
		if c != ':' && c != '\r' && c != '\n' {
			if len(dst) < cap(dst) {
				dst = append(dst, c)
			}
			continue
		}
		r.midLine, r.afterCR = c == ':', c == '\r'
		if r.midLine && r.fill() && r.rest[0] == ' ' {
			r.rest = r.rest[1:]
		}
		if !r.started {
			dst, r.started = bytes.TrimPrefix(dst, []byte("\uFEFF")), true
		}
		return dst, true
	}
	return nil, false
}

// appendValue appends the rest of the line, or drops the event and reports
// false if dst would be longer than limit.
func (r *sseReader) appendValue(dst []byte, limit int) (_ []byte, ok bool) {
	ok = len(dst) <= limit
	for ok && r.midLine && r.fill() {
		piece := r.piece()
		if ok = len(piece) <= limit-len(dst); ok {
			if len(piece) > cap(dst)-len(dst) { // append alone grows a large slice by only a quarter
				dst = slices.Grow(dst, max(len(piece), min(len(dst), limit-len(dst))))
			}
			dst = append(dst, piece...)
		}
	}
	r.dropping = r.dropping || !ok
	return dst, ok
}

// piece takes some of the current line from r.rest, and the line's end if it is there.
func (r *sseReader) piece() []byte {
	// Looking no further keeps the search for a line feed short where lines end in CR.
	piece := r.rest[:min(len(r.rest), 4096)]
	for _, end := range []byte("\n\r") {
		if i := bytes.IndexByte(piece, end); i >= 0 {
			piece, r.midLine, r.afterCR = piece[:i], false, end == '\r'
		}
	}
	if r.rest = r.rest[len(piece):]; !r.midLine {
		r.rest = r.rest[1:]
	}
	return piece
}

// fill waits until r.rest has a byte, and reports false if it never will.
func (r *sseReader) fill() bool {
	for {
		if r.afterCR && len(r.rest) > 0 {
			r.rest, r.afterCR = bytes.TrimPrefix(r.rest, []byte("\n")), false
		}
		if len(r.rest) > 0 || r.err != nil {
			return len(r.rest) > 0
		}
		if len(r.buf) == cap(r.buf) && cap(r.buf) < 64<<10 { // most streams carry one short reply
			r.buf = make([]byte, max(512, 4*cap(r.buf)))
		}
		var n int
		n, r.err = r.src.Read(r.buf[:cap(r.buf)])
		r.buf, r.rest = r.buf[:n], r.buf[:n]
	}
}
