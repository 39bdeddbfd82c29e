package mcp

// This file holds a proxy's connections, chooses the one for a call, and shares
// them out fairly. compose_caller.go says whose a message on one is.

import (
	"cmp"
	"container/list"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A channelKey says who may share a connection. The zero key is the main one's.
type channelKey struct {
	owner        string // a caller, or whoever has certain credentials; "" for anyone
	personal     bool   // the owner is one caller
	session      bool   // it speaks the session era although the upstream has both
	capabilities string // what it declares, if not everything
}

// A channel is one client of an upstream.
type channel struct {
	up        *upstream
	key       channelKey
	client    *Client
	closed    chan struct{} // closed when it has given up its place
	header    atomic.Value  // the latest credentials, an http.Header, for what no call sends
	warned    atomic.Bool
	announced atomic.Uint32                 // the features whose lists the upstream has announced changes to
	lists     atomic.Pointer[upstreamLists] // as last published; a caller's has none until it announces a change

	turn     chan struct{} // held to get the upstream ready for a call
	watching bool          // its own lists are followed; guarded by turn

	// Guarded by the upstream's mutex.
	holder    string                 // whose share of MaxConnections it is
	mixed     bool                   // other holders have used it too
	users     int                    // calls and subscriptions
	tasks     map[string]*time.Timer // those of the users that are tasks; see holdForTask
	idleSince time.Time
	expiry    *time.Timer
	closing   bool // to be closed when idle

	mu         sync.Mutex
	relays     list.List      // of the outstanding *relay, oldest first
	callers    map[string]int // how many of them each caller has
	principals []string       // the first two to use it
	guests     []*guest       // the sessions that have used it
	crowded    bool           // and so has someone who is not among them
	roots      rootsState
	questions  []*openQuestion // oldest first
}

// newChannel returns one that has not begun to connect.
func (up *upstream) newChannel(key channelKey, changed func()) (*channel, error) {
	declared := Capabilities{}
	for name, settings := range jsonMembers([]byte(cmp.Or(key.capabilities, string(allCapabilities)))) {
		declared[string(name)] = settings
	}
	o := up.opts.Client
	maps.Copy(declared, o.Capabilities)
	o.Capabilities = declared
	if key.session {
		o.Revision = RevisionSession
	}
	client, err := newClient(up.transport, o)
	if err != nil {
		return nil, err
	}

	ch := &channel{up: up, key: key, client: client, turn: make(chan struct{}, 1), callers: map[string]int{}}
	ch.header.Store(http.Header(nil))
	client.shared = &sharing{untied: ch.untied, changed: changed}
	if up.opts.Credentials != nil {
		client.ctx = context.WithValue(client.ctx, credentialsKey{}, func() http.Header { return ch.header.Load().(http.Header) })
	}
	return ch, nil
}

// currentLink returns the live connection, or nil. It does not wait.
func (ch *channel) currentLink() *link {
	ch.client.mu.Lock()
	defer ch.client.mu.Unlock()
	if l := ch.client.link; l != nil && l.alive() {
		return l
	}
	return nil
}

// allChannels returns the main channel, and then the callers'.
func (up *upstream) allChannels() []*channel {
	up.mu.Lock()
	defer up.mu.Unlock()
	return slices.AppendSeq([]*channel{up.main}, maps.Values(up.channels))
}

func (ch *channel) close() { _ = ch.client.Close() } // it cannot fail

var errCredentials = errors.New("the gateway has no credentials for this call")

// credentials returns the headers for the caller in ctx.
func (up *upstream) credentials(ctx context.Context) (http.Header, error) {
	if up.opts.Credentials == nil {
		return nil, nil
	}
	var header http.Header
	err := protect(func() (err error) {
		header, err = up.opts.Credentials(ctx)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errCredentials, err)
	}

	// The token is the last word of a value, whatever scheme comes before it.
	received := lastWord(BindingFrom(ctx).Header.Get("Authorization"))
	for _, values := range header {
		for _, value := range values {
			if received != "" && lastWord(value) == received {
				return nil, fmt.Errorf("%w: ProxyOptions.Credentials returned the caller's own token, which must not go upstream", errCredentials)
			}
		}
	}
	return header, nil
}

func lastWord(text string) string {
	words := strings.Fields(text)
	if len(words) == 0 {
		return ""
	}
	return words[len(words)-1]
}

// authorize renews the credentials that are the proxy's own.
func (up *upstream) authorize(ctx context.Context) error {
	header, err := up.credentials(withoutCaller(ctx)) // even if a handler makes the proxy
	if err == nil {
		up.main.header.Store(header)
	}
	return err
}

// channelKeyFor says which callers may share the connection that carries a
// request, given what the main connection has found out about the upstream.
// Apart says that none may.
func (up *upstream) channelKeyFor(r *relay, header http.Header, main *link, apart bool) channelKey {
	var key channelKey
	from := &r.inv.caller
	anonymous := !ownedByPrincipal(from)
	tied := main.tied()

	// Owner. A caller that is one request has no state to keep apart, unless
	// the request runs a handler.
	hasState := !isOneCall(from) || methodNamed(r.out.method).runsHandler || methodNamed(r.out.method).key == "taskId"
	if apart || (up.opts.PerCaller && hasState) {
		key.owner = r.owner()
	}

	// Era. A session-era caller gets a session upstream only where no question
	// could reach another caller. A principal's connection serves both eras.
	ownedByOneSession := key.owner != "" && anonymous
	mirrorsSession := !from.revision.stateless() && !r.forTask && (tied || ownedByOneSession)
	hasBothEras := main.revision.stateless() && slices.Contains(main.supported, RevisionSession)
	key.session = mirrorsSession && hasBothEras && up.opts.Client.Revision == ""
	upstreamSession := key.session || !main.revision.stateless()

	// Capabilities. A session declares them once, so only callers who have the
	// same ones share it.
	sharedAndTied := tied && key.owner == ""
	if upstreamSession && (sharedAndTied || (mirrorsSession && anonymous)) {
		key.capabilities = string(relayable(from.capabilities))
	}

	// Credentials belong to the connection, unless each request brings its own.
	perRequest := tied && !upstreamSession && r.out.method != methodSubscribe
	if up.opts.Credentials != nil && key.owner == "" && !perRequest {
		key.owner = principalName(from)
		if from.origin.principal.ID == "" {
			key.owner = fmt.Sprintf("credentials %q", header)
		}
	}
	key.personal = key.owner != "" && key.owner == r.owner()
	return key
}

// acquire returns the connection for a relay, to be released, and a context with
// the caller's credentials. It may still be connecting.
func (up *upstream) acquire(ctx context.Context, r *relay) (context.Context, *channel, error) {
	header, err := up.credentials(ctx)
	if err != nil {
		return nil, nil, err
	}
	if up.opts.Credentials != nil {
		ctx = context.WithValue(ctx, credentialsKey{}, func() http.Header { return header })
	}
	main, err := up.main.client.awaitLink(ctx)
	if err != nil {
		return nil, nil, markedError{err, errUnavailable}
	}

	// One's own connection admits one, so there are two tries at most.
	for apart := false; ; apart = true {
		ch, err := up.use(r, up.channelKeyFor(r, header, main, apart), header)
		if err != nil || ch.admit(&r.inv.caller) {
			return ctx, ch, err
		}
		ch.release()
	}
}

// use counts a relay as a user of the channel under key, which it makes if it must.
func (up *upstream) use(r *relay, key channelKey, header http.Header) (ch *channel, err error) {
	if key == (channelKey{}) {
		return up.main, nil
	}
	holder := r.inv.owner()
	up.mu.Lock()
	defer up.mu.Unlock()
	ch = up.channels[key]
	if ch != nil && ch.client.ctx.Err() != nil { // it has given up
		up.dropLocked(ch)
		ch = nil
	}
	if ch == nil {
		if ch, err = up.addLocked(key, holder, header); err != nil {
			return nil, err
		}
	}
	ch.mixed = ch.mixed || holder != ch.holder
	ch.users++
	ch.header.Store(header)
	return ch, nil
}

// addLocked makes a channel, which may dial with header before this returns.
func (up *upstream) addLocked(key channelKey, holder string, header http.Header) (*channel, error) {
	if up.ctx.Err() != nil {
		return nil, ErrClosed
	}
	up.leaving = slices.DeleteFunc(up.leaving, func(old *channel) bool { return isClosed(old.closed) })
	if limit := cap(up.places); len(up.channels) >= limit {
		spare := up.spareLocked(holder)
		if spare == nil {
			return nil, rpcErrorf(CodeInternalError, "too many connections to upstream %q: the limit is %d (ProxyOptions.MaxConnections)", up.opts.Name, limit)
		}
		up.dropLocked(spare)
	}
	ch, err := up.newChannel(key, func() {})
	if err != nil {
		return nil, err
	}
	ch.header.Store(header)
	ch.holder = holder
	ch.closed = make(chan struct{})
	ch.tasks = map[string]*time.Timer{}
	up.channels[key] = ch

	// The last place is not for a holder whose old connections still take up
	// others, or one caller's short calls would make everyone wait.
	var own <-chan struct{}
	i := slices.IndexFunc(up.leaving, func(old *channel) bool { return old.holder == holder })
	if i >= 0 && len(up.channels)+len(up.leaving) >= cap(up.places) {
		own = up.leaving[i].closed
	}
	up.goroutines.spawn(func() { ch.live(own) })
	return ch, nil
}

// live connects once there is a place, and keeps that until the connection has
// closed, which for a child process may be seconds after it was dropped.
// If after is not nil, it waits for that first.
func (ch *channel) live(after <-chan struct{}) {
	defer close(ch.closed)
	if after != nil && !await(ch.client.ctx, after) {
		return
	}
	select {
	case ch.up.places <- struct{}{}:
		defer func() { <-ch.up.places }()
	case <-ch.client.ctx.Done():
		return
	}
	ch.client.connectInBackground()
	<-ch.client.ctx.Done()
	ch.close()
}

// spareLocked returns the channel that gives way to a holder's new one, or nil.
// Nobody loses a connection to one who holds more, nor a busy one unless that
// evens them out.
func (up *upstream) spareLocked(holder string) *channel {
	held := map[string]int{}
	for _, ch := range up.channels {
		held[ch.holder]++
	}
	var spare []*channel
	for _, ch := range up.channels {
		lead := held[ch.holder] - held[holder]
		idleAndFair := ch.users == 0 && (lead >= 0 || ch.key.owner == "")
		hoarded := lead > 1 && !ch.mixed
		if idleAndFair || hoarded {
			spare = append(spare, ch)
		}
	}
	if len(spare) == 0 {
		return nil
	}
	return slices.MinFunc(spare, func(a, b *channel) int {
		return cmp.Or(cmp.Compare(a.users, b.users), cmp.Compare(held[b.holder], held[a.holder]), a.idleSince.Compare(b.idleSince))
	})
}

func (up *upstream) dropLocked(ch *channel) {
	ch.closing = true
	if up.channels[ch.key] == ch && up.goroutines.spawn(ch.close) {
		delete(up.channels, ch.key)
		up.leaving = append(up.leaving, ch)
	}
	if ch.expiry != nil {
		ch.expiry.Stop()
	}
}

func (ch *channel) closeWhenIdle() {
	ch.up.mu.Lock()
	defer ch.up.mu.Unlock()
	ch.closing = true
	if ch.users == 0 {
		ch.up.dropLocked(ch)
	}
}

// release undoes acquire.
func (ch *channel) release() {
	up := ch.up
	if ch == up.main {
		return
	}
	up.mu.Lock()
	defer up.mu.Unlock()
	ch.users--
	if ch.users > 0 {
		return
	}

	ch.idleSince = time.Now()
	timeout := positiveOr(up.opts.IdleTimeout, 10*time.Minute)
	switch {
	case ch.closing:
		up.dropLocked(ch)
	case ch.expiry != nil:
		ch.expiry.Reset(timeout)
	case ch.key.owner != "": // one that anybody may use is kept
		ch.expiry = time.AfterFunc(timeout, ch.expire)
	}
}

func (ch *channel) expire() {
	ch.up.mu.Lock()
	defer ch.up.mu.Unlock()
	if ch.users == 0 {
		ch.up.dropLocked(ch)
	}
}

// prepare gets the upstream ready for a caller's request. Failing at that does
// not fail the request, which matters more.
func (ch *channel) prepare(ctx context.Context, from *caller, l *link) {
	if takeTurn(ctx, ch.turn) != nil { // so that no call overtakes the changes
		return
	}
	defer func() { <-ch.turn }()

	// Other calls depend on these too, so they do not end with this one.
	wantsLogs := !l.revision.stateless() && int32(from.logLevel()) < ch.client.level.Load()
	wantsLists := !ch.watching && ch != ch.up.main && !isOneCall(from) && ch.viewer() != ""
	if !wantsLogs && !wantsLists {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), probeTimeout)
	defer cancel()
	if wantsLogs {
		_ = ch.client.SetLogLevel(ctx, from.logLevel()) // records are filtered again for each caller
	}
	if wantsLists {
		ch.watching = true
		ch.watchOwnLists(ctx, l)
	}
}

// An openQuestion is one of the upstream's that waits for a caller's answer.
type openQuestion struct {
	holder string
	cancel context.CancelCauseFunc
}

// holdQuestion counts a question until done is called. Its call keeps a place at
// the upstream even if the caller never comes back. So before a shared connection
// is full of them, the oldest of whoever has the most is refused.
func (ch *channel) holdQuestion(ctx context.Context, holder string) (_ context.Context, done func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	q := &openQuestion{holder, cancel}
	forgetLocked := func(gone *openQuestion) {
		ch.questions = slices.DeleteFunc(ch.questions, func(q *openQuestion) bool { return q == gone })
	}

	ch.mu.Lock()
	defer ch.mu.Unlock()
	ch.questions = append(ch.questions, q)
	limit := ch.client.limits.Calls
	if len(ch.questions) >= max(2, limit-limit/16) && !ch.key.personal {
		held := map[string]int{}
		for _, open := range ch.questions {
			held[open.holder]++
		}
		oldest := slices.MaxFunc(ch.questions, func(a, b *openQuestion) int { return held[a.holder] - held[b.holder] })
		oldest.cancel(fmt.Errorf("too many questions await answers: the limit is %d (Limits.Calls)", limit))
		forgetLocked(oldest)
	}

	return ctx, func() {
		cancel(nil)
		ch.mu.Lock()
		defer ch.mu.Unlock()
		forgetLocked(q)
	}
}
