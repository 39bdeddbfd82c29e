// Gomcp serves, joins and calls Model Context Protocol servers.
//
// Run "gomcp help" for its commands, or see docs/gomcp.md.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"strings"
	"syscall"
)

const overview = `Gomcp serves, joins and calls Model Context Protocol servers.

  gomcp serve  [-http ADDR] [-demo] [-config FILE] [-proxy PREFIX=TARGET]... [-openapi PREFIX=FILE|URL]...
  gomcp list   [-json] TARGET
  gomcp call   [-json] TARGET TOOL [name=value ... | '{"name": ...}']
  gomcp read   [-json] TARGET URI
  gomcp prompt [-json] TARGET NAME [name=value ...]

` + targetHelp + `
Exit status is 0, 1 for a failure, and 2 for wrong usage.
"gomcp help COMMAND" lists a command's flags. To try it:

  gomcp call 'gomcp serve -demo' inv_check_stock sku=A-1
`

const targetHelp = `A TARGET is an http, https, ws or wss URL, or a command line in one argument.
Quotes in it are understood, and no shell is involved.`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	log := newConsole()
	err := run(ctx, log, os.Args[1:])
	stop()
	if err == nil || errors.Is(err, flag.ErrHelp) {
		return
	}
	log.printf("gomcp: %s\n", strings.ReplaceAll(err.Error(), ": mcp: ", ": "))
	if errors.As(err, new(usageError)) {
		log.printf("Run \"gomcp help\" for usage.\n")
		os.Exit(2)
	}
	os.Exit(1)
}

func run(ctx context.Context, log *console, args []string) error {
	if len(args) == 0 {
		log.printf("%s\n", overview)
		return usagef("no command given")
	}
	name, args := args[0], args[1:]
	if command, ok := clientCommands[name]; ok {
		return command.execute(ctx, log, name, args)
	}
	switch name {
	case "serve":
		if err := serve(ctx, log, args); err != nil {
			return fmt.Errorf("serve: %w", err)
		}
		return nil
	case "help", "-h", "-help", "--help":
		if len(args) > 0 && args[0] != name {
			return run(ctx, log, []string{args[0], "-h"})
		}
		_, err := fmt.Print(overview)
		return err
	}
	return usagef("unknown command %q: want serve, list, call, read or prompt", name)
}

// A usageError is a fault in the command line.
type usageError struct{ error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// parseFlags returns the operands, among which flags may stand anywhere.
func parseFlags(flags *flag.FlagSet, help string, args []string) (operands []string, err error) {
	flags.SetOutput(io.Discard)
	for {
		if err := flags.Parse(args); errors.Is(err, flag.ErrHelp) {
			fmt.Printf("Usage: gomcp %s %s\n\n", flags.Name(), help)
			flags.SetOutput(os.Stdout)
			flags.PrintDefaults()
			return nil, err
		} else if err != nil && len(operands) > 0 {
			return nil, usagef("%w; quote a command line as one argument", err)
		} else if err != nil {
			return nil, usageError{err}
		}
		rest := flags.Args()
		if used := len(args) - len(rest); len(rest) == 0 || used > 0 && args[used-1] == "--" {
			return append(operands, rest...), nil
		}
		operands, args = append(operands, rest[0]), rest[1:]
	}
}

// repeated defines a flag that may be given many times. Values are checked
// later, since package flag would quote a bad one, and it may hold a secret.
func repeated(flags *flag.FlagSet, values *[]string, name, usage string) {
	flags.Func(name, usage+" (repeatable)", func(value string) error {
		*values = append(*values, value)
		return nil
	})
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" {
		return info.Main.Version
	}
	return "(devel)"
}
