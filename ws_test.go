package mcp

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func wsEcho(c *wsConn) {
	defer c.Close()
	for {
		message, err := c.Read(context.Background())
		if err != nil || c.Write(context.Background(), message) != nil {
			return
		}
	}
}

func wsEchoHandler(w http.ResponseWriter, r *http.Request) {
	if c, err := wsAccept(w, r, Limits{MessageBytes: 6 << 20}.withDefaults()); err == nil {
		wsEcho(c)
	}
}

// wsDialServer connects with a context that ends once the handshake is over.
func wsDialServer(t testing.TB, server *httptest.Server) *wsConn {
	t.Cleanup(server.Close)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	req, _ := http.NewRequestWithContext(ctx, "GET", server.URL, nil)
	c, err := wsDial(req, server.Client().Do, Limits{}.withDefaults())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { c.Close() })
	return c
}

func wsRoundTrip(t testing.TB, c *wsConn, message []byte) {
	if err := c.Write(t.Context(), message); err != nil {
		t.Fatal(err)
	}
	if got, err := c.Read(t.Context()); !bytes.Equal(got, message) {
		t.Fatalf("got %.20q, %v", got, err)
	}
}

func TestWSOverSockets(t *testing.T) {
	t.Parallel()
	for _, start := range []func(*httptest.Server){(*httptest.Server).Start, (*httptest.Server).StartTLS} {
		server := httptest.NewUnstartedServer(http.HandlerFunc(wsEchoHandler))
		server.EnableHTTP2 = true
		start(server)
		if config := server.TLS; config != nil {
			config.NextProtos = append(config.NextProtos, "http/1.1")
		}
		c := wsDialServer(t, server)
		wsRoundTrip(t, c, []byte("é"))
		wsRoundTrip(t, c, bytes.Repeat([]byte("abcde"), 1<<20))
		c.Write(t.Context(), make([]byte, 7<<20))
		if _, err := c.Read(t.Context()); !errors.Is(err, errTooLarge) || !strings.Contains(err.Error(), "6291456") {
			t.Errorf("past the peer's limit: %v", err)
		}
		if err := c.Write(t.Context(), nil); !errors.Is(err, errTooLarge) {
			t.Errorf("a later write: %v", err)
		}
	}
}

const wsHandshake = "GET / HTTP/1.1\r\nHost: x\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n" +
	"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\nSec-WebSocket-Extensions: permessage-deflate\r\n"

func TestWSAcceptSaysWhyItRefuses(t *testing.T) {
	for _, c := range [][3]string{
		{"HTTP/1.1", "HTTP/2.0", "505 WebSocket handshake: it needs HTTP/1.1"},
		{"GET", "POST", "405 WebSocket handshake: the method"},
		{", Upgrade", "", `426 WebSocket handshake: "Connection`},
		{": WebSocket", ": h2c", `426 WebSocket handshake: "Connection`},
		{": 13", ": 8", "426 WebSocket handshake: Sec-WebSocket-Version"},
		{"ZQ==", "", "400 WebSocket handshake: Sec-WebSocket-Key"},
		{"", "", "500 WebSocket handshake: cannot take over"},
	} {
		req, _ := http.ReadRequest(bufio.NewReader(strings.NewReader(strings.Replace(wsHandshake, c[0], c[1], 1) + "\r\n")))
		w := httptest.NewRecorder()
		if _, err := wsAccept(w, req, Limits{}.withDefaults()); err == nil || !strings.HasPrefix(fmt.Sprint(w.Code, " ", w.Body), c[2]) {
			t.Errorf("got %d %s, want %s", w.Code, w.Body, c[2])
		}
	}
}

// A wsHijacker hands over a connection with a deadline, and bytes already read from it.
type wsHijacker struct {
	http.ResponseWriter
	conn net.Conn
	in   *bufio.Reader
}

func (h wsHijacker) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return h.conn, bufio.NewReadWriter(h.in, nil), h.conn.SetDeadline(time.Now().Add(time.Second))
}

func TestWSAcceptTakesOverTheConnection(t *testing.T) {
	for offer, want := range map[string]string{"": "", "chat": "", "chat, mcp": "mcp"} {
		synctest.Test(t, func(t *testing.T) {
			near, far := net.Pipe()
			defer near.Close()
			early := strings.Repeat("x", 2000)
			in := bufio.NewReader(strings.NewReader(wsHandshake + "Sec-WebSocket-Protocol: " + offer + "\r\n\r\n" + string(wsRaw(0x81, early, true))))
			req, _ := http.ReadRequest(in)
			go wsEchoHandler(wsHijacker{httptest.NewRecorder(), far, in}, req)
			resp, err := http.ReadResponse(bufio.NewReader(near), req)
			if err != nil || resp.StatusCode != 101 || resp.Header.Get("Sec-WebSocket-Accept") != "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=" ||
				resp.Header.Get("Sec-WebSocket-Protocol") != want || resp.Header.Get("Sec-WebSocket-Extensions") != "" {
				t.Fatalf("offering %q: %v, %v", offer, resp, err)
			}
			c := newWSConn(near, near, true, Limits{}.withDefaults())
			defer c.Close()
			if got, err := c.Read(t.Context()); string(got) != early {
				t.Fatalf("got %.20q, %v", got, err)
			}
			time.Sleep(31 * time.Second)
			wsRoundTrip(t, c, []byte("after every deadline"))
		})
	}
}

func TestWSDialChecksTheAnswer(t *testing.T) {
	for want, spoil := range map[string]func(*http.Response){
		"<nil>":             func(*http.Response) {},
		"answered 200 OK":   func(r *http.Response) { r.StatusCode, r.Status = 200, "200 OK" },
		"did not switch":    func(r *http.Response) { r.Header.Del("Upgrade") },
		"does not fit":      func(r *http.Response) { r.Header.Set("Sec-WebSocket-Accept", "x") },
		`"chat"`:            func(r *http.Response) { r.Header.Set("Sec-WebSocket-Protocol", "chat") },
		"extension":         func(r *http.Response) { r.Header.Set("Sec-WebSocket-Extensions", "x") },
		"cannot be written": func(r *http.Response) { r.Body = http.NoBody },
	} {
		req := httptest.NewRequest("GET", "/", nil)
		req.Header.Set("Authorization", "Bearer x")
		c, err := wsDial(req, func(req *http.Request) (*http.Response, error) {
			if req.Header.Get("Authorization") == "" || req.Header.Get("Sec-WebSocket-Protocol") != "mcp" {
				t.Errorf("sent %v", req.Header)
			}
			resp := &http.Response{StatusCode: 101, Header: req.Header.Clone(), Body: &wsScript{Reader: http.NoBody}}
			resp.Header.Set("Sec-WebSocket-Accept", wsAcceptKey(req.Header.Get("Sec-WebSocket-Key")))
			spoil(resp)
			return resp, nil
		}, Limits{}.withDefaults())
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, want %s", err, want)
		} else if err == nil {
			c.Close()
		}
	}
}

// wsBubble runs test on a server's connection and the raw other end of its pipe.
func wsBubble(t *testing.T, test func(t *testing.T, c *wsConn, peer net.Conn)) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		c := newWSConn(near, near, false, Limits{}.withDefaults())
		defer c.Close()
		test(t, c, far)
	})
}

func TestWSCloseIsPromptWithAWillingPeer(t *testing.T) {
	wsBubble(t, func(t *testing.T, c *wsConn, peer net.Conn) {
		go wsEcho(newWSConn(peer, peer, true, c.limits))
		wsRoundTrip(t, c, []byte("a"))
		start := time.Now()
		c.Close()
		if _, err := c.Read(t.Context()); err != io.EOF || time.Since(start) != 0 || c.Write(t.Context(), nil) != net.ErrClosed {
			t.Errorf("%v after %v", err, time.Since(start))
		}
	})
}

func TestWSCloseUnblocksEverything(t *testing.T) {
	wsBubble(t, func(t *testing.T, c *wsConn, _ net.Conn) {
		start := time.Now()
		var wg sync.WaitGroup
		wg.Go(func() { c.Read(t.Context()) })
		for range 3 {
			wg.Go(func() {
				if c.Write(t.Context(), []byte("a")) == nil {
					t.Error("wrote to nobody")
				}
			})
		}
		synctest.Wait()
		wg.Go(func() { c.Close() })
		c.Close()
		if wg.Wait(); time.Since(start) != wsCloseTimeout {
			t.Errorf("took %v", time.Since(start))
		}
	})
}

func TestWSFindsADeadPeer(t *testing.T) {
	wsBubble(t, func(t *testing.T, c *wsConn, peer net.Conn) {
		start := time.Now()
		go io.Copy(io.Discard, peer) // as the kernel would
		go func() {
			for c.Write(t.Context(), []byte("short writes prove nothing")) == nil {
				time.Sleep(300 * time.Millisecond)
			}
		}()
		if _, err := c.Read(t.Context()); !strings.Contains(err.Error(), "Limits.KeepAlive") || time.Since(start) != 3*c.limits.KeepAlive {
			t.Errorf("%v after %v", err, time.Since(start))
		}
		time.Sleep(time.Second)
	})
}

func TestWSKeepsALivePeer(t *testing.T) {
	for name, behave := range map[string]func(*wsConn, net.Conn){
		"idle": func(c *wsConn, peer net.Conn) {
			client := newWSConn(peer, peer, true, c.limits)
			go wsEcho(client)
			time.Sleep(time.Hour)
			client.Write(context.Background(), []byte("alive"))
		},
		"sending slowly": func(_ *wsConn, peer net.Conn) {
			for _, b := range wsRaw(0x81, "alive", true) {
				time.Sleep(25 * time.Second)
				peer.Write([]byte{b})
			}
		},
		"receiving slowly": func(c *wsConn, peer net.Conn) {
			go c.Write(context.Background(), make([]byte, 10*ioChunk))
			for range 10 {
				time.Sleep(25 * time.Second)
				io.CopyN(io.Discard, peer, ioChunk)
			}
			peer.Write(wsRaw(0x81, "alive", true))
		},
		"pinging while a write is blocked": func(c *wsConn, peer net.Conn) {
			go c.Write(context.Background(), []byte("blocked"))
			peer.Write(bytes.Repeat(wsRaw(0x89, "ping", true), 5000))
			c.mu.Lock()
			if len(c.control) > 5000 {
				t.Errorf("%d bytes of pongs wait", len(c.control))
			}
			c.mu.Unlock()
			peer.Write(wsRaw(0x81, "alive", true))
		},
	} {
		wsBubble(t, func(t *testing.T, c *wsConn, peer net.Conn) {
			go behave(c, peer)
			if got, err := c.Read(t.Context()); string(got) != "alive" {
				t.Errorf("%s: %q, %v", name, got, err)
			}
		})
	}
}

func BenchmarkWSEcho(b *testing.B) {
	c := wsDialServer(b, httptest.NewServer(http.HandlerFunc(wsEchoHandler)))
	for _, size := range []int{100, 5 << 20} {
		message := bytes.Repeat([]byte("x"), size)
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(size))
			for b.Loop() {
				wsRoundTrip(b, c, message)
			}
		})
	}
}
