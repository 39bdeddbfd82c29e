package mcp

// This file tells a proxy's callers apart, and says whose a message is when the
// upstream's transport does not: a log record, a question, a request for roots, or
// word that a visit to a page is over.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync/atomic"
	"time"
)

// principalName cannot be taken for a session's name, which is its id and has no space.
func principalName(c *caller) string { return "principal " + c.origin.principal.ID }

// isOneCall reports whether a call is all that is known of its caller.
func isOneCall(c *caller) bool { return c.origin.principal.ID == "" && c.session == nil }

// callerName says whom a call's questions and logs are for, given what the last
// round said. Two sessions are two callers, even under one principal.
func (up *upstream) callerName(c *caller, last continuation) string {
	switch {
	case c.session != nil:
		return c.session.id
	case c.origin.principal.ID != "" && !c.origin.principal.Shared:
		return principalName(c)
	case last.Caller != "":
		return last.Caller
	}
	// The proxy's id keeps it apart from the names that other replicas give.
	return string(strconv.AppendUint([]byte(up.id), up.loneCalls.Add(1), 36))
}

// ownedByPrincipal reports whether a caller's own connection is its principal's.
func ownedByPrincipal(c *caller) bool {
	sessionsApart := c.origin.principal.Shared && c.session != nil
	return c.origin.principal.ID != "" && !sessionsApart
}

// ownerName says whose connection is a caller's own. It is "" for a single call.
func ownerName(c *caller) string {
	if ownedByPrincipal(c) {
		return principalName(c)
	}
	return c.sessionID()
}

func (r *relay) owner() string { return cmp.Or(ownerName(&r.inv.caller), r.caller) }

// A guest is a session as a proxy knows it. It receives what an upstream sends
// it outside any call.
type guest struct {
	caller  caller      // without what belongs to one request
	notes   serialQueue // for the session
	changes serialQueue // of its roots, for the upstream
	gone    atomic.Bool
	visits  []visit // oldest first; guarded by the upstream's mutex
}

// guestFor returns the guest for a caller that has a session.
func (up *upstream) guestFor(from *caller) *guest {
	up.mu.Lock()
	g, known := up.guests[from.session]
	if !known {
		g = &guest{caller: caller{
			origin:       &origin{principal: Principal{ID: from.origin.principal.ID}},
			session:      from.session,
			revision:     from.revision,
			capabilities: relayable(from.capabilities),
			level:        logOff,
		}}
		up.guests[from.session] = g
	}
	up.mu.Unlock()
	if !known {
		from.session.onRootsChanged(func() { up.rootsChanged(g) })
		from.session.atClose(func() { up.farewell(g) })
	}
	return g
}

// farewell forgets a session that has ended, and closes its own connections.
func (up *upstream) farewell(g *guest) {
	up.mu.Lock()
	g.gone.Store(true)
	delete(up.guests, g.caller.session)
	for _, v := range g.visits {
		delete(up.visits, v)
	}
	up.mu.Unlock()

	for _, ch := range up.allChannels() {
		if ch.key.owner == g.caller.session.id {
			ch.closeWhenIdle()
		}
	}
}

// listens reports whether the session can be sent anything outside a call.
func (g *guest) listens() bool {
	l := &g.caller.session.listener
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.out != nil && !g.caller.revision.stateless()
}

// A guestReceiver takes what one connection has for a guest.
type guestReceiver struct {
	*guest
	channel *channel
}

func (g guestReceiver) notified(_ context.Context, m *message) {
	if !wants(&g.caller, m) {
		return
	}
	s := g.caller.session
	g.notes.add(len(m.data)+queuedJobBytes, s.server.limits.QueuedBytes, func() {
		_ = s.send(encodeRequest(nil, m.method, m.params)) // it has gone, or has no stream open
	})
}

func (g guestReceiver) answer(ctx context.Context, q question) ([]byte, error) {
	s := g.caller.session
	return g.channel.ask(ctx, &g.caller, q, func(ctx context.Context, q question) ([]byte, error) {
		return s.ask(ctx, question{q.method, g.caller.spell(q)}, s, s)
	})
}

// maxGuests bounds the sessions that a connection keeps track of.
const maxGuests = 16

// admit counts a caller among those who use the connection. It refuses if the
// connection is shared and the upstream keeps another caller's roots.
func (ch *channel) admit(from *caller) bool {
	// A server on stdio may well have one caller. One on HTTP has to expect more.
	var g *guest
	if from.session != nil && (ch.key.personal || isLocal(from)) {
		g = ch.up.guestFor(from)
	}

	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.key.personal {
		ch.guests = slices.DeleteFunc(ch.guests, func(g *guest) bool { return g.gone.Load() })
	}
	switch {
	case slices.Contains(ch.guests, g):
	case !ch.key.personal && ch.roots.told:
		return false
	case g == nil || len(ch.guests) == maxGuests:
		ch.crowded = true
	default:
		ch.guests = append(ch.guests, g)
	}
	return true
}

func isLocal(c *caller) bool {
	return c.origin.transport == TransportStdio || c.origin.transport == TransportInProcess
}

// soleGuest returns the session that is the connection's only caller, or nil.
func (ch *channel) soleGuest() *guest {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	return ch.soleGuestLocked()
}

func (ch *channel) soleGuestLocked() *guest {
	if ch.crowded || len(ch.guests) != 1 || ch.guests[0].gone.Load() {
		return nil
	}
	return ch.guests[0]
}

// greet gives the main connection to a caller who will be using it, ahead of the
// first call: logs may come sooner, and an upstream takes a moment to apply roots.
func (up *upstream) greet(from *caller) {
	if !isLocal(from) || from.revision.stateless() || up.opts.PerCaller || up.opts.Credentials != nil {
		return
	}
	ch := up.main
	l := ch.currentLink()
	if l == nil || l.tied() || l.revision.stateless() {
		return
	}
	wasSole := ch.soleGuest() != nil
	ch.admit(from)
	if g := ch.soleGuest(); g != nil && !wasSole {
		up.goroutines.spawn(func() {
			ch.prepare(up.ctx, &g.caller, l)
			ch.shareRoots(up.ctx, &g.caller, g.caller.session.id)
		})
	}
}

// enter waits for the connection and, whatever the outcome, counts r among its
// relays. What a server asks on connecting is for r only if r's caller owns the
// connection, so anyone else is counted only afterwards.
func (ch *channel) enter(ctx context.Context, r *relay) (*link, error) {
	if ch.key.personal {
		ch.count(r)
	} else {
		defer ch.count(r)
	}
	return ch.client.awaitFirstLink(ctx)
}

func (ch *channel) count(r *relay) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	id := r.inv.origin.principal.ID
	if len(ch.principals) < 2 && !slices.Contains(ch.principals, id) {
		ch.principals = append(ch.principals, id)
	}
	r.place = ch.relays.PushBack(r)
	ch.callers[r.caller]++
}

func (ch *channel) leave(r *relay) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.relays.Remove(r.place)
	ch.callers[r.caller]--
	if ch.callers[r.caller] == 0 {
		delete(ch.callers, r.caller)
	}
}

// untied finds the receiver of a question or a notification that names no call.
// It never guesses between callers.
func (ch *channel) untied(m *message) receiver {
	if m.method == noteVisited {
		return ch.visitor(m)
	}
	found, ambiguous := ch.soleReceiver(m.method == methodRoots)
	if ambiguous {
		level := slog.LevelWarn
		if ch.warned.Swap(true) {
			level = slog.LevelDebug
		}
		const advice = "dropped a message that could be for any of several callers; a connection per caller (ProxyOptions.PerCaller) avoids this"
		ch.client.log.Log(ch.client.ctx, level, advice, "method", clip(m.method))
	}
	return found
}

// soleReceiver returns a call that is still waiting, else the only session. It
// returns nil if there is neither, or if more than one caller could be meant.
func (ch *channel) soleReceiver(forRoots bool) (_ receiver, ambiguous bool) {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	// What an earlier principal's call began may still be going on upstream.
	afterAnother := len(ch.principals) > 1 && len(ch.callers) > 0
	if len(ch.callers) > 1 || afterAnother {
		return nil, true
	}
	r, g := ch.waitingRelayLocked(), ch.soleGuestLocked()
	if forRoots {
		ch.noteRootsAskedLocked(r, g)
	}

	// The roots are wanted beyond the end of whatever call is running.
	switch {
	case g != nil && (r == nil || forRoots) && g.listens():
		return guestReceiver{g, ch}, false
	case r != nil:
		return r, false
	}
	return nil, false
}

// waitingRelayLocked returns the latest relay that still waits, preferring one
// that runs a handler.
func (ch *channel) waitingRelayLocked() (found *relay) {
	for place := ch.relays.Back(); place != nil; place = place.Prev() {
		r := place.Value.(*relay)
		if r.finished.Load() {
			continue
		}
		if methodNamed(r.out.method).runsHandler {
			return r
		}
		found = r
	}
	return found
}

// A rootsState follows an upstream that asks for the roots when it starts and
// when it is told of a change, and keeps them in between.
type rootsState struct {
	kept bool          // the upstream is of that sort
	told bool          // it has had someone's
	of   string        // the caller whose roots it has or is getting, if any
	due  chan struct{} // if not nil, closed when its question has been answered
	last time.Time     // when that last happened
}

// rootsGrace is the time that an upstream gets to apply new roots. The protocol
// has no word for having done so, and it may serve calls by the old ones meanwhile.
const rootsGrace = 250 * time.Millisecond

// noteRootsAskedLocked sees a question for the roots, with the waiting relay and
// the sole guest. Either may be nil.
func (ch *channel) noteRootsAskedLocked(r *relay, g *guest) {
	ch.roots.kept = ch.roots.kept || r == nil || ch.key.personal
	switch {
	case !ch.roots.kept:
		return
	case r != nil && (ch.key.personal || g != nil) && declares(r.inv.capabilities, "roots"):
		ch.roots.of = r.caller
	case g != nil && g.listens() && declares(g.caller.capabilities, "roots"):
		ch.roots.of = g.caller.session.id
	default: // it is refused, so the next call sees to it
		ch.roots.of = ""
		return
	}
	ch.roots.expect()
}

func (s *rootsState) expect() {
	s.told = true
	if s.due == nil {
		s.due = make(chan struct{})
	}
}

func (ch *channel) rootsAnswered() {
	ch.mu.Lock()
	defer ch.mu.Unlock()
	if ch.roots.due != nil {
		close(ch.roots.due)
		ch.roots.due = nil
		ch.roots.last = time.Now()
	}
}

// shareRoots sees to it that an upstream which keeps roots has those of the
// connection's one caller before that caller's request.
func (ch *channel) shareRoots(ctx context.Context, from *caller, name string) {
	ch.mu.Lock()
	isOwn := ch.key.personal || ch.soleGuestLocked() != nil
	stale := ch.roots.kept && isOwn && ch.roots.of != name && declares(from.capabilities, "roots")
	if stale {
		ch.roots.of = name
		ch.roots.expect()
	}
	due := ch.roots.due
	settled := due == nil && time.Since(ch.roots.last) >= rootsGrace
	ch.mu.Unlock()
	l := ch.currentLink()
	if settled || l == nil {
		return
	}

	// An upstream need not ask again when it is told, so the wait is short.
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if stale {
		_ = l.send(ctx, encodeRequest(nil, noteRootsChanged, nil)) // the request will find a lost connection
	}
	if due != nil && !await(ctx, due) {
		ch.rootsAnswered()
	}
	_, _ = l.request(ctx, &outgoing{method: methodPing}) // by which time it has read the answer
	sleep(ctx, rootsGrace)
}

// rootsChanged passes a guest's news on to the connections that are its alone.
// One notification may wait behind the one being sent, and covers any more.
func (up *upstream) rootsChanged(g *guest) {
	g.changes.add(1, 2, func() {
		for _, ch := range up.allChannels() {
			l := ch.currentLink()
			if l != nil && !l.revision.stateless() && ch.soleGuest() == g {
				_ = l.sendWithRetry(encodeRequest(nil, noteRootsChanged, nil)) // a new connection asks by itself
			}
		}
	})
}

// A visit is a URL elicitation, which sends the user to a page, by the id that it has
// on one connection. Revision 2025-11-25 alone has two more messages for it: an error
// that asks for visits before the call is made again, and word that a visit is over.
type visit struct {
	channel *channel
	id      string
}

// maxVisits is how many of its latest visits a session can be told the end of.
const maxVisits = 64

func hearsOfVisits(c *caller) bool {
	inSession := c.session != nil && !c.revision.stateless()
	return inSession && c.revision.hasRichQuestions() && declares(c.capabilities, "elicitation", "url")
}

// noteVisit remembers who was sent an elicitation, if that has an id. Its end may
// be announced long after the call.
func (ch *channel) noteVisit(to *caller, params []byte) {
	v := visit{ch, jsonString(jsonGet(params, "elicitationId"))}
	if v.id == "" || len(v.id) > 1<<10 || !hearsOfVisits(to) {
		return
	}
	up := ch.up
	g := up.guestFor(to)
	up.mu.Lock()
	defer up.mu.Unlock()
	if g.gone.Load() {
		return
	}
	if len(g.visits) == maxVisits {
		delete(up.visits, g.visits[0])
		g.visits = g.visits[1:]
	}
	g.visits = append(g.visits, v)
	up.visits[v] = g
}

// visitor returns the session that waits to hear of the end of a visit, or nil.
func (ch *channel) visitor(m *message) receiver {
	v := visit{ch, jsonString(jsonGet(m.params, "elicitationId"))}
	ch.up.mu.Lock()
	defer ch.up.mu.Unlock()
	g := ch.up.visits[v]
	if g == nil {
		return nil
	}
	delete(ch.up.visits, v)
	return guestReceiver{g, ch}
}

// visitState marks the continuation of a round that visitsFirst has ended.
const visitState = `{"gomcp/visits":true}`

// visitsFirst looks for the error that asks for visits. A session-era caller gets
// it as it is. A stateless one has no such error, so the visits become questions.
func (r *relay) visitsFirst(err error) *suspension {
	remote, ok := errorAs[remoteError](err)
	if !ok || remote.err.Code != codeURLRequired || errors.Is(err, errDial) || !methodNamed(r.out.method).runsHandler {
		return nil
	}
	questions := map[string]question{}
	for params := range jsonElements(jsonGet(remote.err.Data, "elicitations")) {
		if len(questions) == maxVisits {
			break
		}
		if jsonIs(jsonGet(params, "url"), '"') {
			r.channel.noteVisit(&r.inv.caller, params)
			key := fmt.Sprint("visit-", len(questions)+1)
			questions[key] = question{methodElicit, jsonSet(params, "mode", []byte(`"url"`))}
		}
	}
	if len(questions) == 0 || !r.inv.revision.stateless() {
		return nil
	}
	return &suspension{questions: questions, state: []byte(visitState), caller: r.caller}
}

// afterVisits takes the answers to the questions of visitsFirst, if the last round
// put any. They are not for the upstream, which is simply called again.
func afterVisits(inv *invocation, last continuation) (continuation, error) {
	if string(last.State) != visitState {
		return last, nil
	}
	answers, err := inv.takeAnswers(last)
	if err != nil {
		return last, err
	}
	for _, answer := range jsonMembers(answers) {
		switch jsonString(jsonGet(answer, "action")) {
		case "accept":
		case "decline":
			return last, ErrDeclined
		default:
			return last, ErrCancelled
		}
	}
	return continuation{Caller: last.Caller}, nil
}
