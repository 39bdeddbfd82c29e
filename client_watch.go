package mcp

// This file keeps up a client's subscriptions, in either era and across
// reconnections.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// OnListChanged calls fn, as [Client.OnProgress] does, when the list of tools,
// prompts or resources changes; the last stands for templates too. It returns
// once the server is listening, and ctx bounds only that. After a reconnection
// fn is called for all three, since changes may have been missed.
func (c *Client) OnListChanged(ctx context.Context, fn func(context.Context, Kind)) (stop func(), err error) {
	return c.watch(ctx, "", func(ctx context.Context, n news) { fn(ctx, n.kind) })
}

// OnResourceUpdated subscribes to a resource and calls fn, as
// [Client.OnListChanged] does, when it has changed or may have. The server may
// name a part of the resource. If there is none to subscribe to, the error wraps
// fs.ErrNotExist.
func (c *Client) OnResourceUpdated(ctx context.Context, uri string, fn func(ctx context.Context, uri string)) (stop func(), err error) {
	if uri == "" {
		return nil, errors.New("mcp: cannot subscribe to an empty URI")
	}
	return c.watch(ctx, uri, func(ctx context.Context, n news) { fn(ctx, n.uri) })
}

// news is a change in a list, or in the resource at uri.
type news struct {
	kind      Kind
	uri       string
	announced bool // by the server; otherwise the list only may have changed
}

func (c *Client) watch(ctx context.Context, uri string, fn func(context.Context, news)) (func(), error) {
	w, err := c.joinWatch(uri)
	if err != nil {
		return nil, err
	}
	remove := w.callbacks.add(fn)
	stop := sync.OnceFunc(func() {
		remove()
		w.leave()
	})

	countdown := c.startCountdown(ctx, &outgoing{method: "subscribing"})
	defer countdown.stop()
	if !await(countdown.ctx, w.ready) {
		stop()
		return nil, contextError(countdown.ctx)
	}
	if w.err != nil {
		stop()
		return nil, w.err
	}
	return stop, nil
}

// joinWatch counts a user of the watch for a URI, and starts one if none is running.
func (c *Client) joinWatch(uri string) (*clientWatch, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	previous := c.watches[uri]
	if previous != nil && previous.users > 0 && !isClosed(previous.done) {
		previous.users++
		return previous, nil
	}

	live, cancel := context.WithCancel(c.ctx)
	w := &clientWatch{
		client: c,
		uri:    uri,
		cancel: cancel,
		ready:  make(chan struct{}),
		done:   make(chan struct{}),
		users:  1,
	}
	started := c.goroutines.spawn(func() {
		defer w.end()
		if previous != nil {
			<-previous.done // so that its unsubscribe comes first
		}
		w.run(live)
	})
	if !started {
		return nil, ErrClosed
	}
	c.watches[uri] = w
	return w, nil
}

func (w *clientWatch) leave() {
	w.client.mu.Lock()
	defer w.client.mu.Unlock()
	w.users--
	if w.users == 0 {
		w.cancel()
	}
}

func (w *clientWatch) end() {
	c := w.client
	c.mu.Lock()
	defer c.mu.Unlock()
	close(w.done)
	if c.watches[w.uri] == w {
		delete(c.watches, w.uri)
	}
}

// A clientWatch is the one subscription behind all callbacks for a URI, or for
// the lists.
type clientWatch struct {
	client    *Client
	uri       string
	callbacks callbackSet[news]
	cancel    context.CancelFunc
	ready     chan struct{} // closed when first established, or err is set
	err       error
	done      chan struct{}
	users     int // guarded by the client's mutex
}

// run establishes the subscription, and again each time that it is lost.
func (w *clientWatch) run(ctx context.Context) {
	c := w.client
	for failures := 0; ; failures++ {
		var since time.Time
		l, err := c.awaitLink(ctx)
		if err == nil {
			err = w.hold(ctx, l, func() {
				since = time.Now()
				w.established()
			})
		}

		// Someone waits for the first attempt, and is told if it fails. It gets
		// a second only if the connection was lost under it.
		lost := ctx.Err() == nil && (errors.Is(err, errNotSent) || errors.Is(err, ErrInterrupted))
		if !isClosed(w.ready) && (!lost || failures > 0) {
			w.err = err
			close(w.ready)
			return
		}

		if c.shared != nil && ctx.Err() == nil {
			c.shared.changed()
		}
		if !since.IsZero() && time.Since(since) >= steadyAge {
			failures = 0
		}
		if !sleep(ctx, c.backoff().delay(failures)) {
			return
		}
	}
}

// established releases those who wait for the subscription or, if this is not
// the first time, reports all that may have changed meanwhile.
func (w *clientWatch) established() {
	switch {
	case !isClosed(w.ready):
		close(w.ready)
	case w.uri != "":
		w.tell(news{kind: KindResource, uri: w.uri})
	default:
		for kind := KindTool; kind <= KindResource; kind++ {
			w.tell(news{kind: kind})
		}
	}
}

// hold subscribes over l, calls established, and returns when that has ended.
// An error says why it did not get that far.
func (w *clientWatch) hold(ctx context.Context, l *link, established func()) error {
	if l.revision.stateless() && w.uri != "" {
		return l.listens.hold(ctx, w, established)
	}
	if l.revision.stateless() {
		return w.listenToLists(ctx, l, established)
	}
	params := jsonOf(uriParams{w.uri})
	if w.uri != "" {
		if !l.info.Capabilities.Has("resources", "subscribe") {
			return errNoUpdates(w.uri)
		}
		defer func() {
			if ctx.Err() != nil && l.alive() {
				ctx, cancel := context.WithTimeout(w.client.ctx, cancelGrace)
				defer cancel()
				_, _ = l.request(ctx, &outgoing{method: methodUnsubscribe, params: params}) // updates are ignored either way
			}
		}()
		if _, err := l.request(ctx, &outgoing{method: methodSubscribe, params: params}); err != nil {
			return markNotExist(err)
		}
	}
	if l.dialing.streamable {
		awaitFor(time.Second, l.dialing.listening)
	}
	established()
	await(ctx, l.rpc.ctx.Done())
	return nil
}

func errNoUpdates(uri string) error {
	return fmt.Errorf("mcp: the server will not announce updates to %q: %w", clip(uri), fs.ErrNotExist)
}

// listenToLists is hold for the lists of a stateless server.
func (w *clientWatch) listenToLists(ctx context.Context, l *link, established func()) error {
	granted, open, err := l.listen(ctx, listenFilter{Tools: true, Prompts: true, Resources: true}, w.hear)
	unknown := remoteCode(err) == CodeMethodNotFound
	if err != nil && !unknown {
		return err
	}
	established()
	<-open.Done()

	declined := len(granted) <= len("{}") && context.Cause(open) == errListenEnded
	if unknown || declined {
		await(ctx, l.rpc.ctx.Done()) // this server's lists do not change
	}
	return nil
}

// isBeneath reports whether uri names a part of the resource above.
func isBeneath(uri, above string) bool {
	rest, ok := strings.CutPrefix(uri, strings.TrimSuffix(above, "/"))
	return ok && strings.HasPrefix(rest, "/")
}

// hear takes a notification, if it is of the sort that the watch is for.
func (w *clientWatch) hear(m *message) {
	if w.uri != "" && m.method == noteUpdated {
		w.tell(news{kind: KindResource, uri: jsonString(jsonGet(m.params, "uri"))})
	}
	for kind := KindTool; kind <= KindResource; kind++ {
		if w.uri == "" && m.method == kind.changeNote() {
			w.tell(news{kind: kind, announced: true})
		}
	}
}

func (w *clientWatch) tell(n news) { w.callbacks.fire(w.client.ctx, w.client, n, len(n.uri)) }

// announce passes on news that names no subscription, as a session's does. An
// update goes to the watch for its URI or, with none, to those above it.
func (c *Client) announce(m *message) {
	uri := jsonString(jsonGet(m.params, "uri"))
	c.mu.Lock()
	watches := []*clientWatch{c.watches[uri]}
	if watches[0] == nil {
		watches = nil
		for above, w := range c.watches {
			if above != "" && isBeneath(uri, above) {
				watches = append(watches, w)
			}
		}
	}
	c.mu.Unlock()
	for _, w := range watches {
		w.hear(m)
	}
}

const (
	// listenAlone is how many requests there may be before they are merged.
	listenAlone = 8
	// listenSize is how many resources a request names, until a server refuses that.
	listenSize = 512
	// listenOverlap is how long a request stays open after another has taken it
	// over, for the updates that are on their way. At most listenAlone do.
	listenOverlap = time.Second
)

var errListenEnded = errors.New("mcp: the server ended the subscription at once")

// listen makes a listening request, and returns the filter that the server has
// acknowledged. Open ends when the request has, with errListenEnded if nothing failed.
func (l *link) listen(ctx context.Context, filter listenFilter, hear func(*message)) (granted []byte, open context.Context, _ error) {
	var ack atomic.Pointer[message]
	acknowledged := make(chan struct{})
	o := &outgoing{method: methodListen, params: jsonSet(nil, "notifications", jsonOf(filter))}
	o.hear = func(m *message) {
		if m.method != noteAcknowledged {
			hear(m)
		} else if ack.CompareAndSwap(nil, m) {
			close(acknowledged)
		}
	}

	open, end := context.WithCancelCause(context.Background())
	go func() {
		_, err := l.request(ctx, o)
		end(cmp.Or(err, errListenEnded))
	}()
	if !await(open, acknowledged) {
		return nil, open, context.Cause(open)
	}
	return jsonGet(ack.Load().params, "notifications"), open, nil
}

// A listenSet shares listening requests among a link's subscriptions to
// resources. Each request may be a socket, and a server allows only so many.
//
// The resources of a request cannot change. So the first few subscriptions get
// one each, and after that a new request also takes over those that are no larger
// than itself, which keeps their number logarithmic.
type listenSet struct {
	link *link

	mu       sync.Mutex // guards its streams and seats too
	latest   *listenStream
	standing []*listenStream // acknowledged, and not being taken over
	retired  []*listenStream // the last few to have been taken over
	most     int             // resources to a request
}

// A listenStream is one request. It gathers seats until it is sent, and ends
// when it has none left.
type listenStream struct {
	cancel  context.CancelFunc
	settled chan struct{} // closed when it is acknowledged, or has failed
	sent    bool
	apart   bool // a request was refused when it took over just this one, so no other tries
	most    int  // resources that it may name
	seats   map[*listenSeat]bool
}

// A listenSeat is one subscription's place, in one stream at a time.
type listenSeat struct {
	watch   *clientWatch
	granted chan struct{}
	end     context.CancelCauseFunc
	stream  *listenStream
}

// hold is clientWatch.hold for a resource of a stateless server.
func (set *listenSet) hold(ctx context.Context, w *clientWatch, established func()) error {
	seat := &listenSeat{watch: w, granted: make(chan struct{}, 1)}
	ctx, seat.end = context.WithCancelCause(ctx)
	set.mu.Lock()
	set.gatheringLocked(set.most).add(seat)
	set.mu.Unlock()
	defer set.leave(seat)

	if !await(ctx, seat.granted) {
		return context.Cause(ctx)
	}
	established()
	<-ctx.Done()
	return nil
}

// size returns how much room it takes in a request that takes it over.
func (st *listenStream) size() int {
	if st.apart {
		return listenSize // which fits nowhere
	}
	return len(st.seats)
}

func (st *listenStream) add(seat *listenSeat) {
	st.seats[seat] = true
	seat.stream = st
}

func (set *listenSet) leave(seat *listenSeat) {
	set.mu.Lock()
	defer set.mu.Unlock()
	delete(seat.stream.seats, seat)
	if len(seat.stream.seats) == 0 {
		seat.stream.cancel()
	}
}

// gatheringLocked returns a stream that can take one more seat. Each is sent
// after the one before it has settled, so that seats gather meanwhile.
func (set *listenSet) gatheringLocked(most int) *listenStream {
	last := set.latest
	if last != nil && !last.sent && len(last.seats) > 0 && len(last.seats) < most && last.most == most {
		return last
	}
	ctx, cancel := context.WithCancel(set.link.client.ctx)
	st := &listenStream{cancel: cancel, most: most, settled: make(chan struct{}), seats: map[*listenSeat]bool{}}
	set.latest = st
	go func() {
		defer cancel()
		if last != nil {
			awaitFor(time.Second, last.settled) // one that hangs holds up no other
		}
		set.run(ctx, st)
	}()
	return st
}

// run is the life of a stream's request.
func (set *listenSet) run(ctx context.Context, st *listenStream) {
	watches, replaced := set.prepare(st)
	filter := listenFilter{URIs: slices.Sorted(maps.Keys(watches))}
	granted, open, err := set.link.listen(ctx, filter, func(m *message) {
		if m.method == noteUpdated {
			tellWatches(watches, jsonString(jsonGet(m.params, "uri")))
		}
	})
	if err == nil {
		set.acknowledged(st, replaced, len(watches), jsonGet(granted, "resourceSubscriptions"))
	} else {
		set.refused(st, replaced, len(watches), err)
	}
	close(st.settled)

	<-open.Done()
	set.mu.Lock()
	defer set.mu.Unlock()
	for seat := range st.seats {
		seat.end(context.Cause(open))
	}
}

// tellWatches passes on an update to those that share a request. It is for the one
// watch, or for that of its URI, or for those above it.
func tellWatches(watches map[string]*clientWatch, uri string) {
	named := watches[uri] != nil
	for watched, w := range watches {
		above := isBeneath(uri, watched)
		switch {
		case above && named:
			// It may be meant for the other watch alone, which may be another user's.
			w.tell(news{kind: KindResource, uri: watched})
		case above || uri == watched || len(watches) == 1:
			w.tell(news{kind: KindResource, uri: uri})
		}
	}
}

// prepare returns what a stream is to ask for, by URI: its own resources and, if
// there are many streams, those of the smaller ones that it is to replace.
func (set *listenSet) prepare(st *listenStream) (watches map[string]*clientWatch, replaced []*listenStream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	st.sent = true
	set.standing = slices.DeleteFunc(set.standing, func(other *listenStream) bool { return len(other.seats) == 0 })
	slices.SortStableFunc(set.standing, func(a, b *listenStream) int { return a.size() - b.size() })

	seats := maps.Clone(st.seats)
	for _, other := range set.standing {
		fits := other.size() <= len(seats) && other.size()+len(seats) <= min(set.most, st.most)
		if len(set.standing) < listenAlone || !fits {
			break
		}
		maps.Copy(seats, other.seats)
		replaced = append(replaced, other)
	}
	set.standing = set.standing[len(replaced):]

	watches = map[string]*clientWatch{}
	for seat := range seats {
		watches[seat.watch.uri] = seat.watch
	}
	return watches, replaced
}

// acknowledged follows the grant of uris to a stream that asked for count.
func (set *listenSet) acknowledged(st *listenStream, replaced []*listenStream, count int, uris []byte) {
	granted := map[string]bool{}
	for uri := range jsonElements(uris) {
		granted[jsonString(uri)] = true
	}
	respelt := count == 1 && len(granted) > 0

	set.mu.Lock()
	defer set.mu.Unlock()
	if len(st.seats) == 0 { // its own have left, which has cancelled it
		set.standing = append(set.standing, replaced...)
		return
	}
	set.standing = append(set.standing, st)
	for _, old := range replaced {
		for seat := range old.seats {
			st.add(seat)
		}
		old.seats = nil
	}
	for seat := range st.seats {
		if granted[seat.watch.uri] || respelt {
			signalOnce(seat.granted)
		} else {
			seat.end(errNoUpdates(seat.watch.uri))
		}
	}

	for _, old := range replaced {
		time.AfterFunc(listenOverlap, old.cancel)
	}
	set.retired = append(set.retired, replaced...)
	for len(set.retired) > listenAlone {
		set.retired[0].cancel()
		set.retired = set.retired[1:]
	}
}

// refused follows the failure of a stream that asked for count resources.
func (set *listenSet) refused(st *listenStream, replaced []*listenStream, count int, err error) {
	set.mu.Lock()
	defer set.mu.Unlock()
	set.standing = append(set.standing, replaced...)

	// The server may have refused it for its size or for one resource, so try half.
	// That holds for later requests too, unless it may just have been busy.
	if count > 1 && isRemote(err) {
		if len(replaced) == 1 {
			replaced[0].apart = true
		}
		if remoteCode(err) != CodeInternalError {
			set.most = min(set.most, count/2)
		}
		for seat := range st.seats {
			set.gatheringLocked(min(set.most, count/2)).add(seat)
		}
		st.seats = nil
	}
}
