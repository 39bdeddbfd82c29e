package mcp_test

import (
	"context"
	"embed"
	"fmt"
	"log"
	"testing/fstest"

	"github.com/mcp/mcp"
)

//go:embed example_register_test.go
var pantrySource embed.FS

type Pantry struct{ jars map[string]int }

// CountJars says how much of something is left.
//
// Args:
//
//	food: What is in the jars.
//
//mcp:tool readonly
func (p *Pantry) CountJars(food string) int { return p.jars[food] }

// Label is the text on a jar.
//
//mcp:resource pantry://labels/{food} mime=text/markdown
func (p *Pantry) Label(food string) string { return "# " + food }

func ExampleServer_Register() {
	s := mcp.NewServer("pantry", "1.0.0", nil)
	if err := s.Register(&Pantry{jars: map[string]int{"honey": 3}}, pantrySource); err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for tool, err := range c.Tools(ctx) {
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%s: %s\n%s\n", tool.Name, tool.Description, tool.InputSchema)
	}
	fmt.Println(mcp.Call[int](ctx, c, "count_jars", map[string]string{"food": "honey"}))
	// Output:
	// count_jars: CountJars says how much of something is left.
	// {"type":"object","properties":{"food":{"type":"string","description":"What is in the jars."}},"required":["food"],"additionalProperties":false}
	// 3 <nil>
}

func ExampleAddFS() {
	notes := fstest.MapFS{"trips/to do.txt": {Data: []byte("Book the ferry.")}} // or os.DirFS, or an embed.FS
	s := mcp.NewServer("notes", "1.0.0", nil)
	if err := mcp.AddFS(s, mcp.Resource{URI: "notes:///{+path}", Name: "notes"}, notes); err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	c, err := mcp.Connect(ctx, mcp.InProcess(s), nil)
	if err != nil {
		log.Fatal(err)
	}
	defer c.Close()
	for _, uri := range []string{"notes:///", "notes:///trips/", "notes:///trips/to%20do.txt"} {
		result, err := c.ReadResource(ctx, uri)
		if err != nil {
			log.Fatal(err)
		}
		fmt.Printf("%q\n", result.Contents[0].Text)
	}
	// Output:
	// "notes:///trips/\r\n"
	// "notes:///trips/to%20do.txt\r\n"
	// "Book the ferry."
}
