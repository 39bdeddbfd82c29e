package mcp

// This file is a proxy: a server whose one source is an upstream, and which declares
// to each side no more than the other has. compose_list.go copies its lists,
// compose_pool.go holds its connections and compose_relay.go forwards requests.

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// ProxyOptions configure [Proxy].
type ProxyOptions struct {
	// Name names the upstream in errors and logs, and is the server's own name.
	// The default is the command, or the URL without its secrets.
	Name string
	// Optional lets Proxy succeed without the upstream, once the first attempt
	// has failed or the context has ended. The entries come when it is up.
	Optional bool

	// PerCaller gives each caller a connection, or child process, of its own,
	// besides the one that lists. A caller is a principal (but see
	// [Principal.Shared]), else a session or connection, else a single call. It
	// keeps an upstream's state apart, and makes all that comes over the
	// connection that caller's: questions, logs and the tools that a call unlocks.
	PerCaller bool
	// MaxConnections bounds those made for callers, which count until they have
	// closed. Past it whoever holds the most gives up one, an idle one if it can,
	// or else the call fails. The default is 64.
	MaxConnections int
	// IdleTimeout closes a caller's own connection. The default is 10 minutes.
	IdleTimeout time.Duration

	// PassTasks hands the upstream's tasks on to callers even through middleware,
	// which then sees a task's handle and its polls, and not the call's result.
	// By default a call that has passed middleware waits for its result.
	PassTasks bool

	// Credentials, if set, returns headers to add for the caller in ctx, or for
	// the proxy's own listing if the [Binding] is empty. No header of the
	// caller's goes upstream otherwise, and its Authorization is refused even
	// here. An upstream session, WebSocket or subscription serves one principal
	// or, among callers who have none, those with the same headers. A child
	// process cannot take credentials.
	Credentials func(ctx context.Context) (http.Header, error)

	// Client configures the connections. By default they are redialled without
	// limit. Its answering functions and roots are not used: questions go to callers.
	Client ClientOptions
	// Server configures the server that Proxy returns.
	Server ServerOptions
}

// Proxy connects to a server, its upstream, and returns one that stands for it,
// to serve or to mount, until [Server.Shutdown] closes the connection. The
// context bounds the connecting only.
//
// Definitions, arguments and results pass as raw JSON, changed only where the
// two sides' revisions differ. Lists are kept and follow the upstream's changes,
// so a call costs one round trip. Progress, logs, cancellation, subscriptions,
// _meta, error codes, questions and tasks are relayed, between any two
// revisions. Served on its own, or as the only source with no prefix, filter or
// guard, a proxy forwards even names that it has not listed.
//
// A question or a log record goes only to the caller whose call raised it. If
// the upstream's transport does not say which that is, and several callers may
// be meant, it is refused or dropped; see [ProxyOptions.PerCaller].
func Proxy(ctx context.Context, t Transport, opts *ProxyOptions) (*Server, error) {
	o := valueOf(opts)
	if name, ok := t.(fmt.Stringer); ok && o.Name == "" {
		o.Name = name.String()
	}
	o.Name = cmp.Or(o.Name, "upstream")
	if _, child := t.(*StdioTransport); child && o.Credentials != nil {
		return nil, fmt.Errorf("mcp: upstream %q: a child process takes no headers (ProxyOptions.Credentials)", o.Name)
	}
	o.Client.Logger = cmp.Or(o.Client.Logger, o.Server.Logger, slog.Default()).With("upstream", o.Name)
	o.Client.Reconnect = cmp.Or(o.Client.Reconnect, &Backoff{Retries: -1})
	o.Client.Elicit, o.Client.Sample, o.Client.Roots, o.Client.RootsFunc = nil, nil, nil, nil
	o.Client.Middleware = nil
	up := &upstream{
		server:    NewServer(o.Name, "0", &o.Server),
		transport: t,
		opts:      o,
		id:        rand.Text(),
		owner:     fmt.Sprintf("upstream %q", o.Name),
		stale:     make(chan struct{}, 1),
		tried:     make(chan struct{}),
		channels:  map[channelKey]*channel{},
		guests:    map[*session]*guest{},
		visits:    map[visit]*guest{},
		places:    make(chan struct{}, positiveOr(o.MaxConnections, 64)),
	}
	up.ctx, up.cancel = context.WithCancel(context.Background())
	up.down = up.unavailable()
	if err := up.open(ctx); err != nil {
		up.close()
		return nil, fmt.Errorf("mcp: upstream %q: %w", o.Name, err)
	}
	up.server.catalog.setSource(up, true)
	return up.server, nil
}

type upstream struct {
	server     *Server
	transport  Transport
	opts       ProxyOptions
	id         string // in the _meta of what it forwards, to catch loops
	owner      string // of its entries
	ctx        context.Context
	cancel     context.CancelFunc
	goroutines workGroup
	places     chan struct{} // holds one for each connection but the main one, until it has closed
	links      linkLedger
	loneCalls  atomic.Uint64 // see callerName

	main    *channel      // lists, and is shared by callers where it can be
	connect func()        // starts main, which must have its credentials by then
	stale   chan struct{} // asks for the lists to be read again
	tried   chan struct{} // closed after the first reading, with initial set to its error
	initial error

	// For follow alone.
	watching bool              // the upstream has agreed to announce changes
	failed   [len(kinds)]error // why each list could not be read last time

	updates serialQueue      // runs updateCatalog
	shown   map[slot]*listed // what that has put into the catalog

	mu       sync.Mutex
	down     error    // for callers: the cause is in the log
	behind   []string // the ids of the proxies that the upstream stands for
	channels map[channelKey]*channel
	leaving  []*channel // dropped and perhaps not yet closed, oldest first
	guests   map[*session]*guest
	visits   map[visit]*guest // who was sent to each URL
	apps     map[string]bool  // the ui:// addresses in its tools' definitions
}

func (up *upstream) unavailable() error {
	return fmt.Errorf("upstream %q is unavailable", up.opts.Name)
}

func (up *upstream) open(ctx context.Context) (err error) {
	if up.main, err = up.newChannel(channelKey{}, up.markStale); err != nil {
		return err
	}
	up.connect = sync.OnceFunc(up.main.client.connectInBackground)
	if err := up.authorize(ctx); err != nil {
		if !up.opts.Optional {
			return err
		}
		up.main.client.publish(nil, err) // so that calls fail at once
	}
	up.goroutines.spawn(up.follow)
	tried := await(ctx, up.tried)
	switch {
	case up.opts.Optional && !tried:
		up.opts.Client.Logger.Warn("upstream is not up yet", "error", contextError(ctx))
		return nil
	case up.opts.Optional:
		return nil
	case !tried:
		return contextError(ctx)
	}
	return up.initial
}

func isLoopError(err error) bool {
	e, ok := errorAs[*Error](err)
	return ok && e.Message == errLoop.Message
}

// entry returns one that forwards. Its definition may be nil.
func (up *upstream) entry(kind Kind, key string, def []byte, taskOnly bool) *entry {
	e := &entry{kind: kind, key: key, def: def, owner: up.owner}
	tool := toolTraits{wraps: wrapsResult(jsonGet(def, "outputSchema")), taskOnly: taskOnly}
	closed := isClosedSchema(jsonGet(def, "inputSchema")) && !up.opts.Server.StrictArguments
	e.handle = func(ctx context.Context, req *Request) (any, error) {
		if closed {
			req = withoutHostKeys(req, def)
		}
		return up.forward(ctx, req, tool)
	}
	return e
}

// metaVia is the key in _meta that catches a ring of gateways. In a request it
// has the ids of the proxies passed so far, and in a list those that lie behind.
const metaVia = "gomcp/via"

var errLoop = &Error{Code: codeInvalidRequest, Message: "the gateway proxies itself: this request has come round to it again"}

// withVia returns meta with ids added to those under metaVia.
func withVia(meta []byte, ids ...string) []byte {
	via := append(make([]byte, 0, 64), '[')
	for id := range jsonElements(jsonGet(meta, metaVia)) {
		via = append(jsonAppendComma(via), id...)
	}
	for _, id := range ids {
		via = jsonAppendString(jsonAppendComma(via), id)
	}
	return jsonSet(meta, metaVia, append(via, ']'))
}

// maxBehind bounds the proxies that an upstream may say it stands for. Each is
// compared with the ids in a request, and passed on in lists.
const maxBehind = 256

func viaOf(meta []byte) (ids []string) {
	for id := range jsonElements(jsonGet(meta, metaVia)) {
		if len(ids) == maxBehind {
			break
		}
		ids = append(ids, clip(jsonString(id)))
	}
	return ids
}

// checkLoop fails a request that has already passed one of the proxies.
func checkLoop(meta []byte, proxies ...string) error {
	for _, id := range viaOf(meta) {
		if slices.Contains(proxies, id) {
			return errLoop
		}
	}
	return nil
}

// vetList tells a proxy that asks for a list what lies behind this one. Lists
// are kept, so no request for one would go round a ring by itself.
func (up *upstream) vetList(requestMeta, resultMeta []byte) ([]byte, error) {
	if jsonGet(requestMeta, metaVia) == nil {
		return resultMeta, nil
	}
	up.mu.Lock()
	proxies := append([]string{up.id}, up.behind...)
	up.mu.Unlock()
	return withVia(resultMeta, proxies...), checkLoop(requestMeta, proxies...)
}

func (up *upstream) status() sourceStatus {
	info := up.main.client.Server()
	up.mu.Lock()
	status := sourceStatus{down: up.down}
	up.mu.Unlock()
	status.offers = declaredLists(info.Capabilities)
	if info.Capabilities.Has("completions") {
		status.offers |= featureCompletion
	}
	status.extensions = relayedExtensions(info.Capabilities["extensions"])
	status.noUpdates = !info.Capabilities.Has("resources", "subscribe")
	if info.Revision == "" { // never reached, so it may have anything
		status.offers = featureAll
		status.noUpdates = false
	}
	return status
}

// guidance is the upstream's instructions, unless the proxy has its own.
func (up *upstream) guidance(func(*entry) bool) []guidance {
	text := up.main.client.Server().Instructions
	if text == "" || up.opts.Server.Instructions != "" {
		return nil
	}
	return []guidance{{text: text}}
}

func (up *upstream) start(context.Context) error { return nil }

func (up *upstream) stop(_ context.Context, closing *sync.WaitGroup) error {
	closing.Go(up.close)
	return nil
}

func (up *upstream) close() {
	up.cancel()
	for _, ch := range up.allChannels() {
		if ch != nil {
			up.goroutines.spawn(ch.close)
		}
	}
	<-up.goroutines.close()
}

// allCapabilities are declared by a connection whose callers are not known yet.
// That includes the one that lists, and servers list the tools of an MCP App, or
// those that ask questions, only to a client that could use them.
var allCapabilities = []byte(`{"roots":{"listChanged":true},"sampling":{"tools":{},"context":{}},"elicitation":{"form":{},"url":{}},` +
	`"extensions":{"io.modelcontextprotocol/ui":{"mimeTypes":["text/html;profile=mcp-app"]}}}`)

// relayable returns the part of a caller's capabilities that a proxy relays, spelt
// the same for all who have it: what it has of allCapabilities, and any extension.
func relayable(capabilities []byte) []byte {
	out := append(make([]byte, 0, 128), '{')
	for name, settings := range jsonMembers(allCapabilities) {
		declared := jsonGet(capabilities, string(name))
		if !declares(declared) {
			continue
		}
		if string(name) == "extensions" {
			out = jsonAppendMember(out, name, relayedExtensions(declared))
			continue
		}
		out = append(jsonAppendKey(out, name), '{')
		for setting, value := range jsonMembers(settings) {
			// An empty object means forms too, and older Java servers take nothing else.
			implied := string(setting) == "form" && !declares(declared, "url")
			if declares(declared, string(setting)) && !implied {
				out = jsonAppendMember(out, setting, value)
			}
		}
		out = append(out, '}')
	}
	return append(out, '}')
}

// maxExtensionBytes bounds the extensions that a proxy keeps for either side.
const maxExtensionBytes = 16 << 10

// relayedExtensions returns those of one side's extensions that the other is
// told of, or nil.
func relayedExtensions(extensions []byte) []byte {
	out := []byte("{")
	for name, settings := range jsonMembers(extensions) {
		fits := len(out)+len(name)+len(settings) <= maxExtensionBytes
		if fits && jsonIs(settings, '{') && string(name) != extensionTasks {
			out = jsonAppendMember(out, name, settings)
		}
	}
	if len(out) == len("{") {
		return nil
	}
	return append(out, '}')
}

// statelessCapabilities returns what a stateless request declares for a caller.
func (up *upstream) statelessCapabilities(from *caller) []byte {
	capabilities := from.capabilities
	if !jsonIs(capabilities, '{') {
		capabilities = []byte("{}")
	}
	if extensions := jsonGet(capabilities, "extensions"); extensions != nil {
		capabilities = jsonSet(capabilities, "extensions", relayedExtensions(extensions))
	}
	// lauren-mcp declares "tools":true, where the TypeScript SDK wants an object.
	if len(jsonGet(capabilities, "sampling")) > len("{}") {
		capabilities = jsonSet(capabilities, "sampling", jsonGet(relayable(capabilities), "sampling"))
	}
	if declared := up.opts.Client.Capabilities; len(declared) > 0 {
		capabilities = declared.over(capabilities)
	}
	return capabilities
}

// completes reports whether the upstream may be asked for completions. The
// oldest revision has the method and no capability for it.
func (up *upstream) completes() bool {
	info := up.main.client.Server()
	return info.Capabilities.Has("completions") || info.Revision < revisionUnstated
}
