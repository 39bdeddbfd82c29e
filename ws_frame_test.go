package mcp

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"
)

// wsRaw encodes a frame without the code under test.
func wsRaw(first byte, payload string, masked bool) []byte {
	frame := []byte{first, byte(len(payload))}
	if len(payload) > 65535 {
		frame = binary.BigEndian.AppendUint64([]byte{first, 127}, uint64(len(payload)))
	} else if len(payload) > 125 {
		frame = binary.BigEndian.AppendUint16([]byte{first, 126}, uint16(len(payload)))
	}
	if !masked {
		return append(frame, payload...)
	}
	key := []byte{0x37, 0xfa, 0x21, 0x3d}
	frame[1] |= 0x80
	frame = append(frame, key...)
	for i := range len(payload) {
		frame = append(frame, payload[i]^key[i%4])
	}
	return frame
}

// wsDecode is the inverse of wsRaw. It gives each frame's first byte and its
// payload, of a close frame only the code.
func wsDecode(t *testing.T, wire []byte, masked bool) (frames []string) {
	for len(wire) > 0 {
		first, size, rest, key := wire[0], int(wire[1]&0x7f), wire[2:], make([]byte, 4)
		if size == 126 {
			size, rest = int(binary.BigEndian.Uint16(rest)), rest[2:]
		} else if size == 127 {
			size, rest = int(binary.BigEndian.Uint64(rest)), rest[8:]
		}
		if masked != (wire[1] >= 0x80) || first >= 0x88 && size > 125 {
			t.Fatalf("illegal frame %.20x", wire)
		} else if masked {
			key, rest = rest[:4], rest[4:]
		}
		frame := []byte{first}
		for i, c := range rest[:size] {
			frame = append(frame, c^key[i%4])
		}
		if first == 0x88 {
			frame = frame[:min(3, len(frame))]
		}
		frames, wire = append(frames, string(frame)), rest[size:]
	}
	return frames
}

// A wsScript is a peer that has said all that it will, and records the replies.
type wsScript struct {
	io.Reader
	writes [][]byte
}

func (s *wsScript) Close() error { return nil }
func (s *wsScript) Write(p []byte) (int, error) {
	s.writes = append(s.writes, bytes.Clone(p))
	return len(p), nil
}

// wsPlay reads src to the first error, and returns also what was sent back.
func wsPlay(t *testing.T, src io.Reader, client bool, limit int) (messages, replies []string, err error) {
	peer := &wsScript{Reader: src}
	c := newWSConn(peer, peer, client, Limits{MessageBytes: limit}.withDefaults())
	for err == nil {
		var message []byte
		if message, err = c.Read(t.Context()); err == nil {
			messages = append(messages, string(message))
		}
	}
	c.Close()
	return messages, wsDecode(t, slices.Concat(peer.writes...), client), err
}

func wsCloseFrame(code uint16) string { return "\x88" + string(wsClosePayload(code, "")) }

func TestWSFrames(t *testing.T) {
	const limit = 1 << 17
	x := func(n int) string { return strings.Repeat("x", n) }
	type list = []string
	type row struct {
		frames   list // each a first byte and a payload; a normal close follows
		messages list
		pongs    list
		code     uint16
	}
	rows := map[string]row{
		"5.2 lengths":             {frames: list{"\x81", "\x81" + x(125), "\x81" + x(126), "\x81" + x(65535), "\x81" + x(65536)}, messages: list{"", x(125), x(126), x(65535), x(65536)}, code: 1000},
		"5.4 fragments":           {frames: list{"\x01a", "\x00", "\x89p", "\x00b", "\x8aq", "\x80c", "\x01", "\x80"}, messages: list{"abc", ""}, pongs: list{"\x8ap"}, code: 1000},
		"5.4 stray continuation":  {frames: list{"\x81a", "\x80b"}, messages: list{"a"}, code: 1002},
		"5.4 interleaved":         {frames: list{"\x01", "\x81b"}, code: 1002},
		"5.4 close in fragments":  {frames: list{"\x01a"}, code: 1000},
		"5.5 pings":               {frames: list{"\x89", "\x89\xff", "\x89" + x(125)}, pongs: list{"\x8a", "\x8a\xff", "\x8a" + x(125)}, code: 1000},
		"5.5 long ping":           {frames: list{"\x89" + x(126)}, code: 1002},
		"5.5 fragmented ping":     {frames: list{"\x09a", "\x80b"}, code: 1002},
		"5.5.1 half a code":       {frames: list{"\x88\x03"}, code: 1002},
		"5.5.1 long close":        {frames: list{wsCloseFrame(1000) + x(124)}, code: 1002},
		"5.5.1 nothing after":     {frames: list{wsCloseFrame(1001) + x(123), "\x89", "\x81a"}, code: 1001},
		"5.6 binary":              {frames: list{"\x82a"}, code: 1003},
		"7.4.1 at the limit":      {frames: list{"\x01" + x(limit-1), "\x80x"}, messages: list{x(limit)}, code: 1000},
		"7.4.1 past the limit":    {frames: list{"\x81" + x(limit+1)}, code: 1009},
		"7.4.1 fragments past it": {frames: list{"\x01" + x(limit), "\x80x"}, code: 1009},
		"8.1 split character":     {frames: list{"\x01\xf0\x9f", "\x00\x98", "\x80\x80"}, messages: list{"😀"}, code: 1000},
		"8.1 cut character":       {frames: list{"\x01a", "\x80\xf0\x9f"}, code: 1007},
		"8.1 surrogate":           {frames: list{"\x81\xed\xa0\x80"}, code: 1007},
		"8.1 overlong":            {frames: list{"\x81\xc0\xaf"}, code: 1007},
		"8.1 close reason":        {frames: list{wsCloseFrame(1000) + "\xff"}, code: 1007},
	}
	for _, first := range []byte("\xc1\xa1\x91\xc9\x83\x84\x85\x86\x87\x8b\x8c\x8d\x8e\x8f") {
		rows[fmt.Sprintf("5.2 reserved %x", first)] = row{frames: list{string([]byte{first})}, code: 1002}
	}
	for _, code := range []uint16{1002, 1003, 1007, 1008, 1009, 1011, 1014, 3000, 4999} {
		rows[fmt.Sprint("7.4 code ", code)] = row{frames: list{wsCloseFrame(code)}, code: code}
	}
	for _, code := range []uint16{0, 999, 1004, 1005, 1006, 1015, 2999, 5000} {
		rows[fmt.Sprint("7.4 illegal code ", code)] = row{frames: list{wsCloseFrame(code)}, code: 1002}
	}
	for name, row := range rows {
		for _, client := range []bool{false, true} {
			var wire []byte
			for _, frame := range append(row.frames, wsCloseFrame(1000)) {
				wire = append(wire, wsRaw(frame[0], frame[1:], !client)...)
			}
			messages, replies, err := wsPlay(t, bytes.NewReader(wire), client, limit)
			ok := strings.Contains(err.Error(), fmt.Sprint("code ", row.code))
			if row.code <= 1001 {
				ok = err == io.EOF
			} else if row.code == 1009 {
				ok = errors.Is(err, errTooLarge)
			}
			if !ok || !slices.Equal(messages, row.messages) || !slices.Equal(replies, append(row.pongs, wsCloseFrame(row.code))) {
				t.Errorf("%s, client %v: read %.20q, sent %.20q, %v", name, client, messages, replies, err)
			}
		}
	}
}

func TestWSHeadersAndEndings(t *testing.T) {
	for _, client := range []bool{false, true} {
		header := func(length string) []byte {
			if client {
				return []byte("\x81" + length)
			}
			return append([]byte{0x81, length[0] | 0x80}, length[1:]+"mask"...)
		}
		for _, c := range []struct {
			wire       []byte
			reply, err string
		}{
			{wsRaw(0x81, "a", client), wsCloseFrame(1002), "masked frame"},
			{header("\x7e\x00\x7d"), wsCloseFrame(1002), "malformed length"},
			{header("\x7f\x00\x00\x00\x00\x00\x00\xff\xff"), wsCloseFrame(1002), "malformed length"},
			{header("\x7f\x80\x00\x00\x00\x00\x00\x00\x00"), wsCloseFrame(1002), "malformed length"},
			{header("\x7f\x7f\xff\xff\xff\xff\xff\xff\xff"), wsCloseFrame(1009), "Limits.MessageBytes"},
			{header("\x7f\x00\x00\x00\x00\x02\x00\x00\x00"), "", "1006: connection lost: unexpected EOF"},
			{[]byte("\x81\x7e"), "", "1006"},
			{nil, "", "1006"},
			{wsRaw(0x88, "", !client), "\x88", "EOF"},
			{wsRaw(0x88, "\x0f\xa0go away", !client), wsCloseFrame(4000), `4000: "go away"`},
		} {
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			_, replies, err := wsPlay(t, bytes.NewReader(c.wire), client, 32<<20)
			runtime.ReadMemStats(&after)
			if strings.Join(replies, "") != c.reply || !strings.Contains(err.Error(), c.err) || errors.Is(err, io.EOF) != (c.err == "EOF") {
				t.Errorf("%x, client %v: sent %q, %v", c.wire, client, replies, err)
			}
			if n := after.TotalAlloc - before.TotalAlloc; n > 8<<20 {
				t.Errorf("%x: allocated %d bytes", c.wire, n)
			}
		}
	}
}

func TestWSWritesOneFrameForEachLine(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	sizes := []int{0, 1, 7, 125, 126, 65535, 65536, ioChunk - 11, ioChunk + 3}
	for round := range 40 {
		var lines string
		var want []string
		for range random.IntN(4) {
			line := strings.Repeat("abcdefg", ioChunk/6)[:sizes[random.IntN(len(sizes))]]
			lines, want = lines+line+"\n", append(want, "\x81"+line)
		}
		peer, client, given := &wsScript{Reader: strings.NewReader("")}, round%2 == 0, []byte(lines)
		c := newWSConn(peer, peer, client, Limits{}.withDefaults())
		if err := c.writeLines(t.Context(), given); err != nil || string(given) != lines {
			t.Fatalf("error %v, or the lines were changed", err)
		}
		if got := wsDecode(t, slices.Concat(peer.writes...), client); !slices.Equal(got, want) || len(peer.writes) > 1+(len(lines)+64)/ioChunk {
			t.Fatalf("got %.9q in %d writes, want %.9q", got, len(peer.writes), want)
		}
		c.Close()
	}
}

func FuzzWSFrames(f *testing.F) {
	for _, client := range []bool{false, true} {
		f.Add(slices.Concat(wsRaw(0x01, "a", !client), wsRaw(0x89, "p", !client), wsRaw(0x80, "é", !client), wsRaw(0x88, "\x03\xe8", !client)), client)
	}
	f.Fuzz(func(t *testing.T, wire []byte, client bool) {
		messages, _, err := wsPlay(t, bytes.NewReader(wire), client, 200)
		again, _, errAgain := wsPlay(t, iotest.OneByteReader(bytes.NewReader(wire)), client, 200)
		if !slices.Equal(messages, again) || err.Error() != errAgain.Error() {
			t.Fatalf("%q, %v whole; %q, %v in bytes", messages, err, again, errAgain)
		}
		if slices.ContainsFunc(messages, func(m string) bool { return len(m) > 200 || !utf8.ValidString(m) }) {
			t.Fatalf("accepted %q", messages)
		}
	})
}
