package mcp

// This file sorts what a server sends, and makes what sense it can of replies
// that arrive a little wrong.

import (
	"bytes"
	"context"
	"time"
	"unicode/utf8"
)

// read takes the messages from the Conn's Read. If a wrapper has hidden the
// exchanger, everything comes this way, and the transport says beside the wrapper
// which request the latest message belongs to.
func (l *link) read() {
	for {
		m, err := l.rpc.read()
		if err != nil {
			l.rpc.close(err)
			return
		}
		l.client.trace(false, m.data)
		var f *flight
		// The wrapper may have put another message in its place.
		if tie := l.dialing.lastRead.Swap(nil); tie != nil && bytes.Equal(tie.data, m.data) {
			f = tie.flight
		}
		l.receive(mend(&m, l.rpc.limits), f)
	}
}

// receive sorts a message. If the transport ties it to a request, that is f.
// It runs none of the program's code.
func (l *link) receive(m *message, f *flight) {
	// A line of a server's log may be JSON, and have an "id". It gets no reply.
	wasRequest := m.isRequest() && (m.method != "" || m.cause != nil)
	switch {
	case m.batch != nil:
		for _, m := range m.batch {
			l.receive(m, f)
		}
	case m.isReply && m.id != nil && !jsonIs(replyKey(m.id), '"'):
		l.deliver(m)
	case m.isReply && m.err != nil:
		l.client.warn("the server refused a message", "error", m.err)
		l.blameSoleCall(m)
	case m.isReply && m.fault == nil: // as some servers answer a notification
	case m.fault != nil && !wasRequest:
		l.client.warn("skipped a message from the server", "error", m.fault.Message)
	case m.id != nil && l.agreed().stateless():
		l.client.warn("skipped a request from the server, which may send none in this revision", "method", clip(m.method))
	case m.fault != nil:
		l.reply(m.id, nil, m.fault)
	case m.isRequest():
		l.serveQuestion(m, f)
	default:
		l.receiveNotification(m, f)
	}
}

// deliver hands a reply to the request that waits for it, if one does.
func (l *link) deliver(reply *message) {
	if f := l.flights.take(replyKey(reply.id)); f != nil {
		l.notified.Store(false)
		f.reply <- reply
	}
}

// blameGrace is how long a call has to get a reply of its own, after an error
// that may have been meant for it.
const blameGrace = 500 * time.Millisecond

// blameSoleCall gives an error that has no id of ours to the only call that it
// can be for, which would otherwise wait for its timeout.
func (l *link) blameSoleCall(m *message) {
	// Servers answer notifications in this way too.
	code := m.err.Code
	aboutForm := code == codeInvalidRequest || code == CodeInvalidParams
	if l.tied() || code == CodeMethodNotFound || (aboutForm && l.notified.Load()) {
		return
	}
	calls := l.flights.where(func(f *flight) bool { return !methodNamed(f.method).stream })
	if len(calls) != 1 {
		return
	}
	for id, f := range calls {
		if !f.blamed.Swap(true) {
			time.AfterFunc(blameGrace, func() { l.deliver(&message{id: []byte(id), isReply: true, err: m.err}) })
		}
	}
}

// where returns those that match, by id.
func (p *pending[T]) where(match func(*T) bool) map[string]*T {
	found := map[string]*T{}
	p.mu.Lock()
	defer p.mu.Unlock()
	for id, w := range p.waiting {
		if match(w) {
			found[id] = w
		}
	}
	return found
}

// replyKey returns an id as the client wrote it. Servers give 7 back as "7" or 7.0.
func replyKey(id []byte) []byte {
	digits := id
	if jsonIs(id, '"') {
		digits = id[1 : len(id)-1]
	} else if whole, fraction, ok := bytes.Cut(id, []byte(".")); ok && len(bytes.Trim(fraction, "0")) == 0 {
		digits = whole
	}
	if len(digits) == 0 || bytes.ContainsFunc(digits, func(r rune) bool { return r < '0' || r > '9' }) {
		return id
	}
	return digits
}

// parseFromServer is parseMessage with the client's leniency.
func parseFromServer(data []byte, limits *Limits) *message {
	return mend(parseMessage(data, limits), limits)
}

// noiseAttempts bounds the search for a reply behind noise.
const noiseAttempts = 4

// mend reads a message again if it is not UTF-8, as when a result quotes a file,
// or if it follows other output that lacked a newline.
func mend(m *message, limits *Limits) *message {
	if m.fault == nil || m.fault.Code != codeParseError {
		return m
	}
	data := m.data
	if !utf8.Valid(data) {
		data = bytes.ToValidUTF8(data, []byte("\uFFFD"))
		if again := parseMessage(data, limits); again.fault == nil {
			return again
		}
	}
	if jsonIs(data, '{') {
		return m // it is broken itself, and what it holds is only data
	}

	// Only a reply counts, since a server may print the requests that it gets.
	for range noiseAttempts {
		start := bytes.Index(data[min(1, len(data)):], []byte(`{"`))
		if start < 0 {
			break
		}
		data = data[1+start:]
		if again := parseMessage(data, limits); again.fault == nil && again.isReply {
			return again
		}
	}
	return m
}

func (l *link) receiveNotification(m *message, f *flight) {
	switch m.method {
	case noteCancelled:
		l.cancelled(jsonGet(m.params, "requestId"))
	case noteProgress:
		f = l.flights.get(replyKey(jsonGet(m.params, metaProgress)))
		if f != nil && f.progress && f.ctx.Err() == nil {
			f.lastProgress.Store(time.Now().UnixNano())
			f.receiver.notified(f.ctx, m)
		}
	case noteAcknowledged, noteUpdated, KindTool.changeNote(), KindPrompt.changeNote(), KindResource.changeNote():
		// News names the request that listens for it, or else is a session's.
		id := jsonGet(m.params, "_meta", metaSubscription)
		if id != nil {
			f = l.flights.get(replyKey(id))
		}
		if f != nil && f.hear != nil {
			f.hear(m)
		} else if id == nil {
			l.client.announce(m)
		}
	default:
		if ctx, r := l.receiverFor(m, f); r != nil {
			r.notified(ctx, m)
		}
	}
}

// receiverFor finds who takes a log record or a question, or nil if nobody may.
func (l *link) receiverFor(m *message, f *flight) (context.Context, receiver) {
	c := l.client
	switch {
	case f != nil && f.receiver != nil && !methodNamed(f.method).stream:
		return f.ctx, f.receiver
	case c.shared != nil:
		return c.ctx, c.shared.untied(m)
	}
	return c.ctx, c
}
