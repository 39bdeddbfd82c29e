package mcp

// This file is the Client, the same over every transport and in both eras.
// client_call.go has its calls, and client_link.go is one of its connections.

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// A Transport opens connections to a server. Dial is called again to reconnect.
// Its context bounds the dialling only.
type Transport interface {
	Dial(context.Context) (Conn, error)
}

// A Client talks to one server, reconnecting when it must. Its methods may be
// called concurrently. Cancelling a call's context cancels it at the server.
type Client struct {
	transport Transport
	opts      ClientOptions
	limits    *Limits
	log       *slog.Logger
	identity  []byte       // an Implementation
	declared  []byte       // its capabilities in the stateless era
	hooks     *clientHooks // set by a proxy

	ctx    context.Context // ends, with the cause, when the client does
	cancel context.CancelCauseFunc
	tasks  taskGroup

	ordinary  receiver     // of what the server sends during a call
	callbacks taskQueue    // runs them all
	heard     atomic.Int64 // how many reports and records have been queued there
	answering atomic.Int32 // questions being answered, which stops the clocks
	answered  atomic.Int64 // when the last one was, in Unix nanoseconds
	level     atomic.Int32 // a slog.Level

	skipProbe bool // the server dies of server/discover; for dial alone

	onProgress callbackSet[Progress]
	onLog      callbackSet[LogRecord]

	mu          sync.Mutex
	link        *link         // the latest, perhaps dead
	dialErr     error         // why the last attempt to replace it failed
	dialled     chan struct{} // closed and replaced after each attempt
	roots       []Root
	toolHeaders map[string][]schemaHeader
	watches     map[string]*clientWatch // by URI; "" is that of the lists
}

// ClientOptions configure a [Client].
type ClientOptions struct {
	// Info is what the client calls itself.
	Info Implementation
	// Revision, if set, is the only one to speak. By default the client speaks
	// the newest that the server does.
	Revision string
	// Capabilities are declared besides those that follow from the next four
	// fields, and replace them by name: {"elicitation": {"form": {}, "url": {}}}
	// admits URL mode, and {"sampling": {"tools": {}}} tools.
	Capabilities Capabilities

	// Elicit puts a form to the user. Defaults fill what an accepted one lacks.
	// Like the other answering functions it may be called concurrently.
	Elicit func(context.Context, ElicitParams) (*ElicitResult, error)
	// Sample asks a model for the next message.
	Sample func(context.Context, SampleParams) (*SampleMessage, error)
	// Roots, if not nil, are the client's roots; see [Client.SetRoots].
	Roots []Root
	// RootsFunc, if set, is asked for the roots instead.
	RootsFunc func(context.Context) ([]Root, error)

	// Timeout fails a request that has gone so long without progress, not
	// counting time spent on the server's questions. The default is 5 minutes.
	Timeout time.Duration
	// MaxTimeout fails a request whatever its progress. The default is an hour.
	MaxTimeout time.Duration
	// Reconnect says how to replace a dead child or a lost connection. The
	// default is 10 retries; &Backoff{} is none.
	Reconnect *Backoff

	// Logger receives the client's own warnings. The default is slog.Default().
	Logger *slog.Logger
	Limits Limits
}

// ServerInfo is what a server said of itself, and the revision agreed with it.
type ServerInfo struct {
	Implementation
	Revision     string
	Capabilities Capabilities
	Instructions string
}

// Connect dials t and finds out which revision the server speaks. The context
// bounds the connecting only: the client lives until [Client.Close].
func Connect(ctx context.Context, t Transport, opts *ClientOptions) (*Client, error) {
	c, err := newClient(t, valueOf(opts))
	if err == nil {
		err = c.connect(ctx)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

func newClient(t Transport, o ClientOptions) (*Client, error) {
	if o.Revision != "" && !slices.Contains(revisions, o.Revision) {
		return nil, fmt.Errorf("mcp: ClientOptions.Revision is %q, which is not one of %v", o.Revision, revisions)
	}
	if err := cmp.Or(o.Capabilities.check("ClientOptions"), checkRoots("ClientOptions.Roots", o.Roots)); err != nil {
		return nil, fmt.Errorf("mcp: %w", err)
	}
	o.Info.Name, o.Info.Version = cmp.Or(o.Info.Name, "gomcp"), cmp.Or(o.Info.Version, "0")
	o.Timeout = positiveOr(o.Timeout, 5*time.Minute)
	o.MaxTimeout = positiveOr(o.MaxTimeout, max(time.Hour, o.Timeout))
	c := &Client{
		transport: t, opts: o, limits: o.Limits.withDefaults(), log: cmp.Or(o.Logger, slog.Default()),
		dialled: make(chan struct{}), roots: slices.Clone(o.Roots),
		toolHeaders: map[string][]schemaHeader{}, watches: map[string]*clientWatch{},
	}
	c.identity, _ = jsonMarshal(o.Info) // strings alone
	c.ctx, c.cancel = context.WithCancelCause(unasked(withLimits(context.Background(), c.limits)))
	c.declared = c.capabilities(RevisionStateless)
	c.ordinary = callbackReceiver{c}
	c.level.Store(int32(logOff))
	return c, nil
}

type unaskedKey struct{}

// unasked marks the context of what a client does of its own accord, such as
// reconnecting, for which a user is not to be pestered to sign in.
func unasked(ctx context.Context) context.Context { return context.WithValue(ctx, unaskedKey{}, true) }

func isUnasked(ctx context.Context) bool { return ctx.Value(unaskedKey{}) != nil }

// Close fails the calls in progress and ends the connection, and a child
// process with it, within a few seconds. It does not wait for callbacks.
func (c *Client) Close() error {
	c.cancel(ErrClosed)
	<-c.tasks.close()
	return nil
}

// Server describes the server as of the latest connection.
func (c *Client) Server() ServerInfo {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.link == nil {
		return ServerInfo{}
	}
	return c.link.info
}
