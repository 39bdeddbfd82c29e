package mcp_test

import (
	"context"
	"errors"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// oauthSplit sends requests for localhost to the MCP server, and others to the fake.
type oauthSplit struct{ server, fake http.RoundTripper }

func (s oauthSplit) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Host == "localhost" {
		return s.server.RoundTrip(r)
	}
	return s.fake.RoundTrip(r)
}

func TestOAuthSignsInOverEveryNetworkTransport(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		f, s := newOAuthFake(t), newServer(t, "protected", nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "whoami"}, func(ctx context.Context, _ none) (string, error) {
			return mcp.BindingFrom(ctx).Principal.ID, nil
		}))
		transport := w.url(serveHTTP(t, s.HTTPHandler(&mcp.HTTPOptions{
			AuthorizationServers: []string{oauthIssuer},
			Scopes:               []string{"read"},
			Authenticate: func(r *http.Request) (mcp.Principal, error) {
				f.mu.Lock()
				defer f.mu.Unlock()
				scope, ok := f.access[strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer ")]
				if !ok {
					return mcp.Principal{}, errors.New("unknown token")
				}
				return mcp.Principal{ID: "user", Scopes: strings.Fields(scope)}, nil
			},
		})))
		opts := f.options()
		opts.Transport = oauthSplit{transport.HTTPClient.Transport, f}
		auth, err := mcp.OAuth(transport.URL, opts)
		must(t, err)
		transport.HTTPClient = &http.Client{Transport: auth}

		declined := errors.New("declined")
		f.user = func(context.Context, url.Values) error { return declined }
		_, err = mcp.Connect(t.Context(), transport, &mcp.ClientOptions{Revision: w.revision})
		if !errors.Is(err, declined) || errors.Is(err, mcp.ErrInterrupted) || len(f.signIns) != 1 {
			t.Errorf("after %d declined sign-ins: %v", len(f.signIns), err)
		}

		f.user = nil
		c := w.dial(t, transport, nil)
		for range 2 {
			if got, err := mcp.Call[string](t.Context(), c, "whoami", nil); got != "user" || err != nil {
				t.Errorf("whoami = %q, %v", got, err)
			}
			f.mu.Lock()
			clear(f.access)
			f.mu.Unlock()
		}
		if len(f.signIns) != 2 {
			t.Errorf("%d sign-ins, want 2", len(f.signIns))
		}
	})
}

func TestADeclinedSignInIsNotRepeatedUnasked(t *testing.T) {
	t.Parallel()
	eachOf(t, []string{mcp.TransportStreamable}, func(t *testing.T, w wire) {
		s := scriptServer(t, nil)
		expires := time.Now().Add(time.Minute)
		mux := http.NewServeMux()
		mux.Handle("/", s.HTTPHandler(&mcp.HTTPOptions{
			AuthorizationServers: []string{"http://localhost"},
			Authenticate: func(r *http.Request) (mcp.Principal, error) {
				return mcp.Principal{ID: r.Header.Get("Authorization"), Expires: expires}, nil
			},
		}))
		mux.HandleFunc("/.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
			io.WriteString(w, `{"issuer":"http://localhost","authorization_endpoint":"http://localhost/a","token_endpoint":"http://localhost/token","code_challenge_methods_supported":["S256"]}`)
		})
		mux.HandleFunc("/token", func(w http.ResponseWriter, _ *http.Request) { io.WriteString(w, `{"access_token":"t"}`) })
		var prompts atomic.Int32
		rt, err := mcp.OAuth("http://localhost/mcp", &mcp.OAuthOptions{
			ClientID: "c", RedirectURL: "http://localhost/back", Transport: serveHTTP(t, mux).Transport,
			Authorize: func(_ context.Context, address string) (*url.URL, error) {
				if prompts.Add(1) > 1 {
					return nil, errors.New("the user said no")
				}
				u, _ := url.Parse(address)
				return url.Parse("http://localhost/back?code=c&state=" + u.Query().Get("state"))
			},
		})
		must(t, err)
		c := w.dial(t, w.url(&http.Client{Transport: rt}), nil)
		if w.revision == mcp.RevisionStateless {
			_, err = c.OnListChanged(t.Context(), func(context.Context, mcp.Kind) {})
			must(t, err)
		}
		time.Sleep(11 * time.Minute)
		idle := prompts.Load()
		if idle > 2 {
			t.Errorf("an idle client prompted %d times in ten minutes", idle-1)
		}
		if c.Close(); prompts.Load() > idle {
			t.Error("Close prompted for a sign-in")
		}
	})
}

func TestDiscoveryTriesEveryWellKnownURL(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := serveHTTP(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			switch {
			case strings.Contains(r.URL.Path, "protected-resource"):
				io.WriteString(w, `{"resource":"http://localhost/mcp","authorization_servers":["http://localhost"]}`)
			case strings.Contains(r.URL.Path, "authorization-server"):
				w.WriteHeader(501)
			case strings.Contains(r.URL.Path, "openid"):
				io.WriteString(w, `{"issuer":"http://localhost","token_endpoint":"http://localhost/token"}`)
			case r.URL.Path == "/token":
				io.WriteString(w, `{"access_token":"t"}`)
			case r.Header.Get("Authorization") == "":
				w.WriteHeader(401)
			}
		})).Transport
		rt, err := mcp.OAuth("http://localhost/mcp", &mcp.OAuthOptions{ClientID: "c", ClientSecret: "s", Issuer: "http://localhost", Transport: base})
		must(t, err)
		resp, err := (&http.Client{Transport: rt}).Get("http://localhost/mcp")
		must(t, err)
		resp.Body.Close()
		equal(t, resp.StatusCode, 200)
	})
}

func TestASecretThatOutlivesARunNeedsItsIssuer(t *testing.T) {
	_, err := mcp.OAuth("http://localhost/mcp", &mcp.OAuthOptions{ClientID: "c", ClientSecret: "s", Store: struct{ mcp.TokenStore }{}})
	wantError(t, err, "needs an Issuer")
}
