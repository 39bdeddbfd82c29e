//go:build shared

package mcp

import (
	"encoding/json"
	"os"
	"slices"
	"testing"
)

func TestURITemplateSuite(t *testing.T) {
	count := 0
	for _, file := range []string{"spec-examples", "spec-examples-by-section", "extended-tests", "negative-tests"} {
		data, err := os.ReadFile("../shared/data/uritemplate/" + file + ".json")
		if err != nil {
			t.Fatal(err)
		}
		var groups map[string]struct {
			Variables map[string]json.RawMessage
			Testcases [][2]json.RawMessage
		}
		if err := json.Unmarshal(data, &groups); err != nil {
			t.Fatal(err)
		}
		for _, group := range groups {
			vars := map[string]any{}
			for name, value := range group.Variables {
				vars[name] = uriSuiteValue(value)
			}
			for _, c := range group.Testcases {
				count++
				var got string
				template, err := parseURITemplate(jsonString(c[0]))
				if err == nil {
					got, err = template.expand(vars)
				}
				want := uriSuiteValue(c[1])
				choices, _ := want.([]string)
				if mustFail := string(c[1]) == "false"; mustFail != (err != nil) || !mustFail && want != got && !slices.Contains(choices, got) {
					t.Errorf("%s: %s gives %q, %v; want %s", file, c[0], got, err, c[1])
				}
			}
		}
	}
	if count != 270 {
		t.Errorf("ran %d cases, want 270", count)
	}
}

func uriSuiteValue(value []byte) any {
	switch value[0] {
	case 'n':
		return nil
	case '"':
		return jsonString(value)
	case '[':
		var list []string
		for item := range jsonElements(value) {
			list = append(list, jsonString(item))
		}
		return list
	case '{':
		var pairs [][2]string
		for key, item := range jsonMembers(value) {
			pairs = append(pairs, [2]string{string(key), jsonString(item)})
		}
		return pairs
	}
	return string(value)
}
