package mcp

// This file is the OAuth 2.1 client's front: an http.RoundTripper that adds a
// token to requests and, when the server challenges one (RFC 6750, section 3),
// shares the work of getting another. It follows the specification's
// "Authorization" chapter. oauth_discover.go finds the authorization server,
// oauth_grant.go gets tokens from it, and oauth_store.go keeps them.

import (
	"bytes"
	"cmp"
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
)

// OAuthOptions says who the client is and how it gets tokens. With Authorize it
// signs a user in, and with Assertion it trades a JWT for a token. With neither,
// it acts for itself (the client credentials grant) if it has a ClientID with a
// ClientSecret or PrivateKey, and can otherwise only use and refresh what Store
// holds.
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

	// Assertion returns a JWT to trade for a token (the JWT bearer grant of
	// RFC 7523), such as a workload's identity or a grant from a company's
	// identity provider. It is called for each trade, and calls never overlap.
	// The JWT is sent to issuer, which the MCP server chooses unless Issuer is
	// set: set it, or return only a JWT whose audience is issuer.
	Assertion func(ctx context.Context, issuer, resource string, scopes []string) (jwt string, err error)

	// ClientID names a client that was registered beforehand.
	ClientID string
	// ClientSecret authenticates ClientID. Set Issuer with it; a Store requires that.
	ClientSecret string
	// PrivateKey authenticates ClientID or ClientMetadataURL by a signed JWT.
	// It is an RSA, Ed25519, or ECDSA P-256, P-384 or P-521 key.
	PrivateKey crypto.Signer
	// KeyID is the "kid" in the header of that JWT.
	KeyID string
	// KeyAudience is the "aud" of that JWT, and needs Issuer. The default is the
	// issuer. Okta wants the URL of its token endpoint.
	KeyAudience string
	// ClientMetadataURL is the https address of a client ID metadata document.
	ClientMetadataURL string
	// ClientName is shown to the user of a client that registers itself. The
	// default is "MCP client".
	ClientName string

	// Issuer is the only authorization server to deal with. By default the MCP
	// server chooses, so it also chooses who receives ClientSecret; a ClientID
	// is then kept to the first one chosen.
	Issuer string
	// MetadataIssuer is another name that Issuer may give itself in its metadata
	// and redirects. By default the specification has such a server refused.
	// Entra ID's endpoints for many tenants need
	// "https://login.microsoftonline.com/{tenantid}/v2.0", written just so.
	MetadataIssuer string
	// AssumePKCE allows a sign-in at a server whose metadata does not mention
	// PKCE, which protects the authorization code. By default the specification
	// has it refused. Entra ID and Cognito support PKCE without saying so.
	AssumePKCE bool
	// Parameters are set in authorization and token requests, such as Auth0's
	// "audience". An empty value leaves a parameter out. Of those that the client
	// sets itself, only "resource" and "prompt" may be given. A "resource" is
	// also accepted as the server's name in its metadata.
	Parameters map[string]string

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
	o.Parameters = maps.Clone(o.Parameters)
	scheme := strings.Replace(server.Scheme, "ws", "http", 1)
	server = &url.URL{Scheme: scheme, Host: server.Host, Path: server.Path, RawPath: server.RawPath}
	return &oauthTransport{
		client:  oauthClient{OAuthOptions: o, server: server, stored: map[string]oauthRecord{}, unsaved: map[string]oauthRecord{}},
		origin:  originOf(server),
		current: &oauthGrant{},
	}, nil
}

// oauthOwnParameters are those that OAuthOptions.Parameters may not change,
// because the flow and its safety rest on them.
var oauthOwnParameters = []string{
	"assertion", "client_assertion", "client_assertion_type", "client_id", "client_secret",
	"code", "code_challenge", "code_challenge_method", "code_verifier", "grant_type",
	"redirect_uri", "refresh_token", "response_type", "scope", "state",
}

func (o *OAuthOptions) check() error {
	if o.Authorize != nil {
		u, err := url.Parse(o.RedirectURL)
		if err != nil || !oauthSecure(u) || u.Fragment != "" {
			return fmt.Errorf("OAuthOptions.RedirectURL %q must be https or loopback http, with no fragment", o.RedirectURL)
		}
	}
	if o.ClientMetadataURL != "" {
		u, err := url.Parse(o.ClientMetadataURL)
		if err != nil || u.Scheme != "https" || len(u.Path) < 2 {
			return fmt.Errorf("OAuthOptions.ClientMetadataURL %q must be https and have a path", o.ClientMetadataURL)
		}
	}
	for name := range o.Parameters {
		if slices.Contains(oauthOwnParameters, name) {
			return fmt.Errorf("OAuthOptions.Parameters may not have %q, which the client sets itself", name)
		}
	}

	switch {
	case o.Authorize != nil && o.Assertion != nil:
		return errors.New("OAuthOptions may have Authorize or Assertion, but not both")
	case o.ClientSecret != "" && (o.ClientID == "" || o.PrivateKey != nil):
		return errors.New("OAuthOptions.ClientSecret needs a ClientID and no PrivateKey")
	case o.ClientSecret != "" && o.Store != nil && o.Issuer == "":
		return errors.New("OAuthOptions.ClientSecret with a Store needs an Issuer, or a later run could send the secret elsewhere")
	case o.MetadataIssuer != "" && o.Issuer == "":
		return errors.New("OAuthOptions.MetadataIssuer needs an Issuer, or any server could claim that name")
	case o.KeyAudience != "" && (o.Issuer == "" || o.PrivateKey == nil):
		return errors.New("OAuthOptions.KeyAudience needs a PrivateKey, and an Issuer so that no other server gets the JWT")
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
	replayable := req.GetBody != nil || body == nil || body == http.NoBody
	// Ending a session is not worth a sign-in.
	parting := req.Method == http.MethodDelete && isUnasked(req.Context())
	last := parting || !replayable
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
		futile := retries > 0 && grant.issued // a token just issued was refused
		if challenge.stepUp {
			alreadyAsked := grant.signedIn && grant.covers(challenge.scope)
			futile = alreadyAsked && challenge.scope != ""
		}
		if !ok || futile || last || retries == oauthRetries || oauthBlamesSession(resp) {
			return resp, nil
		}
		resp.Body.Close()

		renewed, err := t.renew(req.Context(), grant, challenge)
		switch {
		case errors.Is(err, errOAuthNoMoreScope):
			last = true // the caller gets the server's own refusal
		case err != nil:
			return nil, err
		default:
			grant = renewed
		}
		if req.GetBody != nil {
			body, err = req.GetBody()
			if err != nil {
				return nil, err
			}
		}
	}
}

// oauthBlamesSession reports whether a bare 401 is about a lost session, which no
// sign-in would mend. The response can still be read whole.
func oauthBlamesSession(resp *http.Response) bool {
	if resp.Request.Header.Get(headerSession) == "" || resp.Header.Get("WWW-Authenticate") != "" {
		return false
	}
	failure := readHTTPError(resp, limitsFrom(resp.Request.Context()))
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(failure.Body), resp.Body), resp.Body}
	return failure.sessionLost()
}

// CloseIdleConnections is what the method of that name on [http.Client] calls.
func (t *oauthTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.client.Transport}).CloseIdleConnections()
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
		if t.current != refused && t.current.meets(challenge) {
			return t.current, nil
		}
		if t.renewal == nil {
			t.startRenewalLocked(ctx, challenge)
		} else if t.renewal.waiters > 0 {
			t.renewal.waiters++
		}

		// The outcome of an abandoned renewal, or of one for other scopes, is
		// not this request's: it waits its turn.
		r := t.renewal
		sameNeed := r.challenge.stepUp == challenge.stepUp && (!challenge.stepUp || r.challenge.scope == challenge.scope)
		shared := r.waiters > 0 && sameNeed
		t.mu.Unlock()
		finished := await(ctx, r.done)
		t.mu.Lock()
		if finished && shared {
			return r.grant, r.err
		}
		r.waiters = max(r.waiters-1, 0)
		if r.waiters == 0 {
			r.cancel()
		}
	}
	return nil, context.Cause(ctx)
}

// startRenewalLocked is called by the renewal's first waiter.
func (t *oauthTransport) startRenewalLocked(ctx context.Context, challenge oauthChallenge) {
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
		t.current = cmp.Or(r.grant, t.current)
		t.renewal = nil
		close(r.done)
	}()
}

// oauthChallengeBytes bounds the header of a challenge, and a list of scopes.
const oauthChallengeBytes = 64 << 10

type oauthChallenge struct {
	metadata string // the URL of the protected resource metadata, if given
	scope    string
	stepUp   bool  // the token is good but lacks scope
	err      error // why the challenge was not read
}

// oauthChallengeOf reports whether another token could change resp, and which.
func oauthChallengeOf(resp *http.Response) (oauthChallenge, bool) {
	unauthorized := resp.StatusCode == http.StatusUnauthorized
	if !unauthorized && resp.StatusCode != http.StatusForbidden {
		return oauthChallenge{}, false
	}
	header := strings.Join(resp.Header.Values("WWW-Authenticate"), ",")
	if len(header) > oauthChallengeBytes {
		err := fmt.Errorf("the server's WWW-Authenticate header is larger than the limit of %d bytes", oauthChallengeBytes)
		return oauthChallenge{err: err}, true
	}

	params := oauthBearerParams(header)
	c := oauthChallenge{
		metadata: params["resource_metadata"],
		scope:    params["scope"],
		stepUp:   params["error"] == "insufficient_scope",
	}
	// Servers of 2025-03-26 need not send the header.
	takesBearer := params != nil || header == ""
	return c, c.stepUp || (unauthorized && takesBearer)
}

// oauthBearerParams returns the parameters of the first Bearer challenge in
// header under their lower-case names, or nil if there is no such challenge.
// It lets pass two common slips: a missing comma, and a URL without quotes.
func oauthBearerParams(header string) (params map[string]string) {
	for {
		var name, value string
		name, header = oauthCutWord(strings.TrimLeft(header, " \t,="), " \t,=")
		if name == "" {
			return params
		}
		rest, isParam := strings.CutPrefix(strings.TrimLeft(header, " \t"), "=")
		switch {
		case isParam:
			value, header = oauthCutValue(strings.TrimLeft(rest, " \t"))
			if params != nil {
				params[strings.ToLower(name)] = value
			}
		case params != nil: // the next challenge begins
			return params
		case strings.EqualFold(name, "Bearer"):
			params = map[string]string{}
		}
	}
}

func oauthCutWord(s, delimiters string) (word, rest string) {
	if i := strings.IndexAny(s, delimiters); i >= 0 {
		return s[:i], s[i:]
	}
	return s, ""
}

// oauthCutValue reads a word or a quoted string. One that is cut off is empty.
func oauthCutValue(s string) (value, rest string) {
	if !strings.HasPrefix(s, `"`) {
		return oauthCutWord(s, " \t,")
	}
	var text []byte
	for i := 1; i < len(s); i++ {
		if s[i] == '"' {
			return string(text), s[i+1:]
		}
		if s[i] == '\\' && i+1 < len(s) {
			i++
		}
		text = append(text, s[i])
	}
	return "", ""
}
