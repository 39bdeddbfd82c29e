package main

// This file starts and stops three replicas and the nginx before them.

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"text/template"

	"github.com/mcp/mcp"
)

const names = "ABC"

// A cluster's exported fields fill in nginx.conf.
type cluster struct {
	Affinity  bool
	HTTP10    bool // nginx's default towards a server, under which its buffering delays events
	Buffering bool // nginx ignores the server's request not to buffer
	Address   string
	Replicas  []string

	sessionless bool
	nginx       *exec.Cmd
	replicas    map[byte]*replica
}

type replica struct {
	socket *os.File // outlives a process, so that a restart refuses no connection
	cmd    *exec.Cmd
	input  io.Closer
}

// command returns a child that cannot outlive this process.
func command(name string, args ...string) *exec.Cmd {
	cmd := exec.Command(name, args...)
	cmd.Stderr, cmd.SysProcAttr = os.Stderr, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func listen() *net.TCPListener {
	return must(net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)}))
}

func start(c cluster, keys ...[]byte) *cluster {
	c.replicas = map[byte]*replica{}
	for _, name := range []byte(names) {
		l := listen()
		c.Replicas, c.replicas[name] = append(c.Replicas, l.Addr().String()), &replica{socket: must(l.File())}
		check(l.Close())
		c.restart(name, keys...)
	}
	l := listen()
	c.Address = l.Addr().String()
	dir := must(os.MkdirTemp("", "nginx"))
	conf := must(os.Create(filepath.Join(dir, "nginx.conf")))
	check(must(template.ParseFiles(os.Args[1])).Execute(conf, c))
	check(conf.Close())
	check(l.Close())
	c.nginx = command("nginx", "-p", dir, "-c", conf.Name(), "-e", "error.log")
	check(c.nginx.Start())
	// nginx writes this file once the port is its own.
	up := eventually(patience, func() bool { _, err := os.Stat(filepath.Join(dir, "nginx.pid")); return err == nil })
	require(up, "nginx did not start")
	return &c
}

// restart starts a process on a replica's socket, and then ends the one before.
func (c *cluster) restart(name byte, keys ...[]byte) {
	r := c.replicas[name]
	old := *r
	r.cmd = command(must(os.Executable()), "replica", string(must(json.Marshal(replicaConfig{string(name), keys, c.sessionless}))))
	r.cmd.ExtraFiles, r.input = []*os.File{r.socket}, must(r.cmd.StdinPipe())
	output := must(r.cmd.StdoutPipe())
	check(r.cmd.Start())
	must(bufio.NewReader(output).ReadString('\n'))
	if old.cmd != nil {
		check(old.input.Close())
		check(old.cmd.Wait())
	}
}

// kill ends a replica without a word to it or to nginx.
func (c *cluster) kill(name byte) {
	r := c.replicas[name]
	delete(c.replicas, name)
	check(r.socket.Close())
	check(r.cmd.Process.Kill())
	_ = r.cmd.Wait() // it reports the signal
}

func (c *cluster) stop() {
	check(c.nginx.Process.Signal(syscall.SIGTERM))
	check(c.nginx.Wait())
	for name := range c.replicas {
		c.kill(name)
	}
}

// A user is a client of the cluster.
type user struct {
	revision, transport string
	token               string
	// asked, if set, is called with the trail so far before each answer.
	asked func(trail string)
}

func (c *cluster) connect(u user) (*mcp.Client, error) {
	path := map[string]string{mcp.TransportWebSocket: "/ws", mcp.TransportSSE: "/sse"}[u.transport]
	t := &mcp.HTTPTransport{URL: "http://" + c.Address + "/mcp" + path, Transport: u.transport, Header: http.Header{"Authorization": {"Bearer " + u.token}}}
	return mcp.Connect(ctx, t, &mcp.ClientOptions{
		Revision: u.revision, Timeout: patience, Logger: slog.New(slog.DiscardHandler),
		Elicit: func(_ context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
			if u.asked != nil {
				u.asked(p.Message)
			}
			return &mcp.ElicitResult{Action: "accept", Content: must(json.Marshal(form{u.token + p.Message}))}, nil
		},
	})
}

// interview makes a call with three rounds of questions, requires that it has
// the user's answers, and returns its trail.
func (u user) interview(client *mcp.Client) (string, error) {
	result, err := mcp.Call[interview](ctx, client, "interview", nil)
	if err != nil {
		return "", err
	}
	require(len(result.Trail) == questions+1 && len(result.Answers) == questions, "rounds are missing from %+v", result)
	for i, answer := range result.Answers {
		require(answer == u.token+result.Trail[:i+1], "user %q got %+v", u.token, result)
	}
	return result.Trail, nil
}
