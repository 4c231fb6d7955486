package http1

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// Validate refuses what [http.Request.Write] would silently drop or alter. Its
// errors end as net/http's do, since libraries match those texts.
func Validate(req *http.Request) error {
	switch {
	case req.URL == nil:
		return errors.New("httppool: nil Request.URL")
	case req.Header == nil:
		return errors.New("httppool: nil Request.Header")
	case !isHTTP(req.URL):
		return fmt.Errorf("httppool: unsupported protocol scheme %q", req.URL.Scheme)
	case req.Method != "" && !isToken(req.Method):
		return fmt.Errorf("httppool: invalid method %q", req.Method)
	case req.URL.Host == "":
		return errors.New("http: no Host in request URL")
	}
	if err := validateFields("header", req.Header); err != nil {
		return err
	}
	return validateFields("trailer", req.Trailer)
}

func isHTTP(u *url.URL) bool { return u.Scheme == "http" || u.Scheme == "https" }

func validateFields(section string, fields http.Header) error {
	for name, values := range fields {
		if !isToken(name) {
			return fmt.Errorf("httppool: invalid %s field name %q", section, name)
		}
		for _, value := range values {
			if !valueBytes.hasAll(value) {
				// The value may be a secret.
				return fmt.Errorf("httppool: a control character makes an invalid %s field value for %q", section, name)
			}
		}
	}
	return nil
}

// A byteSet says which bytes it has.
type byteSet [256]bool

const alphanumerics = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

var (
	digitBytes = setOf(alphanumerics[:10])
	tokenBytes = setOf(alphanumerics + "-!#$%&'*+.^_`|~")
	// hostBytes are those of a host and port that need no translation.
	hostBytes  = setOf(alphanumerics + "-._:[]")
	queryBytes = noControlsBut("")
	valueBytes = noControlsBut("\t")
)

func setOf(members string) *byteSet {
	set := new(byteSet)
	for _, b := range []byte(members) {
		set[b] = true
	}
	return set
}

func noControlsBut(allowed string) *byteSet {
	const del = 0x7f
	set := setOf(allowed)
	for b := int(' '); b < len(set); b++ {
		set[b] = b != del
	}
	return set
}

func (set *byteSet) hasAll(s string) bool {
	for i := range len(s) {
		if !set[s[i]] {
			return false
		}
	}
	return true
}

func isToken(s string) bool { return s != "" && tokenBytes.hasAll(s) }

// Lists reports whether a comma-separated field holds token.
func Lists(h http.Header, field, token string) bool {
	for _, value := range h[field] {
		for item := range strings.SplitSeq(value, ",") {
			if strings.EqualFold(strings.TrimSpace(item), token) {
				return true
			}
		}
	}
	return false
}

// IsUpgrade reports whether h asks for, or agrees to, a change of protocol.
func IsUpgrade(h http.Header) bool {
	return Lists(h, "Connection", "upgrade") && h.Get("Upgrade") != ""
}
