//go:build darwin || freebsd || netbsd || openbsd

package netpoll_test

var backends = []backend{{"kqueue", openNative}}
