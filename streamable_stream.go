package mcp

// This file makes a session's event streams outlive their connections: each
// keeps its latest events, so that a GET with Last-Event-ID can take it up.

import (
	"bytes"
	"context"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const (
	// replayEvents bounds a stream's events in number, as Limits.QueuedBytes
	// does in size. The latest is kept whatever its size.
	replayEvents = 256
	// replayWindow is how long a stream that has ended can still be resumed.
	replayWindow = 5 * time.Minute
)

// An eventStream is that of one POST, or a session's standalone stream.
type eventStream struct {
	session *httpSession
	number  int

	mu        sync.Mutex // held while writing
	writer    *sseWriter // nil between connections
	events    [][]byte
	size      int // of events
	count     int // of all events so far; an event's id is "number-count"
	sent      int // the count up to which some connection has been written to
	ended     bool
	delivered bool // all had been written when it ended

	expiry *time.Timer // guarded by the set's mutex
}

// A streamSet is the streams of one session.
type streamSet struct {
	mu         sync.Mutex
	last       int
	byNumber   map[int]*eventStream
	standalone *eventStream
	ended      []*eventStream // oldest first
	endedSize  int
	hangUps    map[*sseWriter]func() // of the GETs in progress
	closed     bool
}

func (hs *httpSession) openStream() *eventStream {
	set := &hs.streams
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.openLocked(hs)
}

func (set *streamSet) openLocked(hs *httpSession) *eventStream {
	if set.byNumber == nil {
		set.byNumber = map[int]*eventStream{}
	}
	set.last++
	st := &eventStream{session: hs, number: set.last}
	set.byNumber[st.number] = st
	return st
}

// attach moves the stream to a new connection, and writes what follows the
// event numbered after, or with -1 what has never been written.
func (st *eventStream) attach(w *sseWriter, after int) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.dropWriterLocked()
	st.writer = w
	var priming []byte
	if after < 0 {
		if after = st.sent; st.session.currentRevision().primesStreams() {
			// A number of its own keeps the id unique. No event is behind it.
			st.events = slices.Insert(st.events, len(st.events)-min(st.count-after, len(st.events)), nil)
			st.count, after = st.count+1, after+1
			priming = fmt.Appendf(nil, "id: %d-%d\nretry: 500\ndata: \n\n", st.number, after)
		}
	}
	st.writeLocked(priming, after)
	st.trimLocked()
}

func (st *eventStream) dropWriterLocked() {
	if st.writer != nil && st.writer.hangUp != nil {
		st.writer.hangUp()
	}
	st.writer = nil
}

func (st *eventStream) writeLocked(prefix []byte, after int) {
	if st.writer == nil {
		return
	}
	out := newBuffer()
	defer out.free()
	out.b = append(out.b, prefix...)
	first := st.count - len(st.events) + 1
	for n := max(first, after+1); n <= st.count; n++ {
		if msg := st.events[n-first]; msg != nil {
			out.b = strconv.AppendInt(append(strconv.AppendInt(append(out.b, "id: "...), int64(st.number), 10), '-'), int64(n), 10)
			out.b = appendEvent(append(out.b, '\n'), msg)
		}
	}
	if st.writer.write(out.b) == nil {
		st.sent = st.count
	} else {
		st.dropWriterLocked()
	}
	if st.ended {
		st.dropWriterLocked()
	}
}

// send cannot fail: what is not written waits for the next connection.
func (st *eventStream) send(msgs ...[]byte) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.sendLocked(msgs)
	return nil
}

func (st *eventStream) sendLocked(msgs [][]byte) {
	for _, msg := range msgs {
		st.events, st.size = append(st.events, msg), st.size+len(msg)
	}
	st.count += len(msgs)
	st.writeLocked(nil, st.count-len(msgs))
	st.trimLocked()
}

func (st *eventStream) trimLocked() {
	for len(st.events) > replayEvents || len(st.events) > 1 && st.size > st.session.server.limits.QueuedBytes {
		st.size -= len(st.events[0])
		st.events[0], st.events = nil, st.events[1:]
	}
}

// end sends the reply, if any. The session keeps its ended streams within
// Limits.QueuedBytes, forgetting delivered ones first, and beyond that only the
// latest that was not delivered.
func (st *eventStream) end(reply []byte) {
	st.mu.Lock()
	st.ended = true
	if len(reply) > 0 {
		st.sendLocked([][]byte{bytes.Clone(reply)})
	}
	st.dropWriterLocked()
	st.delivered = st.sent == st.count
	st.mu.Unlock()

	set, limit := &st.session.streams, st.session.server.limits.QueuedBytes
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.closed || len(reply) == 0 || st.delivered && st.weight() > limit {
		delete(set.byNumber, st.number)
		return
	}
	st.expiry = time.AfterFunc(replayWindow, func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		set.forgetLocked(st)
	})
	set.ended, set.endedSize = append(set.ended, st), set.endedSize+st.weight()
	for set.endedSize > limit && len(set.ended) > 1 {
		oldest := slices.IndexFunc(set.ended, func(st *eventStream) bool { return st.delivered })
		set.forgetLocked(set.ended[max(oldest, 0)])
	}
}

// weight is roughly the memory of a stream that has ended.
func (st *eventStream) weight() int { return st.size + 512 }

func (set *streamSet) forgetLocked(st *eventStream) {
	if i := slices.Index(set.ended, st); i >= 0 {
		st.expiry.Stop()
		delete(set.byNumber, st.number)
		set.ended, set.endedSize = slices.Delete(set.ended, i, i+1), set.endedSize-st.weight()
	}
}

func (set *streamSet) close() {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.closed = true
	for _, st := range set.ended {
		st.expiry.Stop()
	}
	for _, hangUp := range set.hangUps {
		hangUp()
	}
}

// serveStream answers a GET: with the stream that Last-Event-ID belongs to, or
// else the standalone one, which carries news of changes.
func (h *httpHandler) serveStream(w http.ResponseWriter, r *http.Request, o *origin, hs *httpSession) {
	if !accepts(r, mimeEvents) {
		httpRefuse(w, http.StatusNotAcceptable, "a GET must accept %s", mimeEvents)
		return
	}
	ctx, hangUp := o.untilExpiry(r.Context())
	defer hangUp()
	writer := &sseWriter{w: w, server: h.server, hangUp: hangUp}
	defer writer.finish()
	st, after, standalone := hs.joinStream(r.Header.Get(headerLastID), writer)
	defer hs.streams.leave(writer)
	switch {
	case st == nil:
		httpRefuse(w, http.StatusGone, "the stream of this Last-Event-ID is not known, or no longer kept")
		return
	case standalone && h.server.serving.Err() != nil:
		httpRefuse(w, http.StatusServiceUnavailable, "%s", errShuttingDown.Message)
		return
	}
	st.attach(writer, after)
	if standalone {
		defer context.AfterFunc(h.server.serving, hangUp)()
		st.follow(nil)
		defer st.follow(writer)
	}
	writer.hold(ctx)
}

// follow drops the writer that has gone, if it is still the current one, and
// lets the session's listener send only while there is one.
func (st *eventStream) follow(gone *sseWriter) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.writer == nil || st.writer == gone {
		st.writer = nil
		st.session.listener.attach(nil)
	} else {
		st.session.listener.attach(st)
	}
}

func (hs *httpSession) joinStream(lastID string, w *sseWriter) (st *eventStream, after int, standalone bool) {
	set := &hs.streams
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.closed {
		return nil, 0, false
	}
	if set.hangUps == nil {
		set.hangUps = map[*sseWriter]func(){}
	}
	set.hangUps[w] = w.hangUp
	if lastID == "" {
		if set.standalone == nil {
			set.standalone = set.openLocked(hs)
		}
		return set.standalone, -1, true
	}
	number, count, _ := strings.Cut(lastID, "-")
	n, _ := strconv.Atoi(number)
	after, err := strconv.Atoi(count)
	if err != nil || after < 0 || after == math.MaxInt {
		return nil, 0, false
	}
	st = set.byNumber[n]
	return st, after, st == set.standalone
}

func (set *streamSet) leave(w *sseWriter) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(set.hangUps, w)
}
