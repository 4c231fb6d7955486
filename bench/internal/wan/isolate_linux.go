package wan

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"syscall"
)

const isolatedVar = "BERTH_WAN_ISOLATED"

// Isolated reports whether this process is the one that [Isolate] started.
func Isolated() bool { return os.Getenv(isolatedVar) != "" && os.Getpid() == 1 }

// Isolate runs the program again in private network, mount and process namespaces,
// and returns its exit code. There, Isolate returns what run does. However the
// program ends, the kernel removes all that it made.
//
//	func TestMain(m *testing.M) { os.Exit(wan.Isolate(m.Run)) }
func Isolate(run func() int) int {
	var err error
	if !Isolated() {
		err = runAgain()
	} else if err = furnish(); err == nil {
		return run()
	}
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && !Isolated() {
		return max(exit.ExitCode(), 1)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "wan:", err)
		return 1
	}
	return 0
}

func runAgain() error {
	again := exec.Command("/proc/self/exe", os.Args[1:]...)
	again.Env = append(os.Environ(), isolatedVar+"=1", "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	again.Stdout, again.Stderr = os.Stdout, os.Stderr
	again.SysProcAttr = &syscall.SysProcAttr{
		Cloneflags: syscall.CLONE_NEWNET | syscall.CLONE_NEWNS | syscall.CLONE_NEWPID,
		Pdeathsig:  syscall.SIGKILL,
	}
	if os.Geteuid() != 0 {
		again.SysProcAttr.Cloneflags |= syscall.CLONE_NEWUSER
		again.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		again.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	runtime.LockOSThread() // Pdeathsig follows the thread
	defer runtime.UnlockOSThread()
	if err := again.Start(); err != nil {
		return fmt.Errorf("making namespaces needs root or unprivileged user namespaces: %w", err)
	}
	return again.Wait()
}

// furnish starts loopback, and hides the names that "ip netns" keeps in /run from
// the machine.
func furnish() error {
	if err := syscall.Mount("", "/", "", syscall.MS_REC|syscall.MS_PRIVATE, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	if err := syscall.Mount("tmpfs", "/run", "tmpfs", 0, ""); err != nil {
		return os.NewSyscallError("mount", err)
	}
	return ip("link set lo up")
}

func ip(commands ...string) error {
	cmd := exec.Command("ip", "-batch", "-")
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("ip, from iproute2, failed on %q: %w: %s", commands, err, out)
	}
	return nil
}
