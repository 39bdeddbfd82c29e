package mcp

// This file forwards one request to an upstream, and carries its questions back
// in each pairing of eras:
//
//	upstream   caller     the question
//	stateless  either     suspends the round, as a handler's would; the next round calls again
//	session    session    goes straight to the caller
//	session    stateless  parks the upstream call until a later round brings the answer

import (
	"cmp"
	"container/list"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
)

// A relay is a request outstanding at an upstream. It receives what the upstream
// sends in the course of that.
type relay struct {
	inv     *invocation // the caller's, in the round that sent the request
	req     *Request
	tool    toolTraits
	caller  string // see callerName
	out     outgoing
	channel *channel
	place   *list.Element // among the channel's relays
	forTask bool          // it needs the stateless era, whatever the caller's

	parked   atomic.Pointer[parkedCall] // see park
	notes    serialQueue                // so that a slow caller holds up nobody else
	finished atomic.Bool
}

// A toolTraits is what relaying has to know of a tool's definition.
type toolTraits struct {
	wraps    bool // its output schema is not an object's
	taskOnly bool // the upstream runs it only as a task of 2025-11-25
}

// forward is the handler of a proxy's entries.
func (up *upstream) forward(ctx context.Context, req *Request, tool toolTraits) (any, error) {
	inv := invocationFrom(ctx)
	if inv == nil {
		return nil, errLostContext
	}
	if err := checkLoop(inv.meta, up.id); err != nil {
		return nil, err
	}
	if req.Method == methodComplete && !up.completes() {
		return completeResult{Completion{Values: []string{}}}, nil
	}
	if err := detachIfDue(ctx); err != nil {
		return nil, err
	}
	last, err := afterVisits(inv, inv.takeContinuation())
	if err != nil {
		return nil, err
	}
	var result any
	if last.Parked != "" {
		result, err = inv.resumeParked(ctx, last.Parked)
	} else {
		// For a session-era caller, only a stateless upstream leaves a continuation.
		result, err = up.send(ctx, &relay{inv: inv, req: req, tool: tool, forTask: last.Caller != ""}, last)
	}
	if requiresTasks(err) && !inv.revision.stateless() {
		result, err = up.send(ctx, &relay{inv: inv, req: req, tool: tool, forTask: true}, continuation{})
	}
	if err != nil {
		return nil, up.failure(ctx, inv, err)
	}
	return result, nil
}

// send makes one round of a request.
func (up *upstream) send(ctx context.Context, r *relay, last continuation) (_ any, err error) {
	inv, task := r.inv, sourceTaskFrom(ctx)
	r.caller = cmp.Or(valueOf(task).Caller, up.callerName(&inv.caller, last))
	if err := up.translate(r, task); err != nil {
		return nil, err
	}
	if ctx, r.channel, err = up.acquire(ctx, r); err != nil {
		return nil, err
	}
	ch := r.channel
	if r.req.Method == methodSubscribe {
		return nil, ch.subscribe(ctx, r.req.Target)
	}
	if inv.requestID == nil { // an extension's notification
		defer ch.release()
		if _, err := ch.client.awaitFirstLink(ctx); err != nil {
			return nil, err
		}
		return nil, ch.client.notify(ctx, &r.out)
	}

	// An upstream that has sessions can ask as soon as the relay has entered.
	if l := ch.currentLink(); l == nil || !l.revision.stateless() {
		r.park(ctx)
	}
	r.out.receiver = r
	r.out.settled = func() { ch.leave(r) }
	l, err := ch.enter(ctx, r)
	if err != nil {
		return nil, r.finish(ctx, markedError{err, errUnavailable})
	}
	ch.prepare(ctx, &inv.caller, l)
	if l.revision.stateless() {
		return r.statelessRound(ctx, last)
	}
	if parked := r.park(ctx); parked != nil {
		return parked.start(ctx, r.sessionCall)
	}
	return r.sessionCall(ctx, r.req)
}

// park returns the call in which the upstream's questions wait for the caller's
// later requests, or nil if they have no need to.
func (r *relay) park(ctx context.Context) *parkedCall {
	_, canWait := r.line().(waitingLine) // as it can once it is parked
	if !canWait && methodNamed(r.req.Method).runsHandler && r.inv.takesQuestions() {
		r.parked.Store(r.inv.newParkedCall(ctx, r.req))
	}
	return r.parked.Load()
}

// line returns the one that leads to the caller, in whichever round it is by now.
func (r *relay) line() line {
	if parked := r.parked.Load(); parked != nil {
		return parked
	}
	return r.inv.line
}

// sessionCall makes the whole of a request to a session-era upstream, whose
// results are wrapped already.
func (r *relay) sessionCall(ctx context.Context, req *Request) (any, error) {
	if methodNamed(req.Method).runsHandler {
		r.channel.shareRoots(ctx, &r.inv.caller, r.caller)
	}
	var result []byte
	var err error
	if r.tool.taskOnly && req.Method == methodCall {
		result, err = r.callAsOlderTask(ctx)
	} else {
		result, err = r.channel.client.roundTrip(ctx, &r.out)
	}
	if err := r.finish(ctx, err); err != nil {
		return nil, err
	}
	return r.complete(result, false), nil
}

// statelessRound makes one round of a request to a stateless upstream. It
// returns the result if that is complete, and otherwise a suspension.
func (r *relay) statelessRound(ctx context.Context, last continuation) (any, error) {
	responses, err := r.inv.takeAnswers(last)
	if err != nil {
		return nil, r.finish(ctx, err)
	}
	if responses != nil || last.State != nil {
		r.out.params = withAnswers(r.out.params, responses, last.State)
	}
	result, err := r.channel.client.roundTrip(ctx, &r.out)
	if requiresTasks(err) && r.channel.up.waitsForTasks(r.inv) {
		r.out.capabilities = withTasks(r.out.capabilities)
		result, err = r.channel.client.roundTrip(ctx, &r.out)
	}
	r.noteTask(result)
	if err := r.finish(ctx, err); err != nil {
		return nil, err
	}

	again, err := r.out.needsInput()
	switch {
	case err == nil && !again:
		return r.complete(result, r.tool.wraps), nil
	case r.out.becameTask():
		return r.taskResult(ctx, result)
	case err != nil:
		return nil, err
	case !methodNamed(r.out.method).runsHandler:
		return nil, fmt.Errorf("it asked for input to %s", r.out.method)
	}
	requests, count := jsonGet(result, "inputRequests"), 0
	for range jsonMembers(requests) {
		count++
	}
	if limit := r.channel.client.limits.Calls; count > limit {
		return nil, rpcErrorf(CodeInternalError, "%s asked %d questions at once: the limit is %d (Limits.Calls)", r.channel.up.owner, count, limit)
	}
	return nil, &suspension{
		questions: parseQuestions(requests),
		state:     jsonGet(result, "requestState"),
		caller:    r.caller,
	}
}

// finish gives up the connection, and lets the notifications that came before the
// reply go before it. It takes the request's error, and returns the one to act on.
func (r *relay) finish(ctx context.Context, err error) error {
	ch := r.channel
	visits := r.visitsFirst(err)
	if visits != nil {
		err = visits
	}
	r.finished.Store(true)
	if !r.out.abandoned {
		ch.leave(r)
	}
	// A single call's own connection ends with its last round. Until then it
	// may be the only one that knows the requestState.
	if ch.key.personal && isOneCall(&r.inv.caller) && visits == nil {
		if again, _ := r.out.needsInput(); !again {
			ch.closeWhenIdle()
		}
	}
	ch.release()
	r.notes.wait(ctx)
	return err
}

// complete returns an upstream's final result as the proxy's own.
func (r *relay) complete(result []byte, wrap bool) any {
	r.channel.up.noteLinks(&r.inv.caller, r.out.method, result)
	if r.out.reply != nil {
		r.out.reply.lendResult()
	}
	return &annotated{result: json.RawMessage(result), wrap: wrap, reply: r.out.reply}
}

// failure passes on an upstream's error as the proxy's own. Other causes may
// tell of the gateway's insides, so they go to the log alone.
func (up *upstream) failure(ctx context.Context, inv *invocation, err error) error {
	status := httpStatus(err)
	aboutCredentials := status == http.StatusUnauthorized || status == http.StatusForbidden
	aboutConnection := errors.Is(err, errNotSent) || errors.Is(err, ErrInterrupted) || errors.Is(err, errDial)
	if e, ok := errorAs[*Error](err); ok && !aboutCredentials && !aboutConnection {
		return e
	}

	// These are for the dispatcher to act on.
	_, suspended := err.(*suspension)
	_, needsScope := errorAs[*ScopeError](err)
	if suspended || needsScope || errors.Is(err, ErrInputRequired) || errors.Is(err, ErrMissingCapability) {
		return err
	}
	if ctx.Err() != nil {
		return contextError(ctx)
	}

	inv.logFailure(slog.LevelWarn, "upstream failed", "upstream", up.opts.Name, "error", err)
	switch {
	case errors.Is(err, errCredentials):
		return fmt.Errorf("upstream %q: %w", up.opts.Name, errCredentials)
	case errors.Is(err, errTooLarge):
		return fmt.Errorf("upstream %q: %w", up.opts.Name, up.main.client.limits.tooLarge())
	case errors.Is(err, context.DeadlineExceeded):
		return fmt.Errorf("upstream %q did not answer in time", up.opts.Name)
	case status != 0:
		return fmt.Errorf("upstream %q answered HTTP %d", up.opts.Name, status)
	case !isOutage(err):
		return fmt.Errorf("upstream %q sent a reply that could not be used", up.opts.Name)
	}
	up.markStale() // which finds out whether it is down
	if errors.Is(err, ErrInterrupted) {
		return fmt.Errorf("upstream %q: %w", up.opts.Name, ErrInterrupted)
	}
	return up.unavailable()
}

// isOutage reports whether an error is about reaching the upstream, and not
// about something that it has said.
func isOutage(err error) bool {
	outages := []error{errNotSent, errDial, errUnavailable, errSessionLost, errCredentials, ErrInterrupted, ErrClosed, context.DeadlineExceeded}
	return slices.ContainsFunc(outages, func(outage error) bool { return errors.Is(err, outage) })
}

// translate makes the upstream's request, aimed at the relay's target whatever the
// parameters say, and even if the upstream reads keys without regard to case.
func (up *upstream) translate(r *relay, task *sourceTask) error {
	req, o := r.req, &r.out
	params, err := req.params()
	if err != nil {
		return err
	}
	o.method = req.Method
	o.progress = r.inv.wantsProgress
	o.level = r.inv.logLevel()
	o.capabilities = up.statelessCapabilities(&r.inv.caller)
	target := req.Target
	if task != nil {
		target = task.ID
	}
	if task != nil || up.passesTasks(r.inv) {
		o.capabilities = withTasks(o.capabilities)
	}

	o.params = append(make([]byte, 0, 64), '{')
	targetKey := methodNamed(req.Method).key
	if req.Method == methodComplete {
		targetKey = "ref"
		o.params = jsonAppendMember(o.params, targetKey, completionRef(completionKind(params), req.Target))
	} else if targetKey != "" {
		o.params = jsonAppendString(jsonAppendKey(o.params, targetKey), target)
	}
	foreign := methodNamed(req.Method) == otherMethod
	args, _ := req.arguments() // the error is that of params
	for key, value := range jsonMembersPast(params, args) {
		name := string(key)
		posesAsArguments := name != "arguments" && strings.EqualFold(name, "arguments")
		switch {
		case name == "_meta":
			o.meta = value
		case name == "arguments":
			if jsonAbsent(o.arguments) {
				o.arguments = value
			}
		case foreign || (name == "inputResponses" && task != nil):
			o.params = jsonAppendMember(o.params, key, value)
		case name == "inputResponses" || name == "requestState": // they are for the gateway
		case name == "task": // callers are not offered the tasks of 2025-11-25
		case strings.EqualFold(name, targetKey) || posesAsArguments:
		default:
			o.params = jsonAppendMember(o.params, key, value)
		}
	}
	o.params = append(o.params, '}')
	o.meta = withVia(o.meta, up.id)
	return nil
}

// subscribe attaches the watch in ctx to an upstream's resource. It takes over
// the caller's hold on the connection.
func (ch *channel) subscribe(ctx context.Context, uri string) error {
	w := watchFrom(ctx)
	defer w.onStop(ch.release) // a subscription that fails is stopped too
	if _, err := ch.client.awaitFirstLink(ctx); err != nil {
		return err
	}
	stop, err := ch.client.OnResourceUpdated(ctx, uri, func(_ context.Context, uri string) {
		w.notify(newChange(noteUpdated, uri))
	})
	if errors.Is(err, fs.ErrNotExist) {
		return errUnknown(KindResource, uri)
	}
	if err == nil {
		w.onStop(stop)
	}
	return err
}

// notified passes on the notifications that the caller wants.
func (r *relay) notified(_ context.Context, m *message) {
	if m.method != noteProgress && !wants(&r.inv.caller, m) {
		return
	}
	r.notes.add(len(m.data)+queuedJobBytes, r.channel.client.limits.MessageBytes, func() {
		_ = r.line().notify(m.method, m.params) // the caller has gone, or is between rounds
	})
}

// wants reports whether a notification other than progress is one for a caller to get.
func wants(c *caller, m *message) bool {
	switch m.method {
	case noteLog:
		level, err := parseLogLevel(jsonGet(m.params, "level"))
		return err == nil && level >= c.logLevel()
	case noteVisited:
		return hearsOfVisits(c)
	}
	return isExtension(m.method)
}

// answer takes the question of a session-era upstream, or of a task.
func (r *relay) answer(ctx context.Context, q question) ([]byte, error) {
	if isExtension(q.method) && !r.inv.revision.stateless() {
		answer, err := r.inv.do(ctx, q)
		return answer, asOwn(err)
	}
	return r.channel.ask(ctx, &r.inv.caller, q, func(ctx context.Context, q question) ([]byte, error) {
		line, canWait := r.line().(waitingLine)
		if !canWait {
			return nil, errCannotAnswer(q)
		}
		r.notes.wait(ctx)
		return line.askNow(ctx, "upstream", q)
	})
}

// ask gets a caller's answer to the upstream's question, by way of put.
func (ch *channel) ask(ctx context.Context, to *caller, q question, put func(context.Context, question) ([]byte, error)) ([]byte, error) {
	if q.params == nil {
		q.params = []byte("{}")
	}
	if to.checkAskable(q) != nil {
		return nil, errCannotAnswer(q)
	}
	if q.method == methodRoots {
		context.AfterFunc(ctx, ch.rootsAnswered) // which ends once the answer has been sent
	}
	ch.noteVisit(to, q.params)
	ctx, done := ch.holdQuestion(ctx, to.owner())
	defer done()

	answer, err := put(ctx, q)
	if err != nil && !isRemote(err) && ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	return answer, asOwn(err)
}

// asOwn lets a caller's refusal pass upstream, code and all.
func asOwn(err error) error {
	if remote, ok := errorAs[remoteError](err); ok {
		return remote.err
	}
	return err
}

func errCannotAnswer(q question) *Error {
	return rpcErrorf(CodeMethodNotFound, "the gateway's caller cannot answer %q", clip(q.method))
}
