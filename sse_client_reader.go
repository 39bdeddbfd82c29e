package mcp

// This file reads the event-stream format (WHATWG HTML, section 9.2.6), for
// legacy SSE and Streamable HTTP, and notices when a stream has gone silent.
// The reader never holds a whole line, only the values that it keeps.

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"
)

// sseMaxField bounds an event's name, id and retry time, in bytes.
const sseMaxField = 64 << 10

type sseEvent struct {
	name string // "message" unless the stream gives another
	data []byte
}

// A streamPosition is where and when to take up a stream again.
type streamPosition struct {
	lastID   string        // as of the last finished event
	repeated bool          // two messages in a row had that id, so it marks no place
	retry    time.Duration // zero until the stream sets it
}

type sseReader struct {
	streamPosition

	src       io.Reader
	limits    *Limits
	moved     func() // if not nil, called after an event that has an id
	keptAlive func() // if not nil, called for a comment that comes without a message

	buf     []byte
	rest    []byte   // the unread part of buf
	err     error    // from src, due once rest is empty
	id      []byte   // of the unfinished event; nil if it has none
	refused *outline // of the unfinished event's data, if the event was refused
	started bool     // a byte order mark can no longer come
	afterCR bool     // a line feed now belongs to the previous line
	midLine bool     // the current line has more to read
}

func newSSEReader(r io.Reader, limits *Limits) *sseReader {
	return &sseReader{src: r, limits: limits}
}

// next returns the next event that has data, which the caller may keep, or
// io.EOF. It refuses an event as soon as that is too large; a further call
// skips the rest of it and goes on.
func (r *sseReader) next() (sseEvent, error) {
	if r.refused != nil {
		r.skipRefused()
	}
	var event sseEvent
	commented := false
	for {
		var space [16]byte
		name, ok := r.fieldName(space[:0])
		blank := ok && len(name) == 0 && !r.midLine
		var err error
		switch {
		case !ok && !r.endsWhole(event.data):
			return sseEvent{}, r.err
		case !ok || blank:
			r.endEvent(len(event.data) > 0)
			if len(event.data) > 0 {
				return sseEvent{cmp.Or(event.name, "message"), event.data}, nil
			}
			if commented && r.keptAlive != nil {
				r.keptAlive()
			}
			event = sseEvent{}
			commented = false
		case len(name) == 0:
			commented = true
		case string(name) == "data":
			event.data, err = r.appendData(event.data)
		default:
			err = r.readField(name, &event)
		}
		if err != nil {
			return sseEvent{}, err
		}
	}
}

// endsWhole reports whether the stream has ended cleanly after a whole message.
// The standard drops an event that no blank line follows, but servers send such.
func (r *sseReader) endsWhole(data []byte) bool {
	if r.err != io.EOF {
		return false
	}
	value, _ := jsonValue(data)
	return jsonIs(value, '{') || jsonIs(value, '[')
}

// endEvent moves the position past an event.
func (r *sseReader) endEvent(hasData bool) {
	if r.id == nil {
		return
	}
	if string(r.id) != r.lastID {
		r.lastID = string(r.id)
		r.repeated = false
	} else if hasData {
		r.repeated = true
	}
	r.id = nil
	if r.moved != nil {
		r.moved()
	}
}

// appendData adds a line to the data of an event.
func (r *sseReader) appendData(data []byte) ([]byte, error) {
	if data == nil {
		data = []byte{}
	} else {
		data = append(data, '\n')
	}
	data, excess, ok := r.appendValue(data, r.limits.MessageBytes)
	if !ok {
		r.refused = outlineOf(data)
		r.refused.write(excess)
		return nil, r.limits.tooLarge()
	}
	return data, nil
}

// readField reads the value of a field other than data, if it is a known one.
func (r *sseReader) readField(name []byte, event *sseEvent) error {
	if string(name) != "event" && string(name) != "id" && string(name) != "retry" {
		return nil
	}
	value, _, ok := r.appendValue([]byte{}, sseMaxField)
	if !ok {
		r.refused = new(outline)
		return fmt.Errorf("event stream: the %s field is longer than %d bytes", string(name), sseMaxField)
	}
	if r.midLine {
		return nil // cut short by the end of the stream
	}

	switch string(name) {
	case "event":
		event.name = string(value)
	case "id":
		if bytes.IndexByte(value, 0) < 0 {
			r.id = value
		}
	case "retry":
		if len(value) == 0 || len(bytes.Trim(value, "0123456789")) > 0 {
			break // the error of parsing it would be ten times its size
		}
		if ms, err := strconv.ParseUint(string(value), 10, 32); err == nil {
			r.retry = time.Duration(ms) * time.Millisecond
		}
	}
	return nil
}

// skipRefused reads past the event that next has just refused. It returns the
// outline of its data, which says what request the message belongs to.
func (r *sseReader) skipRefused() *outline {
	skipped := r.refused
	for inData := true; ; {
		for inData && r.midLine && r.fill() {
			skipped.write(r.piece())
		}
		var space [16]byte
		name, ok := r.fieldName(space[:0])
		if !ok {
			break
		}
		if len(name) == 0 && !r.midLine {
			r.endEvent(true)
			break
		}
		inData = string(name) == "data"
		_ = r.readField(name, new(sseEvent)) // the event is refused already
	}
	r.refused = nil
	return skipped
}

// fieldName reads the next line up to its value, and returns as much of the name
// as fits in the capacity of dst. It reports false at the end of the stream.
func (r *sseReader) fieldName(dst []byte) (name []byte, ok bool) {
	for r.midLine && r.fill() {
		r.piece()
	}
	for r.fill() {
		c := r.rest[0]
		r.rest = r.rest[1:]
		if c != ':' && c != '\r' && c != '\n' {
			if len(dst) < cap(dst) {
				dst = append(dst, c)
			}
			continue
		}

		r.midLine = c == ':'
		r.afterCR = c == '\r'
		if r.midLine && r.fill() && r.rest[0] == ' ' {
			r.rest = r.rest[1:]
		}
		if !r.started {
			r.started = true
			dst = bytes.TrimPrefix(dst, utf8BOM)
		}
		return dst, true
	}
	return nil, false
}

// appendValue appends the rest of the line. If dst would be longer than limit,
// it stops and reports false, with the piece that did not fit.
func (r *sseReader) appendValue(dst []byte, limit int) (_, excess []byte, ok bool) {
	if len(dst) > limit {
		return dst, nil, false
	}
	for r.midLine && r.fill() {
		piece := r.piece()
		if len(piece) > limit-len(dst) {
			return dst, piece, false
		}
		if len(piece) > cap(dst)-len(dst) {
			// Double, where append would grow a large slice by only a quarter.
			dst = slices.Grow(dst, max(len(piece), min(len(dst), limit-len(dst))))
		}
		dst = append(dst, piece...)
	}
	return dst, nil, true
}

// piece takes some of the current line from r.rest, and the line's end if it is there.
func (r *sseReader) piece() []byte {
	// Looking no further keeps the search for a line feed short where lines end in CR.
	piece := r.rest[:min(len(r.rest), 4096)]
	for _, end := range []byte("\n\r") {
		if i := bytes.IndexByte(piece, end); i >= 0 {
			piece = piece[:i]
			r.midLine = false
			r.afterCR = end == '\r'
		}
	}
	r.rest = r.rest[len(piece):]
	if !r.midLine {
		r.rest = r.rest[1:]
	}
	return piece
}

// fill waits until r.rest has a byte, and reports false if it never will.
func (r *sseReader) fill() bool {
	for {
		if r.afterCR && len(r.rest) > 0 {
			r.rest = bytes.TrimPrefix(r.rest, []byte("\n"))
			r.afterCR = false
		}
		if len(r.rest) > 0 || r.err != nil {
			return len(r.rest) > 0
		}

		// Most streams carry one short reply, so the buffer grows only when it was filled.
		if len(r.buf) == cap(r.buf) && cap(r.buf) < 64<<10 {
			r.buf = make([]byte, max(512, 4*cap(r.buf)))
		}
		var n int
		n, r.err = r.src.Read(r.buf[:cap(r.buf)])
		r.buf = r.buf[:n]
		r.rest = r.buf
	}
}

// missedKeepAlives is how many in a row make a stream dead.
const missedKeepAlives = 3

// A silenceWatch is the body of an event stream. It fails once the stream has
// stopped sending keep-alives, as behind a hung proxy. Servers need not send
// any, so it waits to see one, and learns from them how far apart they are.
type silenceWatch struct {
	peer   *httpPeer
	body   io.ReadCloser
	spared func() bool // if not nil, says whether to bear a silence for now

	// These belong to the reader.
	lastSign time.Time     // the opening, or the latest keep-alive that counted
	patience time.Duration // zero until one has

	mu    sync.Mutex
	timer *time.Timer // nil unless Read is waiting
	err   error
}

// watchEvents returns a reader of the response's events, under a silenceWatch.
func (p *httpPeer) watchEvents(resp *http.Response, spared func() bool) *sseReader {
	w := &silenceWatch{peer: p, body: resp.Body, spared: spared, lastSign: time.Now()}
	events := newSSEReader(w, p.limits)
	events.keptAlive = w.keptAlive
	return events
}

func (w *silenceWatch) keptAlive() {
	interval := time.Since(w.lastSign)
	least := w.peer.limits.KeepAlive
	if interval < least/2 {
		return // a greeting, or one of a burst
	}
	w.lastSign = time.Now()
	w.patience = missedKeepAlives * max(interval, least)
}

// Read counts only the time that it spends waiting, so a slow reader is no silence.
func (w *silenceWatch) Read(p []byte) (int, error) {
	if w.patience == 0 {
		return w.body.Read(p)
	}
	patience := w.patience
	w.mu.Lock()
	w.timer = time.AfterFunc(patience, func() { w.expire(patience) })
	w.mu.Unlock()

	n, err := w.body.Read(p)

	w.mu.Lock()
	defer w.mu.Unlock()
	w.timer.Stop()
	w.timer = nil
	return n, cmp.Or(w.err, err)
}

// expire ends the Read that is waiting, unless the stream is spared.
func (w *silenceWatch) expire(patience time.Duration) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer == nil {
		return
	}
	if w.spared != nil && w.spared() {
		w.timer.Reset(w.peer.limits.KeepAlive)
		return
	}
	w.err = fmt.Errorf("the event stream has missed its keep-alives for %v (Limits.KeepAlive)", patience.Round(time.Millisecond))

	// Idle connections have probably met the same fate, and the next request
	// would wait on one of them.
	w.peer.client.CloseIdleConnections()
	w.body.Close()
}
