package mcp

// This file has the errors of a client, which say above all whether a request
// may have run.

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// ErrInterrupted is in the error from a call whose connection was lost or closed
// after it was sent. The call may have run, so the client does not send it again.
var ErrInterrupted = errors.New("mcp: the connection was lost before the reply")

// errNotSent is in the error for a request that the server cannot have run.
var errNotSent = errors.New("the request was not sent")

// contextError is the error of a context that has ended, with its cause.
func contextError(ctx context.Context) error {
	err, cause := ctx.Err(), context.Cause(ctx)
	if errors.Is(cause, err) || errors.Is(cause, context.DeadlineExceeded) || errors.Is(cause, ErrClosed) {
		return cause
	}
	return fmt.Errorf("%w: %w", err, cause)
}

var (
	errDial        = errors.New("mcp: connecting")
	errSessionLost = errors.New("the server no longer knows the session")
)

// An eraDoubt is a refusal of a stateless request such as a session-era server
// gives, so the next request should first find out what answers.
type eraDoubt struct{ error }

func (e eraDoubt) Unwrap() error { return e.error }

// remoteCode returns the code of the error that the server sent, or 0.
func remoteCode(err error) int {
	if e, ok := errorAs[remoteError](err); ok {
		return e.err.Code
	}
	return 0
}

// An HTTPError is a response with a status of failure. If its body is a
// JSON-RPC error, errors.As finds that as an [*Error] too.
type HTTPError struct {
	StatusCode int
	Header     http.Header
	Body       []byte // up to 64 KiB

	protocol error
}

// Error gives the status and what the server said.
func (e *HTTPError) Error() string {
	detail := clip(strings.TrimSpace(string(e.Body)))
	if e.protocol != nil {
		detail = e.protocol.Error()
	} else if to := e.Header.Get("Location"); to != "" {
		detail = "not following the redirect to " + clip(redactURL(to))
	}
	return strings.TrimSuffix(fmt.Sprintf("HTTP %d %s: %s", e.StatusCode, http.StatusText(e.StatusCode), detail), ": ")
}

// Unwrap returns the JSON-RPC error, if there is one.
func (e *HTTPError) Unwrap() error { return e.protocol }

// redactURL returns a URL without the parts that may be secret.
func redactURL(text string) string {
	u, err := url.Parse(text)
	if err != nil {
		return "an invalid URL"
	}
	return (&url.URL{Scheme: u.Scheme, Host: u.Host, Path: u.Path}).String()
}

// httpStatus returns the status of the response that err is about, or 0.
func httpStatus(err error) int {
	if e, ok := errorAs[*HTTPError](err); ok {
		return e.StatusCode
	}
	return 0
}

// An oauthFailure says why a request that the server refused was not repeated.
// Whatever its cause, that request has not run.
type oauthFailure struct{ cause error }

func (e oauthFailure) Error() string { return "oauth: " + e.cause.Error() }

func (e oauthFailure) Unwrap() error { return e.cause }
