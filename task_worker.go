package mcp

// This file runs a task. A worker is one run of it in this process, from taking
// the task until it ends or must wait for answers, and is that run's line.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// leaseLength is how long after its last renewal a worker counts as dead.
	leaseLength = 20 * time.Second
	// leaseRenewal is how often a lease is renewed, and reportInterval how often
	// at most, for the sake of progress.
	leaseRenewal   = 4 * time.Second
	reportInterval = 200 * time.Millisecond
	// leaseRetry is the pause after a renewal that has failed.
	leaseRetry = time.Second
	// storeTimeout bounds one attempt at the store by a worker, which has no
	// caller to do so.
	storeTimeout = 10 * time.Second
)

var (
	errTaskTaken  = fmt.Errorf("the task was cancelled, or has moved to another replica: %w", context.Canceled)
	errTaskMoving = fmt.Errorf("the task is being handed to another replica: %w", context.Canceled)
)

type taskWorker struct {
	home     *taskHome
	task, id string
	inv      invocation

	// holding ends when the worker has no more claim to the task. It outlasts the
	// invocation, so that an outcome can still be stored.
	holding context.Context
	letGo   context.CancelCauseFunc

	renew    chan struct{} // asks for the lease to be renewed now
	answered chan struct{} // says that an answer may have come
	lease    []byte        // as stored; for one goroutine at a time

	showing sync.Mutex // held while a question is added, so that no other takes its key

	progress atomic.Pointer[taskLease] // nil until there is some
}

// start sets a worker going with the credentials of inv's caller, if the task is
// ready for one. Otherwise, or if the server is stopping, a later poll will.
func (h *taskHome) start(inv *invocation, rec *taskRecord) {
	if !rec.ready() {
		return
	}
	w := h.newWorker(inv, rec)
	ticket, ok := inv.server.work.enter(w)
	if !ok {
		w.letGo(errShuttingDown)
		return
	}
	h.workers.Store(w.id, w)
	go func() {
		defer inv.server.work.leave(ticket)
		defer w.letGo(context.Canceled)
		defer h.workers.Delete(w.id)
		if claimed := w.claim(); claimed != nil {
			w.run(claimed)
		}
	}()
}

func (h *taskHome) newWorker(inv *invocation, rec *taskRecord) *taskWorker {
	w := &taskWorker{home: h, task: rec.ID, id: newTaskID(), renew: make(chan struct{}, 1), answered: make(chan struct{}, 1)}
	from := *inv.origin
	from.ctx = context.WithoutCancel(from.ctx)

	lifetime, expire := context.WithDeadlineCause(from.ctx, rec.Expires, fmt.Errorf("the task has expired (TaskOptions.TTL): %w", context.DeadlineExceeded))
	w.holding, w.letGo = context.WithCancelCause(lifetime)
	context.AfterFunc(w.holding, expire)

	w.inv.Context, w.inv.cancel = context.WithCancelCause(w.holding)
	w.inv.server = inv.server
	w.inv.line = w
	w.inv.caller = caller{
		origin:        &from,
		revision:      RevisionStateless,
		client:        rec.Client,
		capabilities:  rec.Capabilities,
		requestID:     inv.requestID,
		meta:          jsonGet(rec.Params, "_meta"),
		level:         logOff,
		wantsProgress: true,
	}
	w.inv.req = Request{Method: methodCall, Target: jsonString(jsonGet(rec.Params, "name")), Params: rec.Params}
	return w
}

// wake has a worker, if it is in this process, look at the store now.
func (h *taskHome) wake(worker string) {
	found, _ := h.workers.Load(worker)
	if w, ok := found.(*taskWorker); ok {
		signalOnce(w.renew)
		signalOnce(w.answered)
	}
}

// abort is what Shutdown does once it will wait no longer. The lease then runs out.
func (w *taskWorker) abort(cause error) { w.letGo(cause) }

// claim makes the task the worker's, or returns nil if another has been quicker.
// The lease comes first, so that the task never names a worker that has none.
func (w *taskWorker) claim() *taskRecord {
	if w.renewLease() != nil {
		return nil
	}
	leased := time.Now()
	rec, err := w.changeWithRetry(func(rec *taskRecord) error {
		if rec.Worker == w.id {
			return errUnchanged
		}
		if !rec.ready() {
			return errTaskTaken
		}
		rec.Worker = w.id
		if rec.State.Answers == nil {
			rec.State.Answers = map[string]answer{}
		}
		for _, q := range rec.Questions {
			a := rec.State.Answers[q.Key]
			a.Value = q.Answer
			rec.State.Answers[q.Key] = a
		}
		rec.Questions = nil
		return nil
	})
	if err != nil {
		return nil
	}

	// If the store has been down meanwhile, the lease may have run out.
	if time.Since(leased) > leaseRenewal {
		signalOnce(w.renew)
	}
	return rec
}

// run runs the handler, and stores how that ended.
func (w *taskWorker) run(rec *taskRecord) {
	inv := &w.inv
	state := inv.asks()
	state.Round, state.Next = rec.State.Round, rec.State.Next
	maps.Copy(state.Answers, rec.State.Answers)
	maps.Copy(state.Memory, rec.State.Memory)

	go w.keepLease()
	if rec.Resume && w.home.lasting {
		defer context.AfterFunc(inv.server.serving, func() { inv.cancel(errTaskMoving) })()
	}
	var o outcome
	returned := false
	defer func() {
		if !returned {
			o = inv.conclude(nil, errExited)
		}
		w.finish(o)
	}()
	o = inv.run()
	returned = true
}

// finish stores an outcome, unless the worker has let go of the task.
func (w *taskWorker) finish(o outcome) {
	if w.holding.Err() != nil {
		return
	}
	result := w.inv.appendResult(nil, &o, w.home.limits.MessageBytes-taskOverhead)
	stopped := o.cause != nil && context.Cause(&w.inv) == errTaskMoving
	err := w.change(func(rec *taskRecord) {
		switch {
		case stopped:
			rec.interrupt()
		case o.failure != nil:
			rec.fail(o.failure)
		default:
			rec.end(taskCompleted, "")
			rec.Result = result
		}
	})
	if err != nil && w.holding.Err() == nil { // such as an error too large to store
		_ = w.change(func(rec *taskRecord) { rec.fail(rpcErrorf(CodeInternalError, "%v", err)) }) // else the lease runs out
	}
}

// taskOverhead is the room that a result leaves for what surrounds it, in a
// record and in the reply to a poll.
const taskOverhead = 2 << 10

// change edits the task if it is still the worker's, and otherwise lets go of it.
func (w *taskWorker) change(edit func(*taskRecord)) error {
	_, err := w.changeWithRetry(func(rec *taskRecord) error {
		if rec.Worker != w.id {
			w.letGo(errTaskTaken)
			return errTaskTaken
		}
		edit(rec)
		return nil
	})
	return err
}

// changeWithRetry is taskHome.change that waits for a store which is down.
func (w *taskWorker) changeWithRetry(edit func(*taskRecord) error) (*taskRecord, error) {
	for failures := 0; ; failures++ {
		ctx, cancel := context.WithTimeout(w.holding, storeTimeout)
		rec, err := w.home.load(ctx, w.task)
		if err == nil {
			rec, err = w.home.change(ctx, rec, edit)
		}
		cancel()
		down := err == errTaskStore || errors.Is(err, context.DeadlineExceeded)
		if !down || !sleep(w.holding, Backoff{Max: time.Second}.delay(failures)) {
			return rec, err
		}
	}
}

// keepLease renews the lease for as long as the worker holds the task.
func (w *taskWorker) keepLease() {
	wait := leaseRenewal
	for {
		select {
		case <-time.After(wait):
		case <-w.renew:
		case <-w.holding.Done():
			return
		}
		wait = leaseRenewal
		if w.renewLease() != nil {
			wait = leaseRetry
		}
		sleep(w.holding, reportInterval)
	}
}

// renewLease also finds out if the task is no longer the worker's.
func (w *taskWorker) renewLease() error {
	ctx, cancel := context.WithTimeout(w.holding, storeTimeout)
	defer cancel()
	key := leaseKey(w.task, w.id)
	for {
		stored, err := w.home.write(ctx, key, w.lease, valueOf(w.progress.Load()), time.Now().Add(leaseLength))
		if err != nil {
			return err
		}
		if stored != nil {
			w.lease = stored
			return nil
		}

		// It has been revoked, or has run out. That matters only if somebody has acted on it.
		rec, err := w.home.load(ctx, w.task)
		if err == errTaskStore || ctx.Err() != nil {
			return err
		}
		if err != nil || rec.Worker != w.id {
			w.letGo(errTaskTaken)
			return errTaskTaken
		}
		if w.lease, err = w.home.read(ctx, key, new(taskLease)); err != nil {
			return err
		}
	}
}

// checkpoint stores what the handler has remembered so far.
func (w *taskWorker) checkpoint() error {
	return w.change(func(rec *taskRecord) {
		rec.State = w.inv.asks().snapshot()
		rec.Crashes = 0
	})
}

// notify makes progress the task's status. Nothing else has a way to the caller.
func (w *taskWorker) notify(method string, params []byte) error {
	if method != noteProgress {
		return nil
	}
	message := jsonString(jsonGet(params, "message"))
	if total := jsonGet(params, "total"); message == "" && total != nil {
		message = fmt.Sprintf("%s of %s", jsonGet(params, "progress"), total)
	}
	message = cmp.Or(message, string(jsonGet(params, "progress")))
	w.progress.Store(&taskLease{Message: clipTo(message, 1<<10), Reported: time.Now()})
	signalOnce(w.renew)
	return nil
}

// put stores the questions and lets go of the task, which their answers will
// make ready again.
func (w *taskWorker) put(questions map[string]question) (json.RawMessage, error) {
	if len(questions) == 0 {
		return nil, w.inv.askAll(w, nil)
	}
	err := w.change(func(rec *taskRecord) {
		rec.State = w.inv.asks().snapshot()
		rec.Worker = ""
		rec.Message = valueOf(w.progress.Load()).Message
		rec.Crashes = 0
		rec.Questions = nil
		for _, key := range slices.Sorted(maps.Keys(questions)) {
			rec.ask(key, w.inv.inputRequest(questions[key]))
		}
	})
	if err != nil {
		return nil, err
	}
	w.letGo(context.Canceled)
	return json.RawMessage("{}"), nil
}

// askNow keeps the task while its question waits. The answer may reach any
// replica, and so is looked for in the store.
func (w *taskWorker) askNow(ctx context.Context, key string, q question) ([]byte, error) {
	shownAs, err := w.show(key, q)
	if err != nil {
		return nil, err
	}
	defer w.change(func(rec *taskRecord) { delete(rec.Questions, shownAs) })

	limits := w.inv.server.limits
	ctx, cancel := context.WithTimeoutCause(ctx, limits.AnswerTimeout, limits.unanswered())
	defer cancel()
	defer context.AfterFunc(&w.inv, cancel)()
	for {
		select {
		case <-w.answered:
		case <-time.After(taskWatchInterval):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		rec, err := w.home.load(ctx, w.task)
		if err == nil && valueOf(rec.Questions[shownAs]).Answer != nil {
			return rec.Questions[shownAs].Answer, nil
		}
	}
}

// show adds a question to the task, and returns the key that the caller sees.
func (w *taskWorker) show(key string, q question) (shownAs string, err error) {
	w.showing.Lock()
	defer w.showing.Unlock()
	err = w.change(func(rec *taskRecord) {
		// An attempt that seemed to fail may have been stored.
		if rec.Questions[shownAs] == nil {
			shownAs = rec.ask(key, w.inv.inputRequest(q))
		}
	})
	return shownAs, err
}
