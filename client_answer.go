package mcp

// This file answers a server's questions, which come as requests in the session
// era and inside results in the stateless one.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// capabilities returns what the client declares in a revision.
func (c *Client) capabilities(r revision) []byte {
	o := &c.opts
	var declared struct {
		Elicitation *struct{}       `json:"elicitation,omitempty"`
		Sampling    *struct{}       `json:"sampling,omitempty"`
		Roots       *listCapability `json:"roots,omitempty"`
	}
	if o.Elicit != nil && r.hasElicitation() {
		declared.Elicitation = &struct{}{} // which means forms, in every revision
	}
	if o.Sample != nil {
		declared.Sampling = &struct{}{}
	}
	if o.Roots != nil || o.RootsFunc != nil {
		declared.Roots = &listCapability{ListChanged: !r.stateless()}
	}
	all := o.Capabilities.over(jsonOf(declared))
	if r.stateless() {
		all = withTasks(all)
	}
	return all
}

// SetRoots replaces the roots given in [ClientOptions], and tells a server that
// wants to know. With a RootsFunc it only tells.
func (c *Client) SetRoots(ctx context.Context, roots ...Root) error {
	if c.opts.Roots == nil && c.opts.RootsFunc == nil {
		return errors.New("mcp: the client has not declared roots: set ClientOptions.Roots, even if empty")
	}
	if err := checkRoots("roots", roots); err != nil {
		return fmt.Errorf("mcp: %w", err)
	}
	c.mu.Lock()
	c.roots = slices.Clone(roots)
	c.mu.Unlock()
	return c.withLink(ctx, &outgoing{method: noteRootsChanged}, func(ctx context.Context, l *link) error {
		if l.revision.stateless() {
			return nil
		}
		return l.send(ctx, encodeRequest(nil, noteRootsChanged, nil))
	})
}

func checkRoots(name string, roots []Root) error {
	for i, root := range roots {
		if !strings.HasPrefix(root.URI, "file://") {
			return fmt.Errorf("%s[%d].URI is %q, which does not start with file://", name, i, root.URI)
		}
		if strings.Contains(strings.NewReplacer("%2e", ".", "%2E", ".").Replace(root.URI)+"/", "/../") {
			return fmt.Errorf(`%s[%d].URI is %q, which has a ".." segment`, name, i, root.URI)
		}
	}
	return nil
}

// answer makes the client the receiver of its own calls, with the program's functions.
func (c *Client) answer(ctx context.Context, q question) ([]byte, error) {
	var result any
	err := protect(func() (err error) {
		result, err = c.consult(withoutCallOptions(ctx), q)
		return err
	})
	if p, ok := errorAs[*panicError](err); ok {
		c.log.Error("answering function panicked", "method", q.method, "panic", p.value, "stack", string(p.stack))
	}
	if err != nil {
		return nil, err
	}
	return encodeResult(new(buffer), result)
}

// consult puts a question to the program's function for it.
func (c *Client) consult(ctx context.Context, q question) (any, error) {
	// A question may need more than the client has declared of its capability.
	path, _ := revision(RevisionStateless).needs(q.method, q.params)
	if len(path) > 1 && declares(c.declared, path[0]) && !canAnswer(c.declared, path...) {
		return nil, rpcErrorf(CodeInvalidParams, "%v", capabilityError(path))
	}

	o := &c.opts
	switch {
	case q.method == methodElicit && o.Elicit != nil:
		return c.elicit(ctx, q)
	case q.method == methodSample && o.Sample != nil:
		return c.sample(ctx, q)
	case q.method == methodRoots && o.RootsFunc != nil:
		roots, err := o.RootsFunc(ctx)
		return rootsResult{orEmpty(roots)}, cmp.Or(err, checkRoots("roots", roots))
	case q.method == methodRoots && o.Roots != nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		return rootsResult{orEmpty(c.roots)}, nil
	}
	if h := c.handlers.get(q.method); h != nil {
		return h(ctx, &Request{Method: q.method, Params: q.params})
	}
	return nil, rpcErrorf(CodeMethodNotFound, "this client does not answer %q", clip(q.method))
}

func (c *Client) elicit(ctx context.Context, q question) (ElicitResult, error) {
	result, err := answerWith(ctx, q, func(ctx context.Context, p ElicitParams) (*ElicitResult, error) {
		// The function tells the mode by the URL, so the two must agree.
		switch mode := jsonString(jsonGet(q.params, "mode")); {
		case mode == "" || mode == "form":
			p.URL = ""
			if jsonAbsent(p.Schema) { // a plain confirmation
				p.Schema = []byte(emptyForm)
			}
		case mode != "url" || p.URL == "":
			return nil, rpcErrorf(CodeInvalidParams, `the mode must be "form", or "url" with a URL`)
		}
		return c.opts.Elicit(ctx, p)
	})
	schema := jsonGet(q.params, "requestedSchema")
	if err != nil || schema == nil || result.Action != "accept" {
		return result, err
	}

	if result.Content, err = jsonValue(result.Content); err != nil {
		return result, err
	}
	defaults := []byte("{")
	for name, property := range jsonMembers(jsonGet(schema, "properties")) {
		defaults = jsonAppendMember(defaults, name, jsonGet(property, "default"))
	}
	result.Content = jsonMerge(result.Content, append(defaults, '}'))
	return result, nil
}

func (c *Client) sample(ctx context.Context, q question) (SampleMessage, error) {
	result, err := answerWith(ctx, q, c.opts.Sample)
	result.Role = cmp.Or(result.Role, "assistant")
	result.Model = cmp.Or(result.Model, "unknown")
	return result, err
}

// answerWith decodes a question for fn, and returns a copy of its result.
func answerWith[P, R any](ctx context.Context, q question, fn func(context.Context, P) (*R, error)) (R, error) {
	var params P
	if err := json.Unmarshal(q.params, &params); err != nil {
		return *new(R), rpcErrorf(CodeInvalidParams, "malformed %s: %v", q.method, err)
	}
	result, err := fn(ctx, params)
	if err == nil && result == nil {
		err = errNilResult
	}
	return valueOf(result), err
}

// answerAll has r answer the inputRequests of a result, all at once. It does not wait
// for a function that outlives its context.
func (c *Client) answerAll(ctx context.Context, r receiver, requests []byte) ([]byte, error) {
	count := 0
	for range jsonMembers(requests) {
		count++
	}
	if count > c.limits.Calls {
		return nil, fmt.Errorf("mcp: the server asked %d questions at once: the limit is %d (Limits.Calls)", count, c.limits.Calls)
	}
	questions := parseQuestions(requests)
	if len(questions) == 0 {
		return nil, nil
	}
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(c.ctx, func() { cancel(ErrClosed) })()
	type response struct {
		key    string
		answer []byte
	}
	answered := make(chan response, len(questions))
	for key, q := range questions {
		go func() {
			var answer []byte
			var err error = errExited
			defer func() {
				if err != nil {
					cancel(answerError{fmt.Errorf("mcp: answering %s: %w", clip(q.method), err)})
				} else {
					answered <- response{key, answer}
				}
			}()
			answer, err = answerIn(ctx, RevisionStateless, r, q)
		}()
	}
	responses := []byte("{")
	for range questions {
		select {
		case r := <-answered:
			responses = jsonAppendMember(responses, r.key, r.answer)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return append(responses, '}'), nil
}

// An answerError says why a question got no answer.
type answerError struct{ error }

func (e answerError) Unwrap() error { return e.error }

func parseQuestions(inputRequests []byte) map[string]question {
	questions := map[string]question{}
	for key, request := range jsonMembers(inputRequests) {
		questions[string(key)] = question{jsonString(jsonGet(request, "method")), jsonGet(request, "params")}
	}
	return questions
}

// serveQuestion answers a request from the server, on a goroutine of its own.
func (l *link) serveQuestion(m *message, f *flight) {
	c, key := l.client, idKey(m.id)
	var r receiver
	parent := c.ctx
	if m.method != methodPing {
		parent, r = l.receiverFor(m, f)
	}
	ctx, cancel := context.WithCancel(parent)
	if !l.admitQuestion(key, cancel) {
		cancel()
		l.reply(m.id, nil, rpcErrorf(CodeInternalError, "too many requests in flight, or this id is: the limit is %d (Limits.Calls)", c.limits.Calls))
		return
	}

	go func() {
		defer l.serving.Add(-1)
		defer cancel()
		defer context.AfterFunc(l.rpc.ctx, cancel)()

		var result []byte
		var err error = errExited
		defer func() {
			if l.takeQuestion(key) != nil { // else the server has withdrawn it
				l.reply(m.id, result, err)
			}
		}()
		result, err = l.answer(ctx, m, f, r)
	}()
}

func (l *link) admitQuestion(key string, cancel context.CancelFunc) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	// As many again may be sending their answers, or have been withdrawn.
	limit := l.client.limits.Calls
	full := len(l.questions) >= limit || int(l.serving.Load())/2 >= limit
	if full || l.questions[key] != nil {
		return false
	}
	l.serving.Add(1)
	l.questions[key] = cancel
	return true
}

// takeQuestion forgets a question, and returns what cancels it, or nil.
func (l *link) takeQuestion(key string) context.CancelFunc {
	l.mu.Lock()
	defer l.mu.Unlock()
	cancel := l.questions[key]
	delete(l.questions, key)
	return cancel
}

// answer has r answer a request, which came in the response to f if that is not nil.
func (l *link) answer(ctx context.Context, m *message, f *flight, r receiver) ([]byte, error) {
	if m.method == methodPing {
		return []byte("{}"), nil
	}
	if r == nil {
		return nil, rpcErrorf(codeInvalidRequest, "the gateway cannot tell which of its callers this question is for")
	}
	// Only the clocks of the calls that may have raised the question stop.
	switch {
	case f != nil:
		f.questions.stopUntil(ctx)
	case l.client.shared == nil:
		l.client.untied.stopUntil(ctx)
	default:
		for _, f := range l.flights.where(func(f *flight) bool { return f.receiver == r }) {
			f.questions.stopUntil(ctx)
		}
	}
	return answerIn(ctx, l.agreed(), r, question{m.method, m.params})
}

// answerIn returns r's answer as a revision states it.
func answerIn(ctx context.Context, rev revision, r receiver, q question) ([]byte, error) {
	result, err := r.answer(ctx, q)
	if err != nil {
		return nil, err
	}
	return rev.answer(q.method, q.params, result)
}

func (l *link) reply(id, result []byte, err error) {
	data := append(jsonAppendMember(appendMessageStart(nil, id), "result", result), '}')
	if err == nil && len(data) > l.rpc.limits.MessageBytes {
		err = l.rpc.limits.tooLarge()
	}
	if e, ok := ownError(err); ok {
		data = appendError(nil, id, e)
	} else if err != nil {
		data = appendError(nil, id, &Error{Code: CodeInternalError, Message: err.Error()})
	}
	if err := l.sendWithRetry(data); err != nil && l.alive() {
		l.client.warn("could not answer the server", "error", err)
	}
}

// cancelled takes the server's withdrawal of a question or, in the stateless
// era, where it asks none, its end to a subscription.
func (l *link) cancelled(id []byte) {
	if cancel := l.takeQuestion(idKey(id)); cancel != nil {
		cancel()
	} else if f := l.flights.get(id); f != nil && methodNamed(f.method).stream {
		l.deliver(&message{id: id, isReply: true, result: []byte("{}")})
	}
}

// Answers returns a function for [ClientOptions.Elicit] that plays the user in a
// test. It looks each question up by its whole text, not by its key. A struct or
// a map fills in the form, [ErrDeclined] or [ErrCancelled] refuses it, and any
// other value answers a form of one field, such as that of Elicit[bool]. A
// message that is not there fails the call.
func Answers(byMessage map[string]any) func(context.Context, ElicitParams) (*ElicitResult, error) {
	return func(_ context.Context, p ElicitParams) (*ElicitResult, error) {
		answer, ok := byMessage[p.Message]
		switch {
		case !ok:
			return nil, fmt.Errorf("mcp: Answers has nothing for %q", p.Message)
		case answer == ErrDeclined:
			return &ElicitResult{Action: "decline"}, nil
		case answer == ErrCancelled:
			return &ElicitResult{Action: "cancel"}, nil
		case p.URL != "":
			return &ElicitResult{Action: "accept"}, nil
		}
		content, err := jsonMarshal(answer)
		if err == nil && !jsonIs(content, '{') {
			content = jsonSet(nil, "value", content)
		}
		return &ElicitResult{Action: "accept", Content: content}, err
	}
}
