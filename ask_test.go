package mcp_test

// These tests cover questions to the caller and the state between rounds.

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcp/mcp"
)

func inBothEras(t *testing.T, test func(*testing.T, wire)) {
	eachOf(t, []string{mcp.TransportInProcess}, test)
}

func TestAHandlerTellsRefusalsApartAndNeverSeesABadAnswer(t *testing.T) {
	type form struct {
		Count int      `json:"count" minimum:"1"`
		Tags  []string `json:"tags,omitempty" enum:"a,b"`
		Gift  bool     `json:"gift" default:"true"`
	}
	inBothEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		addTool(t, s, "order", func(ctx context.Context) (string, error) {
			f, err := mcp.Elicit[form](ctx, "form", "Order?")
			if errors.Is(err, mcp.ErrInputRequired) {
				return "", err
			}
			return fmt.Sprint(f, errors.Is(err, mcp.ErrDeclined), errors.Is(err, mcp.ErrCancelled)), nil // swallows any other error
		})
		var answer mcp.ElicitResult
		c := w.connect(t, s, &mcp.ClientOptions{Elicit: func(context.Context, mcp.ElicitParams) (*mcp.ElicitResult, error) { return &answer, nil }})
		for _, test := range []struct{ action, content, want string }{
			{"accept", `{"count":2,"tags":["b"]}`, "{2 [b] true} false false"},
			{"decline", "", "{0 [] false} true false"},
			{"cancel", "", "{0 [] false} false true"},
			{"accept", `{"count":0}`, ""},
			{"accept", "", ""},
			{"maybe", "", ""},
		} {
			answer = mcp.ElicitResult{Action: test.action, Content: []byte(test.content)}
			got, err := mcp.Call[string](t.Context(), c, "order", nil)
			equal(t, got, test.want)
			equal(t, codeOf(err) == mcp.CodeInvalidParams, test.want == "")
		}
	})
}

func TestUntypedAsksTakeRunTimeChoicesURLsAndTools(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		must(t, mcp.AddPrompt(s, mcp.Prompt{Name: "pay"}, func(ctx context.Context, _ none) (string, error) {
			choice, err1 := mcp.Ask(ctx, "card", mcp.ElicitParams{Message: "Card?", Schema: []byte(`{"type":"object","properties":{"card":{"type":"string","oneOf":[{"const":"v","title":"Visa"}]}}}`)})
			visit, err2 := mcp.Ask(ctx, "visit", mcp.ElicitParams{Message: "Confirm", URL: "https://bank.example/3ds"})
			turn, err3 := mcp.Sample(ctx, "turn", mcp.SampleParams{MaxTokens: 5, Tools: []mcp.Tool{{Name: "rate"}}, Messages: []mcp.SampleMessage{
				{Role: "assistant", Content: []mcp.Content{{Type: "tool_use", ID: "0", Name: "rate"}}},
				{Role: "user", Content: []mcp.Content{{Type: "tool_result", ToolUseID: "0"}}},
			}})
			if err := errors.Join(err1, err2, err3); err != nil {
				return "", err
			}
			return fmt.Sprintf("%s %s %s %s", choice.Content, visit.Action, turn.Content[1].Name, turn.Content[1].Input), nil
		}))
		c := w.connect(t, s, &mcp.ClientOptions{
			Capabilities: mcp.Capabilities{"elicitation": []byte(`{"form":{},"url":{}}`), "sampling": []byte(`{"tools":{}}`)},
			Elicit:       accepting(map[string]string{"Card?": `{"card":"v"}`}),
			Sample: func(_ context.Context, p mcp.SampleParams) (*mcp.SampleMessage, error) {
				return &mcp.SampleMessage{Content: []mcp.Content{mcp.Text("Checking."), {Type: "tool_use", ID: "1", Name: p.Tools[0].Name}}}, nil
			},
		})
		result, err := c.GetPrompt(t.Context(), "pay", nil)
		must(t, err)
		equal(t, result.Messages[0].Content.Text, `{"card":"v"} accept rate {}`)
	})
}

func TestAQuestionThatTheCallerCannotAnswerIsNeverSent(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		addTool(t, s, "visit", func(ctx context.Context) (*mcp.ElicitResult, error) {
			return mcp.Ask(ctx, "visit", mcp.ElicitParams{URL: "https://example.com"})
		})
		addTool(t, s, "optional", func(ctx context.Context) (bool, error) {
			_, err := mcp.Roots(ctx, "roots")
			return errors.Is(err, mcp.ErrMissingCapability), nil
		})
		c := w.connect(t, s, &mcp.ClientOptions{Elicit: func(context.Context, mcp.ElicitParams) (*mcp.ElicitResult, error) {
			t.Error("a client that takes only forms was asked")
			return nil, nil
		}})
		equal(t, call[bool](t, c, "optional", nil), true)
		_, err := mcp.Call[string](t.Context(), c, "visit", nil)
		var e *mcp.Error
		if !errors.As(err, &e) {
			t.Fatal(err)
		}
		equal(t, string(e.Data), `{"requiredCapabilities":{"elicitation":{"url":{}}}}`)
		equal(t, e.Code, map[string]int{mcp.RevisionStateless: -32021, mcp.RevisionSession: -32600}[w.revision])
	})
}

func TestMisusedAsksSayWhatIsWrong(t *testing.T) {
	type hidden struct{ n int }
	second := func(_ any, err error) error { return err }
	for want, misuse := range map[string]func(context.Context) error{
		`field "Inner" is not`: func(ctx context.Context) error { return second(mcp.Elicit[struct{ Inner none }](ctx, "k", "")) },
		`form "k"`:             func(ctx context.Context) error { return second(mcp.Elicit[chan int](ctx, "k", "")) },
		"absolute URL":         func(ctx context.Context) error { return second(mcp.Ask(ctx, "k", mcp.ElicitParams{URL: "/login"})) },
		"MaxTokens":            func(ctx context.Context) error { return second(mcp.Sample(ctx, "k", mcp.SampleParams{})) },
		"asked nothing":        func(context.Context) error { return mcp.ErrInputRequired },
		"only a tool call":     func(context.Context) error { return second(mcp.Roots(context.Background(), "k")) },
		"two different questions": func(ctx context.Context) error {
			_, _ = mcp.Elicit[int](ctx, "k", "One?")
			return second(mcp.Ask(ctx, "k", mcp.ElicitParams{Message: "Other?"}))
		},
		"leaves out the field n": func(ctx context.Context) error {
			return second(mcp.Remember(ctx, "k", func() ([]*hidden, error) { return []*hidden{{n: 1}}, nil }))
		},
		"does not survive": func(ctx context.Context) error {
			return second(mcp.Remember(ctx, "k", func() (struct{ M map[string]any }, error) { panic("ran") }))
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, "shop", nil)
			addTool(t, s, "misuse", func(ctx context.Context) (none, error) { return none{}, misuse(ctx) })
			_, err := mcp.Call[none](t.Context(), inProcessWire.connect(t, s, &mcp.ClientOptions{Elicit: accepting(nil)}), "misuse", nil)
			wantError(t, err, want)
		})
	}
}

func TestReplayKeepsValuesButNotErrorsOrStaleAnswersOrOldProgress(t *testing.T) {
	inBothEras(t, func(t *testing.T, w wire) {
		s, runs := newServer(t, "shop", nil), 0
		addTool(t, s, "buy", func(ctx context.Context) (string, error) {
			runs++
			mcp.ReportProgress(ctx, 1, 0, "")
			when, _ := mcp.Remember(ctx, "when", func() (time.Time, error) {
				if runs == 1 {
					return time.Time{}, errors.New("not kept")
				}
				return time.Date(2000+runs, 1, 1, 0, 0, 0, 0, time.UTC), nil
			})
			answer, err := mcp.Elicit[string](ctx, "price", fmt.Sprintf("Pay %d?", 10*min(runs, 2)))
			return fmt.Sprint(answer, " ", when.Year()), err
		})
		c := w.connect(t, s, &mcp.ClientOptions{Elicit: accepting(map[string]string{"Pay 10?": `{"value":"ten"}`, "Pay 20?": `{"value":"twenty"}`})})
		reports := 0
		c.OnProgress(func(context.Context, mcp.Progress) { reports++ })
		equal(t, call[string](t, c, "buy", nil), "twenty 2002")
		equal(t, [2]int{runs, reports}, [2]int{3, 1})
	})
}

func TestRoundsAndTheTimeToAnswerAreLimited(t *testing.T) {
	t.Parallel()
	eachWire(t, func(t *testing.T, w wire) {
		s := newServer(t, "shop", nil)
		must(t, mcp.AddTool(s, mcp.Tool{Name: "quiz"}, func(ctx context.Context, in struct{ Rounds int }) (none, error) {
			for i := range in.Rounds {
				if _, err := mcp.Roots(ctx, fmt.Sprint(i)); err != nil {
					return none{}, err
				}
			}
			return none{}, nil
		}))
		var think time.Duration
		c := w.connect(t, s, &mcp.ClientOptions{Limits: mcp.Limits{Rounds: 99}, RootsFunc: func(ctx context.Context) ([]mcp.Root, error) {
			select {
			case <-time.After(think):
			case <-ctx.Done():
			}
			return nil, nil
		}})
		quiz := func(rounds int) error {
			_, err := mcp.Call[none](t.Context(), c, "quiz", map[string]int{"Rounds": rounds})
			return err
		}
		must(t, quiz(32))
		wantError(t, quiz(33), "limit is 32 (Limits.Rounds)")
		think = 10*time.Minute - time.Millisecond
		must(t, quiz(2))
		think = 10*time.Minute + time.Millisecond
		wantError(t, quiz(1), "10m0s (Limits.AnswerTimeout)")
	})
}

func TestSealedStateOpensOnlyForItsOwnRequestAndKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, fresh := []byte("0123456789abcdef"), []byte("fedcba9876543210")
		replica := func(keys ...[]byte) *script {
			s := scriptServer(t, &mcp.ServerOptions{StateKeys: keys})
			must(t, mcp.AddTool(s, mcp.Tool{Name: "other"}, returning[map[string]any]("")))
			return startScript(t, s, "")
		}
		const answers = `"inputResponses":{"name":{"action":"accept","content":{"value":"Ada"}},"extra":1}`
		var round struct{ Result struct{ RequestState string } }
		first := replica(old)
		reply := first.expect(requestLine(1, "tools/call", `"name":"ask","arguments":{"a":1,"b":[2]}`, statelessMeta), `"resultType":"input_required"`, `"inputRequests":{"name":{"method":"elicitation/create"`)
		must(t, json.Unmarshal([]byte(reply), &round))
		state := `"requestState":"` + round.Result.RequestState + `"`
		retry := requestLine(2, "tools/call", `"name":"ask","arguments":{ "b":[2], "a":1 }`, state, answers, statelessMeta)
		with := func(old, new string) string { return strings.Replace(retry, old, new, 1) }

		first.expect(retry, `"text":"Ada"`)
		replica(fresh, old).expect(retry, `"text":"Ada"`)
		first.expect(with(state+",", ""), `"text":"Ada"`)
		first.expect(with(`{"name":{"action"`, `{"wrong":{"action"`), `input_required`)
		first.expect(with(answers, `"inputResponses":[]`), `-32602`)
		first.expect(with(answers, `"inputResponses":{"name":7}`), `-32602`)
		for _, bad := range []string{with(`"a":1`, `"a":2`), with(`"ask"`, `"other"`), with(`"requestState":"`, `"requestState":"AAAA`), with(state, `"requestState":5`)} {
			first.expect(bad, `-32602`, `invalid requestState`)
		}
		replica(fresh).expect(retry, `invalid requestState`)
		replica().expect(retry, `invalid requestState`)
	})
}

func TestSamplingMessagesAreWellFormed(t *testing.T) {
	hi, result := mcp.Text("hi"), mcp.Content{Type: "tool_result", ToolUseID: "1"}
	use := mcp.SampleMessage{Role: "assistant", Content: []mcp.Content{{Type: "tool_use", ID: "1", Name: "t"}}}
	for want, messages := range map[string][]mcp.SampleMessage{
		`"role":"user"`:       {{Content: []mcp.Content{hi}}},
		`"toolUseId":"1"`:     {use, {Content: []mcp.Content{result}}},
		"Messages[0].Role":    {{Role: "system", Content: []mcp.Content{hi}}},
		"Messages[0].Content": {{Content: []mcp.Content{result}}},
		"Messages[1].Content": {use, {Content: []mcp.Content{result, hi}}},
		"have no results":     {use},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := newServer(t, "s", nil)
			must(t, mcp.AddTool(s, mcp.Tool{Name: "t"}, func(ctx context.Context, _ none) (none, error) {
				_, err := mcp.Sample(ctx, "k", mcp.SampleParams{Messages: messages, MaxTokens: 1})
				return none{}, err
			}))
			startScript(t, s, mcp.RevisionSession).expect(requestLine(1, "tools/call", `"name":"t"`), want)
		})
	}
}

// stateIn returns the requestState of a reply, as a member for the next request.
func stateIn(t *testing.T, reply string) string {
	t.Helper()
	var round struct{ Result struct{ RequestState string } }
	must(t, json.Unmarshal([]byte(reply), &round))
	if round.Result.RequestState == "" {
		t.Fatalf("no requestState in %s", reply)
	}
	return `"requestState":"` + round.Result.RequestState + `"`
}

func answerMember(key, value string) string {
	return fmt.Sprintf(`"inputResponses":{%q:{"action":"accept","content":{"value":%q}}}`, key, value)
}

// twoQuestions serves a tool and a prompt, both called "names", that ask in two rounds.
func twoQuestions(t *testing.T, keys ...[]byte) *script {
	s := newServer(t, "s", &mcp.ServerOptions{StateKeys: keys})
	names := func(ctx context.Context, _ map[string]any) (string, error) {
		title, err := mcp.Remember(ctx, "title", func() (string, error) { return fmt.Sprint("Countess ", time.Now().Minute()), nil })
		if err != nil {
			return "", err
		}
		first, err := mcp.Elicit[string](ctx, "first", "First name?")
		if err != nil {
			return "", err
		}
		last, err := mcp.Elicit[string](ctx, "last", "Last name?")
		return title + " " + first + " " + last, err
	}
	must(t, mcp.AddTool(s, mcp.Tool{Name: "names"}, names))
	must(t, mcp.AddPrompt(s, mcp.Prompt{Name: "names"}, names))
	return startScript(t, s, "")
}

func namesLine(members ...string) string {
	return requestLine(1, "tools/call", append(members, `"name":"names"`, statelessMeta)...)
}

func TestEachServerHasItsOwnDefaultStateKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		one, other := twoQuestions(t), twoQuestions(t)
		state := stateIn(t, one.expect(namesLine()))
		one.expect(namesLine(state), "input_required")
		other.expect(namesLine(state), "invalid requestState")
	})
}

func TestTheFirstStateKeySeals(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second := []byte("0123456789abcdef"), []byte("fedcba9876543210")
		state := stateIn(t, twoQuestions(t, first, second).expect(namesLine()))
		twoQuestions(t, first).expect(namesLine(state), "input_required")
		twoQuestions(t, second).expect(namesLine(state), "invalid requestState")
	})
}

func TestALaterRoundCannotOverwriteASealedAnswer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sc := twoQuestions(t)
		state := stateIn(t, sc.expect(namesLine()))
		state = stateIn(t, sc.expect(namesLine(state, answerMember("first", "Ada"))))
		both := `"inputResponses":{"first":{"action":"accept","content":{"value":"Eve"}},"last":{"action":"accept","content":{"value":"King"}}}`
		sc.expect(namesLine(state, both), "Ada King")
	})
}

func TestStateIsBoundToTheMethodAndToEveryDigit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sc := twoQuestions(t)
		const account, neighbour = `"arguments":{"account":9007199254740993}`, `"arguments":{"account":9007199254740992}`
		state := stateIn(t, sc.expect(namesLine(account)))
		sc.expect(namesLine(account, state), "input_required")
		sc.expect(namesLine(neighbour, state), "invalid requestState")
		sc.expect(strings.Replace(namesLine(account, state), "tools/call", "prompts/get", 1), "invalid requestState")
	})
}

// The fixture holds an answer, an open question and a remembered value. It was
// sealed by the first release, at the moment when a bubble's clock starts.
func TestRequestStateOfFormat1Opens(t *testing.T) {
	sealed, err := os.ReadFile("testdata/formats/requeststate-1.txt")
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		time.Sleep(5 * time.Minute)
		const arguments = `"arguments":{"z":[1.50,{"b":null,"a":"<\u00e9\u2028>"}],"a":true}`
		state := `"requestState":"` + strings.TrimSpace(string(sealed)) + `"`
		sc := twoQuestions(t, []byte("0123456789abcdef"))
		sc.expect(namesLine(arguments, state, answerMember("last", "King")), "Countess 0 Ada King")
	})
}

// This fixture was sealed likewise, for a principal whose ID is not UTF-8.
func TestRequestStateOfFormat1OpensForAnyPrincipal(t *testing.T) {
	sealed, err := os.ReadFile("testdata/formats/requeststate-1-latin1.txt")
	must(t, err)
	synctest.Test(t, func(t *testing.T) {
		s := newServer(t, "s", &mcp.ServerOptions{StateKeys: [][]byte{[]byte("0123456789abcdef")}})
		addTool(t, s, "name", func(ctx context.Context) (string, error) { return mcp.Elicit[string](ctx, "first", "First name?") })
		conn, err := mcp.InProcessAs(s, mcp.Principal{ID: "Jos\xe9"}, nil).Dial(t.Context())
		must(t, err)
		defer conn.Close()
		state := `"requestState":"` + strings.TrimSpace(string(sealed)) + `"`
		must(t, conn.Write(t.Context(), []byte(requestLine(1, "tools/call", `"name":"name"`, state, answerMember("first", "Ada"), statelessMeta))))
		reply, err := conn.Read(t.Context())
		must(t, err)
		hasAll(t, string(reply), `"text":"Ada"`)
	})
}
