package mcp

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func uriMustParse(t testing.TB, text string) *uriTemplate {
	t.Helper()
	template, err := parseURITemplate(text)
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func TestURITemplateExpands(t *testing.T) {
	vars := map[string]any{"s": "é/b %20", "none": "", "list": []string{"a", "b c"}, "pairs": [][2]string{{"k", "v"}, {"e", ""}}}
	for text, want := range map[string]string{
		"café/{s}":             "caf%C3%A9/%C3%A9%2Fb%20%2520",
		"{+s}{#s:2}":           "%C3%A9/b%20%20#%C3%A9/",
		"{/list*,gone}{.list}": "/a/b%20c.a,b%20c",
		"{;none,pairs*}":       ";none;k=v;e",
		"{pairs}/{pairs*}":     "k,v,e,/k=v,e=",
		"{?gone,none}{&list*}": "?none=&list=a&list=b%20c",
	} {
		if got, err := uriMustParse(t, text).expand(vars); got != want || err != nil {
			t.Errorf("%s gives %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestURITemplateErrorsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"x://{a": "unmatched brace", "x://a}": "unmatched brace", "\xff": "UTF-8",
		"{}": "not a variable name", "{user-id}": `"user-id" is not`, "{a%2}": "not a variable name",
		"{a:0}": "1 to 9999", "{a:+1}": "1 to 9999", "{a:}": "1 to 9999",
		"{number}": "is a int", "{list:1}": "must be a string",
		strings.Repeat("a", 4097): "limit of 4096 bytes", uriTestVariables("/{v%d}", 33): "limit of 32 variables",
		"{a:3}": "only part", "{a}/{a}": "twice", "{a}{+b}": "nothing separates b",
		"x{&a}": "no ? starts", "x{?a}/b": "may follow", "x{?a}{b}": "nothing separates", "x{#a}{?b}": "after the fragment",
	} {
		template, err := parseURITemplate(text)
		if err == nil {
			_, err = template.expand(map[string]any{"number": 1, "list": []string{"a"}})
		}
		if err == nil {
			err = template.matchable()
			if _, ok := template.match("x"); ok {
				t.Errorf("%s matches", text)
			}
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}

func TestURITemplateMatches(t *testing.T) {
	for _, c := range [][3]string{
		{"x://plain", "x://plain", `{}`},
		{"x://{id}/data", "x://a%2Fb+%C3%a9/data", `{"id":"a/b+é"}`},
		{"x://{id}/data", "x://me@host:1 é/data", `{"id":"me@host:1 é"}`},
		{"x://{id}/data", "x:///data", ""},
		{"x://{id}/data", "x://a/b/data", ""},
		{"x://{id}", "x://a?b", ""},
		{"x://{id}", "x://100%", ""},
		{"x://s?v=1&{a}", "x://s?v=1&on", `{"a":"on"}`},
		{"x://s?v=1&{k}=2", "x://s?b=2&v=1", `{"k":"b"}`},
		{"x://s?v=1&{a}", "x://s?v=1&on&off", ""},
		{"x://s?v=1&filter[{k}]=on", "x://s?v=1&filter[red]=on", `{"k":"red"}`},
		{"x://s?{a}=1&v=2&{b}=3", "x://s?p=1&v=2&q=3", `{"a":"p","b":"q"}`},
		{"x://s?{a}&=2", "x://s?=2&b", `{"a":"b"}`},
		{"x://{id}", "x://%ff", ""},
		{"x://{a}.{b}", "x://1.2.3", `{"a":"1.2","b":"3"}`},
		{"x://{a}2{b}", "x://a2b%20c", `{"a":"a","b":"b c"}`},
		{"x://f/{name}.json", "x://f/a.b.json", `{"name":"a.b"}`},
		{"x://f/{name}.json", "x://f/aXjson", ""},
		{"x://f/{name}{.ext}", "x://f/a.b.json", `{"name":"a.b","ext":"json"}`},
		{"x://f/{name}{.ext}", "x://f/a", `{"name":"a"}`},
		{"x://f/{name}{.ext*}", "x://f/a.tar.gz", `{"name":"a","ext":["tar","gz"]}`},
		{"x://f{.ext}", "x://f.tar.gz", `{"ext":"tar.gz"}`},
		{"file:///{+path}", "file:///a/b%20c?d#e\n", `{"path":"a/b c?d#e\n"}`},
		{"file:///{+path}", "file:///", `{"path":""}`},
		{"file:///{+path}/meta", "file:///a/meta/meta", `{"path":"a/meta"}`},
		{"file:///{+path}{?v}{#at}", "file:///a/b?v=1#c/d?e", `{"path":"a/b","at":"c/d?e","v":"1"}`},
		{"file:///{+path}{?v}", "file:///a?w=1", ""},
		{"x://a{#at}", "x://a", `{}`},
		{"x://a#{at}", "x://a#b/c", `{"at":"b/c"}`},
		{"x://a{/b,c}", "x://a/1", `{"b":"1"}`},
		{"x://a{/b}", "x://a/1/2", ""},
		{"x://a{/b*}", "x://a/1/2%2F3", `{"b":["1","2/3"]}`},
		{"x://a{/b*}", "x://a", `{}`},
		{"x://{a,b}/{c*}", "x://1,2/3,4", `{"a":"1","b":"2","c":["3","4"]}`},
		{"x://{id}{;a,ab,c*}", "x://i;ab;c=1;c=2", `{"id":"i","ab":"","c":["1","2"]}`},
		{"x://s{?a,b}", "x://s?b=2&%61=%26=+", `{"a":"&=+","b":"2"}`},
		{"x://s{?a,b}", "x://s?b&", `{"b":""}`},
		{"x://s{?a,b}", "x://s?", `{}`},
		{"x://s{?a,b}", "x://s?a=1&a=2", ""},
		{"x://s{?a,b}", "x://s?a=%", ""},
		{"x://s{?a}{&b*}", "x://s?b=1&b=2", `{"b":["1","2"]}`},
		{"x://s?v=1{&a}", "x://s?a=2&v=1", `{"a":"2"}`},
		{"x://s?v=1{&a}", "x://s?a=2", ""},
		{"x://s?q={q}&n={n}", "x://s?n=1&q=a/b", `{"q":"a/b","n":"1"}`},
		{"x://s?q={q}", "x://s?q=a&n=1", ""},
		{"x://s?{+query}", "x://s?b=1&a=2", `{"query":"b=1&a=2"}`},
		{"x://s?u={+url}", "x://s?u=y://h/?a=1&b=2", `{"url":"y://h/?a=1&b=2"}`},
		{"x://café%2F/{a}", "x://caf%c3%A9%2f/1", `{"a":"1"}`},
		{"x://café/{a}", "x://café/1", `{"a":"1"}`},
	} {
		if got, ok := uriMustParse(t, c[0]).match(c[1]); string(got) != c[2] || ok != (c[2] != "") {
			t.Errorf("%s on %q gives %s, %v; want %s", c[0], c[1], got, ok, c[2])
		}
	}
}

func TestURITemplateMatchUndoesExpand(t *testing.T) {
	t.Parallel()
	random := rand.New(rand.NewPCG(1, 2))
	word := func() (text string) {
		letters := []rune("az.~/?#&=;,+%é \"\n😀")
		for range 1 + random.IntN(5) {
			text += string(letters[random.IntN(len(letters))])
		}
		return text
	}
	for _, text := range []string{"x://{a}/{b}/{list*}", "x://{a,b}{/list*}", "x://h{/a,b}{?list*}", "x://{+a}{?b}{&list*}",
		"x://h{;a,list*}{#b}", "x://h{.a}/{b}.json?v=1{&list*}", "x://h?p={a}&q={b}{&list*}"} {
		template := uriMustParse(t, text)
		for range 200 {
			a, list := word(), []string{word(), word()}
			if strings.Contains(text, "{+a}") {
				a = strings.NewReplacer("?", "/", "#", "/", "%", "/").Replace(a) // these are not escaped, so they are lost
			}
			vars := map[string]any{"a": a, "b": strings.ReplaceAll(word(), "%", "%z"), "list": list}
			uri, _ := template.expand(vars)
			args, _ := template.match(uri)
			var got map[string]any
			json.Unmarshal(args, &got)
			vars["list"] = []any{list[0], list[1]}
			if diff := cmp.Diff(vars, got); diff != "" {
				t.Fatalf("%s on %s:\n%s", text, uri, diff)
			}
		}
	}
}

func TestURITemplatesSortBySpecificity(t *testing.T) {
	order := []string{"x://f/{name}.json", "x://f/{a}/{b}", "x://f/{id}", "x://f/{name}", "x://f/{name}{?v}", "x://f/{+path}", "x://f{/path*}"}
	for i, a := range order {
		for j, b := range order {
			if got := uriMustParse(t, a).compare(uriMustParse(t, b)); (got < 0) != (i < j) || (got > 0) != (i > j) {
				t.Errorf("%s against %s gives %d", a, b, got)
			}
		}
	}
}

func TestURITemplateListsEachVariableOnce(t *testing.T) {
	if got := uriMustParse(t, "{b}/{a:1}{?b,c*}").variables(); !slices.Equal(got, []string{"b", "a", "c"}) {
		t.Errorf("got %q", got)
	}
}

func uriTestVariables(format string, count int) (text string) {
	for n := range count {
		text += fmt.Sprintf(format, n)
	}
	return text
}

func TestURITemplateLooksAtLiteralsFirst(t *testing.T) {
	template := uriMustParse(t, "repo://{owner}/issues/{id}/é{?page}")
	template.matcher = func() (*uriMatcher, error) {
		t.Fatal("the regular expression was wanted")
		return nil, nil
	}
	for _, uri := range []string{"file://a/issues/1/é", " repo://a/issues/1/é", "repo://a/pulls/1/é", "repo://a/issues/1"} {
		template.match(uri)
	}
}

func TestURITemplateCostIsLinear(t *testing.T) {
	for name, text := range map[string]func(size int) string{
		"literal":    func(size int) string { return "x://" + strings.Repeat("a", size) },
		"escapes":    func(size int) string { return "x://" + strings.Repeat("é", size/2) },
		"parameters": func(size int) string { return "x://?" + uriTestVariables("&p%03d=1", size/7)[1:] },
		"variables":  func(size int) string { return "x://{?a}" + uriTestVariables("{&v%03d}", size/7) },
	} {
		schemaTestLinear(t, name, 40, 2000, func(size int) (int, func()) {
			text := text(size)
			return len(text), func() {
				template := uriMustParse(t, text)
				uri, _ := template.expand(map[string]any{"a": "1", "v000": "2"})
				if _, ok := template.match(uri); !ok {
					t.Errorf("%s: no match at %d bytes", name, size)
				}
			}
		})
	}
}

func FuzzURITemplate(f *testing.F) {
	f.Add("x://{a}{/b*}{.c}{;d*}?e={e}{&f*}{#g}", "x://1/2/3.4;d=5?f=6&e=7#8")
	f.Add("é%20{+a,b}{?c}", "é%20a,b?c")
	f.Fuzz(func(t *testing.T, text, uri string) {
		template, err := parseURITemplate(text)
		if err != nil {
			return
		}
		if _, err := template.matcher(); err != nil && template.matchable() == nil {
			t.Fatal(err)
		}
		args, ok := template.match(uri)
		if ok && !json.Valid(args) {
			t.Fatalf("not JSON: %s", args)
		}
		template.landmarks = nil
		if _, without := template.match(uri); without != ok {
			t.Fatal("the quick test turns away a URI that matches")
		}
	})
}

// The URI nearly matches in very many ways.
func BenchmarkURITemplateMatch(b *testing.B) {
	template := uriMustParse(b, "x://{a}.{b}.{c}/end")
	for _, size := range []int{10, 10_000, 1_000_000} {
		uri := "x://" + strings.Repeat("a.", size/2) + "/end/"
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			b.ReportAllocs()
			b.SetBytes(int64(len(uri)))
			for b.Loop() {
				template.match(uri)
			}
		})
	}
}
