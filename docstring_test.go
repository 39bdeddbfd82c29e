package mcp

import (
	"go/format"
	"go/parser"
	"go/token"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// docAfterGofmt returns text as go/ast gives it from a formatted doc comment.
func docAfterGofmt(t *testing.T, text string) string {
	source, err := format.Source([]byte("package p\n\n// " + strings.ReplaceAll(text, "\n", "\n// ") + "\nfunc F() {}\n"))
	if err != nil {
		t.Fatal(err)
	}
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.ParseComments)
	if err != nil {
		t.Fatal(err)
	}
	return file.Comments[0].Text()
}

func TestDocstringIsTheSameHoweverItIsSaved(t *testing.T) {
	want := map[string]string{"sku": "Product code. See: the list.", "qty": "Units."}
	for _, c := range [][2]string{
		{"Hold stock.\n\nArgs:\n    sku (str): Product code.\n        See: the list.\n    qty (dict[a: b]): Units.\n\nReturns:\n    True if held.\n      Else false.\nThe end.",
			"Hold stock.\n\nReturns:\n    True if held.\n      Else false.\n\nThe end."},
		{"Hold\nstock.\nArguments:\n  - `sku`: Product code.\n    See: the list.\n  - qty: Units.", "Hold\nstock."},
		{"Args:\n  sku:\n    Product code.\n\n    See: the list.\nKeyword Args:\n  qty: Units.\n\nHold stock.", "Hold stock."},
		{"Hold.\n\nParameters:\nsku: Product\ncode. See: the list.\nqty: Units.\nReturns: true.", "Hold.\n\nReturns: true."},
		{"Hold.\n\nArgs:\nsku: Product code. See: the list.\nqty: Units.\n\nImportant: it costs.", "Hold.\n\nImportant: it costs."},
		{"Hold.\n\n:param str sku: Product code.\n    See: the list.\n:type sku: str\n:param qty: Units.\n:returns: True.", "Hold.\n\n:returns: True."},
		{"Hold.\n\n:param sku: Product code.\nSee: the list.\n:arg qty:\n  Units.\n\nMore.", "Hold.\n\nMore."},
		{":param sku: Product code.\n  See: the list.\n:param qty: Units.", ""},
		{"Hold.\n\nParameters\n----------\nsku : str\n    Product code.\n    See: the list.\nqty\n    Units.\n\nReturns\n-------\nbool\n    Held.",
			"Hold.\n\nReturns\n-------\nbool\n    Held."},
	} {
		text, indented := c[0], strings.ReplaceAll(c[0], "\n", "\n\t\t")
		for _, text := range []string{text, strings.ReplaceAll(text, "\n", "\r\n"), indented, "\n\t\t" + indented + "\n\t", docAfterGofmt(t, text)} {
			if summary, params := parseDocstring(text); summary != c[1] || !cmp.Equal(params, want) {
				t.Errorf("%q gives\n%q, %q; want\n%q", text, summary, params, c[1])
			}
		}
	}
}

func TestDocstringTellsNamesFromHeadings(t *testing.T) {
	for text, want := range map[string]map[string]string{
		"Args:\n  args:\n    Words.\n  Note: Text.\n  x, y: Place.":    {"args": "Words.", "Note": "Text.", "x": "Place.", "y": "Place."},
		"Parameters\n---\nparams\n  All.\n\nX : array\n  Data.":        {"params": "All.", "X": "Data."},
		"Args:\n  url: Such as\n  https://example.com.\n  *rest: More": {"url": "Such as https://example.com.", "rest": "More"},
		":param a: An\n  :class:`Item`.":                               {"a": "An :class:`Item`."},
	} {
		if summary, got := parseDocstring(text); summary != "" || !cmp.Equal(got, want) {
			t.Errorf("%q gives %q, %q", text, summary, got)
		}
	}
}

func TestDocstringWithoutParametersIsOnlyTrimmed(t *testing.T) {
	const plain = "Do it.\r\n\n\n\tArgs: are described below.\nReturns:\n\n\tx: y"
	for _, text := range []string{"", plain, "Args:\n    None\n\nMore.", "Parameters\n\nThey are many.", ":param broken"} {
		if summary, params := parseDocstring("\n " + text + "\n"); summary != text || params != nil {
			t.Errorf("%q gives %q, %q", text, summary, params)
		}
	}
	if n := testing.AllocsPerRun(10, func() { parseDocstring(plain) }); n != 0 {
		t.Errorf("%v allocations", n)
	}
}

func docCheckInvariants(t *testing.T, text string) {
	summary, params := parseDocstring("Start.\n" + text + "\n\nThe last words stay.")
	if !strings.HasPrefix(summary, "Start.") || !strings.HasSuffix(summary, "The last words stay.") {
		t.Fatalf("%q loses prose: %q", text, summary)
	}
	if _, again := parseDocstring(strings.ReplaceAll("Start.\n"+text, "\n", "\r\n")); !cmp.Equal(params, again) {
		t.Fatalf("%q gives %q, and with CRLF %q", text, params, again)
	}
}

func TestDocstringKeepsSurroundingProse(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	lines := []string{"", "Args:", "Parameters", "---", "a: b", "c : d", ":param e: f", ":type e: g", ":", "Returns:", "Some words."}
	for range 3000 {
		var text string
		for range random.IntN(8) {
			text += strings.Repeat("  ", random.IntN(3)) + lines[random.IntN(len(lines))] + "\n"
		}
		docCheckInvariants(t, text)
	}
}

func FuzzDocstring(f *testing.F) {
	f.Add("Args:\n  a (b): c\n:param d: e\nParameters\n---\nf : g\n  h")
	f.Fuzz(docCheckInvariants)
}

func BenchmarkDocstringPlain(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		parseDocstring("Check the stock level of a SKU.")
	}
}
