package mcp

// This file makes subscriptions/listen requests, and shares them among a link's
// subscriptions to resources. Each may be a socket, and a server allows only so many.
//
// The resources of a request cannot change. So the first few subscriptions get
// one each, and after that a new request also takes over those that are no larger
// than itself, which keeps their number logarithmic.

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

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

// A listenSet is one link's requests for updates to resources.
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
	set.gatheringLocked().add(seat)
	set.mu.Unlock()
	defer set.leave(seat)

	if !await(ctx, seat.granted) {
		return context.Cause(ctx)
	}
	established()
	<-ctx.Done()
	return nil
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
func (set *listenSet) gatheringLocked() *listenStream {
	last := set.latest
	if last != nil && !last.sent && len(last.seats) > 0 && len(last.seats) < set.most {
		return last
	}
	ctx, cancel := context.WithCancel(set.link.client.ctx)
	st := &listenStream{cancel: cancel, settled: make(chan struct{}), seats: map[*listenSeat]bool{}}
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
		uri := jsonString(jsonGet(m.params, "uri"))
		for watched, w := range watches {
			// Whatever a request for one resource hears is about that.
			if len(watches) == 1 || uri == watched || isBeneath(uri, watched) {
				w.hear(m)
			}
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

// prepare returns what a stream is to ask for, by URI: its own resources and, if
// there are many streams, those of the smaller ones that it is to replace.
func (set *listenSet) prepare(st *listenStream) (watches map[string]*clientWatch, replaced []*listenStream) {
	set.mu.Lock()
	defer set.mu.Unlock()
	st.sent = true
	set.standing = slices.DeleteFunc(set.standing, func(other *listenStream) bool { return len(other.seats) == 0 })
	slices.SortStableFunc(set.standing, func(a, b *listenStream) int { return len(a.seats) - len(b.seats) })

	seats := maps.Clone(st.seats)
	for _, other := range set.standing {
		fits := len(other.seats) <= len(seats) && len(other.seats)+len(seats) <= set.most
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

	// The server may have refused it for its size, so try half.
	if count > 1 && isRemote(err) {
		set.most = min(set.most, count/2)
		for seat := range st.seats {
			set.gatheringLocked().add(seat)
		}
		st.seats = nil
	}
}
