//go:build natlab && linux

package natlab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"
)

// exampleVar holds the path of the p2p example, and is set only in the sandbox.
const exampleVar = "BERTH_NATLAB_P2P"

// TestMain runs the tests again in private network, mount and process namespaces.
// They cannot touch the machine's network, and however they end, the kernel
// removes all that they made.
func TestMain(m *testing.M) {
	var err error
	if os.Getenv(exampleVar) == "" || os.Getpid() != 1 {
		err = runInSandbox()
	} else if err = privateRunDir(); err == nil {
		os.Exit(m.Run())
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "natlab:", err)
		os.Exit(1)
	}
}

func runInSandbox() error {
	os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin")
	for _, tool := range []string{"ip", "nft"} {
		if _, err := exec.LookPath(tool); err != nil {
			return fmt.Errorf("install iproute2 and nftables: %w", err)
		}
	}
	dir, err := os.MkdirTemp("", "natlab")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	example := filepath.Join(dir, "p2p")
	if out, err := exec.Command("go", "build", "-o", example, "../../loop/examples/p2p").CombinedOutput(); err != nil {
		return fmt.Errorf("building the example: %w\n%s", err, out)
	}

	tests := exec.Command("/proc/self/exe", os.Args[1:]...)
	tests.Env = append(os.Environ(), exampleVar+"="+example)
	tests.Stdout, tests.Stderr, tests.SysProcAttr = os.Stdout, os.Stderr, sandbox()
	runtime.LockOSThread() // Pdeathsig follows the thread
	if err := tests.Start(); err != nil {
		return fmt.Errorf("making namespaces needs root or unprivileged user namespaces: %w", err)
	}
	return tests.Wait()
}

func sandbox() *syscall.SysProcAttr {
	attr := &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		attr.Cloneflags |= syscall.CLONE_NEWUSER
		attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return attr
}

// privateRunDir hides the names that "ip netns" keeps in /run from the machine.
func privateRunDir() error {
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	return os.NewSyscallError("mount", syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""))
}
