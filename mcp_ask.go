package mcp

// This file has the protocol's questions from server to client, and their answers.

import "encoding/json"

// ElicitParams ask the user to fill in a form or, if URL is set, to visit a
// page. Secrets must never be asked for in a form.
type ElicitParams struct {
	Message string `json:"message"`
	// Schema describes the form: an object whose properties are strings,
	// numbers, booleans or lists of choices.
	Schema json.RawMessage `json:"requestedSchema,omitempty"`
	URL    string          `json:"url,omitempty"`
	Meta   json.RawMessage `json:"_meta,omitempty"`
}

// MarshalJSON adds the mode that goes with a URL.
func (p ElicitParams) MarshalJSON() ([]byte, error) {
	type plain ElicitParams
	data, err := jsonMarshal(plain(p))
	if err == nil && p.URL != "" {
		data = jsonSet(data, "mode", []byte(`"url"`))
	}
	return data, err
}

// An ElicitResult is the user's answer.
type ElicitResult struct {
	Action  string          `json:"action"`            // "accept", "decline" or "cancel"
	Content json.RawMessage `json:"content,omitempty"` // an accepted form's values
	Meta    json.RawMessage `json:"_meta,omitempty"`
}

// SampleParams ask the client's model for the next message.
type SampleParams struct {
	Messages      []SampleMessage `json:"messages"`
	MaxTokens     int             `json:"maxTokens"`
	SystemPrompt  string          `json:"systemPrompt,omitempty"`
	Temperature   *float64        `json:"temperature,omitempty"`
	StopSequences []string        `json:"stopSequences,omitempty"`
	// Tools are offered to the model, which answers with tool_use content.
	Tools []Tool `json:"tools,omitempty"`
	// ToolChoice, such as {"mode": "required"}, and ModelPreferences, such as
	// {"hints": [{"name": "small"}], "speedPriority": 0.8}, are the protocol's objects.
	ToolChoice       json.RawMessage `json:"toolChoice,omitempty"`
	ModelPreferences json.RawMessage `json:"modelPreferences,omitempty"`
	IncludeContext   string          `json:"includeContext,omitempty"`
	Metadata         json.RawMessage `json:"metadata,omitempty"` // for the model's provider
	Meta             json.RawMessage `json:"_meta,omitempty"`
}

// A SampleMessage is one turn of a conversation with a model. Model and
// StopReason are set in the turn that the model produced.
type SampleMessage struct {
	Role       string          `json:"role"` // "user" or "assistant"
	Content    []Content       `json:"content"`
	Model      string          `json:"model,omitempty"`
	StopReason string          `json:"stopReason,omitempty"` // such as "endTurn", "maxTokens" or "toolUse"
	Meta       json.RawMessage `json:"_meta,omitempty"`
}

// MarshalJSON writes a single block without a list, as every revision allows.
func (m SampleMessage) MarshalJSON() ([]byte, error) {
	type plain SampleMessage
	if m.Content == nil {
		m.Content = []Content{Text("")}
	}
	data, err := jsonMarshal(plain(m))
	if err == nil && len(m.Content) == 1 {
		list := jsonGet(data, "content")
		data = jsonSet(data, "content", list[1:len(list)-1])
	}
	return data, err
}

// UnmarshalJSON reads content that is one block or a list of them.
func (m *SampleMessage) UnmarshalJSON(data []byte) error {
	type plain SampleMessage
	data, err := jsonValue(data)
	if err != nil {
		return err
	}
	if block := jsonGet(data, "content"); jsonIs(block, '{') {
		data = jsonSet(data, "content", []byte("["+string(block)+"]"))
	}
	return json.Unmarshal(data, (*plain)(m))
}

// A Root is a directory or file that the client invites the server to work in.
type Root struct {
	URI  string          `json:"uri"` // a file URI
	Name string          `json:"name,omitempty"`
	Meta json.RawMessage `json:"_meta,omitempty"`
}
