package nethttp

import (
	"bytes"
	"crypto/tls"
	"maps"
	"net/http"
	"reflect"
	"slices"
	"unsafe"
)

// A Snapshot tells whether the settings of an [http.Transport] have changed. It leaves
// out Proxy, which is asked for each request anyway.
//
// Functions cannot be compared with ==, and reflection is too slow for every request,
// so it compares the memory of the exported fields.
type Snapshot struct {
	transport    fieldCopy[http.Transport]
	tls          fieldCopy[tls.Config]
	http2        fieldCopy[http.HTTP2Config]
	protocols    http.Protocols
	header       http.Header
	nextProtos   []string
	certificates []fieldCopy[tls.Certificate]
	takeOvers    int
}

// TakeSnapshot records t's settings.
func TakeSnapshot(t *http.Transport) *Snapshot {
	s := &Snapshot{
		transport: copyFields(t, "Proxy"), tls: copyFields(t.TLSClientConfig), http2: copyFields(t.HTTP2),
		header: t.ProxyConnectHeader.Clone(), takeOvers: len(t.TLSNextProto),
	}
	if t.Protocols != nil {
		s.protocols = *t.Protocols
	}
	if cfg := t.TLSClientConfig; cfg != nil {
		s.nextProtos = slices.Clone(cfg.NextProtos)
		for i := range cfg.Certificates {
			s.certificates = append(s.certificates, copyFields(&cfg.Certificates[i]))
		}
	}
	return s
}

// Matches reports whether t's settings are still those of s.
func (s *Snapshot) Matches(t *http.Transport) bool {
	cfg := t.TLSClientConfig
	if !s.transport.matches(t) || !s.tls.matches(cfg) || !s.http2.matches(t.HTTP2) {
		return false
	}
	// The pointers and the slices' lengths are the same, but what they lead to may have been edited.
	for i := range s.certificates {
		if !s.certificates[i].matches(&cfg.Certificates[i]) {
			return false
		}
	}
	return (t.Protocols == nil || *t.Protocols == s.protocols) &&
		(cfg == nil || slices.Equal(cfg.NextProtos, s.nextProtos)) &&
		len(t.TLSNextProto) == s.takeOvers &&
		maps.EqualFunc(t.ProxyConnectHeader, s.header, slices.Equal)
}

// A fieldCopy holds the exported fields of a struct. Being a T, it keeps alive what they
// point to, so that no new value can take an old one's address.
type fieldCopy[T any] struct {
	value *T
	// spans are the ranges of bytes that those fields occupy.
	spans []span
}

type span struct{ from, to uintptr }

func copyFields[T any](original *T, except ...string) (c fieldCopy[T]) {
	if original == nil {
		return c
	}
	c.value = new(T)
	for field, value := range reflect.ValueOf(original).Elem().Fields() {
		if !field.IsExported() || slices.Contains(except, field.Name) {
			continue
		}
		reflect.ValueOf(c.value).Elem().FieldByIndex(field.Index).Set(value)
		if last := len(c.spans) - 1; last < 0 || c.spans[last].to != field.Offset {
			c.spans = append(c.spans, span{from: field.Offset})
		}
		c.spans[len(c.spans)-1].to = field.Offset + field.Type.Size()
	}
	return c
}

func (c fieldCopy[T]) matches(other *T) bool {
	if c.value == nil || other == nil {
		return c.value == other
	}
	then, now := memoryOf(c.value), memoryOf(other)
	for _, s := range c.spans {
		if !bytes.Equal(then[s.from:s.to], now[s.from:s.to]) {
			return false
		}
	}
	return true
}

func memoryOf[T any](v *T) []byte { return unsafe.Slice((*byte)(unsafe.Pointer(v)), unsafe.Sizeof(*v)) }
