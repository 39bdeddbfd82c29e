package main

// This file signs the user in, through their browser, to a server that asks.

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

// offerSignIn makes remote answer a challenge with OAuth. The port for the
// redirect is reserved until release, and served only during a sign-in.
func offerSignIn(remote *mcp.HTTPTransport) (release func(), err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, fmt.Errorf("reserving a port for signing in: %w", err)
	}
	s := &signIn{listener: listener, redirects: make(chan *url.URL, 1)}
	s.server = &http.Server{Handler: s, ReadHeaderTimeout: 10 * time.Second}
	transport, err := mcp.OAuth(remote.URL, &mcp.OAuthOptions{
		ClientName: "gomcp", RedirectURL: "http://" + listener.Addr().String() + "/callback", Authorize: s.authorize,
		Transport: roundTripper(s.send),
	})
	if err == nil { // a server that OAuth is unsafe with, such as one on plain http, may need none
		s.oauth, remote.HTTPClient = transport, &http.Client{Transport: roundTripper(s.sendAuthorized)}
	}
	return s.close, nil
}

type roundTripper func(*http.Request) (*http.Response, error)

func (f roundTripper) RoundTrip(r *http.Request) (*http.Response, error) { return f(r) }

type signIn struct {
	oauth      http.RoundTripper
	challenged atomic.Bool // during the request in progress

	listener  net.Listener
	server    *http.Server
	started   sync.Once
	state     atomic.Value // the string that marks the awaited redirect
	redirects chan *url.URL
}

// sendAuthorized explains a failure to sign in, as to a server with a fixed token.
func (s *signIn) sendAuthorized(r *http.Request) (*http.Response, error) {
	response, err := s.oauth.RoundTrip(r)
	if s.challenged.Swap(false) && err != nil {
		err = fmt.Errorf("401 Unauthorized: give a token with -header 'Authorization: Bearer TOKEN', since signing in failed: %w", err)
	}
	return response, err
}

// send carries the requests of s.oauth.
func (s *signIn) send(r *http.Request) (*http.Response, error) {
	response, err := http.DefaultTransport.RoundTrip(r)
	if err == nil && response.StatusCode == http.StatusUnauthorized {
		s.challenged.Store(true)
	}
	return response, err
}

func (s *signIn) authorize(ctx context.Context, authURL string) (*url.URL, error) {
	u, err := url.Parse(authURL)
	if err != nil {
		return nil, err
	}
	s.state.Store(u.Query().Get("state"))
	s.started.Do(func() { go s.server.Serve(s.listener) })
	// Not through the console, which could hide a part of the address.
	fmt.Fprintf(os.Stderr, "To sign in, open this address in a browser:\n\n  %s\n\n", printable(authURL))
	select {
	case redirected := <-s.redirects:
		return redirected, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// ServeHTTP takes the browser's redirect.
func (s *signIn) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.URL.Path != "/callback" || !s.state.CompareAndSwap(r.URL.Query().Get("state"), rand.Text()) {
		http.Error(w, "This is not the sign-in that gomcp is waiting for.", http.StatusBadRequest)
		return
	}
	const page = "You can close this page and return to the terminal.\n"
	w.Header().Set("Content-Length", strconv.Itoa(len(page)))
	fmt.Fprint(w, page)
	_ = http.NewResponseController(w).Flush() // the process may end before this handler does
	redirected := *r.URL
	redirected.Scheme, redirected.Host = "http", s.listener.Addr().String()
	s.redirects <- &redirected
}

func (s *signIn) close() {
	s.server.Close()
	s.listener.Close()
}
