package mcp_test

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"strings"
	"testing"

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
