package mcp

// This file leads from a challenge to an authorization server, by way of the
// protected resource metadata (RFC 9728) and the server's own (RFC 8414, OpenID
// Connect Discovery). It also decides which URLs an OAuth client may contact.

import (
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
	oauthReplyBytes = 1 << 20
	oauthTimeout    = 30 * time.Second
	oauthRedirects  = 5
)

type oauthResource struct {
	ID      string   `json:"resource"`
	Issuers []string `json:"authorization_servers"`
	Scopes  []string `json:"scopes_supported"`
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
	document string // where this was read
}

// discover reads and checks both documents. It runs for every renewal, because
// that is how a move to another authorization server comes to light.
func (c *oauthClient) discover(ctx context.Context, metadata string) (*oauthProvider, error) {
	if !oauthSecure(c.server) {
		return nil, fmt.Errorf("%s asks for a token, which needs https or a loopback address", c.server)
	}
	urls := []string{metadata}
	if metadata == "" {
		root := originOf(c.server) + wellKnownResource
		urls = []string{root + strings.TrimSuffix(c.server.EscapedPath(), "/"), root}
	}
	resource, document, err := oauthFetch[oauthResource](ctx, c, urls)
	if err != nil {
		return nil, fmt.Errorf("protected resource metadata %w", err)
	}
	issuer, u, err := c.chooseIssuer(resource)
	if err != nil {
		return nil, fmt.Errorf("protected resource metadata %s: %w", document, err)
	}

	origin, path := originOf(u), strings.TrimSuffix(u.EscapedPath(), "/")
	p, document, err := oauthFetch[oauthProvider](ctx, c, []string{
		origin + "/.well-known/oauth-authorization-server" + path,
		origin + "/.well-known/openid-configuration" + path,
		origin + path + "/.well-known/openid-configuration",
	})
	if err != nil {
		return nil, fmt.Errorf("authorization server metadata %w", err)
	}
	p.resource, p.document = resource, document
	if p.Issuer != issuer {
		return nil, p.errorf("its issuer is %.200q, not %.200q", p.Issuer, issuer)
	}
	if p.TokenURL == "" {
		return nil, p.errorf("it has no token_endpoint")
	}
	for _, endpoint := range []string{p.TokenURL, p.AuthorizeURL, p.RegisterURL} {
		if _, err := c.endpoint(endpoint); err != nil && endpoint != "" {
			return nil, p.errorf("%w", err)
		}
	}
	if c.ClientID != "" {
		c.Issuer = p.Issuer
	}
	return p, nil
}

func (p *oauthProvider) errorf(format string, args ...any) error {
	return fmt.Errorf("authorization server metadata %s: %w", p.document, fmt.Errorf(format, args...))
}

// chooseIssuer checks that r is the server, or a path above it, and picks one
// of its authorization servers.
func (c *oauthClient) chooseIssuer(r *oauthResource) (string, *url.URL, error) {
	u, err := url.Parse(r.ID)
	if err != nil || originOf(u) != originOf(c.server) || u.Fragment != "" ||
		!strings.HasPrefix(c.server.EscapedPath()+"/", strings.TrimSuffix(u.EscapedPath(), "/")+"/") {
		return "", nil, fmt.Errorf("it describes the resource %.200q, not %s", r.ID, c.server)
	}
	if len(r.Issuers) == 0 {
		return "", nil, errors.New("it has no authorization_servers")
	}
	issuer := cmp.Or(c.Issuer, r.Issuers[0])
	if !slices.Contains(r.Issuers, issuer) {
		return "", nil, fmt.Errorf("it names the issuer %.200q, but this client belongs to %q", r.Issuers[0], issuer)
	}
	u, err = c.endpoint(issuer)
	return issuer, u, err
}

// oauthFetch returns the first of urls that holds a document, and its URL. A web
// page counts as absent. An outage ends the search, lest it change the result.
func oauthFetch[T any](ctx context.Context, c *oauthClient, urls []string) (*T, string, error) {
	var errs []error
	for _, address := range slices.Compact(urls) {
		document, status := new(T), 0
		_, err := c.endpoint(address)
		if err == nil {
			status, err = c.call(ctx, address, http.Header{}, "", document)
		}
		if err == nil {
			return document, address, nil
		}
		errs = append(errs, fmt.Errorf("%s: %w", address, err))
		if oauthOutage(status) {
			break
		}
	}
	return nil, "", errors.Join(errs...)
}

// oauthOutage reports whether a status from call says nothing about the request.
func oauthOutage(status int) bool {
	return status == 0 || status == http.StatusRequestTimeout || status == http.StatusTooManyRequests || status >= 500 && status != http.StatusNotImplemented
}

// An oauthError is a refusal in the terms of RFC 6749, section 5.2.
type oauthError struct{ code, description string }

func (e *oauthError) Error() string {
	return fmt.Sprintf("refused with %.300q", strings.TrimSuffix(e.code+": "+e.description, ": "))
}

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
	req.Header = header
	header.Set("Accept", "application/json")
	client := http.Client{Transport: c.Transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		if body != "" || len(via) > oauthRedirects {
			return http.ErrUseLastResponse
		}
		_, err := c.endpoint(next.URL.String())
		return err
	}}
	resp, err := client.Do(req)
	if err != nil {
		return 0, cmp.Or(errors.Unwrap(err), err) // the caller names the URL
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(io.LimitReader(resp.Body, oauthReplyBytes+1))
	if err != nil {
		return 0, err
	}
	if len(data) > oauthReplyBytes {
		return resp.StatusCode, fmt.Errorf("larger than the limit of %d bytes", oauthReplyBytes)
	}
	object, err := jsonCheck(data, 32, nil)
	if err != nil {
		object, err = nil, fmt.Errorf("malformed: %w", err)
	}
	if code := jsonString(jsonGet(object, "error")); code != "" {
		err = &oauthError{code, jsonString(jsonGet(object, "error_description"))}
	} else if resp.StatusCode/100 != 2 {
		err = fmt.Errorf("HTTP status %d", resp.StatusCode)
	} else if err == nil {
		if err = json.Unmarshal(object, reply); err != nil {
			err = fmt.Errorf("malformed: %w", err)
		}
	}
	return resp.StatusCode, err
}

// endpoint parses a URL that a server supplied, if the client may go there.
func (c *oauthClient) endpoint(address string) (*url.URL, error) {
	u, err := url.Parse(address)
	if err != nil || !oauthSecure(u) || isLoopback(u.Hostname()) && !isLoopback(c.server.Hostname()) {
		return nil, fmt.Errorf("%.200q must be https, and may be loopback only if the server is", address)
	}
	return u, nil
}

func oauthSecure(u *url.URL) bool {
	return u.Scheme == "https" && u.Hostname() != "" || u.Scheme == "http" && isLoopback(u.Hostname())
}
