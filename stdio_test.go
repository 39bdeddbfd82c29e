package mcp_test

import (
	"bufio"
	"context"
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

// replaceStdio makes two files standard input and output until the test ends.
func replaceStdio(t *testing.T, in, out *os.File) {
	stdin, stdout := os.Stdin, os.Stdout
	t.Cleanup(func() { os.Stdin, os.Stdout = stdin, stdout })
	os.Stdin, os.Stdout = in, out
}

func TestStandardOutputCarriesMessagesAndNoneOfTheServersLogs(t *testing.T) {
	inPath, outPath := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	must(t, os.WriteFile(inPath, []byte("not JSON\n"+requestLine(1, "tools/call", `"name":"a.b"`, statelessMeta)), 0o600))
	in, err := os.Open(inPath)
	must(t, err)
	out, err := os.Create(outPath)
	must(t, err)
	var logged syncLog
	replaceStdio(t, in, out)
	defer log.SetOutput(log.Writer())
	log.SetOutput(&logged) // where the default logger writes

	s := mcp.NewServer("shop", "1.0.0", nil)
	addTool(t, s, "a.b", func(context.Context) (none, error) { panic("oops") })
	must(t, s.ServeStdio(t.Context()))

	hasAll(t, logged.String(), "tool=a.b", "message refused", "handler panicked")
	written, err := os.ReadFile(outPath)
	must(t, err)
	var codes []int
	for line := range strings.Lines(string(written)) {
		var reply struct{ Error mcp.Error }
		must(t, json.Unmarshal([]byte(line), &reply))
		codes = append(codes, reply.Error.Code)
	}
	equal(t, codes, []int{-32700, mcp.CodeInternalError})
}

func TestALongLineCostsTwiceItsSizeAndLeavesNothingBehind(t *testing.T) {
	for _, size := range []int{1 << 20, 16 << 20} {
		conn := mcp.LineConn(strings.NewReader(strings.Repeat("x", size)+"\n"), nil)
		var before, after runtime.MemStats
		runtime.GC()
		runtime.GC() // the second empties the pools
		runtime.ReadMemStats(&before)
		line, err := conn.Read(t.Context())
		must(t, err)
		equal(t, len(line), size)
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&after)
		allocated := int(after.TotalAlloc - before.TotalAlloc)
		kept := int(after.HeapAlloc) - int(before.HeapAlloc)
		if allocated > size*5/2 || kept > size/2 {
			t.Errorf("a line of %d bytes allocates %d and keeps %d", size, allocated, kept)
		}
		runtime.KeepAlive(conn)
	}
}

func TestACallOnStandardInputHoldsUpNoOther(t *testing.T) {
	in, requests, err := os.Pipe()
	must(t, err)
	replies, out, err := os.Pipe()
	must(t, err)
	replaceStdio(t, in, out)

	s, started := newServer(t, "s", nil), make(chan chan string)
	addTool(t, s, "wait", func(context.Context) (string, error) {
		result := make(chan string)
		started <- result
		return <-result, nil
	})
	addTool(t, s, "exit", func(context.Context) (none, error) {
		runtime.Goexit()
		return none{}, nil
	})
	addTool(t, s, "quick", says("at once"))
	served := make(chan error)
	go func() { served <- s.ServeStdio(t.Context()) }()

	sc := mcp.LineConn(replies, requests)
	send := func(id int, tool string) {
		must(t, sc.Write(t.Context(), []byte(requestLine(id, "tools/call", `"name":"`+tool+`"`, statelessMeta))))
	}
	expect := func(fragment string) {
		reply, err := sc.Read(t.Context())
		must(t, err)
		hasAll(t, string(reply), fragment)
	}
	for range 20 {
		send(1, "wait")
		result := <-started
		send(2, "quick")
		expect("at once")
		result <- "at last"
		expect("at last")
		send(3, "exit")
		expect("internal error")
	}

	// The reader answers a row of calls itself. Whatever follows one, its reply goes out.
	call := func(id int, tool string) string {
		return requestLine(id, "tools/call", `"name":"`+tool+`"`, statelessMeta) + "\n"
	}
	write := func(text string) {
		_, err := requests.WriteString(text)
		must(t, err)
	}
	for range 20 {
		write(call(1, "quick") + call(2, "wait") + call(3, "quick"))
		result := <-started
		expect("at once")
		expect("at once")
		result <- "at last"
		expect("at last")

		write(call(1, "quick") + `{"jsonrpc":"2.0","method":"notifications/initialized"}` + "\n")
		expect("at once")
		write(call(1, "quick") + "\n" + call(2, "quick")[:10])
		expect("at once")
		write(call(2, "quick")[10:])
		expect("at once")

		write(call(1, "exit") + call(2, "wait"))
		result = <-started
		expect("internal error")
		result <- "at last"
		expect("at last")
	}
	must(t, requests.Close())
	must(t, <-served)
	must(t, replies.Close())
}

func TestAReplyDoesNotWaitWhileTheNextRequestWaitsForRoom(t *testing.T) {
	in, requests, err := os.Pipe()
	must(t, err)
	replies, out, err := os.Pipe()
	must(t, err)
	defer replies.Close()
	replaceStdio(t, in, out)

	// There is room for two requests, of which one may be a listener.
	s := newServer(t, "s", &mcp.ServerOptions{Limits: mcp.Limits{MemoryBytes: 16 << 10}})
	addTool(t, s, "quick", says("at once"))
	listen := requestLine(1, "subscriptions/listen", `"notifications":{"toolsListChanged":true}`, statelessMeta)
	other := startScript(t, s, "")
	other.expect(listen, "acknowledged")
	ctx, cancel := context.WithCancel(t.Context())
	served := make(chan error)
	go func() { served <- s.ServeStdio(ctx) }()
	defer func() {
		cancel()
		<-served
		requests.Close()
	}()

	_, err = requests.WriteString(requestLine(2, "tools/call", `"name":"quick"`, statelessMeta) + "\n" + listen + "\n")
	must(t, err)
	lines := bufio.NewScanner(replies)
	lines.Scan()
	hasAll(t, lines.Text(), "at once")

	// Had the reply waited, the listener would have been refused by now.
	other.write(cancelLine(1))
	lines.Scan()
	hasAll(t, lines.Text(), "acknowledged")
}
