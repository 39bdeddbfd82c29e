package mcp

// This file is what handlers and middleware are made of: a request, a function
// that answers it, and the errors that dispatch tells apart.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"
)

// A Request is what middleware sees of a request. To change one, pass on a copy.
type Request struct {
	Method string // such as "tools/call"
	// Target is the name of the tool or prompt, or the URI of the resource, as
	// this server knows it, if the method has one. It decides where the request
	// goes, whatever Params say.
	Target string
	Params json.RawMessage

	scanned, scannedArgs []byte // Params as they came, and the arguments in them
}

// arguments returns the member of that name in r.Params.
func (r *Request) arguments() ([]byte, error) {
	params, err := r.params()
	if r.unchanged() {
		return r.scannedArgs, nil
	}
	return jsonGet(params, "arguments"), err
}

// params returns r.Params, checked again if middleware has replaced them.
func (r *Request) params() ([]byte, error) {
	if r.unchanged() {
		return r.scanned, nil
	}
	return jsonValue(r.Params)
}

func (r *Request) unchanged() bool {
	return len(r.Params) == len(r.scanned) && (len(r.Params) == 0 || &r.Params[0] == &r.scanned[0])
}

// A HandlerFunc answers a request with a value that encodes to the protocol's
// result. From the server's own entries that is a [*ToolResult], a
// [*ResourceResult] or a [*PromptResult]; what a proxy relays is a
// json.RawMessage.
type HandlerFunc func(context.Context, *Request) (any, error)

// Middleware wraps a handler. It runs again in each round of a call that asks
// questions, and must pass on [ErrInputRequired].
type Middleware func(next HandlerFunc) HandlerFunc

func chainOf(h HandlerFunc, mw []Middleware) HandlerFunc {
	for _, wrap := range slices.Backward(mw) {
		h = wrap(h)
	}
	return h
}

// Timeout returns middleware that fails a request after d and cancels its
// context, without waiting for a handler that ignores that. Time spent by the
// caller on questions does not count, and listening has no limit.
func Timeout(d time.Duration) Middleware {
	expired := fmt.Errorf("timed out after %v: %w", d, context.DeadlineExceeded)
	return func(next HandlerFunc) HandlerFunc {
		return func(ctx context.Context, req *Request) (any, error) {
			if req.Method == methodListen {
				return next(ctx, req)
			}
			ctx, cancel := context.WithTimeoutCause(ctx, d, expired)
			defer cancel()
			var result any
			done := make(chan error, 1)
			go func() {
				done <- protect(func() (err error) {
					result, err = next(ctx, req)
					return err
				})
			}()
			select {
			case err := <-done:
				if ctx.Err() == nil || !errors.Is(err, ctx.Err()) {
					return result, err
				}
			case <-ctx.Done():
			}
			return nil, context.Cause(ctx)
		}
	}
}

// ErrClosed is in the error from a [Server] that has been shut down, and from a
// [Client] that has been closed or has given up reconnecting.
var ErrClosed = errors.New("mcp: closed")

var errShuttingDown = &Error{Code: CodeInternalError, Message: "the server is shutting down"}

// An argumentError says why arguments do not fit. It may quote them.
type argumentError struct{ error }

func (e argumentError) Error() string { return "invalid arguments: " + e.error.Error() }

// A resultError says why a handler's result cannot be sent.
type resultError struct{ error }

func (e resultError) Error() string { return "invalid result: " + e.error.Error() }

var errNilResult = errors.New("the handler returned a nil pointer and no error")
