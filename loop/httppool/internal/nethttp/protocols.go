package nethttp

import (
	"maps"
	"net/http"
	"reflect"
	"strings"
	"sync/atomic"
)

// A Delegate takes over the requests of an [http.Transport].
type Delegate interface {
	http.RoundTripper
	CloseIdleConnections()
}

// delegation has the shape by which net/http recognises golang.org/x/net/http2 under
// the scheme "https": a struct whose one field is exported. It then passes on
// CloseIdleConnections, and does not register its own HTTP/2 there.
type delegation struct{ Delegate }

// HandOver makes t, which is new, give its requests to d. It keeps only WebSocket
// upgrades over TLS, which net/http shows to no registered protocol.
func HandOver(t *http.Transport, d Delegate) {
	t.RegisterProtocol("http", delegation{d})
	t.RegisterProtocol("https", delegation{d})
}

// Registered returns the handlers that users have given to t.RegisterProtocol, by scheme.
func Registered(t *http.Transport) map[string]http.RoundTripper {
	field := reflect.ValueOf(t).Elem().FieldByName("altProto")
	all, _ := reflect.NewAt(field.Type(), field.Addr().UnsafePointer()).Interface().(*atomic.Value).Load().(map[string]http.RoundTripper)
	handlers := maps.Clone(all)
	maps.DeleteFunc(handlers, func(_ string, handler http.RoundTripper) bool {
		_, handedOver := handler.(delegation)
		return handedOver || isGoHTTP2(reflect.TypeOf(handler))
	})
	return handlers
}

// isGoHTTP2 recognises the handler with which Go's HTTP/2 looks in its own pool.
func isGoHTTP2(handler reflect.Type) bool {
	if handler.Kind() == reflect.Pointer {
		handler = handler.Elem()
	}
	return handler.PkgPath() == "golang.org/x/net/http2" ||
		handler.PkgPath() == "net/http" && strings.HasPrefix(handler.Name(), "http2")
}
