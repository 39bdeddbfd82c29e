package main

// This file has the fixtures that ask the caller nothing.

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/png"
	"sync"
	"time"

	"github.com/mcp/mcp"
)

// none is the input of a handler that takes no arguments.
type none = struct{}

func tool(name, description string) mcp.Tool { return mcp.Tool{Name: name, Description: description} }

// always makes a handler that returns out.
func always[Out any](out Out) func(context.Context, none) (Out, error) {
	return func(context.Context, none) (Out, error) { return out, nil }
}

func pixel() mcp.Content {
	var data bytes.Buffer
	if err := png.Encode(&data, image.NewGray(image.Rect(0, 0, 1, 1))); err != nil {
		panic(err)
	}
	return mcp.Content{Type: "image", MIMEType: "image/png", Data: data.Bytes()}
}

// silence is a WAV file of two 8-bit samples at 8 kHz.
const silence = "RIFF\x26\x00\x00\x00WAVEfmt \x10\x00\x00\x00\x01\x00\x01\x00\x40\x1f\x00\x00\x40\x1f\x00\x00\x01\x00\x08\x00data\x02\x00\x00\x00\x80\x80"

func embedded(uri, mimeType, text string) mcp.Content {
	return mcp.Content{Type: "resource", Resource: &mcp.ResourceContents{URI: uri, MIMEType: mimeType, Text: text}}
}

func addContentTools(s *mcp.Server) error {
	return errors.Join(
		mcp.AddTool(s, tool("test_simple_text", "Returns text."), always("This is a simple text response for testing.")),
		mcp.AddTool(s, tool("test_image_content", "Returns an image."), always(pixel())),
		mcp.AddTool(s, tool("test_audio_content", "Returns a sound."), always(mcp.Content{Type: "audio", MIMEType: "audio/wav", Data: []byte(silence)})),
		mcp.AddTool(s, tool("test_embedded_resource", "Returns a resource."),
			always(embedded("test://embedded-resource", "text/plain", "This is an embedded resource content."))),
		mcp.AddTool(s, tool("test_multiple_content_types", "Returns three kinds of content."), always([]mcp.Content{
			mcp.Text("Multiple content types test:"),
			pixel(),
			embedded("test://mixed-content-resource", "application/json", `{"test":"data","value":123}`),
		})),
		mcp.AddTool(s, tool("test_error_handling", "Fails."), func(context.Context, none) (string, error) {
			return "", errors.New("this tool intentionally returns an error for testing")
		}),
	)
}

// addLiveTools adds the tools that cause notifications.
func addLiveTools(s *mcp.Server) error {
	const pause = 50 * time.Millisecond
	logging := func(ctx context.Context, _ none) (string, error) {
		for _, message := range []string{"Tool execution started", "Tool processing data", "Tool execution completed"} {
			mcp.Logger(ctx).Info(message)
			time.Sleep(pause)
		}
		return "Logged three records.", nil
	}
	progress := func(ctx context.Context, _ none) (string, error) {
		for _, done := range []float64{0, 50, 100} {
			mcp.ReportProgress(ctx, done, 100, "")
			time.Sleep(pause)
		}
		return "Reported three steps.", nil
	}
	var mu sync.Mutex
	toggle := func(kind mcp.Kind, add func() error) func(context.Context, none) (string, error) {
		return func(context.Context, none) (string, error) {
			mu.Lock()
			defer mu.Unlock()
			if s.Remove(kind, "transient") {
				return "Removed.", nil
			}
			return "Added.", add()
		}
	}
	return errors.Join(
		mcp.AddTool(s, tool("test_tool_with_logging", "Logs as it works."), logging),
		mcp.AddTool(s, tool("test_logging_tool", "Logs as it works."), logging),
		mcp.AddTool(s, tool("test_tool_with_progress", "Reports progress."), progress),
		mcp.AddTool(s, tool("test_reconnection", "Logs as it works, on a stream that can be resumed."), logging),
		mcp.AddTool(s, tool("test_trigger_tool_change", "Adds or removes a tool."), toggle(mcp.KindTool, func() error {
			return mcp.AddTool(s, tool("transient", "Comes and goes."), always("Here."))
		})),
		mcp.AddTool(s, tool("test_trigger_prompt_change", "Adds or removes a prompt."), toggle(mcp.KindPrompt, func() error {
			return mcp.AddPrompt(s, mcp.Prompt{Name: "transient", Description: "Comes and goes."}, always("Here."))
		})),
	)
}

// contactSchema has the keywords that the suite expects to find in the list.
const contactSchema = `{
	"$schema": "https://json-schema.org/draft/2020-12/schema",
	"type": "object",
	"$defs": {"address": {"$anchor": "addressDef", "type": "object", "properties": {"street": {"type": "string"}, "city": {"type": "string"}}}},
	"properties": {
		"name": {"type": "string"},
		"address": {"$ref": "#/$defs/address"},
		"contactMethod": {"type": "string", "enum": ["phone", "email"]},
		"phone": {"type": "string"},
		"email": {"type": "string"}
	},
	"allOf": [{"anyOf": [{"required": ["phone"]}, {"required": ["email"]}]}],
	"if": {"properties": {"contactMethod": {"const": "phone"}}, "required": ["contactMethod"]},
	"then": {"required": ["phone"]},
	"else": {"required": ["email"]},
	"additionalProperties": false
}`

func addSchemaTools(s *mcp.Server) error {
	type route struct {
		Region string `json:"region" x-mcp-header:"Region"`
	}
	return errors.Join(
		mcp.AddTool(s, mcp.Tool{Name: "json_schema_2020_12_tool", Description: "Takes a contact.", InputSchema: []byte(contactSchema)},
			func(_ context.Context, in map[string]any) (string, error) { return fmt.Sprint(in), nil }),
		mcp.AddTool(s, tool("test_region_header", "Takes an argument that is also a header."),
			func(_ context.Context, in route) (string, error) { return in.Region, nil }),
	)
}

func addResources(s *mcp.Server) error {
	type key struct {
		ID string `json:"id"`
	}
	type item struct {
		ID           string `json:"id"`
		TemplateTest bool   `json:"templateTest"`
		Data         string `json:"data"`
	}
	return errors.Join(
		mcp.AddResource(s, mcp.Resource{URI: "test://static-text", Description: "Some text."}, always("This is the content of the static text resource.")),
		mcp.AddResource(s, mcp.Resource{URI: "test://static-binary", Description: "An image.", MIMEType: "image/png"}, always(pixel().Data)),
		mcp.AddResource(s, mcp.Resource{URI: "test://watched-resource", Description: "Something to subscribe to."}, always("Watched.")),
		mcp.AddResource(s, mcp.Resource{URITemplate: "test://template/{id}/data", Description: "An item."},
			func(_ context.Context, in key) (item, error) { return item{in.ID, true, "Data for ID: " + in.ID}, nil }),
	)
}

func addPrompts(s *mcp.Server) error {
	type pair struct {
		First  string `json:"arg1" description:"The first argument."`
		Second string `json:"arg2" description:"The second argument."`
	}
	type link struct {
		URI string `json:"resourceUri" description:"What to embed."`
	}
	complete := func(_ context.Context, p mcp.CompleteParams) ([]string, error) {
		return []string{p.Value + "1", p.Value + "2"}, nil
	}
	return errors.Join(
		mcp.AddPrompt(s, mcp.Prompt{Name: "test_simple_prompt", Description: "One message."}, always("This is a simple prompt for testing.")),
		mcp.AddPrompt(s, mcp.Prompt{Name: "test_prompt_with_arguments", Description: "Repeats its arguments.", Complete: complete},
			func(_ context.Context, in pair) (string, error) {
				return fmt.Sprintf("Prompt with arguments: arg1='%s', arg2='%s'", in.First, in.Second), nil
			}),
		mcp.AddPrompt(s, mcp.Prompt{Name: "test_prompt_with_embedded_resource", Description: "Embeds a resource."},
			func(_ context.Context, in link) ([]mcp.PromptMessage, error) {
				return []mcp.PromptMessage{
					{Content: embedded(in.URI, "text/plain", "Embedded resource content for testing.")},
					{Content: mcp.Text("Please process the embedded resource above.")},
				}, nil
			}),
		mcp.AddPrompt(s, mcp.Prompt{Name: "test_prompt_with_image", Description: "Shows an image."},
			always([]mcp.PromptMessage{{Content: pixel()}, {Content: mcp.Text("Please analyze the image above.")}})),
	)
}
