package main

// This file is the serve command: its flags, and its life from start to signal.

import (
	"context"
	"flag"
	"net"
	"net/http"
	"os"
	"os/signal"
	"regexp"
	"strings"
	"syscall"
	"time"

	"github.com/mcp/mcp"
)

const serveHelp = `[flags]

Serves the given sources as one server, on standard input and output or with -http.
A PREFIX is joined to its source's names, and may be empty. One source with no
prefix is a bridge. If ` + tokenVariable + ` is set, HTTP clients must send it as a bearer token.
` + targetHelp

// shutdownGrace is how long running calls have to finish after a signal.
const shutdownGrace = 3 * time.Second

type serveFlags struct {
	demo                             bool
	config                           string
	proxies, apis, baseURLs, headers []string
	wait                             time.Duration
	http                             httpFlags
}

func serve(ctx context.Context, log *console, args []string) error {
	var f serveFlags
	flags := flag.NewFlagSet("serve", flag.ContinueOnError)
	flags.BoolVar(&f.demo, "demo", false, "serve a ping tool and a small inventory")
	flags.StringVar(&f.config, "config", "", "serve the mcpServers in a JSON `FILE`")
	repeated(flags, &f.proxies, "proxy", "serve another MCP server: `PREFIX=TARGET`")
	repeated(flags, &f.apis, "openapi", "serve a REST API from its OpenAPI document: `PREFIX=FILE|URL`")
	repeated(flags, &f.baseURLs, "base-url", "say where a REST API is: `PREFIX=URL`")
	repeated(flags, &f.headers, "header", "send an HTTP header to one source: `'PREFIX=Name: value'`")
	flags.DurationVar(&f.wait, "wait", 10*time.Second, "how long to wait for the config's servers before serving without them")
	flags.StringVar(&f.http.addr, "http", "", "serve every network transport at /mcp on `ADDR`, such as 127.0.0.1:8080")
	repeated(flags, &f.http.hosts, "allow-host", "accept requests addressed to `HOST`, besides localhost and IP addresses")
	repeated(flags, &f.http.origins, "allow-origin", "accept requests from web pages at `ORIGIN`, such as https://app.example.com")
	flags.BoolVar(&f.http.noAuth, "no-auth", false, "listen beyond loopback even without "+tokenVariable)
	if operands, err := parseFlags(flags, serveHelp, args); err != nil {
		return err
	} else if len(operands) > 0 {
		return usagef("it takes only flags; quote a -proxy command line as one argument")
	}

	lineage, err := extendLineage(f.config, args)
	if err != nil {
		return err
	}
	sources, err := f.sources(log)
	if err != nil {
		return err
	}
	listener, err := f.http.listen(log)
	if err != nil {
		return err
	}
	if listener != nil {
		defer listener.Close()
		if err := refuseOwnAddress(ctx, listener.Addr().(*net.TCPAddr), sources); err != nil {
			return err
		}
	}

	// A closed pipe must be an error to handle, and not the end of the process.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	g := &gateway{log: log, lineage: lineage, wait: f.wait, sources: sources}
	defer g.close()
	if err = g.open(ctx); err == nil && listener != nil {
		err = f.http.serve(ctx, g, listener, f.demo)
	} else if err == nil {
		err = g.server.ServeStdio(ctx)
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// sources returns those of the command line and the config.
func (f *serveFlags) sources(log *console) (sources []*source, err error) {
	if f.demo {
		sources = append(sources, &source{name: "demo", demo: true})
	}
	err = eachPrefixed("-proxy", "TARGET", f.proxies, func(prefix, target string) (err error) {
		s := &source{prefix: prefix, header: http.Header{}}
		if sources = append(sources, s); isURL(target) {
			s.url, s.name = target, mcp.URL(target).String()
		} else if s.child, err = parseCommand(target); err == nil {
			s.name = s.child.String()
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	err = eachPrefixed("-openapi", "FILE|URL", f.apis, func(prefix, document string) error {
		s := &source{name: document, prefix: prefix, document: document, header: http.Header{}}
		if sources = append(sources, s); isURL(document) {
			s.name = mcp.URL(document).String()
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	if f.config != "" {
		entries, err := readConfig(log, f.config)
		if err != nil {
			return nil, err
		}
		sources = append(sources, entries...)
	}
	if len(sources) == 0 {
		return nil, usagef("nothing to serve: give -demo, -config, -proxy or -openapi")
	}

	err = eachPrefixed("-base-url", "URL", f.baseURLs, func(prefix, base string) error {
		s, err := only(sources, prefix, "OpenAPI source", func(s *source) bool { return s.document != "" })
		if err == nil {
			s.baseURL = base
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return sources, eachPrefixed("-header", "Name: value", f.headers, func(prefix, line string) error {
		s, err := only(sources, prefix, "URL or OpenAPI source", func(s *source) bool { return s.url != "" || s.document != "" })
		if err != nil {
			return err
		}
		return addHeader(s.header, line)
	})
}

var isPrefix = regexp.MustCompile(`^[A-Za-z0-9_.-]*$`).MatchString

const prefixRule = `may hold only ASCII letters, digits, "_", "-" and "."`

// eachPrefixed calls fn with the two halves of each of a flag's values.
func eachPrefixed(name, form string, values []string, fn func(prefix, rest string) error) error {
	for _, value := range values {
		prefix, rest, _ := strings.Cut(value, "=")
		if rest == "" || !isPrefix(prefix) {
			return usagef("%s: want 'PREFIX=%s', or '=%[2]s' for no prefix; a prefix %s", name, form, prefixRule)
		}
		if err := fn(prefix, rest); err != nil {
			return usagef("%s: %w", name, err)
		}
	}
	return nil
}

// only returns the one source of a kind that has the prefix.
func only(sources []*source, prefix, kind string, isKind func(*source) bool) (found *source, err error) {
	for _, s := range sources {
		if s.prefix == prefix && isKind(s) {
			if found != nil {
				return nil, usagef("more than one %s has the prefix %q", kind, prefix)
			}
			found = s
		}
	}
	if found == nil {
		return nil, usagef("no %s has the prefix %q", kind, prefix)
	}
	return found, nil
}
