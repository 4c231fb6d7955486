// Package databases tests loop/sqlpool against PostgreSQL and MariaDB, with the
// drivers that people use for them. It is a module of its own, so that berth does
// not depend on those.
package databases
