package mcp

// This file is a server's budget of memory, Limits.MemoryBytes. It only counts:
// dispatch_budget.go says what a message costs.

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

const (
	// budgetWait is how long work waits for room before it is refused.
	budgetWait = 5 * time.Second
	// smallClaim is the most that small work holds.
	smallClaim = 256 << 10
)

var errBusy = errors.New("the server is busy")

// A budgetClass is a kind of use. Each may fill the budget to its own level, so
// that new work leaves room to finish the old, and both leave room for small work.
type budgetClass struct {
	eighths   int
	overdraws bool // see budget.overdrawn
}

var (
	budgetSpare    = budgetClass{eighths: 4} // what is merely good to keep
	budgetListener = budgetClass{eighths: 6}
	budgetLarge    = budgetClass{eighths: 6, overdraws: true}
	budgetReply    = budgetClass{eighths: 7, overdraws: true}
	budgetSmall    = budgetClass{eighths: 8}
)

// A budget is bytes that are shared out in claims.
type budget struct {
	limit int

	mu      sync.Mutex
	used    int
	byOwner map[string]int // what principals hold of used
	// One large claim at a time may stand outside the budget. So a message of any
	// weight can be served, and those that are half read cannot block one another.
	overdrawn bool
	waiting   int           // bytes of replies that wait for room
	freed     chan struct{} // if not nil, closed when there is next more room
}

// A claim is what one piece of work holds of a budget, at first nothing. Copying
// it hands it over.
type claim struct {
	budget *budget
	owner  string // a principal's ID, or ""

	// Guarded by the budget's mutex.
	size      int
	overdraft bool
	released  bool
}

// try makes the claim size bytes, if there is room.
func (c *claim) try(size int, class budgetClass) bool {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	return c.tryLocked(size, class)
}

func (c *claim) tryLocked(size int, class budgetClass) bool {
	b := c.budget
	growth := size - c.counted()
	level := b.limit / 8 * class.eighths
	free := level - b.used - growth

	// A principal may have three eighths of the level, which by default leaves room
	// for another's largest message. One that holds other claims must also leave as
	// much free as those hold, so that several who are greedy still leave room for
	// the next. Anonymous callers cannot be told apart.
	fair := true
	if c.owner != "" {
		besides := b.byOwner[c.owner] - c.counted()
		fair = besides+size <= level/8*3 && besides <= free
	}
	mayOverdraw := class.overdraws && size > smallClaim && (c.overdraft || !b.overdrawn)
	switch {
	case growth <= 0 || (free >= 0 && fair):
		c.setLocked(size, false)
	case mayOverdraw:
		c.setLocked(size, true)
	default:
		return false
	}
	return true
}

// await is try with the patience to wait for room.
func (c *claim) await(ctx context.Context, size int, class budgetClass, patience time.Duration) error {
	b := c.budget
	var timeout <-chan time.Time
	for {
		b.mu.Lock()
		if c.tryLocked(size, class) {
			b.mu.Unlock()
			return nil
		}
		if b.freed == nil {
			b.freed = make(chan struct{})
		}
		freed := b.freed
		b.mu.Unlock()

		if patience == 0 {
			return b.full()
		}
		if timeout == nil {
			timeout = time.After(patience)
		}
		select {
		case <-freed:
		case <-timeout:
			return b.full()
		case <-ctx.Done():
			return b.full()
		}
	}
}

// awaitReply is await for a reply. That is in memory already while it waits, so
// it is refused at once if as much as the whole budget is waiting.
func (c *claim) awaitReply(ctx context.Context, size int) error {
	b := c.budget
	b.mu.Lock()
	patience := budgetWait
	if b.waiting+size > b.limit {
		patience = 0
	}
	b.waiting += size
	b.mu.Unlock()

	err := c.await(ctx, size, budgetReply, patience)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.waiting -= size
	return err
}

// set makes the claim size bytes, room or not, for memory that is in use already.
func (c *claim) set(size int) {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.setLocked(size, false)
}

// release ends the claim. It holds nothing from then on, whatever is asked of it.
func (c *claim) release() {
	c.budget.mu.Lock()
	defer c.budget.mu.Unlock()
	c.setLocked(0, false)
	c.released = true
}

// counted is the claim's part of budget.used.
func (c *claim) counted() int {
	if c.overdraft {
		return 0
	}
	return c.size
}

func (c *claim) setLocked(size int, overdraft bool) {
	if c.released {
		return
	}
	b := c.budget
	before, wasOverdraft := c.counted(), c.overdraft
	c.size, c.overdraft = size, overdraft
	if overdraft != wasOverdraft {
		b.overdrawn = overdraft
	}
	growth := c.counted() - before
	b.used += growth
	if c.owner != "" && growth != 0 {
		b.addLocked(c.owner, growth)
	}

	madeRoom := growth < 0 || (wasOverdraft && !overdraft)
	if madeRoom && b.freed != nil {
		close(b.freed)
		b.freed = nil
	}
}

func (b *budget) addLocked(owner string, growth int) {
	if b.byOwner == nil {
		b.byOwner = map[string]int{}
	}
	b.byOwner[owner] += growth
	if b.byOwner[owner] == 0 {
		delete(b.byOwner, owner)
	}
}

func (b *budget) full() error {
	return fmt.Errorf("%w: requests in progress may hold %d bytes, and one user's about a third of that (Limits.MemoryBytes)", errBusy, b.limit)
}
