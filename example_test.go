package mcp_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"log/slog"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/mcp/mcp"
)

// A server with one tool, served over HTTP, and a client that calls it.
func Example() {
	type stockArgs struct {
		SKU   string `json:"sku" description:"Product SKU code." pattern:"^[A-Z0-9-]+$"`
		Depot string `json:"depot,omitempty" enum:"north,south" default:"north"`
	}
	s := mcp.NewServer("inventory", "1.0.0", nil)
	err := mcp.AddTool(s, mcp.Tool{Name: "check_stock", Description: "Check the stock level of a SKU."},
		func(ctx context.Context, in stockArgs) (int, error) { return 42, nil })
	if err != nil {
		log.Fatal(err)
	}
	web := httptest.NewServer(s.HTTPHandler(nil)) // or s.ServeStdio(ctx)
	defer web.Close()

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.URL(web.URL+"/mcp"), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(mcp.Call[int](ctx, c, "check_stock", stockArgs{SKU: "A-1"}))
	// Output: 42 <nil>
}

// The types give the schemas. Arguments are converted where nothing is lost,
// and what does not fit goes back to the model as an error that it can act on.
func ExampleAddTool() {
	type search struct {
		Query string `json:"query"`
		Limit int    `json:"limit" minimum:"1" maximum:"50" default:"10"`
	}
	type hits struct {
		Titles []string `json:"titles"`
	}
	s := mcp.NewServer("library", "1.0.0", &mcp.ServerOptions{Logger: slog.New(slog.DiscardHandler)})
	err := mcp.AddTool(s, mcp.Tool{Name: "search", Description: "Find books.\n\nArgs:\n  query: Words in the title."},
		func(ctx context.Context, in search) (hits, error) {
			return hits{[]string{fmt.Sprint(in.Limit, " ways to ", in.Query)}}, nil
		})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for tool, err := range c.Tools(ctx) {
		fmt.Printf("%s %v\n%s\n%s\n", tool.Description, err, tool.InputSchema, tool.OutputSchema)
	}
	fmt.Println(mcp.Call[hits](ctx, c, "search", map[string]any{"query": "cook", "limit": "5"}))
	fmt.Println(mcp.Call[hits](ctx, c, "search", map[string]any{"query": "cook", "limit": 99}))
	// Output:
	// Find books. <nil>
	// {"type":"object","properties":{"query":{"type":"string","description":"Words in the title."},"limit":{"type":"integer","minimum":1,"maximum":50,"default":10}},"required":["query"],"additionalProperties":false}
	// {"type":"object","properties":{"titles":{"type":"array","items":{"type":"string"}}},"required":["titles"]}
	// {[5 ways to cook]} <nil>
	// {[]} mcp: tool "search" failed: invalid arguments: limit: expected at most 50, got 99
}

func ExampleAddResource() {
	type item struct {
		ID   int    `json:"id"`
		Name string `json:"name,omitempty"`
	}
	s := mcp.NewServer("shop", "1.0.0", nil)
	err := errors.Join(
		mcp.AddResource(s, mcp.Resource{URI: "shop://hours"},
			func(context.Context, struct{}) (string, error) { return "9 to 5", nil }),
		mcp.AddResource(s, mcp.Resource{URI: "shop://items/{id}", Name: "item"},
			func(_ context.Context, in item) (item, error) {
				if in.ID != 7 {
					return item{}, fs.ErrNotExist
				}
				return item{7, "Kettle"}, nil
			}))
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for _, uri := range []string{"shop://hours", "shop://items/7", "shop://items/8"} {
		if read, err := c.ReadResource(ctx, uri); err == nil {
			fmt.Println(read.Contents[0].MIMEType, read.Contents[0].Text)
		} else {
			fmt.Println("missing:", errors.Is(err, fs.ErrNotExist))
		}
	}
	// Output:
	// text/plain 9 to 5
	// application/json {"id":7,"name":"Kettle"}
	// missing: true
}

func ExampleResource_Expand() {
	files := mcp.Resource{URITemplate: "file:///{+path}{?line}"}
	fmt.Println(files.Expand(map[string]any{"path": "notes/to do.txt", "line": "3"}))
	// Output: file:///notes/to%20do.txt?line=3 <nil>
}

func ExampleAddPrompt() {
	type review struct {
		Code  string `json:"code" description:"The code to review."`
		Notes int    `json:"notes" default:"3"`
	}
	s := mcp.NewServer("reviewer", "1.0.0", nil)
	err := mcp.AddPrompt(s, mcp.Prompt{Name: "review"}, func(_ context.Context, in review) (string, error) {
		return fmt.Sprintf("Give %d notes on: %s", in.Notes, in.Code), nil
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	prompt, err := c.GetPrompt(ctx, "review", map[string]string{"code": "x = x"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(prompt.Messages[0].Role+":", prompt.Messages[0].Content.Text)
	// Output: user: Give 3 notes on: x = x
}

func ExampleClient_Complete() {
	s := mcp.NewServer("weather", "1.0.0", nil)
	err := mcp.AddResource(s, mcp.Resource{
		URI: "weather://{city}",
		Complete: func(_ context.Context, p mcp.CompleteParams) (cities []string, _ error) {
			for _, city := range []string{"lima", "lisbon", "oslo"} {
				if strings.HasPrefix(city, p.Value) {
					cities = append(cities, city)
				}
			}
			return cities, nil
		},
	}, func(_ context.Context, in map[string]string) (string, error) { return "Sunny in " + in["city"], nil })
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	completion, err := c.Complete(ctx, mcp.KindTemplate, "weather://{city}", mcp.CompleteParams{Argument: "city", Value: "li"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(completion.Values)
	// Output: [lima lisbon]
}

// Progress and log records reach the caller in order, before the result.
func ExampleReportProgress() {
	s := mcp.NewServer("importer", "1.0.0", nil)
	err := mcp.AddTool(s, mcp.Tool{Name: "import"}, func(ctx context.Context, _ struct{}) (string, error) {
		mcp.ReportProgress(ctx, 1, 2, "reading")
		mcp.Logger(ctx).Warn("row skipped", "row", 17)
		mcp.ReportProgress(ctx, 2, 2, "writing")
		return "imported", nil
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	c.OnProgress(func(_ context.Context, p mcp.Progress) { fmt.Println(p.Done, "of", p.Total, p.Message) })
	c.OnLog(func(_ context.Context, r mcp.LogRecord) { fmt.Println(r.Level, string(r.Data)) })
	if err := c.SetLogLevel(ctx, slog.LevelInfo); err != nil {
		log.Fatal(err)
	}
	fmt.Println(mcp.Call[string](ctx, c, "import", nil))
	// Output:
	// 1 of 2 reading
	// WARN {"msg":"row skipped","row":17}
	// 2 of 2 writing
	// imported <nil>
}

// The handler runs twice: once to ask, and once with the answer. The quote is
// made only in the first run.
func ExampleElicit() {
	type confirmation struct {
		Agreed bool   `json:"agreed"`
		Speed  string `json:"speed" enum:"standard,express" default:"standard"`
	}
	s := mcp.NewServer("shop", "1.0.0", nil)
	err := mcp.AddTool(s, mcp.Tool{Name: "order"}, func(ctx context.Context, _ struct{}) (string, error) {
		price, err := mcp.Remember(ctx, "price", func() (int, error) {
			fmt.Println("quoting")
			return 40, nil
		})
		if err != nil {
			return "", err
		}
		answer, err := mcp.Elicit[confirmation](ctx, "confirm", fmt.Sprintf("Pay %d?", price))
		if errors.Is(err, mcp.ErrDeclined) || err == nil && !answer.Agreed {
			return "not ordered", nil
		} else if err != nil {
			return "", err // ErrInputRequired, the first time
		}
		return "ordered, " + answer.Speed, nil
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), &mcp.ClientOptions{
		Elicit: func(_ context.Context, p mcp.ElicitParams) (*mcp.ElicitResult, error) {
			fmt.Println(p.Message)
			return &mcp.ElicitResult{Action: "accept", Content: []byte(`{"agreed": true}`)}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(mcp.Call[string](ctx, c, "order", nil))
	// Output:
	// quoting
	// Pay 40?
	// ordered, standard <nil>
}

// Two questions go out in one round, since both are asked before returning.
func ExampleSample() {
	s := mcp.NewServer("namer", "1.0.0", nil)
	err := mcp.AddTool(s, mcp.Tool{Name: "new_project"}, func(ctx context.Context, _ struct{}) (string, error) {
		roots, rootsErr := mcp.Roots(ctx, "roots")
		name, nameErr := mcp.Sample(ctx, "name", mcp.SampleParams{
			MaxTokens: 10,
			Messages:  []mcp.SampleMessage{{Role: "user", Content: []mcp.Content{mcp.Text("Name a bird.")}}},
		})
		if err := errors.Join(rootsErr, nameErr); err != nil {
			return "", err
		}
		return roots[0].URI + "/" + name.Content[0].Text, nil
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), &mcp.ClientOptions{
		Roots: []mcp.Root{{URI: "file:///projects"}},
		Sample: func(context.Context, mcp.SampleParams) (*mcp.SampleMessage, error) {
			return &mcp.SampleMessage{Model: "canned", Content: []mcp.Content{mcp.Text("wren")}}, nil
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	fmt.Println(mcp.Call[string](ctx, c, "new_project", nil))
	// Output: file:///projects/wren <nil>
}

// Middleware that logs and times each call, and a timeout for one tool.
func ExampleServer_Use() {
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{
		ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
			if a.Key == slog.TimeKey || a.Key == "took" {
				return slog.Attr{} // these differ from run to run
			}
			return a
		},
	}))
	s := mcp.NewServer("reports", "1.0.0", &mcp.ServerOptions{Logger: slog.New(slog.DiscardHandler)})
	s.Use(func(next mcp.HandlerFunc) mcp.HandlerFunc {
		return func(ctx context.Context, req *mcp.Request) (any, error) {
			start := time.Now()
			result, err := next(ctx, req)
			logger.Info(req.Method, "target", req.Target, "client", mcp.BindingFrom(ctx).Client.Name, "failed", err != nil, "took", time.Since(start))
			return result, err
		}
	})
	err := mcp.AddTool(s, mcp.Tool{Name: "slow"}, func(ctx context.Context, _ struct{}) (string, error) {
		<-ctx.Done()
		return "", ctx.Err()
	}, mcp.Timeout(time.Millisecond))
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), &mcp.ClientOptions{Info: mcp.Implementation{Name: "desk"}})
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	_, err = mcp.Call[string](ctx, c, "slow", nil)
	fmt.Println(err)
	// Output:
	// level=INFO msg=server/discover target="" client=desk failed=false
	// level=INFO msg=tools/call target=slow client=desk failed=true
	// mcp: tool "slow" failed: timed out after 1ms: context deadline exceeded
}

func ExampleServer_Lifespan() {
	s := mcp.NewServer("shop", "1.0.0", nil)
	for _, name := range []string{"database", "cache"} {
		s.Lifespan(func(context.Context) (stop func(context.Context) error, err error) {
			fmt.Println("open", name)
			return func(context.Context) error {
				fmt.Println("close", name)
				return nil
			}, nil
		})
	}
	ctx := context.Background()
	if err := s.Start(ctx); err != nil { // or left to the first request
		log.Fatal(err)
	}
	if err := s.Shutdown(ctx); err != nil {
		log.Fatal(err)
	}
	// Output:
	// open database
	// open cache
	// close cache
	// close database
}

// Entries come and go while the server runs, and clients that listen are told.
func ExampleServer_Remove() {
	s := mcp.NewServer("shop", "1.0.0", nil)
	for _, name := range []string{"browse", "winter_sale"} {
		err := mcp.AddTool(s, mcp.Tool{Name: name}, func(context.Context, struct{}) (string, error) { return "", nil })
		if err != nil {
			log.Fatal(err)
		}
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	changed := make(chan mcp.Kind, 1)
	stop, err := c.OnListChanged(ctx, func(_ context.Context, kind mcp.Kind) { changed <- kind })
	if err != nil {
		log.Fatal(err)
	}
	defer stop()

	s.Remove(mcp.KindTool, "winter_sale")
	fmt.Println("changed:", <-changed)
	for tool, err := range c.Tools(ctx) {
		fmt.Println(tool.Name, err)
	}
	// Output:
	// changed: tool
	// browse <nil>
}

// A test of one's own server needs no socket, and can run in either era.
func ExampleInProcess() {
	s := mcp.NewServer("greeter", "1.0.0", nil)
	err := mcp.AddTool(s, mcp.Tool{Name: "greet"}, func(ctx context.Context, _ struct{}) (string, error) {
		name, err := mcp.Elicit[string](ctx, "name", "What is your name?")
		return "Hello, " + name, err
	})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	for _, revision := range []string{mcp.RevisionSession, mcp.RevisionStateless} {
		c, err := mcp.Connect(ctx, mcp.InProcess(s), &mcp.ClientOptions{
			Revision: revision,
			Elicit: func(context.Context, mcp.ElicitParams) (*mcp.ElicitResult, error) {
				return &mcp.ElicitResult{Action: "accept", Content: []byte(`{"value": "Ada"}`)}, nil
			},
		})
		if err != nil {
			log.Fatal(err)
		}
		greeting, err := mcp.Call[string](ctx, c, "greet", nil)
		fmt.Println(c.Server().Revision, greeting, err)
		c.Close()
	}
	// Output:
	// 2025-11-25 Hello, Ada <nil>
	// 2026-07-28 Hello, Ada <nil>
}

// ServeStdio is this with os.Stdin and os.Stdout.
func ExampleServer_Serve() {
	s := mcp.NewServer("quiet", "1.0.0", nil)
	input := strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`)
	var output strings.Builder
	if err := s.Serve(context.Background(), mcp.LineConn(input, &output)); err != nil {
		log.Fatal(err)
	}
	fmt.Print(output.String())
	// Output: {"jsonrpc":"2.0","id":1,"result":{}}
}
