package mcp

// This file is the table of a handler's sessions: who owns each, how many there
// may be, and when an idle one ends.

import (
	"container/list"
	"net/http"
	"sync"
	"time"
)

// An httpSession is a place in the table. That of a WebSocket only counts.
type httpSession struct {
	owner    string      // the principal's ID
	*session             // of Streamable HTTP
	streams  streamSet   // likewise
	conn     *connServer // of legacy SSE

	// Guarded by the table's mutex.
	key       string
	busy      int // requests and streams in progress
	idleSince time.Time
	idle      *list.Element
}

type sessionTable struct {
	server  *Server
	limit   int
	timeout time.Duration

	mu    sync.Mutex
	byKey map[string]*httpSession
	idle  list.List   // longest idle first
	timer *time.Timer // set while there may be idle sessions
}

// add enters a session, as busy, or refuses the request.
func (t *sessionTable) add(w http.ResponseWriter, key string, hs *httpSession) bool {
	if t.server.serving.Err() != nil {
		httpRefuse(w, http.StatusServiceUnavailable, "%s", errShuttingDown.Message)
		return false
	}
	t.mu.Lock()
	if t.byKey == nil {
		t.byKey = map[string]*httpSession{}
		t.server.atShutdown(t.closeAll)
	}
	if len(t.byKey) >= t.limit && t.idle.Len() > 0 {
		defer t.takeLocked(t.idle.Front().Value.(*httpSession)).end()
	}
	room := len(t.byKey) < t.limit
	if room {
		hs.key, hs.busy, t.byKey[key] = key, 1, hs
	}
	t.mu.Unlock()
	if !room {
		w.Header().Set("Retry-After", "1")
		httpRefuse(w, http.StatusServiceUnavailable, "too many sessions: the limit is %d (HTTPOptions.MaxSessions)", t.limit)
	}
	return room
}

// acquire returns a session as busy, or refuses the request. Another user's
// session does not exist.
func (t *sessionTable) acquire(w http.ResponseWriter, key string, o *origin) *httpSession {
	t.mu.Lock()
	hs := t.byKey[key]
	if hs == nil || hs.owner != o.principal.ID {
		t.mu.Unlock()
		httpRefuse(w, http.StatusNotFound, "unknown session: it was opened elsewhere, or has ended, perhaps for being idle (HTTPOptions.SessionTimeout, MaxSessions)")
		return nil
	}
	if hs.busy++; hs.idle != nil {
		t.idle.Remove(hs.idle)
		hs.idle = nil
	}
	t.mu.Unlock()
	return hs
}

func (t *sessionTable) release(hs *httpSession) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if hs.busy--; hs.busy > 0 || t.byKey[hs.key] != hs {
		return
	}
	hs.idleSince, hs.idle = time.Now(), t.idle.PushBack(hs)
	if t.timer == nil {
		t.timer = time.AfterFunc(t.timeout, t.expire)
	}
}

func (t *sessionTable) remove(hs *httpSession) {
	t.mu.Lock()
	t.takeLocked(hs)
	t.mu.Unlock()
	hs.end()
}

func (t *sessionTable) takeLocked(hs *httpSession) *httpSession {
	delete(t.byKey, hs.key)
	if hs.idle != nil {
		t.idle.Remove(hs.idle)
		hs.idle = nil
	}
	return hs
}

func (t *sessionTable) expire() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for t.timer = nil; t.idle.Len() > 0; {
		hs := t.idle.Front().Value.(*httpSession)
		if left := t.timeout - time.Since(hs.idleSince); left > 0 {
			t.timer = time.AfterFunc(left, t.expire)
			return
		}
		t.takeLocked(hs).end()
	}
}

func (t *sessionTable) closeAll() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, hs := range t.byKey {
		t.takeLocked(hs).end()
	}
	if t.timer != nil {
		t.timer.Stop()
	}
}

// end frees what a session of Streamable HTTP holds. It does not block.
func (hs *httpSession) end() {
	if hs.session != nil {
		hs.close()
		hs.streams.close()
	}
}
