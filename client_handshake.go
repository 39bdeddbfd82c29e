package mcp

// This file opens a connection: it finds the transport and the era that the
// server has, and shakes hands.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"
)

// A dialing is what a client and an HTTPTransport tell each other. It travels in
// the context of Dial, and so reaches past a wrapper around the Conn.
type dialing struct {
	// From the client.
	legacy   bool // Streamable HTTP has been refused, so use legacy SSE
	mirrored func(tool string) []schemaHeader

	// From the transport.
	streamable  bool
	listening   <-chan struct{} // closed once the standalone stream has been tried
	mayFallBack bool            // legacy is worth asking for
	sessionOnly bool            // the server is not expected to know the stateless era
}

type dialingKey struct{}

// dial connects and shakes hands.
func (c *Client) dial(ctx context.Context) (l *link, err error) {
	ctx, stop := c.bound(withLimits(ctx, c.limits), &outgoing{method: "connecting"})
	defer stop()
	defer func() {
		if err != nil {
			if l != nil {
				l.close()
			}
			l, err = nil, fmt.Errorf("%w: %w", errDial, err)
		}
	}()
	if l, err = c.newLink(ctx, false); err != nil {
		return nil, err
	}
	stateless := revision(c.opts.Revision).stateless()
	guess := c.opts.Revision == "" && !l.dialing.sessionOnly && !c.skipProbe
	if err = l.handshake(ctx, stateless || guess); err == nil || ctx.Err() != nil {
		return l, err
	}

	c.skipProbe = false
	died := guess && !l.dialing.streamable && l.rpc.ctx.Err() != nil
	if !died && !(l.dialing.mayFallBack && mayBeLegacySSE(err)) {
		return l, err
	}
	l.close()
	first := err
	if l, err = c.newLink(ctx, !died); err != nil {
		return nil, fmt.Errorf("%w; and then: %w", first, err)
	}
	err = l.handshake(ctx, stateless)
	c.skipProbe = died && err == nil
	return l, err
}

// handshake settles the revision, trying the stateless one first if probe is set.
func (l *link) handshake(ctx context.Context, probe bool) error {
	forced := l.client.opts.Revision
	if !probe {
		return l.initialize(ctx, cmp.Or(forced, RevisionSession))
	}
	// The probe stays open, for a slow server, while initialize is tried.
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	var result []byte
	var err error
	probed := make(chan struct{})
	go func() {
		defer close(probed)
		result, err = l.probe(ctx)
	}()
	if forced == "" && !l.dialing.streamable && !awaitFor(probeTimeout, probed) {
		if initErr := l.initialize(ctx, RevisionSession); initErr == nil || !awaitFor(probeTimeout, probed) || err != nil {
			cancel()
			<-probed
			return initErr
		}
	}
	<-probed

	supported := jsonGet(result, "supportedVersions")
	if e, ok := errorAs[remoteError](err); ok && e.err.Code == codeUnsupportedRevision {
		supported = jsonGet(e.err.Data, "supported")
	}
	for r := range jsonElements(supported) {
		l.supported = append(l.supported, jsonString(r))
	}
	if err == nil && slices.Contains(l.supported, RevisionStateless) {
		l.mute.Store(true)
		l.settle(RevisionStateless, result, jsonGet(result, "_meta", metaServer))
		return nil
	}
	if forced != "" || !mayBeSessionEra(err) {
		return cmp.Or(err, fmt.Errorf("the server speaks %v, not %s", l.supported, forced))
	}
	if l.supported == nil {
		return l.initialize(ctx, RevisionSession)
	}
	for _, r := range revisions[1:] {
		if slices.Contains(l.supported, r) {
			return l.initialize(ctx, r)
		}
	}
	return errors.Join(fmt.Errorf("the server speaks %v, and this client %v", l.supported, revisions), err)
}

// probe sends server/discover, and again if the server refuses the revision
// while listing it.
func (l *link) probe(ctx context.Context) ([]byte, error) {
	o := &outgoing{method: methodDiscover, endless: true}
	result, err := l.request(ctx, o)
	if e, ok := errorAs[remoteError](err); ok && e.err.Code == codeUnsupportedRevision && bytes.Contains(jsonGet(e.err.Data, "supported"), []byte(RevisionStateless)) {
		return l.request(ctx, o)
	}
	return result, err
}

// mayBeSessionEra reports whether the outcome of a probe leaves initialize worth trying.
func mayBeSessionEra(err error) bool {
	switch httpStatus(err) {
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusTooManyRequests,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return false // which says nothing of the era
	}
	_, unreachable := errorAs[*url.Error](err)
	code := remoteCode(err)
	return !unreachable && code != codeHeaderMismatch && code != codeMissingCapability
}

// mayBeLegacySSE reports whether a POST was refused as the specification says
// such a server would, and not with an error of the stateless era.
func mayBeLegacySSE(err error) bool {
	return slices.Contains([]int{http.StatusBadRequest, http.StatusNotFound, http.StatusMethodNotAllowed}, httpStatus(err)) &&
		!slices.Contains([]int{CodeMethodNotFound, codeHeaderMismatch, codeMissingCapability, codeUnsupportedRevision}, remoteCode(err))
}

func (l *link) initialize(ctx context.Context, wanted string) error {
	c := l.client
	params := jsonSet(jsonSet(jsonSet(nil, "protocolVersion", jsonQuote(wanted)), "capabilities", c.capabilities(revision(wanted))), "clientInfo", c.identity)
	result, err := l.request(ctx, &outgoing{method: methodInitialize, params: params})
	if err != nil {
		return err
	}
	agreed := jsonString(jsonGet(result, "protocolVersion"))
	if !slices.Contains(revisions[1:], agreed) || c.opts.Revision != "" && agreed != wanted && c.hooks == nil {
		return fmt.Errorf("the server answered revision %s with %q", wanted, clip(agreed))
	}
	l.settle(agreed, result, jsonGet(result, "serverInfo"))
	if err := l.send(ctx, encodeRequest(nil, noteInitialized, nil)); err != nil {
		return err
	}
	if l.dialing.streamable && string(jsonGet(params, "capabilities")) != "{}" {
		// Some servers ask on the standalone stream even during a call, and drop
		// the question if that stream is not yet open.
		opening, cancel := context.WithTimeout(ctx, time.Second)
		defer cancel()
		await(opening, l.dialing.listening)
	}
	if c.hooks != nil && l.exchanger == nil {
		// What a server asks on being initialized, such as the roots, must arrive
		// before there is a caller to mistake it for.
		settling, cancel := context.WithTimeout(ctx, probeTimeout)
		defer cancel()
		_, _ = l.request(settling, &outgoing{method: methodPing}) // any outcome will do
	}
	if err := l.setLevel(ctx); err != nil && remoteCode(err) == 0 {
		return err
	}
	return nil
}

func (l *link) settle(agreed string, result, identity []byte) {
	l.revision = revision(agreed)
	l.info = ServerInfo{Revision: agreed, Instructions: jsonString(jsonGet(result, "instructions"))}
	// What a server says of itself counts for as much of it as has the right shape.
	_ = json.Unmarshal(identity, &l.info.Implementation)
	_ = json.Unmarshal(jsonGet(result, "capabilities"), &l.info.Capabilities)
}
