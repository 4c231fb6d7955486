module github.com/berth/berth

go 1.26.0

require (
	github.com/google/btree v1.1.3
	github.com/pelletier/go-toml/v2 v2.4.3
	golang.org/x/sys v0.50.0
)
