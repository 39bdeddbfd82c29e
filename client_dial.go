package mcp

// This file keeps a client connected. It finds the transport and the era that
// the server has, shakes hands, and dials again after a loss, with backoff.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"
)

const (
	// probeTimeout is how long a server may ignore server/discover.
	probeTimeout = 3 * time.Second
	// redialTimeout bounds an attempt that no caller's context does.
	redialTimeout = 2 * time.Minute
	// stableAge is how long a connection must last to count as a success.
	stableAge = 10 * time.Second
	// steadyAge is the same for a stream that carries news.
	steadyAge = time.Second
	// resumeAttempts is how often in a row taking up a broken stream, or sending
	// an answer, may fail.
	resumeAttempts = 5
)

var errDial = errors.New("mcp: connecting")

// A Backoff says how often and how soon to try again. The delay doubles from
// Min to Max, less a random part of up to a half.
type Backoff struct {
	// Retries is how many attempts in a row may fail before giving up. A
	// connection that dies young and unused counts as a failure. Zero is no
	// attempt, and a negative number no limit.
	Retries int
	// Min and Max default to 100 milliseconds and 5 seconds.
	Min, Max time.Duration
}

func (b Backoff) delay(attempt int) time.Duration {
	d := positiveOr(b.Min, 100*time.Millisecond)
	most := positiveOr(b.Max, max(b.Min, 5*time.Second))
	for ; attempt > 0 && d < most; attempt-- {
		d *= 2
	}
	d = min(d, most)
	return d - rand.N(d/2+1)
}

func (c *Client) backoff() Backoff {
	if c.opts.Reconnect == nil {
		return Backoff{Retries: 10}
	}
	return *c.opts.Reconnect
}

// A sharing makes a client work for many callers, and not for the program.
// Such a client fails a call at once while the server is down, and takes
// whichever session-era revision the server answers with.
type sharing struct {
	// untied finds the receiver for a message that names no request, or nil.
	untied func(*message) receiver
	// changed is called when a connection or a subscription is made or lost.
	// It must not block.
	changed func()
}

// connectInBackground starts to connect, and keeps trying as after a loss.
func (c *Client) connectInBackground() {
	c.goroutines.spawn(func() { c.keepLinked(nil) })
}

// publish makes known the outcome of an attempt to connect.
func (c *Client) publish(l *link, err error) {
	c.mu.Lock()
	c.dialErr = err
	c.link = cmp.Or(l, c.link)
	close(c.dialled)
	c.dialled = make(chan struct{})
	c.mu.Unlock()
	if c.shared != nil {
		c.shared.changed()
	}
}

// keepLinked dials whenever there is no live link, beginning with l or with none.
// It returns once the client has ended, which running out of retries brings about.
func (c *Client) keepLinked(l *link) {
	policy := c.backoff()
	var cause error // why there is no link; nil before the first attempt

	// Failures counts the attempts since a link last proved itself.
	for failures := 0; ; failures++ {
		if l != nil {
			await(c.ctx, l.rpc.ctx.Done())
			cause = context.Cause(l.rpc.ctx)
			proved := l.useful.Load() || time.Since(l.since) > stableAge
			if proved || policy.Retries == 0 {
				failures = 0
			}
			l.close()
			if c.ctx.Err() == nil {
				c.log.Info("connection lost", "server", l.info.Name, "error", cause)
			}
		}

		// The protocol wants a lost session replaced, whatever the policy.
		sessionLost := errors.Is(cause, errSessionLost) && failures == 0
		if cause != nil && !sessionLost {
			if policy.Retries >= 0 && failures >= policy.Retries {
				c.cancel(fmt.Errorf("%w after %d attempts to reconnect: %w", ErrClosed, failures, cause))
			}
			sleep(c.ctx, policy.delay(failures))
		}
		if c.ctx.Err() != nil {
			return
		}

		ctx, cancel := context.WithTimeout(c.ctx, redialTimeout)
		l, cause = c.dial(ctx)
		cancel()
		c.publish(l, cause)
	}
}

// awaitLink returns a live link, waiting for one if it must. A shared client
// does not wait beyond the first attempt, nor long for that.
func (c *Client) awaitLink(ctx context.Context) (*link, error) {
	var impatient <-chan time.Time
	for {
		c.mu.Lock()
		l, dialErr, dialled := c.link, c.dialErr, c.dialled
		c.mu.Unlock()
		switch {
		case c.ctx.Err() != nil:
			return nil, context.Cause(c.ctx)
		case l != nil && l.alive():
			return l, nil
		case c.shared != nil && dialErr != nil:
			return nil, dialErr
		case c.shared != nil && impatient == nil:
			impatient = time.After(stableAge)
		}

		select {
		case <-dialled:
		case <-c.ctx.Done():
		case <-impatient:
			return nil, errors.New("mcp: still connecting")
		case <-ctx.Done():
			if dialErr != nil {
				return nil, fmt.Errorf("%w while reconnecting: %w", contextError(ctx), dialErr)
			}
			return nil, contextError(ctx)
		}
	}
}

// awaitFirstLink is awaitLink that sees the first attempt out, however slow.
func (c *Client) awaitFirstLink(ctx context.Context) (*link, error) {
	c.mu.Lock()
	dialled := c.dialled
	first := c.link == nil && c.dialErr == nil
	c.mu.Unlock()
	if first {
		select {
		case <-dialled:
		case <-c.ctx.Done():
		case <-ctx.Done():
		}
	}
	return c.awaitLink(ctx)
}

// A dialing is what a client and an HTTPTransport tell each other. It travels in
// the context of Dial, and so reaches past a wrapper around the Conn.
type dialing struct {
	// From the client.
	legacy   bool // Streamable HTTP has been refused, so use legacy SSE
	mirrored func(tool string) []schemaHeader
	flight   func(id []byte) *flight // of a request that comes through Write, or nil

	// From the transport.
	streamable  bool
	listening   <-chan struct{} // closed once the standalone stream has been tried
	mayFallBack bool            // legacy is worth asking for
	sessionOnly bool            // the server is not expected to know the stateless era
	lastRead    atomic.Pointer[tiedMessage]
}

// A tiedMessage came in the response to a request.
type tiedMessage struct {
	data   []byte
	flight *flight
}

type dialingKey struct{}

// dial connects and shakes hands.
func (c *Client) dial(ctx context.Context) (*link, error) {
	countdown := c.startCountdown(withLimits(ctx, c.limits), &outgoing{method: "connecting"})
	defer countdown.stop()
	l, err := c.dialWithFallback(countdown.ctx)
	if err == nil {
		return l, nil
	}
	if l != nil {
		l.close()
	}
	return nil, fmt.Errorf("%w: %w", errDial, err)
}

// dialWithFallback makes a second connection if the first shows that the server
// has only legacy SSE, or dies of being probed. It may return a link with an error.
func (c *Client) dialWithFallback(ctx context.Context) (*link, error) {
	l, err := c.newLink(ctx, false)
	if err != nil {
		return nil, err
	}
	onlyStateless := revision(c.opts.Revision).stateless()
	guessing := c.opts.Revision == "" && !l.dialing.sessionOnly && !c.skipProbe
	first := l.handshake(ctx, onlyStateless || guessing)
	if first == nil || ctx.Err() != nil {
		return l, first
	}

	c.skipProbe = false
	died := guessing && !l.dialing.streamable && !l.alive()
	legacy := l.dialing.mayFallBack && errors.Is(first, errOtherTransport)
	if !died && !legacy {
		return l, first
	}
	l.close()
	if l, err = c.newLink(ctx, legacy); err != nil {
		return nil, fmt.Errorf("%w; and then: %w", first, err)
	}
	err = l.handshake(ctx, onlyStateless)
	c.skipProbe = died && err == nil
	return l, err
}

// newLink dials. See dialing for legacy.
func (c *Client) newLink(ctx context.Context, legacy bool) (*link, error) {
	l := &link{client: c, questions: map[string]context.CancelFunc{}}
	l.listens = listenSet{link: l, most: listenSize}
	l.dialing = &dialing{legacy: legacy, mirrored: c.mirrored, flight: l.flights.get}
	conn, err := c.transport.Dial(context.WithValue(ctx, dialingKey{}, l.dialing))
	if err != nil {
		return nil, err
	}
	l.rpc = newRPCConn(c.ctx, conn, c.limits)
	l.since = time.Now()
	l.exchanger, _ = conn.(exchanger)
	go l.read()
	return l, nil
}

// handshake settles the revision, trying the stateless one first if withProbe is set.
func (l *link) handshake(ctx context.Context, withProbe bool) error {
	forced := l.client.opts.Revision
	if !withProbe {
		return l.initialize(ctx, cmp.Or(forced, RevisionSession))
	}
	var result []byte
	var supported []string
	var probeErr error
	probed := make(chan struct{})
	ctx, cancel := context.WithCancel(ctx)
	go func() {
		defer close(probed)
		result, supported, probeErr = l.probe(ctx)
		// A server that refuses the revision while listing it gets a second chance.
		if probeErr != nil && slices.Contains(supported, RevisionStateless) {
			result, supported, probeErr = l.probe(ctx)
		}
	}()
	defer func() {
		cancel()
		<-probed
	}()

	// Silence may be that of a session-era server, or of a slow one. So the
	// probe stays open while initialize is tried, and counts if that fails.
	if forced == "" && !awaitFor(probeTimeout, probed) {
		err := l.initialize(ctx, RevisionSession)
		if err == nil || !awaitFor(probeTimeout, probed) || probeErr != nil {
			return err
		}
	}
	<-probed

	l.supported = supported
	if probeErr == nil && slices.Contains(supported, RevisionStateless) {
		l.settle(RevisionStateless, result, jsonGet(result, "_meta", metaServer))
		return nil
	}
	if forced != "" || errors.Is(probeErr, errUnavailable) {
		return cmp.Or(probeErr, fmt.Errorf("the server speaks %v, not %s", supported, forced))
	}
	if supported == nil {
		return withProbeError(l.initialize(ctx, RevisionSession), probeErr)
	}
	if common := newestSessionRevision(supported); common != "" {
		return l.initialize(ctx, common)
	}
	return errors.Join(fmt.Errorf("the server speaks %v, and this client %v", supported, revisions), probeErr)
}

// withProbeError adds the probe's error to that of initialize, if there is one
// and they differ. Only the second says what to try next.
func withProbeError(err, probeErr error) error {
	if err == nil || probeErr == nil || err.Error() == probeErr.Error() {
		return err
	}
	return fmt.Errorf("%w (before that, %s: %v)", err, methodDiscover, probeErr)
}

// newestSessionRevision returns the one to ask a server for, or "".
func newestSessionRevision(supported []string) string {
	for _, r := range revisions {
		if !revision(r).stateless() && slices.Contains(supported, r) {
			return r
		}
	}
	return ""
}

// probe sends server/discover, and returns what revisions the answer lists.
func (l *link) probe(ctx context.Context) (result []byte, supported []string, err error) {
	result, err = l.request(ctx, &outgoing{method: methodDiscover, probe: true})
	return result, supportedIn(result, err), err
}

// supportedIn returns the revisions that a result lists, or a refusal under
// whatever code. Such a list is short by nature.
func supportedIn(result []byte, err error) (supported []string) {
	list := jsonGet(result, "supportedVersions")
	if e, ok := errorAs[remoteError](err); ok {
		list = jsonGet(e.err.Data, "supported")
	}
	for text := range jsonElements(list) {
		supported = append(supported, clip(jsonString(text)))
		if len(supported) == 64 {
			break
		}
	}
	return supported
}

type initializeParams struct {
	Revision     string          `json:"protocolVersion"`
	Capabilities json.RawMessage `json:"capabilities"`
	Client       json.RawMessage `json:"clientInfo"`
}

// initialize opens a session.
func (l *link) initialize(ctx context.Context, wanted string) error {
	c := l.client
	params := initializeParams{wanted, c.capabilities(revision(wanted)), c.identity}
	result, err := l.offer(ctx, &params)
	if err != nil {
		return err
	}
	agreed := jsonString(jsonGet(result, "protocolVersion"))
	if agreed == "2024-10-07" { // a draft of the first revision, which the TypeScript SDK still has
		agreed = "2024-11-05"
	}
	known := newestSessionRevision([]string{agreed}) != ""
	forced := c.opts.Revision != "" && c.shared == nil
	if !known || (forced && agreed != wanted) {
		return fmt.Errorf("the server answered revision %s with %q", params.Revision, clip(agreed))
	}
	l.settle(agreed, result, jsonGet(result, "serverInfo"))
	if err := l.send(ctx, encodeRequest(nil, noteInitialized, nil)); err != nil {
		return err
	}

	if l.dialing.streamable && string(params.Capabilities) != "{}" {
		// Some servers ask on the standalone stream even during a call, and drop
		// the question if that stream is not yet open.
		opening, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		await(opening, l.dialing.listening)
	}
	if c.shared != nil && !l.tied() {
		// What a server asks on being initialized, such as the roots, must arrive
		// before there is a caller to mistake it for.
		settling, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		_, _ = l.request(settling, &outgoing{method: methodPing}) // any outcome will do
	}
	if err := l.setLevel(ctx); err != nil && !isRemote(err) {
		return err
	}
	return nil
}

// offer sends initialize. If that is refused it offers less, and changes params
// to match: a revision that the server has listed, or plainer capabilities.
func (l *link) offer(ctx context.Context, params *initializeParams) ([]byte, error) {
	mayChangeRevision := l.client.opts.Revision == "" || l.client.shared != nil
	for {
		result, err := l.request(ctx, &outgoing{method: methodInitialize, params: jsonOf(params)})
		if err == nil || errors.Is(err, errUnavailable) || ctx.Err() != nil || !l.alive() {
			return result, err
		}
		supported := supportedIn(nil, err)
		older := newestSessionRevision(supported)
		plain := plainCapabilities(params.Capabilities)
		switch {
		case mayChangeRevision && older != "" && older < params.Revision:
			params.Revision = older
			params.Capabilities = l.client.capabilities(revision(older))
		case supported != nil:
			return nil, fmt.Errorf("%w; the server speaks %v", err, supported)
		case len(plain) < len(params.Capabilities):
			params.Capabilities = plain
		default:
			return nil, err
		}
	}
}

// plainCapabilities leaves out the settings of sampling and elicitation, for any
// of which the Java SDK, up to 1.1.4, refuses the handshake.
func plainCapabilities(declared []byte) []byte {
	if len(jsonGet(declared, "sampling")) > len("{}") {
		declared = jsonSet(declared, "sampling", []byte("{}"))
	}
	if len(jsonGet(declared, "elicitation")) > len("{}") {
		var forms []byte
		if canAnswer(declared, "elicitation", "form") {
			forms = []byte("{}")
		}
		declared = jsonSet(declared, "elicitation", forms)
	}
	return declared
}

// settle records the outcome of the handshake.
func (l *link) settle(agreed string, result, identity []byte) {
	l.mu.Lock()
	l.revision = revision(agreed)
	l.mu.Unlock()
	l.info = ServerInfo{Revision: agreed, Instructions: jsonString(jsonGet(result, "instructions"))}
	// What a server says of itself counts for as much of it as has the right shape.
	_ = json.Unmarshal(identity, &l.info.Implementation)
	_ = json.Unmarshal(jsonGet(result, "capabilities"), &l.info.Capabilities)
}
