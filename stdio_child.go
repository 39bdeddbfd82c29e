package mcp

// This file runs a server as a child process: it finds the program and its
// environment, starts it, and ends it with all that it has started.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// A StdioTransport runs a server as a child process, anew for each connection.
// Its fields must not change once it is in use.
//
// Closing the connection closes the child's input, waits two seconds, and then
// terminates and finally kills its process group. It returns when the child has
// exited, or with an error if it may not be killed. If the child dies, the error
// has its exit status and the end of its standard error.
//
// On Unix, macOS included, the group is ended in the same way if this process
// dies first, even of SIGKILL: a /bin/sh waits in the group to do so. On Windows,
// and where there is no /bin/sh, the child then only sees its input end.
type StdioTransport struct {
	// Command is looked up in the PATH that Env sets, if any, and then as by
	// exec.Command. No shell reads it or Args. On Windows a batch file, such as
	// npx.cmd, needs cmd.exe, and its arguments are quoted so that they stay text.
	Command string
	Args    []string
	Dir     string
	// Env holds "NAME=value" pairs, added to a base of the variables that
	// programs need in order to run, such as PATH, HOME, TMPDIR and LANG.
	Env []string
	// InheritEnv makes the base this process's whole environment, secrets included.
	InheritEnv bool
	// Stderr, if set, gets a copy of the child's standard error.
	Stderr io.Writer
}

// Command returns the transport that runs a program with the given arguments.
func Command(name string, args ...string) *StdioTransport {
	return &StdioTransport{Command: name, Args: args}
}

// String returns the command without its arguments, which may be secret.
func (t *StdioTransport) String() string { return t.Command }

const (
	// childGrace is how long a child has to exit after each request that it do so.
	childGrace = 2 * time.Second
	// childLinger is how long the pipes of a dead child may stay quiet and open.
	childLinger = 250 * time.Millisecond
)

// Dial starts the child.
func (t *StdioTransport) Dial(context.Context) (Conn, error) {
	cmd, err := t.command()
	if err != nil {
		return nil, err
	}

	// These pipes, unlike exec's, stay open after Wait, and do not delay it.
	childIn, in, inErr := os.Pipe()
	out, childOut, outErr := os.Pipe()
	log, childLog, logErr := os.Pipe()
	defer closeFiles(childIn, childOut, childLog)
	cmd.Stdin = childIn
	cmd.Stdout = childOut
	cmd.Stderr = childLog
	err = cmp.Or(inErr, outErr, logErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		closeFiles(in, out, log)
		return nil, err
	}

	c := &child{
		name:   t.Command,
		cmd:    cmd,
		in:     in,
		out:    out,
		stderr: stderrTail{copy: t.Stderr},
		exited: make(chan struct{}),
	}
	c.open, c.cancel = context.WithCancel(context.Background())
	go c.reap(log, watchGroup(cmd.Process))
	return childConn{newLineConn(c, c), c}, nil
}

// closeFiles closes those of the files that are not nil.
func closeFiles(files ...*os.File) {
	for _, f := range files {
		f.Close()
	}
}

// A childConn is the messages of a child.
type childConn struct {
	*lineConn
	child *child
}

func (c childConn) Read(ctx context.Context) ([]byte, error) {
	line, err := c.lineConn.Read(ctx)
	_, skipped := errorAs[*outline](err)
	if err != nil && !skipped {
		err = c.child.explain(errors.New("it closed its standard output"))
	}
	return line, err
}

func (c childConn) Close() error { return c.child.stop() }

// A child is a process, and the bytes of its standard input and output.
type child struct {
	name    string
	cmd     *exec.Cmd
	in, out *os.File
	stderr  stderrTail
	waiting atomic.Bool     // a Read is in progress
	exited  chan struct{}   // closed when the child is reaped and its group killed
	open    context.Context // ends at stop
	cancel  context.CancelFunc
}

// reap drains the child's standard error until it has exited, and then kills its
// group. Neither a process that holds a pipe nor a Stderr that blocks delays it for long.
func (c *child) reap(log *os.File, dismissWatcher func()) {
	drained := make(chan struct{})
	go func() {
		defer close(drained)
		_, _ = io.Copy(&c.stderr, log) // it ends when the pipe does
	}()
	_ = c.cmd.Wait() // the status is in ProcessState
	awaitFor(childLinger, drained)
	signalGroup(c.cmd.Process, true)
	log.Close()
	awaitFor(childLinger, drained)
	dismissWatcher()
	close(c.exited)

	// What has left the group may hold the output, and keep its end from being
	// seen. So that is closed once its reader has spent childLinger in waiting.
	const steps = 5
	for waited := 0; waited < steps; {
		if !sleep(c.open, childLinger/steps) {
			return
		}
		if c.waiting.Load() {
			waited++
		}
	}
	c.out.Close()
}

func (c *child) Read(p []byte) (int, error) {
	c.waiting.Store(true)
	defer c.waiting.Store(false)
	return c.out.Read(p)
}

func (c *child) Write(p []byte) (int, error) {
	n, err := c.in.Write(p)
	if err != nil {
		sleep(c.open, childLinger) // lets Read deliver the child's last words first
		err = c.explain(err)
	}
	return n, err
}

// explain returns the error for a pipe that has failed.
func (c *child) explain(cause error) error {
	if awaitFor(2*childLinger, c.exited) {
		cause = errors.New(c.cmd.ProcessState.String())
	}
	return fmt.Errorf("%s ended: %w; standard error: %s", c.name, cause, cmp.Or(c.stderr.String(), "none"))
}

// stop ends the child, by ever harder means.
func (c *child) stop() error {
	defer c.out.Close()
	defer c.cancel()
	c.in.Close()
	if awaitFor(childGrace, c.exited) {
		return nil
	}
	signalGroup(c.cmd.Process, false)
	if awaitFor(childGrace, c.exited) {
		return nil
	}

	// Kill the child by itself, since it may have left its group; reap sees to
	// the rest. One that has become another user's could be waited for in vain.
	err := c.cmd.Process.Kill()
	if errors.Is(err, os.ErrPermission) && !awaitFor(childGrace, c.exited) {
		return fmt.Errorf("%s is still running: %w", c.name, err)
	}
	<-c.exited
	return nil
}

// A stderrTail drains a child's standard error and keeps the end.
type stderrTail struct {
	copy io.Writer

	mu   sync.Mutex
	tail []byte
}

func (s *stderrTail) Write(p []byte) (int, error) {
	const keep = 2 << 10
	s.mu.Lock()
	s.tail = append(s.tail, p[max(0, len(p)-keep):]...)
	s.tail = s.tail[max(0, len(s.tail)-keep):]
	s.mu.Unlock()
	if s.copy != nil {
		_, _ = s.copy.Write(p) // the draining must go on
	}
	return len(p), nil
}

func (s *stderrTail) String() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return string(bytes.TrimSpace(bytes.ToValidUTF8(s.tail, nil)))
}

// childEnv is the base of a child's environment, on Unix and on Windows.
const childEnv = "HOME LANG LC_ALL LOGNAME PATH SHELL TERM TMPDIR TZ USER " +
	"APPDATA COMSPEC HOMEDRIVE HOMEPATH LOCALAPPDATA PATHEXT PROCESSOR_ARCHITECTURE PROGRAMFILES " +
	"SYSTEMDRIVE SYSTEMROOT TEMP TMP USERNAME USERPROFILE WINDIR"

// command returns the child, not yet started.
func (t *StdioTransport) command() (*exec.Cmd, error) {
	ownPath := ""
	for i, pair := range t.Env {
		_, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, fmt.Errorf("StdioTransport.Env[%d] is not of the form NAME=value", i)
		}
		if envName(pair) == "PATH" {
			ownPath = value
		}
	}
	// For a child in a group of its own, os would blame the program for this.
	if _, err := os.Stat(t.Dir); err != nil && t.Dir != "" {
		return nil, fmt.Errorf("StdioTransport.Dir: %w", err)
	}

	cmd := exec.Command(findProgram(t.Command, ownPath), t.Args...)
	cmd.Args[0] = t.Command
	cmd.Dir = t.Dir
	env := cmd.Environ()
	if !t.InheritEnv {
		base := strings.Fields(childEnv)
		env = slices.DeleteFunc(env, func(pair string) bool { return !slices.Contains(base, envName(pair)) })
	}
	cmd.Env = append(orEmpty(env), t.Env...)
	return cmd, prepareChild(cmd)
}

// envName returns the name in "NAME=value", in capitals where case does not count.
func envName(pair string) string {
	name, _, _ := strings.Cut(pair, "=")
	if runtime.GOOS == "windows" {
		return strings.ToUpper(name)
	}
	return name
}

// findProgram returns the program's path in a list of directories, or else its
// name. Like os/exec, it runs nothing from a relative directory.
func findProgram(name, directories string) string {
	if filepath.Base(name) != name {
		return name
	}
	for _, dir := range filepath.SplitList(directories) {
		found, err := exec.LookPath(filepath.Join(dir, name))
		if err == nil && filepath.IsAbs(dir) {
			return found
		}
	}
	return name
}

// batchCommandLine returns the command line on which cmd.exe runs a batch file,
// or "" for any other program. os/exec does not quote for cmd.exe, which would
// take & | < > ^ and % in an argument for its own syntax.
func batchCommandLine(program string, args []string) (string, error) {
	name := strings.ToLower(strings.TrimRight(program, ". ")) // as Windows reads it
	if !strings.HasSuffix(name, ".cmd") && !strings.HasSuffix(name, ".bat") {
		return "", nil
	}
	var words []string
	for _, word := range append([]string{program}, args...) {
		if strings.ContainsAny(word, "\r\n\x00") {
			return "", errors.New(program + ": a batch file cannot be given a line break or a NUL")
		}
		words = append(words, quoteForBatch(word))
	}
	// /d skips AutoRun, /e:on allows substrings, /v:off makes ! plain, and /s
	// strips the outer quotes and no others.
	return `cmd.exe /d /e:on /v:off /s /c "` + strings.Join(words, " ") + `"`, nil
}

// quoteForBatch makes a word stay text through cmd.exe, through the batch file's
// %*, and through the program that it starts.
func quoteForBatch(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_.:@/+"
	if word != "" && strings.Trim(word, plain) == "" {
		return word
	}

	// A quote is doubled, since cmd.exe would take \" for the end of the quoting.
	// The program halves the backslashes that come before a quote.
	parts := strings.Split(word, `"`)
	for i, part := range parts {
		parts[i] += part[len(strings.TrimRight(part, `\`)):]
	}
	quoted := `"` + strings.Join(parts, `""`) + `"`

	// Nothing escapes % within quotes. An empty substring of %cd% after it keeps
	// it from starting the name of a variable.
	return strings.ReplaceAll(quoted, "%", "%%cd:~,%")
}
