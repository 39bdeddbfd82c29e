package mcp

// This file keeps the event streams of a Streamable HTTP session. A stream belongs
// to one POST, or is standalone: opened by a GET, for news of changes. Either kind
// outlives its connection, so that a GET with Last-Event-ID can take it up.

import (
	"bytes"
	"context"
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
	// standaloneStreams is how many of them a session may have open.
	standaloneStreams = 8
	// unsentEvents stands for the last event that any connection was sent.
	unsentEvents = -1
)

// An eventStream is a numbered sequence of events, of which the latest are kept.
type eventStream struct {
	set        *streamSet
	number     int
	standalone bool
	held       claim // for its events

	mu     sync.Mutex // held while writing
	writer *sseWriter // nil or finished between connections
	events [][]byte   // nil for a priming event
	size   int        // of events
	count  int        // of all events so far; an event's id is "number-count"
	sent   int        // the count up to which some connection has been written to
	ended  bool

	// Guarded by the set's mutex, and set once the stream has ended.
	expiry    *time.Timer
	weight    int  // roughly its memory
	delivered bool // all had been written
}

// A streamSet is the streams of one session.
type streamSet struct {
	session *session
	owner   string // the principal's ID

	mu          sync.Mutex
	last        int
	byNumber    map[int]*eventStream
	standalone  []*eventStream
	ended       []*eventStream // oldest first
	endedWeight int
	gets        []streamGet // oldest first
	closed      bool
}

// A streamGet is a GET in progress.
type streamGet struct {
	writer *sseWriter
	stream *eventStream
}

// serveStream answers a GET: with the stream that Last-Event-ID belongs to, or
// else with a standalone one.
func (h *httpHandler) serveStream(w http.ResponseWriter, r *http.Request, o origin, set *streamSet) {
	if !accepts(r, mimeEvents) {
		h.refuse(w, http.StatusNotAcceptable, "a GET must accept %s", mimeEvents)
		return
	}
	ctx, hangUp := o.untilExpiry(r.Context())
	defer hangUp()
	writer := &sseWriter{w: w, server: h.server, hangUp: hangUp}
	lastID := r.Header.Get(headerLastID)
	st, after := set.join(lastID, writer)
	defer set.leave(writer)
	defer writer.finish()

	switch {
	case st == nil && lastID == "":
		h.refuse(w, http.StatusConflict, "a session may have %d GET streams open, and none once it has ended", standaloneStreams)
		return
	case st != nil && st.exhausted(after):
		// TypeScript's SDK resumes after an error or a cancellation. This makes
		// it stop, where an empty stream would make it connect again.
		w.WriteHeader(http.StatusNoContent)
		return
	case st == nil || st.lost():
		h.refuse(w, http.StatusGone, "the stream of this Last-Event-ID is not known, or no longer kept")
		return
	}
	if st.standalone {
		if h.server.serving.Err() != nil {
			h.refuse(w, http.StatusServiceUnavailable, "%s", errShuttingDown.Message)
			return
		}
		if err := writer.checkFlush(); err != nil {
			// Clients take this status to mean that there is no such stream.
			w.Header().Set("Allow", "POST, DELETE")
			h.refuse(w, http.StatusMethodNotAllowed, "%v", err)
			return
		}
		defer context.AfterFunc(h.server.serving, hangUp)()
	}
	st.attach(writer, after)
	defer st.detach(writer)
	set.routeNews()
	writer.hold(ctx)
}

// join returns the stream for a GET, or nil, and the last event that the
// client has of it.
func (set *streamSet) join(lastID string, w *sseWriter) (st *eventStream, after int) {
	set.mu.Lock()
	defer set.mu.Unlock()
	switch {
	case set.closed:
	case lastID == "":
		st, after = set.freeStandaloneLocked(), unsentEvents
	default:
		st, after = set.findLocked(lastID)
	}
	if st != nil {
		set.gets = append(set.gets, streamGet{w, st})
	}
	return st, after
}

func (set *streamSet) findLocked(eventID string) (*eventStream, int) {
	number, count, _ := strings.Cut(eventID, "-")
	n, _ := strconv.Atoi(number) // no stream has the number 0
	after, err := strconv.Atoi(count)
	if err != nil || after < 0 || after == math.MaxInt {
		return nil, 0
	}
	return set.byNumber[n], after
}

// freeStandaloneLocked returns a standalone stream that no GET is using, or nil.
// A new GET ends no other, since SDKs reopen a stream that ends, without limit.
func (set *streamSet) freeStandaloneLocked() *eventStream {
	for _, st := range set.standalone {
		used := slices.ContainsFunc(set.gets, func(get streamGet) bool { return get.stream == st })
		if !used {
			return st
		}
	}
	if len(set.standalone) == standaloneStreams {
		return nil
	}
	st := set.openLocked()
	st.standalone = true
	set.standalone = append(set.standalone, st)
	return st
}

func (set *streamSet) leave(w *sseWriter) {
	set.mu.Lock()
	set.gets = slices.DeleteFunc(set.gets, func(get streamGet) bool { return get.writer == w })
	set.mu.Unlock()
	set.routeNews()
}

// routeNews leads what belongs to no request to the standalone stream of the
// newest GET, which is the likeliest to be alive. With none, it waits.
func (set *streamSet) routeNews() {
	set.mu.Lock()
	defer set.mu.Unlock()
	for _, get := range slices.Backward(set.gets) {
		if get.stream.standalone {
			set.session.listener.attach(set.session.server.traced(get.stream, set.session.id))
			return
		}
	}
	set.session.listener.attach(nil)
}

func (set *streamSet) open() *eventStream {
	set.mu.Lock()
	defer set.mu.Unlock()
	return set.openLocked()
}

func (set *streamSet) openLocked() *eventStream {
	if set.byNumber == nil {
		set.byNumber = map[int]*eventStream{}
	}
	set.last++
	st := &eventStream{set: set, number: set.last}
	st.held = claim{budget: &set.session.server.replay, owner: set.owner}
	set.byNumber[st.number] = st
	return st
}

// exhausted reports whether the stream has ended with nothing after that event.
func (st *eventStream) exhausted(after int) bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.ended && after >= st.count
}

// lost reports whether the stream has ended, and none of its events is kept.
func (st *eventStream) lost() bool {
	st.mu.Lock()
	defer st.mu.Unlock()
	return st.ended && len(st.events) == 0
}

// attach moves the stream to a new connection, and writes what follows the
// event numbered after.
func (st *eventStream) attach(w *sseWriter, after int) {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.dropWriterLocked()
	st.writer = w
	primes := after == unsentEvents && st.set.session.currentRevision().primesStreams()
	if after == unsentEvents {
		after = st.sent
	}

	// A priming event gives the client an id to resume from. It takes a number of
	// its own, ahead of the unsent events, so that the id is unique.
	var priming []byte
	if primes {
		unsent := min(st.count-after, len(st.events))
		st.events = slices.Insert(st.events, len(st.events)-unsent, nil)
		st.count++
		after++
		priming = append(st.appendID(nil, after), "data: \n\n"...)
	}
	st.writeLocked(priming, after)
	st.trimLocked()
}

// detach drops a writer that has gone, whose hangUp keeps its request's context.
func (st *eventStream) detach(w *sseWriter) {
	st.mu.Lock()
	defer st.mu.Unlock()
	if st.writer == w {
		st.writer = nil
	}
}

func (st *eventStream) dropWriterLocked() {
	if st.writer != nil && st.writer.hangUp != nil {
		st.writer.hangUp()
	}
	st.writer = nil
}

// send cannot fail: what is not written waits for the next connection.
func (st *eventStream) send(msgs ...[]byte) error {
	st.mu.Lock()
	defer st.mu.Unlock()
	st.sendLocked(msgs...)
	return nil
}

func (st *eventStream) sendLocked(msgs ...[]byte) {
	for _, msg := range msgs {
		st.events = append(st.events, msg)
		st.size += len(msg)
	}
	st.count += len(msgs)
	st.writeLocked(nil, st.count-len(msgs))
	st.trimLocked()
}

// writeLocked writes prefix, and the kept events that follow the one numbered after.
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
			out.b = appendEvent(st.appendID(out.b, n), msg)
		}
	}
	err := st.writer.write(out.b)
	if err == nil {
		st.sent = st.count
	}
	if err != nil || st.ended {
		st.dropWriterLocked()
	}
}

func (st *eventStream) appendID(dst []byte, n int) []byte {
	dst = strconv.AppendInt(append(dst, "id: "...), int64(st.number), 10)
	dst = strconv.AppendInt(append(dst, '-'), int64(n), 10)
	return append(dst, '\n')
}

// trimLocked forgets the oldest events, until the rest may be kept.
func (st *eventStream) trimLocked() {
	for len(st.events) > 0 && !st.mayKeepLocked() {
		st.size -= len(st.events[0])
		st.events[0] = nil
		st.events = st.events[1:]
	}
	if len(st.events) == 0 {
		st.held.set(0)
	}
}

func (st *eventStream) mayKeepLocked() bool {
	// The latest event may have any size, until it has been written as the reply.
	delivered := st.ended && st.sent == st.count
	anySize := len(st.events) == 1 && !delivered
	tooLarge := st.size > st.set.session.server.limits.QueuedBytes && !anySize
	if tooLarge || len(st.events) > replayEvents {
		return false
	}

	// An event that was written has probably arrived, so it is the first to go.
	if oldest := st.count - len(st.events) + 1; oldest <= st.sent {
		return st.held.try(st.size, budgetSpare)
	}
	return st.held.try(st.size, budgetReply)
}

// end sends the reply, if any, and keeps the stream for replayWindow.
func (st *eventStream) end(reply []byte) {
	st.mu.Lock()
	st.ended = true
	if len(reply) > 0 {
		st.sendLocked(bytes.Clone(reply))
	} else {
		// The caller has cancelled, and wants nothing more.
		st.events = nil
		st.size, st.count, st.sent = 0, 0, 0
		st.held.release()
	}
	st.dropWriterLocked()
	size, delivered := st.size, st.sent == st.count
	st.mu.Unlock()
	st.set.keepEnded(st, size+512, delivered)
}

// keepEnded keeps the ended streams within Limits.QueuedBytes, forgetting
// delivered ones first, and beyond that only the latest that was not delivered.
func (set *streamSet) keepEnded(st *eventStream, weight int, delivered bool) {
	set.mu.Lock()
	defer set.mu.Unlock()
	if set.closed {
		st.held.release()
		return
	}
	st.weight = weight
	st.delivered = delivered
	st.expiry = time.AfterFunc(replayWindow, func() {
		set.mu.Lock()
		defer set.mu.Unlock()
		set.forgetLocked(st)
	})
	set.ended = append(set.ended, st)
	set.endedWeight += st.weight
	for set.endedWeight > set.session.server.limits.QueuedBytes && len(set.ended) > 1 {
		oldest := slices.IndexFunc(set.ended, func(st *eventStream) bool { return st.delivered })
		set.forgetLocked(set.ended[max(oldest, 0)])
	}
}

func (set *streamSet) forgetLocked(st *eventStream) {
	i := slices.Index(set.ended, st)
	if i < 0 {
		return
	}
	st.expiry.Stop()
	st.held.release()
	delete(set.byNumber, st.number)
	set.ended = slices.Delete(set.ended, i, i+1)
	set.endedWeight -= st.weight
}

// close ends the session and its streams.
func (set *streamSet) close() {
	set.session.close()
	set.mu.Lock()
	defer set.mu.Unlock()
	set.closed = true
	for _, st := range set.ended {
		st.expiry.Stop()
	}
	for _, st := range set.byNumber {
		st.held.release()
	}
	for _, get := range set.gets {
		get.writer.hangUp()
	}
}
