package nethttp

import (
	"bytes"
	"io"
	"net/http"
	"reflect"
)

// nopCloserType is what [http.NewRequest] wraps an in-memory reader in.
var nopCloserType = reflect.TypeOf(io.NopCloser(new(bytes.Reader)))

// UnderNopCloser returns the reader that [http.NewRequest] wrapped to make body, or nil.
func UnderNopCloser(body io.ReadCloser) io.Reader {
	if reflect.TypeOf(body) != nopCloserType {
		return nil
	}
	inner, _ := reflect.ValueOf(body).Field(0).Interface().(io.Reader)
	return inner
}

// WithOwnBody undoes what an [http.Transport] does to a request before it calls a
// registered protocol: it wraps the body, which hides a file or an in-memory reader.
func WithOwnBody(req *http.Request) *http.Request {
	wrapper := reflect.ValueOf(req.Body)
	if wrapper.Kind() != reflect.Pointer || wrapper.Type().String() != "*http.readTrackingBody" {
		return req
	}
	unwrapped := *req
	unwrapped.Body = wrapper.Elem().Field(0).Interface().(io.ReadCloser)
	return &unwrapped
}
