package mcp

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"
)

// This file ends a client's request when it has taken too long, or the client has closed.

// A countdown follows one request. Progress does not touch its timer. When that
// fires, it looks at how long the request has really been quiet, and sets it again.
type countdown struct {
	client *Client
	call   *outgoing
	start  time.Time
	ctx    context.Context
	cancel context.CancelCauseFunc
	ticket int // in the client's requests
	timer  atomic.Pointer[time.Timer]
}

// startCountdown returns one, to be stopped, whose context is the request's.
func (c *Client) startCountdown(ctx context.Context, o *outgoing) *countdown {
	d := &countdown{client: c, call: o, start: time.Now()}
	d.ctx, d.cancel = context.WithCancelCause(ctx)
	d.ticket, _ = c.requests.enter(d) // if the client has ended already, awaitLink says so
	d.timer.CompareAndSwap(nil, time.AfterFunc(min(c.timeouts(o)), d.check))
	return d
}

// check ends the request if it has taken too long, and otherwise sets the timer again.
func (d *countdown) check() {
	c, o := d.client, d.call
	total := time.Since(d.start)
	lastSign := max(d.start.UnixNano(), o.lastProgress.Load(), o.questions.lastActive(), c.untied.lastActive())
	quiet := time.Since(time.Unix(0, lastSign))
	timeout, maxTimeout := c.timeouts(o)
	option := "ClientOptions.Timeout"
	if timeout != c.opts.Timeout {
		option = "CallOptions.Timeout"
	}
	switch {
	case quiet >= timeout && timeout != maxTimeout:
		d.cancel(fmt.Errorf("mcp: %s made no progress for %v (%s): %w", o.method, timeout, option, context.DeadlineExceeded))
	case total >= maxTimeout:
		d.cancel(errTookOver(o.method, maxTimeout))
	case d.ctx.Err() == nil:
		d.timer.Store(time.AfterFunc(min(maxTimeout-total, timeout-quiet), d.check))
	}
}

func (d *countdown) abort(cause error) { d.cancel(cause) }

func (d *countdown) stop() {
	d.client.requests.leave(d.ticket)
	d.cancel(nil)
	d.timer.Load().Stop()
}

func errTookOver(what string, limit time.Duration) error {
	return fmt.Errorf("mcp: %s took over %v (ClientOptions.MaxTimeout): %w", what, limit, context.DeadlineExceeded)
}

// timeouts returns how long a request may take without progress, and in all.
func (c *Client) timeouts(o *outgoing) (quiet, total time.Duration) {
	if own := valueOf(o.options).Timeout; own > 0 {
		return own, max(own, c.opts.MaxTimeout)
	}
	return c.opts.Timeout, c.opts.MaxTimeout
}

// A questionClock keeps the time that a server's questions take from counting as silence.
type questionClock struct {
	open     atomic.Int32
	answered atomic.Int64 // when the last one was, in Unix nanoseconds
}

// stopUntil counts a question as open until ctx ends, even if its function goes on.
func (q *questionClock) stopUntil(ctx context.Context) {
	q.open.Add(1)
	context.AfterFunc(ctx, func() {
		q.answered.Store(time.Now().UnixNano())
		q.open.Add(-1)
	})
}

func (q *questionClock) lastActive() int64 {
	if q.open.Load() > 0 {
		return time.Now().UnixNano()
	}
	return q.answered.Load()
}
