package httppool_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/berth/berth/loop"
)

func TestErrorTypesAgree(t *testing.T) {
	t.Parallel()
	compare(t, []scenario{
		{"a refused connect", "error; dial *os.SyscallError true", func(r *rig) {
			_, err := r.get("https://" + refusingAddr(r))
			op := errors.Unwrap(err).(*net.OpError)
			r.note("%s %T %v", op.Op, op.Err, errors.Is(err, syscall.ECONNREFUSED))
		}},
		{"a failed look-up", "error; dial *net.DNSError", func(r *rig) {
			_, err := r.get("https://a.test")
			op := errors.Unwrap(err).(*net.OpError)
			r.note("%s %T", op.Op, op.Err)
		}},
		{"a proxy that is down", "error; proxyconnect dial", func(r *rig) {
			r.proxy = &url.URL{Scheme: "http", Host: refusingAddr(r)}
			_, err := r.get("https://a.test")
			op := errors.Unwrap(err).(*net.OpError)
			r.note("%s %s", op.Op, op.Err.(*net.OpError).Op)
		}},
		{"a bad certificate", "error; *tls.CertificateVerificationError", func(r *rig) {
			r.configure(func(s *http.Transport) { s.TLSClientConfig = nil })
			_, err := r.get(r.serve(hello))
			r.note("%T", errors.Unwrap(err))
		}},
	}, secure)
}

func TestARefusedConnectStillNamesItsPeer(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	url := "http://" + refusingAddr(r)
	_, err := r.get(url)
	if failure, ok := errors.AsType[*loop.CheckoutError](err); !ok || !strings.HasPrefix(failure.Peer, url) {
		t.Error(err)
	}
}

func TestATimeoutSaysWhatWasWaitedFor(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{plain, h2} {
		r := newRig(t, protocol, 1)
		url := r.serve(func(w http.ResponseWriter, req *http.Request) {
			if req.URL.RawQuery == "open" {
				flush(w, "part")
			}
			<-req.Context().Done()
		})
		impatient := &http.Client{Transport: r.client.Transport, Timeout: 15 * time.Millisecond}
		holder, other := r.start(plainGet(r, url+"?open")), r.serve(hello)
		for range 20 {
			_, err := impatient.Get(other)
			// On a busy machine the time can be up before the request begins.
			neverBegan := strings.HasPrefix(errors.Unwrap(err).Error(), context.DeadlineExceeded.Error())
			if !os.IsTimeout(err) || !strings.Contains(err.Error(), "berth: checkout of") && !neverBegan {
				t.Fatal(err)
			}
		}
		holder.Body.Close()

		ctx, cancel := context.WithTimeout(t.Context(), time.Second/2)
		defer cancel()
		_, err := r.client.Do(plainGet(r, url).WithContext(ctx))
		r.noteTimeout(err, "awaiting response headers")
		r.note("%v", errors.Is(err, context.DeadlineExceeded))
		r.expect("timeout true; true")
	}
}

func TestOneBadTryFailsOneRequestAtMost(t *testing.T) {
	t.Parallel()
	const requests = 10
	for fault, want := range map[string]int32{"an alert": 0, "a proxy's 503": 0, "a bad certificate": 1} {
		t.Run(fault, func(t *testing.T) {
			r := newRig(t, secure, 1)
			var tries, failures atomic.Int32
			strikes := func(kind string) bool {
				if kind != fault || tries.Add(1) > 1 {
					return false
				}
				r.until("all requests wait", func() bool { return r.stats().Waiting == requests })
				return true
			}
			cfg, _ := testTLS()
			server := "https://" + r.listen(&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
				if strikes("an alert") {
					return nil, errOwn
				}
				return cfg, nil
			}}, func(w *wire) { w.answerAll(ok("")) })
			r.proxy = &url.URL{Scheme: "http", Host: r.listen(nil, func(w *wire) {
				if w.header(); strikes("a proxy's 503") {
					w.say("HTTP/1.1 503 Busy\r\n\r\n")
					return
				}
				w.say("HTTP/1.1 200 OK\r\n\r\n")
				splice(w, server)
			})}
			r.configure(func(s *http.Transport) {
				s.TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error {
					if strikes("a bad certificate") {
						return errOwn
					}
					return nil
				}
			})
			var callers sync.WaitGroup
			for range requests {
				callers.Go(func() {
					if _, err := r.get(server); err != nil {
						failures.Add(1)
					}
				})
			}
			if callers.Wait(); failures.Load() != want {
				t.Errorf("%d requests failed, want %d", failures.Load(), want)
			}
		})
	}
}

func TestARequestThatIsCancelledBeforeItIsWrittenIsNotSent(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{plain, h2} {
		r := newRig(t, protocol, 1)
		url := r.serve(func(_ http.ResponseWriter, req *http.Request) { r.note("%s", req.URL.Path) }, limitStreams(2))
		for range 3 {
			req, cancel := cancellable(plainGet(r, url+"/cancelled"))
			r.do(traced(req, &httptrace.ClientTrace{GotConn: func(httptrace.GotConnInfo) { cancel() }}))
		}
		r.get(url + "/wanted")
		r.noteConnections()
		r.expect("error; error; error; /wanted; 200; connections 1")
	}
}

func TestSOCKSSendsNoEmptyUserName(t *testing.T) {
	t.Parallel()
	r := newRig(t, plain, 1)
	r.useSOCKS(url.UserPassword("", "secret"), "")
	_, err := r.get("http://a.test")
	r.note("%v", strings.Contains(err.Error(), "user name in its URL is empty"))
	r.expect("error; true")
}

func TestAFailedHandshakeKeepsItsType(t *testing.T) {
	t.Parallel()
	for want, fail := range map[string]func(r *rig) (target string){
		"*tls.CertificateVerificationError": func(r *rig) string {
			r.useTLS(&tls.Config{})
			return r.serve(hello)
		},
		"remote error: tls: internal error": func(r *rig) string {
			return "https://" + r.listen(&tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
				return nil, errOwn
			}}, func(w *wire) { w.answerAll(ok("")) })
		},
		errOwn.Error(): func(r *rig) string {
			r.useTLS(&tls.Config{InsecureSkipVerify: true, VerifyConnection: func(tls.ConnectionState) error { return errOwn }})
			return r.serve(hello)
		},
	} {
		r := newRig(t, secure, 1)
		_, err := r.get(fail(r))
		if cause := errors.Unwrap(err); fmt.Sprintf("%T", cause) != want && cause.Error() != want {
			t.Errorf("got %T %[1]v, want %s", cause, want)
		}
	}
}

func TestAFailedLookUpOrConnectIsTraced(t *testing.T) {
	t.Parallel()
	run := func(r *rig, target string) {
		r.do(traced(plainGet(r, target), &httptrace.ClientTrace{
			DNSStart:    func(i httptrace.DNSStartInfo) { r.note("look up %s", i.Host) },
			DNSDone:     func(i httptrace.DNSDoneInfo) { r.note("%T", i.Err) },
			ConnectDone: func(_, _ string, err error) { r.note("refused %v", errors.Is(err, syscall.ECONNREFUSED)) },
		}))
	}
	for _, r := range []*rig{newStandardRig(t, plain), newRig(t, plain, 1)} {
		run(r, "http://a.test")
		run(r, "http://"+refusingAddr(r))
		r.expect("look up a.test; *net.DNSError; error; refused true; error")
	}
}
