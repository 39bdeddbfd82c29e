//go:build unix

package mcp

// This file is what stdio does in the way of Unix: it reaches all of a child's
// descendants through its process group, and outlives SIGPIPE.

import (
	"os"
	"os/exec"
	"os/signal"
	"syscall"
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
