package mcp

// This file is the Server and its life: options, start and shutdown.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
)

// A Server offers tools, resources and prompts to any number of clients, over
// any transport and in any revision. Its methods may be called concurrently,
// and while it serves.
type Server struct {
	opts     ServerOptions
	limits   *Limits
	log      *slog.Logger
	pacer    logPacer
	budget   budget // for requests in progress
	replay   budget // for events that are kept for resuming
	identity []byte // an Implementation
	meta     []byte // the _meta of a stateless result
	sealer   sealer

	catalog  catalog
	hub      hub
	tasks    taskHome
	handlers handlerSet
	parked   parkingLot
	chain    atomic.Pointer[handlerChain]

	work        workGroup       // calls and connections
	cleanups    workGroup       // of sessions that have ended
	serving     context.Context // ends when Shutdown begins
	stopServing context.CancelFunc

	turn    chan struct{} // held to start or stop; guards stops
	stops   []func(context.Context) error
	started atomic.Bool

	mu         sync.Mutex
	middleware []Middleware
	starts     []func(context.Context) (func(context.Context) error, error) // those not yet run
	closers    []func()                                                     // transports' work at shutdown
}

// ServerOptions configure a [Server].
type ServerOptions struct {
	// Title, Description, WebsiteURL and Icons describe the server to people.
	Title, Description, WebsiteURL string
	Icons                          []Icon
	// Instructions tell a model how to use the server.
	Instructions string
	// Capabilities are declared besides those that follow from what the server
	// has: extensions, or "tools" for a server whose first tool comes later.
	// With {"tools": {"listChanged": false}}, changes to them are not announced.
	Capabilities Capabilities
	// Revisions are those that the server speaks. The default is all five.
	Revisions []string

	// Logger receives warnings at registration, and failures with their method,
	// target and session, never their arguments. The default is slog.Default().
	Logger *slog.Logger
	// Trace, if set, sees every message on every transport, refusals included:
	// one that was received before it is handled, and one that is sent just
	// before it is written. The session is "" where there is none. Trace is
	// called concurrently, with no lock held, and must not keep or change the
	// message, which may hold secrets and, if received, need not be JSON.
	Trace func(sent bool, session string, message []byte)
	// Guard, if set, decides what each caller may see and use.
	Guard Guard

	// StrictArguments turns off the lossless conversions, such as "42" to 42,
	// that make up for how models send arguments.
	StrictArguments bool
	// IgnoreUnknownArguments accepts keys that a struct has no field for.
	IgnoreUnknownArguments bool
	// PortableSchemas lists input schemas without the keywords that some hosts
	// refuse. They move into descriptions and are still enforced.
	PortableSchemas bool
	// ValidateResults checks each structured result against its output schema.
	ValidateResults bool

	// PageSize is the most entries in one page of a list. The default is 1,000.
	PageSize int
	// ListCache is the hint sent with lists.
	ListCache CacheHint
	// Tasks is where tasks are kept: see [Detach]. The default is memory, but
	// the tools of a mounted server that has a store use that. A store needs StateKeys.
	Tasks TaskStore
	// StateKeys protect tasks, and what travels through the client between rounds of
	// questions. The first key encrypts new state. Every key is tried when
	// decrypting, so keys can be rotated. Each needs at least 16 random bytes. The
	// default is one random key, which neither another replica nor a restarted
	// process has.
	StateKeys [][]byte
	Limits    Limits
}

// NewServer returns a server that offers nothing yet. A fault in opts is
// reported by [Server.Start] and by whatever serves.
func NewServer(name, version string, opts *ServerOptions) *Server {
	o := valueOf(opts)
	s := &Server{
		opts:   o,
		limits: o.Limits.withDefaults(),
		log:    cmp.Or(o.Logger, slog.Default()),
		turn:   make(chan struct{}, 1),
	}
	s.budget.limit = s.limits.MemoryBytes
	s.replay.limit = s.limits.MemoryBytes / 4
	s.serving, s.stopServing = context.WithCancel(context.Background())
	s.catalog = catalog{name: name, log: s.log, changed: s.hub.listChanged}
	s.identity = jsonOf(Implementation{name, version, o.Title, o.Description, o.WebsiteURL, o.Icons})
	s.meta = jsonSet(nil, metaServer, jsonOf(Implementation{Name: name, Version: version}))
	for kind := KindTool; kind <= KindResource; kind++ {
		if o.Capabilities.denies(kinds[kind].capability, "listChanged") {
			s.hub.muted |= kind.feature()
		}
	}
	s.sealer = newSealer(o.StateKeys)
	s.tasks = taskHome{store: o.Tasks, lasting: o.Tasks != nil, sealer: s.sealer, limits: s.limits, log: s.log}
	if o.Tasks == nil {
		s.tasks.store = newMemoryTaskStore()
	}
	s.opts.Revisions = slices.DeleteFunc(slices.Clone(revisions), func(r string) bool {
		return len(o.Revisions) > 0 && !slices.Contains(o.Revisions, r)
	})
	if err := o.check(); err != nil {
		s.Lifespan(func(context.Context) (func(context.Context) error, error) { return nil, err })
	}
	s.Use()
	return s
}

func (o *ServerOptions) check() error {
	for _, r := range o.Revisions {
		if !slices.Contains(revisions, r) {
			return fmt.Errorf("ServerOptions.Revisions has %q, which is not one of %v", r, revisions)
		}
	}
	if o.Tasks != nil && len(o.StateKeys) == 0 {
		return errors.New("ServerOptions.Tasks needs StateKeys, or no other process could read its records")
	}
	for i, key := range o.StateKeys {
		if len(key) < 16 {
			return fmt.Errorf("ServerOptions.StateKeys[%d] has %d bytes and needs at least 16", i, len(key))
		}
	}
	return o.Capabilities.check("ServerOptions")
}

// Use adds middleware around every request, the first outermost. Where the
// server is mounted, it wraps the requests for this server's entries.
func (s *Server) Use(mw ...Middleware) {
	s.mu.Lock()
	s.middleware = append(s.middleware, mw...)
	all := s.middleware
	s.mu.Unlock()

	// Wrapping is the program's code, so it runs unlocked. Of two calls at
	// once, the one with more middleware has the last word.
	chain := &handlerChain{chainOf(s.route, all), len(all)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if current := s.chain.Load(); current == nil || current.length < chain.length {
		s.chain.Store(chain)
	}
}

// A handlerChain is route within so many middleware.
type handlerChain struct {
	handle HandlerFunc
	length int
}

// Lifespan adds work to do before the first request, such as opening a database.
// Its context bounds the starting only. The stop function, which may be nil,
// runs in [Server.Shutdown] after the last call, in the reverse order of
// starting.
func (s *Server) Lifespan(start func(context.Context) (stop func(context.Context) error, err error)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.starts = append(s.starts, start)
	s.started.Store(false)
}

// Start checks the [ServerOptions] and runs the lifespans that have not yet run,
// those of mounted servers first. Serving calls it, so call it only to learn of
// a failure before the first HTTP request does. After a failure it goes on, when
// called again, from the lifespan that failed; Shutdown stops those that did start.
func (s *Server) Start(ctx context.Context) error {
	if s.started.Load() {
		return nil
	}
	if err := takeTurn(ctx, s.turn); err != nil {
		return err
	}
	defer func() { <-s.turn }()
	if s.serving.Err() != nil {
		return ErrClosed
	}
	for _, src := range s.catalog.sourceList() {
		if err := src.start(ctx); err != nil {
			return err
		}
	}
	for {
		s.mu.Lock()
		starts := s.starts
		s.started.Store(len(starts) == 0)
		s.mu.Unlock()
		if len(starts) == 0 {
			return nil
		}
		stop, err := starts[0](ctx)
		if err != nil {
			return fmt.Errorf("mcp: starting server %q: %w", s.catalog.name, err)
		}
		if stop != nil {
			s.stops = append(s.stops, stop)
		}
		s.mu.Lock()
		s.starts = s.starts[1:]
		s.mu.Unlock()
	}
}

// Shutdown refuses new requests, ends listening streams, and waits for running
// calls until ctx ends, when it cancels them and returns ctx's error. Either
// way it then closes every connection and session, stops the lifespans, and
// shuts down each mounted server that has no other parent.
//
// It does not close an http.Server: call it before that server's own Shutdown,
// which would wait for the streams for ever.
//
// Given the context of one of its own handlers, it cannot wait for that call. It
// then returns nil at once, and does the rest in the background.
func (s *Server) Shutdown(ctx context.Context) error {
	if inv := invocationFrom(ctx); inv != nil && s.work.has(inv.outermost()) {
		s.shutdownInBackground(ctx)
		return nil
	}
	var closing sync.WaitGroup
	defer closing.Wait()
	return s.shutdown(ctx, &closing)
}

// shutdownInBackground keeps the deadline of ctx, which itself ends with its call.
func (s *Server) shutdownInBackground(ctx context.Context) {
	deadline, hasDeadline := ctx.Deadline()
	s.stopAdmitting()
	go func() {
		ctx := context.Background()
		if hasDeadline {
			var cancel context.CancelFunc
			ctx, cancel = context.WithDeadline(ctx, deadline)
			defer cancel()
		}
		if err := s.Shutdown(ctx); err != nil {
			s.log.Warn("shutdown failed", "error", err)
		}
	}()
}

// stopAdmitting returns a channel that is closed when the last work has ended.
func (s *Server) stopAdmitting() (idle <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	idle = s.work.close()
	s.stopServing()
	s.started.Store(false)
	s.parked.cancelStateless(errShuttingDown)
	return idle
}

// shutdown leaves to closing what may go on beside the rest, so that the waits
// for upstreams do not add up.
func (s *Server) shutdown(ctx context.Context, closing *sync.WaitGroup) error {
	var errs []error
	if !await(ctx, s.stopAdmitting()) {
		s.work.abort(errShuttingDown)
		errs = append(errs, ctx.Err())
	}
	s.mu.Lock()
	closers := s.closers
	s.closers = nil
	s.mu.Unlock()
	for _, closer := range closers {
		closer()
	}
	s.hub.stop()
	await(ctx, s.cleanups.close())

	if err := takeTurn(ctx, s.turn); err != nil {
		return err
	}
	defer func() { <-s.turn }()
	for _, stop := range slices.Backward(s.stops) {
		errs = append(errs, stop(ctx))
	}
	s.stops = nil
	for _, src := range slices.Backward(s.catalog.sourceList()) {
		errs = append(errs, src.stop(ctx, closing))
	}
	return errors.Join(errs...)
}

// atShutdown has fn run once the last call has ended.
func (s *Server) atShutdown(fn func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closers = append(s.closers, fn)
}

// logPaced logs what a peer can make happen at will.
func (s *Server) logPaced(level slog.Level, msg string, args ...any) {
	s.pacer.log(context.Background(), s.log, logKind{level, msg}, refusalBurst, args...)
}
