package loop_test

import (
	"log"
	"time"

	"github.com/berth/berth/loop"
)

// A crawler starts at most one request a second to each host.
func ExampleClassConfig_crawler() {
	cfg := loop.DefaultConfig()
	cfg.MaxConnections = 20
	cfg.Classes = map[string]loop.ClassConfig{
		"http": {MaxPerPeer: 2, MinInterval: time.Second}, // for each host
	}
	if _, err := loop.New(cfg); err != nil {
		log.Fatal(err)
	}
}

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
