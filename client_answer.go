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
	"time"
)

// capabilities returns what the client declares in a revision.
func (c *Client) capabilities(r revision) []byte {
	o, declared := &c.opts, []byte("{")
	if o.Elicit != nil && r.hasElicitation() {
		declared = jsonAppendMember(declared, "elicitation", []byte(`{"form":{}}`))
	}
	if o.Sample != nil {
		declared = jsonAppendMember(declared, "sampling", []byte(`{}`))
	}
	if roots := []byte(`{"listChanged":true}`); o.Roots != nil || o.RootsFunc != nil {
		if r.stateless() {
			roots = []byte(`{}`)
		}
		declared = jsonAppendMember(declared, "roots", roots)
	}
	return o.Capabilities.over(append(declared, '}'))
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

// A callbackReceiver hands what the server sends to the program's functions.
type callbackReceiver struct{ *Client }

func (c callbackReceiver) answer(ctx context.Context, q question) ([]byte, error) {
	var result any
	err := protect(func() (err error) {
		result, err = c.consult(ctx, q)
		return err
	})
	if p, ok := errorAs[*panicError](err); ok {
		c.log.Error("answering function panicked", "method", q.method, "panic", p.value, "stack", string(p.stack))
	}
	if err != nil {
		return nil, err
	}
	return jsonMarshal(result)
}

func (c *Client) consult(ctx context.Context, q question) (any, error) {
	o := &c.opts
	if path, _ := revision(RevisionStateless).needs(q.method, q.params); len(path) > 1 && declares(c.declared, path[0]) && !canAnswer(c.declared, path...) {
		return nil, rpcErrorf(CodeInvalidParams, "%v", capabilityError(path))
	}
	switch {
	case q.method == methodElicit && o.Elicit != nil:
		result, err := answerWith(ctx, q, func(ctx context.Context, p ElicitParams) (*ElicitResult, error) {
			// The function tells the mode by the URL, so the two must agree.
			if mode := jsonString(jsonGet(q.params, "mode")); mode == "" || mode == "form" {
				p.URL = ""
			} else if mode != "url" || p.URL == "" {
				return nil, rpcErrorf(CodeInvalidParams, `the mode must be "form", or "url" with a URL`)
			}
			return o.Elicit(ctx, p)
		})
		if err != nil {
			return nil, err
		}
		filled := *result
		if schema := jsonGet(q.params, "requestedSchema"); schema != nil && filled.Action == "accept" {
			if filled.Content, err = jsonValue(filled.Content); err != nil {
				return nil, err
			}
			for name, property := range jsonMembers(jsonGet(schema, "properties")) {
				if jsonGet(filled.Content, string(name)) == nil {
					filled.Content = jsonSet(filled.Content, string(name), jsonGet(property, "default"))
				}
			}
		}
		return filled, nil
	case q.method == methodSample && o.Sample != nil:
		result, err := answerWith(ctx, q, o.Sample)
		if err != nil {
			return nil, err
		}
		filled := *result
		filled.Role, filled.Model = cmp.Or(filled.Role, "assistant"), cmp.Or(filled.Model, "unknown")
		return filled, nil
	case q.method == methodRoots && o.RootsFunc != nil:
		roots, err := o.RootsFunc(ctx)
		return rootsResult{orEmpty(roots)}, cmp.Or(err, checkRoots("roots", roots))
	case q.method == methodRoots && o.Roots != nil:
		c.mu.Lock()
		defer c.mu.Unlock()
		return rootsResult{orEmpty(c.roots)}, nil
	}
	return nil, rpcErrorf(CodeMethodNotFound, "this client does not answer %q", clip(q.method))
}

func answerWith[P, R any](ctx context.Context, q question, fn func(context.Context, P) (*R, error)) (*R, error) {
	var params P
	if err := json.Unmarshal(q.params, &params); err != nil {
		return nil, rpcErrorf(CodeInvalidParams, "malformed %s: %v", q.method, err)
	}
	result, err := fn(ctx, params)
	if err == nil && result == nil {
		err = errNilResult
	}
	return result, err
}

// answerAll answers the inputRequests of a result, all at once. It does not wait
// for a function that outlives its context.
func (c *Client) answerAll(ctx context.Context, requests []byte) ([]byte, error) {
	questions := parseQuestions(requests)
	if len(questions) > c.limits.Calls {
		return nil, fmt.Errorf("mcp: the server asked %d questions at once: the limit is %d (Limits.Calls)", len(questions), c.limits.Calls)
	}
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
			if answer, err := c.ordinary.answer(ctx, q); err != nil {
				cancel(fmt.Errorf("mcp: answering %s: %w", clip(q.method), err))
			} else {
				answered <- response{key, answer}
			}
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
	l.mu.Lock()
	// As many again may be sending their answers, or have been withdrawn.
	full := len(l.questions) >= c.limits.Calls || int(l.serving.Load())/2 >= c.limits.Calls || l.questions[key] != nil
	if !full {
		l.serving.Add(1)
		l.questions[key] = cancel
	}
	l.mu.Unlock()
	if full {
		cancel()
		l.reply(m.id, nil, rpcErrorf(CodeInternalError, "too many requests in flight, or this id is: the limit is %d (Limits.Calls)", c.limits.Calls))
		return
	}
	go func() {
		defer l.serving.Add(-1)
		defer cancel()
		defer context.AfterFunc(l.rpc.ctx, cancel)()
		result, err := []byte("{}"), error(nil)
		if r != nil {
			c.answering.Add(1)
			context.AfterFunc(ctx, func() { // even if the function goes on
				c.answered.Store(time.Now().UnixNano())
				c.answering.Add(-1)
			})
			result, err = r.answer(ctx, question{m.method, m.params})
		} else if m.method != methodPing {
			err = rpcErrorf(codeInvalidRequest, "the gateway cannot tell which of its callers this question is for")
		}
		l.mu.Lock()
		withdrawn := l.questions[key] == nil
		delete(l.questions, key)
		l.mu.Unlock()
		if !withdrawn {
			l.reply(m.id, result, err)
		}
	}()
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
	if err := l.insist(data); err != nil && l.rpc.ctx.Err() == nil {
		l.client.log.Warn("could not answer the server", "error", err)
	}
}

// insist sends an answer or a cancellation, which a server ignores if it has had
// it. A POST can be lost while the call lives on, so it is tried again.
func (l *link) insist(data []byte) error {
	ctx, cancel := context.WithTimeout(l.rpc.ctx, l.rpc.limits.WriteTimeout)
	defer cancel()
	for failures := 0; ; failures++ {
		err := l.send(ctx, data)
		if status := httpStatus(err); err == nil || 0 < status && status < 500 || failures == resumeAttempts || !sleep(ctx, Backoff{}.delay(failures)) {
			return err
		}
	}
}

// cancelled takes the server's withdrawal of a question or, in the stateless
// era, where it asks none, its end to a subscription.
func (l *link) cancelled(id []byte) {
	l.mu.Lock()
	cancel := l.questions[idKey(id)]
	delete(l.questions, idKey(id))
	l.mu.Unlock()
	if cancel != nil {
		cancel()
	} else if f := l.flights.get(id); f != nil && f.method == methodListen {
		l.receive(&message{id: id, isReply: true, result: []byte("{}")}, nil)
	}
}
