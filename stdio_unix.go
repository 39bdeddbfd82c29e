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

func setProcessGroup(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} }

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
// is a pipe or a socket of its own. A blocking read holds a thread, which adds
// a switch of threads to every call, and cannot be interrupted.
func polledStdin() (in *os.File, restore func()) {
	in, restore = os.Stdin, func() {}
	info, err := in.Stat()
	if err != nil || info.Mode()&(os.ModeNamedPipe|os.ModeSocket) == 0 || in.SetReadDeadline(time.Time{}) == nil {
		return in, restore
	}
	for _, out := range []*os.File{os.Stdout, os.Stderr} {
		if other, err := out.Stat(); err == nil && os.SameFile(info, other) {
			return in, restore // its writes would stop blocking too
		}
	}
	stdin := int(in.Fd())
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd, err := syscall.Dup(stdin)
	if err != nil {
		return in, restore
	}
	syscall.CloseOnExec(fd)
	_ = syscall.SetNonblock(fd, true) // else the copy blocks, and still works
	return os.NewFile(uintptr(fd), in.Name()), func() { _ = syscall.SetNonblock(stdin, false) }
}
