// Package otel shows how an OpenTelemetry span can say why a request waited for its
// connection. It has only an Example, in a module of its own so that berth does not
// depend on OpenTelemetry.
package otel
