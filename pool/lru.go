package pool

// An lru is a map that drops its least recently used entries. Its zero value is empty.
type lru[K comparable, V any] struct {
	entries map[K]*lruEntry[K, V]
	byUse   list[lruEntry[K, V]]
}

type lruEntry[K comparable, V any] struct {
	key    K
	value  V
	inList node[lruEntry[K, V]]
}

// get returns key's value, or nil if it has none.
func (l *lru[K, V]) get(key K) *V {
	e := l.entries[key]
	if e == nil {
		return nil
	}
	l.byUse.push(&e.inList, e)
	return &e.value
}

// getOrAdd returns key's value, which is zero if it is new. limit must be positive.
func (l *lru[K, V]) getOrAdd(key K, limit int) *V {
	if v := l.get(key); v != nil {
		return v
	}
	if l.entries == nil {
		l.entries = map[K]*lruEntry[K, V]{}
	}
	l.trim(limit - 1)
	e := &lruEntry[K, V]{key: key}
	l.entries[key] = e
	l.byUse.push(&e.inList, e)
	return &e.value
}

func (l *lru[K, V]) remove(key K) {
	if e := l.entries[key]; e != nil {
		e.inList.unlink()
		delete(l.entries, key)
	}
}

func (l *lru[K, V]) trim(limit int) {
	for l.byUse.len > limit {
		l.remove(l.byUse.first().key)
	}
}
