package mcp

// This file frames messages as lines, and serves standard input and output.
// stdio_child.go is the client's side.

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"time"
)

// ServeStdio serves the client on standard input and output as [Server.Serve]
// does. Since a server on stdio lives as long as its client, it then calls
// [Server.Shutdown], with ten seconds to do it in. Nothing else in the program
// may write to standard output.
func (s *Server) ServeStdio(ctx context.Context) error {
	defer surviveBrokenPipes()()
	in, restore := polledStdin()
	err := s.Serve(ctx, LineConn(in, os.Stdout))
	restore()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	if stopErr := s.Shutdown(ctx); stopErr != nil {
		return errors.Join(err, stopErr)
	}
	return err
}

// LineConn returns a connection with one message to a line, as on stdio, for
// use over pipes and sockets. Closing it closes r and w if they can be closed.
func LineConn(r io.Reader, w io.Writer) Conn { return newLineConn(r, w) }

type lineConn struct {
	r     io.Reader
	w     io.Writer
	lines *bufio.Reader
}

func newLineConn(r io.Reader, w io.Writer) *lineConn {
	return &lineConn{r: r, w: w, lines: bufio.NewReaderSize(r, 64<<10)}
}

// Read returns the next line that is not blank. One past the limit is skipped,
// and gives an *outline.
func (c *lineConn) Read(ctx context.Context) ([]byte, error) {
	for {
		line, err := c.lines.ReadSlice('\n')
		if err == bufio.ErrBufferFull {
			line, err = c.readLong(line, limitsFrom(ctx).MessageBytes)
		} else {
			line = bytes.Clone(line)
		}
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, utf8BOM)); len(line) > 0 && (err == nil || err == io.EOF) {
			return line, nil
		}
		if err != nil {
			return nil, err
		}
	}
}

func (c *lineConn) readLong(chunk []byte, limit int) ([]byte, error) {
	held := newBuffer()
	defer held.free()
	var skipped *outline
	for err := bufio.ErrBufferFull; ; chunk, err = c.lines.ReadSlice('\n') {
		if skipped == nil && len(held.b)+len(chunk)-len("\uFEFF\r\n") > limit {
			skipped, held.b = outlineOf(held.b), nil
		}
		if skipped != nil {
			skipped.write(chunk)
		} else {
			held.b = append(held.b, chunk...)
		}
		switch {
		case err == bufio.ErrBufferFull:
		case skipped != nil && (err == nil || err == io.EOF):
			return nil, skipped
		default:
			return bytes.Clone(held.b), err
		}
	}
}

func (c *lineConn) Write(ctx context.Context, msg []byte) error {
	return c.writeLines(ctx, append(appendOneLine(nil, msg), '\n'))
}

func (c *lineConn) writeLines(_ context.Context, lines []byte) error {
	_, err := c.w.Write(lines)
	return err
}

func (c *lineConn) Close() (err error) {
	if w, ok := c.w.(io.Closer); ok {
		err = w.Close()
	}
	if r, ok := c.r.(io.Closer); ok {
		_ = r.Close() // it may be w, and closing it loses nothing
	}
	return err
}
