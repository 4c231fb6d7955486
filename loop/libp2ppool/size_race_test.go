//go:build race && linux

package libp2ppool_test

// The race detector makes a handshake some ten times dearer. On a few cores, the 80 that four
// callers start at once would come near the 5 s that libp2p gives a local dial.
const dhtCallers, dhtPuts, dhtGets = 1, 3, 9
