package mcp

// This file reads a request's parameters, settles its revision and decides
// whether it may run.

import (
	"context"
	"encoding/json"
	"slices"
)

// requestParams are the members of a request's parameters that dispatch reads.
type requestParams struct {
	meta, responses, state []byte
	progressToken, via     []byte
	revision, logLevel     []byte
	client, capabilities   []byte
	target, repeated       []byte
}

// newCall reads a request's parameters.
func (s *Server) newCall(m *message, o *origin, sess *session, out outlet) *call {
	c := &call{server: s, session: sess, origin: o, out: out, id: m.id, level: logOff}
	c.req = Request{Method: m.method, Params: m.params, scanned: m.params}
	p, targetKey := &c.params, kinds[targetKind(m.method)].key
	for key, value := range jsonMembers(m.params) {
		var field *[]byte
		switch string(key) {
		case "arguments":
			field = &c.req.scannedArgs
		case "_meta":
			field = &p.meta
		case "inputResponses":
			field = &p.responses
		case "requestState":
			field = &p.state
		case targetKey:
			field = &p.target
		default:
			continue
		}
		if *field != nil {
			p.repeated = key
		}
		if !jsonAbsent(value) {
			*field = value
		}
	}
	for key, value := range jsonMembers(p.meta) {
		switch string(key) {
		case metaRevision:
			p.revision = value
		case metaCapabilities:
			p.capabilities = value
		case metaClient:
			p.client = value
		case metaLogLevel:
			p.logLevel = value
		case metaVia:
			p.via = value
		case metaProgress:
			if validID(value) {
				p.progressToken = value
			}
		}
	}
	if m.method == methodComplete {
		kind := completionKind(m.params)
		p.target = jsonGet(m.params, "ref", kinds[min(kind, KindResource)].key)
	}
	c.req.Target = jsonString(p.target)
	return c
}

// admit settles the call's revision and counts it in, or says why not. It runs
// in the order of arrival and runs none of the program's code. An admitted call
// must be released.
func (c *call) admit() *Error {
	s := c.server
	if err := c.negotiate(); err != nil {
		return err
	}
	switch p := &c.params; {
	case !c.revision.hasMethod(c.req.Method):
		return errNoMethod(c.req.Method)
	case p.repeated != nil:
		return rpcErrorf(CodeInvalidParams, "params repeat %q", p.repeated)
	case targetKind(c.req.Method) != 0 && !jsonIs(p.target, '"'):
		return rpcErrorf(CodeInvalidParams, "params need a string %q", kinds[targetKind(c.req.Method)].key)
	case c.req.scannedArgs != nil && !jsonIs(c.req.scannedArgs, '{'):
		return rpcErrorf(CodeInvalidParams, "arguments must be an object")
	}
	c.Context, c.cancel = context.WithCancelCause(c.origin.ctx)
	var ok bool
	if c.ticket, ok = s.work.enter(c); !ok {
		c.cancel(nil)
		return errShuttingDown
	}
	if c.session != nil {
		if err := c.session.enter(c); err != nil {
			c.release()
			return err
		}
	}
	return nil
}

// negotiate finds the revision: in _meta, in the parameters of initialize, in
// the session, or already set by a transport that has no sessions.
func (c *call) negotiate() *Error {
	p, spoken := &c.params, c.server.opts.Revisions
	modern := len(spoken) > 0 && revision(spoken[0]).stateless()
	stated := RevisionStateless
	if string(p.revision) != `"`+RevisionStateless+`"` {
		stated = jsonString(p.revision)
	}
	if modern && stated != "" && (stated == RevisionStateless || !slices.Contains(spoken, stated)) {
		if c.revision = RevisionStateless; stated != RevisionStateless {
			return c.server.errRevision(stated)
		}
		if !jsonIs(p.capabilities, '{') {
			return rpcErrorf(CodeInvalidParams, "_meta needs the object %q", metaCapabilities)
		}
		c.client, c.capabilities = p.client, p.capabilities
		var err *Error
		if p.logLevel != nil {
			c.level, err = parseLogLevel(p.logLevel)
		}
		return err
	}
	if c.req.Method == methodInitialize && !c.revision.stateless() {
		return c.negotiateSession()
	}
	if c.session != nil {
		c.session.describe(c)
	}
	switch {
	case c.revision != "" && !c.revision.stateless(), c.revision == "" && c.req.Method == methodPing:
		return nil
	case !modern:
		return rpcErrorf(codeInvalidRequest, "the session is not initialized")
	}
	return rpcErrorf(CodeInvalidParams, "a request needs %q in _meta, unless a session has been opened with initialize", metaRevision)
}

// helloBytes bounds what a session keeps of its initialize request.
const helloBytes = 64 << 10

func (c *call) negotiateSession() *Error {
	params := c.req.scanned
	wanted := jsonString(jsonGet(params, "protocolVersion"))
	for _, r := range slices.Backward(c.server.opts.Revisions) {
		if !revision(r).stateless() {
			if c.revision = revision(r); r == wanted {
				break
			}
		}
	}
	c.client, c.capabilities = jsonGet(params, "clientInfo"), jsonGet(params, "capabilities")
	switch {
	case wanted == "":
		return rpcErrorf(CodeInvalidParams, `initialize needs a "protocolVersion"`)
	case c.revision == "":
		return c.server.errRevision(wanted)
	case len(c.client)+len(c.capabilities) > helloBytes:
		return rpcErrorf(CodeInvalidParams, "clientInfo and capabilities may have %d bytes together", helloBytes)
	}
	return nil
}

func (s *Server) errRevision(requested string) *Error {
	supported, _ := json.Marshal(s.opts.Revisions)
	err := rpcErrorf(codeUnsupportedRevision, "unsupported protocol version %q: this server speaks %s", clip(requested), supported)
	err.Data = jsonSet(jsonSet(nil, "supported", supported), "requested", jsonQuote(clip(requested)))
	return err
}

func errNoMethod(method string) *Error {
	return rpcErrorf(CodeMethodNotFound, "method not found: %q", clip(method))
}
