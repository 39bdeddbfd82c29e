// Replicas checks three server processes behind nginx, over loopback. Where a
// check shows that a setting works, it also shows the failure without it. Its
// argument is the template nginx.conf; run it with .ci/replicas.
package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

// patience is how long anything may take before it counts as never happening.
const patience = 20 * time.Second

var (
	ctx       = context.Background()
	stateless = user{revision: mcp.RevisionStateless, transport: mcp.TransportStreamable}
	session   = user{revision: mcp.RevisionSession, transport: mcp.TransportStreamable}
)

func main() {
	log.SetFlags(0)
	if len(os.Args) == 3 && os.Args[1] == "replica" {
		serveReplica(os.Args[2])
		return
	}
	require(len(os.Args) == 2, "usage: replicas nginx.conf")
	time.AfterFunc(3*time.Minute, func() { log.Fatal("FAIL: still running after 3 minutes") })
	checkRounds()
	checkStop()
	checkProgress()
	checkSessionless()
	checkAffinity()
	checkRotation()
	fmt.Println("ok")
}

func newKey() []byte { return []byte(rand.Text()) }

func checkRounds() {
	const calls = 100
	c := start(cluster{}, newKey())
	defer c.stop()
	client := must(c.connect(stateless))
	defer client.Close()
	for range calls { // one at a time, so that round robin moves each round on
		trail := must(stateless.interview(client))
		require(hops(trail) && everywhere(trail), "the rounds of a call ran on %s", trail)
	}
	for _, name := range []byte(names) {
		c.restart(name)
	}
	_, err := stateless.interview(client)
	requireFailure(err, "StateKeys", "a call without a shared key")
	fmt.Printf("rounds: %d calls of %d questions each visited all three replicas, never one twice in a row; without a shared key a call fails\n", calls, questions)
}

func everywhere(trail string) bool {
	return strings.Contains(trail, "A") && strings.Contains(trail, "B") && strings.Contains(trail, "C")
}

// checkStop kills a replica while every call waits for its second answer. They
// then go on one at a time, so that round robin moves each round on.
func checkStop() {
	const calls = 30
	c := start(cluster{}, newKey())
	defer c.stop()
	var resume []func() string
	for i := range calls {
		u, waiting, answer, done := stateless, make(chan struct{}), make(chan struct{}), make(chan string)
		u.token, u.asked = strconv.Itoa(i), func(trail string) {
			if len(trail) == 2 {
				close(waiting)
				<-answer
			}
		}
		client := must(c.connect(u))
		defer client.Close()
		must(mcp.Call[string](ctx, client, "name", nil)) // a fourth request, so the next call starts elsewhere
		go func() { done <- must(u.interview(client)) }()
		<-waiting
		resume = append(resume, func() string { close(answer); return <-done })
	}
	c.kill('B')
	orphans := 0
	for _, finish := range resume {
		trail := finish()
		require(hops(trail[:2]) && !strings.Contains(trail[2:], "B"), "the rounds of a call ran on %s", trail)
		if trail[1] == 'B' {
			orphans++
		}
	}
	require(orphans > 0, "no call depended on the replica that was killed")
	fmt.Printf("stop: a replica was killed part-way through %d calls, %d of them holding state that it had sealed; all completed\n", calls, orphans)
}

func checkProgress() {
	var slowest time.Duration
	follow := func(settings cluster, u user) error {
		c := start(settings, newKey())
		defer c.stop()
		client, receipts := must(c.connect(u)), must(os.CreateTemp("", "receipts"))
		defer receipts.Close()
		defer client.Close()
		client.OnProgress(func(_ context.Context, p mcp.Progress) {
			slowest = max(slowest, time.Since(must(time.Parse(time.RFC3339Nano, p.Message))))
			must(receipts.WriteString("."))
		})
		_, err := mcp.Call[string](ctx, client, "progress", progressArgs{receipts.Name()})
		return err
	}
	check(follow(cluster{}, stateless))
	check(follow(cluster{HTTP10: true}, stateless))
	check(follow(cluster{sessionless: true}, session))
	for _, transport := range transports {
		check(follow(cluster{Affinity: true}, user{revision: mcp.RevisionSession, transport: transport}))
	}
	delay := slowest.Round(100 * time.Microsecond)
	requireFailure(follow(cluster{HTTP10: true, Buffering: true}, stateless), "held back", "progress with X-Accel-Buffering ignored")
	fmt.Printf("progress: each report arrived before the next was sent, in at most %v; an nginx told to ignore X-Accel-Buffering holds it back\n", delay)
}

var transports = []string{mcp.TransportStreamable, mcp.TransportWebSocket, mcp.TransportSSE}

// visit makes calls in one session, and returns the replica that ran each.
func (c *cluster) visit(u user, calls int) (trail string, err error) {
	client, err := c.connect(u)
	if err != nil {
		return "", err
	}
	defer client.Close()
	for ; calls > 0 && err == nil; calls-- {
		var name string
		name, err = mcp.Call[string](ctx, client, "name", nil)
		trail += name
	}
	return trail, err
}

func checkSessionless() {
	const calls = 30
	c := start(cluster{sessionless: true}, newKey())
	defer c.stop()
	revisions := []string{"2025-03-26", "2025-06-18", mcp.RevisionSession}
	for _, revision := range revisions {
		trail := must(c.visit(user{revision: revision, transport: mcp.TransportStreamable}, calls))
		require(everywhere(trail), "the calls of a %s client ran on %s", revision, trail)
	}
	plain := start(cluster{}, newKey())
	defer plain.stop()
	_, err := plain.visit(session, calls)
	requireFailure(err, "unknown session", "a session under round robin")
	fmt.Printf("sessionless: clients of %v made %d calls each, over all three replicas; without the option they fail\n", revisions, calls)
}

func checkAffinity() {
	const users = 60 // enough that none of the replicas is left out by chance
	c := start(cluster{Affinity: true}, newKey())
	defer c.stop()
	homes := ""
	for i := range users {
		u := user{revision: mcp.RevisionSession, transport: transports[i%len(transports)], token: rand.Text()}
		client := must(c.connect(u))
		trail := must(u.interview(client)) + must(u.interview(client))
		require(strings.Trim(trail, trail[:1]) == "", "a session over %s ran on %s", u.transport, trail)
		homes += trail[:1]
		check(client.Close())
	}
	require(everywhere(homes), "the sessions ran on %s", homes)
	fmt.Printf("affinity: %d sessions over %v, spread over all three replicas, each kept to one and answered its questions\n", users, transports)
}

// checkRotation restarts each replica three times, under load.
func checkRotation() {
	old, next := newKey(), newKey()
	c := start(cluster{}, old)
	defer c.stop()
	var calls atomic.Int64
	var over atomic.Bool
	var load sync.WaitGroup
	for i := range 8 {
		u := stateless
		u.token = strconv.Itoa(i)
		client := must(c.connect(u))
		defer client.Close()
		load.Go(func() {
			for ; !over.Load(); calls.Add(1) {
				must(u.interview(client))
			}
		})
	}
	// hold leaves a call waiting for its first answer, with state sealed now.
	hold := func() (finish func() error) {
		u, waiting, answer, done := stateless, make(chan struct{}), make(chan struct{}), make(chan error)
		u.asked = func(trail string) {
			if len(trail) == 1 {
				close(waiting)
				<-answer
			}
		}
		client := must(c.connect(u))
		go func() { _, err := u.interview(client); done <- err }()
		<-waiting
		return func() error { defer client.Close(); close(answer); return <-done }
	}
	roll := func(keys ...[]byte) {
		for _, name := range []byte(names) {
			c.restart(name, keys...)
			enough := calls.Load() + 100 // with this mixture of keys
			require(eventually(patience, func() bool { return calls.Load() >= enough }), "the load has stopped")
		}
	}
	slow, tooSlow := hold(), hold()
	roll(old, next)
	roll(next, old)
	check(slow())
	roll(next)
	over.Store(true)
	load.Wait()
	requireFailure(tooSlow(), "StateKeys", "state under the retired key")
	fmt.Printf("rotation: none of %d calls failed over 9 restarts, nor one that waited through 6; state under the retired key is refused\n", calls.Load())
}

func require(ok bool, format string, args ...any) {
	if !ok {
		log.Fatalf("FAIL: "+format, args...)
	}
}

func requireFailure(err error, text, what string) {
	require(err != nil && strings.Contains(err.Error(), text), "%s should fail with %q, and got: %v", what, text, err)
}

func check(err error) { require(err == nil, "%v", err) }

func must[T any](value T, err error) T {
	check(err)
	return value
}

// eventually reports whether done becomes true within the limit.
func eventually(limit time.Duration, done func() bool) bool {
	for start := time.Now(); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Since(start) > limit {
			return false
		}
	}
	return true
}
