package mcp

// This file turns what a handler returned, a value or an error, into a reply,
// and logs failures.

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
)

func (c *call) appendReply(dst []byte, result any) ([]byte, error) {
	start := len(dst)
	dst = append(appendMessageStart(dst, c.id), `,"result":`...)
	frame := resultFrame{revision: c.revision, method: c.req.Method, server: c.server.meta, private: c.private.Load(), wrap: c.wrap.Load()}
	if c.req.Method == methodDiscover {
		frame.server = jsonSet(nil, metaServer, c.server.identity)
	}
	if p, ok := result.(*page); ok {
		frame.ttl, frame.scope = p.hint.wire()
		frame.meta = p.meta
		dst = frame.close(p.appendFields(dst))
	} else if r, ok := result.(*ToolResult); ok && frame.keeps(r) {
		var err error
		if dst, frame.meta, err = r.appendFields(dst); err != nil {
			return nil, resultError{err}
		}
		dst = frame.close(dst)
	} else {
		scratch := newBuffer()
		defer scratch.free()
		encoded, err := encodeResult(scratch, result)
		if err != nil {
			return nil, resultError{err}
		}
		dst = frame.appendResult(dst, encoded)
	}
	if dst = append(dst, '}'); len(dst)-start > c.server.limits.MessageBytes {
		return nil, resultError{c.server.limits.tooLarge()}
	}
	return dst, nil
}

// encodeResult returns what a HandlerFunc returned as a JSON object, which may
// be in scratch.
func encodeResult(scratch *buffer, result any) (encoded []byte, err error) {
	switch r := result.(type) {
	case nil:
		return []byte("{}"), nil
	case ToolResult:
		return encodeResult(scratch, &r)
	case *ToolResult:
		fields, meta, err := r.appendFields(scratch.b)
		scratch.b = append(jsonAppendMember(fields, "_meta", meta), '}')
		return scratch.b, err
	case json.RawMessage:
		encoded, err = jsonValue(r)
	default:
		encoded, err = jsonMarshal(r)
	}
	if err == nil && !jsonIs(encoded, '{') {
		err = fmt.Errorf("a %T is not a JSON object", result)
	}
	return encoded, err
}

// failure logs a handler's error and returns the protocol error that it
// becomes, or nil if it becomes a tool's error result.
func (c *call) failure(err error) *Error {
	if missing, ok := errorAs[capabilityError](err); ok {
		c.logFailure(slog.LevelDebug, "request failed", "error", missing)
		return missing.protocolError()
	}
	if e, ok := ownError(err); ok {
		level := slog.LevelDebug
		if e.Code == CodeInternalError {
			level = slog.LevelWarn
		}
		c.logFailure(level, "request failed", "code", e.Code) // the text may quote the request
		return e
	}
	if p, ok := errorAs[*panicError](err); ok {
		c.logFailure(slog.LevelError, "handler panicked", "panic", p.value, "stack", string(p.stack))
		return rpcErrorf(CodeInternalError, "internal error")
	}
	code := CodeInternalError
	if scope, ok := errorAs[*ScopeError](err); ok {
		c.logFailure(slog.LevelInfo, "request refused", "error", scope)
		return rpcErrorf(codeInvalidRequest, "%v", scope)
	} else if _, ok := errorAs[argumentError](err); ok {
		c.logFailure(slog.LevelInfo, "request failed", "error", "invalid arguments")
		code = CodeInvalidParams
	} else if c.req.Method == methodRead && (errors.Is(err, fs.ErrNotExist) || errors.Is(err, errNilResult)) {
		return c.failure(errUnknown(KindResource, c.req.Target))
	} else if c.Err() != nil || errors.Is(err, ErrDeclined) || errors.Is(err, ErrCancelled) {
		c.logFailure(slog.LevelDebug, "request abandoned", "error", err)
	} else {
		c.logFailure(slog.LevelWarn, "request failed", "error", err)
	}
	if c.req.Method == methodCall {
		return nil
	}
	return &Error{Code: code, Message: err.Error()}
}

// ownError finds an Error that was made here and not received from a peer.
func ownError(err error) (*Error, bool) {
	e, ok := errorAs[*Error](err)
	remote, _ := errorAs[remoteError](err)
	return e, ok && e != nil && e != remote.err
}

func (c *call) logFailure(level slog.Level, msg string, args ...any) {
	c.server.log.Log(c.origin.ctx, level, msg, append([]any{"method", clip(c.req.Method), "target", clip(c.req.Target), "session", c.sessionID()}, args...)...)
}

// refusal returns the reply to a call that was not admitted.
func (c *call) refusal(err *Error) []byte {
	c.logFailure(slog.LevelDebug, "request refused", "code", err.Code)
	return appendError(nil, c.id, err)
}
