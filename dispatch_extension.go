package mcp

// This file lets a program serve and send methods and notifications of its own,
// on the server and on the client. That is how extensions stay out of the package.

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync"
)

// A handlerSet is the handlers of a program's own methods.
type handlerSet struct{ byMethod sync.Map }

func (set *handlerSet) add(method string, h HandlerFunc) error {
	if err := checkExtension(method); err != nil {
		return err
	}
	if h == nil {
		return fmt.Errorf("mcp: the handler of %q is nil", method)
	}
	if _, taken := set.byMethod.LoadOrStore(method, h); taken {
		return fmt.Errorf("mcp: the method %q has a handler already", method)
	}
	return nil
}

func (set *handlerSet) get(method string) HandlerFunc {
	h, _ := set.byMethod.Load(method)
	handler, _ := h.(HandlerFunc)
	return handler
}

// isExtension reports whether the package leaves a method or a notification to others.
func isExtension(method string) bool {
	switch method {
	case "", methodElicit, methodSample, methodRoots,
		noteInitialized, noteCancelled, noteProgress, noteLog, noteUpdated, noteAcknowledged, noteRootsChanged, noteVisited,
		KindTool.changeNote(), KindPrompt.changeNote(), KindResource.changeNote():
		return false
	}
	reserved := strings.HasPrefix(method, "tasks/") || strings.HasPrefix(method, noteTask)
	return methods[method] == nil && !reserved
}

func checkExtension(method string) error {
	switch {
	case method == "":
		return errors.New("mcp: the method has no name")
	case !isExtension(method):
		return fmt.Errorf("mcp: %q is one of the protocol's own methods", method)
	}
	return nil
}

// Handle serves a method or a notification that the protocol does not have. It
// passes authentication and the middleware of [Server.Use] as any request does;
// guards judge only entries. The handler returns what encodes to a JSON object.
// For a notification that is ignored, and those of one session run in order.
//
// Declare the extension in [ServerOptions.Capabilities]. A server that has nothing
// but one mount or proxy, with no filter or guard, passes on what it does not handle.
func (s *Server) Handle(method string, h HandlerFunc) error { return s.handlers.add(method, h) }

// extension returns the handler of a method that is not in the table, or nil.
func (s *Server) extension(method string) HandlerFunc {
	if !isExtension(method) {
		return nil
	}
	if h := s.handlers.get(method); h != nil {
		return h
	}
	if src := s.catalog.loneSource(); src != nil && s.opts.Guard == nil {
		return src.extension(method)
	}
	return nil
}

// accept takes a notification or a reply. The session may be nil, and then the
// transport has said which revision it speaks.
func (s *Server) accept(m *message, o *origin, sess *session, known revision) {
	if m.isReply || m.fault != nil || s.extension(m.method) == nil {
		if sess != nil {
			sess.accept(m)
		}
		return
	}

	// It is served as a request is, with nowhere to send anything.
	r := s.newRequest(m, o, sess, nowhere{})
	r.inv.revision = known
	if err := r.negotiate(); err != nil {
		r.inv.logFailure(slog.LevelInfo, "notification refused", "error", err.Message)
		return
	}
	serve := func() {
		inv := &r.inv
		inv.line = sealedLine{r}
		inv.Context, inv.cancel = context.WithCancelCause(o.ctx)
		defer inv.cancel(context.Canceled)
		if ticket, ok := s.work.enter(inv); ok {
			defer s.work.leave(ticket)
			inv.run()
		}
	}
	if sess == nil {
		serve()
	} else if !sess.notifications().add(len(m.data)+queuedJobBytes, s.limits.QueuedBytes, serve) {
		s.logPaced(slog.LevelWarn, "notification dropped: its handlers are more than Limits.QueuedBytes behind", "session", sess.id)
	}
}

// nowhere is the outlet of a notification's handler.
type nowhere struct{}

func (nowhere) send(...[]byte) error { return errors.New("a notification has no response") }

// Notify sends the caller of the request in ctx a notification that the protocol
// does not have, ahead of the reply. Params encode to a JSON object or are nil.
func Notify(ctx context.Context, method string, params any) error {
	inv, encoded, err := extensionMessage(ctx, method, params)
	if err != nil {
		return err
	}
	return inv.line.notify(method, encoded)
}

// Do sends the caller of the request in ctx a request that the protocol does not
// have, and waits for the result. Only a session can carry that, so otherwise the
// error is [ErrNoSession].
func Do(ctx context.Context, method string, params any) (json.RawMessage, error) {
	inv, encoded, err := extensionMessage(ctx, method, params)
	if err != nil {
		return nil, err
	}
	return inv.do(ctx, question{method, encoded})
}

func (inv *invocation) do(ctx context.Context, q question) ([]byte, error) {
	l, ok := inv.outermost().line.(sessionLine)
	if !ok || inv.session == nil {
		return nil, ErrNoSession
	}
	return inv.session.ask(ctx, q, l.request, l.out)
}

func extensionMessage(ctx context.Context, method string, params any) (*invocation, []byte, error) {
	inv := invocationFrom(ctx)
	if inv == nil {
		return nil, nil, errors.New("mcp: the context is not that of a handler")
	}
	encoded, err := encodeObject("params", params)
	return inv, encoded, cmp.Or(checkExtension(method), err)
}

// Handle serves a method or a notification that the protocol does not have, as
// [Server.Handle] does. Notifications run as the callbacks of [Client.OnProgress]
// do, and requests concurrently.
func (c *Client) Handle(method string, h HandlerFunc) error { return c.handlers.add(method, h) }

// Notify sends a notification that the protocol does not have. Params are as for [Client.Do].
func (c *Client) Notify(ctx context.Context, method string, params any) error {
	o, err := newOutgoing(method, params)
	if err := cmp.Or(checkExtension(method), err); err != nil {
		return err
	}
	return c.notify(ctx, o)
}

func (c *Client) notify(ctx context.Context, o *outgoing) error {
	return c.withLink(ctx, o, func(ctx context.Context, l *link) error {
		data := l.encode(o, nil).data
		if len(data) > c.limits.MessageBytes {
			return fmt.Errorf("mcp: %s: %w", o.method, c.limits.tooLarge())
		}
		return l.send(ctx, data)
	})
}

// notifyHandler queues the handler of a notification, and reports whether it has one.
func (c *Client) notifyHandler(ctx context.Context, m *message) bool {
	h := c.handlers.get(m.method)
	if h == nil {
		return false
	}
	c.callBack(ctx, len(m.params), func(ctx context.Context) {
		if _, err := h(ctx, &Request{Method: m.method, Params: m.params}); err != nil {
			c.warn("a notification's handler failed", "method", m.method, "error", err)
		}
	})
	return true
}
