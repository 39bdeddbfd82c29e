package mcp

// This file reads and writes the frames of a WebSocket (RFC 6455, section 5).

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"math/bits"
	"net"
	"unicode/utf8"
)

// Opcodes (section 5.2).
const (
	wsContinuation = 0
	wsText         = 1
	wsBinary       = 2
	wsClose        = 8
	wsPing         = 9
	wsPong         = 10
)

// Close codes (section 7.4.1).
const (
	wsNormal        = 1000
	wsGoingAway     = 1001
	wsProtocolError = 1002
	wsUnsupported   = 1003
	wsAbnormal      = 1006
	wsInvalidText   = 1007
	wsTooBig        = 1009
)

// A wsFrame is the header of a frame.
type wsFrame struct {
	final  bool
	opcode byte
	key    uint32 // little-endian; zero if unmasked
	fault  string // what makes the frame illegal, if anything
}

// A wsMessage is a text message that is being read.
type wsMessage struct {
	started bool
	size    int
	data    []byte
	skipped *outline // if not nil, takes the payload, since the server has no room
}

// Read returns the next message, which the caller may keep. After a normal
// closure the error is io.EOF; any other gives the close code and the reason.
func (c *wsConn) Read(ctx context.Context) ([]byte, error) {
	c.reading <- struct{}{}
	defer func() { <-c.reading }()
	var m wsMessage
	for whole := false; !whole; {
		var err error
		whole, err = c.readFrame(ctx, &m)
		if err != nil {
			return nil, err
		}
	}
	if m.skipped != nil {
		return nil, m.skipped
	}
	if !utf8.Valid(m.data) {
		return nil, c.fail(wsInvalidText, "text that is not UTF-8")
	}
	return m.data, nil
}

// readFrame reads one frame, and reports whether it was the last of m.
func (c *wsConn) readFrame(ctx context.Context, m *wsMessage) (whole bool, err error) {
	if err := c.ended(); err != nil {
		return false, err
	}
	frame, err := c.readHeader()
	switch {
	case err != nil:
		return false, err
	case frame.fault != "":
		return false, c.fail(wsProtocolError, frame.fault)
	case frame.opcode >= wsClose:
		return false, c.readControl(frame)
	case m.started && frame.opcode != wsContinuation:
		return false, c.fail(wsProtocolError, "a new message inside a fragmented one")
	case !m.started && frame.opcode == wsContinuation:
		return false, c.fail(wsProtocolError, "a continuation of no message")
	case frame.opcode == wsBinary:
		return false, c.fail(wsUnsupported, "a binary message; MCP uses text")
	case c.unread > int64(c.limits.MessageBytes-m.size):
		reason := fmt.Sprintf("the limit is %d bytes (Limits.MessageBytes)", c.limits.MessageBytes)
		return false, c.end(c.limits.tooLarge(), wsClosePayload(wsTooBig, reason))
	}
	m.started = true
	return frame.final, c.readPayload(ctx, m, frame.key)
}

// readHeader reads a frame up to its payload, whose length it puts in c.unread.
func (c *wsConn) readHeader() (frame wsFrame, err error) {
	b, err := c.in.Peek(2)
	if err != nil {
		return frame, c.lost(err)
	}
	masked := b[1]&0x80 != 0

	// A longer length follows in 2 or 8 bytes, and must have needed them.
	size := 2
	length := uint64(b[1] & 0x7f)
	least := uint64(0)
	switch length {
	case 126:
		size, length, least = 4, 0, 126
	case 127:
		size, length, least = 10, 0, 1<<16
	}
	end := size
	if masked {
		end += 4
	}
	if b, err = c.in.Peek(end); err != nil {
		return frame, c.lost(err)
	}
	for _, digit := range b[2:size] {
		length = length<<8 | uint64(digit)
	}
	frame.final = b[0]&0x80 != 0
	frame.opcode = b[0] & 0x0f
	if masked {
		frame.key = binary.LittleEndian.Uint32(b[size:])
	}
	switch {
	case b[0]&0x70 != 0:
		frame.fault = "a frame with a reserved bit set"
	case frame.opcode&7 > 2:
		frame.fault = "a frame with a reserved opcode"
	case masked && c.client:
		frame.fault = "a masked frame from a server"
	case !masked && !c.client:
		frame.fault = "an unmasked frame from a client"
	case length < least || length > math.MaxInt64:
		frame.fault = "a frame with a malformed length"
	case frame.opcode >= wsClose && (length > 125 || !frame.final):
		frame.fault = "a long or fragmented control frame"
	}
	c.in.Discard(end)
	c.unread = int64(min(length, math.MaxInt64))
	return frame, nil
}

// readPayload adds the payload of a frame to m.
func (c *wsConn) readPayload(ctx context.Context, m *wsMessage, key uint32) error {
	for c.unread > 0 {
		n := int(min(c.unread, ioChunk))
		m.makeRoom(ctx, n, int(c.unread))
		part := m.data[len(m.data) : len(m.data)+n]
		if _, err := io.ReadFull(c.in, part); err != nil {
			return c.lost(err)
		}
		key = wsMask(part, key)
		c.unread -= int64(n)
		m.size += n
		if m.skipped != nil {
			m.skipped.write(part)
		} else {
			m.data = m.data[:len(m.data)+n]
		}
	}
	return nil
}

// makeRoom readies m.data for n more bytes, of the so many that the frame still
// promises. It allocates in proportion to what has come, not to that promise.
func (m *wsMessage) makeRoom(ctx context.Context, n, promised int) {
	have := len(m.data)
	size := cap(m.data)
	if have+n > size {
		// At least double, since a message may come in many small frames.
		size = have + max(n, have, min(promised, 7*have))
	}
	if size > ioChunk && m.skipped == nil {
		if busy := reportReading(ctx, size); busy != nil {
			m.skipped = &outline{busy: busy}
			m.skipped.write(m.data)
			m.data = make([]byte, 0, ioChunk)
			return
		}
	}
	if size > cap(m.data) {
		m.data = append(make([]byte, 0, size), m.data...)
	}
}

// readControl reads and answers a control frame (section 5.5).
func (c *wsConn) readControl(frame wsFrame) error {
	payload := make([]byte, c.unread)
	if _, err := io.ReadFull(c.in, payload); err != nil {
		return c.lost(err)
	}
	c.unread = 0
	wsMask(payload, frame.key)
	switch frame.opcode {
	case wsPing:
		c.mu.Lock()
		defer c.mu.Unlock()
		c.queueLocked(wsPong, payload)
	case wsClose:
		return c.readClose(payload)
	}
	return nil
}

// readClose answers a close frame, and returns why the connection has ended.
func (c *wsConn) readClose(payload []byte) (err error) {
	c.drained = true
	switch len(payload) {
	case 0:
		return c.end(io.EOF, payload)
	case 1:
		return c.fail(wsProtocolError, "half a close code")
	}
	code, reason := binary.BigEndian.Uint16(payload), payload[2:]
	standard := (wsNormal <= code && code <= wsUnsupported) || (wsInvalidText <= code && code <= 1014)
	private := 3000 <= code && code <= 4999
	switch {
	case !standard && !private:
		return c.fail(wsProtocolError, fmt.Sprint("the illegal close code ", code))
	case !utf8.Valid(reason):
		return c.fail(wsInvalidText, "a close reason that is not UTF-8")
	case code == wsNormal, code == wsGoingAway:
		err = io.EOF
	case code == wsTooBig:
		err = fmt.Errorf("%w: WebSocket closed by the peer with code %d: %q", errTooLarge, code, reason)
	default:
		err = fmt.Errorf("WebSocket closed by the peer with code %d: %q", code, reason)
	}
	return c.end(err, payload[:2])
}

// lost ends the connection because reading from it failed.
func (c *wsConn) lost(err error) error {
	c.drained = true
	c.unread = 0
	if err == io.EOF {
		err = io.ErrUnexpectedEOF
	}
	return c.end(fmt.Errorf("WebSocket closed with code %d: connection lost: %w", wsAbnormal, err), nil)
}

// Write sends message as one text frame.
func (c *wsConn) Write(ctx context.Context, message []byte) error {
	return c.write(ctx, message, false)
}

// writeLines sends each line, without its line feed, as one text frame. Up to
// ioChunk bytes take one system call.
func (c *wsConn) writeLines(ctx context.Context, lines []byte) error {
	if len(lines) == 0 {
		return nil
	}
	return c.write(ctx, lines, true)
}

func (c *wsConn) write(ctx context.Context, data []byte, split bool) error {
	c.writing <- struct{}{}
	defer func() { <-c.writing }()
	if err := c.ended(); err != nil {
		return c.writeError(err)
	}
	out := newBuffer()
	defer out.free()
	for more := true; more; more = len(data) > 0 {
		message := data
		data = nil
		if split {
			message, data, _ = bytes.Cut(message, []byte("\n"))
		}
		var key uint32
		out.b, key = wsAppendHeader(out.b, wsText, len(message), c.client)
		for len(message) > 0 {
			if len(out.b) >= ioChunk {
				if _, err := c.stream.Write(out.b); err != nil {
					return c.writeError(err)
				}
				out.b = out.b[:0]

				// The peer reads, so it is alive, though our pings wait behind this.
				reportWriting(ctx)
				if n := c.stream.silence.Load(); n > 1 {
					c.stream.silence.CompareAndSwap(n, 1)
				}
			}
			n := min(len(message), ioChunk-len(out.b))
			out.b = append(out.b, message[:n]...)
			message = message[n:]
			key = wsMask(out.b[len(out.b)-n:], key)
		}
	}
	if _, err := c.stream.Write(out.b); err != nil {
		return c.writeError(err)
	}
	return nil
}

// writeError returns the reason why the connection ended if there is one, else err.
func (c *wsConn) writeError(err error) error {
	err = cmp.Or(c.ended(), err)
	if err == io.EOF {
		return net.ErrClosed
	}
	return err
}

// wsAppendHeader starts a final frame, and returns the key that masks its payload.
func wsAppendHeader(dst []byte, opcode byte, length int, masked bool) (_ []byte, key uint32) {
	dst = append(dst, 0x80|opcode)
	second := len(dst)
	switch {
	case length < 126:
		dst = append(dst, byte(length))
	case length < 1<<16:
		dst = binary.BigEndian.AppendUint16(append(dst, 126), uint16(length))
	default:
		dst = binary.BigEndian.AppendUint64(append(dst, 127), uint64(length))
	}
	if !masked {
		return dst, 0
	}
	dst[second] |= 0x80
	dst = append(dst, 0, 0, 0, 0)
	rand.Read(dst[len(dst)-4:])
	return dst, binary.LittleEndian.Uint32(dst[len(dst)-4:])
}

// wsMask masks or unmasks b (section 5.3), and returns the key for the bytes after it.
func wsMask(b []byte, key uint32) uint32 {
	if key == 0 {
		return 0
	}
	for word := uint64(key)<<32 | uint64(key); len(b) >= 8; b = b[8:] {
		binary.LittleEndian.PutUint64(b, binary.LittleEndian.Uint64(b)^word)
	}
	for i := range b {
		b[i] ^= byte(key)
		key = bits.RotateLeft32(key, -8)
	}
	return key
}
