package mcp

// This file keeps a session-era upstream's call waiting while its questions
// travel to a stateless caller and back.

import (
	"context"
	"crypto/rand"
	"errors"
	"maps"
	"strconv"
	"time"
)

type parkedQuestion struct {
	question
	answer chan []byte
}

// answer takes a session upstream's question.
func (r *relay) answer(ctx context.Context, q question) (answer []byte, err error) {
	c := r.call.Load()
	if q.params == nil {
		q.params = []byte("{}")
	}
	if err := c.checkAskable(q); err != nil || c.revision.stateless() && r.asked == nil {
		return nil, rpcErrorf(CodeMethodNotFound, "the gateway's caller cannot answer %q", clip(q.method))
	}
	c.private.Store(true)
	if !c.revision.stateless() {
		r.notes.wait(ctx)
		if answer, err = c.askNow(ctx, q); remoteCode(err) != 0 {
			err, _ = errorAs[*Error](err)
		}
		return answer, err
	}
	parked := &parkedQuestion{q, make(chan []byte, 1)}
	r.mu.Lock()
	r.count++
	key := "upstream-" + strconv.Itoa(r.count)
	r.questions[key] = parked
	r.mu.Unlock()
	defer r.forget(key)
	select {
	case r.asked <- struct{}{}:
	default:
	}
	select {
	case answer = <-parked.answer:
		return answer, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-r.done:
		return nil, errors.New("the gateway's caller has gone")
	}
}

func (r *relay) forget(key string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.questions, key)
}

// await passes on the answers that the call has brought, and returns the
// upstream's result, or parks the relay if there are questions first.
func (up *upstream) await(ctx context.Context, c *call, r *relay) ([]byte, error) {
	for {
		r.mu.Lock()
		questions := maps.Clone(r.questions)
		r.mu.Unlock()
		open := false
		for key, q := range questions {
			answer, err := c.ask(key, q.question)
			if err == nil {
				r.forget(key)
				q.answer <- answer
			} else if open = true; !errors.Is(err, ErrInputRequired) {
				r.cancel()
				return nil, err
			}
		}
		if open && !isClosed(r.done) {
			return nil, up.park(c, r)
		}
		select {
		case <-r.done:
			return r.result, r.err
		case <-ctx.Done():
			r.cancel()
			return nil, ctx.Err()
		case <-r.asked:
		}
	}
}

func (up *upstream) park(c *call, r *relay) error {
	id, limits := rand.Text(), c.server.limits
	up.mu.Lock()
	defer up.mu.Unlock()
	if len(up.parked) >= limits.Calls {
		r.cancel()
		return rpcErrorf(CodeInternalError, "too many calls to upstream %q await answers: the limit is %d (Limits.Calls)", up.opts.Name, limits.Calls)
	}
	up.parked[id] = r
	r.expiry = time.AfterFunc(limits.AnswerTimeout, func() {
		if up.unpark(id) != nil {
			r.cancel()
		}
	})
	c.asks().swapRelay(relayState{Parked: id})
	return ErrInputRequired
}

func (up *upstream) unpark(id string) *relay {
	up.mu.Lock()
	defer up.mu.Unlock()
	r := up.parked[id]
	if r != nil {
		r.expiry.Stop()
		delete(up.parked, id)
	}
	return r
}

func (up *upstream) resume(ctx context.Context, c *call, id string) ([]byte, error) {
	r := up.unpark(id)
	if r == nil {
		return nil, rpcErrorf(CodeInvalidParams, "the call no longer waits at upstream %q: it was resumed already, has expired, or is on another replica", up.opts.Name)
	}
	r.call.Store(c)
	defer r.notes.wait(ctx)
	return up.await(ctx, c, r)
}
