//go:build unix

package mcp

// This file is what stdio does in the way of Unix: it reaches all of a child's
// descendants through its process group, outlives SIGPIPE, and polls standard input.

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"
)

// prepareChild gives the child a process group of its own.
func prepareChild(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return nil
}

// watcherScript waits for its input to end, and then ends its own process group
// at the pace of child.stop.
const watcherScript = `trap '' HUP INT TERM; read line; command -p sleep 2; kill -s TERM 0; command -p sleep 2; kill -s KILL 0`

// watchGroup puts a shell in the child's group, on a pipe that only this process
// holds, so that the group ends however this process does. Linux's Pdeathsig
// would miss a launcher's children, and fire when the starting thread ends.
func watchGroup(child *os.Process) (dismiss func()) {
	watcher := exec.Command("/bin/sh", "-c", watcherScript, "mcp-watcher")
	watcher.Env = []string{}
	watcher.Dir = "/"
	watcher.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: child.Pid}
	_, err := watcher.StdinPipe() // Wait closes it
	if err == nil {
		err = watcher.Start()
	}
	if err != nil {
		return func() {} // there is no shell, or no child any more
	}
	return func() {
		_ = watcher.Process.Kill() // it may have died with its group
		_ = watcher.Wait()
	}
}

// signalGroup terminates or kills the group that p leads.
func signalGroup(p *os.Process, kill bool) {
	sig := syscall.SIGTERM
	if kill {
		sig = syscall.SIGKILL
	}
	_ = syscall.Kill(-p.Pid, sig) // the group may be empty by now
}

// surviveBrokenPipes makes writing to a client that has gone an error. On
// standard output and standard error it would otherwise end the program.
func surviveBrokenPipes() (restore func()) {
	broken := make(chan os.Signal, 1)
	signal.Notify(broken, syscall.SIGPIPE)
	return func() { signal.Stop(broken) }
}

// polledStdin returns standard input in a form that the runtime can poll, if it
// is a pipe or a socket of its own. A blocking read is cheaper but cannot be
// interrupted, so it would take input from the program after ServeStdio returns.
func polledStdin() (in *os.File, restore func()) {
	unchanged := func() {}
	info, err := os.Stdin.Stat()
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 {
		return os.Stdin, unchanged
	}
	if err := os.Stdin.SetReadDeadline(time.Time{}); err == nil {
		return os.Stdin, unchanged // it is polled already
	}
	for _, out := range []*os.File{os.Stdout, os.Stderr} {
		if other, err := out.Stat(); err == nil && os.SameFile(info, other) {
			return os.Stdin, unchanged // its writes would stop blocking too
		}
	}

	// The lock keeps a child that starts now from inheriting the copy.
	stdin := int(os.Stdin.Fd())
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Dup(stdin)
	if err != nil {
		return os.Stdin, unchanged
	}
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true) // else the copy blocks, and still works
	return os.NewFile(uintptr(fd), os.Stdin.Name()), func() { _ = syscall.SetNonblock(stdin, false) }
}
