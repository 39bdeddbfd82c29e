package mcp

// This file is the OAuth 2.1 client's front: an http.RoundTripper that adds a
// token to requests and, when the server challenges one, shares the work of
// getting another. It follows the specification's "Authorization" chapter.
// oauth_discover.go finds the authorization server, oauth_grant.go talks to it.

import (
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
)

// OAuthOptions says who the client is and how it gets tokens. With Authorize it
// signs a user in. Without, it acts for itself (the client credentials grant)
// if it has a ClientID with a ClientSecret or PrivateKey, and can otherwise only
// use and refresh what Store holds.
//
// The client identifies itself by ClientID if that is set, else by
// ClientMetadataURL if the authorization server takes one, else it registers.
type OAuthOptions struct {
	// Authorize shows authURL to the user and returns the URL, query included,
	// that their browser was then redirected to. Calls never overlap. The
	// context ends once no request is waiting for the result. For an hour after
	// a failed sign-in, a client's own reconnecting and listening start no other.
	Authorize func(ctx context.Context, authURL string) (redirected *url.URL, err error)
	// RedirectURL is where the browser is sent after Authorize, which requires
	// it. It must be https, or http on a loopback address.
	RedirectURL string

	// ClientID names a client that was registered beforehand.
	ClientID string
	// ClientSecret authenticates ClientID. Set Issuer with it; a Store requires that.
	ClientSecret string
	// PrivateKey authenticates ClientID or ClientMetadataURL by a signed JWT.
	// It is an RSA, Ed25519, or ECDSA P-256, P-384 or P-521 key.
	PrivateKey crypto.Signer
	// KeyID is the "kid" in the header of that JWT.
	KeyID string
	// ClientMetadataURL is the https address of a client ID metadata document.
	ClientMetadataURL string
	// ClientName is shown to the user of a client that registers itself. The
	// default is "MCP client".
	ClientName string

	// Issuer is the only authorization server to deal with. By default the MCP
	// server chooses, so it also chooses who receives ClientSecret; a ClientID
	// is then kept to the first one chosen.
	Issuer string
	// Scopes are asked for along with those in the server's challenge. If both
	// are empty, the scopes in the server's metadata are asked for.
	Scopes []string
	// Store keeps tokens and registrations. The default keeps them in memory.
	Store TokenStore
	// Transport carries every request. The default is [http.DefaultTransport].
	Transport http.RoundTripper
}

// OAuth returns a transport that authorizes requests to the MCP server at
// serverURL, which is http, https, ws or wss. It acts for one user, is safe for
// concurrent use, and does nothing until the server answers with a challenge.
//
// It then gets a token and repeats the request, whose body must be replayable
// through GetBody. Requests that need a token at the same time share one
// refresh or sign-in, and cancelling one of them does not fail the others. If
// the server refuses a token that was just issued, or still lacks a scope after
// three tries, its 401 or 403 is the response.
//
// The token goes to every path of serverURL's origin, since a server may name
// its own message endpoint, and never to another origin or across a redirect.
// A request with its own Authorization header is left alone. The server and all
// that it points to must be https, or loopback if the server itself is.
func OAuth(serverURL string, opts *OAuthOptions) (http.RoundTripper, error) {
	server, err := url.Parse(serverURL)
	if err != nil || originOf(server) == "" {
		return nil, errors.New("oauth: the server's URL must be an absolute http, https, ws or wss URL")
	}
	o := valueOf(opts)
	if err := o.check(); err != nil {
		return nil, fmt.Errorf("oauth: %w", err)
	}
	o.Transport = cmp.Or(o.Transport, http.DefaultTransport)
	server = &url.URL{Scheme: strings.Replace(server.Scheme, "ws", "http", 1), Host: server.Host, Path: server.Path, RawPath: server.RawPath}
	return &oauthTransport{
		client:  oauthClient{OAuthOptions: o, server: server, unsaved: map[string]oauthRecord{}},
		origin:  originOf(server),
		current: &oauthGrant{},
	}, nil
}

func (o *OAuthOptions) check() error {
	if o.Authorize != nil {
		if u, err := url.Parse(o.RedirectURL); err != nil || !oauthSecure(u) || u.Fragment != "" {
			return fmt.Errorf("OAuthOptions.RedirectURL %q must be https or loopback http, with no fragment", o.RedirectURL)
		}
	}
	if o.ClientMetadataURL != "" {
		if u, err := url.Parse(o.ClientMetadataURL); err != nil || u.Scheme != "https" || len(u.Path) < 2 {
			return fmt.Errorf("OAuthOptions.ClientMetadataURL %q must be https and have a path", o.ClientMetadataURL)
		}
	}
	switch {
	case o.ClientSecret != "" && (o.ClientID == "" || o.PrivateKey != nil):
		return errors.New("OAuthOptions.ClientSecret needs a ClientID and no PrivateKey")
	case o.ClientSecret != "" && o.Store != nil && o.Issuer == "":
		return errors.New("OAuthOptions.ClientSecret with a Store needs an Issuer, or a later run could send the secret elsewhere")
	case o.PrivateKey == nil:
		return nil
	case o.ClientID == "" && o.ClientMetadataURL == "":
		return errors.New("OAuthOptions.PrivateKey needs a ClientID or a ClientMetadataURL")
	}
	_, _, err := oauthAlgorithm(o.PrivateKey)
	return err
}

// oauthRetries is how often one request is repeated after a challenge.
const oauthRetries = 3

type oauthTransport struct {
	client oauthClient // owned by the running renewal, apart from its options
	origin string

	mu      sync.Mutex
	current *oauthGrant // never nil; has no token at first
	renewal *oauthRenewal
}

// An oauthRenewal is one attempt to get a token, shared by those who wait for it.
type oauthRenewal struct {
	challenge oauthChallenge
	cancel    context.CancelFunc
	waiters   int // guarded by oauthTransport.mu; once zero, it stays zero

	done  chan struct{} // closed once grant and err are set
	grant *oauthGrant
	err   error
}

func (t *oauthTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	if originOf(req.URL) != t.origin || req.Header.Get("Authorization") != "" {
		return t.client.Transport.RoundTrip(req)
	}
	if req.Response != nil {
		return t.followRedirect(req)
	}
	t.mu.Lock()
	grant := t.current
	t.mu.Unlock()

	body := req.Body
	for retries := 0; ; retries++ {
		attempt := req.Clone(req.Context())
		attempt.Body = body
		if grant.AccessToken != "" {
			attempt.Header.Set("Authorization", "Bearer "+grant.AccessToken)
		}
		resp, err := t.client.Transport.RoundTrip(attempt)
		if err != nil {
			return nil, err
		}
		resp.Request = req // whoever logs the response does not log the token

		challenge, ok := oauthChallengeOf(resp)
		futile := retries > 0 && grant.source != oauthStored // a token just issued was refused
		if challenge.stepUp {                                // the user has already been asked for these scopes
			futile = challenge.scope == "" || grant.source == oauthSignedIn && grant.covers(challenge.scope)
		}
		replayable := req.GetBody != nil || body == nil || body == http.NoBody
		parting := req.Method == http.MethodDelete && isUnasked(req.Context()) // ending a session is not worth a sign-in
		if !ok || futile || parting || !replayable || retries == oauthRetries {
			return resp, nil
		}
		resp.Body.Close()
		if grant, err = t.renew(req.Context(), grant, challenge); err != nil {
			return nil, err
		}
		if req.GetBody != nil {
			if body, err = req.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

// followRedirect sends a redirected request without a token, and explains the
// refusal that this may earn.
func (t *oauthTransport) followRedirect(req *http.Request) (*http.Response, error) {
	resp, err := t.client.Transport.RoundTrip(req)
	if err != nil || resp.StatusCode != http.StatusUnauthorized {
		return resp, err
	}
	resp.Body.Close()
	return nil, oauthFailure{fmt.Errorf("tokens do not follow redirects; use %s%s as the server's URL", t.origin, req.URL.EscapedPath())}
}

// renew returns a grant to use in place of the one that met the challenge.
func (t *oauthTransport) renew(ctx context.Context, refused *oauthGrant, challenge oauthChallenge) (*oauthGrant, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for ctx.Err() == nil {
		if t.current != refused && (!challenge.stepUp || t.current.covers(challenge.scope)) {
			return t.current, nil
		}
		if t.renewal == nil {
			t.startRenewal(ctx, challenge)
		} else if t.renewal.waiters > 0 {
			t.renewal.waiters++
		}
		r := t.renewal
		// The outcome of an abandoned renewal, or of one for other scopes, is
		// not this request's: it waits its turn.
		shared := r.waiters > 0 && r.challenge.stepUp == challenge.stepUp && (!challenge.stepUp || r.challenge.scope == challenge.scope)
		t.mu.Unlock()
		select {
		case <-r.done:
			t.mu.Lock()
			if shared {
				return r.grant, r.err
			}
		case <-ctx.Done():
			t.mu.Lock()
			if r.waiters = max(r.waiters-1, 0); r.waiters == 0 {
				r.cancel()
			}
		}
	}
	return nil, context.Cause(ctx)
}

// startRenewal is called with t.mu held, by the renewal's first waiter.
func (t *oauthTransport) startRenewal(ctx context.Context, challenge oauthChallenge) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	r := &oauthRenewal{challenge: challenge, cancel: cancel, waiters: 1, done: make(chan struct{})}
	t.renewal = r
	refused := t.current.AccessToken
	go func() {
		defer cancel()
		err := protect(func() (err error) {
			r.grant, err = t.client.obtain(ctx, refused, challenge)
			return err
		})
		if p, ok := errorAs[*panicError](err); ok {
			err = fmt.Errorf("a function in OAuthOptions panicked: %v", p.value)
		}
		if err != nil {
			r.err = oauthFailure{err}
		}
		t.mu.Lock()
		defer t.mu.Unlock()
		t.current, t.renewal = cmp.Or(r.grant, t.current), nil
		close(r.done)
	}()
}
