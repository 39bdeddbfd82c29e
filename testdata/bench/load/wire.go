package main

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"strconv"

	"github.com/mcp/mcp/testdata/bench/contract"
)

const maxReply = 8 << 20

// A conn carries JSON-RPC messages to a server and back.
type conn interface {
	// frame wraps a message for the wire. It is not called while measuring.
	frame(m message) []byte
	send(frames []byte) error
	// recv returns the next reply, which is valid until the next recv.
	recv() ([]byte, error)
	// pending reports whether more of the server's output has already arrived.
	pending() bool
	close()
}

// A pipeConn is the stdio transport.
type pipeConn struct {
	r, w *os.File
	in   *bufio.Reader
	long []byte
}

func newPipeConn(r, w *os.File) *pipeConn {
	return &pipeConn{r: r, w: w, in: bufio.NewReaderSize(r, 64<<10)}
}

func (c *pipeConn) frame(m message) []byte { return []byte(m.body + "\n") }
func (c *pipeConn) pending() bool          { return c.in.Buffered() > 0 }
func (c *pipeConn) close()                 { c.r.Close(); c.w.Close() }

func (c *pipeConn) send(frames []byte) error {
	_, err := c.w.Write(frames)
	return err
}

func (c *pipeConn) recv() ([]byte, error) {
	line, err := c.in.ReadSlice('\n')
	if err != bufio.ErrBufferFull {
		return line, err
	}
	c.long = append(c.long[:0], line...)
	for err == bufio.ErrBufferFull && len(c.long) < maxReply {
		line, err = c.in.ReadSlice('\n')
		c.long = append(c.long, line...)
	}
	return c.long, err
}

// An httpConn is the Streamable HTTP transport on one keep-alive connection.
type httpConn struct {
	tcp     net.Conn
	in      *bufio.Reader
	body    []byte
	session string
	status  int // of the last response
}

func dial(addr string) (*httpConn, error) {
	tcp, err := net.Dial("tcp", addr)
	if err != nil {
		return nil, err
	}
	return &httpConn{tcp: tcp, in: bufio.NewReaderSize(tcp, 16<<10)}, nil
}

func (c *httpConn) pending() bool { return false }
func (c *httpConn) close()        { c.tcp.Close() }

func (c *httpConn) frame(m message) []byte {
	b := fmt.Appendf(nil, "POST /mcp HTTP/1.1\r\nHost: %s\r\nContent-Type: application/json\r\n"+
		"Accept: application/json, text/event-stream\r\nContent-Length: %d\r\n", c.tcp.RemoteAddr(), len(m.body))
	header := func(name, value string) {
		if value != "" {
			b = fmt.Appendf(b, "%s: %s\r\n", name, value)
		}
	}
	header("MCP-Protocol-Version", m.era)
	header("Mcp-Session-Id", c.session)
	if m.era == contract.Stateless {
		header("Mcp-Method", m.method)
		header("Mcp-Name", m.tool)
	}
	return append(append(b, "\r\n"...), m.body...)
}

func (c *httpConn) send(frames []byte) error {
	_, err := c.tcp.Write(frames)
	return err
}

// recv returns the body of a response, or the last event's data if the body
// is an event stream. With a status other than 200 or 202 it returns both the
// body and an error.
func (c *httpConn) recv() ([]byte, error) {
	line, err := c.line()
	if err != nil {
		return nil, err
	}
	if len(line) < len("HTTP/1.1 200") {
		return nil, fmt.Errorf("bad status line %q", line)
	}
	c.status, _ = strconv.Atoi(string(line[9:12]))

	var length int
	var chunked, stream bool
	for {
		if line, err = c.line(); err != nil {
			return nil, err
		} else if len(line) == 0 {
			break
		}
		name, value, _ := bytes.Cut(line, []byte(":"))
		value = bytes.TrimSpace(value)
		is := func(s string) bool { return len(name) == len(s) && bytes.EqualFold(name, []byte(s)) }
		switch {
		case is("Content-Length"):
			length, _ = strconv.Atoi(string(value))
		case is("Transfer-Encoding"):
			chunked = true
		case is("Content-Type"):
			stream = bytes.HasPrefix(value, []byte("text/event-stream"))
		case is("Mcp-Session-Id") && c.session == "":
			c.session = string(value)
		}
	}

	c.body = c.body[:0]
	if chunked {
		err = c.readChunks()
	} else {
		err = c.read(length)
	}
	if err != nil {
		return nil, err
	}
	if c.status != 200 && c.status != 202 {
		return c.body, fmt.Errorf("HTTP %d: %.200s", c.status, c.body)
	}
	reply := c.body
	if stream {
		for line := range bytes.Lines(c.body) {
			if data, ok := bytes.CutPrefix(line, []byte("data:")); ok {
				reply = data
			}
		}
	}
	return reply, nil
}

func (c *httpConn) line() ([]byte, error) {
	line, err := c.in.ReadSlice('\n')
	return bytes.TrimSpace(line), err
}

// read appends n bytes to the body.
func (c *httpConn) read(n int) error {
	have := len(c.body)
	if n < 0 || n > maxReply-have {
		return errors.New("bad body length")
	}
	c.body = slices.Grow(c.body, n)[:have+n]
	_, err := io.ReadFull(c.in, c.body[have:])
	return err
}

func (c *httpConn) readChunks() error {
	for {
		line, err := c.line()
		if err != nil {
			return err
		}
		n, err := strconv.ParseInt(string(line), 16, 32)
		if err != nil {
			return err
		}
		if err := c.read(int(n)); err != nil {
			return err
		}
		if _, err := c.line(); err != nil || n == 0 {
			return err
		}
	}
}
