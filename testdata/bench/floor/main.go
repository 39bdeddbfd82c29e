// Command floor is the limit, not an MCP server: on bare bufio or net/http it
// reads a request, finds the id and writes canned bytes. It parses and checks
// nothing, and understands only the driver's own requests.
package main

import (
	"bufio"
	"bytes"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"

	"github.com/mcp/mcp/testdata/bench/contract"
)

const (
	complete    = `{"resultType":"complete",`
	initialized = `{"protocolVersion":"` + contract.Sessions + `","capabilities":{"tools":{}},"serverInfo":{"name":"bench","version":"1"}}`
)

var (
	order = sync.OnceValue(func() []byte {
		r, _ := json.Marshal(contract.SampleOrder().Total())
		return fmt.Appendf(nil, complete+`"content":[{"type":"text","text":%q}],"structuredContent":%s}`, r, r)
	})
	echo = sync.OnceValue(func() []byte {
		return fmt.Appendf(nil, complete+`"content":[{"type":"text","text":%q}]}`, contract.SampleText())
	})
	list = sync.OnceValue(func() []byte {
		var tools []string
		for _, t := range contract.Tools() {
			tools = append(tools, fmt.Sprintf(`{"name":%q,"description":%q,"inputSchema":%s}`, t.Name, t.Description, t.Schema))
		}
		return fmt.Appendf(nil, complete+`"ttlMs":0,"cacheScope":"public","tools":[%s]}`, strings.Join(tools, ","))
	})
)

// reply appends the reply to req, or nothing if req is a notification.
func reply(out, req []byte) []byte {
	const prefix = `{"jsonrpc":"2.0","id":`
	rest, ok := bytes.CutPrefix(req, []byte(prefix))
	if !ok {
		return out
	}
	id, rest, _ := bytes.Cut(rest, []byte(","))
	is := func(s string) bool { return bytes.HasPrefix(rest, []byte(s)) }

	out = append(append(append(out, prefix...), id...), `,"result":`...)
	switch {
	case is(`"method":"tools/call","params":{"name":"add"`):
		a, _ := strconv.Atoi(string(id))
		sum := int64(a + contract.Addend)
		out = strconv.AppendInt(append(out, complete+`"content":[{"type":"text","text":"{\"sum\":`...), sum, 10)
		out = strconv.AppendInt(append(out, `}"}],"structuredContent":{"sum":`...), sum, 10)
		out = append(out, "}}"...)
	case is(`"method":"tools/call","params":{"name":"order"`):
		out = append(out, order()...)
	case is(`"method":"tools/call","params":{"name":"echo"`):
		out = append(out, echo()...)
	case is(`"method":"tools/list"`):
		out = append(out, list()...)
	default:
		out = append(out, initialized...)
	}
	return append(out, "}\n"...)
}

func stdio() error {
	in := bufio.NewReaderSize(os.Stdin, 2<<20)
	var out []byte
	for {
		line, err := in.ReadSlice('\n')
		if err == io.EOF {
			return nil
		} else if err != nil {
			return err
		}
		if out = reply(out, line); in.Buffered() == 0 && len(out) > 0 {
			if _, err := os.Stdout.Write(out); err != nil {
				return err
			}
			out = out[:0]
		}
	}
}

type buffers struct {
	in  bytes.Buffer
	out []byte
}

var (
	pool     = sync.Pool{New: func() any { return new(buffers) }}
	sessions sync.Map // the least a session costs: its id
)

func serve(w http.ResponseWriter, r *http.Request) {
	b := pool.Get().(*buffers)
	defer pool.Put(b)
	b.in.Reset()
	if _, err := b.in.ReadFrom(r.Body); err != nil {
		return
	}
	if b.out = reply(b.out[:0], b.in.Bytes()); len(b.out) == 0 {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	h := w.Header()
	if r.Header["Mcp-Protocol-Version"] == nil { // only initialize lacks it
		id := rand.Text()
		sessions.Store(id, nil)
		h["Mcp-Session-Id"] = []string{id}
	}
	h["Content-Type"] = []string{"application/json"}
	h["Content-Length"] = []string{strconv.Itoa(len(b.out))}
	w.Write(b.out)
}

func main() {
	contract.Main(stdio, func() http.Handler { return http.HandlerFunc(serve) })
}
