package mcp_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"

	"github.com/mcp/mcp"
)

// One rule decides both what a caller sees and what it may call.
func ExampleGuard() {
	ctx := context.Background()
	gateway := mcp.NewServer("gateway", "1.0.0", nil)
	err := gateway.Mount("", serverWithTools("docs", "search", "delete"), &mcp.MountOptions{
		Guard: func(ctx context.Context, e mcp.Entry) error {
			if e.Name == "delete" && mcp.BindingFrom(ctx).Principal.ID != "admin" {
				return errors.New("for the administrator only")
			}
			return nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	callEveryTool(gateway) // as nobody
	c, err := mcp.Connect(ctx, mcp.InProcess(gateway), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	_, err = mcp.Call[string](ctx, c, "delete", nil)
	fmt.Println(err)
	// Output:
	// search: search ran in docs
	// unknown tool "delete" (code -32602)
}

// A token that is valid, but was issued for another service, must be refused.
func ExampleHTTPOptions_authenticate() {
	const endpoint = "https://mcp.example.com/mcp"
	// A real server gets claims from a JWT library, or by introspection.
	claimsOf := map[string]struct {
		subject          string
		audience, scopes []string
	}{
		"for-us":   {"user-1", []string{endpoint}, []string{"mcp"}},
		"for-mail": {"user-1", []string{"https://mail.example.com"}, []string{"mcp"}},
	}
	s := mcp.NewServer("docs", "1.0.0", &mcp.ServerOptions{Logger: slog.New(slog.DiscardHandler)})
	defer s.Shutdown(context.Background())
	handler := s.HTTPHandler(&mcp.HTTPOptions{
		PublicURL:            endpoint,
		AuthorizationServers: []string{"https://login.example.com"},
		Scopes:               []string{"mcp"},
		Authenticate: func(r *http.Request) (mcp.Principal, error) {
			scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
			claims, valid := claimsOf[token]
			if !strings.EqualFold(scheme, "Bearer") || !valid || !slices.Contains(claims.audience, endpoint) {
				return mcp.Principal{}, errors.New("not a token for this server")
			}
			return mcp.Principal{ID: claims.subject, Scopes: claims.scopes}, nil
		},
	})

	for _, token := range []string{"for-us", "for-mail"} {
		r := httptest.NewRequest("POST", endpoint, strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"initialize","params":{"protocolVersion":"2025-11-25"}}`))
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Authorization", "Bearer "+token)
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, r)
		fmt.Println(token, w.Code, w.Header()["Www-Authenticate"])
	}
	// Output:
	// for-us 200 []
	// for-mail 401 [Bearer realm="mcp", error="invalid_token", scope="mcp", resource_metadata="https://mcp.example.com/.well-known/oauth-protected-resource/mcp"]
}
