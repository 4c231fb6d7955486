// Package forgotten keeps a few flags for any number of names, in bounded memory. It never
// loses a flag. Past its exact limit it may, rarely, report one that was not set.
package forgotten

import "hash/maphash"

const (
	// exactLimit names are kept by their 64-bit hashes, in about 5 MB.
	exactLimit = 1 << 17
	// The rest go in a Bloom filter of 4 MB. With a million flags in it, about one name in
	// 250,000 gets a false one.
	filterBits, probes = 1 << 25, 8
)

// Flags is a set of up to eight bits.
type Flags uint8

// Names maps names to flags. Its zero value is empty.
type Names struct {
	seed   maphash.Seed
	exact  map[uint64]Flags
	filter []uint64
}

// Add sets flags for name.
func (n *Names) Add(name string, flags Flags) {
	if flags == 0 {
		return
	}
	if n.exact == nil {
		n.seed, n.exact = maphash.MakeSeed(), map[uint64]Flags{}
	}
	hash := maphash.String(n.seed, name)
	if len(n.exact) < exactLimit {
		n.exact[hash] |= flags
		return
	}
	if n.filter == nil {
		n.filter = make([]uint64, filterBits/64)
	}
	for flag := Flags(1); flag != 0; flag <<= 1 {
		for i := 0; i < probes && flags&flag != 0; i++ {
			word, bit := n.probe(hash, flag, i)
			*word |= bit
		}
	}
}

// Take returns name's flags, and clears them unless they are in the filter.
func (n *Names) Take(name string) (flags Flags) {
	if n.exact == nil {
		return 0
	}
	hash := maphash.String(n.seed, name)
	flags = n.exact[hash]
	delete(n.exact, hash)
	for flag := Flags(1); flag != 0 && n.filter != nil; flag <<= 1 {
		if n.inFilter(hash, flag) {
			flags |= flag
		}
	}
	return flags
}

func (n *Names) inFilter(hash uint64, flag Flags) bool {
	for i := range probes {
		if word, bit := n.probe(hash, flag, i); *word&bit == 0 {
			return false
		}
	}
	return true
}

// probe derives each position from the two halves of the hash.
func (n *Names) probe(hash uint64, flag Flags, i int) (word *uint64, bit uint64) {
	at := (hash + (uint64(flag)*probes+uint64(i))*(hash>>32|1)) % filterBits
	return &n.filter[at/64], 1 << (at % 64)
}
