package main

import (
	"context"
	"crypto/sha256"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

func withToken(url, token string) *mcp.HTTPTransport {
	return &mcp.HTTPTransport{URL: url, Header: http.Header{"Authorization": {"Bearer " + token}}}
}

func TestAUserNamesTheSourceOfAFlagByItsFile(t *testing.T) {
	api := write(t, "api.json", petsAPI)
	users := write(t, "users.json", fmt.Sprintf(`{"bob": {"token": "bob-token", "servers": [%q]}}`, api))
	_, url := serveHTTP(t, "-demo", "-openapi", "pets_="+api, "-base-url", "pets_=http://127.0.0.1:1", "-users", users)
	if got, want := toolNames(t.Context(), connect(t, withToken(url, "bob-token"), nil)), "pets_deletePet pets_getPet"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestUsers(t *testing.T) {
	t.Setenv("ADA_TOKEN", secret)
	t.Setenv(tokenVariable, "the-shared-token")
	config := write(t, "c.json", `{"mcpServers": {
		"a": {"command": $SELF, "args": ["fixture"], "includeTools": ["echo", "process"], "perCaller": true},
		"b": {"url": "`+host(t, fixture())+`", "includeTools": ["header"]},
		"down": {"command": "gomcp-absent"}}}`)
	users := write(t, "users.json", fmt.Sprintf(`{
		"ada": {"token": "${ADA_TOKEN}", "servers": ["a", "typo"], "excludeTools": ["a_e*", "process"]}, // a comment
		"bob": {"token": "sha256:%X"},
		"cyd": {"token": "cyd-token", "servers": []},
	}`, sha256.Sum256([]byte("bob-token"))))
	p, url := serveHTTP(t, "-wait", "30s", "-config", config, "-users", users)
	p.await(`no such server.*users.json:2.*name=typo`)
	p.await(`filter matches no tool.*users.json:2.*pattern=process`)

	ctx := t.Context()
	ada := connect(t, withToken(url, secret), nil)
	bob := connect(t, withToken(url, "bob-token"), &mcp.ClientOptions{Revision: mcp.RevisionSession})
	cyd := connect(t, withToken(url, "cyd-token"), nil)
	for c, want := range map[*mcp.Client]string{ada: "a_process", bob: "a_echo a_process b_header", cyd: ""} {
		if got := toolNames(ctx, c); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	for _, tool := range []string{"a_echo", "b_header"} {
		if got := callText(ctx, ada, tool); !strings.Contains(got, "unknown tool") {
			t.Errorf("%s gave %q", tool, got)
		}
	}
	if _, err := cyd.Do(ctx, "resources/read", map[string]string{"uri": "data://blob"}); err == nil {
		t.Error("a user with no servers read a resource")
	}
	if listed, err := ada.Do(ctx, "resources/list", nil); err != nil || !strings.Contains(string(listed), "blob") {
		t.Errorf("a user's patterns for tools hid a resource: %s, %v", listed, err)
	}
	if first := callText(ctx, ada, "a_process"); first != callText(ctx, ada, "a_process") || first == callText(ctx, bob, "a_process") {
		t.Error("the users do not have one process each")
	}
	if got := callText(ctx, bob, "b_header"); got != "|" {
		t.Errorf("the upstream got %q", got)
	}

	root := strings.TrimSuffix(url, "mcp")
	for _, test := range []struct {
		path, token string
		status      int
		want        string
	}{
		{"healthz", "", 200, "ok\n"},
		{"status", "", 401, "a valid bearer token is required\n"},
		{"status", "the-shared-token", 401, "a valid bearer token is required\n"},
		{"status", secret, 200, `{"sources":[{"name":"a","prefix":"a_","state":"up","tools":1}]}` + "\n"},
		{"status", "cyd-token", 200, `{"sources":[]}` + "\n"},
		{"status", "bob-token", 200, `{"sources":[{"name":"a","prefix":"a_","state":"up","tools":2},` +
			`{"name":"b","prefix":"b_","state":"up","tools":1},{"name":"down","prefix":"down_","state":"down","tools":0}]}` + "\n"},
	} {
		if response, got := request(t, http.MethodGet, root+test.path, test.token, ""); response.StatusCode != test.status || got != test.want {
			t.Errorf("%+v got %d %s", test, response.StatusCode, got)
		}
	}
}

func TestSharedTokenGivesEachSessionItsOwnProcess(t *testing.T) {
	t.Setenv(tokenVariable, secret)
	config := write(t, "c.json", `{"mcpServers": {"a": {"command": $SELF, "args": ["fixture"], "perCaller": true}}}`)
	_, url := serveHTTP(t, "-wait", "30s", "-config", config)
	session := &mcp.ClientOptions{Revision: mcp.RevisionSession}
	ada, bob := connect(t, withToken(url, secret), session), connect(t, withToken(url, secret), session)
	first := callText(t.Context(), ada, "a_process")
	if first != callText(t.Context(), ada, "a_process") || first == callText(t.Context(), bob, "a_process") {
		t.Error("the sessions do not have one process each")
	}
}

func TestUsersFileFaults(t *testing.T) {
	t.Setenv("EMPTY", " ")
	for text, want := range map[string]string{
		`[]`:                                                             `: want an object with a member for each user`,
		`{"a": "` + secret + `"}`:                                        `:1: user "a": want an object with a "token"`,
		`{"": {"token": "t"}}`:                                           `:1: user "": the name is empty`,
		`{"a": {"token": "${EMPTY}"}}`:                                   `:1: user "a": "token": it is empty`,
		`{"a": {"token": "${ABSENT}"}}`:                                  `:1: user "a": "token": the environment variable ABSENT is not set`,
		`{"a": {"token": "$TOKEN"}}`:                                     `:1: user "a": "token": write a variable as ${NAME}`,
		`{"a": {"token": "Bearer t"}}`:                                   `:1: user "a": "token": it has a space`,
		`{"a": {"token": "sha256:12"}}`:                                  `:1: user "a": "token": want 64 hexadecimal digits`,
		`{"a": {"token": "t", "token": "u"}}`:                            `:1: user "a": "token" is given twice`,
		`{"a": {"token": "t", "servers": null}}`:                         `:1: user "a": "servers": want a list`,
		`{"a": {"token": "t",` + "\n" + `"excludeTool": []}}`:            `:2: user "a": "excludeTool": unknown key`,
		`{"a": {"token": "t"},` + "\n" + `"b": {"token": "t"}}`:          `:2: user "b": "a" has the same token`,
		`{"a": {"token": "t"}, "a": {"token": "u"}}`:                     `:1: user "a": the name is used twice`,
		fmt.Sprintf(`{"a": {"token": "sha256:%x"}}`, sha256.Sum256(nil)): `:1: user "a": "token": it is the digest of an empty token`,
	} {
		_, err := readUsers(newConsole(), fileSet{}, write(t, "u.json", text))
		if err == nil || !strings.Contains(err.Error(), "u.json"+want) || strings.Contains(err.Error(), secret) {
			t.Errorf("%s gave %v, want %s", text, err, want)
		}
	}
}

func TestRemovingAUserEndsWhatTheyHaveOpen(t *testing.T) {
	t.Parallel()
	entered, cancelled := make(chan bool), make(chan bool)
	server := mcp.NewServer("s", "1", nil)
	err := mcp.AddTool(server, mcp.Tool{Name: "wait"}, func(ctx context.Context, _ struct{}) (string, error) {
		entered <- true
		<-ctx.Done()
		cancelled <- true
		return "", ctx.Err()
	})
	if err != nil {
		t.Fatal(err)
	}
	r := new(roster)
	front := httptest.NewUnstartedServer(r.admit(server.HTTPHandler(&mcp.HTTPOptions{Authenticate: principalOf})))
	front.Config.ConnContext = withConn
	front.Start()
	t.Cleanup(front.Close)

	for _, test := range []struct{ url, revision string }{
		{front.URL, mcp.RevisionStateless},
		{front.URL, mcp.RevisionSession},
		{front.URL + "/sse", mcp.RevisionSession},
		{"ws" + strings.TrimPrefix(front.URL, "http") + "/ws", mcp.RevisionSession},
	} {
		r.update([]*user{sharedUser("old")})
		c := connect(t, withToken(test.url, "old"), &mcp.ClientOptions{Revision: test.revision, Reconnect: &mcp.Backoff{}})
		ctx, cancel := context.WithCancel(t.Context())
		go callText(ctx, c, "wait")
		<-entered
		r.update([]*user{sharedUser("new")}) // the same name, with another token
		<-cancelled
		cancel()
		if got := toolNames(t.Context(), c); got == "wait" {
			t.Errorf("%+v: the old token still lists", test)
		}
	}
}

// A reverse proxy sends many users' requests over one connection.
func TestRemovingAUserLeavesASharedConnection(t *testing.T) {
	t.Parallel()
	r := new(roster)
	r.update([]*user{sharedUser("token")})
	front := httptest.NewUnstartedServer(r.admit(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.update(nil)
		<-request.Context().Done()
		fmt.Fprint(w, "ended")
	})))
	front.Config.ConnContext = withConn
	front.Start()
	t.Cleanup(front.Close)
	if response, body := request(t, http.MethodGet, front.URL, "token", ""); body != "ended" || response.Close {
		t.Errorf("got %q and %+v", body, response)
	}
}
