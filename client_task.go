package mcp

// This file waits for a call that the server has made a task (SEP-2663).

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"time"
)

// AwaitTask is [Call] for a call that was made earlier and became a task, even
// before the program restarted; see [CallOptions.OnTask]. As there, ending the
// context cancels the task, and closing the client does not. A task does not name
// its tool, so [ClientOptions.ValidateResults] does not apply.
func AwaitTask[Out any](ctx context.Context, c *Client, id string) (Out, error) {
	var out Out
	o := &outgoing{method: methodTaskGet, params: jsonOf(taskParams{ID: id}), awaits: true}
	raw, err := c.do(ctx, o)
	if err == nil {
		err = decodeToolResult("task "+clip(id), raw, &out)
	}
	return out, err
}

func isTask(result []byte) bool { return string(jsonGet(result, "resultType")) == `"task"` }

func (o *outgoing) becameTask() bool {
	return o.method == methodCall && string(o.resultType()) == `"task"`
}

// A taskWait follows one task to its end.
type taskWait struct {
	client *Client
	call   *outgoing // whose receiver gets the task's status and questions
	id     string

	answers map[string]json.RawMessage // by key, while their questions are outstanding
	status  string                     // the last message
	reports int
}

// await returns the result of a task, given the server's latest word on it, or
// its id alone.
func (w *taskWait) await(ctx context.Context, task []byte) ([]byte, error) {
	w.id = jsonString(jsonGet(task, "taskId"))
	if w.client.taskTimeout > 0 {
		_, limit := w.client.timeouts(w.call)
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, limit, errTookOver("the task", limit))
		defer cancel()
	}
	for {
		w.report(ctx, jsonString(jsonGet(task, "statusMessage")))
		status := jsonString(jsonGet(task, "status"))
		// The handle of a task that has ended already need not say how.
		if taskHasEnded(status) && !isTask(task) {
			return taskOutcome(status, task)
		}

		err := w.respond(ctx, jsonGet(task, "inputRequests"))
		underWay := status != "" && !taskHasEnded(status)
		if err == nil && underWay && !sleep(ctx, pollIntervalOf(jsonGet(task, "pollIntervalMs"))) {
			err = contextError(ctx)
		}
		if err == nil {
			task, err = w.request(ctx, methodTaskGet, nil)
		}
		if err == nil && jsonString(jsonGet(task, "status")) == "" {
			err = errors.New("mcp: the server describes a task without its status")
		}
		if err != nil {
			return nil, w.abandon(ctx, err)
		}
	}
}

func pollIntervalOf(milliseconds []byte) time.Duration {
	ms, err := strconv.ParseFloat(string(milliseconds), 64)
	if err != nil {
		return time.Second
	}
	return time.Duration(min(max(ms, 50), 60_000)) * time.Millisecond
}

func taskOutcome(status string, task []byte) ([]byte, error) {
	result, failure := jsonGet(task, "result"), new(Error)
	switch {
	case status == taskCompleted && jsonIs(result, '{'):
		return result, nil
	case status == taskFailed && json.Unmarshal(jsonGet(task, "error"), failure) == nil:
		return nil, remoteError{failure}
	case status == taskCancelled:
		return nil, remoteError{rpcErrorf(CodeInternalError, "the task was cancelled")}
	}
	return nil, fmt.Errorf("mcp: the task has %s, and the server does not say how", status)
}

// report passes on each new status message as progress.
func (w *taskWait) report(ctx context.Context, status string) {
	if status == "" || status == w.status {
		return
	}
	w.status = status
	w.reports++
	params := jsonOf(Progress{Done: float64(w.reports), Message: status})
	w.call.receiver.notified(ctx, &message{data: params, method: noteProgress, params: params})
}

// respond answers each outstanding question once, and sends its answer until the
// server stops asking.
func (w *taskWait) respond(ctx context.Context, requests []byte) error {
	known := w.answers
	w.answers = map[string]json.RawMessage{}
	fresh := []byte("{")
	for key, request := range jsonMembers(requests) {
		if answer := known[string(key)]; answer != nil {
			w.answers[string(key)] = answer
		} else {
			fresh = jsonAppendMember(fresh, key, request)
		}
	}
	responses, err := w.client.answerAll(ctx, w.call.receiver, append(fresh, '}'))
	if err != nil {
		return err
	}
	for key, answer := range jsonMembers(responses) {
		w.answers[string(key)] = answer
	}
	if len(w.answers) == 0 {
		return nil
	}
	_, err = w.request(ctx, methodTaskUpdate, jsonOf(w.answers))
	return err
}

// request asks about the task. That changes nothing if it is done twice, so it is
// tried for as long as the call may go without progress, while the server or its
// store is down.
func (w *taskWait) request(ctx context.Context, method string, responses []byte) ([]byte, error) {
	patience, _ := w.client.timeouts(w.call)
	start := time.Now()
	for failures := 0; ; failures++ {
		result, err := w.client.roundTrip(ctx, w.outgoing(method, responses))
		refused := errors.Is(err, errRefused) && !errors.Is(err, errUnavailable)
		final := refused || (isRemote(err) && remoteCode(err) != CodeInternalError && !errors.Is(err, errUnavailable))
		if err == nil || final || w.client.ctx.Err() != nil || time.Since(start) >= patience {
			return result, err
		}
		if !sleep(ctx, Backoff{}.delay(failures)) {
			return nil, contextError(ctx)
		}
	}
}

func (w *taskWait) outgoing(method string, responses []byte) *outgoing {
	return &outgoing{
		method:       method,
		params:       jsonOf(taskParams{w.id, responses}),
		meta:         w.call.meta,
		level:        logOff,
		capabilities: w.call.capabilities,
		options:      w.call.options,
	}
}

// abandon cancels the task if its caller has left, or cannot answer it.
func (w *taskWait) abandon(ctx context.Context, cause error) error {
	_, unanswerable := errorAs[answerError](cause)
	if w.client.ctx.Err() == nil && (ctx.Err() != nil || unanswerable) {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cancelGrace)
		defer cancel()
		_, _ = w.client.roundTrip(ctx, w.outgoing(methodTaskCancel, nil)) // else it expires
	}
	return cause
}
