package mcp

// This file is what a program can put around a client's requests: options for
// one call, middleware, a trace, and the checking of results.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"
)

// CallOptions apply to one request of a [Client]; see [WithCallOptions].
type CallOptions struct {
	// Meta is a JSON object whose members are added to the request's _meta.
	Meta json.RawMessage
	// Header is added to the HTTP requests of the call. Only Streamable HTTP
	// has those, and on any other transport the call fails.
	Header http.Header
	// Timeout takes the place of [ClientOptions.Timeout]. To bound the call
	// whatever its progress, give its context a deadline.
	Timeout time.Duration
	// OnProgress gets the call's reports, as a function given to [Client.OnProgress] does.
	OnProgress func(Progress)
	// OnTask gets the id of the task, if the server makes the call one. Keep it to
	// use [AwaitTask] after a restart.
	OnTask func(id string)
}

type callOptionsKey struct{}

// WithCallOptions returns a context whose calls, reads, prompts and lists have
// the options. They do not pass on to what a callback does with its context.
func WithCallOptions(ctx context.Context, opts *CallOptions) context.Context {
	return context.WithValue(ctx, callOptionsKey{}, opts)
}

// Under credentialsKey a context has a func() http.Header, which adds to the
// requests of one call or, in the context of Dial, of one connection.
type credentialsKey struct{}

// withoutCallOptions returns the context for the program's functions, which may
// use it to call another server.
func withoutCallOptions(ctx context.Context) context.Context {
	if ctx.Value(callOptionsKey{}) == nil {
		return ctx
	}
	return context.WithValue(context.WithValue(ctx, callOptionsKey{}, nil), credentialsKey{}, nil)
}

// do passes a request through the options in ctx and the client's middleware.
func (c *Client) do(ctx context.Context, o *outgoing) ([]byte, error) {
	if opts, _ := ctx.Value(callOptionsKey{}).(*CallOptions); opts != nil {
		meta, err := encodeObject("CallOptions.Meta", opts.Meta)
		if err != nil {
			return nil, err
		}
		o.meta = jsonMerge(o.meta, meta)
		o.options = opts
	}
	if len(c.opts.Middleware) == 0 {
		return c.send(ctx, o)
	}

	key := methodNamed(o.method).key
	req := &Request{Method: o.method, Params: jsonSet(o.params, "_meta", o.meta)}
	if key != "" {
		req.Target = jsonString(jsonGet(o.params, key))
	}
	result, err := chainOf(func(ctx context.Context, req *Request) (any, error) {
		next, err := newOutgoing(req.Method, req.Params)
		if err != nil {
			return nil, err
		}
		if key := methodNamed(req.Method).key; key != "" {
			next.params = jsonSet(next.params, key, jsonQuote(req.Target))
		}
		next.options = o.options
		next.awaits = o.awaits
		result, err := c.send(WithCallOptions(ctx, o.options), next)
		return json.RawMessage(result), err
	}, c.opts.Middleware)(ctx, req)
	if err != nil {
		return nil, err
	}
	return encodeResult(new(buffer), result)
}

// newOutgoing returns a request whose parameters may have a _meta.
func newOutgoing(method string, params any) (*outgoing, error) {
	encoded, err := encodeObject("params", params)
	if err != nil {
		return nil, err
	}
	o := &outgoing{method: method, params: encoded, meta: jsonGet(encoded, "_meta")}
	if o.meta != nil {
		o.params = jsonSet(encoded, "_meta", nil)
	}
	return o, nil
}

// trace shows a message to ClientOptions.Trace.
func (c *Client) trace(sent bool, message []byte) {
	if c.opts.Trace != nil && len(message) > 0 {
		c.logPanic("Trace", func() { c.opts.Trace(sent, "", message) })
	}
}

// checkResult holds a tool's structured result to the tool's output schema.
func (c *Client) checkResult(ctx context.Context, tool string, structured []byte) error {
	c.mu.Lock()
	output, known := c.outputs[tool]
	c.mu.Unlock()
	if known && checkOutput(output, structured) == nil {
		return nil
	}

	// The tool is new to the client, or may have changed.
	output = nil
	for def, err := range c.list(withoutCallOptions(ctx), KindTool, nil, nil) {
		if err != nil {
			return fmt.Errorf("mcp: finding the output schema of tool %q: %w", tool, err)
		}
		if jsonString(jsonGet(def, "name")) != tool {
			continue
		}
		if schema := jsonGet(def, "outputSchema"); !jsonAbsent(schema) {
			if output, err = compileSchema(schema); err != nil {
				return fmt.Errorf("mcp: the output schema of tool %q: %w", tool, err)
			}
		}
		break
	}
	c.mu.Lock()
	c.outputs[tool] = output
	c.mu.Unlock()
	if err := checkOutput(output, structured); err != nil {
		return fmt.Errorf("mcp: the result of tool %q does not fit its output schema: %w", tool, err)
	}
	return nil
}

// checkOutput holds a structured result to a schema. Either may be nil.
func checkOutput(output *schema, structured []byte) error {
	switch {
	case output == nil:
		return nil
	case structured == nil:
		return errors.New("there is an output schema and no structured content")
	}
	return output.validate(structured)
}
