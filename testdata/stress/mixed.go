package main

// This file checks that each call has one outcome, its own, while calls are
// cancelled, connections cut and an upstream killed, and that nothing leaks.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/mcp/mcp"
)

type outcome uint8

const (
	pending outcome = iota
	answered
	cancelled
	disconnected
	upstreamLost
	outcomeKinds
)

const (
	callersPerWire, workersPerCaller = 2, 4
	// mixedSlack is how much, in MB, a heap may have grown.
	mixedSlack = 1.5
)

// mixedKinds has each kind of call as often as it is to be made.
var mixedKinds = strings.Fields(`echo echo echo echo echo echo progress progress ask ask sleep fail panic
	read prompt up_echo up_echo up_progress up_ask up_sleep`)

func checkMixed(size sizes) {
	p := startServer(config{Upstream: true})
	defer p.stop()
	outcomes := make([]outcome, size.calls)
	serverBefore, clientBefore := p.usage(), measure()

	start := time.Now()
	var next atomic.Int64
	var callers []*caller
	var workers, faults sync.WaitGroup
	for i := range callersPerWire * len(wires) {
		c := newCaller(wires[i%len(wires)], p.Plain)
		callers = append(callers, c)
		for range workersPerCaller {
			workers.Go(func() {
				for id := int(next.Add(1)) - 1; id < size.calls; id = int(next.Add(1)) - 1 {
					outcomes[id] = c.call(job{id})
				}
			})
		}
	}
	running, stop := context.WithCancel(ctx)
	every := func(period time.Duration, fn func()) (count *int) {
		count = new(int)
		faults.Go(func() {
			for tick := time.Tick(period); waitFor(running, tick) == nil; *count++ {
				fn()
			}
		})
		return count
	}
	cuts := every(200*time.Millisecond, func() { callers[rand.N(len(callers))].disconnect() })
	killer := newCaller(wires[len(wires)-1], p.Plain)
	upstream := func() (pid int) {
		var err error
		up := eventually(patience, func() bool { pid, err = mcp.Call[int](ctx, killer.client.Load(), "up_pid", nil); return err == nil })
		require(up, "the upstream has not come back: %v", err)
		return pid
	}
	kills := every(time.Second, func() { check(syscall.Kill(upstream(), syscall.SIGKILL)) })
	workers.Wait()
	took := since(start)
	stop()
	faults.Wait()
	upstream()

	fewest := int64(size.calls)
	for _, c := range callers {
		fewest = min(fewest, c.answered.Load())
		c.close()
	}
	killer.close()
	callers = nil
	report("%d calls in %v over %d pairs of transport and era, with %d disconnections and %d kills of the upstream", size.calls, took, len(wires), *cuts, *kills)
	requireReturn("server", serverBefore, mixedSlack, p.usage)
	requireReturn("client", clientBefore, mixedSlack, measure)

	var count [outcomeKinds]int
	for id, runs := range p.runs(size.calls) {
		require(runs == 1 || runs == 0 && outcomes[id] != answered, "call %d ran %d times", id, runs)
		count[outcomes[id]]++
	}
	report("%d answered (at least %d to each client), %d cancelled, %d disconnected, %d lost with the upstream; none ran twice or got another's outcome",
		count[answered], fewest, count[cancelled], count[disconnected], count[upstreamLost])
	require(count[pending] == 0 && count[answered] > size.calls*8/10 && fewest > 0, "too few calls were answered")
	require(count[cancelled] > 0 && count[disconnected] > 0 && *kills > 0, "a kind of fault never struck")
}

// A trace is what a call's progress callbacks have seen.
type trace struct {
	job   job
	steps atomic.Int32
}

type traceKey struct{}

func noteProgress(ctx context.Context, p mcp.Progress) {
	t := ctx.Value(traceKey{}).(*trace)
	require(p.Message == t.job.String(), "%v got the progress of %s", t.job, p.Message)
	require(t.steps.Add(1) == int32(p.Done), "%v got step %v out of turn", t.job, p.Done)
}

// call makes a call of a random kind. Any failure that no fault explains is fatal.
func (c *caller) call(j job) outcome {
	kind, t := mixedKinds[rand.N(len(mixedKinds))], &trace{job: j}
	limited, release := context.WithTimeout(context.WithValue(ctx, traceKey{}, t), patience)
	defer release()
	if rand.N(10) == 0 {
		defer time.AfterFunc(rand.N(5*time.Millisecond), release).Stop()
	}
	start := time.Now()
	err := perform(limited, c.client.Load(), kind, j)
	failure, _ := errorAs[*mcp.ToolError](err)
	switch {
	case err == nil:
		whole := !strings.HasSuffix(kind, "progress") || t.steps.Load() == progressSteps || limited.Err() != nil || c.disturbed(start)
		require(whole, "%v (%s over %v) got %d of %d reports of progress", j, kind, c.wire, t.steps.Load(), progressSteps)
		c.answered.Add(1)
		return answered
	case errors.Is(err, context.Canceled) && limited.Err() == context.Canceled:
		return cancelled
	case (errors.Is(err, mcp.ErrInterrupted) || errors.Is(err, mcp.ErrClosed)) && c.disturbed(start):
		return disconnected
	case failure != nil && strings.HasPrefix(kind, "up_") && strings.HasPrefix(failure.Result.Text(), "upstream "):
		return upstreamLost
	}
	require(false, "%v (%s over %v) failed after %v: %v", j, kind, c.wire, since(start), err)
	return pending
}

// perform returns nil if a call had the outcome that its handler gives it.
func perform(ctx context.Context, c *mcp.Client, kind string, j job) error {
	var text string
	switch kind {
	case "read":
		result, err := c.ReadResource(ctx, fmt.Sprintf("stress://jobs/%d", j.ID))
		if err != nil {
			return err
		}
		text = result.Contents[0].Text
	case "prompt":
		result, err := c.GetPrompt(ctx, "prompt", map[string]string{"id": strconv.Itoa(j.ID)})
		if err != nil {
			return err
		}
		text = result.Messages[0].Content.Text
	case "fail":
		err := callTool(ctx, c, kind, j)
		failure, ok := errorAs[*mcp.ToolError](err)
		if !ok {
			return fmt.Errorf("want the tool's error: %w", err)
		}
		text = failure.Result.Text()
	case "panic":
		err := callTool(ctx, c, kind, j)
		if e, ok := errorAs[*mcp.Error](err); !ok || e.Message != "internal error" {
			return fmt.Errorf("want an internal error: %w", err)
		}
		return nil
	default:
		return callTool(ctx, c, kind, j)
	}
	require(text == j.String(), "%v got the outcome of %q", j, text)
	return nil
}

func errorAs[E error](err error) (e E, ok bool) {
	ok = errors.As(err, &e)
	return e, ok
}
