package mcp_test

// Questions through a proxy, and keeping its callers apart.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

// relayPairings runs a test for each era of caller and of upstream, over a
// transport that ties questions to calls and over one that does not.
func relayPairings(t *testing.T, test func(t *testing.T, s *mcp.Server, up, caller wire)) {
	for _, era := range bothEras {
		t.Run("from "+era, func(t *testing.T) {
			eachOf(t, []string{mcp.TransportStdio, mcp.TransportStreamable}, func(t *testing.T, up wire) {
				test(t, newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{up.revision}}), up, wire{mcp.TransportStreamable, era})
			})
		})
	}
}

func relayAsk(ctx context.Context) (string, error) { return mcp.Elicit[string](ctx, "name", "Name?") }

func relayAnswering(name string) *mcp.ClientOptions {
	return &mcp.ClientOptions{Elicit: accepting(map[string]string{"Name?": `{"value":"` + name + `"}`})}
}

func TestQuestionCrossesEachPairingOfEras(t *testing.T) {
	t.Parallel()
	relayPairings(t, func(t *testing.T, s *mcp.Server, up, caller wire) {
		addTool(t, s, "ask", func(ctx context.Context) (string, error) {
			name, err := relayAsk(ctx)
			if errors.Is(err, mcp.ErrDeclined) || errors.Is(err, mcp.ErrCancelled) {
				return err.Error(), nil
			}
			return name, err
		})
		must(t, mcp.AddPrompt(s, mcp.Prompt{Name: "ask"}, func(ctx context.Context, _ none) (string, error) { return relayAsk(ctx) }))
		must(t, mcp.AddResource(s, mcp.Resource{URI: "x://ask"}, func(ctx context.Context, _ none) (string, error) { return relayAsk(ctx) }))
		p := proxy(t, up.to(t, s, nil), nil)

		c := caller.connect(t, p, relayAnswering("Ada"))
		equal(t, call[string](t, c, "ask", nil), "Ada")
		equal(t, composeRead(t, c, "x://ask"), "Ada")
		prompt, err := c.GetPrompt(t.Context(), "ask", nil)
		must(t, err)
		equal(t, prompt.Messages[0].Content.Text, "Ada")

		answering := func(result *mcp.ElicitResult, err error) *mcp.Client {
			return caller.connect(t, p, &mcp.ClientOptions{Elicit: func(context.Context, mcp.ElicitParams) (*mcp.ElicitResult, error) { return result, err }})
		}
		equal(t, call[string](t, answering(&mcp.ElicitResult{Action: "decline"}, nil), "ask", nil), mcp.ErrDeclined.Error())
		equal(t, call[string](t, answering(&mcp.ElicitResult{Action: "cancel"}, nil), "ask", nil), mcp.ErrCancelled.Error())
		err = composeTry(t, answering(&mcp.ElicitResult{Action: "accept", Content: json.RawMessage(`{"value":{}}`)}, nil), "ask")
		equal(t, codeOf(err), mcp.CodeInvalidParams)
		wantError(t, composeTry(t, caller.connect(t, p, nil), "ask"), "elicitation")
		wantError(t, composeTry(t, answering(nil, errors.New("no screen")), "ask"), "no screen")
	})
}

func TestSeveralQuestionsAtOnceCrossEachPairing(t *testing.T) {
	relayPairings(t, func(t *testing.T, s *mcp.Server, up, caller wire) {
		addTool(t, s, "ask", func(ctx context.Context) (string, error) {
			first, firstErr := mcp.Elicit[string](ctx, "a", "First?")
			second, secondErr := mcp.Elicit[string](ctx, "b", "Second?")
			roots, rootsErr := mcp.Roots(ctx, "c")
			sample, sampleErr := mcp.Sample(ctx, "d", mcp.SampleParams{MaxTokens: 1, Messages: []mcp.SampleMessage{{Role: "user"}}})
			if err := errors.Join(firstErr, secondErr, rootsErr, sampleErr); err != nil {
				return "", err
			}
			return first + second + roots[0].URI + sample.Content[0].Text, nil
		})
		c := caller.connect(t, proxy(t, up.to(t, s, nil), nil), &mcp.ClientOptions{
			Elicit: accepting(map[string]string{"First?": `{"value":"1"}`, "Second?": `{"value":"2"}`}),
			Roots:  []mcp.Root{{URI: "file:///3"}},
			Sample: func(context.Context, mcp.SampleParams) (*mcp.SampleMessage, error) {
				return &mcp.SampleMessage{Content: []mcp.Content{mcp.Text("4")}}, nil
			},
		})
		equal(t, call[string](t, c, "ask", nil), "12file:///34")
	})
}

func TestGatewaysOwnQuestionIsNotTakenForTheUpstreams(t *testing.T) {
	relayPairings(t, func(t *testing.T, s *mcp.Server, up, caller wire) {
		addTool(t, s, "ask", relayAsk)
		p := proxy(t, up.to(t, s, nil), nil)
		p.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
			return func(ctx context.Context, req *mcp.Request) (any, error) {
				if req.Method == "tools/call" {
					if _, err := mcp.Elicit[string](ctx, "name", "Your badge?"); err != nil {
						return nil, err
					}
				}
				return next(ctx, req)
			}
		})
		c := caller.connect(t, p, &mcp.ClientOptions{Elicit: accepting(map[string]string{"Your badge?": `{"value":"B-7"}`, "Name?": `{"value":"Ada"}`})})
		equal(t, call[string](t, c, "ask", nil), "Ada")
	})
}

// A relayRound is a stateless result, read without answering it.
type relayRound struct {
	InputRequests map[string]json.RawMessage
	RequestState  string
	Content       []mcp.Content
	Error         error `json:"-"`
}

// relayPost sends one round of a call to the tool, answering each question of
// the last with "Ada".
func relayPost(t *testing.T, transport mcp.Transport, tool string, last relayRound) relayRound {
	t.Helper()
	params := map[string]any{"name": tool, "_meta": map[string]any{
		"io.modelcontextprotocol/protocolVersion":    mcp.RevisionStateless,
		"io.modelcontextprotocol/clientCapabilities": map[string]any{"elicitation": none{}},
	}}
	if last.InputRequests != nil {
		responses := map[string]json.RawMessage{}
		for key := range last.InputRequests {
			responses[key] = json.RawMessage(`{"action":"accept","content":{"value":"Ada"}}`)
		}
		params["inputResponses"] = responses
	}
	if last.RequestState != "" {
		params["requestState"] = last.RequestState
	}
	request, err := json.Marshal(map[string]any{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
	must(t, err)
	conn, err := transport.Dial(t.Context())
	must(t, err)
	defer conn.Close()
	must(t, conn.Write(t.Context(), request))
	data, err := conn.Read(t.Context())
	must(t, err)
	var reply struct {
		Result relayRound
		Error  *mcp.Error
	}
	if must(t, json.Unmarshal(data, &reply)); reply.Error != nil {
		reply.Result.Error = reply.Error
	}
	return reply.Result
}

func TestStatelessUpstreamsKeysAndUnaskedAnswersPassThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "shop", nil)
		addTool(t, s, "ask", relayAsk)
		gateway := mcp.InProcess(proxy(t, mcp.InProcess(s), nil))
		first := relayPost(t, gateway, "ask", relayRound{})
		wantError(t, errors.New(string(first.InputRequests["name"])), "Name?")
		first.RequestState = ""
		equal(t, relayPost(t, gateway, "ask", first).Content, []mcp.Content{mcp.Text("Ada")})
	})
}

func TestParkedCallResumesOnceExpiresAndIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{mcp.RevisionSession}})
		ended := make(chan struct{}, 8)
		addTool(t, s, "ask", func(ctx context.Context) (string, error) {
			name, err := relayAsk(ctx)
			if errors.Is(err, mcp.ErrInputRequired) {
				context.AfterFunc(ctx, func() { ended <- none{} })
			}
			return name, err
		})
		upstreamCallsEnded := func() int { synctest.Wait(); return len(ended) }
		p := proxy(t, wire{transport: mcp.TransportStreamable}.to(t, s, nil), &mcp.ProxyOptions{
			Server: mcp.ServerOptions{Limits: mcp.Limits{AnswerTimeout: time.Minute, Calls: 1}},
		})
		gateway := mcp.InProcess(p)

		first := relayPost(t, gateway, "ask", relayRound{})
		again := relayPost(t, gateway, "ask", relayRound{RequestState: first.RequestState})
		equal(t, again.InputRequests, first.InputRequests)
		equal(t, upstreamCallsEnded(), 0)
		equal(t, relayPost(t, gateway, "ask", again).Content, []mcp.Content{mcp.Text("Ada")})
		wantError(t, relayPost(t, gateway, "ask", again).Error, "no longer waits")
		equal(t, upstreamCallsEnded(), 1)

		abandoned := relayPost(t, gateway, "ask", relayRound{})
		wantError(t, relayPost(t, gateway, "ask", relayRound{}).Error, "the limit is 1 (Limits.Calls)")
		equal(t, upstreamCallsEnded(), 2)
		time.Sleep(61 * time.Second)
		equal(t, upstreamCallsEnded(), 3)
		wantError(t, relayPost(t, gateway, "ask", abandoned).Error, "Limits.AnswerTimeout")

		relayPost(t, gateway, "ask", relayRound{})
		must(t, p.Shutdown(t.Context()))
		equal(t, upstreamCallsEnded(), 4)
	})
}

func TestFiftyCallersOnOneUpstreamGetOnlyTheirOwn(t *testing.T) {
	t.Parallel()
	const callers = 50
	type who struct {
		Name string `json:"name"`
	}
	for _, perCaller := range []bool{false, true} {
		t.Run(fmt.Sprint("PerCaller ", perCaller), func(t *testing.T) {
			eachOf(t, []string{mcp.TransportStdio, mcp.TransportStreamable}, func(t *testing.T, up wire) {
				s, log := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{up.revision}}), new(composeLog)
				must(t, mcp.AddTool(s, mcp.Tool{Name: "work"}, func(ctx context.Context, in who) (string, error) {
					time.Sleep(time.Second) // until all are here
					mcp.ReportProgress(ctx, 1, 1, in.Name)
					mcp.Logger(ctx).Info(in.Name)
					answer, err := mcp.Elicit[string](ctx, "q", in.Name)
					if errors.Is(err, mcp.ErrInputRequired) {
						return "", err
					}
					time.Sleep(time.Second)
					return in.Name + " " + answer, nil
				}))
				p := proxy(t, up.to(t, s, nil), &mcp.ProxyOptions{PerCaller: perCaller, Server: mcp.ServerOptions{Logger: log.logger()}})
				logsArrive := perCaller || up.transport == mcp.TransportStreamable
				questionsArrive := logsArrive || up.revision == mcp.RevisionStateless

				var running sync.WaitGroup
				for i := range callers {
					name := fmt.Sprint("caller", i)
					var progress, logs atomic.Int32
					c := wire{mcp.TransportInProcess, bothEras[i%2]}.connect(t, p, &mcp.ClientOptions{Elicit: func(_ context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
						equal(t, p.Message, name)
						return &mcp.ElicitResult{Action: "accept", Content: json.RawMessage(`{"value":"` + name + `"}`)}, nil
					}})
					c.OnProgress(func(_ context.Context, p mcp.Progress) { progress.Add(1); equal(t, p.Message, name) })
					c.OnLog(func(_ context.Context, r mcp.LogRecord) { logs.Add(1); equal(t, string(r.Data), `"`+name+`"`) })
					must(t, c.SetLogLevel(t.Context(), slog.LevelInfo))
					running.Go(func() {
						got, err := mcp.Call[string](t.Context(), c, "work", who{name})
						want := name + " "
						if questionsArrive {
							want += name
						}
						if err != nil || got != want || progress.Load() != 1 || logsArrive != (logs.Load() > 0) {
							t.Errorf("%s got %q, %v, %d reports and %d records", name, got, err, progress.Load(), logs.Load())
						}
					})
				}
				running.Wait()
				equal(t, strings.Contains(log.Error(), "ProxyOptions.PerCaller"), !logsArrive)
			})
		})
	}
}

func TestCancellationStopsOnlyItsOwnCallOnASharedConnection(t *testing.T) {
	relayPairings(t, func(t *testing.T, s *mcp.Server, up, caller wire) {
		var stopped atomic.Int32
		addTool(t, s, "wait", func(ctx context.Context) (string, error) {
			select {
			case <-ctx.Done():
				stopped.Add(1)
			case <-time.After(10 * time.Second):
			}
			return "done", ctx.Err()
		})
		p := proxy(t, up.to(t, s, nil), nil)
		// Two new clients use the same ids and progress tokens.
		patient, hasty := caller.connect(t, p, relayAnswering("")), caller.connect(t, p, relayAnswering(""))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		go mcp.Call[string](ctx, hasty, "wait", nil)
		equal(t, call[string](t, patient, "wait", nil), "done")
		equal(t, stopped.Load(), 1)
	})
}

func TestUntiedQuestionIsRefusedWhileAnotherCallerMayBeMeant(t *testing.T) {
	eachOf(t, []string{mcp.TransportStreamable}, func(t *testing.T, caller wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{mcp.RevisionSession}})
		addTool(t, s, "ask", relayAsk)
		addTool(t, s, "wait", func(ctx context.Context) (string, error) { <-ctx.Done(); return "", nil })

		p := proxy(t, mcp.InProcess(s), nil)
		first, second := caller.connect(t, p, nil), caller.connect(t, p, relayAnswering("Ada"))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		_, err := mcp.Call[string](ctx, first, "wait", nil)
		wantError(t, err, "deadline")
		wantError(t, composeTry(t, second, "ask"), "cannot tell which")
		time.Sleep(6 * time.Second) // the cancelled call's grace
		equal(t, call[string](t, second, "ask", nil), "Ada")

		// Once two principals have used a connection, it never can tell.
		as := guardServe(t, caller, proxy(t, mcp.InProcess(s), nil))
		equal(t, call[string](t, caller.dial(t, as("ada"), relayAnswering("Ada")), "ask", nil), "Ada")
		wantError(t, composeTry(t, caller.dial(t, as("bob"), relayAnswering("Bob")), "ask"), "cannot tell which")
	})
}

func TestEachCallerHasItsOwnLogLevelOnOneSession(t *testing.T) {
	composeEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", &mcp.ServerOptions{Revisions: []string{mcp.RevisionSession}})
		addTool(t, s, "log", func(ctx context.Context) (none, error) {
			mcp.Logger(ctx).Debug("")
			mcp.Logger(ctx).Error("")
			return none{}, nil
		})
		p := proxy(t, mcp.InProcess(s), nil)
		for _, want := range [][]slog.Level{{slog.LevelError}, {slog.LevelDebug, slog.LevelError}, {slog.LevelError}} {
			var heard []slog.Level
			c := w.connect(t, p, nil)
			c.OnLog(func(_ context.Context, r mcp.LogRecord) { heard = append(heard, r.Level) })
			must(t, c.SetLogLevel(t.Context(), want[0]))
			call[none](t, c, "log", nil)
			equal(t, heard, want)
		}
	})
}

func TestProxySpeaksItsCallersEraWhereQuestionsStayTied(t *testing.T) {
	for _, perCaller := range []bool{false, true} {
		eachOf(t, []string{mcp.TransportStdio, mcp.TransportWebSocket, mcp.TransportStreamable}, func(t *testing.T, w wire) {
			s := newServer(t, "shop", nil)
			addTool(t, s, "who", func(ctx context.Context) (string, error) {
				b := mcp.BindingFrom(ctx)
				return fmt.Sprint(b.Revision, " ", b.Capabilities.Has("elicitation"), b.Capabilities.Has("sampling")), nil
			})
			c := wire{mcp.TransportInProcess, w.revision}.connect(t, proxy(t, w.to(t, s, nil), &mcp.ProxyOptions{PerCaller: perCaller}), relayAnswering(""))
			want := mcp.RevisionStateless
			if perCaller || w.transport == mcp.TransportStreamable {
				want = w.revision
			}
			equal(t, call[string](t, c, "who", nil), want+" true false")
		})
	}
}

func TestStatelessUpstreamHearsOfExtensions(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "shop", nil)
		addTool(t, s, "what", func(ctx context.Context) (string, error) {
			declared, err := json.Marshal(mcp.BindingFrom(ctx).Capabilities)
			return string(declared), err
		})
		p := proxy(t, mcp.InProcess(s), &mcp.ProxyOptions{Client: mcp.ClientOptions{Capabilities: mcp.Capabilities{"experimental": []byte(`{}`)}}})
		c := composeWire.connect(t, p, &mcp.ClientOptions{Capabilities: mcp.Capabilities{"extensions": []byte(`{"io.modelcontextprotocol/tasks":{},"a/ui":{}}`)}})
		equal(t, call[string](t, c, "what", nil), `{"experimental":{},"extensions":{"a/ui":{},"io.modelcontextprotocol/tasks":{}}}`)
	})
}

func TestAReadThatDependedOnAnAnswerIsPrivate(t *testing.T) {
	for _, upstreamEra := range []string{"local", mcp.RevisionSession, mcp.RevisionStateless} {
		clientCase(t, upstreamEra, func(t *testing.T) {
			s := newServer(t, "s", nil)
			public := mcp.CacheHint{TTL: time.Minute, Public: true}
			must(t, mcp.AddResource(s, mcp.Resource{URI: "x://asks", Cache: public}, func(ctx context.Context, _ none) (string, error) { return relayAsk(ctx) }))
			if upstreamEra != "local" {
				// This upstream calls its result public whatever it has asked.
				result := `{"contents":[],"ttlMs":60000,"cacheScope":"public"}`
				form := `{"message":"Name?","requestedSchema":{"type":"object","properties":{}}}`
				var read clientMessage
				s = proxy(t, clientScript(func(m clientMessage) []string {
					switch {
					case m.Result != nil:
						return []string{read.reply(result)}
					case m.ID == nil || m.greeting() != "":
						return nil
					case m.Method != "resources/read":
						return []string{m.refuse(mcp.CodeMethodNotFound, "null")}
					case upstreamEra == mcp.RevisionSession:
						read = m
						return []string{clientQuestion(1, "elicitation/create", form)}
					case strings.Contains(string(m.Params), "inputResponses"):
						return []string{m.reply(result)}
					}
					return []string{m.reply(`{"resultType":"input_required","inputRequests":{"k":{"method":"elicitation/create","params":` + form + `}}}`)}
				}), &mcp.ProxyOptions{Client: mcp.ClientOptions{Revision: upstreamEra}})
			}
			read, err := clientStateless.connect(t, s, relayAnswering("Ada")).ReadResource(t.Context(), "x://asks")
			must(t, err)
			equal(t, read.CacheScope, "private")
		})
	}
}

func TestUpstreamsRefusalOfCredentialsDoesNotReachTheCaller(t *testing.T) {
	for _, status := range []int{http.StatusUnauthorized, http.StatusForbidden} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, "s", nil)
			addTool(t, s, "hello", says("hi"))
			front := clientFront(t, s.HTTPHandler(nil), func(w http.ResponseWriter, _ *http.Request, m clientMessage) bool {
				if m.Method == "tools/call" {
					http.Error(w, m.refuse(-32000, `"the key sk-secret has expired"`), status)
				}
				return m.Method == "tools/call"
			})
			sc := startScript(t, proxy(t, clientAnyEra.url(front), nil), "")
			sc.expect(requestLine(1, "tools/call", `"name":"hello"`, statelessMeta), fmt.Sprint("HTTP ", status), "!sk-secret", "!refused")
		})
	}
}

func TestWrappingAnUpstreamsConnKeepsQuestionsAndCredentialsTied(t *testing.T) {
	eachOf(t, []string{mcp.TransportStreamable}, func(t *testing.T, w wire) {
		s := newServer(t, "s", &mcp.ServerOptions{Revisions: []string{w.revision}})
		addTool(t, s, "ask", func(ctx context.Context) (string, error) {
			time.Sleep(time.Second) // so that all the calls are outstanding
			name, err := relayAsk(ctx)
			return name + mcp.BindingFrom(ctx).Header.Get("X-User"), err
		})
		var opts mcp.ProxyOptions
		if w.revision == mcp.RevisionStateless {
			opts.Credentials = func(ctx context.Context) (http.Header, error) {
				return http.Header{"X-User": {mcp.BindingFrom(ctx).Client.Name}}, nil
			}
		}
		tap := &clientTap{Transport: w.to(t, s, nil)}
		gateway := proxy(t, tap, &opts)

		var calls sync.WaitGroup
		for _, name := range []string{"Ada", "Bob", "Cy"} {
			o := relayAnswering(name)
			o.Info.Name = name
			c := w.connect(t, gateway, o)
			want := name
			if opts.Credentials != nil {
				want += name
			}
			calls.Go(func() {
				got, err := mcp.Call[string](t.Context(), c, "ask", nil)
				equal(t, fmt.Sprint(got, " ", err), want+" <nil>")
			})
		}
		calls.Wait()
		equal(t, tap.sent.count(`"tools/call"`) >= 3, true)
	})
}

func TestMiddlewareMayWriteOverARelayedResult(t *testing.T) {
	for replacement, want := range map[string]string{"x": "a x", `"`: "invalid JSON"} {
		synctest.Test(t, func(t *testing.T) {
			own := newServer(t, "own", nil)
			addTool(t, own, "say", says("a well kept secret"))
			s := proxy(t, mcp.InProcess(own), nil)
			s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
				return func(ctx context.Context, req *mcp.Request) (any, error) {
					result, err := next(ctx, req)
					if raw, ok := result.(json.RawMessage); ok && req.Method == "tools/call" {
						censored := strings.ReplaceAll(string(raw), "well kept secret", replacement)
						copy(raw, censored+strings.Repeat(" ", len(raw)))
					}
					return result, err
				}
			})
			got, err := mcp.Call[string](t.Context(), inProcessWire.connect(t, s, nil), "say", nil)
			if err != nil {
				hasAll(t, err.Error(), "invalid result", want)
			} else {
				equal(t, got, want)
			}
		})
	}
}

// BenchmarkRelaySmall counts the upstream's work too, which is BenchmarkServe's.
func BenchmarkRelaySmall(b *testing.B) {
	for _, era := range []string{mcp.RevisionStateless, mcp.RevisionSession} {
		b.Run("upstream="+era, func(b *testing.B) {
			upstream := benchServer(b, 0, &mcp.ServerOptions{Revisions: []string{era}})
			gateway, err := mcp.Proxy(b.Context(), mcp.InProcess(upstream), nil)
			must(b, err)
			defer gateway.Shutdown(context.Background())
			benchAdd(b, gateway)
		})
	}
}
