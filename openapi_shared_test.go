//go:build shared

package mcp_test

import (
	"encoding/json"
	"maps"
	"math"
	"mime"
	"os"
	"path"
	"regexp"
	"regexp/syntax"
	"strings"
	"testing"

	"github.com/mcp/mcp"
)

const openapiData = "../shared/data/openapi/"

func openapiRead(t *testing.T, name string) []byte {
	data, err := os.ReadFile(openapiData + name)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

// An openapiSample is the part of a schema that generating a value needs.
type openapiSample struct {
	Ref                                string                    `json:"$ref"`
	Defs                               map[string]*openapiSample `json:"$defs"`
	Type, Pattern                      string
	Const                              any
	Enum                               []any
	AnyOf, PrefixItems                 []*openapiSample
	Items                              *openapiSample
	Properties                         map[string]*openapiSample
	Required                           []string
	Minimum, ExclusiveMinimum, Maximum *float64
	MinLength, MinItems, MinProperties int
}

// value returns a value that s allows, with optional properties down to depth.
func (s *openapiSample) value(root *openapiSample, depth int) any {
	switch {
	case s == nil:
		return "a"
	case s.Ref != "":
		return root.Defs[path.Base(s.Ref)].value(root, depth)
	case s.Const != nil:
		return s.Const
	case s.Enum != nil:
		return s.Enum[0]
	case s.AnyOf != nil && s.Properties == nil:
		return s.AnyOf[0].value(root, depth)
	case s.Type == "boolean":
		return true
	case s.Type == "integer" || s.Type == "number":
		if s.ExclusiveMinimum != nil && s.Maximum == nil {
			return *s.ExclusiveMinimum + 1
		} else if s.Minimum != nil {
			return math.Ceil(*s.Minimum)
		}
		return 1
	case s.Type == "array":
		var items []any
		for _, item := range s.PrefixItems {
			items = append(items, item.value(root, depth-1))
		}
		for len(items) < max(s.MinItems, 1) {
			items = append(items, s.Items.value(root, depth-1))
		}
		return items
	case s.Type == "object" || s.Required != nil:
		object := map[string]any{}
		for _, name := range s.Required {
			object[name] = s.Properties[name].value(root, depth-1)
		}
		for name, p := range s.Properties {
			if depth > 0 || s.AnyOf != nil || len(object) < s.MinProperties {
				object[name] = p.value(root, depth-1)
			}
		}
		if s.AnyOf != nil {
			more, _ := s.AnyOf[0].value(root, depth).(map[string]any)
			maps.Copy(more, object)
			return more
		}
		return object
	case s.Pattern != "":
		re, _ := syntax.Parse(s.Pattern, syntax.Perl)
		return openapiMatching(re, max(s.MinLength, 1))
	}
	return strings.Repeat("a", max(s.MinLength, 2))
}

// openapiMatching returns text that re matches, repeating open-ended parts n times.
func openapiMatching(re *syntax.Regexp, n int) (text string) {
	switch re.Op {
	case syntax.OpLiteral:
		return string(re.Rune)
	case syntax.OpAnyChar, syntax.OpAnyCharNotNL:
		return "a"
	case syntax.OpCharClass:
		return string(min(re.Rune[len(re.Rune)-1], max('z', re.Rune[len(re.Rune)-2])))
	case syntax.OpAlternate, syntax.OpCapture:
		return openapiMatching(re.Sub[0], n)
	case syntax.OpStar, syntax.OpPlus:
		return strings.Repeat(openapiMatching(re.Sub[0], 1), n)
	case syntax.OpRepeat:
		return strings.Repeat(openapiMatching(re.Sub[0], 1), max(re.Min, min(n, re.Max)))
	case syntax.OpConcat:
		for _, sub := range re.Sub {
			text += openapiMatching(sub, n)
		}
	}
	return text
}

// openapiListed reads a document's JSON form, apart from the code under test.
func openapiListed(t *testing.T, file string) (document struct {
	Paths      map[string]map[string]json.RawMessage
	Components struct{ RequestBodies map[string]openapiListedBody }
}) {
	source := func(file string) []byte {
		if name, ok := strings.CutSuffix(file, ".yaml"); ok {
			file = "expected/" + name + ".json"
		}
		return openapiRead(t, file)
	}
	if err := json.Unmarshal(source(file), &document); err != nil {
		t.Fatal(err)
	}
	for _, item := range document.Paths {
		var ref string
		if json.Unmarshal(item["$ref"], &ref) == nil {
			json.Unmarshal(source(path.Join(path.Dir(file), ref)), &item)
		}
	}
	return document
}

type openapiListedBody struct {
	Ref     string `json:"$ref"`
	Content map[string]any
}

func TestOpenAPICallsEveryPublishedOperation(t *testing.T) {
	listed, called := 0, 0
	for _, row := range strings.Split(strings.TrimSpace(string(openapiRead(t, "index.tsv"))), "\n")[1:] {
		fields := strings.Split(row, "\t")
		file := fields[0]
		t.Run(path.Dir(file), func(t *testing.T) {
			if want := map[string]string{"alertmanager": "Swagger 2.0", "adyen-webhooks": "no operations"}[path.Dir(file)]; want != "" {
				if _, err := mcp.OpenAPI(openapiRead(t, file), nil); err == nil || !strings.Contains(err.Error(), want) {
					t.Errorf("got %v, want %q", err, want)
				}
				return
			}
			// A route for each operation marks its tool with its method and path.
			document := openapiListed(t, file)
			opts := mcp.OpenAPIOptions{BaseURL: "MOCK/base", OutputSchemas: true, Files: os.DirFS(openapiData + path.Dir(file))}
			for template, item := range document.Paths {
				for _, method := range strings.Fields("get put post delete options head patch trace") {
					if item[method] != nil {
						opts.Routes = append(opts.Routes, mcp.OpenAPIRoute{Path: "^" + regexp.QuoteMeta(template) + "$", Method: method, Description: method + " " + template})
					}
				}
			}
			listed += len(opts.Routes)
			r := openapiStart(t, string(openapiRead(t, file)), opts, nil)
			for line := range strings.Lines(r.log.String()) {
				t.Error(line)
			}
			for name, tool := range r.tools {
				var schema openapiSample
				if err := json.Unmarshal(tool.InputSchema, &schema); err != nil {
					t.Fatal(err)
				}
				args, _ := json.Marshal(schema.value(&schema, 2))
				if result := r.call(name, string(args)); result.IsError {
					t.Errorf("%s %.200s: %s", name, args, result.Content[0].Text)
					continue
				}
				req := <-r.requests
				method, template, _ := strings.Cut(tool.Description, " ")
				pattern := "^/base" + regexp.MustCompile(`\\\{.*?\}`).ReplaceAllString(regexp.QuoteMeta(template), "[^/]+") + "$"
				if req.Method != strings.ToUpper(method) || !regexp.MustCompile(pattern).MatchString(req.URL.EscapedPath()) {
					t.Errorf("%s sent %s %s", tool.Description, req.Method, req.URL)
				}
				var operation struct{ RequestBody openapiListedBody }
				json.Unmarshal(document.Paths[template][method], &operation)
				body := operation.RequestBody
				if body.Ref != "" {
					body = document.Components.RequestBodies[path.Base(body.Ref)]
				}
				media, _, _ := mime.ParseMediaType(req.Header.Get("Content-Type"))
				if _, ok := body.Content[media]; !ok && (len(body.Content) > 0 || media != "") || (media == "") != (req.body == "") {
					t.Errorf("%s sent a body of type %q: %.100q", tool.Description, media, req.body)
				}
				called++
			}
		})
	}
	if listed != 500 || called != 500 {
		t.Errorf("called %d of %d operations, want 500 of 500", called, listed)
	}
}
