package mcp_test

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

func TestStandardOutputCarriesMessagesAndNoneOfTheServersLogs(t *testing.T) {
	inPath, outPath := filepath.Join(t.TempDir(), "in"), filepath.Join(t.TempDir(), "out")
	must(t, os.WriteFile(inPath, []byte("not JSON\n"+requestLine(1, "tools/call", `"name":"a.b"`, statelessMeta)), 0o600))
	in, err := os.Open(inPath)
	must(t, err)
	out, err := os.Create(outPath)
	must(t, err)
	var logged syncLog
	defer func(in, out *os.File) { os.Stdin, os.Stdout = in, out }(os.Stdin, os.Stdout)
	defer log.SetOutput(log.Writer())
	os.Stdin, os.Stdout = in, out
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
