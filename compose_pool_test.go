package mcp_test

// A proxy's connections: one per caller, and with whose credentials.

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// poolUpstream returns a transport to a server whose tool "session" names the
// connection, and whose tool "wait" takes a minute.
func poolUpstream(t *testing.T) *proxySwitch {
	s := composeSource(t, "shop", "x://a", "x://b")
	addTool(t, s, "session", func(ctx context.Context) (string, error) { return mcp.BindingFrom(ctx).Session, nil })
	addTool(t, s, "wait", func(context.Context) (string, error) { time.Sleep(time.Minute); return "", nil })
	return &proxySwitch{Transport: mcp.InProcess(s)}
}

func TestCallersShareOneLastingConnectionByDefault(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := poolUpstream(t)
		p := proxy(t, up, nil)
		for _, era := range bothEras {
			call[string](t, wire{mcp.TransportStreamable, era}.connect(t, p, nil), "session", nil)
			time.Sleep(time.Minute)
		}
		equal(t, up.counts(), [2]int{1, 1})
	})
}

func TestPerCallerConnectionEndsWithItsOwnerOrWhenIdle(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		up := poolUpstream(t)
		p := proxy(t, up, &mcp.ProxyOptions{PerCaller: true, IdleTimeout: time.Minute})
		first, second := w.connect(t, p, nil), w.connect(t, p, nil)
		mine := call[string](t, first, "session", nil)
		equal(t, call[string](t, second, "session", nil) == mine, false)
		time.Sleep(50 * time.Second)
		equal(t, call[string](t, first, "session", nil), mine)
		equal(t, up.counts(), [2]int{3, 3})
		second.Close()
		equal(t, up.counts(), [2]int{2, 3})

		stop, err := first.OnResourceUpdated(t.Context(), "x://a", func(context.Context, string) {})
		must(t, err)
		time.Sleep(2 * time.Minute)
		equal(t, up.counts(), [2]int{2, 3})
		stop()
		time.Sleep(61 * time.Second)
		equal(t, up.counts(), [2]int{1, 3})

		equal(t, call[string](t, first, "session", nil) == mine, false)
		must(t, p.Shutdown(t.Context()))
		equal(t, up.counts(), [2]int{0, 4})
	})
}

func TestRefusedSubscriptionLetsItsConnectionGoIdle(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		up := poolUpstream(t)
		c := w.connect(t, proxy(t, up, &mcp.ProxyOptions{PerCaller: true, IdleTimeout: time.Minute}), nil)
		_, err := c.OnResourceUpdated(t.Context(), "x://none", func(context.Context, string) {})
		equal(t, errors.Is(err, fs.ErrNotExist), true)
		equal(t, up.counts(), [2]int{2, 2})
		time.Sleep(2 * time.Minute)
		equal(t, up.counts(), [2]int{1, 2})
	})
}

func TestPrincipalHasOneConnectionForBothEras(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := poolUpstream(t)
		as := guardServe(t, wire{transport: mcp.TransportStreamable}, proxy(t, up, &mcp.ProxyOptions{PerCaller: true}))
		session := func(user, era string) string {
			return call[string](t, wire{revision: era}.dial(t, as(user), nil), "session", nil)
		}
		ada := session("ada", mcp.RevisionSession)
		equal(t, session("ada", mcp.RevisionStateless), ada)
		equal(t, session("bob", mcp.RevisionStateless) == ada, false)
		equal(t, up.counts(), [2]int{3, 3})
	})
}

// poolSpawner gives each connection a new server, as a command does.
type poolSpawner func() *mcp.Server

func (spawn poolSpawner) Dial(ctx context.Context) (mcp.Conn, error) {
	return mcp.InProcess(spawn()).Dial(ctx)
}

func TestLoneCallKeepsItsConnectionForAllItsRounds(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		up := &proxySwitch{Transport: poolSpawner(func() *mcp.Server {
			s := mcp.NewServer("shop", "1", &mcp.ServerOptions{Logger: quiet, Revisions: []string{w.revision}})
			composeFill(t, s, "shop", "x://a")
			addTool(t, s, "ask", relayAsk)
			return s
		})}
		c := wire{mcp.TransportStreamable, mcp.RevisionStateless}.connect(t, proxy(t, up, &mcp.ProxyOptions{PerCaller: true}), relayAnswering("Ada"))
		equal(t, call[string](t, c, "ask", nil), "Ada")
		equal(t, up.counts(), [2]int{1, 2})

		// A subscription would find no state of its own in a new one.
		_, err := c.OnResourceUpdated(t.Context(), "x://a", func(context.Context, string) {})
		must(t, err)
		equal(t, up.counts(), [2]int{1, 2})
	})
}

func TestMaxConnectionsClosesTheIdlestOrRefuses(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		up := poolUpstream(t)
		p := proxy(t, up, &mcp.ProxyOptions{PerCaller: true, MaxConnections: 2})
		var clients []*mcp.Client
		var sessions []string
		for range 3 {
			c := w.connect(t, p, nil)
			clients, sessions = append(clients, c), append(sessions, call[string](t, c, "session", nil))
			time.Sleep(time.Second)
		}
		equal(t, call[string](t, clients[1], "session", nil), sessions[1])
		equal(t, up.counts(), [2]int{3, 4})

		done := make(chan error)
		for _, c := range clients[1:] {
			go func() { done <- composeTry(t, c, "wait") }()
		}
		synctest.Wait()
		wantError(t, composeTry(t, clients[0], "session"), "the limit is 2 (ProxyOptions.MaxConnections)")
		must(t, errors.Join(<-done, <-done))
	})
}

func TestCallersConnectionThatCannotBeMadeFailsOnlyThatCaller(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		up := poolUpstream(t)
		p := proxy(t, up, &mcp.ProxyOptions{Name: "shop", PerCaller: true, Client: mcp.ClientOptions{Reconnect: &mcp.Backoff{}}})
		early, late := w.connect(t, p, nil), w.connect(t, p, nil)
		must(t, composeTry(t, early, "search"))
		up.down.Store(true)
		wantError(t, composeTry(t, late, "search"), `upstream "shop" is unavailable`)
		must(t, composeTry(t, early, "search"))
		up.down.Store(false)
		settle()
		must(t, composeTry(t, late, "search"))
	})
}

// poolProtected returns a transport, with the gateway's own token, to a server
// whose tool "who" tells what it received and whose resource is for ada alone.
func poolProtected(t *testing.T, w wire) *mcp.HTTPTransport {
	s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{w.revision}, Guard: func(ctx context.Context, e mcp.Entry) error {
		if e.URI != "" && mcp.BindingFrom(ctx).Principal.ID == "up-bob" {
			return errors.New("not for bob")
		}
		return nil
	}})
	composeFill(t, s, "shop", "x://doc")
	addTool(t, s, "who", func(ctx context.Context) (string, error) {
		b := mcp.BindingFrom(ctx)
		return b.Principal.ID + b.Header.Get("Cookie"), nil
	})
	return guardServe(t, w, s)("gateway")
}

func TestNoHeaderOfTheCallersGoesUpstream(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		p := proxy(t, poolProtected(t, w), &mcp.ProxyOptions{Client: mcp.ClientOptions{Revision: w.revision}})
		ada := guardServe(t, w, p)("ada")
		ada.Header.Set("Cookie", "a=b")
		equal(t, call[string](t, w.dial(t, ada, nil), "who", nil), "gateway")
	})
}

func TestCredentialsAreEachUsersOwnUpstream(t *testing.T) {
	t.Parallel()
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		log := new(composeLog)
		p := proxy(t, poolProtected(t, w), &mcp.ProxyOptions{
			Name: "shop", Client: mcp.ClientOptions{Revision: w.revision}, Server: mcp.ServerOptions{Logger: log.logger()},
			Credentials: func(ctx context.Context) (http.Header, error) {
				switch b := mcp.BindingFrom(ctx); b.Principal.ID {
				case "":
					return nil, nil
				case "unlinked":
					return nil, errors.New("vault 7 has no entry")
				case "panicky":
					panic("oops")
				case "careless":
					return http.Header{"X-Token": b.Header["Authorization"]}, nil
				case "narrow":
					return nil, b.Principal.Require("shop")
				default:
					return http.Header{"authorization": {"Bearer up-" + b.Principal.ID}}, nil
				}
			},
		})
		for _, era := range bothEras {
			caller := wire{mcp.TransportStreamable, era}
			as := guardServe(t, caller, p)
			ada, bob := caller.dial(t, as("ada"), nil), caller.dial(t, as("bob"), nil)
			for range 2 {
				equal(t, []string{call[string](t, ada, "who", nil), call[string](t, bob, "who", nil)}, []string{"up-ada", "up-bob"})
			}
			equal(t, []string{composeRead(t, ada, "x://doc"), composeRead(t, bob, "x://doc")}, []string{"shop", "absent"})
			_, err := ada.OnResourceUpdated(t.Context(), "x://doc", func(context.Context, string) {})
			must(t, err)
			if _, err = bob.OnResourceUpdated(t.Context(), "x://doc", func(context.Context, string) {}); !errors.Is(err, fs.ErrNotExist) {
				t.Errorf("subscribing to what the upstream hides gives %v", err)
			}
			for _, user := range []string{"unlinked", "panicky", "careless"} {
				equal(t, composeTry(t, caller.dial(t, as(user), nil), "who").Error(), `mcp: tool "who" failed: upstream "shop": the gateway has no credentials for this call`)
			}
			wantError(t, composeTry(t, caller.dial(t, as("narrow"), nil), "who"), "403", "this needs shop")
		}
		wantError(t, log, "vault 7", "the caller's own token")
		equal(t, slices.ContainsFunc([]string{"Bearer", "up-ada"}, func(secret string) bool { return strings.Contains(log.Error(), secret) }), false)
	})
}

// A WebSocket shows its credentials once, as it is dialled beside the call that needs it.
func TestANewConnectionIsNeverDialledWithTheGatewaysCredentials(t *testing.T) {
	t.Parallel()
	eachOf(t, []string{mcp.TransportWebSocket}, func(t *testing.T, w wire) {
		p := proxy(t, poolProtected(t, w), &mcp.ProxyOptions{
			Credentials: func(ctx context.Context) (http.Header, error) {
				if id := mcp.BindingFrom(ctx).Principal.ID; id != "" {
					return http.Header{"Authorization": {"Bearer up-" + id}}, nil
				}
				return nil, nil
			},
		})
		for i := range 200 {
			user := fmt.Sprint("user", i)
			c := w.dial(t, mcp.InProcessAs(p, mcp.Principal{ID: user}, nil), nil)
			equal(t, call[string](t, c, "who", nil), "up-"+user)
		}
	})
}

func TestAnOptionalProxyDoesNotDialBeforeItHasCredentials(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{w.revision}})
		addTool(t, s, "t", says("served"))
		transport := w.to(t, s, &mcp.HTTPOptions{Authenticate: func(r *http.Request) (mcp.Principal, error) {
			equal(t, r.Header.Get("Authorization"), "Bearer gateway")
			return mcp.Principal{ID: "gateway"}, nil
		}})
		ready := time.Now().Add(3 * time.Second)
		opts := &mcp.ProxyOptions{Optional: true, Client: mcp.ClientOptions{Revision: w.revision}}
		opts.Credentials = func(context.Context) (http.Header, error) {
			if time.Now().Before(ready) {
				return nil, errors.New("the vault is not up yet")
			}
			return http.Header{"Authorization": {"Bearer gateway"}}, nil
		}
		p := proxy(t, transport, opts)
		time.Sleep(30 * time.Second)
		equal(t, call[string](t, w.dial(t, mcp.InProcess(p), nil), "t", nil), "served")
	})
}

func TestCallersWithoutAPrincipalAreKeptApartByTheirCredentials(t *testing.T) {
	eachOf(t, httpWires, func(t *testing.T, w wire) {
		p := proxy(t, poolProtected(t, w), &mcp.ProxyOptions{
			Client: mcp.ClientOptions{Revision: w.revision},
			Credentials: func(ctx context.Context) (http.Header, error) {
				return http.Header{"Authorization": {"Bearer up-" + mcp.BindingFrom(ctx).Client.Name}}, nil
			},
		})
		for _, name := range []string{"ada", "bob", "ada"} {
			equal(t, call[string](t, composeWire.connect(t, p, &mcp.ClientOptions{Info: mcp.Implementation{Name: name}}), "who", nil), "up-"+name)
		}
	})
}

func TestProxyMadeInAHandlerDoesNotListAsThatCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var users clientTrail
		front := clientFront(t, newServer(t, "upstream", nil).HTTPHandler(nil), func(_ http.ResponseWriter, r *http.Request, _ clientMessage) bool {
			users.add("<%s>", r.Header.Get("X-User"))
			return false
		})
		s := newServer(t, "gateway", nil)
		addTool(t, s, "add", func(ctx context.Context) (none, error) {
			p, err := mcp.Proxy(ctx, clientAnyEra.url(front), &mcp.ProxyOptions{Credentials: func(ctx context.Context) (http.Header, error) {
				// The bare ID is also the caller's token, which another rule keeps from the upstream.
				return http.Header{"X-User": {"up-" + mcp.BindingFrom(ctx).Principal.ID}}, nil
			}})
			if err != nil {
				return none{}, err
			}
			return none{}, s.Mount("", p, nil)
		})
		call[none](t, clientStateless.dial(t, guardServe(t, clientStateless, s)("alice"), nil), "add", nil)
		equal(t, users.count("<up-alice>"), 0)
		equal(t, users.count("<up->") > 0, true)
	})
}

func TestConnectionsCountUntilTheyHaveClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		up := poolUpstream(t)
		p := proxy(t, slowToClose{Transport: up}, &mcp.ProxyOptions{PerCaller: true, MaxConnections: 3})
		c := wire{mcp.TransportStreamable, mcp.RevisionStateless}.connect(t, p, nil)
		for range 10 {
			must(t, composeTry(t, c, "search"))
		}

		// Those that are closing have left a place for another caller.
		start := time.Now()
		must(t, composeTry(t, composeWire.connect(t, p, nil), "search"))
		equal(t, time.Since(start), 0)

		for range 10 {
			other := composeWire.connect(t, p, nil)
			must(t, composeTry(t, other, "search"))
			other.Close()
			if open := up.counts()[0]; open > 4 {
				t.Fatalf("%d connections are open, want the one that lists and three more", open)
			}
		}
	})
}

func TestWhoeverHoldsTheMostConnectionsGivesWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := proxy(t, poolUpstream(t), &mcp.ProxyOptions{PerCaller: true, MaxConnections: 4})
		w := wire{mcp.TransportStreamable, mcp.RevisionSession}
		as := guardTokens(w, serveHTTP(t, p.HTTPHandler(&mcp.HTTPOptions{Authenticate: func(r *http.Request) (mcp.Principal, error) {
			user, err := guardUsers(r)
			user.Shared = true
			return user, err
		}})))
		ada := w.dial(t, as("ada"), nil)
		hers := call[string](t, ada, "session", nil)
		done := make(chan error)
		for range 3 {
			c := w.dial(t, as("eve"), nil)
			go func() { done <- composeTry(t, c, "wait") }()
		}
		synctest.Wait()

		wantError(t, composeTry(t, w.dial(t, as("eve"), nil), "search"), "MaxConnections")
		equal(t, call[string](t, ada, "session", nil), hers)

		go func() { done <- composeTry(t, ada, "wait") }()
		synctest.Wait()
		must(t, composeTry(t, w.dial(t, as("bob"), nil), "search"))
		wantError(t, <-done, "connection was lost") // one of eve's
		must(t, errors.Join(<-done, <-done, <-done))
	})
}

func TestAbandonedQuestionsLeaveASharedSessionsPlacesToOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		limits := mcp.Limits{Calls: 8}
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{mcp.RevisionSession}, Limits: limits})
		addTool(t, s, "ask", relayAsk)
		w := wire{mcp.TransportStreamable, mcp.RevisionStateless}
		as := guardServe(t, w, proxy(t, w.to(t, s, nil), &mcp.ProxyOptions{Client: mcp.ClientOptions{Limits: limits}}))
		slow := relayAnswering("Ada")
		answer := slow.Elicit
		slow.Elicit = func(ctx context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
			time.Sleep(time.Minute)
			return answer(ctx, p)
		}
		ada, done := w.dial(t, as("ada"), slow), make(chan error)
		go func() { done <- composeTry(t, ada, "ask") }()

		eve := w.dial(t, as("eve"), &mcp.ClientOptions{Elicit: func(context.Context, mcp.ElicitParams) (*mcp.ElicitResult, error) {
			return nil, errors.New("gone")
		}})
		for range 20 {
			synctest.Wait()
			wantError(t, composeTry(t, eve, "ask"), "gone")
		}
		synctest.Wait()
		equal(t, call[string](t, w.dial(t, as("bob"), relayAnswering("Bob")), "ask", nil), "Bob")
		must(t, <-done)
	})
}

// A session of a shared principal is a caller apart, and so its roots are not the principal's.
func TestASharedPrincipalsCallDoesNotJoinItsSessionsConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		team := mcp.Principal{ID: "team", Shared: true}
		p := proxy(t, soleUpstream{}, &mcp.ProxyOptions{
			Credentials: func(context.Context) (http.Header, error) { return http.Header{"X-Key": {"k"}}, nil },
		})
		local := wire{revision: mcp.RevisionSession}.dial(t, mcp.InProcessAs(p, team, nil), rooted("file:///ada"))
		equal(t, call[string](t, local, "roots", nil), "file:///ada")

		remote := wire{mcp.TransportStreamable, mcp.RevisionStateless}
		c := remote.dial(t, remote.to(t, p, &mcp.HTTPOptions{
			Authenticate: func(*http.Request) (mcp.Principal, error) { return team, nil },
		}), nil)
		equal(t, call[string](t, c, "roots", nil), "none")
	})
}
