// Package integration holds tests of berth against real Redis, PostgreSQL and
// nginx servers, which they start on loopback. A test whose server is not
// installed is skipped, or fails if the environment variable CI is set.
package integration
