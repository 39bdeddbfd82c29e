// Package mcp is a server, a client and a gateway for the Model Context
// Protocol, on the standard library alone.
//
// # A server
//
// A Go function becomes a tool, and its types become the schemas:
//
//	type stockArgs struct {
//		SKU   string `json:"sku" description:"Product SKU code." pattern:"^[A-Z0-9-]+$"`
//		Depot string `json:"depot,omitempty" enum:"north,south" default:"north"`
//	}
//
//	s := mcp.NewServer("inventory", "1.0.0", nil)
//	err := mcp.AddTool(s, mcp.Tool{Name: "check_stock", Description: "Check the stock level of a SKU."},
//		func(ctx context.Context, in stockArgs) (int, error) { return 42, nil })
//
//	err = s.ServeStdio(ctx) // or every network transport at once:
//	err = http.ListenAndServe("127.0.0.1:8080", s.HTTPHandler(nil))
//
// [AddResource] and [AddPrompt] work the same way, and [AddFS] serves files.
// [Server.Register] adds a type's methods, described by their doc comments.
// Every options pointer in the package may be nil.
//
// # A client
//
//	c, err := mcp.Connect(ctx, mcp.URL("http://127.0.0.1:8080/mcp"), nil)
//	defer c.Close()
//	n, err := mcp.Call[int](ctx, c, "check_stock", stockArgs{SKU: "A-1"})
//
// The transport is [URL], [Command] for a child process, or [InProcess] for
// tests. The client replaces a lost connection and restores its subscriptions.
// It never sends again a call that may have run: that fails with [ErrInterrupted].
//
// # A gateway
//
// Every source is a [*Server], and [Server.Mount] is the one way to join them.
// [Proxy] makes one of a remote server, and [OpenAPI] of a REST API:
//
//	files, err := mcp.Proxy(ctx, mcp.Command("npx", "-y", "@modelcontextprotocol/server-filesystem", dir), nil)
//	err = s.Mount("files_", files, nil)
//	defer s.Shutdown(ctx) // which ends the child
//
// # Two eras
//
// Revisions 2024-11-05 to 2025-11-25 open a session with a handshake: the
// session era. In 2026-07-28, the stateless era, each request stands alone. A
// server speaks all five on one endpoint, and a client finds the newest that a
// server has. Handlers work in the newest revision's terms and never need to
// know: their results are adapted to the caller.
//
// # Inside a handler
//
// Handlers run concurrently. The context ends when the caller cancels, and
// leads back to it: [BindingFrom] says who it is, and [ReportProgress] and
// [Logger] send to it. What a handler returns as an error becomes, the first
// match winning:
//
//	ErrInputRequired        the questions that it asked
//	ErrMissingCapability    a protocol error that names the capability
//	an *Error of its own    that error
//	a panic                 an internal error; the stack goes to the server's log
//	anything else           from a tool, an error result for the model; else an internal error
//
// # Questions to the caller
//
// [Elicit], [Ask], [Sample] and [Roots] read like blocking calls and work by
// replay. The first time, an ask returns [ErrInputRequired], which the handler
// returns. When the caller has answered, the handler and its middleware run
// again from the top, and the same ask returns the answer:
//
//	agreed, err := mcp.Elicit[bool](ctx, "confirm", "Reserve 500 units?")
//	if err != nil {
//		return "", err
//	}
//
// So do what must happen once after the last ask, and keep costly work in
// [Remember]. Nothing waits on the server in the stateless era, where each round
// may reach another replica; see [ServerOptions.StateKeys].
//
// # A live catalog
//
// Entries and mounts may be added and removed at any time. Clients that listen,
// by [Client.OnListChanged], are told, and capabilities follow from what the
// server has. [Server.ResourceUpdated] tells a resource's subscribers.
//
// # Middleware and lifespans
//
// [Server.Use] wraps every request, and the Add functions take [Middleware] for
// one entry, such as [Timeout]. [Server.Lifespan] opens what the handlers need
// before the first request, and [Server.Shutdown] closes it after the last.
//
// # On a network
//
// [Server.HTTPHandler] refuses foreign hosts and origins until [HTTPOptions]
// allow them. Its Authenticate function turns a request into a [Principal], and
// a [Guard] decides what each principal sees and may use. [OAuth] lets a client
// or a proxy reach a protected server. [Limits] bound what any peer can cost.
//
// # The source
//
// A request comes in on a transport, which hands it to the dispatcher as a call.
// The call is admitted, passes the middleware, and is routed by the catalog and
// its guards to an entry: a Go function, a mount or a proxy. What that returns is
// adapted to the caller's revision, and goes back the way it came.
//
// The files are in layers, and references point down. In reading order, the
// leaves, which know nothing of the protocol:
//
//	value.go                 defaults, lists, text
//	task.go                  owning goroutines, waiting, recovering
//	task_pool.go             running many jobs on few
//	limits.go                what a peer may cost
//	json.go                  JSON as checked bytes
//	json_string.go           JSON strings
//	jsonrpc.go               messages and errors
//	jsonrpc_outline.go       the id of a message that cannot be read
//	jsonrpc_conn.go          the two-way connection of all stream transports
//	schema_type.go           how encoding/json treats a Go type
//	schema_tag.go            struct tags
//	schema.go                a type's JSON Schema
//	schema_tape.go           an index of a JSON value
//	schema_number.go         exact arithmetic
//	schema_pattern.go        ECMA-262 patterns
//	schema_compile.go        compiling a schema
//	schema_ref.go            references
//	schema_validate.go       validating, and wording errors
//	schema_logic.go          the keywords that combine schemas
//	schema_convert.go        arguments as models send them
//	schema_decode.go         arguments to Go values
//	schema_encode.go         Go values to results
//	schema_host.go           what hosts accept; header parameters
//	docstring.go             parameters in doc comments
//	uritemplate.go           RFC 6570: parsing and expanding
//	uritemplate_match.go     matching
//
// The protocol's words:
//
//	mcp.go                   this document
//	mcp_types.go             peers, tools, resources, prompts
//	mcp_content.go           results and content
//	mcp_ask.go               questions and answers
//	mcp_revision.go          revisions, methods, log levels
//	mcp_adapt.go             rewriting for a revision
//
// The core, which knows no transport:
//
//	handler.go               requests, handlers, middleware
//	catalog.go               the live entries
//	catalog_list.go          pages
//	catalog_listen.go        listeners and subscriptions
//	binding.go               the caller, progress, logs
//	binding_ask.go           asks
//	binding_state.go         state between rounds, and its seal
//	dispatch_admit.go        parameters and negotiation
//	dispatch.go              running a call
//	dispatch_route.go        the methods, and guards
//	dispatch_reply.go        replies and failures
//	dispatch_session.go      sessions and batches
//	dispatch_conn.go         serving a connection
//	server.go                options, start and shutdown
//	server_function.go       calling a function by reflection
//	server_tool.go           functions as tools
//	server_resource.go       functions as resources
//	server_prompt.go         functions as prompts
//	server_fs.go             files as resources
//	server_register.go       methods as entries
//	client.go                the client and its options
//	client_error.go          its errors
//	client_call.go           its calls
//	client_link.go           one connection
//	client_handshake.go      opening it
//	client_redial.go         replacing it
//	client_notify.go         callbacks
//	client_watch.go          subscriptions
//	client_answer.go         answering questions
//
// Transports:
//
//	inprocess.go             within one program
//	stdio.go                 lines; standard input and output
//	stdio_child.go           child processes
//	stdio_unix.go            process groups and polling
//	stdio_other.go           doing without them
//	http_message.go          headers, bodies, origins
//	http_session.go          the table of sessions
//	http_client.go           what the HTTP clients share
//	ws.go                    RFC 6455: opening and closing
//	ws_frame.go              frames
//	sse_event.go             reading event streams
//	sse_writer.go            writing them
//	sse.go                   legacy SSE, the server
//	sse_client.go            and the client
//	streamable.go            Streamable HTTP, the server
//	streamable_header.go     the Mcp-* headers
//	streamable_stream.go     streams that can be resumed
//	streamable_client.go     the client
//	http_guard.go            hosts, origins, authentication
//	http.go                  one handler for the three
//	oauth.go                 the OAuth client
//	oauth_challenge.go       WWW-Authenticate
//	oauth_discover.go        metadata
//	oauth_grant.go           getting tokens
//	oauth_store.go           keeping them
//
// Composition:
//
//	compose.go               mounts
//	compose_uri.go           rewriting addresses
//	compose_proxy.go         a proxy's catalog
//	compose_pool.go          its connections
//	compose_relay.go         forwarding a request
//	compose_park.go          a call that waits for an answer
//	openapi.go               operations as tools
//	openapi_yaml.go          YAML's structure
//	openapi_yaml_scalar.go   and its scalars
//	openapi_document.go      documents and references
//	openapi_schema.go        converting schemas
//	openapi_schema_write.go  a tool's schema
//	openapi_operation.go     an operation's arguments
//	openapi_request.go       writing the request
//	openapi_response.go      reading the response
package mcp
