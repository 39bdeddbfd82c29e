package mcp_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/mcp/mcp"
)

// A program that acts for itself needs only its credentials. To sign a user in
// instead, set Authorize and RedirectURL.
func ExampleOAuth() {
	server := startProtectedServer()
	defer server.Close()

	transport, err := mcp.OAuth(server.URL+"/mcp", &mcp.OAuthOptions{
		ClientID:     "nightly-report",
		ClientSecret: "example-secret",
		Issuer:       server.URL,
	})
	if err != nil {
		log.Fatal(err)
	}
	client := &http.Client{Transport: transport}
	resp, err := client.Get(server.URL + "/mcp")
	if err != nil {
		log.Fatal(err)
	}
	defer resp.Body.Close()
	fmt.Println(resp.Status)
	// Output:
	// token issued to nightly-report
	// 200 OK
}

// startProtectedServer plays both the server and its authorization server.
func startProtectedServer() *httptest.Server {
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch base := "http://" + r.Host; r.URL.Path {
		case "/.well-known/oauth-protected-resource/mcp":
			fmt.Fprintf(w, `{"resource":%q,"authorization_servers":[%q]}`, base+"/mcp", base)
		case "/.well-known/oauth-authorization-server":
			fmt.Fprintf(w, `{"issuer":%q,"token_endpoint":%q}`, base, base+"/token")
		case "/token":
			id, _, _ := r.BasicAuth()
			fmt.Println("token issued to", id)
			fmt.Fprint(w, `{"access_token":"t0ken","token_type":"Bearer"}`)
		default:
			if r.Header.Get("Authorization") != "Bearer t0ken" {
				w.WriteHeader(http.StatusUnauthorized)
			}
		}
	}))
}
