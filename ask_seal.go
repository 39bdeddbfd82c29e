package mcp

// This file seals the state of an invocation, so that it can travel through a
// stateless caller as requestState.

import (
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"time"
)

// A sealedLine leads to a stateless caller. Nothing waits: the state goes out
// with the questions, and comes back with their answers in a new request.
type sealedLine struct{ *request }

// inputRequired is the interim result that ends a stateless round.
type inputRequired struct {
	Type     string                  `json:"resultType"`
	Requests map[string]inputRequest `json:"inputRequests,omitempty"`
	State    string                  `json:"requestState"`
}

// An inputRequest is a question as a stateless caller gets it.
type inputRequest struct {
	Method string          `json:"method"`
	Params json.RawMessage `json:"params,omitempty"`
}

func (c *caller) inputRequest(q question) inputRequest { return inputRequest{q.method, c.spell(q)} }

func (l sealedLine) put(questions map[string]question) (json.RawMessage, error) {
	inv := &l.inv
	s := inv.asks().snapshot()
	s.Expires = time.Now().Add(inv.server.limits.AnswerTimeout).UnixMilli()
	l.sending.Lock()
	if progress := l.progress; l.reported {
		s.Progress = &progress
	}
	l.sending.Unlock()
	plain, err := jsonMarshal(&s)
	if err != nil {
		return nil, err
	}

	result := inputRequired{
		Type:     "input_required",
		Requests: map[string]inputRequest{},
		State:    inv.server.sealer.seal(plain, l.boundTo()),
	}
	for key, q := range questions {
		result.Requests[key] = inv.inputRequest(q)
	}
	return jsonMarshal(result)
}

// resume takes up the state and the answers that the request brings.
func (l sealedLine) resume() error {
	inv, p := &l.inv, &l.params
	if p.responses == nil && p.state == nil {
		return nil
	}
	if err := checkResponses(p.responses, inv.server.limits); err != nil {
		return err
	}
	s := inv.asks()
	if p.state != nil {
		plain, ok := inv.server.sealer.open(jsonString(p.state), l.boundTo)
		if !ok || json.Unmarshal(plain, &s.sealedState) != nil {
			return rpcErrorf(CodeInvalidParams, "invalid requestState: it was changed, or belongs to another request, user or key (ServerOptions.StateKeys)")
		}
		if time.Now().UnixMilli() > s.Expires {
			return rpcErrorf(CodeInvalidParams, "the requestState has expired: answers are due within %v (Limits.AnswerTimeout)", inv.server.limits.AnswerTimeout)
		}
		l.reported = s.Progress != nil
		l.progress = valueOf(s.Progress)
	}

	for key, value := range jsonMembers(p.responses) {
		// A sealed answer stands. With a state, only what it asked for counts.
		a, asked := s.Answers[string(key)]
		if a.Value == nil && (asked || p.state == nil) {
			a.Value = value
			s.Answers[string(key)] = a
		}
	}
	return nil
}

// checkResponses reports inputResponses, which may be absent, that are not worth reading.
func checkResponses(responses []byte, limits *Limits) error {
	if responses != nil && !jsonIs(responses, '{') {
		return rpcErrorf(CodeInvalidParams, "inputResponses must be an object")
	}
	count := 0
	for range jsonMembers(responses) {
		count++
		if count > limits.Calls {
			return errTooManyQuestions(limits.Calls)
		}
	}
	return nil
}

// boundTo returns what a state opens for, and for nothing else. The arguments
// are in a canonical form, since a client may encode them anew for each round.
func (l sealedLine) boundTo() []byte {
	req := &l.inv.req
	args := req.scannedArgs
	if args == nil {
		args = []byte("{}")
	}
	bound := []byte("[")
	for _, text := range [...]string{req.Method, req.Target, l.inv.origin.principal.ID} {
		quoted, _ := json.Marshal(text) // as the first release spelt it, UTF-8 or not
		bound = append(append(bound, quoted...), ',')
	}
	return append(jsonAppendCanonical(bound, args), ']')
}

// A sealer encrypts and authenticates with AES-256-GCM. The first of its ciphers
// seals, and any opens.
type sealer []cipher.AEAD

// newSealer makes up a key if it is given none.
func newSealer(keys [][]byte) (s sealer) {
	if len(keys) == 0 {
		keys = [][]byte{[]byte(rand.Text())}
	}
	for _, key := range keys {
		// The label names the format: state of another one will not open.
		derived := sha256.Sum256(append([]byte("mcp requestState 1\x00"), key...))
		block, _ := aes.NewCipher(derived[:]) // neither fails for a key of this size
		aead, _ := cipher.NewGCMWithRandomNonce(block)
		s = append(s, aead)
	}
	return s
}

func (s sealer) seal(plain, bound []byte) string {
	return base64.RawURLEncoding.EncodeToString(s.appendSealed(nil, plain, bound))
}

func (s sealer) appendSealed(dst, plain, bound []byte) []byte {
	return s[0].Seal(dst, nil, plain, bound)
}

// sealOverhead is the size of a seal's nonce and tag.
const sealOverhead = 28

// open calls boundTo only for what could be a state, since that may be costly.
func (s sealer) open(state string, boundTo func() []byte) ([]byte, bool) {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(state)
	if err != nil || len(sealed) < sealOverhead {
		return nil, false
	}
	return s.openBytes(sealed, boundTo())
}

func (s sealer) openBytes(sealed, bound []byte) ([]byte, bool) {
	for _, aead := range s {
		if plain, err := aead.Open(nil, nil, sealed, bound); err == nil {
			return plain, true
		}
	}
	return nil, false
}
