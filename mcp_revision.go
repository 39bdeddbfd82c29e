package mcp

// This file names the protocol's revisions, methods and log levels, and holds
// a predicate for each way in which revisions differ. mcp_adapt.go rewrites
// messages accordingly.

import (
	"log/slog"
	"math"
)

// The newest revision of each era. The options that take a revision also take
// "2025-06-18", "2025-03-26" and "2024-11-05".
const (
	// RevisionStateless has no handshake: each request stands alone.
	RevisionStateless = "2026-07-28"
	// RevisionSession opens a session with initialize.
	RevisionSession = "2025-11-25"
)

// A revision is a protocol version. The empty one is not yet known.
type revision string

// revisions lists those that the package speaks, newest first.
var revisions = []string{RevisionStateless, RevisionSession, "2025-06-18", "2025-03-26", "2024-11-05"}

// revisionUnstated is assumed of an HTTP request that names none.
const revisionUnstated = "2025-03-26"

func (r revision) stateless() bool        { return r >= RevisionStateless }
func (r revision) hasBatches() bool       { return r == "2025-03-26" }
func (r revision) hasAudio() bool         { return r >= "2025-03-26" }
func (r revision) hasLinks() bool         { return r >= "2025-06-18" }
func (r revision) hasElicitation() bool   { return r >= "2025-06-18" }
func (r revision) hasRichQuestions() bool { return r >= "2025-11-25" } // URL mode, multiple choice, tools and lists in sampling
func (r revision) primesStreams() bool    { return r >= "2025-11-25" }

// unknownID returns the id for an error about a message whose id could not be read.
func (r revision) unknownID() []byte {
	if r == "" || r >= "2025-11-25" {
		return nil
	}
	return []byte("null")
}

// hasMethod reports whether a method that belongs to one era belongs to r's.
func (r revision) hasMethod(method string) bool {
	switch method {
	case methodInitialize, methodPing, methodSetLevel, methodSubscribe, methodUnsubscribe:
		return !r.stateless()
	case methodDiscover, methodListen:
		return r.stateless()
	}
	return true
}

const (
	methodInitialize  = "initialize"
	methodDiscover    = "server/discover"
	methodPing        = "ping"
	methodSetLevel    = "logging/setLevel"
	methodCall        = "tools/call"
	methodGetPrompt   = "prompts/get"
	methodRead        = "resources/read"
	methodSubscribe   = "resources/subscribe"
	methodUnsubscribe = "resources/unsubscribe"
	methodListen      = "subscriptions/listen"
	methodComplete    = "completion/complete"
	methodElicit      = "elicitation/create"
	methodSample      = "sampling/createMessage"
	methodRoots       = "roots/list"

	noteInitialized  = "notifications/initialized"
	noteCancelled    = "notifications/cancelled"
	noteProgress     = "notifications/progress"
	noteLog          = "notifications/message"
	noteUpdated      = "notifications/resources/updated"
	noteAcknowledged = "notifications/subscriptions/acknowledged"
	noteRootsChanged = "notifications/roots/list_changed"

	metaRevision     = "io.modelcontextprotocol/protocolVersion"
	metaClient       = "io.modelcontextprotocol/clientInfo"
	metaCapabilities = "io.modelcontextprotocol/clientCapabilities"
	metaLogLevel     = "io.modelcontextprotocol/logLevel"
	metaServer       = "io.modelcontextprotocol/serverInfo"
	metaSubscription = "io.modelcontextprotocol/subscriptionId"
	metaProgress     = "progressToken"
	metaVia          = "gomcp/via" // the proxies that a request has passed
)

// encodeCancel returns the notification that cancels the request id.
func encodeCancel(id []byte) []byte {
	return encodeRequest(nil, noteCancelled, jsonSet(nil, "requestId", id))
}

// targetKind returns the kind of entry that a method names in its parameters, or 0.
func targetKind(method string) Kind {
	switch method {
	case methodCall:
		return KindTool
	case methodGetPrompt:
		return KindPrompt
	case methodRead, methodSubscribe, methodUnsubscribe:
		return KindResource
	}
	return 0
}

// listKind returns the kind of entry that a method lists, or 0.
func listKind(method string) Kind {
	for k := KindTool; k.valid(); k++ {
		if kinds[k].list == method {
			return k
		}
	}
	return 0
}

// completionKind returns the kind of entry that a completion refers to, or 0.
func completionKind(params []byte) Kind {
	switch jsonString(jsonGet(params, "ref", "type")) {
	case "ref/prompt":
		return KindPrompt
	case "ref/resource":
		return KindTemplate
	}
	return 0
}

// completionRef returns the reference to a prompt, or else a resource or template.
func completionRef(kind Kind, target string) []byte {
	if kind == KindPrompt {
		return jsonSet([]byte(`{"type":"ref/prompt"}`), "name", jsonQuote(target))
	}
	return jsonSet([]byte(`{"type":"ref/resource"}`), "uri", jsonQuote(target))
}

// runsHandler reports whether a method runs an entry's function, and so may
// report progress and ask questions.
func runsHandler(method string) bool {
	return method == methodCall || method == methodGetPrompt || method == methodRead
}

// cacheable reports whether a method's result carries a cache hint.
func cacheable(method string) bool {
	return method == methodRead || method == methodDiscover || listKind(method) != 0
}

// logLevels places the protocol's levels among slog's.
var logLevels = [...]struct {
	name  string
	level slog.Level
}{
	{"debug", slog.LevelDebug}, {"info", slog.LevelInfo}, {"notice", 2}, {"warning", slog.LevelWarn},
	{"error", slog.LevelError}, {"critical", 12}, {"alert", 16}, {"emergency", 20},
}

// logOff is above every level.
const logOff slog.Level = math.MaxInt32

func logLevelName(level slog.Level) string {
	name := logLevels[0].name
	for _, l := range logLevels {
		if l.level <= level {
			name = l.name
		}
	}
	return name
}

// parseLogLevel reads a level from a JSON string.
func parseLogLevel(value []byte) (slog.Level, *Error) {
	name := jsonString(value)
	for _, l := range logLevels {
		if l.name == name {
			return l.level, nil
		}
	}
	return slog.LevelInfo, rpcErrorf(CodeInvalidParams, "unknown log level %q", clip(name))
}
