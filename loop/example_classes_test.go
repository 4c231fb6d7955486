package loop_test

import (
	"log"
	"time"

	"github.com/berth/berth/loop"
)

// One database server gets at most 90 of the 1,000 slots, and webhooks always find room.
func ExampleClassConfig() {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 1000
	cfg.Classes = map[string]loop.ClassConfig{
		"postgres": {Match: []string{"pg/*"}, Max: 90, MaxPerPeer: 8, MaxWaitersPerPeer: 32},
		"http":     {Reserve: 50, IdleTimeout: 90 * time.Second},
	}
	if _, err := loop.New(cfg); err != nil {
		log.Fatal(err)
	}
}
