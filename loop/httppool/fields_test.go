package httppool

import (
	"net/http"
	"reflect"
	"slices"
	"testing"
)

// A field that a new Go release adds fails every request that sets it, until it
// is honoured or found safe to ignore.
func TestEveryFieldOfHTTPTransportIsAccountedFor(t *testing.T) {
	var fields []string
	for field := range reflect.TypeFor[http.Transport]().Fields() {
		if field.IsExported() {
			fields = append(fields, field.Name)
		}
	}
	slices.Sort(fields)
	if known := slices.Sorted(slices.Values(slices.Concat(honouredFields, ignoredFields))); !slices.Equal(fields, known) {
		t.Errorf("http.Transport has %v\nsettings.go knows %v", fields, known)
	}
}
