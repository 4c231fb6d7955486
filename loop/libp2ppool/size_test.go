//go:build !race && linux

package libp2ppool_test

const dhtCallers, dhtPuts, dhtGets = 4, 10, 30
