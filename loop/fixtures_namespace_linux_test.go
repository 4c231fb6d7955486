package loop_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/berth/berth/loop/internal/looptest"
)

// inNamespace runs body in a process with a network and mounts of its own. That
// network has only loopback, so nothing that body sends can leave it.
func inNamespace(t *testing.T, env []string, body func()) {
	const insideVariable = "BERTH_TEST_IN_NAMESPACE"
	if os.Getenv(insideVariable) != "" {
		check(t, syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""))
		runIP(t, "link set lo up")
		body()
		return
	}
	child := exec.CommandContext(t.Context(), "/proc/self/exe", "-test.v", "-test.timeout=1m", "-test.run=^"+t.Name()+"$")
	child.Env = append(append(os.Environ(), env...),
		insideVariable+"=1", "GORACE=atexit_sleep_ms=0", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	child.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags:  syscall.CLONE_NEWUSER | syscall.CLONE_NEWNET | syscall.CLONE_NEWNS,
		UidMappings: []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}},
		GidMappings: []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}},
	}
	// A pipe would need a goroutine, whose end would upset the tests that count them.
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	check(t, err)
	defer output.Close()
	child.Stdout, child.Stderr = output, output
	if err := child.Start(); err != nil {
		lacking(t, "no user namespaces: "+err.Error())
	}
	// The child starts while no other test runs, for the reason that inChild gives. Then it runs beside them.
	t.Parallel()
	err = child.Wait()
	out := looptest.Must(os.ReadFile(output.Name()))
	switch {
	case strings.Contains(string(out), "--- SKIP"):
		lacking(t, string(out))
	case err != nil || !strings.Contains(string(out), "--- PASS: "+t.Name()):
		t.Fatalf("child process: %v\n%s", err, out)
	}
}

// runIP changes the network of inNamespace.
func runIP(t *testing.T, commands ...string) {
	t.Helper()
	if _, err := exec.LookPath("ip"); err != nil {
		lacking(t, "iproute2 is not installed")
	}
	for _, command := range commands {
		if out, err := exec.Command("ip", strings.Fields(command)...).CombinedOutput(); err != nil {
			t.Fatalf("ip %s: %v: %s", command, err, out)
		}
	}
}

// setKernel changes a network setting of inNamespace.
func setKernel(t *testing.T, setting, value string) {
	t.Helper()
	check(t, os.WriteFile("/proc/sys/net/"+setting, []byte(value), 0))
}

// coverFile gives a file other contents, as seen from inNamespace.
func coverFile(t *testing.T, path, text string) {
	t.Helper()
	cover := filepath.Join(t.TempDir(), "cover")
	check(t, os.WriteFile(cover, []byte(text), 0o644))
	check(t, syscall.Mount(cover, path, "", syscall.MS_BIND, ""))
}
