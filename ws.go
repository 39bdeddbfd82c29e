package mcp

// This file is WebSocket (RFC 6455), as server or as client, with no extensions:
// opening, keeping alive and closing a connection. ws_frame.go has its frames.

import (
	"bufio"
	"bytes"
	"cmp"
	"crypto/rand"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptrace"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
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
