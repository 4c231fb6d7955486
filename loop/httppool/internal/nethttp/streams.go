package nethttp

import (
	"net/http"
	"reflect"
)

// StreamID returns the number of the HTTP/2 stream that w answers, if w is net/http's own writer.
func StreamID(w http.ResponseWriter) (id uint32, known bool) {
	v := reflect.ValueOf(w)
	for _, field := range [...]string{"rws", "stream", "id"} {
		if v = reflect.Indirect(v); v.Kind() != reflect.Struct {
			return 0, false
		}
		v = v.FieldByName(field)
	}
	if v.Kind() != reflect.Uint32 {
		return 0, false
	}
	return uint32(v.Uint()), true
}
