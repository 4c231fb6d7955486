module github.com/berth/berth/bench/program

go 1.26.0

require (
	github.com/jackc/pgx/v5 v5.13.0
	github.com/redis/go-redis/v9 v9.24.0
	github.com/berth/berth v0.0.0-00010101000000-000000000000
	github.com/berth/berth/loop/grpcpool v0.0.0-00010101000000-000000000000
	github.com/berth/berth/loop/mongopool v0.0.0-00010101000000-000000000000
	github.com/berth/berth/loop/pgxpool v0.0.0-00010101000000-000000000000
	github.com/berth/berth/loop/redispool v0.0.0-00010101000000-000000000000
	go.mongodb.org/mongo-driver/v2 v2.11.0
	google.golang.org/grpc v1.86.0
)

require (
	github.com/cespare/xxhash/v2 v2.3.0 // indirect
	github.com/google/btree v1.1.3 // indirect
	github.com/jackc/pgpassfile v1.0.0 // indirect
	github.com/jackc/pgservicefile v0.0.0-20240606120523-5a60cdf6a761 // indirect
	github.com/jackc/puddle/v2 v2.2.3 // indirect
	github.com/klauspost/compress v1.20.3 // indirect
	github.com/pelletier/go-toml/v2 v2.4.3 // indirect
	github.com/xdg-go/scram v1.4.0 // indirect
	github.com/xdg-go/stringprep v1.0.4 // indirect
	github.com/youmark/pkcs8 v0.0.0-20240726163527-a2c0da244d78 // indirect
	go.uber.org/atomic v1.12.0 // indirect
	golang.org/x/crypto v0.57.0 // indirect
	golang.org/x/net v0.60.0 // indirect
	golang.org/x/sync v0.23.0 // indirect
	golang.org/x/sys v0.50.0 // indirect
	golang.org/x/text v0.42.0 // indirect
	google.golang.org/genproto/googleapis/rpc v0.0.0-20260921155816-b14227669459 // indirect
	google.golang.org/protobuf v1.36.12 // indirect
)

replace (
	github.com/berth/berth => ../..
	github.com/berth/berth/loop/grpcpool => ../../loop/grpcpool
	github.com/berth/berth/loop/mongopool => ../../loop/mongopool
	github.com/berth/berth/loop/pgxpool => ../../loop/pgxpool
	github.com/berth/berth/loop/redispool => ../../loop/redispool
)
