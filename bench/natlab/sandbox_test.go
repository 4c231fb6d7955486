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

// exampleVar holds the path of the p2p example.
const exampleVar = "BERTH_NATLAB_P2P"

func TestMain(m *testing.M) { os.Exit(buildAndRun(m)) }

// buildAndRun builds the example before the tests lose the machine's network.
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
	example := filepath.Join(dir, "p2p")
	if out, err := exec.Command("go", "build", "-o", example, "../../loop/examples/p2p").CombinedOutput(); err != nil {
		fmt.Fprintf(os.Stderr, "natlab: building the example: %v\n%s", err, out)
		return 1
	}
	os.Setenv(exampleVar, example)
	return wan.Isolate(m.Run)
}
