package mcp

// This file is what a task keeps in a TaskStore. There are three sorts of record,
// each sealed and bound to its key:
//
//	ID            the task
//	ID-WORKER     the lease of one run, which expires unless it is renewed
//	quota-DIGEST  how much one principal has stored, by when it expires
//
// Every change to a task is a compare-and-swap, and a worker's is made only while
// the task still names it. So one that was thought dead cannot undo its successor.

import (
	"bytes"
	"context"
	crand "crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math/rand/v2"
	"strings"
	"sync"
	"time"
	"unicode/utf8"
)

// taskFormat is the first byte of every record. Within a format, members may be
// added, and none may change.
const taskFormat = 1

type taskRecord struct {
	ID    string `json:"id"`
	Owner string `json:"owner,omitempty"` // see taskOwner
	Tool  string `json:"tool"`

	// The call, until the task has ended. It has no header, and so no token.
	Params       json.RawMessage `json:"params,omitempty"`
	Client       json.RawMessage `json:"client,omitempty"`
	Capabilities json.RawMessage `json:"capabilities,omitempty"`
	Resume       bool            `json:"resume,omitempty"`

	Created time.Time `json:"created"`
	Updated time.Time `json:"updated"`
	Expires time.Time `json:"expires"`
	Message string    `json:"message,omitempty"`

	State     sealedState              `json:"state"`
	Questions map[string]*taskQuestion `json:"questions,omitempty"` // by the key that the caller sees
	Asked     int                      `json:"asked,omitempty"`     // numbers those keys, so that none repeats
	Worker    string                   `json:"worker,omitempty"`    // the run that has the task, if one does
	Crashes   int                      `json:"crashes,omitempty"`   // since the task last got any further
	Charged   int                      `json:"charged,omitempty"`   // how many tasks it has counted as

	End    string          `json:"end,omitempty"` // a final status
	Result json.RawMessage `json:"result,omitempty"`
	Error  *Error          `json:"error,omitempty"`

	sealed []byte // as it is in the store
}

// taskOwner returns the ID of inv's principal, in a form that JSON keeps.
func taskOwner(inv *invocation) string {
	id := inv.origin.principal.ID
	if utf8.ValidString(id) {
		return id
	}
	return "\x00" + hex.EncodeToString([]byte(id))
}

type taskQuestion struct {
	Key     string          `json:"key"` // the handler's
	Request inputRequest    `json:"request"`
	Answer  json.RawMessage `json:"answer,omitempty"`
}

// A taskLease says that a worker is alive. Progress goes here too, so that
// neither it nor a renewal rewrites the task.
type taskLease struct {
	Message  string    `json:"message,omitempty"`
	Reported time.Time `json:"reported,omitzero"`
}

// ready reports whether the task waits for nothing but a worker.
func (rec *taskRecord) ready() bool {
	for _, q := range rec.Questions {
		if q.Answer == nil {
			return false
		}
	}
	return rec.End == "" && rec.Worker == ""
}

func (rec *taskRecord) ask(key string, request inputRequest) (shownAs string) {
	if rec.Questions == nil {
		rec.Questions = map[string]*taskQuestion{}
	}
	rec.Asked++
	shownAs = fmt.Sprintf("%s-%d", key, rec.Asked)
	rec.Questions[shownAs] = &taskQuestion{Key: key, Request: request}
	return shownAs
}

// end gives the task a final status, and drops what it needed in order to run.
func (rec *taskRecord) end(status, message string) {
	*rec = taskRecord{
		ID: rec.ID, Owner: rec.Owner, Tool: rec.Tool, Created: rec.Created, Expires: rec.Expires,
		Charged: rec.Charged, End: status, Message: message, sealed: rec.sealed,
	}
}

func (rec *taskRecord) fail(err *Error) {
	rec.end(taskFailed, clip(err.Message))
	rec.Error = err
}

// maxCrashes is how often in a row a task may lose its worker. More likely than
// not, such a task is what kills them.
const maxCrashes = 5

// interrupt takes the task from a worker that did not finish.
func (rec *taskRecord) interrupt() {
	switch {
	case !rec.Resume:
		rec.fail(rpcErrorf(CodeInternalError, "the task was interrupted when its server stopped, and is not run again (TaskOptions.Resume)"))
	case rec.Crashes >= maxCrashes:
		rec.fail(rpcErrorf(CodeInternalError, "the task was given up: its server stopped %d times with no checkpoint between", rec.Crashes))
	default:
		rec.Worker = ""
		rec.Questions = nil // those that the worker itself was waiting on
	}
}

// A taskHome is a store, with the keys to its records and the workers that this
// process runs for it.
type taskHome struct {
	store   TaskStore
	lasting bool // it was given in the options
	sealer  sealer
	limits  *Limits
	log     *slog.Logger

	workers sync.Map // each *taskWorker, by its id
}

// taskHomeOn returns the home for a task made at the end of a path of servers:
// that of the outermost to have been given a store, or else the first one's memory.
func taskHomeOn(path []*Server) *taskHome {
	for _, s := range path {
		if s.tasks.lasting {
			return &s.tasks
		}
	}
	return &path[0].tasks
}

// loadTask finds a task in whichever home taskHomeOn may have chosen.
func (s *Server) loadTask(ctx context.Context, id string) (*taskHome, *taskRecord, error) {
	homes := []*taskHome{&s.tasks}
	if !s.tasks.lasting {
		homes = append(homes, s.catalog.status().tasks...)
	}
	var failure error = errUnknownTask(id)
	for _, home := range homes {
		rec, err := home.load(ctx, id)
		if err == nil {
			return home, rec, nil
		}
		if err == errTaskStore || err == errTaskSeal || ctx.Err() != nil { // it may well exist
			failure = err
		}
	}
	return nil, nil, failure
}

func taskBinding(key string) []byte {
	return fmt.Appendf(nil, "task record %d %s", taskFormat, key)
}

// errTaskStore is all that a caller learns of a store's failure.
var errTaskStore = &Error{Code: CodeInternalError, Message: "the store of tasks is unavailable; no task is lost, so try again"}

func (h *taskHome) storeFailure(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return contextError(ctx)
	}
	h.log.Warn("the store of tasks failed", "error", err)
	return errTaskStore
}

var errTaskSeal = &Error{Code: CodeInternalError, Message: "the task was stored under another key (ServerOptions.StateKeys), or by a later version"}

// read decodes the record under key into dst, and returns it as it is stored, or
// nil if there is none. It does so with errTaskSeal too.
func (h *taskHome) read(ctx context.Context, key string, dst any) (sealed []byte, err error) {
	err = protect(func() (err error) {
		sealed, err = h.store.Load(ctx, key)
		return err
	})
	if err != nil {
		return nil, h.storeFailure(ctx, err)
	}
	if len(sealed) == 0 {
		return nil, nil
	}
	plain, ok := h.sealer.openBytes(sealed[1:], taskBinding(key))
	if sealed[0] != taskFormat || !ok || json.Unmarshal(plain, dst) != nil {
		return sealed, errTaskSeal
	}
	return sealed, nil
}

// write puts value in the place of old. It returns the record as it is stored, or
// nil if the store no longer had old.
func (h *taskHome) write(ctx context.Context, key string, old []byte, value any, expires time.Time) ([]byte, error) {
	plain, err := jsonMarshal(value)
	if err != nil {
		return nil, err
	}
	next := h.sealer.appendSealed([]byte{taskFormat}, plain, taskBinding(key))
	swapped := false
	err = protect(func() (err error) {
		swapped, err = h.store.Swap(ctx, key, old, next, expires)
		return err
	})
	if err != nil {
		// It may have been only the reply that was lost.
		if stored, _ := h.read(ctx, key, new(struct{})); !bytes.Equal(stored, next) {
			return nil, h.storeFailure(ctx, err)
		}
	} else if !swapped {
		return nil, nil
	}
	return next, nil
}

// load returns a task. The id may be anything that a caller has sent.
func (h *taskHome) load(ctx context.Context, id string) (*taskRecord, error) {
	if len(id) != taskIDLength || strings.Trim(id, "abcdefghijklmnopqrstuvwxyz234567") != "" {
		return nil, errUnknownTask(id)
	}
	rec := new(taskRecord)
	sealed, err := h.read(ctx, id, rec)
	if err != nil {
		return nil, err
	}
	if sealed == nil {
		return nil, errUnknownTask(id)
	}
	rec.sealed = sealed
	return rec, nil
}

const taskIDLength = 26

// newTaskID returns 130 random bits, in the alphabet of a store's keys.
func newTaskID() string { return strings.ToLower(crand.Text()[:taskIDLength]) }

// errUnchanged is how an edit says that there is nothing to do.
var errUnchanged = errors.New("unchanged")

// change stores what edit makes of a task, which may be new and which it may use up,
// and returns that. If another change comes first, it loads the task and calls edit again.
func (h *taskHome) change(ctx context.Context, rec *taskRecord, edit func(*taskRecord) error) (*taskRecord, error) {
	for {
		err := edit(rec)
		if err == errUnchanged {
			return rec, nil
		}
		if err != nil {
			return nil, err
		}
		if err := h.charge(ctx, rec); err != nil {
			return nil, err
		}
		rec.Updated = time.Now()
		if rec.sealed, err = h.write(ctx, rec.ID, rec.sealed, rec, rec.Expires); rec.sealed != nil || err != nil {
			return rec, err
		}
		if rec, err = h.load(ctx, rec.ID); err != nil {
			return nil, err
		}
	}
}

// taskUnit is how many bytes of a record count as one more task.
const taskUnit = 16 << 10

// size returns how many bytes the task holds. What is noted about its runs does not
// count, or a task that was accepted might find no room to start.
func (rec *taskRecord) size() int {
	held := *rec
	held.Worker, held.Crashes, held.Charged, held.Updated = "", 0, 0, time.Time{}
	return len(jsonOf(held))
}

// charge counts what a task has grown by against its owner, until it expires. Times
// are rounded up to a few dozen to a lifetime, so the count stays a small record.
func (h *taskHome) charge(ctx context.Context, rec *taskRecord) error {
	size := rec.size()
	if size > h.limits.MessageBytes {
		return rpcErrorf(CodeInternalError, "the task's record is too large: the limit is %d bytes (Limits.MessageBytes)", h.limits.MessageBytes)
	}
	weight := 1 + size/taskUnit
	growth, limit := weight-rec.Charged, h.limits.Tasks
	if growth <= 0 {
		return nil
	}
	rec.Charged += growth

	digest := sha256.Sum256([]byte(rec.Owner))
	key := "quota-" + hex.EncodeToString(digest[:])
	step := max(rec.Expires.Sub(rec.Created)/32, time.Second)
	for attempt := 1; ; attempt++ {
		held := map[int64]int{} // by the Unix time at which they have expired
		sealed, err := h.read(ctx, key, &held)
		if err != nil && err != errTaskSeal { // a count under a retired key starts again
			return err
		}
		maps.DeleteFunc(held, func(until int64, _ int) bool { return until < time.Now().Unix() })
		held[rec.Expires.Truncate(step).Add(step).Unix()] += growth

		total, last := 0, int64(0)
		for until, count := range held {
			total += count
			last = max(last, until)
		}
		if total > limit {
			return rpcErrorf(CodeInternalError, "too many tasks: the limit is %d for each principal until they expire, and each 16 KiB that one holds counts as another (Limits.Tasks)", limit)
		}
		if stored, err := h.write(ctx, key, sealed, held, time.Unix(last+1, 0)); stored != nil || err != nil {
			return err
		}
		if !sleep(ctx, rand.N(time.Duration(min(attempt, 50))*time.Millisecond)) { // let the rivals spread out
			return contextError(ctx)
		}
	}
}

func leaseKey(task, worker string) string { return task + "-" + worker }

// loadLease returns nil if the worker has not renewed its lease in time.
func (h *taskHome) loadLease(ctx context.Context, task, worker string) (*taskLease, error) {
	lease := new(taskLease)
	sealed, err := h.read(ctx, leaseKey(task, worker), lease)
	if sealed == nil && err == nil {
		// If the store has only just come back, a live worker is about to try again.
		if !sleep(ctx, 2*leaseRetry) {
			return nil, contextError(ctx)
		}
		sealed, err = h.read(ctx, leaseKey(task, worker), lease)
	}
	if sealed == nil || err != nil {
		return nil, err
	}
	return lease, nil
}

// revokeLease makes the worker's next renewal fail. If it cannot, the worker
// finds out at its next checkpoint.
func (h *taskHome) revokeLease(ctx context.Context, task, worker string) {
	key := leaseKey(task, worker)
	for range 3 { // the worker may be renewing it
		sealed, _ := h.read(ctx, key, new(taskLease))
		if stored, err := h.write(ctx, key, sealed, taskLease{}, time.Now().Add(leaseLength)); stored != nil || err != nil {
			return
		}
	}
}
