package mcp

// This file runs jobs concurrently on few goroutines. Starting a goroutine and
// growing its stack, or even waking one, costs about as much as a small call.

import (
	"sync"
	"time"
)

// poolLinger is how long, at most, a goroutine waits for another job.
const poolLinger = 50 * time.Millisecond

// A taskPool lets no job wait for another: while any is queued, a goroutine that
// has none is on its way. One that finishes a job sooner takes the next itself.
type taskPool[T any] struct {
	run   func(T)
	ended <-chan struct{} // when closed, no goroutine waits for a job
	wake  chan struct{}   // to those that wait

	mu        sync.Mutex
	jobs      []T
	next      int           // the first of jobs that has not been taken
	summoned  bool          // a goroutine is on its way
	dismissal chan struct{} // if not nil, closed when those that wait should end
}

func (p *taskPool[T]) add(job T) {
	p.mu.Lock()
	if p.next > len(p.jobs)/2 {
		n := copy(p.jobs, p.jobs[p.next:])
		clear(p.jobs[n:])
		p.jobs, p.next = p.jobs[:n], 0
	}
	p.jobs = append(p.jobs, job)
	p.summonAndUnlock()
}

func (p *taskPool[T]) summonAndUnlock() {
	due := !p.summoned && p.next < len(p.jobs)
	p.summoned = p.summoned || due
	p.mu.Unlock()
	if due {
		select {
		case p.wake <- struct{}{}:
		default:
			go p.work()
		}
	}
}

func (p *taskPool[T]) work() {
	for {
		p.mu.Lock()
		for p.summoned = false; p.next < len(p.jobs); p.mu.Lock() {
			var job T
			job, p.jobs[p.next] = p.jobs[p.next], job
			p.next++
			p.summonAndUnlock()
			p.run(job)
		}
		if p.dismissal == nil {
			p.dismissal = make(chan struct{})
			time.AfterFunc(poolLinger, p.dismiss)
		}
		dismissal := p.dismissal
		p.mu.Unlock()
		select {
		case <-p.wake:
		case <-dismissal:
			return
		case <-p.ended:
			return
		}
	}
}

func (p *taskPool[T]) dismiss() {
	p.mu.Lock()
	defer p.mu.Unlock()
	close(p.dismissal)
	p.dismissal = nil
}
