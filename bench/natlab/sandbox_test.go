//go:build natlab && linux

package natlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/berth/berth/bench/internal/wan"
)

// These hold the paths of the p2p example and of a libp2p host.
const exampleVar, libp2pVar = "BERTH_NATLAB_P2P", "BERTH_NATLAB_LIBP2P"

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

// buildAndRun builds those before the tests lose the machine's network.
func buildAndRun(m *testing.M) int {
	if wan.Isolated() {
		return wan.Isolate(m.Run)
	}
	dir, err := os.MkdirTemp("", "natlab")
	if err != nil {
		fmt.Fprintln(os.Stderr, "natlab:", err)
		return 1
	}
	defer os.RemoveAll(dir)
	for variable, source := range map[string]string{exampleVar: "examples/p2p", libp2pVar: "libp2ppool/internal/labnode"} {
		program := filepath.Join(dir, filepath.Base(source))
		if out, err := exec.Command("go", "build", "-C", "../../loop/"+source, "-o", program).CombinedOutput(); err != nil {
			fmt.Fprintf(os.Stderr, "natlab: building %s: %v\n%s", source, err, out)
			return 1
		}
		os.Setenv(variable, program)
	}
	return wan.Isolate(m.Run)
}
