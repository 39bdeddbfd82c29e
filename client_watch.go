package mcp

// This file keeps up a client's subscriptions, in either era and across
// reconnections.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"sync"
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
