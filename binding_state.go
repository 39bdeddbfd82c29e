package mcp

// This file is what a call keeps between rounds of questions, and the seal
// under which that travels through a stateless client as requestState.

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"
)

type question struct {
	method string
	params []byte
}

func (q question) digest() []byte {
	sum := sha256.Sum256(append([]byte(q.method), q.params...))
	return sum[:16]
}

// An answer belongs to the question with its digest. One that came with no
// state has none, and belongs to the first question asked under its key.
type answer struct {
	Digest []byte          `json:"q"`
	Value  json.RawMessage `json:"a,omitempty"` // nil while the question is open
	err    error           // a session's client failed to answer
}

// sealedState is the part of askState that outlives a stateless request.
type sealedState struct {
	Round    int                        `json:"n"`
	Expires  int64                      `json:"x"` // in Unix milliseconds
	Progress *float64                   `json:"p,omitempty"`
	Answers  map[string]answer          `json:"a,omitempty"`
	Memory   map[string]json.RawMessage `json:"m,omitempty"`
	Relay    relayState                 `json:"r,omitzero"`
}

type askState struct {
	mu sync.Mutex
	sealedState
	open    map[string]question // recorded in this round
	again   bool                // another round is due even if nothing is open
	invalid *Error              // an answer was malformed
}

// asks returns the call's state, which most calls never need.
func (c *call) asks() *askState {
	if c.state.Load() == nil {
		c.state.CompareAndSwap(nil, &askState{
			sealedState: sealedState{Answers: map[string]answer{}, Memory: map[string]json.RawMessage{}},
			open:        map[string]question{},
		})
	}
	return c.state.Load()
}

// A capabilityError gives the path of the capability that a question needs.
type capabilityError []string

func (e capabilityError) Error() string {
	return fmt.Sprintf("%v: %s", ErrMissingCapability, strings.Join(e, "."))
}

func (e capabilityError) Unwrap() error { return ErrMissingCapability }

func (e capabilityError) protocolError() *Error {
	required := []byte("{}")
	for i := len(e) - 1; i >= 0; i-- {
		required = jsonSet(nil, e[i], required)
	}
	return &Error{Code: codeMissingCapability, Message: "this needs the client capability " + strings.Join(e, "."), Data: jsonSet(nil, "requiredCapabilities", required)}
}

// checkAskable reports a question that the caller could not answer.
func (c *call) checkAskable(q question) error {
	if path, possible := c.revision.needs(q.method, q.params); !possible || !canAnswer(c.capabilities, path...) {
		return capabilityError(path)
	}
	return nil
}

// ask returns the answer to q, or else records q.
func (c *call) ask(key string, q question) ([]byte, error) {
	s, digest := c.asks(), q.digest()
	s.mu.Lock()
	defer s.mu.Unlock()
	if a := s.Answers[key]; (a.Value != nil || a.err != nil) && (a.Digest == nil || bytes.Equal(a.Digest, digest)) {
		a.Digest = digest
		s.Answers[key] = a
		return a.Value, a.err
	}
	if err := c.checkAskable(q); err != nil {
		return nil, err
	}
	if other, ok := s.open[key]; ok && !bytes.Equal(other.digest(), digest) {
		return nil, fmt.Errorf("mcp: two different questions have the key %q", key)
	}
	s.open[key], s.Answers[key] = q, answer{Digest: digest}
	return nil, ErrInputRequired
}

// refuse fails the request, whatever the handler goes on to do.
func (s *askState) refuse(key string, cause error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.invalid = rpcErrorf(CodeInvalidParams, "invalid answer to %q: %v", key, cause)
	return s.invalid
}

// recall returns what is remembered under key, which is value if it is the first.
func (s *askState) recall(key string, value []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Memory[key] == nil && value != nil {
		s.Memory[key] = value
	}
	return s.Memory[key]
}

// endRound returns the questions to put after a handler has returned err, and
// whether to go another round. If not, the error is the call's outcome.
func (s *askState) endRound(err error, limit int) (map[string]question, bool, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	open, again := s.open, s.again
	s.open, s.again = map[string]question{}, false
	switch {
	case s.invalid != nil:
		return nil, false, s.invalid
	case !errors.Is(err, ErrInputRequired):
		return nil, false, err
	case len(open) == 0 && !again:
		return nil, false, rpcErrorf(CodeInternalError, "the handler returned ErrInputRequired and asked nothing")
	case s.Round >= limit:
		return nil, false, errTooManyRounds(limit)
	}
	s.Round++
	return open, true, nil
}

func errTooManyRounds(limit int) *Error {
	return rpcErrorf(CodeInternalError, "too many rounds of questions: the limit is %d (Limits.Rounds)", limit)
}

// answer records the reply to an open question.
func (s *askState) answer(key string, value []byte, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.Answers[key] = answer{s.Answers[key].Digest, value, err}
}

// resume takes up the state and the answers that a stateless request brings.
func (c *call) resume() error {
	p := &c.params
	if p.responses == nil && p.state == nil {
		return nil
	}
	s := c.asks()
	if p.state != nil {
		plain, ok := c.server.sealer.open(jsonString(p.state), c.sealContext())
		if !ok || json.Unmarshal(plain, &s.sealedState) != nil {
			return rpcErrorf(CodeInvalidParams, "invalid requestState: it was changed, or belongs to another request, user or key (ServerOptions.StateKeys)")
		}
		if time.Now().UnixMilli() > s.Expires {
			return rpcErrorf(CodeInvalidParams, "the requestState has expired: answers are due within %v (Limits.AnswerTimeout)", c.server.limits.AnswerTimeout)
		}
		c.reported, c.progress = s.Progress != nil, valueOf(s.Progress)
	}
	if p.responses != nil && !jsonIs(p.responses, '{') {
		return rpcErrorf(CodeInvalidParams, "inputResponses must be an object")
	}
	for key, value := range jsonMembers(p.responses) {
		if a, asked := s.Answers[string(key)]; a.Value == nil && (asked || p.state == nil) {
			s.Answers[string(key)] = answer{Digest: a.Digest, Value: value}
		}
	}
	return nil
}

// suspend returns the input_required result that ends a stateless round.
func (c *call) suspend(questions map[string]question) (json.RawMessage, error) {
	s := c.asks()
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.Answers, func(_ string, a answer) bool { return a.Digest == nil })
	s.Expires = time.Now().Add(c.server.limits.AnswerTimeout).UnixMilli()
	c.sending.Lock()
	if progress := c.progress; c.reported {
		s.Progress = &progress
	}
	c.sending.Unlock()
	plain, err := jsonMarshal(&s.sealedState)
	if err != nil {
		return nil, err
	}
	result := []byte(`{"resultType":"input_required"`)
	if len(questions) > 0 {
		result = append(result, `,"inputRequests":{`...)
		for _, key := range slices.Sorted(maps.Keys(questions)) {
			q := questions[key]
			result = jsonAppendMember(result, key, jsonSet(jsonSet(nil, "method", jsonQuote(q.method)), "params", c.revision.question(q.method, q.params)))
		}
		result = append(result, '}')
	}
	return append(jsonAppendString(jsonAppendKey(result, "requestState"), c.server.sealer.seal(plain, c.sealContext())), '}'), nil
}

// sealContext is what a state is bound to. The arguments are in a canonical
// form, since a client may encode them anew for each round.
func (c *call) sealContext() []byte {
	args := map[string]any{}
	dec := json.NewDecoder(bytes.NewReader(c.req.scannedArgs))
	dec.UseNumber()
	_ = dec.Decode(&args) // they are an object or absent
	bound, _ := json.Marshal([]any{c.req.Method, c.req.Target, c.origin.principal.ID, args})
	return bound
}

// A sealer encrypts and authenticates with AES-256-GCM.
type sealer struct {
	keys    [][]byte
	once    sync.Once
	ciphers []cipher.AEAD
}

func (s *sealer) aeads() []cipher.AEAD {
	s.once.Do(func() {
		if len(s.keys) == 0 {
			s.keys = [][]byte{[]byte(rand.Text())}
		}
		for _, key := range s.keys {
			// The label names the format: state of another one will not open.
			derived := sha256.Sum256(append([]byte("mcp requestState 1\x00"), key...))
			block, _ := aes.NewCipher(derived[:]) // neither fails for a key of this size
			aead, _ := cipher.NewGCMWithRandomNonce(block)
			s.ciphers = append(s.ciphers, aead)
		}
	})
	return s.ciphers
}

func (s *sealer) seal(plain, bound []byte) string {
	return base64.RawURLEncoding.EncodeToString(s.aeads()[0].Seal(nil, nil, plain, bound))
}

func (s *sealer) open(state string, bound []byte) ([]byte, bool) {
	sealed, err := base64.RawURLEncoding.Strict().DecodeString(state)
	if err != nil {
		return nil, false
	}
	for _, aead := range s.aeads() {
		if plain, err := aead.Open(nil, nil, sealed, bound); err == nil {
			return plain, true
		}
	}
	return nil, false
}

// relayState is where a proxy left off with its upstream in a call's last round.
type relayState struct {
	Parked string            `json:"p,omitempty"` // the call that waits there
	State  json.RawMessage   `json:"s,omitempty"` // or the upstream's own requestState,
	Keys   map[string]string `json:"k,omitempty"` // its key for each question that it asked,
	Caller string            `json:"c,omitempty"` // and whose connection it asked on
}

func (s *askState) swapRelay(r relayState) relayState {
	s.mu.Lock()
	defer s.mu.Unlock()
	r, s.Relay = s.Relay, r
	return r
}
