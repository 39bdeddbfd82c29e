package mcp_test

import (
	"net/http"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/google/go-cmp/cmp"
	"github.com/mcp/mcp"
)

func TestOAuthTriesWellKnownDocumentsInOrder(t *testing.T) {
	const issuer = oauthIssuer + "/tenant"
	want := []string{
		oauthResourceDoc,
		"https://mcp.test/.well-known/oauth-protected-resource",
		oauthIssuerDoc + "/tenant",
		oauthIssuer + "/.well-known/openid-configuration/tenant",
		issuer + "/.well-known/openid-configuration",
	}
	f := newOAuthFake(t)
	f.challenge = ""
	f.documents = map[string]map[string]any{
		want[1]: {"resource": "https://mcp.test/", "authorization_servers": []string{issuer}},
		want[4]: oauthIssuerMetadata(issuer),
	}
	var got []string
	f.intercept = func(w http.ResponseWriter, r *http.Request) (bool, error) {
		if r.Method == "GET" {
			got = append(got, r.URL.String())
		}
		if r.URL.String() == want[2] {
			w.Write([]byte("<html>a page for every path</html>"))
		}
		return r.URL.String() == want[2], nil
	}
	f.signedIn()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Error(diff)
	}
	if got := f.grants[0].Get("resource"); got != "https://mcp.test/" {
		t.Errorf("resource = %q, want it as the metadata has it", got)
	}
}

func TestOAuthNamesTheDocumentAtFault(t *testing.T) {
	for _, c := range []struct {
		document, field string
		value           any
		want            string
	}{
		{oauthResourceDoc, "resource", "https://other.test/team/mcp", "describes the resource"},
		{oauthResourceDoc, "resource", "https://mcp.test/te", "describes the resource"},
		{oauthResourceDoc, "resource", oauthServerURL + "/more", "describes the resource"},
		{oauthResourceDoc, "resource", nil, "describes the resource"},
		{oauthResourceDoc, "authorization_servers", nil, "no authorization_servers"},
		{oauthResourceDoc, "authorization_servers", oauthIssuer, "malformed"},
		{oauthResourceDoc, "authorization_servers", []string{"http://as.test"}, "must be https"},
		{oauthResourceDoc, "padding", strings.Repeat("x", 1<<20), "larger than the limit"},
		{oauthIssuerDoc, "issuer", oauthIssuer + "/", "its issuer is"},
		{oauthIssuerDoc, "token_endpoint", nil, "no token_endpoint"},
		{oauthIssuerDoc, "token_endpoint", "http://127.0.0.1/token", "loopback only if"},
		{oauthIssuerDoc, "registration_endpoint", "https://localhost/register", "loopback only if"},
		{oauthIssuerDoc, "registration_endpoint", nil, "ClientID is needed"},
		{oauthIssuerDoc, "authorization_endpoint", "file:///page", "must be https"},
		{oauthIssuerDoc, "code_challenge_methods_supported", []string{"plain"}, "S256"},
	} {
		f := newOAuthFake(t)
		f.documents[c.document][c.field] = c.value
		f.fail(f.client(f.options()), "", "metadata "+c.document, c.want)
		if len(f.signIns)+len(f.registered) > 0 {
			t.Errorf("went on despite %s", c.field)
		}
	}
	for _, c := range []struct {
		status     int
		body, want string
	}{
		{200, `{"issuer":`, "malformed"},
		{503, "", "HTTP status 503"},
		{302, "http://as.test/moved", "must be https"},
		{302, oauthIssuerDoc, "HTTP status 302"},
	} {
		f := newOAuthFake(t)
		f.answer(oauthIssuerDoc, c.status, c.body)
		f.fail(f.client(f.options()), "", "metadata "+oauthIssuerDoc, c.want)
	}
}

func TestOAuthDoesNotWaitForeverForADocument(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newOAuthFake(t)
		f.intercept = func(_ http.ResponseWriter, r *http.Request) (bool, error) {
			if r.URL.String() == oauthResourceDoc {
				<-r.Context().Done()
			}
			return false, nil
		}
		f.fail(f.client(f.options()), "", oauthResourceDoc, "deadline exceeded")
	})
}

func TestOAuthGetsNoTokenForPlainHTTP(t *testing.T) {
	f := newOAuthFake(t)
	transport, err := mcp.OAuth("http://mcp.test/mcp", f.options())
	if err != nil {
		t.Fatal(err)
	}
	_, err = (&http.Client{Transport: transport}).Get("http://mcp.test/mcp")
	if err == nil || !strings.Contains(err.Error(), "needs https") {
		t.Errorf("error = %v", err)
	}
}

func TestOAuthCredentialsStayWithTheirIssuer(t *testing.T) {
	const other = "https://new.test"
	move := func(f *oauthFake, issuers ...string) {
		clear(f.access)
		f.documents[oauthResourceDoc]["authorization_servers"] = issuers
		f.documents[other+"/.well-known/oauth-authorization-server"] = oauthIssuerMetadata(other)
	}
	f := newOAuthFake(t)
	c, _, store := f.signedIn()
	move(f, other)
	f.succeed(c, "")
	f.wantGrants("authorization_code", "authorization_code")
	if id := f.grants[1].Get("client_id"); id != "client-2" || len(store.records) != 2 {
		t.Errorf("the new issuer saw %q; %d records", id, len(store.records))
	}

	f = newOAuthFake(t)
	opts := &mcp.OAuthOptions{ClientID: "job", ClientSecret: "secret-job", Transport: f}
	c = f.client(opts)
	f.succeed(c, "")
	move(f, other)
	f.fail(c, "", "this client belongs to")
	opts.Issuer = oauthIssuer
	f.fail(f.client(opts), "", "this client belongs to")
	f.wantGrants("client_credentials")
	move(f, other, oauthIssuer)
	f.succeed(f.client(opts), "")
}
