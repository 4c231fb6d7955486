package grpcpool

import (
	"hash/maphash"
	"maps"
	"sync/atomic"
)

// A table is a map for many goroutines. A shard never changes once it is published:
// a writer swaps in a copy. The zero table is empty.
type table[V any] struct {
	shards [shardCount]atomic.Pointer[map[string]*V]
}

const (
	shardCount = 256
	// maxRemembered is how many entries remember keeps in a table.
	maxRemembered = 1 << 14
)

var shardSeed = maphash.MakeSeed()

func (t *table[V]) shard(key string) *atomic.Pointer[map[string]*V] {
	return &t.shards[maphash.String(shardSeed, key)%shardCount]
}

func (t *table[V]) get(key string) *V {
	if entries := t.shard(key).Load(); entries != nil {
		return (*entries)[key]
	}
	return nil
}

// swap replaces key's value if that is still old. nil stands for no entry.
func (t *table[V]) swap(key string, old, next *V) (swapped bool) {
	t.edit(key, func(entries map[string]*V) {
		switch swapped = entries[key] == old; {
		case swapped && next == nil:
			delete(entries, key)
		case swapped:
			entries[key] = next
		}
	})
	return swapped
}

// remember sets key's value. In a full shard that costs another entry, chosen at random.
func (t *table[V]) remember(key string, value *V) {
	t.edit(key, func(entries map[string]*V) {
		delete(entries, key)
		for other := range entries {
			if len(entries) < maxRemembered/shardCount {
				break
			}
			delete(entries, other)
		}
		entries[key] = value
	})
}

// edit changes a copy of key's shard, and starts over if another writer was quicker.
func (t *table[V]) edit(key string, change func(map[string]*V)) {
	for shard := t.shard(key); ; {
		old, entries := shard.Load(), map[string]*V{}
		if old != nil {
			entries = maps.Clone(*old)
		}
		if change(entries); shard.CompareAndSwap(old, &entries) {
			return
		}
	}
}
