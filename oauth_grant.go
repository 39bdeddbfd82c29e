package mcp

// This file gets the successor of a token that was refused: from the store, by
// refresh, by signing a user in with PKCE, by a JWT (RFC 7523) or by client
// credentials. It registers the client where needed (RFC 7591), and proves to
// the token endpoint who the client is (RFC 6749, section 2.3; RFC 7523).

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"crypto/sha256"
	_ "crypto/sha512" // for ES384 and ES512
	"encoding/asn1"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math/big"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
)

// An oauthClient gets tokens for one server, one at a time.
type oauthClient struct {
	OAuthOptions
	server *url.URL // http or https, with no query

	stored  map[string]oauthRecord // by key, what Store was last seen to hold
	unsaved map[string]oauthRecord // what Store lacks: everything, if there is none
	spent   string                 // the refresh token that was last refused for good
	retired string                 // the ID of a registration not to use again
	failed  time.Time              // when the latest sign-in did, or zero
}

// An oauthGrant is a record in use. It does not change.
type oauthGrant struct {
	oauthRecord
	issued   bool // it came from the token endpoint, not from the store
	signedIn bool // and not by a refresh, so its scopes were asked for
}

var errOAuthNoMoreScope = errors.New("there is no further scope to ask for")

// obtain finds the cheapest successor to the refused token: a stored one, a
// refreshed one, a new one. A record is only ever replaced by a newer one, so no
// failure loses credentials. If only saving fails, it returns the grant too.
func (c *oauthClient) obtain(ctx context.Context, refused string, challenge oauthChallenge) (*oauthGrant, error) {
	if challenge.err != nil {
		return nil, challenge.err
	}
	p, err := c.discover(ctx, challenge.metadata)
	if err != nil {
		return nil, err
	}
	old, err := c.load(ctx, p.key)
	if err != nil {
		return nil, err
	}

	// The Python SDK names the scope that is lacking only in its metadata.
	unnamed := challenge.stepUp && challenge.scope == ""
	if unnamed {
		challenge.scope = strings.Join(p.resource.Scopes, " ")
	}

	// Each turn after the first follows a race that another process has won.
	for turn := 0; ; turn++ {
		fresh := old.AccessToken != "" && old.AccessToken != refused && !old.expired()
		if fresh && old.meets(challenge) {
			return &oauthGrant{oauthRecord: old}, nil
		}
		if old.RefreshToken == "" || challenge.stepUp || turn == oauthRetries {
			break
		}

		form := url.Values{"grant_type": {"refresh_token"}, "refresh_token": {old.RefreshToken}}
		record, status, err := c.token(ctx, p, old, form)
		if err == nil {
			return &oauthGrant{oauthRecord: record, issued: true}, c.saveRefreshed(ctx, p.key, record)
		}
		judged := status/100 == 4 || oauthRefusal(err).code != ""
		if !judged || oauthOutage(status, err) {
			return nil, err // the refresh token may still be good
		}
		if oauthRefusesClient(status, err) {
			c.retired = old.ClientID
		}
		latest, err := c.loadSuccessor(ctx, p.key, old)
		if err != nil {
			return nil, err
		}
		if latest.sameTokens(old) {
			break
		}
		old = latest
	}

	if unnamed && old.covers(challenge.scope) {
		return nil, errOAuthNoMoreScope
	}
	record, err := c.grantAnew(ctx, p, old, challenge)
	if err != nil {
		return nil, err
	}
	return &oauthGrant{oauthRecord: record, issued: true, signedIn: true}, c.save(ctx, p.key, record)
}

// grantAnew gets tokens by the grant that the options allow. It asks for every
// scope that old had, so that a step-up loses none.
func (c *oauthClient) grantAnew(ctx context.Context, p *oauthProvider, old oauthRecord, challenge oauthChallenge) (oauthRecord, error) {
	record := oauthRecord{Scope: oauthUnion(old.Scope, strings.Join(c.Scopes, " "), challenge.scope)}
	record.Scope = cmp.Or(record.Scope, oauthUnion(p.resource.Scopes...))
	record.ClientID = c.ClientID
	if record.ClientID == "" && p.TakesMetadataURL {
		record.ClientID = c.ClientMetadataURL
	}

	form := url.Values{"scope": {record.Scope}}
	switch {
	case isUnasked(ctx) && time.Since(c.failed) < time.Hour:
		return record, fmt.Errorf("the last sign-in at %s failed, and none has been asked for since", p.name)
	case c.Authorize != nil:
		record, err := c.identifyAndSignIn(ctx, p, old, record, challenge.stepUp)
		c.failed = time.Time{}
		if err != nil {
			c.failed = time.Now()
		}
		return record, err
	case c.Assertion != nil:
		jwt, err := c.Assertion(ctx, p.name, p.resource.ID, strings.Fields(record.Scope))
		if err != nil {
			return record, fmt.Errorf("OAuthOptions.Assertion: %w", err)
		}
		jwt = strings.TrimSpace(jwt) // it often comes from a file
		if jwt == "" {
			return record, errors.New("OAuthOptions.Assertion returned no JWT")
		}
		form.Set("grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer")
		form.Set("assertion", jwt)
	case c.ClientID != "" && (c.ClientSecret != "" || c.PrivateKey != nil):
		form.Set("grant_type", "client_credentials")
	default:
		return record, fmt.Errorf("%s needs a sign-in at %s, but OAuthOptions has no Authorize, Assertion or client credentials", c.server, p.name)
	}
	record, _, err := c.token(ctx, p, record, form)
	return record, err
}

// identifyAndSignIn signs in as the configured client, else as the one that is
// registered in old, else as a new one.
func (c *oauthClient) identifyAndSignIn(ctx context.Context, p *oauthProvider, old, record oauthRecord, stepUp bool) (oauthRecord, error) {
	switch {
	case p.AuthorizeURL == "":
		return record, p.errorf("it has no authorization_endpoint")
	case len(p.PKCEMethods) == 0 && !c.AssumePKCE:
		return record, p.errorf("it has no code_challenge_methods_supported; if the server supports S256 all the same, as Entra ID and Cognito do, set OAuthOptions.AssumePKCE")
	case len(p.PKCEMethods) > 0 && !slices.Contains(p.PKCEMethods, "S256"):
		return record, p.errorf("a sign-in needs S256 in code_challenge_methods_supported")
	}

	// Alone, offline_access would displace the scopes that are granted by default.
	if record.Scope != "" && slices.Contains(p.Scopes, "offline_access") {
		record.Scope = oauthUnion(record.Scope, "offline_access")
	}
	if record.ClientID != "" {
		return c.signIn(ctx, p, record)
	}

	record.RedirectURI = c.RedirectURL
	if old.RedirectURI == c.RedirectURL && old.ClientID != c.retired {
		record.oauthIdentity = old.oauthIdentity
		signedIn, err := c.signIn(ctx, p, record)
		if err == nil {
			return signedIn, nil
		}
		// The Python SDK and Keycloak hold a client to the scopes that it
		// registered, so more scope takes a new registration.
		if oauthRefusal(err).code != "invalid_scope" {
			return record, errors.Join(err, c.retire(ctx, p, old, stepUp))
		}
	}

	identity, err := c.register(ctx, p, record.Scope)
	if err != nil {
		return record, err
	}
	record.oauthIdentity = identity
	return c.signIn(ctx, p, record)
}

// retire makes the next sign-in register anew, and keeps the tokens. A server
// that has forgotten a client tells only the browser, so any failure may be that.
func (c *oauthClient) retire(ctx context.Context, p *oauthProvider, old oauthRecord, stepUp bool) error {
	c.retired = old.ClientID

	// After a failed step-up the tokens are still good. Writing them back could
	// undo another process's refresh, so the store is left alone.
	if stepUp {
		return nil
	}
	latest, err := c.load(context.WithoutCancel(ctx), p.key)
	if err != nil || !latest.sameTokens(old) {
		return err
	}
	latest.RedirectURI = ""
	return c.save(ctx, p.key, latest)
}

// An oauthRegistration is what a client says about itself (RFC 7591, section 2).
type oauthRegistration struct {
	Name          string   `json:"client_name"`
	Application   string   `json:"application_type"`
	RedirectURIs  []string `json:"redirect_uris"`
	GrantTypes    []string `json:"grant_types"`
	ResponseTypes []string `json:"response_types"`
	AuthMethod    string   `json:"token_endpoint_auth_method"`
	Scope         string   `json:"scope,omitempty"`
}

// register makes the client known to p, as one that will ask for scope.
func (c *oauthClient) register(ctx context.Context, p *oauthProvider, scope string) (oauthIdentity, error) {
	var id oauthIdentity
	if p.RegisterURL == "" {
		return id, p.errorf("it has no registration_endpoint, so OAuthOptions.ClientID is needed")
	}
	request := oauthRegistration{
		Name:          cmp.Or(c.ClientName, "MCP client"),
		Application:   "web",
		RedirectURIs:  []string{c.RedirectURL},
		GrantTypes:    []string{"authorization_code", "refresh_token"},
		ResponseTypes: []string{"code"},
		// Servers agree on how a secret goes in a form, and not on Basic.
		AuthMethod: p.authMethod("none", "client_secret_post", "client_secret_basic"),
		Scope:      scope,
	}
	redirect, err := url.Parse(c.RedirectURL)
	if err == nil && isLoopback(redirect.Hostname()) {
		request.Application = "native"
	}

	status, err := c.call(ctx, p.RegisterURL, http.Header{"Content-Type": {mimeJSON}}, string(jsonOf(request)), &id)
	refused := status == http.StatusBadRequest || status == http.StatusForbidden
	switch {
	case refused && scope != "":
		// Keycloak refuses to register some scopes that it grants, such as openid.
		return c.register(ctx, p, "")
	case err != nil && p.document == "":
		return id, fmt.Errorf("%s asks for a token but has no OAuth metadata, and registering at %s failed: %w", c.server, p.RegisterURL, err)
	case err != nil:
		return id, fmt.Errorf("registering at %s: %w", p.RegisterURL, err)
	case id.ClientID == "":
		return id, fmt.Errorf("registering at %s: the reply has no client_id", p.RegisterURL)
	}
	if id.AuthMethod == "" && request.AuthMethod != "none" {
		id.AuthMethod = request.AuthMethod
	}
	c.retired = "" // some servers give every client the same ID
	return id, nil
}

// signIn fills record by the authorization code grant.
func (c *oauthClient) signIn(ctx context.Context, p *oauthProvider, record oauthRecord) (oauthRecord, error) {
	verifier := rand.Text() + rand.Text()
	code, err := c.authorize(ctx, p, record, verifier)
	if err != nil {
		return record, fmt.Errorf("signing in at %s: %w%s", p.name, err, c.advice(p, err))
	}
	record, _, err = c.token(ctx, p, record, url.Values{
		"grant_type":    {"authorization_code"},
		"code":          {code},
		"code_verifier": {verifier},
		"redirect_uri":  {c.RedirectURL},
	})
	return record, err
}

// authorize sends the user to the authorization server and returns their code.
func (c *oauthClient) authorize(ctx context.Context, p *oauthProvider, record oauthRecord, verifier string) (string, error) {
	u, err := url.Parse(p.AuthorizeURL)
	if err := cmp.Or(err, ctx.Err()); err != nil {
		return "", err
	}
	state := rand.Text()
	digest := sha256.Sum256([]byte(verifier))
	query := u.Query()
	query.Set("response_type", "code")
	query.Set("client_id", record.ClientID)
	query.Set("redirect_uri", c.RedirectURL)
	query.Set("resource", p.resource.ID)
	query.Set("scope", record.Scope)
	query.Set("state", state)
	query.Set("code_challenge", base64.RawURLEncoding.EncodeToString(digest[:]))
	query.Set("code_challenge_method", "S256")

	// Without consent there is no refresh token (OpenID Connect Core, section 11).
	offline := slices.Contains(strings.Fields(record.Scope), "offline_access")
	if p.Issuer == "https://accounts.google.com" { // it has no such scope
		query.Set("access_type", "offline")
		offline = true
	}
	if offline && !query.Has("prompt") {
		query.Set("prompt", "consent")
	}
	u.RawQuery = c.encode(query)

	redirected, err := c.Authorize(ctx, u.String())
	if err != nil {
		return "", err
	}
	if redirected == nil {
		return "", errors.New("OAuthOptions.Authorize returned no URL")
	}
	return c.codeFrom(p, redirected.Query(), state)
}

// codeFrom returns the code in a redirect's query. Nothing there, not even an
// error, is believed until it proves to answer this sign-in.
func (c *oauthClient) codeFrom(p *oauthProvider, reply url.Values, state string) (string, error) {
	needsIssuer := p.SendsIssuer || reply.Has("iss")
	fromIssuer := len(reply["iss"]) == 1 && c.isIssuer(p, reply.Get("iss"))
	switch {
	case reply.Get("state") != state:
		return "", errors.New("the redirect's state is not that of this sign-in")
	case needsIssuer && !fromIssuer:
		return "", fmt.Errorf("the redirect's iss is %.200q, not this issuer; only if both are one server, set OAuthOptions.MetadataIssuer to it", strings.Join(reply["iss"], " "))
	case reply.Has("error"):
		return "", &oauthError{reply.Get("error"), reply.Get("error_description")}
	case reply.Get("code") == "":
		return "", errors.New("the redirect has no code")
	}
	return reply.Get("code"), nil
}

// isIssuer reports whether a redirect's iss names p. RFC 9207 compares exactly,
// so here a final slash counts.
func (c *oauthClient) isIssuer(p *oauthProvider, iss string) bool {
	// Entra ID puts the user's tenant, a GUID, in the placeholder.
	otherName := strings.Replace(regexp.QuoteMeta(c.MetadataIssuer), `\{tenantid\}`, "[0-9a-f-]+", 1)
	renamed, _ := regexp.MatchString("^"+otherName+"$", iss)
	return iss == p.Issuer || (iss != "" && renamed)
}

// authMethod returns the first choice that p lists, or else the first of all.
func (p *oauthProvider) authMethod(choices ...string) string {
	for _, method := range choices {
		if slices.Contains(p.AuthMethods, method) {
			return method
		}
	}
	return choices[0]
}

// oauthRefusesClient reports whether the token endpoint objected to the client
// and not to the grant, which is then unspent. The Python SDK says so by status alone.
func oauthRefusesClient(status int, err error) bool {
	code := oauthRefusal(err).code
	return code == "invalid_client" || (status == http.StatusUnauthorized && code != "invalid_grant")
}

type oauthTokenReply struct {
	AccessToken  string          `json:"access_token"`
	RefreshToken string          `json:"refresh_token"`
	Type         string          `json:"token_type"`
	Seconds      json.RawMessage `json:"expires_in"` // Entra ID may quote it
}

// token posts a grant and returns record with the new tokens. It goes on after
// ctx ends: the server may already have spent the code or refresh token.
func (c *oauthClient) token(ctx context.Context, p *oauthProvider, record oauthRecord, form url.Values) (_ oauthRecord, status int, err error) {
	var reply oauthTokenReply
	status, err = c.postGrant(context.WithoutCancel(ctx), p, record.oauthIdentity, form, &reply)
	if refusal, ok := errorAs[*oauthError](err); ok {
		// Some servers repeat what they refuse. Repeats past those shown can stay.
		secret := cmp.Or(record.ClientSecret, c.ClientSecret)
		for _, s := range []string{secret, form.Get("refresh_token"), form.Get("code"), form.Get("assertion"), form.Get("client_assertion")} {
			if s != "" {
				refusal.description = strings.Replace(refusal.description, s, "[hidden]", oauthErrorBytes)
			}
		}
	}

	// Slack gives as the type whom the token acts for.
	isBearer := slices.Contains([]string{"", "bearer", "user", "bot"}, strings.ToLower(reply.Type))
	fitsHeader := reply.AccessToken != "" && !strings.ContainsFunc(reply.AccessToken, unicode.IsControl)
	if err == nil && (!isBearer || !fitsHeader) {
		err = errors.New("the reply has no bearer token")
	}
	if err != nil {
		return record, status, fmt.Errorf("%s grant at %s: %w%s", form.Get("grant_type"), p.TokenURL, err, c.advice(p, err))
	}

	record.AccessToken = reply.AccessToken
	record.RefreshToken = cmp.Or(reply.RefreshToken, record.RefreshToken)
	record.Expiry = time.Time{}
	// A lifetime that cannot be read costs one refused request, no more.
	life, _ := time.ParseDuration(strings.Trim(clipTo([]byte(reply.Seconds), 32), `"`) + "s")
	if life > 0 {
		record.Expiry = time.Now().UTC().Add(life)
	}
	return record, status, nil
}

// postGrant adds to form the proof of who the client is, and sends it to the
// token endpoint.
func (c *oauthClient) postGrant(ctx context.Context, p *oauthProvider, id oauthIdentity, form url.Values, reply any) (int, error) {
	header := http.Header{"Content-Type": {"application/x-www-form-urlencoded"}}
	form.Set("resource", p.resource.ID)
	form.Set("client_id", id.ClientID)
	secret := cmp.Or(id.ClientSecret, c.ClientSecret)
	method := cmp.Or(id.AuthMethod, p.authMethod("client_secret_basic", "client_secret_post", "none"))
	switch {
	case c.PrivateKey != nil && id.ClientID == cmp.Or(c.ClientID, c.ClientMetadataURL):
		jwt, err := c.signJWT(id.ClientID, cmp.Or(c.KeyAudience, p.name))
		if err != nil {
			return 0, fmt.Errorf("signing with OAuthOptions.PrivateKey: %w", err)
		}
		form.Set("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer")
		form.Set("client_assertion", jwt)
	case secret == "" || method == "none":
		// A public client proves nothing.
	case method == "client_secret_post":
		form.Set("client_secret", secret)
	default:
		// Okta refuses a client_id beside Basic, and the Python SDK requires one.
		// Metadata says what a server supports, but not which of those a client
		// was registered with, so the form may be worth a last try.
		pair := url.QueryEscape(id.ClientID) + ":" + url.QueryEscape(secret)
		header.Set("Authorization", "Basic "+base64.StdEncoding.EncodeToString([]byte(pair)))
		mayTakeForm := len(p.AuthMethods) == 0 || slices.Contains(p.AuthMethods, "client_secret_post")
		for try, clientID := range []string{"", id.ClientID} {
			form.Set("client_id", clientID)
			status, err := c.call(ctx, p.TokenURL, header, c.encode(form), reply)
			last := try == 1 && (id.AuthMethod != "" || !mayTakeForm)
			if last || !oauthRefusesClient(status, err) {
				return status, err
			}
		}
		header.Del("Authorization")
		form.Set("client_secret", secret)
	}
	return c.call(ctx, p.TokenURL, header, c.encode(form), reply)
}

// encode applies OAuthOptions.Parameters to form, and encodes what has a value.
func (c *oauthClient) encode(form url.Values) string {
	for name, value := range c.Parameters {
		form.Set(name, value)
	}
	maps.DeleteFunc(form, func(name string, _ []string) bool { return form.Get(name) == "" })
	return form.Encode()
}

// advice names the option that may overcome a refusal, as the end of a message.
func (c *oauthClient) advice(p *oauthProvider, err error) string {
	refusal := oauthRefusal(err)
	says := func(text string) bool { return strings.Contains(refusal.description, text) }
	switch {
	case refusal.code == "invalid_target", says("AADSTS9010010"), says("AADSTS901002"):
		return `; if the server takes no resource parameter, as Entra ID may not, set "resource" to "" in OAuthOptions.Parameters`
	case says("AADSTS90094"), says("AADSTS90095"):
		return `; if an administrator has consented already, set "prompt" to "" in OAuthOptions.Parameters`
	case refusal.code == "invalid_client" && c.PrivateKey != nil && c.KeyAudience == "":
		return fmt.Sprintf("; if the server wants its token endpoint as the JWT's audience, as Okta does, set OAuthOptions.KeyAudience to %.200q", p.TokenURL)
	}
	return ""
}

// signJWT returns a JWT that proves to the audience who the client is.
func (c *oauthClient) signJWT(clientID, audience string) (string, error) {
	algorithm, hash, _ := oauthAlgorithm(c.PrivateKey) // OAuth has checked the key
	header := fmt.Appendf(nil, `{"alg":%q,"typ":"JWT"}`, algorithm)
	if c.KeyID != "" {
		header = jsonSet(header, "kid", jsonQuote(c.KeyID))
	}
	now := time.Now()
	claims := fmt.Appendf(nil, `{"iss":%s,"sub":%[1]s,"aud":%s,"jti":%q,"iat":%d,"exp":%d}`,
		jsonQuote(clientID), jsonQuote(audience), rand.Text(), now.Unix(), now.Add(5*time.Minute).Unix())

	encode := base64.RawURLEncoding.EncodeToString
	text := encode(header) + "." + encode(claims)
	signature, err := crypto.SignMessage(c.PrivateKey, rand.Reader, []byte(text), hash)
	if err != nil {
		return "", err
	}

	// A JWT has an ECDSA signature as two numbers of fixed width, not as ASN.1.
	if key, ok := c.PrivateKey.Public().(*ecdsa.PublicKey); ok {
		var sig struct{ R, S *big.Int }
		size := (key.Params().BitSize + 7) / 8
		_, err := asn1.Unmarshal(signature, &sig)
		if err != nil || max(sig.R.BitLen(), sig.S.BitLen()) > 8*size {
			return "", errors.New("malformed ECDSA signature")
		}
		signature = append(sig.R.FillBytes(make([]byte, size)), sig.S.FillBytes(make([]byte, size))...)
	}
	return text + "." + encode(signature), nil
}

func oauthAlgorithm(signer crypto.Signer) (string, crypto.Hash, error) {
	switch key := signer.Public().(type) {
	case *rsa.PublicKey:
		return "RS256", crypto.SHA256, nil
	case ed25519.PublicKey:
		return "EdDSA", 0, nil
	case *ecdsa.PublicKey:
		switch key.Params().BitSize {
		case 256:
			return "ES256", crypto.SHA256, nil
		case 384:
			return "ES384", crypto.SHA384, nil
		case 521:
			return "ES512", crypto.SHA512, nil
		}
	}
	return "", 0, errors.New("OAuthOptions.PrivateKey must be an RSA, Ed25519, or ECDSA P-256, P-384 or P-521 key")
}
