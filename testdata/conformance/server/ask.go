package main

// This file has the fixtures that ask the caller something. None of them knows
// which revision the caller speaks.

import (
	"context"
	"errors"
	"fmt"

	"github.com/mcp/mcp"
)

func addAskingTools(s *mcp.Server) error {
	type prompt struct {
		Prompt string `json:"prompt"`
	}
	capital := func(ctx context.Context, _ none) (string, error) {
		return sample(ctx, "capital_question", "What is the capital of France?")
	}
	return errors.Join(
		mcp.AddTool(s, tool("test_sampling", "Passes a prompt to the caller's model."),
			func(ctx context.Context, in prompt) (string, error) { return sample(ctx, "answer", in.Prompt) }),
		mcp.AddTool(s, tool("test_elicitation", "Asks for an account."), askAccount),
		mcp.AddTool(s, tool("test_elicitation_sep1034_defaults", "Asks a form with defaults."), askProfile),
		mcp.AddTool(s, tool("test_elicitation_sep1330_enums", "Asks a form with every kind of choice."), askChoices),
		mcp.AddTool(s, tool("test_missing_capability", "Needs sampling."), capital),
		mcp.AddTool(s, tool("test_streaming_elicitation", "Asks for a name."), greet),
		mcp.AddTool(s, tool("test_input_required_result_elicitation", "Asks for a name."), greet),
		mcp.AddTool(s, tool("test_input_required_result_sampling", "Asks the caller's model."), capital),
		mcp.AddTool(s, tool("test_input_required_result_list_roots", "Asks for roots."), listRoots),
		mcp.AddTool(s, tool("test_input_required_result_request_state", "Remembers a value across a question."), confirm),
		mcp.AddTool(s, tool("test_input_required_result_tampered_state", "Remembers a value across a question."), confirm),
		mcp.AddTool(s, tool("test_input_required_result_multiple_inputs", "Asks three things at once."), askAll),
		mcp.AddTool(s, tool("test_input_required_result_multi_round", "Asks two things in turn."), askInTurn),
		mcp.AddTool(s, tool("test_input_required_result_capabilities", "Asks the user or else the model."),
			func(ctx context.Context, _ none) (string, error) {
				text, err := greet(ctx, none{})
				if errors.Is(err, mcp.ErrMissingCapability) {
					return sample(ctx, "greeting", "Generate a greeting")
				}
				return text, err
			}),
		mcp.AddPrompt(s, mcp.Prompt{Name: "test_input_required_result_prompt", Description: "Asks for its context."}, askContext),
	)
}

type person struct {
	Name string `json:"name"`
}

func greet(ctx context.Context, _ none) (string, error) {
	p, err := mcp.Elicit[person](ctx, "user_name", "What is your name?")
	return "Hello, " + p.Name + "!", err
}

func sample(ctx context.Context, key, prompt string) (string, error) {
	reply, err := mcp.Sample(ctx, key, mcp.SampleParams{
		Messages:  []mcp.SampleMessage{{Role: "user", Content: []mcp.Content{mcp.Text(prompt)}}},
		MaxTokens: 100,
	})
	if err != nil {
		return "", err
	}
	return "LLM response: " + (&mcp.ToolResult{Content: reply.Content}).Text(), nil
}

func listRoots(ctx context.Context, _ none) (string, error) {
	roots, err := mcp.Roots(ctx, "client_roots")
	return fmt.Sprintf("Roots: %s", roots), err
}

func askAll(ctx context.Context, _ none) ([]mcp.Content, error) {
	name, err1 := greet(ctx, none{})
	greeting, err2 := sample(ctx, "greeting", "Generate a greeting")
	roots, err3 := listRoots(ctx, none{})
	return []mcp.Content{mcp.Text(name), mcp.Text(greeting), mcp.Text(roots)}, errors.Join(err1, err2, err3)
}

func askInTurn(ctx context.Context, _ none) (string, error) {
	p, err := mcp.Elicit[person](ctx, "step1", "Step 1: What is your name?")
	if err != nil {
		return "", err
	}
	taste, err := mcp.Elicit[struct {
		Color string `json:"color"`
	}](ctx, "step2", "Step 2: What is your favorite color?")
	return p.Name + " likes " + taste.Color, err
}

// confirm says "state-ok" only if the state came back from an earlier round.
func confirm(ctx context.Context, _ none) (string, error) {
	lost := false
	state, err := mcp.Remember(ctx, "state", func() (string, error) {
		lost = true
		return "state-ok", nil
	})
	if err != nil {
		return "", err
	}
	answer, err := mcp.Elicit[struct {
		OK bool `json:"ok"`
	}](ctx, "confirm", "Please confirm")
	if err == nil && lost {
		err = errors.New("the answer came without its state")
	}
	return fmt.Sprintf("%s: %t", state, answer.OK), err
}

func askContext(ctx context.Context, _ none) (string, error) {
	answer, err := mcp.Elicit[struct {
		Context string `json:"context"`
	}](ctx, "user_context", "What context should the prompt use?")
	return "Context: " + answer.Context, err
}

func askAccount(ctx context.Context, in struct {
	Message string `json:"message"`
}) (string, error) {
	account, err := mcp.Elicit[struct {
		Username string `json:"username" description:"The user's name."`
		Email    string `json:"email" description:"The user's email address."`
	}](ctx, "account", in.Message)
	return fmt.Sprintf("User response: %+v", account), err
}

func askProfile(ctx context.Context, _ none) (string, error) {
	profile, err := mcp.Elicit[struct {
		Name     string  `json:"name" default:"John Doe"`
		Age      int     `json:"age" default:"30"`
		Score    float64 `json:"score" default:"95.5"`
		Status   string  `json:"status" enum:"active,inactive,pending" default:"active"`
		Verified bool    `json:"verified" default:"true"`
	}](ctx, "profile", "Check your profile.")
	return fmt.Sprintf("Elicitation completed: action=accept, content=%+v", profile), err
}

func askChoices(ctx context.Context, _ none) (string, error) {
	const (
		plain  = `"type": "string", "enum": ["option1", "option2", "option3"]`
		titled = `[{"const": "value1", "title": "First"}, {"const": "value2", "title": "Second"}, {"const": "value3", "title": "Third"}]`
	)
	answer, err := mcp.Ask(ctx, "choices", mcp.ElicitParams{Message: "Make your choices.", Schema: []byte(`{"type": "object", "properties": {
		"untitledSingle": {` + plain + `},
		"titledSingle": {"type": "string", "oneOf": ` + titled + `},
		"legacyEnum": {"type": "string", "enum": ["opt1", "opt2", "opt3"], "enumNames": ["One", "Two", "Three"]},
		"untitledMulti": {"type": "array", "items": {` + plain + `}},
		"titledMulti": {"type": "array", "items": {"anyOf": ` + titled + `}}
	}}`)})
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("Elicitation completed: action=%s, content=%s", answer.Action, answer.Content), nil
}
