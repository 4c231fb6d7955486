module github.com/berth/berth/loop/redispool

go 1.26.0

require (
	github.com/redis/go-redis/v9 v9.24.0
	github.com/berth/berth v0.0.0-00010101000000-000000000000
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/btree v1.1.3 // indirect
	github.com/pelletier/go-toml/v2 v2.4.3 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
)

replace github.com/berth/berth => ../..
