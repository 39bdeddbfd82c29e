package mcp

import (
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestOAuthBearerParams(t *testing.T) {
	for header, want := range map[string]map[string]string{
		``:                              nil,
		`Basic realm="Bearer scope=a"`:  nil,
		`Basic bearer=a`:                nil,
		`bearer`:                        {},
		`Bearer SCOPE = "a \"b\", c\\"`: {"scope": `a "b", c\`},
		`Negotiate YQ==, Bearer a=b,,c=d, DPoP a=e`: {"a": "b", "c": "d"},
		`Negotiate YWI=, Bearer a=b, Bearer a=c`:    {"a": "b"},
		`Bearer a="b" url=https://h/p?q=1`:          {"a": "b", "url": "https://h/p?q=1"},
		`Bearer a="cut off\`:                        {"a": ""},
	} {
		if diff := cmp.Diff(want, oauthBearerParams(header)); diff != "" {
			t.Errorf("%s:\n%s", header, diff)
		}
	}
}

// oauthWriteChallenge writes a challenge with the given space around separators.
func oauthWriteChallenge(scheme string, params map[string]string, space string) string {
	var list []string
	for name, value := range params {
		list = append(list, name+space+"="+space+`"`+strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(value)+`"`)
	}
	return scheme + " " + strings.Join(list, space+","+space)
}

func TestOAuthBearerParamsSurviveOtherChallenges(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	pick := func(choices ...string) string { return choices[r.IntN(len(choices))] }
	params := func() map[string]string {
		m := map[string]string{}
		for range r.IntN(4) {
			for range r.IntN(6) {
				m[pick("scope", "error", "bearer")] += pick("a", " ", ",", "=", `"`, `\`, "é", "Bearer ")
			}
		}
		return m
	}
	other := func() string { return pick("", "Basic", "Negotiate a/b+==", oauthWriteChallenge("DPoP", params(), "")) }
	for range 2000 {
		want := params()
		header := other() + "," + oauthWriteChallenge(pick("Bearer", "BEARER"), want, pick("", " ", "\t")) + ", " + other()
		if got := oauthBearerParams(header); got == nil || !maps.Equal(got, want) {
			t.Fatalf("%s: got %q, want %q", header, got, want)
		}
	}
}

func FuzzOAuthBearerParams(f *testing.F) {
	f.Add(`Basic YQ==, Bearer scope="a \"b\"", error=c, DPoP algs="ES256"`)
	f.Fuzz(func(t *testing.T, header string) {
		if params := oauthBearerParams(header); params != nil {
			if again := oauthBearerParams(oauthWriteChallenge("Bearer", params, "")); !maps.Equal(params, again) {
				t.Errorf("%q, written and read again, is %q", params, again)
			}
		}
	})
}
