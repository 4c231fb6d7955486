// Package mongopool keeps the MongoDB driver's connections in a [loop.Loop], so that one
// cap covers every deployment and idle clients give way to busy ones:
//
//	client, err := mongopool.Connect(l, "orders", options.Client().ApplyURI(uri))
//
// The driver keeps discovery, TLS, logins and retries, and the loop does the waiting, the
// limits and the eviction. The package needs the driver's unstable x/ packages, and was
// tested with driver 2.11.0. docs/databases.md lists the settings and the differences.
package mongopool

import (
	"errors"
	"strings"

	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/berth/berth/loop"
)

const (
	operationClass = "mongo"
	// monitorClass is apart from the operations, since a class always keeps a slot: a heartbeat
	// that could not get through a full pool would make the driver take its server for dead.
	monitorClass = "monitor"
)

// Connect is [mongo.Connect] under l's cap. Each server is a peer named name@host:port, which
// follows the loop's settings for name. It refuses loadBalanced, automatic encryption, and a
// driver whose x/ packages do not behave as this package needs. It does not change o.
func Connect(l *loop.Loop, name string, o ...*options.ClientOptions) (*mongo.Client, error) {
	// With more than one argument, the result is a copy.
	opts := options.MergeClientOptions(append([]*options.ClientOptions{options.Client(), nil}, o...)...)
	if err := errors.Join(refusalOf(name, opts), checkDriver()); err != nil {
		return nil, err
	}
	opts.SetServerMonitoringMode(monitoringMode(opts))
	d, err := newDeployment(l, name, opts)
	if err != nil {
		return nil, err
	}
	l.DeclareClass(operationClass)
	l.DeclareClass(monitorClass)
	//lint:ignore SA1019 the driver has no other way to take a pool
	opts.Deployment = d
	return mongo.Connect(opts)
}

// monitoringMode polls unless o asks for streaming, which holds a slot for each server at all times.
func monitoringMode(o *options.ClientOptions) string {
	if mode := o.ServerMonitoringMode; mode != nil && *mode != options.ServerMonitoringModeAuto {
		return *mode
	}
	// The driver checks this parameter, but does not copy it to its options.
	if _, query, _ := strings.Cut(o.GetURI(), "?"); strings.Contains(strings.ToLower(query), "servermonitoringmode=stream") {
		return options.ServerMonitoringModeStream
	}
	return options.ServerMonitoringModePoll
}

func refusalOf(name string, o *options.ClientOptions) error {
	switch {
	case name == "":
		return errors.New("mongopool: the name is empty")
	case o.LoadBalanced != nil && *o.LoadBalanced:
		return errors.New("mongopool: loadBalanced is not supported")
	case o.AutoEncryptionOptions != nil:
		return errors.New("mongopool: AutoEncryptionOptions is not supported: its own clients would connect outside the cap")
	//lint:ignore SA1019 it is refused
	case o.Deployment != nil:
		return errors.New("mongopool: Deployment is not supported")
	}
	return nil
}
