package mcp

// This file keeps a client connected: it dials again after a loss, with backoff.

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"
)

// A Backoff says how often and how soon to try again. The delay doubles from
// Min to Max, less a random part of up to a half.
type Backoff struct {
	// Retries is how many attempts in a row may fail before giving up. A
	// connection that dies young and unused counts as a failure. Zero is no
	// attempt, and a negative number no limit.
	Retries int
	// Min and Max default to 100 milliseconds and 5 seconds.
	Min, Max time.Duration
}

func (b Backoff) delay(attempt int) time.Duration {
	d, most := positiveOr(b.Min, 100*time.Millisecond), positiveOr(b.Max, max(b.Min, 5*time.Second))
	for ; attempt > 0 && d < most; attempt-- {
		d *= 2
	}
	d = min(d, most)
	return d - rand.N(d/2+1)
}

func (c *Client) backoff() Backoff {
	if c.opts.Reconnect == nil {
		return Backoff{Retries: 10}
	}
	return *c.opts.Reconnect
}

// clientHooks are how a proxy uses a client differently.
type clientHooks struct {
	// untied finds the receiver for a message that names no request, or nil.
	untied func(*message) receiver
	// changed is called when a connection is made or lost. It must not block.
	changed func()
}

const (
	// probeTimeout is how long a server may ignore server/discover.
	probeTimeout = 3 * time.Second
	// redialTimeout bounds an attempt that no caller's context does.
	redialTimeout = 2 * time.Minute
	// stableAge is how long a connection must last to count as a success.
	stableAge = 10 * time.Second
	// steadyAge is the same for a stream that carries news.
	steadyAge = time.Second
	// resumeAttempts is how often in a row taking up a broken stream, or sending
	// an answer, may fail.
	resumeAttempts = 5
)

// connect makes the first connection, or closes the client.
func (c *Client) connect(ctx context.Context) error {
	l, err := c.dial(ctx)
	if err != nil {
		c.cancel(ErrClosed)
		return err
	}
	c.publish(l, nil)
	c.tasks.spawn(func() { c.supervise(l) })
	return nil
}

// publish makes known the outcome of an attempt to connect.
func (c *Client) publish(l *link, err error) {
	c.mu.Lock()
	if c.dialErr = err; l != nil {
		c.link = l
	}
	close(c.dialled)
	c.dialled = make(chan struct{})
	c.mu.Unlock()
	if c.hooks != nil {
		c.hooks.changed()
	}
}

// supervise replaces each link that dies, until the client ends or gives up.
// With no link, it makes the first.
func (c *Client) supervise(l *link) {
	policy, failures := c.backoff(), 0
	for {
		var cause error
		if l != nil {
			await(c.ctx, l.rpc.ctx.Done())
			if cause = context.Cause(l.rpc.ctx); l.useful.Load() || time.Since(l.since) > stableAge {
				failures = 0
			}
			l.close()
			if c.ctx.Err() == nil {
				c.log.Info("connection lost", "server", l.info.Name, "error", cause)
			}
		}
		// The protocol wants a lost session replaced, whatever the policy.
		atOnce := l == nil || errors.Is(cause, errSessionLost) && failures == 0
		for l = nil; l == nil; failures++ {
			if !atOnce && policy.Retries >= 0 && failures >= policy.Retries {
				c.cancel(fmt.Errorf("%w after %d attempts to reconnect: %w", ErrClosed, failures, cause))
			}
			if c.ctx.Err() != nil || !atOnce && !sleep(c.ctx, policy.delay(failures)) {
				return
			}
			ctx, cancel := context.WithTimeout(c.ctx, redialTimeout)
			l, cause = c.dial(ctx)
			cancel()
			c.publish(l, cause)
			atOnce = false
		}
		if policy.Retries == 0 {
			failures = 0
		}
	}
}

// awaitLink returns a live link, waiting for one if it must. A proxy's client
// does not wait beyond the first attempt, nor long for that.
func (c *Client) awaitLink(ctx context.Context) (*link, error) {
	var impatient <-chan time.Time
	for {
		c.mu.Lock()
		l, dialErr, dialled := c.link, c.dialErr, c.dialled
		c.mu.Unlock()
		switch {
		case c.ctx.Err() != nil:
			return nil, context.Cause(c.ctx)
		case l != nil && l.rpc.ctx.Err() == nil:
			return l, nil
		case c.hooks != nil && dialErr != nil:
			return nil, dialErr
		case c.hooks != nil && impatient == nil:
			impatient = time.After(stableAge)
		}
		select {
		case <-dialled:
		case <-c.ctx.Done():
		case <-impatient:
			return nil, errors.New("mcp: still connecting")
		case <-ctx.Done():
			if dialErr != nil {
				return nil, fmt.Errorf("%w while reconnecting: %w", contextError(ctx), dialErr)
			}
			return nil, contextError(ctx)
		}
	}
}
