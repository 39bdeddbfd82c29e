package mcp

// This file runs a client's callbacks, one at a time and off the read loop.

import (
	"context"
	"encoding/json"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Progress is a report on a call that is running. A task reports only a message,
// and then Done counts the reports.
type Progress struct {
	Done    float64 `json:"progress"`
	Total   float64 `json:"total,omitempty"` // zero if unknown
	Message string  `json:"message,omitempty"`
}

// A LogRecord is a log message from the server.
type LogRecord struct {
	Level  slog.Level // as for [Logger]
	Logger string
	Data   json.RawMessage // any JSON value
}

// OnProgress calls fn with each report of progress, until stop is called. The
// context has the values of the call's own, which tells calls apart.
//
// All of a client's callbacks run one at a time, in the order of arrival, and
// may use the client. A call returns after the callbacks for its progress and
// logs have.
func (c *Client) OnProgress(fn func(context.Context, Progress)) (stop func()) {
	return c.onProgress.add(fn)
}

// OnLog calls fn with each log record, as [Client.OnProgress] does, though only
// Streamable HTTP ties a record to a call. See [Client.SetLogLevel].
func (c *Client) OnLog(fn func(context.Context, LogRecord)) (stop func()) {
	return c.onLog.add(fn)
}

// SetLogLevel asks for log records at or above a level, from now on and after
// reconnecting. A stateless server sends none until it is called.
func (c *Client) SetLogLevel(ctx context.Context, level slog.Level) error {
	c.level.Store(int32(max(slog.LevelDebug, min(level, logOff-1))))
	return c.withLink(ctx, &outgoing{method: methodSetLevel}, func(ctx context.Context, l *link) error { return l.setLevel(ctx) })
}

func (l *link) setLevel(ctx context.Context) error {
	level := slog.Level(l.client.level.Load())
	if level == logOff || l.revision.stateless() || !l.info.Capabilities.Has("logging") {
		return nil
	}
	_, err := l.request(ctx, &outgoing{method: methodSetLevel, params: jsonSet(nil, "level", jsonQuote(logLevelName(level)))})
	return err
}

// A callbackSet is the functions that want to hear of a T.
type callbackSet[T any] struct {
	mu  sync.Mutex
	all []*callback[T] // replaced, never changed
}

type callback[T any] struct {
	fn      func(context.Context, T)
	stopped atomic.Bool
}

func (s *callbackSet[T]) add(fn func(context.Context, T)) (stop func()) {
	cb := &callback[T]{fn: fn}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.all = append(slices.Clip(s.all), cb)
	return func() {
		cb.stopped.Store(true)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.all = slices.DeleteFunc(slices.Clone(s.all), func(other *callback[T]) bool { return other == cb })
	}
}

// fire queues the callbacks, and reports whether there were any.
func (s *callbackSet[T]) fire(ctx context.Context, c *Client, value T, size int) bool {
	s.mu.Lock()
	all := s.all
	s.mu.Unlock()
	if len(all) == 0 {
		return false
	}
	c.callBack(ctx, size, func(ctx context.Context) {
		for _, cb := range all {
			if !cb.stopped.Load() && c.ctx.Err() == nil {
				c.logPanic("callback", func() { cb.fn(ctx, value) })
			}
		}
	})
	return true
}

// callBack queues fn, which holds size bytes. Waiting for room could block the
// reply that a callback needs, so one that finds the queue full is dropped.
func (c *Client) callBack(ctx context.Context, size int, fn func(context.Context)) {
	queued := c.callbacks.add(size+queuedJobBytes, c.limits.MessageBytes, func() {
		if c.ctx.Err() == nil {
			c.logPanic("callback", func() { fn(context.WithValue(ctx, inCallbackKey{}, c)) })
		}
	})
	if !queued {
		c.warn("notification dropped: the callbacks are more than Limits.MessageBytes behind")
	}
}

// logPanic runs a function of the program's whose failure nobody waits for.
func (c *Client) logPanic(what string, fn func()) {
	err := protect(func() error {
		fn()
		return nil
	})
	if p, ok := errorAs[*panicError](err); ok {
		c.log.Error(what+" panicked", "panic", p.value, "stack", string(p.stack))
	}
}

type inCallbackKey struct{}

// awaitCallbacks waits for the callbacks queued so far, at the end of a call.
// RunningBefore is the number of the one that was running when the call began, or 0.
//
// A call made from within a callback must not wait, since the queue is waiting for it.
func (c *Client) awaitCallbacks(ctx context.Context, runningBefore int64) {
	// A callback that passes its context on is known by that.
	if ctx.Value(inCallbackKey{}) == c {
		return
	}

	// One that does not can only be suspected, by its having run all through
	// the call. If it does not end soon, take it for the caller.
	stillRunning := func() bool { return runningBefore != 0 && c.callbacks.running() == runningBefore }
	if stillRunning() {
		patience, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		c.callbacks.wait(patience)
		if stillRunning() {
			return
		}
	}
	c.callbacks.wait(ctx)
}

func (c *Client) notified(ctx context.Context, m *message) {
	opts, _ := ctx.Value(callOptionsKey{}).(*CallOptions)
	ctx = context.WithoutCancel(withoutCallOptions(ctx))
	queued := false
	switch m.method {
	case noteLog:
		level, _ := parseLogLevel(jsonGet(m.params, "level")) // info if unknown
		record := LogRecord{level, jsonString(jsonGet(m.params, "logger")), jsonGet(m.params, "data")}
		queued = c.onLog.fire(ctx, c, record, len(m.params))
	case noteProgress:
		var p Progress
		if json.Unmarshal(m.params, &p) != nil {
			return
		}
		queued = c.onProgress.fire(ctx, c, p, len(m.params))
		if report := valueOf(opts).OnProgress; report != nil {
			c.callBack(ctx, len(m.params), func(context.Context) { report(p) })
			queued = true
		}
	default:
		queued = c.notifyHandler(ctx, m)
	}
	if queued {
		c.heard.Add(1)
	}
}
