package mcp

// This file carries tasks and extensions through a proxy. A caller
// that has tasks gets the upstream's, under an id of the gateway's (see
// sourceTask). For one that has not, the gateway waits for the task itself.

import (
	"context"
	"strconv"
	"time"
)

// passesTasks reports whether the upstream's tasks can be handed on to the caller.
func (up *upstream) passesTasks(inv *invocation) bool {
	intercepted := inv.intercepted.Load() || inv.outermost() != inv
	return inv.takesTasks() && !inv.inTask() && (up.opts.PassTasks || !intercepted)
}

// waitsForTasks reports whether the gateway takes on a task that the upstream
// requires. A caller that could have declared tasks, and has not, gets the
// refusal that it would get directly (SEP-2663, "Required Capabilities").
func (up *upstream) waitsForTasks(inv *invocation) bool {
	declined := inv.revision.stateless() && !inv.takesTasks()
	return !declined && !up.passesTasks(inv)
}

// requiresTasks reports whether an upstream refused a call for want of tasks,
// before it had done anything. Such a call may be made again.
func requiresTasks(err error) bool {
	e, ok := errorAs[remoteError](err)
	return ok && declares(e.err.Data, "requiredCapabilities", "extensions", extensionTasks) && jsonGet(e.err.Data, dataBegun) == nil
}

// taskResult returns what a call yields whose result was a task.
func (r *relay) taskResult(ctx context.Context, task []byte) (any, error) {
	if r.channel.up.passesTasks(r.inv) {
		return r.inv.adoptTask(task, r.caller), nil
	}
	follow := func(ctx context.Context, _ *Request) (any, error) {
		defer r.notes.wait(ctx)
		defer r.channel.holdForTask(task, 0)
		wait := &taskWait{client: r.channel.client, call: &r.out}
		result, err := wait.await(ctx, task)
		if err != nil {
			return nil, err
		}
		return r.complete(result, r.tool.wraps), nil
	}
	if parked := r.park(ctx); parked != nil {
		return parked.start(ctx, follow)
	}
	return follow(ctx, nil)
}

// noteTask keeps a connection from counting as idle while a task lives on it.
// The upstream may be a child that has the task in its memory.
func (r *relay) noteTask(result []byte) {
	const afterEnd = time.Minute // in case the reply is lost
	switch {
	case r.out.becameTask():
		ttl := 24 * time.Hour
		if ms, err := strconv.ParseInt(string(jsonGet(result, "ttlMs")), 10, 32); err == nil && ms > 0 {
			ttl = min(ttl, time.Duration(ms)*time.Millisecond)
		}
		r.channel.holdForTask(result, ttl)
	case r.out.method == methodTaskGet && taskHasEnded(jsonString(jsonGet(result, "status"))):
		r.channel.up.noteLinks(&r.inv.caller, methodCall, jsonGet(result, "result"))
		r.channel.holdForTask(result, afterEnd)
	case r.out.method == methodTaskCancel && result != nil:
		r.channel.holdForTask(r.out.params, afterEnd)
	}
}

// holdForTask sets for how much longer a task counts as a user of the channel.
// The caller must be one, unless the task has been held before.
func (ch *channel) holdForTask(task []byte, d time.Duration) {
	up, id := ch.up, clip(jsonString(jsonGet(task, "taskId")))
	if ch == up.main {
		return
	}
	up.mu.Lock()
	defer up.mu.Unlock()
	if timer := ch.tasks[id]; timer != nil {
		if timer.Stop() {
			timer.Reset(d)
		}
		return
	}
	if !isTask(task) || d == 0 {
		return
	}
	ch.users++
	ch.tasks[id] = time.AfterFunc(d, func() {
		up.mu.Lock()
		delete(ch.tasks, id)
		up.mu.Unlock()
		ch.release()
	})
}

// callAsOlderTask makes a call as a task of revision 2025-11-25, and returns its
// result. The task's questions come in the course of tasks/result, which waits.
func (r *relay) callAsOlderTask(ctx context.Context) ([]byte, error) {
	client := r.channel.client
	r.out.params = jsonSet(r.out.params, "task", []byte("{}"))
	created, err := client.roundTrip(ctx, &r.out)
	task := jsonGet(created, "task")
	if err != nil || task == nil {
		return created, err
	}

	wait := &taskWait{client: client, call: &r.out, id: jsonString(jsonGet(task, "taskId"))}
	for jsonString(jsonGet(task, "status")) == taskWorking {
		wait.report(ctx, jsonString(jsonGet(task, "statusMessage")))
		if !sleep(ctx, pollIntervalOf(jsonGet(task, "pollInterval"))) {
			return nil, wait.abandon(ctx, contextError(ctx))
		}
		if task, err = wait.request(ctx, methodTaskGet, nil); err != nil {
			return nil, wait.abandon(ctx, err)
		}
	}
	last := wait.outgoing("tasks/result", nil)
	last.receiver = r
	result, err := client.roundTrip(ctx, last)
	if err != nil {
		return nil, wait.abandon(ctx, err)
	}
	// The caller has heard of no task.
	meta := jsonSet(jsonGet(result, "_meta"), "io.modelcontextprotocol/related-task", nil)
	return jsonSet(result, "_meta", meta), nil
}

func (up *upstream) extension(string) HandlerFunc {
	return func(ctx context.Context, req *Request) (any, error) { return up.forward(ctx, req, toolTraits{}) }
}
