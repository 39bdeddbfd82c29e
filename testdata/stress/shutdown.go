package main

// This file checks that a shutdown under load finishes what runs, and returns.

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

const (
	// holdTime is how long the held calls go on after shutdown has begun.
	holdTime    = 500 * time.Millisecond
	heldPerWire = 50
)

func checkShutdown(sizes) {
	p := startServer(config{})
	sockets := newSockets(dialTCP)
	defer sockets.CloseIdleConnections()
	var next, finished atomic.Int64
	var failures sync.Map // of errors, by ID
	call := func(c *mcp.Client, tool string) error {
		limited, cancel := context.WithTimeout(ctx, patience)
		defer cancel()
		j := job{int(next.Add(1)) - 1}
		err := callTool(limited, c, tool, j)
		require(!errors.Is(err, context.DeadlineExceeded), "%v had no outcome: %v", j, err)
		if err != nil {
			failures.Store(j.ID, err)
		} else {
			finished.Add(1)
		}
		return err
	}

	var calls sync.WaitGroup
	for _, w := range wires {
		var r reader // its listening stream must not hold up the shutdown
		r.subscribe(w, w.to(p.Plain, sockets), mcp.ClientOptions{Reconnect: &mcp.Backoff{}})
		defer r.client.Close()
		for i := range heldPerWire {
			tool := "hold"
			if i%2 == 0 && w.revision == mcp.RevisionSession { // in the other era an answer is a new request
				tool = "hold_and_ask"
			}
			calls.Go(func() {
				err := call(r.client, tool)
				require(err == nil, "a running call (%s over %v) failed: %v", tool, w, err)
			})
		}
		for _, tool := range []string{"echo", "echo", "progress", "sleep"} {
			calls.Go(func() {
				for call(r.client, tool) == nil {
				}
			})
		}
	}
	held := heldPerWire * len(wires)
	require(eventually(patience, func() bool { return order[int](p, "holding") == held && finished.Load() > 2000 }), "the load did not build up")
	took := order[time.Duration](p, "shutdown")
	p.stop() // at once, as a program would: what has not been written is lost
	calls.Wait()

	refused := 0
	for id, runs := range p.runs(int(next.Load())) {
		if err, failed := failures.Load(id); failed {
			require(runs == 0, "call %d ran, and its caller got: %v", id, err)
			refused++
		} else {
			require(runs == 1, "call %d ran %d times", id, runs)
		}
	}
	report("with %d listening streams, and %d calls that had %v left to run, Shutdown returned in %v", len(wires), held, holdTime, took)
	report("all %d calls that ran were answered; the %d that were refused did not run", finished.Load(), refused)
	require(holdTime <= took && took < holdTime+10*time.Second, "Shutdown did not return when the calls had")
}
