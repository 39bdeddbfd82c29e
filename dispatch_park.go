package mcp

// This file parks an invocation that cannot run again from the top. It waits in
// memory, on a goroutine of its own, while its questions travel to the caller as
// those of an outer invocation, until a later round of that brings the answers.

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"
)

// A parkedCall is the inner invocation, and its line to the caller.
type parkedCall struct {
	inv   invocation
	outer atomic.Pointer[invocation] // that of the latest round
	asked chan struct{}              // signals a new question

	done   chan struct{} // closed when result and err are set
	result any
	err    error

	// Set while it is in the lot.
	id     string
	expiry *time.Timer
	held   claim // for the request, which the handler still has

	mu        sync.Mutex
	count     int
	questions map[string]*parkedQuestion
}

type parkedQuestion struct {
	question
	answer chan answer
}

// newParkedCall returns a call for inv's caller that keeps the values of ctx,
// and does not end with it.
func (inv *invocation) newParkedCall(ctx context.Context, req *Request) *parkedCall {
	p := &parkedCall{
		asked:     make(chan struct{}, 1),
		done:      make(chan struct{}),
		questions: map[string]*parkedQuestion{},
	}
	p.outer.Store(inv)
	p.inv.Context, p.inv.cancel = context.WithCancelCause(context.WithoutCancel(ctx))
	p.inv.caller = inv.caller
	from := *inv.origin // which is part of a request that will have ended
	p.inv.origin = &from
	p.inv.line = p
	p.inv.server = inv.server
	p.inv.req = *req
	p.inv.objection = inv.objection
	p.inv.entry.Store(inv.entry.Load())
	return p
}

// start runs the handler, and waits as wait does.
func (p *parkedCall) start(ctx context.Context, handle HandlerFunc) (any, error) {
	work := &p.inv.server.work
	ticket, counted := work.enter(&p.inv)
	go func() {
		if counted { // else Shutdown has begun, and is waiting for the outer request
			defer work.leave(ticket)
		}
		defer p.inv.cancel(context.Canceled)
		defer close(p.done)
		p.err = errExited // unless the handler returns
		p.err = protect(func() (err error) {
			p.result, err = p.inv.rounds(handle)
			return err
		})
	}()
	return p.wait(ctx)
}

// resumeParked takes up the call that an earlier round parked under id.
func (inv *invocation) resumeParked(ctx context.Context, id string) (any, error) {
	p := inv.server.parked.take(id)
	if p == nil {
		return nil, rpcErrorf(CodeInvalidParams, "the call no longer waits for this answer: it was resumed already, has expired, has given way to other callers (Limits.Calls), or is on another replica")
	}
	p.outer.Store(inv)
	return p.wait(ctx)
}

// wait passes on the answers that the outer invocation has brought, and returns
// the handler's result. If there are questions first, it parks the call and
// returns ErrInputRequired.
func (p *parkedCall) wait(ctx context.Context) (any, error) {
	outer := p.outer.Load()
	for {
		open := p.exchangeQuestions(outer)
		if len(open) > 0 && !isClosed(p.done) {
			id, err := outer.server.parked.add(p)
			if err != nil {
				outer.asks().forget(open...)
				p.inv.cancel(err)
				return nil, err
			}
			outer.asks().setContinuation(continuation{Parked: id})
			return nil, ErrInputRequired
		}
		select {
		case <-p.done:
			outer.entry.Store(p.inv.entry.Load())
			outer.asks().forget(open...) // the handler has done without
			return outer.unpack(&annotated{p.result, p.inv.private.Load(), p.inv.wrap.Load(), p.inv.relayed.Load()}, p.err)
		case <-ctx.Done():
			p.inv.cancel(context.Cause(ctx))
			return nil, ctx.Err()
		case <-p.asked:
		}
	}
}

// exchangeQuestions asks each waiting question as the outer invocation's own,
// hands over the answers that are in, and returns the keys of the rest.
func (p *parkedCall) exchangeQuestions(outer *invocation) (open []string) {
	p.mu.Lock()
	questions := maps.Clone(p.questions)
	p.mu.Unlock()
	for key, q := range questions {
		value, err := outer.ask(key, q.question)
		if errors.Is(err, ErrInputRequired) {
			open = append(open, key)
			continue
		}
		p.forget(key)
		outer.asks().forget(key)
		q.answer <- answer{Value: value, err: err}
	}
	return open
}

func (p *parkedCall) forget(key string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.questions, key)
}

// notify fails between rounds, when no request is open.
func (p *parkedCall) notify(method string, params []byte) error {
	return p.outer.Load().line.notify(method, params)
}

func (p *parkedCall) put(questions map[string]question) (json.RawMessage, error) {
	return nil, p.inv.askAll(p, questions)
}

// askNow numbers each question, since the handler may use one key many times.
func (p *parkedCall) askNow(ctx context.Context, key string, q question) ([]byte, error) {
	waiting := &parkedQuestion{q, make(chan answer, 1)}
	p.mu.Lock()
	p.count++
	key += "-" + strconv.Itoa(p.count)
	p.questions[key] = waiting
	p.mu.Unlock()
	defer p.forget(key)

	signalOnce(p.asked)
	select {
	case a := <-waiting.answer:
		return a.Value, a.err
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-p.inv.Done():
		return nil, context.Cause(&p.inv)
	}
}

// A parkingLot holds a server's parked calls between their rounds.
type parkingLot struct {
	mu      sync.Mutex
	calls   map[string]*parkedCall
	byOwner map[string][]*parkedCall // oldest first
}

// owner names whose share of a limit a caller uses. All who have neither a
// principal nor a session are one.
func (c *caller) owner() string {
	if id := c.origin.principal.ID; id != "" {
		return "principal " + id
	}
	return c.sessionID()
}

// add parks a call until its answers are overdue, and returns its id. In a full
// lot, whoever holds the most gives way.
func (lot *parkingLot) add(p *parkedCall) (string, error) {
	id, owner, limits := rand.Text(), p.inv.owner(), p.inv.server.limits
	lot.mu.Lock()
	defer lot.mu.Unlock()
	if p.inv.revision.stateless() && p.inv.server.serving.Err() != nil {
		return "", errShuttingDown
	}
	if len(lot.calls) >= limits.Calls {
		full := rpcErrorf(CodeInternalError, "too many calls await answers: the limit is %d (Limits.Calls)", limits.Calls)
		var most []*parkedCall
		for _, held := range lot.byOwner {
			if len(held) > len(most) {
				most = held
			}
		}
		if len(most) <= len(lot.byOwner[owner])+1 {
			return "", full
		}
		lot.takeLocked(most[0].id).inv.cancel(full)
	}

	p.held = claim{budget: &p.inv.server.budget, owner: p.inv.origin.principal.ID}
	if !p.held.try(len(p.inv.req.Params), budgetListener) {
		return "", rpcErrorf(CodeInternalError, "%v", p.held.budget.full())
	}
	if lot.calls == nil {
		lot.calls = map[string]*parkedCall{}
		lot.byOwner = map[string][]*parkedCall{}
	}
	p.id = id
	p.expiry = time.AfterFunc(limits.AnswerTimeout, func() { lot.cancel(id, limits.unanswered()) })
	lot.calls[id] = p
	lot.byOwner[owner] = append(lot.byOwner[owner], p)
	return id, nil
}

// take removes and returns the call parked under id, or nil.
func (lot *parkingLot) take(id string) *parkedCall {
	lot.mu.Lock()
	defer lot.mu.Unlock()
	return lot.takeLocked(id)
}

func (lot *parkingLot) takeLocked(id string) *parkedCall {
	p := lot.calls[id]
	if p == nil {
		return nil
	}
	p.expiry.Stop()
	p.held.release()
	delete(lot.calls, id)
	owner := p.inv.owner()
	lot.byOwner[owner] = slices.DeleteFunc(lot.byOwner[owner], func(other *parkedCall) bool { return other == p })
	if len(lot.byOwner[owner]) == 0 {
		delete(lot.byOwner, owner)
	}
	return p
}

func (lot *parkingLot) cancel(id string, cause error) {
	if id == "" {
		return
	}
	if p := lot.take(id); p != nil {
		p.inv.cancel(cause)
	}
}

// cancelStateless cancels the calls whose answers would need a new request.
func (lot *parkingLot) cancelStateless(cause error) {
	lot.mu.Lock()
	defer lot.mu.Unlock()
	for id, p := range lot.calls {
		if p.inv.revision.stateless() {
			lot.takeLocked(id).inv.cancel(cause)
		}
	}
}
