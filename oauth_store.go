package mcp

// This file keeps what an OAuth client has been given, between requests and
// between runs.

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// A TokenStore keeps one user's OAuth credentials. It must guard them as it
// would passwords. One transport from [OAuth] calls it from one goroutine at a
// time; several, in any number of processes, may share it.
//
// A key is the issuer, the resource and any OAuthOptions.ClientID, joined by
// spaces. A record is a JSON object with "version" 1 and, where they apply, the
// strings "client_id", "client_secret" (only of a client that registered itself),
// "token_endpoint_auth_method", "redirect_uri", "access_token", "refresh_token",
// "scope" and "expiry" (RFC 3339). A store need not look inside either.
type TokenStore interface {
	// Load returns the record last saved under key, or nil and no error if
	// there is none.
	Load(ctx context.Context, key string) ([]byte, error)
	// Save replaces the record under key as a whole. If it fails, the requests
	// that were waiting fail, and later ones use the record from memory.
	Save(ctx context.Context, key string, record []byte) error
}

const oauthRecordVersion = 1

type oauthRecord struct {
	Version int `json:"version"`
	oauthIdentity
	RedirectURI  string    `json:"redirect_uri,omitempty"` // set while a registration may serve for another sign-in
	AccessToken  string    `json:"access_token,omitempty"`
	RefreshToken string    `json:"refresh_token,omitempty"`
	Scope        string    `json:"scope,omitempty"` // as asked for, which may be more than was granted
	Expiry       time.Time `json:"expiry,omitzero"`
}

// An oauthIdentity is how an authorization server knows the client.
type oauthIdentity struct {
	ClientID     string `json:"client_id"`
	ClientSecret string `json:"client_secret,omitempty"`
	AuthMethod   string `json:"token_endpoint_auth_method,omitempty"`
}

func (r *oauthRecord) expired() bool { return !r.Expiry.IsZero() && !time.Now().Before(r.Expiry) }

// covers reports whether everything in scope was asked for.
func (r *oauthRecord) covers(scope string) bool {
	return oauthUnion(r.Scope, scope) == oauthUnion(r.Scope)
}

// oauthUnion joins lists of scopes, in order and without repeats.
func oauthUnion(scopes ...string) string {
	return strings.Join(distinct(strings.Fields(strings.Join(scopes, " "))), " ")
}

func (c *oauthClient) key(p *oauthProvider) string {
	return strings.TrimSpace(p.Issuer + " " + p.resource.ID + " " + c.ClientID)
}

func (c *oauthClient) load(ctx context.Context, p *oauthProvider) (oauthRecord, error) {
	record, ok := c.unsaved[c.key(p)]
	if ok || c.Store == nil {
		return record, nil
	}
	data, err := c.Store.Load(ctx, c.key(p))
	if err == nil && len(data) > 0 {
		if err = json.Unmarshal(data, &record); err == nil && record.Version != oauthRecordVersion {
			err = fmt.Errorf("it has version %d, not %d", record.Version, oauthRecordVersion)
		}
	}
	if err != nil {
		return record, fmt.Errorf("loading the record %q: %w", c.key(p), err)
	}
	return record, nil
}

// save goes on after ctx ends: the record may hold the only live refresh token.
func (c *oauthClient) save(ctx context.Context, p *oauthProvider, record oauthRecord) error {
	record.Version = oauthRecordVersion
	c.unsaved[c.key(p)] = record
	if c.Store == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), oauthTimeout)
	defer cancel()
	data, err := json.Marshal(record)
	if err == nil {
		err = c.Store.Save(ctx, c.key(p), data)
	}
	if err != nil {
		return fmt.Errorf("saving the record %q: %w", c.key(p), err)
	}
	delete(c.unsaved, c.key(p))
	return nil
}
