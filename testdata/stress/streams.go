package main

// This file checks that readers who stall hold up nobody, and are dropped.

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

const (
	// streamHeap is the most heap, in MB, that a stream may cost the server,
	// net/http's buffers included.
	streamHeap = 0.05
	// Updates go out in batches, and the server is measured as it delivers each.
	updateBatch = 50
)

type reader struct {
	wire    wire
	client  *mcp.Client
	updates atomic.Int64
}

func (r *reader) subscribe(w wire, t mcp.Transport, opts mcp.ClientOptions) {
	r.wire, r.client = w, w.connect(t, opts)
	must(r.client.OnResourceUpdated(ctx, feed, func(_ context.Context, uri string) {
		require(uri == feed, "an update over %v names %q", w, uri)
		r.updates.Add(1)
	}))
}

func checkStreams(size sizes) {
	p := startServer(config{WriteTimeout: size.writeTimeout})
	defer p.stop()
	before := p.usage()

	var dials atomic.Int64
	sockets := newSockets(func(ctx context.Context, network, address string) (net.Conn, error) {
		dials.Add(1)
		return dialTCP(ctx, network, address)
	})
	gate := &readGate{opened: make(chan struct{})}
	gated := newSockets(gate.dial)
	readers := make([]*reader, size.streams)
	healthy := readers[size.stalled:]
	inParallel(len(readers), func(i int) {
		readers[i] = new(reader)
		if w := wires[i%len(wires)]; i < size.stalled { // it must not be the client that hangs up
			readers[i].subscribe(w, w.to(p.Watched, gated), mcp.ClientOptions{Reconnect: &mcp.Backoff{}, Limits: mcp.Limits{KeepAlive: time.Hour}})
		} else {
			readers[i].subscribe(w, w.to(p.Plain, sockets), mcp.ClientOptions{})
		}
	})
	// A client that reconnects reports an update of its own, so none may.
	sockets.CloseIdleConnections()
	dialled := dials.Load()
	open := p.usage()
	require(open.Descriptors >= before.Descriptors+size.streams, "%d streams take only %v", size.streams, open)
	report("%d streams over %d pairs of transport and era: %v", size.streams, len(wires), open)

	gate.shut.Store(true)
	allBlocked := func() bool {
		stalls := order[[]stall](p, "stalls")
		return len(stalls) == size.stalled && all(stalls, func(s stall) bool { return !s.Dropped })
	}
	start, peak, unhindered := time.Now(), open, 0
	for sent := int64(updateBatch); sent <= int64(size.updates); sent += updateBatch {
		blocked := allBlocked()
		order[none](p, "update")
		if u := p.usage(); u.Heap > peak.Heap {
			peak = u
		}
		for _, r := range healthy {
			require(eventually(patience, func() bool { return r.updates.Load() >= sent }), "a reader over %v got %d of %d updates", r.wire, r.updates.Load(), sent)
		}
		if blocked && allBlocked() {
			unhindered += updateBatch
		}
	}
	report("%d healthy readers each got %d updates in %v, %d of them while writes to all %d stalled ones were blocked", len(healthy), size.updates, since(start), unhindered, size.stalled)
	require(unhindered > 0, "no batch of updates went out while every stalled reader blocked a write")
	report("peak heap %.1f MB, or %.0f kB a stream; peak resident memory %.0f MB", peak.Heap, 1000*peak.Heap/float64(size.streams), p.usage().PeakRSS)
	require(peak.Heap <= before.Heap+1+streamHeap*float64(size.streams), "that is over %.0f kB a stream", 1000*streamHeap)

	requireDropped(p, size)
	require(all(healthy, func(r *reader) bool { return r.updates.Load() == int64(size.updates) }), "a reader got more updates than were sent")
	require(dials.Load() == dialled, "healthy readers had to reconnect %d times", dials.Load()-dialled)
	close(gate.opened)
	inParallel(len(readers), func(i int) { check(readers[i].client.Close()) })
	sockets.CloseIdleConnections()
	gated.CloseIdleConnections()
	requireReturn("server", before, 1+0.002*float64(size.streams), p.usage)
}

func requireDropped(p *process, size sizes) {
	var stalls []stall
	dropped := eventually(size.writeTimeout+patience, func() bool {
		stalls = order[[]stall](p, "stalls")
		return all(stalls, func(s stall) bool { return s.Dropped })
	})
	require(dropped && len(stalls) == size.stalled, "want %d readers dropped, and have %+v", size.stalled, stalls)
	least, most := stalls[0].Blocked, stalls[0].Blocked
	for _, s := range stalls {
		least, most = min(least, s.Blocked), max(most, s.Blocked)
	}
	report("the server dropped all %d, after blocking for %v to %v (Limits.WriteTimeout is %v)", len(stalls), least, most, size.writeTimeout)
	require(least > size.writeTimeout/2 && most < size.writeTimeout+5*time.Second, "that is not what the limit says")
}
