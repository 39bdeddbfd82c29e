package main

// This file is a replica's process. It serves on a socket that it inherits, until
// its standard input ends.

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcp/mcp"
)

type replicaConfig struct {
	Name        string // one letter
	Keys        [][]byte
	Sessionless bool
}

const questions, progressSteps = 3, 5

// An interview is what the tool of that name returns.
type interview struct {
	Trail   string   // the replica that ran each round
	Answers []string // to each question
}

type progressArgs struct {
	Receipts string // a file that the caller makes a byte longer for each report
}

func serveReplica(encoded string) {
	var cfg replicaConfig
	check(json.Unmarshal([]byte(encoded), &cfg))
	s := mcp.NewServer(cfg.Name, "1", &mcp.ServerOptions{StateKeys: cfg.Keys, Logger: slog.New(slog.DiscardHandler)})
	check(mcp.AddTool(s, mcp.Tool{Name: "name"}, func(context.Context, struct{}) (string, error) { return cfg.Name, nil }))
	check(mcp.AddTool(s, mcp.Tool{Name: "progress"}, reportInStep))
	check(mcp.AddTool(s, mcp.Tool{Name: "interview"}, func(ctx context.Context, _ struct{}) (result interview, err error) {
		for i := range questions {
			key := strconv.Itoa(i)
			asker, err := mcp.Remember(ctx, key, func() (string, error) { return cfg.Name, nil })
			if err != nil {
				return result, err
			}
			result.Trail += asker
			answer, err := mcp.Elicit[form](ctx, key, result.Trail)
			if err != nil {
				return result, err
			}
			result.Answers = append(result.Answers, answer.Text)
		}
		result.Trail += cfg.Name
		return result, nil
	}))

	var conns atomic.Int64
	web := &http.Server{Handler: s.HTTPHandler(&mcp.HTTPOptions{Sessionless: cfg.Sessionless}), ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateNew {
			conns.Add(1)
		} else if state == http.StateClosed || state == http.StateHijacked {
			conns.Add(-1)
		}
	}}
	socket := os.NewFile(3, "socket")
	l := must(net.FileListener(socket))
	check(socket.Close())
	go func() {
		must(io.Copy(io.Discard, os.Stdin))
		check(l.Close())
	}()
	fmt.Println("ready")
	_ = web.Serve(l) // until l is closed
	// Traffic must have left before Shutdown, which answers new requests with 503.
	eventually(2*time.Second, func() bool { return conns.Load() == 0 })
	limit, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	check(s.Shutdown(limit))
}

type form struct {
	Text string `json:"text"`
}

// heldBack is how long a report of progress may take to reach the caller.
const heldBack = 2 * time.Second

// reportInStep goes on only once the caller has had each report.
func reportInStep(ctx context.Context, in progressArgs) (string, error) {
	for step := range int64(progressSteps) {
		mcp.ReportProgress(ctx, float64(step+1), progressSteps, time.Now().Format(time.RFC3339Nano))
		if !eventually(heldBack, func() bool { return must(os.Stat(in.Receipts)).Size() > step }) {
			return "", fmt.Errorf("report %d was held back", step+1)
		}
	}
	return "done", nil
}

// hops reports whether each round of a trail ran elsewhere than the one before.
func hops(trail string) bool {
	return !strings.Contains(trail, "AA") && !strings.Contains(trail, "BB") && !strings.Contains(trail, "CC")
}
