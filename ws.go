package mcp

// This file is WebSocket (RFC 6455), as server or as client, with no extensions:
// opening, keeping alive and closing a connection, and then its frames (section 5).

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"math/bits"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
	"unicode/utf8"
)

// wsCloseTimeout is how long the closing handshake may take.
const wsCloseTimeout = time.Second

// A wsConn carries one JSON-RPC message in each text message. One goroutine
// may call Read; the other methods are safe for concurrent use. The end of a
// context is ignored: Close unblocks everything.
type wsConn struct {
	stream wsStream
	socket io.Closer // beneath any TLS, whose own Close can block
	client bool
	limits *Limits

	// reading and writing are locks held across I/O, taken by sending.
	reading, writing chan struct{}

	in      *bufio.Reader // guarded by reading, like the next two
	unread  int64         // payload of a refused frame that is still in the stream
	drained bool          // nothing more will come

	flushers sync.WaitGroup // goroutines that write control

	mu      sync.Mutex
	err     error       // why the connection is ending; io.EOF if normally
	control []byte      // control frames waiting to be written
	timer   *time.Timer // the next ping or, once err is set, the end of the socket
}

// A wsStream is the bytes of a connection. It notes how long a read has waited.
type wsStream struct {
	io.ReadWriteCloser
	silence atomic.Int32 // 0 outside a read, else 1 + the pings since a sign of life
}

func (s *wsStream) Read(p []byte) (int, error) {
	s.silence.Store(1)
	defer s.silence.Store(0)
	return s.ReadWriteCloser.Read(p)
}

func newWSConn(stream io.ReadWriteCloser, socket io.Closer, client bool, limits *Limits) *wsConn {
	if secure, ok := socket.(*tls.Conn); ok {
		socket = secure.NetConn()
	}
	c := &wsConn{
		socket:  socket,
		client:  client,
		limits:  limits,
		reading: make(chan struct{}, 1),
		writing: make(chan struct{}, 1),
	}
	c.stream.ReadWriteCloser = stream
	c.in = bufio.NewReaderSize(&c.stream, 1024) // a long payload bypasses it
	c.mu.Lock()
	defer c.mu.Unlock()
	c.timer = time.AfterFunc(limits.KeepAlive, c.ping)
	return c
}

// wsAccept answers an opening handshake (section 4.2). If that is a bad one, it
// writes an HTTP error. The caller checks Host, Origin and credentials first.
func wsAccept(w http.ResponseWriter, r *http.Request, limits *Limits) (*wsConn, error) {
	header := w.Header()
	refuse := func(status int, why string) (*wsConn, error) {
		err := errors.New("WebSocket handshake: " + why)
		http.Error(w, err.Error(), status)
		return nil, err
	}
	key := r.Header.Get("Sec-WebSocket-Key")
	nonce, err := base64.StdEncoding.DecodeString(key)
	switch {
	case r.ProtoMajor != 1 || r.ProtoMinor < 1:
		return refuse(http.StatusHTTPVersionNotSupported, "it needs HTTP/1.1, not "+r.Proto)
	case r.Method != http.MethodGet:
		header.Set("Allow", http.MethodGet)
		return refuse(http.StatusMethodNotAllowed, "the method must be GET")
	case !wsUpgrades(r.Header):
		header.Set("Connection", "Upgrade")
		header.Set("Upgrade", "websocket")
		return refuse(http.StatusUpgradeRequired, `"Connection: Upgrade" or "Upgrade: websocket" is missing; a proxy may have removed it`)
	case r.Header.Get("Sec-WebSocket-Version") != "13":
		header.Set("Sec-WebSocket-Version", "13")
		return refuse(http.StatusUpgradeRequired, "Sec-WebSocket-Version must be 13")
	case err != nil || len(nonce) != 16 || len(r.Header.Values("Sec-WebSocket-Key")) > 1:
		return refuse(http.StatusBadRequest, "Sec-WebSocket-Key must be one value of 16 bytes in base64")
	}
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return refuse(http.StatusInternalServerError, "cannot take over the connection; a ResponseWriter that wraps another needs an Unwrap method: "+err.Error())
	}
	header.Set("Connection", "Upgrade")
	header.Set("Upgrade", "websocket")
	header.Set("Sec-WebSocket-Accept", wsAcceptKey(key))
	if slices.Contains(wsTokens(r.Header, "Sec-WebSocket-Protocol"), "mcp") {
		header.Set("Sec-WebSocket-Protocol", "mcp")
	}
	reply := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	header.Write(reply)
	reply.WriteString("\r\n")
	conn.SetDeadline(time.Now().Add(limits.WriteTimeout))
	if _, err := reply.WriteTo(conn); err != nil {
		conn.Close()
		return nil, fmt.Errorf("WebSocket handshake: %w", err)
	}
	conn.SetDeadline(time.Time{})
	c := newWSConn(conn, conn, false, limits)
	early, _ := buffered.Peek(buffered.Reader.Buffered()) // came with the handshake
	c.in.Reset(io.MultiReader(bytes.NewReader(bytes.Clone(early)), &c.stream))
	return c, nil
}

// wsDial makes an opening handshake (section 4.1) out of the GET request req,
// and sends it with do. The request's context bounds the handshake only.
func wsDial(req *http.Request, do func(*http.Request) (*http.Response, error), limits *Limits) (*wsConn, error) {
	var nonce [16]byte
	rand.Read(nonce[:])
	key := base64.StdEncoding.EncodeToString(nonce[:])
	var socket net.Conn
	req = req.Clone(httptrace.WithClientTrace(req.Context(), &httptrace.ClientTrace{
		GotConn: func(info httptrace.GotConnInfo) { socket = info.Conn },
	}))
	req.Header.Set("Connection", "Upgrade")
	req.Header.Set("Upgrade", "websocket")
	req.Header.Set("Sec-WebSocket-Version", "13")
	req.Header.Set("Sec-WebSocket-Key", key)
	req.Header.Set("Sec-WebSocket-Protocol", "mcp")
	resp, err := do(req)
	if err != nil {
		return nil, err
	}
	var why string
	stream, writable := resp.Body.(io.ReadWriteCloser)
	protocol := strings.Join(resp.Header.Values("Sec-WebSocket-Protocol"), ", ")
	switch {
	case resp.StatusCode != http.StatusSwitchingProtocols || !wsUpgrades(resp.Header):
		why = "the server answered " + resp.Status + " and did not switch to WebSocket"
	case resp.Header.Get("Sec-WebSocket-Accept") != wsAcceptKey(key):
		why = "the server's Sec-WebSocket-Accept does not fit the key"
	case protocol != "" && protocol != "mcp":
		why = fmt.Sprintf("the server chose the subprotocol %q, which was not offered", protocol)
	case resp.Header.Get("Sec-WebSocket-Extensions") != "":
		why = "the server chose an extension, and none was offered"
	case !writable:
		why = "the HTTP client's Transport returned a body that cannot be written to"
	default:
		return newWSConn(stream, cmp.Or[io.Closer](socket, stream), true, limits), nil
	}
	resp.Body.Close()
	return nil, errors.New("WebSocket handshake: " + why)
}

func wsAcceptKey(key string) string {
	sum := sha1.Sum([]byte(key + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"))
	return base64.StdEncoding.EncodeToString(sum[:])
}

func wsUpgrades(h http.Header) bool {
	has := func(name, token string) bool {
		return slices.ContainsFunc(wsTokens(h, name), func(t string) bool { return strings.EqualFold(t, token) })
	}
	return has("Connection", "upgrade") && has("Upgrade", "websocket")
}

func wsTokens(h http.Header, name string) []string {
	return strings.Fields(strings.ReplaceAll(strings.Join(h.Values(name), " "), ",", " "))
}

// ping probes the peer, or drops it after two unanswered pings. Any byte is an
// answer, and only time that Read spends waiting counts. A busy peer is pinged
// too, which tells it that its long message is being read.
func (c *wsConn) ping() {
	n := c.stream.silence.Load()
	if n > 2 {
		c.end(fmt.Errorf("WebSocket closed with code %d: no answer to two pings %v apart (Limits.KeepAlive)", wsAbnormal, c.limits.KeepAlive), nil)
		c.abort()
		return
	}
	if n > 0 {
		c.stream.silence.CompareAndSwap(n, n+1)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.queueLocked(wsPing, nil)
		c.timer.Reset(c.limits.KeepAlive)
	}
}

// queueLocked sends a control frame without waiting for the peer or for a
// message that is being written. Nothing follows a close frame.
func (c *wsConn) queueLocked(opcode byte, payload []byte) {
	if c.err != nil {
		return
	}
	if c.control == nil {
		c.flushers.Go(func() {
			c.writing <- struct{}{}
			defer func() { <-c.writing }()
			c.mu.Lock()
			frames := c.control
			c.control = nil
			c.mu.Unlock()
			c.stream.Write(frames) // Read reports a broken connection
		})
	} else if len(c.control) > 4096 {
		c.control = c.control[:0] // only the latest ping needs its pong (section 5.5.3)
	}
	frames, key := wsAppendHeader(c.control, opcode, len(payload), c.client)
	c.control = append(frames, payload...)
	wsMask(c.control[len(frames):], key)
}

// end starts to close the connection because of err, sending a close frame
// unless payload is nil. Only the first call counts; all return its err.
func (c *wsConn) end(err error, payload []byte) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		if payload != nil {
			c.queueLocked(wsClose, payload)
		}
		c.err = err
		c.timer.Stop()
		c.timer = time.AfterFunc(wsCloseTimeout, c.abort)
	}
	return c.err
}

// abort unblocks every read and write.
func (c *wsConn) abort() {
	c.socket.Close()
	c.stream.Close()
}

// fail ends the connection because of what the peer sent (section 7.1.7).
func (c *wsConn) fail(code uint16, reason string) error {
	return c.end(fmt.Errorf("WebSocket closed with code %d: the peer sent %s", code, reason), wsClosePayload(code, reason))
}

func wsClosePayload(code uint16, reason string) []byte {
	return append(binary.BigEndian.AppendUint16(nil, code), reason...)
}

// ended returns why the connection is ending, or nil.
func (c *wsConn) ended() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Close makes the closing handshake, giving up after wsCloseTimeout. It reads
// on to the peer's close frame, because closing a socket with unread data
// resets it, and the peer could then miss the reason.
func (c *wsConn) Close() error {
	c.end(io.EOF, wsClosePayload(wsNormal, ""))
	c.reading <- struct{}{}
	defer func() { <-c.reading }()
	for last := c.drained; ; {
		if _, err := io.CopyN(io.Discard, c.in, c.unread); err != nil || last {
			break
		}
		frame, err := c.readHeader()
		last = err != nil || frame.opcode == wsClose
	}
	c.drained = true
	c.unread = 0
	c.flushers.Wait()
	c.stream.Close()
	c.timer.Stop() // no longer replaced, now that err is set
	return nil
}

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
