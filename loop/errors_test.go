package loop_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/berth/berth/loop"
)

func TestNoErrorShowsThePasswordInAPeersName(t *testing.T) {
	t.Parallel()
	const peer = "redis://ann:swordfish@db:6379"
	s, cfg := echoServer(t), capped(1)
	r := start(t, cfg, s.forAll(), withLink(func(link *loop.Link) { link.Peer += "/1" }))
	cfg.Peers = map[string]loop.PeerConfig{peer: {Min: -1}}
	_, dialErr := r.DialContext(t.Context(), "tcp", peer)
	errs := []error{
		dialErr,
		r.Reconfigure(t.Context(), cfg),
		r.SetPeer(t.Context(), peer, loop.PeerConfig{Min: -1}),
		r.Resume(t.Context(), peer+strings.Repeat("/", 2000)),
		r.fails(peer, nil),
	}
	path := filepath.Join(t.TempDir(), "berth.toml")
	for _, form := range []string{"[peers.%q]\nmin = -1", "[peers.%[1]q]\n[peers.%[1]q]", "[peers.%s]", "[%q]", "%q = 1", "peers.%q = 1", "peers.a.addrs = %q"} {
		check(t, os.WriteFile(path, fmt.Appendf(nil, form, peer), 0o600))
		_, err := loop.LoadConfig(path)
		errs = append(errs, err)
	}
	for _, err := range errs {
		if wantText(t, err, "@db:6379"); strings.Contains(err.Error(), "swordfish") {
			t.Error(err)
		}
	}
}
