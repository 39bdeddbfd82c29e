package mcp

// This file is JSON-RPC 2.0: messages and errors. jsonrpc_conn.go carries them.

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
)

// An Error is a JSON-RPC error. A handler returns one to fail the request with
// that code; errors.As finds one in the error of a client's call. An Error that
// a handler merely passes on from a client of its own counts as an ordinary
// error, so that another server's codes do not pose as this one's.
type Error struct {
	Code    int             `json:"code"`
	Message string          `json:"message"`
	Data    json.RawMessage `json:"data,omitempty"`
}

// Error returns the message and the code.
func (e *Error) Error() string { return fmt.Sprintf("%s (code %d)", e.Message, e.Code) }

// The codes of an [Error] that handlers and callers have use for.
const (
	CodeMethodNotFound = -32601
	CodeInvalidParams  = -32602
	CodeInternalError  = -32603
)

const (
	codeParseError          = -32700
	codeInvalidRequest      = -32600
	codeResourceNotFound    = -32002 // session era only
	codeHeaderMismatch      = -32020
	codeMissingCapability   = -32021
	codeUnsupportedRevision = -32022
	codeURLRequired         = -32042 // 2025-11-25 only
)

func rpcErrorf(code int, format string, args ...any) *Error {
	return &Error{Code: code, Message: fmt.Sprintf(format, args...)}
}

// A remoteError is an Error that a peer sent.
type remoteError struct{ err *Error }

func (e remoteError) Error() string { return e.err.Error() }
func (e remoteError) Unwrap() error { return e.err }

// errorAs returns the first error of type T in err's tree.
func errorAs[T error](err error) (target T, ok bool) {
	ok = errors.As(err, &target)
	return target, ok
}

// A message is a request, a notification, a reply or a batch. Its bytes are
// slices of what was read, which nothing reuses.
type message struct {
	data    []byte // all of it
	id      []byte // nil in a notification
	method  string
	params  []byte
	isReply bool
	result  []byte
	err     *Error
	batch   []*message
	fault   *Error // why the message is unacceptable; id and isReply are set if they could be read
	cause   error  // in a reply that could not be had or read, why
}

func (m *message) isRequest() bool { return m.id != nil && !m.isReply }

// outcome returns what a reply says.
func (m *message) outcome() ([]byte, error) {
	switch {
	case m.cause != nil:
		return nil, m.cause
	case m.fault != nil:
		return nil, errors.New("mcp: unacceptable reply: " + m.fault.Message)
	case m.err != nil:
		return nil, remoteError{m.err}
	}
	return m.result, nil
}

// parseMessage checks and takes apart one message in a single pass.
func parseMessage(data []byte, limits *Limits) (m *message) {
	data = bytes.TrimPrefix(data, utf8BOM)
	defer func() { m.data = data }()
	if len(data) > limits.MessageBytes {
		return outlineOf(data).message(codeInvalidRequest, limits.tooLarge())
	}
	var e envelope
	value, err := jsonCheck(data, limits.Depth, e.member)
	if errors.Is(err, errJSONDepth) {
		err = fmt.Errorf("%w: the limit is %d levels (Limits.Depth)", err, limits.Depth)
	}
	if err != nil {
		return outlineOf(data).message(codeParseError, err)
	}
	if !jsonIs(value, '[') {
		return e.message()
	}
	m = new(message)
	for element := range jsonElements(value) {
		if len(m.batch) == limits.Calls {
			return &message{fault: rpcErrorf(codeInvalidRequest, "a batch may hold %d messages (Limits.Calls)", limits.Calls)}
		}
		var e envelope
		for key, value := range jsonMembers(element) {
			e.member(key, value)
		}
		m.batch = append(m.batch, e.message())
		m.batch[len(m.batch)-1].data = element
	}
	if m.batch == nil {
		m.fault = rpcErrorf(codeInvalidRequest, "empty batch")
	}
	return m
}

// An envelope holds the members of a message as they were found.
type envelope struct {
	version, id, method, params, result, err []byte
	repeated                                 bool
}

func (e *envelope) member(key, value []byte) {
	var field *[]byte
	switch string(key) {
	case "jsonrpc":
		field = &e.version
	case "id":
		field = &e.id
	case "method":
		field = &e.method
	case "params":
		field = &e.params
	case "result":
		field = &e.result
	case "error":
		field = &e.err
	default:
		return
	}
	e.repeated = e.repeated || *field != nil
	*field = value
}

func (e *envelope) message() *message {
	m := &message{method: jsonString(e.method), isReply: e.method == nil && (e.result != nil || e.err != nil)}
	if validID(e.id) {
		m.id = e.id
	}
	var problem string
	switch {
	case !jsonIs(e.version, '"') || string(jsonText(e.version)) != "2.0":
		problem = `a message must be an object with "jsonrpc": "2.0"`
	case e.repeated:
		problem = "the message repeats a member"
	case m.isReply && !jsonAbsent(e.err):
		code, err := strconv.Atoi(string(jsonGet(e.err, "code")))
		m.err = &Error{Code: code, Message: jsonString(jsonGet(e.err, "message")), Data: jsonGet(e.err, "data")}
		if err != nil {
			problem = "an error must have an integer code"
		}
	case m.isReply:
		if m.result = e.result; !jsonIs(m.result, '{') {
			problem = "a result must be an object"
		}
	case m.method == "":
		problem = "the message has no method, result or error"
	case e.id != nil && m.id == nil:
		problem = "an id must be a string or an integer"
	case jsonIs(e.params, '{'):
		m.params = e.params
	case !jsonAbsent(e.params) && e.id != nil: // a notification is never answered
		problem = "params must be an object"
	}
	if problem != "" {
		m.fault = &Error{Code: codeInvalidRequest, Message: problem}
	}
	return m
}

// validID reports whether value can be an id or a progress token.
func validID(value []byte) bool {
	if !jsonIsNumber(value) {
		return jsonIs(value, '"')
	}
	_, fraction, _ := bytes.Cut(value, []byte("."))
	return len(bytes.TrimRight(fraction, "0")) == 0 && !bytes.Contains(value[1:], []byte("-"))
}

// idKey is the same for every spelling of a string id.
func idKey(id []byte) string {
	if bytes.IndexByte(id, '\\') >= 0 {
		return `"` + jsonString(id) + `"`
	}
	return string(id)
}

// appendMessageStart appends a message up to its id, if it has one.
func appendMessageStart(dst, id []byte) []byte {
	return jsonAppendMember(append(dst, `{"jsonrpc":"2.0"`...), "id", id)
}

// encodeRequest returns a request, or a notification if id is nil.
func encodeRequest(id []byte, method string, params []byte) []byte {
	dst := appendMessageStart(make([]byte, 0, len(id)+len(method)+len(params)+64), id)
	dst = jsonAppendString(append(dst, `,"method":`...), method)
	return append(jsonAppendMember(dst, "params", params), '}')
}

// appendError appends an error reply. Data that is not JSON is left out.
func appendError(dst, id []byte, e *Error) []byte {
	dst = append(appendMessageStart(dst, id), `,"error":{"code":`...)
	dst = strconv.AppendInt(dst, int64(e.Code), 10)
	dst = jsonAppendString(append(dst, `,"message":`...), e.Message)
	data, _ := jsonValue(e.Data)
	return append(jsonAppendMember(dst, "data", data), "}}"...)
}
