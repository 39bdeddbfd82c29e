package mcp

// This file leads from a challenge to an authorization server, by way of the
// protected resource metadata (RFC 9728) and the server's own (RFC 8414, OpenID
// Connect Discovery), or by the rules of revision 2025-03-26 where there is no
// resource metadata. It decides which URLs may be contacted, and makes every
// request to them.

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// What one exchange with an authorization server may cost.
const (
	oauthReplyBytes   = 1 << 20
	oauthReplyEntries = 10_000 // in all of a reply's lists together
	oauthReplyDepth   = 32
	oauthURLBytes     = 8 << 10
	oauthErrorBytes   = 300 // of a refusal's description that are shown
	oauthTimeout      = 30 * time.Second
	oauthRedirects    = 5
)

type oauthResource struct {
	ID      string   `json:"resource"`
	Issuers []string `json:"authorization_servers"`
	Scopes  []string `json:"scopes_supported"`

	issuer string // the first of Issuers that the client may use
}

// An oauthProvider is an authorization server and the resource that named it.
type oauthProvider struct {
	Issuer           string   `json:"issuer"`
	AuthorizeURL     string   `json:"authorization_endpoint"`
	TokenURL         string   `json:"token_endpoint"`
	RegisterURL      string   `json:"registration_endpoint"`
	Scopes           []string `json:"scopes_supported"`
	AuthMethods      []string `json:"token_endpoint_auth_methods_supported"`
	PKCEMethods      []string `json:"code_challenge_methods_supported"`
	SendsIssuer      bool     `json:"authorization_response_iss_parameter_supported"`
	TakesMetadataURL bool     `json:"client_id_metadata_document_supported"`

	resource *oauthResource
	name     string // Issuer, unless that is only OAuthOptions.MetadataIssuer
	key      string // of its record in the TokenStore
	document string // where this was read, or empty if the endpoints are the defaults
}

func (p *oauthProvider) errorf(format string, args ...any) error {
	return fmt.Errorf("authorization server metadata %s: %w", p.document, fmt.Errorf(format, args...))
}

// discover reads and checks both documents. It runs for every renewal, because
// that is how a move to another authorization server comes to light.
func (c *oauthClient) discover(ctx context.Context, metadata string) (*oauthProvider, error) {
	if !oauthSecure(c.server) {
		return nil, fmt.Errorf("%s asks for a token, which needs https or a loopback address", c.server)
	}
	origin := originOf(c.server)
	root := origin + wellKnownResource
	urls := []string{root + strings.TrimSuffix(c.server.EscapedPath(), "/"), root}
	if metadata != "" {
		urls = slices.Insert(urls, 0, metadata)
	}
	resource, _, err := oauthFetch(ctx, c, urls, http.Header{}, c.checkResource)

	// In 2025-03-26 there is no such document, and the server's origin is its
	// authorization server. Later revisions allow one that is configured.
	header := http.Header{}
	_, absent := errorAs[oauthAbsent](err)
	legacy := absent && metadata == ""
	if legacy {
		resource = &oauthResource{ID: c.server.String(), issuer: cmp.Or(c.Issuer, origin)}
		header.Set(headerRevision, "2025-03-26")
	} else if err != nil {
		return nil, fmt.Errorf("protected resource metadata %w", err)
	}

	p, document, err := c.fetchProvider(ctx, resource.issuer, header)
	_, absent = errorAs[oauthAbsent](err)
	if legacy && absent && oauthSameIssuer(resource.issuer, origin) {
		// That revision has default endpoints, and requires PKCE of every server.
		p = &oauthProvider{
			Issuer:       origin,
			AuthorizeURL: origin + "/authorize",
			TokenURL:     origin + "/token",
			RegisterURL:  origin + "/register",
			PKCEMethods:  []string{"S256"},
		}
	} else if err != nil {
		return nil, fmt.Errorf("authorization server metadata %w", err)
	}
	p.resource = resource
	p.document = document
	p.name = p.Issuer
	if !oauthSameIssuer(p.Issuer, resource.issuer) {
		p.name = c.Issuer
	}
	p.key = strings.TrimSpace(p.name + " " + resource.ID + " " + c.ClientID)

	// Credentials that were configured stay with the first issuer that gets them.
	if c.ClientID != "" || c.Assertion != nil {
		c.Issuer = cmp.Or(c.Issuer, p.name)
	}
	return p, nil
}

// checkResource checks that r describes the server, or a path above it, and
// chooses an authorization server that the client may use.
func (c *oauthClient) checkResource(r *oauthResource) error {
	renamed := r.ID != "" && r.ID == c.Parameters["resource"]
	if !renamed && !c.isWithin(r.ID) {
		return fmt.Errorf(`it describes the resource %.200q, not %s; only if both are one server, give that as "resource" in OAuthOptions.Parameters`, r.ID, c.server)
	}
	if len(r.Issuers) == 0 {
		return errors.New("it has no authorization_servers")
	}
	if len(strings.Join(r.Scopes, " ")) > oauthChallengeBytes {
		return fmt.Errorf("its scopes are longer than the limit of %d bytes", oauthChallengeBytes)
	}
	allowed := func(issuer string) bool { return c.Issuer == "" || oauthSameIssuer(issuer, c.Issuer) }
	i := slices.IndexFunc(r.Issuers, allowed)
	if i < 0 {
		return fmt.Errorf("it names the issuer %.200q, but this client belongs to %q", r.Issuers[0], c.Issuer)
	}
	r.issuer = r.Issuers[i]
	_, err := c.endpoint(r.issuer)
	return err
}

// isWithin reports whether the server is at the URL resource, or beneath it.
func (c *oauthClient) isWithin(resource string) bool {
	u, err := url.Parse(resource)
	if err != nil || originOf(u) != originOf(c.server) || u.Fragment != "" {
		return false
	}
	return strings.HasPrefix(c.server.EscapedPath()+"/", strings.TrimSuffix(u.EscapedPath(), "/")+"/")
}

// oauthSameIssuer ignores a final slash, which Google's servers add and
// JumpCloud's drop. Both spellings lead to the same metadata URL, so neither
// can speak for another server.
func oauthSameIssuer(a, b string) bool {
	return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/")
}

// fetchProvider reads and checks the metadata of issuer.
func (c *oauthClient) fetchProvider(ctx context.Context, issuer string, header http.Header) (_ *oauthProvider, document string, err error) {
	u, err := c.endpoint(issuer)
	if err != nil {
		return nil, "", err
	}
	origin := originOf(u)
	path := strings.TrimSuffix(u.EscapedPath(), "/")
	urls := []string{
		origin + "/.well-known/oauth-authorization-server" + path,
		origin + "/.well-known/openid-configuration" + path,
		origin + path + "/.well-known/openid-configuration",
		origin + path + "/.well-known/oauth-authorization-server", // a common misreading of RFC 8414
	}
	return oauthFetch(ctx, c, urls, header, func(p *oauthProvider) error { return c.checkProvider(p, issuer) })
}

func (c *oauthClient) checkProvider(p *oauthProvider, issuer string) error {
	renamed := c.MetadataIssuer != "" && p.Issuer == c.MetadataIssuer
	if !renamed && !oauthSameIssuer(p.Issuer, issuer) {
		return fmt.Errorf("its issuer is %.200q, not %.200q; only if both are one server, set OAuthOptions.MetadataIssuer to the first and Issuer to the second", p.Issuer, issuer)
	}
	if p.TokenURL == "" {
		return errors.New("it has no token_endpoint")
	}
	for _, address := range []string{p.TokenURL, p.AuthorizeURL, p.RegisterURL} {
		if _, err := c.endpoint(address); err != nil && address != "" {
			return err
		}
	}
	return nil
}

// An oauthAbsent says that a document is nowhere, as opposed to faulty or unreachable.
type oauthAbsent struct{ error }

// oauthFetch returns the first document at urls that passes check, and its URL.
// An outage ends the search, lest it change the result.
func oauthFetch[T any](ctx context.Context, c *oauthClient, urls []string, header http.Header, check func(*T) error) (*T, string, error) {
	var errs []error
	allAbsent := true
	for _, address := range distinct(urls) {
		if _, err := c.endpoint(address); err != nil {
			errs = append(errs, err)
			continue
		}
		document := new(T)
		status, err := c.call(ctx, address, header, "", document)
		if err == nil {
			err = check(document)
		}
		if err == nil {
			return document, address, nil
		}

		errs = append(errs, fmt.Errorf("%s: %w", clip(address), err))
		if oauthOutage(status, err) {
			return nil, "", errors.Join(errs...)
		}
		// Many sites answer every unknown path with a web page.
		allAbsent = allAbsent && (status >= 400 || errors.Is(err, errOAuthNotJSON))
	}
	if allAbsent {
		return nil, "", oauthAbsent{errors.Join(errs...)}
	}
	return nil, "", errors.Join(errs...)
}

// oauthOutage reports whether a failure of call says nothing about the request.
func oauthOutage(status int, err error) bool {
	code := oauthRefusal(err).code
	busy := status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || code == "temporarily_unavailable"
	broken := (status >= 500 && status != http.StatusNotImplemented) || code == "server_error"
	return status == 0 || busy || broken
}

// An oauthError is a refusal in the terms of RFC 6749, section 5.2.
type oauthError struct{ code, description string }

func (e *oauthError) Error() string {
	text := strings.TrimSuffix(clip(e.code)+": "+clipTo(e.description, oauthErrorBytes), ": ")
	return fmt.Sprintf("refused with %q", text)
}

// oauthRefusal returns the refusal in err, which is zero if there is none.
func oauthRefusal(err error) oauthError {
	refusal, _ := errorAs[*oauthError](err)
	return valueOf(refusal)
}

var errOAuthNotJSON = errors.New("malformed: it is not a JSON object")

// call posts body, or gets if there is none, and decodes the reply. The status
// is zero if no whole reply came. Only a GET follows redirects.
func (c *oauthClient) call(ctx context.Context, address string, header http.Header, body string, reply any) (status int, err error) {
	ctx, cancel := context.WithTimeout(ctx, oauthTimeout)
	defer cancel()
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, address, strings.NewReader(body))
	if err != nil {
		return 0, err
	}
	req.Header = header.Clone()
	req.Header.Set("Accept", mimeJSON) // without this, GitHub answers with a form

	client := http.Client{Transport: c.Transport}
	client.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if body != "" || len(via) > oauthRedirects {
			return http.ErrUseLastResponse
		}
		_, err := c.endpoint(next.URL.String())
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return 0, cmp.Or(errors.Unwrap(err), err) // the caller names the URL
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, oauthReplyBytes+1))
	if err != nil {
		return 0, err
	}
	return resp.StatusCode, oauthDecode(resp.StatusCode, data, reply)
}

// oauthDecode fills reply from a response, or returns the failure that it reports.
func oauthDecode(status int, data []byte, reply any) error {
	if len(data) > oauthReplyBytes {
		return fmt.Errorf("larger than the limit of %d bytes", oauthReplyBytes)
	}
	object, malformed := jsonCheck(data, oauthReplyDepth, nil)
	entries := 0
	for _, value := range jsonMembers(object) {
		entries += jsonLen(value)
	}

	// GitHub and Slack refuse with status 200, so the body counts first.
	code := jsonString(jsonGet(object, "error"))
	switch {
	case code != "":
		return &oauthError{code, jsonString(jsonGet(object, "error_description"))}
	case status/100 != 2:
		return fmt.Errorf("HTTP status %d", status)
	case !bytes.HasPrefix(bytes.TrimSpace(data), []byte("{")):
		return errOAuthNotJSON
	case malformed != nil:
		return fmt.Errorf("malformed: %w", malformed)
	case entries > oauthReplyEntries:
		return fmt.Errorf("its lists are longer than the limit of %d entries", oauthReplyEntries)
	}
	if err := json.Unmarshal(object, reply); err != nil {
		return fmt.Errorf("malformed: %w", err)
	}
	return nil
}

// endpoint parses a URL that a server supplied, if the client may go there.
func (c *oauthClient) endpoint(address string) (*url.URL, error) {
	if len(address) > oauthURLBytes {
		return nil, fmt.Errorf("the URL %.200q is longer than the limit of %d bytes", address, oauthURLBytes)
	}
	u, err := url.Parse(address)
	// A server on the network must not steer the client to its own machine.
	if err != nil || !oauthSecure(u) || (isLoopback(u.Hostname()) && !isLoopback(c.server.Hostname())) {
		return nil, fmt.Errorf("%.200q must be https, and may be loopback only if the server is", address)
	}
	return u, nil
}

func oauthSecure(u *url.URL) bool {
	if u.Scheme == "http" {
		return isLoopback(u.Hostname())
	}
	return u.Scheme == "https" && u.Hostname() != ""
}
