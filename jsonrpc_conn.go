package mcp

// This file is the one two-way connection that every stream transport shares,
// on both sides: it reads messages, queues output, and drops a peer that stalls.

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Conn carries whole JSON-RPC messages. Implement it to add a transport, or
// wrap one to watch the traffic.
//
// One goroutine at a time calls Read, and one calls Write. Read returns a slice
// that it will not touch again, and io.EOF when the peer has finished sending.
// Write must not keep its argument. Close is called once, from any goroutine,
// and must make a blocked Read or Write return.
type Conn interface {
	Read(context.Context) ([]byte, error)
	Write(context.Context, []byte) error
	Close() error
}

// A lineWriter is a Conn that can write many messages, each ended by a
// newline, at once.
type lineWriter interface {
	writeLines(ctx context.Context, lines []byte) error
}

// An outlet leads to a peer.
type outlet interface {
	// send delivers messages in order, and may keep them. It waits while the
	// peer is behind, and fails once the peer has been dropped.
	send(msgs ...[]byte) error
}

// An rpcConn owns a Conn. No goroutine stands by to write: a sender that finds
// the connection free writes what is queued itself.
type rpcConn struct {
	conn     Conn
	limits   *Limits
	ctx      context.Context // ends, with the cause, when the connection does
	cancel   context.CancelCauseFunc
	closing  atomic.Bool
	closed   chan struct{} // once the Conn has, with closeErr set
	closeErr error

	// holdInput is told how much memory a long message needs, each time more of it
	// comes, and 0 if it is given up. After an error the message must be skipped.
	holdInput func(size int) error

	mu        sync.Mutex
	queue     *buffer       // whole lines, or nil
	flushing  bool          // some goroutine is due to write the queue
	moved     chan struct{} // if not nil, closed when the two above next change
	writing   time.Time     // when the write in progress began, or zero
	watchdog  *time.Timer   // nil unless armed
	unwritten int           // bytes queued or being written
	output    claim         // on a server, for those
}

func newRPCConn(ctx context.Context, conn Conn, limits *Limits) *rpcConn {
	c := &rpcConn{conn: conn, limits: limits, closed: make(chan struct{})}
	ctx = context.WithValue(context.WithoutCancel(ctx), rpcConnKey{}, c)
	c.ctx, c.cancel = context.WithCancelCause(withLimits(ctx, limits))
	return c
}

// A Conn finds its rpcConn in the context of Read and Write, even through a
// wrapper, to report on a long message each time about ioChunk bytes have moved.
type rpcConnKey struct{}

const ioChunk = 64 << 10

// reportReading calls rpcConn.holdInput, if there is one.
func reportReading(ctx context.Context, size int) error {
	c, _ := ctx.Value(rpcConnKey{}).(*rpcConn)
	if c == nil || c.holdInput == nil {
		return nil
	}
	return c.holdInput(size)
}

// reportWriting renews the deadline of the write in progress.
func reportWriting(ctx context.Context) {
	if c, ok := ctx.Value(rpcConnKey{}).(*rpcConn); ok {
		c.noteProgress()
	}
}

// read returns the next message. Whoever reads must not wait for another
// message meanwhile.
func (c *rpcConn) read() (message, error) {
	if c.ctx.Err() != nil {
		return message{}, context.Cause(c.ctx)
	}
	data, err := c.conn.Read(c.ctx)
	if err == nil {
		return scanMessage(data, c.limits), nil
	}
	if o, ok := errorAs[*outline](err); ok {
		return o.skipped(c.limits), nil
	}
	if lost, ok := errorAs[*undelivered](err); ok {
		return message{id: lost.id, isReply: true, cause: lost.cause}, nil
	}
	return message{}, err
}

// As an error from Conn.Read, an undelivered fails one request and leaves the
// connection open.
type undelivered struct {
	id    []byte
	cause error
}

func (u *undelivered) Error() string { return u.cause.Error() }

// close ends the connection and returns once the Conn has closed. The first
// cause is the one that stays.
func (c *rpcConn) close(cause error) error {
	c.cancel(cause)
	c.mu.Lock()
	if c.watchdog != nil {
		c.watchdog.Stop()
	}
	c.mu.Unlock()
	if !c.closing.Swap(true) {
		c.closeErr = c.conn.Close()
		close(c.closed)
	}
	<-c.closed
	return c.closeErr
}

func (c *rpcConn) send(msgs ...[]byte) error {
	if err := c.awaitRoom(c.ctx); err != nil {
		return err
	}
	if c.push(msgs...) {
		c.flush()
	}
	return context.Cause(c.ctx)
}

// post queues a message for a sender that must not be held up by the write.
func (c *rpcConn) post(ctx context.Context, msg []byte) error {
	err := c.awaitRoom(ctx)
	if err == nil && c.push(msg) {
		go c.flush()
	}
	return err
}

// awaitRoom waits until the queue is within its limit.
func (c *rpcConn) awaitRoom(ctx context.Context) error {
	return c.await(ctx, func() bool { return c.queue == nil || len(c.queue.b) < c.limits.QueuedBytes })
}

// drain waits until everything queued has been written.
func (c *rpcConn) drain(ctx context.Context) error {
	c.flushPostponed()
	return c.await(ctx, func() bool { return !c.flushing })
}

func (c *rpcConn) await(ctx context.Context, readyLocked func() bool) error {
	for c.ctx.Err() == nil {
		c.mu.Lock()
		if readyLocked() {
			c.mu.Unlock()
			return nil
		}
		if c.moved == nil {
			c.moved = make(chan struct{})
		}
		moved := c.moved
		c.mu.Unlock()
		select {
		case <-moved:
		case <-c.ctx.Done():
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	return context.Cause(c.ctx)
}

// push queues messages and reports whether the caller must call flush.
func (c *rpcConn) push(msgs ...[]byte) (mustFlush bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, msg := range msgs {
		c.queueLocked(msg)
	}
	return c.claimFlushLocked()
}

// postpone is push that leaves a short queue for the next push to flush. In case
// there is none, flushPostponed must soon follow.
func (c *rpcConn) postpone(msg []byte) (mustFlush bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.queueLocked(msg)
	return c.unwritten >= min(ioChunk, c.limits.QueuedBytes) && c.claimFlushLocked()
}

// flushPostponed does not wait for the write.
func (c *rpcConn) flushPostponed() {
	if c.push() {
		go c.flush()
	}
}

func (c *rpcConn) queueLocked(msg []byte) {
	if c.queue == nil {
		c.queue = newBuffer()
	}
	c.queue.b = slices.Grow(c.queue.b, len(msg)+1)
	c.queue.b = append(appendOneLine(c.queue.b, msg), '\n')
	c.countOutputLocked(len(msg) + 1)
}

// claimFlushLocked reports whether there is a queue that nobody else will write.
func (c *rpcConn) claimFlushLocked() bool {
	if c.flushing || c.queue == nil {
		return false
	}
	c.flushing = true
	return true
}

// countOutputLocked keeps the server's budget up to date, once there is a backlog.
func (c *rpcConn) countOutputLocked(growth int) {
	counted := c.unwritten > ioChunk
	c.unwritten += growth
	switch {
	case c.output.budget == nil:
	case c.unwritten > ioChunk:
		c.output.set(c.unwritten)
	case counted:
		c.output.set(0)
	}
}

// flushAfterOthers first lets goroutines that are ready add their messages.
func (c *rpcConn) flushAfterOthers() {
	runtime.Gosched()
	c.flush()
}

// flush writes the queue. It leaves what arrives meanwhile to a new goroutine,
// so that no sender is kept writing for others.
func (c *rpcConn) flush() {
	c.mu.Lock()
	batch := c.queue
	c.queue = nil
	c.writing = time.Now()
	if c.watchdog == nil && c.ctx.Err() == nil {
		c.watchdog = time.AfterFunc(c.limits.WriteTimeout, c.checkWrite)
	}
	c.wakeLocked()
	c.mu.Unlock()

	if err := c.write(batch.b); err != nil {
		c.close(err)
	}
	defer batch.free()

	c.mu.Lock()
	defer c.mu.Unlock()
	c.countOutputLocked(-len(batch.b))
	c.writing = time.Time{}
	c.flushing = c.queue != nil
	if c.flushing {
		go c.flushAfterOthers()
	}
	c.wakeLocked()
}

func (c *rpcConn) write(lines []byte) error {
	if c.ctx.Err() != nil {
		return nil
	}
	if w, ok := c.conn.(lineWriter); ok {
		return w.writeLines(c.ctx, lines)
	}
	for line := range bytes.Lines(lines) {
		if err := c.conn.Write(c.ctx, line[:len(line)-1]); err != nil {
			return err
		}
		c.noteProgress()
	}
	return nil
}

// noteProgress gives the write in progress the whole of its time again.
func (c *rpcConn) noteProgress() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.writing.IsZero() {
		c.writing = time.Now()
	}
}

func (c *rpcConn) wakeLocked() {
	if c.moved != nil {
		close(c.moved)
		c.moved = nil
	}
}

// checkWrite drops a peer that has stopped reading. The timer follows the
// writes loosely, which is cheaper than setting it for each.
func (c *rpcConn) checkWrite() {
	c.mu.Lock()
	left := c.limits.WriteTimeout - time.Since(c.writing)
	stalled := !c.writing.IsZero() && left <= 0
	if c.writing.IsZero() || stalled {
		c.watchdog = nil
	} else {
		c.watchdog.Reset(left)
	}
	c.mu.Unlock()
	if stalled {
		c.close(c.limits.stalled())
	}
}

// A buffer holds output on its way to a peer. Handlers never see one, so it
// can be reused.
type buffer struct{ b []byte }

// bufferKept is the largest buffer that is reused. The next to take it may
// have little to write, and a peer that is slow to read that.
const bufferKept = 4 << 20

func (b *buffer) free() {
	if cap(b.b) > bufferKept {
		b.b = nil
	}
	b.b = b.b[:0]
	buffers.Put(b)
}

var buffers = sync.Pool{New: func() any { return new(buffer) }}

func newBuffer() *buffer { return buffers.Get().(*buffer) }

// appendOneLine appends JSON with its line breaks, which can only be space
// between tokens, turned into blanks.
func appendOneLine(dst, msg []byte) []byte {
	dst = append(dst, msg...)
	if bytes.IndexByte(msg, '\n') >= 0 || bytes.IndexByte(msg, '\r') >= 0 {
		for i := len(dst) - len(msg); i < len(dst); i++ {
			if dst[i] == '\n' || dst[i] == '\r' {
				dst[i] = ' '
			}
		}
	}
	return dst
}
