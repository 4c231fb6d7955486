package list

// An LRU is a map that drops its least recently used entries.
type LRU[K comparable, V any] struct {
	entries map[K]*entry[K, V]
	byUse   List[entry[K, V]]
}

type entry[K comparable, V any] struct {
	key   K
	value V
	node  Node[entry[K, V]]
}

func (l *LRU[K, V]) Len() int { return len(l.entries) }

// Get returns key's value, or nil if it has none.
func (l *LRU[K, V]) Get(key K) *V {
	e := l.entries[key]
	if e == nil {
		return nil
	}
	l.byUse.Push(&e.node, e)
	return &e.value
}

// GetOrAdd returns key's value, which is zero if it is new. It keeps up to limit entries.
func (l *LRU[K, V]) GetOrAdd(key K, limit int) *V {
	if v := l.Get(key); v != nil {
		return v
	}
	if l.entries == nil {
		l.entries = map[K]*entry[K, V]{}
	}
	if l.Len() >= limit {
		l.Remove(l.byUse.First().key)
	}
	e := &entry[K, V]{key: key}
	l.entries[key] = e
	l.byUse.Push(&e.node, e)
	return &e.value
}

func (l *LRU[K, V]) Remove(key K) {
	if e := l.entries[key]; e != nil {
		e.node.Unlink()
		delete(l.entries, key)
	}
}
