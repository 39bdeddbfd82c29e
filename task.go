package mcp

// This file is the tasks extension (SEP-2663) as a handler and a caller see it.
// A task is an invocation whose state is kept in a store (task_record.go), and
// which whatever replica is asked about it can run (task_worker.go).

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"
)

// TaskOptions configure [Detach] and [Task].
type TaskOptions struct {
	// Required refuses a caller without the tasks extension. By default its call
	// just waits.
	Required bool
	// Resume runs the handler again after a crash or a shutdown, with what it
	// has kept by [Remember] and the answers that it has had. By default the
	// task then fails as interrupted.
	Resume bool
	// TTL is how long after its creation the task, finished or not, is
	// forgotten. The default is 24 hours.
	TTL time.Duration
}

// Detach turns a tool call into a task, which goes on while its caller polls. It
// works as [Elicit] does: it returns [ErrInputRequired], which the handler must
// return, and the handler and its middleware run again as the task. In that run,
// and for a caller without the tasks extension, it returns nil. Within [Blocking]
// it must come before the first question.
//
// In a task [Remember] is a checkpoint, a question holds no goroutine, the
// message of [ReportProgress] is the status, and log records go nowhere. The
// context ends when the task is cancelled, expires or moves to another replica.
// The [Binding] is that of the request which set this run going.
func Detach(ctx context.Context, opts *TaskOptions) error {
	inv, o := invocationFrom(ctx), valueOf(opts)
	if inv == nil || inv.req.Method != methodCall || inv.inTask() {
		return nil
	}
	if b := blockingFrom(ctx); b != nil && b.hasAsked() {
		return errors.New("mcp: Detach would run this Blocking handler a second time: call it before the first question")
	}
	if !inv.takesTasks() && !o.Required {
		return nil
	}
	memory := inv.asks().snapshot().Memory
	if !inv.takesTasks() {
		return errTaskRequired(len(memory) > 0)
	}

	// A parked invocation ends, and leaves the task to the one around it.
	d := &detachment{o, taskHomeOn(inv.path(ctx))}
	for _, each := range [...]*invocation{inv, inv.outermost()} {
		s := each.asks()
		s.mu.Lock()
		s.detach = d
		s.again = true
		maps.Copy(s.Memory, memory)
		s.mu.Unlock()
	}
	return ErrInputRequired
}

// A detachment is a task that is to be made when the round ends.
type detachment struct {
	TaskOptions
	home *taskHome
}

// dataBegun, in the data of a refusal for want of tasks, says that the call has
// done work, which a gateway must not have it do again.
const dataBegun = "gomcp/begun"

func errTaskRequired(begun bool) error {
	if !begun {
		return errNeedsTasks
	}
	err := errNeedsTasks.protocolError()
	err.Data = jsonSet(err.Data, dataBegun, []byte("true"))
	return markedError{err, ErrMissingCapability}
}

// Task returns middleware that calls [Detach] for the tools within it, once their
// arguments have proved valid, so that a handler needs no change. Middleware runs
// for the call and again for each run of the task, and so [Timeout] bounds each run.
func Task(opts *TaskOptions) Middleware {
	o := valueOf(opts)
	return func(next HandlerFunc) HandlerFunc {
		return func(ctx context.Context, req *Request) (any, error) {
			if req.Method == methodCall {
				ctx = context.WithValue(ctx, taskOptionsKey{}, &o)
			}
			return next(ctx, req)
		}
	}
}

type taskOptionsKey struct{}

// detachIfDue is where Task takes effect.
func detachIfDue(ctx context.Context) error {
	if opts, ok := ctx.Value(taskOptionsKey{}).(*TaskOptions); ok {
		return Detach(ctx, opts)
	}
	return nil
}

var errNeedsTasks = capabilityError{"extensions", extensionTasks}

func (c *caller) takesTasks() bool {
	return c.revision.stateless() && declares(c.capabilities, "extensions", extensionTasks)
}

func (inv *invocation) inTask() bool {
	_, ok := inv.line.(*taskWorker)
	return ok
}

// takeDetach returns what a Detach has left in the round that has ended, or nil.
func (s *askState) takeDetach() *detachment {
	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.detach
	s.detach = nil
	return d
}

// createTask stores the invocation as a task, starts it, and returns its handle.
func (inv *invocation) createTask(d *detachment) (json.RawMessage, error) {
	now := time.Now()
	rec := &taskRecord{
		ID:           newTaskID(),
		Owner:        taskOwner(inv),
		Tool:         inv.calledTool(),
		Params:       withAnswers(inv.req.Params, nil, nil),
		Client:       inv.client,
		Capabilities: inv.capabilities,
		Resume:       d.Resume,
		Created:      now,
		Expires:      now.Add(positiveOr(d.TTL, 24*time.Hour)),
		State:        inv.asks().snapshot(),
	}
	rec, err := d.home.change(inv, rec, func(*taskRecord) error { return nil })
	if err != nil {
		return nil, err
	}
	d.home.start(inv, rec)
	view := rec.view(nil)
	view.Type = "task"
	return jsonOf(view), nil
}

// calledTool returns the name of the entry whose guards govern the invocation's task.
func (inv *invocation) calledTool() string {
	if e := inv.entry.Load(); e != nil {
		return e.key
	}
	return inv.req.Target
}

// A task's tool may be a path, "call_tool\x00report", if one tool called another
// for it. A request about the task has in its context what is left of the path.
type taskPathKey struct{}

// nextTaskTool takes the first name off that path.
func nextTaskTool(ctx context.Context) (context.Context, string) {
	path, _ := ctx.Value(taskPathKey{}).(string)
	name, rest, _ := strings.Cut(path, "\x00")
	return context.WithValue(ctx, taskPathKey{}, rest), name
}

// A taskView is a task as the protocol shows it.
type taskView struct {
	Type         string `json:"resultType,omitempty"`
	ID           string `json:"taskId"`
	Status       string `json:"status"`
	Message      string `json:"statusMessage,omitempty"`
	Created      string `json:"createdAt"`
	Updated      string `json:"lastUpdatedAt"`
	TTL          int64  `json:"ttlMs"`
	PollInterval int64  `json:"pollIntervalMs"`

	Requests map[string]inputRequest `json:"inputRequests,omitempty"`
	Result   json.RawMessage         `json:"result,omitempty"`
	Error    *Error                  `json:"error,omitempty"`
}

// view shows a record, with what its worker's lease says if that is not nil.
func (rec *taskRecord) view(lease *taskLease) taskView {
	const layout = "2006-01-02T15:04:05.000Z"
	message, updated := rec.Message, rec.Updated
	if lease != nil && lease.Message != "" {
		message = lease.Message
		if lease.Reported.After(updated) {
			updated = lease.Reported
		}
	}
	// A task that has taken long is likely to take longer.
	interval := min(max(time.Since(rec.Created)/10, 100*time.Millisecond), 5*time.Second)
	v := taskView{
		ID:           rec.ID,
		Status:       cmp.Or(rec.End, taskWorking),
		Message:      message,
		Created:      rec.Created.UTC().Format(layout),
		Updated:      updated.UTC().Format(layout),
		TTL:          rec.Expires.Sub(rec.Created).Milliseconds(),
		PollInterval: interval.Milliseconds(),
		Requests:     map[string]inputRequest{},
		Result:       rec.Result,
		Error:        rec.Error,
	}
	for key, q := range rec.Questions {
		if q.Answer == nil {
			v.Status = taskAsking
			v.Requests[key] = q.Request
		}
	}
	return v
}

func errUnknownTask(id string) *Error {
	return rpcErrorf(CodeInvalidParams, "unknown task %q: it may have expired", clip(id))
}

// serveTask answers tasks/get, tasks/update and tasks/cancel.
func (s *Server) serveTask(ctx context.Context, inv *invocation, req *Request) (any, error) {
	if !inv.revision.stateless() {
		return nil, errNoMethod(req.Method)
	}
	if !inv.takesTasks() {
		return nil, errNeedsTasks
	}
	params, err := req.params()
	if err != nil {
		return nil, err
	}
	responses := jsonGet(params, "inputResponses")
	if err := checkResponses(responses, s.limits); err != nil {
		return nil, err
	}
	if sourceTaskFrom(ctx) != nil || strings.HasPrefix(req.Target, sourceTaskPrefix) {
		return s.serveSourceTask(ctx, inv, req)
	}

	// Another user's task does not exist, nor does one of a tool that is hidden.
	home, rec, err := s.loadTask(ctx, req.Target)
	if err != nil {
		return nil, err
	}
	if rec.Owner != taskOwner(inv) {
		return nil, errUnknownTask(req.Target)
	}
	guardCtx, tool := nextTaskTool(context.WithValue(ctx, taskPathKey{}, rec.Tool))
	if _, err := s.findTaskTool(guardCtx, tool, req.Target); err != nil {
		return nil, err
	}

	switch req.Method {
	case methodTaskUpdate:
		return nil, home.answer(ctx, inv, rec, responses)
	case methodTaskCancel:
		return nil, home.cancel(ctx, rec)
	}
	return home.poll(ctx, inv, rec)
}

// findTaskTool is find for the tool of the task with the given id.
func (s *Server) findTaskTool(ctx context.Context, tool, id string) (*entry, error) {
	e, err := s.find(ctx, KindTool, tool)
	if _, needsScope := errorAs[*ScopeError](err); err != nil && !needsScope {
		return nil, errUnknownTask(id)
	}
	return e, err
}

// poll shows a task. If its worker has gone, it sets another going for the poller.
func (h *taskHome) poll(ctx context.Context, inv *invocation, rec *taskRecord) (json.RawMessage, error) {
	var lease *taskLease
	if worker := rec.Worker; worker != "" {
		var err error
		if lease, err = h.loadLease(ctx, rec.ID, worker); err != nil {
			return nil, err
		}
		if lease == nil {
			rec, err = h.change(ctx, rec, func(rec *taskRecord) error {
				if rec.Worker != worker {
					return errUnchanged
				}
				rec.Crashes++
				rec.interrupt()
				return nil
			})
			if err != nil {
				return nil, err
			}
		}
	}
	h.start(inv, rec)
	return jsonOf(rec.view(lease)), nil
}

// answer records those of the responses that the task is waiting for.
func (h *taskHome) answer(ctx context.Context, inv *invocation, rec *taskRecord, responses []byte) error {
	rec, err := h.change(ctx, rec, func(rec *taskRecord) error {
		err := errUnchanged
		for key, value := range jsonMembers(responses) {
			if q := rec.Questions[string(key)]; q != nil && q.Answer == nil && !jsonAbsent(value) {
				q.Answer = value
				err = nil
			}
		}
		return err
	})
	if err == nil {
		h.wake(rec.Worker)
		h.start(inv, rec)
	}
	return err
}

func (h *taskHome) cancel(ctx context.Context, rec *taskRecord) error {
	var worker string
	_, err := h.change(ctx, rec, func(rec *taskRecord) error {
		if rec.End != "" {
			return errUnchanged
		}
		worker = rec.Worker
		rec.end(taskCancelled, "")
		return nil
	})
	if err == nil && worker != "" {
		// The worker, wherever it is, finds out when it next renews its lease.
		h.revokeLease(ctx, rec.ID, worker)
		h.wake(worker)
	}
	return err
}

// A sourceTask is one that runs behind a source. Its id is this, sealed and
// bound to the principal, so the server keeps nothing.
type sourceTask struct {
	Tool   string `json:"t"` // as the outermost server knows it
	ID     string `json:"i"` // the source's
	Caller string `json:"c,omitempty"`
}

// sourceTaskPrefix names the format of such an id.
const sourceTaskPrefix = "s1."

func (inv *invocation) sourceTaskBinding() []byte {
	return []byte("task id " + sourceTaskPrefix + inv.origin.principal.ID)
}

// adoptTask returns a source's task, as the result of a call, under an id of our own.
func (inv *invocation) adoptTask(result []byte, caller string) json.RawMessage {
	task := sourceTask{Tool: inv.calledTool(), ID: jsonString(jsonGet(result, "taskId")), Caller: caller}
	id := sourceTaskPrefix + inv.server.sealer.seal(jsonOf(task), inv.sourceTaskBinding())
	return jsonSet(result, "taskId", jsonQuote(id))
}

type sourceTaskKey struct{}

func sourceTaskFrom(ctx context.Context) *sourceTask {
	task, _ := ctx.Value(sourceTaskKey{}).(*sourceTask)
	return task
}

// serveSourceTask sends a request the way that the task's call went. Below the
// outermost server its target is the tool, and the task is in its context.
func (s *Server) serveSourceTask(ctx context.Context, inv *invocation, req *Request) (any, error) {
	id, next := inv.req.Target, *req
	outermost := sourceTaskFrom(ctx) == nil
	if outermost {
		id = req.Target
		task := new(sourceTask)
		plain, ok := s.sealer.open(strings.TrimPrefix(id, sourceTaskPrefix), inv.sourceTaskBinding)
		if !ok || json.Unmarshal(plain, task) != nil {
			return nil, errUnknownTask(id)
		}
		ctx = context.WithValue(ctx, sourceTaskKey{}, task)
		ctx, next.Target = nextTaskTool(context.WithValue(ctx, taskPathKey{}, task.Tool))
	}
	e, err := s.findTaskTool(ctx, next.Target, id)
	if err != nil {
		return nil, err
	}
	if e.own() {
		return nil, errUnknownTask(id)
	}
	result, err := inv.unpack(e.handle(ctx, &next))
	if raw, ok := result.(json.RawMessage); ok && outermost && jsonGet(raw, "taskId") != nil {
		result = json.RawMessage(jsonSet(raw, "taskId", jsonQuote(id)))
	}
	return result, err
}

// taskWatchInterval is how often the tasks of a listening request are looked at.
// They may be running on any replica, so there is nothing to be told by.
const taskWatchInterval = time.Second

// pollTask makes a tasks/get request for a listener, through the middleware.
func (s *Server) pollTask(ctx context.Context, id string) ([]byte, error) {
	req := &Request{Method: methodTaskGet, Target: id, Params: jsonOf(taskParams{ID: id})}
	result, err := s.handle(ctx, req)
	if err != nil {
		return nil, err
	}
	task, err := encodeResult(new(buffer), result)
	return jsonSet(task, "resultType", nil), err
}

// grantTasks returns those of a listener's tasks that its caller may see.
func (s *Server) grantTasks(ctx context.Context, inv *invocation, ids []byte) (granted []string, _ error) {
	if jsonAbsent(ids) {
		return nil, nil
	}
	if !inv.takesTasks() {
		return nil, errNeedsTasks
	}
	if jsonLen(ids) > s.limits.Subscriptions {
		return nil, errTooManySubscriptions(s.limits.Subscriptions)
	}
	var wanted []string
	for id := range jsonElements(ids) {
		wanted = append(wanted, jsonString(id))
	}
	for _, id := range distinct(wanted) {
		if _, err := s.pollTask(ctx, id); err == nil {
			granted = append(granted, id)
		}
	}
	return orEmpty(granted), ctx.Err()
}

// watchTasks tells a listener of each change in its tasks, until they or ctx end.
func (s *Server) watchTasks(ctx context.Context, inv *invocation, ids []string, meta []byte) {
	shown := map[string]string{}
	for _, id := range ids {
		shown[id] = ""
	}
	for len(shown) > 0 && ctx.Err() == nil {
		for _, id := range slices.Collect(maps.Keys(shown)) {
			task, err := s.pollTask(ctx, id)
			status := jsonString(jsonGet(task, "status"))
			state := status + string(jsonGet(task, "lastUpdatedAt")) + string(jsonGet(task, "statusMessage"))
			if err == nil && state != shown[id] {
				shown[id] = state
				_ = inv.line.notify(noteTask, jsonSet(task, "_meta", meta)) // the listener has gone
			}
			var refusal *Error
			gone := errors.As(err, &refusal) && refusal.Code == CodeInvalidParams
			if gone || taskHasEnded(status) {
				delete(shown, id)
			}
		}
		// Many tasks are looked at less often, so that one request costs little.
		sleep(ctx, taskWatchInterval*time.Duration(1+len(shown)/32))
	}
}
