package mcp_test

// Tasks as a handler and a caller see them, directly and through gateways.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

const taskMeta = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{},"extensions":{"io.modelcontextprotocol/tasks":{}}}}`

// pause sleeps unless the context ends.
func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// taskJob has two steps of a minute with a question between, and notes each step that it starts.
func taskJob(steps *clientTrail) func(context.Context) (string, error) {
	step := func(ctx context.Context, name string) error {
		_, err := mcp.Remember(ctx, name, func() (bool, error) {
			steps.add("%s", name)
			mcp.ReportProgress(ctx, float64(len(steps.all())), 0, name)
			return true, pause(ctx, time.Minute)
		})
		return err
	}
	return func(ctx context.Context) (string, error) {
		if err := step(ctx, "build"); err != nil {
			return "", err
		}
		name, err := relayAsk(ctx)
		if err != nil {
			return "", err
		}
		return "done for " + name, step(ctx, "ship")
	}
}

// A taskState is what tasks/get says.
type taskState struct {
	TaskID, Status, StatusMessage string
	TTLMs                         int64
	InputRequests                 map[string]json.RawMessage
	Result                        *mcp.ToolResult
	Error                         *mcp.Error
}

// taskDo makes a request by hand, and returns its result.
func taskDo(sc *script, method string, members ...string) taskState {
	sc.t.Helper()
	var reply struct{ Result taskState }
	must(sc.t, json.Unmarshal([]byte(sc.expect(requestLine(1, method, append(members, taskMeta)...), `"result"`)), &reply))
	synctest.Wait()
	return reply.Result
}

// taskStart returns the member that names the new task.
func taskStart(sc *script, tool string) string {
	sc.t.Helper()
	return fmt.Sprintf(`"taskId":%q`, taskDo(sc, "tools/call", `"name":"`+tool+`"`).TaskID)
}

func TestAnUnchangedHandlerRunsAsATaskOrAsACall(t *testing.T) {
	for name, mw := range map[string][]mcp.Middleware{
		"replayed":        {mcp.Task(nil)},
		"blocking within": {mcp.Task(nil), mcp.Blocking()},
		"blocking around": {mcp.Blocking(), mcp.Task(nil)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			eachRoute(t, func(t *testing.T, s *mcp.Server, connect func(*mcp.ClientOptions) *mcp.Client) {
				var steps, heard clientTrail
				addTool(t, s, "job", taskJob(&steps), mw...)
				c, asked, id := (*mcp.Client)(nil), 0, ""
				c = connect(&mcp.ClientOptions{Elicit: func(ctx context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
					asked++
					time.Sleep(10 * time.Second) // for several polls
					return relayAnswering("Ada").Elicit(ctx, p)
				}})
				got, err := mcp.Call[string](mcp.WithCallOptions(t.Context(), &mcp.CallOptions{
					OnTask:     func(task string) { id = task },
					OnProgress: func(p mcp.Progress) { heard.add("%s", p.Message) },
				}), c, "job", nil)
				must(t, err)
				equal(t, []any{got, asked, steps.all(), heard.all()}, []any{"done for Ada", 1, []string{"build", "ship"}, []string{"build", "ship"}})
				equal(t, id != "", !strings.Contains(t.Name(), mcp.RevisionSession))
			})
		})
	}
}

func TestATaskEndsAsItsCallWould(t *testing.T) {
	for want, fn := range map[string]func(context.Context) (string, error){
		`tool "t" failed: no luck`:     func(context.Context) (string, error) { return "", errors.New("no luck") },
		"mine (code 7)":                func(context.Context) (string, error) { return "", &mcp.Error{Code: 7, Message: "mine"} },
		"internal error (code -32603)": func(context.Context) (string, error) { panic("secret") },
		"Limits.MessageBytes":          says(strings.Repeat("x", 20_000)),
		"timed out after 1s":           func(ctx context.Context) (string, error) { return "", pause(ctx, time.Hour) },
		"Limits.MessageBytes)": func(ctx context.Context) (string, error) {
			return mcp.Remember(ctx, "k", func() (string, error) { return strings.Repeat("x", 20_000), nil })
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, "s", &mcp.ServerOptions{Limits: mcp.Limits{MessageBytes: 10_000}})
			addTool(t, s, "t", fn, mcp.Timeout(time.Second), mcp.Task(&mcp.TaskOptions{Required: true}))
			wantError(t, clientTry(t, clientStateless.connect(t, s, nil), "t"), want)
		})
	}
}

func TestNoTaskExistsForACallThatCannotRun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		s.Use(mcp.Task(&mcp.TaskOptions{Required: true}))
		must(t, mcp.AddTool(s, mcp.Tool{Name: "t"}, returning[struct{ N int }]("")))
		sc := startScript(t, s, "")
		sc.expect(requestLine(1, "tools/call", `"name":"t","arguments":{"N":"many"}`, taskMeta), "invalid arguments", "!taskId")
		sc.expect(requestLine(2, "tools/call", `"name":"absent"`, taskMeta), "unknown tool")
		sc.expect(requestLine(3, "tools/call", `"name":"t","arguments":{"N":1}`, statelessMeta), "-32021", "io.modelcontextprotocol/tasks")
		sc.expect(requestLine(4, "tasks/get", `"taskId":"x"`, statelessMeta), "-32021")
		sc.expect(requestLine(5, "tasks/get", `"taskId":"../x"`, taskMeta), "-32602", "unknown task")
		sc.expect(requestLine(6, "tools/call", `"name":"t","arguments":{"N":1}`, taskMeta), `"resultType":"task"`, `"ttlMs":86400000`)
	})
}

func TestDetachKeepsWhatCameBeforeIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		addTool(t, s, "t", func(ctx context.Context) (string, error) {
			name, err := relayAsk(ctx)
			return name, errors.Join(err, mcp.Detach(ctx, nil))
		})
		sc := startScript(t, s, "")
		state := stateIn(t, sc.expect(requestLine(1, "tools/call", `"name":"t"`, taskMeta), "!taskId"))
		id := taskDo(sc, "tools/call", `"name":"t"`, state, answerMember("name", "Ada")).TaskID
		equal(t, taskDo(sc, "tasks/get", `"taskId":"`+id+`"`).Result.Text(), "Ada")
	})
}

func TestATasksQuestionsHaveFreshKeysAndSurviveBadAnswers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		addTool(t, s, "t", func(ctx context.Context) (string, error) {
			a, err1 := mcp.Elicit[int](ctx, "a", "A?")
			b, err2 := mcp.Elicit[int](ctx, "b", "B?")
			return fmt.Sprint(a + b), errors.Join(err1, err2)
		}, mcp.Task(nil))
		sc := startScript(t, s, "")
		id := taskStart(sc, "t")
		answer := func(key, value string) string {
			taskDo(sc, "tasks/update", id, answerMember(key, value))
			task := taskDo(sc, "tasks/get", id)
			return fmt.Sprint(task.Status, slices.Sorted(maps.Keys(task.InputRequests)))
		}
		equal(t, answer("never-asked", "1"), "input_required[a-1 b-2]")
		equal(t, answer("a-1", "1"), "input_required[b-2]")
		equal(t, answer("a-1", "100"), "input_required[b-2]")
		equal(t, answer("b-2", "two"), "input_required[b-3]")
		hasAll(t, taskDo(sc, "tasks/get", id).StatusMessage, `invalid answer to "b"`)
		equal(t, answer("b-3", "2"), "completed[]")
		equal(t, taskDo(sc, "tasks/get", id).Result.Text(), "3")
	})
}

// taskPlaces runs a test against a server itself, and against a gateway to it.
func taskPlaces(t *testing.T, guard mcp.Guard, test func(t *testing.T, s *mcp.Server, front func() *mcp.Server)) {
	clientCase(t, "direct", func(t *testing.T) {
		s := newServer(t, "s", &mcp.ServerOptions{Guard: guard})
		test(t, s, func() *mcp.Server { return s })
	})
	clientCase(t, "gateway", func(t *testing.T) {
		s := newServer(t, "s", nil)
		test(t, s, func() *mcp.Server {
			gateway := newServer(t, "gateway", nil)
			must(t, gateway.Mount("", proxy(t, clientStateless.to(t, s, nil), nil), &mcp.MountOptions{Guard: guard}))
			return gateway
		})
	})
}

func TestEveryRequestForATaskChecksItsOwnerAndTheGuards(t *testing.T) {
	var hidden atomic.Bool
	guard := func(context.Context, mcp.Entry) error {
		if hidden.Load() {
			return errors.New("hidden")
		}
		return nil
	}
	taskPlaces(t, guard, func(t *testing.T, s *mcp.Server, front func() *mcp.Server) {
		hidden.Store(false)
		addTool(t, s, "job", func(ctx context.Context) (string, error) { return "done", pause(ctx, time.Minute) }, mcp.Task(nil))
		as := guardServe(t, clientStateless, front())
		alice, bob := clientStateless.dial(t, as("alice"), nil), clientStateless.dial(t, as("bob"), nil)

		// The program that made the call stops, which leaves the task running.
		var id string
		first := clientStateless.dial(t, as("alice"), nil)
		_, err := mcp.Call[string](mcp.WithCallOptions(t.Context(), &mcp.CallOptions{OnTask: func(task string) {
			id = task
			first.Close()
		}}), first, "job", nil)
		clientWantIs(t, err, mcp.ErrClosed, true)

		refused := func(c *mcp.Client) {
			for _, method := range []string{"tasks/get", "tasks/update", "tasks/cancel"} {
				_, err := c.Do(t.Context(), method, map[string]string{"taskId": id})
				wantError(t, err, "unknown task")
			}
		}
		refused(bob)
		hidden.Store(true)
		refused(alice)
		hidden.Store(false)
		got, err := mcp.AwaitTask[string](t.Context(), alice, id)
		equal(t, fmt.Sprint(got, " ", err), "done <nil>")
	})
}

func TestACallsContextCancelsItsTask(t *testing.T) {
	taskPlaces(t, nil, func(t *testing.T, s *mcp.Server, front func() *mcp.Server) {
		ended := make(chan time.Time, 1)
		addTool(t, s, "job", func(ctx context.Context) (none, error) {
			<-ctx.Done()
			ended <- time.Now()
			return none{}, ctx.Err()
		}, mcp.Task(nil))
		c, id := clientStateless.connect(t, front(), nil), ""
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Hour) // past ClientOptions.MaxTimeout
		defer cancel()
		_, err := mcp.Call[none](mcp.WithCallOptions(ctx, &mcp.CallOptions{OnTask: func(task string) { id = task }}), c, "job", nil)
		clientWantIs(t, err, context.DeadlineExceeded, true)
		deadline, _ := ctx.Deadline()
		equal(t, (<-ended).Sub(deadline), 0)
		_, err = mcp.AwaitTask[none](t.Context(), c, id)
		wantError(t, err, "was cancelled")
	})
}

func TestAListenerHearsOfItsTasks(t *testing.T) {
	taskPlaces(t, nil, func(t *testing.T, s *mcp.Server, front func() *mcp.Server) {
		addTool(t, s, "job", func(ctx context.Context) (string, error) { return "done", pause(ctx, time.Minute) }, mcp.Task(nil))
		sc := startScript(t, front(), "")
		id := taskStart(sc, "job")
		ids := `"taskIds":[` + strings.TrimPrefix(id, `"taskId":`)
		sc.expect(requestLine(2, "subscriptions/listen", `"notifications":{`+ids+`]}`, statelessMeta), "-32021")
		sc.expect(requestLine(2, "subscriptions/listen", `"notifications":{`+ids+`,"unknown"]}`, taskMeta), "acknowledged", ids+"]")
		sc.read("notifications/tasks", id, `"status":"working"`, `subscriptionId":2`)
		sc.read("notifications/tasks", `"status":"completed"`, `"text":"done"`)
	})
}

func TestTasksExpireAndAreBoundedForEachPrincipal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", &mcp.ServerOptions{Limits: mcp.Limits{Tasks: 3}})
		must(t, mcp.AddTool(s, mcp.Tool{Name: "t"}, returning[map[string]string]("done"), mcp.Task(&mcp.TaskOptions{TTL: time.Hour})))
		alice := clientStateless.dial(t, mcp.InProcessAs(s, mcp.Principal{ID: "alice"}, nil), nil)
		bob := clientStateless.dial(t, mcp.InProcessAs(s, mcp.Principal{ID: "bob"}, nil), nil)
		var id string
		ctx := mcp.WithCallOptions(t.Context(), &mcp.CallOptions{OnTask: func(task string) { id = task }})
		_, err := mcp.Call[none](ctx, alice, "t", map[string]string{"counts twice": strings.Repeat("x", 16<<10)})
		must(t, err)
		must(t, clientTry(t, alice, "t"))
		wantError(t, clientTry(t, alice, "t"), "the limit is 3 for each principal", "Limits.Tasks")
		must(t, clientTry(t, bob, "t"))

		time.Sleep(65 * time.Minute)
		_, err = mcp.AwaitTask[none](t.Context(), alice, id)
		wantError(t, err, "may have expired")
		must(t, clientTry(t, alice, "t"))
	})
}

type taskService struct{}

func (taskService) Long() string { return "done" }

func TestADirectiveMakesATask(t *testing.T) {
	for options, want := range map[string]string{"task required": "-32021", "task resume": `"text":"done"`, "resume": "need the option task"} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, "s", nil)
			source := "package mcp_test\ntype taskService struct{}\n//mcp:tool " + options + "\nfunc (taskService) Long() string"
			if err := s.Register(taskService{}, fstest.MapFS{"s.go": {Data: []byte(source)}}); err != nil {
				wantError(t, err, want)
				return
			}
			sc := startScript(t, s, "")
			sc.expect(requestLine(1, "tools/call", `"name":"long"`, statelessMeta), want)
			sc.expect(requestLine(2, "tools/call", `"name":"long"`, taskMeta), `"resultType":"task"`)
		})
	}
}

func TestDetachWithinBlockingRepeatsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var steps clientTrail
		s := newServer(t, "s", nil)
		addTool(t, s, "early", func(ctx context.Context) (string, error) {
			order, err := mcp.Remember(ctx, "order", func() (string, error) {
				steps.add("order")
				return "ordered", nil
			})
			return order, errors.Join(err, mcp.Detach(ctx, nil))
		}, mcp.Blocking())
		addTool(t, s, "late", func(ctx context.Context) (string, error) {
			name, err := relayAsk(ctx)
			steps.add("%s", name)
			return name, errors.Join(err, mcp.Detach(ctx, nil))
		}, mcp.Blocking())
		c := clientStateless.connect(t, s, relayAnswering("Ada"))
		equal(t, call[string](t, c, "early", nil), "ordered")
		wantError(t, clientTry(t, c, "late"), "before the first question")
		equal(t, steps.all(), []string{"order", "Ada"})
	})
}

func TestWhatATaskComesToHoldCountsAgainstItsOwner(t *testing.T) {
	large := strings.Repeat("x", 64<<10)
	for name, job := range map[string]func(context.Context) (string, error){
		"result": says(large),
		"checkpoint": func(ctx context.Context) (string, error) {
			_, err := mcp.Remember(ctx, "k", func() (string, error) { return large, nil })
			return "", err
		},
		"answer": func(ctx context.Context) (string, error) {
			_, err := relayAsk(ctx)
			return "", err
		},
	} {
		clientCase(t, name, func(t *testing.T) {
			s := newServer(t, "s", &mcp.ServerOptions{Limits: mcp.Limits{Tasks: 12}})
			addTool(t, s, "t", job, mcp.Task(nil))
			c := clientStateless.connect(t, s, relayAnswering(large))
			must(t, clientTry(t, c, "t"))
			wantError(t, errors.Join(clientTry(t, c, "t"), clientTry(t, c, "t")), "Limits.Tasks")
		})
	}
}

func TestATasksErrorCountsAgainstItsOwner(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", &mcp.ServerOptions{Limits: mcp.Limits{Tasks: 3}})
		addTool(t, s, "t", func(context.Context) (string, error) {
			return "", &mcp.Error{Code: mcp.CodeInvalidParams, Message: strings.Repeat("x", 64<<10)}
		}, mcp.Task(nil))
		wantError(t, clientTry(t, clientStateless.connect(t, s, nil), "t"), "Limits.Tasks")
	})
}

func TestATasksOwnerMayHaveAnIDThatIsNotUTF8(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		addTool(t, s, "t", says("done"), mcp.Task(nil))
		as := func(id string) *mcp.Client {
			return clientStateless.dial(t, mcp.InProcessAs(s, mcp.Principal{ID: id}, nil), nil)
		}
		var id string
		ctx := mcp.WithCallOptions(t.Context(), &mcp.CallOptions{OnTask: func(task string) { id = task }})
		_, err := mcp.Call[string](ctx, as("Jos\xe9"), "t", nil)
		must(t, err)
		for _, other := range []string{"Jos\xe8", "Jos\uFFFD"} {
			_, err := mcp.AwaitTask[string](t.Context(), as(other), id)
			wantError(t, err, "unknown task")
		}
	})
}

func TestATaskIsRefusedOrItRuns(t *testing.T) {
	t.Parallel()
	for name, limits := range map[string]mcp.Limits{"Limits.Tasks": {Tasks: 1}, "Limits.MessageBytes": {MessageBytes: 16 << 10}} {
		outcomes := map[string]bool{}
		for size := 15600; size < 16200; size += 16 {
			synctest.Test(t, func(t *testing.T) {
				s := newServer(t, "s", &mcp.ServerOptions{Limits: limits})
				must(t, mcp.AddTool(s, mcp.Tool{Name: "t"}, func(context.Context, map[string]string) (string, error) { return "", nil }, mcp.Task(nil)))
				sc := startScript(t, s, "")
				reply := sc.expect(requestLine(1, "tools/call", `"name":"t","arguments":{"text":"`+strings.Repeat("x", size)+`"}`, taskMeta), `"id":1`)
				_, id, accepted := strings.Cut(reply, `"taskId":"`)
				if !accepted {
					hasAll(t, reply, name)
					outcomes["refused"] = true
					return
				}
				synctest.Wait()
				id, _, _ = strings.Cut(id, `"`)
				outcomes[taskDo(sc, "tasks/get", `"taskId":"`+id+`"`).Status] = true
			})
		}
		equal(t, outcomes, map[string]bool{"completed": true, "refused": true})
	}
}

func TestMiddlewareCanServeTheOlderTasksInASession(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
			return func(ctx context.Context, req *mcp.Request) (any, error) {
				if req.Method == "tasks/get" {
					return map[string]string{"status": "working"}, nil
				}
				return next(ctx, req)
			}
		})
		c, params := clientSession.connect(t, s, nil), map[string]string{"taskId": "t1"}
		result, err := c.Do(t.Context(), "tasks/get", params)
		must(t, err)
		equal(t, string(result), `{"status":"working"}`)
		_, err = c.Do(t.Context(), "tasks/cancel", params)
		equal(t, codeOf(err), mcp.CodeMethodNotFound)
	})
}

func TestAMaxTimeoutThatIsSetBoundsTheWaitForATask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", nil)
		addTool(t, s, "job", func(ctx context.Context) (none, error) { return none{}, pause(ctx, time.Hour) }, mcp.Task(nil))
		c, start := clientStateless.connect(t, s, &mcp.ClientOptions{MaxTimeout: time.Minute}), time.Now()
		wantError(t, clientTry(t, c, "job"), "ClientOptions.MaxTimeout")
		equal(t, time.Since(start), time.Minute)
	})
}
