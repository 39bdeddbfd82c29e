//go:build shared

package mcp

// This file runs the JSON Schema Test Suite.

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestSchemaPassesTheJSONSchemaTestSuite(t *testing.T) {
	const dir = "../shared/data/jsonschema/"
	table, err := os.ReadFile(dir + "needs-external.tsv")
	if err != nil {
		t.Fatal(err)
	}
	external := map[string]string{}
	for line := range strings.Lines(string(table)) {
		cells := strings.Split(strings.TrimSpace(line), "\t")
		external[cells[0]+"#"+cells[1]] = cells[5]
	}
	for draft, want := range map[string][2]int{"draft2020-12": {1246, 53}, "draft7": {900, 27}} {
		files, _ := filepath.Glob(dir + draft + "/*.json")
		passed, refused := 0, 0
		for _, file := range files {
			var groups []struct {
				Description string
				Schema      json.RawMessage
				Tests       []struct {
					Description string
					Data        json.RawMessage
					Valid       bool
				}
			}
			data, err := os.ReadFile(file)
			if err == nil {
				err = json.Unmarshal(data, &groups)
			}
			if err != nil {
				t.Fatal(err)
			}
			for n, g := range groups {
				name := fmt.Sprintf("%s/%s#%d", draft, filepath.Base(file), n)
				if draft == "draft7" && jsonIs(g.Schema, '{') {
					g.Schema = jsonSet(g.Schema, "$schema", jsonQuote("http://json-schema.org/draft-07/schema#"))
				}
				s, err := compileSchema(g.Schema)
				if needs := external[name]; needs != "" {
					if err == nil || !strings.Contains(err.Error(), needs) {
						t.Errorf("%s: got %v, want a refusal that names %s", name, err, needs)
					}
					refused += len(g.Tests)
					continue
				}
				if err != nil {
					t.Errorf("%s (%s): %v", name, g.Description, err)
					continue
				}
				for _, c := range g.Tests {
					if err := s.validate(c.Data); (err == nil) != c.Valid || err != nil && (err == errSchemaWork || err.Error() == "") {
						t.Errorf("%s (%s: %s): got %v, want valid = %v", name, g.Description, c.Description, err, c.Valid)
					} else {
						passed++
					}
				}
			}
		}
		if got := [2]int{passed, refused}; got != want {
			t.Errorf("%s: passed and refused %v, want %v", draft, got, want)
		}
	}
}
