package mcp

// This file keeps what the OAuth client is given, in a TokenStore that other
// processes may be changing at the same time.

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"time"
)

// A TokenStore keeps one user's OAuth credentials. It must guard them as it
// would passwords. One transport from [OAuth] calls it from one goroutine at a
// time; several, in any number of processes, may share it. A transport reads
// the store whenever its token is refused, so it finds what another has saved.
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

func (r *oauthRecord) expired() bool {
	return !r.Expiry.IsZero() && !time.Now().Before(r.Expiry)
}

// covers reports whether everything in scope was asked for.
func (r *oauthRecord) covers(scope string) bool {
	return oauthUnion(r.Scope, scope) == oauthUnion(r.Scope)
}

// oauthUnion joins lists of scopes, in order and without repeats.
func oauthUnion(scopes ...string) string {
	return strings.Join(distinct(strings.Fields(strings.Join(scopes, " "))), " ")
}

// meets reports whether the record has the scopes that a step-up asks for.
func (r *oauthRecord) meets(challenge oauthChallenge) bool {
	return !challenge.stepUp || r.covers(challenge.scope)
}

// sameTokens reports whether both records come from one reply of the token endpoint.
func (r *oauthRecord) sameTokens(other oauthRecord) bool {
	return r.AccessToken == other.AccessToken && r.RefreshToken == other.RefreshToken
}

// load returns the newest record, which is zero if there is none. One that
// could not be saved stands until another process saves something else.
func (c *oauthClient) load(ctx context.Context, key string) (oauthRecord, error) {
	stored, err := c.read(ctx, key)
	if err == nil && !stored.sameTokens(c.stored[key]) {
		c.stored[key] = stored
		delete(c.unsaved, key)
	}
	if record, ok := c.unsaved[key]; ok {
		return record, nil
	}
	if err != nil {
		return oauthRecord{}, fmt.Errorf("loading the record %q: %w", key, err)
	}
	return stored, nil
}

func (c *oauthClient) read(ctx context.Context, key string) (record oauthRecord, err error) {
	if c.Store == nil {
		return record, nil
	}
	data, err := c.Store.Load(ctx, key)
	if err != nil || len(data) == 0 {
		return record, err
	}
	err = json.Unmarshal(data, &record)
	if err == nil && record.Version != oauthRecordVersion {
		err = fmt.Errorf("it has version %d, not %d", record.Version, oauthRecordVersion)
	}
	return record, err
}

// save goes on after ctx ends: the record may hold the only live refresh token.
func (c *oauthClient) save(ctx context.Context, key string, record oauthRecord) error {
	record.Version = oauthRecordVersion
	c.unsaved[key] = record
	if c.Store == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), oauthTimeout)
	defer cancel()
	data, err := json.Marshal(record)
	if err == nil {
		err = c.Store.Save(ctx, key, data)
	}
	if err != nil {
		return fmt.Errorf("saving the record %q: %w", key, err)
	}
	c.stored[key] = record
	delete(c.unsaved, key)
	return nil
}

// saveRefreshed saves a refreshed record, unless another process has signed out
// or signed in differently while the refresh was under way.
func (c *oauthClient) saveRefreshed(ctx context.Context, key string, record oauthRecord) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), oauthTimeout)
	defer cancel()
	latest, err := c.load(ctx, key)
	replaced := latest.ClientID != record.ClientID || latest.Scope != record.Scope
	if err == nil && replaced {
		return nil
	}
	return c.save(ctx, key, record)
}

// oauthRaceWait is how long the loser of a race to refresh looks for the winner's record.
const oauthRaceWait = 2 * time.Second

// loadSuccessor reads the store again after the refresh token of old was
// refused. Another process may have spent it first, and may not have saved what
// it got yet, so this waits a little, once for each token.
func (c *oauthClient) loadSuccessor(ctx context.Context, key string, old oauthRecord) (oauthRecord, error) {
	deadline := time.Now().Add(oauthRaceWait)
	for {
		latest, err := c.load(ctx, key)
		waited := c.Store == nil || c.spent == old.RefreshToken || time.Now().After(deadline)
		if err != nil || waited || !latest.sameTokens(old) {
			c.spent = old.RefreshToken
			return latest, err
		}
		if !sleep(ctx, oauthRaceWait/20) {
			return latest, ctx.Err()
		}
	}
}
