//go:build !unix

package mcp

// This file does without what stdio_unix.go uses: process groups, signals and polling.

import (
	"os"
	"os/exec"
	"strconv"
)

// watchGroup does nothing: Windows's job objects cannot be set up without unsafe.
func watchGroup(*os.Process) (dismiss func()) { return func() {} }

// signalGroup has taskkill end a living child's tree, and then kills the child
// itself. It cannot find the descendants of a child that has already exited.
func signalGroup(p *os.Process, kill bool) {
	if kill {
		_ = p.Kill() // it may have exited
	} else {
		_ = exec.Command("taskkill", "/T", "/F", "/PID", strconv.Itoa(p.Pid)).Run() // the kill follows
	}
}

func surviveBrokenPipes() (restore func()) { return func() {} }

func polledStdin() (in *os.File, restore func()) { return os.Stdin, func() {} }
