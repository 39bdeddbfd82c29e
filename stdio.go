package mcp

// This file frames messages as lines, and serves standard input and output.
// stdio_child.go is the other end: it runs a server as a child process.

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"os"
	"sync"
	"time"
)

// ServeStdio serves the client on standard input and output as [Server.Serve]
// does. Since a server on stdio lives as long as its client, it then calls
// [Server.Shutdown], with ten seconds to do it in. Nothing else in the program
// may write to standard output.
func (s *Server) ServeStdio(ctx context.Context) error {
	restoreSignals := surviveBrokenPipes()
	defer restoreSignals()
	in, restoreStdin := polledStdin()
	conn := newLineConn(in, os.Stdout)
	cs := s.newConnServer(ctx, conn, origin{transport: TransportStdio})
	cs.hasNext = conn.hasShortMessage
	err := cs.serve(ctx)
	restoreStdin()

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
	return &lineConn{r: r, w: w, lines: bufio.NewReaderSize(r, ioChunk)}
}

// Read returns the next line that is not blank. One that is past the limit, or
// that the server has no room for, is skipped and gives an *outline.
func (c *lineConn) Read(ctx context.Context) ([]byte, error) {
	for {
		line, err := c.lines.ReadSlice('\n')
		if err == bufio.ErrBufferFull {
			line, err = c.readLong(ctx, line)
		} else {
			line = bytes.Clone(line)
		}
		line = bytes.TrimSpace(bytes.TrimPrefix(line, utf8BOM))

		// The last line need not end in a line break.
		whole := err == nil || err == io.EOF
		if whole && len(line) > 0 {
			return line, nil
		}
		if err != nil {
			return nil, err
		}
		_ = reportReading(ctx, 0) // a blank line may be long too
	}
}

// hasShortMessage reports whether Read would return a short message at once.
func (c *lineConn) hasShortMessage() bool {
	next, _ := c.lines.Peek(min(c.lines.Buffered(), 2<<10))
	return jsonIs(next, '{') && bytes.IndexByte(next, '\n') >= 0
}

// lineChunks holds room for the parts of long lines. Fresh memory costs more than
// filling it does.
var lineChunks = sync.Pool{New: func() any { return new([ioChunk]byte) }}

// readLong reads on from a chunk that filled the buffer. It joins the chunks at
// the end, so that a line costs twice its size, and keeps nothing afterwards.
func (c *lineConn) readLong(ctx context.Context, chunk []byte) ([]byte, error) {
	limit := limitsFrom(ctx).MessageBytes
	var chunks [][]byte
	size := -len("\uFEFF\r\n") // these do not count towards the limit
	err := bufio.ErrBufferFull
	for {
		room := lineChunks.Get().(*[ioChunk]byte)
		defer lineChunks.Put(room)
		chunks = append(chunks, append(room[:0], chunk...))
		size += len(chunk)
		if size > limit {
			_ = reportReading(ctx, 0) // giving up cannot fail
			return nil, c.skipLine(new(outline), chunks, err)
		}
		if busy := reportReading(ctx, 2*size); busy != nil {
			return nil, c.skipLine(&outline{busy: busy}, chunks, err)
		}
		if err != bufio.ErrBufferFull {
			return bytes.Join(chunks, nil), err
		}
		chunk, err = c.lines.ReadSlice('\n')
	}
}

// skipLine discards the rest of a line, and returns its outline. The last of the
// chunks that have been read came with err.
func (c *lineConn) skipLine(skipped *outline, chunks [][]byte, err error) error {
	for _, chunk := range chunks {
		skipped.write(chunk)
	}
	for err == bufio.ErrBufferFull {
		var chunk []byte
		chunk, err = c.lines.ReadSlice('\n')
		skipped.write(chunk)
	}
	if err != nil && err != io.EOF {
		return err
	}
	return skipped
}

func (c *lineConn) Write(ctx context.Context, msg []byte) error {
	return c.writeLines(ctx, asLine(msg))
}

func (c *lineConn) writeLines(ctx context.Context, lines []byte) error {
	for len(lines) > ioChunk {
		if _, err := c.w.Write(lines[:ioChunk]); err != nil {
			return err
		}
		lines = lines[ioChunk:]
		reportWriting(ctx)
	}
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

// asLine returns a copy of a message that has one line break, at its end.
func asLine(msg []byte) []byte {
	line := make([]byte, 0, len(msg)+1)
	return append(appendOneLine(line, msg), '\n')
}
