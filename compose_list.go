package mcp

// This file keeps a proxy's catalog a copy of its upstream's lists, with what each
// caller's calls have unlocked.

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
	"time"
)

const (
	// pollInterval is how often to list an upstream that does not announce changes.
	pollInterval = time.Minute
	// minListPause and maxListPause bound the rest between two readings.
	minListPause = 100 * time.Millisecond
	maxListPause = 5 * time.Second
)

// upstreamLists has each kind's list as one connection last gave it.
type upstreamLists [len(kinds)]upstreamList

// An upstreamList is by name or URI. It does not change once it is made.
type upstreamList map[string]*listed

// A listed is one definition of an upstream's.
type listed struct {
	digest [sha256.Size]byte // of it as it came
	entry  *entry            // nil if it is left out
	apps   []string          // the ui:// addresses that a tool names

	// viewers is nil if the main connection lists it. Otherwise it has the callers
	// whose connections do, each with whether its definition is this one.
	viewers map[string]bool
}

func (up *upstream) markStale() { signalOnce(up.stale) }

// follow reads the lists whenever they may have changed, and keeps trying while
// that fails.
func (up *upstream) follow() {
	client := up.main.client
	var pace listPace
	for failures := 0; up.ctx.Err() == nil; {
		began, before := time.Now(), up.main.currentLists()
		err := up.read()
		up.report(err)

		var again <-chan time.Time
		if err != nil || errors.Join(up.failed[:]...) != nil {
			again = time.After(client.backoff().delay(failures))
			failures++
		} else {
			failures = 0
			declared := client.Server().Capabilities
			if !up.watching || declaredLists(declared) != declaredLists(declared, "listChanged") {
				again = time.After(pollInterval)
			}
		}
		pace.rest(up.ctx, began, !up.main.currentLists().equal(before))
		select {
		case <-up.stale:
		case <-again:
		case <-up.ctx.Done():
		}
	}
}

func (ch *channel) currentLists() upstreamLists { return valueOf(ch.lists.Load()) }

// all yields the definitions that are not left out.
func (l upstreamLists) all() iter.Seq[*listed] {
	return func(yield func(*listed) bool) {
		for _, list := range l {
			for _, item := range list {
				if item.entry != nil && !yield(item) {
					return
				}
			}
		}
	}
}

func (l upstreamLists) equal(other upstreamLists) bool {
	return slices.EqualFunc(l[:], other[:], maps.Equal)
}

// A listPace spaces readings, which an upstream can ask for at no cost to itself.
type listPace struct {
	pause time.Duration
	until time.Time
}

// rest waits until a reading may follow the one that has just ended. The pause
// is twice what that one took, and doubles while hurried readings find nothing new.
func (p *listPace) rest(ctx context.Context, began time.Time, changed bool) {
	hurried := began.Before(p.until.Add(minListPause))
	if changed || !hurried {
		p.pause = 0
	}
	p.pause = min(max(minListPause, 2*p.pause, 2*time.Since(began)), maxListPause)
	p.until = time.Now().Add(p.pause)
	sleep(ctx, p.pause)
}

// read makes one attempt to reach the upstream and read its lists.
func (up *upstream) read() error {
	client := up.main.client
	ctx, cancel := context.WithTimeout(up.ctx, redialTimeout)
	defer cancel()
	err := up.authorize(ctx)
	if err == nil {
		up.connect()
		_, err = client.awaitFirstLink(ctx)
	}
	if err == nil && !up.watching {
		up.watching = up.main.watchLists(ctx, up.markStale) // a server that stays silent is polled
	}

	// This attempt covers all that has asked for one so far.
	select {
	case <-up.stale:
	default:
	}
	if err != nil {
		return err
	}
	return up.refresh(ctx)
}

// watchLists has changed called when a list may have, and reports whether the
// upstream has agreed.
func (ch *channel) watchLists(ctx context.Context, changed func()) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	_, err := ch.client.watch(ctx, "", func(_ context.Context, n news) {
		if n.announced {
			ch.announced.Or(uint32(n.kind.feature()))
		}
		changed()
	})
	return err == nil
}

// hasList reports whether the upstream has declared a list. Announcing a change
// to one counts too: a server may get its first tool after the handshake.
func (ch *channel) hasList(kind Kind) bool {
	lists := features(ch.announced.Load()) | declaredLists(ch.client.Server().Capabilities)
	return lists&kind.feature() != 0
}

// declaredLists returns the lists among a server's capabilities. If a setting is
// named, it returns only those that have it.
func declaredLists(c Capabilities, setting ...string) (lists features) {
	for kind := KindTool; kind <= KindResource; kind++ {
		if c.Has(kinds[kind].capability, setting...) {
			lists |= kind.feature()
		}
	}
	return lists
}

// report makes the outcome of a reading known to callers, to Proxy and in the log.
func (up *upstream) report(err error) {
	up.mu.Lock()
	wasDown := up.down != nil && isClosed(up.tried)
	switch {
	case err == nil:
		up.down = nil
	case isLoopError(err):
		up.down = fmt.Errorf("upstream %q: %s", up.opts.Name, errLoop.Message)
	default:
		up.down = up.unavailable()
	}
	up.mu.Unlock()

	returnedByProxy := !isClosed(up.tried) && !up.opts.Optional
	if !isClosed(up.tried) {
		up.initial = err
		close(up.tried)
	}
	log := up.opts.Client.Logger
	switch {
	case err == nil && wasDown:
		log.Info("upstream is available")
	case err != nil && !wasDown && !returnedByProxy && up.ctx.Err() == nil:
		log.Warn("upstream is unavailable, and will be tried again", "error", err)
	}
}

// A reading is the outcome of asking for one list.
type reading struct {
	kind   Kind
	list   upstreamList
	behind []string // see upstream
	err    error
}

// refresh brings the catalog into line with the upstream's lists. One that
// cannot be read keeps its last entries, and costs the others nothing.
func (up *upstream) refresh(ctx context.Context) error {
	var lists upstreamLists
	readings := make(chan reading, len(kinds))
	asked := 0
	for kind := KindTool; kind.valid(); kind++ {
		if up.main.hasList(kind) {
			asked++
			old := up.main.currentLists()[kind]
			lists[kind] = old
			go func() { readings <- up.main.readList(ctx, kind, old) }()
		}
	}

	var failed [len(kinds)]error
	var behind []string
	var patience <-chan time.Time
	anyRead := false
	for left := asked; left > 0; {
		select {
		case <-patience: // the tools need not wait for a list that hangs
			up.main.publish(lists)
			up.report(nil)
		case r := <-readings:
			left--
			failed[r.kind] = r.err
			if r.err != nil {
				continue
			}
			anyRead = true
			lists[r.kind] = r.list
			if r.behind != nil {
				behind = r.behind
			}
			if r.kind == KindTool {
				patience = time.After(probeTimeout)
			}
		}
	}

	nothingKept := up.main.lists.Load() == nil
	for kind, err := range failed {
		unusable := err != nil && !anyRead && (nothingKept || isOutage(err))
		if unusable || isLoopError(err) {
			return fmt.Errorf("%s: %w", kinds[kind].list, err)
		}
		if err != nil && up.failed[kind] == nil && up.ctx.Err() == nil {
			const warning = "a list could not be read, and keeps its last entries"
			up.opts.Client.Logger.Warn(warning, "method", kinds[kind].list, "error", err)
		}
		up.failed[kind] = err
	}
	up.mu.Lock()
	up.behind = behind
	up.mu.Unlock()
	up.main.publish(lists)
	return nil
}

// readList reads the list of one kind. What has not changed since old is kept as it is.
func (ch *channel) readList(ctx context.Context, kind Kind, old upstreamList) reading {
	client := ch.client
	r := reading{kind: kind, list: upstreamList{}}
	onPage := func(page []byte) { r.behind = viaOf(jsonGet(page, "_meta")) }
	size, warnings := 0, 0
	for def, err := range client.list(ctx, kind, withVia(nil, ch.up.id), onPage) {
		if err != nil {
			return reading{kind: kind, err: err}
		}
		size += len(def) + entryBytes
		if size > 4*client.limits.MessageBytes {
			return reading{kind: kind, err: errors.New("the list is over four times Limits.MessageBytes")}
		}

		key := jsonString(jsonGet(def, kinds[kind].key))
		if key == "" || r.list[key] != nil {
			continue
		}
		digest := sha256.Sum256(def)
		if kept := old[key]; kept != nil && kept.digest == digest {
			r.list[key] = kept
			continue
		}
		r.list[key] = ch.up.adopt(kind, key, def, func(warning string) {
			warnings++
			if warnings <= maxWarnings {
				client.log.Warn(warning, "target", clip(key))
			}
		})
		r.list[key].digest = digest
	}
	return r
}

// entryBytes is about what an entry weighs besides its definition.
const entryBytes = 400

// adopt makes an entry of a definition.
func (up *upstream) adopt(kind Kind, key string, def []byte, warn func(string)) *listed {
	if kind == KindResource {
		if template := asTemplate(def); template != nil {
			kind = KindTemplate
			def = template
		}
	}
	taskOnly := kind == KindTool && jsonString(jsonGet(def, "execution", "taskSupport")) == "required"
	def = mendDefinition(kind, def, warn)
	if def == nil {
		return &listed{}
	}

	l := &listed{entry: up.entry(kind, key, def, taskOnly)}
	var err error
	switch kind {
	case KindTemplate:
		l.entry.template, err = matchableTemplate(key)
	case KindTool:
		l.entry.headers, err = schemaHeaders(jsonGet(def, "inputSchema"))
		l.apps = urisIn(def)
	}
	if err != nil {
		warn("definition is listed but not understood: " + err.Error())
	}
	return l
}

// publish makes lists the connection's, and waits until the catalog shows that.
// One update may wait behind the one that is running, and covers any more.
func (ch *channel) publish(lists upstreamLists) {
	ch.lists.Store(&lists)
	ch.up.updates.add(1, 2, ch.up.updateCatalog)
	ch.up.updates.wait(context.Background())
}

// updateCatalog puts the lists of all connections into the catalog, in one step.
// An entry that has not changed stays as it is.
func (up *upstream) updateCatalog() {
	shown := map[slot]*listed{}
	for l := range up.main.currentLists().all() {
		shown[l.entry.slot()] = l
	}
	up.addUnlocked(shown)

	var edits []edit
	apps := map[string]bool{}
	for at, l := range shown {
		old := valueOf(up.shown[at])
		if old.digest == l.digest && maps.Equal(old.viewers, l.viewers) {
			shown[at] = up.shown[at]
		} else {
			edits = append(edits, edit{old.entry, l.entry})
		}
		for _, uri := range l.apps {
			apps[uri] = true
		}
	}
	for at, old := range up.shown {
		if shown[at] == nil {
			edits = append(edits, edit{before: old.entry})
		}
	}
	up.shown = shown
	up.mu.Lock()
	up.apps = apps
	up.mu.Unlock()
	_ = up.server.catalog.apply(func() ([]edit, error) { return edits, nil }) // the plan cannot fail
}

// addUnlocked adds the definitions that only some callers' connections have.
func (up *upstream) addUnlocked(shown map[slot]*listed) {
	channels := up.allChannels()[1:]
	slices.SortFunc(channels, func(a, b *channel) int { return cmp.Compare(a.key.owner, b.key.owner) })
	for _, ch := range channels {
		viewer := ch.viewer()
		if viewer == "" {
			continue
		}
		for l := range ch.currentLists().all() {
			at := l.entry.slot()
			if shown[at] == nil {
				guarded := *l.entry
				shown[at] = &listed{digest: l.digest, entry: &guarded, apps: l.apps, viewers: map[string]bool{}}
				guarded.allow = shown[at].allow
			}
			if first := shown[at]; first.viewers != nil {
				first.viewers[viewer] = l.digest == first.digest
			}
		}
	}
}

// viewer returns the ownerName of the connection's one caller, or "".
func (ch *channel) viewer() string {
	if ch.key.personal {
		return ch.key.owner
	}
	if g := ch.soleGuest(); g != nil {
		return g.caller.session.id
	}
	return ""
}

// watchOwnLists has the connection's lists read whenever they change. Until then
// they are taken to be the main connection's.
func (ch *channel) watchOwnLists(ctx context.Context, l *link) {
	announces := declaredLists(l.info.Capabilities, "listChanged") != 0
	stale := make(chan struct{}, 1)
	if announces && ch.watchLists(ctx, func() { signalOnce(stale) }) {
		ch.up.goroutines.spawn(func() { ch.followOwnLists(stale) })
	}
}

func (ch *channel) followOwnLists(stale <-chan struct{}) {
	ctx := ch.client.ctx
	var pace listPace
	for await(ctx, stale) {
		// What is the same as on the main connection is then held only once.
		before := valueOf(cmp.Or(ch.lists.Load(), ch.up.main.lists.Load()))
		began, lists := time.Now(), before
		for kind := KindTool; kind.valid(); kind++ {
			if !ch.hasList(kind) {
				continue
			}
			if r := ch.readList(ctx, kind, before[kind]); r.err == nil {
				lists[kind] = r.list
			}
		}
		changed := !lists.equal(before)
		if changed {
			ch.publish(lists)
		}
		pace.rest(ctx, began, changed)
	}
	if ch.lists.Load() != nil {
		ch.publish(upstreamLists{})
	}
}

var errNotUnlocked = errors.New("the caller's connection does not list it")

// allow lets a caller whose definition is another use the entry, and not list it.
func (l *listed) allow(ctx context.Context) error {
	inv := invocationFrom(ctx)
	if inv == nil {
		return errNotUnlocked
	}
	inv.private.Store(true)
	same, has := l.viewers[ownerName(&inv.caller)]
	listing := methodNamed(inv.req.Method).lists != 0
	if !has || (listing && !same) {
		return errNotUnlocked
	}
	return nil
}
