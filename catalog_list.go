package mcp

// This file lists a catalog: in the order of the keys, which is the same on
// every replica, and from an encoding that is made once per change.

import (
	"cmp"
	"encoding/base64"
	"slices"
	"sort"
	"strconv"
	"strings"
	"sync"
)

// A listing is the entries of one kind at one moment.
type listing struct {
	entries []*entry // by key
	guarded bool     // some have guards of their source's

	stateless, session func() *encodedList
	byPrecedence       func() []*entry // the templates, in the order to try them
}

// An encodedList is definitions, each followed by a comma.
type encodedList struct {
	data   []byte
	starts []int // of each, and the end
}

func (c *catalog) listing(kind Kind) *listing {
	c.mu.RLock()
	get := c.listings[kind]
	c.mu.RUnlock()
	if get != nil {
		return get()
	}
	c.mu.Lock()
	if get = c.listings[kind]; get == nil {
		entries := make([]*entry, 0, len(c.claims[kind]))
		for _, claims := range c.claims[kind] {
			entries = append(entries, claims[0])
		}
		get = sync.OnceValue(func() *listing { return newListing(kind, entries) })
		c.listings[kind] = get
	}
	c.mu.Unlock()
	return get()
}

func newListing(kind Kind, entries []*entry) *listing {
	slices.SortFunc(entries, func(a, b *entry) int { return cmp.Compare(a.key, b.key) })
	l := &listing{entries: entries, guarded: slices.ContainsFunc(entries, func(e *entry) bool { return e.allow != nil })}
	encode := func(adapt func([]byte) []byte) func() *encodedList {
		return sync.OnceValue(func() *encodedList {
			list := &encodedList{starts: make([]int, 1, len(entries)+1)}
			for _, e := range entries {
				list.data = append(append(list.data, adapt(e.def)...), ',')
				list.starts = append(list.starts, len(list.data))
			}
			return list
		})
	}
	l.stateless = encode(func(def []byte) []byte { return def })
	if l.session = l.stateless; kind == KindTool {
		l.session = encode(sessionTool)
	}
	l.byPrecedence = sync.OnceValue(func() []*entry {
		templates := slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return e.template == nil })
		slices.SortFunc(templates, func(a, b *entry) int {
			switch {
			case a.own() == b.own():
				return a.template.compare(b.template)
			case a.own():
				return -1
			}
			return 1
		})
		return templates
	})
	return l
}

// A page is the result of a list request, already in the caller's revision.
type page struct {
	kind  Kind
	items []byte // each followed by a comma; shared
	next  string
	hint  CacheHint
	meta  []byte
}

// A cursor holds the last key sent, so it stays good across changes.
const cursorPrefix = "after."

// page returns up to size entries, and about maxBytes, after the cursor. If
// visible is not nil it chooses among them.
func (l *listing) page(r revision, cursor string, size, maxBytes int, visible func(*entry) bool) (*page, error) {
	first := 0
	if cursor != "" {
		encoded, ok := strings.CutPrefix(cursor, cursorPrefix)
		after, err := base64.RawURLEncoding.DecodeString(encoded)
		if !ok || err != nil {
			return nil, rpcErrorf(CodeInvalidParams, "invalid cursor %q", clip(cursor))
		}
		first = sort.Search(len(l.entries), func(i int) bool { return l.entries[i].key > string(after) })
	}
	encoded := l.session
	if r.stateless() {
		encoded = l.stateless
	}
	list, p := encoded(), new(page)
	for i, count, last := first, 0, 0; i < len(l.entries); i++ {
		if visible != nil && !visible(l.entries[i]) {
			continue
		}
		item := list.data[list.starts[i]:list.starts[i+1]]
		if count == size || count > 0 && len(p.items)+len(item) > maxBytes {
			p.next = cursorPrefix + base64.RawURLEncoding.EncodeToString([]byte(l.entries[last].key))
			break
		}
		if count, last = count+1, i; visible != nil {
			p.items = append(p.items, item...)
		} else {
			p.items = list.data[list.starts[first]:list.starts[i+1]]
		}
	}
	return p, nil
}

// appendFields appends the page as an object that is not yet closed.
func (p *page) appendFields(dst []byte) []byte {
	dst = append(jsonAppendKey(append(dst, '{'), kinds[p.kind].field), '[')
	dst = append(append(dst, p.items[:max(len(p.items)-1, 0)]...), ']')
	if p.next != "" {
		dst = jsonAppendString(jsonAppendKey(dst, "nextCursor"), p.next)
	}
	return dst
}

// MarshalJSON lets middleware look into the page.
func (p *page) MarshalJSON() ([]byte, error) { return append(p.appendFields(nil), '}'), nil }

// wire returns the hint as the values of ttlMs and cacheScope.
func (h CacheHint) wire() (ttl, scope []byte) {
	if h.Public {
		scope = []byte(`"public"`)
	}
	return strconv.AppendInt(nil, h.TTL.Milliseconds(), 10), scope
}
