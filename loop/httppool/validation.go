package httppool

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
)

// validate refuses what [http.Request.Write] would silently drop or alter.
func validate(req *http.Request) error {
	switch {
	case req.URL == nil:
		return errors.New("httppool: nil Request.URL")
	case req.Header == nil:
		return errors.New("httppool: nil Request.Header")
	case req.URL.Scheme != "http" && req.URL.Scheme != "https":
		return fmt.Errorf("httppool: unsupported protocol scheme %q", req.URL.Scheme)
	case req.Method != "" && !isToken(req.Method):
		return fmt.Errorf("httppool: invalid method %q", req.Method)
	case req.URL.Host == "":
		return errors.New("httppool: no Host in request URL")
	}
	if err := validateFields("header", req.Header); err != nil {
		return err
	}
	return validateFields("trailer", req.Trailer)
}

func validateFields(section string, fields http.Header) error {
	for name, values := range fields {
		if !isToken(name) {
			return fmt.Errorf("httppool: invalid %s field name %q", section, name)
		}
		for _, value := range values {
			if strings.ContainsFunc(value, isControl) {
				// The value may be a secret.
				return fmt.Errorf("httppool: invalid %s field value for %q: it holds a control character", section, name)
			}
		}
	}
	return nil
}

func isControl(r rune) bool { return r < ' ' && r != '\t' || r == 0x7f }

func isToken(s string) bool {
	for i := range len(s) {
		switch c := s[i]; {
		case 'a' <= c && c <= 'z', 'A' <= c && c <= 'Z', '0' <= c && c <= '9':
		case strings.IndexByte("-!#$%&'*+.^_`|~", c) < 0:
			return false
		}
	}
	return s != ""
}

// lists reports whether a comma-separated field holds token.
func lists(h http.Header, field, token string) bool {
	for _, value := range h[field] {
		for item := range strings.SplitSeq(value, ",") {
			if strings.EqualFold(strings.TrimSpace(item), token) {
				return true
			}
		}
	}
	return false
}

func isUpgrade(h http.Header) bool {
	return lists(h, "Connection", "upgrade") && h.Get("Upgrade") != ""
}
