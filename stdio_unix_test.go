//go:build unix

package mcp_test

// The test binary, run again, is the child. These tests take real time.

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mcp/mcp"
)

func TestMain(m *testing.M) {
	if len(os.Args) == 2 && strings.HasPrefix(os.Args[1], "child=") {
		childMain(os.Args[1][len("child="):])
		syscall.Exit(0) // os.Exit takes a second under the race detector
	}
	os.Setenv("GOMCP_TEST_SECRET", "parent's")
	os.Exit(m.Run())
}

func childMain(role string) {
	die := func(why string) {
		fmt.Fprintln(os.Stderr, why)
		syscall.Exit(3)
	}
	var in io.Reader = os.Stdin
	switch role {
	case "crash":
		die("no configuration")
	case "old":
		first, _ := bufio.NewReaderSize(os.Stdin, 16).ReadString('\n')
		if fmt.Fprint(os.Stderr, "start;"); strings.Contains(first, "server/discover") {
			die("unknown method")
		}
		in = io.MultiReader(strings.NewReader(first), in)
	case "noisy":
		fmt.Print("Server ready\r\n\n")
		fmt.Fprint(os.Stderr, strings.Repeat("log line\n", 30_000))
	case "sleep":
		time.Sleep(5 * time.Second)
		return
	case "host": // starts a launcher, from a thread that then ends, and waits to be killed
		go func() {
			runtime.LockOSThread()
			launcher := mcp.Command("sh", "-c", `trap '' TERM; (echo started; exec sleep 30) >"$0"; true`, os.Getenv("FIFO"))
			conn, _ := launcher.Dial(context.Background())
			fmt.Println("dialed")
			time.AfterFunc(time.Minute, func() { conn.Close() })
		}()
		time.Sleep(time.Minute)
		return
	case "stubborn": // shakes hands, and then neither reads nor stops
		terminated := make(chan os.Signal, 1)
		signal.Notify(terminated, syscall.SIGTERM)
		var m clientMessage
		json.NewDecoder(in).Decode(&m)
		fmt.Println(m.greeting())
		time.AfterFunc(time.Minute, func() { syscall.Exit(1) })
		for range terminated {
			fmt.Fprint(os.Stderr, "terminated")
		}
	}
	s := mcp.NewServer("child", "1", &mcp.ServerOptions{Logger: quiet})
	tool := func(name string, fn func() any) {
		mcp.AddTool(s, mcp.Tool{Name: name}, func(context.Context, none) (any, error) { return fn(), nil })
	}
	tool("pid", func() any { return os.Getpid() })
	tool("env", func() any { return os.Environ() })
	tool("die", func() any { die("out of memory"); return nil })
	tool("desert", func() any { // leaves a process of another group holding the pipes
		heir := exec.Command(os.Args[0], "child=sleep")
		heir.Stdout, heir.Stderr, heir.SysProcAttr = os.Stdout, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
		heir.Start()
		return heir.Process.Pid
	})
	if role == "tidy" {
		s.Lifespan(func(context.Context) (func(context.Context) error, error) {
			return func(context.Context) error { fmt.Fprint(os.Stderr, "stopped"); return nil }, nil
		})
	}
	if role == "old" {
		s.Serve(context.Background(), mcp.LineConn(in, os.Stdout))
	} else {
		s.ServeStdio(context.Background())
	}
}

func childCommand(t *testing.T, role string) *mcp.StdioTransport {
	self, err := os.Executable()
	must(t, err)
	return mcp.Command(self, "child="+role)
}

func TestStandardInputIsTheProgramsAgainAfterServeStdio(t *testing.T) {
	var ends [2]int
	must(t, syscall.Pipe(ends[:])) // unlike os.Pipe it blocks, as an inherited one does
	in, host := os.NewFile(uintptr(ends[0]), "in"), os.NewFile(uintptr(ends[1]), "host")
	defer in.Close()
	defer host.Close()
	replies, out, err := os.Pipe()
	must(t, err)
	defer replies.Close()
	replaceStdio(t, in, out)

	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- newServer(t, "s", nil).ServeStdio(ctx) }()
	fmt.Fprintln(host, requestLine(1, "tools/list", statelessMeta))
	_, err = bufio.NewReader(replies).ReadString('\n')
	must(t, err)
	cancel()
	<-served

	fmt.Fprintln(host, "for the program")
	line, err := bufio.NewReader(in).ReadString('\n')
	must(t, err)
	equal(t, line, "for the program\n")
}

func TestChildMayPrintBannersAndLogsAndOutlivesTheConnectContext(t *testing.T) {
	t.Parallel()
	var copied clientTrail
	for _, stderr := range []io.Writer{nil, &copied} {
		child := childCommand(t, "noisy")
		child.Stderr = stderr
		ctx, cancel := context.WithCancel(t.Context())
		c, err := mcp.Connect(ctx, &clientTap{Transport: child}, &mcp.ClientOptions{Logger: quiet, Reconnect: &mcp.Backoff{}})
		cancel()
		must(t, err)
		pid := call[int](t, c, "pid", nil)
		c.Close()
		clientWantIs(t, syscall.Kill(pid, 0), syscall.ESRCH, true)
	}
	equal(t, copied.count("log line\n"), 30_000)
}

func TestChildThatDiesGivesItsStatusAndLastWordsAndIsRestarted(t *testing.T) {
	t.Parallel()
	_, err := mcp.Connect(t.Context(), childCommand(t, "crash"), nil)
	wantError(t, err, "exit status 3", "no configuration")

	c := wire{}.dial(t, childCommand(t, "noisy"), nil)
	first := call[int](t, c, "pid", nil)
	err = clientTry(t, c, "die")
	clientWantIs(t, err, mcp.ErrInterrupted, true)
	if wantError(t, err, "exit status 3", "log line\nout of memory"); len(err.Error()) > 4<<10 {
		t.Errorf("the error has %d bytes", len(err.Error()))
	}
	if call[int](t, c, "pid", nil) == first {
		t.Error("the same process answers")
	}
}

func TestChildThatDiesOfTheProbeIsStartedOnceMore(t *testing.T) {
	t.Parallel()
	var stderr clientTrail
	child := childCommand(t, "old")
	child.Stderr = &stderr
	c := wire{}.dial(t, child, nil)
	equal(t, c.Server().Revision, mcp.RevisionSession)
	clientWantIs(t, clientTry(t, c, "die"), mcp.ErrInterrupted, true)
	call[int](t, c, "pid", nil)
	c.Close()
	equal(t, []int{stderr.count("start;"), stderr.count("unknown method")}, []int{3, 1})
}

func TestChildsDeathIsNoticedWhileAGrandchildHoldsItsPipes(t *testing.T) {
	t.Parallel()
	c := wire{}.dial(t, childCommand(t, "plain"), &mcp.ClientOptions{Timeout: 4 * time.Second, Reconnect: &mcp.Backoff{}})
	heir := call[int](t, c, "desert", nil)
	wantError(t, clientTry(t, c, "die"), "exit status 3")
	must(t, syscall.Kill(heir, syscall.SIGKILL))
}

func TestChildGetsAMinimalEnvironmentUnlessItInherits(t *testing.T) {
	t.Parallel()
	for _, inherit := range []bool{false, true} {
		child := childCommand(t, "plain")
		child.Env, child.InheritEnv, child.Dir = []string{"HOME=/given"}, inherit, t.TempDir()
		env := call[[]string](t, wire{}.dial(t, child, nil), "env", nil)
		for pair, want := range map[string]bool{"HOME=/given": true, "PATH=" + os.Getenv("PATH"): true, "GOMCP_TEST_SECRET=parent's": inherit, "PWD=" + child.Dir: inherit} {
			if slices.Contains(env, pair) != want {
				t.Errorf("with InheritEnv %v, having %s is %v", inherit, pair, !want)
			}
		}
	}
	equal(t, mcp.Command("server", "--key=secret").String(), "server")
}

func TestCloseEndsALaunchersWholeGroupWhileAWriteIsBlocked(t *testing.T) {
	t.Parallel()
	// Whatever lives on keeps this pipe open.
	fifo := filepath.Join(t.TempDir(), "alive")
	must(t, exec.Command("mkfifo", fifo).Run())
	gone := make(chan error, 1)
	go func() { _, err := os.ReadFile(fifo); gone <- err }()

	var stderr clientTrail
	launcher := mcp.Command("sh", "-c", `"$0" child=stubborn 3>"$1"; true`, childCommand(t, "").Command, fifo)
	launcher.Stderr = &stderr
	c := clientStateless.dial(t, launcher, nil)
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if _, err := mcp.Call[none](ctx, c, "tool", map[string]string{"text": strings.Repeat("x", 256<<10)}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("the call gives %v", err)
	}
	c.Close()
	select {
	case err := <-gone:
		must(t, err)
	case <-time.After(10 * time.Second):
		t.Error("the server outlives Close")
	}
	equal(t, stderr.count("terminated"), 1)
}

func TestLifespansStopWhenTheClientDiesDuringACall(t *testing.T) {
	t.Parallel()
	child := childCommand(t, "tidy")
	cmd := exec.CommandContext(t.Context(), child.Command, child.Args...)
	var stderr strings.Builder
	cmd.Stderr = &stderr
	in, err := cmd.StdinPipe()
	must(t, err)
	out, err := cmd.StdoutPipe()
	must(t, err)
	must(t, cmd.Start())
	io.WriteString(in, helloLine(mcp.RevisionSession)+"\n")
	bufio.NewReader(out).ReadString('\n')
	out.Close()
	io.WriteString(in, requestLine(1, "ping")+"\n")
	in.Close()
	must(t, cmd.Wait())
	equal(t, stderr.String(), "stopped")
}

func TestADeadChildsOutputWaitsForASlowReader(t *testing.T) {
	t.Parallel()
	conn, err := mcp.Command("echo", "{}").Dial(t.Context())
	must(t, err)
	defer conn.Close()
	for err == nil { // a write fails once the child has gone, and takes as long as its pipes linger
		err = conn.Write(t.Context(), []byte("{}"))
	}
	wantError(t, conn.Write(t.Context(), []byte("{}")), "exit status 0")
	line, err := conn.Read(t.Context())
	must(t, err)
	equal(t, string(line), "{}")
}

func TestCommandIsFoundInItsOwnPathFirst(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	for _, name := range []string{"only-here", "echo"} {
		must(t, os.Symlink("/bin/sh", filepath.Join(dir, name)))
	}
	here, err := os.Getwd()
	must(t, err)
	relative, err := filepath.Rel(here, dir)
	must(t, err)
	for _, c := range []struct{ command, path, want string }{
		{"only-here", "/absent:" + dir, "only-here"},
		{"echo", dir + ":/bin", "echo"},
		{"echo", "/absent", "-c echo $0"},
		{"echo", relative, "-c echo $0"},
	} {
		child := mcp.Command(c.command, "-c", "echo $0")
		child.Env = []string{"PATH=/bin", "PATH=" + c.path}
		conn, err := child.Dial(t.Context())
		must(t, err)
		line, err := conn.Read(t.Context())
		must(t, errors.Join(err, conn.Close()))
		equal(t, string(line), c.want)
	}
	_, err = mcp.Command("only-here").Dial(t.Context())
	clientWantIs(t, err, exec.ErrNotFound, true)
}

func TestAGrandchildThatIgnoresSIGTERMEndsWhenTheHostIsKilled(t *testing.T) {
	t.Parallel()
	fifo := filepath.Join(t.TempDir(), "alive")
	must(t, exec.Command("mkfifo", fifo).Run())
	host := exec.CommandContext(t.Context(), childCommand(t, "").Command, "child=host")
	host.Env = append(os.Environ(), "FIFO="+fifo)
	host.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	dialed, err := host.StdoutPipe()
	must(t, err)
	must(t, host.Start())
	alive, err := os.Open(fifo)
	must(t, err)
	defer alive.Close()
	_, err = bufio.NewReader(dialed).ReadString('\n')
	must(t, err)

	must(t, syscall.Kill(-host.Process.Pid, syscall.SIGKILL))
	killed := time.Now()
	wantError(t, host.Wait(), "killed")
	said, err := io.ReadAll(alive)
	must(t, err)
	equal(t, string(said), "started\n")
	if lived := time.Since(killed); lived < 2*time.Second || lived > 20*time.Second {
		t.Errorf("the grandchild lives for %v more, want about 4s", lived)
	}
}

func TestCloseReturnsOnceTheChildHasExitedThoughItsStderrBlocks(t *testing.T) {
	t.Parallel()
	unread, blocked := io.Pipe()
	defer unread.Close()
	child := mcp.Command("sh", "-c", "echo log >&2; echo $$; read line; sleep 0.3")
	child.Stderr = blocked
	conn, err := child.Dial(t.Context())
	must(t, err)
	line, err := conn.Read(t.Context())
	must(t, err)
	var pid int
	must(t, json.Unmarshal(line, &pid))
	must(t, conn.Close())
	clientWantIs(t, syscall.Kill(-pid, 0), syscall.ESRCH, true) // nor is its watcher left
}
