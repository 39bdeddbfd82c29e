package mcp

// This file is the table of an HTTP handler's sessions and connections. It ends
// those that stay idle, and shares its places fairly when it is full.

import (
	"container/list"
	"errors"
	"fmt"
	"sync"
	"time"
)

// An httpSession is a place in the table.
type httpSession struct {
	owner   string      // the principal's ID
	streams *streamSet  // of Streamable HTTP
	conn    *connServer // of legacy SSE
	end     func()      // frees what the place holds

	// Guarded by the table's mutex.
	key       string
	busy      int // requests and streams in progress
	idleSince time.Time
	place     *list.Element // nil unless it is in the table
}

type sessionTable struct {
	server  *Server
	limit   int
	timeout time.Duration

	mu      sync.Mutex
	byKey   map[string]*httpSession
	byOwner map[string]int // how many places each holds
	order   list.List      // of all; among the idle ones, the longest idle is first
	timer   *time.Timer    // set while there may be idle sessions
	taken   []*httpSession // out of the table, for unlock to end
}

// unlock unlocks the table and only then ends the sessions that were taken out,
// since that runs the program's code.
func (t *sessionTable) unlock() {
	taken := t.taken
	t.taken = nil
	t.mu.Unlock()
	for _, hs := range taken {
		hs.end()
	}
}

// add enters a session, as busy.
func (t *sessionTable) add(key string, hs *httpSession) error {
	if t.server.serving.Err() != nil {
		return errors.New(errShuttingDown.Message)
	}
	t.mu.Lock()
	defer t.unlock()
	if t.byKey == nil {
		t.byKey = map[string]*httpSession{}
		t.byOwner = map[string]int{}
		t.server.atShutdown(t.closeAll)
	}
	if len(t.byKey) >= t.limit {
		victim := t.victimLocked(hs.owner)
		if victim == nil {
			return fmt.Errorf("too many sessions: the limit is %d (HTTPOptions.MaxSessions)", t.limit)
		}
		t.takeLocked(victim)
	}

	t.byOwner[hs.owner]++
	hs.key = key
	hs.busy = 1
	hs.place = t.order.PushBack(hs)
	t.byKey[key] = hs
	return nil
}

// victimLocked returns the session that gives way to a new one of owner, or nil.
func (t *sessionTable) victimLocked(owner string) (victim *httpSession) {
	newcomerHas := t.byOwner[owner]
	highest := 0
	for e := t.order.Front(); e != nil; e = e.Next() {
		hs := e.Value.(*httpSession)
		has := t.byOwner[hs.owner]

		// Whoever has the most gives way. Ending an idle session interrupts
		// nothing, so a busy one comes first only if its owner has most of the
		// table, and never if the two owners would just change places.
		rank := 0
		if hs.busy == 0 && (has > newcomerHas || hs.owner == owner) {
			if 2*has >= t.limit {
				return hs // nobody has more
			}
			rank = has + t.limit/2
		} else if has > newcomerHas+1 {
			rank = has
		}
		if rank > highest {
			victim, highest = hs, rank
		}
	}
	return victim
}

// acquire returns a session as busy, or nil. Another user's session does not exist.
func (t *sessionTable) acquire(key, owner string) *httpSession {
	t.mu.Lock()
	defer t.unlock()
	hs := t.byKey[key]
	if hs == nil || hs.owner != owner {
		return nil
	}
	hs.busy++
	return hs
}

// peek returns a session of Streamable HTTP, or nil, and does not make it busy.
func (t *sessionTable) peek(key, owner string) *session {
	t.mu.Lock()
	defer t.unlock()
	if hs := t.byKey[key]; hs != nil && hs.owner == owner && hs.streams != nil {
		return hs.streams.session
	}
	return nil
}

// release undoes add or acquire.
func (t *sessionTable) release(hs *httpSession) {
	t.mu.Lock()
	defer t.unlock()
	hs.busy--
	if hs.busy > 0 || hs.place == nil {
		return
	}
	hs.idleSince = time.Now()
	t.order.MoveToBack(hs.place)
	if t.timer == nil {
		t.timer = time.AfterFunc(t.timeout, t.expire)
	}
}

func (t *sessionTable) remove(hs *httpSession) {
	t.mu.Lock()
	defer t.unlock()
	t.takeLocked(hs)
}

func (t *sessionTable) takeLocked(hs *httpSession) {
	if hs.place == nil {
		return
	}
	delete(t.byKey, hs.key)
	t.order.Remove(hs.place)
	hs.place = nil
	t.taken = append(t.taken, hs)
	t.byOwner[hs.owner]--
	if t.byOwner[hs.owner] == 0 {
		delete(t.byOwner, hs.owner)
	}
}

// expire ends the sessions that have been idle for too long.
func (t *sessionTable) expire() {
	t.mu.Lock()
	defer t.unlock()
	t.timer = nil
	for e := t.order.Front(); e != nil; {
		hs := e.Value.(*httpSession)
		e = e.Next()
		if hs.busy > 0 {
			continue
		}
		if left := t.timeout - time.Since(hs.idleSince); left > 0 {
			t.timer = time.AfterFunc(left, t.expire)
			break
		}
		t.takeLocked(hs)
	}
}

// closeAll ends the sessions of Streamable HTTP. Connections end by themselves,
// once they have written their last replies.
func (t *sessionTable) closeAll() {
	t.mu.Lock()
	defer t.unlock()
	for _, hs := range t.byKey {
		if hs.streams != nil {
			t.takeLocked(hs)
		}
	}
	if t.timer != nil {
		t.timer.Stop()
	}
}
